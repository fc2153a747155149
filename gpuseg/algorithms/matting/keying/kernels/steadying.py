"""What keeps a clip's still areas still: conditional replenishment, and a recursive filter.

A cell is compared with its reference, the colours that it had when it last moved. So slow changes
add up and are noticed. A still cell keeps its alpha, and one that moved takes nothing from earlier
frames. The thresholds are ours and empirical.
"""

import math

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import dot, minus
from gpuseg.algorithms.matting.kernels.levels import (
    LAYOUT,
    Geometry,
    Level,
    cell_start,
    color_at,
)
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    HostArray,
    constants_in,
    f32,
    simd,
)
from gpuseg.backend.simd import LANES, any_lane, load_square, store_square, where

MOVED = 0.03  # With this much change beyond the limit, a cell's motion is 1.
STILL_SHARE = 0.5  # Of the step to its new alpha that a still pixel takes, if it is solved.
MAX_RISE = 0.02  # Of a still pixel that is mostly clear, so that no speck appears for one frame.

_cuda = CudaFile(__file__, Geometry, LAYOUT, constants_in(vars()))


def motion_since(
    backend: Backend, reference: DeviceArray, level: Level, limit: float
) -> DeviceArray:
    """Return each cell's motion, from 0 up to an RMS change of `limit`. Update `reference`."""
    motion = backend.xp.empty(level.state.size // LANES, np.float32)
    backend.launch(
        measure_motion,
        motion.size,
        color=level.arguments["color"],
        reference=reference.reshape(-1),
        level=level.geometry,
        limit=limit,
        motion=motion,
        cost=16,
    )
    return motion


def steady(backend: Backend, motion: DeviceArray, earlier: DeviceArray, alpha: DeviceArray) -> None:
    """Draw the planes of `alpha` towards the `earlier` frame's, in place."""
    backend.launch(
        steady_alpha,
        motion.size,
        motion=motion,
        earlier=earlier.reshape(-1),
        pitch=alpha.shape[-1],
        alpha=alpha.reshape(-1),
        cost=8,
    )


@_cuda.simd_cpu_impl
def measure_motion(
    start: int,
    stop: int,
    color: HostArray,
    reference: HostArray,
    level: Geometry,
    limit: float,
    motion: HostArray,
) -> None:
    for cell in range(start, stop):
        at = cell_start(cell, level.pitch)
        pixel = color_at(color, level, at)
        step = minus(pixel, color_at(reference, level, at))
        change = math.sqrt(simd.total(dot(step, step)) / f32(LANES))
        motion[cell] = min(max((change - limit) / f32(MOVED), f32(0)), f32(1))
        if change > limit:
            for c in range(3):
                store_square(reference, c * level.plane + at, level.pitch, pixel[c])


@_cuda.simd_cpu_impl
def steady_alpha(
    start: int, stop: int, motion: HostArray, earlier: HostArray, pitch: int, alpha: HostArray
) -> None:
    for cell in range(start, stop):
        at, moved = cell_start(cell, pitch), motion[cell]
        own, before = load_square(alpha, at, pitch), load_square(earlier, at, pitch)
        if moved >= 1 or not any_lane(abs(own - before) > 0):
            continue
        step = (own - before) * (f32(1) if moved > 0 else f32(STILL_SHARE))
        found = before + where(before > 0.5, step, simd.minimum(step, f32(MAX_RISE) + moved))
        is_reached = ((own <= 0) | (own >= 1)) & (abs(own - before) < MAX_RISE)
        store_square(alpha, at, pitch, where(is_reached, own, found))
