"""Markers from the h-minima of a relief (Soille, Morphological Image Analysis, 2003).

Flooding from every pixel at `depth` above its height is the reconstruction by erosion. A minimum
that nothing floods sooner is at least that deep. Ours: equal minima in one lake are one marker.
"""

import math

import numpy as np

from gpuseg.algorithms.watershed import algorithm
from gpuseg.algorithms.watershed.kernels import edges
from gpuseg.algorithms.watershed.markers import Markers
from gpuseg.backend import Backend, DeviceArray, TooLarge, arrays
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import Image
from gpuseg.parameters import validation
from gpuseg.segments.components import component_roots

DEFAULT_SIGMA = {2: 2.0, 3: 1.0}  # By the number of axes. Both average about 50 pixels.
_RUN = 2.0  # The default depth is the mean slope's rise over this many pixels.
_MAX_DEPTH = 1e30  # Above any relief, and within float32.
_FLAT = 0.01  # Of the mean slope. Flat areas, such as padding, must not lower the depth.


def relief(
    backend: Backend,
    picture: Image,
    spacing: tuple[float, ...],
    sigma: float,
    is_elevation: bool,
    has_range: bool,
) -> tuple[DeviceArray, float]:
    """Return the blurred elevation or gradient magnitude, with one channel, and a unit of depth."""
    values, unit = algorithm.values_of(backend, picture, is_elevation, has_range, normalize=True)
    if not is_elevation:
        sigma /= math.sqrt(2)  # Half of the variance before the gradient, and half after.
        values = algorithm.blurred(backend, values, sigma, spacing, picture.mask)
        values = _slopes(backend, values, picture.mask, spacing)
    return algorithm.blurred(backend, values, sigma, spacing, picture.mask), unit


def default_depth(
    backend: Backend, heights: DeviceArray, mask: DeviceArray | None, spacing: tuple[float, ...]
) -> float:
    """Return a depth that noise and texture seldom reach. This waits for the device twice."""
    slopes = _slopes(backend, heights, mask, spacing).reshape(1, -1, 1)
    total = backend.to_host(arrays.column_sums(backend, slopes)).item()
    sloping = arrays.count_nonzero(backend, slopes > np.float32(_FLAT * total / slopes.size))
    return float(_RUN * total / max(sloping, 1))


def find(
    backend: Backend, heights: DeviceArray, depth: float, mask: DeviceArray | None, grid: Grid
) -> Markers:
    """Return the minima of `depth` or more. A label is a position in its lake, and -1 is none."""
    if (len(grid.offsets) + 1) * grid.size >= validation.INDEX_LIMIT:
        raise TooLarge(f"{grid.size:,} pixels are too many to find seeds in; pass a Dask array")
    graph = edges.weigh(backend, heights, True, mask, None, grid, (1.0, 1.0, 1.0))
    sources = edges.raised(backend, graph.levels, heights.reshape(-1), min(depth, _MAX_DEPTH))
    levels = sources.copy()
    algorithm.flood(backend, graph._replace(levels=levels))
    is_lake = levels > graph.levels
    lakes = component_roots(backend, is_lake.astype(np.int32) - np.int32(1), grid)
    return Markers(is_lake & (levels == sources), lakes)


def _slopes(
    backend: Backend, values: DeviceArray, mask: DeviceArray | None, spacing: tuple[float, ...]
) -> DeviceArray:
    """Return the gradient magnitude by forward differences, with one channel."""
    xp, shape = backend.xp, values.shape[:-1]
    total = xp.zeros(math.prod(shape), np.float32)
    graph = edges.weigh(backend, values, False, mask, None, Grid.face_connected(shape), spacing)
    for weights in graph.weights:  # Without its top bit, a weight is its float. Unset is NaN.
        total += xp.fmax((weights & np.uint32(2**31 - 1)).view(np.float32), np.float32(0))
    return xp.sqrt(total).reshape(*shape, 1)
