"""scikit-learn estimators for tables of points. Labels count from 0."""

from gpuseg.cluster.density_peaks import DensityPeaks
from gpuseg.cluster.fuzzy_cmeans import FuzzyCMeans

__all__ = ["DensityPeaks", "FuzzyCMeans"]
