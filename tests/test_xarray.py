import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuseg
from datasets import photos
from datasets.made_up import mattes
from gpuseg import regions
from tests.support import gates

PHOTO = photos.crop(40, 52)
BANDS = np.dstack([PHOTO, PHOTO[::-1]])  # Too many to be found by their number.


@pytest.fixture
def xarray():
    return gates.require_module("xarray", "install the 'test' extra")


@pytest.fixture
def scene(xarray):
    coords = {"y": 900.0 - 10 * np.arange(40), "x": 10.0 * np.arange(52), "band": list("abcdef")}
    coords["spatial_ref"] = (), 0, {"crs_wkt": "EPSG:32633"}
    found = xarray.DataArray(BANDS, coords, ("y", "x", "band"), attrs={"scale_factor": 2})
    found.encoding["grid_mapping"] = "spatial_ref"
    return found.transpose("band", "y", "x")


def check_grid(result, scene, dims=("y", "x")):
    assert result.dims == dims
    assert all(result[name].identical(scene[name]) for name in ("x", "y", "spatial_ref"))
    assert result.encoding["grid_mapping"] == "spatial_ref"
    assert "scale_factor" not in result.attrs


@pytest.mark.parametrize("method", ["felzenszwalb", "density_peaks", "normalized_cut"])
@pytest.mark.parametrize("order", [("band", "y", "x"), ("y", "band", "x")])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_labels_keep_the_coordinates(scene, method, order, is_lazy):
    if is_lazy:
        gates.require_module("dask", "install the 'dask' extra")
        scene = scene.chunk({"x": 30})
    labels = getattr(gpuseg, method)(scene.transpose(*order))
    check_grid(labels, scene)
    assert (labels.chunks is not None) == is_lazy
    assert_array_equal(labels, getattr(gpuseg, method)(BANDS, channel_axis=-1))


def test_results_with_several_pictures(scene):
    classes = gpuseg.fuzzy_cmeans(scene, 6, bias=True)
    for picture in classes.labels, classes.bias, gpuseg.spectral.hierarchy(scene).cut(3):
        check_grid(picture, scene)
    check_grid(classes.membership(), scene, ("class", "y", "x"))
    check_grid(gpuseg.spectral.eigenvectors(scene, 2).vectors, scene, ("vector", "y", "x"))
    assert isinstance(classes.centers, np.ndarray)
    matte = gpuseg.bayesian_matting(scene, mattes.soft_disc(40, 52)[1])
    check_grid(matte.alpha, scene)
    assert matte.foreground.band.identical(scene.band)


def test_region_tools_match_dimensions_by_name(scene):
    labels = gpuseg.felzenszwalb(scene)
    turned = scene.transpose("x", "band", "y")
    assert_array_equal(regions.means(labels, turned), regions.means(labels.values, BANDS))
    check_grid(regions.overlay(labels.expand_dims("band"), turned), scene, ("y", "x", "band"))
    assert regions.mean_image(labels, scene).band.identical(scene.band)
    flipped = scene[:, ::-1].rename(y="lat", x="lon")
    assert_array_equal(regions.means(labels, flipped), regions.means(labels.values, BANDS))
    moved = scene.assign_coords(x=scene.x + 10)
    elsewhere = scene.assign_coords(spatial_ref=((), 0, {"crs_wkt": "EPSG:32634"}))
    for other in moved, elsewhere:
        with pytest.raises(ValueError, match="image does not lie on the grid of labels"):
            regions.measure(labels, other)


def test_names_tell_volumes_from_bands(xarray):
    cube = PHOTO.transpose(2, 0, 1)
    named = {first: xarray.DataArray(cube, dims=(first, "y", "x")) for first in ("z", "nm", "time")}
    assert gpuseg.felzenszwalb(named["z"]).dims == ("z", "y", "x")
    assert gpuseg.felzenszwalb(named["nm"]).dims == ("y", "x")
    assert gpuseg.felzenszwalb(named["time"], channel_axis="time").dims == ("y", "x")
    assert gpuseg.felzenszwalb(xarray.DataArray(PHOTO)).dims == ("dim_0", "dim_1")
    assert gpuseg.fuzzy_cmeans(xarray.DataArray(PHOTO), 3).membership().dims[2] == "class"
    with pytest.raises(ValueError, match="select one frame"):
        gpuseg.fuzzy_cmeans(named["time"], 3)


@pytest.mark.parametrize("fill", [np.nan, -9999])
def test_nodata_is_masked(scene, fill):
    is_valid = scene.x > 100
    holed = scene.astype(np.int16).where(is_valid, fill).assign_attrs(_FillValue=fill)
    assert_array_equal(gpuseg.felzenszwalb(holed) > 0, np.broadcast_to(is_valid, (40, 52)))
