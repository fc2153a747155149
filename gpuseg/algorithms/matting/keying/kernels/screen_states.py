"""A trimap from a screen: each cell gets flags, which spread, and then decide its pixels' states.

The thresholds are ours and empirical. They need only be safe, as the solve decides the rest.
"""

import numpy as np

from gpuseg.algorithms.matting.kernels.algebra import Color, dot, minus
from gpuseg.algorithms.matting.kernels.color_difference import (
    MIN_CHROMA,
    NARROW_SLOPE,
    WIDE_SLOPE,
    Backing,
    along_and_across,
    chroma_deficit,
    field_at,
    light_and_offset,
)
from gpuseg.algorithms.matting.kernels.levels import (
    CELL,
    LAYOUT,
    MARGIN,
    OUTSIDE,
    Geometry,
    Level,
    cell_start,
    color_at,
)
from gpuseg.algorithms.matting.keying.screens import NEUTRAL_DARKEST
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    ceil_div,
    constants_in,
    f32,
    i64,
    inline,
    local,
    simd,
)
from gpuseg.backend.simd import LANES, Lanes, any_lane, load_square, splat, store, where
from gpuseg.imaging.grid import Shape
from gpuseg.imaging.inputs.mattes import FOREGROUND, UNKNOWN

# Flags that spread a short way:
SUBJECT = 1  # Some pixel is not the screen under any light.
FAINT = 2  # Some pixel is a little off: a crease, shade or texture, or else a subject's edge.
TRANSLUCENT = 4  # Some pixel is not surely opaque.
NEAR_FLAGS = SUBJECT | FAINT | TRANSLUCENT
# And those that spread further:
SUBJECT_AROUND = 8
SOFT = 16  # All pixels look half transparent. Such an edge goes on beyond where its hue shows.
THICK = 32  # The cell and its neighbours are opaque.
SHOWS_SCREEN = 64  # Some pixel does, more than spill would. Far from one, all is opaque.
FAR_IN_NEARS = 4

OPAQUE = 0.88  # Of the key's alpha.
SPILLED = 0.7
CORE = 0.8  # The same, for the middle of a thin thing.
CLEAR, DENSE = 0.15, 0.8  # The limits of what looks half transparent.
ALIKE = 0.08  # A colour this near the screen's is not surely opaque, whatever its hue.
SAME_RAY = 0.94  # The squared cosine at which a plate's colour is the screen's.
SHADOW_TINT = 0.03  # A shadow as dark as black may move a colour this far off its ray.
# What a screen's own faults may reach: the chroma deficit of a pixel and of a cell's mean, and
# the distance from the ray, as a share of the screen's colour.
PIXEL_DEFICIT, CELL_DEFICIT, FAR_OFF_RAY = 0.3, 0.18, 0.2
DIM = 0.65  # Below this light a cell's limit falls with it, so that dark cloth is no shade.
# A coloured veil may lie over the screen where this much of its chroma is left, with no more than
# so much across it. Together they must exceed what spill gives.
VEIL_ALONG, VEIL_ACROSS = 0.12, 0.5
THIN_DARK, FAINT_DARK, FAINT_SHADE = 0.68, 0.94, 0.85  # Of the light beside it, and of the field.
# The limits on distances from the ray: so many times the median, but at least so much.
_PIXEL_LIMIT, _CELL_LIMIT = (4.5, 0.02), (3.5, 0.008)

_cuda = CudaFile(__file__, Geometry, Shape, LAYOUT, constants_in(vars()))


