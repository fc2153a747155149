"""The public function: read the trimap, solve for alpha, separate the layers."""

from dataclasses import dataclass
from typing import Any, Literal

from gpuseg.algorithms.matting import course, solving
from gpuseg.algorithms.matting.course import Layers
from gpuseg.backend import Array, Backend, enter
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import ChannelAxis, Image
from gpuseg.imaging.mattes import take_trimap
from gpuseg.imaging.ranges import DataRange


@dataclass(frozen=True)
class Matte:
    """``image = alpha * foreground + (1 - alpha) * background``, all float32 in 0..1."""

    alpha: Array
    foreground: Array
    """In the image's layout. Where alpha is 0 or 1, both layers hold the image's colour."""
    background: Array
    converged: bool
    """False if the "map" solver reached its limit of 100 steps for some pixel."""


def bayesian_matting(
    image: Array,
    trimap: Array,
    *,
    solver: Literal["posterior", "map"] = "posterior",
    refine: bool = True,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Any = None,
) -> Matte:
    """Separate a subject from its background, with soft edges, by Bayesian matting.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Of any band count. A masked array's masked pixels are known background.
    trimap : array, (H, W), or RGB
        Black is background, white is foreground and grey is to be solved: 0/128/255, 0/1/2 or
        floats. Values within a tenth of either end count as known.
    solver : {"posterior", "map"}
        Average over all pairs of colour clusters, or take the likeliest by the published
        alternating solve.
    refine : bool
        Let sure pixels guide unsure ones along the image's structure.
    channel_axis, data_range, device
        As in `felzenszwalb`.

    Returns
    -------
    Matte
        With ``alpha``, ``foreground`` and ``background`` of `image`'s type and on its device.

    References
    ----------
    Y.-Y. Chuang, B. Curless, D. Salesin and R. Szeliski, "A Bayesian approach to digital
    matting", 2001. A. Levin, D. Lischinski and Y. Weiss, "A closed-form solution to natural
    image matting", 2008.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> ramp = np.linspace(-1, 2, 60).clip(0, 1) * np.ones((40, 1))
    >>> image = np.stack([ramp, 1 - ramp, 0 * ramp], axis=-1)
    >>> matte = gpuseg.bayesian_matting(image, gpuseg.matting.trimap_from_mask(ramp, 8))
    >>> bool(abs(matte.alpha - ramp).max() < 0.05)
    True
    """
    settings = solving.Settings.checked(solver, refine)
    with enter(image, device) as call:
        backend, checks = call.backend, (inputs.only_pictures("bayesian_matting"), _footprint)
        picture = inputs.take_image(call, image, channel_axis, data_range, None, *checks)
        states = take_trimap(call, trimap, picture.shape)
        alpha, *both, converged = _matte(backend, picture, states, settings)
        front, behind = (inputs.in_layout(backend, each, picture.channel_axis) for each in both)
        return Matte(call.give(alpha), call.give(front), call.give(behind), converged)


def _footprint(shape: tuple[int, ...], channels: int) -> float:
    return 8 * channels + 30


def _matte(backend: Backend, picture: Image, trimap: Array, settings: solving.Settings) -> Layers:
    trimap, census = course.take_census(backend, trimap, picture.mask)
    values = course.values_of(backend, picture)
    if not census.checked().unknown:
        return course.known_layers(values, trimap)
    sample = values.reshape(-1, picture.channels)[:: course.sample_stride(picture.size)]
    basis, mask = solving.colour_basis(backend.to_host(sample)), census.mask_to_use(picture.mask)
    return course.solved_layers(backend, values, basis, trimap, mask, settings)
