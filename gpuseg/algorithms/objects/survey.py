"""What a picture's objects look like: their usual size, their colour and their contrast.

A few tiles are taken from each level of a pyramid. In each channel, the classifier marks the cores
of the bright and the dark objects that suit the level, and tells their diameters. These vote.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuseg.algorithms.objects.kernels import classifier
from gpuseg.algorithms.objects.light import Light
from gpuseg.backend import Backend, DeviceArray, HostArray, ceil_div, flatnonzero
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.resampling import Axis

SIDE = 96  # Of a tile.
SUITED = 9  # The diameter that suits a level best, in its pixels.
OCTAVES = 4  # The span of the diameters that the classifier can tell, around that one.
_TILES = 6  # From each level.
_MIN_SIDE = 16  # Of a level.
_STRIDE = 3  # Between the pixels that rank a tile.
_MIN_VOTE = 0.3
_SURE_VOTE = 0.7  # With none so sure, the picture is empty.
_SIZE_POWER = 0.75  # An object's votes grow as this power of its diameter.
_BINS = 4  # In an octave of diameters.
_RIDGE = 0.05  # Keeps the colour axis from faint differences of hue, which files store coarsely.
_SECTION = 0.85  # The usual diameter of a ball's sections, over its own.


class Appearance(NamedTuple):
    size: float  # The usual diameter, in pixels of the finest axis.
    weights: HostArray  # Of the channels, in a sum that objects raise by about 1. Empty if none.


class Tiles(NamedTuple):
    light: Light  # A stack of `SIDE` x `SIDE` pictures.
    levels: HostArray  # For each tile: its level,
    stands_for: HostArray  # how many tiles of that level it stands for,
    places: HostArray  # its slice, top and left,
    sides: HostArray  # and the height and width that lie within the level.


def survey(
    backend: Backend, parts: Sequence[Image], steps: tuple[float, ...], object_size: float | None
) -> Appearance:
    """Look at one picture, or at some `parts` of it."""
    tiles = sample(backend, [Light.of(backend, part) for part in parts], steps)
    return judge(backend, tiles, classifier.shipped()["survey"], steps, object_size)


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


def _spans(length: int) -> HostArray:
    """Return the pixels of each of the tiles that cover an axis. A short one repeats its last."""
    starts = np.linspace(0, max(length - SIDE, 0), ceil_div(length, SIDE)).astype(np.int32)
    return np.minimum(starts[:, None] + np.arange(SIDE, dtype=np.int32), length - 1)


def _busyness(backend: Backend, level: Light) -> DeviceArray:
    """Return the range of each tile's intensities, by slice, row and column."""
    values = level.planes
    for axis in (2, 3):
        spans = _spans(values.shape[axis])[:, ::_STRIDE]
        values = values.take(backend.xp.asarray(spans.ravel()), axis=axis)
    tiles = values.reshape(*values.shape[:2], -1, spans.shape[1], values.shape[3])
    ends = (each(axis=3).reshape(*tiles.shape[:3], *spans.shape) for each in (tiles.max, tiles.min))
    return (next(ends).max(axis=-1) - next(ends).min(axis=-1)).sum(axis=0)


def sample(backend: Backend, parts: Sequence[Light], steps: tuple[float, ...]) -> Tiles:
    """Take tiles from every rank of busyness, but more from the top: a well may be nearly empty."""
    xp = backend.xp
    levels = [(n, each) for part in parts for n, each in enumerate(_pyramid(backend, part, steps))]
    busyness = backend.all_to_host(*(_busyness(backend, each) for _, each in levels))  # Waits.
    planes, valid, rows = [], [], []
    for (number, level), busy in zip(levels, busyness, strict=True):
        count = min(ceil_div(_TILES, len(parts)), busy.size)
        ends = np.arange(count) + np.geomspace(1, busy.size - count + 1, count + 1)[1:].round()
        counts = np.diff(ends, prepend=0)
        chosen = np.argsort(-busy, axis=None, kind="stable")[(ends - counts / 2 - 0.5).astype(int)]
        z, row, column = np.unravel_index(chosen, busy.shape)
        height, width = level.planes.shape[2:]
        y, x = _spans(height)[row], _spans(width)[column]
        at = xp.asarray((z[:, None] * height + y) * width)[:, :, None] + xp.asarray(x)[:, None]
        planes.append(level.planes.reshape(len(level.planes), -1).take(at, axis=1))
        valid.append(xp.ones(at.shape, np.float32) if level.valid is None else level.valid.take(at))
        sides = min(height, SIDE), min(width, SIDE)
        counts *= height * width / math.prod(busy.shape + sides)  # Of one slice; tiles overlap.
        rows.append(np.column_stack(np.broadcast_arrays(number, counts, z, y[:, 0], x[:, 0], *sides)))
    has_mask = any(part.valid is not None for part in parts)
    light = Light(xp.concatenate(planes, axis=1), xp.concatenate(valid) if has_mask else None)
    table = np.concatenate(rows)
    whole = table.astype(int)
    return Tiles(light, whole[:, 0], table[:, 1], whole[:, 2:5], whole[:, 5:])


