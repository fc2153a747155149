"""The steps that look only at a pixel's own edges: weights, plateaus and parents.

Weights and levels are the bits of a float32, changed so that they sort as it does. Link ``2 * d``
of a pixel leads forward along the grid's direction ``d``, and link ``2 * d + 1`` leads back.

A distance has the length of the path from the rim in its high half. The low half settles ties: it
is the level from which the flood came to that rim, so the side that was flooded first wins.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    f32,
    inline,
    local,
    u64,
)
from gpuseg.imaging.color import squared_step
from gpuseg.imaging.grid import Grid, Offset, Shape, flat_step, linked_run

UNSET = np.uint32(2**32 - 1)  # Above every weight and level. In CUDA it is ~0u.
FAR = np.uint64(2**64 - 1)  # Above every distance.
_RUN = 1024  # Pixels that stay in the cache together.
_UNIT = 8  # The length of the shortest link, so that the others round finely.
_LONGEST = 500_000_000

_cuda = CudaFile(__file__, Shape, Offset)


class WeightedGrid(NamedTuple):
    grid: Grid
    weights: DeviceArray  # (directions, pixels); unset for an edge that the grid or the mask lacks.
    is_seed: DeviceArray | None  # Without markers, a flood starts at each pixel, from its level.
    levels: DeviceArray  # Unset where no flood has come.


class Plateaus(NamedTuple):
    grid: Grid
    links: DeviceArray  # A bit for each of the lowest neighbours from which the flood can come.
    distances: DeviceArray  # Those of the rims and the markers, and `FAR` until the rest are known.
    steps: DeviceArray  # Each link's offset in flat pixel numbers,
    lengths: DeviceArray  # and what it adds to a distance.
    is_resumed: bool = False  # Other pixels may have distances too, which are no shorter than true.


def weigh(
    backend: Backend,
    values: DeviceArray,
    is_elevation: bool,
    mask: DeviceArray | None,
    is_seed: DeviceArray | None,
    grid: Grid,
    spacing: tuple[float, ...],
) -> WeightedGrid:
    """Return the graph of float32 `values`, with the levels of the markers, or of all pixels."""
    xp, directions = backend.xp, len(grid.offsets)
    weights, levels = xp.empty((directions, grid.size), np.uint32), xp.empty(grid.size, np.uint32)
    backend.launch(
        weigh_edges,
        grid.size,
        values=values.reshape(grid.size, -1),
        channels=values.shape[-1],
        is_elevation=is_elevation,
        mask=None if mask is None else mask.reshape(-1),
        is_seed=is_seed,
        shape=grid.shape,
        offsets=backend.constant(grid.offsets),
        gains=backend.constant(np.square(grid.nearness(spacing), dtype=np.float32)),
        directions=directions,
        weights=weights,
        levels=levels,
        cost=directions,
    )
    return WeightedGrid(grid, weights, is_seed, levels)


def raised(
    backend: Backend, floors: DeviceArray, heights: DeviceArray, depth: float
) -> DeviceArray:
    """Return the levels that are `depth` above `floors`, which are those of `heights`."""
    levels = backend.xp.empty_like(floors)
    backend.launch(
        raise_levels, floors.size, heights=heights, depth=depth, floors=floors, levels=levels
    )
    return levels


def find_plateaus(backend: Backend, graph: WeightedGrid, spacing: tuple[float, ...]) -> Plateaus:
    """Return each pixel's links, and the rims."""
    xp, grid = backend.xp, graph.grid
    plateaus = Plateaus(
        grid,
        links=xp.empty(grid.size, np.uint32),
        distances=xp.empty(grid.size, np.uint64),
        steps=backend.constant(link_steps(grid)),
        lengths=backend.constant(link_lengths(grid, spacing)),
    )
    backend.launch(
        link_to_lowest,
        grid.size,
        weights=graph.weights,
        levels=graph.levels,
        is_seed=graph.is_seed,
        steps=plateaus.steps,
        directions=len(grid.offsets),
        links=plateaus.links,
        distances=plateaus.distances,
        cost=len(grid.offsets),
    )
    return plateaus


def link_steps(grid: Grid) -> HostArray:
    return np.outer(grid.steps, (1, -1)).reshape(-1)


