"""Sixteen float32 values as one SIMD value, for CPU kernels.

Numba vectorises only simple loops, and never a float sum. A kernel written with `Lanes` reads like
its CUDA body, with a lane in place of a thread, and rounds the same on every processor.

Lanes take ``+ - * /``, ``abs`` and comparisons, with each other or with any number. A comparison
gives a mask for `where`; masks take ``&`` and ``|``. No function here works outside a kernel, and
none checks bounds.
"""

from gpuseg.backend.kernel import LANES
from gpuseg.backend.simd.functions import (
    LOG2_E,
    any_lane,
    clamp,
    exp2,
    fma,
    lane_numbers,
    log2,
    maximum,
    minimum,
    power,
    splat,
    sqrt,
    total,
    where,
)
from gpuseg.backend.simd.loads import (
    load,
    load_part,
    load_square,
    store,
    store_part,
    store_square,
)
from gpuseg.backend.simd.vector import LaneMask, Lanes

__all__ = [
    "LANES",
    "LOG2_E",
    "LaneMask",
    "Lanes",
    "any_lane",
    "clamp",
    "exp2",
    "fma",
    "lane_numbers",
    "load",
    "load_part",
    "load_square",
    "log2",
    "maximum",
    "minimum",
    "power",
    "splat",
    "sqrt",
    "store",
    "store_part",
    "store_square",
    "total",
    "where",
]
