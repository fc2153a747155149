"""Which format a file's name stands for."""

import os
import re
from pathlib import Path
from typing import TypeAlias

TIFF = (".tif", ".tiff", ".btf")
SLIDES = (".svs", ".ndpi", ".scn", ".bif", ".qptiff")
TIFF_INSIDE = (*TIFF, *SLIDES, ".lsm", ".stk", ".tf2", ".tf8", ".gtif", ".gtiff", ".geotiff")
JPEG_2000 = (".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx")
NIFTI = (".nii", ".nii.gz")
HDF5 = (".h5", ".hdf5")
EXR = ".exr"
JPEG = (".jpg", ".jpeg")
PHOTOS = (*JPEG, ".png", ".webp", ".bmp", ".gif", ".avif", ".ppm", ".pgm", ".pbm", ".pnm")
# The usual ones. Under any other name too, a file that is not a photograph goes to GDAL.
RASTERS = (".vrt", ".img", ".bil", ".bip", ".bsq", ".asc", ".nc", ".grd", ".hgt", ".dem", ".ntf")
READABLE = (*PHOTOS, *TIFF_INSIDE, *JPEG_2000, *NIFTI, *HDF5, *RASTERS, EXR, ".npy", ".zarr")
MOVIES = (".mov", ".webm", ".mp4")  # The clips that are written.
CLIPS: tuple[str, ...] = (*MOVIES, ".m4v", ".mkv", ".avi", ".mxf", ".mts", ".m2ts")
CLIPS += (".ts", ".mpg", ".mpeg", ".vob", ".wmv", ".flv", ".ogv", ".3gp", ".dv", ".y4m", ".m3u8")

NODATA_TAG = 42113  # GDAL_NODATA, in TIFF.

# How an output says that gpuseg wrote it.
SOFTWARE = "gpuseg"
SOFTWARE_TAG = 305  # In TIFF and EXIF.
NPY_HEADER_BYTES = 448
"""NPY has no field for a writer's name, but allows any padding. NumPy's headers are shorter."""

PathLike: TypeAlias = str | os.PathLike[str]


def suffix(path: Path) -> str:
    """Return the suffix in lower case. NIfTI's may have two parts."""
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem(path: Path) -> str:
    path, _ = split_hdf5(path)
    return path.name[: len(path.name) - len(suffix(path))]


def split_hdf5(path: Path) -> tuple[Path, str]:
    """Return the file, and any name within it, as "volume/data" is in cells.h5/volume/data."""
    for file in path.parents if any(end in str(path).lower() for end in HDF5) else ():
        if suffix(file) in HDF5 and os.path.isfile(file):
            return file, path.relative_to(file).as_posix()
    return path, ""


def is_hdf5(path: Path) -> bool:
    return suffix(split_hdf5(path)[0]) in HDF5 and not os.path.isdir(path)


def is_clip(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and suffix(Path(name)) in CLIPS


def split_sequence(path: Path) -> tuple[str, int, str] | None:
    """Return the parts of a name such as shot.%04d.png: "shot.", 4 and ".png"."""
    found = re.fullmatch(r"(.*)%(0[0-9])?d(.*)", path.name, re.DOTALL)
    return (found[1], int(found[2] or 0), found[3]) if found else None


def is_ome(path: Path) -> bool:
    return path.stem.lower().endswith(".ome") and suffix(path) in (*TIFF, ".zarr")


def is_readable(path: Path) -> bool:
    """Return whether a file is named as a picture. ENVI's has any name, and a header beside it."""
    headers = (path.parent / f"{name}.hdr" for name in (path.stem, path.name))
    is_envi = suffix(path) in ("", ".dat", ".raw", ".bin") and any(map(os.path.isfile, headers))
    return is_envi or suffix(path) in READABLE


def is_zarr(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zarray", ".zgroup"))
