"""Fit the network of `bayesian_matting`: ``python -m training --only matting``."""

from functools import partial

import gpuseg
from datasets.made_up import composites, subjects
from training import matting_fit

KINDS = {
    composites.as_shot: 0.23,
    composites.composite: 0.26,
    composites.cut_photograph: 0.13,
    composites.drawing: 0.06,
    composites.shaded_drawing: 0.05,
    subjects.product: 0.04,
    subjects.tresses: 0.07,
    subjects.veiled: 0.07,
    subjects.whiskered: 0.06,
    subjects.mottled: 0.03,
}


def case(rng, name):
    picture, trimap, truth = rng.choice(list(KINDS), p=list(KINDS.values()))(rng, name)
    return partial(gpuseg.bayesian_matting, picture, trimap), truth


RECIPE = matting_fit.Recipe(
    "matte",
    case,
    passes=[(80, 500), (200, 1500), (300, 2500), (400, 4000), (500, 9000)],
    resumed_passes=[(300, 1500), (450, 8500)],
    resumed_share=0.5,
)
train = partial(matting_fit.train, RECIPE)
