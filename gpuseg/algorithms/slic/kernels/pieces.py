"""Connectivity. A piece is a connected component of one centre's pixels.

In each round, every group of pieces that is too small joins the neighbour whose centre has the
nearest colour, as in Boruvka's algorithm. So two groups that are large enough never meet. Ties go
to the group that comes first in raster order.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.slic.kernels.clusters import COLOR, FIXED_POINT
from gpuseg.backend import (
    Backend,
    CpuBackend,
    CudaFile,
    DeviceArray,
    HostArray,
    Stage,
    f32,
    i64,
    inline,
    jit,
    segment_ops,
    u64,
)
from gpuseg.imaging.grid import Grid, Shape
from gpuseg.segments import runs
from gpuseg.segments.components import component_roots, find_root
from gpuseg.segments.numbering import number_regions
from gpuseg.segments.runs import Runs

_cuda = CudaFile(__file__, Shape, COLOR=COLOR, FIXED_POINT=FIXED_POINT)

_NO_CHOICE = 2**63 - 1  # A choice is a cost in the high half, and a neighbour in the low.
_MAX_ROUNDS = 40  # Each at least doubles the small groups.
_STRIP = 256  # Rows whose contacts one task lists.


class Pieces(NamedTuple):
    """A graph on the host. Its nodes are in raster order of their first pixels."""

    center: HostArray
    size: HostArray  # In int64.
    contacts: HostArray  # (n, 2), with repeats. Those of two large pieces are left out.


def find_pieces(
    backend: CpuBackend, ids: HostArray, grid: Grid, min_size: int
) -> tuple[Runs, Pieces]:
    """Return the runs of one picture's centre `ids`, with their pieces' numbers, and the graph."""
    found = runs.find(backend, ids, grid)
    rows, count = ids.reshape(-1, grid.shape.width), int(found.ids.max()) + 1
    center, size = np.empty(count + 1, np.int32), np.zeros(count + 1, np.int64)
    backend.run_serial(_measure, len(rows), rows, found, center, size, cost=grid.shape.width // 4)
    is_small = size < min_size

    def contacts_in(part: slice) -> HostArray:
        first = max(part.start - (grid.shape.height if grid.shape.depth > 1 else 1), 0)
        most = (2 * len(grid.offsets) - 1) * (found.firsts[part.stop] - found.firsts[first])
        listed = np.empty((most + 1, 2), np.int32)
        return listed[: _list_contacts(part.start, part.stop, grid.shape, found, is_small, listed)]

    strips = [slice(at, min(at + _STRIP, len(rows))) for at in range(0, len(rows), _STRIP)]
    return found, Pieces(center[:-1], size[:-1], np.concatenate(backend.map(contacts_in, strips)))


@jit
def _measure(
    start: int, stop: int, rows: HostArray, found: Runs, center: HostArray, size: HostArray
) -> None:
    """Masked runs, at -1, get the last entry."""
    for row in range(start, stop):
        x = 0
        for run in range(u64(found.firsts[row]), u64(found.firsts[row + 1])):
            center[found.ids[run]] = rows[row, u64(x)]
            size[found.ids[run]] += found.ends[run] - x
            x = found.ends[run]


@inline
def _list_pair(a: int, b: int, is_small: HostArray, listed: HostArray, count: int) -> int:
    listed[u64(count), 0], listed[u64(count), 1] = a, b
    return count + ((a != b) & (min(a, b) >= 0) & (is_small[a] | is_small[b]))


@jit
def _list_contacts(
    start: int, stop: int, shape: Shape, found: Runs, is_small: HostArray, listed: HostArray
) -> int:
    firsts, ends, piece, _ = found
    count = 0
    for row in range(start, stop):
        last = u64(firsts[row + 1])
        for a in range(u64(firsts[row]), last - u64(1)):
            count = _list_pair(piece[a], piece[a + u64(1)], is_small, listed, count)
        for other in (row - 1 if row % shape.height else -1, row - shape.height):
            a, b = u64(firsts[row]), u64(firsts[max(other, 0)])
            while other >= 0 and a < last:
                count = _list_pair(piece[a], piece[b], is_small, listed, count)
                a, b = a + u64(ends[a] <= ends[b]), b + u64(ends[b] <= ends[a])
    return count


def join_pieces(pieces: Pieces, centers: HostArray, min_size: int) -> HostArray:
    """Return the first piece of each one's superpixel. This uses up `pieces`."""
    center, size, contacts = pieces
    parent, choice = np.arange(len(size), dtype=np.int32), np.full(len(size), _NO_CHOICE)
    while len(contacts):
        count = _choose(contacts, center, centers, parent, size, min_size, choice)
        _join(choice, parent, size)
        contacts = contacts[:count]
    return parent


