"""Filters over 3x3 pixels that lie a step apart. Doubling the step gives the a trous transform."""

from typing import TypeAlias

import numpy as np

from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, ceil_div, inline, jit, simd
from gpuseg.backend.simd import LANES, Lanes, load, load_part, where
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


@jit
def _near_an_end(plane: HostArray, line: int, x: int, width: int) -> Lanes:
    columns = simd.lane_numbers() + x
    values = where(columns < 0, plane[line], load_part(plane, line + x, -x, width - x))
    return where(columns >= width, plane[line + width - 1], values)


@inline
def row_of(plane: HostArray, line: int, x: int, step: int, width: int) -> Row:
    """Return the pixels from `x` on, and those a `step` to each side, of the row at `line`."""
    if step <= x <= width - step - LANES:
        return load(plane, line + x - step), load(plane, line + x), load(plane, line + x + step)
    return (
        _near_an_end(plane, line, x - step, width),
        _near_an_end(plane, line, x, width),
        _near_an_end(plane, line, x + step, width),
    )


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
def put(plane: HostArray, at: int, count: int, values: Lanes) -> None:
    """Store at most `count` lanes."""
    if count >= LANES:
        simd.store(plane, at, values)
    else:
        simd.store_part(plane, at, count, values)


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
            put(target, line + x, width - x, abs(middle[1] - value) if kind == DETAIL else value)
            start += 1
