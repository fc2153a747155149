"""A picture from a file, and the steps from stored samples to what is meant to be seen."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import Array
from gpuseg.imaging.inputs import ChannelAxis

ORIENTATION_TAG = 274
# EXIF and TIFF orientations: transpose or not, then the step along rows and along columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Picture(NamedTuple):
    pixels: Array  # NumPy or Dask; masked where pixels are transparent or hold no data.
    channel_axis: ChannelAxis  # "auto" if the format does not say.


def upright(bands: Array, orientation: int) -> Picture:
    """Turn a (..., H, W, C) array the right way up, and drop a lone channel's axis."""
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    bands = (bands.swapaxes(-3, -2) if transpose else bands)[..., ::down, ::across, :]
    return Picture(bands[..., 0], None) if bands.shape[-1] == 1 else Picture(bands, -1)


def hiding(bands: Array, hidden: Array | None) -> Array:
    """Return channels-last `bands`, as a masked array if any pixel is `hidden`."""
    if hidden is None or not hidden.any():
        return bands
    return np.ma.MaskedArray(bands, np.repeat(hidden[..., None], bands.shape[-1], -1))


def is_grey(bands: Array) -> bool:
    """Return whether channels-last `bands` are three copies of one."""
    return bands.shape[-1] == 3 and not bool((bands[..., 1:] != bands[..., :1]).any())
