"""The methods as modules over NCHW batches, with pooling over regions and their graphs.

A module takes the arguments of its function, and its result equals that function's on each image.
It has no parameters, and no gradient flows through it.
"""

from gpuseg.torch.graphs import RegionGraph, region_graph
from gpuseg.torch.modules import (
    BayesianMatting,
    DensityPeaks,
    Felzenszwalb,
    FuzzyCMeans,
    NormalizedCut,
    Slic,
    Watershed,
    modules_for_other_methods,
)
from gpuseg.torch.pooling import pool, unpool
from gpuseg.torch.results import FuzzyBatch, MatteBatch

__all__ = [
    "BayesianMatting",
    "DensityPeaks",
    "Felzenszwalb",
    "FuzzyBatch",
    "FuzzyCMeans",
    "MatteBatch",
    "NormalizedCut",
    "RegionGraph",
    "Slic",
    "Watershed",
    "pool",
    "region_graph",
    "unpool",
]

for _module in modules_for_other_methods():
    globals()[_module.__name__] = _module
    __all__ += [_module.__name__]
