"""Boruvka's rounds on the CPU: in strips of pixels, on all threads, and then on what they leave.

A tree takes its lightest edge only if that stays within its strip, so the levels are the same. Node
0 is the source of the flood, and the pixels follow it. A level that is set is an edge to node 0.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.algorithms.watershed.kernels.edges import FAR, UNSET
from gpuseg.backend import CpuBackend, HostArray, ceil_div, i64, inline, jit, u64
from gpuseg.imaging.grid import Grid
from gpuseg.segments.basins import compress_path, pair_slot, root_of

_STRIP = 1 << 18  # Pixels, unless a strip must be longer to hold a few rows or slices.
_MANY_STRIPS = 16  # A picture of so many gets strips twice as long, which leave fewer borders.
_MIN_STRIP = 1 << 14  # A small picture has two strips, of at least this.
_MIN_REACHES = 4
_PAIRS = 1 << 12  # Of trees, that `_pass_on` recalls.


class _Edges(NamedTuple):
    """The ends are roots, as far as is known."""

    a: HostArray
    b: HostArray
    weights: HostArray

    def first(self, count: int) -> "_Edges":
        return _Edges(*(each[:count] for each in self))


class _SpanningForest(NamedTuple):
    parent: HostArray
    levels: HostArray  # Until `_raise_levels`, the weight by which a root ceased to be one.
    order: HostArray  # Each strip's nodes that are no roots, the last to join first. The rest is 0.

    @classmethod
    def unset(cls, count: int) -> "_SpanningForest":
        """Only node 0 is set. The threads that set the others also take their page faults."""
        forest = cls(*np.empty((3, count), np.uint32))
        forest.parent[0] = forest.levels[0] = forest.order[0] = 0
        return forest

    def new_roots(self, low: int, high: int) -> HostArray:
        self.parent[low:high] = roots = np.arange(low, high, dtype=np.uint32)
        self.levels[low:high], self.order[low:high] = UNSET, 0
        return roots


class _Offers(NamedTuple):
    """For the nodes from `low` on. One more place takes the offers to all other nodes."""

    low: int
    least: HostArray  # Each root's lightest edge: its weight, and below that its other end.

    @classmethod
    def none(cls, low: int, high: int) -> "_Offers":
        return cls(low, np.full(high - low + 1, FAR))


def strips(grid: Grid) -> list[tuple[int, int]]:
    """Return where each strip starts and stops."""
    least = max(_MIN_REACHES * int(grid.steps.max()), 1)
    most = _STRIP * (2 if grid.size >= _MANY_STRIPS * _STRIP else 1)
    length = max(min(most, max(ceil_div(grid.size, 2), _MIN_STRIP)), least)
    return [(start, min(start + length, grid.size)) for start in range(0, grid.size, length)]


def flood(backend: CpuBackend, graph: Any) -> None:
    """`graph` is a `WeightedGrid` of host arrays."""
    grid, steps = graph.grid, graph.grid.steps
    forest = _SpanningForest.unset(1 + grid.size)

    def in_strip(strip: tuple[int, int]) -> _Edges:
        start, stop = strip
        offers = _Offers.none(1 + start, 1 + stop)
        _offer_links(start, stop, graph.weights, steps, graph.levels, offers.least)
        roots = forest.new_roots(1 + start, 1 + stop)
        roots = roots[: _join(roots, offers, forest)]
        most = (stop - start + min(int(steps.max()), start)) * (len(steps) + 1)
        edges = _Edges(*np.empty((3, most), np.uint32))
        sources = graph.levels[start : stop if graph.is_seed is None else start]
        count = _list_edges(start, stop, graph.weights, steps, sources, forest.parent, edges)
        edges = _rounds(edges.first(count), roots, offers, forest)
        return _Edges(*map(np.copy, edges.first(_pass_on(start, edges))))

    def read_strip(strip: tuple[int, int]) -> None:
        start, stop = strip
        _raise_levels(1 + start, 1 + stop, forest)
        graph.levels[start:stop] = forest.levels[1 + start : 1 + stop]

    left = zip(*backend.map(in_strip, strips(grid), "flood"), strict=True)
    _finish(_Edges(*map(np.concatenate, left)), forest)
    backend.map(read_strip, strips(grid))


def _rounds(edges: _Edges, roots: HostArray, offers: _Offers, forest: _SpanningForest) -> _Edges:
    """Join the trees of `roots` until none can. Return the edges that are left."""
    while len(edges.a):
        _offer_edges(edges, offers)
        count = _join(roots, offers, forest)
        if count == len(roots):
            break
        roots, edges = roots[:count], edges.first(_follow_roots(edges, offers, forest.parent))
    return edges


def _finish(edges: _Edges, forest: _SpanningForest) -> None:
    """Make the rounds over the whole picture, on the roots that are left, numbered afresh."""
    nodes = _renumber(edges, forest)
    forest.levels[nodes] = flood_edges(*edges, len(nodes))


def flood_edges(a: HostArray, b: HostArray, weights: HostArray, count: int) -> HostArray:
    """Return the levels of a graph's `count` nodes. Its uint32 edges are overwritten."""
    edges, forest = _Edges(a, b, weights), _SpanningForest.unset(count)
    roots, offers = forest.new_roots(1, count), _Offers.none(1, count)
    _rounds(edges.first(_follow_roots(edges, offers, forest.parent)), roots, offers, forest)
    _raise_levels(1, count, forest)
    return forest.levels


