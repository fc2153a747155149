"""The five methods as ``nn.Module``s over NCHW batches, and differentiable pooling over regions.

A module takes the arguments of its function, and its result equals that function's on each image.
It has no parameters, and no gradient flows through it.
"""

from gpuseg.torch.modules import (
    BayesianMatting,
    DensityPeaks,
    Felzenszwalb,
    FuzzyBatch,
    FuzzyCMeans,
    MatteBatch,
    NormalizedCut,
)
from gpuseg.torch.pooling import pool, unpool

__all__ = [
    "BayesianMatting",
    "DensityPeaks",
    "Felzenszwalb",
    "FuzzyBatch",
    "FuzzyCMeans",
    "MatteBatch",
    "NormalizedCut",
    "pool",
    "unpool",
]
