"""The input rule for a caller's contour map."""

import math
from typing import Any

import numpy as np

from gpuseg.backend import Array, Backend, Call
from gpuseg.imaging import inputs


def take_contours(call: Call, contours: Any, shape: tuple[int, ...], mask: Array | None) -> Array:
    """Return the map as float32 in its own units, zero where masked."""
    if inputs.shape_of(contours) != tuple(shape):
        raise ValueError(f"contours has shape {inputs.shape_of(contours)}; the image needs {shape}")
    values = call.take(
        np.ma.filled(contours, 0) if np.ma.isMaskedArray(contours) else contours, "contours"
    )
    values = values.astype(np.float32)
    values = values if mask is None else call.backend.xp.where(mask, values, np.float32(0))
    if inputs.finite_extremes(call.backend, values, "contours")[0] < 0:
        raise ValueError("contours must be zero or more; apply a sigmoid to a network's logits")
    return values


def pooled(backend: Backend, contours: Array, steps: tuple[int, ...]) -> Array:
    """Return each block's strongest contour, so that thin lines survive shrinking."""
    factor = math.prod(steps)
    padded = backend.xp.pad(contours, [(0, -side % factor) for side in contours.shape])
    rows = padded.reshape(-1, factor, padded.shape[1]).max(axis=1)
    return rows.reshape(len(rows), -1, factor).max(axis=2)


def up_to_one(contours: Array) -> Array:
    return contours / (float(contours.max()) or 1.0)  # Waits for the device.
