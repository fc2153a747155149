"""Products of long unit vectors: of all pairs, or each query's greatest.

Both bodies add a product's terms in the same order, so they find the same neighbours.
"""

from typing import NamedTuple, Self

import numpy as np

from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    HostArray,
    ceil_div,
    ceil_div_inline,
    f32,
    inline,
    local,
    segment_ops,
    u64,
)
from gpuseg.backend.simd import LANES, any_lane, fma, load, load_part, splat, store, store_part
from gpuseg.backend.simd import total as lane_sum

_TILE = 6  # Keys whose sums are held at once, in 12 of AVX2's 16 registers.
_MIN_LENGTH = 1e-30
_BELOW_ALL = -2.0

_cuda = CudaFile(__file__, TILE=_TILE, MIN_LENGTH=_MIN_LENGTH)


class Nearest(NamedTuple):
    """Each query's k nearest keys so far, the nearest first. An empty place has the key -1."""

    cosines: DeviceArray
    found: DeviceArray

    @classmethod
    def none(cls, backend: Backend, size: int, k: int) -> Self:
        full = backend.xp.full
        return cls(full((size, k), _BELOW_ALL, np.float32), full((size, k), -1, np.int32))


class Cells(NamedTuple):
    """Lists of rows of `keys`, as `segment_ops.members` gives them."""

    keys: DeviceArray
    members: DeviceArray
    ends: DeviceArray


def unit_rows(backend: Backend, rows: DeviceArray, means: DeviceArray | None = None) -> DeviceArray:
    """Return float32 (..., N, C) `rows`, less their (..., C) `means`, at length 1 or else 0."""
    *batch, size, channels = rows.shape
    out = backend.xp.empty(rows.shape, np.float32)
    if means is None:
        means = backend.xp.zeros((*batch, channels), np.float32)
    backend.launch(
        normalize_rows,
        rows.size // channels,
        rows=rows.reshape(-1),
        means=means.reshape(-1),
        size=size,
        channels=channels,
        out=out.reshape(-1),
        cost=channels,
    )
    return out


def all_pairs(backend: Backend, rows: DeviceArray) -> DeviceArray:
    """Return ``rows @ rows.mT`` for (B, N, C) `rows`. It is exactly symmetric."""
    batch, size, channels = rows.shape
    out = backend.xp.empty((batch, size, size), np.float32)
    backend.launch(
        multiply_pairs,
        batch * ceil_div(size, LANES) * ceil_div(size, _TILE),
        rows=rows.reshape(-1),
        size=size,
        channels=channels,
        out=out.reshape(-1),
        cost=_TILE * channels // 4 + 1,
    )
    return out


def search(
    backend: Backend, queries: DeviceArray, among: Cells, cells: DeviceArray, nearest: Nearest
) -> None:
    """Update `nearest` with the keys in each query's one of `cells`, but for the query itself."""
    size, channels = queries.shape
    backend.launch(
        keep_nearest,
        ceil_div(size, LANES),
        queries=queries.reshape(-1),
        order=segment_ops.members(backend, cells, among.ends.size)[0],
        cells=cells,
        size=size,
        keys=among.keys.reshape(-1),
        members=among.members,
        ends=among.ends,
        channels=channels,
        skips_self=among.keys is queries,
        k=nearest.found.shape[1],
        cosines=nearest.cosines.reshape(-1),
        found=nearest.found.reshape(-1),
        cost=ceil_div(among.members.size, among.ends.size) * channels // 4,
    )


@_cuda.simd_cpu_impl
def normalize_rows(
    start: int,
    stop: int,
    rows: HostArray,
    means: HostArray,
    size: int,
    channels: int,
    out: HostArray,
) -> None:
    for row in range(start, stop):
        at, mean, squares = row * channels, row // size * channels, splat(0)
        for c in range(0, channels, LANES):
            left = channels - c
            values = load_part(rows, at + c, 0, left) - load_part(means, mean + c, 0, left)
            store_part(out, at + c, left, values)
            squares += values * values
        length = max(np.sqrt(lane_sum(squares)), f32(_MIN_LENGTH))
        for each in range(u64(at), u64(at + channels)):
            out[each] /= length


