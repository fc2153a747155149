"""The parts of Normalized Cuts: eigenvectors, the merge tree, and cuts of your own graphs."""

from gpuseg.algorithms.ncut.api import hierarchy
from gpuseg.algorithms.ncut.spectral_api import (
    Spectrum,
    affinity_matrix,
    cut_graph,
    eigenvectors,
    graph_eigenvectors,
)
from gpuseg.algorithms.ncut.token_graphs import cosine_affinity
from gpuseg.hierarchy.api import Hierarchy

__all__ = [
    "Hierarchy",
    "Spectrum",
    "affinity_matrix",
    "cosine_affinity",
    "cut_graph",
    "eigenvectors",
    "graph_eigenvectors",
    "hierarchy",
]
