"""The label convention across tiles: consecutive, by first appearance in the whole image."""

from collections.abc import Sequence

import dask.array as da
import numpy as np

from gpuseg.backend import CpuBackend, HostArray
from gpuseg.chunked.spill import SpilledArray, spill_narrowed
from gpuseg.chunked.tasks import compute, persist, task
from gpuseg.chunked.tiled_image import TiledImage
from gpuseg.chunked.tiles import Delayed
from gpuseg.imaging.boxes import Tile
from gpuseg.parameters import validation
from gpuseg.segments.numbering import number_regions


def number_tile(
    tile: Tile, ids: HostArray, id_count: int
) -> tuple[SpilledArray, tuple[HostArray, HostArray]]:
    """Number a tile's int32 `ids`, which mean the same in all tiles, from 0.

    Return those numbers, and each one's id and first flat position in the image.
    """
    with CpuBackend() as host:
        numbers = host.to_host(number_regions(host, host.xp.array(ids, order="C"), id_count, 0))
    firsts = _first_positions(numbers.reshape(-1))
    spilled = spill_narrowed(numbers, len(firsts))
    return spilled, (ids.reshape(-1)[firsts], tile.in_image(firsts))


def stitch_labels(tiled: TiledImage, numbered: Sequence[Delayed], start_label: int) -> da.Array:
    """Run each tile's `number_tile`, and return the lazy labels."""
    numbers, summaries = persist(numbered, 2)
    ids, firsts = zip(*compute(summaries), strict=True)
    return tiled.result(label_tiles(numbers, np.concatenate(ids), firsts, start_label), np.int32)


def label_tiles(
    numbers: Sequence[Delayed], ids: HostArray, firsts: Sequence[HostArray], start_label: int
) -> list[Delayed]:
    """Return each tile's labels. `ids` are those of all their numbers, or -1 to drop one."""
    raster_order = np.argsort(np.concatenate(firsts), kind="stable")
    raster_order = raster_order[ids[raster_order] >= 0]
    _, earliest, region = np.unique(ids[raster_order], return_index=True, return_inverse=True)
    start_label = validation.first_label(start_label, len(earliest))
    rank = np.argsort(np.argsort(earliest))
    labels = np.full(len(ids), start_label - 1, np.int32)
    labels[raster_order] = rank[region] + start_label
    tables = np.split(labels, np.cumsum([len(each) for each in firsts])[:-1])
    return [
        task("label", look_up, [np.append(table, np.int32(start_label - 1))], part)
        for table, part in zip(tables, numbers, strict=True)
    ]


def _first_positions(numbers: HostArray) -> HostArray:
    """Return where each number first is. They first appear in order, so only after a rise."""
    rises = np.append(0, np.flatnonzero(numbers[1:] > numbers[:-1]) + 1)
    highest = np.maximum.accumulate(numbers[rises])
    return rises[np.searchsorted(highest, np.arange(highest[-1] + 1))]


def look_up(table: HostArray, numbers: SpilledArray) -> HostArray:
    return table.take(numbers[...], mode="wrap")  # Masked pixels, at -1, get the last entry.
