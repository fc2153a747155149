"""Each method's course on a picture or a volume."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.fuzzy import comparators, fitting, frfcm, windows
from gpuseg.algorithms.fuzzy.fitting import Fit
from gpuseg.algorithms.fuzzy.flicm import flicm
from gpuseg.algorithms.fuzzy.passes import Points, Sums, sweep
from gpuseg.algorithms.fuzzy.settings import Settings
from gpuseg.backend import Array, Backend
from gpuseg.imaging import color
from gpuseg.imaging.inputs import Image

LEAST_LOCAL_PASSES = 3  # The first labels need that many to adjust, even if no centre moves.


@dataclass(frozen=True)
class Request:
    settings: Settings
    rng: np.random.Generator
    init: Array | None
    window: int | None
    spacing: tuple[float, ...]

    @property
    def is_local(self) -> bool:
        return self.settings.local_weight != 0 and self.window != 1

    def for_colours(self, colours: Array) -> "Request":
        """Ask for no more clusters than the host table `colours` has distinct rows.

        A surplus cluster would settle on the blends along edges.
        """
        distinct = len(np.unique(colours.view(f"V{colours[0].nbytes}")))
        if self.init is not None or distinct >= self.settings.n_clusters:
            return self
        return replace(self, settings=replace(self.settings, n_clusters=distinct))


class Outcome(NamedTuple):
    fit: Fit
    labels: Array  # Padded; -1 where masked.
    source: Points | Array  # The padded memberships, or the points that `memberships_of` needs.


def points_of(backend: Backend, image: Image) -> Points:
    values = color.intensities(backend, image, np.float32)
    return Points.of(backend, values.reshape(image.size, -1), image.mask)


def rows_at(backend: Backend, points: Points, positions: Array) -> tuple[Array, Array]:
    """Return, on the host, the points at an array of positions and whether each counts."""
    at = backend.xp.asarray(positions)
    rows = np.moveaxis(backend.to_host(points.planes[:, at]), 0, -1)  # Waits for the device.
    return np.ascontiguousarray(rows), backend.to_host(points.counted[at]) > 0


def extreme_positions(backend: Backend, points: Points) -> Array:
    """Return where each channel is least and greatest: colours that a sample could miss."""
    xp, counts = backend.xp, points.counted > 0
    found = [
        xp.where(counts, sign * plane, -np.inf).argmax()
        for plane in points.planes
        for sign in (1, -1)
    ]
    return backend.to_host(xp.stack(found))


def memberships_of(backend: Backend, points: Points, centres: Array, settings: Settings) -> Array:
    memberships = backend.xp.empty((len(centres), points.counted.size), np.float32)
    sweep(backend, points, centres[None], settings, memberships=memberships)
    return memberships


def cluster_image(backend: Backend, image: Image, request: Request) -> Outcome:
    """Cluster an image in which some pixel counts."""
    xp, method, points = backend.xp, request.settings.method, points_of(backend, image)
    if method == "frfcm":
        points = frfcm.reconstructed(backend, points, image.shape, image.mask)
    counted = image.size if image.mask is None else int(xp.count_nonzero(image.mask))
    positions = fitting.sample_positions(image.size, counted, request.rng)
    sample, counts = rows_at(backend, points, positions)
    positions, sample = positions[counts], sample[counts]
    if request.for_colours(sample) is not request:
        positions = np.concatenate([positions, extreme_positions(backend, points)])
        sample = rows_at(backend, points, positions)[0]
        request = request.for_colours(sample)
    labels = xp.empty(points.counted.size, np.int32)
    if request.is_local:
        return _with_neighbours(backend, points, image, request, positions, labels)

    start = fitting.find_start(backend, sample, request.settings, request.rng, request.init)
    if method == "flicm":
        fit, memberships = flicm(backend, points, image.shape, start)
    elif method in comparators.METHODS:
        fit, rule = comparators.fit_rule(backend, points, start)
        memberships = rule.normalised(backend, points)
    else:
        fit = fitting.converge(_pass_over(backend, points, start.settings), start, image.bounds)
        if method != "frfcm":
            sweep(backend, points, fit.centres[None], start.settings, labels=labels)
            return Outcome(fit, labels, points)
        memberships = memberships_of(backend, points, fit.centres, start.settings)
        frfcm.filter_memberships(backend, points, image.shape, memberships)
    labels[:] = xp.where(points.counted > 0, memberships.argmax(axis=0), -1)
    return Outcome(fit, labels, memberships)


def nothing_counts(backend: Backend, image: Image) -> Outcome:
    labels, memberships = (
        backend.xp.full(image.size, -1, np.int32),
        backend.xp.zeros((1, image.size)),
    )
    return Outcome(Fit(np.zeros((1, image.channels)), 0, True), labels, memberships)


def _pass_over(
    backend: Backend, points: Points, settings: Settings
) -> Callable[[Array, float], Sums]:
    return lambda centres, mean_cost: sweep(backend, points, centres, settings, mean_cost)


def _with_neighbours(
    backend: Backend,
    points: Points,
    image: Image,
    request: Request,
    positions: Array,
    labels: Array,
) -> Outcome:
    """RRFCM. The start and the first labels come from the blended image, not the noisy one."""
    patches, counts = rows_at(backend, points, windows.patch_positions(positions, image.shape))
    window = windows.Window.for_noise(
        patches[counts.all(axis=1)], request.spacing, request.window, request.settings.local_weight
    )
    blended = windows.blank_blend(backend, points)
    windows.blend(backend, points, image.shape, window, None, blended)
    sample = rows_at(backend, blended, positions)[0]
    start = fitting.find_start(backend, sample, request.settings, request.rng, request.init)
    sweep(backend, blended, start.centres[None], start.settings, labels=labels)

    def step(centres: Array, mean_cost: float) -> Sums:
        windows.blend(backend, points, image.shape, window, labels, blended)
        return sweep(backend, blended, centres, start.settings, mean_cost, labels)

    fit = fitting.converge(step, start, image.bounds, LEAST_LOCAL_PASSES)
    step(fit.centres[None], 0.0)
    return Outcome(fit, labels, blended)
