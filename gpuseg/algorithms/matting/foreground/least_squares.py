"""F and B by local least squares, from coarse to fine.

With a = alpha and b = 1 - alpha, a block of pixels of colours C has the normal equations::

    [ mean(w a a) + k l    mean(w a b)     ] [F]   [ mean(w a C) + k l F' ]
    [ mean(w a b)          mean(w b b) + l ] [B] = [ mean(w b C) + l B'   ]

F' and B' are interpolated from the blocks of twice the side, and fill in what this one cannot tell.
The weights w favour nearly pure pixels, whose alpha is seldom wrong. The last blocks are pixels.
"""

from typing import TypeAlias

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import TINY, in_gamut
from gpuseg.algorithms.matting.kernels.copies import copied
from gpuseg.algorithms.matting.kernels.levels import second_parent
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    HostArray,
    ceil_div,
    constants_in,
    f32,
    inline,
    u64,
)
from gpuseg.imaging.grid import Shape
from gpuseg.imaging.resampling import Axis, resample

STIFFNESS = 1.6  # k: a foreground's colour varies less than a background's.
MIXED_DISCOUNT = 0.65  # What w loses at an alpha of a half.
PIXEL_PRIOR = 2e-3  # l for single pixels, which must add up to the picture.
_BLOCK_PRIOR, _DECAY, _MIN_PRIOR = 0.13, 0.68, 1e-4  # l for blocks of 2x2, and as they double.

Four: TypeAlias = tuple[float, float, float, float]

_cuda = CudaFile(__file__, Shape, constants_in(vars()))


def separate(
    backend: Backend, values: DeviceArray, alpha: DeviceArray, mask: DeviceArray | None
) -> tuple[DeviceArray, DeviceArray]:
    """Return the foreground and background of channels-last `values`, which becomes the first."""
    height, width, bands = values.shape
    picture = {"alpha": alpha.reshape(-1), "shape": Shape(bands, height, width)}
    sums = backend.xp.empty((3 + 2 * bands, ceil_div(height, 2), ceil_div(width, 2)), np.float32)
    backend.launch(
        sum_blocks,
        sums[0].size,
        values=values.reshape(-1),
        **picture,
        mask=None if mask is None else mask.reshape(-1),
        sums=sums.reshape(-1),
        cost=16,
    )
    coarser = _colors(backend, sums, _BLOCK_PRIOR)
    del sums
    background = copied(backend, values)
    backend.launch(
        solve_pixels,
        alpha.size,
        **picture,
        coarser=coarser.reshape(-1),
        small=Shape.of(coarser.shape),
        foreground=values.reshape(-1),
        background=background.reshape(-1),
        cost=4,
    )
    return values, background


def _colors(backend: Backend, sums: DeviceArray, prior: float) -> DeviceArray:
    """Return the planes of F and B for each band in turn, from those of the five means."""
    coarser = None
    if sums[0].size > 1:
        halves = tuple(Axis(length, min(length, 2)) for length in sums.shape[1:])
        coarser = _colors(backend, resample(backend, sums, halves), prior * _DECAY)
    colors = backend.xp.empty((len(sums) - 3, *sums.shape[1:]), np.float32)
    backend.launch(
        solve_blocks,
        sums[0].size,
        sums=sums.reshape(-1),
        shape=Shape.of(colors.shape),
        prior=max(prior, _MIN_PRIOR),
        coarser=None if coarser is None else coarser.reshape(-1),
        small=Shape.of((1, 1) if coarser is None else coarser.shape),
        colors=colors.reshape(-1),
        cost=16,
    )
    return colors


