"""Regions as polygons, for a GIS. GDAL traces each tile, and GEOS joins a region's parts."""

import itertools
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray, InputArray, computed, device_context, is_dask
from gpuseg.imaging.inputs import shape_of
from gpuseg.imaging.inputs.label_images import validate_label_image
from gpuseg.io import metadata, tables
from gpuseg.io.atomic import replacing_file
from gpuseg.io.formats import PathLike
from gpuseg.io.writing import check_suffix
from gpuseg.parameters.declaration import call

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON", ".json": "GeoJSON"}


class _Place(NamedTuple):
    crs: Any  # Rasterio's, or None.
    locate: Callable[[HostArray], HostArray]  # From rows of a pixel corner's column and row.


def write_polygons(
    path: PathLike,
    labels: InputArray,
    like: PathLike | None = None,
    table: Any = None,
    *,
    start_label: int = 1,
) -> None:
    """Write each region as one feature, to GeoPackage or GeoJSON.

    A feature is a valid MultiPolygon along the pixels' edges, with the field "label". Parts that
    touch only at a corner, or not at all, are polygons of the same feature.

    Parameters
    ----------
    path : str or path-like
        It ends in ``.gpkg`` or ``.geojson``.
    labels : array, (H, W)
        Whole numbers. Masked pixels are left out. A Dask array is traced chunk by chunk.
    like : str or path-like
        The file that the labels came from, for its coordinates. Without it they are a DataArray's
        own, or else the column and the row.
    table : Measurements, DataFrame or dict of columns
        More fields. Its rows are matched by its "label" column, or else taken in ascending order
        of label.
    start_label : int
        Lower labels are left out.
    """
    check_suffix(path := Path(path), tuple(DRIVERS))
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(labels, xarray.DataArray):
        labels = labels.squeeze([dim for dim in labels.dims[:-2] if labels.sizes[dim] == 1])
        place = _place_of_coordinates(labels) if like is None else _place_of_file(like)
    else:
        place = _place_of_file(like)
    if len(shape_of(labels)) != 2:
        raise ValueError(f"polygons need the labels of a 2-D picture, not {shape_of(labels)}")
    if DRIVERS[path.suffix.lower()] == "GeoJSON" and place.crs and not place.crs.to_authority():
        raise ValueError(f"cannot write {path}: GeoJSON cannot name this CRS; use .gpkg")
    columns = {} if table is None else tables.columns_of(table)

    def write(labels: InputArray) -> None:
        _write(path, labels, place, columns, start_label)

    call(write, {"labels": labels})


def _write(
    path: Path, labels: InputArray, place: _Place, columns: dict[str, HostArray], start_label: int
) -> None:
    import pyogrio.raw
    import shapely

    tiles = _tiles(labels)
    indexed = lru_cache(1)(lambda number: _indexed(tiles[number][1], start_label))
    found = [indexed(number)[1] for number in range(len(tiles))]
    label, last_seen = np.unique(np.concatenate(found)[::-1], return_index=True)
    last_tile = np.repeat(np.arange(len(tiles)), list(map(len, found)))[::-1][last_seen]
    fields = _fields(label, columns)
    driver = DRIVERS[path.suffix.lower()]
    with replacing_file(path) as new, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        for rows, regions in _regions([corner for corner, _ in tiles], indexed, label, last_tile):
            if len(rows) or not new.exists():
                try:
                    pyogrio.raw.write(
                        new,
                        shapely.to_wkb(
                            shapely.orient_polygons(shapely.transform(regions, place.locate))
                        ),
                        [column[rows] for column in fields.values()],
                        list(fields),
                        layer=path.stem,
                        driver=driver,
                        geometry_type="MultiPolygon",
                        crs=place.crs.to_wkt() if place.crs else None,
                        promote_to_multi=True,
                        append=new.exists(),
                    )
                except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                    raise OSError(str(error)) from error


def _tiles(labels: InputArray) -> list[tuple[tuple[int, ...], InputArray]]:
    """Return each tile's first column and row, and its labels, which may be lazy."""
    if not is_dask(labels):
        return [((0, 0), labels)]
    tops, lefts = ([0, *itertools.accumulate(sizes)] for sizes in labels.chunks)
    blocks = (((lefts[j], tops[i]), labels.blocks[i, j]) for i, j in np.ndindex(labels.numblocks))
    return [(corner, block) for corner, block in blocks if block.size]


def _indexed(tile: InputArray, start_label: int) -> tuple[HostArray, HostArray]:
    """Return each pixel's place among the tile's labels, or -1, and those labels."""
    with device_context(tile := computed(tile), "cpu") as context:
        regions = validate_label_image(context, tile, start_label)
        ids, label = context.backend.all_to_host(regions.ids, regions.label)
        return ids, label.astype(np.int64)


