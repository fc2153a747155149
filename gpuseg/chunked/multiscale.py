"""Density peaks and Normalized Cuts in chunks.

Tiles make the first steps down the pyramid and the last steps up. One task does those between, and
finds the regions. If even the working size is too large for that, `fine_levels` takes over.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from gpuseg.algorithms.dpc import api as dpc
from gpuseg.algorithms.ncut import api as ncut
from gpuseg.backend import (
    Backend,
    CpuBackend,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    computed,
    device_context,
    to_numpy,
    with_fallback,
)
from gpuseg.chunked import fine_levels
from gpuseg.chunked.spill import SpilledArray
from gpuseg.chunked.stitching import number_tile, stitch_labels
from gpuseg.chunked.tasks import persist, task
from gpuseg.chunked.tiled_image import TiledImage, validate_tiles
from gpuseg.chunked.tiles import MAX_MIDDLE_PIXELS, TiledArray, downscale_box, mosaic
from gpuseg.hierarchy import clear_objects, pipeline
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.kernels.clear_objects import BLOCK_SIDE
from gpuseg.hierarchy.multiscale import Pyramid, search_diameters
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.hierarchy.scale import working_shape
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging import inputs
from gpuseg.imaging.boxes import Box, Tile, relative_to
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.inputs.contour_maps import pooled, validate_contour_values
from gpuseg.imaging.inputs.feature_maps import validate_maps
from gpuseg.imaging.ranges import IntensityScale
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.parameters.common import INPUTS

_HALO = 8  # In pixels of the middle level: as far as moving a boundary can reach.


def density_peaks(**arguments: Any) -> da.Array:
    return _segment(dpc.settings(**arguments), **arguments)


def normalized_cut(**arguments: Any) -> da.Array:
    return _segment(ncut.settings(**arguments), **arguments)


class _Descent(NamedTuple):
    """The tiles' share of the pyramid."""

    settings: Settings
    factors: tuple[int, ...]  # All the steps, of which they take the first `depth`.
    depth: int

    @property
    def factor(self) -> int:
        return math.prod(self.factors[: self.depth])

    def margins(self, halo: int, align: int) -> tuple[int, int]:
        """Widen a halo and an alignment, so that each tile sees its clear objects whole."""
        for depth in search_diameters(self.factors) if self.settings.keeps_clear_objects else ():
            if depth < self.depth:
                factor = math.prod(self.factors[:depth])
                halo += clear_objects.REACH * factor
                align = math.lcm(align, BLOCK_SIDE * factor)
        return halo, align

    def pyramid(self, backend: Backend, image: Image) -> Pyramid:
        stack, keeps_objects = Stack.from_image(image), self.settings.keeps_clear_objects
        return Pyramid.from_stack(backend, stack, self.factors, 0, self.depth, keeps_objects)


class _Maps(NamedTuple):
    """A network's features are coarse, so they are not tiled."""

    features: InputArray | None
    covered: tuple[int, ...]
    channel_axis: int | None


@with_fallback
def _tokens_on_host(maps: _Maps, factor: int, device: Device) -> Tokens | None:
    with device_context(maps.features, device) as context:
        tokens = Tokens.from_maps(context.backend, validate_maps(context, *maps), factor)
        if tokens is None:
            return None
        rows = context.backend.to_host(tokens.rows)
    with CpuBackend() as host:
        return tokens._replace(rows=host.xp.asarray(rows))


def _segment(
    settings: Settings,
    start_label: int,
    features: InputArray | None,
    contours: InputArray | None = None,
    **arguments: Any,
) -> da.Array:
    validation.first_label(start_label, 1)
    reading = {name: arguments[name] for name in INPUTS if name != "start_label"}
    tiled = TiledImage.from_array(
        check_shape=inputs.require_2d(settings.name), use="statistics", **reading
    )
    settings.granularity.check_bands(tiled.scale.channels)
    factors = settings.granularity.checked_factors(tiled.shape, tiled.valid_count)
    maps = _Maps(computed(features), tiled.shape, tiled.reading.channel_axis)
    is_large = math.prod(working_shape(tiled.shape, factors)) > fine_levels.MAX_WORKING_PIXELS
    if (
        is_large
        and tiled.valid_count
        and contours is None
        and isinstance(settings.method, LearnedMethod)
    ):
        tokens = _tokens_on_host(maps, math.prod(factors), reading["device"])
        numbered = fine_levels.segment(
            tiled, settings.granularity, settings.method, factors, tokens
        )
        return stitch_labels(tiled, numbered, start_label)

    descent = _Descent(settings, factors, _tiled_depth(math.prod(tiled.shape), factors))
    factor = descent.factor
    beside = [] if contours is None else [_spill_contours(tiled, contours)]
    small = tiled.map(
        _shrink, descent, tiles=tiled.tiling.tiles(*descent.margins(0, factor)), beside=beside
    )
    boxes = [downscale_box(core, factor) for core in tiled.tiling.cores]
    (found,) = persist(
        [task(settings.name, _find, [descent, boxes, maps, reading["device"]], *small)], 1
    )
    # Boundaries move in a chequerboard order, so a box must start on an even pixel of each level.
    tiles = tiled.tiling.tiles(*descent.margins(_HALO * factor, 2 * factor))
    return stitch_labels(
        tiled, tiled.map(_enlarge, descent, tiles=tiles, shared=found), start_label
    )


