"""Felzenszwalb and Huttenlocher's graph-based segmentation."""

from gpuseg.algorithms.felzenszwalb.segment import felzenszwalb

__all__ = ["felzenszwalb"]
