"""What a picture's objects look like: their usual size, their colour and their contrast.

In each channel of some tiles of a pyramid, the classifier marks the cores of the bright and the
dark objects that suit the level, and tells their diameters. These vote.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuseg.algorithms.objects.kernels import classifier
from gpuseg.algorithms.objects.light import Light
from gpuseg.algorithms.objects.sampling import SIDE, Tiles, sample
from gpuseg.backend import Backend, DeviceArray, HostArray, flatnonzero

SUITED = 9  # The diameter that suits a level best, in its pixels.
OCTAVES = 4  # The span of the diameters that the classifier can tell, around that one.
_STRIDE = 3  # Between the rows that vote.
_MIN_VOTE = 0.3
_SURE_VOTE = (
    0.99,
    0.85,
)  # For a faint object and a clear one. With none so sure, a picture is empty.
_FAINT = 0.03  # Of the range. JPEG leaves such blocks on blank glass, which must not outvote.
# An object's votes grow as these powers of its chance, its diameter and its contrast.
_CHANCE_POWER, _SIZE_POWER, _CONTRAST_POWER = 6, 0.7, 0.5
_BINS = 4  # In an octave of diameters.
_RIDGE = 0.05  # Keeps the colour axis from faint differences of hue, which files store coarsely.
_SECTION = 0.85  # The usual diameter of a ball's sections, over its own.


class Appearance(NamedTuple):
    size: float  # The usual diameter, in pixels of the finest axis.
    weights: HostArray  # Of the channels, in a sum that objects raise by about 1. Empty if none.


def survey(
    backend: Backend, parts: Sequence[Light], steps: tuple[float, ...], object_size: float | None
) -> Appearance:
    """Look at one picture, or at some `parts` of it."""
    tiles = sample(backend, parts, steps)
    return judge(backend, tiles, classifier.shipped()["survey"], steps, object_size)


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
    xp, shape = backend.xp, tiles.light.planes.shape
    planes, units = scale_space(backend, tiles)
    out = xp.empty((4, *planes.shape[1:]), np.float32)
    classifier.classify(backend, planes, weights, out, stride=_STRIDE)
    band = (planes[classifier.MEANS + 1] - planes[classifier.WIDEST]).reshape(shape)
    band *= units[:, None, None, None]
    cores = out[:2].reshape(2, *shape)  # Bright and dark; channels; tiles.
    if tiles.light.valid is not None:
        cores *= tiles.light.valid
    at = flatnonzero(backend, cores.reshape(-1) > _MIN_VOTE)  # Waits, as does the next line.
    where, chance, size, colors, others = backend.all_to_host(
        at,
        cores.take(at),
        out[2:].take(at),
        band.reshape(len(band), -1).take(at % np.int32(band[0].size), axis=1),
        band[..., ::_STRIDE, ::_STRIDE].copy(),
    )
    is_dark, channel, tile, y, x = np.unravel_index(where, cores.shape)

    # Sizes are in octaves, from the diameter that suits the first level.
    unit = SUITED * max(steps[-2:]) / (_SECTION if len(steps) == 3 else 1)
    level, misfit = tiles.levels[tile], (size - 0.5) * OCTAVES
    octave = level + misfit
    misfit = misfit.clip(np.where(level, -1, 0), np.where(level < tiles.levels.max(), 1, 0))
    chance *= (y < tiles.sides[tile, 0]) & (x < tiles.sides[tile, 1])
    contrast = abs(colors).max(axis=0)
    clarity = contrast**2 / (contrast**2 + _FAINT**2)
    votes = chance**_CHANCE_POWER * (1 - abs(misfit)) * tiles.stands_for[tile]
    votes *= np.exp2(_SIZE_POWER * octave - 2 * (octave - level))
    votes *= contrast**_CONTRAST_POWER * clarity
    if object_size is not None:
        votes *= np.exp2(-((octave - math.log2(object_size / unit)) ** 2) * 2) + 1e-6
    if not (votes[chance > np.interp(clarity, (0, 1), _SURE_VOTE)] > 0).any():
        return Appearance(object_size or unit, np.empty(0))

    votes *= _of_the_winner(votes, is_dark * len(band) + channel, octave)
    usual = float(np.average(octave, weights=votes))
    nearest = np.bincount(level, votes).argmax()
    is_own, others = level == nearest, others[:, tiles.levels == nearest].reshape(len(band), -1)
    axis = _matched_filter(colors[:, is_own], votes[is_own], others.astype(float))
    return Appearance(object_size or unit * 2**usual, axis)


def _of_the_winner(votes: HostArray, kind: HostArray, octave: HostArray) -> HostArray:
    """Return how near each vote is to the kind and the size that most are for."""
    bins = ((octave + OCTAVES / 2) * _BINS).astype(int)
    shape = kind.max() + 1, bins.max() + 1
    tally = np.bincount(kind * shape[1] + bins, votes, math.prod(shape)).reshape(shape)
    tally = ndimage.gaussian_filter1d(tally, _BINS / 2, mode="constant")
    best = np.unravel_index(tally.argmax(), shape)
    return (kind == best[0]) * np.exp2(-(((bins - best[1]) / _BINS) ** 2))


def _matched_filter(colors: HostArray, votes: HostArray, others: HostArray) -> HostArray:
    """Return the weights that best tell `colors` from `others`, and give them a contrast of 1."""
    scatter = others @ others.T
    scatter += (_RIDGE * scatter.trace() + 1e-30) * np.eye(len(scatter))
    axis = np.linalg.solve(scatter, colors @ votes)
    contrasts = abs(axis @ colors)
    contrasts = contrasts.clip(np.average(contrasts, weights=votes) / 20)
    return np.asarray(axis / np.exp(np.average(np.log(contrasts), weights=votes)))
