"""The image pyramid.

A level's planes have a margin of OUTSIDE pixels, so that kernels need no bounds checks, and are
cut into 4x4 cells. Work is listed by cell: one `Lanes` value on the CPU, 16 threads on CUDA.
The pictures of a stack lie one below another, each within its own margin.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    Int64,
    ceil_div,
    constants_in,
    f32,
    flatnonzero,
    inline,
    local,
)
from gpuseg.backend.simd import LANES, Lanes, any_lane, load_square
from gpuseg.imaging.inputs.mattes import BACKGROUND, FOREGROUND, UNKNOWN

OUTSIDE = 3  # A fourth state: beyond the image, or masked.
CELL = 4  # The side of a square of LANES pixels.
TILE = 2 * CELL  # The side of a square that shares its colour statistics.
MARGIN = CELL  # Whole cells, and wider than any stencil's reach.

_CPU_RUN = 1024  # Pixels of a row that the CPU halves together.

LAYOUT = {"CELL": CELL, "TILE": TILE, "MARGIN": MARGIN}  # What levels.cuh needs.


class Geometry(NamedTuple):
    """A level's sizes, as kernels take them."""

    height: int
    width: int
    rows: int  # Of one picture's planes.
    pitch: int
    tile_rows: int
    tile_columns: int
    plane: Int64  # The pixels of all pictures' planes.


_cuda = CudaFile(__file__, Geometry, constants_in(vars()))


def padded(length: int) -> int:
    """Return the side of a picture's planes."""
    return ceil_div(length, TILE) * TILE + 2 * MARGIN


class RoughMask(NamedTuple):
    """The mask that `refine` was given."""

    planes: DeviceArray  # Float32 in 0..1. On a level, they are laid out as its states are.
    pixel_size: float  # The side of one of the mask's own pixels, in those of the planes.
    edge_width: float  # In the mask's own pixels. A hard mask's is 0.
    # For part of a picture: the whole one's summed measures, on this level and the coarser ones.
    totals: tuple[HostArray, ...] = ()


