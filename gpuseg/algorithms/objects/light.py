"""A picture as planes of linear intensities, at any resolution, with its masked parts filled."""

from typing import NamedTuple, Self

import numpy as np

from gpuseg.algorithms.objects.kernels.windows import MEAN, filtered
from gpuseg.backend import Backend, DeviceArray, HostArray
from gpuseg.imaging.color import intensity_planes
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.ranges import IntensityScale
from gpuseg.imaging.resampling import Axis, combine, resample
from gpuseg.imaging.stacks import Stack

MAX_CHANNELS = 8  # Of more, so many are read, evenly spaced.
_KNEE = 1e4  # In windows. An outline lies at half an object's contrast only in linear light.
_MAX_GAIN = 16  # As for 12 bits, divided by the white of 16.
_FILL_STEPS = 1, 2, 4, 8, 16, 32  # Together they reach further than the classifier sees.


class Light(NamedTuple):
    planes: DeviceArray  # Channels first. Each pixel is multiplied by its `valid`.
    valid: DeviceArray | None  # The share of each pixel that is not masked.

    @classmethod
    def of(cls, backend: Backend, image: Image) -> Self:
        pixels, scale = image.pixels, image.scale._replace(knees=np.array([[-_KNEE, _KNEE]]))
        scale = scale._replace(high=scale.high * _exposure(scale))
        if image.channels > MAX_CHANNELS:
            some = np.linspace(0, image.channels - 1, MAX_CHANNELS).round().astype(int)
            pixels = pixels.take(backend.xp.asarray(some), axis=-1)
            scale = scale._replace(low=scale.low[:, some], high=scale.high[:, some])
        stack = Stack.from_image(Image(pixels, image.mask, scale, -1))
        planes = intensity_planes(backend, stack, image.size)[0].reshape(-1, *image.shape)
        return cls(planes, None if image.mask is None else image.mask.astype(np.float32))

    def projected(self, backend: Backend, weights: HostArray) -> "Light":
        """Return one channel, which is the weighted sum of these."""
        return Light(combine(backend, self.planes, 0, np.zeros(1), weights[None]), self.valid)

    def resampled(self, backend: Backend, axes: tuple[Axis, ...]) -> "Light":
        valid = None if self.valid is None else resample(backend, self.valid, axes)
        return Light(resample(backend, self.planes, axes), valid)

    def filled(self, backend: Backend) -> DeviceArray:
        """Return the planes, with masked pixels like the nearest valid ones of their slice."""
        if self.valid is None:
            return self.planes
        xp, sides = backend.xp, self.planes.shape[-2:]
        sums = xp.concatenate([self.planes, self.valid[None]])
        known = sums
        for step in _FILL_STEPS:
            sums = filtered(backend, sums.reshape(-1, *sides), step, MEAN).reshape(sums.shape)
            known = xp.where(known[-1] > 0, known, sums)
        return known[:-1] / xp.where(known[-1] > 0, known[-1], np.float32(1))


def _exposure(scale: IntensityScale) -> float:
    """Return the share of the range 0..1 that floats use, or 1 for other data and for bytes.

    Faint blocks are a fault of 8-bit files. In finer data, faint things are objects.
    """
    levels = 255 * scale.extremes
    if (scale.low != 0).any() or (scale.high != 1).any() or np.allclose(levels, levels.round()):
        return 1
    return float(np.clip(scale.extremes.max(), 1 / _MAX_GAIN, 1))
