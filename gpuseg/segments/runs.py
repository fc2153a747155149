"""Connected components on the CPU, by uniting runs of equal pixels rather than pixels."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import CpuBackend, HostArray, inline, jit, u64
from gpuseg.backend.cpu import CHUNK_COST
from gpuseg.imaging.grid import Grid


class Runs(NamedTuple):
    firsts: HostArray  # Each row's first run, and then their number.
    ends: HostArray  # The column past each run's last.
    ids: HostArray
    parent: HostArray


def label(backend: CpuBackend, ids: HostArray, grid: Grid, start_label: int = 0) -> HostArray:
    runs = find(backend, ids, grid, start_label)
    return paint(backend, runs, backend.xp.empty(ids.shape, np.int32))


def find(backend: CpuBackend, ids: HostArray, grid: Grid, start_label: int = 0) -> Runs:
    """Return the runs, whose `ids` are their components' labels."""
    _, height, width = grid.shape
    rows = ids.reshape(-1, width)
    firsts = np.zeros(len(rows) + 1, np.int64)
    backend.run_parallel(_count_runs, len(rows), rows, firsts, cost=width)
    count = firsts.cumsum(out=firsts)[-1]
    runs = Runs(firsts, *(np.empty(count, dtype) for dtype in (np.int32, np.int32, np.uint32)))
    # The earlier rows that a row touches: how far back in z and y, and whether diagonally.
    reaches = {(dz, dy): abs(dx) for dz, dy, dx in grid.offsets.tolist() if dz or dy}
    links = np.array([(*way, reach) for way, reach in reaches.items()], np.int64)
    strip = max(CHUNK_COST // width, 1)

    def in_strip(start: int) -> None:
        stop = min(start + strip, len(rows))
        _list_runs(start, stop, rows, runs)
        _unite_rows(start, stop, strip, True, height, links, runs)

    backend.map(in_strip, range(0, len(rows), strip))
    backend.run_serial(_unite_rows, len(rows), strip, False, height, links, runs, cost=width)
    _number(runs, start_label)
    return runs


def paint(backend: CpuBackend, runs: Runs, labels: HostArray) -> HostArray:
    """Fill the contiguous `labels` with the runs' `ids`, and return them."""
    rows = labels.reshape(len(runs.firsts) - 1, -1)
    backend.run_parallel(_paint, len(rows), runs, rows, cost=rows.shape[1])
    return labels


@jit
def _count_runs(start: int, stop: int, rows: HostArray, firsts: HostArray) -> None:
    for row in range(start, stop):
        left, right, count = rows[row], rows[row, 1:], np.int32(1)
        for x in range(len(right)):
            count += np.int32(left[x] != right[x])
        firsts[row + 1] = count


@jit
def _list_runs(start: int, stop: int, rows: HostArray, runs: Runs) -> None:
    ends = runs.ends
    for row in range(start, stop):
        left, right, run = rows[row], rows[row, 1:], u64(runs.firsts[row])
        for x in range(len(right)):
            ends[run] = x + 1
            run += u64(left[x] != right[x])
        ends[run] = len(left)
        for run in range(u64(runs.firsts[row]), u64(runs.firsts[row + 1])):
            runs.ids[run], runs.parent[run] = left[u64(ends[run] - 1)], run


@inline
def _unite(parent: HostArray, a: int, b: int) -> None:
    """Rem's union, with splicing. A set's root is its first run."""
    while parent[a] != parent[b]:
        if parent[a] < parent[b]:
            a, b = b, a
        above, parent[a] = u64(parent[a]), parent[b]
        if above == a:
            return
        a = above


@jit
def _unite_rows(
    start: int, stop: int, strip: int, is_within: bool, height: int, links: HostArray, runs: Runs
) -> None:
    """Unite the pairs of rows that lie within one strip, or else the others."""
    firsts, ends, ids, parent = runs
    for row in range(start, stop):
        for link in range(len(links)):
            dz, dy, is_diagonal = links[link, 0], links[link, 1], links[link, 2]
            other = row - dz * height - dy
            has_other = other >= 0 and 0 <= row % height - dy < height
            if not has_other or (other // strip == row // strip) != is_within:
                continue
            a, b, last = u64(firsts[row]), u64(firsts[other]), u64(firsts[row + 1])
            while a < last:
                if ids[a] == ids[b] and ids[a] >= 0:
                    _unite(parent, a, b)
                one, two = ends[a], ends[b]
                if is_diagonal and one == two and a + u64(1) < last:
                    if ids[a] == ids[b + u64(1)] and ids[a] >= 0:
                        _unite(parent, a, b + u64(1))
                    if ids[a + u64(1)] == ids[b] and ids[b] >= 0:
                        _unite(parent, a + u64(1), b)
                a, b = a + u64(one <= two), b + u64(two <= one)


@jit
def _number(runs: Runs, start_label: int) -> None:
    """Replace each run's id by its label."""
    ids, parent, label = runs.ids, runs.parent, start_label
    for run in range(u64(len(ids))):
        is_new = (parent[run] == run) & (ids[run] >= 0)
        ids[run] = label if is_new else start_label - 1 if ids[run] < 0 else ids[parent[run]]
        label += is_new


@jit
def _paint(start: int, stop: int, runs: Runs, labels: HostArray) -> None:
    for row in range(start, stop):
        line, run = labels[row], u64(runs.firsts[row])
        line[:] = 0
        for each in range(run, u64(runs.firsts[row + 1] - 1)):  # Marks spare a branch for each run.
            line[u64(runs.ends[each])] = 1
        for x in range(len(line)):
            run += u64(line[x])
            line[x] = runs.ids[run]
