"""Nearest neighbours by cosine, among vectors too long for a k-d tree.

A large table is searched through an inverted file (Sivic and Zisserman, 2003): spherical k-means
parts it into cells, and each row searches only the cells whose centres are nearest to it.
"""

import math

import numpy as np

from gpuseg.backend import Backend, DeviceArray, HostArray, arrays, segment_ops
from gpuseg.neighbors.cosines import Cells, Nearest, search, unit_rows

MAX_EXACT = 8192  # Rows.
_PROBES = 4  # Cells that a row searches. Among DINOv2's tokens they hold 95% of its neighbours.
_CELLS_PER_ROOT = 1.5  # Choosing the cells then takes about as long as searching them.
_ROWS_PER_NEIGHBOR = 4  # In a cell, at least, on average.
_SAMPLES_PER_CELL = 16
_CENTER_UPDATES = 2


def nearest_among(
    backend: Backend, queries: DeviceArray, keys: DeviceArray, chosen: HostArray, k: int
) -> Nearest:
    """Return the `k` nearest of the `chosen` rows of `keys`, exactly. All have unit length."""
    xp = backend.xp
    ends = xp.full(1, len(chosen), np.int32)
    nearest = Nearest.none(backend, len(queries), k)
    among = Cells(keys, xp.asarray(chosen.astype(np.int32)), ends)
    search(backend, queries, among, xp.zeros(len(queries), np.int32), nearest)
    return nearest


def nearest_rows(backend: Backend, rows: DeviceArray, k: int, rng: np.random.Generator) -> Nearest:
    """Return each unit row's `k` nearest others: exactly, for up to MAX_EXACT rows."""
    size = len(rows)
    count = min(int(_CELLS_PER_ROOT * math.sqrt(size)), size // (_ROWS_PER_NEIGHBOR * k))
    if size <= MAX_EXACT or count <= _PROBES:
        return nearest_among(backend, rows, rows, np.arange(size), k)
    centers = _centers(backend, rows, count, rng)
    probes = nearest_among(backend, rows, centers, np.arange(count), _PROBES).found
    probes = arrays.contiguous(backend, probes.T)
    among = Cells(rows, *segment_ops.members(backend, probes[0], count))
    nearest = Nearest.none(backend, size, k)
    for cells in probes:
        search(backend, rows, among, cells, nearest)
    return nearest


def _centers(
    backend: Backend, rows: DeviceArray, count: int, rng: np.random.Generator
) -> DeviceArray:
    """Return the centres of spherical k-means on a sample."""
    drawn = rng.choice(len(rows), min(_SAMPLES_PER_CELL * count, len(rows)), replace=False)
    sample = segment_ops.gather(backend, backend.xp.asarray(drawn.astype(np.int32)), rows)
    centers = sample[:count]
    for _ in range(_CENTER_UPDATES):
        cells = nearest_among(backend, sample, centers, np.arange(count), 1).found.reshape(-1)
        sums = segment_ops.segment_sum(backend, cells, count, sample, np.float32)
        centers = unit_rows(backend, sums)
    return centers
