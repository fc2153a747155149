"""Awkward input and awkward surroundings, for all five methods."""

import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuseg
from datasets import photos
from gpuseg.algorithms.fuzzy.variants import IMAGE_METHODS
from gpuseg.parameters.declaration import declaration_of
from tests.support import processes

DTYPES = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", ">f4", ">u2"]
SEGMENTERS = "felzenszwalb", "normalized_cut", "density_peaks", "fuzzy_cmeans"
METHODS = *SEGMENTERS, "bayesian_matting"
EXTREMES = {
    "felzenszwalb": {
        "scale": [0, 1e-30, 1, 300, 1e30],
        "sigma": [0, 1e-9, 0.8, 40],
        "min_size": [0, 1, 20, 10**12],
        "connectivity": [4, 8],
    },
    "normalized_cut": {
        "n_segments": [None, 1, 2, 10**6],
        "method": ["boundary", "kway", "recursive"],
        "affinity": ["contour", "lab", "intensity", "texture", "position"],
        "detail": [1e-6, 1, 1e6],
        "sigma": [None, 1e-6, 1e3],
        "radius": [1, 1.5, 4],
        "solver": ["multilevel", "lanczos"],
        "max_iter": [1, 3],
        "object_size": [None, None, 2, 9, 1e9],
        "working_size": [256, None],
    },
    "density_peaks": {
        "n_clusters": [None, 1, 2, 10**6],
        "detail": [1e-6, 1, 1e6],
        "recipe": ["improved", "paper"],
        "object_size": [None, None, 2, 9, 1e9],
        "working_size": [256, None],
    },
    "fuzzy_cmeans": {
        "n_clusters": [1, 2, 9],
        "method": IMAGE_METHODS,
        "m": [1.000001, 1.01, 2, 12],
        "max_iter": [0, 1, 5],
        "tol": [0, 1e-3, 1e9],
        "n_init": [1, 2],
        "global_weight": [0, 3, 1e6],
        "local_weight": [None, 0, 1e6],
        "exponent": [0.01, 2, 100],
        "window": [None, 1, 7],
    },
    "bayesian_matting": {"solver": ["posterior", "map"], "refine": [True, False]},
}
SEEDS = int(os.environ.get("GPUSEG_TEST_SEEDS", 40))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def awkward_image(rng, longest):
    """Return a read-only image of any shape, dtype, contrast and strides, and its channel axis."""
    shape = (
        *(pick(rng, [1, 2, 3, rng.integers(4, longest)]) for _ in range(2)),
        pick(rng, range(1, 7)),
    )
    if rng.random() < 0.4:
        shape = *rng.integers(longest // 2, longest, 2), shape[2]
    values = pick(rng, [rng.random(shape), np.ones(shape), rng.random(shape).cumsum(0) / shape[0]])
    values = pick(rng, [values, values.round(), values * (rng.random(shape) < 0.02)])
    dtype = np.dtype(pick(rng, DTYPES))
    if dtype.kind in "iu":
        values = values * pick(rng, [1, 100, np.iinfo(dtype).max // 2])
    if dtype.kind == "f":
        gain = pick(rng, [1, -255, np.finfo(dtype).max / 4, np.finfo(dtype).tiny * 1e3])
        values = values * float(gain)
    image = np.repeat(values.astype(dtype), 2, axis=1)[::-1, ::2]
    image.flags.writeable = False
    return (image, -1) if rng.random() < 0.5 else (image.transpose(2, 0, 1), 0)


def check_labels(labels, mask, is_consecutive=True):
    assert labels.dtype == np.int32
    assert_array_equal(labels > 0, mask)
    if is_consecutive:
        assert list(dict.fromkeys(labels[mask].tolist())) == list(range(1, labels.max() + 1))


@pytest.mark.parametrize("name", METHODS)
def test_awkward_input_gives_a_valid_result(device, name, request):
    is_emulated = "emulated" in request.node.name
    for seed in range(SEEDS // 4 if is_emulated else SEEDS):
        rng = np.random.default_rng([seed, is_emulated])
        image, axis = awkward_image(rng, 20 if is_emulated else 48)
        shape = image.shape[1:] if axis == 0 else image.shape[:2]
        mask = rng.random(shape) < pick(rng, [0, 0.1, 0.8, 1, 1])
        options = {key: pick(rng, values) for key, values in EXTREMES[name].items()}
        declared = declaration_of(getattr(gpuseg, name)).parameters
        options = {k: v for k, v in options.items() if not declared[k].why_unused(options)}
        print(seed, image.shape, image.dtype, mask.sum(), options)  # Shown if it fails.
        options |= {"channel_axis": axis, "device": device}
        if name == "bayesian_matting":
            check_matte(image, rng.integers(3, size=shape) * 127.5, options)
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the eigenvectors had not converged")
            count = options.get("n_segments") or options.get("n_clusters") or 0
            try:
                result = getattr(gpuseg, name)(image, mask=mask, **options)
            except ValueError as error:
                can_fail = count > mask.sum() or options.get("recipe") == "paper"
                if can_fail and "regions were asked for" in str(error):
                    continue
                raise
        if count and mask.any() and name != "fuzzy_cmeans":
            assert result.max() == count
        check_labels(getattr(result, "labels", result), mask, name != "fuzzy_cmeans")
        if name == "fuzzy_cmeans":
            assert np.isfinite(result.centers).all()
            assert abs(result.membership().sum(axis=axis) - mask).max() < 1e-4


def check_matte(image, trimap, options):
    if (trimap == 127.5).any() and not (trimap.min() == 0 and trimap.max() == 255):
        with pytest.raises(ValueError, match="paint some sure"):
            gpuseg.bayesian_matting(image, trimap, **options)
        return
    matte = gpuseg.bayesian_matting(image, trimap, **options)
    for layer in (matte.alpha, matte.foreground, matte.background):
        assert ((layer >= 0) & (layer <= 1)).all()
    assert_array_equal(matte.alpha[trimap != 127.5], trimap[trimap != 127.5] / 255)


def call(name, image, **options):
    trimap = np.broadcast_to(np.arange(image.shape[1]) * 3 // image.shape[1], image.shape[:2])
    more = {"fuzzy_cmeans": [2], "bayesian_matting": [trimap]}.get(name, [])
    return getattr(gpuseg, name)(image, *more, **options)


def test_a_thousand_calls_leave_nothing_behind():
    def run(rounds):
        for _ in range(rounds):
            for name in METHODS:
                call(name, picture, device="cpu")
        gc.collect()
        sys._clear_type_cache()  # It keeps up to 4,096 of the names of fields that Numba reads.
        return tracemalloc.get_traced_memory()[0], threading.active_count()

    picture = photos.crop(10, 12)
    run(2)
    tracemalloc.start()
    try:
        before, after = run(20), run(200)
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 40_000  # Under a tenth of one result for each call.
    assert after[1] <= before[1]


@pytest.mark.parametrize("name", METHODS)
def test_device_memory_is_given_back(emulated, name):
    before = emulated.live_bytes
    call(name, photos.crop(10, 12), device="cuda")
    gc.collect()
    assert emulated.live_bytes <= before < emulated.peak_bytes


@pytest.mark.parametrize("name", METHODS)
def test_an_image_that_cannot_fit_is_refused_before_allocating(device, name):
    image = np.broadcast_to(np.uint8(1), (20_000, 20_000, 10_000))
    with pytest.raises(MemoryError, match=r"400,000,000 pixels needs about \d+.\d GB.*Dask array"):
        call(name, image, channel_axis=-1, device=device)


@pytest.mark.parametrize("name", METHODS)
def test_an_image_past_the_index_range_is_refused(name):
    with pytest.raises(ValueError, match=r"2,500,000,000 pixels and the limit.*Dask array"):
        call(name, np.broadcast_to(np.uint8(1), (50_000, 50_000)), device="cpu")


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("name", "more"), [("SIGINT", "1e9"), ("SIGINT", "0"), ("SIGTERM", "0"), ("SIGHUP", "0")]
)
def test_a_signal_stops_an_endless_run_and_leaves_no_files(tmp_path, name, more):
    stop = signal.Signals[name]
    np.save(tmp_path / "b.npy", photos.photo("astronaut"))
    (tmp_path / "a.npy").write_text("Its error line shows that the batch has started.")
    line = (
        f"fcm a.npy b.npy -o out --n-clusters 9 --tol 0 --max-iter 999999999 --chunked-above {more}"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "gpuseg", *line.split()],
        cwd=tmp_path,
        env=processes.environment(DASK_TEMPORARY_DIRECTORY=str(tmp_path / "out")),
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL),
    ) as process:
        try:
            assert "a.npy" in process.stderr.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(4)
            process.send_signal(stop)
            assert "Traceback" not in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert not list((tmp_path / "out").iterdir())


def test_an_install_where_no_cache_can_be_written(tmp_path):
    shutil.copytree(
        processes.ROOT / "gpuseg", tmp_path / "gpuseg", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in tmp_path.rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # A file there stops even root.
    np.save(tmp_path / "in.npy", photos.crop())
    blocked = str(tmp_path / "in.npy" / "cache")
    settings = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    line = [sys.executable, "-m", "gpuseg", "felzenszwalb", "in.npy", "-o", "out.npy"]
    done = processes.run(line, tmp_path, PYTHONPATH=str(tmp_path), **settings)
    assert (done.returncode, done.stderr) == (0, "")
    assert_array_equal(np.load(tmp_path / "out.npy"), gpuseg.felzenszwalb(photos.crop()))
    assert not list(tmp_path.rglob("*.nbi"))


STUCK = """
import hashlib, pathlib, sys
from gpuseg import __main__, cli
from gpuseg.io.atomic import replacing_file

def stuck(**_):
    with replacing_file(pathlib.Path("a.tif")):
        print(flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # Minutes, in one call.

cli._app = lambda _: stuck
__main__.start()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_termination_ends_a_command_inside_a_librarys_call(tmp_path):
    options = {"cwd": tmp_path, "env": processes.environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", STUCK], **options) as process:
        process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)
        process.terminate()
        try:
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())
