"""`matting.layers` beside PyMatting's multi-level estimate, on composites of known colours."""

from functools import partial

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import gpuseg
from datasets import alphamatting, bsds500

pymatting = pytest.importorskip("pymatting")


def composites(kind):
    """Yield a picture, the alpha that is given with it, and its true foreground."""
    for index, name in enumerate(alphamatting.names()):
        image, _, alpha = alphamatting.read_case(name)
        behind, other = (
            np.asarray(Image.open(bsds500.photos()[i]).resize(alpha.shape[::-1])) / 255
            for i in (index, index + 20)
        )
        front = (
            other if kind == "textured" else pymatting.estimate_foreground_ml(image / 255, alpha)
        )
        alpha = alpha * 0.6 if kind == "translucent" else alpha
        given = ndimage.gaussian_filter(alpha, 1.5) if kind == "inexact" else alpha
        yield np.uint8(255 * gpuseg.matting.composite(front, alpha, behind) + 0.5), given, front


@pytest.mark.parametrize("kind", ["subjects", "textured", "translucent", "inexact"])
def test_error(report, kind):
    errors = []
    for image, alpha, front in composites(kind):
        ours = gpuseg.matting.layers(image, alpha).foreground
        theirs = pymatting.estimate_foreground_ml(image / 255, alpha)
        weights = (alpha * (alpha < 1))[..., None]
        errors.append([(abs(each - front) * weights).sum() for each in (ours, theirs)])
    report(f"layers, {kind}, share of PyMatting's SAD", np.divide(*np.sum(errors, axis=0)), "<= 1")


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize("kind", ["subjects", "translucent"])
def test_speed(race, kind, repeats):
    image, alpha, _ = next(composites(kind))
    image, alpha = np.tile(image, (repeats, repeats, 1)), np.tile(alpha, (repeats, repeats))
    ours, theirs = race(
        f"layers, {kind}, {alpha.size / 1e6:.1f} MP, against PyMatting",
        lambda: gpuseg.matting.layers(image, alpha).foreground,
        partial(pymatting.estimate_foreground_ml, image / 255, alpha),
        ">= 4",
    )
    assert abs(ours - theirs)[alpha > 0.5].mean() < 0.05
