import errno
import json
import os

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from datasets import photos
from gpuseg import io
from gpuseg.io.writing import write_array
from tests.support import gates
from tests.support.files import gdal

GEO = {
    33550: ("d", (30.0, 30.0, 0.0)),
    33922: ("d", (0.0, 0.0, 0.0, 440720.0, 3751320.0, 0.0)),
    34735: ("H", (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32611)),
    34737: ("s", "WGS 84 / UTM zone 11N|"),
}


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
    monkeypatch.setattr("gpuseg.io.array_writers._PIXELS_AT_ONCE", 1000)
    array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    path = tmp_path / f"a{suffix}"
    for values in (array // 2, array):  # The second replaces the first.
        chunked = da.from_array(values, [max(side // 3, 1) for side in shape])
        write_array(path, chunked if is_chunked else values, has_bands=has_bands)
    assert_array_equal(io.read_image(path), array)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".zarr"])
def test_a_failing_chunk_keeps_the_previous_file(da, tmp_path, suffix):
    def fail_late(block):
        if block.any():
            raise KeyboardInterrupt
        return block

    path = tmp_path / f"a{suffix}"
    labels = np.repeat([[0], [1]], 600, axis=0)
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
        with gdal(f"{name}.tif") as file:
            assert file.crs.to_epsg() == 32611
            assert file.transform[:6] == (30, 0, 440720, 0, -30, 3751320)
    with pytest.warns(UserWarning, match="cannot keep the georeferencing"):
        io.write_labels("a.png", np.ones((48, 56), int), like="scene.tif")


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".zarr"])
@pytest.mark.parametrize("dtype", [bool, ">i4", "u8", "i1"])
@pytest.mark.parametrize("shape", [(40, 45), (7, 9, 1), (2, 3, 8, 9)])
def test_a_dask_write_equals_the_numpy_write(da, tmp_path, suffix, dtype, shape):
    labels = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    load = {".tif": tifffile.imread, ".npy": np.load}.get(suffix) or pytest.importorskip(
        "zarr"
    ).load
    for name, array in (("numpy", labels), ("dask", da.from_array(labels, 5))):
        io.write_labels(tmp_path / (name + suffix), array)
        assert_array_equal(load(tmp_path / (name + suffix)), labels)


@pytest.mark.parametrize("suffix", [".tif", ".npy", ".zarr", ".png"])
@pytest.mark.parametrize("change", [lambda a: a[1:], lambda a: a + 0.5, np.ma.masked_all_like])
def test_chunks_that_are_not_as_declared_fail(da, tmp_path, suffix, change):
    labels = da.ones((8, 8), dtype="i4", chunks=4).map_blocks(change, meta=np.empty((0, 0), "i4"))
    with pytest.raises(ValueError, match="chunk"):
        io.write_labels(tmp_path / f"a{suffix}", labels)
    assert not list(tmp_path.iterdir())


def test_workers_need_not_see_the_outputs_disk(da, tmp_path):
    distributed = gates.require_module("distributed", "")
    zarr = gates.require_module("zarr", "")

    def lose_writes():
        import zarr.storage

        async def lost(*_):
            pass

        zarr.storage.LocalStore.set = lost

    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**options) as client:
        client.run(lose_writes)
        io.write_labels(tmp_path / "a.zarr", da.full((64, 64), 5, dtype="i4", chunks=32))
    assert_array_equal(zarr.load(tmp_path / "a.zarr"), 5)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(
    ("name", "first", "dtype"),
    [
        ("a.tif", 1, "i4"),
        ("a.tif", 0, "u1"),
        ("a.tif", 0, "u8"),
        ("a.zarr", 0, "i4"),
        ("a.png", 1, "i4"),
    ],
)
def test_masked_labels_are_nodata(da, tmp_path, name, first, dtype, is_chunked):
    values = np.arange(first, first + 24, dtype=dtype).reshape(4, 6)
    labels = np.ma.masked_where(values % 5 == 2, values)
    io.write_labels(tmp_path / name, da.from_array(labels, 3) if is_chunked else labels)
    assert io.read_labels(tmp_path / name).tolist() == labels.tolist()
    io.write_labels(tmp_path / "copy.tif", io.read_image(tmp_path / name, chunked=is_chunked))
    with gdal(tmp_path / "copy.tif") as file:
        assert file.read(1, masked=True).tolist() == labels.tolist()
    io.write_labels(tmp_path / name, values - first)
    assert not np.ma.isMaskedArray(io.read_labels(tmp_path / name))


