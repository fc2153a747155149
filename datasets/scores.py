"""How results on whole sets are scored."""

import numpy as np
from scipy import sparse

from gpuseg import metrics

_MEASURES = metrics.covering, metrics.probabilistic_rand_index, metrics.variation_of_information


def official(pairs, device=None):
    """Return covering, PRI and VI of (labels, truths), averaged as BSDS500's benchmark does.

    Covering pools all annotations by area.
    """
    rows = np.array(
        [
            [
                len(truths) * labels.size,
                *(each(labels, truths, device=device) for each in _MEASURES),
            ]
            for labels, truths in pairs
        ]
    )
    return np.average(rows[:, 1], weights=rows[:, 0]), *rows[:, 2:].mean(axis=0)


def overlaps(labels, truth):
    return sparse.csr_array((np.ones(truth.size), (np.ravel(labels), truth.ravel().astype(int))))


def recall(pairs):
    """Return the share of objects that one region matches at IoU 0.5, and the regions for each."""
    matched = objects = regions = 0
    for labels, truth in pairs:
        count = np.count_nonzero(np.unique(truth))
        matched += round(count * metrics.object_scores(labels + 1, truth, device="cpu").recall)
        objects += count
        regions += len(np.unique(labels))
    return matched / objects, regions / objects
