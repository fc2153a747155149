"""Regions as features in a GeoPackage or GeoJSON file, for a GIS."""

import itertools
import json
import re
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpuseg.backend import HostArray, InputArray
from gpuseg.io import gdal, tables
from gpuseg.io.atomic import replacing_file
from gpuseg.io.data_arrays import is_data_array
from gpuseg.io.formats import PathLike
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.metadata import Like
from gpuseg.io.outlines import Outlines
from gpuseg.io.places import Place
from gpuseg.io.writing import check_suffix, with_place
from gpuseg.parameters import validation

POLYGON_SUFFIXES = ".gpkg", ".geojson", ".json"

_Batch: TypeAlias = tuple[HostArray, dict[str, HostArray]]  # Geometries, and their fields.

_RESERVED_NAME = re.compile(r"\W|gpkg|sqlite_|rtree_|$", re.IGNORECASE)
_MAX_DEGREES = 360


def write_polygons(
    path: PathLike,
    labels: InputArray,
    like: Like = None,
    table: Any = None,
    *,
    start_label: int = 1,
    layer: str | None = None,
    simplify: float = 0,
) -> None:
    """Write each region as one feature, to GeoPackage or GeoJSON.

    A feature is a valid MultiPolygon along the pixels' edges, with the field "label". Parts that
    touch only at a corner, or not at all, are polygons of the same feature. Neighbours share their
    vertices, so the features form a valid coverage.

    Parameters
    ----------
    path : str or path-like
        It ends in ``.gpkg`` or ``.geojson``.
    labels : array, (H, W)
        Whole numbers. Masked pixels are left out. A Dask array is traced chunk by chunk, and a
        DataArray brings its own coordinates.
    like : str, path-like or DataArray
        The map that the labels came from, whose shape a plain array must have. Without one, the
        coordinates are the column and the row.
    table : Measurements, DataFrame or dict of columns
        More fields. Its rows are matched by its "label" column or index, or else taken in
        ascending order of label. Missing values are null.
    start_label : int
        Lower labels are left out.
    layer : str
        The layer to add or replace. By default it is named after the file. A GeoPackage keeps its
        other layers.
    simplify : float
        Straighten bends of up to about this many pixels, with no gaps or overlaps. 2 removes the
        pixels' steps. All the polygons are then held in memory.
    """
    check_suffix(path := Path(path), POLYGON_SUFFIXES)
    array, place = with_place(labels, like, "labels")
    is_own = is_data_array(labels) and like is None
    place = place if is_own else on_map(place)
    write_features(path, array, place, table, start_label, layer, simplify)


def on_map(place: Place | None) -> Place | None:
    """Return a place only if it is a map's, since the tools for slides and scans count pixels."""
    return place if place is not None and place.frame in ("map", None) else None


def write_features(
    path: Path,
    labels: HostOrDask,
    place: Place | None,
    table: Any,
    start_label: int,
    layer: str | None,
    simplify: float = 0,
) -> None:
    import shapely

    simplify = validation.number("simplify", simplify, 0)
    if labels.ndim > 2 and max(labels.shape[:-2]) == 1:
        labels = labels.reshape(labels.shape[-2:])
    if labels.ndim != 2:
        raise ValueError(f"polygons need the labels of a 2-D picture, not {labels.shape}")
    crs, locate = _coordinates(None if place is None else place.sliced())
    write = _write_geopackage if path.suffix.lower() == ".gpkg" else _write_geojson
    if write is _write_geojson:
        crs = _geojson_crs(path, crs, place)
    outlines = Outlines(labels, start_label)
    fields = tables.fields_of(table, outlines.label)
    batches = (
        (
            shapely.orient_polygons(shapely.transform(regions, locate)),
            {name: column[rows] for name, column in fields.items()},
        )
        for rows, regions in ([outlines.simplified(simplify)] if simplify else outlines)
    )
    with replacing_file(path) as new:
        write(path, new, path.stem if layer is None else layer, crs, batches)


def _coordinates(place: Place | None) -> tuple[Any, Callable[[HostArray], HostArray]]:
    """Return the CRS, and the function from corners' columns and rows to their x and y."""
    from rasterio.transform import GCPTransformer

    if place is not None and place.origin is not None:
        return place.crs, lambda at: place.locate(at[:, ::-1])[:, :2]
    if place is not None and "gcps" in place.native:
        points, crs = place.native["gcps"]

        def locate(at: HostArray) -> HostArray:
            with GCPTransformer(points) as transformer:
                return np.transpose(transformer.xy(at[:, 1], at[:, 0], offset="ul"))

        return crs, locate
    if place is not None and "rpcs" in place.native:
        raise ValueError(
            f"{place.name} is placed only by RPCs, which need heights: orthorectify it first"
        )
    return None, np.asarray


