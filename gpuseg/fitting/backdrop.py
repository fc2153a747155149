"""Fitting the network that tells a merger's backdrop from its objects."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuseg.algorithms.objects.with_merger import region_terms, term_names
from gpuseg.backend import CpuBackend, HostArray
from gpuseg.fitting import network
from gpuseg.fitting.examples import Examples, LabelledGraph, after_rounds, membership
from gpuseg.hierarchy.fitted_cost import FittedCost
from gpuseg.hierarchy.kernels.learned_cost import OFFSET, TERMS

_THRESHOLDS = -0.5, 0, 0.5  # Other pictures will be merged less well, either way.
_SCHEDULE = network.Schedule(steps=400, batch=256, rate=0.01, decay=0.5, jitter=0.5)


def fit_backdrop(
    graphs: Sequence[LabelledGraph], cost: FittedCost, rng: np.random.Generator
) -> HostArray:
    """Return the weights that give the log-odds that a region of `cost` is backdrop."""
    with CpuBackend() as host:
        parts = host.map(lambda each: Examples.joined(_regions(each, cost.weights)), graphs)
    examples = Examples.joined(parts)
    if not examples.target.any():
        return np.append(np.zeros(OFFSET), -1).astype(np.float32)
    names = term_names()
    # The chromas of other bands are each picture's own principal axes.
    unused = [i for i, name in enumerate(names) if ".lab_" in name and cost.bands != 3]
    return network.fit(examples, _SCHEDULE, rng, [*unused, *range(len(names), TERMS)])


def _regions(labelled: LabelledGraph, weights: HostArray) -> Iterator[Examples]:
    """Yield the regions that are mostly labelled, at each of a few cuts."""
    unit = labelled.scale.unit
    limits = labelled.scale.early_rounds._replace(max_cost=_THRESHOLDS[0])
    graph, groups = after_rounds(labelled.graph, weights, limits)
    tree = graph.merge_tree(weights, unit, _THRESHOLDS[-1])
    for threshold in _THRESHOLDS:
        _, roots = np.unique(tree.roots(tree.steps_for(threshold=threshold)), return_inverse=True)
        regions = graph.contracted(roots.astype(np.int32), roots.max() + 1)
        overlaps = membership(roots[groups]) @ labelled.overlaps[0]
        known, on_backdrop = overlaps.sum(axis=1), overlaps[:, [0]].sum(axis=1)
        target, weight = np.float32(2 * on_backdrop > known), np.float32(np.sqrt(known / unit))
        unread = np.zeros((2, len(known)), bool)
        found = Examples(region_terms(regions, unit), target, weight, *unread)
        yield found.where(2 * known > regions.areas)
