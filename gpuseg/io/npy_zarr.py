"""NPY, Zarr and HDF5: by their axes' names where they have any, and otherwise as stored."""

import base64
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.backend.exchange import MAX_AUTO_CHANNELS
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.io import coordinates, hdf5, lazy, microscopy
from gpuseg.io.axes import Selection, StoredArray, check_number, check_real
from gpuseg.io.coordinates import LETTERS
from gpuseg.io.formats import SOFTWARE, is_hdf5, is_zarr
from gpuseg.io.limits import check_claimed_size
from gpuseg.io.photometric import Photometric
from gpuseg.io.pictures import Picture, upright
from gpuseg.io.places import Place
from gpuseg.io.series import Contents, Timing

if TYPE_CHECKING:
    import zarr

_MAX_LEVEL_DEPTH = 4  # How many folders below its image an OME-Zarr array is looked for.


def read(path: Path, selection: Selection) -> Picture:
    if is_hdf5(path):
        return _read(hdf5.header_of(path).stored, (), selection)
    if not is_zarr(path):
        stored = np.lib.format.open_memmap(path, "r")
        reader = lazy.WindowReader(path.absolute(), stored.shape, stored.dtype, _read_npy)
        return _as_stored(reader, None, (), selection)
    path = _array_at(path.absolute(), selection.level)
    array = _open_zarr(path)
    reader = lazy.WindowReader(path, array.shape, np.dtype(array.dtype), _read_zarr)
    named = StoredArray(reader, _axes(path, array), array.chunks)
    return _read(named, _nodata(path, array), selection)


def _read(stored: StoredArray, nodata: tuple[float, ...], selection: Selection) -> Picture:
    if not stored.axes or selection.channel_axis != "auto":
        return _as_stored(stored.reader, stored.blocks, nodata, selection)
    samples = stored.load(selection, stored.is_chunked(selection))
    return upright(Photometric(nodata=nodata).decode(samples))


def contents_of(given: Path) -> Contents:
    """Return those of a Zarr array."""
    array = _open_zarr(path := _array_at(given.absolute(), 0))
    at = (axes := _axes(path, array)).find("T")
    frames = array.shape[at] if at >= 0 else 1
    if entries := _ome_level(path):
        shown = _ome(path.parent).get("omero", {}).get("channels", ())
        names = tuple(each.get("label") or "" for each in shown)
        return Contents(Timing(frames, microscopy.interval_in_ome_zarr(axes, *entries)), names)
    if frames > 1 and is_zarr(clock := path.parent / _dimensions(array)[at]):
        times = _open_zarr(clock)
        return Contents(Timing(frames, coordinates.interval_of(times[:], times.attrs.get("units"))))
    return Contents(Timing(frames))


def fields_of_plate(path: Path) -> list[Path]:
    """Return the images of an OME-Zarr plate, or nothing for any other path."""
    with suppress(Exception):  # Reading it as one image then names the cause.
        wells = [path / well["path"] for well in _ome(path)["plate"]["wells"]]
        listed = [_ome(well).get("well", {"images": [{"path": "0"}]})["images"] for well in wells]
        return [
            well / each["path"] for well, own in zip(wells, listed, strict=True) for each in own
        ]
    return []


def place_of(given: Path, level: int = 0) -> Place | None:
    """Return the place of an OME-Zarr image, or of an array that xarray wrote."""
    array = _open_zarr(path := _array_at(given.absolute(), level))
    if not (axes := _axes(path, array)):
        return None
    if entries := _ome_level(path):
        return microscopy.place_in_ome_zarr(str(given), array.shape, axes, *entries)
    dims = _dimensions(array)
    space = [i for i, axis in enumerate(axes) if axis == "Z" and array.shape[i] > 1]
    sizes = {dims[i]: array.shape[i] for i in (*space, axes.index("Y"), axes.index("X"))}
    named = " ".join(str(array.attrs.get(key, "")) for key in ("grid_mapping", "coordinates"))
    found = {}
    for name in {*sizes, *named.split(), "spatial_ref"}:
        if is_zarr(path.parent / name):
            each = _open_zarr(path.parent / name)
            values = np.asarray(each[...])
            found[name] = coordinates.Coordinate(_dimensions(each), values, dict(each.attrs))
    attrs = {"crs": array.attrs.get("_CRS", {}).get("wkt"), **array.attrs}  # As GDAL writes it.
    return coordinates.place_of(str(given), sizes, found, attrs)


def _as_stored(
    reader: lazy.WindowReader,
    blocks: tuple[int, ...] | None,
    nodata: tuple[float, ...],
    selection: Selection,
) -> Picture:
    """Read an array of unnamed axes. A page, and the caller's channel axis, count stored axes."""
    check_real(reader.dtype)
    check_number("time point", selection.time, 1)
    kept, channel_axis = _kept_axes(reader.shape, selection.page, selection.channel_axis)
    index: list[slice | int] = [slice(None) if i in kept else 0 for i in range(reader.ndim)]
    if selection.page is not None:
        index[0] = selection.page
    shape = [reader.shape[i] for i in kept]
    shorter_end = min(shape[0], shape[-1]) if len(shape) > 2 else 1
    bands = shorter_end if 0 < shorter_end <= MAX_AUTO_CHANNELS else 1
    pixels = math.prod(shape) // bands
    is_chunked = pixels > selection.chunked_above
    check_claimed_size(pixels, bands * reader.dtype.itemsize, is_chunked)
    if is_chunked:
        values = reader.as_dask(lazy.chunks_for(reader.shape, blocks))[tuple(index)]
    else:
        values = reader.read(reader.path, tuple(index))
    if nodata or values.dtype.kind == "f":
        values = Photometric(nodata=nodata).decode(values[..., None])[..., 0]
    return Picture(values, channel_axis)


