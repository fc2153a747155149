"""CIE Lab / 100 in float32 planes, to 0.1 of Lab's units, with the same bits on both backends.

`imaging.color.lab` is exact, and takes longer than all of SLIC. Here each power is a minimax fit of
square roots, which goes on rising past white.
"""

from gpuseg.backend import CudaFile, HostArray, inline, simd
from gpuseg.backend.simd import LANES, Lanes

_cuda = CudaFile(__file__)


@inline
def _linear(v: Lanes) -> Lanes:
    """Undo sRGB's transfer function."""
    curved = 0.000769 + v * (0.040064 + v * (0.323684 + 0.635501 * simd.sqrt(v)))
    return simd.where(v > 0.04045, curved, v * 0.0774)


@inline
def _f(t: Lanes) -> Lanes:
    """Lab's f(t), which is mostly the cube root."""
    second = simd.sqrt(t)
    fourth = simd.sqrt(second)
    root = 0.08708 - 0.499112 * simd.sqrt(fourth) + 1.23877 * fourth + 0.173334 * second
    return simd.where(t > 0.008856, root, 7.787 * t + 0.137931)


@_cuda.simd_cpu_impl
def planes_to_lab(start: int, stop: int, planes: HostArray, size: int) -> None:
    for at in range(start * LANES, stop * LANES, LANES):
        r = _linear(simd.load_part(planes, at, 0, size - at))
        g = _linear(simd.load_part(planes, size + at, 0, size - at))
        b = _linear(simd.load_part(planes, 2 * size + at, 0, size - at))
        x = _f(0.433946 * r + 0.376214 * g + 0.189825 * b)
        y = _f(0.212671 * r + 0.715160 * g + 0.072169 * b)
        z = _f(0.017757 * r + 0.109469 * g + 0.872705 * b)
        simd.store_part(planes, at, size - at, 1.16 * y - 0.16)
        simd.store_part(planes, size + at, size - at, 5 * (x - y))
        simd.store_part(planes, 2 * size + at, size - at, 2 * (y - z))
