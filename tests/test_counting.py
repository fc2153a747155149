"""`gpuseg.objects`, against drawings whose truth is known and held-out real pictures."""

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.measure import regionprops

import gpuseg
from datasets import counting, photos
from datasets.made_up import blobs
from datasets.made_up.scenes import field
from gpuseg.algorithms.objects import algorithm, parting
from gpuseg.algorithms.objects.kernels import classifier, trees, windows
from gpuseg.imaging.resampling import Axis, resample


def balls(diameter, counts=(4, 5), pitch=2.2, spacing=1, seed=0):
    """Return the labels of balls on a jittered grid. At a `pitch` under 1 they press together."""
    rng = np.random.default_rng(seed)
    centers = np.argwhere(np.ones(counts)) * pitch + 1.1
    centers = (centers + rng.uniform(-0.1, 0.1, centers.shape) * (pitch - 0.7)) * diameter
    shape = ((centers.max(axis=0) + diameter) / spacing).astype(int)
    seeds = np.zeros(shape, np.int32)
    seeds[*(centers / spacing).astype(int).T] = np.arange(len(centers)) + 1
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, spacing, return_indices=True)
    return seeds[*nearest] * (distance < diameter / 2)


def shot(values, noise=0.05):
    blurred = ndimage.gaussian_filter(np.float32(values), 0.8)
    return np.float32(blurred + np.random.default_rng(1).normal(0.5, noise, values.shape))


def f1(labels, truth):
    return gpuseg.metrics.object_scores(labels, truth, device="cpu").f1


def test_twelve_bits_over_the_white_of_sixteen_are_no_empty_well():
    truth = balls(12)
    full, empty = (shot(each, 0.1) * 100 / 65535 for each in (truth > 0, truth < 0))
    assert f1(gpuseg.objects(full), truth) == 1
    assert not gpuseg.objects(empty).any()


def test_it_finds_and_numbers_the_objects(device):
    truth = balls(12, (2, 3))
    labels = gpuseg.objects(shot(truth > 0), device=device)
    assert labels.dtype == np.int32
    assert_array_equal(np.unique(labels), range(7))
    assert f1(labels, truth) == 1
    assert ((labels > 0) == (truth > 0)).mean() > 0.98


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("diameter", [6, 13, 30, 70, 150])
def test_it_finds_the_size_and_the_polarity(fast_device, diameter, sign):
    truth = balls(diameter, (3, 4))
    labels = gpuseg.objects(sign * shot(truth > 0), device=fast_device)
    assert f1(labels, truth) == 1
    assert (labels > 0).sum() == pytest.approx((truth > 0).sum(), rel=0.08 + 1 / diameter)


@pytest.mark.parametrize(
    ("backdrop", "color"),
    [
        ((230, 160, 200), (110, 60, 150)),  # Haematoxylin on eosin.
        ((160, 100, 100), (100, 130, 130)),  # Equally bright.
        ((9, 9, 9, 9, 9), (9, 9, 9, 150, 9)),
    ],
)
def test_it_finds_the_colour(backdrop, color):
    truth = balls(20)
    picture = np.where(truth[..., None] > 0, color, backdrop)
    picture = picture + np.random.default_rng(0).normal(0, 3, picture.shape)
    assert f1(gpuseg.objects(np.uint8(picture.clip(0)), channel_axis=-1), truth) == 1


def test_dim_objects_beside_bright_ones_under_uneven_light():
    truth = balls(22, (6, 6))
    levels = np.append(0, np.tile([1, 0.15, 0.4], 12))
    ramp = np.linspace(0, 1, truth.shape[1])
    picture = shot(levels[truth] * (0.5 + ramp) + 1.5 * ramp**2, noise=0.015)
    assert f1(gpuseg.objects(picture), truth) > 0.95
    assert f1(counting.usual_recipe(picture, 22, (1, 1)), truth) < 0.5


