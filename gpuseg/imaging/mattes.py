"""The input rules for alpha mattes and trimaps."""

from typing import Any

import numpy as np

from gpuseg.backend import Array, Call
from gpuseg.imaging import inputs

BACKGROUND, UNKNOWN, FOREGROUND = 0, 1, 2

_KNOWN_WITHIN = 0.1  # Of black or white, which leaves room for JPEG's damage.


def take_fraction(
    call: Call, array: Any, name: str, shape: tuple[int, ...] | None = None, mask: Any = None
) -> tuple[Array, Array | None]:
    """Return a matte as float32 in 0..1, zero where masked, and the joined mask."""
    grey, greatest, mask = _take_grey(call, array, name, shape, mask)
    return call.backend.xp.clip(grey / full_scale(greatest, name), 0, 1), mask


def take_trimap(call: Call, trimap: Any, shape: tuple[int, ...]) -> Array:
    """Return BACKGROUND, UNKNOWN or FOREGROUND for each pixel, in uint8."""
    grey, greatest, _ = _take_grey(call, trimap, "trimap", shape, None)
    full = 2 if greatest == 2 else full_scale(greatest, "trimap")
    above_black = (grey > _KNOWN_WITHIN * full).astype(np.uint8)
    return above_black + (grey >= (1 - _KNOWN_WITHIN) * full)


def _take_grey(
    call: Call, array: Any, name: str, shape: tuple[int, ...] | None, mask: Any
) -> tuple[Array, float, Array | None]:
    def check_shape(found: tuple[int, ...]) -> None:
        if shape is not None and found != tuple(shape):
            raise ValueError(f"{name} has shape {found}; it must match the image's, {tuple(shape)}")

    xp = call.backend.xp
    bands, mask = inputs.take_bands(call, array, name, "auto", mask, check_shape)
    grey = bands[..., 0] if bands.shape[-1] < 3 else bands[..., :3].mean(axis=-1, dtype=np.float32)
    grey = grey if mask is None else xp.where(mask, grey, xp.zeros((), grey.dtype))
    least, greatest = inputs.finite_extremes(call.backend, grey, name)
    if least < -max(greatest, 1) / 4:
        raise ValueError(f"{name} must go from 0 for background upwards, but it holds {least:g}")
    return xp.ascontiguousarray(grey, dtype=np.float32), greatest, mask


def full_scale(greatest: float, name: str) -> int:
    """Return the white of data that goes up to `greatest`. Dim data is never stretched."""
    for full in inputs.FULL_SCALES:
        if greatest <= 1.25 * full:
            return full
    raise ValueError(f"{name} must be in 0..1, 8-bit or 16-bit, but it holds {greatest:g}")
