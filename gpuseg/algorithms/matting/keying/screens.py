"""Finding a screen's colour and its light, from a grid of samples.

These steps are ours, and their thresholds are empirical. Light scales a screen's colour, so its
pixels lie along a ray from black. Colours are intensities, and angles are between such rays.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.matting.keying.kernels import screen_field
from gpuseg.backend import Backend, DeviceArray, HostArray, Stage, arrays
from gpuseg.imaging import smooth

_SAMPLES = 6000
_APART = 2  # A sample is four pixels this far apart, since a camera's noise spans neighbours.

_DARK = screen_field.DARK
MIN_SATURATION = 0.15
_FULL_SATURATION = 0.6  # Up to this, a more saturated colour is more likely a screen.
_CANDIDATES, _VOTERS = 150, 2000
_VOTE_ANGLE, _MEMBER_ANGLE = math.radians(4), math.radians(9)
_BORDER = 0.06  # A screen, unlike a subject, reaches the top and the sides.
_BORDER_WEIGHT = 2
_USUAL_HUES = 62, 260  # Degrees, from olive to blue.
_UNUSUAL_ODDS = 0.3
_HINT_HUES = 55  # How far from a colour that is given the screen's hue may be.
_MIN_SHARE = 0.03
_MIN_UNUSUAL_SHARES = 0.2, 0.5  # Of the picture and of its border, for other hues.
_MAX_UNUSUAL_ANGLE = math.radians(2.5)  # The median. Wood and skin vary more,
_MAX_UNUSUAL_STEP = 0.025  # and are rougher: the median step between samples, in their brightness.
_MIN_ROUGH_SATURATION = 0.45  # Creased cloth is rough too, but more vivid than brick or sand.

# The least light, against that around it, at which a pixel may still be screen: by saturation.
NEUTRAL_DARKEST = 0.85
_DARKEST = (0.05, 0.3), (NEUTRAL_DARKEST, 0.3)
_CONE = screen_field.MIN_CONE, math.radians(12)  # The angle of a screen's own pixels.
_CONE_OF_GRAY = 0.45  # It takes at most this share of the angle between the screen and grey.
# Blurs, in samples. Hue drifts slowly, and must not follow a faint veil.
_LIGHT_SIGMA, _HUE_SIGMA, _FILL_SIGMA = 1.2, 5.0, 16.0
_PASSES = 3
# A sample has changed beyond so many times the mottle, but at least so much.
_CHANGE_LIMIT = 5, 0.008
_MAX_CHANGED = 0.05  # Of the screen's samples, under steady light.
_MAX_DRIFT = 0.002  # Of the mean of the others.
_UNCOVERED = 0.15  # A sample this near the field has become the screen's.
_SKIN_HUE = 40  # With blond hair.
_DESPILL_HUES = 30, 60  # Either side of the screen's: less for one that is near skin's.


class ScreenFit(NamedTuple):
    """A screen in one picture."""

    field: DeviceArray  # Its colour at each sample, also behind the subject.
    sums: DeviceArray  # Each sample's weighted colour, and its weight as the screen's.
    widest: float  # The greatest angle of the screen's own pixels.


class Light(NamedTuple):
    """A `ScreenFit` on the host, kept for later frames."""

    field: HostArray
    colors: HostArray  # The means of the samples that it was fitted to,
    is_screen: HostArray  # and which of them it used.

    def suits(self, samples: HostArray, mottle: float) -> bool:
        """Return whether another frame's `samples` show the same screen in the same light."""
        colors = mean_colors(samples)
        if colors.shape != self.colors.shape or not self.is_screen.any():
            return False
        steps = colors - self.colors
        has_changed = length_of(steps) > max(_CHANGE_LIMIT[0] * mottle, _CHANGE_LIMIT[1])
        matters = self.is_screen | (length_of(colors - self.field) < _UNCOVERED)
        if (has_changed & matters).sum() > _MAX_CHANGED * self.is_screen.sum():
            return False
        return bool(length_of(steps[self.is_screen & ~has_changed].mean(axis=0)) < _MAX_DRIFT)


