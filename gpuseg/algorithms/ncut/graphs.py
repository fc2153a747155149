"""Weighted graphs on the device, and their Laplacian L.

The eigenproblem is ``L y = value * mass * y``. On the original graph the mass is the degree.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.backend import Array, Backend, CudaFile, f32, inline, positions, u64
from gpuseg.backend.lanes import LANES, Lanes, load_part, splat, store_part
from gpuseg.regions import tables
from gpuseg.regions.pairs import group_pairs

_cuda = CudaFile(__file__)


class Links(NamedTuple):
    """Each link once."""

    a: Array
    b: Array
    weight: Array


@dataclass(frozen=True)
class Graph:
    """Sparse rows, or for pixels a stencil, which stores no indices."""

    starts: Array  # Where each node's links start; in a stencil, each direction's forward step.
    others: Array | None  # None in a stencil.
    weights: Array  # In a stencil, (directions, nodes), and zero for a link that does not exist.
    degree: Array
    mass: Array

    @classmethod
    def of_stencil(cls, backend: Backend, steps: list[int], weights: Array) -> Self:
        degree = weights.sum(axis=0)
        for step, plane in zip(steps, weights, strict=True):
            degree[step:] += plane[:-step]
        return cls(backend.xp.asarray(steps, np.int64), None, weights, degree, degree)

    @classmethod
    def of_links(cls, backend: Backend, links: Links, mass: Array) -> Self:
        """Add up parallel links. None may join a node to itself."""
        xp, size = backend.xp, mass.size
        a, b, weight = merged(backend, links, size)
        rows, others, place = group_pairs(
            backend, xp.concatenate([a, b]), xp.concatenate([b, a]), size
        )
        weights, starts = xp.empty(place.size, np.float32), xp.zeros(size + 1, np.int64)
        weights[place] = xp.concatenate([weight, weight])
        starts[1:] = xp.cumsum(tables.areas(backend, rows, size), dtype=np.int64)
        degree = tables.sums(backend, rows, size, weights).astype(np.float32)
        return cls(starts, others, weights, degree, mass.astype(np.float32))

    @property
    def size(self) -> int:
        return int(self.mass.size)

    @property
    def _arguments(self) -> tuple[Any, ...]:
        return (
            self.starts,
            self.starts.size * (self.others is None),
            self.others,
            self.weights.reshape(-1),
        )

    def rows(self, backend: Backend) -> Array:
        """Return the node that each entry of `others` belongs to."""
        is_start = tables.areas(backend, self.starts[1:-1].astype(np.int32), self.weights.size + 1)
        return backend.xp.cumsum(is_start[:-1], dtype=np.int32)

    def links_between(self, backend: Backend, groups: Array) -> Links:
        """Return the links that join different `groups`, as links of those. -1 is no group."""
        xp = backend.xp
        if self.others is not None:
            a, b = (
                tables.paint(backend, ends, groups) for ends in (self.rows(backend), self.others)
            )
            kept = positions(backend, (a < b) & (a >= 0))
            return Links(a[kept], b[kept], self.weights[kept])
        parts = [Links(groups[:0], groups[:0], self.degree[:0])]
        for step, plane in zip(self.starts.tolist(), self.weights, strict=True):
            kept = positions(backend, (groups[:-step] != groups[step:]) & (plane[:-step] > 0))
            ends = (tables.paint(backend, kept, each) for each in (groups, groups[step:], plane))
            parts.append(merged(backend, Links(*ends), int(groups.max()) + 1))
        return Links(*(xp.concatenate(column) for column in zip(*parts, strict=True)))

    def contracted(self, backend: Backend, groups: Array, count: int) -> "Graph":
        mass = tables.sums(backend, groups, count, self.mass)
        return self.of_links(backend, self.links_between(backend, groups), mass)

    def relax(
        self,
        backend: Backend,
        x: Array | None,
        sources: Array | None = None,
        shifts: Array | None = None,
        damping: float = 0,
        out: Array | None = None,
    ) -> Array:
        """Return ``sources - L x + shifts * mass * x`` or, with `damping`, a Jacobi step on it.

        Blocks are (nodes, columns) float32, and None is zero. `out` may be `sources`.
        """
        like: Array = sources if x is None else x
        out, columns = backend.xp.empty_like(like) if out is None else out, like.shape[1]
        shifts = None if shifts is None else backend.xp.asarray(shifts, np.float32)
        args = *self._arguments, self.degree, self.mass, x, columns, sources, shifts, damping, out
        backend.launch(relax_nodes, self.size, *args, cost=16 + columns // 2)
        return out

    def flow(self, backend: Backend, x: Array) -> Array:
        """Return ``-L x`` for one float64 vector."""
        out = backend.xp.empty_like(x)
        backend.launch(flow_in_double, self.size, *self._arguments, x, out, cost=8)
        return out


def merged(backend: Backend, links: Links, size: int) -> Links:
    xp = backend.xp
    a, b, index = group_pairs(backend, xp.minimum(*links[:2]), xp.maximum(*links[:2]), size)
    return Links(a, b, tables.sums(backend, index, a.size, links.weight).astype(np.float32))


@inline
def _row(block: Array, node: int, first: int) -> Lanes:
    return load_part(block, node * block.shape[1] + first, 0, block.shape[1] - first)


@_cuda.lane_twin
def relax_nodes(
    start: int,
    stop: int,
    starts: Array,
    directions: int,
    others: Array,
    weights: Array,
    degree: Array,
    mass: Array,
    x: Array,
    columns: int,
    sources: Array,
    shifts: Array,
    damping: float,
    out: Array,
) -> None:
    size = len(mass)
    for first in range(0, columns, LANES):
        for node in range(start, stop):
            own = total = splat(0)
            if x is not None:
                own = _row(x, node, first)
                if others is not None:
                    for link in range(u64(starts[node]), u64(starts[node + 1])):
                        total += weights[link] * (_row(x, others[link], first) - own)
                for d in range(directions):
                    after, before = node + starts[d], node - starts[d]
                    if after < size:
                        total += weights[u64(d * size + node)] * (_row(x, after, first) - own)
                    if before >= 0:
                        total += weights[u64(d * size + before)] * (_row(x, before, first) - own)
            if sources is not None:
                total += _row(sources, node, first)
            if shifts is not None:
                total += load_part(shifts, first, 0, columns - first) * mass[node] * own
            if damping:
                total = own + total * (damping / degree[node] if degree[node] > 0 else f32(0))
            store_part(out, node * columns + first, columns - first, total)


@_cuda.twin
def flow_in_double(
    start: int,
    stop: int,
    starts: Array,
    directions: int,
    others: Array,
    weights: Array,
    x: Array,
    out: Array,
) -> None:
    for node in range(start, stop):
        own, total = x[node], 0.0
        if others is not None:
            for link in range(starts[node], starts[node + 1]):
                total += weights[link] * (x[others[link]] - own)
        for d in range(directions):
            after, before = node + starts[d], node - starts[d]
            if after < len(x):
                total += weights[d * len(x) + node] * (x[after] - own)
            if before >= 0:
                total += weights[d * len(x) + before] * (x[before] - own)
        out[node] = total
