"""Normalized Cuts."""

from gpuseg.algorithms.ncut.segment import normalized_cut

__all__ = ["normalized_cut"]
