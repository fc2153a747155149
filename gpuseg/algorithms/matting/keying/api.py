"""Keying: the screen gives a trimap and a colour-difference key, and the solve starts from both."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.api import Matte, as_matte
from gpuseg.algorithms.matting.kernels.color_difference import Backing
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying import exposure, screens
from gpuseg.algorithms.matting.keying.kernels import despill as spill
from gpuseg.algorithms.matting.keying.kernels.adjustments import Controls, adjusted
from gpuseg.algorithms.matting.keying.kernels.screen_states import set_states
from gpuseg.algorithms.matting.solve.memory_use import footprint
from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    DeviceContext,
    HostArray,
    InputArray,
    device_context,
)
from gpuseg.imaging import color, inputs
from gpuseg.imaging.inputs import ChannelAxis, Image, mattes
from gpuseg.imaging.ranges import OVERSHOOT, DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.parameters.common import Progress
from gpuseg.parameters.declaration import Bounds, validated

_WIDTH = 0.005  # The unknown band's default, as a share of the side of a square of the same area.
_MIN_WIDTH = 2
_PLATE_BYTES = 25


@dataclass(frozen=True)
class Screen:
    """What `find_screen` found. It suits any frame of the shoot, of any size.

    Parameters
    ----------
    color, noise, mottle, white : tuple of float, float, float and float
        As the attributes.

    Attributes
    ----------
    color : tuple of float
        The screen's usual red, green and blue, at the brightness of a `Matte`'s layers.
    noise, mottle : float
        How far a pixel, and a small patch, usually is from the screen's hue, in the same units.
    white : float or None
        The brightness that float frames are keyed against. If None, each frame's own is measured.
    """

    color: tuple[float, ...]
    noise: float
    mottle: float
    white: float | None = None


@dataclass(frozen=True, eq=False)
class LitScreen(Screen):
    """A `Keyer`'s model. Its `light`, if any, is known to suit the frame."""

    light: screens.Light | None = None


ScreenLike: TypeAlias = Screen | str | Sequence[float] | None
Width: TypeAlias = Annotated[int | None, Bounds(0)]
Share: TypeAlias = Annotated[float, Bounds(0, 1)]
Choke: TypeAlias = Annotated[float, Bounds(0, 100)]


@validated
def key(
    image: ArrayT,
    screen: ScreenLike = None,
    *,
    plate: InputArray | None = None,
    garbage: InputArray | None = None,
    keep: InputArray | None = None,
    tolerance: Share = 0.0,
    black: Share = 0.0,
    white: Share = 1.0,
    choke: Choke = 0.0,
    despill: Share = 1.0,
    width: Width = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
    progress: Progress = None,
) -> Matte[ArrayT]:
    """Separate a subject from a green, blue or other plain screen.

    Parameters
    ----------
    image : array, (H, W, 3) or (3, H, W)
        An RGB picture. A masked array's masked pixels are transparent.
    screen : Screen, str or sequence of float
        A model from `find_screen`, or roughly the screen's colour: a name such as "green", or RGB
        in 0..1, 8-bit or 16-bit. By default it is found. A white, grey or black one must be given.
    plate : array
        The same view without the subject. What it shows is removed, whatever its colour.
    garbage : array, (H, W)
        True or white where the picture is to be transparent, whatever it shows.
    keep : array, (H, W)
        True or white where the picture is to stay as it is, unless it is `garbage`.
    tolerance : float
        Also remove colours within this distance of the screen's, from 0 to 1. Try 0.05 to 0.2.
    black : float
        The black point: alpha up to this becomes 0.
    white : float
        The white point: alpha from this up becomes 1.
    choke : float
        Shrink the matte by this many pixels.
    despill : float
        How much of the screen's hue to take out of the whole subject, from 0 to 1.
    width : int
        Pixels within this distance of an edge are solved. The default is 0.5% of the image's side.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Matte
        Its ``foreground`` is despilled.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> shot = np.full((60, 80, 3), (0.1, 0.7, 0.2))
    >>> shot[20:, 20:60] = 0.8, 0.6, 0.5
    >>> matte = gpuseg.matting.key(shot)
    >>> round(float(matte.alpha.mean()), 2)
    0.33
    """
    controls = Controls(despill, width, tolerance, black, white, choke)
    with device_context(image, device) as context:
        backend = context.backend
        kept = _validate_garbage(context, garbage, image, channel_axis)
        picture = _validate(
            context, image, screen, channel_axis, data_range, kept, plate is not None
        )
        shot = _Shot.from_picture(context, picture, screen, plate, channel_axis)
        level = shot.level(context, width, marks_cores=False)
        parameters = algorithm.Parameters("posterior", True, shot.backing)
        found = algorithm.solve_layers(backend, level, shot.values, np.eye(3)[None], parameters)
        alpha = found.alpha
        layers = found.foreground, found.background
        slope = screens.despill_slope(shot.color)
        spill.clean(backend, level, shot.backing, alpha, *layers, despill, slope)
        if keep is not None:
            keep = mattes.validate_alpha(context, keep, "keep", picture.shape)[0]
        alpha = adjusted(backend, level, shot.backing, controls, keep, alpha, found.foreground)
        found = found._replace(alpha=alpha)
        color.relight(backend, Stack.from_image(picture), *layers)
        if kept is not None:
            alpha *= kept
        return as_matte(context, found, picture.channel_axis)


