"""The input rules: from a caller's array to pixels, a mask and an intensity range."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gpuseg.backend import Array, Backend, Call
from gpuseg.imaging import arguments

ChannelAxis: TypeAlias = int | Literal["auto"] | None
DataRange: TypeAlias = tuple[float, float] | None

FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
_MOST_AUTO_CHANNELS = 4
_LARGEST_INTENSITY = 1e15  # Squares of intensities must stay finite in float32.


@dataclass(frozen=True)
class Image:
    """An image on the backend. ``(pixels - low) / span`` is its intensity, nominally 0..1."""

    pixels: Array  # Contiguous, channels last, in a dtype that kernels call Pixel.
    mask: Array | None  # Contiguous, True where pixels count; None if all do.
    low: float
    span: float
    bounds: tuple[float, float]  # The least and the greatest intensity.
    channel_axis: int | None  # Where the caller's array had its channels.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[-1])


def take_image(
    call: Call,
    image: Any,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    mask: Any = None,
    check_shape: Callable[[tuple[int, ...]], object] | None = None,
) -> Image:
    """Apply every input rule to `image`, without copying it if its layout and dtype suit.

    `check_shape` may refuse the picture's shape before any pixel is read or moved.
    """
    backend = call.backend
    given_range = None if data_range is None else _given_range(data_range)
    pixels, mask = take_bands(call, image, "image", channel_axis, mask, check_shape)
    counted = counted_values(backend, pixels, mask)
    if pixels.shape[-1] == 4:
        least, greatest = finite_extremes(backend, counted[..., 3], "image")
        if least == greatest:
            pixels, counted = pixels[..., :3], counted[..., :3]
    least, greatest = finite_extremes(backend, counted, "image")
    low, span = given_range or _guess_range(least, greatest, pixels.dtype)
    if not math.isfinite(span + 1 / span) or max(greatest - low, low - least) > (
        _LARGEST_INTENSITY * span
    ):
        raise ValueError(
            f"image values {least:g} to {greatest:g} cannot be scaled by the data_range "
            f"{low:g} to {low + span:g}; mask no-data values, or pass a data_range that fits"
        )
    bounds = (least - low) / span, (greatest - low) / span
    axis = find_channel_axis(shape_of(image), channel_axis, "image")
    return Image(as_pixels(backend, pixels), mask, low, span, bounds, axis)


def take_bands(
    call: Call,
    image: Any,
    name: str,
    channel_axis: ChannelAxis,
    mask: Any,
    check_shape: Callable[[tuple[int, ...]], object] | None = None,
) -> tuple[Array, Array | None]:
    """Return a channels-last view of `image`, and `mask` joined with the image's own."""
    if not hasattr(image, "shape"):
        image = call.take(image, name)
    axis = find_channel_axis(tuple(image.shape), channel_axis, name)
    shape = tuple(length for index, length in enumerate(image.shape) if index != axis)
    if 0 in image.shape:
        raise ValueError(f"{name} is empty: its shape is {tuple(image.shape)}")
    check_size(name, shape)
    if check_shape is not None:
        check_shape(shape)
    pixels = call.take(image, name)
    pixels = pixels[..., None] if axis is None else call.backend.xp.moveaxis(pixels, axis, -1)
    return pixels, take_mask(call, mask, shape, unmasked(image, axis))


def in_layout(backend: Backend, values: Array, channel_axis: int | None) -> Array:
    """Return channels-last `values` in the layout that the caller's image had."""
    return values[..., 0] if channel_axis is None else backend.xp.moveaxis(values, -1, channel_axis)


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else np.shape(array))


def only_pictures(method: str) -> Callable[[tuple[int, ...]], None]:
    """Return a `check_shape` that refuses volumes."""

    def check(shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"{method} takes a 2-D picture, not a volume of shape {shape}; pass one slice at "
                "a time, or use felzenszwalb, FCM or RRFCM"
            )

    return check


def take_mask(call: Call, mask: Any, shape: tuple[int, ...], *others: Any) -> Array | None:
    """Return where `mask` and all `others` are true, or None if that is everywhere."""
    joined = None
    for given in (mask, *others):
        if given is None:
            continue
        array = call.take(given.filled(0) if np.ma.isMaskedArray(given) else given, "mask")
        if tuple(array.shape) != tuple(shape):
            raise ValueError(
                f"mask has shape {tuple(array.shape)}; it needs one value per pixel, {tuple(shape)}"
            )
        if array.dtype.kind == "f":
            finite_extremes(call.backend, array, "mask")
        joined = array != 0 if joined is None else joined & (array != 0)
    if joined is None or bool(joined.all()):  # Waits for the device.
        return None
    return call.backend.xp.ascontiguousarray(joined)