@lru_cache
def _sample_lines(height: int, width: int) -> tuple[HostArray, HostArray]:
    """Return the two rows of each row of samples, and the same for the columns."""
    step = max(math.sqrt(height * width / _SAMPLES), 1)
    lines = []
    for side in (height, width):
        count = min(math.ceil(side / step), _SAMPLES)
        first = ((np.arange(count) + 0.5) * side / count - _APART / 2).astype(np.int64)
        lines.append((first[:, None] + (0, _APART)).clip(0, side - 1))
    return lines[0], lines[1]


def draw_samples(backend: Backend, values: DeviceArray) -> HostArray:
    """Return (rows, columns, 4, 3) of a stack of one RGB picture. This waits for the device."""
    _, height, width, _ = values.shape
    rows, columns = _sample_lines(height, width)
    positions = rows[:, None, :, None] * width + columns[None, :, None, :]
    found = arrays.take_rows(backend, values.reshape(1, -1, 3), positions.reshape(1, -1))
    return found.reshape(len(rows), len(columns), 4, 3)


def mean_colors(samples: HostArray) -> HostArray:
    return np.asarray(np.einsum("yxic->yxc", samples) / np.float32(4))


def find_color(samples: HostArray, hint: HostArray | None) -> HostArray | None:
    """Return the colour of the screen in a picture's samples, if it has one like the `hint`."""
    colors = grid = mean_colors(samples)
    is_border: HostArray = np.ones(colors.shape[:2], bool)
    top, side = (math.ceil(_BORDER * length) for length in is_border.shape)
    is_border[top:, side:-side] = False
    colors, is_border = colors.reshape(-1, 3), is_border.reshape(-1)
    saturation, hue = _saturation(colors), _hue(colors)
    odds = np.minimum(saturation, _FULL_SATURATION) * (saturation >= MIN_SATURATION)
    is_neutral = hint is not None and _saturation(hint) < MIN_SATURATION
    if hint is None:
        odds *= np.where(_is_usual(hue), 1, _UNUSUAL_ODDS)
    elif is_neutral:
        odds = 1 - np.linalg.norm(colors - hint, axis=1) / np.linalg.norm(
            np.maximum(hint, 1 - hint)
        )
        odds = odds.clip(0) ** 4 * (saturation < MIN_SATURATION)
    else:
        odds *= np.maximum(1 - (_hues_apart(hue, _hue(hint)) / _HINT_HUES) ** 2, 0)
    if not odds.any():
        return None

    candidates = np.flatnonzero(odds)
    candidates = candidates[:: 1 + len(candidates) // _CANDIDATES]
    voters = slice(None, None, 1 + len(colors) // _VOTERS)
    weights = 1 + _BORDER_WEIGHT * is_border[voters] / is_border[voters].mean()
    rays = colors / _DARK / 10 if is_neutral else _unit(colors)  # Greys differ only in brightness.
    squares = sum(np.square(band[candidates, None] - band[voters]) for band in rays.T)
    votes = (weights / (1 + squares / _VOTE_ANGLE**2) ** 2).sum(axis=1)
    angles = length_of(rays - rays[candidates[np.argmax(votes * odds[candidates])]])
    is_member = (angles < _MEMBER_ANGLE) & (odds > 0)
    color = np.median(colors[is_member], axis=0)
    is_found = is_member.mean() >= _MIN_SHARE
    if hint is None and not _is_usual(_hue(color)):
        shares = is_member.mean(), is_member[is_border].mean()
        is_even = np.median(angles[is_member]) < _MAX_UNUSUAL_ANGLE
        is_even = is_even and _saturation(color) > _MIN_ROUGH_SATURATION
        is_even = is_even or np.median(_roughness(grid).ravel()[is_member]) < _MAX_UNUSUAL_STEP
        is_found = is_even and np.greater_equal(shares, _MIN_UNUSUAL_SHARES).all()
    return color if is_found else None


def fit(backend: Backend, values: DeviceArray, color: HostArray, usual: DeviceArray) -> ScreenFit:
    """Follow a screen across one picture, with no wait. `usual` is its `color` on the device."""
    _, height, width, _ = values.shape
    lines = _sample_lines(height, width)
    least = darkest(color)
    widest = float(np.clip(_CONE_OF_GRAY * length_of(_unit(color) - 3**-0.5), *_CONE))
    # Only a neutral screen is followed in brightness: black clothes lit by it must stay out.
    limits = screen_field.Limits(widest, least**1.2, least**-2, least > _DARKEST[1][1])
    samples = screen_field.Samples.from_picture(backend, values, *lines, usual, limits)
    hue = fill = sums = backend.xp.zeros((len(lines[0]), len(lines[1]), 4), np.float32)
    for number in range(_PASSES):
        samples.compare(backend, hue, fill, hue)
        sums = samples.weighted(backend, narrows_cone=number > 0)
        hue, fill = (_blurred(backend, sums, sigma) for sigma in (_HUE_SIGMA, _FILL_SIGMA))
    samples.compare(backend, hue, fill, _blurred(backend, sums, _LIGHT_SIGMA))
    return ScreenFit(samples.field, sums, widest)


def measure_noise(
    backend: Backend, found: ScreenFit, samples: HostArray, plate: HostArray | None
) -> tuple[float, float]:
    """Return the median distance from the ray of the screen's pixels, and of its samples' means.

    The ray is that of the `plate`'s samples, if any. This waits for the device.
    """
    field, sums = backend.all_to_host(found.field, found.sums)
    ray = _unit(field[:, :, None] if plate is None else plate)
    offsets = samples - np.einsum("...c,...c", samples, ray)[..., None] * ray
    of_means = length_of(offsets.mean(axis=2))
    is_screen = (sums[..., 3] > 0) & (of_means <= found.widest * length_of(field))
    if not is_screen.any():
        return 0, 0
    return float(np.median(length_of(offsets[is_screen]))), float(np.median(of_means[is_screen]))


def darkest(color: HostArray) -> float:
    """Return how dark a shadow on such a screen may be, as a share of its light."""
    return float(np.interp(_saturation(color), *_DARKEST))


def despill_slope(color: HostArray) -> float:
    """Return the cotangent of the angle, in hue, within which colours count as spill."""
    return 1 / math.tan(math.radians(np.clip(_hues_apart(_hue(color), _SKIN_HUE), *_DESPILL_HUES)))


def _blur_on_cpu(backend: Backend, sums: DeviceArray, sigma: float) -> DeviceArray:
    """Blur down the columns, turn, and do so again. Along short rows, a wide blur is slow."""
    for _ in range(2):
        turned = smooth.gaussian(backend, sums, (sigma, 0), overwrite=False).swapaxes(0, 1)
        sums = backend.xp.ascontiguousarray(turned)
    return sums


def _blur_on_cuda(backend: Backend, sums: DeviceArray, sigma: float) -> DeviceArray:
    return smooth.gaussian(backend, sums, sigma, overwrite=False)


_blurred = Stage(cpu=_blur_on_cpu, cuda=_blur_on_cuda)


def _roughness(colors: HostArray) -> HostArray:
    """Return the greater step from the sample above and the one before, against the brightness."""
    padded = np.pad(colors, ((1, 0), (1, 0), (0, 0)), "edge")
    steps = np.maximum(length_of(colors - padded[:-1, 1:]), length_of(colors - padded[1:, :-1]))
    return np.asarray(steps / (length_of(colors) + _DARK))


def length_of(colors: HostArray) -> HostArray:
    return np.asarray(np.sqrt(np.einsum("...c,...c", colors, colors)))


def _unit(colors: HostArray) -> HostArray:
    """Black counts as grey."""
    lifted = colors + np.float32(screen_field.LIFT)
    return np.asarray(lifted / (length_of(lifted)[..., None] + np.float32(1e-9)))


def _saturation(colors: HostArray) -> HostArray:
    r, g, b = colors.T
    greatest = np.maximum(np.maximum(r, g), b)
    return np.asarray((greatest - np.minimum(np.minimum(r, g), b)) / (abs(greatest) + _DARK))


def _hue(colors: HostArray) -> HostArray:
    """Return degrees from red, through green at 120."""
    r, g, b = colors.T
    return np.asarray(np.degrees(np.arctan2(3**0.5 * (g - b), 2 * r - g - b)) % 360)


def _hues_apart(one: HostArray, other: HostArray | float) -> HostArray:
    return np.asarray(abs((one - other + 180) % 360 - 180))


def _is_usual(hue: HostArray) -> HostArray:
    return np.asarray((hue >= _USUAL_HUES[0]) & (hue <= _USUAL_HUES[1]))
