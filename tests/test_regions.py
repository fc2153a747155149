import numpy as np
import pytest
import skimage.graph
import skimage.measure
import skimage.segmentation
from numpy.testing import assert_allclose, assert_array_equal

import gpuseg
from datasets import photos
from gpuseg import metrics, regions
from gpuseg.hierarchy.kernels import merge_tree
from tests.support.reference.regions import merge_greedily


@pytest.fixture
def image():
    return photos.crop(37, 45)


@pytest.fixture
def labels(image):
    return gpuseg.felzenszwalb(image, 60, 0.5, 4, device="cpu")


def dense(matrix):
    return (matrix.get() if hasattr(matrix, "get") else matrix).toarray()


@pytest.mark.parametrize("shape", [(30, 70), (1, 40), (33, 1), (4, 5, 37)])
def test_measurements_equal_regionprops(device, shape):
    rng = np.random.default_rng(0)
    labels = rng.choice([3, 4, 9, 500], shape).repeat(2, axis=-1)
    features = rng.normal(size=(*labels.shape, 5))
    ours = regions.measure(labels, features, device=device)
    theirs = skimage.measure.regionprops(labels, features)
    names = {"mean": "intensity_mean"}
    for name in ("label", "area", "centroid", "bbox", "mean"):
        assert_allclose(getattr(ours, name), [p[names.get(name, name)] for p in theirs], 1e-9)


def test_each_region_keeps_its_own_precision(device):
    values = np.array([[1e-30, 3e-30, -1e30, 3e30, 0, 0]], np.float32)
    means = regions.means(np.array([[1, 1, 2, 2, 3, 3]]), values, device=device)
    assert_allclose(means, [2e-30, 1e30, 0], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float32, np.float64])
def test_mean_image_keeps_layout_and_dtype(device, labels, image, dtype):
    expected = np.zeros(image.shape)
    for label in np.unique(labels):
        expected[labels == label] = image[labels == label].mean(axis=0)
    ours = regions.mean_image(labels, image.astype(dtype).transpose(2, 0, 1), device=device)
    assert ours.dtype == dtype
    assert_allclose(ours.transpose(1, 2, 0), expected, atol=0.5 if ours.dtype.kind != "f" else 0.07)
    assert regions.mean_image(labels, image[..., 0], device=device).shape == labels.shape


def test_left_out_pixels_influence_nothing(device, labels, image):
    mask = np.indices(labels.shape).sum(axis=0) % 11 > 2
    spoiled = np.where(mask[..., None], image, np.nan)
    expected = [image[mask & (labels == k)].mean(axis=0) for k in np.unique(labels[mask])]
    assert_allclose(regions.means(labels, spoiled, mask=mask, device=device), expected)
    assert_allclose(regions.means(np.where(mask, labels, -5), spoiled, device=device), expected)
    assert_allclose(regions.means(labels, np.ma.masked_invalid(spoiled), device=device), expected)
    assert not regions.mean_image(labels, spoiled, mask=mask, device=device)[~mask].any()
    with pytest.raises(ValueError, match="NaN"):
        regions.means(labels, spoiled, device=device)


