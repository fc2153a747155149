"""Keying the frames of a clip, which share a screen."""

import math
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.api import Matte
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying import screens, shots
from gpuseg.algorithms.matting.keying.api import Choke, Share, Width, finish, key
from gpuseg.algorithms.matting.keying.backdrop import Backdrop, NoScreen
from gpuseg.algorithms.matting.keying.kernels.adjustments import Controls
from gpuseg.algorithms.matting.keying.next_frame import History, NextFrame
from gpuseg.algorithms.matting.keying.shots import Screen, ScreenLike
from gpuseg.algorithms.matting.keying.takes import Take
from gpuseg.algorithms.matting.solve.memory_use import check_room, footprint
from gpuseg.backend import (
    ArrayT,
    Device,
    DeviceArray,
    DeviceContext,
    InputArray,
    device_context,
    memory,
)
from gpuseg.imaging import color, inputs
from gpuseg.imaging.inputs import ChannelAxis, Image
from gpuseg.imaging.ranges import DataRange, IntensityScale
from gpuseg.parameters.declaration import declaration_of, validated

LOOK_EVERY = 8  # Frames. The host then waits for one on the GPU, and finds new palettes.
_SOLVE_ALL_EVERY = 24  # Still cells too, since what is around them may have changed.
_ROOM = 2  # Lists for all cells need this many times `footprint`, on all levels together.


class _Given(NamedTuple):
    """A frame, and how to read it."""

    context: DeviceContext
    frame: InputArray
    plate: InputArray | None
    kept: DeviceArray | None
    channel_axis: ChannelAxis
    data_range: DataRange

    @property
    def kind(self) -> tuple[Any, ...]:
        """What the frames of a take have in common. Its arrays belong to one stream."""
        context, frame = self.context, self.frame
        stream = context.gpu is None or context.backend.xp.cuda.get_current_stream().ptr
        layout = inputs.shape_of(frame), str(getattr(frame, "dtype", "")), self.channel_axis
        return *layout, str(self.data_range), self.plate is None, context.gpu, stream

    def validated(self, screen: ScreenLike) -> Image:
        reading = self.channel_axis, self.data_range, self.kept, self.plate is not None
        return shots.validate_shot(self.context, self.frame, screen, *reading)

    def intensities(self, picture: Image) -> DeviceArray:
        return color.intensities(self.context.backend, picture, np.float32)[None]

    def backdrop(self, picture: Image, values: DeviceArray, screen: ScreenLike) -> Backdrop:
        plate = self.plate, self.channel_axis
        return Backdrop.from_picture(self.context, picture, values, screen, *plate)


class _Frame(NamedTuple):
    """A frame with its screen."""

    picture: Image
    values: DeviceArray
    backdrop: Backdrop
    take: Take
    is_seen: bool = True  # By the host, which waited for it.


class _Last(NamedTuple):
    """What a frame leaves for the next."""

    kind: tuple[Any, ...]
    number: int  # In its take, from 0.
    scale: IntensityScale
    channel_axis: int | None
    is_full_range: bool  # Its integers fill their type, so that later ones need no check.
    may_go_unseen: bool
    is_seen: bool
    take: Take
    flags: DeviceArray
    histories: dict[int, History]
    palettes: DeviceArray
    spilled: DeviceArray | None = None


