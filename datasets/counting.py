"""Held-out pictures with each object outlined, and the usual recipe for counting them."""

import numpy as np
import tifffile
from scipy import ndimage
from skimage import filters, segmentation

from datasets import folders


def held_out(kind):
    """Return pictures with their truths."""

    def read(path):
        return tifffile.imread(path) if path.suffix == ".tif" else folders.read(path)

    parts = (sorted(folders.folder(f"objects/{kind}/{e}").iterdir()) for e in ("image", "truth"))
    return [(read(a), read(b).astype(np.int32)) for a, b in zip(*parts, strict=True)]


def diameter(truth, spacing):
    """Return the median object's, in pixels of the finest axis."""
    size = np.median(np.unique(truth[truth > 0], return_counts=True)[1]) * np.prod(spacing)
    return 2 * np.sqrt(size / np.pi) if truth.ndim == 2 else np.cbrt(6 * size / np.pi)


def usual_recipe(image, size, spacing, threshold=filters.threshold_otsu):
    """Threshold, distance, peaks and watershed. Objects are dark in colour, and bright in grey."""
    spacing = np.asarray(spacing, float)
    grey = np.float32(255 - image.mean(-1) if image.ndim > len(spacing) else image)
    grey = ndimage.gaussian_filter(grey, max(1, size / 16) / spacing)
    mask = ndimage.binary_fill_holes(grey > threshold(grey))
    depth = ndimage.distance_transform_edt(mask, spacing)
    depth = ndimage.gaussian_filter(depth, size / 16 / spacing)
    window = 2 * np.maximum(1, np.round(size / 3 / spacing)).astype(int) + 1
    seeds = ndimage.label(mask & (depth == ndimage.maximum_filter(depth, window)))[0]
    labels = segmentation.watershed(-depth, seeds, mask=mask)
    least = size ** len(spacing) / spacing.prod() / 20
    return np.where(np.bincount(labels.ravel())[labels] >= least, labels, 0)
