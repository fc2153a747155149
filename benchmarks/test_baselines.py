"""Calls whose baseline is close, from 1 MP up. Nothing was tuned on these pictures."""

from functools import cache, partial

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import gpuseg.torch
from benchmarks.sweep import SHAPES, Inputs
from datasets import folders
from gpuseg import io, metrics

SIZES = "1 MP", "12 MP"


@cache
def inputs_of(size):
    return Inputs(SHAPES[size])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["sad", "mse"])
def test_matte_errors(race, name, size):
    inputs = inputs_of(size)
    alpha, truth, trimap = inputs.alpha, inputs.alpha**2, inputs.trimap
    plain = {
        "sad": lambda: abs(alpha - truth)[trimap == 128].sum(),
        "mse": lambda: np.square(alpha - truth)[trimap == 128].mean(),
    }
    ours = partial(getattr(metrics, name), alpha, truth, trimap)
    found = race(f"metrics.{name}, {size}, against NumPy", ours, plain[name], ">= 1", peer_rounds=9)
    assert found[0] == pytest.approx(found[1], rel=1e-5)


@pytest.mark.parametrize("size", SIZES)
def test_watershed(race, size):
    photo, seeds = inputs_of(size).photo, inputs_of(size).seeds
    ours, theirs = race(
        f"watershed, {size}, against OpenCV",
        partial(gpuseg.watershed, photo, seeds),
        lambda: cv2.watershed(photo, seeds.copy()),
        ">= 1",
        peer_rounds=3,
    )
    assert (ours == theirs)[theirs > 0].mean() > 0.5  # It measures colours otherwise.


@pytest.mark.parametrize(("size", "count"), [("1 MP", 1), ("1 MP", 4), ("12 MP", 1)])
def test_matting_module(race, size, count):
    inputs = inputs_of(size)
    images = inputs.batch.repeat(count, 1, 1, 1)
    trimaps = torch.from_numpy(inputs.trimap).repeat(count, 1, 1)
    batch, mattes = race(
        f"torch.BayesianMatting, {count} of {size}, against the function",
        partial(gpuseg.torch.BayesianMatting(), images, trimaps),
        lambda: [gpuseg.bayesian_matting(inputs.front, inputs.trimap) for _ in range(count)],
        ">= 0.8",
        peer_rounds=3,
    )
    assert np.array_equal(batch.alpha[-1], mattes[-1].alpha)
    assert np.array_equal(batch.foreground[-1].permute(1, 2, 0), mattes[-1].foreground)


def test_many_bands(race, report):
    """The scene is mirrored out to 1 MP, and its bands are interpolated to 200."""
    folder = folders.folder("land/pines")
    scene = np.asarray(io.read_image(folder / "image/scene.tif"))
    truth = np.asarray(io.read_labels(folder / "truth/scene.tif"))
    cube = ndimage.zoom(scene, (1, 1, 200 / scene.shape[-1]), order=1)
    cube = np.pad(cube, [(0, 1000 - len(truth))] * 2 + [(0, 0)], "symmetric")
    found = race(
        "RRFCM, 6 classes in 1 MP of 200 bands, against k-means",
        lambda: gpuseg.fuzzy_cmeans(cube, 6, channel_axis=-1).labels,
        lambda: KMeans(6, random_state=0).fit_predict(np.float32(cube.reshape(-1, 200))),
        ">= 1",
        rounds=1,
        peer_rounds=1,
    )
    corners = (each.reshape(cube.shape[:2])[: len(truth), : len(truth)] for each in found)
    ours, theirs = (adjusted_rand_score(truth[truth > 0], each[truth > 0]) for each in corners)
    report("RRFCM, 200 bands, adjusted Rand index", ours, f">= {theirs:.3f}")
