"""The exact parallel merge: speculate that every merge is accepted, then commit what holds.

A component changes only by merging and later edges are no lighter, so one refusal freezes it for
good. A subtree of the single-linkage tree that holds no refusal is therefore exactly what the
sequential scan builds. Each round commits those subtrees and drops the frozen components.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.felzenszwalb import cpu_merge
from gpuseg.algorithms.felzenszwalb.cuda_edges import Edges, SortedEdges, contract
from gpuseg.algorithms.felzenszwalb.cuda_tree import build_tree
from gpuseg.backend import Array, Backend, CudaFile
from gpuseg.imaging.arguments import INDEX_LIMIT

_cuda = CudaFile(__file__)

_MOST_ROUNDS = 8
_HOST_SHARE = 0.01  # Of all edges.


class _Nodes(NamedTuple):
    """The components that can still merge."""

    pixel: Array  # The pixel that stands for each.
    size: Array
    threshold: Array


class _Pixels(NamedTuple):
    """The merges made so far, as a forest over the pixels."""

    parent: Array
    size: Array  # Valid in roots.


def merge(
    backend: Backend, graph: SortedEdges, mask: Array | None, k: float, min_size: int
) -> Array:
    """Return each pixel's component, or -1 where it is masked."""
    xp, count, edges = backend.xp, graph.pixel_count, graph.edges
    pixels = _Pixels(xp.arange(count, dtype=np.int32), xp.ones(count, np.int32))
    nodes = _Nodes(pixels.parent.copy(), pixels.size.copy(), xp.full(count, k, np.float32))
    for _ in range(_MOST_ROUNDS):
        if edges.a.size <= _HOST_SHARE * graph.edges.a.size:
            break
        nodes, edges = _round(backend, nodes, edges, graph.weights, k, pixels)
    if edges.a.size:
        _finish_on_host(backend, nodes, edges, graph.weights, k, pixels)

    is_root = pixels.parent == xp.arange(count, dtype=np.int32)
    components = xp.empty(count, np.int32)
    ordinal = xp.cumsum(is_root, dtype=np.int32)
    backend.launch(_cuda["name_components"], count, pixels.parent, ordinal, components)
    if min_size > 1:
        sizes = pixels.size[is_root]  # Waits for the device.
        components = _absorb_small(backend, graph.edges, components, sizes, min_size)
    return components if mask is None else xp.where(mask.reshape(-1), components, np.int32(-1))


def _round(
    backend: Backend, nodes: _Nodes, edges: Edges, weights: Array, k: float, pixels: _Pixels
) -> tuple[_Nodes, Edges]:
    """Record in `pixels` the merges that are certain, and return the graph that is left."""
    xp, count = backend.xp, nodes.size.size
    tree = build_tree(backend, edges, nodes.size)
    own, owners = xp.empty(count, np.float32), xp.empty(count, np.float32)
    stop = xp.full(count, INDEX_LIMIT, np.int32)
    backend.launch(
        _cuda["test_joins"], count, *tree, nodes.threshold, weights, k, own, owners, stop
    )

    size, threshold = xp.empty(count, np.int32), xp.empty(count, np.float32)
    is_live = xp.zeros(count, np.int32)
    joins = tree.owner, tree.time, stop
    states = tree.total, own, tree.before, owners
    backend.launch(_cuda["settle"], count, *joins, *states, weights, size, threshold, is_live)

    ordinal = xp.cumsum(is_live, dtype=np.int32)
    live = int(ordinal[-1])  # Waits for the device.
    left = _Nodes(*(xp.empty(live, array.dtype) for array in nodes))
    node_of = xp.empty(count, np.int32)
    settled = nodes.pixel, size, threshold, is_live, ordinal
    backend.launch(_cuda["commit"], count, *joins, *settled, *pixels, node_of, *left)
    return left, contract(backend, edges, node_of)


def _finish_on_host(
    backend: Backend, nodes: _Nodes, edges: Edges, weights: Array, k: float, pixels: _Pixels
) -> None:
    """Scan the remainder sequentially. Only the lightest edge between two components matters."""
    xp = backend.xp
    pairs = xp.minimum(edges.a, edges.b).astype(np.int64) << 32 | xp.maximum(edges.a, edges.b)
    # Each unique and each copy waits for the device.
    lightest = xp.sort(xp.unique(pairs, return_index=True)[1])
    ends = xp.concatenate([edges.a[lightest], edges.b[lightest]])
    used, ends = xp.unique(ends, return_inverse=True)
    remainder = nodes.size[used], nodes.threshold[used], ends, weights[edges.rank[lightest]]
    size, threshold, ends, weight = map(backend.to_host, remainder)
    a, b = ends.reshape(2, -1)
    roots, root_sizes = cpu_merge.finish(size, threshold, a, b, weight, k)
    pixel = nodes.pixel[used]
    pixels.parent[pixel] = pixel[xp.asarray(roots)]
    pixels.size[pixel] = xp.asarray(root_sizes)


def _absorb_small(
    backend: Backend, edges: Edges, components: Array, size: Array, min_size: int
) -> Array:
    """Make the joins of one tree that have a side below `min_size`.

    A small cluster of the tree is a real component. A large one may hold several large
    components, which never merge, so each join unites its edge's own ends.
    """
    edges = contract(backend, edges, components, wanted=size < min_size)
    tree = build_tree(backend, edges, size)
    parent = backend.xp.arange(size.size, dtype=np.int32)
    joins = tree.time, tree.total, tree.before
    backend.launch(_cuda["unite_small"], size.size, *joins, min_size, *edges, edges.a.size, parent)
    backend.launch(_cuda["move_to_roots"], components.size, parent, components)
    return components
