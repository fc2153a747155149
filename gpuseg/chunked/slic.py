"""SLIC in chunks, with exactly the labels of the whole image.

In each iteration the tiles add up their pixels for the centres near them. Then each lists its
pieces, and those of all the tiles are joined as one graph.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from scipy import sparse

from gpuseg.algorithms.slic import algorithm
from gpuseg.algorithms.slic.algorithm import Parameters
from gpuseg.algorithms.slic.kernels.clusters import COLOR
from gpuseg.algorithms.slic.kernels.pieces import Pieces, find_pieces, join_pieces
from gpuseg.algorithms.slic.lattice import Lattice
from gpuseg.backend import Backend, CpuBackend, Device, HostArray, InputArray
from gpuseg.chunked.stitching import label_tiles, number_tile, stitch_labels
from gpuseg.chunked.tasks import compute, persist
from gpuseg.chunked.tiled_image import TiledImage
from gpuseg.chunked.tiles import Delayed, Tiling
from gpuseg.imaging import smooth
from gpuseg.imaging.boxes import Tile, box_shape
from gpuseg.imaging.inputs import ChannelAxis, Image
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.segments import runs


class _TileGraph(NamedTuple):
    pieces: Pieces
    firsts: HostArray  # Each piece's first flat position in the image.
    faces: list[HostArray]  # For each axis, the pieces in the first layer and in the last.


@dataclass(frozen=True)
class _Clustering:
    """A tile's tasks, with the `centers` of its `Lattice.window`."""

    parameters: Parameters
    lattice: Lattice
    weights: HostArray
    centers: HostArray
    iteration: int

    def add_up(self, backend: Backend, tile: Tile, image: Image) -> HostArray:
        sums = backend.xp.zeros(self.centers.size, np.int64)
        self._assign(backend, tile, image, sums=sums)
        return backend.to_host(sums).reshape(self.centers.shape)

    def number_clusters(self, backend: Backend, tile: Tile, image: Image) -> tuple[Any, Any]:
        ids = self._nearest(backend, tile, image)
        return number_tile(tile, ids, math.prod(self.lattice.counts))

    def list_pieces(self, backend: Backend, tile: Tile, image: Image) -> tuple[Any, _TileGraph]:
        ids, min_size = self._nearest(backend, tile, image), self.parameters.min_size(self.lattice)
        with CpuBackend() as host:
            found, pieces = find_pieces(host, ids, algorithm.face_grid(ids.shape), min_size)
            runs.paint(host, found, ids)
        # With counts NumPy sorts, which is many times faster than its hashing.
        pairs, _ = np.unique(pieces.contacts.view(np.int64), return_counts=True)
        distinct = pairs.view(np.int32).reshape(-1, 2)
        numbers, (_, firsts) = number_tile(tile, ids, len(pieces.size))
        faces = [np.moveaxis(ids, axis, 0)[[0, -1]] for axis in range(ids.ndim)]
        return numbers, _TileGraph(pieces._replace(contacts=distinct), firsts, faces)

    def _nearest(self, backend: Backend, tile: Tile, image: Image) -> HostArray:
        """Return the number in the whole lattice of each pixel's centre, or -1."""
        ids = backend.xp.empty(box_shape(tile.core), np.int32)
        self._assign(backend, tile, image, ids=ids.reshape(-1))
        cells = tuple(np.mgrid[self.lattice.window(tile.core)])
        numbers = np.append(np.ravel_multi_index(cells, self.lattice.counts), -1)
        return numbers.astype(np.int32)[backend.to_host(ids)]

    def _assign(self, backend: Backend, tile: Tile, image: Image, **out: Any) -> None:
        xp, core = backend.xp, (slice(None), *tile.inner)
        planes, valid = (
            xp.ascontiguousarray(each.reshape(-1, *image.shape)[core])
            for each in algorithm.colors(backend, Stack.from_image(image), self.parameters)
        )
        centers = xp.asarray(self.centers.reshape(-1, self.centers.shape[-1]))
        inputs = centers, self.weights, planes.reshape(len(planes), -1), valid.reshape(-1)
        algorithm.assigner(backend, [self.lattice], tile.core, *inputs, **out)(self.iteration)


