"""Making a network's classes follow a picture's regions.

A doubtful pixel takes the mean probabilities of its own region nearby, so that a region which leaks
further off has no say. A mask of a network's tokens is often wrong by a whole cell, which no slope
of its scores shows, so there each region that does not leak takes one class. The constants were
chosen on masks of the matting subjects, and those for tokens on some of BSDS500's objects too.
"""

import math
from typing import Annotated

import numpy as np

from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    InputArray,
    arrays,
    device_context,
    segment_ops,
)
from gpuseg.imaging import distance, inputs, smooth
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.imaging.inputs.label_images import IndexedLabels, validate_features
from gpuseg.imaging.resampling import Axis, resample
from gpuseg.parameters.declaration import Bounds, OnlyFor, validated
from gpuseg.regions.kernels.window_means import TAPS, window_means
from gpuseg.regions.measuring import region_means
from gpuseg.segments.adjacency import adjacency_edges

_MAX_PROBABILITY = 1.01  # With room for rounding in half precision.
_SURE = 0.97
_SPECKLED = 0.15  # The share of the pairs of neighbours that differ in class.


_NEAR, _WIDE, _AROUND = 0.15, 0.45, 0.8  # The windows' radii, in units of the reach.
_WIDE_GAIN = 1.25
# A blur bridges the slivers between regions. Its sigma is this share of the softness, at most so
# much.
_BRIDGE, _MAX_BRIDGE = 0.15, 1.6
# A blur rounds off tips and gaps. Its opposite is added at this gain, between these reaches.
_SHARPENING, _SOFT_REACHES = 1.15, (3, 10)

# An enlarged hard mask's edges are linear ramps, on which the unsaturated pixels' mean probability
# of their class is 0.76 to 0.79. Softer scores have tails, which make that 0.80 or more.
_SATURATED, _MAX_RAMP_MEAN = 0.999, 0.795
_MIN_RAMP = 4  # Pixels.
_MAX_RAMPS = 0.6  # Their share of the picture. Scores that are sure nowhere have no tails either.
# A region leaks if this share of it is of another class, and over a ramp away from any doubt.
_LEAK_SHARE = 0.03


@validated
def snap(
    labels: ArrayT,
    scores: InputArray,
    *,
    whole: bool = False,
    reach: Annotated[float | None, Bounds(1, 1000), OnlyFor(whole=False)] = None,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    start_label: int = 1,
    device: Device = None,
) -> ArrayT:
    """Let each region settle its doubtful pixels' class, so that classes follow its edges.

    Parameters
    ----------
    labels : array, (H, W) or (D, H, W)
        Whole numbers, one for each region.
    scores : array
        Shaped as `labels`, with a channel for each class: probabilities, or else logits. A single
        map is the probability of class 1. A coarser map, such as a mask of tokens, is enlarged
        linearly.
    whole : bool
        Give each whole region the class of its highest mean score, however sure its pixels are.
        That is also done for scores that are speckled with noise.
    reach : float
        The width in pixels of the band in which a class's edge may lie. By default it is that of
        the scores' own soft edges, and sure pixels keep their class. Give it for a hard mask.
        A hard mask that is coarse, or was enlarged linearly, needs none: each region then takes one
        class, unless it reaches far into another.
    mask, channel_axis, start_label, device : optional
        As in `measure`.

    Returns
    -------
    int32 array, shaped as `labels`
        Each pixel's class, or -1 where it is left out.
    """
    with device_context(labels, device) as context:
        backend = context.backend
        regions, features, _ = validate_features(
            context, labels, start_label, scores, channel_axis, mask, "scores", may_be_coarse=True
        )
        ids = regions.ids
        is_coarse = features.shape[:-1] != ids.shape
        valid = None if is_coarse else ids >= 0
        least, greatest = inputs.finite_extremes(backend, features, "scores", valid)
        are_logits = least < 1 - _MAX_PROBABILITY or greatest > _MAX_PROBABILITY
        if are_logits and features.shape[-1] == 1:
            raise ValueError("a single map of scores must be probabilities from 0 to 1")
        is_hard = False
        if is_coarse:
            is_hard = not arrays.count_nonzero(backend, (features != 0) & (features != 1))
            features = _enlarged(backend, features, ids.shape)
        if whole:
            return context.from_backend(_by_region(backend, regions, features))
        settled = _settled(backend, regions, features, are_logits, reach, is_hard)
        return context.from_backend(settled)


def _enlarged(backend: Backend, scores: DeviceArray, shape: tuple[int, ...]) -> DeviceArray:
    sides = zip(scores.shape, (*shape, scores.shape[-1]), strict=True)
    axes = tuple(Axis(old, old / new) for old, new in sides)
    return resample(backend, scores.astype(np.float32), axes)


