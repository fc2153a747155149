"""The networks' inputs for one cell, for CPU kernels. Each function writes some of their rows."""

from gpuseg.algorithms.matting.kernels import algebra
from gpuseg.algorithms.matting.kernels.algebra import TINY, Color, axpy, dot, inner, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    MIN_CHROMA,
    NARROW_SLOPE,
    WIDE_SLOPE,
    along_and_across,
    chroma_deficit,
    chroma_of,
    light_and_offset,
)
from gpuseg.algorithms.matting.kernels.levels import OUTSIDE, Geometry, color_at
from gpuseg.algorithms.matting.solve.kernels import input_names as row
from gpuseg.algorithms.matting.solve.kernels.band_distances import FAR, distances  # noqa: F401  # For the CUDA body.
from gpuseg.algorithms.matting.solve.kernels.color_models import mean_of
from gpuseg.algorithms.matting.solve.kernels.hypotheses import Evidence
from gpuseg.algorithms.matting.solve.kernels.moments import MIXED, MOMENTS, SOFTNESS, WIDE
from gpuseg.algorithms.matting.solve.palette import CLUSTERS
from gpuseg.backend import HostArray, constants_in, f32, i64, inline, simd
from gpuseg.backend.simd import LANES, Lanes, clamp, load, load_square, splat, store, where
from gpuseg.imaging.inputs.mattes import BACKGROUND, FOREGROUND, UNKNOWN

GAMUT_SLACK = 0.03
LINE_EPSILON = 2e-5  # Regularises the colour line: about the camera's variance.
# Floors under logarithms: of fractions and colours, of their squares, and of weights.
FLOOR, SQUARE_FLOOR, WEIGHT_FLOOR = 2e-3, 1e-5, 1e-5
EVIDENCE_FLOOR = 1e-2

FEATURE_CONSTANTS = constants_in(vars()) | constants_in(vars(row))  # What features.cuh needs.


@inline
def put(inputs: HostArray, name: int, value: Lanes) -> None:
    store(inputs, name * LANES, value)


@inline
def get(inputs: HostArray, name: int) -> Lanes:
    return load(inputs, name * LANES)


@inline
def _mean(values: Lanes, share: Lanes) -> Lanes:
    return splat(simd.total(values * share))


@inline
def side_mean(models: HostArray, first: int) -> Color:
    r = g = b = f32(0)
    for k in range(first, first + CLUSTERS):
        r, g, b = axpy(models[0, k], mean_of(models, k), (r, g, b))
    return r, g, b


@inline
def from_evidence(inputs: HostArray, found: Evidence, prior: Lanes) -> None:
    put(inputs, row.PRIOR, prior)
    put(inputs, row.PRIOR_SOFTNESS, 4 * prior * (1 - prior))
    put(inputs, row.PRIOR_OPACITY, prior + FLOOR)
    put(inputs, row.PRIOR_TRANSPARENCY, 1 - prior + FLOOR)
    put(inputs, row.POSTERIOR_MEAN, found.mean)
    put(inputs, row.POSTERIOR_DEVIATION, simd.sqrt(found.variance))
    put(inputs, row.POSTERIOR_SHIFT, abs(found.mean - prior))
    put(inputs, row.POSTERIOR_OPACITY, found.mean + FLOOR)
    put(inputs, row.POSTERIOR_TRANSPARENCY, 1 - found.mean + FLOOR)
    put(inputs, row.MIXED_MEAN, found.mixed_mean)
    put(inputs, row.MIXED_VARIANCE, found.mixed_variance + SQUARE_FLOOR)
    put(inputs, row.MIXED_PROBABILITY, found.mixed / found.total)
    put(inputs, row.FREE_MEAN, found.free_mean)
    put(inputs, row.CLEAR_EVIDENCE, found.clear + EVIDENCE_FLOOR)
    put(inputs, row.OPAQUE_EVIDENCE, found.opaque + EVIDENCE_FLOOR)
    put(inputs, row.MIXED_EVIDENCE, found.mixed + EVIDENCE_FLOOR)


