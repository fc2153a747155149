"""Reading TIFF, through tifffile: whole, or as a Dask array."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import Array
from gpuseg.io import lazy, tiff_windows
from gpuseg.io.limits import check_claim, decoding
from gpuseg.io.pictures import ORIENTATION_TAG, Picture, upright
from gpuseg.io.tiff_samples import Meaning

SUFFIXES = (".tif", ".tiff", ".btf")
_GEO_TAGS = 33550, 33922, 34264, 34735, 34736, 34737
_SLIDE_EXTRAS = "thumbnail", "label", "macro"


def read(path: Path, page: int | None, chunked_above: float) -> Picture:
    """Read a picture. Several pages are a volume, unless one `page` is chosen."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        _check_whole(file)
        chosen, inner = _choose(_pictures_in(file), page)
        first, key = chosen[0], chosen[0].keyframe
        pages = 1 if inner is not None else sum(map(_page_count, chosen))
        pixels = pages * key.imagelength * key.imagewidth
        is_chunked = pixels > chunked_above
        check_claim(pixels, _length(first, "SC") * first.dtype.itemsize, is_chunked)
        load = partial(_load, path, file, inner, is_chunked)
        samples: Array = np.concatenate([load(s) for s in chosen]) if chosen[1:] else load(first)
        masks = [s for s in file.series if s.keyframe.is_mask and _size(s) == _size(first)]
        shown = [load(masks[0])] if masks and pages == 1 and page is None else []
        # Georeferencing describes the pixels as they are stored.
        orientation = 1 if _geo_tags(key) else key.tags.valueof(ORIENTATION_TAG, 1)
        meaning = Meaning.of(key)
    if is_chunked:
        meta = meaning.apply(np.zeros((1, 1, 1, samples.shape[-1]), samples.dtype))
        chunks = *samples.chunks[:-1], meta.shape[-1:]
        shown = [each.rechunk((*chunks[:-1], 1)) for each in shown]
        bands = samples.map_blocks(meaning.apply, *shown, chunks=chunks, meta=np.asarray(meta))
    else:
        bands = meaning.apply(samples, *shown)
    return upright(bands[0] if pages == 1 else bands, orientation)


def georeferencing(path: Path) -> list[tuple[Any, ...]]:
    """Return a file's GeoTIFF tags, as tifffile's ``extratags``."""
    if path.suffix.lower() not in SUFFIXES:
        return []
    import tifffile

    with decoding(path), tifffile.TiffFile(path) as file:
        return [(t.code, t.dtype, t.count, t.value, True) for t in _geo_tags(file.pages.first)]


def _geo_tags(page: Any) -> list[Any]:
    return [page.tags[code] for code in _GEO_TAGS if code in page.tags]


def _check_whole(file: Any) -> None:
    """Refuse a truncated file, of which tifffile would read what there is."""
    handle = file.filehandle
    if len(file.pages):
        handle.seek(file.pages.next_page_offset)
    if not len(file.pages) or handle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError("it is truncated: a page is missing")
    for page in (file.pages[0], file.pages[-1]):
        key, blocks = page.keyframe, list(zip(page.dataoffsets, page.databytecounts, strict=False))
        check_claim(math.prod(key.chunks) // key.samplesperpixel, 1, key.is_contiguous)
        end = blocks[0][0] + key.nbytes if key.is_contiguous else max(map(sum, blocks), default=0)
        if end > handle.size or len(blocks) < math.prod(key.chunked):
            check_claim(key.imagelength * key.imagewidth, 1)
            raise ValueError("it is truncated: some pixels are missing")


def _pictures_in(file: Any) -> list[Any]:
    """Return the file's series, without previews and masks."""
    first, *others = file.series
    return [first] + [
        series
        for series in others
        if not (series.keyframe.is_reduced or series.keyframe.is_mask)
        and series.name.lower() not in _SLIDE_EXTRAS
    ]


def _length(series: Any, axes: str) -> int:
    return math.prod(n for axis, n in zip(series.axes, series.shape, strict=True) if axis in axes)


def _size(series: Any) -> tuple[int, int]:
    return series.keyframe.imagelength, series.keyframe.imagewidth


def _page_count(series: Any) -> int:
    return int(series.size // _length(series, "YXSC"))


def _choose(pictures: list[Any], page: int | None) -> tuple[list[Any], int | None]:
    """Return the series to read, and which page of it if only one."""
    counts = list(map(_page_count, pictures))
    if page is not None:
        if page >= sum(counts):
            raise ValueError(f"it has no page {page}: the last is {sum(counts) - 1}")
        index = int(np.searchsorted(np.cumsum(counts), page, "right"))
        return [pictures[index]], page - sum(counts[:index])
    kinds = {(s.shape, s.dtype, Meaning.of(s.keyframe).key) for s in pictures}
    stacks = [
        n for a, n in zip(pictures[0].axes, pictures[0].shape, strict=True) if a not in "YXSC"
    ]
    if len(kinds) > 1 or sum(n > 1 for n in (*stacks, len(pictures))) > 1:
        raise ValueError(f"its {sum(counts)} pages are not one volume; choose one with page")
    return pictures, None


def _load(path: Path, file: Any, page: int | None, is_chunked: bool, series: Any) -> Array:
    """Return a series, or one page of it, as (pages, H, W, samples)."""
    axes = series.axes
    stack = [i for i, axis in enumerate(axes) if axis not in "YXSC"]
    index: list[Any] = [slice(None)] * len(axes)
    if page is not None and stack:
        places = np.unravel_index(page, [series.shape[i] for i in stack])
        for i, at in zip(stack, places, strict=True):
            index[i] = slice(int(at), int(at) + 1)
    windows = tiff_windows.windows_of(path, file, series)
    if is_chunked:
        blocks = tiff_windows.block_shape(series)
        chunks = lazy.chunks_for(series.shape, blocks, 2 if page is not None or not stack else 3)
        stored = windows.as_dask(chunks)[tuple(index)]
    elif page is None or not stack:
        stored = series.asarray()
    else:
        stored = windows.read(path, tuple(index))
    samples = [i for i, axis in enumerate(axes) if axis in "SC"]
    stored = stored.transpose(*stack, axes.index("Y"), axes.index("X"), *samples)
    stored = stored.reshape(-1, *_size(series), _length(series, "SC"))
    return stored.rechunk({3: -1}) if is_chunked else stored
