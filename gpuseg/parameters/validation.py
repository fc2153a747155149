"""Checks for scalar arguments, each raising an error that names the argument."""

import math
import operator
from collections.abc import Collection
from numbers import Real
from typing import Any, TypeVar

import numpy as np

Option = TypeVar("Option")

INDEX_LIMIT = 2**31 - 1
"""Pixels, edges and labels are numbered in int32, and this value means "none"."""


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a finite float within ``low..high``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    _check_bounds(name, float(value), low, high)
    return float(value)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """Return `value` as an integer within ``low..high``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name} must be an integer, not {value!r}")
    _check_bounds(name, operator.index(value), low, high)
    return operator.index(value)


def one_of(name: str, value: Option, options: Collection[Option]) -> Option:
    """Return `value` if it is among `options`."""
    if value not in list(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def generator(rng: Any) -> np.random.Generator:
    """Return the generator of a seed, or `rng` itself."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise type(error)(f"rng must be a seed from 0 or a NumPy Generator, not {rng!r}") from None


def voxel_spacing(spacing: Any, axes: int) -> tuple[float, ...]:
    """Return the distance between neighbours along each axis, scaled so that the least is 1."""
    if spacing is None:
        return (1.0,) * axes
    if np.shape(spacing) != (axes,):
        raise ValueError(f"spacing needs one number for each of {axes} axes, not {spacing!r}")
    steps = [number("spacing", step, 1e-100, 1e100) for step in spacing]
    return tuple(step / min(steps) for step in steps)


def first_label(start_label: Any, most_labels: int) -> int:
    """Return `start_label` if every label, and the masked one below, fits in int32."""
    return integer("start_label", start_label, -INDEX_LIMIT, INDEX_LIMIT - most_labels)


def _check_bounds(name: str, value: float, low: float, high: float) -> None:
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    if value > high:
        raise ValueError(f"{name} must be at most {high}, not {value}")
