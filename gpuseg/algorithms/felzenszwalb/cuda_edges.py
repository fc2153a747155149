"""Sorted edge lists on the GPU."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import Array, Backend, CudaFile
from gpuseg.imaging.grid import Grid

_cuda = CudaFile(__file__)


class Edges(NamedTuple):
    """Edges from the lightest. `rank` is the place that each had in the image's full list."""

    a: Array
    b: Array
    rank: Array


class SortedEdges(NamedTuple):
    """All edges of an image, in order of weight and then of edge number."""

    edges: Edges
    weights: Array  # By rank.
    pixel_count: int


def weigh(
    backend: Backend, features: Array, mask: Array | None, grid: Grid, gains: Array
) -> SortedEdges:
    """Return the distance between neighbouring pixels that count, times its direction's gain."""
    xp, directions = backend.xp, len(grid.offsets)
    weights = xp.empty(directions * grid.size, np.float64)
    args = features, features.shape[-1], mask, *grid.shape, xp.asarray(grid.offsets), directions
    backend.launch(_cuda["weigh_edges"], grid.size, *args, xp.asarray(gains), weights)
    # As integers they take CuPy's radix sort, and absent edges, being negative, come first.
    order = xp.argsort(weights.view(np.int64), kind="stable")
    order = order[int(xp.count_nonzero(weights < 0)) :]  # Waits for the device.
    a, b = xp.empty(order.size, np.int32), xp.empty(order.size, np.int32)
    backend.launch(_cuda["find_ends"], order.size, order, grid.size, xp.asarray(grid.steps), a, b)
    return SortedEdges(Edges(a, b, xp.arange(a.size, dtype=np.int32)), weights[order], grid.size)


def contract(backend: Backend, edges: Edges, node_of: Array, wanted: Array | None = None) -> Edges:
    """Rename the ends by `node_of`, keeping the order.

    Loops are dropped, as are edges with an end renamed to -1 or with no end that is `wanted`.
    """
    xp, count = backend.xp, edges.a.size
    if count == 0:
        return edges
    keep = xp.empty(count, np.int32)
    backend.launch(_cuda["mark_edges"], count, edges.a, edges.b, node_of, wanted, keep)
    kept_so_far = xp.cumsum(keep, dtype=np.int32)
    kept = int(kept_so_far[-1])  # Waits for the device.
    result = Edges(*(xp.empty(kept, np.int32) for _ in edges))
    backend.launch(_cuda["move_edges"], count, *edges, node_of, kept_so_far, *result)
    return result