@pytest.mark.parametrize("start", [1, 0, 4, -3])
@pytest.mark.parametrize("spread", [1, 10**9])
def test_labels_below_the_first_are_no_region(device, labels, image, start, spread):
    labels = np.maximum(labels.astype(np.int64) - 3, -2) * spread
    given, options = labels + start - 1, {"start_label": start, "device": device}
    objects = np.unique(labels.clip(0), return_inverse=True)[1]
    ours = regions.measure(given, image, **options)
    theirs = skimage.measure.regionprops(objects, image)
    assert_array_equal(ours.label, np.unique(given[labels > 0]))
    assert_allclose(ours.mean, [each.intensity_mean for each in theirs])
    components = skimage.measure.label(objects)
    assert_array_equal(regions.connected(given, **options), components + start - 1)
    merged = regions.merge(given, image, n_regions=1, **options)
    assert_array_equal(merged, skimage.measure.label(labels > 0, connectivity=1) + start - 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda labels, image, **more: regions.absorb_small(labels, 50, image, **more),
        lambda labels, image, **more: dense(regions.adjacency(labels, image, **more).strength),
        lambda labels, image, **more: regions.boundaries(labels, **more),
        regions.mean_image,
        regions.means,
        regions.snap,
    ],
)
def test_label_zero_and_masked_labels_act_as_a_mask(labels, image, call):
    mask = np.hypot(*(np.indices(labels.shape) - 15)) > 9
    expected = call(labels, image, mask=mask)
    assert not np.array_equal(call(labels, image), expected)
    assert_array_equal(call(labels * mask, image), expected)
    assert_array_equal(call(np.ma.array(labels, mask=~mask), image), expected)


def test_nothing_left_gives_empty_answers(device, labels, image):
    options = {"mask": np.zeros(labels.shape, bool), "device": device}
    assert regions.measure(labels, image, **options).bbox.shape == (0, 4)
    assert regions.adjacency(labels, image, **options).length.shape == (0, 0)
    assert not regions.merge(labels, image, n_regions=2, **options).any()
    assert not regions.connected(labels, **options).any()
    assert (regions.snap(labels, image, **options) == -1).all()


def test_boundaries_and_overlay(device, labels, image):
    thick = skimage.segmentation.find_boundaries(labels)
    assert_array_equal(regions.boundaries(labels, thick=True, device=device), thick)
    thin = regions.boundaries(labels, device=device)
    assert 0.5 <= thin.sum() / thick.sum() < 0.8
    picture = regions.overlay(labels, image / 255, color=(1, 2, 3), device=device)
    assert_array_equal(picture, np.where(thin[..., None], [1, 2, 3], image))


@pytest.mark.parametrize(
    ("shape", "connectivity", "reach"),
    [((40, 33), 4, 1), ((40, 33), 8, 2), ((50, 1), 8, 2), ((5, 9, 8), 6, 1), ((5, 9, 2), 26, 3)],
)
def test_connected_components_equal_skimage(device, shape, connectivity, reach):
    classes = np.random.default_rng(1).choice(4, shape, p=[0.1, 0.5, 0.3, 0.1])
    ours = regions.connected(classes, connectivity=connectivity, device=device)
    assert_array_equal(ours, skimage.measure.label(classes, connectivity=reach))


def test_connected_components_across_thread_chunks(fast_device):
    classes = photos.mosaic(900, 1001)[..., 1] // 64
    expected = skimage.measure.label(classes + 1) - 1
    assert_array_equal(regions.connected(classes, start_label=0, device=fast_device), expected)


