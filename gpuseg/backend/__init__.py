"""Device choice, array exchange and kernel launches. The only package that imports CuPy."""

from gpuseg.backend.base import Array, Backend, Stage
from gpuseg.backend.cpu import CpuBackend
from gpuseg.backend.cuda import CudaBackend
from gpuseg.backend.device import release_memory
from gpuseg.backend.exchange import Call, enter
from gpuseg.backend.jit import inline, jit, prefetch
from gpuseg.backend.kernel import CudaFile

__all__ = [
    "Array",
    "Backend",
    "Call",
    "CpuBackend",
    "CudaBackend",
    "CudaFile",
    "Stage",
    "enter",
    "inline",
    "jit",
    "prefetch",
    "release_memory",
]
