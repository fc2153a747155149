"""Georeferenced rasters and JPEG 2000, through rasterio: GDAL's conventions are GDAL's to read."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.backend.cores import thread_count
from gpuseg.io import formats, lazy
from gpuseg.io.axes import Selection, StoredArray
from gpuseg.io.photometric import Photometric, nodata_pixels
from gpuseg.io.pictures import OPAQUE, Picture, upright

if TYPE_CHECKING:
    from rasterio.io import DatasetReader

# Naming the driver keeps a file from posing as a format that refers to other files or hosts.
DRIVERS = {
    **dict.fromkeys(formats.TIFF, "GTiff"),
    **dict.fromkeys(formats.JPEG_2000, "JP2OpenJPEG"),
    **dict.fromkeys(formats.JPEG, "JPEG"),
    ".png": "PNG",
    ".bmp": "BMP",
    ".gif": "GIF",
}
_warnings_lock = threading.Lock()

Georeferencing: TypeAlias = dict[str, Any]
"""A rasterio dataset's attributes by name, and its tags by their upper-case names."""


def has_sidecars(path: Path) -> bool:
    """Return whether a file beside `path` may hold its georeferencing, nodata or mask."""
    if (suffix := formats.suffix(path)) not in DRIVERS:
        return False
    world_files = f".{suffix[1]}{suffix[-1]}w", f"{suffix}w", ".wld"
    sidecars = [(path.name, ending) for ending in (".aux.xml", ".msk")]
    sidecars += [(path.stem, ending) for ending in (*world_files, ".tab", ".rpb", "_rpc.txt")]
    return any(
        os.path.isfile(path.parent / (name + spelling))
        for name, ending in sidecars
        for spelling in (ending, ending.upper())
    )


def read(path: Path, selection: Selection, tagged: Photometric | None = None) -> Picture:
    """Read a raster. `tagged` is what a TIFF's own tags say of its samples."""
    with _opened(path) as file:
        shape = (file.count, *file.shape)
        dtype = np.dtype(file.dtypes[0])
        blocks = (1, *file.block_shapes[0])
        photometric = _photometric(file, tagged)
        is_masked = _is_masked(file)
    stored = StoredArray(lazy.WindowReader(path.absolute(), shape, dtype, _read_samples), "CYX")
    is_chunked = stored.is_chunked(selection)
    photometric = photometric.resolve_alpha(stored, selection)
    if selection.only_alpha and photometric.alpha is None:
        return OPAQUE
    threads = 1 if is_chunked else thread_count()
    # One more band holds the mask, so that each block is decoded once.
    read = partial(_read_samples, with_mask=is_masked, alpha=photometric.alpha, threads=threads)
    reader = replace(stored.reader, shape=(shape[0] + is_masked, *shape[1:]), read=read)
    bands = StoredArray(reader, "CYX", blocks).load(selection, is_chunked)
    if is_masked:
        return upright(photometric.decode(bands[..., :-1], valid=bands[..., -1:]))
    return upright(photometric.decode(bands))


def nodata(path: Path) -> float | None:
    with _opened(path, "GTiff") as file:
        return None if file.nodata is None else float(file.nodata)


def may_have_nodata(path: Path) -> bool:
    with _opened(path) as file:
        is_valid = all(flags[0].name == "all_valid" for flags in file.mask_flag_enums)
        return not is_valid or file.dtypes[0].startswith("float")


def georeferencing(path: Path) -> Georeferencing:
    """Return whichever of a CRS, a transform, control points and RPCs the file has."""
    from rasterio.crs import CRS

    with _opened(path) as file:
        points, crs = file.gcps
        found = {
            "crs": file.crs,
            "transform": None if file.transform.is_identity else file.transform,
            "gcps": (points, crs or CRS()) if points else None,
            "rpcs": file.rpcs,
        }
        found = {name: value for name, value in found.items() if value}
        if found:
            found["AREA_OR_POINT"] = file.tags().get("AREA_OR_POINT", "Area")
        return found


