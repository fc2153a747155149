"""Run the real-GPU tests, then the GPU benchmarks: ``python -m benchmarks.gpu_check [FOLDER]``.

It works from a checkout, with no install and no network, and writes ``FOLDER/report.md``.
"""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from gpuseg.backend import device

_TEST_SECONDS, _BENCHMARK_SECONDS = 330, 250


def run_pytest(arguments, seconds, log):
    """Return whether pytest passed in time, and its closing line."""
    with log.open("w") as file:
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *map(str, arguments)]
        try:
            done = subprocess.run(command, stdout=file, stderr=file, timeout=seconds)
        except subprocess.TimeoutExpired:
            return False, f"stopped after {seconds} s"
    return done.returncode == 0, log.read_text().splitlines()[-1]


def main(folder="gpu-report"):
    if problem := device.cuda_problem():
        sys.exit(f"no GPU to check: {problem.reason}")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    report = folder / "report.md"
    workers = ["-n", 6] if find_spec("xdist") else []
    tested, summary = run_pytest(["tests", *workers], _TEST_SECONDS, folder / "tests.log")
    report.write_text(f"# {device.describe(device.choose_gpu('cuda'))}\n\nTests: {summary}\n\n")
    arguments = ["benchmarks", f"--table={report}"]
    timed, summary = run_pytest(arguments, _BENCHMARK_SECONDS, folder / "benchmarks.log")
    report.write_text(f"{report.read_text()}\nBenchmarks: {summary}\n")
    print(report.read_text())
    sys.exit(0 if tested and timed else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