def test_touching_objects_are_parted_and_rods_are_not():
    truth = np.tile(balls(24, (1, 3), pitch=0.92), (3, 1))
    truth += (truth > 0) * (np.arange(len(truth)) // (len(truth) // 3) * 3)[:, None]
    assert f1(gpuseg.objects(shot(truth > 0)), truth) == 1
    y, x = np.indices((70, 70)) - 35
    turned = [(x + 1j * y) * np.exp(1j * angle) for angle in np.linspace(0, np.pi, 8)]
    rods = np.hstack([(np.hypot(z.real / 26, z.imag / 7) < 1) * n for n, z in enumerate(turned, 1)])
    assert f1(gpuseg.objects(shot(rods > 0)), rods) == 1


@pytest.mark.parametrize("power", [1, 2, 9])
@pytest.mark.parametrize("radius", [4, 7, 25])
def test_a_mask_of_plain_shapes(power, radius):
    offsets = np.indices((4 * radius,) * 2) - 2 * radius
    mask = np.tile(np.linalg.norm(offsets, power, axis=0) <= radius, (2, 3))
    assert f1(gpuseg.objects(mask), ndimage.label(mask)[0]) == 1


def test_large_textured_objects_stay_whole():
    truth, rng = balls(90, (3, 3), pitch=1.6), np.random.default_rng(0)
    texture = 1 + 0.15 * field(rng, truth.shape, 2) + 0.6 * (field(rng, truth.shape, 3) > 1.5)
    assert f1(gpuseg.objects(shot((truth > 0) * texture)), truth) == 1


def test_an_empty_well_has_none(fast_device):
    rng = np.random.default_rng(5)
    wells = [np.uint16(rng.poisson(mean, (300, 400))) for mean in (0, 0.05, 3, 900)]
    wells += [blobs.blank(rng, (260, 300)) for _ in range(20)]
    assert [gpuseg.objects(well, device=fast_device).max() for well in wells] == [0] * len(wells)
    assert gpuseg.objects(wells[3], 20, device=fast_device).max() == 0


@pytest.mark.parametrize("seed", range(3))
def test_one_object_in_a_large_well_is_found(seed):
    corner = np.random.default_rng(seed).integers(0, 1100, 2)
    truth = np.pad(balls(16, (1, 1)), np.column_stack([corner, 1100 - corner]))
    assert f1(gpuseg.objects(shot(truth > 0)), truth) == 1


def test_object_size_chooses_between_two_kinds():
    large, small = balls(64, (3, 3)), balls(9, (14, 14))
    shape = np.maximum(large.shape, small.shape)
    large, small = (np.pad(each, [(0, n) for n in shape - each.shape]) for each in (large, small))
    picture = shot(np.hstack([large > 0, -np.sign(small)]))
    assert f1(gpuseg.objects(picture, 64), np.hstack([large, 0 * small])) == 1
    assert f1(gpuseg.objects(picture, 9)[:, shape[1] :], small) == 1


def test_masked_pixels_have_no_say(device):
    truth = balls(12, (2, 4))
    mask = np.broadcast_to(np.arange(truth.shape[1]) < 54, truth.shape)
    picture = np.where(mask, shot(truth > 0), np.random.default_rng(0).random(mask.shape) * 99)
    labels = gpuseg.objects(picture, mask=mask, start_label=5, device=device)
    assert_array_equal(np.unique(labels), range(4, 9))
    assert f1(labels - 4, truth * mask) == 1


@pytest.mark.parametrize("depth", [1, 2.5, 4])
def test_a_volume_with_unequal_voxels(fast_device, depth):
    spacing = np.array([depth, 1, 1])
    truth = balls(18, (2, 2, 3), pitch=1.3, spacing=spacing)
    options = {"spacing": tuple(spacing), "channel_axis": None, "device": fast_device}
    assert f1(gpuseg.objects(shot(truth > 0, noise=0.2), **options), truth) == 1


def test_exposure_and_type_do_not_matter():
    coins = skimage.data.coins()
    labels = gpuseg.objects(coins)
    assert labels.max() == 24
    assert min(each.solidity for each in regionprops(labels)) > 0.9
    for other in (coins * np.uint16(13) + 900, coins / -7e4, 255 - coins):
        assert ((gpuseg.objects(other) > 0) == (labels > 0)).mean() > 0.99


def test_working_in_bands_changes_nothing(monkeypatch):
    picture = photos.tissue(700)[:, :200]
    whole = gpuseg.objects(picture, 12)
    monkeypatch.setitem(algorithm._AT_ONCE, "cpu", 1)
    assert whole.max() > 50
    assert_array_equal(gpuseg.objects(picture, 12), whole)


def test_a_batch_equals_single_calls(torch):
    images = np.stack(
        [photos.photo("hubble_deep_field")[:300, :300], np.zeros((300, 300, 3), "u1")]
    )
    found = gpuseg.torch.Objects()(torch.from_numpy(images).permute(0, 3, 1, 2)).numpy()
    assert found[0].max() > 10
    assert_array_equal(found, [gpuseg.objects(each) for each in images])


@pytest.mark.parametrize(("kind", "least"), [("bowl_grey", 0.86), ("bowl_stained", 0.78)])
def test_held_out_nuclei(kind, least):
    cases = counting.held_out(kind)
    assert np.mean([f1(gpuseg.objects(image), truth) for image, truth in cases]) > least


@pytest.mark.parametrize("step", [1, 3, 40])
def test_window_filters_against_scipy(backend, step):
    stack = np.random.default_rng(0).random((2, 21, 37), np.float32)
    taps = np.zeros(2 * step + 1)
    taps[::step] = 0.25, 0.5, 0.25
    window, edge = np.outer(taps, taps)[None], {"mode": "nearest"}
    expected = {
        windows.MEAN: ndimage.correlate(stack, window, **edge),
        windows.LEAST: ndimage.minimum_filter(stack, footprint=window > 0, **edge),
        windows.GREATEST: ndimage.maximum_filter(stack, footprint=window > 0, **edge),
    }
    for kind, values in expected.items():
        found = windows.filtered(backend, backend.to_device(stack), step, kind)
        assert_allclose(backend.to_host(found), values, atol=1e-6)


def test_shrinking_takes_the_mean_of_each_area(backend):
    values = np.random.default_rng(0).random((15, 21), np.float32)
    found = resample(backend, backend.to_device(values), (Axis(15, 2.5), Axis(21, 3)))
    expected = values.repeat(2, axis=0).reshape(6, 5, 7, 3).mean(axis=(1, 3))
    assert_allclose(backend.to_host(found), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_forest_and_its_best_cut_against_plain_sets(seed):
    rng, leaves = np.random.default_rng(seed), 9
    a, b = rng.permutation(np.column_stack(np.triu_indices(leaves, 1)))[:16].T.astype(np.int32)
    along = rng.random((16, 1))
    parent, seams, around = trees.grow(a, b, along, 9, leaves)
    holds = trees.summed(parent, np.eye(leaves)) > 0
    assert_allclose(trees.summed(parent, seams), (holds[:, a] & holds[:, b]) @ along)
    assert_allclose(around, (np.eye(leaves)[a] + np.eye(leaves)[b]).T @ along)

    gains = rng.normal(size=len(parent))
    choices = np.arange(1 << len(parent))[:, None] >> np.arange(len(parent)) & 1
    best = choices[np.argmax(np.where((choices @ holds).max(axis=1) < 2, choices @ gains, -1))]
    owners = (best * np.arange(1, len(parent) + 1)) @ holds - 1
    assert_array_equal(trees.best_cut(parent, gains)[:leaves], owners)


def test_the_nodes_inputs_are_those_of_the_fit(backend):
    grey = backend.to_device(np.float32(balls(12, (1, 2)) > 0))
    features = parting.candidates(backend, grey, backend.xp.stack([grey, grey])).features
    assert list(features) == list(classifier.shipped()["parting.inputs"])
