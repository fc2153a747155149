"""From a picture and the appearance of its objects to their labels."""

import math

import numpy as np

from gpuseg.algorithms.objects.survey import Appearance
from gpuseg.backend import Backend, DeviceArray
from gpuseg.imaging import smooth
from gpuseg.imaging.inputs import Image
from gpuseg.regions.splitting import split


def footprint(shape: tuple[int, ...], channels: int) -> float:
    return 100


def reach(appearance: Appearance, steps: tuple[float, ...]) -> tuple[int, ...]:
    return tuple(math.ceil(5 * appearance.size / step) for step in steps)


def find(
    backend: Backend,
    image: Image,
    appearance: Appearance,
    steps: tuple[float, ...],
    origin: tuple[int, ...],
) -> DeviceArray:
    grey = appearance.sign * image.pixels.astype(np.float32).mean(-1, keepdims=True)
    narrow, wide = (
        smooth.gaussian(backend, grey.copy(), tuple(share * appearance.size / s for s in steps))
        for share in (0.08, 0.8)
    )
    is_inside = (narrow - wide)[..., 0] > 0.3 * appearance.contrast
    return split(is_inside, appearance.size, spacing=steps, mask=image.mask, device=backend.kind)
