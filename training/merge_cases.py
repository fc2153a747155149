"""The pictures that the merge cost is fitted on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from datasets import bsds500, kinds, scenes
from datasets.made_up import mosaics
from datasets.made_up import scenes as made_up_scenes
from datasets.made_up.scenes import log_uniform
from gpuseg import io
from gpuseg.hierarchy.scale import REGIONS_PER_FRAME


class Case(NamedTuple):
    """A picture at its working size."""

    picture: np.ndarray
    truths: list
    unit: float
    min_area: float  # A region of this area is half as worth keeping as a large one.
    slack: float = 1.5  # How far, in pixels, a true boundary is uncertain.


class Source(NamedTuple):
    purpose: str
    weight: float
    make: Callable  # From a random generator to a case.
    stake: float = 4  # How many false boundaries are as bad as one that is missed.


def shrunk(picture, truths, factor):
    size = tuple(max(round(side / factor), 1) for side in picture.shape[1::-1])
    truths = [
        np.array(Image.fromarray(np.int32(each)).resize(size, Image.NEAREST)) for each in truths
    ]
    bands = np.moveaxis(np.atleast_3d(np.float32(picture / 255)), -1, 0)
    bands = [np.array(Image.fromarray(band).resize(size, Image.BOX)) for band in bands]
    return np.dstack(bands).squeeze(), truths


def _photograph(paths, factors, rng, unit=None):
    picture, truths = shrunk(io.read_image(paths[0]), io.read_truths(paths[1]), rng.choice(factors))
    if rng.random() < 0.5:
        picture, truths = picture[:, ::-1], [each[:, ::-1] for each in truths]
    picture = picture ** np.float32(log_uniform(rng, 0.75, 1.33))
    if rng.random() < 0.1:
        picture = picture @ np.float32([0.299, 0.587, 0.114])
    if unit is None:
        unit = truths[0].size / REGIONS_PER_FRAME
        return Case(picture, truths, unit, 5 + unit / 400)
    return Case(picture, truths, unit * log_uniform(rng, 0.25, 2), unit / 2)


def _mosaic(all_paths, rng):
    """Six photographs side by side: a scene with many regions."""
    factor = rng.choice([1, 2])
    cases = [_photograph(all_paths[i], [factor], rng) for i in rng.choice(len(all_paths), 6)]

    def wide(array):
        return array.swapaxes(0, 1) if array.shape[0] > array.shape[1] else array

    def tiled(arrays):
        return np.vstack([np.hstack([wide(each) for each in arrays[i : i + 2]]) for i in (0, 2, 4)])

    picture = tiled([np.atleast_3d(each.picture) * np.ones(3, np.float32) for each in cases])
    truths = [tiled([each.truths[k] + 300 * i for i, each in enumerate(cases)]) for k in range(4)]
    return Case(picture, truths, cases[0].unit * log_uniform(rng, 0.8, 1.8), cases[0].min_area)


def _nuclei(paths, purpose, rng):
    picture, truth = (np.array(Image.open(path)) for path in paths)
    diameter = 2 * np.sqrt(np.median(np.bincount(truth.ravel())[1:]) / np.pi)
    factor = (
        log_uniform(rng, 2.5, 4.5) if purpose == "scene" else diameter / log_uniform(rng, 12, 26)
    )
    picture, truths = shrunk(picture, [truth], factor)
    picture = 1 - picture if rng.random() < 0.15 else picture
    if rng.random() < 0.2:
        picture = picture[..., None] * np.float32(rng.uniform(0.1, 1, 3))
    area = np.pi / 4 * (diameter / factor) ** 2
    return Case(
        picture,
        truths,
        truths[0].size / REGIONS_PER_FRAME if purpose == "scene" else area,
        area / 30,
    )


def _land_cover(paths, purpose, rng):
    picture, truth = (np.array(Image.open(path)) for path in paths)
    factor = rng.choice([1.5, 2, 2, 2.5])
    side = round(380 * factor)
    top, left = (rng.integers(max(length - side, 1)) for length in truth.shape)
    window = np.s_[top : top + side, left : left + side]
    picture, truths = shrunk(picture[window], [truth[window]], factor)
    if rng.random() < 0.5:
        picture, truths = picture.swapaxes(0, 1), [truths[0].T]
    unit = log_uniform(rng, 150, 500)
    return Case(picture, truths, unit, unit / (1 if purpose == "scene" else 2))


def _of_kind(files, diameters, slack, rng):
    """A part of one of a kind's pictures, shrunk until its objects have one of these diameters."""
    picture, truth = map(tifffile.imread, files[rng.integers(len(files))])
    areas = np.bincount(truth[truth > 0])
    diameter = 2 * np.sqrt(np.median(areas[areas >= 20]) / np.pi)
    factor = max(diameter / log_uniform(rng, *diameters), 1)
    side = round(260 * factor)
    top, left = (rng.integers(max(length - side, 1)) for length in truth.shape)
    window = np.s_[top : top + side, left : left + side]
    picture, (truth,) = shrunk(255 * (picture[window] / picture.max()), [truth[window]], factor)
    picture = picture ** np.float32(log_uniform(rng, 0.6, 1.3))
    if picture.ndim == 2 and rng.random() < 0.5:
        picture = 1 - picture
    if rng.random() < 0.5:
        picture, truth = picture.swapaxes(0, 1), truth.T
    area = np.pi / 4 * (diameter / factor) ** 2
    return Case(picture, [truth], area * log_uniform(rng, 0.7, 1.4), area / 20, slack)