@inline
def from_color_line(
    inputs: HostArray, colors: Color, alphas: Lanes, inside: Lanes, pixel: Color
) -> Color:
    """Fit alpha to a window of `colors`. Return its slope."""
    share = inside / max(simd.total(inside), f32(1))
    center = _mean(colors[0], share), _mean(colors[1], share), _mean(colors[2], share)
    mean = _mean(alphas, share)
    r, g, b = minus(colors, center)
    a = alphas - mean
    red = _mean(r * r, share), _mean(r * g, share), _mean(r * b, share)
    rest = _mean(g * g, share), _mean(g * b, share), _mean(b * b, share)
    s = algebra.ldl(red + rest, LINE_EPSILON)
    covariance = _mean(r * a, share), _mean(g * a, share), _mean(b * a, share)
    cross = algebra.forward_substitute(s, covariance)
    own = algebra.forward_substitute(s, minus(pixel, center))
    variance, slope = _mean(a * a, share), algebra.back_substitute(s, cross)
    residual = simd.maximum(variance - inner(s, cross, cross), 0)
    put(inputs, row.LINE_ALPHA, clamp(mean + inner(s, cross, own)))
    put(inputs, row.LINE_RESIDUAL, residual + SQUARE_FLOOR)
    put(inputs, row.LINE_SLOPE, dot(slope, slope) + 1)
    put(inputs, row.WINDOW_MEAN, mean)
    put(inputs, row.WINDOW_DEVIATION, simd.sqrt(variance))
    put(inputs, row.WINDOW_DISTANCE, inner(s, own, own) + 1)
    return slope


@inline
def from_models(
    inputs: HostArray, models: HostArray, background: float, foreground: float, pixel: Color
) -> None:
    behind = side_mean(models, 0)
    segment, offset = minus(side_mean(models, CLUSTERS), behind), minus(pixel, behind)
    length = dot(segment, segment) + f32(SQUARE_FLOOR)
    projected = clamp(dot(offset, segment) / length)
    off_segment = axpy(-projected, segment, offset)
    put(inputs, row.PROJECTED_ALPHA, projected)
    put(inputs, row.SEGMENT_LENGTH, splat(length))
    put(inputs, row.SEGMENT_DISTANCE, dot(off_segment, off_segment) + SQUARE_FLOOR)
    put(inputs, row.BACKGROUND_WEIGHT, splat(background + f32(WEIGHT_FLOOR)))
    put(inputs, row.FOREGROUND_WEIGHT, splat(foreground + f32(WEIGHT_FLOOR)))

    near, wide = models[MOMENTS], models[MOMENTS][WIDE:]
    unknown, widely = near[UNKNOWN] + f32(TINY), wide[UNKNOWN] + f32(TINY)
    put(inputs, row.NEAR_MIXED, splat(near[MIXED] / unknown))
    put(inputs, row.NEAR_SOFTNESS, splat(near[SOFTNESS] / unknown))
    put(inputs, row.NEAR_BACKGROUND, splat(near[BACKGROUND] + f32(WEIGHT_FLOOR)))
    put(inputs, row.NEAR_FOREGROUND, splat(near[FOREGROUND] + f32(WEIGHT_FLOOR)))
    put(inputs, row.WIDE_MIXED, splat(wide[MIXED] / widely))
    put(inputs, row.WIDE_SOFTNESS, splat(wide[SOFTNESS] / widely))
    put(inputs, row.WIDE_BACKGROUND, splat(wide[BACKGROUND] / (widely + wide[BACKGROUND])))
    put(inputs, row.WIDE_FOREGROUND, splat(wide[FOREGROUND] / (widely + wide[FOREGROUND])))


@inline
def from_band(
    inputs: HostArray, columns: HostArray, level: Geometry, at: int, is_unknown: simd.LaneMask
) -> None:
    """This reads PRIOR and PROJECTED_ALPHA."""
    to_clear, to_opaque = distances(columns, level.plane, at, level.pitch)
    across = to_clear / (to_clear + to_opaque + FLOOR)
    alpha = across * across * across * (10 + across * (6 * across - 15))
    share = where(is_unknown, 1, 0)
    share /= simd.total(share)
    prior, projected = get(inputs, row.PRIOR), get(inputs, row.PROJECTED_ALPHA)
    put(inputs, row.BACKGROUND_DISTANCE, to_clear + 1)
    put(inputs, row.FOREGROUND_DISTANCE, to_opaque + 1)
    put(inputs, row.BAND_POSITION, across)
    put(inputs, row.GEOMETRIC_ALPHA, alpha)
    put(inputs, row.GEOMETRIC_TO_PRIOR, _mean(abs(alpha - prior), share))
    put(inputs, row.GEOMETRIC_TO_PROJECTED, _mean(abs(alpha - projected), share))


