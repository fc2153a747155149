"""Filters over 3x3 pixels that lie a step apart. Doubling the step gives the a trous transform."""

from typing import TypeAlias

import numpy as np

from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    HostArray,
    ceil_div,
    inline,
    jit,
    simd,
    u64,
)
from gpuseg.backend.simd import LANES, Lanes, load, load_part, store_part, where
from gpuseg.imaging.grid import Shape, lanes_origin

MEAN, LEAST, GREATEST, DETAIL = range(4)  # The detail is a pixel's distance from the mean.
Row: TypeAlias = tuple[Lanes, Lanes, Lanes]

_cuda = CudaFile(__file__, Shape, LEAST=LEAST, GREATEST=GREATEST, DETAIL=DETAIL)


def filtered(
    backend: Backend, source: DeviceArray, step: int, kind: int, out: DeviceArray | None = None
) -> DeviceArray:
    """Filter a stack of float32 pictures."""
    target = backend.xp.empty(source.shape, np.float32) if out is None else out
    shape = Shape.of(source.shape)
    backend.launch(
        filter_windows,
        item_count(shape),
        source=source.reshape(-1),
        shape=shape,
        step=step,
        kind=kind,
        target=target.reshape(-1),
        cost=8,
    )
    return target


def item_count(shape: Shape) -> int:
    return shape.depth * shape.height * ceil_div(shape.width, LANES)


@inline
def row_of(plane: HostArray, line: int, x: int, step: int, width: int) -> Row:
    """Return the pixels from `x` on, and those a `step` to each side, of the row at `line`."""
    at = line + x
    if step <= at <= len(plane) - step - LANES:
        left, middle, right = load(plane, at - step), load(plane, at), load(plane, at + step)
    else:
        left, middle, right = (
            _within(plane, at - step),
            _within(plane, at),
            _within(plane, at + step),
        )
    if not step <= x <= width - step - LANES:
        columns = simd.lane_numbers()
        left = where(columns < step - x, plane[u64(line)], left)
        right = where(columns < width - step - x, right, plane[u64(line + width - 1)])
    return left, middle, right


@jit
def _within(plane: HostArray, at: int) -> Lanes:
    return load_part(plane, at, -at, len(plane) - at)


@inline
def lines_around(shape: Shape, row: int, step: int) -> tuple[int, int, int]:
    """Return where a row starts, with those a `step` above and below, within its picture."""
    y, width = row % shape.height, shape.width
    return (
        (row - min(step, y)) * width,
        row * width,
        (row + min(step, shape.height - 1 - y)) * width,
    )


@inline
def _reduced(kind: int, of: Row) -> Lanes:
    if kind == LEAST:
        return simd.minimum(simd.minimum(of[0], of[2]), of[1])
    if kind == GREATEST:
        return simd.maximum(simd.maximum(of[0], of[2]), of[1])
    return (of[0] + of[2]) * 0.25 + of[1] * 0.5


@_cuda.simd_cpu_impl
def filter_windows(
    start: int, stop: int, source: HostArray, shape: Shape, step: int, kind: int, target: HostArray
) -> None:
    width = shape.width
    while start < stop:
        row, first = lanes_origin(start, width)
        above, line, below = lines_around(shape, row, step)
        for x in range(first, min(first + (stop - start) * LANES, width), LANES):
            middle = row_of(source, line, x, step, width)
            upper = _reduced(kind, row_of(source, above, x, step, width))
            lower = _reduced(kind, row_of(source, below, x, step, width))
            value = _reduced(kind, (upper, _reduced(kind, middle), lower))
            value = abs(middle[1] - value) if kind == DETAIL else value
            store_part(target, line + x, width - x, value)
            start += 1
