"""RRFCM's local term on a picture or a volume.

With x' the mean of a pixel's neighbours of the same label, the cost |x - v|^2 + g |x' - v|^2 is
(1 + g) times the squared distance from their blend, plus an offset that is the same for every v.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpuseg.algorithms.fuzzy.passes import Points
from gpuseg.backend import Array, Backend, CudaFile, f32, lanes
from gpuseg.backend.lanes import LANES, load_part, splat, store_part, where

_cuda = CudaFile(__file__)

LARGEST_WINDOW = 51
_LARGEST_AUTOMATIC = 11
_SECOND_DIFFERENCE = np.outer([1, -2, 1], [1, -2, 1]).ravel()


@dataclass(frozen=True)
class Window:
    reach: tuple[int, ...]  # Along each axis of the image.
    share: float  # The neighbours' share of the blend: g / (1 + g).
    tolerance: float  # Two values of one flat area differ by no more.

    @classmethod
    def for_noise(
        cls, patches: Array, spacing: tuple[float, ...], side: int | None, weight: float | None
    ) -> Self:
        """Choose the window from a host sample of 3x3 patches, (patches, 9, channels)."""
        noise, extent = 0.0, 1.0
        if len(patches):
            noise = 1.4826 * float(np.median(abs(_SECOND_DIFFERENCE @ patches))) / 6
            extent = float(np.ptp(np.percentile(patches[:, 4], [0.1, 99.9]))) or 1.0
        if side is None:  # A volume gets as many neighbours as a picture would, or a few more.
            wanted = min(max(2 * math.ceil(10 * noise / extent) + 1, 3), _LARGEST_AUTOMATIC) ** 2
            radius = next(r for r in range(1, wanted) if _volume(_reach(r, spacing)) >= wanted)
        else:
            radius = side // 2
        reach = _reach(radius, spacing)
        weight = _volume(reach) - 1 if weight is None else weight
        return cls(reach, weight / (1 + weight), 6 * noise + 0.01 * extent)


def _reach(radius: int, spacing: tuple[float, ...]) -> tuple[int, ...]:
    return tuple(int(radius / step + 0.49) for step in spacing)


def _volume(reach: tuple[int, ...]) -> int:
    return math.prod(2 * radius + 1 for radius in reach)


def patch_positions(positions: Array, shape: tuple[int, ...]) -> Array:
    """Return the flat positions, (patches, 9), around each of `positions` off the frame."""
    height, width = shape[-2:]
    y, x = positions // width % height, positions % width
    inner = positions[(y > 0) & (y < height - 1) & (x > 0) & (x < width - 1)]
    return inner[:, None] + (np.arange(-1, 2)[:, None] * width + np.arange(-1, 2)).ravel()


def blank_blend(backend: Backend, points: Points) -> Points:
    """Return points for `blend` to fill."""
    planes = backend.xp.empty((len(points.planes) + 1, points.counted.size), np.float32)
    planes[:, points.size :] = 0
    return replace(points, planes=planes[:-1], offsets=planes[-1:])


def blend(
    backend: Backend,
    points: Points,
    shape: tuple[int, ...],
    window: Window,
    labels: Array | None,
    out: Points,
) -> None:
    """Fill `out` with each pixel's blend and offset.

    Before there are `labels`, the neighbours are those within the tolerance, which keeps edges
    sharp, or else all of them, which removes specks.
    """
    tolerance = window.tolerance if labels is None else np.inf
    labels = points.counted.astype(np.int32) if labels is None else labels
    depth, height, width = (1, *shape)[-3:]
    reach = backend.xp.asarray((0, *window.reach)[-3:], np.int32)
    source = points.planes, points.counted.size, len(points.planes), labels, depth, height, width
    args = *source, reach, tolerance, window.share, out.planes, out.offsets
    items = depth * height * -(-width // LANES)
    backend.launch(blend_with_neighbours, items, *args, cost=4 * _volume(window.reach))


@_cuda.lane_twin
def blend_with_neighbours(
    start: int,
    stop: int,
    points: Array,
    plane: int,
    channels: int,
    labels: Array,
    depth: int,
    height: int,
    width: int,
    reach: Array,
    tolerance: float,
    weight: float,
    blended: Array,
    offsets: Array,
) -> None:
    for item in range(start, stop):
        row, part = divmod(item, -(-width // LANES))
        (z, y), x = divmod(row, height), part * LANES
        at = row * width + x
        label, offset = load_part(labels, at, 0, width - x), splat(0)
        for c in range(channels):
            own = load_part(points, c * plane + at, 0, width - x)
            every, near, every_count, near_count = splat(0), splat(0), splat(-1), splat(-1)
            for u in range(x - reach[2], x + reach[2] + 1):
                inside = (lanes.lane_numbers() >= -u) & (lanes.lane_numbers() < width - u)
                for w in range(max(z - reach[0], 0), min(z + reach[0] + 1, depth)):
                    for v in range(max(y - reach[1], 0), min(y + reach[1] + 1, height)):
                        other = (w * height + v) * width + u
                        same = inside & (load_part(labels, other, -u, width - u) == label)
                        step = load_part(points, c * plane + other, -u, width - u) - own
                        every, every_count = (
                            every + where(same, step, 0),
                            every_count + where(same, 1, 0),
                        )
                        same = same & (abs(step) <= tolerance)
                        near, near_count = (
                            near + where(same, step, 0),
                            near_count + where(same, 1, 0),
                        )
            near = near / lanes.maximum(near_count, 1.0)
            step = where(4 * near_count >= every_count, near, every / every_count)
            store_part(blended, c * plane + at, width - x, own + weight * step)
            offset += step * step
        store_part(offsets, at, width - x, offset * weight * (f32(1) - weight))
