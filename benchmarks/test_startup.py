import os
import subprocess
import sys

from PIL import Image

from benchmarks.measuring import best_time
from tests.support.photos import mosaic


def python(*args, **settings):
    return lambda: subprocess.run(
        [sys.executable, *args], env=os.environ | settings, check=True, capture_output=True
    )


def test_import(race):
    peer = python("-c", "from skimage.segmentation import felzenszwalb")
    race("import gpuseg, against scikit-image", python("-c", "import gpuseg"), peer, ">= 1")


def test_whole_process(report, tmp_path):
    Image.fromarray(mosaic(321, 481)).save(tmp_path / "photo.jpg")
    line = "-m", "gpuseg", "felzenszwalb", tmp_path / "photo.jpg", "-o", tmp_path / "labels.tif"
    run = python(*line, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    report("Felzenszwalb, 0.15 MP, first process, s", best_time(run, rounds=1), "<= 15")
    report("Felzenszwalb, 0.15 MP, later processes, s", best_time(run), "<= 2")