def _made_up(draw, purpose, diameters, rng):
    diameter = log_uniform(rng, *diameters)
    side = rng.choice([24, 50, 120, 240, 240, 380]) if purpose == "scene" else 12 * diameter + 40
    shape = int(side), int(side * rng.uniform(1, 1.3))
    picture, truth, blur = draw(rng, shape, min(diameter, side / 2.5))
    if rng.random() < 0.3:  # As 8 bits show it, with flat steps.
        picture = np.round(picture * 255) / 255
    area = np.pi / 4 * diameter**2
    if purpose == "objects" and draw.__module__ == mosaics.__name__:  # Their sizes range widely.
        return Case(picture, [truth], area * log_uniform(rng, 0.5, 1.4), area / 30, 1.5 * blur)
    if purpose == "objects":
        return Case(picture, [truth], area * log_uniform(rng, 0.7, 1.4), area / 8, 1.5 * blur)
    valid = np.ma.count(picture) / (picture.size / truth.size)
    return Case(picture, [truth], valid / log_uniform(rng, REGIONS_PER_FRAME, 30), 4, 1.5 * blur)


def training_sources(has_kinds=True):
    """Return each way to make a case, as often as it is to be used in one pass."""
    photographs = bsds500.cases("train")
    nuclei, land = (scenes.files(kind, is_held_out=False) for kind in ("fluorescence", "aerial"))

    drawings = vars(made_up_scenes) | vars(mosaics)

    def of_kind(kind, count, weight, slack=1, stake=4):
        if not has_kinds:
            return []
        make = partial(_of_kind, kinds.files(kind), (12, 27), slack)
        return count * [Source("objects", weight, make, stake)]

    def made_up(purpose, name, diameters, count, weight, stake=4):
        return count * [
            Source(
                purpose,
                weight,
                partial(_made_up, drawings[name], purpose, diameters),
                stake,
            )
        ]

    return [
        *(
            Source("scene", 2, partial(_photograph, each, [1, 1, 1, 1.3]), 1.35)
            for each in photographs
        ),
        *(
            Source("scene", 0.2, partial(_photograph, each, [2, 3, 5]), 1.25)
            for each in photographs[::2]
        ),
        *30 * [Source("scene", 2, partial(_mosaic, photographs), 1.35)],
        *(Source("scene", 1, partial(_nuclei, each, "scene"), 7) for each in 3 * nuclei),
        *(Source("scene", 1, partial(_land_cover, each, "scene"), 1.25) for each in 3 * land),
        *made_up("scene", "objects", (4, 70), 70, 0.4, 3),
        *made_up("scene", "patchwork", (30, 150), 110, 0.5, 3),
        *made_up("scene", "blank", (30, 31), 50, 0.7),
        *made_up("scene", "clump", (25, 70), 60, 0.4),
        *(
            Source("objects", 0.05, partial(_photograph, each, [2, 3, 4, 6], unit=200), 10)
            for each in photographs[::3]
        ),
        *(Source("objects", 1, partial(_nuclei, each, "objects")) for each in 2 * nuclei),
        *(Source("objects", 0.2, partial(_land_cover, each, "objects"), 20) for each in land),
        *made_up("objects", "objects", (6, 26), 50, 0.7),
        *made_up("objects", "pairs", (10, 26), 50, 0.7),
        *made_up("objects", "tissue", (11, 26), 100, 1, 2.5),
        *made_up("objects", "patchwork", (10, 26), 30, 0.7),
        *made_up("objects", "blank", (10, 26), 20, 0.7),
        *made_up("objects", "clump", (12, 26), 10, 0.5),
        *made_up("objects", "walls", (11, 27), 80, 0.9, 1.5),
        *made_up("objects", "fields", (7, 26), 60, 0.8, 2.5),
        *made_up("objects", "crystals", (13, 27), 80, 1.1, 1.5),
        *made_up("objects", "stones", (13, 27), 40, 0.8, 2),
        *of_kind("endothelium", 12, 0.8, slack=0, stake=2),
        *of_kind("epithelium", 6, 0.8, slack=0, stake=2),
        *of_kind("fields", 24, 0.8, stake=2.5),
        *of_kind("pebbles", 14, 0.8, stake=2),
        *of_kind("precipitates", 10, 0.5),
        *of_kind("fibroblasts", 10, 0.4, stake=2),
    ]
