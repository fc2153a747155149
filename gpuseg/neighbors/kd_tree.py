"""A balanced k-d tree, which the host builds and either backend walks.

Node 1 is the root, and node i has the children 2i and 2i + 1. A leaf holds `LANES` points, which
walk the tree together. Where no box can be skipped, as in high dimensions, a walk is the same as
going through all distances a tile at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpuseg.backend import (
    Backend,
    CpuBackend,
    HostArray,
    ceil_div,
    f32,
    i64,
    inline,
    jit,
    simd,
    u64,
)
from gpuseg.backend.simd import LANES, Lanes, load, splat

MAX_POINTS = 1 << 24  # Lanes hold slot numbers as float32.
FAR = 3e38  # Just below the greatest float32.

_TOP_LEVELS = 6  # Below these, one thread builds each subtree.
_AXIS_SAMPLES = 32  # The points of a node that choose its axis.


@dataclass(frozen=True)
class KdTree:
    """Arrays on the host. A point's slot is its place in the order of the leaves."""

    rows: HostArray  # Each slot's row in the table.
    points: HostArray  # (leaves, features, LANES) float32. The last point fills the last leaf.
    boxes: HostArray  # (nodes, 2, features): lows, then highs. An empty node's are crossed.
    axes: HostArray  # Along which each inner node is split.

    @classmethod
    def from_table(cls, table: HostArray) -> Self:
        table = np.ascontiguousarray(table, np.float32)
        size, features = table.shape
        leaves = ceil_div(size, LANES)
        height = (leaves - 1).bit_length()
        keys = np.arange(size, dtype=np.uint64)
        axes = np.zeros(1 << height, np.int32)
        points = np.empty((leaves, features, LANES), np.float32)
        boxes = np.empty((2 << height, 2, features), np.float32)
        boxes[:, 0], boxes[:, 1] = FAR, -FAR
        with CpuBackend() as host:
            for depth in range(min(height, _TOP_LEVELS + 1)):
                levels = 1 if depth < _TOP_LEVELS else height - depth
                arguments = depth, levels, LANES << height, table, keys, axes
                host.run_parallel(_split, 1 << depth, *arguments, cost=8 * levels * size >> depth)
            rows = keys.astype(np.int32)
            host.run_parallel(_fill_leaves, leaves, table, rows, points, boxes, cost=8 * LANES)
        _fill_boxes(boxes)
        return cls(rows, points, boxes, axes)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def features(self) -> int:
        return int(self.points.shape[1])

    def slots(self) -> HostArray:
        """Return each row's slot."""
        slots = np.empty_like(self.rows)
        slots[self.rows] = np.arange(len(self), dtype=np.int32)
        return slots

    def table(self) -> HostArray:
        """Return the points as rows, in the order of their slots."""
        return self.points.swapaxes(1, 2).reshape(-1, self.features)[: len(self)]

    def padded(self, values: HostArray | float, fill: float) -> HostArray:
        """Return each slot's float32 value, with `fill` in the rest of the last leaf."""
        out = np.empty(len(self.points) * LANES, np.float32)
        out[: len(self)], out[len(self) :] = values, fill
        return out

    def over_nodes(self, values: HostArray, combine: Callable[..., HostArray]) -> HostArray:
        """Return, for each node, its slots' `values` combined in pairs."""
        level = np.pad(values, (0, -len(values) % LANES), "edge")
        while len(level) > len(self.points):
            level = combine(level[::2], level[1::2])
        levels = [np.pad(level, (0, len(self.axes) - len(level)), "edge")]
        while len(levels[-1]) > 1:
            levels.append(combine(levels[-1][::2], levels[-1][1::2]))
        return np.concatenate([levels[-1], *reversed(levels)], dtype=np.float32)

    def arguments(self, backend: Backend) -> dict[str, Any]:
        """Return what every kernel that walks the tree takes."""
        return {
            "points": backend.xp.asarray(self.points.reshape(-1)),
            "boxes": backend.xp.asarray(self.boxes.reshape(-1)),
            "features": self.features,
            "first_leaf": len(self.axes),
        }


