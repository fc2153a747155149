"""Superpixels as basins: each pixel follows its lower neighbour of the nearest colour."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, f32, i64, inline, u64
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.imaging.color import squared_step
from gpuseg.segments.numbering import number_and_count

_CELL = 8  # Where the relief is flat, each square of this side has one basin.

_cuda = CudaFile(__file__, CELL=_CELL)


class Superpixels(NamedTuple):
    ids: DeviceArray  # int32 from 0, by first appearance; negative where masked.
    count: int  # type: ignore[assignment]


class Relief(NamedTuple):
    """What a method gives for its superpixels."""

    heights: DeviceArray  # float32, lowest at the centres.
    flatness: float  # Differences of height below this mean nothing.
    max_step: float = np.inf  # A pixel follows no neighbour whose colour is further than this.


def basins(
    backend: Backend, features: PixelFeatures, relief: Relief, origin: tuple[int, int] = (0, 0)
) -> Superpixels:
    """Return the 4-connected basins. `origin` is where the pictures start in a larger one."""
    xp, size = backend.xp, relief.heights.size
    height, width = features.stack.shape
    heights = xp.empty(size, np.float32)
    mask = None if features.mask is None else features.mask.reshape(-1)
    backend.launch(
        dent_relief,
        size,
        relief=relief.heights.reshape(-1),
        mask=mask,
        height=height,
        width=width,
        top=origin[0],
        left=origin[1],
        depth=relief.flatness,
        heights=heights,
        cost=2,
    )
    parent = xp.empty(size, np.int32)
    colors = features.smooth_color
    backend.launch(
        find_parents,
        size,
        heights=heights,
        colors=colors.reshape(-1),
        height=height,
        width=width,
        channels=colors.shape[-1],
        max_square=min(relief.max_step, 1e15) ** 2,
        parent=parent,
        cost=8,
    )
    roots = heights.view(np.int32)
    backend.launch(find_centers, size, parent=parent, roots=roots, cost=4)
    return numbered(backend, roots.reshape(features.shape))


def pixels(backend: Backend, features: PixelFeatures) -> Superpixels:
    """Return a superpixel for each valid pixel."""
    ids = backend.xp.arange(features.shape[0] * features.shape[1], dtype=np.int32)
    ids = ids.reshape(features.shape)
    if features.mask is not None:
        ids = backend.xp.where(features.mask, ids, np.int32(-1))
    return numbered(backend, ids)


def numbered(backend: Backend, ids: DeviceArray) -> Superpixels:
    """Number int32 `ids` below their own size, in place. This waits for the device."""
    return Superpixels(ids, int(backend.to_host(number_and_count(backend, ids, ids.size, 0))[0]))


@inline
def _dent(y: int, x: int) -> float:
    """Return the squared distance, in cells, from a place chosen by a hash of the pixel's cell."""
    bits = ((y // _CELL * 40503 + x // _CELL) * 2654435761 & 0xFFFFFFFF) >> 8
    bits = (bits ^ bits >> 11) * 2654435761 & 0xFFFFFFFF
    dy = y % _CELL - (bits >> 16) % _CELL
    dx = x % _CELL - (bits >> 24) % _CELL
    return f32(dy * dy + dx * dx) / f32(_CELL * _CELL)


@_cuda.cpu_impl
def dent_relief(
    start: int,
    stop: int,
    relief: HostArray,
    mask: HostArray,
    height: int,
    width: int,
    top: int,
    left: int,
    depth: float,
    heights: HostArray,
) -> None:
    for row in range(start // width, (stop - 1) // width + 1):
        y = top + row % height
        for at in range(max(start, row * width), min(stop, (row + 1) * width)):
            dented = relief[u64(at)] + depth * _dent(y, left + at - row * width)
            heights[u64(at)] = dented if mask is None or mask[u64(at)] else np.inf


@_cuda.cpu_impl
def find_parents(
    start: int,
    stop: int,
    heights: HostArray,
    colors: HostArray,
    height: int,
    width: int,
    channels: int,
    max_square: float,
    parent: HostArray,
) -> None:
    for row in range(start // width, (stop - 1) // width + 1):
        up, down = width * (row % height > 0), width * (row % height + 1 < height)
        for at in range(max(start, row * width), min(stop, (row + 1) * width)):
            x = at - row * width
            own = heights[u64(at)]
            color = colors[u64(at * channels) :]
            nearest = at
            least = max_square
            for other in (at - up, at - (x > 0), at + (x + 1 < width), at + down):
                square = squared_step(colors[u64(other * channels) :], color, channels)
                is_better = (heights[u64(other)] < own) & (square < least)
                nearest = other if is_better else nearest
                least = square if is_better else least
            parent[u64(at)] = nearest if own < np.inf else -1


@_cuda.cpu_impl
def find_centers(start: int, stop: int, parent: HostArray, roots: HostArray) -> None:
    for pixel in range(u64(start), u64(stop)):
        at = parent[pixel]
        if start <= at < i64(pixel):  # Its parent's root is known.
            roots[pixel] = roots[u64(at)]
            continue
        while at >= 0 and parent[u64(at)] != at:
            at = parent[u64(at)]
        roots[pixel] = at
