"""The conventions of CF and xarray for a place and for nodata, in memory and in Zarr."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.io import gdal, units
from gpuseg.io.places import MAX_SHIFT, Place

BANDS = {"band", "bands", "c", "ch", "channel", "channels", "class", "color", "rgb", "variable"}
TIMES = {"t", "time", "frame"}
DEPTHS = {"z", "depth", "slice", "plane", "level"}
ROWS = {"y", "yc", "lat", "latitude", "rlat", "northing", "row"}
COLUMNS = {"x", "xc", "lon", "longitude", "rlon", "easting", "col", "column"}
LETTERS = {
    name: letter
    for letter, names in zip("TCYX", (TIMES, BANDS, ROWS, COLUMNS), strict=True)
    for name in names
}

_UNEVEN_TIMES = 0.05  # Of the interval: a camera's clock jitters by less.
_DEGREES = {"lat", "latitude", "rlat", "lon", "longitude", "rlon"}
_NODATA = "_FillValue", "nodata", "missing_value", "fill_value", "nodatavals", "nodata_value"


class Coordinate(NamedTuple):
    dims: tuple[str, ...]
    values: HostArray
    attrs: Mapping[str, Any]


def nodata_in(attrs: Mapping[str, Any]) -> tuple[float, ...]:
    """Return the values that stand for no data, other than NaN."""
    values: set[float] = set()
    for name in _NODATA:
        with suppress(TypeError, ValueError):  # Attributes are free text.
            values.update(np.array(attrs.get(name, ()), float).ravel().tolist())
    return tuple(sorted(value for value in values if value == value))


def place_of(
    name: str,
    sizes: Mapping[str, int],
    coordinates: Mapping[str, Coordinate],
    attrs: Mapping[str, Any],
) -> Place | None:
    """Return the place of the spatial dimensions `sizes`. A coordinate is a pixel's centre."""
    dims, shape = list(sizes), tuple(sizes.values())
    if len(dims) not in (2, 3):
        return None
    mappings = [each.attrs for each in coordinates.values() if not each.dims] + [attrs]
    crs = _crs_in(mappings)
    world = world_axes(dims)
    lines = [_line_of(coordinates.get(dim), dim) for dim in dims]
    if all(line is None for line, axis in zip(lines, world, strict=True) if axis < 2):
        return _rotated(name, sizes, coordinates, mappings, crs)

    transform = _transform_in(mappings)
    sides: list[tuple[float | None, str | None]] = []
    for dim, line, axis in zip(dims, lines, world, strict=True):
        unit = None if line is None else units.named(coordinates[dim].attrs.get("units"))
        if line is not None and len(line) > 1:
            sides.append((float(line[-1] - line[0]) / (len(line) - 1), unit))
        else:  # One pixel's coordinate does not tell its size.
            sides.append((transform[4 * axis] if transform and axis < 2 else None, unit))
    first = [0.0 if line is None else float(line[0]) for line in lines]
    is_degrees = not _DEGREES.isdisjoint(dim.lower() for dim in dims)
    is_map = bool(crs) or is_degrees
    order = np.argsort(world)[::-1].tolist()  # As (z,) y and x.
    if len(dims) == 3 and (is_map or _is_index(lines[order[0]], lines[order[2]])):
        sides[order[0]] = None, None
    if crs:
        sides = [(side, gdal.unit_of(crs)) for side, _ in sides]
    upright = Place.of_sides(name, *([each[i] for i in order] for each in (shape, sides, first)))
    if upright is None and is_map and all(sides[i][0] == 1 for i in order[-2:]):
        upright = gdal.place_of_transform(name, shape, (1, 0, -0.5, 0, 1, -0.5), crs)
    if upright is None or (not is_map and all(_counts_pixels(line) for line in lines)):
        return upright if upright and upright.unit else None
    # Bare numbers along y and x share some unit. Along other axes they may be anything.
    is_bare = all(
        dims[i].lower() in ROWS | COLUMNS and "units" not in coordinates[dims[i]].attrs
        for i in order[-2:]
        if lines[i] is not None
    )
    is_sized = bool(crs) or all(unit for _, unit in sides[-2:]) or (is_bare and not is_degrees)
    is_in_order = order[0] == 0 or upright.sized_axes == len(dims)
    is_small = upright.unit is not None and units.ratio(upright.unit, "m") < 0.1
    return replace(
        upright,
        shape=shape,
        steps=upright.steps[np.argsort(order)],
        sized_axes=upright.sized_axes if is_sized and is_in_order else 0,
        frame="map" if is_map else "stage" if is_small else None,
        crs=crs,
        edges=_edges(lines, shape),
    )


