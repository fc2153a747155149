"""Measurements of each region, and pictures made from them."""

import math
import pkgutil
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Generic

import numpy as np

from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    DeviceContext,
    HostArray,
    InputArray,
    device_context,
    is_dask,
    segment_ops,
    to_numpy,
)
from gpuseg.imaging.inputs import ChannelAxis, in_layout, shape_of
from gpuseg.imaging.inputs.label_images import (
    IndexedLabels,
    check_no_channel_axis,
    matching_axis,
    rows_of,
    validate_features,
    validate_label_image,
    with_nodata,
)
from gpuseg.parameters.common import Spacing
from gpuseg.parameters.declaration import validated
from gpuseg.regions import shapes, tallies
from gpuseg.regions.tallies import Tallies
from gpuseg.segments.pairs import group_pairs


@dataclass(frozen=True)
class Measurements(Generic[ArrayT]):
    """What `measure` returns: one row for each region, in ascending order of label.

    Lengths are in pixels, and count the shortest side of a voxel whose sides differ.

    Attributes
    ----------
    label : array, (regions,)
        Each region's label.
    area : int32 array, (regions,)
        In pixels. It is int64 for a Dask array.
    centroid : float64 array, (regions, axes)
        The mean coordinates.
    bbox : int32 array, (regions, 2 * axes)
        The least coordinates, then one past the greatest.
    mean, std, min, max : float64 array, or None
        Of the image, if there was one, in its own units. Each is shaped as `means` returns it.
        Masked values do not count, and a region that has no others gets NaN.
    perimeter : float64 array, (regions,)
        By Crofton's formula, with holes and the frame. In a volume it is the surface's area.
    axis_lengths : float64 array, (regions, axes)
        Of the ellipse that has the region's second moments, the longest first.
    eccentricity : float64 array, (regions,)
        From its longest and shortest axis: 0 for a disc, and 1 for a line.
    orientation : float64 array, (regions,), or None in a volume
        Of its longest axis, in radians from down the rows towards the right, as in scikit-image.
    equivalent_diameter : float64 array, (regions,)
        Of the disc or ball of the same area.
    circularity : float64 array, (regions,)
        That one's perimeter over the region's, squared: about 1 for a disc, and less for others.
    physical : dict of float64 arrays
        With a `spacing`, the area, centroid, perimeter, axis lengths and equivalent diameter in
        its unit, under names such as "area_um2".
    total : float64 array, or None
        The sum of the image, shaped and masked as `mean` is.
    touches_border : bool array, (regions,)
        Whether it reaches the picture's edge, or any face of a volume.
    """

    label: ArrayT
    area: ArrayT
    centroid: ArrayT
    bbox: ArrayT
    mean: ArrayT | None
    std: ArrayT | None
    min: ArrayT | None
    max: ArrayT | None
    perimeter: ArrayT
    axis_lengths: ArrayT
    eccentricity: ArrayT
    orientation: ArrayT | None
    equivalent_diameter: ArrayT
    circularity: ArrayT
    physical: dict[str, ArrayT] = field(default_factory=dict)
    total: ArrayT | None = None
    touches_border: ArrayT | None = None

    def to_dict(self) -> dict[str, HostArray]:
        """Flatten the table, for ``pandas.DataFrame`` or ``polars.DataFrame``.

        Returns
        -------
        dict of ndarray
            A column for each number, with names such as "area", "centroid_0" and "mean_2".
        """
        columns = {}
        for name, values in chain.from_iterable(
            each.items() if each is self.physical else [(key, each)]
            for key, each in vars(self).items()
        ):
            if values is not None and (table := to_numpy(values, name)).ndim == 1:
                columns[name] = table
            elif values is not None:
                columns |= {f"{name}_{i}": column for i, column in enumerate(table.T)}
        return columns


@validated
def measure(
    labels: ArrayT,
    image: InputArray | None = None,
    *,
    spacing: Spacing = None,
    unit: str | None = None,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    start_label: int = 1,
    device: Device = None,
) -> Measurements[ArrayT]:
    """Return each region's size, place and shape, and `image`'s mean, spread, extremes and sum.

    Parameters
    ----------
    labels : array, (H, W) or (D, H, W)
        Whole numbers, one for each region: NumPy, CuPy, torch, Dask or any DLPack producer.
        Results are of its type and on its device. A Dask array is measured chunk by chunk.
    image : array, optional
        Shaped as `labels`, with or without channels, of any real dtype.
    spacing : sequence of float
        A voxel's size along each axis. A sheared grid takes a matrix, with each axis's step as a
        row.
    unit : str
        That of `spacing`, such as "um", for the physical columns' names. A size that comes from
        the input is converted to it.
    mask : array, shaped as `labels`, optional
        False where pixels are left out.
    channel_axis : int, "auto" or None
        The image's axis that `labels` lacks. "auto" finds it at either end, of any length.
    start_label : int
        Lower labels are left out. New labels count from it, and are one less where left out.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Measurements
        A row for each region, in ascending order of label.

    Examples
    --------
    >>> from gpuseg import regions
    >>> regions.measure([[1, 1, 7], [0, 1, 7]]).area.tolist()
    [3, 2]
    """
    if unit is not None and spacing is None:
        raise ValueError("unit applies only with a spacing")
    axis = None
    if image is None:
        check_no_channel_axis(channel_axis)
    else:
        axis = matching_axis(labels, image, channel_axis, "image")
    with device_context(labels, device) as context:
        if is_dask(labels) and labels.ndim in (2, 3):
            in_chunks = pkgutil.resolve_name("gpuseg.chunked.measuring:tally")
            found = in_chunks(labels, image, axis, mask, start_label, device)
        else:
            found = tally(context, labels, image, axis, mask, start_label)
        basis = shapes.validate_basis(spacing, found.centroid.shape[1])
        columns = {"label": found.label, "area": found.area, **shapes.shapes(found, basis)}
        physical = {} if spacing is None else shapes.physical(columns, basis, unit or "unit")
        first, past = np.split(found.bbox, 2, axis=1)
        columns["touches_border"] = ((first == 0) | (past == shape_of(labels))).any(axis=1)
        count = found.known[:, None]
        spread = np.sqrt(found.squares / np.maximum(count, 1))
        values = found.mean, spread, found.extremes[..., 0], found.extremes[..., 1], found.total
        for name, table in zip(("mean", "std", "min", "max", "total"), values, strict=True):
            table = np.where(count > 0, table, np.nan)
            columns[name] = None if image is None else table[:, 0] if axis is None else table

        def returned(tables: dict[str, Any]) -> dict[str, Any]:
            upload = context.backend.xp.asarray
            return {
                name: None if each is None else context.from_backend(upload(each))
                for name, each in tables.items()
            }

        return Measurements(**returned(columns), physical=returned(physical))


