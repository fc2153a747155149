"""Density peaks and Normalized Cuts, where the working size is itself too large for one task.

Each tile finds its superpixels and merges them in rounds, seeing a halo. What is left of all the
tiles is joined into one graph, which merges as it would in memory.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from scipy.sparse import coo_array, csgraph

from gpuseg.backend import Backend, CpuBackend, HostArray, segment_ops
from gpuseg.chunked.spill import SpilledArray, spill_narrowed
from gpuseg.chunked.stitching import number_tile
from gpuseg.chunked.tasks import persist, task
from gpuseg.chunked.tiled_image import TiledImage, core_on_host
from gpuseg.chunked.tiles import Delayed, TiledArray, Tiling, downscale_box
from gpuseg.hierarchy import pixel_features, superpixels
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.kernels import boundaries, rounds
from gpuseg.hierarchy.kernels.region_features import region_graph
from gpuseg.hierarchy.multiscale import REFINING_REACH, Pyramid
from gpuseg.hierarchy.pixel_features import Contrast, PixelFeatures
from gpuseg.hierarchy.scale import Granularity, Scale, working_shape
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging import bulk
from gpuseg.imaging.boxes import Box, Tile, box_shape, relative_to
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.stacks import Stack

MAX_WORKING_PIXELS = 4_000_000  # For one task.

# In working pixels.
_SIDE = 1024  # Of a tile, or less if that would be over `_MAX_FULL_SIDE` pixels of the picture.
_MAX_FULL_SIDE = 3072
_HALO = 64  # The features reach about 40, and a region of the rounds is some tens wide.
_ALIGN = 8  # Histograms are kept for cells of 4, and boundaries move in a chequerboard order.
_REFINING_HALO = 24


class _Plan(NamedTuple):
    method: LearnedMethod
    factors: tuple[int, ...]
    scale: Scale
    contrast: Contrast


class _TileGraph(NamedTuple):
    """A tile's regions. An edge to a pixel of the next tile ends in a port, beyond the `nodes`."""

    ends: SpilledArray  # (2, edges)
    nodes: SpilledArray
    edges: SpilledArray
    port_of: HostArray  # Each port's node here, as this tile sees it, or -1.
    port_places: HostArray  # (2, ports): the row and the column in the core.
    first_row: HostArray  # The nodes that other tiles' ports lead to.
    first_column: HostArray


