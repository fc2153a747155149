"""The public function: read the trimap, solve for alpha, separate the layers."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpuseg.algorithms.matting import layers, solving
from gpuseg.backend import Array, Backend, enter
from gpuseg.imaging import arguments, color, inputs
from gpuseg.imaging.inputs import ChannelAxis, DataRange, Image
from gpuseg.imaging.mattes import BACKGROUND, FOREGROUND, UNKNOWN, take_trimap

_BASIS_SAMPLES = 20_000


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
    settings = solving.Settings(
        arguments.one_of("solver", solver, ("posterior", "map")),
        bool(arguments.one_of("refine", refine, (True, False))),
    )
    with enter(image, device) as call:
        backend, check_shape = call.backend, inputs.only_pictures("bayesian_matting")
        picture = inputs.take_image(call, image, channel_axis, data_range, None, check_shape)
        states = take_trimap(call, trimap, picture.shape)
        alpha, *both, converged = _matte(backend, picture, states, settings)
        front, behind = (inputs.in_layout(backend, each, picture.channel_axis) for each in both)
        return Matte(call.give(alpha), call.give(front), call.give(behind), converged)


def check_sides(background: int, unknown: int, foreground: int) -> None:
    """Refuse a trimap that has these numbers of pixels, if it cannot be solved."""
    for side, shade, count in (
        ("foreground", "white", foreground),
        ("background", "black", background),
    ):
        if unknown and not count:
            raise ValueError(
                f"trimap has unknown pixels but no {side}; paint some sure {side} {shade}"
            )


def _matte(
    backend: Backend, picture: Image, trimap: Array, settings: solving.Settings
) -> tuple[Array, Array, Array, bool]:
    xp, mask = backend.xp, picture.mask
    if mask is not None:
        if not bool(((trimap == BACKGROUND) & mask).any()):  # Waits for the device.
            mask = None  # The masked pixels, now black, are all the background there is.
        trimap = trimap * picture.mask
    # Each count waits for the device.
    counts = [int(xp.count_nonzero(trimap == s)) for s in (BACKGROUND, UNKNOWN, FOREGROUND)]
    check_sides(*counts)
    values = color.intensities(backend, picture, np.float32)
    xp.clip(values, 0, 1, out=values)
    if not counts[UNKNOWN]:
        return (trimap == FOREGROUND).astype(np.float32), values, values.copy(), True

    sample = values.reshape(-1, picture.channels)[:: 1 + picture.size // _BASIS_SAMPLES]
    basis = solving.colour_basis(backend.to_host(sample))
    solved = solving.solve(
        backend, solving.finest_level(backend, values, basis, trimap, mask), settings
    )
    both = layers.separate(
        backend, solved.level, solved.table, solved.alpha, values, basis, settings.solver == "map"
    )
    return solved.level.inside(solved.alpha), *both, solved.converged
