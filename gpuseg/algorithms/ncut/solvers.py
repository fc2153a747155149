"""The smallest non-zero eigenpairs of a graph: by Lanczos alone, or on many levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuseg.algorithms.ncut import blocks, coarsening, lanczos
from gpuseg.algorithms.ncut.graphs import Graph
from gpuseg.algorithms.ncut.lanczos import Eigenpairs
from gpuseg.backend import Array, Backend
from gpuseg.regions import tables

SOLVERS = ("multilevel", "lanczos")

_TOP_SIZE, _LARGEST_TOP = 250, 3000  # The top level's Laplacian is inverted as a dense matrix.
_DAMPINGS = 0.6, 1.6  # Together, a Chebyshev polynomial.
_OVERCORRECTION = 1.8  # A group moves as one, so the coarser level underestimates every move.
_STEPS_ON_THE_WAY = 3
_PRODUCTS_PER_STEP = 400  # What `max_iter` counts, for Lanczos alone.


@dataclass(frozen=True)
class Effort:
    solver: str
    tol: float  # The relative error allowed in each eigenvalue.
    max_iter: int
    rng: np.random.Generator
    is_rough: bool = False  # One step on each level will do.


def smallest(
    backend: Backend, graph: Graph, count: int, effort: Effort, width: int = 0
) -> Eigenpairs:
    """Return `count` eigenpairs, or all if there are fewer. A stencil needs its picture's `width`.

    Each connected piece has one zero eigenvalue, which is left out. Vectors are float32, with
    ``sum(mass * y ** 2) == 1``.
    """
    columns = count + (2 if effort.is_rough else 8)  # Coarse levels can rank modes differently.
    graphs = [graph]
    parents: list[Array] = []
    while effort.solver == "multilevel" and graphs[-1].size > max(_TOP_SIZE, 10 * columns):
        if graphs[-1].others is None:
            coarser, parent = coarsening.of_pixels(backend, graphs[-1], width)
        else:
            coarser, parent = coarsening.of_graph(backend, graphs[-1], 10 * columns)
        is_linked = int(backend.xp.count_nonzero(coarser.degree))  # Waits for the device.
        if is_linked < 2 * columns or coarser.size == graphs[-1].size:
            break
        graphs, parents = [*graphs, coarser], [*parents, parent]
    if effort.solver == "lanczos" or graphs[-1].size > _LARGEST_TOP:
        return _by_lanczos(backend, graph, count, effort)
    return _Multilevel(backend, graphs, parents).solve(count, columns, effort)


def on_host(backend: Backend, graph: Graph) -> Any:
    """Return the links as a SciPy matrix, upper triangle only."""
    from scipy.sparse import csr_array

    own = backend.xp.arange(graph.size, dtype=np.int32)
    a, b, weight = map(backend.to_host, graph.links_between(backend, own))  # Waits for the device.
    return csr_array((weight.astype(np.float64), (a, b)), shape=(graph.size,) * 2)


class _Pieces:
    """A graph's connected pieces, whose constant vectors are kept out of every solution."""

    def __init__(self, backend: Backend, ids: Array, count: int, mass: Array) -> None:
        self.backend, self.ids, self.count, self.mass = backend, ids, count, mass
        self.rank = ids.size - count
        self._totals = backend.xp.maximum(tables.sums(backend, ids, count, mass), 1e-300)[:, None]

    @classmethod
    def of(cls, backend: Backend, links: Any, mass: Array) -> "_Pieces":
        from scipy.sparse.csgraph import connected_components

        count, ids = connected_components(links, directed=False)
        return cls(backend, backend.xp.asarray(ids, np.int32), count, mass)

    def remove_from(self, block: Array, spare: Array | None = None) -> Array:
        weighed = self.backend.xp.multiply(block, self.mass[:, None], out=spare)
        means = tables.sums(self.backend, self.ids, self.count, weighed) / self._totals
        block -= tables.paint(self.backend, self.ids, means.astype(block.dtype), 0, out=weighed)
        return block

    def lanczos(
        self, apply: Any, count: int, is_close: Any, most: int, effort: Effort
    ) -> Eigenpairs:
        """Run Lanczos on ``apply(y)``, symmetrised by the root of the mass."""
        xp = self.backend.xp
        root = xp.sqrt(self.mass.astype(np.float64))
        inverse_root = (root > 0) / xp.maximum(root, 1e-150)
        if (count := min(count, self.rank)) == 0:
            return Eigenpairs(np.zeros(0), xp.zeros((root.size, 0), np.float32), True)
        values, vectors, converged = lanczos.largest(
            self.backend,
            lambda z: apply(z * inverse_root) * root,
            lambda z: self.remove_from((z * inverse_root)[:, None])[:, 0] * root,
            *((root.size, self.rank), count, is_close, most, effort.rng),
        )
        return Eigenpairs(values, (vectors * inverse_root[:, None]).astype(np.float32), converged)


