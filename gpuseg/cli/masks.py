"""Mask files."""

import math
from pathlib import Path

import numpy as np

from gpuseg.backend import Array, is_dask
from gpuseg.io.reading import read_picture


def read_mask(path: Path, is_chunked: bool = False) -> Array:
    """Return True where a mask file is neither black nor transparent."""
    values, axis = read_picture(path, None, 0 if is_chunked else math.inf)
    values = values.map_blocks(np.ma.filled, 0) if is_dask(values) else np.ma.filled(values, 0)
    values = values.max(axis=-1) if axis == -1 else values
    return values > 127 if path.suffix.lower() in (".jpg", ".jpeg") else values != 0  # JPEG rings.


def read_subject(path: Path) -> Array:
    """Read a rough mask of a subject. In a cut-out, it is whatever is not transparent."""
    picture = read_picture(path).pixels
    return ~np.atleast_3d(picture.mask)[..., 0] if np.ma.isMaskedArray(picture) else picture
