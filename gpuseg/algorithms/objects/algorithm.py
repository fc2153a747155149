"""From a picture and the appearance of its objects to their labels.

The picture becomes one channel in which objects are bright, on a grid where they are `WORKING_SIZE`
pixels wide. The classifier marks their insides and their cores there; in a volume, on the slices
along each axis. `parting` makes objects of these maps.
"""

import math
from collections.abc import Callable

import numpy as np

from gpuseg.algorithms.objects.kernels import classifier
from gpuseg.algorithms.objects.kernels.classifier import Weights
from gpuseg.algorithms.objects.kernels.enlarging import enlarge
from gpuseg.algorithms.objects.kernels.windows import MEAN, filtered
from gpuseg.algorithms.objects.light import MAX_CHANNELS, Light
from gpuseg.algorithms.objects.parting import part
from gpuseg.algorithms.objects.survey import Appearance, survey
from gpuseg.backend import Backend, DeviceArray, arrays
from gpuseg.backend.progress import report
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.resampling import Axis
from gpuseg.segments.numbering import number_regions

WORKING_SIZE = 14
MIN_FACTOR = 0.6  # The smallest objects are enlarged no more than this.
_KEPT_SIZE = 11  # Objects from this size to the working one keep the picture's own grid.
_SIGHT = 40  # How far the classifier sees, in working pixels.
_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 23}  # Working pixels, which take 100 bytes each.
_MIN_SLICES = 2.5  # In an object.


def footprint(shape: tuple[int, ...], channels: int) -> float:
    return 75 + 5 * min(channels, MAX_CHANNELS)


def factor_for(size: float) -> float:
    """Return the side of a working pixel."""
    return (
        size / WORKING_SIZE if size > WORKING_SIZE else min(max(size / _KEPT_SIZE, MIN_FACTOR), 1)
    )


def reach(appearance: Appearance, steps: tuple[float, ...]) -> tuple[int, ...]:
    """Return the halo along each axis that gives a part of a picture the labels of the whole."""
    length = (_SIGHT + 2 * WORKING_SIZE) * factor_for(appearance.size)
    return tuple(math.ceil(length / step) for step in steps)


def find_in_whole(
    backend: Backend, image: Image, steps: tuple[float, ...], size: float | None
) -> DeviceArray:
    """Return the labels of a picture, whose own survey gives the appearance."""
    origin = (0,) * len(steps)
    return find(backend, image, lambda light: survey(backend, [light], steps, size), steps, origin)


def find(
    backend: Backend,
    image: Image,
    appearance_of: Callable[[Light], Appearance],
    steps: tuple[float, ...],
    origin: tuple[int, ...],
) -> DeviceArray:
    """Return the labels of a picture, or of the part of one that starts at `origin`."""
    light = Light.of(backend, image)
    appearance = appearance_of(light)
    if not appearance.weights.size:
        return backend.xp.zeros(image.shape, np.int32)
    axes = working_axes(image.shape, appearance.size, steps, origin)
    light = light.projected(backend, appearance.weights)
    light = light.resampled(backend, axes)
    grey, weights = light.filled(backend)[0], classifier.shipped()
    maps = insides_and_cores(backend, grey, weights, is_solid(appearance.size, steps))
    if light.valid is not None:
        maps *= light.valid > 0
    del light
    ids, count = part(backend, grey, maps, weights["parting"])
    return number_regions(backend, enlarge(backend, ids, maps[0], axes, image.mask), count, 1)


def is_solid(size: float, steps: tuple[float, ...]) -> bool:
    """Return whether the upright slices of a volume show its objects' shapes."""
    return len(steps) == 3 and size >= _MIN_SLICES * steps[0]


def working_axes(
    shape: tuple[int, ...], size: float, steps: tuple[float, ...], origin: tuple[int, ...]
) -> tuple[Axis, ...]:
    factors = [factor_for(size) / step for step in steps]
    if len(steps) == 3 and not is_solid(size, steps):
        factors[0] = 1
    return tuple(map(Axis, shape, factors, origin))


def insides_and_cores(
    backend: Backend, grey: DeviceArray, weights: Weights, is_solid: bool
) -> DeviceArray:
    maps = _maps(backend, grey.reshape(-1, *grey.shape[-2:]), weights)
    if is_solid:
        for axis in (1, 2):
            slices = arrays.contiguous(backend, backend.xp.moveaxis(grey, axis, 0))
            maps += backend.xp.moveaxis(_maps(backend, slices, weights), 1, 1 + axis)
        maps /= np.float32(3)
        depths = np.arange(len(grey))
        above, below = (backend.xp.asarray((depths + n).clip(0, depths[-1])) for n in (-1, 1))
        maps[1] += (maps[1].take(above, axis=0) + maps[1].take(below, axis=0)) * np.float32(0.5)
        maps[1] *= np.float32(0.5)
    maps[1] = filtered(backend, maps[1], 1, MEAN)  # Blurred cores have fewer false peaks.
    return maps.reshape(-1, *grey.shape)


def _maps(backend: Backend, grey: DeviceArray, weights: Weights) -> DeviceArray:
    """Return the insides and the cores of a stack of pictures, a few pictures or rows at a time."""
    count, height, width = grey.shape
    rows = max(_AT_ONCE[backend.kind] // width, 8 * _SIGHT)
    pictures = max(rows // height, 1)
    maps = backend.xp.empty((classifier.MAPS, *grey.shape), np.float32)
    for first in range(0, count, pictures):
        for top in range(0, height, rows):
            some, above = slice(first, first + pictures), min(top, _SIGHT)
            found = _classified(backend, grey[some, top - above : top + rows + _SIGHT], weights)
            maps[:, some, top : top + rows] = found[:, :, above : above + rows]
            report("finding objects", first * height + top, count * height)
    return maps


def _classified(backend: Backend, grey: DeviceArray, weights: Weights) -> DeviceArray:
    planes = classifier.scale_space(backend, arrays.contiguous(backend, grey))
    maps = backend.xp.empty((classifier.MAPS, *grey.shape), np.float32)
    classifier.classify(backend, planes, weights["first"], maps)
    context = classifier.context_of(backend, maps)
    return classifier.classify(backend, planes, weights["second"], maps, context)
