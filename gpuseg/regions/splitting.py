"""Parting touching objects, by the watershed of their distance map.

Each pixel climbs to a peak of its depth inside the object. Ours: basins then merge, from the widest
neck down, unless a true neck parts two peaks that lie well apart. So a large object stays whole.
A neck that is as slight as the grid's rounding counts only beside a notch in the outline.
The constants are shares of `object_size`, chosen on stained nuclei and on discs.
"""

import math
import pkgutil
from collections.abc import Callable
from typing import Annotated

import numpy as np

from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    device_context,
    is_dask,
    jit,
    memory,
    segment_ops,
)
from gpuseg.imaging import distance, smooth
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import shape_of
from gpuseg.imaging.inputs.label_images import validate_label_image
from gpuseg.parameters import validation
from gpuseg.parameters.common import Spacing
from gpuseg.parameters.declaration import Bounds, validated
from gpuseg.regions.kernels.boundaries import boundary_map
from gpuseg.regions.kernels.steepest_ascent import find_basins
from gpuseg.segments.adjacency import adjacency_edges
from gpuseg.segments.components import find_root
from gpuseg.segments.numbering import relabel

_SIGMA = 0.05
_MIN_NECK = 0.02  # How much deeper than their neck two peaks must be, for their distance apart.
_MIN_APART = 0.45
_MIN_DEPTH = 0.15
_ROUNDING = 1.5  # In a voxel's longest side: how deep a neck the grid can give a convex shape.
_CHORDS = 0.25, 0.5, 0.75, 1.0  # Of the way between two peaks.
_PROBED = 1 << 15  # Pixels at a time, which bounds the memory.
_SPECK = 1 / 12  # Of a round object's pixels.
_BYTES = 30  # For each pixel.


@validated
def split(
    labels: ArrayT,
    object_size: Annotated[float, Bounds(1, 1e5)],
    *,
    min_size: Annotated[int | None, Bounds(0)] = None,
    spacing: Spacing = None,
    mask: InputArray | None = None,
    start_label: int = 1,
    device: Device = None,
) -> ArrayT:
    """Part touching objects at their necks, and give each object a label of its own.

    Parameters
    ----------
    labels : array, (H, W) or (D, H, W)
        A mask, or whole numbers. Pixels of different labels never come to share one.
    object_size : float
        An object's usual diameter, in pixels along the finest axis.
    min_size : int
        Specks of fewer pixels, which touch no object, become background. The default is a twelfth
        of a round object's pixels, and 0 keeps them all.
    spacing : sequence of float
        The size of a voxel along each axis. Only their ratios matter.
    mask, start_label, device : optional
        As in `measure`.

    Returns
    -------
    int32 array, shaped as `labels`
        The objects, numbered from `start_label` by first appearance in raster order.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> y, x = np.ogrid[:30, :50]
    >>> pair = (np.hypot(y - 15, x - 16) < 10) | (np.hypot(y - 15, x - 33) < 10)
    >>> int(gpuseg.regions.split(pair, 20).max())
    2
    """
    if is_dask(labels) and len(shape_of(labels)) in (2, 3):
        in_chunks: Callable[..., ArrayT] = pkgutil.resolve_name("gpuseg.chunked.objects:split")
        return in_chunks(labels, object_size, min_size, spacing, mask, start_label, device)
    with device_context(labels, device) as context:
        backend = context.backend
        regions = validate_label_image(context, labels, start_label, mask)
        ids = regions.ids
        memory.check_memory(backend, _BYTES * ids.size, f"splitting {ids.size:,} pixels", "crop it")
        start_label = validation.first_label(start_label, ids.size)
        steps = validation.voxel_spacing(spacing, ids.ndim)
        is_outside = ids < 0
        if regions.count > 1:
            is_outside |= boundary_map(backend, ids, thick=True)
        depths = backend.xp.sqrt(distance.squared_distances(backend, is_outside, steps))
        sigmas = tuple(min(_SIGMA * object_size / step, smooth.MAX_SIGMA) for step in steps)
        depths = smooth.gaussian(backend, depths[..., None], sigmas).reshape(-1)
        basins, peaks = find_basins(backend, ids, depths)

        roots = _objects(backend, ids, basins, peaks, depths, steps, object_size)
        min_size = speck_size(object_size, steps) if min_size is None else min_size
        areas = backend.to_host(segment_ops.bincount(backend, basins, peaks.size))
        roots[np.bincount(roots, areas)[roots] < min_size] = -1
        return context.from_backend(relabel(backend, basins, roots, start_label).reshape(ids.shape))


