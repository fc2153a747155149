"""The input rules for alpha mattes and trimaps."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    DeviceContext,
    HostArray,
    InputArray,
    arrays,
    atomics,
    ceil_div,
    ceil_div_inline,
    f32,
    inline,
    local,
    u64,
)
from gpuseg.imaging import bulk, inputs
from gpuseg.imaging.inputs import Extremes, trimap_codes
from gpuseg.imaging.inputs.trimap_codes import (
    BACKGROUND,
    FOREGROUND,
    GRAY,
    KINDS,
    SMALL,
    UNKNOWN,
    WHITE,
)
from gpuseg.imaging.ranges import MAX_LINEAR, OVERSHOOT, Sampler

__all__ = ["BACKGROUND", "FOREGROUND", "UNKNOWN"]

_WHITES = 1, 255, 1023, 4095, 16383, 65535  # Of fractions, and of 8, 10, 12, 14 and 16 bits.
_KNOWN_WITHIN = 0.1  # Of black or white, which leaves room for JPEG's artefacts.
_ROWS = 8  # That one item of `count_contacts` covers.
_CPU_RUN = 128  # Pixels that its CPU body tests at once for being flat.

_cuda = CudaFile(__file__, SMALL=SMALL, GRAY=GRAY, WHITE=WHITE, KINDS=KINDS, ROWS=_ROWS)


def validate_alpha(
    context: DeviceContext,
    array: InputArray,
    name: str,
    shape: tuple[int, ...] | None = None,
    mask: InputArray | None = None,
) -> tuple[DeviceArray, DeviceArray | None]:
    """Return a matte as float32 in 0..1, zero where masked, and the joined mask."""
    gray, white, valid = validate_painted(context, array, name, shape, mask)
    return as_alpha(context.backend, gray, white), valid


def validate_painted(
    context: DeviceContext,
    array: InputArray,
    name: str,
    shape: tuple[int, ...] | None = None,
    mask: InputArray | None = None,
) -> tuple[DeviceArray, int, DeviceArray | None]:
    """As `validate_alpha`, but return the matte's own values, and their white."""
    gray, extremes, valid = _validate_gray(context, array, name, shape, mask)
    white = white_of(extremes, name)
    return gray, 65535 if gray.dtype == np.uint16 and white > 255 else white, valid


def as_alpha(backend: Backend, gray: DeviceArray, white: int) -> DeviceArray:
    """Return a new float32 array in 0..1."""
    alpha = gray.astype(np.float32, copy=False)
    return backend.xp.clip(alpha if white == 1 else alpha / white, 0, 1)


def validate_probability(
    context: DeviceContext, mask: InputArray
) -> tuple[DeviceArray, int, Extremes]:
    """Return how likely each pixel of a rough mask is the subject's, in a Pixel dtype.

    The value that stands for certainty, and the least and greatest values, come with it.
    """
    backend = context.backend
    gray, extremes, _ = _validate_gray(context, mask, "mask", None, None)
    inputs.require_2d("trimap_from_mask")(gray.shape)
    white = white_of(extremes, "mask")
    if white == 1:
        return gray, white, extremes
    limits = limits_of([extremes], "mask")
    states = trimap_codes.mask_states(contacts_of(backend, gray[None], limits)[0], extremes[1])
    if states is None:
        return gray, white, extremes
    decoded = decode_states(backend, gray[None], limits, states[None])[0]
    return decoded, FOREGROUND, inputs.finite_extremes(backend, decoded, "mask")


def validate_trimap(
    context: DeviceContext, trimap: InputArray, shape: tuple[int, ...]
) -> DeviceArray:
    """Return BACKGROUND, UNKNOWN or FOREGROUND for each pixel, in uint8."""
    gray, extremes, _ = _validate_gray(context, trimap, "trimap", shape, None)
    return _states_of(context.backend, gray[None], [extremes])[0]


def validate_gray_trimap(
    context: DeviceContext, trimap: InputArray, shape: tuple[int, ...]
) -> tuple[DeviceArray, float, float]:
    """Return a trimap's own values, and the limits between which they are grey.

    If any are, they are its UNKNOWN pixels. Otherwise it needs `validate_trimap`.
    """
    gray, extremes, _ = _validate_gray(context, trimap, "trimap", shape, None)
    low, high = limits_of([extremes], "trimap")[0].tolist()
    return gray, low, high


