"""Scores of found objects against true ones."""

from typing import Annotated, NamedTuple

import numpy as np

from gpuseg.backend import Device, HostArray, InputArray, device_context, with_fallback
from gpuseg.imaging.inputs.label_images import validate_labels
from gpuseg.metrics.matching import best_matching
from gpuseg.metrics.overlap import Overlap, Truths, contingency, each_truth
from gpuseg.parameters.declaration import Bounds, validated

_BACKGROUND = 1  # In an `Overlap`, where 0 is what is left out.
_IOU_STEPS = 1 << 24  # The matching weighs pairs in whole numbers.


class ObjectScores(NamedTuple):
    """Each is from 0 to 1. With no match all are 0, or 1 if neither side has an object."""

    precision: float
    """The share of the found objects that are matched."""
    recall: float
    """The share of the true objects that are matched."""
    f1: float
    """Their harmonic mean."""
    mean_iou: float
    """The matched pairs' mean intersection over union."""


@validated
@with_fallback
def object_scores(
    labels: InputArray,
    truth: Truths,
    *,
    iou_threshold: Annotated[float, Bounds(0, 0.999)] = 0.5,
    mask: InputArray | None = None,
    device: Device = None,
) -> ObjectScores:
    """Match found objects to true ones, one to one, and score the matches.

    Parameters
    ----------
    labels : array
        Whole numbers, of any shape. Each positive one is an object. The rest, and masked ones, are
        the background.
    truth : array or sequence of arrays
        The same, but negative and masked pixels are unlabelled, and are left out. An unmatched
        object that lies mostly on them is not counted. The objects of several truths are pooled.
    iou_threshold : float
        A pair's intersection over union must be over this. Below 0.5 an object can have several
        partners, and the matching has the most pairs, then the greatest total IoU.
    mask : array, shaped as `labels`, optional
        False where pixels are unlabelled.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    ObjectScores
        A named tuple of `precision`, `recall`, `f1` and `mean_iou`.

    Examples
    --------
    >>> from gpuseg import metrics
    >>> metrics.object_scores([1, 1, 1, 0, 0, 0], [4, 4, 4, 4, 0, 7])
    ObjectScores(precision=1.0, recall=0.5, f1=0.6666666666666666, mean_iou=0.75)
    """
    tallies = []
    with device_context(labels, device) as context:
        ours, our_labels = validate_labels(context, labels, 1)
        ours = ours + 1
        for each in each_truth(truth, ours.shape):
            theirs, their_labels = validate_labels(context, each, 0, mask, name="truth")
            count = max(our_labels.size + 1, their_labels.size)
            table = contingency(context.backend, ours, theirs, count)
            if context.backend.to_host(their_labels[:1]).any():  # Label 0 has no place. This waits.
                table = Overlap(table.segment, table.truth + (table.truth > 0), table.size)
            tallies.append(_tally(table, iou_threshold))
    matched, total_iou, found, true = np.sum(tallies, axis=0).tolist()
    if not matched:
        return ObjectScores(*4 * [float(not found and not true)])
    f1 = 2 * matched / (found + true)
    return ObjectScores(matched / found, matched / true, f1, total_iou / matched)


def _tally(table: Overlap, threshold: float) -> tuple[int, float, int, int]:
    """Return the number of matches, their total IoU, and the numbers of found and true objects."""
    known = table.labelled()
    iou = known.iou
    is_object = (known.segment > _BACKGROUND) & (known.truth > _BACKGROUND)
    pairs: HostArray = np.flatnonzero(is_object & (iou > threshold))
    if threshold < 0.5 and len(pairs):
        weights = ((len(pairs) + iou[pairs]) * _IOU_STEPS).astype(np.int64)
        pairs = pairs[best_matching(known.segment[pairs], known.truth[pairs], weights)]
    areas = known.segment_areas
    is_counted = (areas > 0) & (2 * areas >= table.segment_areas[: len(areas)])
    is_counted[known.segment[pairs]] = True
    found, true = (np.count_nonzero(n[_BACKGROUND + 1 :]) for n in (is_counted, known.truth_areas))
    return len(pairs), iou[pairs].sum(), int(found), int(true)