@validated
def find_screen(
    image: InputArray,
    screen: str | Sequence[float] | None = None,
    *,
    garbage: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Screen:
    """Find the screen in one frame, so that all of a clip's frames are keyed alike.

    Parameters
    ----------
    image : array, (H, W, 3) or (3, H, W)
        An RGB frame that shows plenty of the screen, or a clean plate.
    screen, garbage : optional
        As in `key`.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Screen
        To pass to `key` or `trimap_from_screen`.
    """
    with device_context(image, device) as context:
        kept = _validate_garbage(context, garbage, image, channel_axis)
        picture = _validate(context, image, screen, channel_axis, data_range, kept)
        shot = _Shot.from_picture(context, picture, screen)
        gain = _gain(picture)
        usual = tuple((shot.color / gain).tolist())
        return Screen(usual, shot.noise / gain, shot.mottle / gain, 1 / gain)


@contextmanager
def intensities_of(
    image: InputArray,
    screen: Screen,
    garbage: InputArray | None,
    channel_axis: ChannelAxis,
    data_range: DataRange,
    device: Device,
) -> Iterator[tuple[Backend, DeviceArray, float]]:
    """Yield a frame as `key` would read it, and the intensity of a layer's white."""
    with device_context(image, device) as context:
        kept = _validate_garbage(context, garbage, image, channel_axis)
        picture = _validate(context, image, screen, channel_axis, data_range, kept)
        values = color.intensities(context.backend, picture, np.float32)[None]
        yield context.backend, values, _gain(picture)


@validated
def trimap_from_screen(
    image: ArrayT,
    width: Width = None,
    *,
    screen: ScreenLike = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> ArrayT:
    """Make a trimap for a subject before a screen. `key` does better on translucent things.

    Parameters
    ----------
    image : array, (H, W, 3) or (3, H, W)
        An RGB picture.
    width : int
        Pixels within this distance of an edge are unknown too, but for the cores of thin things.
        The default is 0.5% of the image's side.
    screen : Screen, str or sequence of float
        As in `key`.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    uint8 array, (H, W)
        0 for background, 128 for unknown and 255 for foreground.
    """
    with device_context(image, device) as context:
        picture = _validate(context, image, screen, channel_axis, data_range)
        level = _Shot.from_picture(context, picture, screen).level(context, width, marks_cores=True)
        states = level.state[level.interior][0]
        grays = states * np.uint8(127) + (states != mattes.BACKGROUND)
        return context.from_backend(grays if picture.mask is None else grays * picture.mask)


class _Shot(NamedTuple):
    """A picture and its screen, in intensities."""

    values: DeviceArray
    mask: DeviceArray | None
    backing: Backing
    color: HostArray
    noise: float
    mottle: float

    @classmethod
    def from_picture(
        cls,
        context: DeviceContext,
        picture: Image,
        screen: ScreenLike,
        plate: InputArray | None = None,
        channel_axis: ChannelAxis = "auto",
    ) -> "_Shot":
        backend = context.backend
        values = color.intensities(backend, picture, np.float32)[None]
        shown, planes, empty = values, None, None  # What shows the screen.
        if plate is not None:
            shown = _plate_values(context, plate, picture, channel_axis)
            planes = Level.from_values(backend, shown, None).color
            empty = screens.draw_samples(backend, shown)  # Waits for the device.
        draw = cache(partial(screens.draw_samples, backend, values))  # Waits, if it is called.
        gain = _gain(picture)
        if isinstance(screen, Screen):
            usual = gain * np.array(screen.color, np.float32)
        else:
            usual = _usual_color(
                picture, screen, draw() if empty is None else empty, empty is not None
            )
        on_device = backend.xp.asarray(usual, np.float32)
        if isinstance(screen, LitScreen) and screen.light is not None:
            field = backend.xp.asarray(screen.light.field)
        else:
            found = screens.fit(backend, shown, usual, on_device)
            field = found.field
        if isinstance(screen, Screen) and empty is None:
            noise, mottle = gain * screen.noise, gain * screen.mottle
        else:
            noise, mottle = screens.measure_noise(backend, found, draw(), empty)
        backing = Backing(on_device, field, planes)
        return cls(values, picture.mask, backing, usual, noise, mottle)

    def level(self, context: DeviceContext, width: int | None, marks_cores: bool) -> Level:
        """Return the finest level, with the trimap that the screen gives."""
        level = Level.from_values(context.backend, self.values, None, mask=self.mask)
        if width is None:
            width = max(round(_WIDTH * math.sqrt(level.height * level.width)), _MIN_WIDTH)
        limits = self.noise, self.mottle, screens.darkest(self.color)
        set_states(context.backend, level, self.backing, *limits, width, marks_cores)
        return level


def _usual_color(
    picture: Image, screen: str | Sequence[float] | None, samples: HostArray, is_plate: bool
) -> HostArray:
    """Return the intensities of the screen in the `samples` of a picture, or of its plate."""
    for hint in _hints(screen, picture):
        if (found := screens.find_color(samples, hint)) is not None:
            return found
    if is_plate and screen is None:
        return np.full(3, np.median(samples), np.float32)  # Only differences can key it.
    wanted = "green, blue or other plain" if screen is None else screen
    raise ValueError(
        f"found no {wanted} screen in image; name its colour, give a clean plate, or make "
        "a trimap from a mask"
    )


def _validate(
    context: DeviceContext,
    image: InputArray,
    screen: ScreenLike,
    channel_axis: ChannelAxis,
    data_range: DataRange,
    kept: DeviceArray | None = None,
    has_plate: bool = False,
) -> Image:
    """Return the picture with one range for its bands, from true black, as hues need."""
    picture = inputs.validate_image(
        context,
        image,
        channel_axis,
        data_range,
        kept,
        check_shape=inputs.require_2d("keying"),
        footprint=lambda shape, channels: footprint(shape, channels, 0) + has_plate * _PLATE_BYTES,
        remedy="key a smaller copy",
        use="layers",
    )
    if picture.channels != 3:
        raise ValueError(
            f"image must be an RGB picture to have a screen, not {picture.channels} bands"
        )
    scale = picture.scale
    black, white = scale.shown.min(), scale.high.max()
    if picture.pixels.dtype.kind == "f" and data_range is None:
        if isinstance(screen, Screen) and screen.white is not None:
            white = black + screen.white * (scale.shown.max() - black)
        else:
            has_lit_screen = not has_plate and not _is_neutral(screen)
            white = exposure.white_of(context.backend, picture, has_lit_screen)
    return _with_range(picture, black, white)


def _with_range(picture: Image, black: float, white: float) -> Image:
    low, high = np.full((1, 3), black), np.full((1, 3), white)
    knees = np.array([[-OVERSHOOT, 1 + OVERSHOOT]])
    return replace(picture, scale=picture.scale._replace(low=low, high=high, knees=knees))


def _is_neutral(screen: ScreenLike) -> bool:
    if screen is None:
        return False
    rgb = np.array(screen.color) if isinstance(screen, Screen) else _validate_color(screen)
    return bool(np.ptp(rgb) <= screens.MIN_SATURATION * rgb.max())


def _hints(screen: str | Sequence[float] | None, picture: Image) -> list[HostArray | None]:
    """Return the intensities to look for a screen at, in turn."""
    if screen is None:
        return [None]
    rgb = _validate_color(screen)
    if isinstance(screen, str) and picture.pixels.dtype.kind == "f":
        return [rgb, 2 * rgb]  # A grey screen may be the brightest thing, and so the shot's white.
    return [np.float32(_gain(picture)) * rgb]


def _validate_garbage(
    context: DeviceContext, garbage: InputArray | None, image: InputArray, channel_axis: ChannelAxis
) -> DeviceArray | None:
    """Return how much of each pixel may be kept."""
    if garbage is None:
        return None
    shape, _ = inputs.find_layout(image, channel_axis, "image")
    return 1 - mattes.validate_alpha(context, garbage, "garbage", shape)[0]


def _plate_values(
    context: DeviceContext, plate: InputArray, picture: Image, channel_axis: ChannelAxis
) -> DeviceArray:
    """Return the plate in the picture's intensities."""
    check_shape = mattes.require_shape("plate", picture.shape)
    own = inputs.validate_image(context, plate, channel_axis, check_shape=check_shape)
    if own.channels != 3:
        raise ValueError(f"plate must be an RGB picture, not {own.channels} bands")
    black, white = picture.scale.low.min(), picture.scale.high.max()
    if own.pixels.dtype != picture.pixels.dtype:
        black = own.scale.shown.min()
        white = black + (own.scale.shown.max() - black) / _gain(picture)
    return color.intensities(context.backend, _with_range(own, black, white), np.float32)[None]


def _gain(picture: Image) -> float:
    """Return the intensity of what an output shows as white."""
    scale = picture.scale
    return float((scale.shown.max() - scale.low.min()) / (scale.high - scale.low).max())


def _validate_color(screen: str | Sequence[float]) -> HostArray:
    from PIL import ImageColor

    try:
        rgb = np.divide(ImageColor.getrgb(screen)[:3], 255) if isinstance(screen, str) else screen
        values = np.array([validation.number("screen", each) for each in rgb], np.float32)
    except (ValueError, TypeError):
        values = np.zeros(0, np.float32)
    if values.shape != (3,):
        raise ValueError(
            f"screen must be a colour's name, RGB or find_screen's model, not {screen!r}"
        )
    if mattes.is_linear_color(values) and values.max() > 1:
        return values
    return values / mattes.white_of((values.min(), values.max()), "screen")
