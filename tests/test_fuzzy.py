from typing import get_args

import numpy as np
import pytest
import skimage.data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.morphology import reconstruction

import gpuseg
from datasets import bsds500, photos
from datasets.made_up import clusterings as cases
from gpuseg import io, metrics
from gpuseg.algorithms import kmeans_plusplus
from gpuseg.algorithms.fuzzy.kernels import listed_neighbors, sampling
from gpuseg.algorithms.fuzzy.kernels.local_term import Blend, Window
from gpuseg.algorithms.fuzzy.kernels.points import Points
from gpuseg.algorithms.fuzzy.variants import IMAGE_METHODS, Method
from gpuseg.imaging import morphology
from tests.support import gates
from tests.support.reference import fuzzy as reference

IMAGE = photos.crop(30, 37)
START = np.array([[40.3, 30, 20], [120, 100.7, 90], [210, 190, 170]])
QUICK = {"n_init": 2, "max_iter": 4}
METHODS = pytest.mark.parametrize("method", IMAGE_METHODS)


@pytest.mark.parametrize("m", [2, 1.3, 3.5])
def test_fcm_equals_the_plain_equations(device, m):
    ours = gpuseg.fuzzy_cmeans(
        IMAGE, 3, method="fcm", m=m, init=START, max_iter=6, tol=0, device=device
    )
    centers = reference.fcm(IMAGE.reshape(-1, 3), START, m, 6)
    assert (ours.n_iter, ours.converged) == (6, False)
    assert_allclose(ours.centers, centers, atol=1e-3)
    memberships = reference.memberships_of(reference.costs_of(IMAGE.reshape(-1, 3), centers), m)
    assert_allclose(ours.membership().reshape(-1, 3), memberships, atol=2e-5)
    assert_array_equal(ours.labels, ours.membership().argmax(axis=-1) + 1)


def test_fcm_reaches_scikit_fuzzys_centers():
    peer = gates.require_module("skfuzzy", "install the 'test' extra")
    table = photos.photo("chelsea").reshape(-1, 3)
    first = reference.memberships_of(reference.costs_of(table, START), 2).T
    theirs = peer.cmeans(table.T, 3, 2, 0, 12, init=first)[0]
    ours = gpuseg.fuzzy_cmeans(
        photos.photo("chelsea"), 3, method="fcm", init=START, max_iter=12, tol=0
    )
    assert_allclose(ours.centers, theirs, atol=1e-3)


def test_rrfcm_with_both_weights_zero_is_fcm(device):
    plain = gpuseg.fuzzy_cmeans(IMAGE, 3, method="fcm", device=device, **QUICK)
    ours = gpuseg.fuzzy_cmeans(IMAGE, 3, global_weight=0, local_weight=0, device=device, **QUICK)
    assert_array_equal(ours.centers, plain.centers)
    assert_array_equal(ours.labels, plain.labels)


@pytest.mark.parametrize("exponent", [2, 3])
def test_the_global_term_ends_at_a_minimum_of_its_loss(device, exponent):
    options = {"local_weight": 0, "exponent": exponent, "init": START, "tol": 1e-6, "max_iter": 300}
    centers = gpuseg.fuzzy_cmeans(IMAGE, 3, device=device, **options).centers
    nudges = [0, *(np.eye(9).reshape(9, 3, 3) / 2), *(np.eye(9).reshape(9, 3, 3) / -2)]
    losses = [
        reference.rrfcm_loss(IMAGE.reshape(-1, 3), centers + n, 2, 3, exponent) for n in nudges
    ]
    assert np.argmin(losses) == 0


@pytest.mark.parametrize(
    ("shape", "reach"),
    [((9, 35), (1, 1)), ((20, 3), (5, 5)), ((3, 70), (5, 5)), ((4, 5, 17), (1, 0, 2))],
)
def test_the_blend_gives_the_local_terms_costs(backend, shape, reach):
    rng = np.random.default_rng(0)
    image = rng.random((*shape, 2))
    labels = rng.integers(3, size=shape, dtype=np.int32)
    points = Points.from_table(backend, backend.xp.asarray(image.reshape(-1, 2)))
    blend = Blend.from_windows(backend, points, shape, [Window(reach, 8 / 9, 0)])
    blended = blend.update(backend, backend.xp.asarray(labels.ravel()))
    check_local_costs(backend, blended, image, reference.same_label_means(image, labels, reach))


