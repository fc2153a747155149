"""Processes that compile a method's later kernels, while its first call compiles the early ones.

Numba compiles one kernel at a time, and learns of each only when it is called. So
``first_calls.json`` lists what the default calls compile; ``python -m tests.support.first_calls``
writes it. Assistants work from the end of a list, and hand their results over in the disk cache.
If they fail or guess wrongly, the call compiles the kernel itself.
"""

import atexit
import gc
import json
import multiprocessing
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import types

from gpuseg.backend.cores import thread_count

_MAX_ASSISTANTS = 3  # Each takes 200 MB.
_POLL_SECONDS = 0.01


@cache
def first_calls() -> dict[str, dict[str, list[Any]]]:
    """Return each method's kernels, with their signatures. The first one calls for assistants."""
    return json.loads(Path(__file__).with_name("first_calls.json").read_bytes())


def _kernels_of(methods: list[str]) -> dict[str, list[Any]]:
    kernels: dict[str, list[Any]] = {}
    for method in methods:
        for name, signatures in first_calls()[method].items():
            kernels.setdefault(name, []).extend(signatures)
    return kernels


def python_running(statement: str) -> list[str]:
    """Return the command that runs `statement` with this process's packages."""
    paths = list(map(str, sys.path))
    return [sys.executable, "-c", f"import sys; sys.path[:] = {paths!r}; {statement}"]


class _Team:
    """A kernel's file in `folder` says that someone has taken it. Once filled, it is compiled."""

    def __init__(self, methods: list[str], size: int) -> None:
        self.kernels = _kernels_of(methods)
        self.folder = Path(tempfile.mkdtemp(prefix="gpuseg-"))
        self.processes: list[subprocess.Popen[bytes]] = []
        atexit.register(self.dismiss)
        command = python_running(
            f"from {__name__} import assist; assist({methods!r}, {str(self.folder)!r})"
        )
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        alone = os.environ | {"GPUSEG_THREADS": "1"}
        self.processes += (subprocess.Popen(command, env=alone, **quiet) for _ in range(size))

    @property
    def is_working(self) -> bool:
        return None in [process.poll() for process in self.processes]

    def wait_for(self, kernel: str) -> None:
        claim = _claim_of(self.folder, kernel)
        if kernel in self.kernels and _take(claim):
            claim.write_bytes(b"done")  # No assistant will, and another signature may follow.
        while kernel in self.kernels and self.is_working and not claim.stat().st_size:
            time.sleep(_POLL_SECONDS)

    def dismiss(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


_teams: dict[str, _Team] = {}  # By method. Numba's compiler lock guards it.
_expected: list[str] = []


def expect(methods: list[str]) -> None:
    """Say which methods will be called in turn, so that one team can serve them all."""
    _expected[:] = methods


def await_kernel(kernel: str) -> None:
    """Call this before compiling. It starts assistants, or waits for one that has the kernel."""
    begun = [method for method, own in first_calls().items() if next(iter(own)) == kernel]
    methods = [method for method in _expected + begun if method not in _teams]
    with suppress(OSError):
        if methods and (size := _free_cores()):
            _teams.update(dict.fromkeys(methods, _Team(methods, size)))
        for team in _teams.values():
            team.wait_for(kernel)


def _free_cores() -> int:
    # In an application that embeds Python, the executable is the application.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if not is_python or multiprocessing.parent_process() is not None:
        return 0
    return min(thread_count() - 1, _MAX_ASSISTANTS)


def assist(methods: list[str], folder: str) -> None:
    gc.disable()
    for name, signatures in reversed(_kernels_of(methods).items()):
        if _take(claim := _claim_of(Path(folder), name)):
            kernel = pkgutil.resolve_name(name)
            for signature in signatures:
                getattr(kernel, "cpu", kernel).compile(tuple(map(type_named, signature)))
            claim.write_bytes(b"done")


def _claim_of(folder: Path, kernel: str) -> Path:
    return folder / kernel.replace(":", ".")


def _take(claim: Path) -> bool:
    with suppress(FileExistsError):
        claim.touch(exist_ok=False)
        return True
    return False


def type_named(name: str | list[Any]) -> Any:
    """Return the Numba type for "int64", "uint8 2 C readonly", or a tuple's class and items."""
    if isinstance(name, list):
        kind, *items = name
        return types.BaseTuple.from_types(list(map(type_named, items)), pkgutil.resolve_name(kind))
    dtype, *array = name.split()
    if not array:
        return getattr(types, dtype)
    return types.Array(getattr(types, dtype), int(array[0]), array[1], "readonly" in array)
