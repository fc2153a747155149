"""Fitting the network that tells a merger's backdrop from its objects."""

from collections.abc import Iterable

import numpy as np

from gpuseg.algorithms.objects.with_merger import region_terms, term_names
from gpuseg.backend import HostArray
from gpuseg.fitting import network
from gpuseg.fitting.examples import Examples, membership
from gpuseg.fitting.scores import Merged
from gpuseg.hierarchy.kernels.learned_cost import OFFSET, TERMS

_SCHEDULE = network.Schedule(steps=300, batch=256, rate=0.01, decay=0.5, jitter=0.4)


def fit_backdrop(
    pictures: Iterable[Merged], threshold: float, bands: int, rng: np.random.Generator
) -> HostArray:
    """Return the weights that give the log-odds that a region, cut at `threshold`, is backdrop."""
    examples = Examples.joined(_regions(each, threshold) for each in pictures)
    if not examples.target.any():
        return np.append(np.zeros(OFFSET), -1).astype(np.float32)
    names = term_names()
    # The chromas of other bands are each picture's own principal axes.
    unused = [i for i, name in enumerate(names) if ".lab_" in name and bands != 3]
    return network.fit(examples, _SCHEDULE, rng, [*unused, *range(len(names), TERMS)])


def _regions(merged: Merged, threshold: float) -> Examples:
    """Return the regions with a labelled pixel. The more they have, the more they weigh."""
    labelled, graph, groups, tree = merged
    _, roots = np.unique(tree.roots(tree.steps_for(threshold=threshold)), return_inverse=True)
    regions = graph.contracted(roots.astype(np.int32), roots.max() + 1)
    overlaps = membership(roots[groups]) @ labelled.overlaps[0]
    known, on_backdrop = overlaps.sum(axis=1), overlaps[:, [0]].sum(axis=1)
    target, weight = np.array([2 * on_backdrop > known, known / np.sqrt(regions.areas)], np.float32)
    unread = np.zeros((2, len(known)), bool)
    found = Examples(region_terms(regions, labelled.scale.unit), target, weight, *unread)
    return found.where(known > 0)
