"""RRFCM's local term over the windows of a picture or a volume."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gpuseg.algorithms.fuzzy.kernels.iteration import (
    IS_STOPPED,
    NEAR_ONE_IN,
    SHARE,
    TOLERANCE,
    cuda_file,
)
from gpuseg.algorithms.fuzzy.kernels.points import Layout, Points
from gpuseg.backend import (
    Backend,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    ceil_div,
    ceil_div_inline,
    f32,
    inline,
    simd,
)
from gpuseg.backend.simd import LANES, Lanes, load, load_part, splat, store, store_part, where
from gpuseg.imaging.grid import Shape, lanes_origin

_MAX_LINKS = 384  # From items to their neighbours, that the first-level cache holds.


class Window(NamedTuple):
    reach: tuple[int, ...]  # Along each axis of the image.
    share: float  # The neighbours' share of the blend.
    tolerance: float  # Two values of one flat area differ by no more.


def pixels_within(reach: tuple[int, ...]) -> int:
    return math.prod(2 * radius + 1 for radius in reach)


@dataclass(frozen=True)
class Blend:
    """Each picture's window, and the points that `update` fills."""

    points: Points
    shape: Shape
    windows: DeviceArray
    largest_window: int
    out: Points

    @classmethod
    def from_windows(
        cls, backend: Backend, points: Points, shape: tuple[int, ...], windows: list[Window]
    ) -> Self:
        rows = [(*(0, *each.reach)[-3:], each.share, each.tolerance) for each in windows]
        planes = backend.xp.zeros((points.channels + 1, points.places), np.float32)
        out = replace(points, planes=planes[:-1], offsets=planes[-1:])
        largest = max(pixels_within(each.reach) for each in windows)
        table = backend.xp.asarray(np.array(rows, np.float32))
        return cls(points, Shape.of(shape), table, largest, out)

    def update(
        self,
        backend: Backend,
        labels: DeviceArray,
        is_first: bool = False,
        models: DeviceArray | None = None,
    ) -> Points:
        """Return each pixel's blend and offset. Pictures whose `models` have stopped are skipped.

        Ours: at first the labels say only what is valid. The neighbours are then those within the
        tolerance, which keeps edges sharp, or else all of them, which removes specks.
        """
        points = self.points
        depth, height, width = self.shape
        backend.launch(
            blend_with_neighbors,
            points.pictures * depth * height * ceil_div(width, LANES),
            points=points.planes,
            layout=points.layout,
            labels=labels,
            shape=self.shape,
            windows=self.windows,
            is_first=is_first,
            models=None if models is None else models.reshape(-1),
            model_size=0 if models is None else models.shape[1],
            blended=self.out.planes,
            offsets=self.out.offsets,
            cost=4 * self.largest_window,
        )
        return self.out


@inline
def _load_within(values: HostArray, at: int) -> Lanes:
    """As `load`, with zeros beyond the ends. Only there is it masked, which is slower."""
    left = values.size - at
    return load(values, at) if at >= 0 and left >= LANES else load_part(values, at, -at, left)


@cuda_file.simd_cpu_impl
def blend_with_neighbors(
    start: int,
    stop: int,
    points: HostArray,
    layout: Layout,
    labels: HostArray,
    shape: Shape,
    windows: HostArray,
    is_first: bool,
    models: EmptyIfAbsent,
    model_size: int,
    blended: HostArray,
    offsets: HostArray,
) -> None:
    channels, plane, length = layout
    depth, height, width = shape
    # The CPU takes a run of items from one row. It finds their neighbours once for all channels.
    most = 1
    for window in windows:
        most = max(most, int((2 * window[0] + 1) * (2 * window[1] + 1) * (2 * window[2] + 1)))
    run = max(_MAX_LINKS // most, 1)
    are_same = np.empty((run, most + 2, LANES), np.float32)  # Then their count, and the squares.
    steps, shifts = np.empty(most, np.int64), np.empty(most, np.int64)
    item = start
    while item < stop:
        row, left = lanes_origin(item, width)
        count = min(run, stop - item, ceil_div_inline(width - left, LANES))
        item += count
        picture, row = divmod(row, depth * height)
        if model_size and models[picture * model_size + IS_STOPPED]:
            continue
        z, y = divmod(row, height)
        origin = picture * length + row * width
        reach = int(windows[picture, 0]), int(windows[picture, 1]), int(windows[picture, 2])
        share = windows[picture, SHARE]
        tolerance = windows[picture, TOLERANCE]
        links = 0
        for u in range(-reach[2], reach[2] + 1):
            for w in range(-min(reach[0], z), min(reach[0] + 1, depth - z)):
                for v in range(-min(reach[1], y), min(reach[1] + 1, height - y)):
                    steps[links], shifts[links] = (w * height + v) * width + u, u
                    links += 1

        for i in range(count):
            x, same = left + i * LANES, are_same[i]
            label = _load_within(labels, origin + x)
            every_count = splat(-1)  # The pixel is not its own neighbour.
            for link in range(links):
                u = x + shifts[link]
                inside = (simd.lane_numbers() >= -u) & (simd.lane_numbers() < width - u)
                other = _load_within(labels, origin + x + steps[link])
                is_same = where(inside & (other == label), 1, 0)
                store(same, link * LANES, is_same)
                every_count += is_same
            store(same, most * LANES, every_count)
            store(same, (most + 1) * LANES, splat(0))

        for c in range(channels):
            for i in range(count):
                x, same = left + i * LANES, are_same[i]
                at = c * plane + origin + x
                own = _load_within(points, at)
                every = near = splat(0)
                near_count, every_count = splat(-1), load(same, most * LANES)
                if is_first:
                    for link in range(links):
                        is_same = load(same, link * LANES)
                        step = _load_within(points, at + steps[link]) - own
                        every += is_same * step
                        is_near = where(abs(step) <= tolerance, is_same, 0)
                        near += is_near * step
                        near_count += is_near
                    has_near = NEAR_ONE_IN * near_count >= every_count
                    every = where(has_near, near, every)
                    every_count = where(has_near, near_count, every_count)
                else:
                    for link in range(links):
                        step = _load_within(points, at + steps[link]) - own
                        every += load(same, link * LANES) * step
                step = every / simd.maximum(every_count, 1.0)
                store_part(blended, at, width - x, own + share * step)
                squares = load(same, (most + 1) * LANES) + step * step
                store(same, (most + 1) * LANES, squares)
                if c == channels - 1:
                    store_part(offsets, origin + x, width - x, squares * share * (f32(1) - share))
