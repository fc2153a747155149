"""Taking the screen out of a keyed foreground: what shows through it, and what it casts on it.

A colour's excess is its chroma along the screen's, beyond what its chroma across allows. That may
be spill or the subject's own colour, so it is taken only on one of three kinds of evidence:

- It is a faint cast on grey.
- The subject's rim has more of it than its inside. That measures the spill of the whole shot.
  So does a wide veil, whose dense folds hold the screen's light.
- The pixel is at an edge, and has more of it than the opaque pixel just inside.

These steps are ours, and their thresholds are empirical.
"""

import math

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import TINY, Color, axpy, dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    MIN_CHROMA,  # noqa: F401  # For the CUDA body.
    WIDE_SLOPE,  # noqa: F401  # For the CUDA body.
    Backing,
    along_and_square,
    chroma_of,
    field_at,
)
from gpuseg.algorithms.matting.kernels.levels import MARGIN, Geometry, Level
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    HostArray,
    arrays,
    constants_in,
    f32,
    inline,
    local,
    simd,
)
from gpuseg.backend.simd import LANES, Lanes, any_lane, load, store, where
from gpuseg.imaging.grid import Shape

# The solve takes F from nearby samples, which a veil lacks, and its B then strays from the screen.
# Both move half way to the screen's own answer at this stray, and at this alpha. Both are squared.
STRAY = 0.04**2
THIN = 0.08**2

FAINT_CAST, OWN_CAST = 0.14, 0.22  # Of a colour's brightness: all of it is spill, and none is.
VIVID = 1.2  # Times the square of its chroma across the screen's, a colour's excess is its own.
SOLID = 0.8  # From this alpha to 1, a pixel comes to count as opaque.
SHEER = 0.2  # A veil's alpha lies between this and that.
INSIDE = 6  # In reaches from the rim.
SPILL_IN_DROPS = 8  # The most that is taken, against the drop in excess from the rim inwards.
# The drop is the sum of these, in which the subject's own pattern cancels.
_DROP_QUANTILES = 0.1, 0.9
_DROP_SHARE = 0.1  # Of a frame's own, in a clip.
_REACH, _MIN_REACH = 0.004, 2  # As a share of the picture's side, and in pixels.
_WAYS = (0, 1), (0, -1), (1, 0), (-1, 0)

_cuda = CudaFile(__file__, Geometry, Shape, constants_in(vars()))


def clean(
    backend: Backend,
    level: Level,
    backing: Backing,
    alpha: DeviceArray,
    foreground: DeviceArray,
    background: DeviceArray,
    amount: float,
    slope: float,
    earlier: DeviceArray | None = None,
) -> DeviceArray:
    """Change one picture's layers in place. `slope` is `screens.despill_slope`'s.

    Return the measure of the shot's spill, which changes only slowly from an `earlier` frame's.
    """
    shared = {
        "color": level.arguments["color"],
        "level": level.geometry,
        "alphas": alpha.reshape(-1),
        "slope": slope,
        "reach": max(round(_REACH * math.sqrt(alpha.size)), _MIN_REACH),
    }
    grid = Shape.of(backing.field.shape[:2])
    drops = backend.xp.empty((1, grid.height * grid.width), np.float32)
    backend.launch(
        measure_rim, drops.size, **shared, screen=backing.color, grid=grid, drops=drops.reshape(-1)
    )
    drop = arrays.quantiles(backend, drops, _DROP_QUANTILES).reshape(-1)
    if earlier is not None:
        drop = earlier + np.float32(_DROP_SHARE) * (drop - earlier)
    backend.launch(
        clean_layers,
        alpha.size,
        **shared,
        **backing.arguments,
        drop=drop,
        amount=amount,
        foreground=foreground.reshape(-1),
        background=background.reshape(-1),
        cost=2,
    )
    return drop


@inline
def _ramp(value: Lanes, low: float, high: float) -> Lanes:
    return simd.clamp((value - f32(low)) / f32(high - low))


