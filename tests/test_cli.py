import importlib.metadata
import inspect
import json
import re
import sys
import threading
import warnings

import numpy as np
import pytest
import skimage.segmentation
import tifffile
import typer
from numpy.testing import assert_array_equal
from PIL import Image

import gpuseg
from datasets import photos
from gpuseg import cli
from gpuseg.cli import pipeline
from gpuseg.cli.paths import Job
from gpuseg.io.pictures import Picture
from tests.support import gates, processes

PHOTO = photos.crop(60, 70)


@pytest.fixture(autouse=True)
def _photo(command):
    Image.fromarray(PHOTO).save("photo.png")


def test_labels_and_overlay_from_a_real_process():
    line = "felzenszwalb photo.png -o [b]labels.tif --overlay seen.png --device cpu"
    printed = processes.run([sys.executable, "-m", "gpuseg", *line.split()], ".").stdout
    expected = skimage.segmentation.felzenszwalb(PHOTO, 300, 0.8, 20) + 1
    assert_array_equal(tifffile.imread("[b]labels.tif"), expected)
    assert printed == f"[b]labels.tif: {expected.max()} regions\n"
    drawn = (np.asarray(Image.open("seen.png")) != PHOTO).any(axis=-1)
    assert drawn.any()
    assert not (drawn & ~skimage.segmentation.find_boundaries(expected)).any()


def test_options_reach_the_function(command, device):
    mask = PHOTO[..., 0] > 60
    Image.fromarray(mask).convert("RGB").save("mask.png")
    command(
        "felzenszwalb photo.png -o l.npy --scale 50 --sigma 0.5 --min-size 5 --connectivity 4 "
        f"--color-space lab --mask mask.png --data-range 0 300 --start-label 0 --device {device}"
    )
    options = {"connectivity": 4, "color_space": "lab", "data_range": (0, 300), "start_label": 0}
    expected = gpuseg.felzenszwalb(PHOTO, 50, 0.5, 5, mask=mask, device="cpu", **options)
    assert_array_equal(np.load("l.npy"), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.jpg -o l.tif", "No such file.*missing.jpg"),
        ("photo.png -o ./photo.png", "already reads"),
        ("photo.png -o l.png --overlay l.png", "already reads or writes"),
        ("photo.png -o l.jpg", "must end in .tif"),
        ("photo.png -o nowhere/l.tif", "not a writable folder"),
        ("photo.png -o l.tif --scale -1", "scale must be at least 0"),
        ("photo.png -o l.tif --channel-axis x", "channel-axis"),
        ("photo.png -o l.tif --color-space rgb", "color_space must be one of"),
        ("photo.png -o l.tif --device tpu", "device must be"),
        ("photo.png -o l.png --channel-axis none", "a volume has no picture"),
        (". -o l.tif", "need a folder"),
        (". -o . --format png", "already reads"),
        (". -o photo.png/labels", "already reads"),
    ],
)
def test_a_problem_is_one_line_and_writes_nothing(command, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"^gpuseg: .*{message}.*$"):
        command(f"felzenszwalb {arguments}")
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
    assert_array_equal(Image.open("photo.png"), PHOTO)


FUNCTIONS = {
    "felzenszwalb": "felzenszwalb",
    "ncut": "normalized_cut",
    "dpc": "density_peaks",
    "fcm": "fuzzy_cmeans",
    "matte": "bayesian_matting",
}
ARRAYS = {"image", "trimap", "contours", "init"}
SHARED = {"mask", "channel_axis", "data_range", "start_label", "device"}


def options_of(name):
    return {each.name: each for each in typer.main.get_command(cli._app("")).commands[name].params}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_options_have_the_functions_names_defaults_and_help(name):
    function = getattr(gpuseg, FUNCTIONS[name])
    docscrape = gates.require_module("numpydoc.docscrape", "install the 'test' extra")
    documented = {
        key: " ".join(" ".join(entry.desc).replace("`", "").split())
        for entry in docscrape.NumpyDocString(inspect.getdoc(function))["Parameters"]
        for key in entry.name.split(", ")
    }
    options = options_of(name)
    for key, parameter in inspect.signature(function).parameters.items():
        if key in ARRAYS or key == "progress":
            continue
        option = options[key]
        assert option.opts == ["--" + key.replace("_", "-")]
        assert option.required == (parameter.default is parameter.empty)
        assert option.required or option.default == parameter.default
        if key not in SHARED:
            assert (
                re.split(" A picture takes the last| Give a .npy", option.help)[0]
                == documented[key]
            )


