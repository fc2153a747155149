"""Files as Dask arrays, read one window at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.backend.exchange import MAX_AUTO_CHANNELS
from gpuseg.imaging.inputs.dask_arrays import MAX_CHUNK_SIDE
from gpuseg.io.limits import decoding

if TYPE_CHECKING:
    import dask.array

HostOrDask: TypeAlias = Union[HostArray, "dask.array.Array"]
Index: TypeAlias = tuple[slice | int, ...]


def require(module: str, extra: str = "dask") -> ModuleType:
    """Import a module of an extra."""
    try:
        return import_module(module)
    except ImportError as error:
        remedy = f"install gpuseg's {extra} extra: pip install '.[{extra}]'"
        raise ImportError(f"{error}; {remedy}") from None


@dataclass(frozen=True)
class WindowReader:
    """What Dask reads from. It holds no open file, so it can go to any worker that sees `path`."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Path, Index], HostArray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Index) -> HostArray:
        with decoding(self.path):
            return self.read(self.path, index)

    def as_dask(self, chunks: tuple[int, ...]) -> "dask.array.Array":
        meta = np.empty((0,) * self.ndim, self.dtype)
        return require("dask.array").from_array(self, chunks, name=False, fancy=False, meta=meta)


def read_raw(
    offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], path: Path, index: Index
) -> HostArray:
    """Read a window of uncompressed values."""
    window = np.memmap(path, dtype, "r", offset, shape)[index]
    return np.array(window, window.dtype.newbyteorder("="))


def chunks_for(
    shape: tuple[int, ...], blocks: tuple[int, ...] | None = None, spatial_axes: int | None = None
) -> tuple[int, ...]:
    """Return a chunk's shape: whole `blocks` of the file, so that none is decoded twice."""
    spatial_axes = spatial_axes or sum(length > MAX_AUTO_CHANNELS for length in shape)
    side = MAX_CHUNK_SIDE[3 if spatial_axes > 2 else 2]
    return tuple(max(side // block, 1) * block for block in blocks or (1,) * len(shape))
