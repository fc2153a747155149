"""Narrowing the unknown band, where the coarser level is sure and this one shows nothing more."""

import numpy as np

from gpuseg.algorithms.matting.algorithm import Solution
from gpuseg.algorithms.matting.kernels import color_difference
from gpuseg.algorithms.matting.kernels.algebra import dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    WIDE_SLOPE,
    along_and_across,
)
from gpuseg.algorithms.matting.kernels.levels import (
    CELL,
    LAYOUT,
    MARGIN,
    Geometry,
    Level,
    cell_start,
    color_at,
    level_row,
)
from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, constants_in, f32, simd
from gpuseg.backend.simd import LANES, any_lane, load_square, splat
from gpuseg.imaging.inputs.mattes import BACKGROUND, FOREGROUND, UNKNOWN

SURE = 0.02  # The coarser alpha is this near one side, in a window twice as wide as the cell.
MAX_SPILL = 0.25  # What the colour-difference key may take from an opaque pixel.
_DETAIL = 5, 0.03  # A clear pixel is within so many times the noise of that window's mean colour.

_cuda = CudaFile(__file__, Geometry, LAYOUT, constants_in(vars(color_difference) | vars()))


def narrow(
    backend: Backend,
    level: Level,
    cells: DeviceArray,
    coarser: Solution,
    screen: DeviceArray,
    noise: float,
) -> None:
    """Change the states of one picture's `level`, in its unknown `cells`."""
    backend.launch(
        settle_cells,
        cells.size,
        cells=cells,
        **level.arguments,
        parent_color=coarser.level.arguments["color"],
        parent_alpha=coarser.alpha.reshape(-1),
        parent=coarser.level.geometry,
        screen=screen,
        limit=max(_DETAIL[0] * noise, _DETAIL[1]),
        cost=64,
    )


@_cuda.simd_cpu_impl
def settle_cells(
    start: int,
    stop: int,
    cells: HostArray,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    parent_color: HostArray,
    parent_alpha: HostArray,
    parent: Geometry,
    screen: HostArray,
    limit: float,
) -> None:
    pitch = level.pitch
    usual = splat(screen[0]), splat(screen[1]), splat(screen[2])
    for cell in cells[start:stop]:
        at = cell_start(cell, pitch)
        y, x = divmod(at - MARGIN * (np.int64(pitch) + 1), pitch)
        window = level_row(parent, 0, y // 2 - 1) * parent.pitch + x // 2 - 1 + MARGIN
        alpha, pixel = load_square(parent_alpha, window, parent.pitch), color_at(color, level, at)
        if not any_lane(alpha > SURE):
            r, g, b = color_at(parent_color, parent, window)
            share = f32(1 / LANES)
            mean = simd.total(r) * share, simd.total(g) * share, simd.total(b) * share
            detail = minus(pixel, mean)
            side, is_doubted = BACKGROUND, dot(detail, detail) > limit * limit
        else:
            along, across = along_and_across(pixel, usual)
            side = FOREGROUND
            is_doubted = (alpha < 1 - SURE) | (along - WIDE_SLOPE * across > MAX_SPILL)
        if not any_lane(is_doubted):
            for lane in range(LANES):
                own = at + lane // CELL * pitch + lane % CELL
                state[own] = side if state[own] == UNKNOWN else state[own]
