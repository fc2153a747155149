"""The values and the place of xarray's DataArrays. Nothing here imports xarray."""

import sys
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from gpuseg.backend import is_dask
from gpuseg.io import coordinates
from gpuseg.io.photometric import pixels_equal_to
from gpuseg.io.places import Place
from gpuseg.io.series import Timing

if TYPE_CHECKING:
    import xarray


def is_data_array(array: object) -> TypeGuard["xarray.DataArray"]:
    module = sys.modules.get("xarray")
    return module is not None and isinstance(array, module.DataArray)


def band_of(array: "xarray.DataArray") -> Hashable | None:
    """Return the dimension that is named as the channels."""
    return next((dim for dim in array.dims if str(dim).lower() in coordinates.BANDS), None)


def time_of(array: "xarray.DataArray") -> Hashable | None:
    """Return the dimension that is named as time, unless it is a side of a lone picture."""
    named = (dim for dim in array.dims if str(dim).lower() in coordinates.TIMES)
    return next(named, None) if array.ndim > 2 else None


def timing_of(array: "xarray.DataArray") -> Timing | None:
    if (dim := time_of(array)) is None:
        return None
    times = array[dim]
    return Timing(len(times), coordinates.interval_of(times.values, times.attrs.get("units")))


def space_of(array: "xarray.DataArray") -> list[Hashable]:
    """Return the dimensions that are named neither as the channels nor as time."""
    others = coordinates.BANDS | coordinates.TIMES
    return [dim for dim in array.dims if str(dim).lower() not in others][-3:]


def place_of(array: "xarray.DataArray", name: str, space: Sequence[Hashable]) -> Place | None:
    found = {
        str(key): coordinates.Coordinate(tuple(map(str, each.dims)), each.values, each.attrs)
        for key, each in array.coords.items()
        if each.ndim < 2 or key in ("xc", "yc")
    }
    sizes = {str(dim): array.sizes[dim] for dim in space}
    return coordinates.place_of(name, sizes, found, array.attrs)


def upright(array: "xarray.DataArray", name: str, has_bands: bool) -> tuple[Any, Place | None]:
    """Return the values as files hold them, with (z,) y and x before any bands, and their place."""
    if (band := band_of(array)) is not None and array.sizes[band] == 1:
        array = array.squeeze(band, drop=True)
    space = space_of(array)[: 2 if has_bands else 3]
    others = [dim for dim in array.dims if dim not in space]
    axes = dict(zip(space, coordinates.world_axes(list(map(str, space))), strict=True))
    space.sort(key=axes.__getitem__, reverse=True)
    if (place := place_of(array, name, space)) is not None:
        array = array.transpose(*([*space, *others] if has_bands else [*others, *space]))
    elif has_bands and band in array.dims:
        array = array.transpose(..., band)
    elif not has_bands and (time := time_of(array)) is not None:
        array = array.transpose(time, ...)
    return masked_values(array), place


def masked_values(array: "xarray.DataArray") -> Any:
    """Return the data, masked where it is NaN or nodata, as in a file."""
    data = array.data
    nodata = coordinates.nodata_in(array.attrs)
    if not (is_dask(data) or isinstance(data, np.ndarray)):
        return data
    if not nodata and array.dtype.kind != "f":
        return data
    band = band_of(array)
    axis = None if band is None else array.get_axis_num(band)

    def masked(block: Any) -> Any:
        is_missing = block != block
        if nodata and axis is None:
            is_missing |= pixels_equal_to(block[..., None], nodata)
        elif nodata and axis is not None:
            pixels = pixels_equal_to(np.moveaxis(block, axis, -1), nodata)
            is_missing |= np.expand_dims(pixels, axis)
        return np.ma.MaskedArray(block, is_missing) if is_missing.any() else block

    if not is_dask(data):
        return masked(data)
    meta = np.ma.zeros((0,) * data.ndim, data.dtype)
    return data.rechunk({} if axis is None else {axis: -1}).map_blocks(masked, meta=meta)
