"""The inputs that a rough mask adds to its network's.

Some of them say how far to trust it. Where a mask is exact, a colour line explains it: from the
picture's own colours if it is sharp, and from blurred ones if it was enlarged.
"""

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import Color, axpy, dot, minus
from gpuseg.algorithms.matting.kernels.levels import (
    CELL,
    OUTSIDE,
    Geometry,
    Level,
    RoughMask,
    cell_start,
    color_at,
)
from gpuseg.algorithms.matting.solve.kernels import features
from gpuseg.algorithms.matting.solve.kernels import input_names as row
from gpuseg.algorithms.matting.solve.kernels.features import (
    FEATURE_CONSTANTS,
    FLOOR,
    SQUARE_FLOOR,
    get,
    put,
)
from gpuseg.algorithms.matting.solve.kernels.hypotheses import HYPOTHESIS_CONSTANTS
from gpuseg.algorithms.matting.solve.palette import CLUSTERS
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
from gpuseg.backend.simd import LANES, Lanes, clamp, load_square, splat, where
from gpuseg.imaging import smooth

# A cell's measures: the mask's variance, what sharp and blurred colours leave of it, its softness.
MASK_VARIANCE, SHARP_RESIDUAL, BLURRED_RESIDUAL, MEAN_SOFTNESS, MEASURES = range(5)
SURVEY_HEAD = MEASURES + 2  # The whole level's measures, the pixel size and the edge width.
BLUR_REACH = 2  # Of a binomial filter.
MEASURE_FLOOR = 1e-4
SEGMENT_FLOOR = 2e-3  # Two sides whose colours are nearer than its root give little detail.

_NEAR_CELLS = 3.0  # The deviation of the Gaussian that averages the cells' measures.
_LEAST_WIDTH = 0.03

MASK_CONSTANTS = constants_in(vars())  # What mask_features.cuh needs.

_cuda = CudaFile(__file__, Geometry, HYPOTHESIS_CONSTANTS, FEATURE_CONSTANTS, MASK_CONSTANTS)


