"""The positions of an array's true entries: the work lists that kernels run over."""

import numpy as np

from gpuseg.backend.base import Array, Backend, Stage
from gpuseg.backend.cpu import CpuBackend
from gpuseg.backend.jit import jit, u64

_PART = 1 << 18


def positions(backend: Backend, marks: Array) -> Array:
    """Return ``flatnonzero(marks)`` in int32. On CUDA this waits for the device."""
    return _positions(backend, marks.reshape(-1))


def _on_cpu(backend: CpuBackend, marks: Array) -> Array:
    starts = range(0, marks.size, _PART)
    ends = np.cumsum([0, *(np.count_nonzero(marks[start : start + _PART]) for start in starts)])
    out = np.empty(ends[-1], np.int32)
    backend.map(lambda i: _list(marks, starts[i], out[ends[i] : ends[i + 1]]), range(len(starts)))
    return out


@jit
def _list(marks: Array, start: int, out: Array) -> None:
    at, slot = u64(start), u64(0)
    while slot < len(out):  # No branch on the marks, which are hard to predict.
        out[slot] = at
        slot += u64(marks[at])
        at += u64(1)


def _on_cuda(backend: Backend, marks: Array) -> Array:
    return backend.xp.flatnonzero(marks).astype(np.int32)


_positions = Stage(cpu=_on_cpu, cuda=_on_cuda)