@dataclass(frozen=True)
class Level:
    height: int
    width: int
    color: DeviceArray  # (3, pictures, rows, pitch) float32, zero in OUTSIDE pixels.
    state: DeviceArray  # (pictures, rows, pitch) uint8.
    rough: RoughMask | None = None

    @classmethod
    def blank(cls, backend: Backend, pictures: int, height: int, width: int) -> Self:
        """Return a level whose planes are not set."""
        shape = pictures, padded(height), padded(width)
        state = backend.xp.empty(shape, np.uint8)
        return cls(height, width, backend.xp.empty((3, *shape), np.float32), state)

    @classmethod
    def from_values(
        cls,
        backend: Backend,
        values: DeviceArray,
        trimaps: DeviceArray | None,
        bases: HostArray | None = None,
        mask: DeviceArray | None = None,
    ) -> Self:
        """Return the level of a stack of channels-last `values`, which are zero where masked.

        Its colours are each picture's values times its matrix in `bases`. Three bands need none.
        With no `trimaps`, all is background.
        """
        *shape, bands = values.shape
        level = cls.blank(backend, *shape)
        matrices = None
        if bases is not None and bands != 3:
            matrices = backend.xp.asarray(bases.astype(np.float32, order="C"))
        backend.launch(
            fill_level,
            level.state.size,
            values=values.reshape(-1),
            bands=bands,
            bases=matrices,
            trimap=None if trimaps is None else trimaps.reshape(-1),
            mask=None if mask is None else mask.reshape(-1),
            **level.arguments,
            cost=bands,
        )
        return level

    @property
    def pictures(self) -> int:
        return len(self.state)

    @property
    def pitch(self) -> int:
        return int(self.state.shape[2])

    @cached_property
    def geometry(self) -> Geometry:
        _, rows, pitch = self.state.shape
        tiles = ceil_div(self.height, TILE), ceil_div(self.width, TILE)
        return Geometry(self.height, self.width, rows, pitch, *tiles, self.state.size)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """Those with which kernels read a level."""
        return {
            "color": self.color.reshape(-1),
            "state": self.state.reshape(-1),
            "level": self.geometry,
        }

    @property
    def interior(self) -> tuple[Any, ...]:
        """The index that takes the margin off planes."""
        return np.s_[..., MARGIN : MARGIN + self.height, MARGIN : MARGIN + self.width]

    def with_rough(self, backend: Backend, rough: RoughMask) -> Self:
        """Return the level with a rough mask, whose one plane has the picture's shape."""
        planes = backend.xp.zeros(self.state.shape, np.float32)
        planes[self.interior] = rough.planes
        bottom, right = MARGIN + self.height, MARGIN + self.width  # An odd side is halved too.
        planes[:, bottom] = planes[:, bottom - 1]
        planes[:, :, right] = planes[:, :, right - 1]
        return replace(self, rough=rough._replace(planes=planes))

    def unknown_cells(self, backend: Backend, waits: bool = True) -> DeviceArray:
        """Return the cells that hold an unknown pixel. This `waits` for the device.

        Otherwise the list there has room for all cells, and ends with -1.
        """
        marks = backend.xp.empty(self.state.size // LANES, np.bool_)
        state = self.arguments["state"]
        backend.launch(mark_cells, marks.size, state=state, pitch=self.pitch, marks=marks, cost=4)
        return flatnonzero(backend, marks, None if waits else marks.size)

    def halved(self, backend: Backend, keeps_unknown: bool = False) -> Self:
        """Average 2x2. A pixel is on one side if a child is, and none is on the other.

        Its colour is then that of the sure children alone, or a thin core would grow and take on
        the other side's colour. With `keeps_unknown`, none may be unknown, so thin things stay.
        """
        height, width = ceil_div(self.height, 2), ceil_div(self.width, 2)
        parent = self.blank(backend, self.pictures, height, width)
        backend.launch(
            halve,
            parent.state.size,
            **self.arguments,
            keeps_unknown=keeps_unknown,
            parent_color=parent.arguments["color"],
            parent_state=parent.arguments["state"],
            parent=parent.geometry,
            cost=8,
        )
        if self.rough is None:
            return parent
        planes, pixel_size, edge_width, totals = self.rough
        children = planes[:, MARGIN : MARGIN + 2 * height, MARGIN : MARGIN + 2 * width]
        pairs = children[:, ::2] + children[:, 1::2]
        means = (pairs[:, :, ::2] + pairs[:, :, 1::2]) / 4
        return parent.with_rough(backend, RoughMask(means, pixel_size / 2, edge_width, totals[1:]))


def trimap_alpha(backend: Backend, level: Level) -> DeviceArray:
    """Return planes of alpha that are a half where it is unknown."""
    alpha = backend.xp.empty(level.state.shape, np.float32)
    backend.launch(start_alpha, alpha.size, state=level.arguments["state"], alpha=alpha.reshape(-1))
    return alpha


def enlarged_alpha(
    backend: Backend,
    level: Level,
    cells: DeviceArray,
    parent: Level,
    parent_alpha: DeviceArray,
    alpha: DeviceArray | None = None,
) -> DeviceArray:
    """Return new planes, or `alpha`, with the parent's alpha in the `cells`' unknown pixels."""
    alpha = trimap_alpha(backend, level) if alpha is None else alpha
    backend.launch(
        enlarge,
        cells.size,
        cells=cells,
        state=level.arguments["state"],
        level=level.geometry,
        parent_alpha=parent_alpha.reshape(-1),
        parent=parent.geometry,
        alpha=alpha.reshape(-1),
        cost=64,
    )
    return alpha


@inline
def level_row(level: Geometry, picture: int, y: int) -> int:
    """Return the row of the planes that holds row `y` of a picture."""
    return picture * level.rows + y + MARGIN


@inline
def cell_start(cell: int, pitch: int) -> int:
    row, column = divmod(cell, pitch // CELL)
    return CELL * (row * pitch + column)


@inline
def color_at(planes: HostArray, level: Geometry, at: int) -> tuple[Lanes, ...]:
    red = load_square(planes, at, level.pitch)
    green = load_square(planes, level.plane + at, level.pitch)
    blue = load_square(planes, 2 * level.plane + at, level.pitch)
    return red, green, blue


@inline
def second_parent(i: int, parents: int) -> int:
    """Bilinear doubling gives `i` 3/4 of its parent ``i // 2``, and 1/4 of this one."""
    return min(max((i >> 1) + (i & 1) * 2 - 1, 0), parents - 1)


@inline
def _clear_margin(
    start: int, stop: int, color: HostArray, state: HostArray, level: Geometry
) -> tuple[int, int, int]:
    """Take the positions from `start` that are in its row, and clear those outside the picture.

    Return the first of the others, their count, and where the next positions start.
    """
    row = start // level.pitch
    end = min(stop, (row + 1) * level.pitch)
    left = row * level.pitch + MARGIN
    width = level.width if 0 <= row % level.rows - MARGIN < level.height else 0
    first, last = min(max(left, start), end), min(max(left + width, start), end)
    for low, high in (start, first), (last, end):
        for at in range(low, high):
            state[at] = OUTSIDE
            color[at] = color[level.plane + at] = color[2 * level.plane + at] = 0
    return first, last - first, end


@inline
def _pixel_at(level: Geometry, at: int) -> tuple[int, int, int]:
    """Return the picture, row and column of a position in the planes."""
    row, x = divmod(at, level.pitch)
    picture, y = divmod(row, level.rows)
    return picture, y - MARGIN, x - MARGIN


@_cuda.cpu_impl
def fill_level(
    start: int,
    stop: int,
    values: HostArray,
    bands: int,
    bases: HostArray | None,
    trimap: EmptyIfAbsent,
    mask: HostArray | None,
    color: HostArray,
    state: HostArray,
    level: Geometry,
) -> None:
    while start < stop:
        at, count, start = _clear_margin(start, stop, color, state, level)
        picture, y, left = _pixel_at(level, at)
        first = (picture * level.height + y) * level.width + left
        given = trimap[first:]
        states = state[at:]
        for x in range(count):
            own = given[x] if len(trimap) else BACKGROUND
            states[x] = own if mask is None or mask[first + x] else OUTSIDE
        source = values[first * bands :]
        for c in range(3):
            target = color[c * level.plane + at :]
            if bases is None:
                for x in range(count):
                    target[x] = source[3 * x + c]
            else:
                target[:count] = 0
                for band in range(bands):
                    weight = bases[picture, band, c]
                    of_band = source[band:]
                    for x in range(count):
                        target[x] += of_band[np.uint64(x * bands)] * weight


@_cuda.cpu_impl
def mark_cells(start: int, stop: int, state: HostArray, pitch: int, marks: HostArray) -> None:
    across = pitch // CELL
    for row in range(start // across, (stop - 1) // across + 1):
        for cell in range(max(start, row * across), min(stop, (row + 1) * across)):
            at = CELL * cell + (CELL - 1) * row * pitch
            marks[cell] = any_lane(load_square(state, at, pitch) == UNKNOWN)


@_cuda.cpu_impl
def start_alpha(start: int, stop: int, state: HostArray, alpha: HostArray) -> None:
    states = state[start:stop]
    target = alpha[start:stop]
    for i in range(stop - start):
        target[i] = f32(0) if states[i] == OUTSIDE else f32(0.5) * f32(states[i])


@inline
def _counts(child: int, side: int) -> float:
    """Return 1 if a child in this state has a share in the colour of a parent on `side`."""
    return f32((child == side) | ((side == UNKNOWN) & (child != OUTSIDE)))


@_cuda.cpu_impl
def halve(
    start: int,
    stop: int,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    keeps_unknown: bool,
    parent_color: HostArray,
    parent_state: HostArray,
    parent: Geometry,
) -> None:
    shares = local((4, _CPU_RUN), np.float32)  # Of each child, in its parent's colour.
    plane, pitch = level.plane, level.pitch
    while start < stop:
        end = min(stop, start + _CPU_RUN)
        at, count, start = _clear_margin(start, end, parent_color, parent_state, parent)
        picture, y, left = _pixel_at(parent, at)
        first = level_row(level, picture, 2 * y) * pitch + 2 * left + MARGIN
        upper, lower = state[first:], state[first + pitch :]
        out = parent_state[at:]
        for x in range(count):
            seen = 0  # A bit for each state.
            children = upper[2 * x], upper[2 * x + 1], lower[2 * x], lower[2 * x + 1]
            for child in children:
                seen |= 1 << child
            side = UNKNOWN + (seen >> FOREGROUND & 1) - (seen >> BACKGROUND & 1)
            side = UNKNOWN if keeps_unknown & (seen >> UNKNOWN) else side
            out[x] = OUTSIDE if seen == 1 << OUTSIDE else side
            a, b = _counts(children[0], side), _counts(children[1], side)
            d, e = _counts(children[2], side), _counts(children[3], side)
            share = f32(1) / max(a + b + d + e, f32(1))
            shares[0, x], shares[1, x] = a * share, b * share
            shares[2, x], shares[3, x] = d * share, e * share
        for c in range(3):
            top, bottom = color[c * plane + first :], color[c * plane + first + pitch :]
            mean = parent_color[c * parent.plane + at :]
            for x in range(count):
                total = shares[0, x] * top[2 * x] + shares[1, x] * top[2 * x + 1]
                mean[x] = total + shares[2, x] * bottom[2 * x] + shares[3, x] * bottom[2 * x + 1]


@inline
def _clamped(values: HostArray, at: int) -> float:
    return min(max(values[at], f32(0)), f32(1))


@_cuda.simd_cpu_impl
def enlarge(
    start: int,
    stop: int,
    cells: HostArray,
    state: HostArray,
    level: Geometry,
    parent_alpha: HostArray,
    parent: Geometry,
    alpha: HostArray,
) -> None:
    pitch = level.pitch
    for cell in cells[start:stop]:
        row, left = divmod(cell_start(cell, pitch) - MARGIN, pitch)
        picture, top = divmod(row - MARGIN, level.rows)
        for y in range(top, top + CELL):
            other = second_parent(y, parent.height)
            near = level_row(parent, picture, y >> 1) * parent.pitch + MARGIN
            far = level_row(parent, picture, other) * parent.pitch + MARGIN
            for x in range(left, left + CELL):
                at = (row + y - top) * pitch + x + MARGIN
                if state[at] == UNKNOWN:
                    own = x >> 1
                    beside = second_parent(x, parent.width)
                    total = f32(9) * _clamped(parent_alpha, near + own)
                    total += f32(3) * _clamped(parent_alpha, near + beside)
                    total += f32(3) * _clamped(parent_alpha, far + own)
                    alpha[at] = (total + _clamped(parent_alpha, far + beside)) / f32(16)
