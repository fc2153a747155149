"""How well a merge cost parts labelled pictures, at each of several thresholds."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from gpuseg.backend import HostArray
from gpuseg.fitting.examples import LabelledGraph, after_rounds, membership
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.merge_tree import MergeTree
from gpuseg.metrics.overlap import Overlap

THRESHOLDS = np.linspace(-2, 2, 17)
AT_ZERO = len(THRESHOLDS) // 2

_ON_BACKDROP = 0.1  # What a false region counts for there. Few truths outline every object.
_MARGIN = 0.5  # Below the least threshold, for the rounds.


class Merged(NamedTuple):
    """A labelled picture's merges, up to the last of the `THRESHOLDS`."""

    labelled: LabelledGraph
    graph: FeatureGraph  # What the rounds leave.
    groups: HostArray  # Each superpixel's node in it.
    tree: MergeTree

    @classmethod
    def from_weights(cls, labelled: LabelledGraph, weights: HostArray) -> Self:
        limits = labelled.scale.early_rounds._replace(max_cost=THRESHOLDS[0] - _MARGIN)
        graph, groups = labelled.graph, np.arange(len(labelled.near))
        if not graph.has_tokens:  # Or the rounds are over.
            graph, groups = after_rounds(graph, weights, limits)
        return cls(labelled, graph, groups, graph.merge_tree(weights, limits.unit, THRESHOLDS[-1]))


def tallies(merged: Merged, half: int) -> HostArray:
    """Return (thresholds, 2) terms of `panoptic_quality`, for one `half` of the picture."""
    labelled, _, groups, tree = merged
    is_scored = (2 * labelled.second_half > labelled.graph.areas) == half
    members = csr_array(membership(groups) * is_scored)
    table, areas = members @ labelled.overlaps[0], members @ labelled.graph.areas
    cuts = (membership(tree.roots(tree.steps_for(threshold=each))) for each in THRESHOLDS)
    return np.array([_tally(cut @ table, cut @ areas) for cut in cuts])


def best_tally(labelled: LabelledGraph) -> HostArray:
    """As `tallies`, if each superpixel went to the true region that holds most of it."""
    members = membership(labelled.overlaps[0].argmax(axis=1))
    table = members @ labelled.overlaps[0]
    return np.array(_tally(table, table.sum(axis=1)))


def panoptic_quality(parts: Sequence[HostArray]) -> HostArray:
    """Return Kirillov et al.'s score at each threshold: the F1 of objects times their mean IoU."""
    matched, wanted = sum(parts, np.zeros((len(THRESHOLDS), 2))).T
    return np.asarray(matched / np.maximum(wanted, 1e-9))


def _tally(overlaps: csr_array, areas: HostArray) -> tuple[float, float]:
    """Return the matches' total IoU, and the mean of the numbers of regions and of objects."""
    ours, theirs, table = overlaps.sum(axis=1), overlaps.sum(axis=0), overlaps.tocoo()
    iou = Overlap(table.row, table.col, table.data).iou
    is_match = (iou > 0.5) & (table.col > 0)
    on_backdrop = np.bincount(table.row, table.data * (table.col == 0), len(ours))
    counts = np.where(2 * on_backdrop > ours, _ON_BACKDROP, 1) * (2 * ours > areas)
    counts[table.row[is_match]] = 1
    return iou[is_match].sum(), (counts.sum() + np.count_nonzero(theirs[1:])) / 2
