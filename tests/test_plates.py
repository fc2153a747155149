"""A plate or a time-lapse in one command: labels that keep their axes, and one table."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from skimage.measure import regionprops

import gpuseg
from gpuseg import io, regions
from gpuseg.io import metadata
from tests.support import gates

CENTRES = [(14, 14), (16, 44), (44, 20), (46, 70), (2, 68)]  # The last is cut by the edge.


def well(count, seed=0):
    y, x = np.ogrid[:60, :84]
    picture = np.random.default_rng(seed).normal(300, 5, (60, 84))
    for row, column in CENTRES[:count]:
        picture += 2000 * (np.hypot(y - row, x - column) < 7)
    return picture.astype(np.uint16)


FILM = np.stack([well(count, count) for count in (2, 3, 5, 4)])


def save_ome(path, array, axes, side=0.5, unit="µm", names=None, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for axis in "XY":
        more |= {f"PhysicalSize{axis}": side, f"PhysicalSize{axis}Unit": unit}
    more |= {"Channel": {"Name": names}} if names else {}
    tifffile.imwrite(
        path, array, photometric="minisblack", ome=True, metadata={"axes": axes} | more
    )


def save_imagej(path, array, axes, **more):
    fields = {"axes": axes, "unit": "um"} | more
    tifffile.imwrite(path, array, imagej=True, resolution=(2, 2), metadata=fields)


def rows_in(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, strict=True))


def column(rows, name, file=""):
    return [float(row[name]) for row in rows if row.get("file", "").endswith(file)]


def test_a_plate_as_they_come(command, monkeypatch):
    monkeypatch.setattr("gpuseg.io.tables._ROWS_AT_ONCE", 2)
    stain = np.random.default_rng(1).integers(0, 900, (60, 84), np.uint16)
    save_ome("plate/A/1/f.tif", np.stack([well(5), stain]), "CYX", names=["DAPI", "GFP"])
    save_ome("plate/A/2/f.tif", np.stack([stain, well(3)]), "CYX", 500, "nm", ["GFP", "DAPI"])
    save_ome("plate/B/1/f.tif", np.full((60, 84), 300, np.uint16), "YX", names=["DAPI"])
    Path("plate/B/cut.tif").write_bytes(Path("plate/A/1/f.tif").read_bytes()[:5000])
    line = "objects plate -o plate/labels --table all.csv --channel dapi"
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"cut.tif.*truncated(.|\n)*1 of 4 files failed"):
            command(line)
        rows = rows_in("all.csv")
        assert [row["file"] for row in rows] == ["plate/A/1/f.tif"] * 5 + ["plate/A/2/f.tif"] * 3
    assert not tifffile.imread("plate/labels/B/1/f.tif").any()
    for name, unit, pixel in ("1/f.tif", "um2", 0.25), ("2/f.tif", "nm2", 250_000):
        labels = tifffile.imread(f"plate/labels/A/{name}")
        found = regionprops(labels, stain)
        assert_allclose(column(rows, "mean_GFP", name), [each.intensity_mean for each in found])
        assert column(rows, "total_GFP", name) == [each.image_intensity.sum() for each in found]
        assert column(rows, f"area_{unit}", name) == [each.area * pixel for each in found]
        assert min(column(rows, "mean_DAPI", name)) > 1500
    assert [row["area_nm2"] for row in rows[:5]] == [""] * 5
    assert [row["touches_border"] for row in rows].count("1") == 1

    Path("plate/B/cut.tif").unlink()
    printed = command("objects plate -o again --table all.csv --channel DAPI --unit um")
    assert printed.splitlines()[::3] == ["again/A/1/f.tif: 5 objects", "all.csv: 8 rows"]
    rows = rows_in("all.csv")
    assert_allclose(column(rows, "area_um2"), np.multiply(column(rows, "area"), 0.25))
    command("measure again --image plate -o tables")
    assert column(rows_in("tables/A/2/f.csv"), "mean_0") == column(rows, "mean_GFP", "2/f.tif")
    with pytest.raises(SystemExit, match="no channel RFP; choose among 0 DAPI, 1 GFP"):
        command("objects plate/A/1/f.tif -o l.tif --channel RFP")


def test_the_background_is_data_and_objects_are_outlined_on_it(command):
    tifffile.imwrite("a.tif", well(3))
    command("objects a.tif -o l.tif --overlay seen.png")
    labels = io.read_labels("l.tif")
    assert not np.ma.is_masked(labels)
    is_drawn = (io.read_image("seen.png") == (255, 255, 0)).all(axis=-1)
    assert is_drawn.sum() > 60
    assert_array_equal(is_drawn, regions.boundaries(labels, start_label=0))


def test_a_file_for_each_channel(command):
    Path("plate").mkdir()
    stains = np.random.default_rng(0).integers(0, 900, (2, 60, 84), np.uint16)
    for name, picture in {
        "D01_D": well(3),
        "D01_F": stains[0],
        "F01_D247376DD-6ADD-442D-AE47-F54A05F3EA94": well(4),
        "F01_F10E01AFB-34C4-416E-A9D3-51B90AB53728": stains[1],
        "G01_D": well(2),
        "H01_F": well(2),
    }.items():
        tifffile.imwrite(f"plate/{name}.tif", picture)
    missing = r"G01_D.*channel F, and has 0\n.*H01_F.*channel D, and has 0\n.*2 of 4 files failed"
    with pytest.raises(SystemExit, match=missing):
        command("objects plate -o out --table all.csv --channel-files D,F")
    rows = rows_in("all.csv")
    assert len(rows) == 7
    assert min(column(rows, "mean_D")) > 1500
    for path, stain in zip(sorted(Path("out").iterdir()), stains, strict=True):
        found = regionprops(tifffile.imread(path), stain)
        assert column(rows, "total_F", path.name) == [each.image_intensity.sum() for each in found]


@pytest.mark.parametrize(
    ("name", "film", "options"),
    [
        ("a.tif", FILM, ""),
        ("a.tif", FILM, "--chunked-above 6000"),
        ("a.npy", FILM, ""),
        ("a.npy", FILM[None], "--channel-axis 0"),
    ],
)
def test_a_stack_that_does_not_name_its_time(command, name, film, options):
    tifffile.imwrite("a.tif", film, photometric="minisblack")
    np.save("a.npy", film)
    command(f"objects {name} -o l.tif --frames --table t.csv {options}")
    assert_array_equal(tifffile.imread("l.tif"), [gpuseg.objects(frame) for frame in FILM])
    assert np.bincount(np.int64(column(rows_in("t.csv"), "frame"))).tolist() == [2, 3, 5, 4]
    assert metadata.timing_of("l.tif") == (4, None)


def test_released_commands_leave_subfolders_out(command):
    for name in "in/a.tif", "in/masks/b.tif":
        save_ome(name, well(2), "YX")
    assert len(command("felzenszwalb in -o out").splitlines()) == 1
    assert len(command("felzenszwalb in -o out --recursive").splitlines()) == 2
    assert len(command("objects in -o out --no-recursive").splitlines()) == 1


def test_values_are_as_stored_and_volumes_have_their_own_columns(command):
    stored = (well(3) // 10).astype(np.uint8)
    tifffile.imwrite("=inverted.tif", stored, photometric="miniswhite")
    save_imagej("stack.tif", np.stack([well(2)] * 3), "ZYX", spacing=2)
    command("felzenszwalb ./=inverted.tif stack.tif -o out --table all.csv")
    rows = rows_in("all.csv")
    assert rows[0]["file"] == "./=inverted.tif"
    assert sum(column(rows, "total", "inverted.tif")) == stored.sum()
    assert sum(column(rows, "area_um3_3d", "stack.tif")) == 3 * 60 * 84 * 0.5
    assert rows[0]["area_3d"] == rows[-1]["area"] == rows[-1]["centroid_0"] == ""


def test_an_interrupt_leaves_the_last_table(command, monkeypatch):
    save_ome("in/a.tif", FILM, "TYX")
    Path("all.csv").write_text("earlier")
    measure, calls = regions.measure, iter(range(2))

    def interrupted(*arguments, **options):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return measure(*arguments, **options)

    monkeypatch.setattr(regions, "measure", interrupted)
    with pytest.raises(SystemExit):
        command("felzenszwalb in -o out --table all.csv")
    assert Path("all.csv").read_text() == "earlier"
    assert sorted(map(str, Path().rglob("*"))) == ["all.csv", "in", "in/a.tif", "out"]


@pytest.mark.filterwarnings("ignore:.*cannot keep")
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("suffix", ["tif", "ome.tif", "ome.zarr", "zarr", "nii.gz"])
def test_labels_are_a_series_like_the_input(command, suffix, depth):
    if "zarr" in suffix:
        gates.require_module("zarr", "install the 'dask' extra")
    film = np.stack([FILM, FILM // 2], 1)[:, None].repeat(depth, 1)
    names = ["nuclei", "actin"] * (4 * depth)
    save_imagej("a.tif", film, "TZCYX", finterval=1.5, tunit="min", spacing=2, Labels=names)
    assert "regions in 4 frames" in command(f"felzenszwalb a.tif -o l.{suffix} --table all.csv")
    spacing = (2, 0.5, 0.5) if depth > 1 else None
    expected = [gpuseg.felzenszwalb(frame, spacing=spacing) for frame in io.read_image("a.tif")]
    assert_array_equal(io.read_labels(f"l.{suffix}"), expected)
    rows = rows_in("all.csv")
    assert sorted(set(column(rows, "time_s"))) == [0, 90, 180, 270]
    assert sum(column(rows, "total_actin")) == film[:, :, 1].sum()
    assert metadata.timing_of(f"l.{suffix}") == (4, None if suffix == "zarr" else 90)
    if suffix != "zarr":
        assert metadata.place_of(f"l.{suffix}").sides == [2, 0.5, 0.5][depth == 1 :]
    command(f"measure l.{suffix} --image a.tif -o again.csv")
    for ours, theirs in ("frame", "frame"), ("mean_1", "mean_actin"), ("area", "area"):
        assert column(rows_in("again.csv"), ours) == column(rows, theirs)


def test_other_readers_see_the_series(command):
    nibabel = gates.require_module("nibabel", "pip install nibabel")
    scans = np.stack([FILM, FILM[::-1]], -1).transpose(1, 2, 3, 0)
    source = nibabel.Nifti1Image(scans, np.diag([-2, 2, 3, 1]))
    source.header.set_zooms((2, 2, 3, 800))
    source.header.set_xyzt_units("mm", "msec")
    source.to_filename("a.nii.gz")
    command("fcm a.nii.gz --n-clusters 2 --method fcm -o l.nii.gz --membership m.nii")
    labels, memberships = nibabel.load("l.nii.gz"), nibabel.load("m.nii").get_fdata()
    assert_array_equal(labels.dataobj, (scans > 1000) + 1)
    assert_array_equal(memberships.argmax(-1), scans > 1000)
    assert_array_equal(labels.affine, source.affine)
    assert_allclose(labels.header.get_zooms(), (2, 2, 3, 0.8))

    tifffile.imwrite("plain.tif", FILM, imagej=True, metadata={"axes": "TYX"})
    record = json.loads(command("objects plain.tif -o out --overlay out --json"))["files"][0]
    assert [frame["objects"] for frame in record["frames"]] == [2, 3, 5, 4]
    io.write_labels("again.tif", io.read_labels("out/plain.tif"), like="plain.tif")
    for name, axes in (
        ("out/plain.tif", "TYX"),
        ("out/plain-overlay.tif", "TYXS"),
        ("again.tif", "TYX"),
    ):
        with tifffile.TiffFile(name) as file:
            assert (file.series[0].axes, file.series[0].shape[:3]) == (axes, FILM.shape)
    with pytest.raises(SystemExit, match=r"l\.png cannot hold a time series"):
        command("objects plain.tif -o l.png")


@pytest.mark.parametrize("chunks", ["", "--chunked-above 0"])
def test_files_beside_a_series_are_still_or_follow_it(command, chunks):
    if chunks:
        gates.require_module("dask.array", "install the 'dask' extra")
    save_ome("a.tif", FILM, "TYX")
    is_bright = FILM > 1000
    Image.fromarray(is_bright[0]).save("still.png")
    save_ome("moving.tif", is_bright.astype(np.uint8), "TYX")
    save_ome("short.tif", is_bright[:2].astype(np.uint8), "TYX")
    np.save("unnamed.npy", is_bright.astype(np.uint8))
    for name, masks in (
        ("still.png", is_bright[[0] * 4]),
        ("moving.tif", is_bright),
        ("unnamed.npy", is_bright),
    ):
        command(f"felzenszwalb a.tif -o l.tif --mask {name} {chunks}")
        assert_array_equal(tifffile.imread("l.tif") > 0, masks)
        command(f"measure {name} --image a.tif -o t.csv {chunks}")
        assert column(rows_in("t.csv"), "total") == (FILM * masks).sum((1, 2)).tolist()
    with pytest.raises(SystemExit, match="has 2 frames, and needs 4"):
        command("felzenszwalb a.tif -o l.tif --mask short.tif")
    assert "14 regions in 4 frames" in command("split moving.tif --object-size 14 -o l.tif")


def test_memory_does_not_grow_with_the_frames(command, monkeypatch):
    monkeypatch.setattr("gpuseg.cli.frames._BLOCK_BYTES", 50_000)
    peaks = []
    for repeats in 1, 1, 25:
        save_ome("a.tif", np.tile(FILM, (repeats, 1, 1)), "TYX")
        tracemalloc.start()
        command("felzenszwalb a.tif -o l.npy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert_array_equal(np.load("l.npy")[-1], gpuseg.felzenszwalb(FILM[-1]))
    assert peaks[2] - peaks[1] < 25 * FILM.nbytes / 2


def test_an_ome_zarr_plate(command):
    zarr = gates.require_module("zarr", "install the 'dask' extra")
    plate = zarr.create_group("p.zarr", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/3"}]}
    axes = [{"name": "t", "type": "time", "unit": "minute"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [2, 1, 3, 3]}]}
    for name in "A/1", "B/3":
        plate.create_group(name).attrs["well"] = {"images": [{"path": "0"}]}
        image = plate.create_group(f"{name}/0")
        image.attrs["multiscales"] = [{"axes": axes, "datasets": [level]}]
        image.attrs["omero"] = {"channels": [{"label": "H2B"}]}
        image.create_array("0", shape=(4, 1, 60, 84), dtype="u2")[:] = FILM[:, None]
    assert "out/B/3/0.tif: 14 objects in 4 frames" in command("objects p.zarr -o out --table t.csv")
    last = rows_in("t.csv")[-1]
    assert (last["file"], last["time_s"]) == ("p.zarr/B/3/0", "360.0")
    assert float(last["area_um2"]) == 9 * float(last["area"])
    assert float(last["mean_H2B"]) > 1500


def test_a_data_array_goes_frame_by_frame(tmp_path):
    xarray = gates.require_module("xarray", "pip install xarray")
    times = np.datetime64("2020-01-01") + np.arange(4) * np.timedelta64(5, "m")
    film = xarray.DataArray(FILM, {"time": times}, ("time", "y", "x")).transpose("y", "time", "x")
    labels = gpuseg.objects(film, mask=film > 0)
    assert labels.dims == film.dims
    assert_array_equal(labels.time, times)
    assert_array_equal(labels.transpose("time", ...), [gpuseg.objects(frame) for frame in FILM])
    assert regions.split(labels > 0, 14).max(("y", "x")).values.tolist() == [2, 3, 5, 4]
    with pytest.raises(ValueError, match="select one frame"):
        regions.measure(labels)
    io.write_labels(tmp_path / "l.tif", labels)
    assert metadata.timing_of(tmp_path / "l.tif") == (4, 300)
    assert io.read_labels(tmp_path / "l.tif").shape == FILM.shape


def test_a_volume_brings_its_spacing(command):
    xarray = gates.require_module("xarray", "pip install xarray")
    z, y, x = np.ogrid[:24:2.0, :30:0.5, :30:0.5]
    balls = [(z - 12) ** 2 + (y - 15) ** 2 + (x - at) ** 2 < 25 for at in (10, 19.5)]
    stack = np.where(balls[0] | balls[1], 900, 100).astype(np.uint16)
    expected = gpuseg.objects(stack, spacing=(2, 0.5, 0.5), channel_axis=None)
    save_imagej("a.tif", stack, "ZYX", spacing=2)
    command("objects a.tif -o l.tif")
    assert_array_equal(tifffile.imread("l.tif"), expected)
    coords = {n: (n, at.ravel(), {"units": "um"}) for n, at in zip("zyx", (z, y, x), strict=True)}
    assert_array_equal(gpuseg.objects(xarray.DataArray(stack, coords, tuple("zyx"))), expected)


@pytest.mark.parametrize("shape", [(30, 40), (6, 9, 8)])
def test_totals_and_borders(device, shape):
    rng = np.random.default_rng(0)
    labels, image = rng.integers(0, 300, shape), rng.integers(0, 60000, (*shape, 2), np.uint16)
    table = regions.measure(labels, image, spacing=[1] * len(shape), device=device)
    assert_array_equal(table.total, [image[labels == each].sum(0) for each in table.label])
    frame = np.ones(shape, bool)
    frame[(slice(1, -1),) * len(shape)] = False
    assert_array_equal(table.touches_border, np.isin(table.label, labels[frame]))
    assert list(table.to_dict())[-3:] == ["total_0", "total_1", "touches_border"]
