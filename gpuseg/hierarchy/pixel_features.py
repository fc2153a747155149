"""What pictures look like at each pixel: colour, edges and texture, whatever their bands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.backend import (
    Backend,
    CpuBackend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    arrays,
    ceil_div,
    f32,
    i64,
    inline,
    local,
    u64,
)
from gpuseg.imaging import bulk, color, smooth
from gpuseg.imaging.stacks import Stack

_MAX_CHROMAS = 4
_USUAL_RANGE = 0.9  # A photograph's, to which contrast is raised.
_MIN_RANGE = 0.03  # Below it, raising the contrast would only show noise.
_LIMIT = 3.0  # On raised values, so that a highlight does not outweigh its region.
_WILD = 0.08  # A lone pixel this far outside the usual range takes a neighbour's colour.
_RUN = 256  # Pixels whose edges the CPU measures together.
SAMPLES = 4096
_PICTURES_PER_TASK = 8
_OCTAVES_FROM = 300  # Texture counts from about one 8-bit level.
_FAINT_EDGE = 0.01  # A fainter edge has little say in the orientation.

_cuda = CudaFile(
    __file__, LIMIT=_LIMIT, USUAL_RANGE=_USUAL_RANGE, WILD=_WILD, FAINT_EDGE=_FAINT_EDGE
)


def _once(compute: Callable[["PixelFeatures"], Any]) -> Any:
    """As `cached_property`, which in Python 3.11 makes all threads share one lock."""

    def get(self: "PixelFeatures") -> Any:
        if compute.__name__ not in vars(self):
            vars(self)[compute.__name__] = compute(self)
        return vars(self)[compute.__name__]

    return property(get, doc=compute.__doc__)


class Contrast(NamedTuple):
    """From each picture's Lab or intensities to its colour: ``values @ matrix - center``."""

    matrix: HostArray  # (pictures, bands, colours)
    center: HostArray

    @classmethod
    def from_values(cls, backend: Backend, values: DeviceArray, mask: DeviceArray | None) -> Self:
        """Spread the bulk of each picture over the usual range. This waits for the device."""
        samples = bulk.draw_sample(backend, values, mask, SAMPLES)
        return cls.from_samples(
            samples, lambda: np.diff(arrays.min_max(backend, values, mask))[..., 0]
        )

    @classmethod
    def from_samples(cls, samples: HostArray, extents: Callable[[], HostArray]) -> Self:
        """`samples` are `bulk.draw_sample`'s, and `extents` gives each band's whole range."""
        samples = samples.swapaxes(0, 1)
        bases = np.array([_basis(sample[0]) for sample in samples])
        colors = (bases.swapaxes(1, 2)[:, None] @ samples).swapaxes(0, 1)
        groups = np.array_split(colors, ceil_div(len(samples), _PICTURES_PER_TASK), axis=1)
        with CpuBackend() as host:
            parts = host.map(lambda group: bulk.Bulk.from_sample(*group), groups)
        found = bulk.Bulk(*map(np.concatenate, zip(*parts, strict=True)))
        spans = found.high - found.low
        is_flat = ~(spans.max(axis=1, keepdims=True) > 0)
        if (found.noise_span > spans).any() or is_flat.any():  # Spots may be all there is.
            whole = np.einsum("pb,pbc->pc", np.fmax(extents(), 0), abs(bases))
            spans = np.where(is_flat, whole, np.fmax(spans, np.minimum(found.noise_span, whole)))
        gain = _USUAL_RANGE / np.maximum(spans.max(axis=1, keepdims=True), _MIN_RANGE)
        center = np.nan_to_num(np.hstack([found.low[:, :1], found.median[:, 1:]]))
        return cls(bases * gain[..., None], center * gain)


def plain_values(backend: Backend, stack: Stack) -> DeviceArray:
    """Return Lab for grey and RGB pictures, and the intensities of any others."""
    convert = color.lab if stack.channels in (1, 3) else color.intensities
    return convert(backend, stack, np.float32)


