"""Scores of a partition against one or several ground truths."""

from statistics import fmean
from typing import Annotated, NamedTuple

import numpy as np

from gpuseg.backend import Device, InputArray
from gpuseg.metrics.matching import best_matching
from gpuseg.metrics.overlap import Overlap, Truths, overlaps
from gpuseg.parameters.declaration import Bounds, validated


class _PairCounts(NamedTuple):
    """Pairs of pixels: those that share a region in both, in each, and all."""

    both: int
    segments: int
    truth: int
    total: int


def _pair_counts(overlap: Overlap) -> _PairCounts:
    groups = overlap.size, overlap.segment_areas, overlap.truth_areas, np.array([overlap.total])
    return _PairCounts(*(int((sizes * (sizes - 1) // 2).sum()) for sizes in groups))


def probabilistic_rand_index(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return the share of pixel pairs that `labels` joins or separates as a truth does.

    Parameters
    ----------
    labels : array
        Whole numbers, of any shape. Negative and masked ones are left out, and 0 is a region.
    truths : array or sequence of arrays
        One ground truth of that shape, a list of them, or a stack along a new first axis. What one
        leaves out is still scored in the others.
    mask : array, shaped as `labels`, optional
        False where pixels are left out.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1. 1 is perfect.

    Examples
    --------
    >>> from gpuseg import metrics
    >>> metrics.probabilistic_rand_index([1, 1, 2, 2], [[5, 5, 0, 0], [5, 5, 5, 0]])
    0.75
    """
    counts = map(_pair_counts, overlaps(labels, truths, mask, device))
    return fmean(1 - (c.segments + c.truth - 2 * c.both) / max(c.total, 1) for c in counts)


def rand_index(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return the Rand index, which is `probabilistic_rand_index` for one truth.

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1. 1 is perfect.
    """
    return probabilistic_rand_index(labels, truths, mask=mask, device=device)


def adjusted_rand_index(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return the Rand index corrected for chance.

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        The mean over the truths: about 0 for random labels, and 1 for the truth.
    """

    def score(c: _PairCounts) -> float:
        chance = 2 * c.segments * c.truth
        most = (c.segments + c.truth) * c.total - chance
        return (2 * c.both * c.total - chance) / most if most else 1.0

    return fmean(score(_pair_counts(each)) for each in overlaps(labels, truths, mask, device))


def f_measure(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return the harmonic mean of precision and recall over the pairs that share a region.

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1. 1 is perfect.
    """
    counts = map(_pair_counts, overlaps(labels, truths, mask, device))
    return fmean(2 * c.both / (c.segments + c.truth) if c.segments + c.truth else 1 for c in counts)


def variation_of_information(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return H(labels | truth) + H(truth | labels).

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        The mean over the truths, in bits. 0 is perfect.
    """

    def score(overlap: Overlap) -> float:
        segment_ratio = overlap.segment_areas[overlap.segment] / overlap.size
        truth_ratio = overlap.truth_areas[overlap.truth] / overlap.size
        surprise = np.log2(segment_ratio * truth_ratio)
        return float((overlap.size * surprise).sum() / overlap.total)

    return fmean(map(score, overlaps(labels, truths, mask, device)))


def covering(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return each true region's best intersection over union with a segment, mean by area.

    This is BSDS500's covering of the ground truth.

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        From 0 to 1, with the regions of all truths pooled. 1 is perfect.
    """
    covered = total = 0.0
    for overlap in overlaps(labels, truths, mask, device):
        truth_areas = overlap.truth_areas
        best = np.zeros(truth_areas.size)
        np.maximum.at(best, overlap.truth, overlap.iou)
        covered += float((best * truth_areas).sum())
        total += overlap.total
    return covered / total


@validated
def undersegmentation_error(
    labels: InputArray,
    truths: Truths,
    *,
    tolerance: Annotated[float, Bounds(0, 1)] = 0.05,
    mask: InputArray | None = None,
    device: Device = None,
) -> float:
    """Return how far segments leak across true boundaries.

    A segment's area is added once for each true region beyond the first that holds a part of it,
    and the sum is divided by the image's area. Small segments score well.

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    tolerance : float
        A true region must hold more than this share of a segment.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        The mean over the truths. 0 is perfect.
    """

    def score(overlap: Overlap) -> float:
        areas = overlap.segment_areas
        holders = np.bincount(overlap.segment, overlap.size > tolerance * areas[overlap.segment])
        return float((np.maximum(holders - 1, 0) * areas).sum() / overlap.total)

    return fmean(map(score, overlaps(labels, truths, mask, device)))


def segmentation_accuracy(
    labels: InputArray, truths: Truths, *, mask: InputArray | None = None, device: Device = None
) -> float:
    """Return the share of pixels that are right under the best one-to-one matching of labels.

    Parameters
    ----------
    labels, truths : array
        As in `probabilistic_rand_index`.
    mask, device : optional
        As in `probabilistic_rand_index`.

    Returns
    -------
    float
        The mean over the truths, from 0 to 1. 1 is perfect.
    """

    def score(overlap: Overlap) -> float:
        pairs = best_matching(overlap.segment, overlap.truth, overlap.size)
        return int(overlap.size[pairs].sum()) / overlap.total

    return fmean(map(score, overlaps(labels, truths, mask, device)))
