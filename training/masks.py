"""Fit the network of `matting.refine`: ``python -m training --only masks``."""

from functools import partial

import gpuseg
from datasets.made_up import composites, rough_masks, subjects
from training import matting_fit

KINDS = {
    composites.as_shot: 0.28,
    composites.sharp_composite: 0.26,
    composites.outlined_photograph: 0.06,
    composites.drawing: 0.03,
    subjects.product: 0.21,
    subjects.tresses: 0.07,
    subjects.veiled: 0.04,
    subjects.whiskered: 0.05,
}


def case(rng, name):
    make = rng.choice(list(KINDS), p=list(KINDS.values()))
    picture, _, truth = make(rng, name)
    is_exact = make is not composites.outlined_photograph
    mask = (rough_masks.some_mask if is_exact else rough_masks.predicted)(rng, truth)
    return partial(gpuseg.matting.refine, picture, mask), truth


RECIPE = matting_fit.Recipe(
    "mask",
    case,
    passes=[(80, 600), (200, 1500), (400, 4000), (560, 7000)],
    resumed_passes=[(560, 6000)],
    resumed_share=0.5,
)
train = partial(matting_fit.train, RECIPE)
