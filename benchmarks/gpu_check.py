"""Check and time gpuseg on a real GPU: ``python -m benchmarks.gpu_check [PART ...]``.

It works from a checkout, with no install and no network. Each part runs in a process of its own
and appends to ``report.md`` line by line, so a run that is cut short keeps what it measured.
"""

import argparse
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from gpuseg.backend import device
from gpuseg.backend.cores import thread_count


def _timing(name):
    return [sys.executable, "-u", "-m", "benchmarks.gpu_parts", name]


def _pytest(*arguments):
    return [sys.executable, "-u", "-m", "pytest", "-q", "--tb=short", "-m", "gpu", *arguments]


_WORKERS = ["-n", str(min(thread_count(), 14))] if find_spec("xdist") else []
_SANITIZER = ["compute-sanitizer", "--error-exitcode=1", "--print-limit=10"]

# Most valuable first: each part's command, and the seconds that it may take.
PARTS = {
    "calls": (_timing("calls"), 300),
    "kernels": (_timing("kernels"), 40),
    "batches": (_timing("batches"), 60),
    "cold": (_timing("cold"), 60),
    "streams": (_pytest("tests/test_streams.py"), 60),
    "tests": (_pytest("tests", *_WORKERS), 240),
    "memcheck": ([*_SANITIZER, "--tool=memcheck", *_timing("small_calls")], 90),
    "racecheck": ([*_SANITIZER, "--tool=racecheck", *_timing("small_calls")], 90),
}


def run_part(name, report):
    """Append a part's output to the open file `report`, and return whether it passed."""
    (command, seconds), start = PARTS[name], time.perf_counter()
    print(f"\n## {name}\n", file=report, flush=True)
    try:
        status = subprocess.run(command, stdout=report, stderr=report, timeout=seconds).returncode
        verdict = f"failed with status {status}" if status else "passed"
    except (subprocess.TimeoutExpired, FileNotFoundError) as error:
        verdict = f"did not finish: {error}"
    line = f"{name} {verdict}, after {time.perf_counter() - start:.0f} s"
    print(f"\n{line}", file=report, flush=True)
    print(line, flush=True)
    return verdict == "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--folder", type=Path, default=Path("gpu-report"))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    if problem := device.cuda_problem():
        sys.exit(f"no GPU to check: {problem.reason}")
    options.folder.mkdir(parents=True, exist_ok=True)
    with (options.folder / "report.md").open("a", encoding="utf-8") as report:
        card = device.describe(device.choose_gpu("cuda"))
        print(f"# {card}, {thread_count()} CPU threads", file=report)
        passed = [run_part(name, report) for name in options.parts or PARTS]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
