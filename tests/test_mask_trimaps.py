import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpuseg
from gpuseg.algorithms.matting.trimaps.kernels import mask_bands, mask_edges, mask_sides
from gpuseg.backend import TooLarge
from gpuseg.matting import trimap_from_mask

SEEDS = range(int(os.environ.get("GPUSEG_TEST_SEEDS", "4")))
SQUARE = np.ones((3, 3), bool)


def eroded(foreground, background, radius):
    """The plain trimap, in which the frame erodes nothing."""
    front, back = (
        ndimage.minimum_filter(side, 2 * radius + 1, mode="nearest")
        for side in (foreground, background)
    )
    return np.select([front, back], [255, 0], 128)


def blobs(seed):
    """Random probabilities of a random shape and grain."""
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=rng.integers(20, 80, 2)), rng.uniform(0.5, 3))
    return np.clip(0.5 + 2 * noise / noise.std(), 0, 1)


def sides_of(chance):
    return np.select([chance >= 0.9, chance <= 0.1], [255, 0], 128).astype(np.uint8)


def bird(scale=1):
    """A body, and a tail three pixels thick."""
    y, x = np.indices((48 * scale, 72 * scale)) / scale
    return (np.hypot(y - 24, x - 24) < 8) | ((y >= 23) & (y < 26) & (x > 24) & (x < 58))


@pytest.mark.parametrize("width", [0, 1, 3, 6])
def test_a_width_erodes_both_sides(device, width):
    y, x = np.indices((90, 70))
    chance = np.clip((24 - np.hypot(y - 55, x - 12)) / 4, 0, 1)
    expected = eroded(chance >= 0.9, chance <= 0.1, width)
    for mask in (chance, np.uint8(255 * chance + 0.5), np.uint16(65535 * chance + 0.5)):
        assert_array_equal(trimap_from_mask(mask, width, device=device), expected)


def test_a_width_keeps_thin_parts_and_drops_specks(device):
    mask = np.zeros((60, 70))
    mask[:30, 10:40], mask[45:52, 5:60], mask[10, 60] = 0.97, 1, 1
    trimap = trimap_from_mask(mask, 5, device=device)
    assert_array_equal(np.flatnonzero(trimap[0] == 255), range(15, 35))
    assert_array_equal(np.flatnonzero(trimap[0] == 128), [*range(5, 15), *range(35, 45)])
    assert (trimap[48, 30], trimap[10, 60], trimap[30, 65]) == (255, 128, 0)
    assert_array_equal(trimap_from_mask(np.uint8(255 * mask), 5, device=device), trimap)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_mask_keeps_its_erosion_and_no_pixel_changes_side(device, seed):
    chance, width = blobs(seed), 1 + seed % 5
    trimap = trimap_from_mask(chance, width, device=device)
    plain = eroded(chance >= 0.9, chance <= 0.1, width)
    assert_array_equal(trimap[plain != 128], plain[plain != 128])
    assert_array_equal(trimap[trimap != 128], sides_of(chance)[trimap != 128])
    assert set(np.unique(trimap)) == {0, 128, 255}


@pytest.mark.parametrize("seed", SEEDS)
def test_areas_are_those_of_the_connected_components(backend, seed):
    sides = sides_of(blobs(seed))
    edges = mask_edges.find_edges(backend, backend.xp.asarray(sides))
    pixels, _, roots, areas, largest = map(backend.to_host, edges)
    for kind, region in enumerate([sides > 0, sides == 0]):
        labels = ndimage.label(region, SQUARE)[0].ravel()
        expected, is_own = np.bincount(labels), labels[pixels] > 0
        assert_array_equal(areas[roots][is_own], expected[labels[pixels]][is_own])
        assert largest[kind] == expected[1:].max()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_band_spreads_along_the_row_and_then_the_columns(backend, seed):
    sides, xp = sides_of(np.tile(blobs(seed), (2, 1))), backend.xp
    edges = mask_edges.find_edges(backend, xp.asarray(sides))
    pixels = backend.to_host(edges.pixels)
    rng = np.random.default_rng(seed)
    radii = np.int32(rng.integers(1, 9, len(pixels)) * (rng.random(len(pixels)) < 0.1))
    expected = sides.copy()
    for y, x, radius in zip(*np.divmod(pixels, sides.shape[1]), radii, strict=True):
        if not radius:
            continue
        allowed, band = np.zeros((2, *sides.shape), bool)
        allowed[max(y - radius + 1, 0) : y + radius, max(x - radius + 1, 0) : x + radius] = True
        allowed &= sides == sides[y, x]
        band[y, x] = True
        for line in (SQUARE[:1], SQUARE[:, :1]):
            band = ndimage.binary_propagation(band, line, allowed)
        expected[band] = 128
    trimap = mask_bands.with_bands(
        backend, xp.asarray(sides), edges, xp.asarray(radii), xp.asarray(np.int32([8]))
    )
    assert_array_equal(backend.to_host(trimap), expected)


