"""Reading a window of a TIFF, decoding only the strips or tiles under it."""

import itertools
import math
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpuseg.backend import HostArray, ceil_div
from gpuseg.io import lazy
from gpuseg.io.axes import StoredArray, check_number

if TYPE_CHECKING:
    from tifffile import FileHandle, TiffFile, TiffPage, TiffPageSeries

_MAX_UNLABELED_BANDS = 32  # A heuristic: wider pages are taken for slices.


def stored(path: Path, file: "TiffFile", series: "TiffPageSeries", level: int = 0) -> StoredArray:
    """Return a level of a tifffile series as an array that is read when it is sliced.

    The writer names the series' axes, and they need not be its pages' rows and columns.
    """
    check_number("level", level, len(series.levels))
    number, series = file.series.index(series), series.levels[level]
    shape = series.shape
    if series.dataoffset and not series.is_multifile:
        dtype = series.dtype.newbyteorder(file.byteorder)
        read = partial(lazy.read_raw, series.dataoffset, shape, dtype)
        blocks = None
    else:
        read = partial(_read_window, number, level)
        sides = dict(zip(_page_axes(series) or (), _block_shape(series.keyframe)[1:], strict=False))
        blocks = tuple(sides.get(i, 1 if sides else length) for i, length in enumerate(shape))
    reader = lazy.WindowReader(path.absolute(), shape, series.dtype, read)
    return StoredArray(reader, _axes(series), blocks, series.asarray)


def _axes(series: "TiffPageSeries") -> str:
    axes = str(series.axes).upper()
    shape = series.shape
    # tifffile stores an unlabelled (H, W, bands) array as H pages that are `bands` wide.
    # The exception is three bands of uint8, which it stores as RGB.
    is_unlabeled = axes == "QYX" and (shape[2], series.dtype) != (3, np.uint8)
    if is_unlabeled and 1 < shape[2] <= min(_MAX_UNLABELED_BANDS, min(shape[:2]) // 2):
        return "YXC"
    if not {"Y", "X"} <= set(axes):
        raise ValueError(f"its axes are {axes}, which name no Y and X")
    return axes.replace("E", "C")  # Wavelengths.


def _page_axes(series: "TiffPageSeries") -> tuple[int | None, ...] | None:
    """Return the series' axes along a page's rows, columns and samples, if it has such."""
    long = [i for i, length in enumerate(series.shape) if length > 1]
    found: list[int | None] = []
    for length in series.keyframe.shaped[:1:-1]:
        if length > 1 and series.shape[long[-1]] != length:
            return None
        found.insert(0, long.pop() if length > 1 else None)
    return tuple(found)


def _block_shape(page: "TiffPage") -> tuple[int, int, int]:
    if page.is_tiled:
        return page.tiledepth, page.tilelength, page.tilewidth
    return 1, page.rowsperstrip, page.imagewidth


def _read_window(number: int, level: int, path: Path, index: lazy.Index) -> HostArray:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[number].levels[level]
        key = series.keyframe
        page_axes = _page_axes(series)
        if page_axes is None:
            return series.asarray()[index]
        places = [np.arange(length)[at] for length, at in zip(series.shape, index, strict=True)]
        rows, columns, samples = (
            np.zeros(1, int) if i is None else places[i].ravel() for i in page_axes
        )
        outer = [i for i in range(len(index)) if i not in page_axes]
        lengths = [series.shape[i] for i in outer]
        planes = np.arange(math.prod(lengths)).reshape(lengths)[tuple(index[i] for i in outer)]
        out = np.full((planes.size, rows.size, columns.size, key.shaped[-1]), key.nodata, key.dtype)
        for plane, target in zip(planes.flat, out, strict=True):
            at, layer = divmod(int(plane), math.prod(key.shaped[:2]))
            page = series[at]
            with _opened(page.parent.filehandle):
                _fill(target, page, layer, rows, columns)
        out = out if np.array_equal(samples, range(out.shape[-1])) else out[..., samples]
        return out.reshape([length for each in places for length in each.shape])


def _opened(handle: "FileHandle") -> AbstractContextManager[object]:
    """Open another file of a multi-file image, which tifffile leaves closed."""
    if not handle.closed:
        return nullcontext()
    handle.open()
    return closing(handle)


def _fill(
    out: HostArray, page: "TiffPage", layer: int, rows: HostArray, columns: HostArray
) -> None:
    """Fill `out` with these rows and columns of a page's `layer`: a planar sample, or a depth."""
    key = page.keyframe
    block = _block_shape(key)
    handle = page.parent.filehandle
    sample, depth = divmod(layer, key.imagedepth)
    counts = (key.shaped[0], *map(ceil_div, key.shaped[1:4], block))
    for (y, down, own_rows), (x, across, own_columns) in itertools.product(
        _by_block(rows, block[1]), _by_block(columns, block[2])
    ):
        number = int(np.ravel_multi_index((sample, depth // block[0], y, x), counts))
        if page.dataoffsets[number] and page.databytecounts[number]:  # Or the tile is sparse.
            handle.seek(page.dataoffsets[number])
            data = handle.read(page.databytecounts[number])
            values, *_ = key.decode(
                data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader
            )
            out[down, across] = values[depth % block[0], own_rows, own_columns]


def _by_block(places: HostArray, side: int) -> list[tuple[int, slice, slice]]:
    """Split evenly spaced `places` by block: its number, their slice, and that within the block."""
    step = int(places[1] - places[0]) if len(places) > 1 else 1
    parts = []
    for number in np.unique(places // side).tolist():
        first, last = np.flatnonzero(places // side == number)[[0, -1]]
        stop = places[last] % side + step
        inside = slice(places[first] % side, stop if stop >= 0 else None, step)
        parts.append((number, slice(first, last + 1), inside))
    return parts
