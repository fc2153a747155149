"""The input rules: from a caller's array to pixels, a mask and an intensity range."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpuseg.backend import (
    Backend,
    DeviceArray,
    DeviceContext,
    HostArray,
    InputArray,
    TooLarge,
    arrays,
    computed,
    memory,
)
from gpuseg.backend.exchange import MAX_AUTO_CHANNELS
from gpuseg.imaging import bulk
from gpuseg.imaging.ranges import DataRange, IntensityScale, Use, used_channels, validate_range
from gpuseg.parameters import validation

ChannelAxis: TypeAlias = int | Literal["auto"] | None
Extremes: TypeAlias = tuple[float, float]
ShapeCheck: TypeAlias = Callable[[tuple[int, ...]], object]
Footprint: TypeAlias = Callable[[tuple[int, ...], int], float]
"""From a picture's shape and channel count to the bytes that a method needs for each pixel."""


@dataclass(frozen=True)
class Image:
    """An image on the backend, with the scale that gives its intensities, nominally 0..1."""

    pixels: DeviceArray  # Contiguous, channels last, in a dtype that kernels call Pixel.
    mask: DeviceArray | None  # Contiguous, True where pixels are valid; None if all are.
    scale: IntensityScale
    channel_axis: int | None  # Where the caller's array had its channels.

    @classmethod
    def from_bands(
        cls,
        backend: Backend,
        bands: DeviceArray,
        mask: DeviceArray | None,
        scale: IntensityScale,
        axis: int | None,
    ) -> Image:
        pixels = as_pixels(backend, bands[..., : scale.channels])
        return cls(pixels, mask, scale, axis)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.pixels.shape[:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[-1])


def validate_image(
    context: DeviceContext,
    image: InputArray,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    mask: InputArray | None = None,
    check_shape: ShapeCheck | None = None,
    footprint: Footprint | None = None,
    remedy: str = memory.CHUNKED_REMEDY,
    use: Use = "contrast",
) -> Image:
    """Apply every input rule to `image`, without copying it if its layout and dtype suit.

    `check_shape` and `footprint` may refuse the picture before any pixel is read or moved.
    """
    backend = context.backend
    given = validate_range(data_range)
    image = _with_shape(context, image, "image")
    shape, axis = find_layout(image, channel_axis, "image")
    check_size("image", shape)
    if check_shape is not None:
        check_shape(shape)
    if footprint is not None:
        needed = math.prod(shape) * footprint(shape, 1 if axis is None else shape_of(image)[axis])
        if backend.kind == "cuda" and isinstance(image, np.ndarray):
            needed += image.nbytes
        memory.check_memory(backend, needed, f"an image of {math.prod(shape):,} pixels", remedy)
    bands, mask = validate_bands(context, image, "image", channel_axis, mask)
    pixels = as_pixels(backend, bands)
    pictures = pixels[None]
    extremes = finite_min_max(backend, pictures, None if mask is None else mask[None], "image")
    if (channels := used_channels(extremes[0])) < pixels.shape[-1]:
        pixels = as_pixels(backend, pixels[..., :channels])
        pictures = pixels[None]
    draw = partial(bulk.draw_sample, backend, pictures, mask)
    scale = IntensityScale.from_extremes(extremes[:, :channels], bands.dtype, given, use, draw)
    return Image(pixels, mask, scale, axis)


def validate_bands(
    context: DeviceContext,
    image: InputArray,
    name: str,
    channel_axis: ChannelAxis,
    mask: InputArray | None,
    check_shape: ShapeCheck | None = None,
) -> tuple[DeviceArray, DeviceArray | None]:
    """Return a channels-last view of `image`, and `mask` joined with the image's own."""
    image = _with_shape(context, image, name)
    shape, axis = find_layout(image, channel_axis, name)
    check_size(name, shape)
    if check_shape is not None:
        check_shape(shape)
    image = computed(image)
    pixels = context.to_backend(image, name)
    if axis is None:
        pixels = pixels[..., None]
    elif axis < len(shape):
        pixels = context.backend.xp.moveaxis(pixels, axis, -1)
    return pixels, validate_mask(context, mask, shape, unmasked(image, axis))


