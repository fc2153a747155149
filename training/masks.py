"""Fit the network of `matting.refine`: ``python -m training --only masks``."""

from functools import partial

import gpuseg
from datasets.made_up import composites, rough_masks, subjects
from training import matting_fit

KINDS = {
    composites.as_shot: 0.28,
    composites.sharp_composite: 0.2,
    composites.cut_photograph: 0.12,
    composites.drawing: 0.04,
    subjects.product: 0.2,
    subjects.tresses: 0.06,
    subjects.veiled: 0.04,
    subjects.whiskered: 0.06,
}


def case(rng, name):
    picture, _, truth = rng.choice(list(KINDS), p=list(KINDS.values()))(rng, name)
    return partial(gpuseg.matting.refine, picture, rough_masks.some_mask(rng, truth)), truth


RECIPE = matting_fit.Recipe(
    "mask",
    case,
    passes=[(100, 1000), (300, 3000), (500, 7000)],
    resumed_passes=[(500, 7000)],
)
train = partial(matting_fit.train, RECIPE)
