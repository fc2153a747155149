"""The single-linkage merge tree: what the sequential scan would do if no merge were refused."""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.felzenszwalb.cuda_edges import Edges, contract
from gpuseg.backend import Array, Backend, CudaFile
from gpuseg.imaging.arguments import INDEX_LIMIT

_cuda = CudaFile(__file__)


class Tree(NamedTuple):
    """Per node x: having gathered its own joiners, x joins `owner`'s component at rank `time`.

    A node that never joins has owner -1. Ranks that do not exist are INDEX_LIMIT.
    """

    owner: Array
    time: Array
    total: Array  # The size of x's component when it joins.
    last: Array  # The rank of the last join to x.
    before: Array  # The size of the owner's component when x joins.
    previous: Array  # The rank of the join to the owner before x's.


def build_tree(backend: Backend, edges: Edges, size: Array) -> Tree:
    """Return the tree of a graph whose nodes have these sizes."""
    xp, count = backend.xp, size.size
    up, time, level, levels = _boruvka(backend, edges, count)
    owner, keys = xp.empty(count, np.int32), xp.empty(count, np.int64)
    backend.launch(_cuda["find_owners"], count, up, time, owner, keys)
    total = size.copy()
    for current in range(levels):  # An owner's level is above its joiners'.
        backend.launch(_cuda["add_to_owners"], count, owner, level, current, total)

    order = xp.argsort(keys)  # By owner, then time.
    running = xp.cumsum(total[order], dtype=np.int64)
    earlier = xp.empty(count, np.int64)
    last, before, previous = (xp.full(count, INDEX_LIMIT, np.int32) for _ in range(3))
    backend.launch(_cuda["link_joins"], count, order, owner, time, running, earlier, previous, last)
    backend.launch(_cuda["size_joins"], count, order, owner, size, running, earlier, before)
    return Tree(owner, time, total, last, before, previous)


def _boruvka(backend: Backend, edges: Edges, count: int) -> tuple[Array, Array, Array, int]:
    """Hook every component across its lightest edge, level by level, until no edge is left.

    Return for each node its root after the level that hooked it, that edge's rank and that
    level; and the number of levels, which is at most log2(count).
    """
    xp = backend.xp
    up = xp.arange(count, dtype=np.int32)
    time, level = xp.full(count, INDEX_LIMIT, np.int32), xp.full(count, -1, np.int32)
    levels = 0
    while edges.a.size:
        lightest = xp.full(count, INDEX_LIMIT, np.int32)
        backend.launch(_cuda["find_lightest"], edges.a.size, edges.a, edges.b, lightest)
        backend.launch(_cuda["hook"], count, *edges, lightest, levels, up, time, level)
        backend.launch(_cuda["jump_to_roots"], count, level, levels, up)
        edges = contract(backend, edges, up)
        levels += 1
    return up, time, level, levels
