"""The steps from a picture and its trimap to the layers, for a whole image or a window of one."""

from typing import NamedTuple, Self

import numpy as np

from gpuseg.algorithms.matting import layers, solving
from gpuseg.algorithms.matting.solving import Settings, Solved
from gpuseg.backend import Array, Backend
from gpuseg.imaging import color
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.mattes import BACKGROUND, FOREGROUND, UNKNOWN

_BASIS_SAMPLES = 20_000


class Layers(NamedTuple):
    alpha: Array
    foreground: Array  # Channels last.
    background: Array
    converged: bool


class Census(NamedTuple):
    """A trimap's numbers of pixels. Those of several chunks add up."""

    background: int  # With the masked pixels.
    unknown: int
    foreground: int
    masked: int

    def checked(self) -> Self:
        """Refuse a trimap that cannot be solved."""
        for side, shade in (("foreground", "white"), ("background", "black")):
            if self.unknown and not getattr(self, side):
                raise ValueError(
                    f"trimap has unknown pixels but no {side}; paint some sure {side} {shade}"
                )
        return self

    def mask_to_use(self, mask: Array | None) -> Array | None:
        """Drop the mask if the masked pixels, now black, are all the background there is."""
        return mask if self.background > self.masked else None


def take_census(backend: Backend, trimap: Array, mask: Array | None) -> tuple[Array, Census]:
    """Return `trimap` with its masked pixels as background, and its census."""
    count = backend.xp.count_nonzero  # Each count waits for the device.
    trimap, masked = (trimap, 0) if mask is None else (trimap * mask, int(count(~mask)))
    sides = (int(count(trimap == state)) for state in (BACKGROUND, UNKNOWN, FOREGROUND))
    return trimap, Census._make([*sides, masked])


def values_of(backend: Backend, image: Image) -> Array:
    values = color.intensities(backend, image, np.float32)
    return backend.xp.clip(values, 0, 1, out=values)


def sample_stride(size: int) -> int:
    """Return the distance between the flat positions that `solving.colour_basis` looks at."""
    return 1 + size // _BASIS_SAMPLES


def known_layers(values: Array, trimap: Array) -> Layers:
    return Layers((trimap == FOREGROUND).astype(np.float32), values, values.copy(), True)


def solved_layers(
    backend: Backend,
    values: Array,
    basis: Array,
    trimap: Array,
    mask: Array | None,
    settings: Settings,
    given: Solved | None = None,
) -> Layers:
    """Solve for alpha, from the top or from a `given` level. `values` becomes the foreground."""
    level = solving.finest_level(backend, values, basis, trimap, mask)
    solved = solving.solve(backend, level, settings, given=given)
    foreground, background = layers.separate(
        backend, level, solved.table, solved.alpha, values, basis, settings.solver == "map"
    )
    return Layers(level.inside(solved.alpha), foreground, background, solved.converged)