@pytest.mark.parametrize("connectivity", [4, 8])
def test_neighbors_equal_skimage(device, labels, image, connectivity):
    ours = regions.adjacency(labels, image, connectivity=connectivity, device=device)
    theirs = skimage.graph.rag_mean_color(image, labels, connectivity=connectivity // 4)
    pairs = {tuple(ours.label[pair]) for pair in np.argwhere(dense(ours.length))}
    assert pairs == {edge[::way] for edge in theirs.edges for way in (1, -1)}
    assert_allclose(ours.mean, [theirs.nodes[label]["mean color"] for label in ours.label])


def test_boundary_length_and_strength(device):
    labels, gray = np.array([[5, 5, 7], [5, 9, 7]]), np.array([[0, 10, 30], [4, 20, 20]], np.uint8)
    graph = regions.adjacency(labels, gray, device=device)
    assert_array_equal(dense(graph.length), [[0, 1, 2], [1, 0, 1], [2, 1, 0]])
    assert_array_equal(dense(graph.strength), [[0, 20, 13], [20, 0, 0], [13, 0, 0]])
    graph = regions.adjacency(labels, edges=gray, device=device)
    assert_array_equal(dense(graph.strength), [[0, 20, 13.5], [20, 0, 20], [13.5, 20, 0]])


def test_sparse_results_follow_gpu_labels(cupy, labels, pytestconfig):
    if pytestconfig.getoption("--simulate"):
        pytest.skip("the simulator has no cuSPARSE")
    ours = regions.adjacency(cupy.asarray(labels))
    assert isinstance(ours.area, cupy.ndarray)
    assert_array_equal(dense(ours.length), dense(regions.adjacency(labels, device="cpu").length))


def test_sparse_results_follow_tensors(torch, labels):
    ours = regions.adjacency(torch.from_numpy(labels)).length.to_dense()
    assert_array_equal(ours.numpy(), dense(regions.adjacency(labels).length))


@pytest.mark.parametrize("by", ["color", "ward", "boundary"])
@pytest.mark.parametrize("count", [1, 4, 15])
def test_merging_equals_a_plain_greedy_loop(device, labels, image, by, count):
    noisy = image + np.random.default_rng(0).random(image.shape)  # No ties.
    ours = regions.merge(labels, noisy, n_regions=count, by=by, device=device)
    assert ours.max() == count
    assert metrics.rand_index(ours, merge_greedily(labels, noisy, by, count)) == 1


@pytest.mark.parametrize("by", [None, "boundary"])
def test_an_edge_map_decides_a_merge_in_place_of_the_image(by):
    labels = np.array([[1, 2, 3]])
    merged = regions.merge(labels, [[0, 1, 90]], edges=[[9, 0, 1]], n_regions=2, by=by)
    assert merged.tolist() == [[1, 2, 2]]


def test_merging_to_a_threshold_leaves_no_closer_neighbors(device, labels, image):
    merged = regions.merge(labels, image, threshold=40, device=device)
    graph = regions.adjacency(merged, image)
    a, b = graph.length.nonzero()
    assert 40 < np.linalg.norm(graph.mean[a] - graph.mean[b], axis=1).min() < 60


def test_a_region_with_very_many_neighbors_stays_right():
    labels = np.zeros((400, 400), np.int32)
    labels[::2, ::2] = np.arange(1, 40_001).reshape(200, 200)
    assert merge_tree.FIRST_ALLOWANCE < 40_000**2 / 8
    gray = np.where(labels > 0, np.random.default_rng(0).normal(size=labels.shape), 0)
    merged = regions.merge(labels + 1, gray, threshold=1)
    means = regions.means(merged, gray)
    assert np.sort(abs(means - means[merged[1, 1] - 1]))[1] > 1
    assert merged.max() == pytest.approx((abs(gray) > 1).sum(), rel=0.01)


def test_small_regions_join_the_right_neighbor(device):
    labels = np.array([[1, 1, 1, 3, 3], [1, 2, 2, 3, 3], [1, 1, 1, 3, 3]])
    gray = np.array([0, 0, 90, 100])[labels]
    assert regions.absorb_small(labels, 3, device=device)[1].tolist() == [1, 1, 1, 2, 2]
    assert regions.absorb_small(labels, 3, gray, device=device)[1].tolist() == [1, 2, 2, 2, 2]
    assert regions.absorb_small(labels, 2, gray, device=device).max() == 3


def test_no_small_region_is_left(device, labels, image):
    absorbed = regions.absorb_small(labels, 60, image, device=device)
    assert np.bincount(absorbed.ravel())[1:].min() >= 60
    large = np.isin(labels, np.flatnonzero(np.bincount(labels.ravel()) >= 60))
    assert metrics.rand_index(absorbed, labels, mask=large) == 1


def test_snapping_recovers_classes_from_noisy_scores(device):
    labels = np.arange(1, 17).reshape(4, 4).repeat(8, 0).repeat(9, 1)
    classes = labels % 7
    noise = np.random.default_rng(0).normal(size=(7, *labels.shape))
    scores = (np.arange(7)[:, None, None] == classes) + noise
    assert (scores.argmax(axis=0) == classes).mean() < 0.5
    assert_array_equal(regions.snap(labels, scores, device=device), classes)
    assert_array_equal(regions.snap(labels, classes / 7, device=device), classes > 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: regions.means(a, np.zeros((5, 70, 3))), "must match"),
        (lambda a: regions.means(a[:5, :5], np.zeros((5, 5, 5))), "channel_axis"),
        (lambda a: regions.measure(a.ravel()), "2-D picture"),
        (lambda a: regions.merge(a, a), "n_regions, threshold"),
        (lambda a: regions.merge(a, n_regions=2), "needs an image"),
        (lambda a: regions.merge(a, a, n_regions=0), "n_regions must be at least 1"),
        (lambda a: regions.merge(a, a, n_regions=2, by="size"), "by must be one of"),
        (lambda a: regions.merge(a, a, n_regions=2, by="color", edges=a), "edges applies only"),
        (lambda a: regions.merge(a, a, n_regions=2, by="ward", edges=a), "edges applies only"),
        (lambda a: regions.measure(a, channel_axis=-1), "only with an image"),
        (lambda a: regions.absorb_small(a, 5, channel_axis=0), "only with an image"),
        (lambda a: regions.absorb_small(a, -1), "min_size must be at least 0"),
        (lambda a: regions.overlay(a, a, color=(0, 0, 256)), "color must be at most 255"),
        (lambda a: regions.adjacency(a, edges=a[1:]), "edges has shape"),
        (lambda a: regions.snap(a, a - 3.0), "probabilities"),
    ],
)
def test_bad_input_is_refused(labels, call, message):
    with pytest.raises(ValueError, match=message):
        call(labels)