@_cuda.cpu_impl
def sum_blocks(
    start: int,
    stop: int,
    values: HostArray,
    alpha: HostArray,
    shape: Shape,
    mask: HostArray | None,
    sums: HostArray,
) -> None:
    bands, height, width = shape
    across = (width + 1) // 2
    size = u64(len(sums) // (3 + 2 * bands))
    for row in range(start // across, (stop - 1) // across + 1):
        top, bottom = 2 * row * width, min(2 * row + 1, height - 1) * width
        for x in range(max(start - row * across, 0), min(stop - row * across, across)):
            right, block = min(2 * x + 1, width - 1), u64(row * across + x)
            p, q, r, s = (
                u64(top + 2 * x),
                u64(top + right),
                u64(bottom + 2 * x),
                u64(bottom + right),
            )
            a = alpha[p], alpha[q], alpha[r], alpha[s]
            w = _weight(a[0]), _weight(a[1]), _weight(a[2]), _weight(a[3])
            if mask is not None:
                w = _times(w, (f32(mask[p]), f32(mask[q]), f32(mask[r]), f32(mask[s])))
            b = f32(1) - a[0], f32(1) - a[1], f32(1) - a[2], f32(1) - a[3]
            wa, wb = _times(w, a), _times(w, b)
            sums[block], sums[block + size] = _dot(wa, a), _dot(wa, b)
            sums[block + size + size] = _dot(wb, b)
            n = u64(bands)
            for band in range(n):
                c = (
                    values[p * n + band],
                    values[q * n + band],
                    values[r * n + band],
                    values[s * n + band],
                )
                at = block + (u64(3) + band + band) * size
                sums[at], sums[at + size] = _dot(wa, c), _dot(wb, c)


@inline
def _weight(a: float) -> float:
    return f32(0.25) - f32(MIXED_DISCOUNT) * a * (f32(1) - a)


@inline
def _times(one: Four, other: Four) -> Four:
    return one[0] * other[0], one[1] * other[1], one[2] * other[2], one[3] * other[3]


@inline
def _dot(one: Four, other: Four) -> float:
    return (one[0] * other[0] + one[1] * other[1]) + (one[2] * other[2] + one[3] * other[3])


@inline
def _enlarged(coarser: HostArray, small: Shape, plane: int, y: int, x: int) -> float:
    near, far = min(y >> 1, small.height - 1), second_parent(y, small.height)
    left, right = min(x >> 1, small.width - 1), second_parent(x, small.width)
    one, other = (
        (plane * small.height + near) * small.width,
        (plane * small.height + far) * small.width,
    )
    around = (
        coarser[u64(one + left)],
        coarser[u64(one + right)],
        coarser[u64(other + left)],
        coarser[u64(other + right)],
    )
    return _dot(around, (f32(9 / 16), f32(3 / 16), f32(3 / 16), f32(1 / 16)))


@inline
def _solved(
    aa: float, ab: float, bb: float, ac: float, bc: float, f: float, b: float, prior: float
) -> tuple[float, float]:
    """Return F and B, given the prior colours `f` and `b`."""
    u, v = ac - aa * f - ab * b, bc - ab * f - bb * b
    aa, bb = aa + f32(STIFFNESS) * prior, bb + prior
    inverse = f32(1) / (aa * bb - ab * ab)
    return f + (bb * u - ab * v) * inverse, b + (aa * v - ab * u) * inverse


@_cuda.cpu_impl
def solve_blocks(
    start: int,
    stop: int,
    sums: HostArray,
    shape: Shape,
    prior: float,
    coarser: HostArray | None,
    small: Shape,
    colors: HostArray,
) -> None:
    planes, height, width = shape
    size = height * width
    for y in range(start // width, (stop - 1) // width + 1):
        first = y * width
        aa, ab, bb = sums[first:], sums[size + first :], sums[2 * size + first :]
        for plane in range(0, planes, 2):
            ac, bc = sums[(3 + plane) * size + first :], sums[(4 + plane) * size + first :]
            front, behind = colors[plane * size + first :], colors[(plane + 1) * size + first :]
            for x in range(max(start - first, 0), min(stop - first, width)):
                i = u64(x)
                f = b = mean = (ac[i] + bc[i]) / (aa[i] + ab[i] + ab[i] + bb[i] + f32(TINY))
                if coarser is not None:
                    f = _enlarged(coarser, small, plane, y, x)
                    b = _enlarged(coarser, small, plane + 1, y, x)
                f, b = _solved(aa[i], ab[i], bb[i], ac[i], bc[i], f, b, prior)
                front[i], behind[i] = in_gamut(f, mean), in_gamut(b, mean)


@_cuda.cpu_impl
def solve_pixels(
    start: int,
    stop: int,
    alpha: HostArray,
    shape: Shape,
    coarser: HostArray,
    small: Shape,
    foreground: HostArray,
    background: HostArray,
) -> None:
    bands, _, width = shape
    for y in range(start // width, (stop - 1) // width + 1):
        for x in range(max(start - y * width, 0), min(stop - y * width, width)):
            a = alpha[u64(y * width + x)]
            if not 0 < a < 1:
                continue
            rest = f32(1) - a
            for band in range(bands):
                at = u64((y * width + x) * bands + band)
                c = foreground[at]
                f = _enlarged(coarser, small, 2 * band, y, x)
                b = _enlarged(coarser, small, 2 * band + 1, y, x)
                f, b = _solved(
                    a * a, a * rest, rest * rest, a * c, rest * c, f, b, f32(PIXEL_PRIOR)
                )
                foreground[at], background[at] = in_gamut(f, c), in_gamut(b, c)
