"""Writing arrays exactly, to TIFF, NPY or Zarr. A Dask array goes a few chunks at a time."""

import itertools
import math
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.backend import HostArray, is_dask, to_numpy
from gpuseg.imaging.inputs.dask_arrays import check_known_shape
from gpuseg.io import gdal, lazy, microscopy
from gpuseg.io.atomic import replacing_file, replacing_folder
from gpuseg.io.formats import NODATA_TAG, NPY_HEADER_BYTES, SOFTWARE, is_ome, is_zarr
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.places import Place
from gpuseg.io.series import Timing, frames_of

if TYPE_CHECKING:
    import dask.array

_TILE = 512  # A TIFF tile's side, which the format needs to be a multiple of 16.
_PIXELS_AT_ONCE = 1 << 26  # Bounds the memory that one computation's results take.
_UNCOMPRESSED_COST = 4  # NPY and Zarr fetch raw chunks, so they take that many times fewer.
_NPY_PREFIX_BYTES = 10  # The magic string, the version and the header's length.
_CLASSIC_TIFF_BYTES = 4_000_000_000  # More could pass the reach of 32-bit offsets.
_OME_LEVEL = "0"
_DEFLATE_LEVEL = 1  # Higher levels take several times as long, for a tenth less.


def write_tiff(
    path: Path,
    array: HostOrDask,
    has_bands: bool,
    place: Place | None,
    nodata: int | None = None,
    timing: Timing | None = None,
    **tags: Any,
) -> None:
    """Write a picture, or a volume as pages. `has_bands` says that the last axis is samples."""
    import tifffile

    if has_bands and array.shape[-1] == 1:
        array = array[..., 0]
        has_bands = False
    options = {"photometric": "minisblack", "planarconfig": "contig" if has_bands else None} | tags
    options |= {"compression": "zlib", "bigtiff": array.nbytes > _CLASSIC_TIFF_BYTES}
    options |= {"software": SOFTWARE}
    if nodata is not None:
        options["extratags"] = [(NODATA_TAG, "s", 0, str(nodata), False)]
    axes = _axes(array.ndim - has_bands, place, timing) + "S" * has_bands
    is_on_map = _is_on_map(path, place)
    is_sized = (place or timing) is not None and not is_on_map
    if is_ome(path) or (is_sized and has_bands and options["photometric"] != "rgb"):
        array = _in_ome_type(path, array)  # Of several bands, ImageJ reads only RGB.
        options |= microscopy.ome_tiff_options(axes, place, timing)
    elif is_sized:
        lengths = dict(zip(axes, array.shape, strict=False))
        options |= microscopy.imagej_options(lengths, place, timing)
    elif timing or array.ndim - has_bands == 3:
        options["metadata"] = {"axes": axes}
    contents: HostArray | Iterator[bytes | HostArray] = array
    if is_dask(array):
        options |= {"shape": array.shape, "dtype": array.dtype, "tile": (_TILE, _TILE)}
        while array.ndim > 2 and array.shape[-1] == 1:  # As tifffile lays the pages out.
            array = array[..., 0]
        contents = _encoded_tiles(array, array.ndim - has_bands)
    else:
        options["compressionargs"] = {"level": _DEFLATE_LEVEL}
        if timing and array.shape[-1] > 1:
            options |= {"shape": array.shape, "dtype": array.dtype}
            page = array.shape[-2 - has_bands :]
            contents = (each for frame in frames_of(array) for each in frame.reshape(-1, *page))
    with replacing_file(path) as new:
        with new.open("w+b") as file:
            tifffile.imwrite(file, contents, **options)
        if place is not None and is_on_map:
            gdal.georeference(new, place)


def _axes(count: int, place: Place | None, timing: Timing | None) -> str:
    """Return the letters of the axes before any bands. One more than a place has is time."""
    is_plane = place is not None and len(place.shape) == 2 and place.frame != "map"
    if count == 3 and (timing or is_plane):
        return "TYX"
    return "TZYX"[-count:].rjust(count, "Q")