@jit
def _choose(
    contacts: HostArray,
    center: HostArray,
    centers: HostArray,
    parent: HostArray,
    size: HostArray,
    min_size: int,
    choice: HostArray,
) -> int:
    """Let each small group choose. Move the contacts that still matter first, and count them."""
    count = 0
    for contact in range(len(contacts)):
        one, other = contacts[contact, 0], contacts[contact, 1]
        contacts[u64(count), 0], contacts[u64(count), 1] = one, other
        a, b = u64(parent[u64(one)]), u64(parent[u64(other)])
        count += (a != b) & (min(size[a], size[b]) < min_size)
    for contact in range(count):
        one, other = u64(contacts[contact, 0]), u64(contacts[contact, 1])
        square = f32(0)
        for column in range(u64(COLOR), u64(centers.shape[1])):
            step = centers[u64(center[one]), column] - centers[u64(center[other]), column]
            square += step * step
        cost = i64(np.sqrt(square) * f32(FIXED_POINT)) << 32
        a, b = u64(parent[one]), u64(parent[other])
        choice[a] = min(choice[a], cost | i64(b) if size[a] < min_size else _NO_CHOICE)
        choice[b] = min(choice[b], cost | i64(a) if size[b] < min_size else _NO_CHOICE)
    return count


@jit
def _join(choice: HostArray, parent: HostArray, size: HostArray) -> None:
    for piece in range(len(parent)):
        if choice[piece] != _NO_CHOICE:
            a, b = find_root(parent, piece), find_root(parent, choice[piece] & 0xFFFFFFFF)
            parent[max(a, b)], choice[piece] = min(a, b), _NO_CHOICE
    for piece in range(len(parent)):
        root = parent[piece] = parent[u64(parent[piece])]
        own, size[piece] = size[piece], 0
        size[u64(root)] += own


def _connect_on_cpu(
    backend: CpuBackend,
    ids: HostArray,
    grid: Grid,
    centers: HostArray,
    min_sizes: list[int],
    start_label: int,
) -> HostArray:
    grid = Grid(Shape.of(ids.shape[1:]), grid.offsets)
    for own, min_size in zip(ids, min_sizes, strict=True):
        found, pieces = find_pieces(backend, own, grid, min_size)
        roots = np.append(join_pieces(pieces, centers, min_size), np.int32(-1))
        labels = number_regions(backend, backend.xp.asarray(roots), len(roots), start_label)
        of_runs = backend.to_host(labels).take(found.ids, mode="wrap")
        runs.paint(backend, found._replace(ids=of_runs), own)
    return ids


def _connect_on_cuda(
    backend: Backend,
    ids: DeviceArray,
    grid: Grid,
    centers: DeviceArray,
    min_sizes: list[int],
    start_label: int,
) -> DeviceArray:
    parent = component_roots(backend, ids, grid)
    size = segment_ops.bincount(backend, parent, ids.size)
    choice, has_joined = backend.xp.zeros(ids.size, np.uint64), backend.xp.zeros(_MAX_ROUNDS, "i4")
    shared = {"parent": parent, "has_joined": has_joined, "round": 0}
    steps = (
        backend.launcher(
            _cuda["choose_neighbors"],
            ids.size,
            ids=ids,
            shape=Shape.of(ids.shape[1:]),
            centers=centers,
            columns=centers.shape[1],
            min_sizes=backend.constant(np.array(min_sizes, np.int32)),
            size=size,
            choice=choice,
            **shared,
        ),
        backend.launcher(_cuda["join_chosen"], ids.size, choice=choice, **shared),
        backend.launcher(_cuda["total_groups"], ids.size, size=size, **shared),
    )
    for number in range(_MAX_ROUNDS):
        for step in steps:
            step(round=number)
        is_checked = (number + 1) % backend.steps_between_waits == 0
        if is_checked and not backend.to_host(has_joined)[number]:  # Waits for the device.
            break
    return number_regions(backend, parent, ids.size, start_label, len(ids)).reshape(ids.shape)


connect = Stage(cpu=_connect_on_cpu, cuda=_connect_on_cuda)
"""The labels of each picture's centre `ids`, which it may overwrite. Negative ids are masked."""
