"""The solve of a frame that follows another, in about half the work of `algorithm.solve_alpha`.

Its pyramid is lower, its refinements are shorter, and each level's unknown band is narrowed by the
coarser one's alpha. Only the palettes come from an earlier frame, so a subject may move any distance.
"""

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.algorithm import Parameters, Shortcuts, Solution
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying.backdrop import Backdrop
from gpuseg.algorithms.matting.keying.kernels.narrowing import narrow
from gpuseg.backend import Backend, DeviceArray

_STEPS = 10
_TOP_IN_TOPS = 8  # The top level may be this many times `algorithm.TOP_PIXELS`.


def solve(
    backend: Backend,
    level: Level,
    backdrop: Backdrop,
    palettes: DeviceArray | None,
    waits: bool,
    depth: int = 0,
) -> tuple[Solution, DeviceArray]:
    """Return a level's solution, and its unknown cells. Only new `palettes` need a wait."""
    band = cells = level.unknown_cells(backend, waits)
    coarser = None
    if level.height * level.width > algorithm.TOP_PIXELS * (_TOP_IN_TOPS if depth > 1 else 1):
        parent = level.halved(backend, keeps_unknown=True)
        coarser, _ = solve(backend, parent, backdrop, palettes, waits, depth + 1)
        narrow(backend, level, band, coarser, backdrop.backing.color, backdrop.noise / 2**depth)
        cells = level.unknown_cells(backend, waits)
    shortcuts = Shortcuts(_STEPS, palettes, band if depth else cells)
    parameters = Parameters("posterior", True, backdrop.backing, shortcuts)
    return algorithm.solve_level(backend, level, cells, parameters, depth, coarser), cells
