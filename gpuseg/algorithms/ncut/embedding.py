"""Clusters of nodes that lie together in the space of a graph's eigenvectors."""

import numpy as np

from gpuseg.algorithms import distances
from gpuseg.algorithms.distances import Groups
from gpuseg.algorithms.ncut.lanczos import Eigenpairs
from gpuseg.backend import Array, Backend
from gpuseg.regions import tables

_SEEDING_SAMPLE, _PASSES = 2048, 3


def over_cluster(
    backend: Backend, pairs: Eigenpairs, mass: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return int32 clusters, at most `count`, by weighted k-means on ``vectors / sqrt(values)``."""
    xp = backend.xp
    if not len(pairs.values):
        return xp.zeros(mass.size, np.int32)
    values = np.maximum(pairs.values, 1e-20)
    points = xp.ascontiguousarray(
        pairs.vectors * xp.asarray(np.sqrt(values[0] / values), np.float32)
    )
    chosen = xp.asarray(rng.permutation(mass.size)[: max(_SEEDING_SAMPLE, 4 * count)])
    sample, weights = map(backend.to_host, (points[chosen], mass[chosen]))
    centres, planes = _seed(sample, weights, count, rng), Groups.of_table(backend, points)
    weighed = xp.hstack([points * mass[:, None], mass[:, None]])
    for _ in range(_PASSES):
        clusters = distances.nearest(backend, planes, Groups.of_table(backend, xp.asarray(centres)))
        clusters = clusters[0, : mass.size]
        sums = backend.to_host(tables.sums(backend, clusters, len(centres), weighed))  # Waits.
        centres = np.divide(sums[:, :-1], sums[:, -1:], out=centres, where=sums[:, -1:] > 0)
    return clusters


def _seed(sample: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """k-means++."""
    chosen: list[int] = []
    planes, nearest = sample.T.copy(), np.full(len(sample), 1e30)
    while len(chosen) < count and (running := np.cumsum(nearest * weights))[-1] > 0:
        chosen.append(int(np.searchsorted(running, rng.random() * running[-1])))
        nearest = np.minimum(nearest, np.square(planes - planes[:, chosen[-1], None]).sum(axis=0))
    return sample[chosen].astype(np.float64)
