"""FCM and RRFCM in chunks: each pass adds up the tiles' partial sums."""

from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from gpuseg.algorithms import fuzzy
from gpuseg.algorithms.fuzzy import images, segment, starting, windows
from gpuseg.algorithms.fuzzy.fitting import Fit
from gpuseg.algorithms.fuzzy.passes import Points, Sums, sweep
from gpuseg.algorithms.fuzzy.settings import Settings
from gpuseg.algorithms.fuzzy.starting import Request
from gpuseg.algorithms.fuzzy.windows import Window
from gpuseg.backend import Array, Backend, CpuBackend
from gpuseg.chunked.scenes import Scene, core_on_host
from gpuseg.chunked.shelves import Shelved, narrowed
from gpuseg.chunked.tasks import fetch, keep
from gpuseg.chunked.tiles import Delayed, Tile, Tiled, shape_of
from gpuseg.imaging import arguments
from gpuseg.imaging.inputs import Image


def fuzzy_cmeans(
    image: da.Array,
    mask: Any,
    channel_axis: Any,
    data_range: Any,
    start_label: Any,
    device: Any,
    **own: Any,
) -> fuzzy.FuzzySegmentation:
    request, reading = Request.checked(**own), (channel_axis, data_range, mask, device)
    settings = request.settings
    if settings.method not in ("fcm", "rrfcm"):  # The others need the whole image at once.
        common = {"mask": mask, "channel_axis": channel_axis, "data_range": data_range}
        return fuzzy.fuzzy_cmeans(image, start_label=start_label, device=device, **common, **own)
    start_label = arguments.first_label(start_label, settings.n_clusters)
    scene = Scene.of(image, *reading)
    channels, low, span, _ = scene.scale
    request = request.for_image(len(scene.shape), channels, low, span)
    pixels, fit = _InTiles(scene), Fit(np.zeros((1, channels)), 0, True)
    if scene.counted:
        with CpuBackend() as host:  # It sees only a sample.
            start = starting.start_on(host, pixels, request)
        fit = starting.converge_on(pixels, start, request)

    labels = scene.result(pixels.map(_label, settings, fit.centres, start_label), np.int32)
    centres = da.from_array(
        scene.in_chunk_type(segment.all_centres(fit.centres, settings, low, span)), name=False
    )
    return fuzzy.FuzzySegmentation(
        labels, centres, *fit[1:], partial(_membership, pixels, settings, fit.centres)
    )


class _InTiles:
    """A scene as `starting.Pixels`."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.shape, self.counted = scene, scene.shape, scene.counted
        self.bounds = scene.scale.bounds
        self._window: Window | None = None
        self._labels: list[Tiled] = []

    def map(self, function: Any, *constants: Any) -> list[Delayed]:
        """Delay ``function(backend, tile, points, *constants)``, on each tile's blended points."""
        tiles = self.scene.tiling.tiles(self._window.reach if self._window else 0)
        own = function, constants, self._window
        return self.scene.map(_on_points, *own, tiles=tiles, beside=self._labels)

    def rows_at(self, positions: Array) -> tuple[Array, Array]:
        return self.scene.rows_at(positions)

    def extreme_positions(self) -> Array:
        positions = np.sort(fetch(self.map(_extreme_positions)), axis=0)
        rows, counts = self.rows_at(positions)
        columns = np.arange(positions.shape[1])
        signed = rows[:, columns, columns // 2] * np.where(columns % 2, -1, 1)
        return positions[np.where(counts, signed, -np.inf).argmax(axis=0), columns]

    def blended_at(self, window: Window, positions: Array) -> Array:
        self._window, (shares, order) = window, self.scene.tiling.share_out(positions)
        return np.concatenate(fetch(self.map(_rows_among, np.concatenate(shares, axis=1))))[order]

    def step(self, settings: Settings, centres: Array, mean_cost: float) -> Sums:
        results = self.map(_step, settings, centres, mean_cost, self._window is not None)
        labels, sums = keep(results, 2)
        if self._window is not None:
            self._labels = [Tiled(self.scene.tiling, labels)]
        return Sums(*(sum(each) for each in zip(*fetch(sums), strict=True)))


def _on_points(
    backend: Backend,
    tile: Tile,
    image: Image,
    function: Any,
    constants: tuple[Any, ...],
    window: Window | None,
    labels: Array = None,
) -> Any:
    points = Points.of_image(backend, image)
    if window is not None:
        blended = windows.blank_blend(backend, points)
        labels = None if labels is None else labels.astype(np.int32).reshape(-1)
        windows.blend(backend, points, image.shape, window, labels, blended)
        counted = backend.xp.zeros_like(points.counted)  # The halo is another tile's to count.
        own, seen = (each[: image.size].reshape(image.shape) for each in (counted, points.counted))
        own[tile.inner] = seen[tile.inner]
        points = replace(blended, counted=counted)
    return function(backend, tile, points, *constants)


def _extreme_positions(backend: Backend, tile: Tile, points: Points) -> Array:
    return tile.in_image(images.extreme_positions(backend, points))


def _rows_among(backend: Backend, tile: Tile, points: Points, places: Array) -> Array:
    """Return the rows at those of the image's `places` that are in this tile."""
    pairs = list(zip(places, tile.core, tile.box, strict=True))
    is_here = np.all([(core.start <= at) & (at < core.stop) for at, core, _ in pairs], axis=0)
    index = [at[is_here] - side.start for at, _, side in pairs]
    return images.rows_at(backend, points, np.ravel_multi_index(index, shape_of(tile.box)))[0]


def _step(
    backend: Backend,
    tile: Tile,
    points: Points,
    settings: Settings,
    centres: Array,
    mean_cost: float,
    keeps_labels: bool,
) -> tuple[Shelved | None, Sums]:
    if not keeps_labels:
        return None, sweep(backend, points, centres, settings, mean_cost)
    labels = backend.xp.empty(points.counted.size, np.int32)
    sums = sweep(backend, points, centres, settings, mean_cost, labels)
    return narrowed(core_on_host(backend, tile, labels), settings.n_clusters), sums


def _label(
    backend: Backend, tile: Tile, points: Points, settings: Settings, centres: Array, first: int
) -> Array:
    labels = backend.xp.empty(points.counted.size, np.int32)
    sweep(backend, points, centres[None], settings, labels=labels)
    return core_on_host(backend, tile, labels) + np.int32(first)


def _membership(pixels: _InTiles, settings: Settings, centres: Array) -> da.Array:
    parts, axis = pixels.map(_shares, settings, centres), pixels.scene.reading.channel_axis
    return pixels.scene.result(parts, np.float32, settings.n_clusters, -1 if axis is None else axis)


def _shares(
    backend: Backend, tile: Tile, points: Points, settings: Settings, centres: Array
) -> Array:
    maps = segment.membership_maps(backend, points, centres, settings, shape_of(tile.box))
    return core_on_host(backend, tile, maps)
