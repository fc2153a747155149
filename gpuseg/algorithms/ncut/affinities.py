"""How strongly neighbouring pixels are linked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpuseg.algorithms.ncut.graphs import Graph
from gpuseg.backend import Array, Backend, TooLarge
from gpuseg.imaging import arguments, color, texture
from gpuseg.imaging.appearance import Appearance

AFFINITIES = ("contour", "lab", "intensity", "rgb", "hsv", "texture", "position")

_LARGEST_RADIUS = 10
_CONTOUR_SIGMA = 0.1
# No link is weaker, or specks would take all the eigenvectors.
_CONTOUR_FLOOR, _FEATURE_FLOOR = 1e-4, 1e-3

_Shift = Callable[[Array, int, int], Array]


@dataclass(frozen=True)
class Affinity:
    name: str
    radius: float
    sigma: float | None
    spatial_sigma: float

    @classmethod
    def checked(
        cls, name: Any, radius: Any, sigma: Any, spatial_sigma: Any, has_contours: bool
    ) -> Self:
        if not isinstance(name, str):
            raise TypeError("affinity must be a name; pass a map as contours=, or use cut_graph")
        if arguments.one_of("affinity", name, AFFINITIES) != "contour" and has_contours:
            raise ValueError(f"contours needs affinity='contour', not {name!r}")
        radius = arguments.number("radius", radius, 1, _LARGEST_RADIUS)
        sigma = None if sigma is None else arguments.number("sigma", sigma, 1e-12, 1e12)
        spatial = 2 * radius if spatial_sigma is None else spatial_sigma
        return cls(
            name, radius, sigma, arguments.number("spatial_sigma", spatial, radius / 4, 1e12)
        )

    def check_size(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > (most := int(arguments.INDEX_LIMIT / (4 * self.radius**2))):
            raise TooLarge(
                f"the image has {math.prod(shape):,} pixels and the limit at radius {self.radius} "
                f"is {most:,}; crop or shrink it"
            )


def pixel_graph(
    backend: Backend, look: Appearance, affinity: Affinity, contours: Array | None
) -> Graph:
    """Link each pixel to those within the radius. Masked pixels get no links."""
    xp, (height, width), reach = backend.xp, look.shape, int(affinity.radius)
    offsets = [
        (dy, dx)
        for dy in range(min(reach, height - 1) + 1)
        for dx in range(-min(reach, width - 1), min(reach, width - 1) + 1)
        if (dy, dx) > (0, 0) and math.hypot(dy, dx) <= affinity.radius
    ]
    offsets.sort(key=lambda offset: math.hypot(*offset))
    if affinity.name == "contour":
        source = find_contours(backend, look) if contours is None else contours
        sigma, floor = affinity.sigma or _CONTOUR_SIGMA, _CONTOUR_FLOOR
    else:
        source, floor = _features(backend, look, affinity.name), _FEATURE_FLOOR
        sigma = (affinity.sigma or _usual_distance(source, look.mask)) ** 2

    weights = xp.zeros((len(offsets), height, width), np.float32)
    for plane, (dy, dx) in zip(weights, offsets, strict=True):

        def shifted(values: Array, y: int, x: int, dy: int = dy, dx: int = dx) -> Array:
            """Return the values (y, x) away from each pixel that has this link."""
            return values[y : height - dy + y, max(-dx, 0) + x : width - max(dx, 0) + x]

        if affinity.name == "contour":
            gap = _strongest_between(xp, source, shifted, dy, dx)
        else:
            gap = sum((shifted(band, dy, dx) - shifted(band, 0, 0)) ** 2 for band in source)
        nearness = math.exp(-(dy * dy + dx * dx) / affinity.spatial_sigma**2)
        link = (xp.exp(-gap / sigma) + floor) * nearness
        if look.mask is not None:
            link *= shifted(look.mask, 0, 0) & shifted(look.mask, dy, dx)
        shifted(plane, 0, 0)[...] = link
    steps = [dy * width + dx for dy, dx in offsets]
    return Graph.of_stencil(backend, steps, weights.reshape(len(offsets), height * width))


def find_contours(backend: Backend, look: Appearance) -> Array:
    """Return lines one pixel wide along the edges, with 1 for a strong one."""
    xp = backend.xp
    cue = look.fine_edges + 2 * look.chroma_edges + look.broad_edges
    sample = backend.to_host(cue.reshape(-1)[:: 1 + cue.size // 20_000])  # Waits for the device.
    cue /= max(float(np.quantile(sample[sample > 0], 0.99)) if sample.any() else 0, 0.05)
    padded = xp.pad(cue, 1, mode="edge")
    left, right, up, down = padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]
    is_upright = left + right < up + down
    return cue * xp.where(is_upright, (cue > left) & (cue >= right), (cue > up) & (cue >= down))


def _strongest_between(xp: Any, contours: Array, shifted: _Shift, dy: int, dx: int) -> Array:
    """Return the strongest contour on each link. Between two pixels, both must have it."""
    strongest, halves = shifted(contours, 0, 0), 2 * max(abs(dy), abs(dx))
    for half in range(1, halves + 1):
        y, x = dy * half / halves, dx * half / halves
        across = (math.floor, math.ceil) if dx > 0 else (math.ceil, math.floor)
        one, other = (
            shifted(contours, math.ceil(y), across[0](x)),
            shifted(contours, math.floor(y), across[1](x)),
        )
        strongest = xp.maximum(strongest, xp.minimum(one, other))
    return strongest


def _features(backend: Backend, look: Appearance, name: str) -> Array:
    """Return planes of the features whose distances weaken a link."""
    xp = backend.xp
    values = (
        look.blurred(look.weighted(1, 2), 1)
        if name == "lab"
        else color.intensities(backend, look.image, np.float32)
    )
    if name == "hsv":
        values = color.hsv_cone(backend, values)
    elif name == "texture":
        values = texture.doog_energies(backend, values.mean(axis=-1), look.mask)
    elif name in ("intensity", "position"):
        values = values.mean(axis=-1, keepdims=True) * (name == "intensity")
    return xp.ascontiguousarray(values.transpose(2, 0, 1))


def _usual_distance(planes: Array, mask: Array | None) -> float:
    """Return the mean distance between pixels three apart, but at least 5% of the greatest."""
    total = count = greatest = 0.0
    for bands, counts in (
        (planes, mask),
        (planes.swapaxes(1, 2), None if mask is None else mask.T),
    ):
        distances = sum((band[3:] - band[:-3]) ** 2 for band in bands) ** 0.5
        distances = distances if counts is None else distances[counts[3:] & counts[:-3]]
        if distances.size:  # Waits for the device.
            total, count = total + float(distances.sum(dtype=np.float64)), count + distances.size
            greatest = max(greatest, float(distances.max()))
    return max(total / max(count, 1), greatest / 20) or 0.1
