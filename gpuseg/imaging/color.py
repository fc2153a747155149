"""Intensities and CIE Lab from an image's raw values."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from gpuseg.backend import Array, Backend, CudaFile, inline
from gpuseg.imaging.inputs import Image

_cuda = CudaFile(__file__)


def intensities(backend: Backend, image: Image, dtype: DTypeLike) -> Array:
    """Return a new array of `image` scaled to 0..1, with zero in masked pixels."""
    out = backend.xp.empty(image.pixels.shape, dtype)
    source = image.pixels.reshape(-1)
    backend.launch(rescale, out.size, source, image.low, 1 / image.span, out.reshape(-1))
    if image.mask is not None:
        backend.xp.copyto(out, 0, where=~image.mask[..., None])
    return out


def intensity_planes(backend: Backend, image: Image, length: int) -> Array:
    """As `intensities`, in one flat float32 row for each channel, padded with zeros to `length`."""
    out = backend.xp.empty((image.channels, length), np.float32)
    source = image.pixels.reshape(-1), image.channels, image.low, 1 / image.span
    backend.launch(rescale_to_planes, image.size, *source, length, out.reshape(-1), cost=4)
    out[:, image.size :] = 0
    if image.mask is not None:
        backend.xp.copyto(out[:, : image.size], 0, where=~image.mask.reshape(-1))
    return out


def lab(backend: Backend, image: Image, dtype: DTypeLike) -> Array:
    """Return sRGB as Lab / 100 (D65), or grey as L / 100, with zero in masked pixels."""
    if image.channels not in (1, 3):
        raise ValueError(
            f"Lab needs a grey or RGB image, not {image.channels} channels; "
            "use color_space='native'"
        )
    values = intensities(backend, image, dtype)
    backend.launch(srgb_to_lab, image.size, values.reshape(-1), image.channels, cost=16)
    return values


def hsv_cone(backend: Backend, values: Array) -> Array:
    """Return (v, v s sin h, v s cos h) of channels-last RGB. Grey is returned as it is."""
    xp = backend.xp
    if values.shape[-1] == 1:
        return values
    if values.shape[-1] != 3:
        raise ValueError(f"HSV needs a grey or RGB image, not {values.shape[-1]} channels")
    r, g, b = (values[..., c] for c in range(3))
    value = xp.maximum(xp.maximum(r, g), b)
    chroma = value - xp.minimum(xp.minimum(r, g), b)
    sixths = xp.where(
        value == r, g - b, xp.where(value == g, b - r + 2 * chroma, r - g + 4 * chroma)
    )
    hue = sixths / xp.maximum(chroma, 1e-12) * (math.pi / 3)
    return xp.stack([value, chroma * xp.sin(hue), chroma * xp.cos(hue)], axis=-1)


def as_rgb8(backend: Backend, image: Image) -> Array:
    """Return `image` for display: its first three bands, or its first as grey."""
    values = intensities(backend, image, np.float32)
    values = values[..., :3] if image.channels >= 3 else backend.xp.stack([values[..., 0]] * 3, -1)
    return backend.xp.rint(backend.xp.clip(values, 0, 1) * 255).astype(np.uint8)


def restore_bytes(backend: Backend, image: Image) -> Image:
    """Return `image` in 0..255 if it is an 8-bit picture that was divided by 255."""
    pixels, xp = image.pixels, backend.xp
    if pixels.dtype.kind != "f" or (image.low, image.span) != (0, 1):
        return image
    scaled = 255 * (pixels if image.mask is None else xp.where(image.mask[..., None], pixels, 0))
    levels = xp.rint(scaled)
    if float(abs(scaled - levels).max()) > 1e-4:  # Waits for the device.
        return image
    return replace(image, pixels=levels, span=255.0)


@_cuda.twin
def rescale(start: int, stop: int, pixels: Array, low: float, gain: float, out: Array) -> None:
    source, target = pixels[start:stop], out[start:stop]
    for i in range(stop - start):
        target[i] = (np.float64(source[i]) - low) * gain


@_cuda.twin
def rescale_to_planes(
    start: int,
    stop: int,
    pixels: Array,
    channels: int,
    low: float,
    gain: float,
    plane: int,
    out: Array,
) -> None:
    for c in range(channels):
        source, target = pixels[start * channels + c :], out[c * plane + start :]
        if channels == 3:  # A fixed stride lets the compiler vectorise.
            for i in range(stop - start):
                target[i] = (np.float64(source[3 * i]) - low) * gain
        else:
            for i in range(stop - start):
                target[i] = (np.float64(source[np.uint64(channels * i)]) - low) * gain


@inline
def _linear(value: float) -> float:
    return math.pow((value + 0.055) / 1.055, 2.4) if value > 0.04045 else value / 12.92


@inline
def _response(value: float) -> float:
    return float(np.cbrt(value)) if value > 0.008856 else 7.787 * value + 16 / 116


@_cuda.twin
def srgb_to_lab(start: int, stop: int, values: Array, channels: int) -> None:
    for pixel in range(start, stop):
        if channels == 1:
            values[pixel] = 1.16 * _response(_linear(values[pixel])) - 0.16
            continue
        at = 3 * pixel
        r, g, b = _linear(values[at]), _linear(values[at + 1]), _linear(values[at + 2])
        x = _response((0.412453 * r + 0.357580 * g + 0.180423 * b) / 0.95047)
        y = _response(0.212671 * r + 0.715160 * g + 0.072169 * b)
        z = _response((0.019334 * r + 0.119193 * g + 0.950227 * b) / 1.08883)
        values[at], values[at + 1], values[at + 2] = 1.16 * y - 0.16, 5 * (x - y), 2 * (y - z)
