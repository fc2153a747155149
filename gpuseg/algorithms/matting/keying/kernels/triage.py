"""Which unknown cells of a clip's frame need the solve.

A cell is settled if the coarser level is sure around it, and it shows nothing more. The others are
open. An open cell that is still keeps its alpha. The thresholds are ours and empirical.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.matting.algorithm import Solution
from gpuseg.algorithms.matting.kernels import color_difference
from gpuseg.algorithms.matting.kernels.algebra import dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    WIDE_SLOPE,
    along_and_across,
)
from gpuseg.algorithms.matting.kernels.levels import (
    LAYOUT,
    MARGIN,
    Geometry,
    Level,
    cell_start,
    color_at,
    level_row,
)
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    constants_in,
    f32,
    simd,
)
from gpuseg.backend.simd import LANES, any_lane, load_square, splat, store_square, where
from gpuseg.imaging.inputs.mattes import FOREGROUND, UNKNOWN

SURE = 0.02  # The coarser alpha is this near one side, in a window twice as wide as the cell.
MAX_SPILL = 0.25  # What the colour-difference key may take from an opaque pixel.
_DETAIL = 5, 0.03  # A clear pixel is within so many times the noise of that window's mean colour.

_cuda = CudaFile(__file__, Geometry, LAYOUT, constants_in(vars(color_difference) | vars()))


class Triage(NamedTuple):
    alpha: DeviceArray  # As `trimap_alpha`, but final in the cells that need no solve.
    is_open: DeviceArray  # For each cell.
    needs_solve: DeviceArray


def triage(
    backend: Backend,
    level: Level,
    coarser: Solution | None,
    screen: DeviceArray,
    noise: float,
    earlier: tuple[DeviceArray, DeviceArray] | None,
) -> Triage:
    """Sort one picture's cells. `earlier` is their motion, and the last frame's alpha."""
    marks = (backend.xp.empty(level.state.size // LANES, np.bool_) for _ in range(2))
    found = Triage(backend.xp.empty(level.state.shape, np.float32), *marks)
    parent = level if coarser is None else coarser.level
    backend.launch(
        triage_cells,
        found.is_open.size,
        **level.arguments,
        parent_color=parent.arguments["color"],
        parent_alpha=None if coarser is None else coarser.alpha.reshape(-1),
        parent=parent.geometry,
        screen=screen,
        limit=max(_DETAIL[0] * noise, _DETAIL[1]),
        motion=None if earlier is None else earlier[0],
        earlier=None if earlier is None else earlier[1].reshape(-1),
        alpha=found.alpha.reshape(-1),
        is_open=found.is_open,
        needs_solve=found.needs_solve,
        cost=16,
    )
    return found


@_cuda.simd_cpu_impl
def triage_cells(
    start: int,
    stop: int,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    parent_color: HostArray,
    parent_alpha: EmptyIfAbsent,
    parent: Geometry,
    screen: HostArray,
    limit: float,
    motion: EmptyIfAbsent,
    earlier: EmptyIfAbsent,
    alpha: HostArray,
    is_open: HostArray,
    needs_solve: HostArray,
) -> None:
    pitch = level.pitch
    usual = splat(screen[0]), splat(screen[1]), splat(screen[2])
    for cell in range(start, stop):
        at = cell_start(cell, pitch)
        states, unknown = load_square(state, at, pitch), splat(0.5)
        is_undecided = any_lane(states == UNKNOWN)
        if is_undecided and len(parent_alpha):
            y, x = divmod(at - MARGIN * (np.int64(pitch) + 1), pitch)
            window = level_row(parent, 0, y // 2 - 1) * parent.pitch + x // 2 - 1 + MARGIN
            above = load_square(parent_alpha, window, parent.pitch)
            pixel = color_at(color, level, at)
            if not any_lane(above > SURE):
                r, g, b = color_at(parent_color, parent, window)
                share = f32(1 / LANES)
                mean = simd.total(r) * share, simd.total(g) * share, simd.total(b) * share
                detail = minus(pixel, mean)
                side, is_doubted = 0, dot(detail, detail) > limit * limit
            else:
                along, across = along_and_across(pixel, usual)
                side, is_doubted = 1, (above < 1 - SURE) | (along - WIDE_SLOPE * across > MAX_SPILL)
            is_undecided = any_lane(is_doubted)
            unknown = splat(0.5 if is_undecided else side)
        is_open[cell] = is_undecided
        if is_undecided and len(motion) and motion[cell] <= 0:
            is_undecided, unknown = False, load_square(earlier, at, pitch)
        needs_solve[cell] = is_undecided
        known = where(states == FOREGROUND, 1, 0)
        store_square(alpha, at, pitch, where(states == UNKNOWN, unknown, known))