def _with_shape(context: DeviceContext, image: InputArray, name: str) -> InputArray:
    """Convert nested lists and bare DLPack producers. Others are checked before they are moved."""
    return image if hasattr(image, "shape") else context.to_backend(image, name)


class FileAxes(NamedTuple):
    """What a file says of its array's axes, which `read_image` attaches as ``file_axes``."""

    shape: tuple[int, ...]
    channel_axis: int | None  # -1, or None.
    is_time_series: bool

    def for_shape(self, shape: tuple[int, ...]) -> FileAxes | None:
        """Return the axes of an array made from the file's, if its bands or slices are in place."""
        if self.is_time_series and len(shape) < len(self.shape):
            return FileAxes(self.shape[1:], self.channel_axis, False).for_shape(shape)
        at = self.channel_axis or 0
        return self if len(shape) == len(self.shape) and shape[at] == self.shape[at] else None


def find_layout(
    image: InputArray, channel_axis: ChannelAxis, name: str
) -> tuple[tuple[int, ...], int | None]:
    """Return the shape of `image` without its channels, and their axis."""
    shape = shape_of(image)
    file_axes = getattr(image, "file_axes", None) if channel_axis == "auto" else None
    own = None if file_axes is None else file_axes.for_shape(shape)
    if own is not None:
        if own.is_time_series:
            raise ValueError(
                f"{name} is a time series of {shape[0]} frames: pass one at a time "
                "(--time, for a file), or give a channel_axis to take the frames as a volume"
            )
        channel_axis = own.channel_axis
    axis = find_channel_axis(shape, channel_axis, name)
    if 0 in shape:
        raise ValueError(f"{name} is empty: its shape is {shape}")
    return tuple(length for index, length in enumerate(shape) if index != axis), axis


def finite_min_max(
    backend: Backend, pictures: DeviceArray, mask: DeviceArray | None, name: str
) -> HostArray:
    """Return `arrays.min_max` of the valid pixels, which must be finite."""
    found = arrays.min_max(backend, pictures, mask)
    is_finite = np.isfinite(found)
    # A picture with no valid pixel has its least above its greatest.
    if not (is_finite.all() or is_finite[~(found[:, 0, 0] > found[:, 0, 1])].all()):
        remedy = "" if name == "mask" else ", or leave those pixels out with mask="
        raise ValueError(f"{name} holds NaN or infinity; replace them{remedy}")
    return found


def in_layout(backend: Backend, values: DeviceArray, channel_axis: int | None) -> DeviceArray:
    """Return channels-last `values` in the layout that the caller's image had."""
    return values[..., 0] if channel_axis is None else backend.xp.moveaxis(values, -1, channel_axis)


def shape_of(array: InputArray) -> tuple[int, ...]:
    return tuple(array.shape if hasattr(array, "shape") else np.shape(cast(ArrayLike, array)))


def require_2d(method: str) -> ShapeCheck:
    """Return a `check_shape` that refuses volumes."""

    def check(shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"{method} takes a 2-D picture, not a volume of shape {shape}; pass one slice at "
                "a time (--page, for a file), or use felzenszwalb, objects, watershed, slic or FCM"
            )

    return check


def validate_mask(
    context: DeviceContext,
    mask: InputArray | None,
    shape: tuple[int, ...],
    *others: InputArray | None,
) -> DeviceArray | None:
    """Return where `mask` and all `others` are true, or None if that is everywhere."""
    joined = None
    for given in map(computed, (mask, *others)):
        if given is None:
            continue
        array = context.to_backend(given.filled(0) if np.ma.isMaskedArray(given) else given, "mask")
        check_same_shape("mask", array.shape, shape)
        if array.dtype.kind == "f":
            finite_extremes(context.backend, array, "mask")
        joined = array != 0 if joined is None else joined & (array != 0)
    if joined is None or arrays.count_nonzero(context.backend, joined) == joined.size:
        return None
    return context.backend.xp.ascontiguousarray(joined)


