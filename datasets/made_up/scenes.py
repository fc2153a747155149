"""Made-up pictures whose regions are beyond doubt, for fitting the merge cost.

Each function returns a float picture from 0 to 1, its regions, and how blurred its edges are.
"""

import numpy as np
from scipy import ndimage
from skimage import measure


def log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def field(rng, shape, sigma):
    """Return smooth noise of unit variance."""
    step = max(int(np.min(sigma) / 2), 1)
    small = rng.standard_normal([side // step + 2 for side in shape], np.float32)
    small = ndimage.gaussian_filter(small, np.divide(sigma, step))
    noise = (ndimage.zoom(small, step, order=1) if step > 1 else small)[tuple(map(slice, shape))]
    return (noise - noise.mean()) / (noise.std() + 1e-9)


def ellipses(rng, shape, diameter, count, spread=0.2, overlap=0.15, longest=2.0):
    """Scatter ellipses, which may touch. Return labels, and each pixel's share of the radius."""
    labels, radial = np.zeros(shape, np.int32), np.full(shape, 9.0, np.float32)
    for label in range(1, count + 1):
        radius, stretch = diameter / 2 * np.exp(rng.normal(0, spread)), rng.uniform(1, longest)
        center, angle = rng.uniform(0, shape), rng.uniform(0, np.pi)
        reach = 1.5 * radius * stretch**0.5 + 2
        box = tuple(
            slice(max(int(c - reach), 0), min(int(c + reach), n))
            for c, n in zip(center, shape, strict=True)
        )
        y, x = (axis - c for axis, c in zip(np.ogrid[box], center, strict=True))
        u, v = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
        own = np.hypot(u / stretch**0.5, v * stretch**0.5) / radius
        own *= 1 + rng.uniform(0, 0.08) * np.sin(rng.integers(2, 6) * np.arctan2(u, v) + angle)
        if (own < 1).sum() >= 9 and (labels[box][own < 1] > 0).mean() <= overlap:
            labels[box][(own < 1) & (own < radial[box])] = label
            radial[box] = np.minimum(radial[box], own)
    return labels, radial


def photographed(rng, picture, blur, noise):
    picture = ndimage.gaussian_filter(picture, (blur, blur, 0))
    grain = rng.standard_normal((*picture.shape[:2], rng.choice([1, 3])), np.float32)
    grain = ndimage.gaussian_filter(grain, (rng.uniform(0, 0.7),) * 2 + (0,))
    picture = np.clip(picture + noise * grain / grain.std(), 0, 1)
    return np.float32(picture.mean(axis=-1) if rng.random() < 0.3 else picture)


def objects(rng, shape, diameter):
    """Round things, sharp or soft, plain or grainy, on a shaded backdrop."""
    cover = log_uniform(rng, 0.02, 0.7)
    count = int(cover * np.prod(shape) / diameter**2) + 1
    labels, radial = ellipses(
        rng, shape, diameter, count, rng.uniform(0.1, 0.4), rng.choice([0, 0.15])
    )
    contrast = log_uniform(rng, 0.08, 0.5) * rng.choice([-1, 1])
    tints = contrast * (
        rng.uniform(0.4, 1, (count + 1, 3))
        if rng.random() < 0.5
        else rng.uniform(0.3, 1, (count + 1, 1)) * rng.uniform(0.6, 1, 3)
    )
    tints[0] = 0
    dome = 1 - rng.choice([0, 0.4]) * np.minimum(radial, 1) ** 2
    grain = 1 + rng.choice([0, 0.05, 0.15]) * field(
        rng, shape, max(diameter * rng.uniform(0.02, 0.08), 0.5)
    )
    shade = rng.choice([0, 0.1, 0.3]) * abs(contrast) * field(rng, shape, min(shape) / 3)
    backdrop = rng.uniform(0.05, 0.4) + 0.55 * (contrast < 0) + rng.uniform(-0.05, 0.05, 3)
    picture = backdrop + shade[..., None] + tints[labels] * (dome * grain)[..., None]
    blur = rng.choice([0.3, 0.6, 1, diameter / 14, diameter / 10])
    picture = photographed(rng, picture, blur, abs(contrast) * rng.choice([0, 0.01, 0.03, 0.1]))
    return picture, labels, blur


def pairs(rng, shape, diameter):
    """A few flat discs in touching pairs, far brighter or darker than all around them."""
    labels, (y, x) = np.zeros(shape, np.int32), np.indices(shape)
    count = 2 * int(log_uniform(rng, 0.015, 0.15) * np.prod(shape) / diameter**2 / 2 + 1)
    for label in range(1, count + 1, 2):
        center, angle = rng.uniform(0, shape), rng.uniform(0, 2 * np.pi)
        step = diameter * rng.uniform(0.7, 1) * np.array([np.sin(angle), np.cos(angle)])
        for own, at in (label, center), (label + 1, center + step):
            labels[np.hypot(y - at[0], x - at[1]) < diameter / 2 * rng.uniform(0.85, 1.1)] = own
    shades = np.append(0, rng.uniform(0.25, 0.9, count))
    ground = log_uniform(rng, 0.001, 0.015) * field(rng, shape, log_uniform(rng, 1, diameter))
    picture = np.dstack(3 * [0.06 + ground + shades[labels]])
    picture = 1 - picture if rng.random() < 0.25 else picture
    blur = rng.choice([0, 0.5, 1])
    return photographed(rng, picture, blur, log_uniform(rng, 0.0005, 0.01)), labels, blur


def tissue(rng, shape, diameter):
    """Dark, mottled bodies in a fibrous or grainy stroma with clear gaps, as stains show them."""
    count = int(log_uniform(rng, 0.08, 0.6) * np.prod(shape) / diameter**2) + 1
    labels, radial = ellipses(rng, shape, diameter, count, 0.25, 0.12, rng.uniform(1.5, 3.2))
    y, x = np.indices(shape)
    warped = [
        axis + diameter * rng.uniform(0.5, 2) * field(rng, shape, 3 * diameter) for axis in (y, x)
    ]
    fibres = field(
        rng, shape, rng.permutation([diameter * rng.uniform(0.05, 0.6), diameter * 0.06])
    )
    fibres = ndimage.map_coordinates(fibres, warped, order=1, mode="reflect")
    stroma = (
        1
        + rng.uniform(0.1, 0.4) * fibres
        + rng.uniform(0.1, 0.3) * field(rng, shape, diameter * rng.uniform(0.3, 1))
    )
    is_gap = field(rng, shape, diameter * rng.uniform(0.5, 2)) + 0.3 * fibres > rng.uniform(
        0.5, 2.5
    )
    is_halo = (radial < 1.3) & (field(rng, shape, diameter / 2) > rng.uniform(0.3, 3))
    stroma = (
        rng.uniform(0.3, 1) * stroma.clip(0.1) * np.where(is_gap, 0.08, np.where(is_halo, 0.4, 1))
    )
    depth = rng.uniform(0.5, 1.2) * np.exp(rng.normal(0, 0.3, count + 1))
    hollow = rng.uniform(0, rng.uniform(0.1, 0.7), count + 1)
    mottle = 1 + rng.uniform(0.08, 0.3) * field(rng, shape, diameter * rng.uniform(0.04, 0.09))
    body = (
        (labels > 0)
        * depth[labels]
        * (1 - hollow[labels] * (1 - np.minimum(radial, 1) ** 4))
        * mottle.clip(0.2)
    )
    body = body + stroma * rng.uniform(0.05, 0.35) * (
        1 + 0.5 * field(rng, shape, diameter * 0.15)
    ).clip(0)
    stroma = stroma * np.where(labels > 0, rng.uniform(0.4, 1), 1)
    first, second = (
        np.add(dye, rng.normal(0, 0.1, 3)).clip(0.03)
        for dye in ([0.85, 1.0, 0.45], [0.15, 0.8, 0.35])
    )
    picture = 0.95 * np.exp(-body[..., None] * first - stroma[..., None] * second)
    picture = picture[..., rng.permutation(3)] if rng.random() < 0.3 else picture
    picture = 1 - picture if rng.random() < 0.15 else picture
    # Where the stroma is not uniform, it is several regions.
    is_stroma = np.float32((labels == 0) & ~is_gap)
    shade, share = (
        ndimage.gaussian_filter(each * is_stroma, 0.6 * diameter) for each in (picture.mean(-1), 1)
    )
    levels = np.int32(shade / (share + 1e-6) / (0.14 * np.ptp(picture.mean(-1))) + rng.random())
    regions = np.where(labels > 0, labels, count + np.where(is_gap, 1, 2 + levels))
    picture = photographed(rng, picture, rng.uniform(0.4, 1.1), log_uniform(rng, 0.004, 0.025))
    return picture, measure.label(regions + 1), 1


def patchwork(rng, shape, diameter):
    """Overlapping boxes, discs and bars, some textured, with sharp or soft edges."""
    count = int(log_uniform(rng, 0.15, 2) * np.prod(shape) / diameter**2) + 1
    blur = rng.choice([0, 0, 0.5, 0.5, 1, diameter / 25, diameter / 12])
    classes, (y, x) = np.zeros(shape, int), np.indices(shape, np.float32)
    for label in range(1, count + 1):
        dy, dx = y - rng.uniform(0, shape[0]), x - rng.uniform(0, shape[1])
        angle, size = (
            rng.choice([0, rng.uniform(0, np.pi)]),
            diameter / 2 * np.exp(rng.normal(0, 0.3)),
        )
        u, v = (
            abs(dy * np.cos(angle) + dx * np.sin(angle)),
            abs(dx * np.cos(angle) - dy * np.sin(angle)),
        )
        bar = (u < max(rng.uniform(1.5, 3), 2 * blur)) & (v < 4 * size)
        classes[
            (np.hypot(u, v) < size, (u < 0.8 * size) & (v < 1.2 * size), bar)[
                rng.choice(3, p=[0.35, 0.35, 0.3])
            ]
        ] = label
    grays = rng.permutation(np.linspace(0.15, 0.85, count + 1))
    colors = grays[:, None] + rng.uniform(-0.15, 0.15, (count + 1, 3))
    grain = (rng.choice([0, 0, 0.05]) * rng.random(count + 1))[classes] * field(rng, shape, 1)
    shade = rng.choice([0, 0, 0.04]) * field(rng, shape, min(shape) / 2)
    picture = photographed(
        rng, colors[classes] + (grain + shade)[..., None], blur, rng.choice([0, 0.005, 0.02, 0.04])
    )
    return picture, measure.label(classes + 1), blur


def blank(rng, shape, diameter):
    """Nothing but flatness, shading or noise."""
    y, x = np.indices(shape) / max(shape) - 0.5
    ramps = (
        0 * x,
        x,
        y,
        rng.normal() * x + rng.normal() * y,
        x * x + y * y,
        field(rng, shape, max(shape)) / 4,
    )
    shade = rng.uniform(0.05, 0.5) * ramps[rng.choice(6, p=[0.3, 0.1, 0.1, 0.2, 0.1, 0.2])]
    picture = 0.5 + shade[..., None] * rng.uniform(0.5, 1, 3)
    picture = photographed(rng, picture, 0, rng.choice([0, 0, 0.003, 0.05]))
    return picture, np.ones(shape, int), 0


def clump(rng, shape, diameter):
    """Touching discs of one grain, which only their outline parts. Other pixels are masked."""
    labels, _ = ellipses(
        rng, shape, diameter, int(2 * np.prod(shape) / diameter**2), 0.12, 0.15, 1.3
    )
    picture = photographed(rng, np.full((*shape, 3), 0.5), 0, rng.choice([0, 0.02, 0.15, 0.15]))
    hidden = labels == 0
    picture = np.ma.array(picture, mask=hidden if picture.ndim == 2 else np.dstack([hidden] * 3))
    return picture, labels, 1
