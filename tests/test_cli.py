import subprocess
import sys

import numpy as np
import pytest
import skimage.segmentation
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

import gpuseg
from tests.support import photos

PHOTO = photos.crop(60, 70)


@pytest.fixture(autouse=True)
def _photo(command):
    Image.fromarray(PHOTO).save("photo.png")


def test_labels_and_overlay_from_a_real_process():
    arguments = [
        "felzenszwalb",
        "photo.png",
        "-o",
        "[b]labels.tif",
        "--overlay",
        "seen.png",
        "--device",
        "cpu",
    ]
    printed = subprocess.check_output([sys.executable, "-m", "gpuseg", *arguments], text=True)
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
    ],
)
def test_a_problem_is_one_line_and_writes_nothing(command, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"^gpuseg: .*{message}.*$"):
        command(f"felzenszwalb {arguments}")
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
    assert_array_equal(Image.open("photo.png"), PHOTO)


def test_demo_writes_a_picture_and_reports_device_and_time(command):
    printed = command("demo --device cpu")
    assert "device: cpu" in printed
    assert " ms " in printed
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
