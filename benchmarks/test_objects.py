"""`objects` with no options, beside the usual recipe, which is told the size and the polarity."""

from functools import partial

import numpy as np
import pytest
from skimage import filters

import gpuseg
from benchmarks.measuring import peak_bytes
from datasets import counting

PLAIN = 1, 1
THRESHOLDS = filters.threshold_otsu, partial(filters.threshold_li, tolerance=0.01)


def f1(labels, truth):
    return gpuseg.metrics.object_scores(labels, truth).f1


@pytest.mark.parametrize(
    ("kind", "spacing", "least"),
    [("bowl_grey", PLAIN, 0.87), ("bowl_stained", PLAIN, 0.79), ("volume", (2.24, 1, 1), 0.88)],
)
def test_scores(report, kind, spacing, least):
    options = {} if spacing is PLAIN else {"spacing": spacing, "channel_axis": None}
    scores = []
    for image, truth in counting.held_out(kind):
        usual = partial(counting.usual_recipe, image, counting.diameter(truth, spacing), spacing)
        found = gpuseg.objects(image, **options), *map(usual, THRESHOLDS)
        scores.append([f1(labels, truth) for labels in found])
    ours, *theirs = np.mean(scores, axis=0)
    report(f"objects, {kind}, F1", ours, f">= {least}", f"the usual recipe: {max(theirs):.3f}")


@pytest.mark.parametrize("shape", [(1000, 1000), (3000, 4000)])
@pytest.mark.parametrize(("kind", "number"), [("bowl_grey", 0), ("bowl_stained", 9)])
def test_speed(race, report, kind, number, shape):
    image, truth = counting.held_out(kind)[number]
    more = [(0, n) for n in np.subtract(shape, truth.shape)]
    large = np.pad(image, more + [(0, 0)] * (image.ndim - 2), "symmetric")
    name, ours = f"objects, {kind}, {np.prod(shape) // 10**6} MP", partial(gpuseg.objects, large)
    usual = partial(counting.usual_recipe, large, counting.diameter(truth, PLAIN), PLAIN)
    found = race(f"{name}, against the usual recipe", ours, usual, ">= 2")
    own, other = (f1(labels[: len(truth), : truth.shape[1]], truth) for labels in found)
    assert own > other - 0.05
    report(f"{name}, bytes per pixel", peak_bytes(ours) / np.prod(shape), "<= 100")
