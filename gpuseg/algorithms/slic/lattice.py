"""The regular cells from which the centres start."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuseg.backend import HostArray, ceil_div
from gpuseg.imaging.boxes import Box, box_shape
from gpuseg.imaging.grid import Shape

_SAMPLED_ROWS = 4  # Of a cell's height, in an iteration.


class Lattice(NamedTuple):
    """Of n cells along an axis of L pixels, cell i starts at pixel ``i * L // n``."""

    shape: Shape
    counts: Shape
    interval: float  # The paper's S, in a voxel's shortest sides.

    @property
    def stride(self) -> int:
        """The step between the rows that an iteration samples."""
        return max(self.shape.height // self.counts.height // _SAMPLED_ROWS, 1)

    @property
    def cell_size(self) -> float:
        return math.prod(self.shape) / math.prod(self.counts)

    def window(self, box: Box) -> Box:
        """Return the cells whose centres the pixels of a `box` can join, along z, y and x."""
        sides = zip((slice(0, 1), *box)[-3:], self.shape, self.counts, strict=True)
        return tuple(
            slice(
                max(ceil_div((side.start + 1) * count, length) - 2, 0),
                min(ceil_div(side.stop * count, length) + 1, count),
            )
            for side, length, count in sides
        )

    def axes(self, box: Box | None) -> HostArray:
        """Return the table that the kernels read, for a `box` or for the whole picture."""
        rows: list[Sequence[int]] = [self.shape, self.counts]
        if box is None:
            rows += [(0, 0, 0), self.shape, (0, 0, 0), self.counts]
        else:
            for each in ((slice(0, 1), *box)[-3:], self.window(box)):
                rows += [[side.start for side in each], box_shape(each)]
        return np.array([*rows, (1, self.stride, 1)], np.int32)


@lru_cache
def lattice_of(shape: tuple[int, ...], spacing: tuple[float, ...], cells: float) -> Lattice:
    """Return about so many `cells`, as nearly cubic as whole numbers of them allow."""
    counts = [1] * len(shape)
    # Short axes round worst, and the later ones make up for them.
    waiting = sorted(range(len(shape)), key=lambda axis: shape[axis])
    while waiting:
        volume = math.prod(shape[axis] * spacing[axis] for axis in waiting)
        interval = (volume / cells) ** (1 / len(waiting))
        axis = waiting.pop(0)
        counts[axis] = min(max(round(shape[axis] * spacing[axis] / interval), 1), shape[axis])
        cells /= counts[axis]
    return Lattice(Shape.of(shape), Shape.of(tuple(counts)), interval)
