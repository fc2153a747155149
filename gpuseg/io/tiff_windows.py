"""Reading a window of a TIFF, decoding only the strips or tiles under it."""

import itertools
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import Array
from gpuseg.io import lazy


def windows_of(path: Path, file: Any, series: Any) -> lazy.Windows:
    """Return a tifffile series as an array that is read when it is sliced."""
    read: Any = partial(_read_window, file.series.index(series))
    if series.dataoffset:
        dtype = series.dtype.newbyteorder(file.byteorder)
        read = partial(lazy.read_raw, series.dataoffset, series.shape, dtype)
    return lazy.Windows(path.absolute(), series.shape, series.dtype, read)


def block_shape(series: Any) -> tuple[int, ...]:
    """Return the least that can be decoded, along each axis of the series."""
    sides = {} if series.dataoffset else dict(zip("YX", _block(series.keyframe)[1:], strict=True))
    return tuple(sides.get(axis, 1) for axis in series.axes)


def _block(page: Any) -> tuple[int, int, int]:
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


def _read_window(number: int, path: Path, index: tuple[Any, ...]) -> Array:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[number]
        at, key = series.axes.index("Y"), series.keyframe
        planes = np.arange(math.prod(series.shape[:at])).reshape(series.shape[:at])[index[:at]]
        rows, columns = (np.arange(series.shape[i])[index[i]] for i in (at, at + 1))
        out = np.full((planes.size, rows.size, columns.size, key.shaped[-1]), key.nodata, key.dtype)
        for plane, target in zip(planes.flat, out, strict=True):
            page, layer = divmod(int(plane), math.prod(key.shaped[:2]))
            _fill(target, series[page], layer, rows.ravel(), columns.ravel())
        out = out.reshape(*planes.shape, *rows.shape, *columns.shape, *series.shape[at + 2 :])
        return out[(..., *index[at + 2 :])]


def _fill(out: Array, page: Any, layer: int, rows: Array, columns: Array) -> None:
    """Fill `out` with these rows and columns of a page's `layer`: a planar sample, or a depth."""
    key, block, handle = page.keyframe, _block(page.keyframe), page.parent.filehandle
    sample, depth = divmod(layer, key.imagedepth)
    counts = key.shaped[0], *(-(-n // side) for n, side in zip(key.shaped[1:4], block, strict=True))
    for (y, down, own_rows), (x, across, own_columns) in itertools.product(
        _by_block(rows, block[1]), _by_block(columns, block[2])
    ):
        number = int(np.ravel_multi_index((sample, depth // block[0], y, x), counts))
        if page.dataoffsets[number] and page.databytecounts[number]:  # Or the tile is sparse.
            handle.seek(page.dataoffsets[number])
            data = handle.read(page.databytecounts[number])
            values = key.decode(
                data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader
            )[0]
            out[down, across] = values[depth % block[0], own_rows, own_columns]


def _by_block(places: Array, side: int) -> list[tuple[int, slice, slice]]:
    """Split evenly spaced `places` by block: its number, their slice, and that within the block."""
    step, parts = int(places[1] - places[0]) if len(places) > 1 else 1, []
    for number in np.unique(places // side).tolist():
        first, last = np.flatnonzero(places // side == number)[[0, -1]]
        stop = places[last] % side + step
        inside = slice(places[first] % side, stop if stop >= 0 else None, step)
        parts.append((number, slice(first, last + 1), inside))
    return parts
