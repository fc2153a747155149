"""From colours and a trimap to alpha, one level of the pyramid at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.algorithms.matting import estimates, refinement
from gpuseg.algorithms.matting.levels import OUTSIDE, Level, first_guess
from gpuseg.algorithms.matting.moments import local_moments
from gpuseg.algorithms.matting.palette import find_palette
from gpuseg.backend import Array, Backend
from gpuseg.imaging import arguments
from gpuseg.imaging.mattes import UNKNOWN

TOP_PIXELS = 20_000  # The pyramid ends with the first level that has no more.

_STEPS = 12, 30, 40  # On the finest level, the next, and the others.
_FIRST_STEPS = 100


@dataclass(frozen=True)
class Settings:
    solver: str
    refine: bool

    @classmethod
    def checked(cls, solver: Any, refine: Any) -> Self:
        return cls(
            arguments.one_of("solver", solver, ("posterior", "map")),
            bool(arguments.one_of("refine", refine, (True, False))),
        )


class Solved(NamedTuple):
    """A level's answer, with all that the next finer level needs."""

    level: Level
    depth: int
    alpha: Array
    table: Array
    palette: Array
    converged: bool


def colour_basis(sample: Array) -> Array:
    """Return the (bands, 3) matrix that gives the models' colours, for a host table of pixels.

    More than three bands are reduced to their principal components.
    """
    bands = sample.shape[1]
    axes = np.eye(bands, 3)
    if bands > 3:
        axes = np.linalg.eigh(np.cov(sample.T, bias=True))[1][:, :-4:-1]
    return axes * np.sqrt(3 / bands)


def finest_level(
    backend: Backend, values: Array, basis: Array, trimap: Array, mask: Array | None
) -> Level:
    """Return the level of channels-last `values`, which are zero where masked."""
    level = Level.blank(backend, *trimap.shape)
    level.inside(level.state)[...] = trimap
    if mask is not None:
        backend.xp.copyto(level.inside(level.state), OUTSIDE, where=~mask)
    if len(basis) != 3:
        values = values @ backend.xp.asarray(basis, np.float32)
    level.inside(level.colour)[...] = values.transpose(2, 0, 1)
    return level


def solve(
    backend: Backend, level: Level, settings: Settings, depth: int = 0, given: Solved | None = None
) -> Solved:
    """Solve `level`, which is `depth` halvings from the image.

    Coarser levels are solved first, up to the top or to one that is `given`.
    """
    above = given
    if (level.height * level.width > TOP_PIXELS) if given is None else given.depth > depth + 1:
        above = solve(backend, level.parent(backend), settings, depth + 1, given)
    cells = level.cells_with(backend, level.state == UNKNOWN)
    if above is None:
        palette, steps = find_palette(backend, level), _STEPS[-1]
        table = local_moments(backend, level, palette, None, None)
        alpha = first_guess(backend, level, cells, None)
        if settings.refine:  # The image's structure speaks first, for colours that no sample has.
            alpha = refinement.refine(backend, level, cells, None, alpha, _FIRST_STEPS)
    else:
        palette, steps = above.palette, _STEPS[min(depth, len(_STEPS) - 1)]
        table = local_moments(backend, level, palette, above.alpha, above.table)
        alpha = first_guess(backend, level, cells, (above.level, above.alpha))

    if settings.solver == "map":
        start = None if above is None else alpha
        found, converged = estimates.maximum_a_posteriori(backend, level, cells, table, start)
    else:
        found, converged = estimates.posterior(backend, level, cells, table, alpha), True
    del above
    if settings.refine:
        alpha = refinement.refine(backend, level, cells, found, alpha, steps)
    else:
        alpha = refinement.adopt(backend, level, cells, found, alpha)
    return Solved(level, depth, alpha, table, palette, converged)
