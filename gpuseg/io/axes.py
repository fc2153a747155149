"""From a file's own axes to time, slices, rows, columns and bands.

Axes are letters: T is time, Y and X the plane, C and S bands, and any other letter slices.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray, ceil_div
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.io import lazy
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.limits import check_claimed_size

_PLANE = "YX"
_BANDS = "SC"
_POSITION = {"T": 0, "Y": 2, "X": 3, "C": 4, "S": 4}  # In (T, Z, Y, X, C).
_SLICES_POSITION = 1

# Together they bound what is decoded to judge an alpha band, at about a million pixels.
_PATCH_SIDE = 256
_MAX_PATCHES_PER_AXIS = 4


class Selection(NamedTuple):
    """What to read of a file, and how."""

    page: int | None = None
    time: int | None = None
    chunked_above: float = math.inf
    channel_axis: ChannelAxis = "auto"  # The caller's, for an NPY or Zarr array.
    keeps_alpha: bool = False  # As the last band, and not as a mask.
    is_stored: bool = False  # The file's numbers, with no colour table, inversion or widening.
    only_alpha: bool = False  # As float32 in 0..1, or `pictures.OPAQUE` if there is none.
    level: int = 0  # Of a pyramid, whose full resolution is 0.
    frames: int = 1  # How many time points to read from `time` on.


class StoredArray(NamedTuple):
    """An array in a file."""

    reader: lazy.WindowReader
    axes: str
    blocks: tuple[int, ...] | None = None  # The least that can be decoded.
    read_whole: Callable[[], HostArray] | None = None  # If that is quicker than a window.

    @property
    def pages(self) -> int:
        return math.prod(self.reader.shape) // self._length(_PLANE + _BANDS)

    @property
    def frames(self) -> int:
        return self._length("T")

    @property
    def space(self) -> tuple[int, int, int]:
        """The number of slices, rows and columns."""
        return self.pages // self.frames, self._length("Y"), self._length("X")

    def is_chunked(self, selection: Selection, copies: int = 1) -> bool:
        """Return whether `selection` is read in chunks. Refuse it if it is past the limits."""
        check_real(self.reader.dtype)
        bands = self._length(_BANDS)
        pixels = copies * math.prod(self._shape_at(self._index_of(selection))) // bands
        is_chunked = pixels > selection.chunked_above
        check_claimed_size(pixels, bands * self.reader.dtype.itemsize, is_chunked)
        return is_chunked

    def load(self, selection: Selection, is_chunked: bool) -> HostOrDask:
        """Return `selection` as (T, Z, Y, X, C)."""
        index = self._index_of(selection)
        shape = self._shape_at(index)
        if is_chunked:
            return self._as_tzyxc(self.reader.as_dask(self._chunks_for(shape))[index])
        if self.read_whole is not None and shape == self.reader.shape:
            return self._as_tzyxc(self.read_whole())
        return self._as_tzyxc(self.reader.read(self.reader.path, index))

    def patches(self) -> list[HostArray]:
        """Return a few (Y, X, C) windows, spread evenly over the middle page."""
        spans = []
        for axis, length in zip(self.axes, self.reader.shape, strict=True):
            if axis in _PLANE:
                count = min(ceil_div(length, _PATCH_SIDE), _MAX_PATCHES_PER_AXIS)
                starts = np.linspace(0, max(length - _PATCH_SIDE, 0), count, dtype=int)
                spans.append([slice(start, start + _PATCH_SIDE) for start in starts.tolist()])
            elif axis in _BANDS:
                spans.append([slice(None)])
            else:
                spans.append([slice(length // 2, length // 2 + 1)])
        windows = (self.reader.read(self.reader.path, at) for at in itertools.product(*spans))
        return [self._as_tzyxc(window)[0, 0] for window in windows]

    def _index_of(self, selection: Selection) -> tuple[slice, ...]:
        """Pages are counted within the time point, if one is selected."""
        shape = self.reader.shape
        time_axes = [i for i, axis in enumerate(self.axes) if axis == "T"]
        slice_axes = [i for i, axis in enumerate(self.axes) if axis not in _POSITION]
        page_axes = slice_axes if selection.time is not None else sorted(time_axes + slice_axes)
        index = [slice(None)] * len(self.axes)

        def select(name: str, number: int | None, axes: list[int]) -> None:
            lengths = [shape[i] for i in axes]
            check_number(name, number, math.prod(lengths))
            if number is not None and axes:
                for i, at in zip(axes, np.unravel_index(number, lengths), strict=True):
                    index[i] = slice(int(at), int(at) + 1)

        select("time point", selection.time, time_axes)
        if selection.time is not None and selection.frames > 1:
            index[self.axes.index("T")] = slice(selection.time, selection.time + selection.frames)
        select("page", selection.page, page_axes)
        if selection.page is None and sum(shape[i] > 1 for i in slice_axes) > 1:
            raise not_one_volume(self.pages)
        return tuple(index)

    def _chunks_for(self, selected: tuple[int, ...]) -> tuple[int, ...]:
        """A chunk has all the bands, and extends only along the `selected` shape's spatial axes."""
        is_spatial = [
            axis in _PLANE or (axis not in _POSITION and length > 1)
            for axis, length in zip(self.axes, selected, strict=True)
        ]
        sides = lazy.chunks_for(self.reader.shape, self.blocks, sum(is_spatial))
        return tuple(
            -1 if axis in _BANDS else side if spatial else 1
            for axis, side, spatial in zip(self.axes, sides, is_spatial, strict=True)
        )

    def _as_tzyxc(self, window: HostOrDask) -> HostOrDask:
        positions = [_POSITION.get(axis, _SLICES_POSITION) for axis in self.axes]
        shape = [1] * 5
        for position, length in zip(positions, window.shape, strict=True):
            shape[position] *= length
        return window.transpose(np.argsort(positions, kind="stable").tolist()).reshape(shape)

    def _length(self, letters: str) -> int:
        pairs = zip(self.axes, self.reader.shape, strict=True)
        return math.prod(length for axis, length in pairs if axis in letters)

    def _shape_at(self, index: tuple[slice, ...]) -> tuple[int, ...]:
        return tuple(len(range(n)[at]) for n, at in zip(self.reader.shape, index, strict=True))


def check_number(name: str, number: int | None, count: int) -> None:
    if number is not None and number >= count:
        raise ValueError(f"it has no {name} {number}: the last is {count - 1}")


def check_real(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds {dtype}, not real numbers")


def not_one_volume(pages: int) -> ValueError:
    return ValueError(f"its {pages} pages are not one volume; choose one with page")
