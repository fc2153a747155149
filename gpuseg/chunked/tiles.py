"""The geometry of tiles, and arrays that are stored one tile at a time."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np
from dask.array.core import normalize_chunks
from dask.delayed import Delayed as Delayed

from gpuseg.backend import HostArray, ceil_div
from gpuseg.imaging.boxes import Box, Tile, box_shape, overlap, relative_to
from gpuseg.imaging.inputs.dask_arrays import MAX_CHUNK_SIDE

Chunks: TypeAlias = tuple[tuple[int, ...], ...]

MAX_MIDDLE_PIXELS = 8_000_000  # The most in a shrunken image that one task works on: about 2 tiles.
_MIN_CHUNK_SIDE = 4  # Thinner chunks would be mostly halo.


def downscale_box(box: Box, factor: int) -> Box:
    """Return where a box whose corner is a multiple of `factor` lies on a smaller level."""
    return tuple(slice(side.start // factor, ceil_div(side.stop, factor)) for side in box)


def mosaic(boxes: Sequence[Box], parts: Sequence[HostArray]) -> HostArray:
    """Return the host array that has `parts` in `boxes`, the last of which is its far corner."""
    shape = *(side.stop for side in boxes[-1]), *parts[0].shape[len(boxes[0]) :]
    out = np.empty(shape, parts[0].dtype)
    for box, part in zip(boxes, parts, strict=True):
        out[box] = part
    return out


@dataclass(frozen=True)
class Tiling:
    chunks: Chunks

    @classmethod
    def from_chunks(cls, chunks: Chunks) -> Self:
        """Keep the caller's chunks, unless they are huge or slivers."""
        side = MAX_CHUNK_SIDE[len(chunks)]
        if all(min(_MIN_CHUNK_SIDE, sum(axis)) <= max(axis) <= side for axis in chunks):
            return cls(tuple(tuple(filter(None, axis)) for axis in chunks))
        return cls(normalize_chunks(side, tuple(map(sum, chunks))))

    @classmethod
    def even(cls, shape: Sequence[int], sides: Sequence[int]) -> Self:
        """Return the fewest tiles that are no longer than `sides`, with no sliver at the end."""
        counts = map(ceil_div, shape, sides)
        borders = (np.arange(n + 1) * length // n for length, n in zip(shape, counts, strict=True))
        return cls(tuple(tuple(np.diff(each).tolist()) for each in borders))

    def coarsened(self, sides: Sequence[int]) -> Self:
        """Return tiles of about `sides` along any axis where these are shorter."""
        pairs = zip(self.chunks, self.even(self.shape, sides).chunks, strict=True)
        return type(self)(tuple(max(pair, key=max) for pair in pairs))

    @cached_property
    def _borders(self) -> list[list[int]]:
        return [[0, *itertools.accumulate(axis)] for axis in self.chunks]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(borders[-1] for borders in self._borders)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.chunks))

    @cached_property
    def cores(self) -> list[Box]:
        sides = ([slice(*ends) for ends in itertools.pairwise(axis)] for axis in self._borders)
        return list(itertools.product(*sides))

    def tiles(self, halo: int | Sequence[int] = 0, align: int = 1) -> list[Tile]:
        """Return the tiles in raster order."""
        return [Tile.around(core, self.shape, halo, align) for core in self.cores]

    def under(self, box: Box) -> list[int]:
        """Return the numbers of the tiles whose cores meet `box`."""
        ranges = (
            range(bisect_right(borders, side.start) - 1, bisect_left(borders, side.stop))
            for borders, side in zip(self._borders, box, strict=True)
        )
        return [int(np.ravel_multi_index(at, self.counts)) for at in itertools.product(*ranges)]

    def group_by_tile(self, positions: HostArray) -> tuple[list[HostArray], HostArray]:
        """Give each tile its share of flat positions, as rows of coordinates in the image.

        Also return the index that puts the tiles' joined answers in the order of `positions`.
        """
        places = np.stack(np.unravel_index(positions, self.shape))
        indices = [
            np.searchsorted(b, at, "right") - 1 for b, at in zip(self._borders, places, strict=True)
        ]
        owner = np.ravel_multi_index(indices, self.counts)
        order = np.argsort(owner, kind="stable")
        ends = np.cumsum(np.bincount(owner, minlength=math.prod(self.counts)))
        return np.split(places[:, order], ends[:-1], axis=1), np.argsort(order, kind="stable")


@dataclass(frozen=True)
class TiledArray:
    """An array as one delayed `SpilledArray` for each tile. It may have trailing axes."""

    tiling: Tiling
    parts: Sequence[Delayed]

    def window(self, box: Box) -> tuple[Callable[..., HostArray], list[Delayed]]:
        """Return a function that gives `box` of the array, and the parts to call it with."""
        numbers = self.tiling.under(box)
        cores = [self.tiling.cores[number] for number in numbers]
        return partial(_assemble, box, cores), [self.parts[number] for number in numbers]


def _assemble(box: Box, cores: list[Box], *parts: Any, xp: Any = np) -> Any:
    """The `parts` are spilled, or else arrays of the namespace `xp`."""
    if len(parts) == 1:
        return parts[0][relative_to(box, cores[0])]
    dtype = np.result_type(*(part.dtype for part in parts))
    out = xp.empty((*box_shape(box), *parts[0].shape[len(box) :]), dtype)
    for core, part in zip(cores, parts, strict=True):
        shared = overlap(core, box)
        out[relative_to(shared, box)] = part[relative_to(shared, core)]
    return out
