"""Keys of made-up shots that each copy one fault of real screens."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.color import deltaE_cie76, rgb2lab

from datasets import photos
from gpuseg.matting import find_screen, key, trimap_from_screen

Y, X = np.indices((240, 360))
BODY = np.hypot((Y - 170) / 120, (X - 180) / 70) < 1
BARE = ~ndimage.binary_dilation(BODY, iterations=6)
GREEN, BLUE, BROWN = (0.2, 0.84, 0.05), (0.05, 0.35, 0.85), (0.59, 0.43, 0.35)
DENIM = 0.25, 0.31, 0.42


def frame_of(picture, seed=0):
    picture = picture + np.random.default_rng(seed).normal(0, 0.005, picture.shape)
    return np.uint8(picture.clip(0, 1) * 255 + 0.5)


def before(screen, subject=BROWN):
    return ndimage.gaussian_filter(np.where(BODY[..., None], subject, screen), (0.7, 0.7, 0))


def spot(row, column, height, width):
    return np.exp(-(((Y - row) / height) ** 2) - ((X - column) / width) ** 2)[..., None]


def texture(sigma):
    noise = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=Y.shape), sigma)
    return (noise / noise.std())[..., None]


def color_error(found, true):
    return deltaE_cie76(rgb2lab(found.clip(0, 1)), rgb2lab(np.broadcast_to(true, found.shape)))


def test_warm_shade_beside_a_dark_coat_is_screen():
    shade = spot(30, 170, 40, 70)
    coat = (0.12 + 0.08 * texture(3)).clip(0) * (0.7, 1.3, 0.3)
    shot = before((0.15, 0.84, 0) * (1 - 0.5 * shade) + shade * (0.1, 0, 0), coat)
    shot[:7] = coat[:7]
    alpha = key(frame_of(shot)).alpha
    assert (alpha[BARE & (Y > 13)] > 0.5).sum() < 25
    assert alpha[BODY].mean() > 0.95


@pytest.mark.parametrize("color", [GREEN, BLUE])
def test_a_rough_pale_floor_with_a_contact_shadow_is_screen(color):
    floor = ((Y - 170) / 20).clip(0, 1)[..., None]
    screen = (color + floor * (0.06, 0.09, 0.04)) * (1 + 0.07 * floor * texture(1))
    frame = frame_of(before(screen * (1 - 0.6 * spot(225, 180, 18, 110))))
    assert key(frame).alpha[BARE].mean() < 0.002
    assert (trimap_from_screen(frame)[BARE] > 0).mean() < 0.15


def test_a_pale_hot_spot_is_screen():
    screen = (0.03, 0.45, 0.08) + spot(200, 0, 110, 80) * (0.35, 0.5, 0.35)
    assert key(frame_of(before(screen))).alpha[BARE].max() < 0.05


def test_a_pale_crease_does_not_blink():
    scene = before((0.42, 0.87, 0.58) + spot(100, 310, 60, 6) * (0.04, 0, 0.03), (0.88, 0.86, 0.86))
    screen = find_screen(frame_of(scene))
    assert max(key(frame_of(scene, seed), screen).alpha[BARE].max() for seed in range(5)) < 0.03


@pytest.mark.parametrize(
    ("screen", "color"),
    [(GREEN, (0.45, 0.52, 0.85)), (GREEN, (0.85, 0.35, 0.4)), (BLUE, (0.9, 0.6, 0.7))],
)
def test_a_colored_veil_is_see_through_and_keeps_its_color(screen, color):
    true = np.zeros((*Y.shape, 1))
    true[40:, 70:190], true[40:, 190:260] = 0.55, 1
    matte = key(frame_of(true * color + (1 - true) * screen))
    inside = np.s_[70:220, 95:165]
    assert_allclose(matte.alpha[inside].mean(), 0.55, atol=0.1)
    assert_allclose(matte.foreground[inside].mean(axis=(0, 1)), color, atol=0.1)


@pytest.mark.parametrize(
    "part", [np.s_[130:200, 150:210], np.s_[130:]], ids=["patch", "to the edge"]
)
@pytest.mark.parametrize(
    ("screen", "color"),
    [
        ((0.1, 0.88, 0.26), (0.02, 0.56, 0.55)),
        ((0.62, 0.8, 0.36), (0.76, 0.61, 0.12)),
        (BLUE, DENIM),
    ],
    ids=["teal", "yellow", "denim"],
)
def test_with_no_spill_clothes_keep_their_color(screen, color, part):
    subject = np.full((*Y.shape, 3), BROWN)
    subject[part] = color
    matte = key(frame_of(before(screen, subject)))
    worn = ndimage.binary_erosion(BODY & (subject == color).all(axis=2), iterations=3)
    assert matte.alpha[worn].mean() > 0.97
    assert color_error(matte.foreground[worn], color).mean() < 3


def test_spill_that_fades_from_the_rim_is_removed_and_teal_stays(fast_device):
    subject = np.full((*Y.shape, 3), 0.35)
    subject[150:190, 160:200] = teal = 0.02, 0.56, 0.55
    depth = ndimage.distance_transform_edt(BODY)
    spilled = subject + (0.15 * np.exp(-depth / 18))[..., None] * (0, 1, 0)
    found = key(frame_of(before(GREEN, spilled)), device=fast_device).foreground
    red, green, blue = found[(depth > 3) & (depth < 20)].T
    assert (green - np.maximum(red, blue)).mean() < 0.005
    assert color_error(found[155:185, 165:195], teal).mean() < 4


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)], ids=["yellow", "magenta"])
def test_an_unevenly_lit_wall_of_any_hue_is_found(order):
    wall = (0.76, 0.75, 0.05) * (0.8 + 0.2 * X / 360)[..., None]
    wall[..., 2] += 0.15 * (1 - X / 360)
    subject = photos.photo("astronaut")[30:270, 45:405] / 255
    alpha = key(frame_of(before(wall[..., order], subject))).alpha
    assert abs(alpha - BODY).mean() < 0.02


def test_a_brick_wall_is_no_screen_unless_it_is_named():
    wall = np.uint8(photos.photo("brick")[..., None] * np.array([1.2, 0.96, 0.82]))
    with pytest.raises(ValueError, match="found no"):
        key(wall)
    assert np.median(key(wall, (0.5, 0.4, 0.34)).alpha) == 0