@dataclass(frozen=True)
class PixelFeatures:
    """The pictures of a stack lie one below another. All is float32, and zero where masked."""

    backend: Backend
    color: DeviceArray  # Lightness, then at least two chromas that have a median of zero.
    stack: Stack

    @classmethod
    def from_stack(cls, backend: Backend, stack: Stack, contrast: Contrast | None = None) -> Self:
        values = plain_values(backend, stack)
        matrix, center = contrast or Contrast.from_values(backend, values, stack.mask)
        height, width = stack.shape
        out = backend.xp.empty((len(stack) * height, width, center.shape[1]), np.float32)
        table = np.concatenate([matrix, center[:, None]], axis=1).astype(np.float32)
        backend.launch(
            raise_contrast,
            len(stack) * stack.size,
            values=values.reshape(-1),
            mask=_flat(stack.mask),
            height=height,
            width=width,
            bands=stack.channels,
            colors=center.shape[1],
            table=backend.xp.asarray(table),
            out=out.reshape(-1),
            cost=8,
        )
        return cls(backend, out, stack)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.color.shape[:2])

    @property
    def mask(self) -> DeviceArray | None:
        return None if self.stack.mask is None else self.stack.mask.reshape(self.shape)

    def blurred(self, values: DeviceArray, sigma: float) -> DeviceArray:
        pictures = values.copy().reshape(len(self.stack), *self.stack.shape, -1)
        blurred = smooth.gaussian(self.backend, pictures, (0, sigma, sigma), self.stack.mask)
        return blurred.reshape(values.shape)

    def edges(
        self,
        values: DeviceArray,
        lightness: float,
        chroma: float,
        orientation: DeviceArray | None = None,
    ) -> DeviceArray:
        """Return how strongly the weighted `values` change across one direction."""
        out = self.backend.xp.empty(self.shape, np.float32)
        self.backend.launch(
            measure_edges,
            out.size,
            values=values.reshape(-1),
            mask=_flat(self.mask),
            height=self.stack.shape[0],
            width=self.shape[1],
            channels=values.shape[-1],
            lightness=lightness,
            chroma=chroma,
            out=out.reshape(-1),
            orientation=_flat(orientation),
            cost=2,
        )
        return out

    @_once
    def smooth_color(self) -> DeviceArray:
        return self.blurred(self.color, 1)

    @_once
    def _fine(self) -> tuple[DeviceArray, DeviceArray]:
        orientation = self.backend.xp.empty((*self.shape, 2), np.float32)
        return self.edges(self.smooth_color, 1, 0, orientation), orientation

    @property
    def fine_edges(self) -> DeviceArray:
        return self._fine[0]

    @property
    def orientation(self) -> DeviceArray:
        """The cosine and sine of twice the angle of the fine edges, which fade with them."""
        return self._fine[1]

    @_once
    def chroma_edges(self) -> DeviceArray:
        return self.edges(self.smooth_color, 0, 1)

    @_once
    def broad_edges(self) -> DeviceArray:
        return self.edges(self.blurred(self.color, 3), 3, 6)

    @_once
    def texture(self) -> DeviceArray:
        """Fine contrast in octaves, from 0 for flat to about 6."""
        contrast = self.blurred(abs(self.color[..., :1] - self.smooth_color[..., :1]), 1.5)
        return self.backend.xp.log2(1 + _OCTAVES_FROM * contrast[..., 0])


def _flat(array: DeviceArray | None) -> DeviceArray | None:
    return None if array is None else array.reshape(-1)


def _basis(sample: HostArray) -> HostArray:
    """Keep Lab. Of other (bands, pixels), take the mean band and the rest's main components."""
    bands = len(sample)
    if bands in (1, 3):
        return np.eye(bands, 3)
    basis = np.zeros((bands, 1 + min(max(bands - 1, 2), _MAX_CHROMAS)))
    basis[:, 0] = 1 / bands
    sample = sample[:, ~np.isnan(sample[0])]
    if sample.size:
        rest = np.cov(sample - sample.mean(axis=0), bias=True)
        axes = np.linalg.eigh(rest)[1][:, :0:-1][:, :_MAX_CHROMAS]
        basis[:, 1 : 1 + axes.shape[1]] = axes / np.sqrt(bands)
    return basis


