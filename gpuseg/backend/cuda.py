"""The CUDA backend: CuPy, cupyx, and ``.cu`` kernels compiled on first use."""

from __future__ import annotations

import os
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend.base import Array, Backend
from gpuseg.backend.kernel import BLOCK, CudaFile, Kernel

# Fused multiply-adds would round differently from the CPU bodies.
COMPILE_OPTIONS = ("--fmad=false",)


@cache
def import_cupy() -> Any:
    """Import CuPy, which fails without a folder to cache kernels in."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        os.environ["CUPY_CACHE_DIR"] = tempfile.gettempdir()
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    return import_module("cupy")


def import_sparse() -> Any:
    return import_module("cupyx.scipy.sparse")


class CudaBackend(Backend):
    """Works on CuPy's current device and stream."""

    kind = "cuda"

    def __init__(self, cupy: Any) -> None:
        self.xp = cupy
        self._device = cupy.cuda.runtime.getDevice()

    def to_host(self, array: Array) -> Array:
        return array.get()

    def launch(self, kernel: Kernel, count: int, *args: Any, cost: int = 1) -> None:
        instance, values = kernel.bind(args, self.xp.ndarray)
        if any(isinstance(v, self.xp.ndarray) and v.device.id != self._device for v in values):
            raise ValueError(f"{kernel.name}: an array is not on cuda:{self._device}")
        if count == 0:  # CuPy would run one block.
            return
        function = _compile(self.xp, self._device, kernel.file, instance)
        values = [np.uint64(0) if value is None else value for value in values]  # A null pointer.
        blocks = -(-count * kernel.threads_per_item // BLOCK)
        function((blocks,), (BLOCK,), (np.int64(count), *values))


@cache
def _compile(cupy: Any, device: int, file: CudaFile, instance: str) -> Any:
    """Load one instantiation on the current device, which `device` names for the cache."""
    plain = tuple(name for name, kernel in file.kernels.items() if not kernel.templates)
    names = plain if instance in plain else (instance,)  # One compilation serves all plain ones.
    module = cupy.RawModule(code=file.source, options=COMPILE_OPTIONS, name_expressions=names)
    return module.get_function(instance)
