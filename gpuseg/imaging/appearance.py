"""What a picture looks like at each pixel: colour, edges and texture, whatever its bands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuseg.backend import Array, Backend, CudaFile, f32
from gpuseg.imaging import color, inputs, smooth
from gpuseg.imaging.inputs import Image

_cuda = CudaFile(__file__)

_MOST_CHROMAS = 4
_USUAL_RANGE, _LEAST_RANGE = 0.9, 0.03  # Contrast is raised to the first, from at least the second.
_SAMPLES = 20_000


def _once(compute: Callable[["Appearance"], Array]) -> Array:
    """As `cached_property`, which in Python 3.11 makes all threads share one lock."""

    def get(self: "Appearance") -> Array:
        if compute.__name__ not in vars(self):
            vars(self)[compute.__name__] = compute(self)
        return vars(self)[compute.__name__]

    return property(get, doc=compute.__doc__)


@dataclass(frozen=True)
class Appearance:
    """All arrays are float32, and zero in masked pixels."""

    backend: Backend
    colour: Array  # Lightness, then at least two chromas that have a median of zero.
    image: Image

    @classmethod
    def of(cls, backend: Backend, image: Image) -> Self:
        """Use Lab for grey and RGB, else the mean band and the main components of the rest."""
        xp, mask, bands = backend.xp, image.mask, image.channels
        values = (color.lab if bands in (1, 3) else color.intensities)(backend, image, np.float32)
        if bands != 3:
            values = values @ xp.asarray(_basis(_sample(backend, values, mask)), np.float32)
        sample = _sample(backend, smooth.gaussian(backend, values.copy(), 1, mask), mask)
        centre = np.append(sample[:, 0].min(), np.median(sample[:, 1:], axis=0))
        gain = _USUAL_RANGE / max(float(np.ptp(sample, axis=0).max()), _LEAST_RANGE)
        values = xp.clip((values - xp.asarray(centre, np.float32)) * np.float32(gain), -100, 100)
        return cls(backend, values if mask is None else values * mask[..., None], image)

    @property
    def mask(self) -> Array | None:
        return self.image.mask

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.colour.shape[:2])

    def blurred(self, values: Array, sigma: float) -> Array:
        return smooth.gaussian(self.backend, values.copy(), sigma, self.mask)

    def weighted(self, lightness: float, chroma: float) -> Array:
        weights = [lightness] + [chroma] * (self.colour.shape[-1] - 1)
        return self.colour * self.backend.xp.asarray(weights, np.float32)

    def edges(self, values: Array, sigma: float) -> Array:
        """Return how strongly `values` change across one direction, at this scale."""
        out, source = self.backend.xp.empty(self.shape, np.float32), self.blurred(values, sigma)
        args = (
            source.reshape(-1),
            None if self.mask is None else self.mask.reshape(-1),
            *source.shape,
        )
        self.backend.launch(measure_edges, out.size, *args, out.reshape(-1), cost=8)
        return out

    @_once
    def fine_edges(self) -> Array:
        return self.edges(self.colour[..., :1], 1)

    @_once
    def chroma_edges(self) -> Array:
        return self.edges(self.colour[..., 1:], 1.5)

    @_once
    def broad_edges(self) -> Array:
        return 3 * self.edges(self.weighted(1, 2), 3)

    @_once
    def texture(self) -> Array:
        """Fine contrast in octaves, from 0 for flat to about 5."""
        sharp = self.blurred(self.colour[..., :1], 0.8)
        return self.backend.xp.log2(1 + 300 * self.blurred(abs(sharp - self.blurred(sharp, 2)), 1))[
            ..., 0
        ]


def _sample(backend: Backend, values: Array, mask: Array | None) -> Array:
    """Return pixels that count, on the host."""
    table = inputs.counted_values(backend, values, mask).reshape(-1, values.shape[-1])
    sample = backend.to_host(table[:: 1 + len(table) // _SAMPLES])  # Waits for the device.
    return sample if len(sample) else np.zeros((1, values.shape[-1]))


def _basis(sample: Array) -> Array:
    bands = sample.shape[1]
    basis = np.zeros((bands, 1 + min(max(bands - 1, 2), _MOST_CHROMAS)))
    basis[:, 0] = 1 / bands
    if bands > 1:
        rest = np.cov((sample - sample.mean(axis=1, keepdims=True)).T, bias=True)
        axes = np.linalg.eigh(rest)[1][:, :0:-1][:, :_MOST_CHROMAS]
        basis[:, 1 : 1 + axes.shape[1]] = axes / np.sqrt(bands)
    return basis


@_cuda.twin
def measure_edges(
    start: int,
    stop: int,
    values: Array,
    mask: Array,
    height: int,
    width: int,
    channels: int,
    out: Array,
) -> None:
    x = start % width
    for at in range(start, stop):
        left, right = at - (x > 0), at + (x + 1 < width)
        up, down = at - width * (at >= width), at + width * (at + width < len(out))
        if mask is not None:
            left, right = (
                left if mask[left] & mask[at] else at,
                right if mask[right] & mask[at] else at,
            )
            up, down = up if mask[up] & mask[at] else at, down if mask[down] & mask[at] else at
        difference = cross = f32(0)
        for c in range(channels):
            dx = (values[right * channels + c] - values[left * channels + c]) / f32(2)
            dy = (values[down * channels + c] - values[up * channels + c]) / f32(2)
            difference, cross = difference + (dx * dx - dy * dy), cross + f32(2) * dx * dy
        out[at] = np.sqrt(np.sqrt(difference * difference + cross * cross))
        x = x + 1 if x + 1 < width else 0