def _by_lanczos(backend: Backend, graph: Graph, count: int, effort: Effort) -> Eigenpairs:
    mass = backend.xp.maximum(graph.mass, 1e-37)
    values, vectors, converged = _Pieces.of(backend, on_host(backend, graph), graph.mass).lanczos(
        lambda y: graph.flow(backend, y) / mass,
        count,
        lambda values, errors: errors <= effort.tol * abs(values) + 1e-14,
        effort.max_iter * _PRODUCTS_PER_STEP,
        effort,
    )
    return Eigenpairs(-values, vectors, converged)


class _Multilevel:
    """Solve the top level, then improve the answer on each finer one by LOBPCG.

    Its preconditioner is a multigrid cycle over the same levels.
    """

    def __init__(self, backend: Backend, graphs: list[Graph], parents: list[Array]) -> None:
        self.backend, self.graphs, self.parents = backend, graphs, parents
        links, mass = on_host(backend, graphs[-1]), backend.to_host(graphs[-1].mass)
        self.pieces = [_Pieces.of(backend, links, graphs[-1].mass)]
        for graph, parent in zip(graphs[-2::-1], parents[::-1], strict=True):
            ids = tables.paint(backend, parent, self.pieces[0].ids)
            self.pieces.insert(0, _Pieces(backend, ids, self.pieces[0].count, graph.mass))
        self.inverse = backend.xp.asarray(
            _grounded_inverse(links, backend.to_host(self.pieces[-1].ids), mass)
        )

    def solve(self, count: int, columns: int, effort: Effort) -> Eigenpairs:
        top, pieces = self.graphs[-1], self.pieces[-1]
        values, x, converged = pieces.lanczos(  # The inverse's largest are the wanted ones.
            lambda y: self.inverse @ (y * top.mass),
            columns if self.parents else count,
            lambda values, errors: errors <= (0.05 if self.parents else 1e-7) * values,
            100 * columns,
            effort,
        )
        found = Eigenpairs(1 / values, x, converged)
        for level in reversed(range(len(self.parents))):
            # The finest level keeps few spares, because its blocks are most of the memory.
            kept, steps = (columns, _STEPS_ON_THE_WAY) if level else (count + 1, effort.max_iter)
            start = self._carry_down(level, found.vectors, kept)
            del found
            found = self._improve(
                level, *start, count, steps, np.inf if effort.is_rough else effort.tol
            )
        return Eigenpairs(found.values[:count], found.vectors[:, :count], found.converged)

    def _carry_down(
        self, level: int, coarse: Array, columns: int
    ) -> tuple[Array, list[Array], Array]:
        """Return the best values, vectors and Gram matrices that the coarser vectors give.

        The vectors are in a list, which `_improve` empties so that they can be freed.
        """
        backend, graph = self.backend, self.graphs[level]
        x = tables.paint(backend, self.parents[level], coarse, 0)
        spare = backend.xp.empty_like(x)
        for _ in range(2):
            x, spare = self._smooth(graph, x, None, spare)
        self.pieces[level].remove_from(x, spare)
        grams = blocks.products(backend, x, x, graph.relax(backend, x, out=spare), graph.mass)
        del spare
        values, recipe = _rayleigh_ritz(grams, columns)
        return values, [blocks.mix(backend, x, recipe, None, None)], recipe.T @ grams @ recipe

    def _improve(
        self,
        level: int,
        values: Array,
        first: list[Array],
        grams: Array,
        count: int,
        steps: int,
        tol: float,
    ) -> Eigenpairs:
        """Search along the preconditioned residuals and the last move, until the values settle."""
        backend, graph, columns, known = (
            self.backend,
            self.graphs[level],
            len(values),
            [first.pop()],
        )
        for _ in range(steps):
            spare = graph.relax(backend, known[0], shifts=values)
            new = self.pieces[level].remove_from(self._cycle(level, spare), spare)
            flows, known = graph.relax(backend, new, out=spare), [*known, new]
            edge = np.concatenate(
                [blocks.products(backend, a, new, flows, graph.mass) for a in known], axis=1
            )
            grams = np.block([[grams, edge[:, :-columns]], [edge.transpose(0, 2, 1)]])
            before, (values, recipe) = values, _rayleigh_ritz(grams, columns)
            parts, move = np.split(recipe, len(known)), None
            for block, part in zip(known[1:], parts[1:], strict=True):
                move = blocks.mix(backend, block, part, move, spare)
            known = [blocks.mix(backend, known[0], parts[0], move, new), spare]
            del block
            both = np.hstack([recipe, np.vstack([0 * parts[0], *parts[1:]])])
            grams = both.T @ grams @ both
            if (before - values <= tol * values)[:count].all():
                return Eigenpairs(values, known[0], True)
        return Eigenpairs(values, known[0], False)

    def _smooth(
        self, graph: Graph, x: Array | None, sources: Array | None, spare: Array | None
    ) -> tuple[Array, Array]:
        """Take two Jacobi steps. Return `x`, or its first value, and the spare block."""
        spare = graph.relax(self.backend, x, sources, damping=_DAMPINGS[0], out=spare)
        return graph.relax(self.backend, spare, sources, damping=_DAMPINGS[1], out=x), spare

    def _cycle(self, level: int, sources: Array) -> Array:
        """Return a rough solution of ``L x = sources``."""
        backend, graph = self.backend, self.graphs[level]
        if level == len(self.parents):
            return (self.inverse @ sources).astype(np.float32)
        parent, coarser = self.parents[level], self.graphs[level + 1]
        x, spare = self._smooth(graph, None, sources, None)
        coarse = tables.sums(
            backend, parent, coarser.size, graph.relax(backend, x, sources, out=spare)
        )
        del spare
        coarse = coarse.astype(np.float32)
        move = self._cycle(level + 1, coarse)
        if level + 1 < len(self.parents):  # A second visit keeps the rate from falling with depth.
            move += self._cycle(level + 1, coarser.relax(backend, move, coarse, out=coarse))
        move *= _OVERCORRECTION
        del coarse
        x += (spare := tables.paint(backend, parent, move, 0))
        return self._smooth(graph, x, sources, spare)[0]


