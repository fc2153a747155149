"""From a feature map's cells to tokens of a fixed width, and from those to regions."""

import numpy as np

from gpuseg.backend import CudaFile, HostArray, f32, simd
from gpuseg.backend.simd import LANES, load, splat, store, where
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.columns import (
    AREA,
    COMPONENTS,
    DIRECTION,
    OFFSET,
    TOKEN_COLUMNS,
    TOKEN_ENERGY,
    TOKEN_SQUARE,
    TOKEN_STEP,
    X,
    Y,
)
from gpuseg.hierarchy.kernels.raster import Raster

_TINY = 1e-36

_cuda = CudaFile(__file__, Raster, columns.WITH_TOKENS, TINY=_TINY)


@_cuda.simd_cpu_impl
def pool_tokens(
    start: int,
    stop: int,
    cells: HostArray,
    source: Raster,
    target: Raster,
    is_unit: bool,
    tokens: HostArray,
    squares: HostArray,
    is_unfit: HostArray,
) -> None:
    """Write each block's mean, padded to whole lanes, and the mean of its cells' squares."""
    height, width, channels = source
    for token in range(start, stop):
        x, y = token % target.width, token // target.width % target.height
        first_row = token // target.width // target.height * height
        top, bottom = y * height // target.height, (y + 1) * height // target.height
        left, right = x * width // target.width, (x + 1) * width // target.width
        share = f32(1) / f32((bottom - top) * (right - left))
        row, energy, square = token * target.channels, splat(0), splat(0)
        for c in range(0, target.channels, LANES):
            total = splat(0)
            for i in range(first_row + top, first_row + bottom):
                for j in range(left, right):
                    value = simd.load_part(cells, (i * width + j) * channels + c, 0, channels - c)
                    total, energy = total + value, energy + value * value
            total = total * share
            square += total * total
            store(tokens, row + c, total)
        squares[token] = simd.total(energy) * share
        if not squares[token] < np.inf:
            is_unfit[0] = 1
        gain = f32(1) / np.sqrt(simd.total(square) + f32(_TINY))
        for at in range(row, row + target.channels * is_unit, LANES):
            store(tokens, at, load(tokens, at) * gain)


@_cuda.simd_cpu_impl
def project_tokens(
    start: int,
    stop: int,
    tokens: HostArray,
    raster: Raster,
    means: HostArray,
    bases: HostArray,
    floors: HostArray,
    rows: HostArray,
) -> None:
    """Write each token's row. One whose square is below its picture's floor has no `DIRECTION`."""
    height, width, channels = raster
    for token in range(start, stop):
        picture = token // width // height
        own, mean = tokens[token * channels :], means[picture * channels :]
        low = high = splat(0)
        for c in range(channels):
            at = (picture * channels + c) * COMPONENTS
            low += (own[c] - mean[c]) * load(bases, at)
            high += (own[c] - mean[c]) * load(bases, at + LANES)
        energy = simd.total(low * low + high * high)
        gain = f32(1) / np.sqrt(energy + floors[picture])
        row = token * TOKEN_COLUMNS
        store(rows, row, where(simd.lane_numbers() == TOKEN_ENERGY, splat(energy), 0))
        rows[row + TOKEN_SQUARE] = energy * gain * gain
        for block, values in (0, low), (LANES, high):
            store(rows, row + DIRECTION + block, values * gain)
            store(rows, row + OFFSET + block, values)


@_cuda.simd_cpu_impl
def sample_tokens(
    start: int,
    stop: int,
    nodes: HostArray,
    node_width: int,
    pictures: HostArray,
    rows: HostArray,
    raster: Raster,
    y_scale: float,
    x_scale: float,
    sums: HostArray,
) -> None:
    """Write each node's area times the rows, interpolated at its centroid."""
    height, width, _ = raster
    across, down = TOKEN_COLUMNS * (width > 1), width * TOKEN_COLUMNS * (height > 1)
    for node in range(start, stop):
        own = nodes[node * node_width :]
        y = min(max((own[Y] / own[AREA] + f32(0.5)) * y_scale - f32(0.5), f32(0)), f32(height - 1))
        x = min(max((own[X] / own[AREA] + f32(0.5)) * x_scale - f32(0.5), f32(0)), f32(width - 1))
        top, left = max(min(int(y), height - 2), 0), max(min(int(x), width - 2), 0)
        first = ((pictures[node] * height + top) * width + left) * TOKEN_COLUMNS
        steps = splat(0)
        for c in range(0, TOKEN_COLUMNS, LANES):
            p, q = load(rows, first + c), load(rows, first + c + across)
            r, s = load(rows, first + c + down), load(rows, first + c + down + across)
            if DIRECTION <= c < OFFSET:
                steps += (
                    (p - q) * (p - q) + (r - s) * (r - s) + (p - r) * (p - r) + (q - s) * (q - s)
                )
            upper, lower = p + (q - p) * (x - f32(left)), r + (s - r) * (x - f32(left))
            value = upper + (lower - upper) * (y - f32(top))
            store(sums, node * TOKEN_COLUMNS + c, value * own[AREA])
        sums[node * TOKEN_COLUMNS + TOKEN_STEP] = simd.total(steps) / f32(4) * own[AREA]
