"""Matting cases made from the alphamatting.com subjects and BSDS500's training photographs.

Each function returns a uint8 picture, its trimap and its true alpha.
"""

from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from datasets import alphamatting, bsds500
from datasets.made_up import mattes
from datasets.made_up.scenes import field, log_uniform
from gpuseg import io, matting


@cache
def layers(name):
    """Return a subject's photograph, its two trimaps, its alpha and its foreground."""
    from pymatting import estimate_foreground_ml

    image, trimap, alpha = alphamatting.read_case(name)
    front = estimate_foreground_ml(image / 255, alpha)
    trimaps = trimap, alphamatting.read_case(name, "trimap2")[1]
    return np.float32(image / 255), trimaps, np.float32(alpha), np.float32(front)


@cache
def photographs():
    return bsds500.cases("train")


def resized(array, shape, resample=Image.BICUBIC):
    bands = np.moveaxis(np.atleast_3d(np.float32(array)), -1, 0)
    bands = [np.array(Image.fromarray(band).resize(shape[::-1], resample)) for band in bands]
    return np.dstack(bands) if array.ndim == 3 else bands[0]


def blurred(array, sigma):
    return ndimage.gaussian_filter(array, (*np.broadcast_to(sigma, 2), 0)[: array.ndim], truncate=3)


def shot(rng, picture, noise):
    grain = noise * rng.standard_normal(picture.shape, np.float32)
    return np.uint8((picture + grain).clip(0, 1) * 255 + 0.5)


def hugging(alpha, pixels, sure=0.01):
    """Return a trimap whose unknown area is the mixed pixels, and so many more."""
    is_mixed = (alpha > sure) & (alpha < 1 - sure)
    is_mixed |= ndimage.maximum_filter(alpha > 0.5, 2) != ndimage.minimum_filter(alpha > 0.5, 2)
    near = ndimage.distance_transform_edt(~is_mixed) <= pixels
    return np.uint8(np.where(near, 128, 255 * (alpha > 0.5)))


def scribbles(rng, alpha, strokes=6):
    """Return a trimap of a few straight strokes on each side."""
    sure = hugging(alpha, 8)
    trimap, (y, x) = np.full_like(sure, 128), np.ogrid[: len(sure), : sure.shape[1]]
    for side in (0, 255):
        places = np.argwhere(sure == side)
        for row, column in places[rng.integers(len(places), size=strokes)] if len(places) else ():
            angle = rng.uniform(0, np.pi)
            along = (y - row) * np.sin(angle) + (x - column) * np.cos(angle)
            across = (y - row) * np.cos(angle) - (x - column) * np.sin(angle)
            trimap[(abs(across) < 4) & (abs(along) < len(sure) / 4) & (sure == side)] = side
    return trimap


def _some_trimap(rng, alpha, tight_share):
    if rng.random() < 0.06:
        return scribbles(rng, alpha, rng.integers(4, 10))
    if rng.random() < tight_share:
        return hugging(alpha, rng.integers(1, 5), rng.choice([0.004, 0.01, 0.02]))
    reach = log_uniform(rng, 4, 30) * np.exp(0.4 * field(rng, alpha.shape, 40))
    trimap = hugging(alpha, reach, 0.004)
    if rng.random() < 0.5:  # As from a mask that is off, so that the edge is not mid-way.
        trimap[ndimage.shift(trimap == 128, rng.integers(-12, 13, 2), order=0)] = 128
    return trimap


def _recolored(rng, picture):
    mixing = np.eye(3)[rng.permutation(3)] * rng.uniform(0.6, 1.1, 3)
    mixing += (mixing.mean() - mixing) * rng.uniform(0, 0.6)
    return (picture @ np.float32(mixing)).clip(0, 1) ** np.float32(log_uniform(rng, 0.7, 1.3))


