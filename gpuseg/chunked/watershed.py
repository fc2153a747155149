"""`watershed` in chunks: the tiles' graphs and seeds, for `flooding`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from gpuseg.algorithms.watershed import algorithm, minima
from gpuseg.algorithms.watershed.kernels import edges
from gpuseg.algorithms.watershed.kernels.edges import WeightedGrid
from gpuseg.algorithms.watershed.markers import no_seed, validate_markers
from gpuseg.backend import Backend, DeviceArray, HostArray, InputArray, device_context, to_numpy
from gpuseg.chunked import flooding
from gpuseg.chunked.flooding import Terrain
from gpuseg.chunked.seams import label_objects
from gpuseg.chunked.spill import SpilledArray, spill_narrowed
from gpuseg.chunked.stitching import number_tile, stitch_labels
from gpuseg.chunked.tasks import compute, persist, task
from gpuseg.chunked.tiled_image import TiledImage, core_on_host, validate_tiles
from gpuseg.chunked.tiles import Delayed, TiledArray
from gpuseg.imaging import smooth
from gpuseg.imaging.boxes import Box, Tile, box_shape
from gpuseg.imaging.grid import Grid, Shape, neighbor_offsets
from gpuseg.imaging.inputs import Image, check_same_shape, shape_of
from gpuseg.parameters import validation
from gpuseg.parameters.common import Spacing
from gpuseg.segments.components import connected_components


class _Options(NamedTuple):
    connectivity: int
    steps: tuple[float, ...]
    is_elevation: bool
    has_range: bool
    extremes: HostArray  # The whole image's.

    def halo(self, sigma: float) -> list[int]:
        return [smooth.radius_of(sigma / step) for step in self.steps]


def watershed(
    markers: InputArray | None,
    elevation: bool,
    depth: float | None,
    sigma: float | None,
    connectivity: int | None,
    spacing: Spacing,
    start_label: int,
    **reading: Any,
) -> da.Array:
    def check_shape(shape: tuple[int, ...]) -> None:
        neighbor_offsets(len(shape), connectivity)
        validation.voxel_spacing(spacing, len(shape))
        check_same_shape("markers", shape if markers is None else shape_of(markers), shape)

    no_label = validation.first_label(start_label, 0) - 1
    tiled = TiledImage.from_array(check_shape=check_shape, **reading)
    algorithm.check_channels(tiled.scale.channels, elevation)
    steps = validation.voxel_spacing(spacing, len(tiled.shape))
    connectivity, has_range = connectivity or 2 * len(steps), reading["data_range"] is not None
    options = _Options(connectivity, steps, elevation, has_range, tiled.extremes)
    if markers is None:
        seeds, no_label = _minima(tiled, options, depth, sigma), -1
    else:
        seeds = _given_seeds(tiled, markers, start_label)
    weigh = partial(_weigh, options, sigma or 0, no_label)
    grid = Grid(Shape.of(tiled.shape), neighbor_offsets(len(steps), connectivity))
    terrain = Terrain(tiled, weigh, options.halo(sigma or 0), [seeds])
    parts = flooding.grow(terrain, seeds, edges.link_lengths(grid, steps))
    if markers is not None:
        return tiled.result(parts, np.int32)
    tiles = zip(tiled.tiling.tiles(), parts, strict=True)
    return stitch_labels(
        tiled, [task("number", _number, [t], own) for t, own in tiles], start_label
    )


def _number(tile: Tile, ids: HostArray) -> Any:
    return number_tile(tile, ids, int(ids.max()) + 1)


def _weigh(
    options: _Options,
    sigma: float,
    no_label: int,
    backend: Backend,
    image: Image,
    box: Box,
    seeds: DeviceArray,
) -> WeightedGrid:
    connectivity, steps, is_elevation, has_range, extremes = options
    values, _ = algorithm.values_of(backend, image, is_elevation, has_range, extremes=extremes)
    values = _cropped(backend, algorithm.blurred(backend, values, sigma, steps, image.mask), box)
    is_seed = (seeds[box] != np.int32(no_label)).reshape(-1)
    grid, mask = Grid.from_shape(box_shape(box), connectivity), _cropped(backend, image.mask, box)
    return edges.weigh(backend, values, is_elevation, mask, is_seed, grid, steps)


def _cropped(backend: Backend, array: DeviceArray | None, box: Box) -> Any:
    return None if array is None else backend.xp.ascontiguousarray(array[box])


def _given_seeds(tiled: TiledImage, markers: InputArray, start_label: int) -> TiledArray:
    """Return `Markers.labels`."""
    blocks = validate_tiles(markers, "markers", tiled.tiling)
    masks = [None] * len(blocks) if tiled.mask is None else tiled.mask.parts
    reads = [
        task("seeds", _read_seeds, [start_label], *both) for both in zip(blocks, masks, strict=True)
    ]
    parts, summaries = persist(reads, 2)
    has_seeds, are_bool = zip(*compute(summaries), strict=True)
    if tiled.valid_count and not any(has_seeds):
        raise no_seed(start_label)
    seeds = TiledArray(tiled.tiling, parts)
    if not any(are_bool):
        return seeds
    joined = _components(
        tiled, partial(np.not_equal, np.int32(start_label - 1)), None, start_label, seeds
    )
    return _given_seeds(tiled, joined, start_label)


def _read_seeds(
    start_label: int, block: InputArray, mask: SpilledArray | None
) -> tuple[SpilledArray, tuple[bool, bool]]:
    with device_context(block, "cpu") as context:
        valid = None if mask is None else context.backend.xp.asarray(mask[...])
        found = validate_markers(context, block, start_label, valid, needs_seed=False)
        is_seed, labels = context.backend.all_to_host(*found)
    greatest = max(int(labels.max()), -1 - int(labels.min()))
    is_bool = np.dtype(getattr(block, "dtype", int)) == np.bool_
    return spill_narrowed(labels.reshape(shape_of(block)), greatest), (bool(is_seed.any()), is_bool)


def _components(
    tiled: TiledImage,
    is_inside: Callable[..., DeviceArray],
    connectivity: int | None,
    start_label: int,
    *beside: TiledArray,
) -> da.Array:
    find = partial(_tile_components, is_inside, connectivity)
    return label_objects(tiled, find, [1] * len(tiled.shape), start_label, beside=beside)


def _tile_components(
    is_inside: Callable[..., DeviceArray],
    connectivity: int | None,
    backend: Backend,
    tile: Tile,
    image: Image,
    *beside: DeviceArray,
) -> DeviceArray:
    ids = is_inside(*beside).astype(np.int32) - np.int32(1)
    return connected_components(backend, ids, Grid.from_shape(ids.shape, connectivity))


def _minima(
    tiled: TiledImage, options: _Options, depth: float | None, sigma: float | None
) -> TiledArray:
    """Return the lake of each seed that `minima.find` gives, and -1 elsewhere."""
    sigma = minima.sigma_for(sigma, depth, len(tiled.shape))
    halo = [2 * reach + 1 for reach in options.halo(sigma)]  # Two blurs, around a gradient.
    parts, units = persist(tiled.map(_relief, options, sigma, tiles=tiled.tiling.tiles(halo)), 2)
    heights = TiledArray(tiled.tiling, parts)

    def summed(measure: Callable[..., float]) -> float:
        tiles = tiled.tiling.tiles(1)
        return sum(compute(tiled.map(_of_slopes, options, measure, tiles=tiles, beside=[heights])))

    if depth is None:
        depth = minima.usual_depth(summed, math.prod(tiled.shape))
    else:
        depth *= compute(units[:1])[0]
    terrain = Terrain(tiled, partial(_raised, options, depth), [0] * len(halo), [heights])
    levels = flooding.flood(terrain)
    kinds = _spilled(tiled, tiled.map(_kinds, options, depth, beside=[heights, levels]))
    lakes = _components(tiled, partial(np.less, np.int8(0)), options.connectivity, 0, kinds)
    pairs = zip(validate_tiles(lakes, "lakes", tiled.tiling), kinds.parts, strict=True)
    return _spilled(tiled, [task("seeds", _seeds_in, [], *pair) for pair in pairs])


def _spilled(tiled: TiledImage, results: list[Delayed]) -> TiledArray:
    return TiledArray(tiled.tiling, *persist(results, 1))


def _relief(
    backend: Backend, tile: Tile, image: Image, options: _Options, sigma: float
) -> tuple[SpilledArray, float]:
    heights, unit = minima.relief(backend, image, options.steps, sigma, *options[2:])
    return SpilledArray(core_on_host(backend, tile, heights)), unit


def _of_slopes(
    backend: Backend,
    tile: Tile,
    image: Image,
    options: _Options,
    measure: Callable[..., float],
    heights: DeviceArray,
) -> float:
    slopes = minima.slopes_of(backend, heights.copy(), image.mask, options.steps)
    return measure(backend, _cropped(backend, slopes, tile.inner))


def _raised(
    options: _Options, depth: float, backend: Backend, image: Image, box: Box, heights: DeviceArray
) -> WeightedGrid:
    grid, mask = Grid.from_shape(box_shape(box), options[0]), _cropped(backend, image.mask, box)
    return minima.raised_graph(backend, heights[box].copy(), depth, mask, grid)[0]


def _kinds(
    backend: Backend,
    tile: Tile,
    image: Image,
    options: _Options,
    depth: float,
    heights: DeviceArray,
    levels: DeviceArray,
) -> tuple[SpilledArray]:
    """Return 0 on dry land, 1 in a lake, and 2 at its seeds."""
    grid, levels = Grid.from_shape(image.shape, options.connectivity), levels.reshape(-1)
    graph, floors = minima.raised_graph(backend, heights.copy(), depth, image.mask, grid)
    kinds = (levels > floors) * (np.int8(1) + (levels == graph.levels))
    return (SpilledArray(core_on_host(backend, tile, kinds)),)


def _seeds_in(lakes: InputArray, kinds: SpilledArray) -> tuple[SpilledArray]:
    seeds = np.where(kinds[...] == 2, to_numpy(lakes, "lakes"), -1)
    return (spill_narrowed(seeds, int(seeds.max(initial=0))),)
