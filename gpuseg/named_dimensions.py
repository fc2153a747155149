"""xarray's DataArrays in, and pictures out with their dimensions, coordinates and CRS."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import xarray

from gpuseg.backend.progress import report
from gpuseg.imaging.inputs import find_channel_axis
from gpuseg.io import data_arrays
from gpuseg.io.coordinates import BANDS, COLUMNS, DEPTHS, ROWS, TIMES

_WITH_BANDS = "image", "frame", "plate", "scores", "foreground", "background"
# These return no picture, whatever its shape.
_TABLES = "means", "cut_graph", "cosine_affinity", "graph_eigenvectors", "affinity_matrix"
# These fields of a result are pictures.
_PICTURES = "labels", "bias", "alpha", "foreground", "background", "vectors"


def call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Results follow the first array, as they do for any other type."""
    given = {name: each for name, each in arguments.items() if isinstance(each, xarray.DataArray)}
    if list(given) == ["features"]:
        return function(**arguments | {"features": data_arrays.masked_values(given["features"])})
    first = next(name for name, each in arguments.items() if hasattr(each, "shape"))
    leader = next(iter(given))
    is_about_objects = leader == "image" or function.__name__ in ("split", "measure")
    time = data_arrays.time_of(given[leader])
    if time is not None and is_about_objects and arguments.get("channel_axis", "auto") == "auto":
        return _frame_by_frame(function, arguments, leader, time)
    band = _band_of(leader, given[leader], arguments.get("channel_axis", "auto"))
    space = [dim for dim in given[leader].dims if dim != band]
    template = given[leader] if band is None else given[leader].isel({band: 0}, drop=True)

    place = data_arrays.place_of(template, leader, space)
    plain = arguments | ({} if place is None else place.defaults_for(arguments))
    banded = None
    for name, array in given.items():
        if name == "features":
            plain[name] = _feature_map(array, given[leader], template, band)
            continue
        if name != leader:
            array = _aligned(array, name, template, leader)
        if set(space) <= set(array.dims):
            others = [dim for dim in array.dims if dim not in space]
            if name not in _WITH_BANDS:
                array = array.squeeze([dim for dim in others if array.sizes[dim] == 1], drop=True)
            if banded is None and name in _WITH_BANDS:
                banded = array
                if "channel_axis" in plain and (others or plain["channel_axis"] == "auto"):
                    plain["channel_axis"] = array.get_axis_num(others[0]) if others else None
        plain[name] = data_arrays.masked_values(array)
    result = function(**plain)
    if first != leader or getattr(function, "__name__", "") in _TABLES:
        return result
    return _with_coordinates(
        result, _Dresser(template, given[leader] if banded is None else banded)
    )


def _frame_by_frame(
    function: Callable[..., Any], arguments: dict[str, Any], leader: str, time: Any
) -> xarray.DataArray:
    """Any other DataArray that has the dimension `time` is a series too, and the rest are still."""
    series = {
        name: each
        for name, each in arguments.items()
        if isinstance(each, xarray.DataArray) and time in each.dims
    }
    xarray.align(*(each[time] for each in series.values()), join="exact")
    frames = []
    for at in range(series[leader].sizes[time]):
        report("frames", at, series[leader].sizes[time])
        frame = {name: each.isel({time: at}, drop=True) for name, each in series.items()}
        frames.append(call(function, arguments | frame))
        if not isinstance(frames[0], xarray.DataArray):
            raise _one_frame_only(leader, time)
    stacked = xarray.concat(frames, time, coords="minimal", compat="override", join="override")
    stacked.encoding = frames[0].encoding
    clocks = {name: each for name, each in series[leader].coords.items() if each.dims == (time,)}
    return stacked.assign_coords(clocks).transpose(*series[leader].dims, ..., missing_dims="ignore")


def _one_frame_only(name: str, time: Any) -> ValueError:
    return ValueError(
        f"{name} has the dimension {time!r}: select one frame, or give a "
        "channel_axis to take the frames as bands or, with None, as a volume"
    )


def _band_of(name: str, array: xarray.DataArray, channel_axis: Any) -> Any:
    """Return the dimension of the channels, if there is one."""
    words = {str(dim).lower(): dim for dim in array.dims}
    if name not in _WITH_BANDS:  # As a raster of labels is opened.
        return next(
            (dim for word, dim in words.items() if word in BANDS and array.sizes[dim] == 1), None
        )
    if isinstance(channel_axis, str) and channel_axis != "auto" and channel_axis in array.dims:
        return channel_axis
    if isinstance(channel_axis, int) and -array.ndim <= channel_axis < array.ndim:
        return array.dims[channel_axis]
    if channel_axis != "auto" or array.ndim < 3:
        return None
    if times := TIMES & words.keys():
        raise _one_frame_only(name, words[min(times)])
    unknown = words.keys() - ROWS - COLUMNS - DEPTHS
    named = BANDS & words.keys() or unknown
    if len(named) < 2:
        return words[min(named)] if named else None
    axis = find_channel_axis(array.shape, "auto", name)
    return None if axis is None else array.dims[axis]


