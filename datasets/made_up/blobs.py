"""Made-up pictures of bright things to count, and the flaws that a camera adds to any picture."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import segmentation

from datasets.made_up.scenes import field, log_uniform


def _scattered(rng, shape, diameter):
    """Return the labels of ellipsoids, rods or lumps, and each pixel's share of the radius."""
    labels, radial = np.zeros(shape, np.int32), np.full(shape, 9, np.float32)
    spread, longest = log_uniform(rng, 0.05, 0.6), log_uniform(rng, 1.05, 4.5)
    lumpy, power, overlap = (
        rng.uniform(0, 0.3) ** 2,
        rng.choice([1.3, 2, 2, 2, 2, 3, 6]),
        rng.uniform(0, 0.2),
    )
    density = log_uniform(rng, 0.03, 3)
    if rng.random() < 0.12:  # Packed.
        density, overlap, longest = 5, rng.uniform(0.2, 0.45), longest**0.5
    cling, centers = rng.uniform(0, 0.9), []
    ndim = len(shape)
    for _ in range(int(density * np.prod(shape) / diameter**ndim) + 2):
        radii = np.full(ndim, diameter / 2 * np.exp(rng.normal(0, spread)))
        stretch = rng.uniform(1 + (longest - 1) / 4, longest)
        radii *= stretch ** ((np.arange(ndim) == 0) - 1 / ndim)
        turn, *ways = (np.linalg.qr(rng.standard_normal((ndim, ndim)))[0] for _ in range(4))
        center = rng.uniform(-radii[1] / 2, np.add(shape, radii[1] / 2))
        if centers and rng.random() < cling:
            way = turn[0] * diameter * rng.uniform(0.7, 1.1) * rng.choice([-1, 1])
            center = centers[rng.integers(len(centers))] + way
        reach = 1.5 * radii[0] + 2
        box = tuple(map(slice, *np.clip([center - reach, center + reach], 0, shape).astype(int)))
        offsets = (np.moveaxis(np.mgrid[box], 0, -1) - center) @ turn / radii
        own = np.linalg.norm(offsets, power, axis=-1)
        for k, way in zip((2, 3, 5), ways, strict=True):
            own = own * (
                1 + lumpy * np.cos(k * (offsets @ way[0]) / (own + 1e-9) + rng.uniform(0, 7))
            )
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
    seams = segmentation.find_boundaries(labels) & ndimage.binary_erosion(is_inside, border_value=1)
    if seams.mean() > 0.6 / diameter or rng.random() < 0.3:  # Packed ones need gaps to be seen.
        seams = ndimage.gaussian_filter(np.float32(seams), diameter * rng.uniform(0.02, 0.06))
        look *= 1 - rng.uniform(0.15, 0.8) * seams / (seams.max() + 1e-9)
    objects = np.float32(is_inside * levels * look)

    glow = ndimage.gaussian_filter(objects, diameter * log_uniform(rng, 0.1, 0.6))
    around = _sometimes(rng, 0.6, -0.4, 0.7) * glow + _clutter(rng, shape, diameter)
    if is_inside.any() and is_inside.mean() < 0.12 and rng.random() < 0.35:  # Cytoplasm.
        reach = diameter * log_uniform(rng, 0.3, 2) * np.exp(0.25 * field(rng, shape, diameter))
        body = ndimage.distance_transform_edt(~is_inside) < reach
        around += rng.uniform(0.1, 0.7) * body * (1 + 0.2 * grain)
    picture = objects + around * (1 - is_inside * rng.uniform(0, 1))
    if rng.random() < 0.1:  # Phase contrast: a halo, and a middle that fades to the backdrop.
        shade = ndimage.gaussian_filter(picture, diameter * rng.uniform(0.07, 0.25))
        picture = 2 * (picture - rng.uniform(0.7, 1) * shade)
    return ndimage.gaussian_filter(
        picture, max(diameter * log_uniform(rng, 0.01, 0.09), 0.5)
    ), labels


def drawing(rng, shape, diameter):
    """Return objects as a mask or a clean drawing has them, and their labels."""
    labels = _scattered(rng, shape, diameter)[0]
    levels = np.exp(rng.normal(0, _sometimes(rng, 0.5, 0, 0.6), labels.max() + 1))[labels]
    picture = ndimage.gaussian_filter(levels * (labels > 0), _sometimes(rng, 0.4, 0, 1))
    return picture + rng.normal(0, _sometimes(rng, 0.6, 0, 0.3) ** 2, shape), labels


def _clutter(rng, shape, diameter):
    """Return what lies between objects: texture, fibres, and specks of dust."""
    texture = field(rng, shape, diameter * log_uniform(rng, 0.03, 1.5))
    fibres = np.exp(-((field(rng, shape, diameter * log_uniform(rng, 0.3, 2)) * 8) ** 2))
    dust = field(rng, shape, diameter * log_uniform(rng, 0.03, 0.07)) > rng.uniform(2.7, 3.7)
    return (
        _sometimes(rng, 0.6, 0, 0.5) ** 2 * texture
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
    light += _sometimes(rng, 0.6, 0, 0.3) * field(
        rng, shape, max(shape) * log_uniform(rng, 0.08, 0.4)
    )
    picture = noise + light * log_uniform(rng, 1, 100)
    if rng.random() < 0.4:
        tints = rng.standard_normal((*shape, 3)) * rng.uniform(0, 1)
        return compressed(rng, (picture[..., None] + tints) * log_uniform(rng, 0.4, 8))
    return np.round(picture * log_uniform(rng, 0.2, 20))


def compressed(rng, levels):
    """Return a picture in 8-bit levels, around any mean, as JPEG keeps it."""
    file, levels = io.BytesIO(), np.squeeze(levels - levels.mean() + 128).clip(0, 255)
    Image.fromarray(np.uint8(levels)).save(file, "JPEG", quality=int(rng.uniform(25, 90)))
    return np.float32(Image.open(file)).reshape(*levels.shape[:2], -1)


def degraded(rng, picture, diameter, contrast):
    """Add blur, haze, uneven light and noise to a picture with its channels last."""
    *shape, channels = picture.shape
    picture = (picture - np.median(picture.reshape(-1, channels)[::7], axis=0)) / np.float32(
        contrast
    )
    blur = np.full(len(shape), _sometimes(rng, 0.3, 0, 0.06))
    blur[0] += _sometimes(
        rng, 0.2 if len(shape) == 2 else 0.8, 0, 0.16
    )  # As along the depth of a stack.
    picture = ndimage.gaussian_filter(picture, (*blur * diameter, 0))
    if stroma := _sometimes(rng, 0.15, 0.05, 0.2):
        picture += stroma * field(rng, shape, diameter * log_uniform(rng, 0.06, 0.25))[..., None]
    if gain := _sometimes(rng, 0.4, 0, 0.5):
        picture *= np.exp(gain * field(rng, shape, diameter * log_uniform(rng, 1, 5)))[..., None]
    if haze := _sometimes(rng, 0.5, 0, 0.6):
        wide = log_uniform(rng, 0.7, 6)
        picture += haze * wide / 2 * field(rng, shape, diameter * wide)[..., None]
    if sigma := _sometimes(rng, 0.7, 0.1, 1) ** 2.5 * 0.05 * min(diameter, 30):
        noise = field(rng, shape, rng.choice([0.1, 0.1, 0.7]))[..., None]
        picture += sigma * noise * np.sqrt(1 + rng.uniform(0, 2) * abs(picture)) / 1.4
    return picture
