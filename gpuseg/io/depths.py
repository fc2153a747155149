"""From a picture's values to the samples of a file, with nothing saturated in silence."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuseg.backend import HostArray, is_dask, to_numpy
from gpuseg.io import formats
from gpuseg.io.lazy import HostOrDask

# Resampling overshoots black and white, but only beside sharp edges. These heuristics tell that
# from a picture on another scale.
_MAX_OVERSHOOT = 0.35
_SLIGHT_OVERSHOOT = 0.02
_MAX_OVERSHOOTING_SHARE = 0.25  # Of the values, by more than the slight overshoot.


def held_by(suffix: str) -> tuple[np.dtype[Any], ...]:
    """Return the sample types of a picture format, with the deepest last."""
    codes = dict.fromkeys(formats.TIFF, "BHefd") | {formats.EXR: "ef", ".png": "BH"}
    codes |= dict.fromkeys(formats.MOVIES, "BH")  # What their encoders are given.
    return tuple(map(np.dtype, codes.get(suffix, "B")))


def nearest(dtype: DTypeLike, suffix: str) -> np.dtype[Any]:
    """Return `dtype` if the format holds it, and otherwise the format's deepest."""
    held = held_by(suffix)
    return np.dtype(dtype) if np.dtype(dtype) in held else held[-1]


def white_of(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind == "u" else 1


def convert(picture: HostOrDask, dtype: np.dtype[Any]) -> HostOrDask:
    """Return a host or Dask picture as `dtype`, at the same brightness."""
    if picture.dtype == dtype:
        return picture
    if is_dask(picture):
        return picture.map_blocks(convert, dtype, meta=np.empty((0,) * picture.ndim, dtype))
    picture = to_numpy(picture, "picture")
    if picture.dtype.kind == "u":
        picture = picture / np.float32(white_of(picture.dtype))
    if dtype.kind == "f":
        return _as_floats(picture, dtype)
    picture = picture.astype(np.promote_types(picture.dtype, np.float32), copy=False)
    return np.rint(_within_range(picture) * white_of(dtype)).astype(dtype)


def _as_floats(picture: HostArray, dtype: np.dtype[Any]) -> HostArray:
    try:
        with np.errstate(over="raise"):
            return picture.astype(dtype, copy=False)
    except FloatingPointError:
        raise ValueError(
            f"picture has values past {np.finfo(dtype).max:g}, which would saturate {dtype}"
        ) from None


def _within_range(picture: HostArray) -> HostArray:
    """Return host floats clipped to 0..1, if no more than overshoot lies outside."""
    least = picture.min(initial=np.inf)
    greatest = picture.max(initial=-np.inf)
    if least >= 0 and greatest <= 1:
        return picture
    if np.isnan(least):
        raise ValueError("picture holds NaN; replace it, or mask those pixels")
    is_near = least >= -_MAX_OVERSHOOT and greatest <= 1 + _MAX_OVERSHOOT
    if (
        not is_near
        or (abs(picture - 0.5) > 0.5 + _SLIGHT_OVERSHOOT).mean() > _MAX_OVERSHOOTING_SHARE
    ):
        raise ValueError(
            f"picture has values from {least:g} to {greatest:g}, and floats outside 0..1 would "
            "saturate; scale it to 0..1 (divide 0-255 by 255), clip it, or keep floats: "
            "write .exr, or .tif with a float dtype"
        )
    return picture.clip(0, 1)
