"""Markers from the h-minima of a relief (Soille, Morphological Image Analysis, 2003).

Flooding from every pixel at `depth` above its height is the reconstruction by erosion. A minimum
that nothing floods sooner is at least that deep. Ours: equal minima in one lake are one marker.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gpuseg.algorithms.watershed import algorithm
from gpuseg.algorithms.watershed.kernels import edges
from gpuseg.algorithms.watershed.markers import Markers
from gpuseg.backend import Backend, DeviceArray, HostArray, TooLarge, arrays
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import Image
from gpuseg.parameters import validation
from gpuseg.segments.components import component_roots

DEFAULT_SIGMA = {2: 2.0, 3: 1.0}  # By the number of axes. Both average about 50 pixels.
_RUN = 2.0  # The default depth is the mean slope's rise over this many pixels.
_MAX_DEPTH = 1e30  # Above any relief, and within float32.
_FLAT = 0.01  # Of the mean slope. Flat areas, such as padding, must not lower the depth.


def sigma_for(sigma: float | None, depth: float | None, axes: int) -> float:
    return DEFAULT_SIGMA[axes] if sigma is None and depth is None else sigma or 0


def relief(
    backend: Backend,
    picture: Image,
    spacing: tuple[float, ...],
    sigma: float,
    is_elevation: bool,
    has_range: bool,
    extremes: HostArray | None = None,
) -> tuple[DeviceArray, float]:
    """Return the blurred elevation or gradient magnitude, with one channel, and a unit of depth."""
    values, unit = algorithm.values_of(backend, picture, is_elevation, has_range, True, extremes)
    if not is_elevation:
        sigma /= math.sqrt(2)  # Half of the variance before the gradient, and half after.
        values = algorithm.blurred(backend, values, sigma, spacing, picture.mask)
        values = slopes_of(backend, values, picture.mask, spacing)
    return algorithm.blurred(backend, values, sigma, spacing, picture.mask), unit


def default_depth(
    backend: Backend, heights: DeviceArray, mask: DeviceArray | None, spacing: tuple[float, ...]
) -> float:
    """Return a depth that noise and texture seldom reach. This waits for the device twice."""
    slopes = slopes_of(backend, heights, mask, spacing)
    return usual_depth(lambda measure: measure(backend, slopes), slopes.size)


def usual_depth(summed: Callable[[Callable[..., float]], float], size: int) -> float:
    """`summed` adds up ``measure(backend, slopes)`` over a picture of `size` pixels."""
    total = summed(_total)
    return _RUN * total / max(summed(partial(_count_above, _FLAT * total / size)), 1)


def _total(backend: Backend, slopes: DeviceArray) -> float:
    return float(backend.to_host(arrays.column_sums(backend, slopes.reshape(1, -1, 1))).item())


def _count_above(least: float, backend: Backend, slopes: DeviceArray) -> float:
    return arrays.count_nonzero(backend, slopes > np.float32(least))


def find(
    backend: Backend, heights: DeviceArray, depth: float, mask: DeviceArray | None, grid: Grid
) -> Markers:
    """Return the minima of `depth` or more. A label is a position in its lake, and -1 is none."""
    if (len(grid.offsets) + 1) * grid.size >= validation.INDEX_LIMIT:
        raise TooLarge(f"{grid.size:,} pixels are too many to find seeds in; pass a Dask array")
    graph, floors = raised_graph(backend, heights, depth, mask, grid)
    levels = graph.levels.copy()
    algorithm.flood(backend, graph._replace(levels=levels))
    is_lake = levels > floors
    lakes = component_roots(backend, is_lake.astype(np.int32) - np.int32(1), grid)
    return Markers(is_lake & (levels == graph.levels), lakes)


def raised_graph(
    backend: Backend, heights: DeviceArray, depth: float, mask: DeviceArray | None, grid: Grid
) -> tuple[edges.WeightedGrid, DeviceArray]:
    """Return a graph whose floods start `depth` above each pixel, and the pixels' own levels."""
    graph = edges.weigh(backend, heights, True, mask, None, grid, (1.0, 1.0, 1.0))
    sources = edges.raised(backend, graph.levels, heights.reshape(-1), min(depth, _MAX_DEPTH))
    return graph._replace(levels=sources), graph.levels


def slopes_of(
    backend: Backend, values: DeviceArray, mask: DeviceArray | None, spacing: tuple[float, ...]
) -> DeviceArray:
    """Return the gradient magnitude by forward differences, with one channel."""
    xp, shape = backend.xp, values.shape[:-1]
    total = xp.zeros(math.prod(shape), np.float32)
    graph = edges.weigh(backend, values, False, mask, None, Grid.face_connected(shape), spacing)
    for weights in graph.weights:  # Without its top bit, a weight is its float. Unset is NaN.
        total += xp.fmax((weights & np.uint32(2**31 - 1)).view(np.float32), np.float32(0))
    return xp.sqrt(total).reshape(*shape, 1)
