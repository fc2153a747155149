"""A few tiles from each level of a picture's pyramid, which stand for all of it."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.objects.light import Light
from gpuseg.backend import Backend, DeviceArray, HostArray, ceil_div
from gpuseg.imaging.resampling import Axis

SIDE = 96  # Of a tile.
_TILES = 6  # From each level.
_MIN_SIDE = 16  # Of a level.
_STRIDE = 3  # Between the pixels that rank a tile.


class Tiles(NamedTuple):
    light: Light  # A stack of `SIDE` x `SIDE` pictures.
    levels: HostArray  # For each tile: its level,
    stands_for: HostArray  # how many tiles of that level it stands for,
    places: HostArray  # its slice, top and left,
    sides: HostArray  # and the height and width that lie within the level.


def _pyramid(backend: Backend, light: Light, steps: tuple[float, ...]) -> Iterator[Light]:
    """Yield stacks of slices. Their pixels are square, and twice as wide as the level before's."""
    side, now = max(steps[-2:]), np.array(steps)
    while True:
        factors = np.maximum(side / now, 1)
        light = light.resampled(backend, tuple(map(Axis, light.planes.shape[1:], factors)))
        valid = None if light.valid is None else light.valid.reshape(-1, *light.valid.shape[-2:])
        yield Light(light.planes.reshape(len(light.planes), -1, *light.planes.shape[-2:]), valid)
        if min(light.planes.shape[-2:]) < 2 * _MIN_SIDE:
            return
        side, now = 2 * side, now * factors


@lru_cache
def _spans(length: int) -> HostArray:
    """Return the pixels of each of the tiles that cover an axis. A short one repeats its last."""
    starts = np.linspace(0, max(length - SIDE, 0), ceil_div(length, SIDE)).astype(np.int32)
    return np.minimum(starts[:, None] + np.arange(SIDE, dtype=np.int32), length - 1)


def _busyness(backend: Backend, level: Light) -> DeviceArray:
    """Return the greatest range of a channel in each tile, by slice, row and column."""
    channels, depth, height, width = level.planes.shape
    rows, columns = (_spans(length)[:, ::_STRIDE] for length in (height, width))
    if depth == len(rows) == len(columns) == 1:
        return backend.xp.zeros((1, 1, 1), np.float32)
    at = backend.constant(rows * width)[:, None, :, None] + backend.constant(columns)[:, None]
    values = level.planes.reshape(channels, depth, -1).take(at.reshape(*at.shape[:2], -1), axis=2)
    return (values.max(axis=-1) - values.min(axis=-1)).max(axis=0)


@lru_cache
def _strata(tiles: int, count: int) -> tuple[HostArray, HostArray]:
    """Return some ranks, and how many tiles each stands for. Most are near the top."""
    count = min(count, tiles)
    ends = np.arange(count) + np.geomspace(1, tiles - count + 1, count + 1)[1:].round()
    sizes = np.diff(ends, prepend=0)
    return (ends - sizes / 2 - 0.5).astype(int), sizes


def sample(backend: Backend, parts: Sequence[Light], steps: tuple[float, ...]) -> Tiles:
    """Take tiles from every rank of busyness, but more from the top: a well may be nearly empty."""
    xp, has_mask = backend.xp, any(part.valid is not None for part in parts)
    levels = [(n, each) for part in parts for n, each in enumerate(_pyramid(backend, part, steps))]
    busyness = backend.all_to_host(*(_busyness(backend, each) for _, each in levels))  # Waits.
    planes, valid, rows = [], [], []
    for (number, level), busy in zip(levels, busyness, strict=True):
        ranks, counts = _strata(busy.size, ceil_div(_TILES, len(parts)))
        chosen = np.argsort(-busy, axis=None, kind="stable")[ranks]
        z, row, column = np.unravel_index(chosen, busy.shape)
        height, width = level.planes.shape[2:]
        y, x = _spans(height)[row], _spans(width)[column]
        at = xp.asarray((z[:, None] * height + y) * width)[:, :, None] + xp.asarray(x)[:, None]
        planes.append(level.planes.reshape(len(level.planes), -1).take(at, axis=1))
        if has_mask:
            own = level.valid
            valid.append(xp.ones(at.shape, np.float32) if own is None else own.take(at))
        sides = min(height, SIDE), min(width, SIDE)
        counts = (
            counts * height * width / math.prod(busy.shape + sides)
        )  # Of a slice. Tiles overlap.
        rows += [(number, *each, *sides) for each in zip(counts, z, y[:, 0], x[:, 0], strict=True)]
    light = Light(xp.concatenate(planes, axis=1), xp.concatenate(valid) if has_mask else None)
    table = np.array(rows)
    whole = table.astype(int)
    return Tiles(light, whole[:, 0], table[:, 1], whole[:, 2:5], whole[:, 5:])
