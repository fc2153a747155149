"""Where in the unknown band a pixel lies: its distance to each known side, up to a limit.

One kernel measures down the columns. `distances` finishes along the rows, for one cell.
"""

import numpy as np

from gpuseg.algorithms.matting.kernels.levels import CELL, Geometry, Level
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    HostArray,
    constants_in,
    f32,
    inline,
    simd,
)
from gpuseg.backend.simd import Lanes, load_square, splat
from gpuseg.imaging.inputs.mattes import BACKGROUND, FOREGROUND, UNKNOWN

FAR = 17  # Stands for this many pixels or more. A coarser level sees across a wider band.
_CPU_RUN = 128  # Pixels of a row that are skipped together, if none is unknown.

_cuda = CudaFile(__file__, Geometry, constants_in(vars()), BACKGROUND=BACKGROUND)


def in_columns(backend: Backend, level: Level) -> DeviceArray:
    """Return flat planes for the background and then the foreground."""
    out = backend.xp.empty(2 * level.state.size, np.uint8)
    backend.launch(
        measure_columns,
        level.state.size,
        state=level.arguments["state"],
        level=level.geometry,
        out=out,
    )
    return out


@_cuda.cpu_impl
def measure_columns(
    start: int, stop: int, state: HostArray, level: Geometry, out: HostArray
) -> None:
    plane, rows, pitch = level.plane, level.rows, level.pitch
    last = start
    while last < stop:
        first, row = last, last // pitch
        last = min(stop, (row + 1) * pitch, first + _CPU_RUN)
        own, y = state[first:last], row % rows
        has_unknown = False
        for x in range(len(own)):
            has_unknown |= own[x] == UNKNOWN
        for half in range(2):
            side, found = np.uint8(half * FOREGROUND), out[half * plane + first :]
            for x in range(len(own)):
                found[x] = np.uint8(0) if own[x] == side else np.uint8(FAR)
            for step in range(max(1 - FAR, -y), min(FAR, rows - y) if has_unknown else -FAR):
                other, length = state[first + step * pitch :], np.uint8(abs(step))
                for x in range(len(own)):
                    is_found = (other[x] == side) & (own[x] == np.uint8(UNKNOWN))
                    found[x] = min(found[x], length if is_found else np.uint8(FAR))


@inline
def distances(columns: HostArray, plane: int, at: int, pitch: int) -> tuple[Lanes, Lanes]:
    """Return a cell's distances to the background and to the foreground."""
    x = at % pitch
    clear = opaque = splat(FAR * FAR)
    for step in range(max(1 - FAR, -x), min(FAR, pitch - CELL - x + 1)):
        back, fore = (
            load_square(columns, at + step, pitch),
            load_square(columns, plane + at + step, pitch),
        )
        clear = simd.minimum(clear, back * back + f32(step * step))
        opaque = simd.minimum(opaque, fore * fore + f32(step * step))
    return simd.sqrt(clear), simd.sqrt(opaque)
