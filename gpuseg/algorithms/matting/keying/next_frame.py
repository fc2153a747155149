"""The solve of a frame that follows another, in less work than `algorithm.solve_alpha`.

Its pyramid is lower, its refinements are shorter, and only the cells that `triage` leaves are
solved. They take only the palettes from an earlier frame, so a subject may move any distance.
"""

from dataclasses import replace
from typing import NamedTuple

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.algorithm import Parameters, Shortcuts, Solution
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying.backdrop import Backdrop
from gpuseg.algorithms.matting.keying.kernels import steadying
from gpuseg.algorithms.matting.keying.kernels.triage import triage
from gpuseg.backend import Backend, DeviceArray, flatnonzero

_STEPS = 12, 10, 20  # Of the refinement: on the finest level, on those between, and at the top.
# A cell is still if its RMS change is within so many times the noise, or within so much: on the
# finest level, and on the others, whose errors each reach more pixels.
_STILL_IN_NOISES, _MIN_STILL = 3, (0.015, 0.01)
_MAX_BEND = 0.08  # As `triage` takes it, on the finest level. On the others, all detail counts.
_TOP_IN_TOPS = 2  # The top level may be this many times `algorithm.TOP_PIXELS`.


class History(NamedTuple):
    """What one level leaves for the next frame."""

    reference: DeviceArray  # As `steadying.motion_since` takes it.
    alpha: DeviceArray


class NextFrame(NamedTuple):
    """What all the levels of one frame's solve share."""

    backend: Backend
    backdrop: Backdrop
    palettes: DeviceArray | None  # Finding new ones waits for the device.
    histories: dict[int, History]  # By depth. The solve brings them up to date.
    solves_all: bool  # Still cells too.
    waits: bool  # For the lengths of lists.

    def motion(self, level: Level, depth: int = 0) -> DeviceArray | None:
        if depth not in self.histories:
            return None
        limit = max(_STILL_IN_NOISES * self.backdrop.noise / 2**depth, _MIN_STILL[depth > 0])
        return steadying.motion_since(self.backend, self.histories[depth].reference, level, limit)

    def solve(
        self, level: Level, motion: DeviceArray | None, depth: int = 0
    ) -> tuple[Solution, DeviceArray]:
        """Return a level's solution, and the cells that have its moments."""
        backend, backdrop, palettes, histories, solves_all, waits = self
        coarser = None
        if level.height * level.width > algorithm.TOP_PIXELS * (_TOP_IN_TOPS if depth > 1 else 1):
            parent = level.halved(backend, keeps_unknown=True)
            halved = backdrop._replace(backing=backdrop.backing.halved(backend, level))
            above = self._replace(backdrop=halved)
            coarser, _ = above.solve(parent, self.motion(parent, depth + 1), depth + 1)
        earlier = None
        # The top is always solved whole. Or a hole would give samples of the screen, and so stay.
        if motion is not None and coarser is not None and not solves_all:
            earlier = motion, histories[depth].alpha
        screen, noise = backdrop.backing.color, backdrop.noise / 2**depth
        alpha, is_open, needs_solve = triage(
            backend, level, coarser, screen, noise, 0 if depth else _MAX_BEND, earlier
        )
        most = None if waits else is_open.size
        cells = flatnonzero(backend, needs_solve, most)
        if coarser is None:
            band = cells
        elif depth:  # A finer level may find detail in a cell that is settled here.
            band = level.unknown_cells(backend, waits)
        else:
            band = flatnonzero(backend, is_open, most)
        shortcuts = Shortcuts(_STEPS[-1 if coarser is None else depth > 0], palettes, band, alpha)
        parameters = Parameters("posterior", True, backdrop.backing, shortcuts)
        solution = algorithm.solve_level(backend, level, cells, parameters, depth, coarser)
        if motion is not None and depth == 0:
            steadying.steady(backend, motion, histories[0].alpha, solution.alpha)
        reference = level.color if earlier is None else histories[depth].reference
        histories[depth] = History(reference, solution.alpha)
        if depth:  # The finer level fits colour lines, to the colours that gave this alpha.
            solution = solution._replace(level=replace(level, color=reference))
        return solution, band
