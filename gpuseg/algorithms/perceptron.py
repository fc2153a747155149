"""Small networks. In their flat weights, each layer has a row for each input and one of biases."""

import numpy as np

from gpuseg.backend import HostArray, jit, simd
from gpuseg.backend.simd import LANES, load, splat, store


def apply(weights: HostArray, units: tuple[int, ...], values: HostArray) -> HostArray:
    """Run a network on the host. `values` and the result have a row for each unit."""
    for number, count in enumerate(units):
        own, weights = np.split(weights, [(len(values) + 1) * count])
        rows = own.reshape(-1, count)
        values = rows[:-1].T @ (np.maximum(values, 0) if number else values) + rows[-1, :, None]
    return values


@jit
def layer(weights: HostArray, inputs: HostArray, outputs: HostArray, least: float) -> None:
    """Run one layer for sixteen pixels at once."""
    units, count = len(outputs), len(inputs)
    for unit in range(0, units, 4):
        at = np.uint64(count * units + unit)
        one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
        a, b = splat(weights[at]), splat(weights[at + one])
        c, d = splat(weights[at + two]), splat(weights[at + three])
        for i in range(count):
            x, at = load(inputs, i * LANES), np.uint64(i * units + unit)
            a, b = a + weights[at] * x, b + weights[at + one] * x
            c, d = c + weights[at + two] * x, d + weights[at + three] * x
        for i, total in enumerate((a, b, c, d)):
            store(outputs, (unit + i) * LANES, simd.maximum(total, least))
