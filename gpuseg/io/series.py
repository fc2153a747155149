"""Time series, a few frames at a time: what a header says of them, and spooling their results."""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray


class Timing(NamedTuple):
    frames: int
    interval: float | None = None  # In seconds.


class Contents(NamedTuple):
    """What a file's header says, besides its place."""

    timing: Timing = Timing(1)
    channels: tuple[str, ...] = ()  # Their names, if they have any.
    is_shown_as_stored: bool = True  # No colour table, inversion or widening applies.


class _SpooledBytes(mmap.mmap):
    """A map whose pages can be dropped at any time, unlike those of a caller's own."""


class Spool:
    """Frames in a nameless file in `folder`, which ends with this object or with the process."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, values: HostArray) -> None:
        self._file.write(np.ascontiguousarray(values, self.dtype).data)

    def as_array(self) -> HostArray:
        """Return all the frames. They take memory only while `frames_of` yields them."""
        self._file.flush()
        return np.ndarray(self.shape, self.dtype, _SpooledBytes(self._file.fileno(), 0))

    def close(self) -> None:
        self._file.close()


def frames_of(array: HostArray) -> Iterator[HostArray]:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    for frame in array:
        yield frame
        if isinstance(owner, _SpooledBytes) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)
