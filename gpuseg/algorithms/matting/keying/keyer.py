"""Keying the frames of a clip, which share a screen."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpuseg.algorithms.matting.api import Matte
from gpuseg.algorithms.matting.keying import screens
from gpuseg.algorithms.matting.keying.api import LitScreen, find_screen, intensities_of, key
from gpuseg.backend import ArrayT, Device, InputArray, with_fallback
from gpuseg.imaging.inputs import ChannelAxis, shape_of
from gpuseg.imaging.ranges import DataRange

_SAME_SCREEN = 0.15  # The greatest distance between its colours in two frames, against white.


class Keyer:
    """Keys frames in turn with one model of their screen, so that still areas do not flicker.

    Frames of one size share the model, until one of them shows another screen. Its light is
    fitted again only for a frame in which it has changed.

    Parameters
    ----------
    screen : str or sequence of float
        Roughly the screen's colour. By default it is found.
    tolerance, black, white, choke, despill, width : optional
        As in `key`.
    """

    def __init__(
        self,
        screen: Any = None,
        *,
        tolerance: float = 0.0,
        black: float = 0.0,
        white: float = 1.0,
        choke: float = 0.0,
        despill: float = 1.0,
        width: int | None = None,
    ) -> None:
        self._color = screen
        self._key = partial(
            key,
            tolerance=tolerance,
            black=black,
            white=white,
            choke=choke,
            despill=despill,
            width=width,
        )
        self._screens: dict[tuple[int, ...], LitScreen] = {}  # By the frames' shape.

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
        options: dict[str, Any] = {"garbage": garbage, "channel_axis": channel_axis}
        options |= {"data_range": data_range, "device": device}
        screen = self._screen_of(frame, options) if plate is None else self._color
        return self._key(frame, screen, plate=plate, keep=keep, **options)

    @with_fallback
    def _screen_of(self, frame: InputArray, options: dict[str, Any]) -> LitScreen:
        shape = shape_of(frame)
        if (known := self._screens.get(shape)) is None:
            return self._screens.setdefault(shape, self._find(frame, options))
        with intensities_of(frame, known, **options) as (backend, values, gain):
            samples = screens.draw_samples(backend, values)  # Waits for the device.
        if known.light is not None and known.light.suits(samples, gain * known.mottle):
            return known
        found = screens.find_color(samples, gain * np.array(known.color, np.float32))
        limit = _SAME_SCREEN * (known.white or 1)
        if found is None or np.linalg.norm(found / gain - known.color) >= limit:
            with suppress(ValueError):  # A close-up may show no screen at all.
                self._screens[shape] = self._find(frame, options)
                return self._screens[shape]
        return replace(known, light=None)

    def _find(self, frame: InputArray, options: dict[str, Any]) -> LitScreen:
        screen = find_screen(frame, self._color, **options)
        with intensities_of(frame, screen, **options) as (backend, values, gain):
            usual = gain * np.array(screen.color, np.float32)
            found = screens.fit(backend, values, usual, backend.xp.asarray(usual, np.float32))
            field, sums = backend.all_to_host(found.field, found.sums)  # Waits for the device.
            colors = screens.mean_colors(screens.draw_samples(backend, values))
        return LitScreen(**vars(screen), light=screens.Light(field, colors, sums[..., 3] > 0))
