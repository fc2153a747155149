"""How much memory a matte needs."""

import math

from gpuseg.algorithms.matting.kernels.levels import CELL, Level, padded
from gpuseg.algorithms.matting.solve.kernels.refinement import CELL_VALUES, STENCIL_VALUES
from gpuseg.backend import Backend, DeviceArray, ceil_div, memory

_FLOAT_BYTES = 4
# Estimates for the planes and moments of all levels, by the pixel of the finest.
_PIXEL_BYTES = 30
_PADDING_BYTES = 34
_MASK_BYTES = 16  # A rough mask on all levels, and its copies at the picture's size.
_POOL_BYTES = 20  # What CuPy's pool takes besides, with the inputs, as measured.


def footprint(
    shape: tuple[int, ...],
    channels: int,
    cells: float | None = None,
    refine: bool = True,
    has_mask: bool = False,
) -> float:
    """Return the bytes for each pixel, with this many unknown cells or else with all."""
    size = math.prod(shape)
    if cells is None:
        cells = math.prod(ceil_div(side, CELL) for side in shape)
    padding = math.prod(map(padded, shape)) - size
    planes = _PIXEL_BYTES + has_mask * _MASK_BYTES + _PADDING_BYTES * padding / size
    layer = _FLOAT_BYTES * channels
    solve = cells * _FLOAT_BYTES * (CELL_VALUES + refine * STENCIL_VALUES) / size
    return planes + layer + max(layer, solve)  # The second layer is made after the solve.


def check_room(
    backend: Backend, values: DeviceArray, level: Level, cells: int, refine: bool
) -> None:
    """Refuse a stack of `values` whose solve would not fit, now that its `cells` are counted."""
    pictures, height, width, channels = values.shape
    size = pictures * height * width
    needed = size * footprint(
        (height, width), channels, cells / pictures, refine, level.rough is not None
    )
    needed += size * _POOL_BYTES * (backend.kind == "cuda")
    what = f"an image of {size:,} pixels with so much unknown"
    held = values.nbytes + level.color.nbytes + level.state.nbytes
    memory.check_memory(
        backend, needed, what, f"narrow the trimap, or {memory.CHUNKED_REMEDY}", held
    )
