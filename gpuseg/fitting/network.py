"""Fitting the merge cost's network by AdamW, on the cross-entropy of its examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.fitting.examples import Examples
from gpuseg.hierarchy.kernels.learned_cost import HIDDEN, OFFSET, TERMS, Layers

_RARE = 1e-4  # The share of the examples that lies beyond each limit of a term.
_MOST_FOR_STATISTICS = 200_000
_MIN_SPREAD = 0.2  # In octaves.
_BETA_1, _BETA_2 = 0.9, 0.99
_WARM_UP = 0.2  # Of the steps.
_NOISE_ROWS = 8192


class Schedule(NamedTuple):
    steps: int
    batch: int
    rate: float  # At its peak.
    decay: float  # Towards the first weights, or towards zero if those are random.
    jitter: float  # Noise on the terms, in standard deviations, or large regions are overfitted.


def fit(
    examples: Examples,
    schedule: Schedule,
    rng: np.random.Generator,
    unused: Sequence[int],
    start: HostArray | None = None,
    prior: int | None = None,
) -> HostArray:
    """Return the weights of a network that ignores the `unused` terms, as any `start` must.

    Its output is a correction to the term `prior`, if there is one.
    """
    some = examples.terms[:: 1 + len(examples.terms) // _MOST_FOR_STATISTICS]
    lows, highs = np.quantile(some, [_RARE, 1 - _RARE], axis=0).astype(np.float32)
    mean = some.mean(axis=0, dtype=float).astype(np.float32)
    spread = np.maximum(some.std(axis=0, dtype=float), _MIN_SPREAD).astype(np.float32)
    is_used = ~np.isin(np.arange(TERMS), unused)

    # `net` reads standardised terms. Its layers are views of `theta`, and `slope`'s of `gradient`.
    theta, gradient, m, v = np.zeros((4, OFFSET + 1), np.float32)
    net, slope = Layers.from_weights(theta), Layers.from_weights(gradient)
    if start is not None:
        first = Layers.from_weights(start)
        lows, highs = np.minimum(lows, first.lows), np.maximum(highs, first.highs)
        theta[:] = _for_terms(first, -mean / spread, 1 / spread).flat()
    anchor = theta.copy()
    if start is None:
        for layer, inputs in (net.hidden, TERMS), (net.biases, TERMS), (net.outputs, HIDDEN):
            layer[:] = rng.uniform(-1, 1, layer.shape) / inputs**0.5
        net.hidden[~is_used] = 0

    gain = is_used / spread
    noise = rng.standard_normal((_NOISE_ROWS + schedule.batch, TERMS), np.float32)
    noise = noise * np.float32(schedule.jitter) * is_used - mean * gain
    weight = examples.weight / np.float32(examples.weight.mean(dtype=float) * schedule.batch)
    for step in range(1, schedule.steps + 1):
        batch = rng.integers(len(weight), size=schedule.batch)
        x = examples.terms[batch].clip(lows, highs)
        x *= gain
        x += noise[rng.integers(_NOISE_ROWS) :][: schedule.batch]
        hidden = np.maximum(x @ net.hidden + net.biases, 0)
        logits = hidden @ net.outputs + x @ net.skips + net.offset
        if prior is not None:
            logits += examples.terms[batch, prior]
        error = (np.tanh(logits / 2) / 2 + 0.5 - examples.target[batch]) * weight[batch]
        back = np.outer(error, net.outputs) * (hidden > 0)
        slope.hidden[:], slope.biases[:] = x.T @ back, back.sum(axis=0)
        slope.outputs[:], slope.skips[:], slope.offset[:] = error @ hidden, error @ x, error.sum()

        done = step / schedule.steps
        rate = schedule.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        m += (1 - _BETA_1) * (gradient - m)
        v += (1 - _BETA_2) * (gradient * gradient - v)
        move = m / (1 - _BETA_1**step) / (np.sqrt(v / (1 - _BETA_2**step)) + 1e-8)
        theta -= rate * (move + schedule.decay * (theta - anchor))
    return _for_terms(net, mean, spread)._replace(lows=lows, highs=highs).flat()


def _for_terms(net: Layers, mean: HostArray, spread: HostArray) -> Layers:
    """Return the network of x that equals `net` of ``(x - mean) / spread``."""
    hidden, skips = net.hidden / spread[:, None], net.skips / spread
    biases, offset = net.biases - mean @ hidden, net.offset - mean @ skips
    return net._replace(hidden=hidden, biases=biases, skips=skips, offset=offset)