def check_same_shape(name: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if tuple(found) != tuple(shape):
        raise ValueError(
            f"{name} has shape {tuple(found)}; it needs one value per pixel, {tuple(shape)}"
        )


def check_size(name: str, shape: tuple[int, ...]) -> None:
    """Refuse an array whose pixels cannot be numbered in int32."""
    if math.prod(shape) >= validation.INDEX_LIMIT:
        raise TooLarge(
            f"{name} has {math.prod(shape):,} pixels and the limit in memory is "
            f"{validation.INDEX_LIMIT - 1:,}; the five methods take more as a Dask array"
        )


def as_pixels(backend: Backend, array: DeviceArray) -> DeviceArray:
    """Return `array` contiguous, in the smallest Pixel dtype that holds its own."""
    return arrays.contiguous(backend, array, _pixel_dtype(array.dtype))


@cache
def _pixel_dtype(dtype: DTypeLike) -> DTypeLike:
    choices = (np.uint8, np.uint16, np.float32)
    return next((each for each in choices if np.can_cast(dtype, each)), np.float64)


def valid_values(backend: Backend, pixels: DeviceArray, mask: DeviceArray | None) -> DeviceArray:
    """Return the valid pixels, channels last."""
    if mask is None:
        return pixels
    return backend.xp.compress(mask.ravel(), pixels.reshape(mask.size, -1), axis=0)


def finite_extremes(
    backend: Backend, values: DeviceArray, name: str, mask: DeviceArray | None = None
) -> Extremes:
    """Return the least and greatest of finite `values`, or zeros if all are masked.

    With a `mask`, `values` has bands last.
    """
    bands = values[..., None] if mask is None else values
    if not values.size:
        return 0.0, 0.0
    return overall_min_max(
        finite_min_max(backend, bands[None], None if mask is None else mask[None], name)
    )


def overall_min_max(extremes: HostArray) -> Extremes:
    """Return the least and the greatest of a `finite_min_max`, or zeros if no pixel is valid."""
    least, greatest = float(extremes[..., 0].min()), float(extremes[..., 1].max())
    return (least, greatest) if least <= greatest else (0.0, 0.0)


def unmasked(image: InputArray, channel_axis: int | None = None) -> HostArray | None:
    """Return the pixels of a NumPy masked array that have no masked channel."""
    if not isinstance(image, np.ma.MaskedArray):
        return None
    hidden = np.ma.getmaskarray(image)
    return np.logical_not(hidden if channel_axis is None else hidden.any(axis=channel_axis))


def find_channel_axis(shape: tuple[int, ...], channel_axis: ChannelAxis, name: str) -> int | None:
    ndim = len(shape)
    if not 2 <= ndim <= 4:
        raise ValueError(f"{name} must be a 2-D picture, with or without channels, not {shape}")
    if channel_axis is None or isinstance(channel_axis, str):
        validation.one_of("channel_axis, if not an integer,", channel_axis, ("auto", None))
        if ndim == 4:
            raise ValueError(
                f"{name} has four axes, {shape}: pass a batch one image at a time, "
                "or give a multi-channel volume an integer channel_axis"
            )
        if ndim == 2 or channel_axis is None:
            return None
        for end in (2, 0):
            if shape[end] <= MAX_AUTO_CHANNELS:
                return end
        raise ValueError(
            f"cannot tell the channels of {name}, of shape {shape}: pass channel_axis=-1 or "
            "channel_axis=0 for bands, or channel_axis=None for a volume"
        )
    axis = validation.integer("channel_axis", channel_axis, -ndim, ndim - 1)
    return None if ndim == 2 else axis % ndim