@pytest.mark.parametrize("shape", [(4, 2_500_000), (2_500_000, 4)])
def test_a_very_long_region(fast_device, shape):
    ramp = np.broadcast_to(np.arange(4, dtype="u1").reshape(4, 1), sorted(shape))
    found = regions.measure(np.ones(shape, "u1"), ramp.reshape(shape), device=fast_device)
    assert_allclose(found.axis_lengths[0], 4 * np.sqrt((np.square([2_500_000, 4]) - 1) / 12))
    assert_allclose(found.centroid[0], np.subtract(shape, 1) / 2)
    assert (found.area, found.mean, found.bbox.tolist()) == (10_000_000, 1.5, [[0, 0, *shape]])
    short, longer = (regions.measure(np.ones((4, n), "u1")).perimeter for n in (10, 11))
    assert_allclose(found.perimeter, short + (longer - short) * (2_500_000 - 10))


@pytest.mark.parametrize("spacing", [(3, 1), (0.2, 0.5), [[1, 0], [0.6, 1]]])
def test_an_ellipse_on_any_grid(device, spacing):
    basis = np.diag(spacing) if np.ndim(spacing) == 1 else np.array(spacing)
    side = np.linalg.norm(basis, axis=1).min()
    points = (np.moveaxis(np.indices((110, 110)), 0, -1) - 55) @ basis / side
    along, across = np.moveaxis(points @ [[0.8, -0.6], [0.6, 0.8]], -1, 0)
    ellipse = np.hypot(along / 36, across / 24) < 1
    found = regions.measure(ellipse, spacing=spacing, unit="mm", device=device).to_dict()
    assert found["area"] == ellipse.sum()
    assert_allclose(found["area_mm2"], np.pi * 36 * 24 * side**2, 0.01)
    assert_allclose(found["perimeter_mm"], 190.4 * side, 0.03)  # From just four directions.
    assert_allclose(
        [found["axis_lengths_0"], found["axis_lengths_mm_1"] / side], [[72], [48]], 0.02
    )
    assert_allclose(found["orientation"], np.arctan2(0.6, 0.8), 0.03)