@inline
def _run_at(values: HostArray, row: int, x: int, width: int, scratch: HostArray) -> Lanes:
    """Return the values from `x` in the row that starts at `row`. Its ends go on."""
    if 0 <= x <= width - LANES:
        return load(values, row + x)
    for lane in range(LANES):
        scratch[lane] = values[row + min(max(x + lane, 0), width - 1)]
    return load(scratch, 0)


@inline
def _alphas_at(alphas: HostArray, level: Geometry, y: int, x: int, scratch: HostArray) -> Lanes:
    return _run_at(alphas, min(max(y, 0), level.height - 1) * level.width, x, level.width, scratch)


@inline
def _colors_at(color: HostArray, level: Geometry, y: int, x: int, scratch: HostArray) -> Color:
    row = (min(max(y, 0), level.height - 1) + MARGIN) * level.pitch + MARGIN
    red = _run_at(color, row, x, level.width, scratch)
    green = _run_at(color, level.plane + row, x, level.width, scratch)
    return red, green, _run_at(color, 2 * level.plane + row, x, level.width, scratch)


@inline
def _alpha_at(alphas: HostArray, level: Geometry, y: int, x: int) -> float:
    row, column = min(max(y, 0), level.height - 1), min(max(x, 0), level.width - 1)
    return f32(alphas[row * level.width + column])


@inline
def _excess_at(
    color: HostArray, level: Geometry, y: int, x: int, usual: Color, slope: float
) -> float:
    row, column = min(max(y, 0), level.height - 1), min(max(x, 0), level.width - 1)
    at = (row + MARGIN) * level.pitch + column + MARGIN
    pixel = color[at], color[level.plane + at], color[2 * level.plane + at]
    along, square = along_and_square(pixel, usual)
    return f32(max(along - slope * np.sqrt(square), 0))


@_cuda.cpu_impl
def measure_rim(
    start: int,
    stop: int,
    color: HostArray,
    level: Geometry,
    alphas: HostArray,
    slope: float,
    reach: int,
    screen: HostArray,
    grid: Shape,
    drops: HostArray,
) -> None:
    """Walk from each opaque sample towards a clear neighbour. With none, its drop is NaN.

    A sample inside a veil gives all its excess.
    """
    usual = screen[0], screen[1], screen[2]
    apart = level.width // grid.width + 1
    for sample in range(start, stop):
        row, column = divmod(sample, grid.width)
        top = (2 * row + 1) * level.height // (2 * grid.height)
        left = (2 * column + 1) * level.width // (2 * grid.width)
        drops[sample] = np.nan
        if _alpha_at(alphas, level, top, left) < SOLID:
            is_veil = True
            for dy, dx in _WAYS:
                is_veil &= (
                    SHEER < _alpha_at(alphas, level, top + apart * dy, left + apart * dx) < SOLID
                )
            if is_veil:
                drops[sample] = _excess_at(color, level, top, left, usual, slope) / SPILL_IN_DROPS
            continue
        for dy, dx in _WAYS:
            if _alpha_at(alphas, level, top + apart * dy, left + apart * dx) >= SOLID:
                continue
            edge = 1
            while _alpha_at(alphas, level, top + edge * dy, left + edge * dx) >= SOLID:
                edge += 1
            y, x = top + (edge - reach - 1) * dy, left + (edge - reach - 1) * dx
            v, u = y - INSIDE * reach * dy, x - INSIDE * reach * dx
            if min(_alpha_at(alphas, level, y, x), _alpha_at(alphas, level, v, u)) >= 1:
                rim = _excess_at(color, level, y, x, usual, slope)
                drops[sample] = rim - _excess_at(color, level, v, u, usual, slope)


