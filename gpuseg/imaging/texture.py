"""Texture features of a grey plane."""

import numpy as np

from gpuseg.backend import Array, Backend

_RING = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))


def local_binary_patterns(backend: Backend, grey: Array, mask: Array | None) -> Array:
    """Return a uint8 with a bit for each neighbour that counts and is no darker, clockwise."""
    xp, (height, width) = backend.xp, grey.shape
    dark = np.float32(-np.inf)
    padded = xp.pad(grey if mask is None else xp.where(mask, grey, dark), 1, constant_values=dark)
    patterns = xp.zeros(grey.shape, np.uint8)
    for bit, (y, x) in enumerate(_RING):
        patterns |= (padded[y : y + height, x : x + width] >= grey).astype(np.uint8) << bit
    return patterns