def test_listed_neighbors_give_the_local_terms_costs(backend):
    rng = np.random.default_rng(0)
    table = rng.random((50, 2))
    labels = rng.integers(3, size=50, dtype=np.int32)
    neighbors = rng.integers(50, size=(4, 50))
    alike = [row[labels[row] == label] for row, label in zip(neighbors.T, labels, strict=True)]
    means = np.array([table[row if len(row) else [j]].mean(axis=0) for j, row in enumerate(alike)])
    points = Points.from_table(backend, backend.xp.asarray(table))
    listed = backend.xp.asarray(neighbors.T.astype(np.int32, order="C"))
    blended = listed_neighbors.blend(backend, points, listed, backend.xp.asarray(labels), 8 / 9)
    check_local_costs(backend, blended, table, means)


def check_local_costs(backend, blended, values, means, gamma=8):
    centers = np.random.default_rng(1).random((3, 2))
    y = backend.to_host(blended.planes)[:, : blended.size].T
    offsets = backend.to_host(blended.offsets)[:, : blended.size].T
    own = reference.costs_of(values.reshape(-1, 2), centers)
    local = reference.costs_of(means.reshape(-1, 2), centers)
    ours = (1 + gamma) * (reference.costs_of(y, centers) + offsets)
    assert_allclose(ours, own + gamma * local, atol=1e-5)


def test_drawn_seeds_are_those_of_plain_kmeans_plusplus(backend):
    rng = np.random.default_rng(0)
    table = rng.integers(16, size=(700, 3)).astype(np.float32)  # Whole numbers add up exactly.
    mask = rng.random(700) < 0.7
    draws = rng.random((3, 6))
    points = Points.from_table(backend, backend.xp.asarray(table), backend.xp.asarray(mask))
    ours = kmeans_plusplus.draw_seeds(backend, points.planes, points.valid, draws[None])
    for seeds, uniform in zip(backend.to_host(ours), draws, strict=True):

        def draw(chances, known, uniform=uniform):
            return np.searchsorted(chances.cumsum(), uniform[known] * chances.sum(), "right")

        assert_array_equal(seeds, reference.kmeans_plusplus(table, mask * 1.0, 6, draw))


def test_raced_seeds_are_those_of_plain_kmeans_plusplus():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(203, 5))
    weights = 1 / rng.exponential(size=203)
    expected = reference.kmeans_plusplus(table, weights, 40, lambda chances, _: chances.argmax())
    assert_array_equal(kmeans_plusplus.race_seeds(table, weights, 40), expected)
    assert len(kmeans_plusplus.race_seeds(table[:3].repeat(5, axis=0), weights[:15], 9)) == 3


@pytest.mark.parametrize("m", [2, 1.7])
@pytest.mark.parametrize("method", ["flicm", "frfcm"])
def test_the_rivals_equal_their_plain_versions(device, method, m):
    channels = slice(None) if method == "flicm" else 0
    image = IMAGE[..., channels] / 255
    start = START[:, channels].reshape(3, -1) / 255
    ours = gpuseg.fuzzy_cmeans(
        image, 3, method=method, m=m, init=start, max_iter=4, tol=0, device=device
    )
    centers, memberships = getattr(reference, method)(image, start, m, 4)
    assert_allclose(ours.centers, centers, atol=1e-5)
    assert_allclose(ours.membership(), memberships, atol=1e-4)


def test_reconstruction_follows_a_winding_path(backend):
    plane = np.random.default_rng(0).random((70, 97), np.float32)
    plane[:3, :3] = plane[::4] = plane[:, 0][np.arange(70) % 8 > 4] = 1
    plane[:, -1][np.arange(70) % 8 < 4] = 1
    ours = morphology.open_by_reconstruction(backend, backend.xp.asarray(plane), None)
    assert_array_equal(backend.to_host(ours), reconstruction(ndimage.grey_erosion(plane, 3), plane))


