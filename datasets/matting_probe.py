"""The mean of each input of matting's networks on a fixed case, which their weight file records."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import gpuseg
from datasets.made_up import mattes
from datasets.photos import photo
from gpuseg.algorithms.matting.kernels.color_difference import Backing
from gpuseg.algorithms.matting.solve.kernels import network
from gpuseg.algorithms.matting.solve.kernels.input_names import BY_NETWORK
from gpuseg.backend.simd import LANES

_SHAPE = 150, 170  # Enough for two levels.
_MAX_WEIGHTS = 4096  # More than any network reads.


def using(weights):
    """Return a context in which every network has these flat `weights`."""
    return mock.patch.object(network, "weights_of", return_value=weights)


@contextmanager
def recorded_inputs():
    """Yield a list that gets each level's depth, `Level`, cells and (cells, inputs, LANES).

    The inputs are NaN for a cell that the network did not see.
    """
    levels, targets = [], network.targets

    def recording(backend, level, cells, moments, alpha, coarser, depth, backing, scribbled):
        names = BY_NETWORK[network.purpose_of(level, backing)]
        inputs = backend.xp.full((cells.size, len(names), LANES), np.nan, np.float32)
        found = targets(
            backend, level, cells, moments, alpha, coarser, depth, backing, scribbled, inputs
        )
        levels.append((depth, level, cells, backend.to_host(inputs)))
        return found

    with mock.patch.object(network, "targets", recording):
        yield levels


def probe(purpose, device="cpu"):
    """Return each input's mean by name. The weights are zero, so only the code decides it."""
    alpha = mattes.soft_disc(*_SHAPE)[2]
    alpha[20:22, 90:160] = np.maximum(alpha[20:22, 90:160], 0.4)
    front, behind = (
        photo(name)[::2, ::2][: _SHAPE[0], : _SHAPE[1]] / 255 for name in ("astronaut", "coffee")
    )
    if purpose == "key":
        behind = (0.8 + 0.2 * behind) * (0.15, 0.7, 0.25)
    picture = alpha[..., None] * front + (1 - alpha[..., None]) * behind
    with using(np.zeros(_MAX_WEIGHTS, np.float32)), recorded_inputs() as levels:
        if purpose == "key":
            gpuseg.matting.key(picture, device=device)
            # The shipped network was fitted with a plate on the finest level alone.
            with mock.patch.object(Backing, "halved", lambda own, *_: own._replace(plate=None)):
                gpuseg.matting.key(picture, plate=behind, device=device)
        elif purpose == "mask":
            gpuseg.matting.refine(picture, alpha[1::3, 1::3], device=device)
        else:
            gpuseg.bayesian_matting(picture, mattes.trimap_of(alpha, 6), device=device)
    means = np.nanmean(np.concatenate([inputs for *_, inputs in levels]), axis=(0, 2), dtype=float)
    return dict(zip(BY_NETWORK[purpose], means.tolist(), strict=True))
