"""The input rules for alpha mattes and trimaps."""

from typing import Any

import numpy as np

from gpuseg.backend import Array, Backend, Call
from gpuseg.imaging import inputs
from gpuseg.imaging.ranges import FULL_SCALES, Extremes

BACKGROUND, UNKNOWN, FOREGROUND = 0, 1, 2

_KNOWN_WITHIN = 0.1  # Of black or white, which leaves room for JPEG's damage.


def take_fraction(
    call: Call, array: Any, name: str, shape: tuple[int, ...] | None = None, mask: Any = None
) -> tuple[Array, Array | None]:
    """Return a matte as float32 in 0..1, zero where masked, and the joined mask."""
    grey, extremes, mask = _take_grey(call, array, name, shape, mask)
    return call.backend.xp.clip(grey / _white(extremes, name), 0, 1), mask


def take_trimap(call: Call, trimap: Any, shape: tuple[int, ...]) -> Array:
    """Return BACKGROUND, UNKNOWN or FOREGROUND for each pixel, in uint8."""
    grey, extremes, _ = _take_grey(call, trimap, "trimap", shape, None)
    return states_of(grey, extremes)


def states_of(grey: Array, extremes: Extremes) -> Array:
    """Decode all or part of a trimap that has these extremes."""
    full = _white(extremes, "trimap")
    full = 2 if extremes[1] == 2 else full
    above_black = (grey > _KNOWN_WITHIN * full).astype(np.uint8)
    return above_black + (grey >= (1 - _KNOWN_WITHIN) * full)


def grey_of(backend: Backend, bands: Array, mask: Array | None) -> Array:
    """Return channels-last `bands` as one float32 plane, zero where masked."""
    xp = backend.xp
    grey = bands[..., 0] if bands.shape[-1] < 3 else bands[..., :3].mean(axis=-1, dtype=np.float32)
    grey = grey if mask is None else xp.where(mask, grey, xp.zeros((), grey.dtype))
    return xp.ascontiguousarray(grey, dtype=np.float32)


def matching(name: str, shape: tuple[int, ...]) -> inputs.ShapeCheck:
    """Return a `check_shape` that wants the image's."""

    def check(found: tuple[int, ...]) -> None:
        if found != tuple(shape):
            raise ValueError(f"{name} has shape {found}; it must match the image's, {tuple(shape)}")

    return check


def _take_grey(
    call: Call, array: Any, name: str, shape: tuple[int, ...] | None, mask: Any
) -> tuple[Array, Extremes, Array | None]:
    check_shape = None if shape is None else matching(name, shape)
    bands, mask = inputs.take_bands(call, array, name, "auto", mask, check_shape)
    grey = grey_of(call.backend, bands, mask)
    return grey, inputs.finite_extremes(call.backend, grey, name), mask


def _white(extremes: Extremes, name: str) -> int:
    least, greatest = extremes
    if least < -max(greatest, 1) / 4:
        raise ValueError(f"{name} must go from 0 for background upwards, but it holds {least:g}")
    return full_scale(greatest, name)


def full_scale(greatest: float, name: str) -> int:
    """Return the white of data that goes up to `greatest`. Dim data is never stretched."""
    for full in FULL_SCALES:
        if greatest <= 1.25 * full:
            return full
    raise ValueError(f"{name} must be in 0..1, 8-bit or 16-bit, but it holds {greatest:g}")