def set_states(
    backend: Backend,
    level: Level,
    backing: Backing,
    noise: float,
    mottle: float,
    darkest: float,
    width: int,
    marks_cores: bool,
    earlier: tuple[DeviceArray, DeviceArray] | None = None,
) -> DeviceArray:
    """Set the states of one picture's `level`, with at least `width` pixels unknown at an edge.

    `marks_cores` is for a trimap that is solved without the key: thin things get some foreground.
    Return the cells' own flags. Given an `earlier` frame's, and each cell's motion, still cells
    keep theirs.
    """
    own, motion = earlier or (backend.xp.empty(level.state.size // LANES, np.uint8), None)
    flags = own
    backend.launch(
        flag_cells,
        flags.size,
        **level.arguments,
        **backing.arguments,
        pixel_limit=max(_PIXEL_LIMIT[0] * noise, _PIXEL_LIMIT[1]),
        cell_limit=max(_CELL_LIMIT[0] * mottle, _CELL_LIMIT[1]),
        darkest=darkest,
        motion=motion,
        flags=flags,
        cost=128,
    )
    across = level.pitch // CELL
    for length, stride in (across, 1), (flags.size // across, across):
        source, flags = flags, backend.xp.empty_like(flags)
        near = min(ceil_div(width, CELL), length)
        backend.launch(
            dilate_flags,
            flags.size,
            flags=source,
            length=length,
            stride=stride,
            near=near,
            out=flags,
            cost=1 + near // 4,
        )
    # The solve wants some foreground, however soft.
    is_done, has_foreground = None, backend.xp.zeros(2, np.bool_)
    for unknown_flags in (TRANSLUCENT | SOFT, TRANSLUCENT):
        backend.launch(
            decide_states,
            flags.size,
            **level.arguments,
            **backing.arguments,
            flags=flags,
            unknown_flags=unknown_flags,
            marks_cores=marks_cores,
            is_done=is_done,
            has_foreground=has_foreground,
            cost=32,
        )
        is_done, has_foreground = has_foreground, has_foreground[1:]
    return own


@inline
def _behind(field: HostArray, shape: Shape, level: Geometry, at: int) -> Color:
    y, x = divmod(at - (MARGIN - CELL // 2) * (i64(level.pitch) + 1), level.pitch)
    r, g, b = field_at(field, shape, f32(y) / f32(level.height), f32(x) / f32(level.width))
    return splat(r), splat(g), splat(b)


@inline
def _opacity(pixel: Color, behind: Color, slope: float) -> Lanes:
    along, across = along_and_across(pixel, behind)
    step = minus(pixel, behind)
    return where(dot(step, step) > ALIKE * ALIKE, 1 - along + slope * across, 0)


@inline
def _mean(color: Color, share: Lanes) -> Color:
    r, g, b = color[0] * share, color[1] * share, color[2] * share
    return splat(simd.total(r)), splat(simd.total(g)), splat(simd.total(b))


@_cuda.simd_cpu_impl
def flag_cells(
    start: int,
    stop: int,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    screen: HostArray,
    field: HostArray,
    field_shape: Shape,
    plate: HostArray | None,
    pixel_limit: float,
    cell_limit: float,
    darkest: float,
    motion: EmptyIfAbsent,
    flags: HostArray,
) -> None:
    pitch = level.pitch
    usual = screen[0], screen[1], screen[2]
    steps = -CELL, CELL, -CELL * i64(pitch), CELL * i64(pitch)
    for cell in range(start, stop):
        if len(motion) and not motion[cell]:
            continue
        at = cell_start(cell, pitch)
        is_inside = load_square(state, at, pitch) < OUTSIDE
        flags[cell] = 0
        if not any_lane(is_inside):
            continue
        pixel = color_at(color, level, at)
        least, leeway = splat(darkest), splat(1)
        if plate is None:
            behind = _behind(field, field_shape, level, at)
        else:
            behind = color_at(plate, level, at)
            shared = dot(behind, usual)
            is_screen = shared * shared > SAME_RAY * dot(behind, behind) * dot(usual, usual)
            least, leeway = where(is_screen, least, NEUTRAL_DARKEST), where(is_screen, 1, 0)

        along, across = along_and_across(pixel, behind)
        is_veil = (along > VEIL_ALONG) & (across < VEIL_ACROSS) & (along + across / 2 > 1 - SPILLED)
        opacity = _opacity(pixel, behind, f32(NARROW_SLOPE))
        if not any_lane(where(is_inside, where(is_veil, 0, 1), 0) > 0):
            opacity = splat(0)
        if not any_lane(is_inside & (opacity < OPAQUE)):
            is_thick = True
            for step in steps:
                beside = color_at(color, level, at + step)
                is_thick &= not any_lane(_opacity(beside, behind, f32(NARROW_SLOPE)) < OPAQUE)
            flags[cell] = SUBJECT | SUBJECT_AROUND | THICK * is_thick
            continue
        as_gray = _opacity(pixel, behind, f32(0))
        found = TRANSLUCENT | SHOWS_SCREEN * any_lane(is_inside & (opacity < SPILLED))
        found |= SOFT * (not any_lane(is_inside & ((as_gray < CLEAR) | (as_gray >= DENSE))))

        light, offset = light_and_offset(pixel, behind)
        share = where(is_inside, 1, 0)
        share /= simd.total(share)
        mean_light, mean = splat(simd.total(light * share)), _mean(offset, share)
        tint = SHADOW_TINT * simd.minimum(abs(mean_light - 1), 1)
        brightness = simd.sqrt(dot(behind, behind) + MIN_CHROMA)
        slack = pixel_limit / brightness  # As a share of light.
        distance = simd.sqrt(dot(offset, offset))
        is_off, is_cell_off = (
            distance > pixel_limit + tint,
            simd.sqrt(dot(mean, mean)) > cell_limit + tint,
        )
        is_faint = is_off | is_cell_off | (light < FAINT_SHADE - slack / 2)

        mean_along, mean_across = along_and_across(_mean(pixel, share), _mean(behind, share))
        is_far = distance > leeway * FAR_OFF_RAY * brightness
        is_subject = is_off & (is_far | (chroma_deficit(along, across, light) > PIXEL_DEFICIT))
        allowed = CELL_DEFICIT * simd.minimum(mean_light / DIM, 1)
        is_pale = chroma_deficit(mean_along, mean_across, mean_light) > allowed
        is_subject = is_subject | (is_cell_off & (is_pale | (leeway == 0)))
        is_subject = is_subject | (light < least - slack / 4) | (light * least > 1 + slack)
        for pair in range(0, 4, 2):  # A thin dark line is darker than both its sides.
            sides = splat(9)
            for step in steps[pair], steps[pair + 1]:
                there = behind if plate is None else color_at(plate, level, at + step)
                beside = color_at(color, level, at + step)
                sides = simd.minimum(sides, light_and_offset(beside, there)[0])
            is_subject = is_subject | (light < THIN_DARK * sides - slack / 2)
            is_faint = is_faint | (light < FAINT_DARK * sides - slack / 2)
        if any_lane(is_subject & is_inside):
            found |= SUBJECT | SUBJECT_AROUND
        else:
            found &= ~SOFT
        flags[cell] = found | FAINT * any_lane(is_faint & is_inside)


@_cuda.cpu_impl
def dilate_flags(
    start: int, stop: int, flags: HostArray, length: int, stride: int, near: int, out: HostArray
) -> None:
    out[start:stop] = 0
    line = length * stride
    for first in range(start // line * line, stop, line):
        for step in range(-FAR_IN_NEARS * near, FAR_IN_NEARS * near + 1):
            low = max(start, first, first - step * stride)
            high = min(stop, first + line, first + line - step * stride)
            kept = np.uint8(255 if abs(step) <= near else 255 - NEAR_FLAGS)
            source, target = flags[max(low + step * stride, 0) :], out[low:]
            for i in range(high - low):
                target[i] |= source[i] & kept


@_cuda.simd_cpu_impl
def decide_states(
    start: int,
    stop: int,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    screen: HostArray,
    field: HostArray,
    field_shape: Shape,
    plate: HostArray | None,
    flags: HostArray,
    unknown_flags: int,
    marks_cores: bool,
    is_done: EmptyIfAbsent,
    has_foreground: HostArray,
) -> None:
    if len(is_done) and is_done[0]:
        return
    pitch = level.pitch
    states = local((LANES,), np.int32)
    for cell in range(start, stop):
        own = flags[cell]
        if not (own & SUBJECT or (own & FAINT and own & SUBJECT_AROUND)):
            continue  # It is BACKGROUND already.
        at = cell_start(cell, pitch)
        before = load_square(state, at, pitch)
        found = splat(UNKNOWN if own & unknown_flags and own & SHOWS_SCREEN else FOREGROUND)
        if marks_cores and not own & THICK and any_lane(before < OUTSIDE):
            behind = _behind(field, field_shape, level, at)
            least = splat(1)
            for step in (0, -1, 1, -i64(pitch), i64(pitch)):
                pixel = color_at(color, level, at + step)
                least = simd.minimum(least, _opacity(pixel, behind, f32(WIDE_SLOPE)))
            found = where(least >= CORE, FOREGROUND, found)
        found = where(before == OUTSIDE, OUTSIDE, found)
        if not has_foreground[0] and any_lane(found == FOREGROUND):
            has_foreground[0] = True
        store(states, 0, found)
        for lane in range(LANES):
            state[at + lane // CELL * pitch + lane % CELL] = states[lane]