def _is_on_map(path: Path, place: Place | None) -> bool:
    """Return whether a TIFF holds the place as a transform, and not as a voxel size."""
    if place is not None and place.edges is not None:
        if len(place.shape) == 3 and all((np.diff(each) == 1).all() for each in place.edges[1:]):
            return place.frame == "map"
        raise ValueError(
            f"cannot write {path}: the coordinates of {place.name} are uneven, and TIFF holds only "
            "even ones; resample it, or pass its .values"
        )
    return place is not None and (
        place.frame == "map" or (not place.frame and len(place.shape) < 3)
    )


def _in_ome_type(path: Path, array: HostOrDask) -> HostOrDask:
    """OME has no 64-bit integers or half floats, and few of its readers take single bits."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return array.astype({"?": "u1", "e": "f4"}.get(array.dtype.char, array.dtype), copy=False)
    narrow = array.astype(np.int32)
    if (narrow != array).any():
        raise ValueError(f"cannot write {path}: OME-TIFF holds 32 bits, and these labels need 64")
    return narrow


def write_npy(path: Path, array: HostOrDask, timing: Timing | None) -> None:
    fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    start = np.lib.format.magic(1, 0) + struct.pack("<H", NPY_HEADER_BYTES - _NPY_PREFIX_BYTES)
    with replacing_file(path) as new, new.open("wb") as file:
        file.write((start + repr(fields).encode()).ljust(NPY_HEADER_BYTES - 1) + b"\n")
        for _, part in slabs(array, timing):
            file.write(np.ascontiguousarray(part).data)


def write_zarr(
    path: Path,
    array: HostOrDask,
    has_bands: bool,
    place: Place | None,
    nodata: int | None,
    timing: Timing | None,
) -> None:
    """Write from this process alone, since a worker may see another disk at the same path."""
    check_replaceable(path)
    zarr = lazy.require("zarr")
    layout: dict[str, Any] = {"attributes": {SOFTWARE: {"nodata": nodata}}}
    axes = _axes(array.ndim - has_bands, place, timing)
    if is_ome(path):
        if array.ndim - has_bands not in (2, 3, 4):
            raise ValueError(f"cannot write {path}: {array.shape} is not an OME image")
        if has_bands:  # OME's channels come before space.
            array = np.moveaxis(array, -1, at := axes.count("T"))
            axes = f"{axes[:at]}C{axes[at:]}"
        layout["dimension_names"] = list(axes.lower())
    elif timing:
        layout["dimension_names"] = list(axes.lower() + "c" * has_bands)
    sides = (1, *lazy.chunks_for(array.shape[1:])) if timing else lazy.chunks_for(array.shape)
    chunks = tuple(map(min, sides, array.shape))
    layout |= {"shape": array.shape, "dtype": array.dtype, "chunks": chunks}
    # Zarr's own thread would outlast an interrupt, and make the removed folder again.
    with replacing_folder(path) as folder, ThreadPoolExecutor(1) as writer:
        if is_ome(path):
            attributes = microscopy.ome_zarr_attributes(axes, place, timing, _OME_LEVEL)
            attributes[SOFTWARE] = {}
            writer.submit(zarr.create_group, folder, attributes=attributes).result()
            folder /= _OME_LEVEL
        stored = writer.submit(zarr.create_array, folder, **layout).result()
        for index, part in slabs(array.rechunk(chunks) if is_dask(array) else array, timing):
            writer.submit(stored.__setitem__, index, part).result()


def check_replaceable(path: Path) -> None:
    """Refuse to put Zarr in the place of anything but a lone array, or an image as we wrote it."""
    zarr = lazy.require("zarr")
    found: Any = zarr.open(path, mode="r") if is_zarr(path) else None
    is_ours = isinstance(found, zarr.Group) and SOFTWARE in found.attrs and len(found) == 1
    if path.exists() and not (is_ours or isinstance(found, zarr.Array)):
        raise ValueError(f"cannot write {path}: it exists, and is not a Zarr array")


def validate_chunks(array: "dask.array.Array", name: str) -> "dask.array.Array":
    """Return a Dask array of host chunks, which fails where one is not what it was declared."""
    check_known_shape(name, array)
    dtype = array.dtype.newbyteorder("=")
    meta = np.empty((0,) * array.ndim, dtype)
    return array.map_blocks(_validate_chunk, name, array.chunks, dtype, meta=meta)


def _validate_chunk(
    block: HostArray,
    name: str,
    chunks: tuple[tuple[int, ...], ...],
    dtype: np.dtype[Any],
    block_id: tuple[int, ...] = (),  # Dask passes it.
) -> HostArray:
    if np.ma.is_masked(block):
        raise ValueError(f"{name} has masked chunks but no masked meta; use dask.array.ma on it")
    block = to_numpy(block, name)
    shape = tuple(sides[at] for sides, at in zip(chunks, block_id, strict=True))
    cast = block.astype(dtype, copy=False)
    if block.shape != shape or not (cast is block or np.array_equal(cast, block, equal_nan=True)):
        raise ValueError(
            f"{name} has a chunk of {block.dtype} {block.shape}, declared as {dtype} {shape}"
        )
    return cast


def slabs(
    array: HostOrDask, timing: Timing | None = None
) -> Iterator[tuple[int | slice | EllipsisType, HostArray]]:
    """Yield where each frame, or each of a few rows of chunks, lies, and its values."""
    if is_dask(array):
        tops = np.cumsum([0, *array.chunks[0]]).tolist()
        values_per_row = array.chunksize[0] * math.prod(array.shape[1:])
        rows_at_once = max(_PIXELS_AT_ONCE // _UNCOMPRESSED_COST // values_per_row, 1)
        for top, bottom in itertools.pairwise([*tops[:-1:rows_at_once], tops[-1]]):
            yield slice(top, bottom), array[top:bottom].compute()
    else:
        yield from enumerate(frames_of(array)) if timing else [(..., array)]


def _encoded_tiles(array: "dask.array.Array", axes: int) -> Iterator[bytes]:
    """Yield the TIFF's tiles in its order. The workers compress them."""
    library = lazy.require("dask")
    sides = {axis: max(array.chunksize[axis] // _TILE, 1) * _TILE for axis in (axes - 2, axes - 1)}
    array = array.rechunk(sides | dict.fromkeys(range(axes, array.ndim), -1))
    blocks = array.to_delayed()
    starts = [np.cumsum([0, *each]).tolist() for each in array.chunks]
    rows_at_once = max(_PIXELS_AT_ONCE // (array.chunksize[0] * math.prod(array.shape[1:axes])), 1)
    for _, places in itertools.groupby(np.ndindex(blocks.shape), lambda at: at[0] // rows_at_once):
        tasks = [
            library.delayed(_encode)(blocks[at], *(starts[axis][at[axis]] for axis in range(axes)))
            for at in places
        ]
        yield from (tile for _, tile in sorted(itertools.chain(*library.compute(*tasks))))


def _encode(block: HostArray, *corner: int) -> list[tuple[tuple[int, ...], bytes]]:
    """Return each of a block's compressed tiles, after its position in the image."""
    import imagecodecs

    tiles = []
    steps = (1,) * (len(corner) - 2) + (_TILE, _TILE)
    for at in itertools.product(*map(range, (0,) * len(corner), block.shape, steps)):
        top, left = at[-2:]
        part = block[at[:-2]][top : top + _TILE, left : left + _TILE]
        tile = np.zeros((_TILE, _TILE, *part.shape[2:]), block.dtype)
        tile[: part.shape[0], : part.shape[1]] = part
        tile = np.packbits(tile) if tile.dtype == bool else tile
        place = tuple(a + b for a, b in zip(corner, at, strict=True))
        tiles.append((place, bytes(imagecodecs.deflate_encode(tile, level=_DEFLATE_LEVEL))))
    return tiles
