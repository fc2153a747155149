"""Boruvka's rounds on CUDA, over all the edges at once. Node 0 is the source of the flood."""

import numpy as np

from gpuseg.algorithms.watershed.kernels.edges import WeightedGrid
from gpuseg.backend import Backend, CudaFile
from gpuseg.segments import boruvka

_cuda = CudaFile(__file__, boruvka.CONSTANTS)

_USUAL_ROUNDS = 6  # With a marker every few tens of pixels.


def flood(backend: Backend, graph: WeightedGrid) -> None:
    xp, grid, weights = backend.xp, graph.grid, graph.weights
    rows = len(weights) + (graph.is_seed is None)
    edges = xp.empty((rows * grid.size, boruvka.EDGE_WORDS), np.int32)
    counts, hooks = xp.empty(boruvka.COUNTS, np.int32), boruvka.Hooks.empty(backend, 1 + grid.size)
    backend.launch(
        _cuda["list_edges"],
        grid.size,
        weights=weights,
        steps=backend.constant(grid.steps),
        directions=len(grid.offsets),
        is_seed=graph.is_seed,
        levels=graph.levels,
        list=edges,
        counts=counts,
        **hooks._asdict(),
    )
    boruvka.hook_all(
        backend, boruvka.EdgeList(edges, len(edges), counts, None), hooks, _USUAL_ROUNDS
    )
    backend.launch(
        _cuda["read_levels"],
        grid.size,
        **hooks._asdict(),
        is_seed=graph.is_seed,
        levels=graph.levels,
    )
