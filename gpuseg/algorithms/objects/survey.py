"""What a picture's objects look like."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuseg.backend import Backend
from gpuseg.imaging.inputs import Image


class Appearance(NamedTuple):
    size: float
    sign: float
    contrast: float


def survey(
    backend: Backend, parts: Sequence[Image], steps: tuple[float, ...], object_size: float | None
) -> Appearance:
    grey = np.concatenate([backend.to_host(part.pixels).mean(-1).ravel() for part in parts])
    return Appearance(
        object_size or 20.0, float(np.sign(grey.mean() - np.median(grey))), grey.std()
    )