@pytest.mark.parametrize("method", ["csifcm", "siibfcm", "pfcm", "gifpfcm", "pcm", "fpcm"])
@pytest.mark.parametrize("m", [2, 1.6])
def test_the_comparators_follow_their_equations(device, method, m):
    # siibFCM's integrity and PFCM's fixed scale show only from the second pass on. The start is in
    # reverse, so what a rule has learnt must be sorted with its centres.
    options = {"init": START[::-1], "max_iter": 4, "tol": 0, "m": m, "device": device}
    ours = gpuseg.fuzzy_cmeans(IMAGE, 3, method=method, **options)
    table = IMAGE.reshape(-1, 3) / 255
    centers, memberships = reference.comparator(method, table, START / 255, m, 4)
    assert_allclose(ours.centers, 255 * centers, atol=1e-3)
    assert_allclose(ours.membership().reshape(-1, 3), memberships, atol=1e-4)


def test_every_declared_method_is_a_variant():
    assert set(get_args(Method)) == set(IMAGE_METHODS)


@METHODS
def test_results_follow_the_label_rules_on_each_backend(device, method):
    mask = np.indices(IMAGE.shape[:2]).sum(axis=0) % 9 > 1
    options = {"method": method, "mask": mask, "start_label": 5, **QUICK}
    ours = gpuseg.fuzzy_cmeans(
        np.where(mask, IMAGE.transpose(2, 0, 1), np.nan), 3, device=device, **options
    )
    on_cpu = gpuseg.fuzzy_cmeans(IMAGE, 3, device="cpu", **options)
    assert ours.labels.dtype == np.int32
    assert (ours.labels == on_cpu.labels).mean() > 0.998
    assert_allclose(ours.centers, on_cpu.centers, atol=0.05)
    assert (np.diff(ours.centers.mean(axis=1)) > 0).all()
    assert_array_equal(ours.labels, np.where(mask, 5 + ours.membership().argmax(axis=0), 4))
    assert_allclose(ours.membership().sum(axis=0), mask, atol=1e-5)


@METHODS
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (12, 14)])
def test_fewer_colors_than_clusters(device, method, shape):
    image = np.where(np.indices(shape)[1] < 4, 0.25, 0.75)
    ours = gpuseg.fuzzy_cmeans(image, 4, method=method, device=device, **QUICK)
    assert_array_equal(ours.labels, 1 + (image > 0.5))
    assert_allclose(ours.centers[ours.labels - 1, 0], image, atol=0.01)
    assert_allclose(ours.membership().sum(axis=-1), 1, atol=1e-5)


def test_a_color_that_the_sample_misses_gets_its_class(fast_device):
    image = np.zeros((700, 700), np.uint8)
    image[300, 301] = 200
    assert_array_equal(
        gpuseg.fuzzy_cmeans(image, 2, method="fcm", device=fast_device).labels, 1 + (image > 0)
    )


def test_clean_edges_grow_no_third_class(fast_device):
    classes = np.random.default_rng(0).integers(3, size=(8, 8)).repeat(9, 0).repeat(9, 1)
    assert_array_equal(
        gpuseg.fuzzy_cmeans(classes * 100, 3, start_label=0, device=fast_device).labels, classes
    )


def test_salt_and_pepper_is_removed(fast_device):
    image, truth = cases.two_classes()
    flipped = np.where(np.random.default_rng(0).random(image.shape) < 0.03, 160 - image, image)
    assert (gpuseg.fuzzy_cmeans(flipped, 2, device=fast_device).labels == truth + 1).mean() > 0.995


def test_an_empty_mask_gives_no_classes(device):
    ours = gpuseg.fuzzy_cmeans(IMAGE, 3, mask=np.zeros(IMAGE.shape[:2], bool), device=device)
    assert not ours.labels.any()
    assert not ours.membership().any()


@pytest.mark.parametrize("m", [1.000001, 1.01])
def test_m_near_one_is_k_means(device, m):
    ours = gpuseg.fuzzy_cmeans(IMAGE, 3, method="fcm", m=m, init=START, tol=1e-5, device=device)
    assert_allclose(ours.centers, gpuseg.regions.means(ours.labels, IMAGE), atol=0.3)


