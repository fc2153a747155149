"""Which unknown cells of a clip's frame need the solve.

A cell is settled if the coarser level is sure around it, and it shows nothing more. The others are
open. An open cell that is still keeps its alpha. One with no fine detail, as in glass or motion
blur, takes it from a colour line fitted to the coarser level.

The thresholds are ours and empirical.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.matting.algorithm import Solution
from gpuseg.algorithms.matting.kernels.algebra import Color, dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    WIDE_SLOPE,
    along_and_across,
)
from gpuseg.algorithms.matting.kernels.levels import (
    MARGIN,
    OUTSIDE,
    Geometry,
    Level,
    cell_start,
    color_at,
    level_row,
)
from gpuseg.algorithms.matting.solve.kernels import input_names as row
from gpuseg.algorithms.matting.solve.kernels.features import FEATURE_CONSTANTS, from_color_line, get
from gpuseg.algorithms.matting.solve.kernels.hypotheses import HYPOTHESIS_CONSTANTS
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    constants_in,
    f32,
    i64,
    inline,
    local,
    simd,
)
from gpuseg.backend.simd import LANES, Lanes, any_lane, load_square, splat, store_square, where
from gpuseg.imaging.inputs.mattes import FOREGROUND, UNKNOWN

SURE = 0.02  # The coarser alpha is this near one side, in a window twice as wide as the cell.
MAX_SPILL = 0.25  # What the colour-difference key may take from an opaque pixel.
_DETAIL = 5, 0.03  # A clear pixel is within so many times the noise of that window's mean colour.
MAX_RESIDUAL = 1e-3  # The variance of alpha that a colour line may leave.
OVERSHOOT = 0.01  # Its alpha is stretched by this at each end, so that pure pixels stay so.

_cuda = CudaFile(__file__, Geometry, HYPOTHESIS_CONSTANTS, FEATURE_CONSTANTS, constants_in(vars()))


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
    max_bend: float,
    earlier: tuple[DeviceArray, DeviceArray] | None,
) -> Triage:
    """Sort one picture's cells. `earlier` is their motion, and the last frame's alpha.

    A cell has fine detail if the RMS of its second differences is over `max_bend`.
    """
    marks = (backend.xp.empty(level.state.size // LANES, np.bool_) for _ in range(2))
    found = Triage(backend.xp.empty(level.state.shape, np.float32), *marks)
    parent = level if coarser is None else coarser.level
    backend.launch(
        triage_cells,
        found.is_open.size,
        **level.arguments,
        parent_color=parent.arguments["color"],
        parent_state=parent.arguments["state"],
        parent_alpha=None if coarser is None else coarser.alpha.reshape(-1),
        parent=parent.geometry,
        screen=screen,
        limit=max(_DETAIL[0] * noise, _DETAIL[1]),
        max_bend=max_bend,
        motion=None if earlier is None else earlier[0],
        earlier=None if earlier is None else earlier[1].reshape(-1),
        alpha=found.alpha.reshape(-1),
        is_open=found.is_open,
        needs_solve=found.needs_solve,
        cost=16,
    )
    return found


@inline
def _is_settled(above: Lanes, near: Color, pixel: Color, usual: Color, limit: float) -> bool:
    """`above` and `near` are the coarser level's alpha and colours around the cell."""
    if not any_lane(above > SURE):
        share = f32(1 / LANES)
        r, g, b = simd.total(near[0]), simd.total(near[1]), simd.total(near[2])
        detail = minus(pixel, (r * share, g * share, b * share))
        return not any_lane(dot(detail, detail) > limit * limit)
    along, across = along_and_across(pixel, usual)
    return not any_lane((above < 1 - SURE) | (along - WIDE_SLOPE * across > MAX_SPILL))


@inline
def _mean_square_bend(color: HostArray, level: Geometry, at: int) -> float:
    pixel, total = color_at(color, level, at), splat(0)
    for step in (i64(1), i64(level.pitch)):
        after, before = color_at(color, level, at + step), color_at(color, level, at - step)
        bend = minus(minus(after, pixel), minus(pixel, before))
        total += dot(bend, bend)
    return f32(simd.total(total) / f32(LANES))


@_cuda.simd_cpu_impl
def triage_cells(
    start: int,
    stop: int,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    parent_color: HostArray,
    parent_state: HostArray,
    parent_alpha: EmptyIfAbsent,
    parent: Geometry,
    screen: HostArray,
    limit: float,
    max_bend: float,
    motion: EmptyIfAbsent,
    earlier: EmptyIfAbsent,
    alpha: HostArray,
    is_open: HostArray,
    needs_solve: HostArray,
) -> None:
    pitch = level.pitch
    usual = splat(screen[0]), splat(screen[1]), splat(screen[2])
    inputs = local((row.MATTE_INPUTS, LANES), np.float32)
    for cell in range(start, stop):
        at = cell_start(cell, pitch)
        states, unknown = load_square(state, at, pitch), splat(0.5)
        is_open[cell] = needs_solve[cell] = any_lane(states == UNKNOWN)
        is_still = len(motion) > 0 and motion[cell] <= 0
        if is_open[cell] and len(parent_alpha):
            y, x = divmod(at - MARGIN * (i64(pitch) + 1), pitch)
            window = level_row(parent, 0, y // 2 - 1) * parent.pitch + x // 2 - 1 + MARGIN
            above = load_square(parent_alpha, window, parent.pitch)
            pixel, near = color_at(color, level, at), color_at(parent_color, parent, window)
            if _is_settled(above, near, pixel, usual, limit):
                is_open[cell] = needs_solve[cell] = False
                unknown = where(above > 0.5, 1, 0)
            elif not is_still and _mean_square_bend(color, level, at) < max_bend * max_bend:
                inside = where(load_square(parent_state, window, parent.pitch) < OUTSIDE, 1, 0)
                from_color_line(inputs, near, above, inside, pixel)
                if not any_lane(get(inputs, row.LINE_RESIDUAL) > MAX_RESIDUAL):
                    needs_solve[cell] = False
                    unknown = simd.clamp(
                        (1 + 2 * OVERSHOOT) * get(inputs, row.LINE_ALPHA) - OVERSHOOT
                    )
        if is_open[cell] and is_still:
            needs_solve[cell], unknown = False, load_square(earlier, at, pitch)
        known = where(states == FOREGROUND, 1, 0)
        store_square(alpha, at, pitch, where(states == UNKNOWN, unknown, known))
