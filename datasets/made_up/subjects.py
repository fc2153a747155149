"""Drawn subjects of kinds that the photographed ones lack: products, tresses, veils and more.

Each function returns a uint8 picture, its trimap and its true alpha, as those of `composites` do.
"""

import numpy as np
from PIL import Image, ImageDraw

from datasets.made_up import composites
from datasets.made_up.composites import blurred, over_a_photograph, plain_colors, sharp_photograph
from datasets.made_up.scenes import field, log_uniform

_FINE = 3  # Shapes are drawn so many times as large, and then averaged.


def _canvas(shape):
    canvas = Image.new("L", (_FINE * shape[1], _FINE * shape[0]))
    return canvas, ImageDraw.Draw(canvas)


def _coverage(canvas):
    return np.float32(canvas.reduce(_FINE)) / 255


def _some_shape(rng):
    return tuple(int(side) for side in log_uniform(rng, 220, 480) * rng.uniform(1, 1.4, 2))


def _material(rng, shape, color):
    """Return this colour with a photograph's texture, which may be very faint."""
    texture = sharp_photograph(rng, shape)
    texture = texture.mean(axis=-1, keepdims=True) if rng.random() < 0.5 else texture
    texture = texture - texture.mean(axis=(0, 1))
    return np.float32(color + log_uniform(rng, 0.06, 1) * texture).clip(0, 1)


def _some_color(rng):
    lightness = 0.06 + 0.94 * rng.random() ** 1.3
    return (lightness * (1 - rng.choice([0.05, 0.4, 0.9]) * rng.random(3))).astype(np.float32)


def _body(rng, shape):
    """Return a blob's colours and alpha, with room around it."""
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1)) - 0.5
    depth = rng.uniform(0.12, 0.28) - np.hypot(y, x) + 0.02 * field(rng, shape, shape[0] / 10)
    alpha = np.float32(0.5 + depth * shape[0] / log_uniform(rng, 1, 6)).clip(0, 1)
    return _material(rng, shape, _some_color(rng)), alpha


def _joined(front, alpha, color, cover):
    """Return the colours and the alpha of a subject with a layer of `color` behind it."""
    whole = alpha + cover * (1 - alpha)
    return np.float32(color + (front - color) * (alpha / (whole + 1e-6))[..., None]), whole


def _strands(rng, alpha, count, length, curl, thickness):
    """Return the cover of strands that leave the outline, and bend with their neighbours."""
    roots = np.argwhere((alpha > 0) & (alpha < 1))
    roots = roots[rng.integers(len(roots), size=count)]
    angles = np.arctan2(*(roots - np.divide(alpha.shape, 2)).T) + rng.normal(0, 0.15, count)
    bends = curl * (field(rng, alpha.shape, 40)[*roots.T, None] + rng.normal(0, 0.5, (count, 12)))
    angles = angles[:, None] + bends.cumsum(axis=1)
    lengths = length / 12 * rng.uniform(0.2, 1.3, (count, 1, 1))
    steps = np.dstack([np.cos(angles), np.sin(angles)]) * lengths
    canvas, pen = _canvas(alpha.shape)
    for strand in _FINE * (roots[:, None, ::-1] + steps.cumsum(axis=1) - steps):
        pen.line(strand.ravel().tolist(), 255, thickness)
    return _coverage(canvas)


def product(rng, name):
    """Hard edges, holes and rods, often on ground of nearly the same colour."""
    shape = _some_shape(rng)
    canvas, pen = _canvas(shape)
    size = np.array(canvas.size)
    for part in range(parts := rng.integers(2, 8)):
        is_hole = part == parts - 1 and rng.random() < 0.5
        center = size * rng.uniform(0.3, 0.7, 2)
        half = size * rng.uniform(0.06, 0.25, 2) * (0.3 if is_hole else 1)
        box, shade = [*(center - half), *(center + half)], 0 if is_hole else 255
        if rng.random() < 0.5:
            pen.ellipse(box, shade)
        else:
            pen.rounded_rectangle(box, int(0.8 * rng.random() * half.min()), shade)
    for _ in range(rng.choice([0, 1, 3, 8])):
        ends = size * [rng.uniform(0.3, 0.7, 2), rng.random(2)]
        pen.line(ends.ravel().tolist(), 255, int(_FINE * log_uniform(rng, 1, 14)))
    alpha = _coverage(canvas.rotate(rng.choice([0, rng.uniform(0, 90)])))
    color = _some_color(rng)
    ground = color * log_uniform(rng, 0.6, 1.7) if rng.random() < 0.6 else _some_color(rng)
    behind = _material(rng, shape, ground)
    if (kind := rng.random()) < 0.35:  # Asphalt, gravel or cloth.
        grit = log_uniform(rng, 0.08, 0.6) * field(rng, shape, log_uniform(rng, 0.5, 2))
        behind = (behind * np.exp(np.float32(grit))[..., None]).clip(0, 1)
    elif kind < 0.6:
        behind = sharp_photograph(rng, shape)
    elif kind < 0.8:
        behind = blurred(behind, rng.uniform(1, 5))
    if rng.random() < 0.5:  # Its shadow.
        shade = np.roll(blurred(alpha, rng.uniform(2, 10)), rng.integers(-12, 13, 2), (0, 1))
        behind = behind * (1 - np.float32(rng.uniform(0.3, 0.9)) * shade[..., None])
    front = _material(rng, shape, color)
    if rng.random() < 0.4:  # A rim that is lit, or that turns away from the light.
        rim = (2 - 2 * blurred(alpha, log_uniform(rng, 1, 5))).clip(0, 1)
        front = front + (rng.uniform(0.3, 1) * rim[..., None]) * (rng.random() ** 2 - front)
    return over_a_photograph(rng, np.float32(front), alpha, 0.12, behind)


