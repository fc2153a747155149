"""Moving a plate by an affine map, with a gain and an offset for each band.

Where the plate cannot be trusted, it then moves towards the shot: in clipped highlights, in the
noise of deep shadows, and at sharp edges, which no map brings to the same fraction of a pixel.
"""

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import axpy
from gpuseg.backend import Backend, CudaFile, DeviceArray, HostArray, constants_in, f32, inline

CLIPPED = 0.015  # A value this near white may have been clipped.
DARK, DARK_NOISE = 0.3, 0.025  # Below this brightness the allowance grows, to so much at black.
MIN_EDGE, EDGE_SHARE = 0.04, 0.4  # Of the range of the four nearest pixels.

_cuda = CudaFile(__file__, constants_in(vars()))


def warped(
    backend: Backend, shot: DeviceArray, plate: DeviceArray, mapping: HostArray, tones: HostArray
) -> DeviceArray:
    """Return a new stack. Beyond its edges, the plate's difference from the shot goes on."""
    out = backend.xp.empty_like(plate)
    backend.launch(
        warp_plate,
        plate.size // 3,
        shot=shot.reshape(-1),
        plate=plate.reshape(-1),
        height=plate.shape[1],
        width=plate.shape[2],
        mapping=backend.xp.asarray(mapping.astype(np.float32).reshape(-1)),
        tones=backend.xp.asarray(tones.astype(np.float32).reshape(-1)),
        out=out.reshape(-1),
        cost=16,
    )
    return out


@inline
def _cubic(distance: float) -> float:
    """Return Catmull and Rom's weight of a pixel at this distance."""
    d = abs(distance)
    near = (f32(1.5) * d - f32(2.5)) * d * d + f32(1)
    return near if d < 1 else ((f32(2.5) - f32(0.5) * d) * d - f32(4)) * d + f32(2)


@inline
def _within(place: float, length: int) -> float:
    return min(max(place, f32(0)), f32(length - 1))


@_cuda.cpu_impl
def warp_plate(
    start: int,
    stop: int,
    shot: HostArray,
    plate: HostArray,
    height: int,
    width: int,
    mapping: HostArray,
    tones: HostArray,
    out: HostArray,
) -> None:
    half = f32(0.5)
    for pixel in range(start, stop):
        y, x = f32(pixel // width) + half, f32(pixel % width) + half
        wanted_v = mapping[0] * y + mapping[1] * x + mapping[2] - half
        wanted_u = mapping[3] * y + mapping[4] * x + mapping[5] - half
        v, u = _within(wanted_v, height), _within(wanted_u, width)
        covered = int(_within(y + (v - wanted_v), height)) * width
        covered += int(_within(x + (u - wanted_u), width))
        total = f32(0), f32(0), f32(0)
        for dy in range(-1, 3):
            for dx in range(-1, 3):
                row, column = int(v) + dy, int(u) + dx
                weight = _cubic(f32(row) - v) * _cubic(f32(column) - u)
                at = 3 * (min(max(row, 0), height - 1) * width + min(max(column, 0), width - 1))
                total = axpy(weight, (plate[at], plate[at + 1], plate[at + 2]), total)
        near = 3 * (int(v) * width + int(u))
        right, down = 3 * (int(u) + 1 < width), 3 * width * (int(v) + 1 < height)
        dark = f32(DARK_NOISE) * max(f32(1) - max(total) / f32(DARK), f32(0))
        for c in range(3):
            at = near + c
            four = plate[at], plate[at + right], plate[at + down], plate[at + down + right]
            limit = dark + f32(EDGE_SHARE) * max(max(four) - min(four) - f32(MIN_EDGE), f32(0))
            own = total[c] * tones[c] + tones[3 + c]
            is_clipped = tones[c] < 1 and abs(max(four) - f32(1)) < f32(CLIPPED)
            wanted = shot[3 * covered + c]
            step = max(wanted - own, -limit)
            found = own + (step if is_clipped else min(step, limit))
            found = min(found, wanted) if abs(wanted - f32(1)) < f32(CLIPPED) else found
            out[3 * pixel + c] = found + (shot[3 * pixel + c] - wanted)