@inline
def _offer(weight: int, to: int) -> int:
    """Of equal weights the lowest node wins, so that the only cycles are pairs."""
    return u64(weight) << u64(32) | u64(to)


@jit
def _offer_links(
    start: int, stop: int, weights: HostArray, steps: HostArray, levels: HostArray, least: HostArray
) -> None:
    """As `_offer_edges` in the first round, when each pixel is a tree. Its loops are vectorised."""
    for p in range(u64(start), u64(stop)):
        least[p - u64(start)] = _offer(levels[p], 0)  # So each marker joins node 0.
    for link in range(2 * len(steps)):
        step, own = steps[link // 2], weights[link // 2]
        back = 0 if link % 2 else max(step, 0)
        to_node = u64(1 + (step if link % 2 else -step))
        first = max(start, back)
        for p in range(u64(first), u64(max(stop, first))):
            at = p - u64(start)
            least[at] = min(least[at], _offer(own[p - u64(back)], (p + to_node) & UNSET))


@jit
def _list_edges(
    start: int,
    stop: int,
    weights: HostArray,
    steps: HostArray,
    sources: HostArray,
    parent: HostArray,
    edges: _Edges,
) -> int:
    """List the edges to node 0, those between the strip's trees, and those that leave it."""
    count = u64(0)
    for i in range(len(sources)):
        edges.a[count], edges.b[count], edges.weights[count] = parent[1 + start + i], 0, sources[i]
        count += u64((edges.a[count] != 0) & (sources[i] != UNSET))
    for is_inner in (True, False):
        for d in range(len(steps)):
            step, own = max(steps[d], 0), weights[d]
            border = max(stop - step, start)
            if is_inner:
                for p in range(u64(start), u64(border)):
                    a, b = parent[p + u64(1)], parent[p + u64(1 + step)]
                    edges.a[count], edges.b[count], edges.weights[count] = a, b, own[p]
                    count += u64((a != b) & (own[p] != UNSET))
                continue
            for first, last in ((max(start - step, 0), min(start, stop - step)), (border, stop)):
                for pixel in range(first, last):
                    other = 1 + pixel + step
                    edges.a[count] = parent[1 + pixel] if pixel >= start else 1 + pixel
                    edges.b[count] = parent[other] if other <= stop else other
                    edges.weights[count] = own[pixel]
                    count += u64(own[pixel] != UNSET)
    return i64(count)


@jit
def _offer_edges(edges: _Edges, offers: _Offers) -> None:
    low, least = offers
    for i in range(len(edges.a)):
        one, other, weight = edges.a[i], edges.b[i], edges.weights[i]
        for own, to in ((one, other), (other, one)):
            at = min(u64(own) - u64(low), u64(len(least) - 1))
            least[at] = min(least[at], _offer(weight, to))


@jit
def _join(roots: HostArray, offers: _Offers, forest: _SpanningForest) -> int:
    """Take the offers, and clear them. Return how many roots are left, at the start of `roots`."""
    low, least = offers
    parent, levels, order = forest
    origin, size = u64(low), u64(len(least) - 1)
    for node in roots:
        at = u64(node) - origin
        weight, to = np.uint32(least[at] >> u64(32)), np.uint32(least[at])
        stays = ((to > 0) & (u64(to) - origin >= size)) | (weight == UNSET)
        parent[node], levels[node], least[at] = node if stays else to, weight, FAR

    # The weights only fall along a round's chain, so skipping its nodes changes no level.
    for node in roots:  # Of two trees that chose each other, this makes the first a root.
        parent[node] = parent[parent[node]]
    for i in range(len(roots)):  # Few chains are left after both, so branches are predicted.
        node = roots[u64(len(roots) - 1 - i)]
        parent[node] = parent[parent[node]]
    kept, place = u64(0), u64(low + len(roots) - 1)
    for node in roots:
        root = compress_path(parent, node)
        has_joined = u64(root != node)
        roots[kept], order[place] = node, node & -has_joined
        levels[node] |= has_joined - u64(1)  # A root's is unset again.
        kept, place = kept + u64(1) - has_joined, place - has_joined
    return i64(kept)


@jit
def _follow_roots(edges: _Edges, offers: _Offers, parent: HostArray) -> int:
    """Move the edges' ends to their roots. Return how many edges still part two trees."""
    a, b, weights = edges
    origin, size, kept = u64(offers.low), u64(len(offers.least) - 1), u64(0)
    for i in range(len(a)):
        one = parent[a[i]] if u64(a[i]) - origin < size else a[i]
        other = parent[b[i]] if u64(b[i]) - origin < size else b[i]
        a[kept], b[kept], weights[kept] = one, other, weights[i]
        kept += u64(one != other)
    return i64(kept)


@jit
def _pass_on(start: int, edges: _Edges) -> int:
    """Keep the lightest edge of each pair of trees, as far as a table recalls them. Count them.

    The edges that come from before the strip are another's to pass on.
    """
    a, b, weights = edges
    places = np.zeros(_PAIRS, np.uint32)
    kept = 0
    for i in range(len(a)):
        if 0 < a[i] <= start:
            continue
        low, high = min(a[i], b[i]), max(a[i], b[i])
        slot = pair_slot(i64(low) << 32 | high, places)
        at = places[slot]
        if at < kept and a[at] == low and b[at] == high:
            weights[at] = min(weights[at], weights[i])
        else:
            a[kept], b[kept], weights[kept], places[slot] = low, high, weights[i], kept
            kept += 1
    return kept


@jit
def _renumber(edges: _Edges, forest: _SpanningForest) -> HostArray:
    """Return the roots among the ends. Each one's level, which was unset, holds its number."""
    parent, numbers, _ = forest
    nodes = np.empty(1 + min(2 * len(edges.a), len(parent)), np.uint32)
    nodes[0], count = 0, 1
    for ends in (edges.a, edges.b):
        for i in range(len(ends)):
            root = root_of(parent, ends[i])
            if numbers[root] == UNSET:
                numbers[root], nodes[count] = count, root
                count += 1
            ends[i] = numbers[root]
    return nodes[:count]


@jit
def _raise_levels(low: int, high: int, forest: _SpanningForest) -> None:
    """Give each node from `low` to `high` the greatest weight on the way to its root."""
    parent, levels, order = forest
    for node in order[low:high]:
        levels[node] = max(levels[node], levels[parent[node]])
