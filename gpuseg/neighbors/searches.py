"""Exact sums and searches in a k-d tree. Each takes and returns host arrays, by slot, and waits."""

import math
from functools import cached_property

import numpy as np

from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, f32, simd, u64
from gpuseg.backend.simd import LANES, LOG2_E, any_lane, load, splat, store, where
from gpuseg.neighbors.kd_tree import (
    FAR,
    KdTree,
    descend,
    is_right_nearer,
    skip,
    to_box,
    to_point,
)

_MIN_SQUARE = 1e-37  # Just above the float32 denormals, which CUDA flushes to zero.

_cuda = CudaFile(__file__, FAR=FAR, LOG2_E=LOG2_E)


class Index:
    """A tree on a backend. Each row of its table may stand for so many `weights`."""

    def __init__(self, backend: Backend, tree: KdTree, weights: HostArray | None = None) -> None:
        self.backend = backend
        self.tree = tree
        self.arguments = tree.arguments(backend)
        self.weights = np.broadcast_to(1, len(tree)) if weights is None else weights[tree.rows]

    @cached_property
    def padded_weights(self) -> DeviceArray:
        return self.backend.xp.asarray(self.tree.padded(self.weights, 0))

    def sums(
        self,
        queries: HostArray,
        radius: float,
        reach: float | None,
        counts_copies: bool,
    ) -> HostArray:
        """Sum the weights near each slot of `queries`, which are leaves of any tree.

        Each is times exp(-(d / radius)**2), up to `reach` radii. With no `reach`, those within the
        radius count in full. A weight at the query's own position may be left out.
        """
        squared_radius = max(radius**2, _MIN_SQUARE)
        sums = self.backend.xp.empty(len(queries) * LANES, np.float32)
        self.backend.launch(
            sum_near,
            len(queries),
            queries=self._queries(queries),
            **self.arguments,
            weights=self.padded_weights,
            squared_radius=squared_radius,
            squared_reach=squared_radius * (reach or 1) ** 2,
            is_gaussian=reach is not None,
            counts_copies=counts_copies,
            sums=sums,
            cost=self.cost,
        )
        return self.backend.to_host(sums)

    def nearest_above(
        self, ranks: HostArray, queries: KdTree | None = None
    ) -> tuple[HostArray, HostArray]:
        """Return each point's nearest that ranks before it, or -1, and the distance.

        Of equally near points the first in rank is taken. Other `queries` rank after all.
        """
        xp = self.backend.xp
        theirs = self._upload(self.tree.padded(ranks, FAR))
        if queries is None:  # The padding ranks first, so that it searches nothing.
            queries, own = self.tree, self._upload(self.tree.padded(ranks, 0))
        else:
            own = xp.full(len(queries.points) * LANES, FAR, np.float32)
        nearest, distance = xp.empty(own.size, np.int32), xp.empty(own.size, np.float32)
        self.backend.launch(
            find_nearest_above,
            len(queries.points),
            queries=self._queries(queries.points),
            **self.arguments,
            axes=self._upload(self.tree.axes),
            own_ranks=own,
            ranks=theirs,
            top_ranks=self._upload(self.tree.over_nodes(ranks, np.minimum)),
            nearest=nearest,
            distance=distance,
            cost=self.cost,
        )
        size = len(queries)
        return self.backend.to_host(nearest)[:size], self.backend.to_host(distance)[:size]

    def highest_foreign(
        self, ranks: HostArray, labels: HostArray, reach: HostArray | float
    ) -> HostArray:
        """Return the first in rank of the points in its `reach` that have another label, or -1."""
        tree = self.tree
        highest = self.backend.xp.empty(len(tree.points) * LANES, np.int32)
        self.backend.launch(
            find_highest_foreign,
            len(tree.points),
            **self.arguments,
            ranks=self._upload(tree.padded(ranks, FAR)),
            top_ranks=self._upload(tree.over_nodes(ranks, np.minimum)),
            labels=self._upload(tree.padded(labels, labels[-1])),
            node_labels=self._upload(tree.over_nodes(labels, lambda a, b: np.where(a == b, a, -1))),
            squared_reaches=self._upload(tree.padded(reach**2, 0)),
            highest=highest,
            cost=self.cost,
        )
        return self.backend.to_host(highest)[: len(tree)]

    def k_nearest(self, k: int) -> HostArray:
        """Return (points, k): each point's nearest others, of which there must be that many."""
        shape = len(self.tree.points), k, LANES
        found = self.backend.xp.empty(shape, np.int32)
        self.backend.launch(
            find_k_nearest,
            len(found),
            **self.arguments,
            axes=self._upload(self.tree.axes),
            size=len(self.tree),
            k=k,
            squares=self.backend.xp.empty(shape, np.float32),
            found=found,
            cost=self.cost,
        )
        return np.ascontiguousarray(self.backend.to_host(found).mT).reshape(-1, k)[: len(self.tree)]

    @property
    def cost(self) -> int:
        """Of one leaf's walk: a guess between skipping most nodes and skipping none."""
        features = self.tree.features
        return math.ceil(features * min(len(self.tree), 200 * 2 ** min(features, 24)) / 4)

    def _queries(self, leaves: HostArray) -> DeviceArray:
        return self.arguments["points"] if leaves is self.tree.points else self._upload(leaves)

    def _upload(self, array: HostArray) -> DeviceArray:
        return self.backend.xp.asarray(np.ascontiguousarray(array).reshape(-1))