def some_photograph(rng, shape):
    picture = io.read_image(photographs()[rng.integers(len(photographs()))][0])
    return resized(picture / 255, shape).clip(0, 1)


def compressed(rng, picture, share):
    """Return the picture, in this share of the calls from a JPEG file."""
    if rng.random() >= share:
        return picture
    Image.fromarray(picture).save(file := BytesIO(), "JPEG", quality=int(rng.integers(80, 98)))
    return np.array(Image.open(file))


def _camera(rng, picture, noise):
    """Add noise, and now and then compress the picture or make it grey."""
    picture = compressed(rng, shot(rng, picture, noise), 0.12)
    return picture[..., 1] if rng.random() < 0.05 else picture


def as_shot(rng, name):
    image, trimaps, alpha, _ = layers(name)
    trimap = trimaps[rng.integers(2)]
    if rng.random() < 0.5:
        shape = tuple(int(side) for side in np.multiply(alpha.shape, log_uniform(rng, 0.5, 1.3)))
        image, alpha = resized(image, shape), resized(alpha, shape).clip(0, 1)
        trimap = np.uint8(resized(trimap, shape, Image.NEAREST))
    if rng.random() < 0.4:
        trimap = _some_trimap(rng, alpha, 0.25)
    elif rng.random() < 0.3:  # Whole parts, with colours that no sample has, become unknown.
        trimap = mattes.widen(trimap, rng.integers(15, 40))
    image = image.clip(0) ** np.float32(rng.choice([1, 1, 0.8, 1.2]))
    image = image[..., rng.permutation(3)] * np.float32(rng.uniform(0.7, 1.1, 3))
    return _camera(rng, image, rng.choice([0, 0, 0.002, 0.008])), trimap, alpha


def subject(rng, name, recolored_share):
    """Return a subject's colours and alpha, at some size. Sometimes only its outline is its own."""
    _, _, alpha, front = layers(name)
    scale = log_uniform(rng, 0.5, 1.1) if rng.random() < 0.9 else log_uniform(rng, 0.15, 0.5)
    shape = tuple(int(side) for side in np.multiply(alpha.shape, scale))
    alpha, front = resized(alpha, shape).clip(0, 1), resized(front, shape)
    if rng.random() < 0.25 * recolored_share:
        front = blurred(some_photograph(rng, shape), 1)
    return _recolored(rng, front) if rng.random() < recolored_share else front, alpha


def cut_subject(rng):
    """Return some regions of a photograph: subjects with firm edges, in many more colours."""
    path, truths = photographs()[rng.integers(len(photographs()))]
    regions = io.read_truths(truths)[0]
    alpha = (rng.random(regions.max() + 1) < 0.4)[regions]
    alpha = ndimage.binary_erosion(alpha, iterations=2, border_value=1)
    shape = tuple(int(side) for side in np.multiply(alpha.shape, rng.uniform(1, 1.6)))
    alpha = (3 * blurred(resized(alpha, shape), 1.2) - 1).clip(0, 1)
    front = resized(io.read_image(path) / 255, shape)
    return furry(rng, front, alpha) if rng.random() < 0.6 else (front, alpha)


