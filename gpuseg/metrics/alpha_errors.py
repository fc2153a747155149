"""Errors of an alpha matte."""

import numpy as np

from gpuseg.backend import (
    CudaFile,
    Device,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    InputArray,
    arrays,
    ceil_div,
    device_context,
    f32,
    inline,
    local,
    u64,
    with_fallback,
)
from gpuseg.backend.simd import LANES, load, splat, total
from gpuseg.imaging.inputs import mattes

_RUN = 512  # Pixels that are summed in float32, before the runs are summed in float64.

_cuda = CudaFile(__file__, RUN=_RUN)


def sad(
    alpha: InputArray,
    truth: InputArray,
    trimap: InputArray | None = None,
    *,
    mask: InputArray | None = None,
    device: Device = None,
) -> float:
    """Return the sum of absolute differences between two mattes.

    Parameters
    ----------
    alpha, truth : array, (H, W)
        Each may be 0..1, 8-bit or 16-bit, and is read as 0..1.
    trimap : array, (H, W), optional
        Only its unknown area is scored. The default is every pixel.
    mask : array, (H, W), optional
        False where pixels are left out.
    device : {"auto", "cpu", "cuda", "cuda:N"}, optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    float
        The sum, in pixels. Papers divide it by 1000.
    """
    return _error(alpha, truth, trimap, mask, device, is_squared=False)[0]


def mse(
    alpha: InputArray,
    truth: InputArray,
    trimap: InputArray | None = None,
    *,
    mask: InputArray | None = None,
    device: Device = None,
) -> float:
    """Return the mean squared error between two mattes.

    Parameters
    ----------
    alpha, truth : array, (H, W)
        As in `sad`.
    trimap, mask, device : optional
        As in `sad`.

    Returns
    -------
    float
        From 0 to 1; 0 if no pixel is scored.
    """
    summed, count = _error(alpha, truth, trimap, mask, device, is_squared=True)
    return summed / max(count, 1)


@with_fallback
def _error(
    alpha: InputArray,
    truth: InputArray,
    trimap: InputArray | None,
    mask: InputArray | None,
    device: Device,
    is_squared: bool,
) -> tuple[float, int]:
    """Return the sum of the absolute or squared errors, and how many there are."""
    with device_context(alpha, device) as context:
        ours, our_white, valid = mattes.validate_painted(context, alpha, "alpha", mask=mask)
        theirs, white, valid = mattes.validate_painted(context, truth, "truth", ours.shape, valid)
        backend = context.backend
        runs = ceil_div(ours.size, _RUN)
        sums = backend.xp.empty((1, runs, 2), np.float32)

        def where_between(gray: DeviceArray, low: float, high: float) -> tuple[float, int]:
            backend.launch(
                sum_errors,
                runs,
                ours=ours.reshape(-1),
                our_white=our_white,
                theirs=theirs.reshape(-1),
                white=white,
                size=ours.size,
                gray=gray.reshape(-1),
                low=low,
                high=high,
                valid=None if valid is None else valid.reshape(-1),
                is_squared=is_squared,
                sums=sums.reshape(-1),
                cost=_RUN // 8,
            )
            ((summed, count),) = backend.to_host(arrays.column_sums(backend, sums))  # Waits.
            return float(summed), int(count)

        if trimap is None:
            return where_between(ours, -np.inf, np.inf)
        summed, count = where_between(*mattes.validate_gray_trimap(context, trimap, ours.shape))
        if count:
            return summed, count
        states = mattes.validate_trimap(context, trimap, ours.shape)
        return where_between(states, mattes.UNKNOWN - 1, mattes.UNKNOWN + 1)


@inline
def _alpha(value: float, white: float) -> float:
    return min(max(f32(value) / white, f32(0)), f32(1))


@_cuda.block_cpu_impl
def sum_errors(
    start: int,
    stop: int,
    ours: HostArray,
    our_white: float,
    theirs: HostArray,
    white: float,
    size: int,
    gray: HostArray,
    low: float,
    high: float,
    valid: EmptyIfAbsent,
    is_squared: bool,
    sums: HostArray,
) -> None:
    errors, is_scored = local((_RUN,), np.float32), local((_RUN,), np.uint8)
    for run in range(start, stop):
        first, length = u64(run * _RUN), u64(min(_RUN, size - run * _RUN))
        count = np.int32(0)
        for i in range(length):
            is_scored[i] = (f32(gray[first + i]) > low) & (f32(gray[first + i]) < high)
        for i in range(length if len(valid) else u64(0)):
            is_scored[i] &= valid[first + i]
        for i in range(length):
            count = np.int32(count + is_scored[i])
        lanes = splat(0)
        if count:
            for i in range(length):
                error = abs(_alpha(ours[first + i], our_white) - _alpha(theirs[first + i], white))
                errors[i] = error * (error if is_squared else f32(1)) * f32(is_scored[i])
            errors[length:] = 0
            for i in range(0, _RUN, LANES):
                lanes += load(errors, i)
        sums[2 * run], sums[2 * run + 1] = total(lanes), count
