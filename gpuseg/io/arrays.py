"""NPY and Zarr: arrays that come back as they are stored."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import Array
from gpuseg.io import lazy
from gpuseg.io.limits import check_claim
from gpuseg.io.pictures import Picture


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))


def read(path: Path, page: int | None, chunked_above: float) -> Picture:
    reader = _read_zarr if is_zarr(path) else _read_npy
    stored = _open_zarr(path) if is_zarr(path) else np.lib.format.open_memmap(path, "r")
    shape, dtype = stored.shape, stored.dtype
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not real numbers")
    if page is not None:
        if len(shape) < 3 or page >= shape[0]:
            raise ValueError(f"it has no page {page}: its shape is {shape}")
        shape = shape[1:]
    bands = min(shape[0], shape[-1]) if len(shape) > 2 else 1
    bands = bands if 0 < bands <= 4 else 1
    pixels, index = math.prod(shape) // bands, ... if page is None else page
    check_claim(pixels, bands * dtype.itemsize, pixels > chunked_above)
    if pixels <= chunked_above:
        return Picture(reader(path, index), "auto")
    chunks = lazy.chunks_for(stored.shape, getattr(stored, "chunks", None))
    return Picture(
        lazy.Windows(path.absolute(), stored.shape, dtype, reader).as_dask(chunks)[index], "auto"
    )


def _read_npy(path: Path, index: Any) -> Array:
    return np.array(np.lib.format.open_memmap(path, "r")[index])


def _read_zarr(path: Path, index: Any) -> Array:
    return _open_zarr(path)[index]


def _open_zarr(path: Path) -> Any:
    zarr = lazy.require("zarr")
    stored = zarr.open(path, mode="r")
    if isinstance(stored, zarr.Group):
        inside = ", ".join(str(path / name) for name in sorted(stored.keys())[:3])
        raise ValueError(f"it is a Zarr group; name an array inside it, such as {inside}")
    if any(getattr(c, "codec_id", "") == "pickle" for c in (*stored.filters, *stored.compressors)):
        raise ValueError("it holds pickled data, which could run code")
    return stored