EVERY_COMMAND = "--format --page --channel-axis --data-range --device --chunked-above --scheduler"
EVERY_SEGMENTER = "--overlay --mean-color --mask --start-label"
# Command lines of version 0.1.0, each with the arguments that it stands for.
RELEASED = [
    (
        "felzenszwalb --scale 40 --sigma 0.4 --min-size 3 --connectivity 4 --color-space native",
        {"scale": 40, "sigma": 0.4, "min_size": 3, "connectivity": 4},
    ),
    ("ncut --detail 3 --working-size 1500", {"detail": 3, "working_size": 1500}),
    (
        "ncut --n-segments 3 --method kway --affinity rgb --rng 4",
        {"n_segments": 3, "method": "kway", "affinity": "rgb", "rng": 4},
    ),
    ("dpc --detail 3 --working-size 1500", {"detail": 3, "working_size": 1500}),
    ("dpc --n-clusters 4 --recipe paper", {"n_clusters": 4, "recipe": "paper"}),
    (
        "fcm --n-clusters 3 --m 1.5 --max-iter 2 --tol 0 --window 5 --spacing 2 1 1 --rng 4 "
        "--channel-axis none",
        {"n_clusters": 3, "m": 1.5, "max_iter": 2, "tol": 0, "window": 5, "spacing": (2, 1, 1)}
        | {"rng": 4, "channel_axis": None},
    ),
    ("fcm --n-clusters 3 --method fcm --membership u.npy", {"n_clusters": 3, "method": "fcm"}),
]


@pytest.mark.parametrize(("line", "arguments"), RELEASED)
def test_released_options_reach_the_function(command, line, arguments):
    name = line.split()[0]
    command(f"{line} photo.png --output l.npy")
    expected = getattr(gpuseg, FUNCTIONS[name])(PHOTO, **arguments)
    assert_array_equal(np.load("l.npy"), getattr(expected, "labels", expected))
    flags = {flag for option in options_of(name).values() for flag in option.opts}
    assert flags >= {"-o", "--json", *EVERY_COMMAND.split(), *EVERY_SEGMENTER.split()}


def test_the_bias_field_is_written(command):
    command("fcm photo.png -o l.npy --n-clusters 3 --bias --bias-field b.npy")
    assert_array_equal(np.load("b.npy"), gpuseg.fuzzy_cmeans(PHOTO, 3, bias=True).bias)


def test_released_options_reach_the_matte(command):
    trimap = np.digitize(np.indices((60, 70))[1], [20, 40]).astype(np.uint8)
    Image.fromarray(trimap).save("trimap.png")
    command("matte photo.png --trimap trimap.png -o o.png --alpha a.png --solver map --no-refine")
    expected = gpuseg.bayesian_matting(PHOTO, trimap, solver="map", refine=False).alpha
    assert_array_equal(Image.open("a.png"), np.rint(255 * expected))
    flags = {flag for option in options_of("matte").values() for flag in option.opts}
    own = "--json --mask --screen --width --background --refine"
    assert flags >= {*own.split(), *EVERY_COMMAND.split()}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dpc -o out --recipe paper --detail 2", "detail applies only with recipe 'improved'"),
        ("fcm -o out --n-clusters 2 --bias-field b.npy", "--bias-field applies only with --bias"),
        ("fcm -o out --n-clusters 2 --method fcm --window 5", "window applies only with method"),
        ("matte -o out --trimap absent.png --width 3", "--width applies only with --mask"),
        ("dpc -o l.tif --format png", "--format applies only to a folder"),
        ("dpc -o out --data-range 9 1", "data_range must have low below high"),
    ],
)
def test_an_option_that_cannot_apply_stops_the_command_before_any_file(tmp_path, line, message):
    done = processes.run([sys.executable, "-m", "gpuseg", *line.split(), "absent.png"], ".")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(f"gpuseg: {message}.*\n", done.stderr)
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]


