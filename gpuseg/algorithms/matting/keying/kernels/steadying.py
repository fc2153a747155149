"""A motion-adaptive recursive filter on alpha. Where the picture moved, nothing earlier is left.

The thresholds are ours and empirical.
"""

import math

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import dot, minus
from gpuseg.algorithms.matting.kernels.levels import LAYOUT, Geometry, Level, cell_start, color_at
from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, constants_in, f32, simd
from gpuseg.backend.simd import LANES, any_lane, load_square, store_square, where

_STILL = 3, 0.012  # A cell's RMS change up to so many times the noise, but at least so much.
MOVED = 0.05  # With this much more, its motion is 1.
STILL_SHARE = 0.25  # Of the step to its new alpha that a still pixel takes.
MAX_RISE = 0.02  # Of a still pixel that is mostly clear, so that no speck appears for one frame.

_cuda = CudaFile(__file__, Geometry, LAYOUT, constants_in(vars()))


def motion_since(backend: Backend, earlier: Level, level: Level, noise: float) -> DeviceArray:
    """Return each cell's motion, from 0 if noise explains its change to 1."""
    motion = backend.xp.empty(level.state.size // LANES, np.float32)
    backend.launch(
        measure_motion,
        motion.size,
        color=level.arguments["color"],
        earlier=earlier.arguments["color"],
        level=level.geometry,
        limit=max(_STILL[0] * noise, _STILL[1]),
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
    earlier: HostArray,
    level: Geometry,
    limit: float,
    motion: HostArray,
) -> None:
    for cell in range(start, stop):
        at = cell_start(cell, level.pitch)
        step = minus(color_at(color, level, at), color_at(earlier, level, at))
        change = math.sqrt(simd.total(dot(step, step)) / f32(LANES))
        motion[cell] = min(max((change - limit) / f32(MOVED), f32(0)), f32(1))


@_cuda.simd_cpu_impl
def steady_alpha(
    start: int, stop: int, motion: HostArray, earlier: HostArray, pitch: int, alpha: HostArray
) -> None:
    for cell in range(start, stop):
        at, moved = cell_start(cell, pitch), motion[cell]
        own, before = load_square(alpha, at, pitch), load_square(earlier, at, pitch)
        if moved >= 1 or not any_lane(abs(own - before) > 0):
            continue
        step = (own - before) * min(f32(STILL_SHARE) + moved, f32(1))
        found = before + where(before > 0.5, step, simd.minimum(step, f32(MAX_RISE) + moved))
        is_reached = ((own <= 0) | (own >= 1)) & (abs(own - before) < MAX_RISE)
        store_square(alpha, at, pitch, where(is_reached, own, found))
