"""A time series frame by frame. Memory holds a few frames of each file, however long it is."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import HostArray, computed, is_dask
from gpuseg.imaging.inputs import find_layout
from gpuseg.io import metadata
from gpuseg.io.array_writers import slabs
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture
from gpuseg.io.reading import read_picture
from gpuseg.io.series import Spool, Timing
from gpuseg.io.tables import write_rows

_BLOCK_BYTES = 1 << 25  # Frames are read in blocks, since opening a long file takes a while.


def frame_of(stack: Picture, frame: int) -> Picture:
    """Take the first axis, besides any of channels, for time."""
    pixels, axis, _ = stack
    if isinstance(axis, int):
        pixels, axis = np.moveaxis(pixels, axis, -1), -1
    return stack._replace(pixels=pixels[frame], channel_axis=axis)


class Series(ExitStack):
    """One job's reading and writing. `first` is the first frame of the file that has `timing`."""

    def __init__(self, timing: Timing, first: Picture) -> None:
        super().__init__()
        self.timing = timing
        self.shape, _ = find_layout(first.pixels, first.channel_axis, "image")
        self.once = cache(lambda function, *arguments: function(*arguments))
        self._blocks: dict[object, tuple[int, list[Picture]]] = {}
        self._outputs: dict[Path, tuple[Spool, Callable[..., None]]] = {}
        self._tables: dict[Path, list[dict[str, HostArray]]] = {}

    def read(self, frame: int, path: Path, **options: Any) -> Picture:
        """As `read_picture`, for frames in their order. A still file serves for all of them."""
        start, block = self._blocks.get(key := (path, *options.items()), (0, []))
        if frame >= start + len(block):
            start, block = self._blocks[key] = frame, self._block(frame, block, path, options)
        picture = block[frame - start]
        is_small = math.prod(self.shape) <= options["chunked_above"]
        return picture._replace(pixels=computed(picture.pixels)) if is_small else picture

    def append(self, path: Path, frame: HostOrDask, write: Callable[..., None]) -> None:
        """Keep a frame of `path`, which `finish` writes by ``write(frames, timing=)``."""
        if path not in self._outputs:
            spool = Spool(path.resolve().parent, (self.timing.frames, *frame.shape), frame.dtype)
            self.callback(spool.close)
            self._outputs[path] = spool, write
        for _, part in slabs(frame):
            self._outputs[path][0].append(part)

    def add_rows(self, path: Path, columns: dict[str, HostArray]) -> None:
        self._tables.setdefault(path, []).append(columns)

    def finish(self) -> None:
        for path, parts in self._tables.items():
            write_rows(path, parts)
        for spool, write in self._outputs.values():
            write(spool.as_array(), timing=self.timing)

    def _block(
        self, frame: int, previous: list[Picture], path: Path, options: dict[str, Any]
    ) -> list[Picture]:
        frames = self.timing.frames
        if (own := self.once(metadata.contents_of, path).timing.frames) == 1:
            still = read_picture(path, **options)
            sides = list(still.pixels.shape)
            if isinstance(still.channel_axis, int):
                del sides[still.channel_axis]
            if sides[: 1 + len(self.shape)] != [frames, *self.shape]:
                return [still] * frames
            return [frame_of(still, at) for at in range(frames)]  # It does not name its time.
        if own != frames:
            raise ValueError(f"{path} has {own} frames, and needs {frames}")
        is_small = previous and not is_dask(previous[0].pixels)
        count = min(_BLOCK_BYTES // previous[0].pixels.nbytes, frames - frame) if is_small else 1
        if count < 2:
            return [read_picture(path, time=frame, **options)]
        in_memory: dict[str, Any] = options | {"chunked_above": math.inf}
        block = read_picture(path, time=frame, frames=count, **in_memory)
        return [previous[0]._replace(pixels=each) for each in block.pixels]
