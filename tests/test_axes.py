"""A file's own axes decide between bands, slices and time, in Python and in the commands."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import gpuseg
from datasets import photos
from gpuseg import io
from tests.support import gates

RGB = photos.crop(24, 30)
SIX = np.dstack([RGB, ~RGB])
STACK = np.ascontiguousarray(RGB.transpose(2, 0, 1))
COLOR_STACK = np.stack([RGB, ~RGB])
FILM = np.stack([STACK, ~STACK])
AFFINE = np.array([[0, -0.5, 0, 9], [0.5, 0, 0, -7], [0, 0, 3, 5], [0, 0, 0, 1]])


def tiff(array, axes=None, **options):
    options |= {"metadata": {"axes": axes}} if axes else {}
    return lambda path: tifffile.imwrite(path, array, photometric="minisblack", **options)


def ome_zarr(array, axes, version):
    def save(path):
        zarr = gates.require_module("zarr", "install the 'dask' extra")
        group = zarr.create_group(path, zarr_format=3 if version == "0.5" else 2)
        for name, level in (("full", array), ("half", array[..., ::2, ::2])):
            group.create_array(name, shape=level.shape, dtype=level.dtype)[...] = level
        kinds = {"t": "time", "c": "channel"}
        image = {
            "axes": [{"name": axis, "type": kinds.get(axis, "space")} for axis in axes],
            "datasets": [{"path": "full"}, {"path": "half"}],
        }
        ome = {"multiscales": [image], "version": version}
        group.attrs.update({"ome": ome} if version == "0.5" else ome)

    return save


def nifti(array):
    def save(path):
        nibabel = gates.require_module("nibabel", "pip install nibabel")
        nibabel.Nifti1Image(array, AFFINE).to_filename(path)

    return save


LAYOUTS = {
    "imagej.tif": (tiff(STACK, "ZYX", imagej=True), STACK, None),
    "ome.tif": (tiff(STACK, "ZYX", ome=True), STACK, None),
    "unnamed.tif": (tiff(STACK), STACK, None),
    "narrow.tif": (tiff(RGB), RGB, None),
    "six.tif": (tiff(SIX), SIX, -1),
    "six-samples.tif": (tiff(SIX, planarconfig="contig"), SIX, -1),
    "yxc.tif": (tiff(SIX, "YXC", compression="zlib"), SIX, -1),
    "xyc.tif": (tiff(SIX.transpose(1, 0, 2), "XYC", compression="zlib"), SIX, -1),
    "yxz.tif": (tiff(RGB, "YXZ", planarconfig="contig", compression="zlib"), STACK, None),
    "cyx.tif": (tiff(SIX.transpose(2, 0, 1), "CYX", ome=True), SIX, -1),
    "czyx.tif": (tiff(COLOR_STACK.transpose(3, 0, 1, 2), "CZYX", ome=True), COLOR_STACK, -1),
    "single.tif": (tiff(STACK[None, :, None], "TCZYX", compression="zlib"), RGB, -1),
    "single-last.tif": (tiff(RGB[..., :1], compression="zlib"), RGB[..., 0], None),
    "single.npy": (lambda path: np.save(path, RGB[None]), RGB, -1),
    "plane.npy": (lambda path: np.save(path, STACK[None, :1]), STACK[0], None),
    "bands.ome.zarr": (ome_zarr(SIX.transpose(2, 0, 1)[None, :, None], "tczyx", "0.4"), SIX, -1),
    "stack.ome.zarr": (ome_zarr(STACK, "zyx", "0.5"), STACK, None),
    "thin.nii": (nifti(RGB), RGB, None),
    "slice.nii.gz": (nifti(RGB[..., :1, None]), RGB[..., 0], None),
    "vectors.nii": (nifti(SIX[:, :, None, None]), SIX, -1),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts_are_read(tmp_path, read, name):
    save, expected, _ = LAYOUTS[name]
    save(tmp_path / name)
    assert_array_equal(read(tmp_path / name), expected, strict=True)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("name", [name for name in LAYOUTS if ".nii" not in name])
def test_python_and_the_commands_agree(command, da, name, is_chunked):
    save, pixels, axis = LAYOUTS[name]
    save(Path(name))
    expected = gpuseg.felzenszwalb(pixels, min_size=1, channel_axis=axis)
    command(f"felzenszwalb {name} -o l.npy --min-size 1" + " --chunked-above 0" * is_chunked)
    assert_array_equal(np.load("l.npy"), expected)
    image = io.read_image(name, chunked=is_chunked)
    assert_array_equal(gpuseg.felzenszwalb(image, min_size=1), expected)


@pytest.mark.parametrize("hole", [1, np.nan])
def test_the_axes_last_as_long_as_they_are_true(tmp_path, hole):
    tiff(np.where(STACK > 200, hole, STACK / 255), "ZYX")(tmp_path / "a.tif")
    image = io.read_image(tmp_path / "a.tif")
    for same in (image.astype("f4"), image / 2, image[:, :9], image.copy()):
        assert gpuseg.felzenszwalb(same).ndim == 3
    assert gpuseg.felzenszwalb(pickle.loads(pickle.dumps(np.ma.filled(image, 0)))).ndim == 3
    for flat in (image[0], image.transpose(1, 2, 0)):
        assert gpuseg.felzenszwalb(flat).shape == (24, 30)
    assert np.isscalar(image.max())


FILMS = {
    "a.tif": (tiff(FILM[:, 0], "TYX", imagej=True), FILM[:, 0]),
    "b.tif": (tiff(FILM, "TZYX", ome=True, compression="zlib"), FILM),
    "c.zarr": (ome_zarr(FILM, "tcyx", "0.5"), COLOR_STACK),
    "d.nii": (nifti(np.moveaxis(FILM, 0, -1)), FILM),
}


@pytest.mark.parametrize("name", FILMS)
def test_time_is_not_depth(command, read, name):
    save, expected = FILMS[name]
    save(Path(name))
    assert_array_equal(read(name), expected)
    assert_array_equal(read(name, time=1), expected[1])
    with pytest.raises(ValueError, match="no time point 2"):
        read(name, time=2)
    with pytest.raises(ValueError, match="time series of 2 frames"):
        gpuseg.felzenszwalb(io.read_image(name))
    command(f"felzenszwalb {name} -o all.npy")
    command(f"felzenszwalb {name} -o l.npy --time 1")
    assert np.load("l.npy").shape == expected.shape[1 : 3 if name == "c.zarr" else 4]
    assert_array_equal(np.load("all.npy")[1], np.load("l.npy"))
    frame = io.read_image(name)[1]
    spacing = (1, 1, 6) if name == "d.nii" else None
    assert_array_equal(np.load("l.npy"), gpuseg.felzenszwalb(frame, spacing=spacing))


def test_a_level_of_an_ome_zarr_has_its_groups_axes(tmp_path, read):
    ome_zarr(STACK, "cyx", "0.4")(tmp_path / "a.zarr")
    assert_array_equal(read(tmp_path / "a.zarr" / "half"), RGB[::2, ::2])


def test_a_channel_axis_counts_an_arrays_stored_axes(command):
    np.save("a.npy", SIX.transpose(2, 0, 1)[None, :, None])
    for options in ("--channel-axis 1", "--page 0 --channel-axis 0"):
        command(f"felzenszwalb a.npy -o l.npy {options}")
        assert_array_equal(np.load("l.npy"), gpuseg.felzenszwalb(SIX, channel_axis=-1))


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("missing", [0, 2])
def test_an_image_in_several_files_needs_them_all(tmp_path, read, compression, missing):
    parts = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    for z, plane in enumerate(STACK):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{z}"><Image ID="Image:0"><Pixels ID="Pixels:0" Type="uint8" '
            'DimensionOrder="XYCZT" SizeX="30" SizeY="24" SizeC="1" SizeZ="3" SizeT="1">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{parts}</Pixels></Image></OME>'
        )
        options = {"description": xml, "metadata": None, "compression": compression}
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", plane, **options)
    assert_array_equal(read(tmp_path / "0.ome.tif"), STACK)
    assert_array_equal(read(tmp_path / "0.ome.tif", page=2), STACK[2])
    (tmp_path / f"{missing}.ome.tif").unlink()
    with pytest.raises(ValueError, match="1 of its 3 planes are missing"):
        read(tmp_path / "1.ome.tif")


@pytest.mark.parametrize("more", ["", "--chunked-above 0"])
def test_nifti_keeps_its_spacing_and_affine(command, da, more):
    nibabel = gates.require_module("nibabel", "pip install nibabel")
    nifti(SIX)("brain.nii.gz")
    options = {"min_size": 1, "channel_axis": None}
    expected = gpuseg.felzenszwalb(SIX, spacing=(0.5, 0.5, 3), **options)
    assert not np.array_equal(expected, gpuseg.felzenszwalb(SIX, **options))
    command(f"felzenszwalb brain.nii.gz -o out --min-size 1 {more}")
    assert_array_equal(nibabel.load("out/brain.nii.gz").dataobj, expected)
    line = f"fcm brain.nii.gz -o out --n-clusters 2 --membership out --json {more}"
    record = json.loads(command(line))["files"][0]
    for role in ("output", "membership"):
        written = nibabel.load(record[role])
        assert_allclose(written.affine, AFFINE)
        assert written.header.get_zooms()[:3] == (0.5, 0.5, 3)
    assert record["output"] == str(Path("out/brain.nii.gz"))
    assert io.read_image(record["membership"]).shape == (*SIX.shape, 2)
    command(f"dpc brain.nii.gz -o l.tif --page 4 {more}")
    assert_array_equal(io.read_labels("l.tif"), gpuseg.density_peaks(SIX[..., 4]))
    with pytest.raises(SystemExit, match="not a NIfTI grid"):
        command("dpc brain.nii.gz -o l.nii --page 4")


def test_nifti_values_are_scaled_and_nan_is_masked(tmp_path, read):
    nibabel = gates.require_module("nibabel", "pip install nibabel")
    nibabel.Nifti1Image(SIX * 9.5 - 1000, AFFINE, dtype="i2").to_filename(tmp_path / "a.nii")
    assert_allclose(read(tmp_path / "a.nii"), nibabel.load(tmp_path / "a.nii").get_fdata())
    nifti(np.where(SIX > 200, np.nan, SIX))(tmp_path / "b.nii")
    assert_array_equal(read(tmp_path / "b.nii").mask, SIX > 200)
