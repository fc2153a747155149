"""Fuzzy c-means, RRFCM and their rivals."""

from gpuseg.algorithms.fuzzy.segment import FuzzySegmentation, fuzzy_cmeans

__all__ = ["FuzzySegmentation", "fuzzy_cmeans"]
