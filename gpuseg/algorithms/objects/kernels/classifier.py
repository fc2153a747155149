"""The trained step: a small network that reads the shape of the brightness around each pixel.

Its inputs are differential invariants at several scales, so a turned picture gives the same. All
are divided by the local contrast. A second pass also reads the first's answers, as in Tu's
auto-context. ``python -m training --only objects`` fits the weights in ``classifier.npz``.
"""

from functools import cache
from importlib import resources
from typing import TypeAlias

import numpy as np

from gpuseg.algorithms import perceptron
from gpuseg.algorithms.objects.kernels import windows
from gpuseg.algorithms.objects.kernels.windows import filtered, lines_around, row_of
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    constants_in,
    f32,
    inline,
    jit,
    local,
    simd,
)
from gpuseg.backend.simd import LANES, Lanes, load_part, store, store_part
from gpuseg.imaging.grid import Shape, lanes_origin

# The planes of a scale space. Each of the means and extremes reaches twice as far as the last.
SCALES, RANGES, CONTEXT_SCALES = 4, 3, 3
GREY, MEANS = 0, 1
WIDEST = MEANS + SCALES
LOWS = WIDEST + 1
HIGHS = LOWS + RANGES
NOISE = HIGHS + RANGES
PLANES = NOISE + 1
MAPS = 2  # What the first pass tells the second: the inside of objects, and their cores.

JET = 5  # A value, its slope, both curvatures, and the one along the slope.
LEVELS = 2 + 2 * RANGES  # The inputs that follow the jets, and then two logarithms.
INPUTS = SCALES * JET + LEVELS + 2
CONTEXT_INPUTS = MAPS * CONTEXT_SCALES * JET
FIRST, SECOND, OUTPUTS = 32, 16, 4  # Units in each layer.

FLOOR = 0.02  # The least local contrast, in the picture's own unit.
CEILING = 256.0
SURE = 0.02  # With less of the inside in the context's second scale, a pixel needs no second pass.
TINY = 1e-12

Weights: TypeAlias = dict[str, HostArray]  # Of each network, by name.

_cuda = CudaFile(__file__, Shape, constants_in(vars()), LOG2_E=simd.LOG2_E)


@cache
def shipped() -> Weights:
    with resources.files(__package__).joinpath("classifier.npz").open("rb") as file:
        return dict(np.load(file))


def scale_space(backend: Backend, grey: DeviceArray) -> DeviceArray:
    """Return the planes of a stack of pictures."""
    planes = backend.xp.empty((PLANES, *grey.shape), np.float32)
    planes[GREY] = grey
    detail = filtered(backend, grey, 1, windows.DETAIL, planes[LOWS])
    for step, spare in (1, NOISE), (2, LOWS), (4, NOISE):
        detail = filtered(backend, detail, step, windows.MEAN, planes[spare])
    _widen(backend, grey, 1, windows.MEAN, planes[MEANS:LOWS])
    _widen(backend, planes[MEANS], 2, windows.LEAST, planes[LOWS:HIGHS])
    _widen(backend, planes[MEANS], 2, windows.GREATEST, planes[HIGHS:NOISE])
    return planes


def context_of(backend: Backend, maps: DeviceArray) -> DeviceArray:
    """Return the planes that the second pass reads of the first's `maps`."""
    context = backend.xp.empty((MAPS, CONTEXT_SCALES, *maps.shape[1:]), np.float32)
    for source, planes in zip(maps, context, strict=True):
        _widen(backend, source, 1, windows.MEAN, planes)
    return context


def _widen(backend: Backend, source: DeviceArray, step: int, kind: int, out: DeviceArray) -> None:
    for scale, plane in enumerate(out):
        source = filtered(backend, source, step << scale, kind, plane)


def classify(
    backend: Backend,
    planes: DeviceArray,
    weights: HostArray,
    out: DeviceArray,
    context: DeviceArray | None = None,
    record: DeviceArray | None = None,
    stride: int = 1,
) -> DeviceArray:
    """Fill `out` with the network's first few outputs, from 0 to 1. `record` gets its inputs.

    Only rows a `stride` apart are read, and the others get 0.
    """
    shape = Shape.of(planes.shape[1:])
    backend.launch(
        classify_pixels,
        windows.item_count(shape),
        planes=planes.reshape(-1),
        context=None if context is None else context.reshape(-1),
        shape=shape,
        weights=backend.constant(weights),
        stride=stride,
        wanted=len(out),
        out=out.reshape(-1),
        record=None if record is None else record.reshape(-1),
        cost=1024,
    )
    return out


