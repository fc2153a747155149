"""Made-up green-screen shoots, with the faults of real ones."""

import colorsys
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from datasets.made_up import composites
from datasets.made_up.composites import blurred, resized
from datasets.made_up.scenes import field, log_uniform


def screen_color(rng):
    """Return green, blue, a dull olive, any hue, or a neutral colour."""
    hues, saturations = [
        ((95, 165), (0.4, 1)),
        ((195, 240), (0.5, 1)),
        ((55, 100), (0.45, 0.95)),
        ((0, 360), (0.5, 0.95)),
        ((0, 360), (0, 0.05)),
    ][rng.choice(5, p=[0.48, 0.22, 0.17, 0.09, 0.04])]
    hsv = rng.uniform(*hues) / 360, rng.uniform(*saturations), rng.uniform(0.33, 1)
    return np.float32(colorsys.hsv_to_rgb(*hsv))


def lit_screen(rng, color, shape):
    """Return a screen with uneven light, a hot spot, creases and a drifting hue."""
    cloth = 0.3 if np.ptp(color) < 0.06 else 1
    y, x = np.indices(shape, np.float32) / max(shape) - rng.random((2, 1, 1), np.float32)
    spot = np.exp(-log_uniform(rng, 4, 30) * (y * y + x * x))
    light = 0.85 + cloth * (
        rng.uniform(0, 0.4) * spot + rng.uniform(0, 0.08) * field(rng, shape, 200)
    )
    creases = field(
        rng, shape, rng.permutation([log_uniform(rng, 15, 60), log_uniform(rng, 2, 12)])
    )
    if rng.random() < 0.25:  # Sharp folds.
        creases = 1 - 3 * np.exp(-8 * creases**2)
    light = light * (1 + cloth * rng.choice([0, 0.015, 0.04, 0.06, 0.08]) * creases)
    drift = np.dstack([field(rng, shape, log_uniform(rng, 10, 150)) for _ in range(3)])
    glare = rng.choice([0, 0, 0.1]) * spot
    return np.float32(
        light[..., None] * color + glare[..., None] + rng.choice([0, 0.002, 0.006]) * drift
    )


def shaded(rng, screen, light):
    """Return the screen under a share of its light. Shade is lit by the room, and by the screen."""
    light = light[..., None]
    bounce = rng.choice([0, 0.3, 0.7]) * (1 - screen.mean((0, 1)) / screen.mean((0, 1)).max())
    room = rng.choice([0, 0.04, 0.1]) * rng.random(3) * screen.mean((0, 1)).max()
    powers = np.float32(1 + bounce + rng.uniform(-0.1, 0.1, 3))
    return screen * light**powers + np.float32(room) * (1 - light).clip(0) * np.sqrt(light)


def _ridges(rng, shape):
    """Return a few long thin lines, from 0 to 1."""
    sigmas = rng.permutation([log_uniform(rng, 40, 150), log_uniform(rng, 10, 40)])
    lines = np.exp(-log_uniform(rng, 20, 400) * field(rng, shape, sigmas) ** 2)
    return lines * (field(rng, shape, 40) - rng.uniform(0, 1)).clip(0, 1)


def worn(rng, screen):
    """Return the screen with some of a floor, glare, folds, pale scuffs, shade and a weave."""
    shape, level = screen.shape[:2], screen.mean((0, 1)).max()
    y, x = np.indices(shape, np.float32) / np.float32(shape)[:, None, None]
    grain = rng.choice([0, 0, 0.02, 0.05])
    if rng.random() < 0.5:
        depth = y - rng.uniform(0.5, 0.9) + rng.uniform(-0.2, 0.2) * x
        floor = (depth / log_uniform(rng, 0.005, 0.15)).clip(0, 1)
        tint = np.float32(level * (rng.uniform(-0.04, 0.08) + rng.uniform(-0.04, 0.04, 3)))
        screen = screen + floor[..., None] * (np.float32(rng.uniform(-0.25, 0.25)) * screen + tint)
        grain = grain + floor * rng.choice([0, 0.05, 0.12])
    if rng.random() < 0.35:
        spot = np.exp(
            -log_uniform(rng, 5, 30) * ((y - rng.random()) ** 2 + (x - rng.random()) ** 2)
        )
        screen = screen + spot[..., None] * rng.uniform(0.2, 0.6) * (screen + rng.uniform(0, 0.6))
    if rng.random() < 0.5:
        pale = (
            _ridges(rng, shape) if rng.random() < 0.5 else field(rng, shape, rng.uniform(4, 25)) - 1
        )
        screen = screen + rng.uniform(0.04, 0.16) * pale.clip(0, 1)[..., None] * (
            1.1 * level - screen
        )
    light = 1 + grain * field(rng, shape, rng.uniform(0.6, 3, 2))
    if rng.random() < 0.4:
        light = light * (1 - rng.uniform(0.2, 0.65) * _ridges(rng, shape))
    if rng.random() < 0.6:
        shade = field(rng, shape, log_uniform(rng, 15, 90)) - rng.uniform(0, 1)
        light = light * (1 - rng.uniform(0.3, 0.68) * shade.clip(0, 1))
    return np.float32(shaded(rng, screen.clip(0), np.float32(light).clip(0.05)))


