"""The photographs that come with scikit-image, and mosaics of any size."""

import itertools
import os
from functools import cache
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

BUNDLED = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
_TILE = (300, 450)


def photo(name):
    return getattr(skimage.data, name)()


def crop(height=48, width=56):
    """A small, busy piece of a photograph, quick enough for the emulator."""
    return np.ascontiguousarray(photo("astronaut")[60::2, 150::2][:height, :width])


def tissue(side):
    """Stained tissue with many small nuclei, mirrored to any size."""
    more = 0, max(side - 512, 0)
    whole = np.pad(photo("immunohistochemistry"), (more, more, (0, 0)), "symmetric")
    return np.ascontiguousarray(whole[:side, :side])


def mosaic(height, width):
    """Tile photographs at their own resolution: BSDS500's if present, else the bundled ones."""
    rows, columns = -(-height // _TILE[0]), -(-width // _TILE[1])
    tiles = itertools.cycle(_tiles())
    whole = np.vstack([np.hstack([next(tiles) for _ in range(columns)]) for _ in range(rows)])
    return np.ascontiguousarray(whole[:height, :width])


@cache
def _tiles():
    paths = sorted(Path(os.environ.get("GPUSEG_DATA", "")).glob("bsds500/images/*/*.jpg"))
    photos = [np.asarray(Image.open(path)) for path in paths] or [photo(n) for n in BUNDLED]
    landscape = (p if p.shape[1] >= p.shape[0] else p.transpose(1, 0, 2) for p in photos)
    return [p[: _TILE[0], : _TILE[1]] for p in landscape]
