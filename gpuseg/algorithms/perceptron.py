"""A layer of a small network, for sixteen pixels at once."""

import numpy as np

from gpuseg.backend import HostArray, jit, simd
from gpuseg.backend.simd import LANES, load, splat, store


@jit
def layer(weights: HostArray, inputs: HostArray, outputs: HostArray, least: float) -> None:
    """`weights` has a row for each of the `inputs` and one of biases."""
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
