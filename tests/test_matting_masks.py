"""`matting.refine`: a matte that is better than the mask it came from."""

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.draw import line_aa

import gpuseg
from datasets.made_up import composites, mattes, rough_masks
from datasets.matting_probe import recorded_inputs
from datasets.photos import photo
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.solve.kernels import input_names as row
from gpuseg.backend import CpuBackend
from gpuseg.imaging.inputs.mattes import BACKGROUND, FOREGROUND, UNKNOWN
from gpuseg.matting import refine, trimap_from_mask

IMAGE, _, ALPHA, FRONT = mattes.soft_disc(88, 105)


def sad(alpha, truth):
    return abs(alpha - truth).sum()


def mixed(alpha, front, behind):
    return alpha[..., None] * front + (1 - alpha[..., None]) * behind


def test_a_dark_product_on_dark_ground_keeps_its_edge(fast_device):
    y, x = np.mgrid[:512, :512]
    truth = np.clip(180.5 - np.hypot(y - 256, x - 256), 0, 1)
    tyre = (0.04 + 0.12 * skimage.data.brick() / 255)[..., None]
    light = np.interp(y, (60, 300), (0.6, 0.18))
    ground = (skimage.data.gravel() / 255 * light)[..., None] * (1, 1, 0.99)
    alpha = refine(np.uint8(255 * mixed(truth, tyre, ground)), truth, device=fast_device).alpha
    assert sad(alpha, truth) < 1.2 * sad(ndimage.gaussian_filter(truth, 1), truth)


@pytest.mark.parametrize("through_a_trimap", [False, True])
def test_whiskers_have_no_halo(through_a_trimap):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:1080, :1600]
    radius = np.hypot(y - 700, x - 600)
    truth = np.clip(450.5 - radius, 0, 1)
    for end in (150, 175, 330, 350):
        rows, columns, values = line_aa(520, 980, end, 1400)
        truth[rows, columns] = np.maximum(truth[rows, columns], values)
    spots = ndimage.gaussian_filter(rng.normal(size=truth.shape), 12)
    fur = np.clip(0.55 + 0.3 * spots / spots.std(), 0.03, 0.95)[..., None] * (1, 0.85, 0.55)
    fur[radius > 455] = 0.9, 0.9, 0.8
    shot = mixed(truth, fur, (0.36, 0.30, 0.17)) + rng.normal(0, 0.012, fur.shape)
    shot = np.uint8(255 * shot.clip(0, 1))
    if through_a_trimap:
        alpha = gpuseg.bayesian_matting(shot, trimap_from_mask(truth > 0.5)).alpha
    else:
        alpha = refine(shot, truth > 0.5).alpha
    assert (alpha[~ndimage.binary_dilation(truth > 0, iterations=3)] > 0.2).sum() <= 100
    assert alpha[(radius > 470) & (truth > 0.5)].mean() > 0.6


def test_a_thin_core_keeps_its_own_color_when_it_is_halved():
    values = np.random.default_rng(0).random((1, 2, 6, 3), np.float32)
    states = np.full((1, 2, 6), UNKNOWN, np.uint8)
    states[0, 0] = FOREGROUND, UNKNOWN, BACKGROUND, BACKGROUND, FOREGROUND, BACKGROUND
    with CpuBackend() as host:
        parent = Level.from_values(host, values, states).halved(host)
    assert parent.state[parent.interior].tolist() == [[[FOREGROUND, BACKGROUND, UNKNOWN]]]
    expected = values[0, 0, 0], values[0, 0, 2:4].mean(axis=0), values[0, :, 4:].mean(axis=(0, 1))
    assert_allclose(parent.color[parent.interior][:, 0, 0].T, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["hard", "coarse", "predicted"])
def test_hair_gains_detail(fast_device, kind):
    rng = np.random.default_rng(3)
    blob = composites.blurred(np.float32(np.hypot(*np.mgrid[-120:120, -150:150]) < 80), 0.7)
    front, truth = composites.furry(rng, photo("chelsea")[:240, :300] / 255, blob)
    shot = composites.shot(rng, mixed(truth, front, photo("rocket")[:240, :300] / 255), 0.004)
    mask = {
        "hard": truth > 0.5,
        "coarse": composites.resized(truth, (30, 37)) > 0.5,
        "predicted": rough_masks.predicted(rng, truth),
    }[kind]
    feathered = composites.blurred(composites.resized(mask, truth.shape).clip(0, 1), 1)
    assert sad(refine(shot, mask, device=fast_device).alpha, truth) < 0.6 * sad(feathered, truth)


def test_a_subject_of_the_backgrounds_color_is_its_mask():
    truth = np.clip(40.5 - np.hypot(*np.mgrid[-70:70, -80:80]), 0, 1)
    shot = np.random.default_rng(0).normal(0.5, 0.004, (*truth.shape, 3))
    feathered = ndimage.gaussian_filter(truth, 1)
    assert sad(refine(shot, truth > 0.5).alpha, truth) < 1.5 * sad(feathered, truth)