@inline
def _raised(values: HostArray, pixel: int, bands: int, table: HostArray, c: int) -> float:
    total, first = -table[u64(bands), c], u64(pixel * bands)
    if bands == 3:  # A fixed count needs no loop.
        for band in range(u64(3)):
            total += values[first + band] * table[band, c]
    else:
        for band in range(u64(bands)):
            total += values[first + band] * table[band, c]
    return min(max(total, f32(-_LIMIT)), f32(_LIMIT))


@inline
def _is_wild(lightness: float) -> bool:
    return lightness < f32(-_WILD) or lightness > f32(_USUAL_RANGE) + f32(_WILD)


@_cuda.cpu_impl
def raise_contrast(
    start: int,
    stop: int,
    values: HostArray,
    mask: HostArray,
    height: int,
    width: int,
    bands: int,
    colors: int,
    table: HostArray,
    out: HostArray,
) -> None:
    size = height * width
    for picture in range(start // size, (stop - 1) // size + 1):
        own = table[picture]
        for pixel in range(max(start, picture * size), min(stop, (picture + 1) * size)):
            source = pixel
            if _is_wild(_raised(values, pixel, bands, own, 0)):
                y, x = divmod(pixel - picture * size, width)
                is_alone = True
                for step in (
                    -int(x > 0),
                    int(x + 1 < width),
                    -width * (y > 0),
                    width * (y + 1 < height),
                ):
                    if step and (mask is None or mask[pixel + step]):
                        source = pixel + step
                        is_alone &= not _is_wild(_raised(values, source, bands, own, 0))
                source = source if is_alone else pixel
            is_valid = mask is None or mask[u64(pixel)]
            for c in range(u64(colors)):
                value = _raised(values, source, bands, own, c)
                out[u64(pixel * colors) + c] = value if is_valid else f32(0)


@_cuda.cpu_impl
def measure_edges(
    start: int,
    stop: int,
    values: HostArray,
    mask: HostArray,
    height: int,
    width: int,
    channels: int,
    lightness: float,
    chroma: float,
    out: HostArray,
    orientation: EmptyIfAbsent,
) -> None:
    first, last = 0 if lightness else 1, channels if chroma else 1
    differences, crosses = local((_RUN,), np.float32), local((_RUN,), np.float32)
    at = start
    while at < stop:
        # A run of pixels whose neighbours lie at the same distances. Its loops vectorise.
        y, x = at // width % height, at % width
        left, right = -i64(x > 0), i64(x + 1 < width)
        up, down = -width * (y > 0), width * (y + 1 < height)
        count = min(width - 1 - x if left and right else 1, stop - at, _RUN)
        if mask is not None:
            whole = 0
            while whole < count and _are_valid(mask, at + whole, left, right, up, down):
                whole += 1
            count = max(whole, 1)
            left, right = left * (mask[at] & mask[at + left]), right * (mask[at] & mask[at + right])
            up, down = up * (mask[at] & mask[at + up]), down * (mask[at] & mask[at + down])
        for i in range(count):
            differences[i] = crosses[i] = 0
        for c in range(first, last):
            half = (chroma if c else lightness) / f32(2)
            for i in range(count):
                here = (at + i) * channels + c
                dx = (
                    values[u64(here + right * channels)] - values[u64(here + left * channels)]
                ) * half
                dy = (
                    values[u64(here + down * channels)] - values[u64(here + up * channels)]
                ) * half
                differences[i] += dx * dx - dy * dy
                crosses[i] += f32(2) * dx * dy
        for i in range(count):
            difference, cross = differences[i], crosses[i]
            out[u64(at + i)] = np.sqrt(np.sqrt(difference * difference + cross * cross))
        for i in range(count if len(orientation) else 0):
            difference, cross = differences[i], crosses[i]
            square = np.sqrt(difference * difference + cross * cross)
            fading = f32(1) / (square + f32(_FAINT_EDGE) * f32(_FAINT_EDGE))
            orientation[u64(2 * (at + i))] = difference * fading
            orientation[u64(2 * (at + i) + 1)] = cross * fading
        at += count


@inline
def _are_valid(mask: HostArray, at: int, left: int, right: int, up: int, down: int) -> bool:
    return mask[at] & mask[at + left] & mask[at + right] & mask[at + up] & mask[at + down]
