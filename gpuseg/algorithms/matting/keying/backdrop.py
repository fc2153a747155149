"""The screen as one shot shows it, and the trimap that it gives."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.matting.kernels.color_difference import Backing
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying import plates, screens
from gpuseg.algorithms.matting.keying.kernels.screen_states import set_states
from gpuseg.algorithms.matting.keying.shots import (
    Screen,
    ScreenLike,
    gain_of,
    hints_of,
    plate_values,
)
from gpuseg.backend import (
    Backend,
    DeviceArray,
    DeviceContext,
    HostArray,
    InputArray,
)
from gpuseg.imaging.inputs import ChannelAxis, Image

_WIDTH = 0.005  # The unknown band's default, as a share of the side of a square of the same area.
_MIN_WIDTH = 2


class NoScreen(ValueError):
    """The picture shows none."""


class Backdrop(NamedTuple):
    """A screen in one picture, in intensities."""

    backing: Backing
    color: HostArray
    noise: float
    mottle: float
    fit: screens.ScreenFit

    @classmethod
    def from_picture(
        cls,
        context: DeviceContext,
        picture: Image,
        values: DeviceArray,
        screen: ScreenLike,
        plate: InputArray | None = None,
        channel_axis: ChannelAxis = "auto",
    ) -> "Backdrop":
        """`values` are the picture's intensities, as a stack of one."""
        backend = context.backend
        shown, planes, empty = values, None, None  # What shows the screen.
        if plate is not None:
            shown = plate_values(context, plate, picture, channel_axis)
            shown = plates.matched(backend, values, shown, picture.mask)
            planes = Level.from_values(backend, shown, None).color
            empty = screens.draw_samples(backend, shown)  # Waits for the device.
        draw = cache(partial(screens.draw_samples, backend, values))  # Waits, if it is called.
        gain = gain_of(picture)
        if isinstance(screen, Screen):
            usual = gain * np.array(screen.color, np.float32)
        else:
            usual = _usual_color(
                picture, screen, draw() if empty is None else empty, empty is not None
            )
        on_device = backend.xp.asarray(usual, np.float32)
        found = screens.fit(backend, shown, usual, on_device)
        if isinstance(screen, Screen) and empty is None:
            noise, mottle = gain * screen.noise, gain * screen.mottle
        else:
            noise, mottle = screens.measure_noise(backend, found, draw(), empty)
        return cls(Backing(on_device, found.field, planes), usual, noise, mottle, found)

    def as_screen(self, picture: Image) -> Screen:
        gain = gain_of(picture)
        usual = tuple((self.color / gain).tolist())
        return Screen(usual, self.noise / gain, self.mottle / gain, 1 / gain)

    def set_trimap(
        self,
        backend: Backend,
        level: Level,
        width: int | None,
        marks_cores: bool = False,
        earlier: tuple[DeviceArray, DeviceArray] | None = None,
    ) -> DeviceArray:
        """Set the states of the finest `level`, and return its flags, as `set_states` does."""
        if width is None:
            width = max(round(_WIDTH * math.sqrt(level.height * level.width)), _MIN_WIDTH)
        limits = self.noise, self.mottle, screens.darkest(self.color)
        return set_states(backend, level, self.backing, *limits, width, marks_cores, earlier)


def _usual_color(
    picture: Image, screen: str | Sequence[float] | None, samples: HostArray, is_plate: bool
) -> HostArray:
    """Return the intensities of the screen in the `samples` of a picture, or of its plate."""
    for hint in hints_of(screen, picture):
        if (found := screens.find_color(samples, hint)) is not None:
            return found
    if is_plate and screen is None:
        return np.full(3, np.median(samples), np.float32)  # Only differences can key it.
    wanted = "green, blue or other plain" if screen is None else screen
    raise NoScreen(
        f"found no {wanted} screen in image; name its colour, give a clean plate, or make "
        "a trimap from a mask"
    )
