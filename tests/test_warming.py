"""Compiling ahead, and following a long call."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import gpuseg
from datasets import photos
from gpuseg import warming
from tests.support import gates, processes

LIST_COMPILED = """
import gpuseg, numpy as np
steps = []
picture = np.random.default_rng(0).integers(60_000, size=(90, 70), dtype=np.uint16)
gpuseg.felzenszwalb(picture, progress=lambda step, *_: steps.append(step))
print(sum(step.startswith("compiling") for step in steps))
"""


def test_a_warm_cache_leaves_nothing_to_compile(tmp_path, monkeypatch, command):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("GPUSEG_DEVICE", "cpu")
    command("warm-up felzenszwalb")
    assert processes.run([sys.executable, "-c", LIST_COMPILED], tmp_path).stdout.strip() == "0"
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cold"))
    assert int(processes.run([sys.executable, "-c", LIST_COMPILED], tmp_path).stdout) > 0


def test_every_name_can_be_warmed():
    warming.run(warming.NAMES, "cpu", ["uint8"])
    with pytest.raises(ValueError, match="names must be one of"):
        gpuseg.warm_up(["quickshift"])


@pytest.mark.parametrize(
    "name", ["felzenszwalb", "density_peaks", "normalized_cut", "fuzzy_cmeans"]
)
@pytest.mark.parametrize("is_chunked", [False, True])
def test_progress_is_reported_on_the_calling_thread(name, is_chunked):
    image, calls = photos.photo("astronaut"), []
    if is_chunked:
        image = gates.require_module("dask.array", "install the 'dask' extra").from_array(
            image, 300
        )
    more = [3] * (name == "fuzzy_cmeans")
    getattr(gpuseg, name)(
        image,
        *more,
        device="cpu",
        progress=lambda *each: calls.append((*each, threading.get_ident())),
    )
    steps, done, total, threads = zip(*calls, strict=True)
    assert set(threads) == {threading.get_ident()}
    assert np.less_equal(done, total).all()
    assert max(done) > 0
    assert ("chunks" in steps) == is_chunked


def test_an_exception_from_the_callback_ends_the_call():
    def cancel(*_):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        gpuseg.felzenszwalb(photos.photo("astronaut"), device="cpu", progress=cancel)
    with pytest.raises(TypeError, match="progress must be a function"):
        gpuseg.felzenszwalb(np.eye(3), progress=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_no_compiling_process_outlives_the_command(tmp_path, name):
    def compilers():
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if os.fsencode(tmp_path) in path.read_bytes() and path.parent.name != str(
                    command.pid
                ):
                    yield path

    settings = processes.environment(NUMBA_CACHE_DIR=str(tmp_path), GPUSEG_DEVICE="cpu")
    line = [sys.executable, "-m", "gpuseg", "warm-up", "density_peaks"]
    with subprocess.Popen(line, env=settings) as command:
        while not any(compilers()):
            assert command.poll() is None
            time.sleep(0.05)
        command.send_signal(signal.Signals[name])
    while any(compilers()):
        time.sleep(0.05)
    assert len(list(tmp_path.rglob("*.nbi"))) < 10  # A whole run leaves over thirty.