@inline
def _transpose(rows: HostArray, at: HostArray, columns: HostArray) -> None:
    """Copy the rows that start `at` these LANES places, each to a column."""
    for c in range(u64(len(columns))):
        for i in range(LANES):
            columns[c, i] = rows[at[i] + c]


@inline
def _multiply(columns: HostArray, keys: HostArray, at: HostArray, sums: HostArray) -> None:
    """Multiply the queries, which are `columns`, by the _TILE keys that start `at` these places."""
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0)
    for c in range(u64(len(columns))):
        values = load(columns, c * u64(LANES))
        s0, s1 = fma(keys[at[0] + c], values, s0), fma(keys[at[1] + c], values, s1)
        s2, s3 = fma(keys[at[2] + c], values, s2), fma(keys[at[3] + c], values, s3)
        s4, s5 = fma(keys[at[4] + c], values, s4), fma(keys[at[5] + c], values, s5)
    for j, each in enumerate((s0, s1, s2, s3, s4, s5)):
        store(sums, j * LANES, each)


@_cuda.simd_cpu_impl
def multiply_pairs(
    start: int, stop: int, rows: HostArray, size: int, channels: int, out: HostArray
) -> None:
    tiles, strips = ceil_div_inline(size, _TILE), ceil_div_inline(size, LANES)
    columns = np.empty((channels, LANES), np.float32)
    at, sums = local((LANES,), np.uint64), local((_TILE, LANES), np.float32)
    for item in range(start, stop):
        tile, left = item % tiles * _TILE, item // tiles % strips * LANES
        origin = item // tiles // strips * size
        if item == start or not tile:
            for i in range(LANES):
                at[i] = (origin + min(left + i, size - 1)) * channels
            _transpose(rows, at, columns)
        for j in range(_TILE):
            at[j] = (origin + min(tile + j, size - 1)) * channels
        _multiply(columns, rows, at, sums)
        for j in range(min(_TILE, size - tile)):
            store_part(out, (origin + tile + j) * size + left, size - left, load(sums, j * LANES))


@inline
def _insert(cosines: HostArray, found: HostArray, at: int, k: int, cosine: float, key: int) -> None:
    slot = u64(at + k - 1)
    while slot > u64(at) and cosines[slot - u64(1)] < cosine:
        cosines[slot], found[slot] = cosines[slot - u64(1)], found[slot - u64(1)]
        slot -= u64(1)
    cosines[slot], found[slot] = cosine, key


@_cuda.simd_cpu_impl
def keep_nearest(
    start: int,
    stop: int,
    queries: HostArray,
    order: HostArray,
    cells: HostArray,
    size: int,
    keys: HostArray,
    members: HostArray,
    ends: HostArray,
    channels: int,
    skips_self: bool,
    k: int,
    cosines: HostArray,
    found: HostArray,
) -> None:
    columns = np.empty((channels, LANES), np.float32)
    at, sums = local((LANES,), np.uint64), local((_TILE, LANES), np.float32)
    least = local((LANES,), np.float32)
    first, stop = start * LANES, min(stop * LANES, size)
    while first < stop:  # Up to LANES queries that search the same cell.
        cell, count = cells[order[first]], 1
        while count < min(LANES, stop - first) and cells[order[first + count]] == cell:
            count += 1
        for i in range(LANES):
            query = order[first + min(i, count - 1)]
            at[i], least[i] = query * channels, cosines[query * k + k - 1] if i < count else np.inf
        _transpose(queries, at, columns)
        end = ends[cell]
        for tile in range(ends[cell - 1] if cell else 0, end, _TILE):
            for j in range(_TILE):
                at[j] = members[min(tile + j, end - 1)] * channels
            _multiply(columns, keys, at, sums)
            for j in range(min(_TILE, end - tile)):
                if not any_lane(load(sums, j * LANES) > load(least, 0)):
                    continue
                for i in range(count):
                    query, key = order[u64(first + i)], members[u64(tile + j)]
                    if sums[j, i] > least[i] and not (skips_self and key == query):
                        _insert(cosines, found, query * k, k, sums[j, i], key)
                        least[i] = cosines[u64(query * k + k - 1)]
        first += count
