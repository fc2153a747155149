"""Feature vectors like a network's."""

import numpy as np


def clustered_tokens(size, channels, classes=5, noise=0.6, offset=0.0, seed=0):
    """Return float32 tokens around their classes' centres, and each one's class.

    All share a random vector of `offset` times a centre's length, as DINOv2's keys do.
    """
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=size)
    tokens = rng.normal(size=(classes, channels))[truth] + noise * rng.normal(size=(size, channels))
    return np.float32(tokens + offset * rng.normal(size=channels)), truth
