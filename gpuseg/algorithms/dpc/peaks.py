"""Density, delta and centres: the steps that point tables and both image stages share."""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms import distances
from gpuseg.algorithms.distances import Groups
from gpuseg.backend import Array, Backend


class Peaks(NamedTuple):
    """Each array is (groups, size), but `radius`, which is (groups, 1)."""

    density: Array  # With the point's own weight.
    delta: Array
    parent: Array  # The nearest denser point of the group; -1 for the densest.
    radius: Array


def least_entropy(
    backend: Backend, groups: Groups, radii: Array, is_gaussian: bool = True
) -> tuple[Array, Array]:
    """Return, for each group, the densities at the radius that minimises their entropy, and it."""
    xp, weights = backend.xp, groups.weights
    others, copies = distances.densities(backend, groups, radii, is_gaussian)
    density = xp.maximum(others + copies, 1e-30)
    total = xp.maximum((weights * density).sum(axis=2), 1e-30)
    entropy = xp.log(total) - (weights * density * xp.log(density)).sum(axis=2) / total
    best = entropy.argmin(axis=0)
    return density[best, xp.arange(len(weights))], xp.asarray(radii, np.float32)[best][:, None]


def find_peaks(backend: Backend, groups: Groups, radii: Array) -> Peaks:
    density, radius = least_entropy(backend, groups, radii)
    parent, delta = distances.nearest_above(backend, groups, density)
    return Peaks(density, delta, parent, radius)


def adaptive_centres(backend: Backend, peaks: Peaks, weights: Array) -> Array:
    """The paper's rule: gamma above mean density times mean delta, and delta above the radius."""
    total = backend.xp.maximum(weights.sum(axis=1, keepdims=True), 1)
    density, delta = ((each * weights).sum(axis=1, keepdims=True) / total for each in peaks[:2])
    stands_out = (peaks.density * peaks.delta > density * delta) & (peaks.delta > peaks.radius)
    return (stands_out | (peaks.parent < 0)) & (weights > 0)


def follow(backend: Backend, parent: Array, is_centre: Array) -> Array:
    """Return each point's cluster, flat. Clusters are numbered in the order of their centres."""
    xp, (count, size) = backend.xp, parent.shape
    own = xp.arange(count * size, dtype=np.int32).reshape(count, size)
    above = xp.where(is_centre | (parent < 0), own, own[:, :1] + parent).reshape(-1)
    for _ in range((size - 1).bit_length()):
        above = above[above]
    return (xp.cumsum(is_centre.reshape(-1), dtype=np.int32) - 1)[above]
