"""Resampling by any factor, one axis at a time."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, f32, u64

_cuda = CudaFile(__file__)


class Axis(NamedTuple):
    """A part of a picture's axis, and the new pixels that cover it.

    These are `factor` old ones long and start where the picture does, so all parts share them.
    """

    length: int
    factor: float
    origin: int = 0

    @property
    def edges(self) -> HostArray:
        """Where the new pixels start and end, in old pixels from the part's start."""
        first = round(self.origin / self.factor)
        last = max(round((self.origin + self.length) / self.factor), first + 1)
        return np.arange(first, last + 1) * self.factor - self.origin

    @property
    def positions(self) -> HostArray:
        """Where each old pixel's centre lies among those of the new ones."""
        edges = self.edges
        positions = (np.arange(self.length) + 0.5 - edges[0]) / self.factor - 0.5
        return positions.clip(0, len(edges) - 2).astype(np.float32)


def resample(backend: Backend, values: DeviceArray, axes: tuple[Axis, ...]) -> DeviceArray:
    """Resample the last axes of float32 `values`: by area to shrink, and linearly to enlarge."""
    for number, axis in enumerate(axes, values.ndim - len(axes)):
        if axis.factor != 1:
            values = combine(backend, values, number, *_taps(axis))
    return values


@lru_cache
def _taps(axis: Axis) -> tuple[HostArray, HostArray]:
    span = max(axis.factor, 1)
    lows = (axis.edges[:-1] + (axis.factor - span) / 2).clip(0.5 - span, axis.length - 0.5)
    width = min(math.ceil(span) + 1, axis.length)
    firsts = np.floor(lows).clip(0, axis.length - width)
    starts = (firsts - lows)[:, None] + np.arange(width)
    taps = (np.minimum(starts + 1, span) - np.maximum(starts, 0)).clip(0)
    return firsts, taps / taps.sum(axis=1, keepdims=True)


def combine(
    backend: Backend, values: DeviceArray, axis: int, firsts: HostArray, taps: HostArray
) -> DeviceArray:
    """Along `axis`, make a value of each row of `taps` times the values from its first on."""
    before, length, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
    target = backend.xp.empty((*before, len(taps), *after), np.float32)
    backend.launch(
        combine_along,
        target.size,
        source=values.reshape(-1),
        length=length,
        stride=math.prod(after),
        firsts=backend.xp.asarray(firsts.astype(np.int32)),
        taps=backend.xp.asarray(taps.astype(np.float32).reshape(-1)),
        rows=len(taps),
        width=taps.shape[1],
        target=target.reshape(-1),
        cost=taps.shape[1],
    )
    return target


@_cuda.cpu_impl
def combine_along(
    start: int,
    stop: int,
    source: HostArray,
    length: int,
    stride: int,
    firsts: HostArray,
    taps: HostArray,
    rows: int,
    width: int,
    target: HostArray,
) -> None:
    while start < stop:
        line, row = divmod(start // stride, rows)
        out, values = target[start:], source[line * length * stride + start % stride :]
        if stride == 1:  # The rest of this line.
            count = min(rows - row, stop - start)
            for i in range(count):
                first, at, total = u64(firsts[u64(row + i)]), u64((row + i) * width), f32(0)
                for tap in range(u64(width)):
                    total += values[first + tap] * taps[at + tap]
                out[i] = total
        else:  # A run of values that have the same taps.
            count = min(stride - start % stride, stop - start)
            out[:count] = 0
            for tap in range(width):
                run, weight = values[(firsts[row] + tap) * stride :], taps[row * width + tap]
                for i in range(count):
                    out[i] += run[i] * weight
        start += count
