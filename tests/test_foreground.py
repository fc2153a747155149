"""`matting.layers`, on composites whose true colours are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from datasets import photos
from gpuseg import matting


def soft_disc(height, width, softness=4):
    y, x = np.ogrid[:height, :width]
    distance = np.hypot(y - height / 2, x - width / 2) - min(height, width) / 3
    return np.float32(0.5 - distance / (2 * softness)).clip(0, 1)


def over(front, alpha, behind):
    return alpha[..., None] * front + (1 - alpha[..., None]) * behind


@pytest.mark.parametrize("bands", [1, 3, 5])
def test_flat_colours_come_back(device, bands):
    front, behind = np.linspace(0.9, 0.2, bands), np.linspace(0.1, 0.8, bands)
    alpha = soft_disc(45, 62)
    image = over(front, alpha, behind)
    matte = matting.layers(image, alpha, channel_axis=-1, data_range=(0, 1), device=device)
    assert_array_equal(matte.alpha, alpha)
    is_mixed = (alpha > 0) & (alpha < 1)
    assert abs(matte.foreground[is_mixed] - front).max() < 0.05
    assert abs(matte.background[is_mixed] - behind).max() < 0.05
    assert_allclose(matte.foreground[~is_mixed], image[~is_mixed], atol=1e-6)


@pytest.mark.parametrize("blur", [0, 1.5])
def test_photographs_lose_most_of_their_fringe(fast_device, blur):
    front, behind = (photos.photo(name)[:280, :400] / 255 for name in ("chelsea", "rocket"))
    alpha = soft_disc(280, 400, 8)
    image, given = over(front, alpha, behind), ndimage.gaussian_filter(alpha, blur)
    matte = matting.layers(np.uint8(255 * image + 0.5), given, device=fast_device)
    after, before = (abs(each - front).sum(axis=-1) * alpha for each in (matte.foreground, image))
    assert after.sum() < 0.4 * before.sum()
    assert abs(over(matte.foreground, matte.alpha, matte.background) - image).mean() < 2e-4


def test_masked_pixels_lend_no_colour(device):
    alpha = soft_disc(40, 40)
    image = np.ma.array(over(np.array([1, 0.5, 0]), alpha, np.full(3, 0.8)))
    image[:, :8] = np.ma.masked
    matte = matting.layers(image, np.uint8(255 * alpha + 0.5), device=device)
    assert not matte.alpha[:, :8].any()
    assert abs(matte.background[(matte.alpha > 0) & (alpha < 1)] - 0.8).max() < 0.06


@pytest.mark.parametrize("value", [0, 0.5, 1])
def test_a_constant_alpha_tells_nothing(value):
    image = np.full((9, 20, 3), (0.2, 0.4, 0.9))
    assert_allclose(matting.layers(image, np.full((9, 20), value)).foreground, image, atol=1e-3)


def test_an_alpha_of_another_shape_is_refused():
    with pytest.raises(ValueError, match="alpha"):
        matting.layers(photos.crop(), np.ones((5, 5)))
