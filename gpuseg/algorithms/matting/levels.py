"""The image pyramid.

A level's planes have a margin of OUTSIDE pixels, so that kernels need no bounds checks, and are
cut into 4x4 cells. Work is listed by cell: one `Lanes` value on the CPU, 16 threads on CUDA.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuseg.backend import Array, Backend, CudaFile, f32, i64, inline, positions
from gpuseg.imaging.mattes import FOREGROUND, UNKNOWN

_cuda = CudaFile(__file__)

OUTSIDE = 3  # Beyond the image, or masked.
MARGIN = 4


@dataclass(frozen=True)
class Level:
    height: int
    width: int
    colour: Array  # (3, rows, pitch) float32, zero in OUTSIDE pixels.
    state: Array  # (rows, pitch) uint8.

    @classmethod
    def blank(cls, backend: Backend, height: int, width: int) -> Self:
        shape = tuple(-(-length // 8) * 8 + 2 * MARGIN for length in (height, width))
        state = backend.xp.full(shape, OUTSIDE, np.uint8)
        return cls(height, width, backend.xp.zeros((3, *shape), np.float32), state)

    @property
    def pitch(self) -> int:
        return int(self.state.shape[1])

    @property
    def planes(self) -> tuple[Array, Array, int, int]:
        """The arguments with which kernels read a level."""
        return self.colour.reshape(-1), self.state.reshape(-1), self.state.size, self.pitch

    def inside(self, planes: Array) -> Array:
        """Return a view of `planes` without the margin."""
        return planes[..., MARGIN : MARGIN + self.height, MARGIN : MARGIN + self.width]

    def cells_with(self, backend: Backend, marks: Array) -> Array:
        """Return the cells that hold a marked pixel."""
        rows_of_cells = marks.view(np.uint32).reshape(-1, 4, self.pitch // 4)
        return positions(backend, rows_of_cells.max(axis=1) > 0)

    def parent(self, backend: Backend) -> Self:
        """Average 2x2. A pixel is on one side if a child is, and none is on the other."""
        parent = self.blank(backend, -(-self.height // 2), -(-self.width // 2))
        size = parent.height * parent.width
        backend.launch(halve, size, *self.planes, parent.width, *parent.planes, cost=8)
        return parent


def first_guess(
    backend: Backend, level: Level, cells: Array, parent: tuple[Level, Array] | None
) -> Array:
    """Return a plane of alpha: known, or else the parent's, or else a half."""
    alpha = (level.state == FOREGROUND).astype(np.float32)
    if parent is None:
        backend.xp.copyto(alpha, 0.5, where=level.state == UNKNOWN)
        return alpha
    above, solved = parent
    source = solved.reshape(-1), above.height, above.width, above.pitch
    args = cells, level.state.reshape(-1), level.pitch, *source, alpha.reshape(-1)
    backend.launch(enlarge, cells.size, *args, cost=64)
    return alpha


@inline
def cell_start(cell: int, pitch: int) -> int:
    row, column = divmod(cell, pitch // 4)
    return 4 * (row * pitch + column)


@_cuda.twin
def halve(
    start: int,
    stop: int,
    colour: Array,
    state: Array,
    plane: int,
    pitch: int,
    width: int,
    parent_colour: Array,
    parent_state: Array,
    parent_plane: int,
    parent_pitch: int,
) -> None:
    shares = np.empty(min(width, stop - start), np.float32)
    for y in range(start // width, (stop - 1) // width + 1):
        left = max(start - y * width, 0)
        count = min(stop - y * width, width) - left
        first = (2 * y + MARGIN) * pitch + 2 * left + MARGIN
        at = (y + MARGIN) * parent_pitch + left + MARGIN
        upper, lower, out = state[first:], state[first + pitch :], parent_state[at:]
        for x in range(count):
            seen = inside = 0
            for child in (upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]):
                seen, inside = seen | 1 << child, inside + (child != OUTSIDE)
            out[x] = UNKNOWN + (seen >> FOREGROUND & 1) - (seen & 1) if inside else OUTSIDE
            shares[x] = max(inside, 1)
        for c in range(3):
            top, bottom = colour[c * plane + first :], colour[c * plane + first + pitch :]
            mean = parent_colour[c * parent_plane + at :]
            for x in range(count):
                total = top[2 * x] + top[2 * x + 1] + bottom[2 * x] + bottom[2 * x + 1]
                mean[x] = total / shares[x]


@inline
def _clamped(values: Array, at: int) -> Array:
    return min(max(values[at], f32(0)), f32(1))


@_cuda.lane_twin
def enlarge(
    start: int,
    stop: int,
    cells: Array,
    state: Array,
    pitch: int,
    parent: Array,
    parent_height: int,
    parent_width: int,
    parent_pitch: int,
    alpha: Array,
) -> None:
    for cell in cells[start:stop]:
        top, left = divmod(cell_start(cell, pitch) - MARGIN * (i64(pitch) + 1), pitch)
        for y in range(top, top + 4):
            other = min(max((y >> 1) + (y & 1) * 2 - 1, 0), parent_height - 1)
            near = ((y >> 1) + MARGIN) * parent_pitch + MARGIN
            far = (other + MARGIN) * parent_pitch + MARGIN
            for x in range(left, left + 4):
                at = (y + MARGIN) * pitch + x + MARGIN
                if state[at] == UNKNOWN:
                    own, beside = x >> 1, min(max((x >> 1) + (x & 1) * 2 - 1, 0), parent_width - 1)
                    total = f32(9) * _clamped(parent, near + own)
                    total += f32(3) * _clamped(parent, near + beside)
                    total += f32(3) * _clamped(parent, far + own)
                    alpha[at] = (total + _clamped(parent, far + beside)) / f32(16)
