"""Masks of a vision transformer's tokens, made as the manual makes them, and their score."""

import numpy as np
from PIL import Image

from gpuseg import spectral


def tokencut(tokens):
    """Cut an (h, w, C) map in two. The object is the side that has less of the frame."""
    W = spectral.cosine_affinity(tokens.reshape(-1, tokens.shape[-1]))
    y = spectral.graph_eigenvectors(W, 1).vectors.reshape(tokens.shape[:2])
    side = y > y.mean()
    return side ^ (np.r_[side[0], side[-1], side[:, 0], side[:, -1]].mean() > 0.5)


def enlarged(plane, shape):
    return np.array(Image.fromarray(np.float32(plane)).resize(shape[1::-1], Image.BILINEAR))


def iou(mask, truth):
    return np.logical_and(mask, truth).sum() / np.logical_or(mask, truth).sum()