def _aligned(
    array: xarray.DataArray, name: str, template: xarray.DataArray, leader: str
) -> xarray.DataArray:
    """Return `array` with the spatial dimensions of `template`, in their order and directions."""
    space = list(template.dims)
    for names in ROWS, COLUMNS:  # One may say y where the other says lat.
        ours, theirs = (
            [d for d in each.dims if str(d).lower() in names] for each in (template, array)
        )
        if len(ours) == len(theirs) == 1 and ours[0] not in (*array.dims, *array.coords):
            array = array.rename({theirs[0]: ours[0]})
    if not set(space) <= set(array.dims):
        return array
    order = iter(space)
    array = array.transpose(*(next(order) if dim in space else dim for dim in array.dims))
    place = data_arrays.place_of(template, leader, space)
    other = data_arrays.place_of(array, name, space)
    if place is not None and other is not None:
        axes, directions = place.orientation_of(other)
        array = array.drop_vars([dim for dim in space if dim in array.coords])
        array = array.rename({space[axis]: dim for axis, dim in zip(axes, space, strict=True)})
        array = array.isel(
            {d: slice(None, None, step) for d, step in zip(space, directions, strict=True)}
        )
        order = iter(space)
        array = array.transpose(*(next(order) if dim in space else dim for dim in array.dims))
        return array.assign_coords(
            {dim: template[dim].variable for dim in space if dim in template.coords}
        )
    try:
        xarray.align(template, array, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} does not lie on the grid of {leader}: {error}") from None
    return array


def _feature_map(
    array: xarray.DataArray, image: xarray.DataArray, template: xarray.DataArray, band: Any
) -> Any:
    """Return a coarse map's values, with the image's order of dimensions and its directions."""
    others = [dim for dim in array.dims if dim not in template.dims]
    if len(others) != 1 or array.ndim != 3:
        return data_arrays.masked_values(array)
    for dim in template.dims:
        ours, theirs = (each[dim].values[[0, -1]] for each in (template, array))
        if dim in template.coords and (ours[0] > ours[1]) != (theirs[0] > theirs[1]):
            array = array.isel({dim: slice(None, None, -1 if dim in array.coords else 1)})
    order = [*template.dims, *others] if band is None else image.dims
    return data_arrays.masked_values(
        array.transpose(*(others[0] if d == band else d for d in order))
    )


class _Dresser:
    """Gives a picture the coordinates of the arguments."""

    def __init__(self, template: xarray.DataArray, image: xarray.DataArray) -> None:
        self.template = template
        self.image = image

    def __call__(self, data: Any, new_band: str = "band", keeps_bands: bool = True) -> Any:
        shape = getattr(data, "shape", None)
        like, band = self.template, None
        if shape is None:
            return data
        if shape == self.image.shape and keeps_bands:
            like = self.image
        elif len(shape) > like.ndim:
            band = new_band
        dims = list(like.dims)
        if band is not None:
            axes = [i for i, dim in enumerate(self.image.dims) if dim not in dims]
            fitting = (i for i in (*axes, len(dims)) if shape[:i] + shape[i + 1 :] == like.shape)
            dims.insert(next(fitting, 0), band)
        sizes = dict(zip(dims, shape, strict=False))
        coords = {
            name: each
            for name, each in like.coords.items()
            if all(sizes.get(dim) == length for dim, length in each.sizes.items())
        }
        attrs = {
            key: value
            for key, value in like.attrs.items()
            if key in ("crs", "grid_mapping", "transform")
        }
        dressed = xarray.DataArray(data, coords, dims, attrs=attrs)
        dressed.name = None  # Not that of a Dask array.
        if "grid_mapping" in like.encoding:
            dressed.encoding["grid_mapping"] = like.encoding["grid_mapping"]
        return dressed


def _with_coordinates(result: Any, dress: _Dresser) -> Any:
    if hasattr(result, "__array__") or hasattr(result, "__dlpack__"):
        return dress(result)
    changes = {
        name: dress(getattr(result, name), "vector", name != "vectors")
        for name in _PICTURES
        if hasattr(result, name)
    }
    if hasattr(result, "_membership"):
        changes["_membership"] = lambda: dress(result.membership(), "class", False)
    if hasattr(result, "_dress"):
        changes["_dress"] = dress
    return replace(result, **changes) if changes else result
