"""The parts of Normalized Cuts: eigenvectors, the merge tree, and cuts of your own graphs."""

from gpuseg.algorithms.ncut.matrices import cut_graph
from gpuseg.algorithms.ncut.segment import Hierarchy, hierarchy
from gpuseg.algorithms.ncut.vectors import Spectrum, affinity_matrix, eigenvectors

__all__ = ["Hierarchy", "Spectrum", "affinity_matrix", "cut_graph", "eigenvectors", "hierarchy"]