@inline
def from_neighbors(
    inputs: HostArray, color: HostArray, state: HostArray, level: Geometry, at: int
) -> None:
    pixel, contrast = color_at(color, level, at), splat(0)
    for step in (-1, 1, -i64(level.pitch), i64(level.pitch)):
        change = minus(color_at(color, level, at + step), pixel)
        other = load_square(state, at + step, level.pitch)
        contrast += where(other < OUTSIDE, dot(change, change), 0)
    put(inputs, row.CONTRAST, contrast + SQUARE_FLOOR)


@inline
def from_screen(inputs: HostArray, pixel: Color, behind: Color, has_plate: bool) -> None:
    along, across = along_and_across(pixel, behind)
    light, offset = light_and_offset(pixel, behind)
    keyed = clamp(1 - along + WIDE_SLOPE * across)
    least = splat(0)
    for own, screen in ((pixel[0], behind[0]), (pixel[1], behind[1]), (pixel[2], behind[2])):
        least = simd.maximum(least, (own - screen) / (simd.maximum(1 - screen, 0) + GAMUT_SLACK))
        least = simd.maximum(least, (screen - own) / (simd.maximum(screen, 0) + GAMUT_SLACK))
    chroma = chroma_of(behind)
    front = axpy(keyed - 1, behind, pixel)
    lightness = (front[0] + front[1] + front[2]) / (3 * keyed + GAMUT_SLACK)
    put(inputs, row.WIDE_KEY, keyed)
    put(inputs, row.CHROMA_KEY, clamp(1 - along))
    put(inputs, row.NARROW_KEY, clamp(1 - along + NARROW_SLOPE * across))
    put(inputs, row.GAMUT_ALPHA, clamp(least))
    put(inputs, row.CHROMA_ALONG, simd.minimum(simd.maximum(along, -1), 2))
    put(inputs, row.CHROMA_ACROSS, simd.minimum(across, 2))
    put(inputs, row.SCREEN_LIGHT, simd.minimum(simd.maximum(light, 0), 3))
    put(inputs, row.SUBJECT_LIGHTNESS, clamp(lightness))
    put(inputs, row.HAS_PLATE, splat(f32(has_plate)))
    put(inputs, row.LOG_SCREEN_DISTANCE, simd.log2(dot(offset, offset) + SQUARE_FLOOR))
    put(inputs, row.LOG_SCREEN_CHROMA, simd.log2(dot(chroma, chroma) + MIN_CHROMA))
    put(inputs, row.LOG_CHROMA_ACROSS, simd.log2(across + FLOOR))
    deficit, lit = chroma_deficit(along, across, light), clamp(light) + GAMUT_SLACK
    put(inputs, row.CHROMA_DEFICIT, clamp(deficit))
    put(inputs, row.RELATIVE_DEFICIT, clamp(deficit / lit))
    put(inputs, row.LOG_SCREEN_LIGHT, simd.log2(lit))


@inline
def from_screen_samples(inputs: HostArray, models: HostArray) -> None:
    mean = side_mean(models, 0)
    square = dot(mean, mean) + f32(SQUARE_FLOOR)
    whole = along = f32(0)
    for k in range(CLUSTERS):
        s = models[4, k], models[5, k], models[6, k], models[7, k], models[8, k], models[9, k]
        step = minus(mean_of(models, k), mean)
        shared = dot(step, mean)
        whole += models[0, k] * (s[0] + s[3] + s[5] + dot(step, step))
        along += models[0, k] * (dot(mean, algebra.matvec(s, mean)) + shared * shared) / square
    put(inputs, row.LOG_SCREEN_SHADING, simd.log2(splat(abs(along) / square + SQUARE_FLOOR)))
    put(inputs, row.LOG_SCREEN_MOTTLE, simd.log2(splat(abs(whole - along) + SQUARE_FLOOR)))


@inline
def take_logarithms(inputs: HostArray) -> None:
    for name in range(row.BACKGROUND_DISTANCE, row.MATTE_INPUTS):
        put(inputs, name, simd.log2(get(inputs, name)))