def speck_size(object_size: float, steps: tuple[float, ...]) -> int:
    """Return the default `min_size`."""
    ball = math.pi / (2 * len(steps)) * object_size ** len(steps) / math.prod(steps)
    return round(_SPECK * ball)


def _objects(
    backend: Backend,
    ids: DeviceArray,
    basins: DeviceArray,
    peaks: DeviceArray,
    depths: DeviceArray,
    steps: tuple[float, ...],
    object_size: float,
) -> HostArray:
    """Return the basin that each joins. `_merge` takes lengths in objects' diameters."""
    edges = adjacency_edges(backend, basins, peaks.size, Grid.from_shape(ids.shape, None))
    on_necks = backend.xp.minimum(depths[edges.here], depths[edges.there])
    a, b, boundary, here, necks, positions, heights, owners = backend.all_to_host(  # Waits.
        *edges[:4], on_necks, peaks, depths[peaks], ids.reshape(-1)[peaks]
    )
    widest = np.zeros(len(a), np.float32)
    np.maximum.at(widest, boundary, necks)
    order = np.argsort(-widest, kind="stable")
    order = order[(owners[a] == owners[b])[order]]
    summits = np.stack(np.unravel_index(positions, ids.shape), axis=1)

    def merged(a: HostArray, b: HostArray, order: HostArray, slack: float) -> HostArray:
        lengths = widest[order] + slack, heights, summits * steps
        return _merge(a[order], b[order], *(each / object_size for each in lengths))

    roots = merged(a, b, order, 0)
    a, b = pairs = np.sort([roots[a], roots[b]], axis=0)
    rounding = _ROUNDING * max(steps)
    is_slight = heights[pairs].min(axis=0) < widest + rounding
    is_slight &= (a != b) & (owners[a] == owners[b])
    if not is_slight.any():
        return roots
    keys = a * len(roots) + b
    is_on_rim = np.isin(keys, keys[is_slight])[boundary] & (necks < rounding + _SIGMA * object_size)
    rims, pixels = boundary[is_on_rim], here[is_on_rim]
    is_notch, basins = np.zeros(len(rims), bool), basins.reshape(ids.shape)
    for at in (slice(start, start + _PROBED) for start in range(0, len(rims), _PROBED)):
        is_notch[at] = _at_notch(backend, basins, roots, summits, pixels[at], pairs[:, rims[at]])
    is_slight &= ~np.isin(keys, keys[rims[is_notch]])
    return merged(a, b, order[is_slight[order]], rounding)[roots]


def _at_notch(
    backend: Backend,
    basins: DeviceArray,
    roots: HostArray,
    summits: HostArray,
    pixels: HostArray,
    pairs: HostArray,
) -> HostArray:
    """Return which `pixels` touch background that lies midway between their pair of objects.

    A convex shape has none, however it is sampled. The chords run as from peak to peak.
    """
    axes = np.eye(basins.ndim, dtype=int)
    middles = np.stack(np.unravel_index(pixels, basins.shape), axis=1) + np.r_[axes, -axes][:, None]
    halves = np.rint(np.multiply.outer(_CHORDS, summits[pairs[1]] - summits[pairs[0]]) / 2)
    probes = middles + np.r_[-halves, halves, 0 * halves[:1]].astype(int)[:, None]
    places = np.ravel_multi_index(tuple(np.moveaxis(probes, -1, 0)), basins.shape, "clip")
    found = backend.to_host(basins.reshape(-1)[backend.xp.asarray(places)])  # Waits.
    is_inside = ((probes >= 0) & (probes < basins.shape)).all(axis=-1)
    objects = np.where(is_inside, np.append(roots, -1)[found], -2)
    first, second = np.split(objects[:-1], 2)
    return ((first == pairs[0]) & (second == pairs[1]) & (objects[-1] == -1)).any(axis=(0, 1))


@jit
def _merge(
    a: HostArray, b: HostArray, necks: HostArray, heights: HostArray, places: HostArray
) -> HostArray:
    parent = np.arange(len(heights))
    for i in range(len(a)):
        higher, lower = find_root(parent, a[i]), find_root(parent, b[i])
        if heights[higher] < heights[lower]:
            higher, lower = lower, higher
        squared_gap = 0.0
        for axis in range(places.shape[1]):
            squared_gap += (places[higher, axis] - places[lower, axis]) ** 2
        is_slight = heights[lower] < max(necks[i] + _MIN_NECK * np.sqrt(squared_gap), _MIN_DEPTH)
        if is_slight or squared_gap < _MIN_APART**2:
            parent[lower] = higher
    for basin in range(len(parent)):
        parent[basin] = find_root(parent, basin)
    return parent