def furry(rng, front, alpha):
    """Grow curling hairs from the outline, in the colours just inside it."""
    smooth = blurred(alpha, 4)
    roots = np.argwhere((smooth > 0.5) & (smooth < 0.75))
    if not len(roots):
        return front, alpha
    usual, curl = log_uniform(rng, 5, 50), log_uniform(rng, 0.05, 0.4)
    roots = roots[
        rng.integers(len(roots), size=min(int(len(roots) * log_uniform(rng, 0.03, 0.6)), 5000))
    ]
    down, right = (each[*roots.T] for each in np.gradient(-smooth))
    angles = np.arctan2(down, right) + rng.normal(rng.normal(0, 0.5), 0.4, len(roots))
    angles = angles[:, None] + rng.normal(0, curl, (len(roots), 8)).cumsum(axis=1)
    lengths = (
        usual
        / 8
        * rng.exponential(1, len(roots))
        * np.exp(0.6 * field(rng, alpha.shape, 40)[*roots.T])
    )
    steps = np.dstack([np.cos(angles), np.sin(angles)]) * lengths[:, None, None]
    canvas = Image.new("L", (3 * alpha.shape[1], 3 * alpha.shape[0]))
    pen, thickness = ImageDraw.Draw(canvas), int(rng.integers(1, 4))
    for hair in 3 * (roots[:, None, ::-1] + steps.cumsum(axis=1) - steps):
        pen.line(hair.ravel().tolist(), 255, thickness)
    hair = blurred(np.float32(canvas.reduce(3)) / 255, 0.5) * (1 - alpha)
    inner = np.dstack([front * alpha[..., None], alpha])[::4, ::4]
    inner = resized(blurred(inner, 1.5) + 1e-3 * blurred(inner, 10), alpha.shape, Image.BILINEAR)
    sheen = np.exp(
        rng.uniform(0, 0.3) * field(rng, alpha.shape, log_uniform(rng, 1, 8)) + rng.normal(0, 0.1)
    )
    tint = (inner[..., :3] / (inner[..., 3:] + 1e-9) * sheen[..., None]).clip(0, 1)
    whole = alpha + hair
    return np.float32(tint + (front - tint) * (alpha / (whole + 1e-6))[..., None]), whole


def plain_subject(rng):
    """Return smooth colours in a blob of any size, whose edge may be very soft."""
    shape = tuple(int(side) for side in log_uniform(rng, 45, 400) * rng.uniform(1, 1.4, 2))
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1)) - 0.5
    depth = 0.3 - np.hypot(y, x) + rng.uniform(0, 0.04) * field(rng, shape, shape[0] / 8)
    return plain_colors(rng, shape), np.float32(0.5 + depth / log_uniform(rng, 0.01, 0.15)).clip(
        0, 1
    )


def plain_colors(rng, shape):
    drift = np.dstack([field(rng, shape, shape[0] / 3) for _ in range(3)])
    return np.float32(rng.random(3) + rng.choice([0, 0.03, 0.08, 0.2]) * drift).clip(0, 1)


def drawing(rng, name):
    front, alpha = plain_subject(rng)
    behind = plain_colors(rng, alpha.shape)
    if rng.random() < 0.4:  # Two flat colours, across an edge of any profile.
        front, behind = (rng.uniform(0.2, 1) * each[:1, :1] for each in (front, behind))
        if rng.random() < 0.5:
            across = np.indices(alpha.shape)[axis := rng.integers(2)] / alpha.shape[axis] - 0.5
            alpha = np.float32(0.5 + across / rng.uniform(0.1, 0.6)).clip(0, 1)
    picture = behind + alpha[..., None] * (front - behind)
    trimap = hugging(alpha, log_uniform(rng, 1, len(alpha) / 6), 0.004)
    return _camera(rng, picture, rng.choice([0, 0.004, 0.015])), trimap, alpha


def shaded_drawing(rng, name):
    """A firm edge, near which one side has turned to a colour that its samples lack."""
    shape = tuple(int(side) for side in log_uniform(rng, 120, 400) * rng.uniform(1, 1.4, 2))
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1)) - 0.5
    slant = rng.uniform(0, 2 * np.pi)
    depth = y * np.sin(slant) + x * np.cos(slant) + 0.03 * field(rng, shape, shape[0] / 5)
    band = rng.uniform(0.15, 0.5)
    depth -= rng.uniform(0, max(band - 0.2, 0))
    fade = np.float32(depth / band + rng.uniform(1, 1.3)).clip(0, 1) * rng.uniform(1, 2)
    own, unseen, front = (plain_colors(rng, shape) for _ in range(3))
    behind = own + fade.clip(0, 1)[..., None] * (unseen - own)
    alpha = np.float32(0.5 + depth * shape[0] / rng.uniform(0.5, 3)).clip(0, 1)
    picture = behind + alpha[..., None] * (front - behind)
    trimap = np.uint8(np.digitize(depth, [-band, rng.uniform(0.03, 0.2)]) * 127.5 + 0.5)
    if rng.random() < 0.5:
        trimap, alpha = np.where(trimap == 128, trimap, ~trimap), 1 - alpha
    return _camera(rng, picture, rng.choice([0.002, 0.004, 0.015])), trimap, alpha


