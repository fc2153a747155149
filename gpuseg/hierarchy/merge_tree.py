"""Greedy merging of a graph's nodes, cheapest edge first.

Each merge depends on the last, so this runs on the host. It sees regions, never pixels.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpuseg.backend import HostArray, i64, inline, jit
from gpuseg.hierarchy.heap import Heap, set_cost
from gpuseg.hierarchy.merge_cost import Criterion, Learned, absorb_edge, merge_cost

# A merge changes the cost of every edge of the merged node. Around a node with very many
# neighbours that is quadratic, so past this allowance an edge is updated only on reaching the
# front of the queue, or once the node has grown by a sixteenth.
_FIRST_ALLOWANCE = 30_000_000
_ALLOWANCE_PER_MERGE = 32
_GROWTH = 17 / 16
_UPDATES_PER_CALL = 1 << 16


@dataclass(frozen=True)
class MergeTree:
    """Merges in the order they were made. Step i folds node ``gone[i]`` into ``kept[i]``."""

    node_count: int
    kept: HostArray
    gone: HostArray
    cost: HostArray

    @classmethod
    def empty(cls, node_count: int) -> Self:
        return cls(node_count, np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))

    def followed_by(self, rest: "MergeTree") -> "MergeTree":
        steps = zip(
            (self.kept, self.gone, self.cost), (rest.kept, rest.gone, rest.cost), strict=True
        )
        return MergeTree(self.node_count, *map(np.concatenate, steps))

    def completed(self, sizes: HostArray) -> "MergeTree":
        """Go on to one node, joining parts that do not touch from the smallest up."""
        roots = self.roots()
        parts = np.unique(roots)
        parts = parts[np.argsort(np.bincount(roots, sizes)[parts], kind="stable")]
        kept, gone = np.append(self.kept, parts[1:]), np.append(self.gone, parts[:-1])
        return MergeTree(
            self.node_count, kept, gone, np.append(self.cost, np.full(parts[1:].size, np.inf))
        )

    def steps_for(self, count: int | None = None, threshold: float = np.inf) -> int:
        """Return how many merges leave `count` nodes, stopping at the first above `threshold`."""
        allowed = int(np.searchsorted(np.maximum.accumulate(self.cost), threshold, side="right"))
        return min(allowed, max(self.node_count - (count or 0), 0))

    def roots(self, steps: int | None = None) -> HostArray:
        """Return the node that holds each node after the first `steps` merges, or after all."""
        roots = np.arange(self.node_count, dtype=np.int32)
        _follow(self.kept[:steps], self.gone[:steps], roots)
        return roots


class _Rings(NamedTuple):
    """Each node's edges, as a ring of half-edges. Edge e has halves 2e and 2e + 1."""

    owner: HostArray
    after: HostArray  # Halves first, then one entry for each node, where its ring starts and ends.
    before: HostArray
    degree: HostArray


class _Progress(NamedTuple):
    made: int
    allowance: int
    refreshed: int  # How far a pass that updates every edge has come.
    is_stale: bool
    is_done: bool


def agglomerate(
    a: HostArray,
    b: HostArray,
    nodes: HostArray,
    edges: HostArray,
    criterion: Criterion,
    threshold: float = np.inf,
    learned: Learned | None = None,
) -> MergeTree:
    """Merge along the distinct edges `a`-`b` until none is left that costs at most `threshold`.

    `nodes` and `edges` hold a row of sums for each, which add when they merge. A node's first
    column is its size.
    """
    count = len(nodes)
    links = np.arange(2 * len(a) + count, dtype=np.int32)
    owner = np.stack([a, b], axis=1).astype(np.int32).reshape(-1)
    rings = _Rings(owner, links, links.copy(), np.zeros(count, np.int32))
    dtype = np.float64 if learned is None else np.float32
    nodes, edges = (np.array(table, dtype, order="C") for table in (nodes, edges))
    merges = np.empty((count, 2), np.int32)
    costs = np.empty(count)
    limit = min(float(threshold), np.finfo(np.float64).max)
    heap = Heap.full_of_infinities(len(a))
    sizes = nodes[:, 0].copy()
    _attach_all(rings)
    progress = _Progress(0, _FIRST_ALLOWANCE if learned is None else 0, 0, False, not len(a))
    while not progress.is_done:  # Python answers Ctrl-C between the calls.
        progress = _merge(
            rings, heap, nodes, edges, criterion, learned, limit, sizes, merges, costs, progress
        )
    made = progress.made
    return MergeTree(count, merges[:made, 0].copy(), merges[:made, 1].copy(), costs[:made].copy())


@jit
def _follow(kept: HostArray, gone: HostArray, roots: HostArray) -> None:
    for step in range(len(kept) - 1, -1, -1):
        roots[gone[step]] = roots[kept[step]]