def validate_trimaps(context: DeviceContext, trimaps: InputArray) -> DeviceArray:
    """As `validate_trimap`, for each of several planes."""
    gray = gray_of(context.backend, context.to_backend(trimaps, "trimap")[..., None], None)
    extremes = inputs.finite_min_max(context.backend, gray[..., None], None, "trimap")
    return _states_of(context.backend, gray, [inputs.overall_min_max(each) for each in extremes])


def limits_of(extremes: Sequence[Extremes], name: str) -> HostArray:
    """Return each plane's greatest value of black, and its least of white."""
    whites = [white_of(each, name) for each in extremes]
    return np.array([(w * _KNOWN_WITHIN, w * (1 - _KNOWN_WITHIN)) for w in whites], np.float32)


def contacts_of(backend: Backend, gray: DeviceArray, limits: HostArray) -> HostArray:
    """Return the contacts that `trimap_codes` reads, for each plane. This waits for the device."""
    planes, height, width = gray.shape
    strips = ceil_div(height, _ROWS)
    found = backend.xp.zeros(planes * KINDS * KINDS, np.uint64)
    backend.launch(
        count_contacts,
        planes * strips * width,
        gray=gray.reshape(-1),
        height=height,
        width=width,
        limits=backend.constant(limits),
        contacts=found,
    )
    counts = backend.to_host(found).astype(np.int64).reshape(planes, KINDS, KINDS)
    return counts + counts.swapaxes(1, 2)


def decode_states(
    backend: Backend, gray: DeviceArray, limits: HostArray, tables: HostArray
) -> DeviceArray:
    """Return the states of planes, whose kinds of value have those in their host `tables`."""
    states = backend.xp.empty(gray.shape, np.uint8)
    backend.launch(
        decode_trimaps,
        gray.size,
        gray=gray.reshape(-1),
        size=gray.size // len(gray),
        limits=backend.constant(limits),
        tables=backend.constant(tables),
        states=states.reshape(-1),
    )
    return states


def bands_to_read(channels: int, draw: Sampler) -> slice:
    """Return a cut-out's alpha channel, or else all the bands."""
    if channels not in (2, 4):
        return slice(None)
    sample = draw(bulk.MAX_SAMPLES)[0, 0]
    if not np.nansum(sample[-1]):  # The band is only padding.
        return slice(-1)
    return slice(-1, None) if trimap_codes.is_cut_out(sample) else slice(None)


def gray_of(backend: Backend, bands: DeviceArray, mask: DeviceArray | None) -> DeviceArray:
    """Return channels-last `bands` as one contiguous plane of a Pixel dtype.

    It is zero where masked, and where paint on a clear layer is missing.
    """
    xp = backend.xp
    gray = bands[..., 0]
    if bands.shape[-1] >= 3:
        gray = (gray.astype(np.float32) + bands[..., 1] + bands[..., 2]) / 3
    if bands.shape[-1] in (2, 4):
        mask = (bands[..., -1] != 0) & (True if mask is None else mask)
    gray = gray if mask is None else xp.where(mask, gray, xp.zeros((), gray.dtype))
    dtype = {"?": np.uint8, "B": np.uint8, "H": np.uint16}.get(gray.dtype.char, np.float32)
    return arrays.contiguous(backend, gray, dtype)


def require_shape(name: str, shape: tuple[int, ...]) -> inputs.ShapeCheck:
    """Return a `check_shape` that wants the image's."""

    def check(found: tuple[int, ...]) -> None:
        if found != tuple(shape):
            remedy = f"; trimap_from_mask(mask, shape={tuple(shape)}) makes one of that shape"
            raise ValueError(
                f"{name} has shape {found}; it must match the image's, {tuple(shape)}"
                + (remedy if name == "trimap" else "")
            )

    return check


