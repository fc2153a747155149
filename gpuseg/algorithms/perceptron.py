"""Small networks. In their flat weights, each layer has a row for each input and one of biases."""

import numpy as np

from gpuseg.backend import HostArray, f32, inline, jit, simd
from gpuseg.backend.simd import LANES, fma, load, splat, store


@inline
def run(
    weights: HostArray, inputs: HostArray, first: HostArray, second: HostArray, outputs: HostArray
) -> None:
    """Run two rectified layers, `first` and `second`, and a linear one."""
    _layer(weights, inputs, first, f32(0))
    weights = weights[(len(inputs) + 1) * len(first) :]
    _layer(weights, first, second, f32(0))
    _layer(weights[(len(first) + 1) * len(second) :], second, outputs, f32(-np.inf))


@jit
def _layer(weights: HostArray, inputs: HostArray, outputs: HostArray, least: float) -> None:
    """Run one layer for sixteen cases at once."""
    units, count = len(outputs), len(inputs)
    for unit in range(0, units, 4):
        at = np.uint64(count * units + unit)
        one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
        a, b = splat(weights[at]), splat(weights[at + one])
        c, d = splat(weights[at + two]), splat(weights[at + three])
        for i in range(count):
            x, at = load(inputs, i * LANES), np.uint64(i * units + unit)
            a, b = fma(weights[at], x, a), fma(weights[at + one], x, b)
            c, d = fma(weights[at + two], x, c), fma(weights[at + three], x, d)
        for i, total in enumerate((a, b, c, d)):
            store(outputs, (unit + i) * LANES, simd.maximum(total, least))
