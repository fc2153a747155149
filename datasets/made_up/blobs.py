"""Made-up pictures of bright things to count, and the flaws that a camera adds to any picture."""

import numpy as np
from scipy import ndimage

from datasets.made_up.scenes import field, log_uniform


def _scattered(rng, shape, diameter):
    """Return the labels of ellipses, rods or lumps, and each pixel's share of its one's radius."""
    labels, radial = np.zeros(shape, np.int32), np.full(shape, 9, np.float32)
    spread, longest = log_uniform(rng, 0.05, 0.45), log_uniform(rng, 1.05, 4.5)
    lumpy, power, overlap = rng.uniform(0, 0.3) ** 2, rng.choice([2, 2, 2, 3]), rng.uniform(0, 0.2)
    cling, centers = rng.uniform(0, 0.9), []
    for _ in range(int(log_uniform(rng, 0.02, 3) * np.prod(shape) / diameter**2) + 2):
        radius = diameter / 2 * np.exp(rng.normal(0, spread))
        stretch, angle = rng.uniform(1 + (longest - 1) / 4, longest) ** 0.5, rng.uniform(0, 7)
        center = rng.uniform(-radius / 2, np.add(shape, radius / 2))
        if centers and rng.random() < cling:
            way = np.exp(1j * rng.uniform(0, 7)) * diameter * rng.uniform(0.7, 1.1)
            center = centers[rng.integers(len(centers))] + (way.real, way.imag)
        reach = 1.6 * radius * stretch + 2
        box = tuple(slice(*np.clip([at - reach, at + reach], 0, n).astype(int)) for at, n in zip(center, shape, strict=True))
        y, x = np.ogrid[box]
        z = ((y - center[0]) + 1j * (x - center[1])) * np.exp(1j * angle) / radius
        own = (abs(z.real / stretch) ** power + abs(z.imag * stretch) ** power) ** (1 / power)
        own *= 1 + lumpy * sum(np.cos(k * np.angle(z) + rng.uniform(0, 7)) for k in (2, 3, 5))
        inside = own < 1
        if inside.any() and (labels[box][inside] > 0).mean() <= overlap:
            centers.append(center)
            labels[box][inside & (own < radial[box])] = len(centers)
            radial[box] = np.minimum(radial[box], own)
    return labels, radial


def _sometimes(rng, chance, low, high):
    return rng.uniform(low, high) if rng.random() < chance else 0


def blobs(rng, shape, diameter):
    """Return a picture whose objects have a contrast near 1, and their labels."""
    labels, radial = _scattered(rng, shape, diameter)
    is_inside, r = labels > 0, np.minimum(radial, 1)
    levels = np.exp(rng.normal(0, log_uniform(rng, 0.05, 0.6), labels.max() + 1))[labels]
    dome = np.sqrt(1 - r**2)
    look = 1 + _sometimes(rng, 0.5, 0, 1) * (dome - 1)
    if rng.random() < 0.25:  # A rim, as of a bubble or a vesicular nucleus.
        hollow = 1 / (1 + np.exp((r - rng.uniform(0.55, 0.85)) * 20))
        look = 1 - rng.uniform(0.2, 1.15) * hollow
    look += _sometimes(rng, 0.2, 0, 0.12) * diameter * np.gradient(dome, axis=0).clip(-0.2, 0.2)
    for least, most in (0.02, 0.07), (0.06, 0.2):
        grain = field(rng, shape, diameter * log_uniform(rng, least, most))
        look *= np.exp(_sometimes(rng, 0.7, 0, 0.3) * grain)
    spots = field(rng, shape, diameter * log_uniform(rng, 0.04, 0.12)) > rng.uniform(1, 2)
    look *= 1 + spots * _sometimes(rng, 0.4, -0.8, 1.5)
    look *= 1 - _sometimes(rng, 0.6, 0, 0.7) * r**8
    objects = np.float32(is_inside * levels * look)

    glow = ndimage.gaussian_filter(objects, diameter * log_uniform(rng, 0.1, 0.6))
    around = _sometimes(rng, 0.6, -0.4, 0.7) * glow + _clutter(rng, shape, diameter)
    picture = objects + around * (1 - is_inside * rng.uniform(0, 1))
    return ndimage.gaussian_filter(picture, max(diameter * log_uniform(rng, 0.01, 0.09), 0.5)), labels


def _clutter(rng, shape, diameter):
    """Return what lies between objects: texture, fibres, and specks of dust."""
    texture = field(rng, shape, diameter * log_uniform(rng, 0.03, 1.5))
    fibres = np.exp(-((field(rng, shape, diameter * log_uniform(rng, 0.3, 2)) * 8) ** 2))
    dust = field(rng, shape, diameter * log_uniform(rng, 0.03, 0.07)) > rng.uniform(2.7, 3.7)
    return (
        _sometimes(rng, 0.6, 0, 0.12) * texture
        + _sometimes(rng, 0.25, -0.25, 0.35) * fibres
        + _sometimes(rng, 0.3, -0.5, 1.5) * dust
    )


def blank(rng, shape):
    """Return an empty field: noise of some grain, under uneven light."""
    noise = field(rng, shape, rng.choice([0.1, 0.1, log_uniform(rng, 0.4, 1.5)]))
    noise += _sometimes(rng, 0.3, 0, 0.5) * rng.standard_normal((shape[0], 1))
    noise += (rng.random(shape) < 1e-3) * _sometimes(rng, 0.3, 0, 50)  # Hot pixels.
    y, x = np.indices(shape) / np.max(shape) - rng.uniform(0.3, 0.7, (2, 1, 1))
    light = _sometimes(rng, 0.5, 0, 1) * np.exp(-(y**2 + x**2) * log_uniform(rng, 1, 6))
    light += _sometimes(rng, 0.6, 0, 0.3) * field(rng, shape, max(shape) * log_uniform(rng, 0.06, 0.4))
    picture = noise + light * log_uniform(rng, 1, 100)
    return np.round(picture * log_uniform(rng, 0.2, 20))


def degraded(rng, picture, diameter, contrast):
    """Add blur, haze, uneven light and noise to a picture with its channels last."""
    shape = picture.shape[:2]
    picture = (picture - np.median(picture, axis=(0, 1))) / np.float32(contrast)
    blur = np.full(2, _sometimes(rng, 0.3, 0, 0.06))
    blur[0] += _sometimes(rng, 0.2, 0, 0.16)  # As along the depth of a stack.
    picture = ndimage.gaussian_filter(picture, (*blur * diameter, 0))
    if gain := _sometimes(rng, 0.4, 0, 0.5):
        picture *= np.exp(gain * field(rng, shape, diameter * log_uniform(rng, 1, 5)))[..., None]
    if haze := _sometimes(rng, 0.5, 0, 0.6):
        wide = log_uniform(rng, 0.7, 6)
        picture += haze * wide / 2 * field(rng, shape, diameter * wide)[..., None]
    if sigma := _sometimes(rng, 0.7, 0.1, 1) ** 3 * 0.04 * min(diameter, 30):
        noise = np.dstack([field(rng, shape, rng.choice([0.1, 0.1, 0.7]))] * picture.shape[2])
        picture += sigma * noise * np.sqrt(1 + rng.uniform(0, 2) * abs(picture)) / 1.4
    return picture
