"""Chunked work against in-memory work, and batches against loops."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import gpuseg
from benchmarks.measuring import best_time
from datasets.calls import modules_and_planes
from datasets.photos import mosaic
from gpuseg import io, metrics, regions

SEGMENTERS = {
    "felzenszwalb": gpuseg.felzenszwalb,
    "ncut": gpuseg.normalized_cut,
    "dpc": gpuseg.density_peaks,
    "ncut --object-size 30": lambda image: gpuseg.normalized_cut(image, object_size=30),
    "dpc --object-size 30": lambda image: gpuseg.density_peaks(image, object_size=30),
    "fcm --n-clusters 5": lambda image: gpuseg.fuzzy_cmeans(image, 5).labels,
}
_SIDE, _SMALL_SIDE = 20_000, 6000


def discs(side):
    """Return a trimap of discs, 2000 pixels apart, of which a tenth is unknown."""
    distance = np.hypot(*(np.indices((2000, 2000)) - 1000))
    one = np.select([distance < 600, distance < 700], [255, 128], 0).astype(np.uint8)
    return np.tile(one, (side // 2000,) * 2)


@pytest.fixture
def da():
    return pytest.importorskip("dask.array")


@pytest.mark.parametrize("name", SEGMENTERS)
def test_agreement(da, report, name):
    image, segment = mosaic(2000, 2000), SEGMENTERS[name]
    whole, chunked = segment(image), segment(da.from_array(image, 512)).compute()
    edges = [regions.boundaries(labels) for labels in (chunked, whole)]
    on_borders = [each[511::512].sum() + each[:, 511::512].sum() for each in edges]
    detail = f"{(whole != chunked).sum()} pixels differ"
    report(f"{name}, chunked, covering", metrics.covering(chunked, whole), ">= 0.95", detail)
    report(f"{name}, chunked, boundaries on borders", on_borders[0] / on_borders[1], "<= 1.1")


def test_agreement_where_edges_tie(da, report):
    image = mosaic(2000, 2000)
    both = (gpuseg.felzenszwalb(each, sigma=0) for each in (da.from_array(image, 512), image))
    report("felzenszwalb, sigma 0, chunked, covering", metrics.covering(*both), ">= 0.95")


@pytest.mark.parametrize(("side", "chunk"), [(2000, 512), (12_000, 1500)])  # Across the rings.
def test_matte_agreement(da, report, side, chunk):
    image, trimap = mosaic(side, side), discs(side)
    whole = gpuseg.bayesian_matting(image, trimap).alpha
    chunked = gpuseg.bayesian_matting(da.from_array(image, chunk, name=False), trimap).alpha
    gaps = abs(chunked.compute() - whole)[trimap == 128]
    name = f"matte, {side**2 / 1e6:g} MP, chunked, mean alpha difference where unknown"
    report(name, gaps.mean(), "<= 0.005", f"at most {gaps.max():.2g}")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    for side in (_SIDE, _SMALL_SIDE):
        tifffile.imwrite(folder / f"{side}.tif", mosaic(side, side), tile=(512, 512))
        tifffile.imwrite(folder / f"trimap{side}.tif", discs(side), tile=(512, 512))
    yield folder
    for path in folder.iterdir():
        path.unlink()


def _run(line, side, folder):
    """Return a command's nanoseconds for each pixel, and its process's peak gigabytes."""
    probe = (
        "import atexit, sys, gpuseg.cli;"
        "atexit.register(lambda: print(open('/proc/self/status').read()));"
        "gpuseg.cli.main()"
    )
    arguments = f"{line.format(side=side)} {side}.tif -o out.tif --json".split()
    settings = {"DASK_NUM_WORKERS": os.environ["GPUSEG_THREADS"], "PYTHONPATH": os.getcwd()}
    printed = subprocess.check_output(
        [sys.executable, "-c", probe, *arguments], cwd=folder, env=os.environ | settings, text=True
    )
    seconds = json.loads(printed.splitlines()[0])["files"][0]["seconds"]
    return seconds / side**2 * 1e9, int(printed.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("line", [*SEGMENTERS, "matte --trimap trimap{side}.tif"])
def test_400_megapixels_from_file_to_file(da, files, report, line):
    image, trimap, name = (
        mosaic(_SMALL_SIDE, _SMALL_SIDE),
        discs(_SMALL_SIDE),
        line.partition(" --trimap")[0],
    )
    method = SEGMENTERS.get(line, lambda image: gpuseg.bayesian_matting(image, trimap))
    call = best_time(lambda: method(image), 2) / _SMALL_SIDE**2 * 1e9
    (small, _), (large, peak) = (_run(line, side, files) for side in (_SMALL_SIDE, _SIDE))
    assert io.read_image(files / "out.tif", chunked=True).shape[:2] == (_SIDE, _SIDE)
    report(f"{name}, 400 MP file to file, peak GB", peak, "<= 4")
    for against, rate in (("the call", call), ("the command", small)):
        label = f"{name}, 400 MP file to file, time per pixel over {against} at 36 MP in memory"
        report(label, large / rate, "<= 2.5", f"{large:.0f} against {rate:.0f} ns")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("line", ["objects", "split --object-size 24", "watershed"])
def test_400_megapixels_of_objects(da, tmp_path, report, line):
    cells = np.hypot(*(np.indices((50, 50)) - 25)) < 12
    noise = 0 if "split" in line else np.random.default_rng(0).integers(20, 40, (2000, 2000))
    field = (150 * np.tile(cells, (40, 40)) + noise).astype(np.uint8)
    tifffile.imwrite(tmp_path / f"{_SIDE}.tif", np.tile(field, (10, 10)), tile=(512, 512))
    _, peak = _run(line, _SIDE, tmp_path)
    report(f"{line}, 400 MP file to file, peak GB", peak, "<= 4")
    if line != "watershed":
        assert io.read_image(tmp_path / "out.tif", chunked=True).max() == (_SIDE // 50) ** 2


def _batch_and_loop(index):
    torch = pytest.importorskip("torch")
    tiles = mosaic(2048, 2048).reshape(8, 256, 8, 256, 3).transpose(0, 2, 4, 1, 3)
    images = torch.from_numpy(tiles.reshape(64, 3, 256, 256))
    module, planes = modules_and_planes(images)[index]
    function, args = type(module)._method, [3] * (index == 3)

    def main_part(result):
        return getattr(result, "labels", getattr(result, "alpha", result))

    def loop():
        results = [
            function(image, *args, *own) for image, *own in zip(images, *planes, strict=True)
        ]
        if planes:  # The module stacks the layers too.
            torch.stack(
                [each for matte in results for each in (matte.foreground, matte.background)]
            )
        return torch.stack(list(map(main_part, results)))

    return type(module).__name__, lambda: main_part(module(images, *planes)), loop


@pytest.mark.parametrize("index", range(5))
def test_a_batch_against_the_loop(race, index):
    name, *both = _batch_and_loop(index)
    ours, theirs = race(f"{name}, 64 of 256x256, against the loop", *both, ">= 1", 2, 3)
    np.testing.assert_array_equal(ours, theirs)
