"""Dijkstra's search from the rims: in strips, on all threads, and then across their borders.

Links have few lengths, and a first-in, first-out queue for each stays sorted with no heap.
"""

from typing import Any

import numpy as np

from gpuseg.algorithms.watershed.kernels.cpu_levels import strips
from gpuseg.algorithms.watershed.kernels.edges import FAR
from gpuseg.backend import CpuBackend, HostArray, jit, local, u64

_VISITS = 1 << 21  # Between chances for Ctrl-C.
_BATCH = 256  # Pixels at one distance, which follow each link together, with no branch.
_TURNS = 4  # In each, every second strip takes distances from its neighbours, which rest.


def cross(backend: CpuBackend, plateaus: Any) -> None:
    """`plateaus` has host arrays."""
    grid, links, distances, steps, lengths, is_resumed = plateaus
    kinds, queue_of = np.unique(lengths, return_inverse=True)
    followers, leads_out = np.zeros(grid.size, np.uint32), np.zeros(grid.size, bool)

    def search(sources: HostArray, start: int, stop: int, unsorted_bits: int) -> None:
        """`sources` ascend by distance, but for its lowest bits. They are the last queue."""
        queues = np.empty((len(kinds) + 1, max(stop - start, len(sources)) + 1), np.int32)
        heads, tails = np.zeros((2, len(queues)), np.uint64)
        queues[-1, : len(sources)], tails[-1] = sources, len(sources)
        state = queue_of, queues, heads, tails, distances, leads_out
        while _visit(start, stop, u64(unsorted_bits), followers, steps, lengths, *state):
            pass

    def in_strip(strip: tuple[int, int]) -> None:
        start, stop = strip
        sources = _list_rims(start, stop, links, steps, distances, followers)
        search(sources[np.argsort(distances[sources])] if is_resumed else sources, start, stop, 32)

    def resume(sources: HostArray, start: int, stop: int) -> None:
        leads_out[sources] = False
        search(sources[np.argsort(distances[sources])], start, stop, 0)

    def from_neighbors(strip: tuple[int, int]) -> None:
        start, stop = strip
        sides = (max(start - reach, 0), start), (stop, stop + reach)
        resume(np.concatenate([a + np.flatnonzero(leads_out[a:b]) for a, b in sides]), start, stop)

    parts, reach = strips(grid), max(int(steps.max()), 0)
    backend.map(in_strip, parts, "plateaus")
    for turn in range(_TURNS if len(parts) > 2 else 0):
        backend.map(from_neighbors, parts[turn % 2 :: 2])
    resume(np.flatnonzero(leads_out), 0, grid.size)


@jit
def _list_rims(
    start: int,
    stop: int,
    links: HostArray,
    steps: HostArray,
    distances: HostArray,
    followers: HostArray,
) -> HostArray:
    """Note the links that lead to each pixel from its plateau. Return the rims that have any."""
    for link in range(len(steps)):
        step, bit = steps[link], np.uint32(1 << link)
        first = max(start, step)
        for p in range(u64(first), u64(max(min(stop, len(links) + step), first))):
            q = p - u64(step)
            # Another strip may be lowering this distance, but never to a rim's.
            followers[p] |= links[q] & bit if distances[q] >> u64(32) else np.uint32(0)
    rims, count = np.empty(stop - start, np.int32), u64(0)
    for p in range(u64(start), u64(stop)):
        rims[count] = p
        count += u64((distances[p] != FAR) & (followers[p] != 0))
    return rims[:count]


@jit
def _visit(
    start: int,
    stop: int,
    unsorted_bits: int,
    followers: HostArray,
    steps: HostArray,
    lengths: HostArray,
    queue_of: HostArray,
    queues: HostArray,
    heads: HostArray,
    tails: HostArray,
    distances: HostArray,
    leads_out: HostArray,
) -> bool:
    """Pass distances on to the pixels from `start` to `stop`. Return whether any may be left."""
    visits, leaders = 0, local((_BATCH,), np.uint32)
    while visits < _VISITS:
        nearest, chosen = FAR, -1
        for i in range(len(queues)):
            first = distances[u64(queues[i, heads[i]])] if heads[i] < tails[i] else FAR
            if first < nearest:
                nearest, chosen = first, i
        if chosen < 0:
            return False
        waiting, head = queues[chosen], heads[chosen]
        end, last = head, min(tails[chosen], head + u64(_BATCH))
        while (
            end < last and distances[u64(waiting[end])] >> unsorted_bits <= nearest >> unsorted_bits
        ):
            end += u64(1)
        heads[chosen], visits = end, visits + int(end - head)
        for link in range(len(steps)):
            count = u64(0)
            for at in range(head, end):
                leaders[count] = waiting[at]
                count += u64(followers[u64(waiting[at])] >> link & 1)
            step, length = u64(steps[link]), lengths[link]
            queue, tail = queues[queue_of[link]], tails[queue_of[link]]
            for i in range(count):
                p = u64(leaders[i])
                q = p - step
                if q - u64(start) >= u64(stop - start):
                    leads_out[p] = p - u64(start) < u64(stop - start)
                    continue
                distance, known = distances[p] + length, distances[q]
                distances[q], queue[tail] = min(distance, known), q
                tail += u64(distance >> unsorted_bits < known >> unsorted_bits)
            tails[queue_of[link]] = tail
    return True