@pytest.mark.parametrize(
    ("make", "count", "least"), [(cases.two_classes, 2, 0.99), (cases.four_classes, 4, 0.97)]
)
def test_heavy_noise(fast_device, make, count, least):
    image, truth = make()
    labels = gpuseg.fuzzy_cmeans(cases.noisy(image, 0.3, 1), count, device=fast_device).labels
    assert metrics.segmentation_accuracy(labels, truth) > least


@pytest.mark.parametrize(("variance", "least"), [(0, 0.9), (0.15, 0.7)])
def test_the_moon_is_its_own_class(fast_device, variance, least):
    image, moon = bsds500.subject("Moon")
    labels = gpuseg.fuzzy_cmeans(cases.noisy(image, variance, 1), 3, device=fast_device).labels
    assert cases.best_iou(labels, moon) > least


@pytest.mark.parametrize(
    "options",
    [
        {"m": 1},
        {"m": 0.5},
        {"n_clusters": 0},
        {"method": "k"},
        {"window": 4},
        {"init": [1, 2, 3]},
        {"rng": -1},
        {"m": 13},
        {"n_clusters": 1025},
        {"max_iter": -1},
        {"tol": -1},
        {"n_init": 0},
        {"global_weight": -1},
        {"local_weight": -1},
        {"exponent": 0},
        {"window": 53},
        {"spacing": (1, 1, 1)},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        gpuseg.fuzzy_cmeans(IMAGE, **{"n_clusters": 3, **options})


@pytest.mark.parametrize(
    "option",
    [
        {"global_weight": 9},
        {"local_weight": 1},
        {"exponent": 3},
        {"window": 7},
        {"spacing": (3, 1)},
    ],
)
def test_rrfcms_options_change_it_and_the_others_refuse_them(option):
    plain = gpuseg.fuzzy_cmeans(IMAGE, 3, **QUICK)
    assert abs(gpuseg.fuzzy_cmeans(IMAGE, 3, **QUICK, **option).centers - plain.centers).max() > 0.1
    (name,) = option
    for method in set(IMAGE_METHODS) - {"rrfcm"}:
        with pytest.raises(ValueError, match=f"^{name} applies only with method 'rrfcm'"):
            gpuseg.fuzzy_cmeans(IMAGE, 3, method=method, **option)


def test_given_centers_refuse_a_number_of_starts():
    with pytest.raises(ValueError, match=r"^n_init applies only without init"):
        gpuseg.fuzzy_cmeans(IMAGE, 3, init=START, n_init=2)


def test_the_command_writes_labels_and_memberships(command):
    io.write_image("in.png", skimage.data.coins())
    command("fcm in.png --n-clusters 3 -o labels.tif --membership shares.tif")
    expected = gpuseg.fuzzy_cmeans(skimage.data.coins(), 3)
    assert_array_equal(io.read_labels("labels.tif"), expected.labels)
    assert_array_equal(io.read_image("shares.tif"), expected.membership())


def test_a_volumes_window_follows_its_spacing(device):
    truth = np.indices((6, 20, 20))[0] % 2  # Thick slices that have nothing in common.
    volume = truth + np.random.default_rng(0).normal(0, 0.4, truth.shape)
    options = {"channel_axis": None, "n_init": 2, "device": device}
    thick = gpuseg.fuzzy_cmeans(volume, 2, window=5, spacing=(10, 1, 1), **options).labels
    plain = gpuseg.fuzzy_cmeans(volume, 2, method="fcm", **options).labels
    assert (thick == truth + 1).mean() > 0.99 > 0.92 > (plain == truth + 1).mean()


def test_patches_are_the_windows_that_lie_inside_a_slice(backend):
    numbers = np.arange(2 * 5 * 7).reshape(2, 5, 7)
    expected = np.full((*numbers.shape, 3, 3), -1)
    expected[:, 1:-1, 1:-1] = np.lib.stride_tricks.sliding_window_view(numbers, (3, 3), (1, 2))
    positions = backend.xp.asarray(np.append(numbers, [-1, -1, -1])[None])
    found = backend.to_host(sampling.around(backend, positions, 3, 5, 7)).reshape(9, -1).T
    assert_array_equal(found[:-1], expected.reshape(-1, 9)[::3])
    assert (found[-1] == -1).all()