def composite(rng, name):
    return over_a_photograph(rng, *subject(rng, name, 0.8), 0.7)


def sharp_photograph(rng, shape):
    """Return a photograph that is mirrored to fill `shape`, and so has detail in every pixel."""
    picture = io.read_image(photographs()[rng.integers(len(photographs()))][0])
    picture = np.pad(picture, [(0, shape[0]), (0, shape[1]), (0, 0)], "symmetric")
    return picture[: shape[0], : shape[1]] / np.float32(255)


def sharp_composite(rng, name):
    front, alpha = subject(rng, name, 0.8) if rng.random() < 0.7 else cut_subject(rng)
    behind = sharp_photograph(rng, alpha.shape) if rng.random() < 0.4 else None
    return over_a_photograph(rng, front, alpha, 0.12, behind)


def outlined_photograph(rng, name):
    """A photograph as it is, and some regions that a person outlined, to about a pixel."""
    path, truths = photographs()[rng.integers(len(photographs()))]
    regions = io.read_truths(truths)[0]
    chosen = np.float32((rng.random(regions.max() + 1) < 0.4)[regions])
    alpha = (2 * blurred(chosen, 1.2) - 0.5).clip(0, 1)
    return io.read_image(path), hugging(alpha, 4), alpha


def cut_photograph(rng, name):
    return over_a_photograph(rng, *cut_subject(rng), 0.5)


def over_a_photograph(rng, front, alpha, soft_share, behind=None, mask_share=0.08):
    """Shoot a subject before `behind`, or a photograph that is seldom in focus.

    Some trimaps are made from a mask.
    """
    is_soft = rng.random() < soft_share
    sigma = rng.uniform(1, 6) if is_soft else rng.uniform(0, 0.7)
    sigma = sigma * (rng.permutation([0.3, 1.3]) if rng.random() < 0.15 else 1)
    if behind is None:
        behind = blurred(some_photograph(rng, alpha.shape), rng.choice([0, 1, 2, 3, 5]))
    gamma = np.float32(rng.choice([1, 1, 1, 2.2]))  # A camera mixes light before its curve.
    front = blurred(front.clip(0) ** gamma * alpha[..., None], sigma)
    alpha = blurred(alpha, sigma).clip(0, 1)
    picture = (front + (1 - alpha[..., None]) * behind**gamma) ** (1 / gamma)
    if not is_soft and rng.random() < mask_share:
        step = rng.choice([1, 1, 2, 4])
        mask = resized(alpha, tuple(side // step for side in alpha.shape), Image.BOX)
        trimap = matting.trimap_from_mask(mask if step > 1 else mask > 0.5, shape=alpha.shape)
    else:
        trimap = _some_trimap(rng, alpha, 0.75 if is_soft else 0.25)
    return _camera(rng, picture, log_uniform(rng, 0.001, 0.012)), trimap, alpha


def out_of_focus(rng, name, behind):
    """The subject blurred by 4 pixels over a blurred photograph, with a trimap that hugs it."""
    _, _, alpha, front = layers(name)
    front, alpha = blurred(front * alpha[..., None], 4), blurred(alpha, 4)
    picture = front + (1 - alpha[..., None]) * blurred(resized(behind / 255, alpha.shape), 3)
    return shot(rng, picture, 0.004), hugging(alpha, 2), alpha
