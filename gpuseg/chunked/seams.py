"""One label for each object, from tiles that label their own boxes.

Neighbouring tiles both label a band along their seam. Two of their labels are one object if a
connected piece of either lies mostly on the other there. So where the tiles agree, the objects are
theirs. One that is larger than the halo is joined seam by seam, even if a tile has cut it up.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from scipy import sparse

from gpuseg.backend import Backend, CpuBackend, DeviceArray, HostArray, ceil_div
from gpuseg.chunked.spill import SpilledArray, spill_narrowed
from gpuseg.chunked.stitching import label_tiles, number_tile
from gpuseg.chunked.tasks import compute, persist, task
from gpuseg.chunked.tiled_image import TiledImage
from gpuseg.chunked.tiles import TiledArray
from gpuseg.imaging.boxes import Box, Tile, box_shape, overlap, relative_to
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import Image
from gpuseg.segments.components import connected_components

_BANDS_PER_HALO = 8  # A band is wider than a pixel, for the sake of objects that are in pieces.
_HALOS_PER_TILE = 3  # Smaller tiles are joined, or they would be mostly halo,
_MAX_JOINED_SIDE = {2: 2048, 3: 256}  # up to this side, by the number of axes.
_MAX_PIXELS_AT_ONCE = 100_000_000  # In the boxes of all the local threads.


class _Band(NamedTuple):
    """A tile's numbers, a little beyond its core. Objects that miss the core have none."""

    box: Box
    numbers: SpilledArray


def label_objects(
    tiled: TiledImage,
    find: Callable[..., DeviceArray],
    halo: Sequence[int],
    start_label: int,
    min_size: int = 0,
    beside: Sequence[TiledArray] = (),
) -> da.Array:
    """Return the lazy labels, without objects of fewer than `min_size` pixels.

    `find` is called as by `TiledImage.map`. It gives int32 ids, and -1 for the background.
    """
    sides = [min(_HALOS_PER_TILE * reach, _MAX_JOINED_SIDE[len(halo)]) for reach in halo]
    tiling = tiled.tiling.coarsened(sides)
    band = [ceil_div(reach, _BANDS_PER_HALO) for reach in halo]
    tiles = tiling.tiles(halo)
    found = tiled.map(_label_tile, find, band, tiles=tiles, beside=beside)
    room = _MAX_PIXELS_AT_ONCE // max(math.prod(box_shape(tile.box)) for tile in tiles)
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    with dask.config.set(num_workers=max(min(room, threads), 1)):
        numbers, bands, summaries = persist(found, 3)
    firsts, areas = zip(*compute(summaries), strict=True)
    starts = np.cumsum([0, *map(len, firsts)])
    seams = [
        task("seam", _matches, [starts[[own, other]]], bands[own], bands[other])
        for own, tile in enumerate(tiling.tiles(1))
        for other in tiling.under(tile.box)
        if own < other and len(firsts[own]) and len(firsts[other])
    ]
    pairs = np.hstack([np.empty((2, 0), int), *compute(seams)])
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(starts[-1],) * 2)
    _, ids = sparse.csgraph.connected_components(graph, directed=False)
    ids[np.bincount(ids, np.concatenate(areas))[ids] < min_size] = -1
    return tiled.result(label_tiles(numbers, ids, firsts, start_label), np.int32, tiling=tiling)


def _label_tile(
    backend: Backend,
    tile: Tile,
    image: Image,
    find: Callable[..., DeviceArray],
    band: Sequence[int],
    *beside: Any,
) -> tuple[SpilledArray, _Band, tuple[HostArray, HostArray]]:
    """Return the core's numbers, the band's, and each number's first position and area."""
    box = Tile.around(tile.core, tile.whole, band, 1).box
    ids = backend.to_host(find(backend, tile, image, *beside))[relative_to(box, tile.box)]
    core, count = ids[relative_to(tile.core, box)], int(ids.max()) + 1
    numbers, (own, firsts) = number_tile(tile, core, count)
    number_of = np.full(count + 1, -1, np.int32)  # The background, at -1, gets the last entry.
    number_of[own] = np.arange(len(own))
    areas = np.bincount(core[core >= 0])[own]
    return numbers, _Band(box, spill_narrowed(number_of[ids], len(own))), (firsts, areas)


def _matches(starts: HostArray, *bands: _Band) -> HostArray:
    """Return two rows of the numbers that are one object, counted from each tile's start."""
    shared = overlap(*(band.box for band in bands))
    numbers = np.array([band.numbers[relative_to(shared, band.box)] for band in bands], np.int32)
    is_both, grid = (numbers >= 0).all(axis=0), Grid.face_connected(box_shape(shared))
    with CpuBackend() as host:
        pieces = [connected_components(host, host.xp.asarray(each), grid) for each in numbers]
        one, other = (each[is_both].astype(int) for each in host.all_to_host(*pieces))
    _, at, counts = np.unique(one << 32 | other, return_index=True, return_counts=True)
    smaller = np.minimum(np.bincount(one)[one[at]], np.bincount(other)[other[at]])
    return numbers[:, is_both][:, at[2 * counts >= smaller]] + starts[:, None]