def slic(
    image: da.Array,
    mask: InputArray | None,
    channel_axis: ChannelAxis,
    data_range: DataRange,
    start_label: int,
    device: Device,
    **own: Any,
) -> da.Array:
    parameters = Parameters(**own, data_range=data_range)
    validation.first_label(start_label, 1)
    tiled = TiledImage.from_array(image, channel_axis, data_range, mask, device, parameters.steps)
    lattice = parameters.lattice(tiled.shape, tiled.valid_count)
    weights = parameters.weights(tiled.shape, [lattice], tiled.scale)
    tiles = tiled.tiling.tiles(list(map(smooth.radius_of, parameters.sigmas(tiled.shape))))
    windows = [lattice.window(tile.core) for tile in tiles]
    centers = np.zeros((*lattice.counts, COLOR + tiled.scale.channels), np.float32)
    sums = np.zeros(centers.shape, np.int64)
    rows = centers.reshape(-1, centers.shape[-1])

    def for_tiles(task: Callable[..., Any], iteration: int = 0) -> Iterator[Delayed]:
        for tile, window in zip(tiles, windows, strict=True):
            own = _Clustering(parameters, lattice, weights, centers[window].copy(), iteration)
            yield from tiled.map(MethodType(task, own), tiles=[tile])

    for iteration in range(parameters.max_num_iter):
        parts = compute([*for_tiles(_Clustering.add_up, iteration)])
        for window, part in zip(windows, parts, strict=True):
            sums[window] += part
        with CpuBackend() as host:
            algorithm.mover(host, host.xp.asarray(sums.reshape(-1)), host.xp.asarray(rows))()

    if not parameters.enforce_connectivity:
        return stitch_labels(tiled, [*for_tiles(_Clustering.number_clusters)], start_label)
    numbers, summaries = persist([*for_tiles(_Clustering.list_pieces)], 2)
    graphs = compute(summaries)
    ids = _join(tiled.tiling, graphs, rows, parameters.min_size(lattice))
    firsts = [graph.firsts for graph in graphs]
    return tiled.result(label_tiles(numbers, ids, firsts, start_label), np.int32)


def _seams(tiling: Tiling, graphs: Sequence[_TileGraph], starts: HostArray) -> Iterator[HostArray]:
    """Yield the pairs of pieces that touch across each seam, counted over all the tiles."""
    numbers = np.arange(len(graphs)).reshape(tiling.counts)
    for axis in range(numbers.ndim):
        layers = np.moveaxis(numbers, axis, 0)
        for one, other in np.stack([layers[:-1], layers[1:]], -1).reshape(-1, 2).tolist():
            pairs = np.stack([graphs[one].faces[axis][1], graphs[other].faces[axis][0]], -1)
            yield pairs[(pairs >= 0).all(axis=-1)] + starts[[one, other]]


def _join(
    tiling: Tiling, graphs: Sequence[_TileGraph], centers: HostArray, min_size: int
) -> HostArray:
    """Return an id of the superpixel of each piece of each tile."""
    starts = np.cumsum([0, *(len(graph.firsts) for graph in graphs)], dtype=np.int32)
    center = np.concatenate([graph.pieces.center for graph in graphs])
    size = np.concatenate([graph.pieces.size for graph in graphs])
    across = np.concatenate([np.empty((0, 2), np.int32), *_seams(tiling, graphs, starts)])

    # What the seams cut is made whole, and known by its rank in raster order.
    rank = np.argsort(np.argsort(np.concatenate([graph.firsts for graph in graphs])))
    cuts = rank[across[center[across[:, 0]] == center[across[:, 1]]]].T
    links = sparse.coo_array((np.ones(cuts.shape[1]), tuple(cuts)), shape=(len(rank),) * 2)
    count, whole = sparse.csgraph.connected_components(links, directed=False)
    whole = whole[rank]
    whole_center = np.empty(count, np.int32)
    whole_center[whole] = center
    within = (graph.pieces.contacts + at for graph, at in zip(graphs, starts, strict=False))
    contacts = np.concatenate([whole[each] for each in (across, *within)])
    pieces = Pieces(whole_center, np.bincount(whole, size).astype(np.int64), contacts)
    return join_pieces(pieces, centers, min_size)[whole]
