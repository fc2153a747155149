"""SLIC's two steps: each pixel goes to its nearest centre, and each centre to its pixels' mean.

Sums are integers, so they depend neither on the order of the threads nor on any tiles.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import (
    CudaFile,
    EmptyIfAbsent,
    HostArray,
    atomics,
    constants_in,
    f32,
    i64,
    inline,
    local,
    prefetch,
    simd,
    u64,
)
from gpuseg.backend.simd import LANES, LaneMask, Lanes

# The columns of a centre and of its sums. A centre whose COUNT is 0 has never had a pixel.
COUNT, Z, Y, X, COLOR = range(5)
# The rows of a picture's `axes`, each with a number for z, y and x.
LENGTH = 0  # Of the whole picture, in pixels,
CELLS = 1  # and in cells.
BOX_START, BOX_LENGTH = 2, 3  # The pixels that are at hand.
WINDOW_START, WINDOW_LENGTH = 4, 5  # The cells whose centres are.
STRIDE = 6  # Along y, between the rows that an iteration samples.
AXIS_ROWS = 7

FIXED_POINT = 16384.0  # What white counts in a sum.
MAX_COLOR = 64.0  # In whites. The total of a SIMD value is then exact in float32.
ROUNDER = 1.5 * 2**23  # Adding this rounds a float32 to a whole number.
_SLOTS = 2 * LANES  # Room for 27 candidates.


class Layout(NamedTuple):
    """An item is one of the `parts` of a cell's rows. Each picture has room for so many `cells`."""

    channels: int
    cells: int
    parts: int


_cuda = CudaFile(__file__, Layout, constants_in(vars()))


@inline
def _extent(axes: HostArray, axis: int, cell: int) -> tuple[int, int]:
    """Return the first pixel of one of the window's cells, and the first of the next."""
    cell += axes[WINDOW_START, axis]
    length, cells = i64(axes[LENGTH, axis]), axes[CELLS, axis]
    return cell * length // cells, (cell + 1) * length // cells


@inline
def _list_candidates(
    axes: HostArray, z: int, y: int, x: int, first: int, centers: HostArray, candidates: HostArray
) -> int:
    """List the cell's own centre, then those around it that have had pixels. Count them."""
    depth, height, width = axes[WINDOW_LENGTH, 0], axes[WINDOW_LENGTH, 1], axes[WINDOW_LENGTH, 2]
    candidates[0], count = first + (z * height + y) * width + x, 1
    for k in range(max(z - 1, 0), min(z + 2, depth)):
        for j in range(max(y - 1, 0), min(y + 2, height)):
            for i in range(max(x - 1, 0), min(x + 2, width)):
                center = first + (k * height + j) * width + i
                if center != candidates[0] and centers[center, COUNT]:
                    candidates[count] = center
                    count += 1
    return count


@inline
def _nearest(
    planes: HostArray, at: int, live: int, channels: int, x: Lanes, near: HostArray, count: int
) -> Lanes:
    """Return a slot of `near` for each of `live` pixels. Its COUNT holds D² along z and y."""
    least, nearest, number = simd.splat(np.inf), simd.splat(0), simd.splat(0)
    for slot in range(u64(count)):
        step = x - near[X, slot]
        square = simd.fma(step, step, simd.splat(near[COUNT, slot]))
        for c in range(channels):
            color = simd.load_part(planes, c * planes.shape[1] + at, 0, live)
            step = color - near[u64(COLOR + c), slot]
            square = simd.fma(step, step, square)
        nearest, least = simd.where(square < least, number, nearest), simd.minimum(square, least)
        number += 1
    return nearest


@inline
def _add(
    planes: HostArray, at: int, live: int, z: int, y: int, x: int, is_own: LaneMask, sums: HostArray
) -> None:
    """Add some lanes to one centre's `sums`. They are whole numbers, whose totals are exact."""
    count = i64(simd.total(simd.where(is_own, 1, 0)))
    sums[COUNT] += count
    sums[Z] += count * z
    sums[Y] += count * y
    sums[X] += count * x + i64(simd.total(simd.where(is_own, simd.lane_numbers(), 0)))
    for c in range(len(planes)):
        color = simd.load_part(planes, c * planes.shape[1] + at, 0, live)
        color = simd.minimum(simd.maximum(color, -MAX_COLOR), MAX_COLOR)
        whole = color * FIXED_POINT + ROUNDER - ROUNDER
        sums[u64(COLOR + c)] += i64(simd.total(simd.where(is_own, whole, 0)))