def interval_of(times: HostArray, unit: object) -> float | None:
    """Return the seconds between evenly spaced times. CF's units go on, as "days since 2020"."""
    if len(times) < 2 or times.dtype.kind not in "iufmM":
        return None
    steps = np.diff(times)
    if steps.dtype.kind == "m":
        steps, unit = steps / np.timedelta64(1, "s"), "s"
    is_even = np.allclose(steps, steps.mean(), _UNEVEN_TIMES, 0)
    return units.in_seconds(steps.mean(), str(unit).partition(" ")[0]) if is_even else None


def world_axes(dims: Sequence[str]) -> list[int]:
    """Return 0, 1 or 2 for each dimension that is x, y or z. Unknown names count from the end."""
    named = [0 if dim.lower() in COLUMNS else 1 if dim.lower() in ROWS else None for dim in dims]
    spare = [axis for axis in range(len(dims)) if axis not in named]
    if len(spare) != named.count(None):
        return list(range(len(dims)))[::-1]
    return [spare.pop() if axis is None else axis for axis in named]


def _line_of(coordinate: Coordinate | None, dim: str) -> HostArray | None:
    if coordinate is None or coordinate.dims != (dim,) or coordinate.values.dtype.kind not in "iuf":
        return None
    return (
        coordinate.values if coordinate.values.dtype.kind == "f" else coordinate.values.astype(int)
    )


def _counts_pixels(line: HostArray | None) -> bool:
    return line is None or (line[0] in (0, 0.5) and bool((np.diff(line) == 1).all()))


def _is_index(depths: HostArray | None, columns: HostArray | None) -> bool:
    """Return whether slices are merely numbered, beside columns that are measured."""
    if depths is None or columns is None:
        return True
    return depths.dtype.kind != "f" == columns.dtype.kind and bool((np.diff(depths) == 1).all())


def _edges(
    lines: Sequence[HostArray | None], shape: tuple[int, ...]
) -> tuple[HostArray, ...] | None:
    """Return the pixels' edges along each axis, in mean steps, if any are uneven."""
    edges = [np.arange(n + 1.0) for n in shape]
    is_even = True
    for axis, line in enumerate(lines):
        if line is not None and line[-1] != line[0]:
            step = (float(line[-1]) - float(line[0])) / (len(line) - 1)
            centres = (line.astype(float) - float(line[0])) / step
            rounding = float(np.spacing(abs(line).max())) / abs(step)
            if abs(centres - np.arange(len(line))).max() > MAX_SHIFT / 2 + rounding:
                padded = np.pad(centres, 1, "reflect", reflect_type="odd")
                edges[axis] = (padded[1:] + padded[:-1] + 1) / 2
                is_even = False
    return None if is_even else tuple(edges)


def _rotated(
    name: str,
    sizes: Mapping[str, int],
    coordinates: Mapping[str, Coordinate],
    mappings: Sequence[Mapping[str, Any]],
    crs: Any,
) -> Place | None:
    """Return the place of axes with no coordinates. A crop leaves only the transform stale."""
    transform = _transform_in(mappings)
    shape, plane = tuple(sizes.values()), tuple(sizes)[-2:]
    grids = [coordinates[key] for key in ("xc", "yc") if key in coordinates]
    if len(grids) == 2 and all(set(each.dims) == set(plane) for each in grids) and min(shape) > 1:
        transform = ()
        for dims, values, _ in grids:
            grid = values if dims == plane else values.T
            down, across = np.subtract([grid[-1, 0], grid[0, -1]], grid[0, 0]) / (
                np.array(grid.shape) - 1
            )
            transform += across, down, grid[0, 0] - (across + down) / 2
    elif transform and plane[0].lower() in COLUMNS:
        transform = tuple(transform[i] for i in (1, 0, 2, 4, 3, 5))
    return gdal.place_of_transform(name, shape, transform, crs) if transform else None


def _transform_in(mappings: Sequence[Mapping[str, Any]]) -> tuple[float, ...]:
    """Return the six terms of any affine transform, in rasterio's order."""
    for attrs in mappings:
        if "GeoTransform" in attrs:
            c, a, b, f, d, e = map(float, attrs["GeoTransform"].split())
            return () if (a, b, c, d, e, f) == gdal.IDENTITY else (a, b, c, d, e, f)
    with suppress(TypeError, ValueError):
        if len(terms := tuple(map(float, mappings[-1].get("transform", ())))) in (6, 9):
            return terms[:6]
    return ()


def _crs_in(mappings: Sequence[Mapping[str, Any]]) -> Any:
    for attrs in mappings:
        for key in "crs_wkt", "spatial_ref", "crs", "proj:code":
            if attrs.get(key) is not None:
                with suppress(ValueError):
                    return gdal.crs_named(attrs[key])
    return None
