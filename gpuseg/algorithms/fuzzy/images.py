"""Each method's course on a picture or a volume that is in memory."""

from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.fuzzy import comparators, frfcm, starting, windows
from gpuseg.algorithms.fuzzy.fitting import Fit
from gpuseg.algorithms.fuzzy.flicm import flicm
from gpuseg.algorithms.fuzzy.passes import Points, Sums, sweep
from gpuseg.algorithms.fuzzy.settings import Settings
from gpuseg.algorithms.fuzzy.starting import Request
from gpuseg.algorithms.fuzzy.windows import Window
from gpuseg.backend import Array, Backend
from gpuseg.imaging.inputs import Image


class Outcome(NamedTuple):
    fit: Fit
    labels: Array  # Padded; -1 where masked.
    source: Points | Array  # The padded memberships, or the points that `memberships_of` needs.


class Whole:
    """An image as `starting.Pixels`."""

    def __init__(self, backend: Backend, image: Image, points: Points) -> None:
        self.backend, self.shape, self.bounds = backend, image.shape, image.bounds
        self.points = self.swept = points
        self.counted = (
            image.size if image.mask is None else int(backend.xp.count_nonzero(image.mask))
        )
        self.labels = backend.xp.empty(points.counted.size, np.int32)
        self.window: Window | None = None
        self._is_labelled = False

    def rows_at(self, positions: Array) -> tuple[Array, Array]:
        return rows_at(self.backend, self.points, positions)

    def extreme_positions(self) -> Array:
        return extreme_positions(self.backend, self.points)

    def blended_at(self, window: Window, positions: Array) -> Array:
        self.window, self.swept = window, windows.blank_blend(self.backend, self.points)
        windows.blend(self.backend, self.points, self.shape, window, None, self.swept)
        return rows_at(self.backend, self.swept, positions)[0]

    def step(self, settings: Settings, centres: Array, mean_cost: float) -> Sums:
        if self.window is None:
            return sweep(self.backend, self.points, centres, settings, mean_cost)
        if self._is_labelled:
            windows.blend(
                self.backend, self.points, self.shape, self.window, self.labels, self.swept
            )
        self._is_labelled = True
        return sweep(self.backend, self.swept, centres, settings, mean_cost, self.labels)


def rows_at(backend: Backend, points: Points, positions: Array) -> tuple[Array, Array]:
    """Return, on the host, the points at an array of positions and whether each counts."""
    at = backend.xp.asarray(positions)
    rows = np.moveaxis(backend.to_host(points.planes[:, at]), 0, -1)  # Waits for the device.
    return np.ascontiguousarray(rows), backend.to_host(points.counted[at]) > 0


def extreme_positions(backend: Backend, points: Points) -> Array:
    """Return the first position of each channel's greatest value, and of its least."""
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


def footprint(settings: Settings, shape: tuple[int, ...], channels: int) -> float:
    """Return the bytes for each pixel. Only FCM and RRFCM store nothing for each class."""
    extras = {"fcm": 0, "rrfcm": 4 * channels + 4}
    return 4 * channels + 5 + extras.get(settings.method, 8 * settings.n_clusters)


def cluster_image(backend: Backend, image: Image, request: Request) -> Outcome:
    """Cluster an image in which some pixel counts."""
    xp, method, points = backend.xp, request.settings.method, Points.of_image(backend, image)
    if method == "frfcm":
        points = frfcm.reconstructed(backend, points, image.shape, image.mask)
    pixels = Whole(backend, image, points)
    start, labels = starting.start_on(backend, pixels, request), pixels.labels
    if method == "flicm":
        fit, memberships = flicm(backend, points, image.shape, start)
    elif method in comparators.METHODS:
        fit, rule = comparators.fit_rule(backend, points, start)
        memberships = rule.normalised(backend, points)
    else:
        fit = starting.converge_on(pixels, start, request)
        if request.is_local:
            pixels.step(start.settings, fit.centres[None], 0.0)
            return Outcome(fit, labels, pixels.swept)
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