@_cuda.simd_cpu_impl
def sum_near(
    start: int,
    stop: int,
    queries: HostArray,
    points: HostArray,
    boxes: HostArray,
    features: int,
    first_leaf: int,
    weights: HostArray,
    squared_radius: float,
    squared_reach: float,
    is_gaussian: bool,
    counts_copies: bool,
    sums: HostArray,
) -> None:
    scale = f32(-LOG2_E) / squared_radius
    least = f32(-1 if counts_copies else 0)
    for item in range(start, stop):
        total = splat(0)
        node, pending = 1, 0
        while node:
            if any_lane(to_box(queries, item, boxes, node, features) < squared_reach):
                if node < first_leaf:
                    node, pending = descend(node, pending, False)
                    continue
                leaf, part = node - first_leaf, splat(0)
                for j in range(LANES):
                    square = to_point(queries, item, points, leaf, j, features)
                    share = simd.exp2(square * scale) if is_gaussian else splat(1)
                    counts = (square < squared_reach) & (square > least)
                    part += where(counts, share * weights[u64(leaf * LANES + j)], 0)
                total += part
            node, pending = skip(node, pending)
        store(sums, item * LANES, total)


@_cuda.simd_cpu_impl
def find_nearest_above(
    start: int,
    stop: int,
    queries: HostArray,
    points: HostArray,
    boxes: HostArray,
    features: int,
    first_leaf: int,
    axes: HostArray,
    own_ranks: HostArray,
    ranks: HostArray,
    top_ranks: HostArray,
    nearest: HostArray,
    distance: HostArray,
) -> None:
    for item in range(start, stop):
        own = load(own_ranks, item * LANES)
        best = best_rank = splat(FAR)
        found = splat(-1)
        node, pending = 1, 0
        while node:
            gap = to_box(queries, item, boxes, node, features)
            if any_lane((own > top_ranks[node]) & (gap <= best)):
                if node < first_leaf:
                    is_right = is_right_nearer(queries, item, boxes, axes, node, features)
                    node, pending = descend(node, pending, is_right)
                    continue
                leaf = node - first_leaf
                for j in range(LANES):
                    square = to_point(queries, item, points, leaf, j, features)
                    rank = ranks[u64(leaf * LANES + j)]
                    wins = (own > rank) & ((square < best) | (square == best) & (best_rank > rank))
                    best = where(wins, square, best)
                    best_rank = where(wins, rank, best_rank)
                    found = where(wins, leaf * LANES + j, found)
            node, pending = skip(node, pending)
        store(nearest, item * LANES, found)
        store(distance, item * LANES, simd.sqrt(best))


@_cuda.simd_cpu_impl
def find_highest_foreign(
    start: int,
    stop: int,
    points: HostArray,
    boxes: HostArray,
    features: int,
    first_leaf: int,
    ranks: HostArray,
    top_ranks: HostArray,
    labels: HostArray,
    node_labels: HostArray,
    squared_reaches: HostArray,
    highest: HostArray,
) -> None:
    for item in range(start, stop):
        own, squared_reach = load(labels, item * LANES), load(squared_reaches, item * LANES)
        best, found = splat(FAR), splat(-1)
        node, pending = 1, 0
        while node:
            is_near = to_box(points, item, boxes, node, features) < squared_reach
            if any_lane(is_near & (abs(own - node_labels[node]) > 0) & (best > top_ranks[node])):
                if node < first_leaf:
                    is_right = top_ranks[2 * node + 1] < top_ranks[2 * node]
                    node, pending = descend(node, pending, is_right)
                    continue
                leaf = node - first_leaf
                for j in range(LANES):
                    slot = u64(leaf * LANES + j)
                    is_near = to_point(points, item, points, leaf, j, features) < squared_reach
                    wins = is_near & (abs(own - labels[slot]) > 0) & (best > ranks[slot])
                    best = where(wins, ranks[slot], best)
                    found = where(wins, leaf * LANES + j, found)
            node, pending = skip(node, pending)
        store(highest, item * LANES, found)


@_cuda.simd_cpu_impl
def find_k_nearest(
    start: int,
    stop: int,
    points: HostArray,
    boxes: HostArray,
    features: int,
    first_leaf: int,
    axes: HostArray,
    size: int,
    k: int,
    squares: HostArray,
    found: HostArray,
) -> None:
    for item in range(start, stop):
        first, last = item * k * LANES, ((item + 1) * k - 1) * LANES
        squares[item], found[item] = FAR, -1
        own, worst = simd.lane_numbers() + item * LANES, splat(FAR)
        node, pending = 1, 0
        while node:
            if any_lane(to_box(points, item, boxes, node, features) < worst):
                if node < first_leaf:
                    is_right = is_right_nearer(points, item, boxes, axes, node, features)
                    node, pending = descend(node, pending, is_right)
                    continue
                leaf = node - first_leaf
                for j in range(min(LANES, size - leaf * LANES)):
                    square = to_point(points, item, points, leaf, j, features)
                    slot = splat(leaf * LANES + j)
                    square = where(own == slot, FAR, square)
                    if not any_lane(square < worst):
                        continue
                    new = square
                    for at in range(first, last + 1, LANES):  # Insert, and push the rest on.
                        other, other_slot = load(squares, at), load(found, at)
                        moves = new < other
                        store(squares, at, where(moves, square, other))
                        store(found, at, where(moves, slot, other_slot))
                        square, slot = where(moves, other, square), where(moves, other_slot, slot)
                    worst = load(squares, last)
            node, pending = skip(node, pending)