@jit
def _jet(
    plane: HostArray, shape: Shape, row: int, x: int, scale: int, inputs: HostArray, first: int
) -> None:
    step = 1 << max(scale - 1, 0)
    above, line, below = lines_around(shape, row, step)
    upper, lower = (
        row_of(plane, above, x, step, shape.width),
        row_of(plane, below, x, step, shape.width),
    )
    left, value, right = row_of(plane, line, x, step, shape.width)
    dx, dy = right - left, lower[1] - upper[1]
    dxx, dyy = (left - value) + (right - value), (upper[1] - value) + (lower[1] - value)
    dxy = ((lower[2] - lower[0]) - (upper[2] - upper[0])) * 0.25
    mean, half = (dxx + dyy) * 0.5, (dxx - dyy) * 0.5
    spread, squared = simd.sqrt(half * half + dxy * dxy), dx * dx + dy * dy
    along = mean + (half * (dx * dx - dy * dy) + 2 * dxy * dx * dy) / (squared + TINY)
    for i, each in enumerate((value, simd.sqrt(squared), mean - spread, mean + spread, along)):
        store(inputs, (first + i) * LANES, each)


@inline
def _get(inputs: HostArray, number: int) -> Lanes:
    return simd.load(inputs, number * LANES)


@inline
def _chance(outputs: HostArray, number: int) -> Lanes:
    return 1 / (1 + simd.exp2(_get(outputs, number) * -simd.LOG2_E))


@inline
def _describe(planes: HostArray, shape: Shape, row: int, x: int, inputs: HostArray) -> None:
    size, at, count = len(planes) // PLANES, row * shape.width + x, shape.width - x
    for scale in range(SCALES):
        _jet(planes[(MEANS + scale) * size :], shape, row, x, scale, inputs, scale * JET)
    first = SCALES * JET
    store(inputs, first * LANES, load_part(planes, at, 0, count))
    for i in range(1, LEVELS + 1):  # From the widest mean to the noise.
        values = load_part(planes, (WIDEST + i - 1) * size + at, 0, count)
        store(inputs, (first + i) * LANES, values)
    lows, highs = first + 2, first + 2 + RANGES
    contrast = simd.splat(FLOOR)
    for i in range(RANGES):
        contrast += (_get(inputs, highs + i) - _get(inputs, lows + i)) * f32(0.5 / (1 << i))
    level, gain = (_get(inputs, lows + 1) + _get(inputs, highs + 1)) * 0.5, 1 / contrast
    for i in range(first + LEVELS):
        value = _get(inputs, i) - level if i >= first or i % JET == 0 else _get(inputs, i)
        store(inputs, i * LANES, simd.minimum(simd.maximum(value * gain, -4), 4))
    noise = simd.minimum(_get(inputs, first + LEVELS) * gain, 1)
    store(inputs, (first + LEVELS) * LANES, simd.log2(noise + 1 / CEILING))
    store(inputs, (first + LEVELS + 1) * LANES, simd.log2(simd.minimum(contrast, CEILING)))


@_cuda.simd_cpu_impl
def classify_pixels(
    start: int,
    stop: int,
    planes: HostArray,
    context: EmptyIfAbsent,
    shape: Shape,
    weights: HostArray,
    stride: int,
    wanted: int,
    out: HostArray,
    record: EmptyIfAbsent,
) -> None:
    room = local((INPUTS + CONTEXT_INPUTS, LANES), np.float32)
    inputs = room[: len(room) if len(context) else INPUTS]
    first, second = local((FIRST, LANES), np.float32), local((SECOND, LANES), np.float32)
    outputs = local((OUTPUTS, LANES), np.float32)
    size = len(planes) // PLANES
    for item in range(start, stop):
        row, x = lanes_origin(item, shape.width)
        at, count = row * shape.width + x, shape.width - x
        is_open = simd.splat(row % stride) < 1
        if len(context):
            near = load_part(context, size + at, 0, count)
            is_open = is_open & (near > SURE)
        if simd.any_lane(is_open):
            _describe(planes, shape, row, x, room)
            for i in range(len(context) // size):
                _jet(context[i * size :], shape, row, x, i % CONTEXT_SCALES, room, INPUTS + i * JET)
            for i in range(len(record) // size):
                store_part(record, i * size + at, count, _get(room, i))
            perceptron.run(weights, inputs, first, second, outputs)
        for i in range(wanted):
            store_part(out, i * size + at, count, simd.where(is_open, _chance(outputs, i), 0))


@jit
def score_columns(table: HostArray, weights: HostArray, scores: HostArray) -> None:
    """Run a network of the same widths on the host. The flat `table` has a row for each input."""
    size = len(scores)
    inputs = local((INPUTS + CONTEXT_INPUTS, LANES), np.float32)[: len(table) // max(size, 1)]
    first, second = local((FIRST, LANES), np.float32), local((SECOND, LANES), np.float32)
    outputs = local((OUTPUTS, LANES), np.float32)
    for at in range(0, size, LANES):
        for i in range(len(inputs)):
            store(inputs, i * LANES, load_part(table, i * size + at, 0, size - at))
        perceptron.run(weights, inputs, first, second, outputs)
        store_part(scores, at, size - at, _chance(outputs, 0))
