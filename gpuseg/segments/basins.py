"""Following each pixel's chain of parents to its root."""

import numpy as np

from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, i64, inline, u64

_cuda = CudaFile(__file__)

_MIXER = 0x9E3779B97F4A7C15  # Fibonacci hashing: 2**64 over the golden ratio.


def root_values(backend: Backend, parent: DeviceArray, values: DeviceArray) -> DeviceArray:
    """Return the int32 value at each node's root, which is its own parent.

    The chains in `parent` are shortened on the way, so their length adds nothing to the time.
    """
    out = backend.xp.empty_like(values)
    backend.launch(read_roots, parent.size, parent=parent, values=values, out=out, cost=4)
    return out


@inline
def root_of(parent: HostArray, node: int) -> int:
    """Follow `node` to its root, and write nothing. Two steps at a time mispredict less."""
    root = parent[np.uint32(parent[np.uint32(node)])]
    while parent[np.uint32(root)] != root:
        root = parent[np.uint32(parent[np.uint32(root)])]
    return root


@inline
def compress_path(parent: HostArray, node: int) -> int:
    """As `root_of`, and make the root the parent of each node on the way."""
    root = root_of(parent, node)
    while parent[np.uint32(node)] != root:
        parent[np.uint32(node)], node = root, parent[np.uint32(node)]
    return root


@inline
def pair_slot(pair: int, table: HostArray) -> int:
    """Hash two packed roots to a place in `table`, whose length is a power of two up to 2**24."""
    return i64(u64(pair) * u64(_MIXER) >> u64(40)) & len(table) - 1


@_cuda.cpu_impl
def read_roots(start: int, stop: int, parent: HostArray, values: HostArray, out: HostArray) -> None:
    # Threads may share a chain: all that they write to a node is one of its ancestors.
    for node in range(u64(start), u64(stop)):
        parent[node] = parent[np.uint32(parent[node])]
    for i in range(u64(start), u64(stop)):  # Few chains are left after a pass each way.
        node = u64(start + stop - 1) - i
        parent[node] = parent[np.uint32(parent[node])]
    for node in range(u64(start), u64(stop)):
        out[node] = values[u64(compress_path(parent, i64(node)))]
