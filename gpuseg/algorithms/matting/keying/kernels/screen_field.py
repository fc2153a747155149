"""The steps of `screens.fit`: the samples that lie near the screen's colour correct that colour.

Sums are (rows, columns, 4): weighted colours, then the weight.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import Color, axpy, dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    MIN_CHROMA,  # noqa: F401  # For the CUDA body.
    WIDE_SLOPE,
    along_and_square,
)
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    arrays,
    constants_in,
    f32,
    inline,
)

DARK = 0.05  # Added to the brightness, so that noise in a shadow has no saturation.
LIFT = 1e-3  # Added to each band, so that black counts as grey.
MIN_CONE = math.radians(3)
CONE_IN_MEDIANS = 4
# A veil takes chroma away. A sample of the screen's hue that lacks less than this share is a hot
# spot, shade or a floor, and counts as lying this much nearer to the screen's ray.
MAX_DEFICIT, NEARER = 0.08, 0.2
MAX_VARIANCE = 0.035**2  # Of such a sample's pixels, against its brightness. More is a pattern.
WIDER_SHARE = 1e-2  # The weight of a wider blur, which fills in where a narrower has no samples,
USUAL_SHARE = 1e-5  # and that of the usual colour.


class Limits(NamedTuple):
    """Which colours may be the screen's."""

    widest: float  # The angle.
    darkest: float  # The light, against that of the usual colour,
    brightest: float
    follows_light: bool  # or else of the field.


_cuda = CudaFile(__file__, Limits, constants_in(vars()))


class Samples(NamedTuple):
    """A picture's samples, and what `compare` last found for each."""

    source: dict[str, Any]  # As `compare_samples` reads them.
    colors: DeviceArray
    angles: DeviceArray  # One row: from the screen's colour there, or NaN if beyond the limits.
    field: DeviceArray

    @classmethod
    def from_picture(
        cls,
        backend: Backend,
        values: DeviceArray,
        rows: HostArray,
        columns: HostArray,
        usual: DeviceArray,
        limits: Limits,
    ) -> Self:
        """A sample is the mean of the pixels in a pair of `rows` and a pair of `columns`."""
        source = {
            "values": values.reshape(-1),
            "rows": backend.constant(rows * values.shape[2]),
            "columns": backend.constant(columns),
            "across": len(columns),
            "usual": usual,
            "limits": limits,
        }
        colors, field = (backend.xp.empty((len(rows), len(columns), 3), np.float32) for _ in "ab")
        return cls(source, colors, backend.xp.empty((1, colors.size // 3), np.float32), field)

    def compare(
        self, backend: Backend, hue: DeviceArray, fill: DeviceArray, light: DeviceArray
    ) -> None:
        """Take the screen's hue from two blurs of the sums, and the field's light from a third."""
        backend.launch(
            compare_samples,
            self.angles.size,
            **self.source,
            hue=hue,
            fill=fill,
            light=light,
            colors=self.colors,
            angles=self.angles,
            field=self.field,
        )

    def weighted(self, backend: Backend, narrows_cone: bool) -> DeviceArray:
        """Return sums whose weights fall to zero at the edge of a cone around the screen's ray."""
        sums = backend.xp.empty((*self.colors.shape[:2], 4), np.float32)
        median = arrays.quantiles(backend, self.angles, [0.5]).reshape(-1) if narrows_cone else None
        backend.launch(
            weigh_samples,
            self.angles.size,
            colors=self.colors,
            angles=self.angles,
            median=median,
            widest=self.source["limits"].widest,
            sums=sums,
        )
        return sums


@inline
def _color(values: HostArray, at: int) -> Color:
    return values[at], values[at + 1], values[at + 2]


@inline
def _length(color: Color) -> Any:
    return np.sqrt(dot(color, color))


@inline
def _scaled(share: float, color: Color) -> Color:
    return share * color[0], share * color[1], share * color[2]


@inline
def _unit(color: Color) -> Color:
    lifted = color[0] + f32(LIFT), color[1] + f32(LIFT), color[2] + f32(LIFT)
    return _scaled(f32(1) / (_length(lifted) + f32(1e-9)), lifted)


@_cuda.cpu_impl
def compare_samples(
    start: int,
    stop: int,
    values: HostArray,
    rows: HostArray,
    columns: HostArray,
    across: int,
    usual: HostArray,
    limits: Limits,
    hue: HostArray,
    fill: HostArray,
    light: HostArray,
    colors: HostArray,
    angles: HostArray,
    field: HostArray,
) -> None:
    screen, wider = _color(usual, 0), f32(WIDER_SHARE)
    for sample in range(start, stop):
        y, x = divmod(sample, across)
        own, power = (f32(0), f32(0), f32(0)), f32(0)
        for i in range(4):
            pixel = _color(values, 3 * (rows[y, i // 2] + columns[x, i % 2]))
            own, power = axpy(f32(0.25), pixel, own), power + f32(0.25) * dot(pixel, pixel)
        broad = axpy(wider, _color(fill[y, x], 0), _color(hue[y, x], 0))
        broad = axpy(f32(USUAL_SHARE), screen, broad)
        weight = hue[y, x, 3] + wider * fill[y, x, 3] + f32(USUAL_SHARE)
        behind = _scaled(f32(1) / weight, broad)
        ray = _unit(behind)
        angle = _length(minus(_unit(own), ray))
        like = behind if limits.follows_light else screen
        share = (_length(own) + f32(DARK / 5)) / (_length(like) + f32(DARK / 5))
        is_near = limits.darkest < share < limits.brightest and angle < limits.widest
        along, square = along_and_square(own, behind)
        shade = min(_length(own) / (_length(behind) + f32(LIFT)), f32(1))
        deficit = max(shade - along, f32(0)) + f32(WIDE_SLOPE) * np.sqrt(square)
        is_smooth = power < f32(1 + MAX_VARIANCE) * dot(own, own)
        if deficit < MAX_DEFICIT and is_smooth and not limits.follows_light:
            angle *= f32(NEARER)
        angles[0, sample] = angle if is_near else np.nan
        fine = axpy(wider, broad, _color(light[y, x], 0))
        lit = _scaled(_length(fine) / (light[y, x, 3] + wider * weight), ray)
        for c in range(3):
            colors[y, x, c], field[y, x, c] = own[c], lit[c]


@_cuda.cpu_impl
def weigh_samples(
    start: int,
    stop: int,
    colors: HostArray,
    angles: HostArray,
    median: EmptyIfAbsent,
    widest: float,
    sums: HostArray,
) -> None:
    cone = widest
    if len(median):
        cone = min(max(f32(CONE_IN_MEDIANS) * median[0], f32(MIN_CONE)), widest)
    for sample in range(start, stop):
        y, x = divmod(sample, sums.shape[1])
        share = angles[0, sample] / cone
        sums[y, x, 3] = weight = f32(1) - (share * share) * (share * share) if share < 1 else f32(0)
        for c in range(3):
            sums[y, x, c] = weight * colors[y, x, c]