def test_a_batch_goes_on_after_a_bad_file_and_keeps_names_apart(command, tmp_path):
    (tmp_path / "in").mkdir()
    names = ["a.png", "A.tif", "[red]b \x1b[2J 画像.PNG", "photo.png"]
    for turn, name in enumerate(names):
        Image.fromarray(np.roll(PHOTO, 9 * turn + 9, axis=0)).save(tmp_path / "in" / name)
    for name in ("bad.jpg", "notes.txt", ".hidden.png"):
        (tmp_path / "in" / name).write_text("text")
    line = "felzenszwalb in photo.png ./photo.png -o out --overlay out --mean-color means"
    done = processes.run([sys.executable, "-m", "gpuseg", *line.split(), "--json"], tmp_path)
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["failed"], len(summary["files"])) == (1, 1, 6)
    assert len(done.stderr.splitlines()) == 3  # What was left out, the bad file, and the count.
    assert len(list((tmp_path / "out").iterdir())) == 10
    for record in summary["files"]:
        if record["input"].endswith("bad.jpg"):
            assert "not a JPEG" in record["error"]
            continue
        image = gpuseg.io.read_image(record["input"])
        labels = gpuseg.felzenszwalb(image)
        assert record["regions"] == labels.max()
        assert_array_equal(tifffile.imread(record["output"]), labels)
        assert_array_equal(
            Image.open(record["mean_color"]), gpuseg.regions.mean_image(labels, image)
        )
    assert "[red]b \\x1b[2J 画像.npy: " in command(f"dpc 'in/{names[2]}' -o out --format npy")


@pytest.fixture
def stages(monkeypatch, tmp_path):
    """Return a function that runs a batch of five, calling ``hook(stage, number)`` in each."""
    monkeypatch.setenv("GPUSEG_THREADS", "2")
    jobs = [Job(tmp_path / str(number), {"output": number}) for number in range(5)]

    def run(hook):
        def read(path):
            hook("read", int(path.name))
            return Picture(PHOTO, -1)

        def work(job, picture):
            hook("work", number := job.outputs["output"])
            return lambda: hook("write", number) or ("done", {})

        return pipeline.run(jobs, read, work, is_quiet=False, overlaps=True)

    return run


def test_a_batch_reads_ahead_and_writes_behind_with_its_messages_in_order(stages, capsys):
    together = threading.Barrier(3, timeout=60)

    def hook(stage, number):
        warnings.warn("in every stage", stacklevel=1)
        print(stage, number)
        if (stage, number) in (("write", 0), ("work", 1), ("read", 2)):
            together.wait()
        if (stage, number) in (("write", 1), ("read", 3)):
            raise OSError("it failed")

    records = stages(hook)
    assert ["error" in record for record in records] == [False, True, False, True, False]
    shown = capsys.readouterr()
    assert shown.out == "0: done\n2: done\n4: done\n"
    expected = []
    for number, record in enumerate(records):
        expected += ["gpuseg: in every stage", f"read {number}"]
        expected += [f"work {number}", f"write {number}"] * (number != 3)
        expected += [f"gpuseg: {record['input']}: it failed"] * ("error" in record)
    assert shown.err.splitlines() == expected


@pytest.mark.parametrize(("largest", "most"), [(PHOTO.size, 3), (PHOTO.size - 1, 1)])
def test_a_batch_holds_few_files(stages, monkeypatch, largest, most):
    monkeypatch.setattr(pipeline, "_MAX_OVERLAPPED_VALUES", largest)
    changes = []
    stages(lambda stage, _: changes.append({"read": 1, "work": 0, "write": -1}[stage]))
    assert len(changes) == 15
    assert np.cumsum(changes).max() <= most


def test_an_interrupt_keeps_the_files_before_it(stages, capsys):
    interrupted = threading.Event()

    def hook(stage, number):
        if (stage, number) == ("write", 1):
            assert interrupted.wait(60)
        if (stage, number) == ("work", 2):
            interrupted.set()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stages(hook)
    assert capsys.readouterr().out == "0: done\n1: done\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress_with_names_as_text(tmp_path):
    gates.require_module("dask", "install the 'dask' extra")
    Image.fromarray(photos.photo("coffee")).save("[bold]x.png")
    shown = processes.on_terminal("dpc [bold]x.png photo.png -o out --chunked-above 5000", tmp_path)
    assert "[bold]x.png has 240,000 pixels: working in chunks" in shown
    assert re.search(r"\[bold\]x.png +\S*━", shown)
    assert re.search(r"chunks +\S*━", shown)


