"""Writing arrays exactly, to TIFF, NPY or Zarr. A Dask array goes a few chunks at a time."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import Array, is_dask, on_host
from gpuseg.io import lazy
from gpuseg.io.arrays import is_zarr
from gpuseg.io.atomic import replacing_file, replacing_folder

_TILE = 512
_PIXELS_AT_ONCE = 1 << 26
_CLASSIC_TIFF_BYTES = 4_000_000_000  # More could pass the reach of 32-bit offsets.
_LEVEL = 1  # Higher levels of Deflate take several times as long, for a tenth less.


def write_tiff(path: Path, array: Array, has_bands: bool, **tags: Any) -> None:
    """Write a picture, or a volume as pages. `has_bands` says that the last axis is samples."""
    import tifffile

    if has_bands and array.shape[-1] == 1:
        array, has_bands = array[..., 0], False
    options = {"photometric": "minisblack", "planarconfig": "contig" if has_bands else None} | tags
    options |= {"compression": "zlib", "bigtiff": array.nbytes > _CLASSIC_TIFF_BYTES}
    with replacing_file(path) as file:
        if is_dask(array):
            layout = {"shape": array.shape, "dtype": array.dtype, "tile": (_TILE, _TILE)}
            tifffile.imwrite(
                file, _encoded_tiles(array, array.ndim - has_bands), **layout, **options
            )
        else:
            tifffile.imwrite(file, array, compressionargs={"level": _LEVEL}, **options)


def write_npy(path: Path, array: Array) -> None:
    with replacing_file(path) as file:
        if not is_dask(array):
            np.save(file, array)
            return
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        np.lib.format.write_array_header_1_0(file, header)
        for row in range(array.numblocks[0]):
            on_host(array.blocks[row].compute(), "array").tofile(file)


def write_zarr(path: Path, array: Array) -> None:
    check_replaceable(path)
    zarr, dask = lazy.require("zarr"), lazy.require("dask.array")
    chunks = tuple(map(min, lazy.chunks_for(array.shape), array.shape))
    with replacing_folder(path) as folder:
        stored = zarr.create_array(folder, shape=array.shape, dtype=array.dtype, chunks=chunks)
        if is_dask(array):
            blocks = array.rechunk(chunks).map_blocks(
                on_host, "array", meta=np.empty(0, array.dtype)
            )
            dask.store(blocks, stored, lock=False)
        else:
            stored[...] = array


def check_replaceable(path: Path) -> None:
    """Refuse to put a Zarr array in the place of anything but another."""
    zarr = lazy.require("zarr")
    if path.exists() and not (is_zarr(path) and isinstance(zarr.open(path, mode="r"), zarr.Array)):
        raise ValueError(f"cannot write {path}: it exists, and is not a Zarr array")


def _encoded_tiles(array: Array, axes: int) -> Iterator[bytes]:
    """Yield the TIFF's tiles in its order. The workers compress them."""
    dask, plane = lazy.require("dask"), (axes - 2, axes - 1)
    sides = {axis: max(array.chunksize[axis] // _TILE, 1) * _TILE for axis in plane}
    array = array.rechunk(sides | dict.fromkeys(range(axes, array.ndim), -1))
    blocks, starts = array.to_delayed(), [np.cumsum([0, *each]).tolist() for each in array.chunks]
    rows_at_once = max(_PIXELS_AT_ONCE // (array.chunksize[0] * math.prod(array.shape[1:axes])), 1)
    for _, places in itertools.groupby(np.ndindex(blocks.shape), lambda at: at[0] // rows_at_once):
        tasks = [
            dask.delayed(_encode)(blocks[at], *(starts[axis][at[axis]] for axis in range(axes)))
            for at in places
        ]
        yield from (tile for _, tile in sorted(itertools.chain(*dask.compute(*tasks))))


def _encode(block: Array, *corner: int) -> list[tuple[tuple[int, ...], bytes]]:
    import imagecodecs

    block, tiles = on_host(block, "array"), []
    steps = (1, _TILE, _TILE)[-len(corner) :]
    for at in itertools.product(*map(range, (0,) * len(corner), block.shape, steps)):
        part = block[(*at[:-2], slice(at[-2], at[-2] + _TILE), slice(at[-1], at[-1] + _TILE))]
        tile = np.zeros((_TILE, _TILE, *part.shape[2:]), block.dtype)
        tile[: part.shape[0], : part.shape[1]] = part
        place = tuple(a + b for a, b in zip(corner, at, strict=True))
        tiles.append((place, bytes(imagecodecs.deflate_encode(tile, level=_LEVEL))))
    return tiles