def _fields(label: HostArray, columns: dict[str, HostArray]) -> dict[str, HostArray]:
    """Return the fields, with a row for each of the ascending labels."""
    listed = columns.get("label", label)
    if any(len(column) != len(listed) for column in columns.values()):
        raise ValueError(f"table needs a 'label' column, or a row for each of {len(label)} regions")
    known, rows = np.unique(listed, return_index=True)
    if len(known) < len(listed) or not np.isin(label, known).all():
        raise ValueError("table must have exactly one row for each region's label")
    rows = rows[np.searchsorted(known, label)]
    fields = {name: column[rows] for name, column in columns.items()}
    texts = {name: each.astype(object) for name, each in fields.items() if each.dtype.kind == "U"}
    return {"label": label} | fields | texts | {"label": label}


def _regions(
    corners: list[tuple[int, ...]],
    indexed: Callable[[int], tuple[HostArray, HostArray]],
    label: HostArray,
    last_tile: HostArray,
) -> Iterator[tuple[HostArray, HostArray]]:
    """After each tile, yield the regions that it completes: their rows, and their geometries."""
    import shapely

    waiting: dict[int, list[Any]] = {}
    for number, corner in enumerate(corners):
        ids, own = indexed(number)
        rows, regions = np.searchsorted(label, own), _traced(ids, corner)
        is_done = last_tile[rows] == number
        for i, row in enumerate(rows.tolist()):
            if not is_done[i]:
                waiting.setdefault(row, []).append(regions[i])
            elif row in waiting:
                # The seams' corners stay, so neighbours still share their vertices.
                regions[i] = shapely.union_all([*waiting.pop(row), regions[i]])
        yield rows[is_done], regions[is_done]


def _traced(ids: HostArray, corner: tuple[int, ...]) -> HostArray:
    """Return a MultiPolygon for each id."""
    import shapely
    from rasterio import Affine, features

    corners: list[Any] = []
    ring_ends, polygon_ends, owners = [0], [0], []
    shift = Affine.translation(corner[0] + 0.5, corner[1] + 0.5)  # GDAL warns of the identity.
    for polygon, owner in features.shapes(ids, ids >= 0, transform=shift):
        for ring in polygon["coordinates"]:
            corners += ring
            ring_ends.append(len(corners))
        polygon_ends.append(len(ring_ends) - 1)
        owners.append(int(owner))
    if not owners:
        return np.empty(0, object)
    offsets = np.array(ring_ends), np.array(polygon_ends)
    parts = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, np.array(corners) - 0.5, offsets
    )
    order = np.argsort(owners, kind="stable")
    return shapely.multipolygons(parts[order], indices=np.array(owners)[order])


def _by_affine(transform: Any, at: HostArray) -> HostArray:
    matrix = np.reshape(transform[:6], (2, 3))
    return np.asarray(at[:, :1] * matrix[:, 0] + at[:, 1:] * matrix[:, 1] + matrix[:, 2])


def _place_of_file(like: PathLike | None) -> _Place:
    from rasterio.transform import GCPTransformer

    found = metadata.georeferencing(None if like is None else Path(like))
    if "transform" in found:
        return _Place(found.get("crs"), partial(_by_affine, found["transform"]))
    if "gcps" in found:
        points, crs = found["gcps"]

        def locate(at: HostArray) -> HostArray:
            with GCPTransformer(points) as transformer:
                return np.transpose(transformer.xy(at[:, 1], at[:, 0], offset="ul"))

        return _Place(crs, locate)
    if "rpcs" in found:
        raise ValueError(
            f"{like} is placed only by RPCs, which need heights: orthorectify it first"
        )
    return _Place(None, np.asarray)


def _place_of_coordinates(labels: Any) -> _Place:
    """A coordinate is that of a pixel's centre. The CRS is where CF's conventions keep it."""
    from rasterio import Affine
    from rasterio.crs import CRS

    mapping: Any = next(
        (each.attrs for each in labels.coords.values() if "crs_wkt" in each.attrs), {}
    )
    name = mapping.get("crs_wkt", labels.attrs.get("crs"))
    crs = CRS.from_user_input(name) if name else None
    if not all(dim in labels.coords and labels.sizes[dim] > 1 for dim in labels.dims):
        if "GeoTransform" not in mapping:
            return _Place(None, np.asarray)
        transform = Affine.from_gdal(*map(float, mapping["GeoTransform"].split()))
        return _Place(crs, partial(_by_affine, transform))
    padded = (
        np.pad(labels[dim].values.astype(float), 1, "reflect", reflect_type="odd")
        for dim in labels.dims
    )
    rows, columns = ((each[1:] + each[:-1]) / 2 for each in padded)
    is_transposed = str(labels.dims[0]).lower() in ("x", "lon", "longitude")

    def locate(at: HostArray) -> HostArray:
        pair = columns[at[:, 0].astype(int)], rows[at[:, 1].astype(int)]
        return np.stack(pair[::-1] if is_transposed else pair, axis=1)

    return _Place(crs, locate)