@_cuda.cpu_impl
def clean_layers(
    start: int,
    stop: int,
    color: HostArray,
    level: Geometry,
    alphas: HostArray,
    slope: float,
    reach: int,
    screen: HostArray,
    field: HostArray,
    field_shape: Shape,
    plate: HostArray | None,
    drop: HostArray,
    amount: float,
    foreground: HostArray,
    background: HostArray,
) -> None:
    height, width, plane, pitch = level.height, level.width, level.plane, level.pitch
    usual = screen[0], screen[1], screen[2]
    axis = chroma_of(usual)
    least, unit = min(axis), np.sqrt(dot(axis, axis))
    spill = f32(SPILL_IN_DROPS) * max(drop[0] + drop[1], f32(0))
    hue = axis[0] - least, axis[1] - least, axis[2] - least  # The screen, without its white.
    scratch, fronts = local((LANES,), np.float32), local((6, LANES), np.float32)
    end = start
    while end < stop:  # A run of pixels in one row at a time.
        first, (y, x) = end, divmod(end, width)
        end = min(first + LANES, (y + 1) * width, stop)
        alpha = where(
            simd.lane_numbers() < end - first, _alphas_at(alphas, level, y, x, scratch), 0
        )
        if not any_lane(alpha > 0):
            continue
        front = solved = _colors_at(color, level, y, x, scratch)  # Unless it is mixed.
        is_mixed = any_lane((alpha > 0) & (alpha < 1))
        if is_mixed:
            for c in range(3):
                store(fronts, c * LANES, front[c])
                store(fronts, (3 + c) * LANES, front[c])
            for lane in range(end - first):
                share, at = alphas[first + lane], 3 * (first + lane)
                if not 0 < share < 1:
                    continue
                if plate is None:
                    down, right = f32(y) + f32(0.5), f32(x + lane) + f32(0.5)
                    behind = field_at(field, field_shape, down / f32(height), right / f32(width))
                else:
                    there = (y + MARGIN) * pitch + x + lane + MARGIN
                    behind = plate[there], plate[plane + there], plate[2 * plane + there]
                stray = minus((background[at], background[at + 1], background[at + 2]), behind)
                square = (f32(1) - share) * (f32(1) - share) * dot(stray, stray)
                moved = square / (square + f32(STRAY)) * share / (share * share + f32(THIN))
                for c in range(3):
                    fronts[c, lane] = foreground[at + c] + moved * (f32(1) - share) * stray[c]
                    fronts[3 + c, lane] = foreground[at + c]
                    background[at + c] -= moved * share * stray[c]
            front = load(fronts, 0), load(fronts, LANES), load(fronts, 2 * LANES)
            solved = load(fronts, 3 * LANES), load(fronts, 4 * LANES), load(fronts, 5 * LANES)

        along, across = along_and_square(front, usual)
        excess = where(alpha > 0, simd.maximum(along - slope * simd.sqrt(across), 0), 0)
        if any_lane(excess > 0):
            cast = f32(3) * unit * excess / (abs(front[0] + front[1] + front[2]) + TINY)
            own = simd.minimum(excess - spill, excess * _ramp(cast, FAINT_CAST, OWN_CAST))
            own = simd.minimum(simd.maximum(own, f32(VIVID) * unit * across), excess)
            left = own = own * _ramp(alpha, SOLID, 1)
            for way in _WAYS:
                dy, dx = reach * way[0], reach * way[1]
                outer = _alphas_at(alphas, level, y + dy, x + dx, scratch)
                if any_lane(outer < 1):
                    inside = _colors_at(color, level, y - dy, x - dx, scratch)
                    along, across = along_and_square(inside, usual)
                    inner = _ramp(_alphas_at(alphas, level, y - dy, x - dx, scratch), SOLID, 1)
                    inner *= simd.maximum(along - slope * simd.sqrt(across), 0)
                    left = simd.minimum(left, inner + _ramp(outer, SOLID, 1) * (own - inner))
            front = axpy(amount * (left - excess), hue, front)
        elif not is_mixed:
            continue
        for c in range(3):  # As `in_gamut`.
            least_kept = simd.maximum(front[c], simd.minimum(solved[c], 0))
            store(fronts, c * LANES, simd.minimum(least_kept, simd.maximum(solved[c], 1)))
        run = foreground[3 * first :]
        for lane in range(np.uint64(end - first)):
            for c in range(3):
                run[np.uint64(3) * lane + np.uint64(c)] = fronts[c, lane]