@inline
def _widest_axis(table: HostArray, keys: HostArray) -> int:
    axis, widest = 0, f32(0)
    for feature in range(table.shape[1]):
        low, high = f32(FAR), f32(-FAR)
        for i in range(0, len(keys), max(len(keys) // _AXIS_SAMPLES, 1) | 1):
            value = table[np.uint32(keys[i]), feature]
            low, high = min(low, value), max(high, value)
        if high - low > widest:
            axis, widest = feature, high - low
    return axis


@inline
def _select(keys: HostArray, rank: int) -> None:
    """Move the `rank` least of the distinct `keys` to the front. Quickselect, with no branch."""
    low, high, seed = 0, len(keys), 1
    while low < rank < high:
        seed = (seed * 48271) % 2147483647
        third = (high - low + 2) // 3
        a, b, c = keys[low + seed % third], keys[(low + high) // 2], keys[high - 1 - seed % third]
        pivot = min(a, b, c) if high - low < 3 else max(min(a, b), min(max(a, b), c))
        edge = u64(low)
        for i in range(u64(low), u64(high)):
            key = keys[i]
            keys[i] = keys[edge]
            keys[edge] = key
            edge += u64(key <= pivot)
        if edge == high:  # Two of the three were the greatest.
            keys[low + np.argmax(keys[low:high])], keys[high - 1] = keys[high - 1], pivot
            edge -= u64(1)
        if edge <= rank:
            low = i64(edge)
        else:
            high = i64(edge)


@jit
def _split(
    start: int,
    stop: int,
    depth: int,
    levels: int,
    slots: int,
    table: HostArray,
    keys: HostArray,
    axes: HostArray,
) -> None:
    """Halve these nodes of one `depth`, through so many `levels`. A key's low half is its row."""
    for top in range(start, stop):
        for level in range(levels):
            size = slots >> (depth + level)
            for node in range(top << level, (top + 1) << level):
                own = keys[node * size : (node + 1) * size]
                if len(own) <= size // 2:
                    continue
                axes[(1 << (depth + level)) + node] = axis = _widest_axis(table, own)
                for i in range(len(own)):
                    row = np.uint32(own[i])
                    bits = f32(table[row, axis]).view(np.int32)
                    ordered = np.uint32(bits ^ ((bits >> 31) | -(1 << 31)))
                    own[i] = u64(ordered) << u64(32) | u64(row)
                _select(own, size // 2)


@jit
def _fill_leaves(
    start: int, stop: int, table: HostArray, rows: HostArray, points: HostArray, boxes: HostArray
) -> None:
    for leaf in range(start, stop):
        for feature in range(table.shape[1]):
            low, high = f32(FAR), f32(-FAR)
            for lane in range(LANES):
                value = table[rows[min(leaf * LANES + lane, len(rows) - 1)], feature]
                points[leaf, feature, lane] = value
                low, high = min(low, value), max(high, value)
            boxes[len(boxes) // 2 + leaf, 0, feature] = low
            boxes[len(boxes) // 2 + leaf, 1, feature] = high


def _fill_boxes(boxes: HostArray) -> None:
    first = len(boxes) // 2
    while first > 1:
        parents, children = boxes[first // 2 : first], boxes[first : 2 * first]
        np.minimum(children[::2, 0], children[1::2, 0], out=parents[:, 0])
        np.maximum(children[::2, 1], children[1::2, 1], out=parents[:, 1])
        first //= 2


# For kernels. `queries` is laid out as a tree's points, and `item` is one of its leaves.


@inline
def to_box(queries: HostArray, item: int, boxes: HostArray, node: int, features: int) -> Lanes:
    """Return the squared distances to a node's box. Rounding leaves none above `to_point`'s."""
    squares = splat(0)
    for f in range(features):
        own, low = load(queries, (item * features + f) * LANES), u64(2 * node * features + f)
        gap = simd.maximum(simd.maximum(boxes[low] - own, own - boxes[low + u64(features)]), 0)
        squares += gap * gap
    return squares


@inline
def to_point(
    queries: HostArray, item: int, points: HostArray, leaf: int, j: int, features: int
) -> Lanes:
    """Return the squared distances to point `j` of a `leaf`."""
    squares = splat(0)
    for f in range(features):
        own = load(queries, (item * features + f) * LANES)
        step = own - points[u64((leaf * features + f) * LANES + j)]
        squares += step * step
    return squares


@inline
def is_right_nearer(
    queries: HostArray, item: int, boxes: HostArray, axes: HostArray, node: int, features: int
) -> bool:
    """Judge by the item's first point, so that all its lanes take the same way."""
    low = boxes[2 * (2 * node + 1) * features + axes[node]]
    return bool(queries[(item * features + axes[node]) * LANES] >= low)


@inline
def descend(node: int, pending: int, is_right: bool) -> tuple[int, int]:
    """Go to a child. `pending` has a bit for each level, set while a sibling is still to come."""
    return 2 * node + is_right, 2 * pending + 1


@inline
def skip(node: int, pending: int) -> tuple[int, int]:
    """Go to the next sibling that is pending, or to node 0 at the end."""
    if not pending:
        return 0, 0
    while not pending & 1:
        node, pending = node >> 1, pending >> 1
    return node ^ 1, pending ^ 1
