"""Fixtures that time gpuseg beside a peer, or on a GPU, and report the figures."""

import os
from pathlib import Path

import pytest

from benchmarks import measuring
from gpuseg.backend import cuda, device

_figures = []


def pytest_addoption(parser):
    parser.addoption("--table", type=Path, help="append the figures to this Markdown file")


def pytest_terminal_summary(terminalreporter, config):
    if _figures:
        terminalreporter.write_line(measuring.table(_figures))
        if path := config.getoption("--table"):
            with path.open("a", encoding="utf-8") as file:
                print(measuring.table(_figures), file=file)


@pytest.fixture(autouse=True)
def _two_cpu_threads(monkeypatch):
    monkeypatch.setenv("GPUSEG_THREADS", os.environ.get("GPUSEG_THREADS", "2"))
    monkeypatch.setenv("GPUSEG_DEVICE", "cpu")


@pytest.fixture
def report():
    """Return a function that adds a figure to the closing table."""

    def add(name, value, target="", detail=""):
        _figures.append(measuring.Figure(name, float(value), target, detail))

    return add


@pytest.fixture
def race(benchmark, report):
    """Return a function that reports how many times faster `ours` is, and gives both results.

    Each side counts its best warm time. Their rounds alternate, so that both meet the same load.
    """

    def run(name, ours, peer, target="", rounds=3, peer_rounds=2):
        mine, peer_runs, own_seconds = ours(), [], []
        for _ in range(peer_rounds):
            peer_runs.append(measuring.timed(peer))
            own_seconds.append(measuring.best_time(ours, rounds))
        benchmark.pedantic(ours, rounds=rounds)
        own, other = min(own_seconds), min(seconds for seconds, _ in peer_runs)
        benchmark.extra_info["peer seconds"] = other
        report(f"{name}, times faster", other / own, target, f"{own:.3g} s against {other:.3g} s")
        return mine, peer_runs[0][1]

    return run


@pytest.fixture
def on_gpu(request, report, monkeypatch):
    """Return a function that times ``method(*arrays)`` with the arrays already on the GPU."""
    if problem := device.cuda_problem():
        pytest.skip(f"no GPU: {problem.reason}")
    monkeypatch.setenv("GPUSEG_DEVICE", "cuda")
    benchmark, cupy = request.getfixturevalue("benchmark"), cuda.import_cupy()

    def finished(function):
        result = function()
        cupy.cuda.Device().synchronize()
        return result

    def run(name, method, *arrays, target=""):
        resident = [cupy.asarray(array) for array in arrays]
        device.release_memory()
        result = benchmark.pedantic(
            finished, [lambda: method(*resident)], warmup_rounds=1, rounds=5
        )
        held = cupy.get_default_memory_pool().total_bytes()
        with_transfers = measuring.best_time(lambda: finished(lambda: method(*arrays)))
        detail = f"{with_transfers * 1000:.0f} ms from and to the host"
        report(f"{name}, ms on the GPU", benchmark.stats["min"] * 1000, target, detail)
        report(f"{name}, GB on the GPU", held / 1e9, "<= 8")
        return result

    return run
