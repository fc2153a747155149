"""The input rules for label arrays, and for the features measured over them."""

from dataclasses import dataclass

import numpy as np

from gpuseg.backend import (
    Backend,
    DeviceArray,
    DeviceContext,
    InputArray,
    arrays,
    computed,
    cumsum,
    flatnonzero,
    is_dask,
    segment_ops,
)
from gpuseg.backend.exchange import MAX_AUTO_CHANNELS
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import ChannelAxis, shape_of
from gpuseg.parameters import validation

# Labels index a table directly if it is at most this much longer than the array. Others are sorted.
_MAX_TABLE_EXCESS = 1 << 16
_MIN_CELL = 1.25  # Pixels. A finer map is more likely a picture that was cropped by mistake.


@dataclass(frozen=True)
class IndexedLabels:
    """Regions numbered from 0 in ascending order of their labels."""

    ids: DeviceArray  # Contiguous int32, negative where left out. May be the caller's memory.
    label: DeviceArray
    area: DeviceArray

    @property
    def count(self) -> int:
        return int(self.label.size)


def validate_whole_numbers(
    context: DeviceContext, labels: InputArray, *masks: InputArray | None, name: str
) -> tuple[DeviceArray, DeviceArray | None, inputs.Extremes]:
    """Return `labels` with zero where masked, where they are not masked, and their extremes."""
    backend = context.backend
    xp = context.backend.xp
    labels = computed(labels)
    array = context.to_backend(labels, name)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} must be an array with at least one label, not {array.shape}")
    inputs.check_size(name, array.shape)
    valid = inputs.validate_mask(context, inputs.unmasked(labels), array.shape, *masks)
    if valid is not None:
        array = xp.where(valid, array, xp.zeros((), array.dtype))
    least, greatest = inputs.finite_extremes(backend, array, name)
    if array.dtype.kind == "f" and arrays.count_nonzero(backend, array != xp.floor(array)):
        raise ValueError(f"{name} must hold whole numbers, one for each region")
    return array, valid, (least, greatest)


def validate_labels(
    context: DeviceContext,
    labels: InputArray,
    start_label: int,
    *masks: InputArray | None,
    name: str = "labels",
) -> tuple[DeviceArray, DeviceArray]:
    """Return each pixel's position in a list of labels, and that list, of which some may be unused.

    The position is negative for a label that is masked, below `start_label` or outside `masks`.
    """
    xp = context.backend.xp
    start_label = validation.first_label(start_label, 0)
    array, valid, (least, greatest) = validate_whole_numbers(context, labels, *masks, name=name)
    if least < start_label:
        is_region = array >= np.int32(start_label)
        valid = is_region if valid is None else valid & is_region
    table_limit = min(array.size + _MAX_TABLE_EXCESS, validation.INDEX_LIMIT)
    if max(least, start_label) >= 0 and greatest < table_limit:
        slots = xp.maximum(array, array.dtype.type(-1)) if least < -1 else array
        label = xp.arange(max(int(greatest) + 1, 0), dtype=np.int32)
    else:
        label, slots = xp.unique(array, return_inverse=True)  # Waits for the device.
        slots = slots.reshape(array.shape)
    slots = xp.ascontiguousarray(slots, dtype=np.int32)
    if valid is not None:
        slots = xp.where(valid, slots, np.int32(-1))
    return slots, label


def _without_gaps(backend: Backend, slots: DeviceArray, label: DeviceArray) -> IndexedLabels:
    """Renumber positions in `label`, dropping those that no pixel has."""
    area = segment_ops.bincount(backend, slots, label.size)
    is_used = area > 0
    used = flatnonzero(backend, is_used)  # Waits for the device.
    if used.size < label.size:
        slots = segment_ops.gather(backend, slots, cumsum(backend, is_used) - 1)
    return IndexedLabels(slots, label[used], area[used])


def validate_label_image(
    context: DeviceContext, labels: InputArray, start_label: int, *masks: InputArray | None
) -> IndexedLabels:
    """Read the labels of a picture or a volume."""
    _check_image_shape(labels)
    return _without_gaps(context.backend, *validate_labels(context, labels, start_label, *masks))


def validate_ids(
    context: DeviceContext, labels: InputArray, start_label: int, *masks: InputArray | None
) -> DeviceArray:
    """As `validate_label_image`, for work that only tells ids apart, and minds no gaps."""
    _check_image_shape(labels)
    return validate_labels(context, labels, start_label, *masks)[0]


def _check_image_shape(labels: InputArray) -> None:
    if len(shape := shape_of(labels)) not in (2, 3):
        raise ValueError(f"labels must be a 2-D picture or a 3-D volume, not {shape}")