def scale_space(backend: Backend, tiles: Tiles) -> tuple[DeviceArray, DeviceArray]:
    """Return the planes of each channel's tiles in turn, and each channel's unit.

    That is the usual step between neighbours at full resolution, which is mostly noise.
    """
    xp = backend.xp
    planes = tiles.light.filled(backend)
    finest = planes.take(xp.asarray(np.flatnonzero(tiles.levels == 0)), axis=1)
    units = abs(finest[..., 1:] - finest[..., :-1]).mean(axis=-1).mean(axis=(1, 2))
    units = xp.maximum(units, np.float32(1e-7))
    grey = (planes / units[:, None, None, None]).reshape(-1, SIDE, SIDE)
    return classifier.scale_space(backend, grey), units


def judge(
    backend: Backend,
    tiles: Tiles,
    weights: HostArray,
    steps: tuple[float, ...],
    object_size: float | None,
) -> Appearance:
    xp = backend.xp
    planes, units = scale_space(backend, tiles)
    out = classifier.classify(backend, planes, weights, xp.empty((4, *planes.shape[1:]), np.float32))
    shape = 2, *tiles.light.planes.shape  # Bright and dark; channels; tiles.
    cores = out[:2].reshape(shape)
    if tiles.light.valid is not None:
        cores *= tiles.light.valid
    at = flatnonzero(backend, cores.reshape(-1) > _MIN_VOTE)  # Waits, as does the next line.
    where, chance, size, units = backend.all_to_host(at, cores.take(at), out[2:].take(at), units)
    is_dark, channel, tile, y, x = np.unravel_index(where, shape)

    # Sizes are in octaves, from the diameter that suits the first level.
    unit = SUITED * max(steps[-2:]) / (_SECTION if len(steps) == 3 else 1)
    level, misfit = tiles.levels[tile], (size - 0.5) * OCTAVES
    octave = level + misfit
    misfit = misfit.clip(np.where(level, -1, 0), np.where(level < tiles.levels.max(), 1, 0))
    sureness = chance * ((y < tiles.sides[tile, 0]) & (x < tiles.sides[tile, 1]))
    votes = sureness**3 * (1 - abs(misfit)) * tiles.stands_for[tile]
    votes *= 2 ** (_SIZE_POWER * octave - 2 * (octave - level))
    if object_size is not None:
        votes *= np.exp2(-((octave - math.log2(object_size / unit)) ** 2) * 2) + 1e-6
    if not (votes[sureness > _SURE_VOTE] > 0).any():
        return Appearance(object_size or unit, np.empty(0))

    bins = ((octave + OCTAVES / 2) * _BINS).astype(int)
    tally = np.zeros((2, len(units), bins.max() + 1))
    np.add.at(tally, (is_dark, channel, bins), votes)
    tally = ndimage.gaussian_filter1d(tally, _BINS / 2, mode="constant")
    best = np.unravel_index(tally.argmax(), tally.shape)
    votes *= (is_dark == best[0]) & (channel == best[1])
    votes *= np.exp2(-(((bins - best[2]) / _BINS) ** 2))
    usual = float(np.average(octave, weights=votes))

    # The colour axis is the matched filter of the cores, against the rest of their level.
    nearest = np.bincount(level, votes).argmax()
    own, is_own = np.flatnonzero(tiles.levels == nearest), level == nearest
    means = planes[classifier.MEANS + 1], planes[classifier.WIDEST]
    band = (means[0] - means[1]).reshape(shape[1:]).take(xp.asarray(own), axis=1)
    band = backend.to_host(band) * units[:, None, None, None]  # Waits.
    colors, votes = band[:, own.searchsorted(tile[is_own]), y[is_own], x[is_own]], votes[is_own]
    others = band[..., ::_STRIDE, ::_STRIDE].reshape(len(band), -1).astype(float)
    scatter = others @ others.T
    axis = np.linalg.solve(scatter + _RIDGE * scatter.trace() * np.eye(len(band)), colors @ votes)
    contrast = np.exp(np.average(np.log(abs(axis @ colors) + 1e-30), weights=votes))
    return Appearance(object_size or unit * 2**usual, axis / contrast)
