"""Polygons are burnt back into pixels by GDAL, and must give the labels."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpuseg
from datasets import photos
from gpuseg import io, regions
from tests.support import files, gates

PHOTO = photos.crop(70, 90)


@pytest.fixture
def labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gates.require_module("pyogrio", "pip install pyogrio")
    files.save_raster("scene.tif", PHOTO, files.utm())
    found = gpuseg.felzenszwalb(PHOTO, 50, min_size=3).astype(np.int64)  # With diagonal links.
    found[found == 4] = 2**40
    found[10:20, 60:70] = 0
    return np.ma.masked_equal(found, 7)


def read(path):
    import pyogrio.raw
    import shapely

    about, _, shapes, columns = pyogrio.raw.read(path)
    order = np.argsort(columns[0])
    fields = {name: column[order] for name, column in zip(about["fields"], columns, strict=True)}
    return about["crs"], shapely.from_wkb(shapes)[order], fields


def check(path, labels, place):
    from rasterio import features

    crs, shapes, fields = read(path)
    assert_array_equal(fields["label"], np.setdiff1d(labels.filled(0), 0))
    assert all(shape.is_valid and shape.geom_type == "MultiPolygon" for shape in shapes)
    numbered = zip(shapes, range(1, len(shapes) + 1), strict=True)
    burnt = features.rasterize(numbered, labels.shape, transform=place["transform"])
    assert_array_equal(np.append(0, fields["label"])[burnt], labels.filled(0))
    areas = regions.measure(labels).area * abs(place["transform"].determinant)
    assert_allclose([shape.area for shape in shapes], areas)
    assert crs == str(place["crs"])
    return fields


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
@pytest.mark.parametrize("chunks", [None, (23, 31)])
def test_each_region_is_one_feature_in_the_sources_coordinates(labels, suffix, chunks):
    given = labels
    if chunks:
        given = gates.require_module("dask.array", "install the 'dask' extra").from_array(
            labels, chunks
        )
    table = regions.measure(given, PHOTO)
    for _ in range(2):  # The second replaces the first.
        io.write_polygons(f"out.{suffix}", given, like="scene.tif", table=table)
    fields = check(f"out.{suffix}", labels, files.utm())
    assert_allclose(fields["mean_2"], regions.means(labels, PHOTO)[:, 2])


def test_a_table_is_matched_by_label_and_text_stays_text(labels):
    label = np.unique(labels.data)[::-1]
    io.write_polygons(
        "out.gpkg", labels, table={"name": [f"=é {n}" for n in label], "label": label}
    )
    crs, shapes, fields = read("out.gpkg")
    assert fields["name"].tolist() == [f"=é {n}" for n in fields["label"]]
    assert crs is None
    assert shapes[0].bounds[:2] == (0, 0)
    for table in {"label": label[5:]}, {"name": label}:
        with pytest.raises(ValueError, match="row for each"):
            io.write_polygons("out.gpkg", labels, table=table)


def test_no_region_is_an_empty_layer(labels):
    io.write_polygons("out.gpkg", 0 * labels, like="scene.tif")
    assert len(read("out.gpkg")[1]) == 0


def test_a_crs_that_geojson_would_lose_is_refused(labels):
    files.save_raster("odd.tif", PHOTO, files.utm() | {"crs": "+proj=laea +lat_0=12.3 +lon_0=4.5"})
    with pytest.raises(ValueError, match=r"use \.gpkg"):
        io.write_polygons("out.geojson", labels, like="odd.tif")


def test_a_data_array_brings_its_own_coordinates(labels):
    xarray = gates.require_module("xarray", "install the 'test' extra")
    t = type(files.utm()["transform"])(10, 0, 500_000, 0, -20, 4_000_000)
    place = files.utm() | {"transform": t}
    coords = {"x": t.c + t.a * (np.arange(90) + 0.5), "y": t.f + t.e * (np.arange(70) + 0.5)}
    coords["spatial_ref"] = (), 0, {"crs_wkt": str(place["crs"])}
    io.write_polygons(
        "out.gpkg", xarray.DataArray(labels.filled(0)[None], coords, ("band", "y", "x"))
    )
    check("out.gpkg", labels, place)


@pytest.mark.parametrize("options", ["", "--chunked-above 0"])
def test_the_command(command, labels, options):
    io.write_labels("labels.tif", labels % 1000, like="scene.tif")
    command(f"polygons labels.tif --image scene.tif -o out.gpkg {options}")
    assert "mean_0" in check("out.gpkg", labels % 1000, files.utm())


@pytest.mark.parametrize("crs", ["ESRI:54009", "EPSG:4326", "EPSG:3035"])
def test_geojson_names_any_authoritys_crs(labels, crs):
    import pyogrio
    from rasterio.crs import CRS

    files.save_raster("odd.tif", PHOTO, files.utm() | {"crs": crs})
    io.write_polygons("out.geojson", labels, like="odd.tif")
    assert CRS.from_user_input(pyogrio.read_info("out.geojson")["crs"]) == crs


@pytest.mark.parametrize("crs", [None, "+proj=utm +zone=33 +ellps=GRS80 +units=m"])
def test_metres_are_never_left_to_be_read_as_degrees(labels, crs):
    files.save_raster("odd.tif", PHOTO, files.utm() | {"crs": crs})
    with pytest.raises(ValueError, match=r"use \.gpkg"):
        io.write_polygons("out.geojson", labels, like="odd.tif")


def test_a_geopackage_keeps_its_other_layers(command, labels):
    import pyogrio
    from rasterio import Affine

    files.save_raster(
        "out.gpkg", PHOTO, files.utm() | {"transform": Affine(10, 0, 0, 0, -10, 0)}, driver="GPKG"
    )
    with files.gdal("out.gpkg") as file:
        before = file.read()
    io.write_polygons("out.gpkg", np.array([[1, 2]]), layer="roads")
    io.write_labels("labels.tif", labels % 1000, like="scene.tif")
    for _ in range(2):
        command("polygons labels.tif -o out.gpkg")
    counts = {
        name: pyogrio.read_info("out.gpkg", name)["features"]
        for name, _ in pyogrio.list_layers("out.gpkg")
    }
    assert counts == {"roads": 2, "out_2": len(regions.measure(labels % 1000).label)}
    with files.gdal("out.gpkg") as file:
        assert_array_equal(file.read(), before)
    Path("notes.gpkg").write_text("Not a database, and somebody's all the same.")
    with pytest.raises(OSError, match="other layers cannot be kept"):
        io.write_polygons("notes.gpkg", labels)


@pytest.mark.parametrize("name", ["(1) a.gpkg", "gpkg_out.gpkg", "new!/a.gpkg", "new!/é.geojson"])
def test_any_name_of_a_file_or_a_column(labels, name):
    Path("new!").mkdir()
    table = {"geom": [1, 2], "Label": ["a", "b"], "fid": [7, 7], "half": np.float16([0.5, 2])}
    io.write_polygons(name, np.array([[4, 9]]), table=table)
    plain = Path(name).rename("plain" + Path(name).suffix)
    found = [column.tolist() for column in read(plain)[2].values()]
    assert found == [[4, 9], [1, 2], ["a", "b"], [7, 7], [0.5, 2]]


def test_a_data_frames_rows_are_matched_by_its_index(labels):
    pandas = gates.require_module("pandas", "install the 'test' extra")
    frame = pandas.DataFrame({"label": [1, 2, 5], "crop": ["wheat", "rye", "oats"]})
    indexed = frame.set_index("label").sort_values("crop")
    spelled = frame.rename(columns={"label": "Label"})[::-1]
    for table in indexed, indexed.rename_axis(None), spelled, {"crop": indexed.crop}:
        io.write_polygons("out.gpkg", np.array([[5, 1, 2]]), table=table)
        assert read("out.gpkg")[2]["crop"].tolist() == ["wheat", "rye", "oats"]
    with pytest.raises(ValueError, match="reordered"):
        io.write_polygons("out.gpkg", np.array([[5, 1, 2]]), table=frame[["crop"]][::-1])


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_missing_values_are_null(labels, suffix):
    pandas = gates.require_module("pandas", "install the 'test' extra")
    table = {
        "masked": np.ma.masked_equal([1, -9999, 3], -9999),
        "nan": [1.5, np.nan, 3],
        "none": [1, None, 3],
        "flag": pandas.array([True, None, False], "boolean"),
        "count": pandas.array([2**60 + 1, None, 3], "Int64"),
        "text": pandas.array(["a", None, ""], "string"),
        "kind": pandas.Categorical(["a", None, "b"]),
        "day": np.array(["2020-01-02", "NaT", "2021-03-04"], "datetime64[D]"),
    }
    for given in table, pandas.DataFrame(table):
        io.write_polygons(f"out.{suffix}", np.array([[1, 2, 3]]), table=given)
        if suffix == "gpkg":
            with closing(sqlite3.connect("out.gpkg")) as file:
                rows = file.execute(f"SELECT {', '.join(table)} FROM out").fetchall()
        else:
            features = json.loads(Path("out.geojson").read_text())["features"]
            rows = [tuple(each["properties"].values())[1:] for each in features]
        assert rows[0][:-1] == (1, 1.5, 1, True, 2**60 + 1, "a", "a")
        assert rows[0][-1].startswith("2020-01-02")
        assert rows[1] == (None,) * len(table)
        assert None not in rows[2]


@pytest.mark.parametrize("seed", range(6))
def test_a_speckled_map_in_chunks_has_the_same_polygons(labels, da, seed):
    rng = np.random.default_rng(seed)
    speckle = np.ma.MaskedArray(
        rng.choice(3, PHOTO.shape[:2], p=[0.2, 0.6 + seed / 50, 0.2 - seed / 50])
    )
    chunked = da.from_array(speckle, tuple(rng.integers(5, 40, 2)))
    for name, given in ("whole.gpkg", speckle), ("chunks.gpkg", chunked):
        io.write_polygons(name, given, like="scene.tif")
        check(name, speckle, files.utm())
    whole, chunks = (read(name)[1] for name in ("whole.gpkg", "chunks.gpkg"))
    assert [len(each.geoms) for each in whole] == [len(each.geoms) for each in chunks]


def patchwork(seed):
    """Return labels with holes, corner contacts and, for an even seed, a background."""
    rng = np.random.default_rng(seed)
    blur = (0, 0.7, 2.5)[seed % 3]
    noise = ndimage.gaussian_filter(rng.random((4, *PHOTO.shape[:2])), (0, blur, blur))
    return np.ma.MaskedArray(noise.argmax(axis=0) + seed % 2)


def check_coverage(shapes):
    import shapely
    from rasterio import warp

    def moved(points):
        return np.transpose(warp.transform(files.utm()["crs"], "EPSG:4326", *points.T))

    for each in shapes, shapely.transform(shapes, moved):
        assert shapely.is_valid(each).all()
        assert shapely.coverage_is_valid(each)


@pytest.mark.parametrize("seed", range(1, 5))
def test_polygons_form_a_coverage_in_any_projection(labels, da, seed):
    given, name = patchwork(seed), "out.gpkg" if seed % 3 else "out.geojson"
    io.write_polygons(name, da.from_array(given, (23, 31)) if seed > 2 else given, like="scene.tif")
    check(name, given, files.utm())
    check_coverage(read(name)[1])


def test_a_long_edge_bends_with_the_vertices_beside_it(labels):
    from rasterio import Affine

    strip = np.ones((3, 9000), np.uint8)
    strip[1, 4500] = 2
    files.save_raster("s.tif", strip, files.utm() | {"transform": Affine(10, 0, 5e5, 0, -10, 6e6)})
    io.write_polygons("out.gpkg", strip, like="s.tif")
    check_coverage(read("out.gpkg")[1])


@pytest.mark.parametrize("seed", range(1, 6))
def test_simplifying_leaves_no_gap_and_loses_no_part(labels, da, seed):
    import shapely

    given = patchwork(seed)[:30, :40]
    io.write_polygons("exact.gpkg", given)
    io.write_polygons("out.geojson", da.from_array(given, 17) if seed > 3 else given, simplify=seed)
    exact, simple = read("exact.gpkg")[1], read("out.geojson")[1]
    assert shapely.is_valid(simple).all()
    assert shapely.coverage_is_valid(simple)
    assert_array_equal(shapely.get_num_geometries(simple), shapely.get_num_geometries(exact))
    assert shapely.get_num_coordinates(simple).sum() < shapely.get_num_coordinates(exact).sum()
    if seed % 2:
        assert shapely.union_all(simple).equals(shapely.box(0, 0, 40, 30))


def test_the_command_straightens_a_stepped_edge(command, labels):
    io.write_labels("labels.tif", 1 + np.tri(40, 60, 10, int))
    command("polygons labels.tif -o out.gpkg --simplify 2")
    _, shapes, fields = read("out.gpkg")
    assert max(len(shape.geoms[0].exterior.coords) for shape in shapes) < 8
    assert_allclose([shape.area for shape in shapes], fields["area"], rtol=0.03)
    with pytest.raises(ValueError, match="simplify must be at least 0"):
        io.write_polygons("out.gpkg", labels, simplify=-1)
    io.write_polygons("out.gpkg", 0 * labels, simplify=2)
    assert len(read("out.gpkg")[1]) == 0
