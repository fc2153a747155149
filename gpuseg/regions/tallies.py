"""What is summed over each region's pixels. The tallies of several chunks combine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuseg.backend import Backend, DeviceArray, HostArray, arrays, segment_ops
from gpuseg.imaging.inputs.label_images import IndexedLabels
from gpuseg.regions.kernels.region_sums import chord_counts, moments_and_boxes, spreads

_PRODUCTS = np.array([[3, 4, 5], [4, 6, 7], [5, 7, 8]])  # Their places among the moments.

_MAX_SIDE = 1 << 16  # Along a longer axis, a region's sum of squares could pass 64 bits.


class Tallies(NamedTuple):
    """On the host, with a row for each region. With no image, the last three have no columns."""

    label: HostArray
    area: HostArray
    centroid: HostArray
    scatter: HostArray  # (regions, axes, axes): the sums of products of offsets from the centroid.
    bbox: HostArray
    chords: HostArray  # (regions, directions): how many the grid's lines cut from the region.
    known: HostArray  # How many of its pixels have values.
    total: HostArray
    squares: HostArray  # Of the deviations from the mean.
    extremes: HostArray  # (regions, channels, 2)

    @property
    def mean(self) -> HostArray:
        return self.total / np.maximum(self.known, 1)[:, None]

    def moved(self, origin: Sequence[int]) -> "Tallies":
        return self._replace(centroid=self.centroid + origin, bbox=self.bbox + np.tile(origin, 2))


def tally(
    backend: Backend,
    regions: IndexedLabels,
    features: DeviceArray | None,
    has_values: DeviceArray | None = None,
    core: tuple[slice, ...] | None = None,
) -> Tallies:
    """Pixels outside `core` count only as neighbours. This waits for the device."""
    ids, axes, area = regions.ids, regions.ids.ndim, regions.area
    if max(ids.shape) > _MAX_SIDE:
        return _in_slabs(backend, regions, features, has_values)
    if core is not None:
        ids = backend.xp.full(ids.shape, -1, np.int32)
        ids[core] = regions.ids[core]
        area = segment_ops.bincount(backend, ids, regions.count)
    moments, bbox = moments_and_boxes(backend, ids, regions.count)
    exits = chord_counts(backend, ids, regions.ids, regions.count)
    label, sizes, sums, boxes, chords = backend.all_to_host(
        regions.label, area, moments, bbox, exits
    )
    divisors = np.maximum(sizes, 1)[:, None]
    firsts = sums[:, 3 - axes : 3].astype(np.float64)
    scatter = sums[:, _PRODUCTS[-axes:, -axes:]] - firsts[:, None] * (firsts / divisors)[..., None]
    count = sizes
    total = squares = np.zeros((len(label), 0))
    extremes = np.zeros((len(label), 0, 2))
    if has_values is not None:
        ids = backend.xp.where(has_values, ids, np.int32(-1))
        count = backend.to_host(segment_ops.bincount(backend, ids, regions.count))
    if features is not None:
        total = backend.to_host(segment_ops.segment_sum(backend, ids, regions.count, features))
        mean = total / np.maximum(count, 1)[:, None]
        squares, extremes = spreads(backend, ids.reshape(-1), features, mean)
        extremes[count == 0] = np.inf, -np.inf
    shape = label, sizes, firsts / divisors, scatter, boxes, chords.T
    found = *shape, count, total, squares, extremes
    return Tallies(*(each if core is None else each[sizes > 0] for each in found))


def _in_slabs(
    backend: Backend,
    regions: IndexedLabels,
    features: DeviceArray | None,
    has_values: DeviceArray | None,
) -> Tallies:
    """Tally parts of the longest axis, each with a halo of one pixel."""
    shape = regions.ids.shape
    axis = int(np.argmax(shape))
    before = (slice(None),) * axis
    parts = []
    for start in range(0, shape[axis], step := _MAX_SIDE - 2):
        first = max(start - 1, 0)
        slab = *before, slice(first, start + step + 1)
        ids = arrays.contiguous(backend, regions.ids[slab])
        values = None if features is None else arrays.contiguous(backend, features[slab])
        known = None if has_values is None else has_values[slab]
        core = *before, slice(start - first, start - first + step)
        found = tally(backend, replace(regions, ids=ids), values, known, core)
        parts.append(found.moved([first * (each == axis) for each in range(len(shape))]))
    whole = combined(parts)
    return whole._replace(area=whole.area.astype(np.int32))


def combined(parts: Sequence[Tallies]) -> Tallies:
    rows = Tallies(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.argsort(rows.label, kind="stable")
    rows = Tallies(*(each[order] for each in rows))
    label, starts, owner = np.unique(rows.label, return_index=True, return_inverse=True)
    area, weights = np.add.reduceat(rows.area.astype(np.int64), starts), rows.area[:, None]

    def total(values: HostArray) -> HostArray:
        return np.add.reduceat(values, starts)

    def hull(ends: HostArray) -> HostArray:
        low, high = np.split(ends, 2, axis=-1)
        return np.concatenate(
            [np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)], -1
        )

    count = total(rows.known.astype(np.int64))
    centroid = total(weights * rows.centroid) / area[:, None]
    sums = total(rows.total)
    mean = sums / np.maximum(count, 1)[:, None]
    offsets = rows.centroid - centroid[owner]
    scatter = total(rows.scatter + (weights * offsets)[:, None] * offsets[..., None])
    squares = total(rows.squares + rows.known[:, None] * (rows.mean - mean[owner]) ** 2)
    bbox, extremes = hull(rows.bbox), hull(rows.extremes)
    return Tallies(
        label, area, centroid, scatter, bbox, total(rows.chords), count, sums, squares, extremes
    )