def _validate_gray(
    context: DeviceContext,
    array: InputArray,
    name: str,
    shape: tuple[int, ...] | None,
    mask: InputArray | None,
) -> tuple[DeviceArray, Extremes, DeviceArray | None]:
    check_shape = None if shape is None else require_shape(name, shape)
    bands, valid = inputs.validate_bands(context, array, name, "auto", mask, check_shape)
    backend = context.backend
    channels = bands.shape[-1]
    bands = inputs.as_pixels(backend, bands) if channels in (2, 4) else bands
    read = bands_to_read(channels, partial(bulk.draw_sample, backend, bands[None], None))
    gray = gray_of(backend, bands[..., read], valid)
    return gray, inputs.finite_extremes(backend, gray, name), valid


def _states_of(backend: Backend, gray: DeviceArray, extremes: Sequence[Extremes]) -> DeviceArray:
    limits = limits_of(extremes, "trimap")
    pairs = zip(contacts_of(backend, gray, limits), extremes, strict=True)
    tables = np.array([trimap_codes.trimap_states(contacts, own[1]) for contacts, own in pairs])
    return decode_states(backend, gray, limits, tables)


def white_of(extremes: Extremes, name: str) -> int:
    """Return the white of painted values with these extremes. Dim ones are never stretched."""
    least, greatest = extremes
    if least < -max(greatest, 1) * OVERSHOOT:
        raise ValueError(f"{name} must go from 0 for background upwards, but it holds {least:g}")
    for white in _WHITES:
        if greatest <= (1 + OVERSHOOT) * white:
            return white
    raise ValueError(f"{name} must be in 0..1, 8-bit or 16-bit, but it holds {greatest:g}")


def is_linear_color(values: HostArray) -> bool:
    """Return whether one colour is linear light, whose white is 1. Whole numbers are 8-bit."""
    return bool(values.max() <= MAX_LINEAR and (values % 1).any())


@inline
def _kind_of(value: float, black: float, white: float) -> int:
    index = min(max(value, f32(0)), f32(SMALL))  # Floats throughout, which vectorise.
    return int(np.int32((f32(WHITE) if value >= white else f32(GRAY)) if value > black else index))


@_cuda.cpu_impl
def count_contacts(
    start: int,
    stop: int,
    gray: HostArray,
    height: int,
    width: int,
    limits: HostArray,
    contacts: HostArray,
) -> None:
    strips = ceil_div_inline(height, _ROWS)
    tallies = local((KINDS * KINDS,), np.int64)
    for strip in range(start // width, (stop - 1) // width + 1):
        plane = strip // strips
        top = strip % strips * _ROWS
        first, last = max(start - strip * width, 0), min(stop - strip * width, width)
        black, white = limits[plane]
        tallies[:] = 0
        for y in range(top, min(top + _ROWS, height)):
            at = (plane * height + y) * width + first
            across = min(last, width - 1) - first
            down = (last - first) * (y + 1 < height)
            for step, count in ((1, across), (np.int64(width), down)):
                line = gray[at : at + count]
                others = gray[at + step :]
                for block in range(0, count, _CPU_RUN):
                    low, high = u64(block), u64(min(block + _CPU_RUN, count))
                    differ = np.uint8(0)
                    for i in range(low, high):  # Most blocks are flat, and this vectorises.
                        differ |= np.uint8(line[i] != others[i])
                    for i in range(low, high if differ else low):
                        if line[i] != others[i]:
                            one = _kind_of(f32(line[i]), black, white)
                            other = _kind_of(f32(others[i]), black, white)
                            tallies[one * KINDS + other] += one != other
        for pair in range(KINDS * KINDS):
            if tallies[pair]:
                atomics.add(contacts, plane * KINDS * KINDS + pair, tallies[pair])


@_cuda.cpu_impl
def decode_trimaps(
    start: int,
    stop: int,
    gray: HostArray,
    size: int,
    limits: HostArray,
    tables: HostArray,
    states: HostArray,
) -> None:
    for picture in range(start // size, (stop - 1) // size + 1):
        first, last = max(start, picture * size), min(stop, (picture + 1) * size)
        source, target = gray[first:last], states[first:last]
        black, white = limits[picture]
        packed = np.uint32(0)  # Two bits for each kind: a shift vectorises, and a look-up does not.
        for kind in range(KINDS):
            packed |= np.uint32(tables[picture, kind]) << np.uint32(2 * kind)
        for i in range(last - first):
            shift = np.uint32(2 * _kind_of(f32(source[i]), black, white))
            target[i] = np.uint32(packed >> (shift & np.uint32(31))) & 3
