"""A compositor's controls, which act on the solved matte."""

import math
from dataclasses import dataclass

import numpy as np

from gpuseg.algorithms.matting.kernels import color_difference
from gpuseg.algorithms.matting.kernels.algebra import dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    Backing,
    chroma_of,
    field_at,
)
from gpuseg.algorithms.matting.kernels.levels import MARGIN, Geometry, Level
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    constants_in,
    f32,
    inline,
)
from gpuseg.imaging.grid import Shape

BRIGHTNESS = 1 / 16  # Its weight in a squared distance from the screen, against chroma's.
SOFTNESS = 0.5  # Alpha is untouched from this share beyond the tolerance.

_cuda = CudaFile(__file__, Geometry, Shape, constants_in(vars(color_difference) | vars()))


@dataclass(frozen=True)
class Controls:
    """As `key` takes them."""

    despill: float
    width: int | None
    tolerance: float
    black: float
    white: float
    choke: float

    def __post_init__(self) -> None:
        if not self.black < self.white:
            raise ValueError(f"black must be below white, but they are {self.black}, {self.white}")


def adjusted(
    backend: Backend,
    level: Level,
    backing: Backing,
    controls: Controls,
    keep: DeviceArray | None,
    alpha: DeviceArray,
    foreground: DeviceArray,
) -> DeviceArray:
    """Return one picture's alpha under the controls. Both layers given may be overwritten."""
    for step in range(math.ceil(controls.choke)):  # Crosses and squares in turn make an octagon.
        source, alpha = alpha, backend.xp.empty_like(alpha)
        backend.launch(
            erode_alpha,
            alpha.size,
            alpha=source.reshape(-1),
            height=level.height,
            width=level.width,
            has_corners=step % 2 == 1,
            amount=min(controls.choke - step, 1.0),
            out=alpha.reshape(-1),
        )
    if keep is not None or (controls.tolerance, controls.black, controls.white) != (0, 0, 1):
        backend.launch(
            adjust_matte,
            alpha.size,
            color=level.arguments["color"],
            level=level.geometry,
            **{name: backing.arguments[name] for name in ("field", "field_shape", "plate")},
            tolerance=controls.tolerance,
            black=controls.black,
            white=controls.white,
            keep=None if keep is None else keep.reshape(-1),
            alphas=alpha.reshape(-1),
            foreground=foreground.reshape(-1),
            cost=4,
        )
    return alpha


@inline
def _clamped(value: float) -> float:
    return min(max(value, f32(0)), f32(1))


@_cuda.cpu_impl
def erode_alpha(
    start: int,
    stop: int,
    alpha: HostArray,
    height: int,
    width: int,
    has_corners: bool,
    amount: float,
    out: HostArray,
) -> None:
    for y in range(start // width, (stop - 1) // width + 1):
        left, right = max(start - y * width, 0), min(stop - y * width, width)
        own, least = alpha[y * width + left :], out[y * width + left : y * width + right]
        least[:] = np.inf
        for v in range(max(y - 1, 0), min(y + 2, height)):
            reach = int(has_corners or v == y)
            for step in range(-reach, reach + 1):
                first, last = max(left, -step), min(right, width - step)
                source, target = alpha[v * width + first + step :], least[first - left :]
                for i in range(last - first):
                    target[i] = min(target[i], source[i])
        for i in range(len(least)):
            least[i] += (f32(1) - amount) * (own[i] - least[i])


@_cuda.cpu_impl
def adjust_matte(
    start: int,
    stop: int,
    color: HostArray,
    level: Geometry,
    field: HostArray,
    field_shape: Shape,
    plate: EmptyIfAbsent,
    tolerance: float,
    black: float,
    white: float,
    keep: EmptyIfAbsent,
    alphas: HostArray,
    foreground: HostArray,
) -> None:
    height, width, plane = level.height, level.width, level.plane
    for y in range(start // width, (stop - 1) // width + 1):
        for x in range(max(start - y * width, 0), min(stop - y * width, width)):
            i, at = y * width + x, (y + MARGIN) * level.pitch + x + MARGIN
            alpha, kept = alphas[i], keep[i] if len(keep) else f32(0)
            if alpha <= 0 and kept <= 0:
                continue
            if tolerance > 0:
                if len(plate):
                    behind = plate[at], plate[plane + at], plate[2 * plane + at]
                else:
                    down, across = (f32(y) + f32(0.5)) / f32(height), f32(x) + f32(0.5)
                    behind = field_at(field, field_shape, down, across / f32(width))
                step = minus((color[at], color[plane + at], color[2 * plane + at]), behind)
                chroma = chroma_of(step)
                square = f32(1 - BRIGHTNESS) * dot(chroma, chroma)
                square += f32(BRIGHTNESS) * dot(step, step)
                alpha *= _clamped((np.sqrt(square) / tolerance - f32(1)) / f32(SOFTNESS))
            alpha = _clamped((alpha - black) / (white - black))
            if kept > 0:
                alpha = kept + (f32(1) - kept) * alpha
                share = kept / alpha
                for c in range(3):
                    rest = (f32(1) - share) * foreground[3 * i + c]
                    foreground[3 * i + c] = share * color[c * plane + at] + rest
            alphas[i] = alpha