def tresses(rng, name):
    """Long, dense hair, most of which is half transparent."""
    front, alpha = _body(rng, shape := _some_shape(rng))
    count, length = int(log_uniform(rng, 200, 2500)), shape[0] * rng.uniform(0.1, 0.35)
    cover = _strands(rng, alpha, count, length, log_uniform(rng, 0.03, 0.25), 1)
    color = front if rng.random() < 0.5 else _material(rng, shape, _some_color(rng))
    return over_a_photograph(rng, *_joined(front, alpha, color, blurred(cover, 0.5)), 0.7)


def veiled(rng, name):
    """A veil in folds, or a net, around a solid body."""
    front, alpha = _body(rng, shape := _some_shape(rng))
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1)) - 0.5
    depth = rng.uniform(0.25, 0.45) - np.hypot(y, x) + 0.07 * field(rng, shape, shape[0] / 8)
    extent = (depth * shape[0] / log_uniform(rng, 1, 40)).clip(0, 1)
    folds = field(rng, shape, rng.permutation([log_uniform(rng, 4, 30), 40]))
    cover = 1 - np.exp(-log_uniform(rng, 0.2, 2) * np.exp(rng.uniform(0.1, 0.7) * folds))
    if rng.random() < 0.4:
        turns = (np.dstack([y + x, y - x]) * shape[0] + 4 * folds[..., None]) / rng.uniform(5, 22)
        cover = (rng.uniform(0.6, 1.8) - 8 * abs(turns % 1 - 0.5).min(axis=-1)).clip(0, 1)
    color = front if rng.random() < 0.4 else plain_colors(rng, shape)
    return over_a_photograph(rng, *_joined(front, alpha, color, np.float32(cover * extent)), 0.7)


def whiskered(rng, name):
    """A few long whiskers or wires of their own colour, often before a plain backdrop."""
    front, alpha = _body(rng, shape := _some_shape(rng))
    count, thickness = rng.integers(3, 25), int(log_uniform(rng, 2, 12))
    cover = _strands(rng, alpha, count, shape[0] * 0.4, log_uniform(rng, 0.01, 0.1), thickness)
    if rng.random() < 0.5:
        front, alpha = composites.furry(rng, front, alpha)
    color = front if rng.random() < 0.4 else _some_color(rng) ** 0.5
    behind = plain_colors(rng, shape) if rng.random() < 0.6 else None
    return over_a_photograph(rng, *_joined(front, alpha, color, cover), 0.1, behind, 0.6)


def mottled(rng, name):
    """A firm edge in a grainy picture, with light and dark patches around the backdrop's colour."""
    _, alpha = _body(rng, shape := _some_shape(rng))
    alpha = (3 * alpha - 1).clip(0, 1)
    color = 0.1 + 0.7 * _some_color(rng)
    light = rng.uniform(0.8, 1.6) + rng.uniform(0.2, 0.9) * field(
        rng, shape, log_uniform(rng, 4, 25)
    )
    front = (light.clip(0.05)[..., None] * color * np.exp(rng.normal(0, 0.08, 3))).clip(0, 1)
    behind = color + log_uniform(rng, 0.01, 0.3) * (plain_colors(rng, shape) - 0.5)
    picture = composites.shot(
        rng, behind + alpha[..., None] * (front - behind), rng.uniform(0.005, 0.02)
    )
    return picture, composites.hugging(alpha, log_uniform(rng, 5, 25)), alpha