def link_lengths(grid: Grid, spacing: tuple[float, ...]) -> HostArray:
    """No distance overflows, unless a shortest path has more than `_LONGEST` pixels."""
    stretches = 1 / grid.nearness(spacing)
    unit = min(_UNIT, (int(UNSET) - 1) // min(grid.size, _LONGEST) / stretches.max())
    return np.maximum(np.rint(unit * stretches), 1).astype(np.uint64).repeat(2) << np.uint64(32)


def parents(backend: Backend, plateaus: Plateaus) -> DeviceArray:
    """Return the pixel that each takes its label from. Markers and dry pixels keep their own."""
    parent = backend.xp.empty(plateaus.grid.size, np.int32)
    backend.launch(
        choose_parents,
        parent.size,
        links=plateaus.links,
        distances=plateaus.distances,
        steps=plateaus.steps,
        lengths=plateaus.lengths,
        parent=parent,
        cost=len(plateaus.grid.offsets),
    )
    return parent


@inline
def _sortable(value: float) -> int:
    bits = f32(value + f32(0)).view(np.int32)
    return np.uint32(bits ^ ((bits >> 31) | -(1 << 31)))  # type: ignore[return-value]


@_cuda.cpu_impl
def weigh_edges(
    start: int,
    stop: int,
    values: HostArray,
    channels: int,
    is_elevation: bool,
    mask: EmptyIfAbsent,
    is_seed: EmptyIfAbsent,
    shape: Shape,
    offsets: HostArray,
    gains: HostArray,
    directions: int,
    weights: HostArray,
    levels: HostArray,
) -> None:
    flat = values.reshape(-1)  # Fixed strides let the compiler vectorise.
    for p in range(u64(start), u64(stop)):
        is_source = is_seed[p] if len(is_seed) else len(mask) == 0 or mask[p]
        levels[p] = _sortable(flat[p] if is_elevation else f32(0)) if is_source else UNSET
    for d in range(directions):
        offset = Offset(offsets[d, 0], offsets[d, 1], offsets[d, 2])
        step, gain, out = u64(flat_step(shape, offset)), gains[d], weights[d]
        out[start:stop] = UNSET
        for row in range(start // shape.width, (stop - 1) // shape.width + 1):
            run = linked_run(shape, offset, row, start, stop)
            first, last = u64(run[0]), u64(run[1])
            if is_elevation:
                for p in range(first, last):
                    out[p] = _sortable(max(flat[p], flat[p + step]))
            elif channels == 1:
                for p in range(first, last):
                    rise = flat[p] - flat[p + step]
                    out[p] = _sortable(gain * (rise * rise))
            elif channels == 3:
                for p in range(first, last):
                    own, other = u64(3) * p, u64(3) * (p + step)
                    r, g = flat[own] - flat[other], flat[own + u64(1)] - flat[other + u64(1)]
                    b = flat[own + u64(2)] - flat[other + u64(2)]
                    out[p] = _sortable(gain * (r * r + g * g + b * b))
            else:
                for p in range(first, last):
                    out[p] = _sortable(gain * squared_step(values[p], values[p + step], channels))
            for p in range(first, last if len(mask) else first):
                out[p] = out[p] if mask[p] & mask[p + step] else UNSET


@_cuda.cpu_impl
def link_to_lowest(
    start: int,
    stop: int,
    weights: HostArray,
    levels: HostArray,
    is_seed: HostArray,
    steps: HostArray,
    directions: int,
    links: HostArray,
    distances: HostArray,
) -> None:
    lowest = local((_RUN,), np.uint32)
    for first in range(start, stop, _RUN):  # A link at a time, which the compiler vectorises.
        count = min(_RUN, stop - first)
        own, found = levels[first:], links[first:]
        for i in range(count):
            found[i], lowest[i] = 0, own[i]
        for link in range(2 * directions):
            there, bit = first + steps[link], np.uint32(1 << link)
            edge = there if link % 2 else first
            low = max(-there, 0)
            for i in range(u64(low), u64(max(min(count, len(levels) - there), low))):
                level, weight = levels[u64(there) + i], weights[u64(link // 2), u64(edge) + i]
                level = level if weight <= own[i] else UNSET
                kept = np.uint32(0) if level < lowest[i] else found[i]
                found[i] = np.uint32(kept | bit) if level <= lowest[i] else kept
                lowest[i] = min(level, lowest[i])
        seeded, out = is_seed[first:], distances[first:]
        for i in range(count):
            is_rim = (lowest[i] < own[i]) & (own[i] != UNSET)
            found[i] = np.uint32(0) if seeded[i] | (own[i] == UNSET) else found[i]
            out[i] = u64(0) if seeded[i] else u64(lowest[i]) if is_rim else FAR


@_cuda.cpu_impl
def choose_parents(
    start: int,
    stop: int,
    links: HostArray,
    distances: HostArray,
    steps: HostArray,
    lengths: HostArray,
    parent: HostArray,
) -> None:
    nearest = local((_RUN,), np.uint64)
    for first in range(start, stop, _RUN):  # A link at a time, as above.
        count = min(_RUN, stop - first)
        own, chosen = links[first:], parent[first:]
        for i in range(count):
            nearest[i], chosen[i] = FAR, first + i
        for link in range(len(steps)):
            there, bit, length = first + steps[link], np.uint32(1 << link), lengths[link]
            low = max(-there, 0)
            for i in range(u64(low), u64(max(min(count, len(links) - there), low))):
                distance, known, best = distances[u64(there) + i] + length, chosen[i], nearest[i]
                is_nearer = (own[i] & bit != 0) & (distance < best)
                nearest[i] = distance if is_nearer else best
                chosen[i] = np.int32(u64(there) + i) if is_nearer else known


@_cuda.cpu_impl
def raise_levels(
    start: int, stop: int, heights: HostArray, depth: float, floors: HostArray, levels: HostArray
) -> None:
    """Each level is above its floor, even if `depth` is lost in rounding."""
    for p in range(u64(start), u64(stop)):
        raised = max(_sortable(heights[p] + f32(depth)), np.uint32(floors[p] + 1))
        levels[p] = UNSET if floors[p] == UNSET else raised
