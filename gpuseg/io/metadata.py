"""What an output takes from the file or the DataArray that it is `like`: a place, and tags."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from gpuseg.io import (
    data_arrays,
    exr,
    formats,
    gdal,
    hdf5,
    nifti,
    npy_zarr,
    photo_tags,
    reading,
    tiff,
)
from gpuseg.io.limits import decoding
from gpuseg.io.places import Place
from gpuseg.io.series import Contents, Timing
from gpuseg.io.tags import Tags

Like: TypeAlias = Any
"""A path, a DataArray or None."""


def place_of(like: Like, page: int | None = None, level: int = 0) -> Place | None:
    """Return the place of what `read_image` gives, from no more than the file's header."""
    if like is None:
        return None
    if data_arrays.is_data_array(like):
        return data_arrays.place_of(like, "like", data_arrays.space_of(like))
    path = Path(like)
    with decoding(path):
        reading.check_has_levels(path, level)
        if formats.is_zarr(path):
            place = npy_zarr.place_of(path, level)
        elif formats.is_hdf5(path):
            place = hdf5.header_of(path).place
        elif formats.suffix(path) == ".npy":
            return None
        elif (reader := reading.reader_for(path)) is tiff.read:
            place = tiff.place_of(path, page, level)
        elif reader is nifti.read:
            place = nifti.place_of(path)
        elif reader is gdal.read or formats.suffix(path) in formats.JPEG_2000:
            return gdal.place_of(path, page)
        else:
            return None
    if place is None or page is None or len(place.shape) == 2:
        return place
    return place.sliced(page % place.shape[2 if place.frame == "scanner" else 0])


def contents_of(path: Path) -> Contents:
    """Return a file's frames and channels, from no more than its header."""
    with decoding(path):
        if formats.is_zarr(path):
            return npy_zarr.contents_of(path)
        if formats.is_hdf5(path):
            return hdf5.header_of(path).contents
        if formats.suffix(path) in formats.NIFTI:
            return nifti.contents_of(path)
        if formats.suffix(path) in formats.TIFF_INSIDE and not path.is_dir():
            return tiff.contents_of(path)
    return Contents(is_shown_as_stored=formats.suffix(path) == ".npy")


def timing_of(like: Like) -> Timing | None:
    """Return that of a time series, and None for anything else."""
    if data_arrays.is_data_array(like):
        return data_arrays.timing_of(like)
    timing = None if like is None else contents_of(Path(like)).timing
    return timing if timing and timing.frames > 1 else None


def level_of(like: Like, shape: tuple[int, ...], page: int | None = None) -> int:
    """Return the level of a file's pyramid whose rows and columns end `shape`, or else 0."""
    level, is_file = 0, not data_arrays.is_data_array(like)
    with suppress(ValueError):  # Past the last level.
        while is_file and (place := place_of(like, page, level)) and place.frame == "stage":
            if place.shape[-2:] == shape[-2:]:
                return level
            level += 1
    return 0


def warn_if_lost(path: Path, place: Place | None, is_picture: bool = False) -> None:
    """Warn if the format of `path` cannot keep `place`. A picture to look at needs no size."""
    if place is None:
        return
    suffix = formats.suffix(path)
    if place.frame == "map":
        lost = None if suffix in formats.TIFF else ("georeferencing", "TIFF")
    elif place.frame == "scanner":
        lost = None if suffix in formats.NIFTI else ("affine", "NIfTI")
    elif is_picture or suffix in (*formats.TIFF, *formats.NIFTI) or formats.is_ome(path):
        lost = None
    else:
        lost = "voxel size", "TIFF or .ome.zarr"
    if lost:
        warnings.warn(
            f"{path} cannot keep the {lost[0]} of {place.name}; {lost[1]} can", stacklevel=4
        )


def tags_of(like: Like) -> Tags:
    if like is None or data_arrays.is_data_array(like) or not (like := Path(like)).is_file():
        return Tags()
    suffix = formats.suffix(like)
    with decoding(like):
        if suffix in formats.TIFF_INSIDE:
            return tiff.read_tags(like)
        if suffix in formats.PHOTOS:
            return photo_tags.read(like)
        if suffix in formats.JPEG_2000:
            return photo_tags.read_jpeg_2000(like)
        return exr.read_tags(like) if suffix == formats.EXR else Tags()