def _by_region(backend: Backend, regions: IndexedLabels, scores: DeviceArray) -> DeviceArray:
    winners = _winners(region_means(backend, regions, scores))
    return segment_ops.gather(backend, regions.ids, winners)


def _winners(p: DeviceArray) -> DeviceArray:
    return (p[..., 0] > 0.5 if p.shape[-1] == 1 else p.argmax(axis=-1)).astype(np.int32)


def _settled(
    backend: Backend,
    regions: IndexedLabels,
    scores: DeviceArray,
    are_logits: bool,
    reach: float | None,
    is_hard: bool,
) -> DeviceArray:
    xp, is_valid = backend.xp, regions.ids >= 0
    p = xp.where(is_valid[..., None], scores, 0).astype(np.float32)
    if are_logits:
        p = xp.exp(p - p.max(axis=-1, keepdims=True))
        p /= p.sum(axis=-1, keepdims=True)
    classes = xp.where(is_valid, _winners(p), np.int32(-1))
    softness, is_speckled = _softness(backend, classes, p)
    if reach is not None:
        return _by_windows(backend, regions.ids, p, is_valid, softness, reach)
    if is_speckled:
        return _by_region(backend, regions, scores)
    sureness = abs(p[..., 0] - 0.5) + 0.5 if p.shape[-1] == 1 else p.max(axis=-1)
    sureness = xp.where(is_valid, sureness, np.float32(1))
    is_open = sureness < _SURE
    nearby = _by_windows(backend, regions.ids, p, is_open, softness, softness)
    nearby = xp.where(is_open, nearby, classes)
    if softness < _MIN_RAMP or not (is_hard or _has_linear_ramps(backend, sureness)):
        return nearby
    whole = _by_region(backend, regions, scores)
    squares = distance.squared_distances(backend, is_open, (1.0,) * is_open.ndim)
    is_astray = (squares > softness**2) & (whole != classes)
    shares = region_means(backend, regions, is_astray[..., None].astype(np.uint8))[:, 0]
    leaks = segment_ops.gather(backend, regions.ids, (shares > _LEAK_SHARE).astype(np.int32))
    return xp.where(leaks > 0, nearby, whole)


def _has_linear_ramps(backend: Backend, sureness: DeviceArray) -> bool:
    """Tell whether the scores are a hard mask that was enlarged. This waits for the device."""
    on_ramps = sureness < _SATURATED
    count = arrays.count_nonzero(backend, on_ramps)
    ids = on_ramps.astype(np.int32) - 1
    total = backend.to_host(segment_ops.segment_sum(backend, ids, 1, sureness))[0]
    return bool(total < _MAX_RAMP_MEAN * count and count < _MAX_RAMPS * sureness.size)


def _by_windows(
    backend: Backend,
    ids: DeviceArray,
    p: DeviceArray,
    is_open: DeviceArray,
    softness: float,
    reach: float,
) -> DeviceArray:
    """Return the open pixels' classes, from the probabilities of their own regions nearby."""
    xp, is_valid = backend.xp, ids >= 0

    def mean_within(radius: float, groups: DeviceArray, least_stride: int = 1) -> DeviceArray:
        stride = max(round(radius * reach / TAPS), least_stride)
        return window_means(backend, p, groups, is_open, stride)

    mask = None if arrays.count_nonzero(backend, is_valid) == ids.size else is_valid
    wide = smooth.gaussian(
        backend, mean_within(_WIDE, ids, 2), min(_BRIDGE * softness, _MAX_BRIDGE), mask
    )
    settled = _WIDE_GAIN * wide + (1 - _WIDE_GAIN) * mean_within(_NEAR, ids)
    if gain := float(np.interp(softness, _SOFT_REACHES, (0, _SHARPENING))):
        settled += gain * (p - mean_within(_AROUND, xp.minimum(ids, 0)))
    return xp.where(is_valid, _winners(settled), np.int32(-1))


def _softness(backend: Backend, classes: DeviceArray, p: DeviceArray) -> tuple[float, bool]:
    """Return the pixels over which p would go from 0 to 1, at its slope between the classes.

    Also return whether the classes change so often that they must be noise.
    """
    count = max(p.shape[-1], 2)
    edges = adjacency_edges(backend, classes, count, Grid.face_connected(classes.shape))
    if not edges.here.size:
        return 1.0, False
    total = backend.to_host(edges.sum_feature_steps(backend, p)).sum()  # Waits for the device.
    step = total / edges.here.size / math.sqrt(min(p.shape[-1], 2))
    is_speckled = edges.here.size > _SPECKLED * classes.ndim * classes.size
    return float(np.clip(1 / step, 1, max(classes.shape) / 4 + 1)), is_speckled
