"""Fitting a guide: the correction that a network's features make to a merge cost."""

import numpy as np

from gpuseg.algorithms.dpc.algorithm import PixelPeaks
from gpuseg.backend import HostArray
from gpuseg.fitting import network
from gpuseg.fitting.examples import SPECTRAL_TERMS, Examples, LabelledGraph
from gpuseg.hierarchy.kernels import guide_cost, learned_cost

# Ncut's terms reach it through the plain cost, so one guide serves both methods.
_UNUSED = [at for at in SPECTRAL_TERMS if not guide_cost.SMALLER <= at < learned_cost.SMALLER]


def examples(
    graph: LabelledGraph,
    plain: HostArray,
    guide: HostArray,
    pairs: int,
    min_area: float,
    rng: np.random.Generator,
) -> Examples:
    """As `LabelledGraph.examples`, for a graph with tokens."""
    both = np.concatenate([plain, guide])
    return graph.examples(PixelPeaks(), (both, both), pairs, min_area, rng)


def fit(
    found: Examples,
    schedule: network.Schedule,
    rng: np.random.Generator,
    start: HostArray | None = None,
) -> HostArray:
    return network.fit(found, schedule, rng, _UNUSED, start, prior=guide_cost.PLAIN_COST)
