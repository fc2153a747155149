"""Sums and searches over all pairs of points, a tile at a time. No distance is ever stored."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuseg.backend import (
    Backend,
    CpuBackend,
    CudaFile,
    DeviceArray,
    HostArray,
    ceil_div,
    f32,
    inline,
    local,
    simd,
)
from gpuseg.backend.simd import LANES, LOG2_E, Lanes, load, splat, store, where

TILE = LANES  # Other points whose distances are held at once. It must divide a group's size.
_MAX_RADII = 8  # A CUDA thread keeps a sum for each in a register.
_FAR = 3e38  # Just below the greatest float32.
_MIN_SQUARED_RADIUS = 1e-37  # Just above the float32 denormals, which CUDA flushes to zero.

_cuda = CudaFile(__file__, TILE=TILE, MAX_RADII=_MAX_RADII, FAR=_FAR, LOG2_E=LOG2_E)


@dataclass(frozen=True)
class PointGroups:
    """Sets of points that are clustered separately, all padded to one multiple of LANES."""

    planes: DeviceArray  # (features, groups, size) float32
    weights: DeviceArray  # (groups, size) float32: how many points each stands for; 0 for padding.

    @classmethod
    def from_table(
        cls, backend: Backend, table: DeviceArray, weights: DeviceArray | float = 1
    ) -> Self:
        """Return one group, from a (points, features) table."""
        size, features = table.shape
        padded = ceil_div(size, LANES) * LANES
        points = cls(
            backend.xp.zeros((features, 1, padded), np.float32),
            backend.xp.zeros((1, padded), np.float32),
        )
        points.planes[:, 0, :size] = table.T
        points.weights[0, :size] = weights
        return points

    @classmethod
    def from_host_table(
        cls, backend: Backend, table: HostArray, weights: HostArray | float = 1
    ) -> Self:
        with CpuBackend() as host:
            points = cls.from_table(host, host.xp.asarray(table), host.xp.asarray(weights))
        return cls(backend.xp.asarray(points.planes), backend.xp.asarray(points.weights))

    @property
    def size(self) -> int:
        return int(self.weights.shape[1])


def densities(
    backend: Backend, groups: PointGroups, radii: HostArray, is_gaussian: bool
) -> tuple[DeviceArray, DeviceArray]:
    """Return each point's density in two parts: from elsewhere, and from its own position.

    The first has a plane for each of up to 8 radii. They are apart so that duplicates get equal
    densities, and faint ones keep their precision.
    """
    if len(radii) > _MAX_RADII:
        raise ValueError(f"densities takes at most {_MAX_RADII} radii, not {len(radii)}")
    xp = backend.xp
    features = len(groups.planes)
    out = xp.empty((len(radii) + 1, *groups.weights.shape), np.float32)
    squared_radii = np.maximum(np.square(radii), _MIN_SQUARED_RADIUS).astype(np.float32)
    backend.launch(
        sum_densities,
        groups.weights.size // LANES,
        points=groups.planes,
        weights=groups.weights.reshape(-1),
        plane=groups.weights.size,
        features=features,
        group_size=groups.size,
        squared_radii=xp.asarray(squared_radii),
        radius_count=len(radii),
        is_gaussian=is_gaussian,
        densities=out,
        cost=groups.size * (features + 4 * len(radii)) // 4,
    )
    return out[:-1], out[-1]


def nearest_above(
    backend: Backend, groups: PointGroups, ranks: DeviceArray
) -> tuple[DeviceArray, DeviceArray]:
    """Return each point's nearest in its group of higher rank, and the distance to it.

    Among equal ranks the earlier point is higher, and of equally near points the earliest is
    taken. The highest gets -1 and its greatest distance. Ranks are not negative.
    """
    return _search(backend, groups, groups, ranks.reshape(-1))


def nearest(backend: Backend, points: PointGroups, others: PointGroups) -> DeviceArray:
    """Return each point's nearest in the one group of `others`."""
    return _search(backend, points, others, None)[0]


def _search(
    backend: Backend, points: PointGroups, others: PointGroups, ranks: DeviceArray | None
) -> tuple[DeviceArray, DeviceArray]:
    found = backend.xp.empty(points.weights.shape, np.int32)
    distance = backend.xp.empty(points.weights.shape, np.float32)
    features = len(points.planes)
    backend.launch(
        find_nearest,
        points.weights.size // LANES,
        points=points.planes,
        plane=points.weights.size,
        others=others.planes,
        other_plane=others.weights.size,
        features=features,
        group_size=others.size,
        ranks=ranks,
        other_weights=others.weights.reshape(-1),
        nearest=found,
        distance=distance,
        cost=others.size * features // 2,
    )
    return found, distance


@inline
def squared_distances(
    points: HostArray, i: int, plane: int, others: HostArray, j: int, features: int
) -> Lanes:
    """Return the squares from the points from `i` on to point `j` of (features, n) `others`."""
    squares = splat(0)
    for f in range(features):
        step = load(points, f * plane + i) - others[f, j]
        squares += step * step
    return squares


@_cuda.simd_cpu_impl
def sum_densities(
    start: int,
    stop: int,
    points: HostArray,
    weights: HostArray,
    plane: int,
    features: int,
    group_size: int,
    squared_radii: HostArray,
    radius_count: int,
    is_gaussian: bool,
    densities: HostArray,
) -> None:
    others = points.reshape(features, plane)
    squares = local((TILE * LANES,), np.float32)
    for i in range(start * LANES, stop * LANES, LANES):
        first = i // group_size * group_size
        copies = splat(0)
        for r in range(radius_count):
            store(densities, r * plane + i, splat(0))
        for tile in range(first, first + group_size, TILE):
            for j in range(TILE):
                square = squared_distances(points, i, plane, others, tile + j, features)
                copies += where(square > 0, 0, weights[tile + j])
                store(squares, j * LANES, where(square > 0, square, _FAR))
            for r in range(radius_count):
                total = splat(0)
                scale = f32(-LOG2_E) / squared_radii[r]
                for j in range(TILE):
                    square = load(squares, j * LANES)
                    if is_gaussian:
                        share = simd.exp2(square * scale)
                    else:
                        share = where(square < squared_radii[r], 1, 0)
                    total += share * weights[tile + j]
                store(densities, r * plane + i, load(densities, r * plane + i) + total)
        store(densities, radius_count * plane + i, copies)


@_cuda.simd_cpu_impl
def find_nearest(
    start: int,
    stop: int,
    points: HostArray,
    plane: int,
    others: HostArray,
    other_plane: int,
    features: int,
    group_size: int,
    ranks: HostArray | None,
    other_weights: HostArray,
    nearest: HostArray,
    distance: HostArray,
) -> None:
    table = others.reshape(features, other_plane)
    for i in range(start * LANES, stop * LANES, LANES):
        first = 0
        rank = splat(-1)
        if ranks is not None:
            first = i // group_size * group_size
            rank = load(ranks, i)
        own = simd.lane_numbers() + (i - first)
        best = splat(_FAR)
        farthest = splat(0)
        found = splat(-1)
        for j in range(group_size):
            if other_weights[first + j] == 0:
                continue
            other = f32(0) if ranks is None else ranks[first + j]
            square = squared_distances(points, i, plane, table, first + j, features)
            wins = ((rank < other) | ((rank == other) & (own > j))) & (square < best)
            best = where(wins, square, best)
            found = where(wins, j, found)
            farthest = simd.maximum(farthest, square)
        store(nearest, i, found)
        store(distance, i, simd.sqrt(where(found < 0, farthest, best)))
