"""The smallest non-zero eigenpairs of ``(D - W) y = lambda D y``.

The paper's solver is Lanczos. Ours is multilevel: coarsen the graph, solve the coarsest level on
the host, and improve the answer on each finer one by LOBPCG with a multigrid preconditioner.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpuseg.algorithms.ncut import coarsening, host_solvers
from gpuseg.algorithms.ncut.graphs import Graph
from gpuseg.algorithms.ncut.host_solvers import HostGraph
from gpuseg.algorithms.ncut.lanczos import HostEigenpairs
from gpuseg.algorithms.ncut.lobpcg import Eigenpairs, Lobpcg
from gpuseg.algorithms.ncut.multigrid import Multigrid, NullSpaceProjector
from gpuseg.backend import Backend, DeviceArray, HostArray, segment_ops

Solver: TypeAlias = Literal["multilevel", "lanczos"]

DEFAULT_TOL = 0.005

# The coarsest level's Laplacian is inverted as a dense matrix, in time that is cubic in its size.
_COARSEST_SIZE = 250
_MAX_COARSEST_SIZE = 3000  # A graph that will not coarsen this far goes to Lanczos.
_NODES_PER_VECTOR = 10  # Coarsening stops here.
_MIN_LINKED_PER_VECTOR = 2  # A level on which fewer nodes have links is not used.
# More vectors are carried than are wanted, because coarse levels can rank the modes differently.
_GUARD_VECTORS = 8
_FINEST_GUARD_VECTORS = 1  # The finest level's blocks are most of the memory.
_COARSE_STEPS = 3  # Of LOBPCG, on each level but the finest.
_PRODUCTS_PER_STEP = 400  # What `max_iter` counts, for Lanczos.
_MIN_MASS = 1e-37  # A normal float32.


@dataclass(frozen=True)
class SolverOptions:
    solver: Solver
    tol: float | None  # The relative error allowed in each eigenvalue, if the caller gave one.
    max_iter: int
    rng: np.random.Generator

    @property
    def tolerance(self) -> float:
        return DEFAULT_TOL if self.tol is None else self.tol


class _Levels(NamedTuple):
    graphs: list[Graph]  # The finest first.
    parents: list[DeviceArray]
    coarsest: HostGraph


def smallest(backend: Backend, graph: Graph, count: int, options: SolverOptions) -> Eigenpairs:
    """Return `count` eigenpairs, or all if there are fewer.

    Each connected component has one zero eigenvalue, which is left out. Vectors are float32, with
    ``sum(mass * y ** 2) == 1``.
    """
    if options.solver == "lanczos":
        return _by_lanczos(backend, HostGraph.from_graph(backend, graph), count, options)
    columns = count + _GUARD_VECTORS
    levels = _coarsened(backend, graph, columns)
    coarsest = levels.coarsest
    if coarsest.size > _MAX_COARSEST_SIZE:
        whole = HostGraph.from_graph(backend, graph) if levels.parents else coarsest
        return _by_lanczos(backend, whole, count, options)
    if not levels.parents:
        return _uploaded(backend, coarsest.solve_directly(coarsest.grounded_inverse(), count))
    return _multilevel(backend, levels, count, columns, options)


def smallest_of_dense(
    backend: Backend, W: HostArray, count: int, options: SolverOptions
) -> Eigenpairs | None:
    """As `smallest`, by a short cut that suits most graphs of tokens. None if it does not suit."""
    if options.solver == "lanczos":
        return None
    found = host_solvers.solve_dense(W, count, options.tolerance, options.rng)
    return None if found is None else _uploaded(backend, found)


def warn_unless(converged: bool) -> None:
    if not converged:
        message = "the eigenvectors had not converged; raise max_iter, or use solver='multilevel'"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def _by_lanczos(
    backend: Backend, graph: HostGraph, count: int, options: SolverOptions
) -> Eigenpairs:
    max_products = options.max_iter * _PRODUCTS_PER_STEP
    found = graph.solve_by_lanczos(count, options.tolerance, max_products, options.rng)
    return _uploaded(backend, found)


def _coarsened(backend: Backend, graph: Graph, columns: int) -> _Levels:
    """Coarsen for as long as the coarsest level can still hold `columns` vectors."""
    graphs = [graph]
    parents = []
    min_size = _NODES_PER_VECTOR * columns
    while graphs[-1].size > max(_COARSEST_SIZE, min_size):
        coarser, parent = coarsening.coarsen(backend, graphs[-1], min_size)
        if coarser.size in (0, graphs[-1].size):
            break
        graphs.append(coarser)
        parents.append(parent)
    coarsest = HostGraph.from_graph(backend, graphs[-1])
    while parents and coarsest.linked_count < _MIN_LINKED_PER_VECTOR * columns:
        graphs.pop()
        parents.pop()
        coarsest = HostGraph.from_graph(backend, graphs[-1])
    return _Levels(graphs, parents, coarsest)


def _multilevel(
    backend: Backend, levels: _Levels, count: int, columns: int, options: SolverOptions
) -> Eigenpairs:
    upload = backend.xp.asarray
    graphs, parents, coarsest = levels
    inverse = coarsest.grounded_inverse()
    found = _uploaded(backend, coarsest.solve_directly(inverse, columns))
    multigrid = Multigrid(backend, graphs, parents, upload(np.ascontiguousarray(inverse)))
    components = upload(coarsest.components.astype(np.int32))
    totals = np.bincount(coarsest.components, coarsest.mass)
    component_masses = upload(totals.astype(np.float32).clip(_MIN_MASS))

    tol = options.tolerance
    for level in reversed(range(len(parents))):
        graph = graphs[level]
        components = segment_ops.gather(backend, parents[level], components)
        null_space = NullSpaceProjector(backend, components, component_masses, graph.mass)
        kept = columns if level else count + _FINEST_GUARD_VECTORS
        lobpcg = Lobpcg(backend, graph, multigrid.prolong(level, null_space, found.vectors), kept)
        del found  # Frees the coarser vectors.
        steps = _COARSE_STEPS if level else options.max_iter
        found = lobpcg.solve(partial(multigrid.precondition, level, null_space), count, steps, tol)
    return Eigenpairs(found.values[:count], found.vectors[:, :count], found.converged)


def _uploaded(backend: Backend, found: HostEigenpairs) -> Eigenpairs:
    vectors = backend.xp.asarray(found.vectors.astype(np.float32, order="C"))
    return Eigenpairs(found.values, vectors, found.converged)
