"""One fused pass over the points: costs D, memberships u, and the sums that move the centres.

A point's cost for a centre is their squared distance plus an offset, through which RRFCM's local
term and FLICM's penalty enter. No points-by-clusters matrix is stored unless one is asked for.
The symbols are those of `algorithm`.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.algorithms.fuzzy.fit_state import Parameters
from gpuseg.algorithms.fuzzy.kernels.iteration import (
    FAR,
    GLOBAL_COEFFICIENT,
    IS_STOPPED,
    MIN_COST,
    MODEL_CENTERS,
    Problem,
    cuda_file,
)
from gpuseg.algorithms.fuzzy.kernels.points import SPAN, Points
from gpuseg.backend import (
    Backend,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    arrays,
    f32,
    inline,
    local,
)
from gpuseg.backend.simd import LANES, Lanes, fma, load, power, splat, store, total, where

TILE = 256  # Points whose costs the CPU keeps in its first-level cache.
# Where it keeps what all clusters need of those points. The global term pulls and pushes.
_SCALE, _NEAREST, _RUNNER_UP, _PULL, _PUSH, _W = range(0, 6 * TILE, TILE)


class Sums(NamedTuple):
    """A pass's sums over the points j, for each run."""

    residual: HostArray  # (runs, clusters, channels): of w_ij (x_j - v_i).
    weight: HostArray  # (runs, clusters): of |w_ij|.
    members: HostArray  # (runs, clusters): how many points have i as their label.
    cost: HostArray  # (runs,): of u_ij^m D_ij.
    uncertainty: HostArray  # (runs,): of a_j.

    @classmethod
    def unpacked(cls, packed: HostArray) -> Self:
        own, last = packed[:, :-1], packed[:, -1]
        return cls(own[..., :-2], own[..., -2], own[..., -1], last[:, 0], last[:, 1])


def make_models(
    backend: Backend, centers: HostArray, global_coefficient: HostArray | float = 0.0
) -> DeviceArray:
    """Return what a pass reads of each run of `centers`, (runs, clusters, channels)."""
    models = np.zeros((len(centers), MODEL_CENTERS + centers[0].size), np.float32)
    models[:, GLOBAL_COEFFICIENT] = global_coefficient
    models[:, MODEL_CENTERS:] = centers.reshape(len(centers), -1)
    return backend.xp.asarray(models)


def pass_arguments(points: Points, parameters: Parameters, models: DeviceArray) -> dict[str, Any]:
    """Return what every kernel that makes passes takes. Each picture has as many of `models`."""
    has_offset_planes = points.offsets is not None and len(points.offsets) > 1
    problem = Problem(
        points.channels,
        clusters=(models.shape[1] - MODEL_CENTERS) // points.channels,
        plane=points.places,
        offset_plane=points.places if has_offset_planes else 0,
        spans=points.length // SPAN,
        runs=len(models) // points.pictures,
        m=parameters.m,
        half_exponent=parameters.exponent / 2,
    )
    return {
        "points": points.planes,
        "valid": points.valid,
        "offsets": None if points.offsets is None else points.offsets.reshape(-1),
        "problem": problem,
        "models": models,
    }


def make_pass(
    backend: Backend,
    points: Points,
    parameters: Parameters,
    models: DeviceArray,
    labels: DeviceArray | None = None,
    first_label: int = 0,
    memberships: DeviceArray | None = None,
) -> DeviceArray:
    """Make one pass for each run that has not stopped, without a wait. Return `Sums`, packed.

    Those of several chunks add up. With one run for each picture, the padded `labels` and
    `memberships` are filled if given.
    """
    arguments = pass_arguments(points, parameters, models)
    spans = arguments["problem"].spans
    clusters = arguments["problem"].clusters
    sums = backend.xp.empty((len(models), spans, clusters + 1, points.channels + 2), np.float32)
    backend.launch(
        fuzzy_pass,
        len(models) * spans,
        sums=sums,
        labels=labels,
        first_label=first_label,
        memberships=memberships,
        cost=SPAN * clusters // 2,
        **arguments,
    )
    return arrays.column_sums(backend, sums)


def sums_at(
    backend: Backend,
    points: Points,
    parameters: Parameters,
    centers: HostArray,
    memberships: DeviceArray | None = None,
) -> Sums:
    """As `make_pass` without the global term, from and to the host. This waits for the device."""
    models = make_models(backend, centers)
    totals = make_pass(backend, points, parameters, models, memberships=memberships)
    return Sums.unpacked(backend.to_host(totals))


def memberships_at(
    backend: Backend, points: Points, parameters: Parameters, centers: HostArray
) -> DeviceArray:
    """Return u, (clusters, places), for each picture's `centers`."""
    u = backend.xp.empty((centers.shape[1], points.places), np.float32)
    make_pass(backend, points, parameters, make_models(backend, centers), memberships=u)
    return u


@inline
def _add_square(cost: Lanes, step: Lanes) -> Lanes:
    return fma(step, step, cost)


