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


def region_features(truth, channels, stride, noise=0.3, seed=0):
    """Return a float32 map with a noisy code for the true region at the middle of each cell."""
    rng = np.random.default_rng(seed)
    cells = truth[stride // 2 :: stride, stride // 2 :: stride]
    codes = rng.normal(size=(truth.max() + 1, channels))
    return np.float32(codes[cells] + noise * rng.normal(size=(*cells.shape, channels)))


def patch_features(photo, channels, stride=14, seed=0):
    """Return a float32 map of random waves of an 8-bit photograph's colours."""
    colors = photo[stride // 2 :: stride, stride // 2 :: stride] / 255
    waves = np.random.default_rng(seed).normal(size=(colors.shape[-1] + 1, channels))
    return np.float32(np.sin(3 * (colors @ waves[1:] + waves[0])))


def quilt(rng, shape=(192, 288), things=6, patches=40, contrast=22, noise=14):
    """Return things of several patches each, and their labels. Colour does not say which."""
    places = rng.uniform(size=(patches, 2)) * shape
    pixels = np.moveaxis(np.indices(shape), 0, -1)
    patch = np.square(pixels[:, :, None] - places).sum(axis=-1).argmin(axis=-1)
    thing = np.square(places[:, None] - places[:things]).sum(axis=-1).argmin(axis=-1)
    picture = rng.uniform(-contrast, contrast, (patches, 3))[patch] + rng.normal(
        128, noise, (*shape, 3)
    )
    return np.uint8(picture.clip(0, 255)), thing[patch] + 1