@_cuda.block_cpu_impl
def assign_pixels(
    start: int,
    stop: int,
    planes: HostArray,
    valid: HostArray,
    axes: HostArray,
    weights: HostArray,
    layout: Layout,
    centers: HostArray,
    phase: float,
    sums: EmptyIfAbsent,
    ids: EmptyIfAbsent,
) -> None:
    channels, cells, parts = layout
    columns = COLOR + channels
    candidates, slots = local((_SLOTS + 1,), np.int32), local((LANES,), np.int32)
    candidates[_SLOTS] = -1
    near = np.zeros((columns, _SLOTS), np.float32)
    own_sums = np.zeros((_SLOTS, columns), np.int64)
    for item in range(start, stop):
        picture, cell = divmod(item // parts, cells)
        own, weight = axes[picture], weights[picture]
        layer, i = divmod(cell, own[WINDOW_LENGTH, 2])
        k, j = divmod(layer, own[WINDOW_LENGTH, 1])
        if k >= own[WINDOW_LENGTH, 0]:
            continue
        (z0, z1), (y0, y1), (x0, x1) = _extent(own, 0, k), _extent(own, 1, j), _extent(own, 2, i)
        front, top, left = own[BOX_START, 0], own[BOX_START, 1], own[BOX_START, 2]
        depth, height, width = own[BOX_LENGTH, 0], own[BOX_LENGTH, 1], own[BOX_LENGTH, 2]
        x0, x1 = max(x0, left), min(x1, left + width)
        count = _list_candidates(own, k, j, i, picture * cells, centers, candidates)
        for slot in range(count):
            for column in range(Z, columns):
                gain = weight[column - Z] if column < COLOR else f32(1)
                near[column, slot] = centers[candidates[slot], column] * gain
        if not centers[candidates[0], COUNT]:
            near[Z, 0] = np.inf
        stride = own[STRIDE, 1] if len(sums) else 1
        first = i64(phase * f32(stride)) + item % parts * stride
        for row in range(first, (z1 - z0) * (y1 - y0), stride * parts):
            z, y = z0 + row // (y1 - y0), y0 + row % (y1 - y0)
            if not (0 <= z - front < depth and 0 <= y - top < height):
                continue
            origin = ((picture * depth + z - front) * height + y - top) * width - left
            for slot in range(0, count, LANES):
                dz = f32(z) * weight[0] - simd.load(near, Z * _SLOTS + slot)
                dy = f32(y) * weight[1] - simd.load(near, Y * _SLOTS + slot)
                simd.store(near, COUNT * _SLOTS + slot, dz * dz + dy * dy)
            for x in range(x0, x1, LANES):
                at, live = origin + x, min(x1 - x, LANES)
                for c in range(channels):
                    prefetch(planes, c * planes.shape[1] + at + 2 * stride * parts * width)
                place = (simd.lane_numbers() + x) * weight[2]
                if channels == 3:  # A fixed number keeps the colours in registers.
                    nearest = _nearest(planes, at, live, 3, place, near, count)
                else:
                    nearest = _nearest(planes, at, live, channels, place, near, count)
                is_valid = simd.load_part(valid, at, 0, live) > 0
                nearest = simd.where(is_valid, nearest, _SLOTS)
                if len(ids):
                    simd.store(slots, 0, nearest)
                    for lane in range(u64(live)):
                        ids[u64(at) + lane] = candidates[u64(slots[lane])]
                for slot in range(u64(count if len(sums) else 0)):
                    if simd.any_lane(nearest == slot):
                        _add(planes, at, live, z, y, x, nearest == slot, own_sums[slot])
        for slot in range(count):
            for column in range(columns if own_sums[slot, COUNT] else 0):
                atomics.add(sums, i64(candidates[slot]) * columns + column, own_sums[slot, column])
                own_sums[slot, column] = 0


@_cuda.cpu_impl
def move_centers(start: int, stop: int, sums: HostArray, columns: int, centers: HostArray) -> None:
    for center in range(start, stop):
        count = f32(sums[center * columns + COUNT])
        for column in range(columns if count else 0):
            unit = f32(FIXED_POINT if column >= COLOR else 1)
            centers[center, column] = f32(sums[center * columns + column]) / (count * unit)
            sums[center * columns + column] = 0
