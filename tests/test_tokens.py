"""A network's tokens: their graphs and cuts, and the way from a coarse map back to pixels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import linalg, ndimage
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

import gpuseg
from datasets import alphamatting, backbones
from datasets.made_up.features import clustered_tokens
from datasets.tokens import enlarged, iou, tokencut
from gpuseg import regions, spectral
from gpuseg.algorithms.ncut import eigensolvers
from gpuseg.neighbors import inverted_file
from tests.support import gates


def cosines(tokens):
    return 1 - cdist(tokens, tokens, "cosine")


def nearest(table, k):
    np.fill_diagonal(table, -2)
    return np.sort(np.argsort(-table, axis=1)[:, :k], axis=1)


@pytest.mark.parametrize("shape", [(3, 1, 2), (2, 17, 33), (1, 300, 7)])
@pytest.mark.parametrize("center", [False, True])
def test_a_batchs_cosines(device, shape, center):
    tokens = np.random.default_rng(0).normal(0.5, size=shape)
    center = center and shape[1] > 1
    expected = np.array([cosines(each - center * each.mean(axis=0)) for each in tokens])
    W = spectral.cosine_affinity(tokens, None, center=center, device=device)
    assert_allclose(W, expected.clip(1e-5), atol=2e-6)
    assert_array_equal(W, W.swapaxes(1, 2))
    W = spectral.cosine_affinity(tokens, 0.3, center=center, device=device)
    assert_array_equal(W, np.float32(np.where(expected > 0.3, 1, 1e-5)))


@pytest.mark.parametrize("scale", [1e-200, 1e-25, 1e25, 1e200])
def test_the_tokens_scale_does_not_matter(scale):
    tokens = np.float64(clustered_tokens(40, 8)[0])
    W = spectral.cosine_affinity(scale * tokens, None)
    assert_allclose(W, cosines(tokens).clip(1e-5), atol=2e-6)


def test_only_a_graph_that_would_link_every_pair_is_centered(device):
    (keys, truth), (plain, _) = (clustered_tokens(400, 96, 2, 0.3, offset) for offset in (2, 0))
    assert (cosines(keys) > 0.2).all()
    W = spectral.cosine_affinity(np.stack([keys, plain + 0.5]), device=device)
    assert_array_equal(W[1] == 1, cosines(plain + 0.5) > 0.2)
    y = spectral.graph_eigenvectors(W[0], 1).vectors[:, 0]
    assert adjusted_rand_score(truth, y > y.mean()) == 1
    assert (spectral.cosine_affinity(keys, center=False) == 1).all()


@pytest.mark.parametrize(("size", "k"), [(1, 3), (5, 9), (70, 1), (130, 11)])
def test_a_small_sparse_graph_has_the_exact_neighbors(device, size, k):
    tokens = clustered_tokens(size, 19)[0]
    W = spectral.cosine_affinity(tokens, None, n_neighbors=k, device=device)
    assert_array_equal(W.indices, nearest(cosines(tokens), min(k, size - 1)).ravel())
    assert_allclose(W.data, cosines(tokens)[W.tocoo().coords].clip(1e-5), atol=2e-6)


def test_a_large_sparse_graph_has_most_of_them(device, monkeypatch):
    monkeypatch.setattr(inverted_file, "MAX_EXACT", 100)
    tokens = clustered_tokens(900, 24, 30)[0]
    W = spectral.cosine_affinity(tokens, None, n_neighbors=6, device=device).toarray()
    assert np.take_along_axis(W > 0, nearest(cosines(tokens), 6), axis=1).mean() > 0.95
    assert_array_equal((W > 0).sum(axis=1), 6)
    assert not W.diagonal().any()


def test_landmarks_are_the_only_neighbors(device):
    tokens = clustered_tokens(200, 12)[0]
    W = spectral.cosine_affinity(tokens, None, n_neighbors=5, n_landmarks=20, device=device)
    landmarks = np.unique(W.indices)
    assert len(landmarks) == 20
    table = np.where(np.isin(np.arange(200), landmarks), cosines(tokens), -2)
    assert_array_equal(W.indices, nearest(table, 5).ravel())


@pytest.mark.parametrize("n_landmarks", [None, 200])
def test_a_joint_cut_finds_the_classes_of_a_batch(torch, n_landmarks):
    tokens, truth = clustered_tokens(10_000, 32, 8, offset=2)
    batch = torch.from_numpy(tokens).reshape(20, 500, 32).bfloat16()
    W = spectral.cosine_affinity(batch, n_neighbors=10, n_landmarks=n_landmarks)
    assert W.is_sparse
    assert adjusted_rand_score(truth, spectral.cut_graph(W, 8).numpy()) > 0.99


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        (np.ones(4), {}, r"\(N, C\) or \(B, N, C\)"),
        (np.ones((0, 4)), {}, r"\(N, C\) or \(B, N, C\)"),
        ([[1, np.nan]], {}, "features"),
        (np.eye(4), {"n_landmarks": 3}, "needs n_neighbors"),
        (np.eye(4), {"n_landmarks": 3, "n_neighbors": 3}, "more than that"),
    ],
)
def test_bad_tokens_are_refused(tokens, options, message):
    with pytest.raises(ValueError, match=message):
        spectral.cosine_affinity(tokens, **options)


def dense_graphs():
    """Yield graphs, and whether products with the dense matrix are enough to solve them."""
    rng, tokens = np.random.default_rng(0), clustered_tokens(300, 64, noise=1, offset=0.6)[0]
    yield spectral.cosine_affinity(tokens), True
    yield spectral.cosine_affinity(tokens) * rng.random((300, 300)), True  # Not symmetric.
    yield spectral.cosine_affinity(tokens) == 1, True
    yield np.kron(np.eye(4), np.ones((75, 75))) + 1e-5, True  # Tiny and repeated eigenvalues.
    yield np.kron(np.eye(2), spectral.cosine_affinity(tokens[:150])), False  # Two components.
    yield np.eye(300, k=1) + np.eye(300, k=-1), False  # A path converges slowly.
    yield 1e30 * np.float64(spectral.cosine_affinity(tokens)), False


@pytest.mark.parametrize("k", [1, 3])
def test_a_dense_graphs_eigenvectors(k, monkeypatch):
    general, calls = eigensolvers.smallest, []
    monkeypatch.setattr(eigensolvers, "smallest", lambda *a: calls.append(a) or general(*a))
    for given, stays_dense in dense_graphs():
        calls.clear()
        found = spectral.graph_eigenvectors(given, k)
        W = (np.float64(given) + given.T) / 2
        D = np.diag(W.sum(axis=1))
        values = linalg.eigvalsh(D - W, D)
        assert_allclose(found.values, values[values > 1e-10][:k], rtol=0.01)
        y = np.float64(found.vectors)
        assert_allclose(y.T @ D @ y, np.eye(k), atol=1e-3)
        assert_allclose(np.diag(y.T @ (D - W) @ y), found.values, rtol=0.01)
        assert found.converged
        assert not (calls and stays_dense)


def test_tokencut_on_real_keys():
    gates.require_dinov2()
    photo, _, alpha = alphamatting.read_case("GT01.png")
    mask = tokencut(backbones.dino(photo, 0.4)["keys"])
    before = iou(enlarged(mask, photo.shape) > 0.5, alpha > 0.5)
    assert before > 0.8
    assert iou(regions.snap(gpuseg.density_peaks(photo), mask), alpha > 0.5) > before + 0.02


@pytest.mark.parametrize(("shape", "grid"), [((23, 30), (4, 7)), ((6, 9, 10), (6, 1, 4))])
@pytest.mark.parametrize(("axis", "dtype"), [(0, np.float32), (-1, np.uint8)])
def test_means_of_a_coarse_map(device, shape, grid, axis, dtype):
    rng = np.random.default_rng(0)
    labels, coarse = 3 * rng.integers(12, size=shape), dtype(255 * rng.random((*grid, 5)))
    mask = rng.random(shape) < 0.9
    cells = [((np.arange(n) + 0.5) * m // n).astype(int) for n, m in zip(shape, grid, strict=True)]
    pixels = coarse[np.ix_(*cells)]
    expected = [pixels[mask & (labels == each)].mean(axis=0) for each in range(3, 36, 3)]
    given = np.moveaxis(coarse, -1, axis)
    found = regions.means(labels, given, mask=mask, channel_axis=axis, device=device)
    assert_allclose(found, expected, rtol=1e-5)
    assert_allclose(regions.means(labels, coarse[..., 0], mask=mask, device=device), found[:, 0])


@pytest.mark.parametrize("shape", [(6, 9, 2), (2, 6, 9), (6, 9, 384), (384, 6, 9), (3, 7, 7)])
def test_a_coarse_maps_channels_are_found(shape):
    channels = shape[-1] if shape[0] == 6 else shape[0]
    assert regions.means(np.ones((80, 120), int), np.ones(shape)).shape == (1, channels)


@pytest.mark.parametrize("function", [regions.means, regions.snap])
@pytest.mark.parametrize(
    ("coarse", "message"),
    [
        (np.ones((79, 120, 3)), "must match"),
        (np.ones((3, 79, 120)), "must match"),
        (np.ones((90, 10)), "must match"),
        (np.ones((7, 7, 7)), "pass channel_axis"),
        (np.full((8, 12), np.nan), "NaN"),
        (np.ma.masked_equal(np.eye(8), 1), "cannot be masked"),
    ],
)
def test_a_map_that_does_not_cover_the_labels_is_refused(function, coarse, message):
    with pytest.raises(ValueError, match=message):
        function(np.ones((80, 120), int), coarse)


@pytest.mark.parametrize("options", [{}, {"whole": True}, {"reach": 9}])
def test_snapping_coarse_scores_equals_enlarging_first(device, options):
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 20, (6, 8)).repeat(7, 0).repeat(7, 1)
    logits = 4 * rng.normal(size=(3, 4, 5))
    large = np.stack([enlarged(each, labels.shape) for each in logits])
    found = regions.snap(labels, logits, channel_axis=0, device=device, **options)
    assert_array_equal(found, regions.snap(labels, large, **options))


@pytest.mark.parametrize("is_enlarged", [False, True])
def test_a_token_mask_shrinks_to_its_object_and_survives_a_leak(device, is_enlarged):
    y, x = np.indices((120, 160))
    truth = np.hypot(y - 60, x - 60) < 37
    mask = truth.reshape(12, 10, 16, 10).any(axis=(1, 3))
    scores = enlarged(mask, truth.shape) if is_enlarged else mask
    assert_array_equal(regions.snap(1 + truth, scores, device=device), truth)
    leaking = 1 + (truth & (x < 50))  # The larger part is in the background's region.
    assert iou(regions.snap(leaking, scores, whole=True), truth) < 0.5
    before = iou(enlarged(mask, truth.shape) > 0.5, truth)
    assert iou(regions.snap(leaking, scores, device=device), truth) > before - 0.03


def test_sure_pixels_of_soft_scores_keep_their_class():
    y, x = np.indices((120, 160))
    chance = ndimage.gaussian_filter(1.0 * (np.hypot(y - 60, x - 60) < 45), 3)
    found = regions.snap(1 + (np.hypot(y - 60, x - 60) < 36), chance)
    assert found[chance > 0.98].all()


def test_the_default_snaps_real_token_masks_as_well_as_whole_regions():
    scores = []
    for photo, _, alpha in map(alphamatting.read_case, ("GT01.png", "GT05.png", "GT07.png")):
        touched = np.array(Image.fromarray(np.float32(alpha)).resize((32, 24), Image.BOX)) > 0.04
        soft, labels = enlarged(touched, photo.shape), gpuseg.density_peaks(photo, 300)
        masks = soft > 0.5, regions.snap(labels, soft), regions.snap(labels, soft, whole=True)
        scores.append([iou(mask, alpha > 0.5) for mask in masks])
    before, default, whole = np.mean(scores, axis=0)
    assert default > max(whole - 0.005, before + 0.02)


@pytest.mark.parametrize("start_label", [0, 1, 4])
def test_unpool_takes_a_graphs_nodes(torch, start_label):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(6, (3, 5, 7), generator=generator) * torch.tensor([[[1]], [[0]], [[3]]])
    features = torch.rand(3, 2, 5, 7, generator=generator, requires_grad=True)
    options = {"start_label": start_label}
    nodes = gpuseg.torch.region_graph(labels, features, **options).x
    ours = gpuseg.torch.unpool(nodes, labels, **options)
    theirs = gpuseg.torch.unpool(gpuseg.torch.pool(features, labels, **options), labels, **options)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), features) for each in (ours, theirs))
    )
    with pytest.raises(ValueError, match=f"has {len(nodes)} nodes"):
        gpuseg.torch.unpool(nodes[1:], labels, **options)