def tally(
    context: DeviceContext,
    labels: InputArray,
    image: InputArray | None,
    axis: int | None,
    mask: InputArray | None,
    start_label: int,
    core: tuple[slice, ...] | None = None,
) -> Tallies:
    """Apply the input rules, and then `tallies.tally`."""
    if image is None:
        regions = validate_label_image(context, labels, start_label, mask)
        return tallies.tally(context.backend, regions, None, core=core)
    known, features, _ = validate_features(context, labels, start_label, image, axis, mask)
    regions = with_nodata(context, known, labels, start_label, mask, image)
    has_values = None if regions is known else known.ids >= 0
    return tallies.tally(context.backend, regions, features, has_values, core)


@validated
def means(
    labels: ArrayT,
    image: InputArray,
    *,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    start_label: int = 1,
    device: Device = None,
) -> ArrayT:
    """Return each region's mean of `image`, in the image's own units.

    Parameters
    ----------
    labels : array, (H, W) or (D, H, W)
        Whole numbers, one for each region.
    image : array
        Shaped as `labels`, with or without channels, of any real dtype. It may cover them at a
        lower resolution, as a network's features do: each pixel then has the values of the cell
        that holds its centre. Give `channel_axis` unless it is square or has their proportions.
    mask, channel_axis, start_label, device : optional
        As in `measure`.

    Returns
    -------
    float64 array, (regions, channels), or (regions,) for an image without channels
        A row for each region, in ascending order of label. It is NaN where the image masks a whole
        region.
    """
    with device_context(labels, device) as context:
        known, features, axis = validate_features(
            context, labels, start_label, image, channel_axis, mask, may_be_coarse=True
        )
        regions = with_nodata(context, known, labels, start_label, mask, image)
        mean = rows_of(
            context.backend, regions, known, region_means(context.backend, known, features)
        )
        return context.from_backend(mean[:, 0] if axis is None else mean)


@validated
def mean_image(
    labels: ArrayT,
    image: InputArray,
    *,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    start_label: int = 1,
    device: Device = None,
) -> ArrayT:
    """Return `image` with each region in its mean colour.

    Parameters
    ----------
    labels : array, (H, W) or (D, H, W)
        Whole numbers, one for each region.
    image : array
        Shaped as `labels`, with or without channels, of any real dtype.
    mask, channel_axis, start_label, device : optional
        As in `measure`.

    Returns
    -------
    array
        In the image's layout and dtype, so integers are rounded. Zero where pixels are left out.
    """
    with device_context(labels, device) as context:
        backend = context.backend
        xp = context.backend.xp
        dtype = _dtype_of(context, image)
        regions, features, axis = validate_features(
            context, labels, start_label, image, channel_axis, mask
        )
        mean = region_means(backend, regions, features)
        table = (mean if dtype.kind == "f" else xp.rint(mean)).astype(features.dtype)
        picture = segment_ops.gather(backend, regions.ids, table, 0).astype(dtype, copy=False)
        return context.from_backend(in_layout(backend, picture, axis))


def region_means(backend: Backend, regions: IndexedLabels, features: DeviceArray) -> DeviceArray:
    ids = regions.ids
    if features.shape[:-1] != ids.shape:
        ids, features = _overlaps(backend, regions, features)
    return segment_ops.segment_sum(backend, ids, regions.count, features) / regions.area[:, None]


def _overlaps(
    backend: Backend, regions: IndexedLabels, coarse: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    """Return the region and the sum of values of each piece that a region has of a cell."""
    xp, grid = backend.xp, coarse.shape[:-1]
    cells = xp.zeros((), np.int32)
    for length, count in zip(regions.ids.shape, grid, strict=True):
        along = (2 * np.arange(length) + 1) * count // (2 * length)
        cells = cells[..., None] * np.int32(count) + xp.asarray(along.astype(np.int32))
    shifted = regions.ids.reshape(-1) + 1  # Pixels that are left out make a region too.
    limit = max(regions.count + 1, math.prod(grid))
    ids, cells, piece = group_pairs(backend, shifted, cells.reshape(-1), limit)
    values = segment_ops.gather(backend, cells, coarse.reshape(-1, coarse.shape[-1]), 0)
    return ids - 1, values * segment_ops.bincount(backend, piece, ids.size)[:, None].astype(float)


def _dtype_of(context: DeviceContext, image: Any) -> np.dtype[Any]:
    """Return the dtype that `image` has on the backend, moving only a slice of it if possible."""
    return context.to_backend(image[:1] if hasattr(image, "shape") else image, "image").dtype
