"""The pictures that the object counter is fitted on, with what it should say of each pixel."""

from functools import cache
from typing import NamedTuple

import numpy as np
import tifffile
from scipy import ndimage

from datasets import kinds
from datasets.made_up import blobs
from datasets.made_up.scenes import log_uniform

SHARES = {
    "bowl_grey": 0.24,
    "bowl_stained": 0.2,
    "clinical_nuclei": 0.05,
    "sections": 0.07,
    "ovarian": 0.09,
    "powder": 0.02,
    "made up": 0.29,
    "drawn": 0.04,
}
SETS = list(SHARES)[:-2]


class Case(NamedTuple):
    picture: np.ndarray  # Channels last.
    truth: np.ndarray
    depth: np.ndarray  # From 0 outside to 1 in each object's middle.
    diameters: np.ndarray  # Of each label.
    size: float
    signs: np.ndarray  # For each channel: 1 if objects are bright, and -1 if dark.


def _described(picture, truth):
    depth = np.zeros(truth.shape, np.float32)
    for label, box in enumerate(ndimage.find_objects(truth.clip(0)), 1):
        if box:
            box = tuple(slice(max(each.start - 1, 0), each.stop + 1) for each in box)
            distance = ndimage.distance_transform_edt(truth[box] == label)
            depth[box] += (distance - 0.5).clip(0) / (distance.max() - 0.5)
    areas = np.bincount(truth.clip(0).ravel())
    diameters = 2 * np.sqrt(areas / np.pi) if truth.ndim == 2 else np.cbrt(6 * areas / np.pi)
    real = diameters[1:][areas[1:] > 0]
    size = np.exp(np.average(np.log(real), weights=real)) if real.size else 14
    picture = np.float32(picture).reshape(*truth.shape, -1)
    return Case(picture, truth, depth, diameters, size, np.sign(_contrasts(picture, truth)))


def _contrasts(picture, truth):
    """Return how much brighter than their surroundings the objects are, in each channel."""
    if not (truth > 0).any() or (truth > 0).all():
        return np.ones(picture.shape[-1])
    around = (ndimage.maximum_filter(truth, 9) > 0) & (truth <= 0)
    return picture[truth > 0].mean(axis=0) - picture[around].mean(axis=0)


@cache
def _real(kind, number):
    return _described(*map(tifffile.imread, kinds.files(kind)[number]))


@cache
def _chances(kind):
    """A picture is drawn as often as its file's size, to the power of a half."""
    sizes = np.sqrt([picture.stat().st_size for picture, _ in kinds.files(kind)])
    return sizes / sizes.sum()


def volume(rng):
    size = log_uniform(rng, 12, 18)
    if rng.random() < 0.12:
        return _described(*blobs.drawing(rng, (int(3.5 * size),) * 3, size))
    case = _described(*blobs.blobs(rng, (int(3.5 * size),) * 3, size))
    return case._replace(picture=blobs.degraded(rng, case.picture, size, 1), signs=np.ones(1))


def blank(rng):
    shape = rng.integers(60, 400, 2)
    return _described(blobs.blank(rng, tuple(shape)), np.zeros(shape, np.int32))


def draw(rng, across):
    """Return a real or a made-up picture, often with flaws added. A real one is cropped."""
    kind = rng.choice(list(SHARES), p=list(SHARES.values()))
    if kind not in SETS:
        size = log_uniform(rng, 6, 50)
        make = blobs.blobs if kind == "made up" else blobs.drawing
        case = _described(*make(rng, (int(np.clip(6 * size, 96, 220)),) * 2, size))
        case = case._replace(signs=np.ones(1))
    else:
        case = _real(kind, rng.choice(len(_chances(kind)), p=_chances(kind)))
        side = int(np.clip(across * case.size, 128, 40 * across))
        middle = np.unravel_index(rng.choice(np.flatnonzero(case.truth > 0)), case.truth.shape)
        corner = np.clip(
            middle - rng.integers(side, size=2), 0, (np.array(case.truth.shape) - side).clip(0)
        )
        box = tuple(slice(start, start + side) for start in corner)
        case = Case(*(each[box] for each in case[:3]), *case[3:])
    is_degraded = kind in SETS and rng.random() < (0.5 if case.truth.size < 200_000 else 0.15)
    if kind == "made up" or is_degraded:
        contrast = 1 if kind == "made up" else abs(_contrasts(*case[:2])).max()
        case = case._replace(picture=blobs.degraded(rng, case.picture, case.size, contrast))
    if rng.random() < 0.12:
        levels = case.picture * rng.uniform(60, 200) / np.ptp(case.picture)
        case = case._replace(picture=blobs.compressed(rng, levels))
    sign = rng.choice([-1, 1])
    return case._replace(picture=np.float32(sign * case.picture), signs=sign * case.signs)