@pytest.mark.parametrize(("name", "start"), [("l.tif", 1), ("l.tif", 0), ("l.png", 1)])
def test_score_leaves_out_nodata(command, name, start):
    gray = photos.crop()[..., 1] / 255
    rows, columns = np.indices(gray.shape)
    np.save("a.npy", np.where(rows < 9, np.nan, gray))
    io.write_labels("t.tif", np.ma.masked_where(columns < 9, gray > 0.4))
    io.write_labels("whole.tif", gray > 0.4)
    io.write_labels("m.tif", (rows >= 9) & (columns >= 9))
    command(f"felzenszwalb a.npy -o {name} --start-label {start}")
    with Image.open(name) as written:
        np.save("l.npy", np.asarray(written))
    lines = f"{name} t.tif", "l.npy whole.tif --mask m.tif", "l.npy whole.tif"
    ours, masked, whole = (json.loads(command(f"score {line} --json")) for line in lines)
    assert all(ours[key] == masked[key] for key in ours if not key.startswith("object"))
    assert ours["covering"] != whole["covering"]


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1), (-0.2, 0.2), (0, np.nan), (0, 2)])
def test_a_picture_never_saturates_in_silence(da, tmp_path, low, high, is_chunked):
    picture = np.linspace(low, high, 600).reshape(20, 30)
    with pytest.raises(ValueError, match=r"saturate|NaN"):
        io.write_image(tmp_path / "a.tif", da.from_array(picture) if is_chunked else picture)
    assert not list(tmp_path.iterdir())


def test_overshoot_from_resampling_is_clipped(tmp_path):
    edges = Image.fromarray(np.pad(np.ones((9, 9), "f4"), 9))
    picture = np.asarray(edges.resize((150, 130), Image.Resampling.LANCZOS))
    assert picture.max() > 1.1
    io.write_image(tmp_path / "a.png", picture)
    assert_array_equal(Image.open(tmp_path / "a.png"), np.rint(picture.clip(0, 1) * 255))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_sixteen_bits_are_kept_where_they_fit(tmp_path, name):
    picture = photos.crop() * np.uint16(250) + 3
    io.write_image(tmp_path / name, picture)
    with gdal(tmp_path / name) as file:
        found = file.read().transpose(1, 2, 0)
    assert_array_equal(found, np.rint(picture / 257) if name == "a.webp" else picture)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("picture", [photos.crop(), photos.crop()[..., 0]], ids=["colour", "grey"])
def test_masked_pixels_are_transparent(da, tmp_path, name, picture, is_chunked):
    hole = np.atleast_3d(picture)[..., 0] < 100
    masked = np.ma.masked_invalid(np.where(hole.T, np.nan, picture.T / 255).T)
    io.write_image(tmp_path / name, da.from_array(masked) if is_chunked else masked)
    with Image.open(tmp_path / name) as file:
        assert_array_equal(np.asarray(file)[..., -1] == 0, hole)
    assert_array_equal(io.read_image(tmp_path / name)[~hole], picture[~hole])


@pytest.mark.parametrize("source", ["a.jpg", "a.tif"])
@pytest.mark.parametrize("output", ["b.png", "b.tif", "b.webp", "b.jpg --background white"])
def test_a_cut_out_keeps_the_color_profile(command, source, output):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(photos.crop()).save(source, icc_profile=profile)
    io.write_image("m.png", np.indices(photos.crop().shape[:2])[1] > 20)
    command(f"matte {source} --mask m.png -o {output} --alpha c.png")
    with Image.open(output.split()[0]) as cut_out, Image.open("c.png") as alpha:
        assert cut_out.info["icc_profile"] == profile
        assert "icc_profile" not in alpha.info


@pytest.mark.parametrize("more", ["", "--chunked-above 0"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_cut_out_keeps_sixteen_bits(da, command, suffix, more):
    photo = photos.crop() * np.uint16(256) + 77
    columns = np.indices(photo.shape[:2])[1]
    tifffile.imwrite("a.tif", photo)
    io.write_image("t.png", np.digitize(columns, [10, 20]) / 2)
    command(f"matte a.tif --trimap t.png -o b.{suffix} --alpha c.{suffix} {more}")
    with gdal(f"b.{suffix}") as file, gdal(f"c.{suffix}") as alpha:
        cut_out = file.read().transpose(1, 2, 0)
        assert abs(alpha.read(1) - cut_out[..., 3].astype(int)).max() <= 1
    assert_array_equal(cut_out[:, 20:], np.dstack([photo, np.full_like(columns, 65535)])[:, 20:])
    assert (cut_out[..., 3] % 257).any()