class Keyer:
    """Keys a clip's frames in turn, faster than `key`, and so that still areas do not flicker.

    It keeps its screen, and follows changes of light. The first frame, and each one after a cut,
    is keyed as `key` would, so unrelated pictures may follow one another.

    Parameters
    ----------
    screen : Screen, str or sequence of float
        As in `key`. By default it is found, and again after each cut.
    tolerance, black, white, choke, despill, width : optional
        As in `key`.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> shot = np.full((60, 80, 3), (0.1, 0.7, 0.2))
    >>> shot[20:, 20:60] = 0.8, 0.6, 0.5
    >>> keyer = gpuseg.matting.Keyer()
    >>> [round(float(keyer(np.roll(shot, x, 1)).alpha.mean()), 2) for x in range(3)]
    [0.33, 0.33, 0.33]
    """

    def __init__(
        self,
        screen: ScreenLike = None,
        *,
        tolerance: Share = 0.0,
        black: Share = 0.0,
        white: Share = 1.0,
        choke: Choke = 0.0,
        despill: Share = 1.0,
        width: Width = None,
    ) -> None:
        self._screen = screen
        given = {"tolerance": tolerance, "black": black, "white": white, "choke": choke}
        checked = declaration_of(key).validate(given | {"despill": despill, "width": width})
        self._controls = Controls(**{each.name: checked[each.name] for each in fields(Controls)})
        self._screens: dict[tuple[int, ...], Screen] = {}  # The last, by the frames' shape.
        self._last: _Last | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy knows the screens, and starts a new take."""
        return vars(self) | {"_last": None}

    @validated
    def __call__(
        self,
        frame: ArrayT,
        *,
        plate: InputArray | None = None,
        garbage: InputArray | None = None,
        keep: InputArray | None = None,
        channel_axis: ChannelAxis = "auto",
        data_range: DataRange = None,
        device: Device = None,
    ) -> Matte[ArrayT]:
        """Return the next frame's matte. The arguments are those of `key`."""
        with device_context(frame, device) as context:
            kept = shots.validate_garbage(context, garbage, frame, channel_axis)
            given = _Given(context, frame, plate, kept, channel_axis, data_range)
            last, self._last = self._last, None  # After an error, the next frame starts a take.
            if last is not None and last.kind == given.kind and (own := self._next(given, last)):
                level, found, last = self._solve_next(context, own, last)
            else:
                del last
                own = self._first(given)
                level, found, last = self._solve_first(given, own)
            screen = own.picture, own.backdrop, level
            matte, spilled = finish(
                context, *screen, found, self._controls, keep, kept, last.spilled
            )
            self._last = last._replace(spilled=spilled)
            return matte

    def _first(self, given: _Given) -> _Frame:
        """Read a take's first frame."""
        shape = inputs.shape_of(given.frame)

        def read(screen: ScreenLike) -> tuple[Image, DeviceArray, Backdrop]:
            picture = given.validated(screen)
            values = given.intensities(picture)
            return picture, values, given.backdrop(picture, values, screen)

        try:
            picture, values, backdrop = read(self._screen)
        except NoScreen:  # A close-up may show none at all.
            if shape not in self._screens:
                raise
            picture, values, backdrop = read(self._screens[shape])
        self._screens[shape] = backdrop.as_screen(picture)
        backend = given.context.backend
        take = Take.of(backend, backdrop, screens.draw_samples(backend, values))
        return _Frame(picture, values, backdrop, take)

    def _next(self, given: _Given, last: _Last) -> _Frame | None:
        """Read a later frame in its take's range. Return None at a cut."""
        context, take, shape = given.context, last.take, inputs.shape_of(given.frame)
        backend = context.backend
        if last.is_full_range:
            reading = given.frame, "image", given.channel_axis, given.kept
            bands, mask = inputs.validate_bands(context, *reading)
            picture = Image.from_bands(backend, bands, mask, last.scale, last.channel_axis)
        else:
            picture = given.validated(self._screens[shape])  # Waits for the device.
            picture = shots.with_range(picture, last.scale.low.min(), last.scale.high.max())
        values = given.intensities(picture)
        if last.may_go_unseen and context.stays_on_gpu and (last.number + 1) % LOOK_EVERY:
            backdrop = take.unseen(backend, values, may_change=self._screen is None)
            return _Frame(picture, values, backdrop, take, is_seen=False)

        samples = screens.draw_samples(backend, values)  # Waits for the device.
        if take.is_cut(samples, is_next=last.is_seen):
            return None
        if given.plate is not None:
            backdrop = given.backdrop(picture, values, self._screen)
            return _Frame(picture, values, backdrop, Take.of(backend, backdrop, samples))
        followed = take.followed(backend, values, samples, isinstance(self._screen, Screen))
        if followed is None:
            return None
        self._screens[shape] = followed.backdrop.as_screen(picture)
        return _Frame(picture, values, followed.backdrop, followed)

    def _solve_first(self, given: _Given, frame: _Frame) -> tuple[Level, algorithm.Layers, _Last]:
        picture, values, backdrop, take, _ = frame
        backend = given.context.backend
        level = Level.from_values(backend, values, None, mask=picture.mask)
        flags = backdrop.set_trimap(backend, level, self._controls.width)
        cells = level.unknown_cells(backend)
        check_room(backend, values, level, cells.size, True)
        parameters = algorithm.Parameters("posterior", True, backdrop.backing)
        solution = algorithm.solve_alpha(backend, level, cells, parameters)
        found = algorithm.layers_of(backend, solution, cells, values, np.eye(3)[None])

        dtype = picture.pixels.dtype
        is_full_range = dtype.kind == "u" and picture.scale.shown.max() == np.iinfo(dtype).max
        needed = math.ceil(_ROOM * picture.size * footprint(picture.shape, 3))
        may_go_unseen = is_full_range and given.plate is None and given.context.stays_on_gpu
        may_go_unseen = may_go_unseen and memory.available_bytes(backend, needed) >= needed
        reading = picture.scale, picture.channel_axis, is_full_range, may_go_unseen
        solved = flags, {0: History(level.color, solution.alpha)}, solution.palettes
        return level, found, _Last(given.kind, 0, *reading, True, take, *solved)

    def _solve_next(
        self, context: DeviceContext, frame: _Frame, last: _Last
    ) -> tuple[Level, algorithm.Layers, _Last]:
        picture, values, backdrop, take, is_seen = frame
        backend, number = context.backend, last.number + 1
        level = Level.from_values(backend, values, None, mask=picture.mask)
        is_as_before = backdrop is last.take.backdrop
        keeps_palettes = not is_seen or (is_as_before and number % LOOK_EVERY)
        palettes = last.palettes if keeps_palettes else None
        solves_all = number % _SOLVE_ALL_EVERY == 0
        solver = NextFrame(backend, backdrop, palettes, last.histories, solves_all, is_seen)
        motion = solver.motion(level)
        keeps_flags = is_as_before and not solves_all
        earlier = (last.flags, motion) if keeps_flags and motion is not None else None
        flags = backdrop.set_trimap(backend, level, self._controls.width, earlier=earlier)
        solution, cells = solver.solve(level, motion)
        found = algorithm.layers_of(backend, solution, cells, values, np.eye(3)[None])
        last = last._replace(number=number, is_seen=is_seen, take=take, flags=flags)
        return level, found, last._replace(palettes=solution.palettes)
