"""Noticing a cut on the GPU, where the host does not wait to look at every frame."""

import math

import numpy as np

from gpuseg.algorithms.matting.keying.kernels.screen_field import DARK
from gpuseg.backend import Backend, CudaFile, DeviceArray, constants_in
from gpuseg.backend.kernel import BLOCK

ACROSS = 16  # The columns of the grid of voters.
SAME_RAY = math.cos(math.radians(7)) ** 2
MIN_SATURATION, MIN_SHARE = 0.25, 0.1  # Of a new screen.
_LOST = 0.25  # A screen is lost when under this much of its share of the frame is left.

_cuda = CudaFile(__file__, constants_in(vars()), DARK=DARK)


def screen_color(
    backend: Backend, values: DeviceArray, known: DeviceArray, share: float
) -> DeviceArray:
    """Return the `known` colour or, if it has lost its `share`, that of a green or blue screen."""
    out = backend.xp.empty(3, np.float32)
    _, height, width, _ = values.shape
    backend.launch(
        _cuda["vote_for_screen"],
        BLOCK,
        values=values.reshape(-1),
        height=height,
        width=width,
        known=known,
        least_share=_LOST * share,
        out=out,
    )
    return out