def georeference(path: Path, wanted: Georeferencing) -> None:
    """Give a TIFF another's `georeferencing`."""
    with _opened(path, "GTiff", "r+") as file:
        for name, value in wanted.items():
            if name.isupper():
                file.update_tags(**{name: value})
            else:
                setattr(file, name, value)
    if not georeferencing(path):  # GDAL does not report a failure on closing.
        raise OSError("GDAL could not add the georeferencing")


@contextmanager
def _quiet() -> Iterator[None]:
    """Drop rasterio's warnings of no georeferencing, and of nodata beside alpha. Both are fine."""
    from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning

    with _warnings_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        warnings.simplefilter("ignore", NodataShadowWarning)
        yield


@contextmanager
def _opened(
    path: Path, driver: str = "", mode: str = "r", **options: Any
) -> Iterator["DatasetReader"]:
    import rasterio

    driver = driver or DRIVERS.get(formats.suffix(path), "GTiff")
    name = os.fsencode(path.absolute()).decode(errors="replace")
    if "\N{REPLACEMENT CHARACTER}" in name:  # GDAL's names are UTF-8, so Python opens this one.
        name = os.fsencode(path.absolute()).decode("latin-1")
        options["opener"] = _open_bytes
    try:
        with rasterio.Env():
            with _quiet():
                file = rasterio.open(name, mode, driver=driver, **options)
            with file:
                yield file
    except rasterio.errors.RasterioIOError as error:
        raise OSError(str(error.__cause__ or error)) from error


def _open_bytes(name: str, mode: str = "rb") -> IO[Any]:
    return open(name.encode("latin-1"), mode)


def _is_masked(file: "DatasetReader") -> bool:
    """Return whether GDAL has a mask that is not merely the alpha band."""
    flag_sets = ({flag.name for flag in flags} for flags in file.mask_flag_enums)
    return any(flags.isdisjoint({"all_valid", "alpha"}) for flags in flag_sets)


def _photometric(file: "DatasetReader", tagged: Photometric | None) -> Photometric:
    bands = [band.name for band in file.colorinterp]
    # GDAL converts these itself, and the TIFF's tags then no longer describe its samples.
    converted = {("YCBCR", "red"), ("SEPARATED", "red"), ("MINISBLACK", "palette")}
    if tagged is None or ((tagged.kind, bands[0]) in converted and tagged.bits > 1):
        palette = None
        if bands[0] == "palette":
            palette = np.array(list(file.colormap(1).values()), np.uint8)[:, :3]
        bits = int(file.tags(1, "IMAGE_STRUCTURE").get("NBITS", 0))
        tagged = Photometric(bits=bits or 8 * np.dtype(file.dtypes[0]).itemsize, palette=palette)
    # A stored mask takes the place of nodata in GDAL's own, so nodata is then ours to apply.
    has_stored_mask = [flag.name for flag in file.mask_flag_enums[0]] == ["per_dataset"]
    return tagged._replace(
        nodata=file.nodata if has_stored_mask else None,
        alpha=bands.index("alpha") if "alpha" in bands[1:] else None,
    )


def _read_samples(
    path: Path,
    index: lazy.Index,
    with_mask: bool = False,
    alpha: int | None = None,
    threads: int = 1,
) -> HostArray:
    """Return part of the (bands, H, W) raster, with each pixel's bands together in memory."""
    with _opened(path, num_threads=threads) as file:
        rows, columns = (np.arange(n)[at] for n, at in zip(file.shape, index[1:], strict=True))
        top, bottom = int(rows.min()), int(rows.max()) + 1
        left, right = int(columns.min()), int(columns.max()) + 1
        window = (top, bottom), (left, right)
        out = np.empty((bottom - top, right - left, file.count + with_mask), file.dtypes[0])
        bands = out.transpose(2, 0, 1)
        file.read(window=window, out=bands[: file.count])
        if with_mask:
            numbers = [number for number in file.indexes if number - 1 != alpha]
            has_alpha = file.count == 4 and file.colorinterp[3].name == "alpha"
            with _quiet() if has_alpha else nullcontext():
                matches = np.moveaxis(file.read_masks(numbers, window=window) == 0, 0, -1)
            bands[-1] = ~nodata_pixels(matches, out.dtype, file.nodata)
    steps = (slice(None, None, at.step) if isinstance(at, slice) else 0 for at in index[1:])
    return bands[(index[0], *steps)]