def test_the_masks_inputs_are_its_means_and_blurs_on_each_level(monkeypatch):
    monkeypatch.setattr("gpuseg.algorithms.matting.algorithm.TOP_PIXELS", 3000)
    with recorded_inputs() as levels:
        refine(IMAGE, ALPHA, device="cpu")
    even = np.pad(ALPHA, ((0, 0), (0, 1)), "edge")
    means = even.reshape(44, 2, 53, 2).mean(axis=(1, 3)), ALPHA
    for (depth, level, cells, inputs), mask in zip(levels, means, strict=True):
        assert np.nanmax(abs(inputs[:, row.LOG_MASK_PIXEL] + depth)) == 0
        blurs = {row.MASK: [1], row.SMOOTH_MASK: [1, 2, 1], row.BLURRED_MASK: [1, 4, 6, 4, 1]}
        for name, taps in blurs.items():
            grid = np.full((level.state.size // 16, 16), np.nan)
            grid[cells] = inputs[:, name]
            plane = grid.reshape(-1, level.pitch // 4, 4, 4).swapaxes(1, 2).reshape(-1, level.pitch)
            found, kernel = plane[level.interior], np.outer(taps, taps)
            sums = (ndimage.convolve(a, kernel, mode="constant") for a in (mask, 1 + 0 * mask))
            is_seen = ~np.isnan(found)
            assert is_seen.sum() > 300
            assert_allclose(found[is_seen], np.divide(*sums)[is_seen], atol=1e-5)


def test_the_layers_remake_the_picture(device):
    matte = refine(IMAGE, ALPHA[1::3, 1::3], device=device)
    assert abs(matte.alpha - ALPHA).mean() < 0.01
    assert abs(mixed(matte.alpha, matte.foreground, matte.background) - IMAGE).mean() < 0.005
    assert abs(matte.foreground - FRONT)[ALPHA > 0.3].mean() < 0.02


@pytest.mark.parametrize(
    "coded",
    [
        lambda mask: np.uint8(mask) * 255,
        lambda mask: np.uint16(mask) * 65535,
        lambda mask: np.int64(mask) * 15,
        lambda mask: np.float32(mask),
        lambda mask: 0.2 + 0.5 * mask,
        lambda mask: np.uint8(np.dstack([mask] * 3)) * 255,
    ],
)
def test_every_code_of_a_mask_gives_the_same_matte(coded):
    mask = ALPHA > 0.5
    assert_allclose(refine(IMAGE, coded(mask)).alpha, refine(IMAGE, mask).alpha, atol=1e-3)


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(0, 0, 0), (0, 0.4, 0), (0.6, 1, 1), (1, 1, 1)]
)
def test_a_mask_that_favors_one_side_everywhere_gives_that_side(device, low, high, expected):
    mask = low + (high - low) * ALPHA[::2, ::2]
    assert_array_equal(refine(IMAGE, mask, device=device).alpha, expected)


def test_a_wire_that_is_one_pixel_of_a_small_mask_stays():
    truth = np.zeros((80, 120))
    truth[40:42] = 1
    shot = mixed(truth, (0.1, 0.1, 0.1), (0.6, 0.7, 0.9))
    assert sad(refine(shot, truth[::2, ::2]).alpha, truth) < 0.25 * truth.sum()


def test_the_width_limits_how_far_the_matte_departs_from_the_mask():
    mask = ALPHA > 0.5
    alpha = refine(IMAGE, mask, width=2).alpha
    is_near = ndimage.maximum_filter(mask, 5) != ndimage.minimum_filter(mask, 5)
    assert_array_equal(alpha[~is_near], mask[~is_near])
    assert sad(alpha, ALPHA) < sad(mask, ALPHA)


def test_layouts_grey_pictures_and_masked_pixels():
    mask = ALPHA[1::3, 1::3]
    first = refine(IMAGE.transpose(2, 0, 1), mask)
    assert first.foreground.shape == (3, *ALPHA.shape)
    assert_array_equal(first.alpha, refine(IMAGE, mask).alpha)
    assert abs(refine(IMAGE[..., 0], mask).alpha - ALPHA).mean() < 0.015
    holed = np.ma.masked_array(IMAGE, np.zeros(IMAGE.shape, bool))
    holed[:, :40] = np.ma.masked
    alpha = np.asarray(refine(holed, mask).alpha)
    assert not alpha[:, :40].any()
    assert abs(alpha - ALPHA)[:, 40:].mean() < 0.015


@pytest.mark.parametrize(
    ("mask", "options", "message"),
    [
        (ALPHA, {"width": -1}, "width must"),
        (ALPHA - 3, {}, "mask must go from 0"),
        (ALPHA * np.nan, {}, "mask"),
        (np.zeros((9, 9, 9, 9)), {}, "mask"),
    ],
)
def test_bad_arguments_are_refused_by_name(mask, options, message):
    with pytest.raises(ValueError, match=message):
        refine(IMAGE, mask, **options)