def measure(backend: Backend, level: Level, rough: RoughMask, cells: DeviceArray) -> DeviceArray:
    """Return the measures of the level's rows and columns of cells, which are 0 but in `cells`."""
    xp = backend.xp
    measures = xp.zeros((level.state.shape[1] // CELL, level.pitch // CELL, MEASURES), np.float32)
    backend.launch(
        measure_mask,
        cells.size,
        cells=cells,
        **level.arguments,
        mask=rough.planes.reshape(-1),
        measures=measures.reshape(-1),
        cost=256,
    )
    return measures


def survey(backend: Backend, level: Level, rough: RoughMask, cells: DeviceArray) -> DeviceArray:
    """Return SURVEY_HEAD values for the level, and then the measures around every cell."""
    xp, measures = backend.xp, measure(backend, level, rough, cells)
    if rough.totals:
        whole = xp.asarray(rough.totals[0])
    else:
        whole = arrays.column_sums(backend, measures.reshape(1, -1, MEASURES))[0].astype(np.float32)
    sizes = np.log2(np.array([rough.pixel_size, rough.edge_width + _LEAST_WIDTH], np.float32))
    near = smooth.gaussian(backend, measures, _NEAR_CELLS)
    return xp.concatenate([whole, xp.asarray(sizes), near.reshape(-1)])


@inline
def _binomial(step: int) -> float:
    return f32(6 if step == 0 else 4 if abs(step) == 1 else 1)


@inline
def _blurred(
    color: HostArray, state: HostArray, mask: HostArray, level: Geometry, at: int
) -> tuple[Color, Lanes, Lanes]:
    """Return the colours and the mask after a 5x5 blur, and the mask after a 3x3 one."""
    wide = wide_weight = near = near_weight = zero = splat(0)
    colors = zero, zero, zero
    for dy in range(-BLUR_REACH, BLUR_REACH + 1):
        for dx in range(-BLUR_REACH, BLUR_REACH + 1):
            other = at + dy * level.pitch + dx
            inside = where(load_square(state, other, level.pitch) < OUTSIDE, 1, 0)
            value = load_square(mask, other, level.pitch)
            weight = inside * (_binomial(dy) * _binomial(dx))
            colors = axpy(weight, color_at(color, level, other), colors)
            wide, wide_weight = wide + weight * value, wide_weight + weight
            weight = inside * f32((BLUR_REACH - abs(dy)) * (BLUR_REACH - abs(dx)))
            near, near_weight = near + weight * value, near_weight + weight
    share = 1 / simd.maximum(wide_weight, 1)
    return (
        axpy(share, colors, (zero, zero, zero)),
        wide * share,
        near / simd.maximum(near_weight, 1),
    )


@_cuda.simd_cpu_impl
def measure_mask(
    start: int,
    stop: int,
    cells: HostArray,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    mask: HostArray,
    measures: HostArray,
) -> None:
    line = local((row.MATTE_INPUTS, LANES), np.float32)
    for cell in cells[start:stop]:
        at = cell_start(cell, level.pitch)
        pixel, own = color_at(color, level, at), load_square(mask, at, level.pitch)
        inside = where(load_square(state, at, level.pitch) < OUTSIDE, 1, 0)
        out = measures[cell * MEASURES :]
        softness = simd.total(inside * own * (1 - own)) / f32(LANES)
        out[MEAN_SOFTNESS] = softness
        features.from_color_line(line, pixel, own, inside, pixel)
        out[MASK_VARIANCE] = line[row.WINDOW_DEVIATION, 0] ** 2
        out[SHARP_RESIDUAL] = line[row.LINE_RESIDUAL, 0]
        features.from_color_line(
            line, _blurred(color, state, mask, level, at)[0], own, inside, pixel
        )
        out[BLURRED_RESIDUAL] = line[row.LINE_RESIDUAL, 0]


@inline
def _put_shares(inputs: HostArray, first: int, measures: HostArray) -> None:
    """Write each measure after the variance, as the logarithm of its share of that."""
    variance = measures[MASK_VARIANCE] + f32(MEASURE_FLOOR)
    for i in range(1, MEASURES):
        put(inputs, first + i - 1, simd.log2(splat((measures[i] + f32(MEASURE_FLOOR)) / variance)))


@inline
def from_mask(
    inputs: HostArray,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    cell: int,
    mask: HostArray,
    surveyed: HostArray,
    models: HostArray,
    slope: Color,
) -> None:
    """This reads PRIOR and POSTERIOR_MEAN. `slope` is the colour line's."""
    at = cell_start(cell, level.pitch)
    own = load_square(mask, at, level.pitch)
    colors, wide, near = _blurred(color, state, mask, level, at)
    detail = minus(color_at(color, level, at), colors)
    segment = minus(features.side_mean(models, CLUSTERS), features.side_mean(models, 0))
    projected = dot(detail, segment) / (dot(segment, segment) + f32(SEGMENT_FLOOR))
    put(inputs, row.MASK, own)
    put(inputs, row.SMOOTH_MASK, near)
    put(inputs, row.MASK_WITH_SEGMENT, clamp(own + projected))
    put(inputs, row.MASK_WITH_LINE, clamp(own + dot(detail, slope)))
    put(inputs, row.BLURRED_MASK, wide)
    put(inputs, row.MASK_SOFTNESS, 4 * own * (1 - own))
    put(inputs, row.LOG_MASK_OPACITY, simd.log2(near + FLOOR))
    put(inputs, row.LOG_MASK_TRANSPARENCY, simd.log2(1 - near + FLOOR))
    put(inputs, row.LOG_DETAIL, simd.log2(dot(detail, detail) + SQUARE_FLOOR))

    share = where(load_square(state, at, level.pitch) < OUTSIDE, f32(1 / LANES), 0)
    to_prior, to_posterior = wide - get(inputs, row.PRIOR), own - get(inputs, row.POSTERIOR_MEAN)
    put(inputs, row.MASK_TO_PRIOR, splat(simd.total(share * abs(to_prior))))
    put(inputs, row.MASK_TO_POSTERIOR, splat(simd.total(share * abs(to_posterior))))
    put(inputs, row.MASK_EXCESS, splat(simd.total(share * to_posterior)))
    _put_shares(inputs, row.NEAR_SHARP_MISFIT, surveyed[SURVEY_HEAD + cell * MEASURES :])
    _put_shares(inputs, row.WHOLE_SHARP_MISFIT, surveyed)
    put(inputs, row.LOG_MASK_PIXEL, splat(surveyed[MEASURES]))
    put(inputs, row.LOG_EDGE_WIDTH, splat(surveyed[MEASURES + 1]))