@inline
def find_costs(
    points: HostArray,
    first: int,
    plane: int,
    offsets: HostArray,
    offset_plane: int,
    centers: HostArray,
    costs: HostArray,
) -> None:
    for k in range(len(centers)):
        for i in range(0, TILE, 4 * LANES):  # Four at once share the work of the loop.
            at = first + i
            one = two = three = four = splat(MIN_COST)
            if len(offsets):
                own = k * offset_plane + at
                one, two = one + load(offsets, own), two + load(offsets, own + LANES)
                three += load(offsets, own + 2 * LANES)
                four += load(offsets, own + 3 * LANES)
            for c in range(centers.shape[1]):
                own, center = c * plane + at, centers[k, c]
                one = _add_square(one, load(points, own) - center)
                two = _add_square(two, load(points, own + LANES) - center)
                three = _add_square(three, load(points, own + 2 * LANES) - center)
                four = _add_square(four, load(points, own + 3 * LANES) - center)
            for part, cost in enumerate((one, two, three, four)):
                store(costs, k * TILE + i + part * LANES, cost)


@cuda_file.block_cpu_impl
def fuzzy_pass(
    start: int,
    stop: int,
    points: HostArray,
    valid: HostArray,
    offsets: EmptyIfAbsent,
    problem: Problem,
    models: HostArray,
    sums: HostArray,
    labels: EmptyIfAbsent,
    first_label: int,
    memberships: HostArray,
) -> None:
    channels, clusters, plane, offset_plane, spans, runs, m, half_exponent = problem
    costs = np.empty((clusters, TILE), np.float32)
    shares = np.empty((clusters, TILE), np.float32)
    totals = np.empty((clusters + 1, channels + 2, LANES), np.float32)
    own = local((_W + TILE,), np.float32)
    tile = np.empty((channels, TILE), np.float32)  # Many planes would share a few cache sets.
    inverse = f32(1) / (m - f32(1))
    row = (channels + 2) * LANES
    for item in range(start, stop):
        run, span = divmod(item, spans)
        centers = models[run, MODEL_CENTERS:].reshape(clusters, channels)
        coefficient = models[run, GLOBAL_COEFFICIENT]
        totals[:] = 0
        total_cost = total_a = splat(0)
        origin = (run // runs * spans + span) * SPAN
        for first in range(origin, origin if models[run, IS_STOPPED] else origin + SPAN, TILE):
            for c in range(channels):
                for i in range(0, TILE, LANES):
                    store(tile, c * TILE + i, load(points, c * plane + first + i))
            find_costs(tile, 0, TILE, offsets[first:], offset_plane, centers, costs)
            for i in range(0, TILE, LANES):
                least = second = splat(FAR)
                nearest = runner_up = scale = splat(0)
                for k in range(clusters):
                    cost = load(costs, k * TILE + i)
                    is_least = cost < least
                    is_second = cost < second
                    second = where(is_least, least, where(is_second, cost, second))
                    runner_up = where(is_least, nearest, where(is_second, k, runner_up))
                    least = where(is_least, cost, least)
                    nearest = where(is_least, k, nearest)
                for k in range(clusters):
                    share = power(least / load(costs, k * TILE + i), inverse)
                    store(shares, k * TILE + i, share)
                    scale += share
                is_valid = load(valid, first + i)
                scale = is_valid / scale
                a = is_valid * power(least / second, half_exponent)
                total_a += a
                nearest = where(is_valid > 0, nearest, -1)
                if len(labels):
                    store(labels, first + i, nearest)
                store(own, _SCALE + i, scale)
                store(own, _NEAREST + i, nearest)
                store(own, _RUNNER_UP + i, runner_up)
                store(own, _PULL + i, coefficient * a / least)
                store(own, _PUSH + i, -coefficient * a / second)

            for k in range(clusters):  # A cluster at a time, so that its sums stay in registers.
                at = k * row + channels * LANES
                weight, members = load(totals, at), load(totals, at + LANES)
                for i in range(0, TILE, LANES):
                    u = load(shares, k * TILE + i) * load(own, _SCALE + i)
                    if memberships is not None:
                        store(memberships, k * plane + first + i, u)
                    w = power(u, m)
                    total_cost += w * load(costs, k * TILE + i)
                    is_nearest = load(own, _NEAREST + i) == k
                    push = where(load(own, _RUNNER_UP + i) == k, load(own, _PUSH + i), 0)
                    w += where(is_nearest, load(own, _PULL + i), push)
                    store(own, _W + i, w)
                    weight += abs(w)
                    members += where(is_nearest, 1, 0)
                store(totals, at, weight)
                store(totals, at + LANES, members)
                for c in range(channels):
                    even, odd, center = load(totals, k * row + c * LANES), splat(0), centers[k, c]
                    for i in range(0, TILE, 2 * LANES):  # Two sums, so that neither waits.
                        even = fma(load(own, _W + i), load(tile, c * TILE + i) - center, even)
                        j = i + LANES
                        odd = fma(load(own, _W + j), load(tile, c * TILE + j) - center, odd)
                    store(totals, k * row + c * LANES, even + odd)
            if len(labels) and first_label:  # It may be too large for float32 lanes.
                for at in range(first, first + TILE):
                    labels[at] += first_label
        store(totals, clusters * row, total_cost)
        store(totals, clusters * row + LANES, total_a)
        for k in range(clusters + 1):
            for c in range(channels + 2):
                sums[run, span, k, c] = total(load(totals, k * row + c * LANES))
