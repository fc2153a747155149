"""The colour-difference key, for a screen of any hue.

Grey has no chroma, so a grey subject's alpha is 1 less the pixel's chroma along the screen's. A
chroma across the screen's can only be the subject's own, and counts for the subject.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from gpuseg.algorithms.matting.kernels.algebra import Color, axpy, dot
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.backend import Backend, DeviceArray, HostArray, f32, inline
from gpuseg.backend.simd import Lanes, minimum, sqrt
from gpuseg.imaging.grid import Shape

# Cotangents of the angle in hue from the screen's at which a colour counts as opaque.
WIDE_SLOPE = 0.58  # 60 degrees. On green, that is the classic G - max(R, B).
NARROW_SLOPE = 1.4  # 35 degrees.
MIN_CHROMA = 1e-4  # Squared. Added to a screen's, which may be neutral.


class Backing(NamedTuple):
    """What is behind the subject."""

    color: DeviceArray  # The screen's usual one.
    field: DeviceArray  # As `screens.ScreenFit`'s.
    plate: DeviceArray | None  # As `Level.color`.

    @property
    def arguments(self) -> dict[str, object]:
        return {
            "screen": self.color,
            "field": self.field.reshape(-1),
            "field_shape": Shape.of(self.field.shape[:2]),
            "plate": None if self.plate is None else self.plate.reshape(-1),
        }

    def halved(self, backend: Backend, level: Level) -> "Backing":
        """Return the backing of `level`'s parent. Its plate averages the same pixels."""
        if self.plate is None:
            return self
        parent = replace(level, color=self.plate).halved(backend, keeps_unknown=True)
        return self._replace(plate=parent.color)


@inline
def chroma_of(color: Color) -> Color:
    gray = (color[0] + color[1] + color[2]) * f32(1 / 3)
    return color[0] - gray, color[1] - gray, color[2] - gray


@inline
def along_and_square(pixel: Color, behind: Color) -> tuple[Any, Any]:
    """As `along_and_across`, but with the second squared. This takes single colours too."""
    own, screen = chroma_of(pixel), chroma_of(behind)
    per_square = f32(1) / (dot(screen, screen) + f32(MIN_CHROMA))
    along = dot(own, screen) * per_square
    rest = axpy(-along, screen, own)
    return along, dot(rest, rest) * per_square


@inline
def along_and_across(pixel: Color, behind: Color) -> tuple[Lanes, Lanes]:
    """Return the pixel's chroma along that of the screen `behind` it and across, in its units."""
    along, square = along_and_square(pixel, behind)
    return along, sqrt(square)


@inline
def light_and_offset(pixel: Color, behind: Color) -> tuple[Lanes, Color]:
    """Return the multiple of the screen's colour that is nearest, and the step from there."""
    light = (dot(pixel, behind) + f32(MIN_CHROMA)) / (dot(behind, behind) + f32(MIN_CHROMA))
    return light, axpy(-light, behind, pixel)


@inline
def chroma_deficit(along: Lanes, across: Lanes, light: Lanes) -> Lanes:
    """Return the key's alpha, less the part that shade on the screen would explain."""
    return minimum(light, 1) - along + WIDE_SLOPE * across


@inline
def field_at(field: HostArray, shape: Shape, down: float, across: float) -> Color:
    """Interpolate a flat (rows, columns, 3) `field`, at these shares of the height and width."""
    _, rows, columns = shape
    v = min(max(down * f32(rows) - f32(0.5), f32(0)), f32(rows - 1))
    u = min(max(across * f32(columns) - f32(0.5), f32(0)), f32(columns - 1))
    top, left = int(v), int(u)
    v, u = v - f32(top), u - f32(left)
    total = f32(0), f32(0), f32(0)
    for dy in range(2):
        for dx in range(2):
            at = 3 * (min(top + dy, rows - 1) * columns + min(left + dx, columns - 1))
            weight = (v if dy else f32(1) - v) * (u if dx else f32(1) - u)
            total = axpy(weight, (field[at], field[at + 1], field[at + 2]), total)
    return total
