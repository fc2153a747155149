"""Pictures from files, with one library per format."""

import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from gpuseg.backend import HostArray, computed, is_dask
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.io import exr, formats, gdal, lazy, nifti, npy_zarr, photos, tiff
from gpuseg.io.axes import Selection
from gpuseg.io.formats import PathLike
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.limits import decoding
from gpuseg.io.pictures import OPAQUE, Picture
from gpuseg.parameters import validation

if TYPE_CHECKING:
    import dask.array

TRANSPARENT = "wholly transparent: its alpha masks every pixel"


@overload
def read_image(
    path: PathLike,
    *,
    page: int | None = ...,
    time: int | None = ...,
    level: int = ...,
    chunked: Literal[False] = ...,
    stored: bool = ...,
) -> HostArray: ...
@overload
def read_image(
    path: PathLike,
    *,
    page: int | None = ...,
    time: int | None = ...,
    level: int = ...,
    chunked: Literal[True],
    stored: bool = ...,
) -> "dask.array.Array": ...
@overload
def read_image(
    path: PathLike,
    *,
    page: int | None = ...,
    time: int | None = ...,
    level: int = ...,
    chunked: bool,
    stored: bool = ...,
) -> HostOrDask: ...
def read_image(
    path: PathLike,
    *,
    page: int | None = None,
    time: int | None = None,
    level: int = 0,
    chunked: bool = False,
    stored: bool = False,
) -> HostOrDask:
    """Read a picture as it is meant to be seen: upright, in grey or RGB, at its full depth.

    Parameters
    ----------
    path : str or path-like
        A JPEG, PNG, WebP, BMP, GIF, AVIF, PPM, TIFF, slide, OpenEXR, JPEG 2000, NIfTI, NPY or
        HDF5 file, a Zarr array, an OME-Zarr image, or any raster that GDAL reads. The name of an
        HDF5 dataset may follow its file's, as in "cells.h5/volume/data".
    page : int
        Read only this page, frame, OpenEXR layer or netCDF variable, counted from 0. By default a
        TIFF's pages are a volume.
    time : int
        Read only this time point, counted from 0.
    level : int
        Read this level of a slide's or an OME image's pyramid. 0 is the full resolution.
    chunked : bool
        Return a Dask array. All but photographs and OpenEXR are then read as it is computed.
    stored : bool
        Return the numbers that the file stores, for a mask or for values to measure. No colour
        table or inversion is applied, and no sample is widened.

    Returns
    -------
    ndarray or dask.array.Array, (H, W) or (H, W, C)
        Time and then slices come first, if there are several, and the array remembers which axes
        those are for ``channel_axis="auto"``. NPY, and Zarr with unnamed axes, keep their stored
        order. If any pixel is fully transparent, NaN or nodata, it is a masked array, whose mask
        every gpuseg function honours.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        Naming the file and the cause, if it cannot be decoded or is past the size limits.
    """
    path = Path(path)
    above = 0 if chunked else math.inf
    pixels = read_picture(path, page, above, time, is_stored=stored, level=level).pixels
    if not chunked and is_transparent(path, pixels, page, time, level):
        warnings.warn(f"{path} is {TRANSPARENT}", stacklevel=2)
    return pixels


def read_picture(
    path: Path,
    page: int | None = None,
    chunked_above: float = math.inf,
    time: int | None = None,
    channel_axis: ChannelAxis = "auto",
    keeps_alpha: bool = False,
    is_stored: bool = False,
    level: int = 0,
    frames: int = 1,
) -> Picture:
    """As `read_image`, with the channel axis. More pixels than `chunked_above` give Dask."""
    page = None if page is None else validation.integer("page", page, 0)
    time = None if time is None else validation.integer("time", time, 0)
    selection = Selection(page, time, chunked_above, channel_axis, keeps_alpha, is_stored)
    selection = selection._replace(level=validation.integer("level", level, 0), frames=frames)
    with decoding(path):
        check_has_levels(path, level)
        if _is_array(path):
            return npy_zarr.read(path, selection)
        pixels, axis, is_indexed = reader_for(path)(path, selection)
    if not is_dask(pixels) and math.prod(pixels.shape[:2]) > chunked_above:
        chunks = lazy.chunks_for(pixels.shape)
        pixels = lazy.require("dask.array").from_array(pixels, chunks, name=False)
    return Picture(pixels, axis if channel_axis == "auto" else channel_axis, is_indexed)


def read_alpha(
    path: Path,
    page: int | None = None,
    time: int | None = None,
    is_chunked: bool = False,
    level: int = 0,
) -> HostOrDask | None:
    """Return the opacity of `read_picture`'s pixels, as float32 in 0..1, if the file has any."""
    if _is_array(path) or formats.suffix(path) in formats.NIFTI:
        return None
    selection = Selection(page, time, 0 if is_chunked else math.inf, only_alpha=True, level=level)
    with decoding(path):
        found = reader_for(path)(path, selection)
    return None if found is OPAQUE else found.pixels


def is_transparent(
    path: Path, pixels: HostOrDask, page: int | None, time: int | None, level: int = 0
) -> bool:
    """Return whether its alpha masks all of a file's `pixels`. It stops at a valid chunk."""
    if not _is_blank(pixels, lambda block: np.ma.getmask(block).all()):
        return False
    alpha = read_alpha(path, page, time, is_dask(pixels), level)
    return alpha is not None and _is_blank(alpha, lambda block: not block.any())


def _is_blank(array: HostOrDask, test: Callable[[HostArray], Any]) -> bool:
    return all(test(computed(b)) for b in (array.blocks.ravel() if is_dask(array) else [array]))


def may_hold_floats(path: Path) -> bool:
    """Return whether a file's samples may be floats, from no more than its header."""
    suffix = formats.suffix(path)
    if formats.is_zarr(path) or formats.is_hdf5(path):
        return bool(read_picture(path, chunked_above=0).pixels.dtype.kind == "f")
    with decoding(path):
        if suffix == ".npy":
            return np.lib.format.open_memmap(path, "r").dtype.kind == "f"
        if (reader := reader_for(path)) in (tiff.read, gdal.read):
            return (tiff if reader is tiff.read else gdal).sample_type(path).kind == "f"
    return suffix in (formats.EXR, *formats.NIFTI, ".pfm")


def check_has_levels(path: Path, level: int) -> None:
    if level and not (formats.is_zarr(path) or formats.suffix(path) in formats.TIFF_INSIDE):
        raise ValueError(f"it has no level {level}: only slides, TIFF and OME-Zarr have levels")


def _is_array(path: Path) -> bool:
    return formats.suffix(path) == ".npy" or formats.is_zarr(path) or formats.is_hdf5(path)


def reader_for(path: Path) -> Callable[[Path, Selection], Picture]:
    suffix = formats.suffix(path)
    if path.is_dir():
        raise ValueError("it is a folder, and not a Zarr array")
    if suffix in formats.TIFF_INSIDE:
        return tiff.read
    if suffix == formats.EXR:
        return exr.read
    if suffix in formats.NIFTI:
        return nifti.read
    if suffix in formats.JPEG_2000:
        return photos.read if photos.is_ycc_jpeg_2000(path) else gdal.read
    if suffix in formats.PHOTOS or photos.is_photo(path):
        return gdal.read if gdal.has_sidecars(path) else photos.read
    if formats.is_clip(path):
        raise ValueError("it is a clip, and not a picture; gpuseg matte --screen keys clips")
    if (driver := gdal.driver_of(path)) is None:
        raise ValueError(photos.UNKNOWN_FORMAT)
    return tiff.read if driver == "GTiff" else gdal.read