def test_each_subject_has_the_band_of_its_own_area(fast_device):
    mask, expected = np.zeros((1100, 1500), bool), np.zeros((1100, 1500), int)
    for top, left, side, radius in [(50, 50, 1000, 20), (400, 1150, 250, 5), (90, 1200, 12, 2)]:
        own = np.zeros_like(mask)
        own[top : top + side, left : left + side] = True
        mask |= own
        expected += eroded(own, ~own, radius)
    assert_array_equal(trimap_from_mask(mask, device=fast_device), expected)


def test_a_subject_has_the_same_trimap_in_any_frame_and_company(fast_device):
    alone = trimap_from_mask(bird(), device=fast_device)
    frame, window = np.zeros((1300, 1400), bool), np.s_[733:781, 1001:1073]
    frame[window] = bird()
    assert_array_equal(trimap_from_mask(frame, device=fast_device)[window], alone)
    frame[100:1200, 50:970] = True
    assert_array_equal(trimap_from_mask(frame, device=fast_device)[window], alone)


def test_a_small_subject_within_a_large_ones_band_keeps_its_core(fast_device):
    mask = np.zeros((900, 900), bool)
    mask[50:850, 50:800] = mask[400:408, 803:811] = True
    assert (trimap_from_mask(mask, device=fast_device)[402:406, 805:809] == 255).all()


