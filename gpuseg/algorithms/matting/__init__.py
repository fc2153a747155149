"""Bayesian matting, coarse to fine."""

from gpuseg.algorithms.matting.matte import Matte, bayesian_matting

__all__ = ["Matte", "bayesian_matting"]