def segment(
    tiled: TiledImage,
    granularity: Granularity,
    method: LearnedMethod,
    factors: tuple[int, ...],
    tokens: Tokens | None,
) -> list[Delayed]:
    """Return each of the caller's tiles, for `stitching.stitch_labels`."""
    factor, shape = math.prod(factors), working_shape(tiled.shape, factors)
    valid_area = math.ceil(math.prod(shape) * tiled.valid_count / math.prod(tiled.shape))
    scale = Scale.from_granularity(granularity, factors, valid_area)
    scale = scale._replace(is_guided=tokens is not None)
    plan = _Plan(method, factors, scale, _contrast(tiled, factor, shape, valid_area))
    side = max(min(_SIDE, _MAX_FULL_SIDE // factor), _ALIGN)
    tiling = Tiling(da.core.normalize_chunks(side, shape))

    def enlarged(box: Box) -> Box:
        return tuple(
            slice(side.start * factor, min(side.stop * factor, n))
            for side, n in zip(box, tiled.shape, strict=True)
        )

    tiles = [
        Tile(enlarged(t.core), enlarged(t.box), tiled.shape) for t in tiling.tiles(_HALO, _ALIGN)
    ]
    ids, graphs = persist(tiled.map(_merge_inside, plan, tiles=tiles), 2)
    across = task("merge-across", _merge_across, [plan, granularity.count, tokens, tiling], *graphs)
    tables = [each for (each,) in persist([across], len(tiles))]
    (regions,) = persist(
        [task("regions", _look_up, [], *pair) for pair in zip(ids, tables, strict=True)], 1
    )

    numbered = []
    for tile in tiled.tiling.tiles(_REFINING_HALO * factor, 2 * factor):
        read, parts = TiledArray(tiling, regions).window(downscale_box(tile.box, factor))
        numbered += tiled.map(_enlarge, plan, read, tiles=[tile], shared=parts)
    return numbered


def _contrast(tiled: TiledImage, factor: int, shape: tuple[int, ...], valid_area: int) -> Contrast:
    """Judge the working pixels that a call in memory would sample."""
    size = math.prod(shape)
    positions = bulk.sample_positions(
        size, bulk.rounded_valid_count(size, valid_area), bulk.SPREAD_SAMPLES
    )
    steps = np.linspace(0, factor - 1, min(factor, 4)).round().astype(int)  # Of each block.
    rows, columns = (
        np.minimum(at[..., None] * factor + steps, n - 1)
        for at, n in zip(np.unravel_index(positions, shape), tiled.shape, strict=True)
    )
    values, valid = tiled.rows_at(rows[..., :, None] * tiled.shape[1] + columns[..., None, :])
    members = valid.sum(axis=(2, 3))
    means = values.sum(axis=(2, 3)) / np.maximum(members, 1).astype(np.float32)[..., None]
    with CpuBackend() as host:
        stack = Stack(host.xp.asarray(means[None]), None, tiled.scale.applied())
        plain = host.to_host(pixel_features.plain_values(host, stack))
    extents = np.full((1, plain.shape[-1]), np.ptp(tiled.scale.bounds))
    return Contrast.from_samples(bulk.as_sample(plain, members > 0), lambda: extents)


def _pyramid(backend: Backend, image: Image, plan: _Plan) -> Pyramid:
    return Pyramid.from_stack(
        backend, Stack.from_image(image), plan.factors, 0, len(plan.factors), False
    )


def _merge_inside(
    backend: Backend, tile: Tile, image: Image, plan: _Plan
) -> tuple[SpilledArray, _TileGraph]:
    box = downscale_box(tile.box, math.prod(plan.factors))
    core = relative_to(downscale_box(tile.core, math.prod(plan.factors)), box)
    origin = box[0].start, box[1].start
    features = PixelFeatures.from_stack(
        backend, _pyramid(backend, image, plan).smallest, plan.contrast
    )
    leaves = plan.method.superpixels(backend, features, None, plan.scale, origin)
    weights = plan.method.pair_weights(backend, features, None)
    whole = region_graph(backend, leaves, features, weights, origin)
    network = plan.method.round_weights(plan.scale)
    numbers = rounds.merge(backend, whole, network, plan.scale.early_rounds)[1].numbers
    merged = backend.to_host(segment_ops.gather(backend, leaves.ids, numbers))
    del leaves, whole, numbers

    # The core's regions are numbered first. Each pixel just right of it or below it is a port.
    regions = np.unique(merged[core])
    regions = regions[regions >= 0]
    node_of = np.full(merged.max() + 2, -1, np.int32)
    node_of[regions] = np.arange(len(regions))
    ids = np.full_like(merged, -1)
    ids[core] = node_of[merged[core]]
    is_port = np.zeros(merged.shape, bool)
    is_port[core[0], core[1].stop : core[1].stop + 1] = is_port[
        core[0].stop : core[0].stop + 1, core[1]
    ] = True
    ports = np.nonzero(is_port & (merged >= 0))
    ids[ports] = len(regions) + np.arange(len(ports[0]))

    found = superpixels.Superpixels(backend.xp.asarray(ids), len(regions) + len(ports[0]))
    a, b, nodes, edges = backend.all_to_host(
        *region_graph(backend, found, features, weights, origin)
    )
    is_own = a < len(regions)
    graph = _TileGraph(
        SpilledArray(np.stack([a, b])[:, is_own]),
        SpilledArray(nodes[: len(regions)]),
        SpilledArray(edges[is_own]),
        node_of[merged[ports]],
        np.stack(ports) - [[side.start] for side in core],
        ids[core][0].copy(),
        ids[core][:, 0].copy(),
    )
    return spill_narrowed(ids[core], len(regions)), graph


def _merge_across(
    plan: _Plan, count: int | None, tokens: Tokens | None, tiling: Tiling, *tiles: _TileGraph
) -> list[SpilledArray]:
    """Return the final region of each tile's nodes."""
    starts = np.cumsum([0, *(each.nodes.shape[0] for each in tiles)])
    graph, groups = _joined(tiling, tiles, starts)
    if (count or 0) > len(graph.nodes):
        raise ValueError(
            f"{count:,} regions were asked for, but in chunks this picture parts into at most "
            f"{len(graph.nodes):,}"
        )
    roots = plan.method.dendrogram(graph, plan.scale, tokens).roots(count)[groups]
    return [SpilledArray(part) for part in np.split(roots, starts[1:-1])]


def _joined(
    tiling: Tiling, tiles: Sequence[_TileGraph], starts: HostArray
) -> tuple[FeatureGraph, HostArray]:
    """Return one graph, in which a region cut by a seam is one node, and each old node's there."""
    ends, twins = [], []
    for number, (tile, core) in enumerate(zip(tiles, tiling.cores, strict=True)):
        rows, columns = tile.port_places
        is_below = rows == box_shape(core)[0]
        beyond = np.empty(len(rows), np.int32)
        if is_below.any():
            other = number + tiling.counts[1]
            beyond[is_below] = starts[other] + tiles[other].first_row[columns[is_below]]
        if not is_below.all():
            beyond[~is_below] = starts[number + 1] + tiles[number + 1].first_column[rows[~is_below]]
        own = np.arange(starts[number], starts[number + 1], dtype=np.int32)
        ends.append(np.append(own, beyond)[tile.ends[...]])
        twins.append([own[tile.port_of[tile.port_of >= 0]], beyond[tile.port_of >= 0]])
    pairs = np.concatenate(twins, axis=1)
    same = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (starts[-1], starts[-1]))
    count, groups = csgraph.connected_components(same, directed=False)
    nodes, edges = (
        np.concatenate([getattr(each, rows)[...] for each in tiles]) for rows in ("nodes", "edges")
    )
    a, b = np.concatenate(ends, axis=1)
    return FeatureGraph(a, b, nodes, edges).contracted(groups, count), groups


def _look_up(ids: SpilledArray, table: SpilledArray) -> tuple[SpilledArray]:
    return (SpilledArray(np.append(table[...], np.int32(-1)).take(ids[...], mode="wrap")),)


def _enlarge(
    backend: Backend,
    tile: Tile,
    image: Image,
    plan: _Plan,
    read: Callable[..., HostArray],
    *parts: SpilledArray,
) -> Any:
    small = np.array(read(*parts))
    pyramid = _pyramid(backend, image, plan)
    ids = backend.xp.asarray(small[None])
    id_limit = int(small.max()) + 1
    if plan.method.follows_color:
        boundaries.refine(backend, ids, pyramid.smallest, REFINING_REACH)
    return number_tile(
        tile, core_on_host(backend, tile, pyramid.upsample(backend, ids, 0, 0)[0]), id_limit
    )
