"""Boruvka's rounds on the CPU: in strips of pixels, on all threads, and then on what they leave.

A tree takes its first edge only if that stays within its strip, so the forest is the same.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import CpuBackend, HostArray, ceil_div, f32, i64, inline, jit, u64

_STRIP = 1 << 18  # Pixels, unless a strip must be longer to hold a few rows or slices.
_MIN_STRIP = 1 << 14  # A small picture has two strips, of at least this.
_MIN_REACHES = 4
_LAST = np.uint64(2**64 - 1)


class _Edges(NamedTuple):
    """In the order that settles ties. The ends are roots, as far as is known."""

    a: HostArray
    b: HostArray
    keys: HostArray


def grow(backend: CpuBackend, order: Any, seeds: HostArray, markers: int) -> HostArray:
    """`order` is an `EdgeOrder` of host arrays."""
    grid = order.grid
    reach = max(int(grid.steps.max()), 0)
    length = max(min(_STRIP, max(ceil_div(grid.size, 2), _MIN_STRIP)), _MIN_REACHES * reach)
    parent = np.arange(markers + grid.size, dtype=np.uint32)
    values = order.values.reshape(grid.size, -1)
    mask = np.empty(0, bool) if order.mask is None else order.mask.reshape(-1)
    picture = values, order.is_elevation, order.remoteness.reshape(-1), mask, seeds, markers
    layout = grid.shape, grid.offsets, grid.steps, order.gains

    def in_strip(start: int) -> _Edges:
        before, stop = max(start - reach, 0), min(start + length, grid.size)
        most = (stop - before) * len(grid.offsets) + 1
        edges = _Edges(*(np.empty(most, dtype) for dtype in (np.uint32, np.uint32, np.uint64)))
        count = _list_edges(before, start, stop, *picture, *layout, parent, edges)
        own = markers + start, markers + stop
        count = _rounds(edges, count, *own, markers, parent)
        # The edges that come from before the strip are another's to pass on.
        is_kept = (edges.a[:count] >= own[0]) | (edges.a[:count] < markers)
        return _Edges(*(each[:count][is_kept] for each in edges))

    left = _Edges(
        *map(
            np.concatenate,
            zip(*backend.map(in_strip, range(0, grid.size, length), "grow"), strict=True),
        )
    )
    _finish(left, markers, parent)
    found = np.empty(grid.size, np.int32)
    backend.run_parallel(_find_markers, grid.size, markers, parent, found)
    return found


@inline
def _sortable(value: float) -> int:
    bits = f32(value + f32(0)).view(np.int32)
    return u64(np.uint32(bits ^ ((bits >> 31) | -(1 << 31))))


@jit
def _list_edges(
    before: int,
    start: int,
    stop: int,
    values: HostArray,
    is_elevation: bool,
    remoteness: HostArray,
    mask: HostArray,
    seeds: HostArray,
    markers: int,
    shape: tuple[int, int, int],
    offsets: HostArray,
    steps: HostArray,
    gains: HostArray,
    parent: HostArray,
    edges: _Edges,
) -> int:
    """List the edges that touch the pixels from `start` to `stop`, and root their seeds."""
    depth, height, width = shape
    count = u64(0)
    for row in range(before // width, (stop - 1) // width + 1):
        z, y = divmod(row, height)
        is_inner = 0 < y < height - 1 and (depth == 1 or z < depth - 1) and row * width >= start
        for pixel in range(max(row * width, before), min((row + 1) * width, stop)):
            p, x = u64(pixel), pixel - row * width
            own = markers + pixel
            if pixel >= start and seeds[p] >= 0:
                parent[u64(own)] = own = seeds[p]
            for d in range(len(steps)):
                q = u64(pixel + steps[d])
                if not (is_inner and 0 < x < width - 1) and not (
                    0 <= x + offsets[d, 2] < width
                    and 0 <= y + offsets[d, 1] < height
                    and z + offsets[d, 0] < depth
                    and i64(q) >= start
                ):
                    continue
                if len(mask) and not (mask[p] and mask[q]):
                    continue
                tie = _sortable(max(remoteness[p], remoteness[q]))
                weight = f32(0)
                if is_elevation:
                    one, other = values[p, 0], values[q, 0]
                    weight = max(one, other)
                    tie = tie if one == other else _sortable(min(one, other)) >> u64(1)
                elif values.shape[1] == 3:  # Unrolled.
                    for c in range(3):
                        weight += (values[p, c] - values[q, c]) * (values[p, c] - values[q, c])
                    weight *= gains[d]
                else:
                    for c in range(values.shape[1]):
                        weight += (values[p, c] - values[q, c]) * (values[p, c] - values[q, c])
                    weight *= gains[d]
                edges.a[count] = own
                edges.b[count] = markers + i64(q) if seeds[q] < 0 else seeds[q]
                edges.keys[count] = _sortable(weight) << u64(32) | tie
                count += u64(1)
    return i64(count)


@inline
def _root(parent: HostArray, node: int) -> int:
    while parent[node] != node:
        node = parent[node]
    return node


@jit
def _rounds(edges: _Edges, count: int, low: int, high: int, markers: int, parent: HostArray) -> int:
    """Join the trees of the nodes from `low` to `high`. Return how many edges are left."""
    a, b, keys = edges
    size, origin = u64(high - low), u64(low)
    least = np.full(size + u64(1), _LAST)  # The last place takes the offers to all other nodes.
    partner = np.empty(size + u64(1), np.uint32)
    roots = np.arange(low, high).astype(np.uint32)
    left = len(roots)
    while count:
        for i in range(u64(count)):
            one, other, key = a[i], b[i], keys[i]
            for own, to in ((one, other), (other, one)):
                at = min(u64(own) - origin, size)
                best, chosen = least[at], partner[at]
                least[at], partner[at] = min(key, best), to if key < best else chosen

        # Each tree points at its partner. Of two that chose each other, the lower stays.
        joined = 0
        for node in roots[:left]:
            at = u64(node) - origin
            to = partner[at] if least[at] != _LAST else node
            there = min(u64(to) - origin, size)
            stays = (to >= markers) & (there == size) | (partner[there] == node) & (
                there < size
            ) & (node <= to)
            parent[node] = parent[node] if stays | (to == node) else to
            joined += not (stays | (to == node))
            least[at] = _LAST
        if not joined:
            break
        kept = 0
        for node in roots[:left]:
            root = step = parent[node]
            while u64(root) - origin < size and parent[root] != root:
                root = parent[root]
            while step != root:
                parent[step], step = root, parent[step]
            parent[node], roots[kept] = root, node
            kept += root == node
        left = kept

        kept = 0
        for i in range(u64(count)):
            one = parent[a[i]] if u64(a[i]) - origin < size else a[i]
            other = parent[b[i]] if u64(b[i]) - origin < size else b[i]
            a[u64(kept)], b[u64(kept)], keys[u64(kept)] = one, other, keys[i]
            kept += (one != other) & (max(one, other) >= markers)
        count = kept
    return count


def _finish(edges: _Edges, markers: int, parent: HostArray) -> None:
    """Make the rounds over the whole picture, on the roots that are left, numbered afresh."""
    nodes = _renumber(edges, markers, parent)
    above = np.arange(len(nodes), dtype=np.uint32)
    is_crossing = edges.a != edges.b
    edges = _Edges(*(each[is_crossing] for each in edges))
    _rounds(edges, len(edges.a), markers, len(nodes), markers, above)
    while not np.array_equal(higher := above[above], above):
        above = higher
    parent[nodes] = nodes[above]


@jit
def _renumber(edges: _Edges, markers: int, parent: HostArray) -> HostArray:
    numbers = np.zeros(len(parent), np.uint32)
    nodes = np.empty(markers + min(2 * len(edges.a), len(parent)), np.uint32)
    nodes[:markers] = numbers[:markers] = np.arange(markers)
    count = markers
    for ends in (edges.a, edges.b):
        for i in range(len(ends)):
            root = _root(parent, ends[i])
            if root >= markers and not numbers[root]:
                numbers[root], nodes[count] = count, root
                count += 1
            ends[i] = numbers[root]
    return nodes[:count]


@jit
def _find_markers(start: int, stop: int, markers: int, parent: HostArray, found: HostArray) -> None:
    for pixel in range(u64(start), u64(stop)):
        root = _root(parent, parent[u64(markers) + pixel])
        found[pixel] = root if root < markers else -1