def test_masks_and_trimaps_are_matched_by_name(command, tmp_path):
    for folder in ("in", "known"):
        (tmp_path / folder).mkdir()
    trimaps = {n: np.digitize(np.indices((60, 70))[n], [20, 40]).astype(np.uint8) for n in (0, 1)}
    for name, trimap in trimaps.items():
        Image.fromarray(PHOTO).save(f"in/{name}.tif")
        Image.fromarray(trimap).save(f"known/{name}.png")
    command("matte in --trimap known -o out --alpha out")
    command("ncut in --mask known -o out")
    for name, trimap in trimaps.items():
        alpha = np.rint(255 * gpuseg.bayesian_matting(PHOTO, trimap).alpha)
        assert_array_equal(Image.open(f"out/{name}-alpha.png"), alpha)
        assert_array_equal(tifffile.imread(f"out/{name}.tif") > 0, trimap > 0)


def test_pages_are_a_volume(command):
    volume = np.ascontiguousarray(PHOTO.transpose(2, 0, 1))
    tifffile.imwrite("stack.tif", volume, photometric="minisblack")
    command("felzenszwalb stack.tif -o l.tif --spacing 4 1 1")
    expected = gpuseg.felzenszwalb(volume, channel_axis=None, spacing=(4, 1, 1))
    assert_array_equal(gpuseg.io.read_labels("l.tif"), expected)
    with pytest.raises(SystemExit, match=r"stack.tif: .*not a volume.*--page"):
        command("ncut stack.tif -o l.tif")
    command("ncut stack.tif -o l.tif --page 2")
    assert_array_equal(tifffile.imread("l.tif"), gpuseg.normalized_cut(volume[2]))


@pytest.mark.parametrize(
    "line",
    [
        "felzenszwalb in.tif -o {}.zarr --mask known.png --overlay {}.png --mean-color {}.tif",
        "ncut in.zarr -o {}.tif --method kway",
        "dpc in.tif -o {}.png",
        "fcm in.zarr -o {}.npy --n-clusters 3 --membership {}.tif",
        "matte in.tif --trimap known.png -o {}.tif --alpha {}.png",
        "matte in.tif --mask known.png -o {}.png --background photo.png",
    ],
)
def test_chunked_commands_write_the_same_files(command, tmp_path, monkeypatch, line):
    zarr = gates.require_module("zarr", "install the 'dask' extra")
    photo = photos.photo("chelsea")
    monkeypatch.setattr("gpuseg.io.lazy.MAX_CHUNK_SIDE", {2: 128})
    tifffile.imwrite("in.tif", photo, tile=(64, 64), compression="zlib")
    zarr.save_array("in.zarr", photo)
    known = np.array([0, 128, 255], np.uint8)[np.digitize(np.indices((300, 451))[1], [200, 240])]
    Image.fromarray(known).save("known.png")
    command(line.replace("{}", "whole"))
    command(line.replace("{}", "chunked") + " --chunked-above 1e5")
    for whole in tmp_path.glob("whole.*"):
        ours, theirs = map(gpuseg.io.read_image, (whole.with_stem("chunked"), whole))
        assert ours.shape == theirs.shape
        assert abs(ours - theirs.astype(float)).mean() < 1e-3


def test_demo_writes_a_picture_and_reports_device_and_time(command):
    printed = command("demo --device cpu")
    assert "device: cpu" in printed
    assert printed.count(" ms ") == 5
    assert_array_equal(
        np.asarray(Image.open("gpuseg-demo.png"))[:512, :512], photos.photo("astronaut")
    )


def test_info_names_the_gpu(command, emulated):
    assert "cuda: available\ndevice: cuda:0 (emulated)" in command("info")


def test_info_explains_a_broken_cupy(command, replace_cupy):
    def broken(name):
        raise ImportError("libcudart.so.13 is missing")

    replace_cupy(broken)
    printed = command("info")
    assert f"numpy: {np.__version__}" in printed
    assert "cuda: unavailable: CuPy does not work (ImportError: libcudart.so.13" in printed
    assert "device: cpu" in printed


def test_the_version(command):
    assert command("--version") == f"gpuseg {importlib.metadata.version('gpuseg')}\n"
