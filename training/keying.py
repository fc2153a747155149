"""Fit the network of `matting.key`: ``python -m training --only keying``."""

from functools import partial

import gpuseg
from datasets.made_up import shoots
from training import matting_fit


def case(rng, name):
    picture, options, truth = shoots.shoot(rng, name)
    return partial(gpuseg.matting.key, picture, **options), truth


RECIPE = matting_fit.Recipe(
    "key",
    case,
    passes=[(60, 400), (150, 1200), (350, 3000), (400, 5000)],
    resumed_passes=[(150, 1500), (220, 3500)],
)
train = partial(matting_fit.train, RECIPE)
