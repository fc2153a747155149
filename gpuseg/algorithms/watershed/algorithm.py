"""The watershed as an image foresting transform, with ties by age (Falcao et al., 2004).

1. Weigh each edge of the pixel grid by the distance between its colours, as Felzenszwalb does, or
   by the greater of its two elevations.
2. Find each pixel's level: the least, over the paths from a marker, of the path's greatest weight.
3. Find each pixel's geodesic distance from the rim of its plateau, a connected set of one level.
4. Give each pixel the label of its lowest neighbour, or else of the one that is nearest to the rim.

Ours: no priority queue orders the pixels, so the steps are parallel. The levels come from Boruvka's
rounds: each tree with no marker takes its lightest edge, and floods to that weight. Where no
weights tie, the regions are the minimum spanning forest of Cousty et al. (2009).
"""

import math

import numpy as np

from gpuseg.algorithms.watershed.kernels import (
    cpu_levels,
    cpu_plateaus,
    cuda_levels,
    cuda_plateaus,
    edges,
)
from gpuseg.algorithms.watershed.markers import Markers
from gpuseg.backend import Backend, DeviceArray, HostArray, Stage, arrays
from gpuseg.imaging import color, smooth
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import Image
from gpuseg.segments.basins import root_values

_BYTES_PER_PIXEL = 28
_BYTES_PER_EDGE = {"cpu": 8, "cuda": 24}

flood = Stage(cpu=cpu_levels.flood, cuda=cuda_levels.flood)
"""Step 2. It fills in the graph's `levels`."""

cross_plateaus = Stage(cpu=cpu_plateaus.cross, cuda=cuda_plateaus.cross)
"""Step 3. It fills in the plateaus' `distances`."""


def grow(
    backend: Backend,
    picture: Image,
    markers: Markers,
    grid: Grid,
    spacing: tuple[float, ...],
    sigma: float,
    is_elevation: bool,
    has_range: bool,
) -> DeviceArray:
    """Return each pixel's label."""
    values, _ = values_of(backend, picture, is_elevation, has_range)
    values = blurred(backend, values, sigma, spacing, picture.mask)
    graph = edges.weigh(backend, values, is_elevation, picture.mask, markers.is_seed, grid, spacing)
    del values
    flood(backend, graph)
    plateaus = edges.find_plateaus(backend, graph, spacing)
    del graph
    cross_plateaus(backend, plateaus)
    parent = edges.parents(backend, plateaus)
    return root_values(backend, parent, markers.labels).reshape(picture.shape)


def check_channels(channels: int, is_elevation: bool) -> None:
    if is_elevation and channels > 1:
        raise ValueError(f"an elevation map has one channel, not {channels}")


def footprint(backend: Backend, grid: Grid, channels: int) -> float:
    """Return the bytes for each pixel."""
    return _BYTES_PER_PIXEL + 4 * channels + _BYTES_PER_EDGE[backend.kind] * len(grid.offsets)


def blurred(
    backend: Backend,
    values: DeviceArray,
    sigma: float,
    spacing: tuple[float, ...],
    mask: DeviceArray | None,
) -> DeviceArray:
    return smooth.gaussian(backend, values, tuple(sigma / step for step in spacing), mask)


def values_of(
    backend: Backend,
    picture: Image,
    is_elevation: bool,
    has_range: bool,
    normalize: bool = False,
    extremes: HostArray | None = None,
) -> tuple[DeviceArray, float]:
    """Return new float32 values, and what a unit of elevation or of intensity comes to in them.

    Stored values are not clipped. To `normalize` them, as float64 always is, measures them from the
    one nearest zero, where float32 is most precise, and scales them by a power of two. A part of a
    picture is given the whole's `extremes`.
    """
    xp, mask, pixels, scale = backend.xp, picture.mask, picture.pixels, picture.scale
    # Scaled to 0..1, equal steps between integers would round apart.
    if not (is_elevation or (pixels.dtype.kind == "u" and scale.is_shared and not has_range)):
        return color.intensities(backend, picture, "f4"), 1.0
    unit = 1.0 if is_elevation else float(scale.high[0, 0] - scale.low[0, 0])
    if pixels.dtype != np.float64:
        pixels = arrays.contiguous(backend, pixels, np.float32)
    if normalize or pixels.dtype == np.float64:
        if extremes is None:
            extremes = arrays.min_max(backend, pixels[None], None if mask is None else mask[None])
        low, high = extremes[..., 0].min(), extremes[..., 1].max()
        origin = float(np.clip(0, low, high)) if low <= high else 0.0
        gain = 2.0 ** -math.frexp(max(high - low, np.finfo(pixels.dtype).tiny))[1]
        pixels = pixels if mask is None else xp.where(mask[..., None], pixels, origin)
        pixels, unit = (pixels - origin) * gain, unit * gain
    values = arrays.contiguous(backend, pixels, np.float32)
    values = values.copy() if values is picture.pixels else values  # The blur overwrites it.
    return values if mask is None else xp.where(mask[..., None], values, np.float32(0)), unit
