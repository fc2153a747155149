"""From a caller's request to the starting centres, for an image that is whole or in chunks."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from gpuseg.algorithms.fuzzy import fitting, windows
from gpuseg.algorithms.fuzzy.fitting import Fit, Start
from gpuseg.algorithms.fuzzy.passes import Sums
from gpuseg.algorithms.fuzzy.settings import IMAGE_METHODS, Settings
from gpuseg.algorithms.fuzzy.windows import LARGEST_WINDOW, Window
from gpuseg.backend import Array, Backend, on_host
from gpuseg.imaging import arguments

_LEAST_LOCAL_PASSES = 3  # The first labels need that many to adjust, even if no centre moves.


class Pixels(Protocol):
    """What FCM and RRFCM need of an image. Positions are flat, and all arrays are on the host."""

    shape: tuple[int, ...]
    counted: int
    bounds: tuple[float, float]

    def rows_at(self, positions: Array) -> tuple[Array, Array]:
        """Return the intensities at an array of positions, and whether each counts."""

    def extreme_positions(self) -> Array:
        """Return where each channel is least and greatest: colours that a sample could miss."""

    def blended_at(self, window: Window, positions: Array) -> Array:
        """Use the local term from now on. Return the first blend's rows at these positions."""

    def step(self, settings: Settings, centres: Array, mean_cost: float) -> Sums:
        """Make one pass. With the local term, its labels decide the next pass's blend."""


@dataclass(frozen=True)
class Request:
    settings: Settings
    rng: np.random.Generator
    init: Array | None
    window: int | None
    spacing: Any

    @classmethod
    def checked(cls, rng: Any, init: Any, window: Any, spacing: Any, **settings: Any) -> Self:
        checked = Settings.checked(IMAGE_METHODS, **settings)
        if window is not None and arguments.integer("window", window, 1, LARGEST_WINDOW) % 2 == 0:
            raise ValueError(f"window must be odd, not {window}")
        init = None if init is None else on_host(init, "init")
        return cls(checked, arguments.generator(rng), init, window, spacing)

    @property
    def is_local(self) -> bool:
        return self.settings.local_weight != 0 and self.window != 1

    def for_image(self, axes: int, channels: int, low: float, span: float) -> Self:
        """Check `init` and `spacing` against the image, and scale them."""
        init = self.init
        if init is not None:
            init = self.settings.given_centres(init, channels, low, span)
        return replace(self, init=init, spacing=arguments.voxel_spacing(self.spacing, axes))

    def for_colours(self, colours: Array) -> Self:
        """Ask for no more clusters than the host table `colours` has distinct rows.

        A surplus cluster would settle on the blends along edges.
        """
        distinct = len(np.unique(colours.view(f"V{colours.itemsize * colours.shape[1]}")))
        if self.init is not None or distinct >= self.settings.n_clusters:
            return self
        return replace(self, settings=replace(self.settings, n_clusters=distinct))


def start_on(backend: Backend, pixels: Pixels, request: Request) -> Start:
    """Find the start for an image in which some pixel counts.

    RRFCM's start and first labels come from the blended image, not the noisy one.
    """
    positions = fitting.sample_positions(int(np.prod(pixels.shape)), pixels.counted, request.rng)
    sample, counts = pixels.rows_at(positions)
    positions, sample = positions[counts], sample[counts]
    if not len(sample) or request.for_colours(sample) is not request:
        positions = np.concatenate([positions, pixels.extreme_positions()])
        sample = pixels.rows_at(positions)[0]
        request = request.for_colours(sample)
    if request.is_local:
        patches, counts = pixels.rows_at(windows.patch_positions(positions, pixels.shape))
        shaping = request.spacing, request.window, request.settings.local_weight
        window = Window.for_noise(patches[counts.all(axis=1)], *shaping)
        sample = pixels.blended_at(window, positions)
    start = fitting.find_start(backend, sample, request.settings, request.rng, request.init)
    if request.is_local:
        pixels.step(start.settings, start.centres[None], 0.0)
    return start


def converge_on(pixels: Pixels, start: Start, request: Request) -> Fit:
    def step(centres: Array, mean_cost: float) -> Sums:
        return pixels.step(start.settings, centres, mean_cost)

    least_passes = _LEAST_LOCAL_PASSES if request.is_local else 1
    return fitting.converge(step, start, pixels.bounds, least_passes)
