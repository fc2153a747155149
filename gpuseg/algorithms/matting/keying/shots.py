"""The input rules for a shot, its screen, its plate and its garbage mask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from gpuseg.algorithms.matting.keying import exposure, screens
from gpuseg.algorithms.matting.solve.memory_use import footprint
from gpuseg.backend import (
    DeviceArray,
    DeviceContext,
    HostArray,
    InputArray,
)
from gpuseg.imaging import color, inputs
from gpuseg.imaging.inputs import ChannelAxis, Image, mattes
from gpuseg.imaging.ranges import OVERSHOOT, DataRange
from gpuseg.parameters import validation

_PLATE_BYTES = 30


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


ScreenLike: TypeAlias = Screen | str | Sequence[float] | None


def validate_shot(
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
    return with_range(picture, black, white)


def with_range(picture: Image, black: float, white: float) -> Image:
    low, high = np.full((1, 3), black), np.full((1, 3), white)
    knees = np.array([[-OVERSHOOT, 1 + OVERSHOOT]])
    return replace(picture, scale=picture.scale._replace(low=low, high=high, knees=knees))


def _is_neutral(screen: ScreenLike) -> bool:
    if screen is None:
        return False
    rgb = np.array(screen.color) if isinstance(screen, Screen) else _validate_color(screen)
    return bool(np.ptp(rgb) <= screens.MIN_SATURATION * rgb.max())


def hints_of(screen: str | Sequence[float] | None, picture: Image) -> list[HostArray | None]:
    """Return the intensities to look for a screen at, in turn."""
    if screen is None:
        return [None]
    rgb = _validate_color(screen)
    if isinstance(screen, str) and picture.pixels.dtype.kind == "f":
        return [rgb, 2 * rgb]  # A grey screen may be the brightest thing, and so the shot's white.
    return [np.float32(gain_of(picture)) * rgb]


def validate_garbage(
    context: DeviceContext, garbage: InputArray | None, image: InputArray, channel_axis: ChannelAxis
) -> DeviceArray | None:
    """Return how much of each pixel may be kept."""
    if garbage is None:
        return None
    shape, _ = inputs.find_layout(image, channel_axis, "image")
    return 1 - mattes.validate_alpha(context, garbage, "garbage", shape)[0]


def plate_values(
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
        white = black + (own.scale.shown.max() - black) / gain_of(picture)
    return color.intensities(context.backend, with_range(own, black, white), np.float32)[None]


def gain_of(picture: Image) -> float:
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