def _tiled_depth(size: int, factors: tuple[int, ...]) -> int:
    """Return how many steps down the tiles make, to reach a level that fits in one task."""
    fitting = (
        d for d in range(1, len(factors)) if size <= MAX_MIDDLE_PIXELS * math.prod(factors[:d]) ** 2
    )
    return next(fitting, len(factors))


class _Shrunk(NamedTuple):
    """A tile of the middle level, on the host."""

    pixels: HostArray
    mask: HostArray | None
    contours: HostArray | None
    scale: IntensityScale


def _spill_contours(tiled: TiledImage, contours: InputArray) -> TiledArray:
    blocks = validate_tiles(contours, "contours", tiled.tiling)
    (parts,) = persist([task("read", _spill, [], block) for block in blocks], 1)
    return TiledArray(tiled.tiling, parts)


def _spill(block: Any) -> tuple[SpilledArray]:
    return (
        SpilledArray(
            to_numpy(block.filled(0) if np.ma.isMaskedArray(block) else block, "contours")
        ),
    )


def _shrink(
    backend: Backend,
    tile: Tile,
    image: Image,
    descent: _Descent,
    contours: DeviceArray | None = None,
) -> _Shrunk:
    small = descent.pyramid(backend, image).smallest
    core = relative_to(*(downscale_box(box, descent.factor) for box in (tile.core, tile.box)))
    lines = None
    if contours is not None:
        contours = validate_contour_values(backend, contours, image.mask)
        lines = backend.to_host(pooled(backend, contours, (descent.factor,)))[core]
    mask = None if small.mask is None else backend.to_host(small.mask[0])[core]
    return _Shrunk(backend.to_host(small.pixels[0])[core], mask, lines, small.scale)


@with_fallback
def _find(
    descent: _Descent, boxes: Sequence[Box], maps: _Maps, device: Device, *small: _Shrunk
) -> tuple[tuple[SpilledArray, int]]:
    """Return the regions of the middle level, and a bound on their ids."""
    with device_context(None, device) as context:
        backend = context.backend

        def whole(field: str) -> Any:
            parts = [getattr(each, field) for each in small]
            return None if parts[0] is None else backend.to_device(mosaic(boxes, parts))

        stack = Stack.from_image(Image(whole("pixels"), whole("mask"), small[0].scale, None))
        settings, factors, depth = descent
        lines, cells = whole("contours"), validate_maps(context, *maps)
        multiscale = pipeline.run(backend, stack, settings, lines, factors, depth, cells)
        ids = backend.to_host(multiscale.cut(backend, settings.granularity.count)[0])
        return ((SpilledArray(ids), multiscale.id_limit),)


def _enlarge(
    backend: Backend, tile: Tile, image: Image, descent: _Descent, found: tuple[SpilledArray, int]
) -> Any:
    middle, id_limit = found
    pyramid = descent.pyramid(backend, image)
    small = backend.xp.asarray(np.array(middle[downscale_box(tile.box, descent.factor)])[None])
    ids = backend.to_host(pyramid.upsample(backend, small, id_limit, pyramid.object_count)[0])
    numbers, (own_ids, firsts) = number_tile(tile, ids[tile.inner], id_limit + pyramid.object_count)

    # A clear object is known in every tile by its first pixel.
    keys = np.arange(id_limit + pyramid.object_count)
    inside = np.flatnonzero(ids >= id_limit)
    objects, first = np.unique(ids.reshape(-1)[inside], return_index=True)
    keys[objects] = id_limit + tile._replace(core=tile.box).in_image(inside[first])
    return numbers, (keys[own_ids], firsts)
