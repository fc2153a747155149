"""Masks of a true alpha, with the faults that segmentation networks' masks have."""

import numpy as np
from PIL import Image
from scipy import ndimage, special

from datasets.made_up.composites import blurred, resized
from datasets.made_up.scenes import field, log_uniform


def shrunk(rng, alpha, least, most):
    """Return the alpha's means over pixels between so many times as wide, which may be oblong."""
    factors = log_uniform(rng, least, most) * np.exp(rng.uniform(-0.2, 0.2) * np.array([1, -1]))
    shape = np.divide(alpha.shape, factors.clip(1)).clip(min(12, *alpha.shape))
    return resized(alpha, tuple(int(side) for side in shape), Image.BOX)


def predicted(rng, alpha):
    """Return small probabilities. Their edge is blurred and a little off, and hair is a lump."""
    small = shrunk(rng, alpha, 1.3, 7).clip(0, 1)
    slip = log_uniform(rng, 0.07, 0.8)
    places = [
        axis + slip * (0.3 * rng.normal() + field(rng, small.shape, log_uniform(rng, 3, 15)))
        for axis in np.indices(small.shape)
    ]
    small = ndimage.map_coordinates(small, places, order=1, mode="nearest")
    if rng.random() < 0.4:  # A network that is unsure of hair spreads a haze around it.
        doubt = (1.5 * blurred(4 * small * (1 - small), 3) - 0.25).clip(0, 1)
        small += doubt * (blurred(small, rng.uniform(1.5, 4)) ** 0.7 - small)
    small = blurred(small, log_uniform(rng, 0.3, 1.3)).clip(1e-3, 1 - 1e-3)
    bias = rng.normal(0.2, 0.5) + rng.uniform(0, 0.7) * field(rng, small.shape, 6)
    return special.expit(log_uniform(rng, 1, 3) * (special.logit(small) + bias))


def some_mask(rng, alpha):
    """Return a mask of any kind: exact or predicted, hard or soft, small or of the full size."""
    kind = rng.random()
    if kind < 0.2:
        return alpha > 0.5
    if kind < 0.24:
        return alpha
    if kind < 0.43:
        return shrunk(rng, alpha, 1.3, 6)
    if kind < 0.57:
        return shrunk(rng, alpha, 2, 12) > 0.5
    mask = predicted(rng, alpha)
    if rng.random() < 0.6:  # Many tools enlarge the network's mask before they save it.
        method = rng.choice([Image.BILINEAR, Image.LANCZOS, Image.NEAREST], p=[0.5, 0.4, 0.1])
        mask = resized(mask, alpha.shape, method).clip(0, 1)
    return mask > 0.5 if rng.random() < 0.3 else mask