def _geojson_crs(path: Path, crs: Any, place: Place | None) -> str | None:
    """Return the name of the CRS. Without one, readers take any coordinates for degrees."""
    if not crs:
        if place is None or place.frame != "map" or place.origin is None:
            return None
        if abs(place.locate(np.outer((0, 1), place.shape))).max() > _MAX_DEGREES:
            raise ValueError(
                f"cannot write {path}: {place.name} has no CRS, so its coordinates would be read "
                "as degrees; use .gpkg"
            )
        return None
    code = crs.to_authority()
    if not code or gdal.crs_named(":".join(code)) != crs:
        raise ValueError(f"cannot write {path}: GeoJSON cannot name this CRS; use .gpkg")
    is_standard = code in (("EPSG", "4326"), ("OGC", "CRS84"))
    return "urn:ogc:def:crs:" + ("OGC:1.3:CRS84" if is_standard else "::".join(code))


def _write_geojson(
    path: Path, new: Path, layer: str, crs: str | None, batches: Iterable[_Batch]
) -> None:
    """GDAL's writer drops any CRS but EPSG's, and reads the whole file again to append to it."""
    import shapely

    start: dict[str, Any] = {"type": "FeatureCollection", "name": layer}
    if crs is not None:
        start["crs"] = {"type": "name", "properties": {"name": crs}}
    separator = ""
    with new.open("w", encoding="utf-8") as file:
        file.write(json.dumps(start).removesuffix("}") + ', "features": [')
        for regions, fields in batches:
            # JSON has no infinity.
            columns = (
                np.ma.masked_invalid(c) if c.dtype.kind == "f" else c for c in fields.values()
            )
            rows = zip(*(column.tolist() for column in columns), strict=True)
            for geometry, row in zip(shapely.to_geojson(regions), rows, strict=True):
                properties = json.dumps(dict(zip(fields, row, strict=True)), default=str)
                file.write(f'{separator}\n{{"type": "Feature", "properties": {properties}, ')
                file.write(f'"geometry": {geometry}}}')
                separator = ","
        file.write("\n]}\n")


def _write_geopackage(
    path: Path, new: Path, layer: str, crs: Any, batches: Iterable[_Batch]
) -> None:
    import pyogrio.raw  # Its exported writers need GeoPandas or Arrow.
    import shapely

    # Pyogrio reads some folders' names as archives or URLs, so it writes in a plain one.
    with tempfile.TemporaryDirectory(prefix="gpuseg-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        draft = Path(folder, new.name)
        layer = f"regions_{layer}" if _RESERVED_NAME.match(layer) else layer
        layer = _unused(layer, _copy_geopackage(path, draft))
        for number, (regions, fields) in enumerate(batches):
            names: list[str] = []
            for name in fields:
                names.append(_unused(name, names))
            options = {"GEOMETRY_NAME": _unused("geom", names), "FID": _unused("fid", names)}
            try:
                pyogrio.raw.write(
                    draft,
                    shapely.to_wkb(regions),
                    [_as_field(np.ma.getdata(column)) for column in fields.values()],
                    names,
                    list(map(np.ma.getmaskarray, fields.values())),
                    layer=layer,
                    driver="GPKG",
                    geometry_type="MultiPolygon",
                    crs=crs.to_wkt() if crs else None,
                    promote_to_multi=True,
                    append=number > 0,
                    layer_options=options | {"OVERWRITE": "YES"},
                )
            except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                raise OSError(str(error)) from error
        shutil.move(draft, new)


def _copy_geopackage(path: Path, copy: Path) -> list[str]:
    """Copy any file at `path`, with edits in its journal. Return its rasters' and tables' names."""
    if not path.is_file() or not path.stat().st_size:
        return []
    try:
        with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
            query = "SELECT table_name FROM gpkg_contents WHERE data_type != 'features'"
            names = [name for (name,) in source.execute(query)]
            source.backup(target)
            return names
    except sqlite3.Error as error:
        raise OSError(f"its other layers cannot be kept: {error}") from None


def _unused(name: str, taken: Iterable[str]) -> str:
    """Return `name`, with a number if it is taken. SQL ignores case."""
    folded = {each.lower() for each in taken}
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(each for each in names if each.lower() not in folded)


def _as_field(column: HostArray) -> HostArray:
    """Return a column in a dtype that GDAL has."""
    if column.dtype.kind in "US":
        return column.astype(str).astype(object)
    wider = {"e": np.float32, "g": np.float64}.get(column.dtype.char)
    return column.astype(wider or column.dtype.newbyteorder("="), copy=False)
