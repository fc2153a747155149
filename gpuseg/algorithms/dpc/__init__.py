"""Density peaks, for point tables and for images."""

from gpuseg.algorithms.dpc.segment import density_peaks

__all__ = ["density_peaks"]
