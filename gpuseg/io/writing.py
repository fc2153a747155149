"""Label images and pictures to files. A write either completes or leaves the old file."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuseg.backend import HostArray, InputArray, computed, is_dask, to_numpy
from gpuseg.io import (
    array_writers,
    data_arrays,
    depths,
    exr,
    formats,
    gdal,
    lazy,
    metadata,
    nifti,
    photo_writers,
)
from gpuseg.io.formats import PathLike
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.metadata import Like
from gpuseg.io.places import Place
from gpuseg.io.reading import read_picture
from gpuseg.io.series import Timing
from gpuseg.io.tags import Tags
from gpuseg.parameters import validation

ARRAY_SUFFIXES = (*formats.TIFF, ".npy", ".zarr", *formats.NIFTI)
LABEL_SUFFIXES = (*ARRAY_SUFFIXES, ".png")
TRANSPARENT_SUFFIXES = (".png", ".webp", *formats.TIFF, formats.EXR)
PICTURE_SUFFIXES = (*TRANSPARENT_SUFFIXES, *formats.JPEG)

_MAX_PNG_LABEL = np.iinfo(np.uint16).max


def write_labels(
    path: PathLike,
    labels: InputArray,
    *,
    like: Like = None,
    nodata: int | None = None,
) -> None:
    """Write integer labels exactly: to TIFF, NPY, Zarr or NIfTI, or to 16-bit PNG if they fit.

    Parameters
    ----------
    path : str or path-like
        Its suffix chooses the format. With ``.ome.tif`` or ``.ome.zarr`` it is an OME image.
    labels : array
        A Dask array is written chunk by chunk, except to PNG and NIfTI. A DataArray brings its
        own place.
    like : str, path-like or DataArray
        What the labels came from, whose shape a plain array must have. Its georeferencing, affine
        or voxel size goes to the file, and a format that cannot keep it gives a warning. The
        labels of a whole time series are written as one.
    nodata : int
        The label of masked pixels, ``start_label - 1``, which TIFF, PNG and Zarr record. A masked
        array gets one by default, and so do labels that leave out just what a georeferenced
        `like` does.
    """
    if nodata is not None:
        nodata = validation.integer("nodata", nodata, np.iinfo(np.int64).min)
    array, place = with_place(labels, like, "labels")
    if array.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, not {array.dtype}")
    suffix = check_suffix(path := Path(path), LABEL_SUFFIXES)
    if array.size == 0 or array.ndim < (1 if suffix in (".npy", ".zarr") else 2):
        raise ValueError(f"cannot write {path}: labels of shape {array.shape} are not an image")
    if _is_masked(array):
        array, nodata = _fill_masked(array, nodata)
    elif nodata is None and place is not None and place.frame == "map":
        nodata = _infer_nodata(array, like)
    timing = metadata.timing_of(labels if data_arrays.is_data_array(labels) else like)
    axes = array.ndim - 1  # Of a frame, if these are the labels of a whole series.
    is_series = (
        timing and timing.frames == len(array) and axes >= (len(place.shape) if place else 2)
    )
    write_array(path, array, place, nodata=nodata, timing=timing if is_series else None)


def write_image(
    path: PathLike,
    picture: InputArray,
    *,
    like: Like = None,
    dtype: DTypeLike | None = None,
) -> None:
    """Write a grey or RGB picture, with or without alpha, to PNG, WebP, TIFF, OpenEXR or JPEG.

    Parameters
    ----------
    path : str or path-like
        Its suffix chooses the format.
    picture : array, (H, W), (H, W, 2), (H, W, 3) or (H, W, 4)
        Of uint8, uint16, or floats whose white is 1. Colours are not premultiplied by alpha.
        Masked pixels are transparent, or black in JPEG. A Dask array is written to TIFF chunk by
        chunk.
    like : str, path-like or DataArray
        As in `write_labels`. The picture also takes its resolution and its colour profile.
    dtype : dtype
        The file's samples: uint8; uint16 in PNG and TIFF; float16 or float32 in OpenEXR and TIFF;
        float64 in TIFF. Floats keep values outside 0..1. By default OpenEXR has floats, uint16
        keeps its 16 bits in PNG and TIFF, and all else has 8.

    Raises
    ------
    ValueError
        If the samples are integers, and floats are NaN or further outside 0..1 than resampling
        would put them.
    """
    array, place = with_place(picture, like, "picture", has_bands=True)
    write_picture(Path(path), array, place, metadata.tags_of(like), dtype)


def write_picture(
    path: Path, array: HostOrDask, place: Place | None, tags: Tags, dtype: DTypeLike | None = None
) -> None:
    suffix = check_suffix(path, PICTURE_SUFFIXES)
    if array.ndim < 2 or array.shape[2:] not in ((), (2,), (3,), (4,)):
        raise ValueError(
            f"picture must be (H, W), (H, W, 2), (H, W, 3) or (H, W, 4), not {array.shape}"
        )
    own = array.dtype.newbyteorder("=")
    if own.kind not in "fb" and own not in (np.uint8, np.uint16):
        raise TypeError(f"picture must be uint8, uint16 or float in 0..1, not {array.dtype}")
    if dtype is None:
        dtype = depths.nearest(own if own.kind == "u" or suffix == formats.EXR else "u1", suffix)
    elif np.dtype(dtype) not in (held := depths.held_by(suffix)):
        raise ValueError(
            f"cannot write {path}: dtype must be {' or '.join(map(str, held))} in this format, "
            f"not {np.dtype(dtype)}"
        )
    samples = _as_samples(array, np.dtype(dtype), suffix in TRANSPARENT_SUFFIXES)
    write_samples(path, samples, place, tags)


def write_samples(path: Path, samples: HostOrDask, place: Place | None, tags: Tags) -> None:
    """Write a picture whose dtype the format holds."""
    suffix = formats.suffix(path)
    metadata.warn_if_lost(path, place, is_picture=True)
    is_color = samples.shape[2:] in ((3,), (4,))
    tags = tags.describing(is_color or suffix == ".webp")  # WebP stores grey as RGB.
    if suffix in formats.TIFF:
        array_writers.write_tiff(
            path,
            samples,
            has_bands=samples.ndim == 3,
            place=place,
            photometric="rgb" if is_color else "minisblack",
            extrasamples=["unassalpha"] if samples.shape[2:] in ((2,), (4,)) else None,
            iccprofile=tags.profile,
            resolution=tags.resolution and tags.resolution.as_rationals(),
            resolutionunit=tags.resolution and tags.resolution.unit,
        )
    elif suffix == formats.EXR:
        exr.write(path, computed(samples), tags)
    elif suffix == ".png":
        photo_writers.write_png(path, computed(samples), tags)
    else:
        photo_writers.write_photo(path, computed(samples), tags)


def write_array(
    path: Path,
    array: HostOrDask,
    place: Place | None = None,
    has_bands: bool = False,
    nodata: int | None = None,
    timing: Timing | None = None,
) -> None:
    """Write `array` exactly. `timing` makes its first axis time, and `has_bands` its last bands."""
    suffix = check_suffix(path, LABEL_SUFFIXES)
    metadata.warn_if_lost(path, place)
    array = _validate(array, "array")
    if suffix in formats.TIFF:
        array_writers.write_tiff(path, array, has_bands, place, nodata, timing)
    elif suffix in formats.NIFTI:
        nifti.write(path, computed(array), has_bands, place, timing)
    elif suffix == ".zarr":
        array_writers.write_zarr(path, array, has_bands, place, nodata, timing)
    elif suffix == ".png":
        _write_png_labels(path, computed(array), nodata)
    else:
        array_writers.write_npy(path, array, timing)


def with_place(
    array: Any, like: Like, name: str, has_bands: bool = False
) -> tuple[HostOrDask, Place | None]:
    """Return what is about to be written, on the host and with any bands last, and its place.

    A plain array takes the place of `like`. A DataArray has its own, to which `like` may add.
    """
    own = None
    if data_arrays.is_data_array(array):
        array, own = data_arrays.upright(array, name, has_bands)
    array = as_host_or_dask(array, name)
    shape = array.shape[:2] if has_bands else array.shape
    source = metadata.place_of(like, level=0 if own else metadata.level_of(like, shape))
    if source is None:
        return array, own
    if own is None:
        return array, source.for_shape(shape, name)
    if source.origin is not None or source.native:
        with suppress(ValueError):
            return source.orientation_of(own).apply(array, has_bands and array.ndim > 2), source
    return array, source.around(own)


def check_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """Return the suffix of `path` in lower case, if it is one of `suffixes`."""
    if formats.suffix(path) not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    return formats.suffix(path)


def _write_png_labels(path: Path, labels: HostArray, nodata: int | None) -> None:
    if labels.ndim != 2 or labels.min() < 0 or labels.max() > _MAX_PNG_LABEL:
        raise ValueError(
            f"cannot write {path}: PNG holds one plane of labels from 0 to {_MAX_PNG_LABEL}, and "
            f"these are {labels.shape} from {labels.min()} to {labels.max()}; use TIFF (.tif)"
        )
    if nodata is not None and not (labels == nodata).any():
        nodata = None
    photo_writers.write_png(path, labels.astype(np.uint16), nodata=nodata)


def _as_samples(picture: HostOrDask, dtype: np.dtype[Any], holds_alpha: bool) -> HostOrDask:
    """Return `picture` as `dtype`, with its mask as alpha if the format holds that."""
    valid = None
    if _is_masked(picture):
        ma = _ma(picture)
        masked = np.atleast_3d(ma.getmaskarray(picture)).any(axis=-1, keepdims=True)
        picture = ma.filled(picture, 0)
        if holds_alpha and masked.any():
            valid = ~masked
    picture = depths.convert(_validate(picture, "picture"), dtype)
    if valid is None:
        return picture
    bands = np.atleast_3d(picture)
    colors = 3 if bands.shape[2] >= 3 else 1
    alpha = bands[..., colors:] if bands.shape[2] > colors else dtype.type(depths.white_of(dtype))
    return np.concatenate([bands[..., :colors], valid * alpha], axis=-1)


def as_host_or_dask(array: InputArray, name: str) -> HostOrDask:
    if is_dask(array):
        return array
    return array if isinstance(array, np.ma.MaskedArray) else to_numpy(array, name)


def _validate(array: HostOrDask, name: str) -> HostOrDask:
    return array_writers.validate_chunks(array, name) if is_dask(array) else to_numpy(array, name)


def _is_masked(array: HostOrDask) -> bool:
    if is_dask(array):
        array = lazy.require("dask.array.utils").meta_from_array(array)
    return isinstance(array, np.ma.MaskedArray)


def _ma(array: HostOrDask) -> ModuleType:
    return lazy.require("dask.array.ma") if is_dask(array) else np.ma


def _compute_together(*reductions: Any) -> tuple[Any, ...]:
    """Return NumPy's scalars as they are, and Dask's from one pass over the chunks."""
    is_lazy = any(map(is_dask, reductions))
    return lazy.require("dask").compute(*reductions) if is_lazy else reductions


def _fill_masked(labels: HostOrDask, nodata: int | None) -> tuple[HostOrDask, int | None]:
    """Put `nodata` in the masked pixels: by default 0, or one below the labels if they use it."""
    ma = _ma(labels)
    if nodata is None:
        is_any_masked, least = _compute_together(
            ma.getmaskarray(labels).any(), ma.filled(labels, 1).min()
        )
        if not is_any_masked:
            return ma.getdata(labels), None
        nodata = min(int(least) - 1, 0)
    dtype = np.promote_types(labels.dtype, np.min_scalar_type(nodata) if nodata else np.uint8)
    return ma.filled(labels.astype(dtype if dtype.kind != "f" else np.int64), nodata), nodata


def _infer_nodata(labels: HostOrDask, like: Like) -> int | None:
    """Return the label, 0 or -1, that lies on just the pixels that a raster leaves out."""
    if labels.ndim != 2 or not isinstance(like, str | os.PathLike):
        return None
    if formats.is_zarr(like := Path(like)) or not gdal.may_have_nodata(like):
        return None
    source = read_picture(like, page=0, chunked_above=0 if is_dask(labels) else math.inf).pixels
    if source.shape[:2] != labels.shape:
        return None
    masked = np.atleast_3d(_ma(source).getmaskarray(source))[..., 0]
    candidates = 0, -1
    is_any_masked, *fits = _compute_together(
        masked.any(), *(((labels == label) == masked).all() for label in candidates)
    )
    return candidates[fits.index(True)] if is_any_masked and any(fits) else None
