"""A command's files: checked before the work starts, and read the same way by all commands."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from gpuseg import io
from gpuseg.backend import Array
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.io.writing import check_suffix


def check_outputs(
    inputs: Iterable[Path | None], outputs: Iterable[tuple[Path | None, Sequence[str]]]
) -> None:
    """Refuse an output that has the wrong suffix, is unwritable or would replace a file in use."""
    in_use = [path for path in inputs if path is not None]
    for path, suffixes in outputs:
        if path is None:
            continue
        check_suffix(path, suffixes)
        if any(_same_file(path, other) for other in in_use):
            raise ValueError(f"cannot write {path}: this command already reads or writes that file")
        if path.is_dir():
            raise ValueError(f"cannot write {path}: it is a folder")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise ValueError(f"cannot write {path}: {path.parent} is not a writable folder")
        in_use.append(path)


def _same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def read_picture(path: Path, channel_axis: str = "auto") -> tuple[Array, ChannelAxis]:
    """Return the file's pixels and their channel axis. Only NPY leaves that open."""
    image = io.read_image(path)
    if channel_axis.lower() == "none":
        return image, None
    if channel_axis == "auto":
        return image, "auto" if path.suffix.lower() == ".npy" else -1
    if not channel_axis.removeprefix("-").isdecimal():
        raise ValueError(f"--channel-axis must be auto, none or an integer, not {channel_axis!r}")
    return image, int(channel_axis)


def read_mask(path: Path) -> Array:
    """Return True where a mask file is neither black nor transparent."""
    values = np.ma.filled(io.read_image(path), 0)
    if values.ndim == 3 and path.suffix.lower() != ".npy":
        values = values.max(axis=-1)
    if path.suffix.lower() in (".jpg", ".jpeg"):  # Its black is not exact.
        return values > 127
    return values != 0