def validate_features(
    context: DeviceContext,
    labels: InputArray,
    start_label: int,
    image: InputArray,
    channel_axis: ChannelAxis,
    mask: InputArray | None,
    name: str = "image",
    may_be_coarse: bool = False,
) -> tuple[IndexedLabels, DeviceArray, int | None]:
    """Return the regions where `image` is not masked, its channels-last values, and its axis."""
    shape = shape_of(image)
    coarse = _coarse_axes(shape_of(labels), shape, channel_axis) if may_be_coarse else []
    if len(coarse) > 1:
        raise ValueError(f"cannot tell the channels of {name}, {shape}: pass channel_axis")
    axis = coarse[0] if coarse else matching_axis(labels, image, channel_axis, name)
    features, unmasked = inputs.validate_bands(context, image, name, axis, None)
    if coarse and unmasked is not None and arrays.count_nonzero(context.backend, ~unmasked):
        raise ValueError(f"{name} is coarse, so it cannot be masked: pass a mask for the labels")
    regions = validate_label_image(context, labels, start_label, mask, None if coarse else unmasked)
    features = inputs.as_pixels(context.backend, features)
    if features.dtype.kind == "f":
        valid = inputs.validate_mask(context, regions.ids >= 0, regions.ids.shape)
        inputs.finite_extremes(context.backend, features, name, None if coarse else valid)
    return regions, features, axis


def _coarse_axes(
    wanted: tuple[int, ...], shape: tuple[int, ...], channel_axis: ChannelAxis
) -> list[int | None]:
    """Return the channel axes, if any, with which `shape` is that of a coarser map.

    Where the axis is to be found, the map must have a usual shape.
    """
    grids: dict[int | None, tuple[int, ...]] = {None: shape}
    if channel_axis is not None and len(shape) > len(wanted):
        grids = {a: shape[:a] + shape[a + 1 :] for a in _possible_axes(shape, channel_axis)}
    elif channel_axis not in ("auto", None):
        return []
    fitting = []
    for axis, grid in grids.items():
        if len(grid) == len(wanted) > 1 and min(grid) > 0:
            cell = np.divide(wanted, grid)
            if 1 / _MIN_CELL < cell.min() <= cell.max() < _MIN_CELL:
                return []
            fitting += [axis] if cell.min() >= 1 else []

    def is_usual(grid: tuple[int, ...]) -> bool:
        """Networks keep a picture's proportions, to within a cell, or else make it square."""
        (h, w), (height, width) = grid[-2:], wanted[-2:]
        return h == w or abs(h * width - w * height) < max(height, width)

    return [axis for axis in fitting if len(grids) == 1 or is_usual(grids[axis])]


def _possible_axes(shape: tuple[int, ...], channel_axis: ChannelAxis) -> list[int]:
    if channel_axis == "auto" or channel_axis is None:
        return [len(shape) - 1, 0]
    axis = validation.integer("channel_axis", channel_axis, -len(shape), len(shape) - 1)
    return [axis % len(shape)]


def with_nodata(
    context: DeviceContext,
    known: IndexedLabels,
    labels: InputArray,
    start_label: int,
    mask: InputArray | None,
    *images: InputArray | None,
) -> IndexedLabels:
    """Return the whole regions, of which `known` has the pixels that `images` do not mask."""
    if any(is_dask(each) or np.ma.is_masked(each) for each in images):
        return validate_label_image(context, labels, start_label, mask)
    return known


def rows_of(
    backend: Backend, regions: IndexedLabels, known: IndexedLabels, table: DeviceArray
) -> DeviceArray:
    """Return a table of the `known` regions, with a row of NaN for each of the other `regions`."""
    if regions.count == known.count:
        return table
    whole = backend.xp.full((regions.count, *table.shape[1:]), np.nan)
    whole[backend.xp.searchsorted(regions.label, known.label)] = table
    return whole


def check_no_channel_axis(channel_axis: ChannelAxis) -> None:
    """Refuse a `channel_axis` in a call that has no image."""
    if channel_axis not in ("auto", None):
        raise ValueError("channel_axis applies only with an image")


def matching_axis(
    labels: InputArray, image: InputArray, channel_axis: ChannelAxis, name: str
) -> int | None:
    """Return the axis that `image` has and `labels` lacks. Any number of channels is found."""
    wanted = shape_of(labels)
    shape = shape_of(image)
    if shape == wanted:
        return None
    axes = _possible_axes(shape, channel_axis)
    fitting = [axis for axis in axes if shape[:axis] + shape[axis + 1 :] == wanted]
    if not fitting or channel_axis is None:
        raise ValueError(
            f"{name} has shape {shape} and labels {wanted}; they must match, "
            "apart from the channel_axis"
        )
    if len(fitting) > 1 and shape[0] > MAX_AUTO_CHANNELS:
        raise ValueError(f"cannot tell the channels of {name}, {shape}: pass channel_axis")
    return fitting[0]
