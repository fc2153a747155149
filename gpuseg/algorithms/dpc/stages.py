"""The two-stage scheme for images: cluster each block, then cluster the blocks' clusters."""

import numpy as np

from gpuseg.algorithms import distances
from gpuseg.algorithms.distances import Groups
from gpuseg.algorithms.dpc import peaks
from gpuseg.algorithms.dpc.tables import Landscape
from gpuseg.backend import Array, Backend
from gpuseg.regions import tables

_REPRESENTATIVES = 2048


def in_blocks(backend: Backend, features: Array, mask: Array | None, side: int) -> Groups:
    """Return each block of channels-last `features` as a group. Its last two are y and x in it."""
    xp, (height, width, count) = backend.xp, features.shape
    rows, columns = -(-height // side), -(-width // side)
    planes = xp.zeros((count + 3, rows * side, columns * side), np.float32)
    planes[:count, :height, :width] = features.transpose(2, 0, 1)
    planes[-3], planes[-2] = (
        xp.arange(rows * side)[:, None] % side,
        xp.arange(columns * side) % side,
    )
    planes[-1, :height, :width] = 1 if mask is None else mask
    blocks = planes.reshape(-1, rows, side, columns, side).transpose(0, 1, 3, 2, 4)
    blocks = xp.ascontiguousarray(blocks).reshape(count + 3, rows * columns, side * side)
    return Groups(blocks[:-1], blocks[-1])


def cluster_blocks(backend: Backend, blocks: Groups, radii: Array, shape: tuple[int, ...]) -> Array:
    """Stage one. Return each pixel's block cluster, or -1 where it is masked."""
    found, side = peaks.find_peaks(backend, blocks, radii), round(blocks.size**0.5)
    ids = peaks.follow(
        backend, found.parent, peaks.adaptive_centres(backend, found, blocks.weights)
    )
    ids = backend.xp.where(blocks.weights.reshape(-1) > 0, ids, np.int32(-1))
    rows, columns = (-(-length // side) for length in shape)
    picture = ids.reshape(rows, columns, side, side).transpose(0, 2, 1, 3).reshape(rows * side, -1)
    return backend.xp.ascontiguousarray(picture[: shape[0], : shape[1]])


def with_positions(backend: Backend, features: Array, per_pixel: tuple[float, float]) -> Array:
    """Return channels-last `features` with y and x added, in these units."""
    xp, (height, width, count) = backend.xp, features.shape
    out = xp.empty((height, width, count + 2), np.float32)
    out[..., :count] = features
    out[..., -2], out[..., -1] = (
        xp.arange(height)[:, None] * per_pixel[0],
        xp.arange(width) * per_pixel[1],
    )
    return out


def survey(backend: Backend, ids: Array, features: Array, radii: Array) -> tuple[Landscape, Array]:
    """Stage two, on a sample of the block clusters in proportion to their areas.

    Return its landscape, and each block cluster's mean features.
    """
    xp, count = backend.xp, int(ids.max()) + 1  # Waits for the device, as do the copies.
    means = tables.means(backend, ids, count, features)
    running = np.cumsum(backend.to_host(tables.areas(backend, ids, count)))
    marks = (np.arange(_REPRESENTATIVES) + 0.5) * running[-1] / _REPRESENTATIVES
    chosen, weights = np.unique(np.searchsorted(running, marks), return_counts=True)
    sample = means[xp.asarray(chosen)]
    found = peaks.least_entropy(
        backend, Groups.of_table(backend, sample, xp.asarray(weights)), radii
    )
    density, radius = map(backend.to_host, found)
    land = Landscape.of(
        backend, backend.to_host(sample), weights, density[0, : len(chosen)], float(radius[0, 0])
    )
    return land, means


def nearest_class(backend: Backend, land: Landscape, clusters: Array, table: Array) -> Array:
    """Return, for each row of `table`, the host array `clusters` at its nearest landscape point."""
    nearest = distances.nearest(backend, Groups.of_table(backend, table), land.points)
    return backend.xp.asarray(clusters, np.int32)[nearest[0, : len(table)]]