def _kept_axes(
    shape: tuple[int, ...], page: int | None, channel_axis: ChannelAxis
) -> tuple[list[int], ChannelAxis]:
    """Drop the page's axis and spare ones of length 1. Return the rest, and the channels' place."""
    if page is not None and (len(shape) < 3 or page >= shape[0]):
        raise ValueError(f"it has no page {page}: its shape is {shape}")
    kept = list(range(page is not None, len(shape)))
    band_axis = None
    if isinstance(channel_axis, int) and -len(kept) <= channel_axis < len(kept):
        band_axis = kept[channel_axis]
    for single in [i for i in kept if shape[i] == 1 and i != band_axis]:
        ends_in_bands = channel_axis == "auto" and 1 < shape[-1] <= MAX_AUTO_CHANNELS
        if len(kept) > 2 + (band_axis is not None or ends_in_bands):
            kept.remove(single)
    return kept, channel_axis if band_axis is None else kept.index(band_axis)


def _read_npy(path: Path, index: lazy.Index) -> HostArray:
    return np.array(np.lib.format.open_memmap(path, "r")[index])


def _read_zarr(path: Path, index: lazy.Index) -> HostArray:
    return _open_zarr(path)[index]


def _open_zarr(path: Path) -> "zarr.Array":
    library = lazy.require("zarr")
    stored = library.open(path, mode="r")
    if isinstance(stored, library.Group):
        inside = ", ".join(str(path / name) for name in sorted(stored.keys())[:3])
        raise ValueError(f"it is a Zarr group; name an array inside it, such as {inside}")
    if any(getattr(c, "codec_id", "") == "pickle" for c in (*stored.filters, *stored.compressors)):
        raise ValueError("it holds pickled data, which could run code")
    return stored


def _ome(path: Path) -> dict[str, Any]:
    """Return a Zarr node's OME metadata: all its attributes up to version 0.4, then `ome`."""
    attributes = dict(lazy.require("zarr").open(path, mode="r").attrs) if is_zarr(path) else {}
    return dict(attributes.get("ome", attributes))


def _array_at(path: Path, level: int) -> Path:
    """Return the array of an OME-Zarr image's `level`, or else `path`."""
    ome = _ome(path)
    if "bioformats2raw.layout" in ome and is_zarr(path / "0") and not is_zarr(path / "1"):
        return _array_at(path / "0", level)
    levels = ome["multiscales"][0]["datasets"] if "multiscales" in ome else [{"path": ""}]
    check_number("level", level, len(levels))
    array: Path = path / levels[level]["path"]
    if not is_zarr(array):
        raise ValueError(f"its array {array} is missing")
    return array


def _ome_level(path: Path) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """Return the entries of "multiscales" and of its "datasets" that describe an array."""
    for group in path.parents[:_MAX_LEVEL_DEPTH]:
        for image in _ome(group).get("multiscales", []):
            for level in image["datasets"]:
                if group / level["path"] == path:
                    return image, level
    return None


def _dimensions(array: "zarr.Array") -> tuple[str, ...]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(map(str, names or ()))


def _axes(path: Path, array: "zarr.Array") -> str:
    """Return the array's axes as letters, or nothing if its rows and columns are not named."""
    described = level[0].get("axes", "tczyx") if (level := _ome_level(path)) else _dimensions(array)
    axes = [each if isinstance(each, dict) else {"name": each} for each in described]
    letters = [
        LETTERS.get(axis.get("type", "")) or LETTERS.get(axis["name"].lower(), "Z") for axis in axes
    ]
    space = [i for i, axis in enumerate(axes) if axis.get("type") == "space"]
    if len(space) > 1 and not letters.count("Y") == letters.count("X") == 1:
        for i, letter in zip(space[::-1], "XYZ", strict=False):  # OME's order, whatever the names.
            letters[i] = letter
    is_named = len(letters) == array.ndim and letters.count("Y") == letters.count("X") == 1
    return "".join(letters) if is_named else ""


def _nodata(path: Path, array: "zarr.Array") -> tuple[float, ...]:
    attrs = dict(array.attrs)
    attrs |= attrs.get(SOFTWARE, {})
    if isinstance(attrs.get("_FillValue"), str) and attrs["_FillValue"].endswith("="):
        attrs["_FillValue"] = np.frombuffer(base64.b64decode(attrs["_FillValue"]), "<f8")
    # GDAL, and in Zarr 2 xarray, keep nodata as the fill value. Elsewhere 0 is only its default.
    is_netcdf_like = "_ARRAY_DIMENSIONS" in attrs and is_zarr(path.parent)
    fill = array.metadata.fill_value
    if (is_netcdf_like or (fill and _dimensions(array))) and not _ome_level(path):
        attrs["fill_value"] = fill
    return coordinates.nodata_in(attrs)