@inline
def _attach(rings: _Rings, half: int, node: int) -> None:
    head = len(rings.owner) + node
    rings.owner[half], rings.before[half], rings.after[half] = node, head, rings.after[head]
    rings.before[rings.after[head]] = half
    rings.after[head] = half
    rings.degree[node] += 1


@inline
def _detach(rings: _Rings, half: int) -> None:
    rings.after[rings.before[half]] = rings.after[half]
    rings.before[rings.after[half]] = rings.before[half]
    rings.degree[rings.owner[half]] -= 1
    rings.owner[half] = -1


@inline
def _edge_between(rings: _Rings, a: int, b: int) -> int:
    if rings.degree[b] < rings.degree[a]:
        a, b = b, a
    half = rings.after[len(rings.owner) + a]
    while half < len(rings.owner) and rings.owner[half ^ 1] != b:
        half = rings.after[half]
    return half >> 1 if half < len(rings.owner) else -1


@inline
def _update(
    rings: _Rings,
    heap: Heap,
    nodes: HostArray,
    edges: HostArray,
    criterion: Criterion,
    learned: Learned | None,
    edge: int,
) -> None:
    a, b = i64(rings.owner[2 * edge]), i64(rings.owner[2 * edge + 1])
    set_cost(
        heap, edge, np.inf if a < 0 else merge_cost(criterion, learned, nodes, a, b, edges, edge)
    )


@inline
def _fold(
    rings: _Rings,
    heap: Heap,
    nodes: HostArray,
    edges: HostArray,
    criterion: Criterion,
    learned: Learned | None,
    gone: int,
    kept: int,
) -> None:
    """Hand a node's sums and edges to its neighbour `kept`."""
    for column in range(nodes.shape[1]):
        nodes[kept, column] += nodes[gone, column]
    while rings.degree[gone]:
        half = i64(rings.after[len(rings.owner) + gone])
        edge, neighbor = half >> 1, i64(rings.owner[half ^ 1])
        parallel = -1 if neighbor == kept else _edge_between(rings, kept, neighbor)
        _detach(rings, half)
        if neighbor == kept or parallel >= 0:
            _detach(rings, half ^ 1)
        else:
            _attach(rings, half, kept)
        if parallel >= 0:
            for column in range(edges.shape[1]):
                edges[parallel, column] += edges[edge, column]
            _update(rings, heap, nodes, edges, criterion, learned, parallel)
        _update(rings, heap, nodes, edges, criterion, learned, edge)


@jit
def _attach_all(rings: _Rings) -> None:
    for half in range(len(rings.owner)):
        _attach(rings, half, i64(rings.owner[half]))


@jit
def _merge(
    rings: _Rings,
    heap: Heap,
    nodes: HostArray,
    edges: HostArray,
    criterion: Criterion,
    learned: Learned | None,
    threshold: float,
    size_at_update: HostArray,
    merges: HostArray,
    costs: HostArray,
    progress: _Progress,
) -> _Progress:
    halves = len(rings.owner)
    updates = 0
    made, allowance, refreshed, is_stale, is_done = progress
    while updates < _UPDATES_PER_CALL and not is_done:
        updates += 1
        if refreshed < len(edges):
            _update(rings, heap, nodes, edges, criterion, learned, refreshed)
            refreshed += 1
            continue
        edge, cost = i64(heap.entry[0]), heap.cost[0]
        if cost > threshold:
            refreshed, is_stale, is_done = 0, False, not is_stale
            continue
        if is_stale:
            _update(rings, heap, nodes, edges, criterion, learned, edge)
            if heap.entry[0] != edge or heap.cost[0] != cost:
                continue

        kept, gone = i64(rings.owner[2 * edge]), i64(rings.owner[2 * edge + 1])
        if rings.degree[kept] < rings.degree[gone]:
            kept, gone = gone, kept
        updates += rings.degree[gone]
        absorb_edge(criterion, learned, nodes, kept, edges, edge)
        _fold(rings, heap, nodes, edges, criterion, learned, gone, kept)
        merges[made, 0], merges[made, 1], costs[made] = kept, gone, cost
        made += 1

        allowance += _ALLOWANCE_PER_MERGE
        if rings.degree[kept] > allowance and nodes[kept, 0] < _GROWTH * size_at_update[kept]:
            is_stale = True
            continue
        allowance = max(allowance - rings.degree[kept], 0)
        size_at_update[kept] = nodes[kept, 0]
        updates += rings.degree[kept]
        half = i64(rings.after[halves + kept])
        while half < halves:
            _update(rings, heap, nodes, edges, criterion, learned, half >> 1)
            half = i64(rings.after[half])
    return _Progress(made, allowance, refreshed, is_stale, is_done)
