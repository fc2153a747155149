"""Our own steps of matting, written plainly in float64: pyramid, colour models and posterior.

Every sample keeps its own weight at every place, where the product sums moments. The tuned numbers
are repeated here on purpose, so that a change to one of them fails a test.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

NOISE = 0.005**2
BLACK, GRAY, WHITE = 0, 128, 255


class Gaussian(NamedTuple):
    weight: float
    mean: np.ndarray
    covariance: np.ndarray


class Samples(NamedTuple):
    """Those of one side."""

    colors: np.ndarray
    clusters: np.ndarray
    weights: np.ndarray  # (rows, columns, samples), for each 8x8 tile.


def matte(image, trimap, top_pixels):
    """Return alpha, F and B, with no refinement."""
    alpha, _, sides = _solve(image, trimap, top_pixels)
    foreground, background = image.copy(), image.copy()
    for y, x in np.argwhere((alpha > 0) & (alpha < 1)):
        backs, fores = _widened_models(sides, y, x)
        foreground[y, x], background[y, x] = _mean_colors(image[y, x], alpha[y, x], fores, backs)
    return alpha, foreground.clip(0, 1), background.clip(0, 1)


def _solve(image, trimap, top_pixels):
    if trimap.size <= top_pixels:
        palettes = find_palettes(image, trimap)
        sides = find_samples(image, trimap, palettes)
        prior = np.full(trimap.shape, 0.5)
    else:
        coarse_alpha, palettes, coarse_sides = _solve(*halved(image, trimap), top_pixels)
        sides = find_samples(image, trimap, palettes, coarse_alpha, coarse_sides)
        prior = _doubled(coarse_alpha, trimap.shape)
    alpha = (trimap == WHITE).astype(float)
    for y, x in np.argwhere(trimap == GRAY):
        backs, fores = _widened_models(sides, y, x)
        alpha[y, x] = posterior(image[y, x], prior[y, x], fores, backs)
    return alpha, palettes, sides


def _blocks(shape):
    """Yield each pixel of the halved picture, and the 2x2 block under it."""
    for y, x in np.ndindex((shape[0] + 1) // 2, (shape[1] + 1) // 2):
        yield (y, x), np.s_[2 * y : 2 * y + 2, 2 * x : 2 * x + 2]


def halved(image, trimap):
    small_image, small_trimap = image[::2, ::2].copy(), trimap[::2, ::2].copy()
    for at, block in _blocks(trimap.shape):
        known = set(trimap[block].flat) - {GRAY}
        small_trimap[at] = known.pop() if len(known) == 1 else GRAY
        counted = (trimap[block] == small_trimap[at]) | (small_trimap[at] == GRAY)
        small_image[at] = image[block][counted].mean(axis=0)
    return small_image, small_trimap


def _doubled(values, shape):
    zoom = (2, 2) + (1,) * (values.ndim - 2)
    large = ndimage.zoom(values, zoom, order=1, mode="nearest", grid_mode=True)
    return large[: shape[0], : shape[1]]


def split_clusters(colors, count=8):
    """Return the centres from halving the widest cluster across its main axis, again and again."""
    clusters = [colors]
    while len(clusters) < count:
        clusters.sort(key=lambda c: np.linalg.eigvalsh(np.cov(c.T, bias=True))[-1] * len(c) ** 0.5)
        widest = clusters.pop()
        side = (widest - widest.mean(axis=0)) @ np.linalg.eigh(np.cov(widest.T))[1][:, -1] > 0
        clusters += [widest[side], widest[~side]]
    return np.array([cluster.mean(axis=0) for cluster in clusters])


def find_palettes(image, trimap):
    is_near = ndimage.maximum_filter(trimap == GRAY, 9, mode="constant")
    return [split_clusters(image[is_near & (trimap == shade)]) for shade in (BLACK, WHITE)]


def find_samples(image, trimap, palettes, coarse_alpha=None, coarse_sides=(None, None)):
    """Return the background's and the foreground's: one for each 2x2 block that has that side."""
    sides = []
    for shade, palette, coarse in zip((BLACK, WHITE), palettes, coarse_sides, strict=True):
        colors, tiles = [], []
        for (y, x), block in _blocks(trimap.shape):
            members = trimap[block] == shade
            is_sure = coarse is not None and abs(coarse_alpha[y, x] - shade / 255) < 0.01
            if is_sure and not members.any():
                members = trimap[block] == GRAY
            if members.any():
                colors.append(image[block][members].mean(axis=0))
                tiles.append((y // 4, x // 4))
        colors = np.array(colors)
        clusters = np.linalg.norm(colors[:, None] - palette, axis=-1).argmin(axis=1)
        own = np.zeros((*trimap[::8, ::8].shape, len(colors)))
        own[*np.transpose(tiles), np.arange(len(colors))] = 1
        if coarse is None:
            sides.append(Samples(colors, clusters, _reaching_everywhere(own)))
        else:
            weights = np.dstack([_blurred(own), _doubled(coarse.weights, own.shape) / 20])
            colors, clusters = np.r_[colors, coarse.colors], np.r_[clusters, coarse.clusters]
            sides.append(Samples(colors, clusters, weights))
    return sides


def _blurred(weights):
    kernel = np.outer([1, 2, 1], [1, 2, 1])[..., None] / 16
    return ndimage.convolve(weights, kernel, mode="constant")


def _reaching_everywhere(own):
    if own.shape[:2] == (1, 1):
        return own
    pooled = own[::2, ::2].copy()
    for at, block in _blocks(own.shape):
        pooled[at] = own[block].sum(axis=(0, 1)) / 4
    return _blurred(own) + _doubled(_reaching_everywhere(pooled), own.shape) / 20


def gaussians_at(samples, y, x):
    """Return each cluster's weight, weighted mean and weighted covariance, at a pixel."""
    tiles = samples.weights
    at = [y // 4 / 2 - 0.25], [x // 4 / 2 - 0.25]  # The centre of its 4x4 cell, in tiles.
    rows, columns = (
        [np.interp(place, range(count), basis)[0] for basis in np.eye(count)]
        for place, count in zip(at, tiles.shape[:2], strict=True)
    )
    weights = np.einsum("r,c,rcs->s", rows, columns, tiles)
    found = []
    for cluster in np.unique(samples.clusters[weights > 0]):
        colors, own = (each[samples.clusters == cluster] for each in (samples.colors, weights))
        mean = np.average(colors, axis=0, weights=own)
        found.append(Gaussian(own.sum(), mean, np.cov(colors.T, aweights=own, bias=True)))
    return found


def _widened_models(sides, y, x):
    for samples, shading, floor in zip(sides, (0.001, 0.005), (0, 1.2e-3), strict=True):
        widened = []
        for weight, mean, covariance in gaussians_at(samples, y, x):
            remoteness = 1 / (1 + 30 * np.sqrt(weight))
            brightness = (shading + 0.03 * remoteness) * np.outer(mean, mean)
            extra = brightness + floor * remoteness * np.eye(3)
            widened.append(Gaussian(weight, mean, covariance + extra))
        yield widened


def _likelihood(residual, covariance):
    distance = residual @ np.linalg.solve(covariance, residual)
    return (1 + 0.6 * distance) ** -4 / np.sqrt(np.linalg.det(covariance))


def _total(gaussians):
    return sum(each.weight for each in gaussians)


def _pairs(fores, backs, alpha, noise):
    """Yield the pairs that weigh enough, with their weights and their mixtures' covariances."""
    for fore, back in itertools.product(fores, backs):
        weight = fore.weight / _total(fores) * back.weight / _total(backs)
        if weight >= 1e-3:
            mixed = alpha**2 * fore.covariance + (1 - alpha) ** 2 * back.covariance
            yield fore, back, weight, mixed + noise * np.eye(3)


def posterior(color, prior, fores, backs):
    """Return alpha's mean."""
    chance = 0.5 + 0.98 * (prior - 0.5)
    odds = chance / (1 - chance) * (_total(fores) / _total(backs)) ** (1 / 8)
    hypotheses = []  # Evidence and alpha.
    for alpha, side, chance in ((0, backs, 1 / (1 + odds)), (1, fores, odds / (1 + odds))):
        for weight, mean, covariance in side:
            if weight / _total(side) >= 1e-3:
                fit = _likelihood(color - mean, covariance + NOISE * np.eye(3))
                hypotheses.append((6 * chance * weight / _total(side) * fit, alpha))
    noise = NOISE + 1e-3 * prior * (1 - prior) ** 2
    for fore, back, weight, covariance in _pairs(fores, backs, prior, noise):
        line = fore.mean - back.mean
        dual = np.linalg.solve(covariance, line)
        alpha = np.clip(dual @ (color - back.mean) / (dual @ line), 0, 1)
        variance = 1 / (dual @ line + 12)
        fit = _likelihood(color - back.mean - alpha * line, covariance)
        evidence = weight * fit * np.sqrt(variance) / (1 + 64 * (alpha - prior) ** 2)
        hypotheses.append((evidence, alpha))
    evidence, alphas = np.transpose(hypotheses)
    return np.average(alphas, weights=evidence)


def _mean_colors(color, alpha, fores, backs):
    colors, weights = [], []
    for fore, back, weight, covariance in _pairs(fores, backs, alpha, NOISE):
        residual = color - alpha * fore.mean - (1 - alpha) * back.mean
        dual = np.linalg.solve(covariance, residual)
        foreground = fore.mean + alpha * fore.covariance @ dual
        background = back.mean + (1 - alpha) * back.covariance @ dual
        colors.append([foreground, background])
        weights.append(weight * _likelihood(residual, covariance))
    return np.average(colors, axis=0, weights=weights)


def estimates(image, trimap, prior):
    """Return the posterior's mean, on a pyramid's only level."""
    sides = find_samples(image, trimap, find_palettes(image, trimap))
    means = np.zeros(trimap.shape)
    for y, x in np.argwhere(trimap == GRAY):
        backs, fores = _widened_models(sides, y, x)
        means[y, x] = posterior(image[y, x], prior[y, x], fores, backs)
    return means


def targets(terms, weights):
    """Return the target and the confidence that the network gives for each row of `terms`."""
    values = terms
    for units in 32, 16, 8:
        layer, weights = np.split(weights, [(values.shape[1] + 1) * units])
        layer = layer.reshape(-1, units)
        outputs = values @ layer[:-1] + layer[-1]
        values = outputs.clip(0)
    steps = terms[:, 1:6] - terms[:, :1]
    target = terms[:, 0] + (outputs[:, 1:6] * steps).sum(axis=1) + outputs[:, 6]
    return target.clip(-0.05, 1.05), 2 ** outputs[:, 7].clip(None, 4)