def check_size(name: str, shape: tuple[int, ...]) -> None:
    """Refuse an array whose pixels cannot be numbered in int32."""
    if math.prod(shape) >= arguments.INDEX_LIMIT:
        raise ValueError(
            f"{name} has {math.prod(shape):,} pixels and the limit is "
            f"{arguments.INDEX_LIMIT - 1:,}; crop or shrink it"
        )


def as_pixels(backend: Backend, array: Array) -> Array:
    """Return `array` contiguous, in the smallest Pixel dtype that holds its own."""
    choices = (np.uint8, np.uint16, np.float32)
    dtype = next((d for d in choices if np.can_cast(array.dtype, d)), np.float64)
    return backend.xp.ascontiguousarray(array, dtype=dtype)


def counted_values(backend: Backend, pixels: Array, mask: Array | None) -> Array:
    """Return the pixels that count, channels last."""
    if mask is None:
        return pixels
    return backend.xp.compress(mask.ravel(), pixels.reshape(mask.size, -1), axis=0)


def finite_extremes(backend: Backend, values: Array, name: str) -> tuple[float, float]:
    """Return the least and greatest of `values`, or zeros if empty. NaN and infinity raise."""
    if values.size == 0:
        return 0.0, 0.0
    both = backend.to_host(backend.xp.stack([values.min(), values.max()]))  # Waits for the device.
    least, greatest = float(both[0]), float(both[1])
    if not (math.isfinite(least) and math.isfinite(greatest)):
        remedy = "" if name == "mask" else ", or leave those pixels out with mask="
        raise ValueError(f"{name} holds NaN or infinity; replace them{remedy}")
    return least, greatest


def unmasked(image: Any, channel_axis: int | None = None) -> Array | None:
    """Return the pixels of a NumPy masked array that have no masked channel."""
    if not np.ma.isMaskedArray(image):
        return None
    hidden = np.ma.getmaskarray(image)
    return ~(hidden if channel_axis is None else hidden.any(axis=channel_axis))


def find_channel_axis(shape: tuple[int, ...], channel_axis: ChannelAxis, name: str) -> int | None:
    ndim = len(shape)
    if not 2 <= ndim <= 4:
        raise ValueError(f"{name} must be a 2-D picture, with or without channels, not {shape}")
    if channel_axis is None or isinstance(channel_axis, str):
        arguments.one_of("channel_axis, if not an integer,", channel_axis, ("auto", None))
        if ndim == 4:
            raise ValueError(
                f"{name} has four axes, {shape}: pass a batch one image at a time, "
                "or give a multi-channel volume an integer channel_axis"
            )
        if ndim == 2 or channel_axis is None:
            return None
        for end in (2, 0):
            if shape[end] <= _MOST_AUTO_CHANNELS:
                return end
        raise ValueError(
            f"cannot tell the channels of {name}, of shape {shape}: pass channel_axis=-1 or "
            "channel_axis=0 for bands, or channel_axis=None for a volume"
        )
    axis = arguments.integer("channel_axis", channel_axis, -ndim, ndim - 1)
    return None if ndim == 2 else axis % ndim


def _given_range(data_range: Any) -> tuple[float, float]:
    if np.shape(data_range) != (2,):
        raise TypeError(f"data_range must be a pair (low, high), not {data_range!r}")
    low, high = (arguments.number("data_range", end) for end in data_range)
    if high <= low:
        raise ValueError(f"data_range must have low below high, not {data_range!r}")
    return low, high - low


def _guess_range(least: float, greatest: float, dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the low end and the span of the range that data with these extremes was made for."""
    if dtype == np.uint8:
        return 0.0, 1.0 if greatest <= 1 else 255.0
    for full in FULL_SCALES:
        if -full / 4 <= least and greatest <= full * 1.25:  # Resampling overshoots.
            if least == greatest or greatest - least >= full / 16:
                return 0.0, float(full)
            break
    return least, (greatest - least) or 1.0
