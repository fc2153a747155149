"""Pictures from files, with one library per format."""

import math
import os
from pathlib import Path

from gpuseg.backend import Array, is_dask
from gpuseg.imaging import arguments
from gpuseg.io import arrays, lazy, photos, tiff
from gpuseg.io.limits import decoding
from gpuseg.io.pictures import Picture

READABLE_SUFFIXES = (*photos.SUFFIXES, *tiff.SUFFIXES, ".npy", ".zarr")


def read_image(
    path: str | os.PathLike[str], *, page: int | None = None, chunked: bool = False
) -> Array:
    """Read a picture as it is meant to be seen: upright, in grey or RGB, at its full depth.

    Parameters
    ----------
    path
        A JPEG, PNG, WebP, BMP, GIF, TIFF or NPY file, or a Zarr array.
    page : int
        Read only this page or frame, counted from 0. By default a TIFF's pages are a volume.
    chunked : bool
        Return a Dask array. TIFF, NPY and Zarr are then read only as it is computed.

    Returns
    -------
    array, (H, W) or (H, W, C), with pages first if there are several
        NPY and Zarr come back as stored. If any pixel is fully transparent or holds a TIFF's
        nodata value, it is a masked array, whose mask every gpuseg function honours.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        Naming the file and the cause, if it cannot be decoded or is past the size limits.
    """
    return read_picture(Path(path), page, 0 if chunked else math.inf).pixels


def read_picture(path: Path, page: int | None = None, chunked_above: float = math.inf) -> Picture:
    """As `read_image`, with the channel axis. More pixels than `chunked_above` give Dask."""
    page = None if page is None else arguments.integer("page", page, 0)
    with decoding(path):
        if path.suffix.lower() == ".npy" or arrays.is_zarr(path):
            return arrays.read(path, page, chunked_above)
        if path.is_dir():
            raise ValueError("it is a folder, and not a Zarr array")
        if path.suffix.lower() in tiff.SUFFIXES:
            pixels, axis = tiff.read(path, page, chunked_above)
        else:
            pixels, axis = photos.read(path, page)
    if is_dask(pixels):
        return Picture(pixels, axis)
    if not (pixels.flags.c_contiguous and pixels.flags.writeable):
        pixels = pixels.copy()
    if math.prod(pixels.shape[:2]) > chunked_above:
        chunks = lazy.chunks_for(pixels.shape)
        pixels = lazy.require("dask.array").from_array(pixels, chunks, name=False)
    return Picture(pixels, axis)
