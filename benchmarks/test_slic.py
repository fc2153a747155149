"""`slic` beside scikit-image and fast-slic, for 600 superpixels."""

import os
from functools import partial

import numpy as np
import pytest
from skimage import segmentation

import gpuseg
from benchmarks.measuring import peak_bytes
from datasets import bsds500
from datasets.photos import mosaic
from gpuseg import io, metrics


def fast_slic(image, count):
    module = pytest.importorskip("fast_slic.avx2")
    threads = int(os.environ["GPUSEG_THREADS"])
    return module.SlicAvx2(count, num_threads=threads).iterate(image).astype(np.int32) + 1


PEERS = {"scikit-image": segmentation.slic, "fast-slic": fast_slic}


def error_and_largest(method):
    scores = []
    for photo, truths in bsds500.cases("val")[::3]:
        labels = method(io.read_image(photo), 600)
        largest = np.bincount(labels.ravel()).max() * labels.max() / labels.size
        scores.append((metrics.undersegmentation_error(labels, io.read_truths(truths)), largest))
    return np.mean(scores, axis=0)


@pytest.mark.parametrize("peer", PEERS)
def test_quality(report, peer):
    (error, largest), theirs = map(error_and_largest, (gpuseg.slic, PEERS[peer]))
    report(f"slic, BSDS500, undersegmentation beside {peer}", error, f"<= {theirs[0]:.3f}")
    report("slic, BSDS500, the largest over the mean", largest, "<= 5", f"{peer}: {theirs[1]:.2f}")


@pytest.mark.parametrize(
    ("peer", "count", "target"),
    [("scikit-image", 600, ">= 25"), ("fast-slic", 600, ">= 1"), ("fast-slic", 15_000, "")],
)
def test_speed(race, peer, count, target):
    image = mosaic(2000, 2000)
    ours, theirs = (partial(method, image, count) for method in (gpuseg.slic, PEERS[peer]))
    labels, _ = race(f"slic, {count} superpixels of 4 MP, against {peer}", ours, theirs, target)
    assert 0.8 < labels.max() / count < 1.2


def test_memory(report):
    image = mosaic(2000, 2000)
    report("slic, 4 MP, bytes per pixel", peak_bytes(partial(gpuseg.slic, image, 600)) / 4e6)