@pytest.mark.parametrize("thickness", [1, 2, 4, 7, 12])
@pytest.mark.parametrize("degrees", [0, 20, 45, 75])
@pytest.mark.parametrize("side", [0, 255])
def test_wires_and_cracks_keep_a_ridge(fast_device, thickness, degrees, side):
    y, x = np.indices((640, 640)) - 160.25
    angle = np.radians(degrees)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    shape = (np.hypot(y, x) < 140) | ((abs(across) < thickness / 2) & (along > 0) & (along < 400))
    trimap = trimap_from_mask(shape if side else ~shape, device=fast_device)
    stretches = np.unique(along[trimap == side] // 10)
    assert set(range(22, 39)) <= set(stretches)


def test_fur_is_unknown(device):
    mask = np.zeros((60, 80), bool)
    mask[30:], mask[24:30, ::4] = True, True
    trimap = trimap_from_mask(mask, 5, device=device)
    assert_array_equal(trimap, eroded(mask, ~mask, 5))


def test_tiny_subjects_are_sure_and_specks_are_not(device):
    mask = np.zeros((60, 130), bool)
    mask[10:50, 5:45] = mask[29:32, 75:78] = mask[29:31, 105:107] = True
    mask[30, 25] = False
    trimap = trimap_from_mask(mask, device=device)
    assert trimap[30, [76, 105, 25]].tolist() == [255, 128, 128]


def test_a_pinhole_does_not_get_its_subjects_band(fast_device):
    mask = np.pad(np.ones((600, 600), bool), 40)
    mask[340, 340] = False
    assert (trimap_from_mask(mask, device=fast_device)[300:380, 300:380] == 128).sum() == 25


@pytest.mark.parametrize("width", [None, 3, 10**9])
@pytest.mark.parametrize(
    "mask",
    [np.pad([[1]], 9), np.pad(np.ones((20, 20)), 1), np.indices((20, 21)).sum(0) % 2, np.eye(1, 9)],
    ids=["speck", "margin", "chequers", "row"],
)
def test_neither_side_vanishes(device, mask, width):
    for given in (mask, mask.T):
        assert {0, 255} <= set(np.unique(trimap_from_mask(given, width, device=device)))


@pytest.mark.parametrize(("value", "shade"), [(0, 0), (1, 255)])
def test_a_mask_of_one_side_stays_so(device, value, shade):
    assert trimap_from_mask([[value]], shape=(2, 3), device=device).tolist() == [[shade] * 3] * 2


def test_the_band_is_wider_where_the_mask_is_soft(device):
    y, x = np.indices((40, 80))
    chance = np.clip(0.5 + (x - 39.5) / np.where(y < 20, 1, 30), 0, 1)
    unknown = (trimap_from_mask(chance, device=device) == 128).sum(axis=1)
    assert (unknown[0], unknown[-1]) == (4, 4 + 24)


@pytest.mark.parametrize("side", [0, 255])
def test_a_blurred_wire_keeps_its_crest_and_a_veil_has_none(device, side):
    wire, veil, disc = np.zeros((3, 90, 100))
    wire[20, 20:80], veil[55:75, 10:30] = 1, 0.7
    disc[np.hypot(*(np.indices(disc.shape) - np.array([65, 70])[:, None, None])) < 14] = 1
    chance = ndimage.gaussian_filter(wire, 0.6) + veil + ndimage.gaussian_filter(disc, 2)
    trimap = trimap_from_mask(chance if side else 1 - chance, device=device)
    assert (trimap[20, 25:75] == side).all()
    assert chance[40:][trimap[40:] == side].min() >= 0.9


@pytest.mark.parametrize("shape", [(50, 77), (13, 140), (7, 9)])
def test_resizing_is_bilinear(backend, shape):
    values = np.random.default_rng(0).integers(0, 256, (13, 11), np.uint8)
    zoom = np.divide(shape, values.shape)
    expected = ndimage.zoom(values / 1, zoom, order=1, mode="nearest", grid_mode=True)
    resized = mask_sides.resize(backend, backend.xp.asarray(values), shape)
    assert_allclose(backend.to_host(resized), expected, atol=1e-3)


@pytest.mark.parametrize("is_hard", [False, True])
@pytest.mark.parametrize("factors", [(4, 4), (16, 6), (5, 24)])
def test_an_enlarged_masks_sure_pixels_are_right(fast_device, factors, is_hard):
    y, x = np.indices((480, 720))
    truth = np.hypot(y - 233, (x - 371) / 1.5) < 150 + 20 * np.sin(x / 40)
    small = truth.reshape(480 // factors[0], factors[0], -1, factors[1]).mean(axis=(1, 3))
    trimap = trimap_from_mask(
        small > 0.5 if is_hard else small, shape=truth.shape, device=fast_device
    )
    assert_array_equal(trimap[trimap != 128] == 255, truth[trimap != 128])
    assert ndimage.distance_transform_cdt(truth)[trimap == 128].max() < 10 + 2 * max(factors)


def test_one_pixel_of_an_enlarged_mask_is_a_speck(fast_device):
    mask = np.zeros((30, 60), bool)
    mask[14:16, 14:16] = mask[15, 45] = True
    trimap = trimap_from_mask(mask, shape=(300, 600), device=fast_device)
    assert (trimap[:, :300].max(), trimap[:, 300:].max()) == (255, 128)


def test_chunks_and_strips_leave_no_seams():
    y, x = np.indices((1500, 1111))
    mask = np.hypot(y - 800, x - 500) < 450
    assert_array_equal(trimap_from_mask(mask, 70, device="cpu"), eroded(mask, ~mask, 70))


def small_bird(factor, device):
    """Return the true alpha, the trimap from a mask `factor` times smaller, and the matte."""
    alpha = np.pad(bird(4).reshape(48, 4, 72, 4).mean(axis=(1, 3)), 400)
    sky = np.linspace([0.4, 0.6, 0.9], [0.7, 0.8, 0.9], alpha.shape[1])
    image = alpha[..., None] * (0.4, 0.45, 0.6) + (1 - alpha[..., None]) * sky
    image += np.random.default_rng(0).normal(0, 0.01, image.shape)
    mask = alpha.reshape(len(alpha) // factor, factor, -1, factor).mean(axis=(1, 3))
    trimap = trimap_from_mask(mask, shape=alpha.shape, device=device)
    return alpha, trimap, gpuseg.bayesian_matting(image, trimap, device=device).alpha


@pytest.mark.parametrize("factor", [1, 2])
def test_a_small_bird_in_a_large_frame_keeps_its_tail(fast_device, factor):
    alpha, trimap, matte = small_bird(factor, fast_device)
    assert (trimap[423:426, 445:452] == 255).any(axis=0).all()
    assert abs(matte - alpha)[alpha > 0].sum() < 0.02 * alpha.sum()


@pytest.mark.parametrize("factor", [1, 2])
def test_the_sky_around_a_small_bird_is_clear(factor):
    alpha, _, matte = small_bird(factor, "cpu")
    assert abs(matte - alpha).sum() < 0.05 * alpha.sum()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"width": -1}, ValueError, "width must"),
        ({"width": 2.5}, TypeError, "width must"),
        ({"shape": 40}, ValueError, "shape must be the picture's"),
        ({"shape": (40, 40, 3)}, ValueError, "shape must be the picture's"),
        ({"shape": (40, 0)}, ValueError, "shape must"),
        ({"shape": (40, 4.5)}, TypeError, "shape must"),
        ({"shape": (10**5, 10**5)}, TooLarge, "shape has"),
    ],
)
def test_bad_options_are_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        trimap_from_mask(bird(), **options)


def test_a_trimap_of_another_shape_is_told_the_remedy():
    with pytest.raises(ValueError, match=r"trimap_from_mask\(mask, shape=\(96, 144\)\)"):
        gpuseg.bayesian_matting(bird(2) / 1, bird())