def _grounded_inverse(links: Any, pieces: Array, mass: Array) -> Array:
    """Invert the Laplacian with each piece's heaviest node held at zero."""
    weights = (links + links.T).toarray()
    order = np.argsort(-mass, kind="stable")
    free = np.delete(np.arange(len(mass)), order[np.unique(pieces[order], return_index=True)[1]])
    inverse, entries = np.zeros_like(weights), np.ix_(free, free)
    inverse[entries] = np.linalg.inv(
        (np.diag(weights.sum(axis=1) * (1 + 1e-14)) - weights)[entries]
    )
    return inverse


def _rayleigh_ritz(grams: Array, count: int) -> tuple[Array, Array]:
    """Return the best `count` values and mixes, ignoring directions lost in float32 rounding."""
    energy, overlap = grams
    scale = 1 / np.sqrt(np.maximum(overlap.diagonal(), 1e-300))
    spreads, axes = np.linalg.eigh(overlap * np.outer(scale, scale))
    kept = max(int((spreads > 1e-5).sum()), count)
    whiten = scale[:, None] * axes[:, -kept:] / np.sqrt(np.maximum(spreads[-kept:], 1e-12))
    values, mixes = np.linalg.eigh(whiten.T @ energy @ whiten)
    return values[:count], whiten @ mixes[:, :count]
