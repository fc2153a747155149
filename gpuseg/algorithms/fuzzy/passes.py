"""One fused pass over the points: costs, memberships, and the sums that move the centres.

A point's cost for a centre is their squared distance plus an offset, through which RRFCM's local
term and FLICM's penalty enter. No points-by-clusters matrix is stored unless one is asked for.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpuseg.algorithms.fuzzy.settings import Settings
from gpuseg.backend import Array, Backend, CudaFile, f32, inline
from gpuseg.backend.lanes import LANES, load, power, splat, store, total, where
from gpuseg.imaging import color
from gpuseg.imaging.inputs import Image

_cuda = CudaFile(__file__)

SPAN = 2048  # Points that are summed in float32. The spans are then summed in float64.
LEAST_COST = 1e-12
_FAR = 1e37
_TILE = 256  # Points whose costs the CPU keeps in its first-level cache.


@dataclass(frozen=True)
class Points:
    """Planes of float32, padded to whole spans."""

    planes: Array  # (channels, padded)
    counted: Array  # (padded,) uint8; zero in masked points and in the padding.
    size: int
    offsets: Array | None = None  # (1, padded), or (clusters, padded).

    @classmethod
    def of(cls, backend: Backend, table: Array) -> Self:
        """Return the points of a (points, channels) table."""
        size, channels = table.shape
        planes = backend.xp.zeros((channels, size + -size % SPAN), np.float32)
        planes[:, :size] = table.T
        return cls._counting(backend, planes, size, None)

    @classmethod
    def of_image(cls, backend: Backend, image: Image) -> Self:
        planes = color.intensity_planes(backend, image, image.size + -image.size % SPAN)
        return cls._counting(backend, planes, image.size, image.mask)

    @classmethod
    def _counting(cls, backend: Backend, planes: Array, size: int, mask: Array | None) -> Self:
        counted = backend.xp.zeros(planes.shape[1], np.uint8)
        counted[:size] = 1 if mask is None else mask.reshape(-1)
        return cls(planes, counted, size)


class Sums(NamedTuple):
    """A pass's totals on the host, for each run. Those of several chunks add up."""

    pull: Array  # (runs, clusters, channels): weight times the step from the centre.
    weight: Array  # (runs, clusters): absolute weight.
    members: Array  # (runs, clusters)
    cost: Array  # (runs,): the total of membership ** m * cost.
    doubt: Array  # (runs,): the total of the fuzzy uncertainty.

    @property
    def mean_cost(self) -> Array:
        return self.cost / np.maximum(self.members.sum(axis=1), 1)


def sweep(
    backend: Backend,
    points: Points,
    centres: Array,
    settings: Settings,
    mean_cost: Array = 0.0,
    labels: Array | None = None,
    memberships: Array | None = None,
) -> Sums:
    """Make one pass for each run of the host array `centres`, (runs, clusters, channels).

    `mean_cost` is the last pass's, which scales the global term. With one run, the padded
    `labels` and `memberships` are filled if given.
    """
    xp, (runs, clusters, channels), padded = backend.xp, centres.shape, points.counted.size
    pushes = np.full(runs, settings.global_weight * settings.exponent / 2) * mean_cost
    sums = xp.empty((runs, padded // SPAN, clusters + 1, channels + 2), np.float32)
    offset_plane = 0 if points.offsets is None or len(points.offsets) == 1 else padded
    data = points.planes, points.counted, padded, channels, points.offsets, offset_plane
    model = xp.asarray(np.ascontiguousarray(centres, np.float32)), clusters, settings.m
    doubt = xp.asarray(pushes.astype(np.float32)), settings.exponent / 2
    args = *data, *model, *doubt, sums, labels, memberships
    backend.launch(fuzzy_pass, runs * padded // SPAN, *args, cost=SPAN * clusters // 2)
    totals = backend.to_host(sums.sum(axis=1, dtype=np.float64))  # Waits for the device.
    own = totals[:, :-1]
    return Sums(own[..., :-2], own[..., -2], own[..., -1], totals[:, -1, 0], totals[:, -1, 1])


@inline
def _find_costs(
    points: Array,
    first: int,
    plane: int,
    offsets: Array,
    offset_plane: int,
    centres: Array,
    costs: Array,
) -> None:
    for k in range(len(centres)):
        for i in range(0, _TILE, LANES):
            cost = splat(LEAST_COST)
            if offsets is not None:
                cost += load(offsets, k * offset_plane + first + i)
            for c in range(centres.shape[1]):
                step = load(points, c * plane + first + i) - centres[k, c]
                cost += step * step
            store(costs, k * _TILE + i, cost)


@_cuda.block_twin
def fuzzy_pass(
    start: int,
    stop: int,
    points: Array,
    counted: Array,
    plane: int,
    channels: int,
    offsets: Array,
    offset_plane: int,
    all_centres: Array,
    clusters: int,
    m: float,
    pushes: Array,
    half_exponent: float,
    sums: Array,
    labels: Array,
    memberships: Array,
) -> None:
    costs = np.empty((clusters, _TILE), np.float32)
    weights = np.empty_like(costs)
    totals = np.empty((clusters + 1, channels + 2, LANES), np.float32)
    inverse, row = f32(1) / (m - f32(1)), (channels + 2) * LANES
    for item in range(start, stop):
        run, span = divmod(item, plane // SPAN)
        centres, push = all_centres[run], pushes[run]
        totals[:] = 0
        total_cost = total_doubt = splat(0)
        for first in range(span * SPAN, (span + 1) * SPAN, _TILE):
            _find_costs(points, first, plane, offsets, offset_plane, centres, costs)
            for i in range(0, _TILE, LANES):
                least = second = splat(_FAR)
                nearest = runner_up = scale = splat(0)
                for k in range(clusters):
                    cost = load(costs, k * _TILE + i)
                    wins, places = cost < least, cost < second
                    second = where(wins, least, where(places, cost, second))
                    runner_up = where(wins, nearest, where(places, k, runner_up))
                    least, nearest = where(wins, cost, least), where(wins, k, nearest)
                for k in range(clusters):
                    share = power(least / load(costs, k * _TILE + i), inverse)
                    store(weights, k * _TILE + i, share)
                    scale += share
                counts = load(counted, first + i)
                scale, doubt = counts / scale, counts * power(least / second, half_exponent)
                nearest, total_doubt = where(counts > 0, nearest, -1), total_doubt + doubt
                if labels is not None:
                    store(labels, first + i, nearest)

                for k in range(clusters):
                    membership, cost = (
                        load(weights, k * _TILE + i) * scale,
                        load(costs, k * _TILE + i),
                    )
                    if memberships is not None:
                        store(memberships, k * plane + first + i, membership)
                    weight = power(membership, m)
                    total_cost += weight * cost
                    if push:
                        sign = where(nearest == k, 1, where(runner_up == k, -1, 0))
                        weight += sign * push * doubt / cost
                    for c in range(channels):
                        step = load(points, c * plane + first + i) - centres[k, c]
                        at = k * row + c * LANES
                        store(totals, at, load(totals, at) + weight * step)
                    at = k * row + channels * LANES
                    store(totals, at, load(totals, at) + abs(weight))
                    store(totals, at + LANES, load(totals, at + LANES) + where(nearest == k, 1, 0))
        store(totals, clusters * row, total_cost)
        store(totals, clusters * row + LANES, total_doubt)
        for k in range(clusters + 1):
            for c in range(channels + 2):
                sums[run, span, k, c] = total(load(totals, k * row + c * LANES))
