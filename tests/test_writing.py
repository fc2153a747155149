import errno
import os

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from gpuseg import io
from gpuseg.io.writing import write_array
from tests.support import gates, photos

GEO = {
    33550: ("d", (30.0, 30.0, 0.0)),
    33922: ("d", (0.0, 0.0, 0.0, 440720.0, 3751320.0, 0.0)),
    34735: ("H", (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32611)),
    34737: ("s", "WGS 84 / UTM zone 11N|"),
}


@pytest.fixture
def da():
    return gates.require_module("dask.array", "install the 'dask' extra")


@pytest.mark.parametrize(("name", "top"), [("a.tif", 2**31), ("a.NPY", 2**31), ("a.png", 2**16)])
def test_labels_are_written_exactly(tmp_path, name, top):
    labels = (top - 1 - np.arange(12).reshape(4, 3)).astype(np.int32)
    io.write_labels(tmp_path / name, labels)
    assert_array_equal(io.read_image(tmp_path / name), labels)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("label", [-1, 65536])
def test_labels_that_png_cannot_hold_are_refused(tmp_path, label):
    with pytest.raises(ValueError, match="use TIFF"):
        io.write_labels(tmp_path / "a.png", np.array([[1, label]]))


def test_an_interrupted_write_keeps_the_previous_file(tmp_path, monkeypatch):
    def interrupted(file, *args, **kwargs):
        file.write(b"half")
        raise KeyboardInterrupt

    (tmp_path / "a.tif").write_bytes(b"previous")
    monkeypatch.setattr(tifffile, "imwrite", interrupted)
    with pytest.raises(KeyboardInterrupt):
        io.write_labels(tmp_path / "a.tif", np.ones((2, 2), int))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".zarr"])
@pytest.mark.parametrize(
    ("shape", "has_bands"),
    [((1100, 700), False), ((3, 600, 4), False), ((600, 30, 5), True), ((4, 9, 520, 2), True)],
)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_arrays_come_back_whole(da, tmp_path, monkeypatch, suffix, shape, has_bands, is_chunked):
    monkeypatch.setattr("gpuseg.io.streams._PIXELS_AT_ONCE", 1000)
    array, path = np.arange(np.prod(shape), dtype=np.int32).reshape(shape), tmp_path / f"a{suffix}"
    for values in (array // 2, array):  # The second replaces the first.
        chunked = da.from_array(values, [max(side // 3, 1) for side in shape])
        write_array(path, chunked if is_chunked else values, has_bands)
    assert_array_equal(io.read_image(path), array)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".zarr"])
def test_a_failing_chunk_keeps_the_previous_file(da, tmp_path, suffix):
    def fail_late(block):
        if block.any():
            raise KeyboardInterrupt
        return block

    path, labels = tmp_path / f"a{suffix}", np.repeat([[0], [1]], 600, axis=0)
    io.write_labels(path, labels + 5)
    with pytest.raises(KeyboardInterrupt):
        io.write_labels(path, da.from_array(labels, 600).map_blocks(fail_late, meta=labels))
    assert_array_equal(io.read_labels(path), labels + 5)
    assert list(tmp_path.iterdir()) == [path]


def test_a_full_disk_is_named_and_keeps_the_previous_file(tmp_path, monkeypatch):
    def full(handle):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a.png").write_bytes(b"previous")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*a\.png: No space"):
        io.write_image(tmp_path / "a.png", photos.crop())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]


def test_only_a_zarr_array_is_replaced_by_one(da, tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr" / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a Zarr array"):
        io.write_labels(tmp_path / "a.zarr", np.ones((2, 2), int))
    assert (tmp_path / "a.zarr" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("more", ["", "--chunked-above 0"])
def test_georeferencing_reaches_every_tiff(da, command, more):
    tags = [(code, kind, len(value), value, True) for code, (kind, value) in GEO.items()]
    tifffile.imwrite("scene.tif", photos.crop(), extratags=tags)
    command(f"fcm scene.tif --n-clusters 2 -o a.tif --overlay b.tif --membership c.tif {more}")
    for name in "abc":
        with tifffile.TiffFile(f"{name}.tif") as file:
            assert file.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32611
            assert all(file.pages.first.tags[code].value == GEO[code][1] for code in GEO)
    with pytest.warns(UserWarning, match="cannot keep the georeferencing"):
        io.write_labels("a.png", np.ones((2, 2), int), like="scene.tif")