def shadows(rng, alpha):
    """Return the light that a subject leaves: it casts a shadow, and a deeper one at its foot."""
    small, light = alpha[::2, ::2], 1
    cast = np.roll(small, rng.integers(-35, 35, 2), (0, 1)), log_uniform(rng, 1, 12)
    contact = np.roll(small, rng.integers((2, -6), (12, 6)), (0, 1)), log_uniform(rng, 2, 7)
    for (shape, sigma), depths in (cast, [0, 0, 0.25, 0.5]), (contact, [0, 0.5, 0.72]):
        light = light * (1 - rng.choice(depths) * blurred(shape, sigma))
    return resized(np.maximum(light, 0.25), alpha.shape)


def _turned(color, degrees, saturation, value):
    hue = colorsys.rgb_to_hsv(*color)[0] + degrees / 360
    return np.float32(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _veil_color(rng, color):
    return _turned(color, rng.uniform(85, 275), *rng.uniform((0.05, 0.55), (0.65, 0.95)))


def drape(rng, shape, color):
    """Return the colour and the alpha of a large veil in folds, with its own light and shade."""
    sigmas = rng.permutation([log_uniform(rng, 25, 80), log_uniform(rng, 4, 25)])
    folds, fine = field(rng, shape, sigmas), field(rng, shape, sigmas / 4)
    layers = np.exp(rng.uniform(0.2, 0.7) * folds + rng.uniform(0, 0.25) * fine)
    layers *= 1 + (field(rng, shape, 70) > 0.4)
    area = (60 * (field(rng, shape, min(shape) / 5) - 0.1)).clip(0, 1)
    light = 1 + rng.uniform(0, 0.12) * field(rng, shape, sigmas) + rng.uniform(0, 0.06) * fine
    tint = light[..., None] * (_veil_color(rng, color) + rng.uniform(0, 0.08) * color)
    return tint.clip(0, 1), np.float32(area * (1 - rng.uniform(0.45, 0.75) ** layers.clip(0.7)))


def screen_for(rng, front, alpha):
    """Return a screen's colour. A crew usually picks one that the subject does not wear."""
    colors = front[::8, ::8][alpha[::8, ::8] > 0.5]
    colors = colors - colors.mean(axis=1, keepdims=True)
    while True:
        color = screen_color(rng)
        chroma = color - color.mean()
        along = colors @ chroma / (np.linalg.norm(chroma) + 1e-6)
        is_like = along > np.maximum(0.8 * np.linalg.norm(colors, axis=1), 0.08)
        if is_like.sum() <= 0.08 * len(colors) or rng.random() < 0.35:
            return color


def clothed(rng, front, color):
    """Dress part of a subject in a plain colour whose hue is not far from the screen's."""
    turn = rng.uniform(35, 90)
    saturation = rng.uniform(0.75 if turn < 60 else 0.3, 1)  # Or it would look like a veil.
    cloth = _turned(color, rng.choice([-turn, turn]), saturation, rng.uniform(0.25, 0.9))
    shape = front.shape[:2]
    cloth = cloth * (1 + rng.choice([0, 0.3, 1]) * (front.mean(axis=2, keepdims=True) - 0.5))
    area = (20 * field(rng, shape, min(shape) / 5)).clip(0, 1)[..., None]
    return front + area * (cloth - front)


def _drawn(shape, figure, points, *more):
    canvas = Image.new("L", (2 * shape[1], 2 * shape[0]))
    getattr(ImageDraw.Draw(canvas), figure)(points, 255, *more)
    return np.float32(canvas.reduce(2)) / 255


def props(rng, shape, color, is_rough):
    """Yield the colour and the alpha of stands, wires, veils, glass and smoke."""

    def point():
        return tuple(2 * rng.uniform(0, shape[::-1]))

    for _ in range(rng.integers(4)):
        thickness = round(log_uniform(rng, 2, 30))
        ends = [point(), point()]
        ends[1] = (ends[0][0], ends[1][1]) if rng.random() < 0.4 else ends[1]
        tint = (
            rng.uniform(0, 0.06)
            if rng.random() < 0.7
            else rng.uniform(0.1, 0.9) + rng.uniform(-0.1, 0.1, 3)
        )
        yield tint + rng.uniform(0, 0.14) * color, _drawn(shape, "line", ends, thickness)
    for _ in range(rng.integers(3)):
        corner = np.array(point())
        box = [*corner, *(corner + rng.uniform(60, 500, 2))]
        outline = rng.choice(["ellipse", "rectangle"])
        area = _drawn(shape, outline, box)
        density = rng.uniform(0.17, 0.65) * (
            1 + rng.choice([0, 0, 0.15, 0.3]) * field(rng, shape, rng.uniform(3, 30, 2))
        )
        tint = rng.uniform(0.55, 1) + rng.choice([0, 0.02, 0.06]) * rng.standard_normal(3)
        if (kind := rng.random()) < 0.25:  # A coloured veil, opaque where it is gathered.
            tint = _veil_color(rng, color)
            folds = field(rng, shape, rng.permutation([60, log_uniform(rng, 10, 50)])) - 0.4
            density = density + (log_uniform(rng, 0.7, 30) * folds).clip(0, 1)
        elif kind < 0.42:  # Glass is denser at its rim.
            density = 0.4 * density + 1.2 * (1 - blurred(area, 3))
        elif kind < 0.55:
            area = blurred(area, 12)
        yield tint.clip(0, 1), np.float32(area * np.clip(density, 0, 1))
    if not is_rough:  # Even gauze, through which the screen's creases show.
        corner = np.array(point()) / 2
        area = _drawn(shape, "rectangle", [*corner, *(corner + rng.uniform(150, 450, 2))])
        yield rng.uniform(0.7, 1), area * np.float32(rng.uniform(0.25, 0.6))
    if rng.random() < 0.13 and np.ptp(color) > 0.06:
        yield drape(rng, shape, color)


def recorded(rng, picture, noise, share):
    """Return a noisy frame. This share are compressed with 4:2:0 chroma, and fewer sharpened."""
    if rng.random() < share / 4:
        gray = picture.mean(axis=2, keepdims=True)
        picture = picture + rng.uniform(0.3, 1) * (gray - blurred(gray, 1.2))
    frame = composites.shot(rng, picture, noise)
    if rng.random() >= share:
        return frame
    quality = int(rng.integers(60, 98))
    Image.fromarray(frame).save(file := BytesIO(), "JPEG", quality=quality, subsampling="4:2:0")
    return np.array(Image.open(file))


def shoot(rng, name):
    """Return a uint8 frame, the keywords for keying it, and its true alpha."""
    if (kind := rng.random()) < 0.15:
        front, alpha = composites.plain_subject(rng)
    else:
        front, alpha = (
            composites.cut_subject(rng) if kind < 0.33 else composites.subject(rng, name, 0.3)
        )
    margins = [(rng.integers(10, 60), rng.choice([0, 30])), tuple(rng.integers(20, 200, 2))]
    margins = np.multiply(margins, min(len(alpha) / 400, 1)).astype(int)
    front, alpha = np.pad(front, [*margins, (0, 0)], "edge"), np.pad(alpha, margins)
    alpha = alpha * (rng.random() > 0.12 or len(alpha) <= 200)  # Or only props.
    color, is_rough = screen_for(rng, front, alpha), rng.random() < 0.6
    plate = lit_screen(rng, color, alpha.shape)
    behind = plate
    if np.ptp(color) > 0.06:
        plate = behind = worn(rng, plate) if is_rough and rng.random() < 0.85 else plate
        if is_rough or rng.random() < 0.3:
            behind = shaded(rng, plate.clip(0), shadows(rng, alpha))
        front = clothed(rng, front, color) if rng.random() < 0.25 else front
    spill = rng.choice([0, 0, 0.04, 0.08]) + rng.choice([0, 0.1, 0.3]) * (1 - blurred(alpha, 5))
    if is_rough and rng.random() < 0.45:  # Surfaces that face the screen.
        spill = spill + rng.uniform(0.1, 0.3) * field(rng, alpha.shape, 20).clip(0, 1)
    front = (front + np.float32(spill[..., None]) * color * (0.3 + front)).clip(0, 1) * alpha[
        ..., None
    ]
    sigma = log_uniform(rng, 1, 7) if rng.random() < 0.25 else 0
    front, alpha = blurred(front, sigma), blurred(alpha, sigma)
    for tint, cover in props(rng, alpha.shape, color, is_rough) if len(alpha) > 200 else ():
        cover = blurred(cover, rng.choice([0, 0.7])) * (1 - alpha)  # Behind the subject.
        front, alpha = front + np.float32(tint) * cover[..., None], alpha + cover
    noise = log_uniform(rng, 0.001, 0.015)
    options = {"screen": tuple(color.tolist())}
    if rng.random() < 0.2:
        options["width"] = int(rng.integers(2, 14))
    if rng.random() < 0.2:
        options["plate"] = composites.shot(rng, plate, noise)
    picture = front + (1 - alpha[..., None]) * behind
    return recorded(rng, picture, noise, 0.65 if is_rough else 0.2), options, alpha
