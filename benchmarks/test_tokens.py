"""Graphs and masks of DINOv2's tokens, beside SciPy, ncut-pytorch and a dense CRF."""

import numpy as np
import pytest
from PIL import Image
from scipy.sparse.linalg import eigsh
from sklearn.metrics import adjusted_rand_score

import gpuseg
from datasets import alphamatting, backbones, bsds500
from datasets.tokens import enlarged, iou, tokencut
from gpuseg import io, metrics, regions, spectral

_PARTS = 20
_PICTURES = 128  # Of 782 tokens each.
_GRAPHS = {
    "nearest tokens": {"n_neighbors": 10},
    "nearest landmarks": {"n_neighbors": 16, "n_landmarks": 512},
}


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch, _two_cpu_threads):
    monkeypatch.setenv("GPUSEG_THREADS", "1")
    with pytest.importorskip("threadpoolctl").threadpool_limits(1):
        yield


@pytest.fixture(scope="module")
def subjects():
    """Each matting photograph, its true mask, and about 800 tokens and keys."""
    pytest.importorskip("transformers")
    cases = map(alphamatting.read_case, alphamatting.names())
    return [(photo, alpha > 0.5, backbones.dino(photo, 0.56)) for photo, _, alpha in cases]


@pytest.fixture(scope="module")
def album():
    """Training photographs' tokens, (pictures, 782, 384), and each token's true region."""
    pytest.importorskip("transformers")
    tokens, truths = [], []
    for photo, drawn in bsds500.cases("train")[:_PICTURES]:
        found = backbones.dino(io.read_image(photo))["tokens"]
        truth = Image.fromarray(np.int32(io.read_truths(drawn)[0]))
        truths.append(np.ravel(truth.resize(found.shape[1::-1], Image.NEAREST)))
        tokens.append(found.reshape(-1, found.shape[-1]))
    return np.stack(tokens), truths


def centered_unit_rows(tokens):
    rows = tokens.reshape(-1, tokens.shape[-1])
    rows = rows - rows.mean(axis=0)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_one_vector_of_a_dense_graph(race, subjects):
    graphs = [spectral.cosine_affinity(maps["keys"].reshape(-1, 384)) for *_, maps in subjects]

    def arpack(W):
        scale = W.sum(axis=1) ** -0.5
        return 1 - eigsh(W * scale * scale[:, None], 2, which="LA", tol=1e-4)[0][0]

    found = race(
        f"One vector of each of {len(graphs)} dense graphs, against eigsh",
        lambda: [spectral.graph_eigenvectors(W, 1).values[0] for W in graphs],
        lambda: [arpack(W) for W in graphs],
        ">= 0.5",
        peer_rounds=5,
    )
    np.testing.assert_allclose(*found, rtol=0.005)


@pytest.mark.parametrize("graph", _GRAPHS)
def test_a_joint_cut(race, report, album, graph):
    peer, torch = pytest.importorskip("ncut_pytorch"), pytest.importorskip("torch")
    tokens, truths = album
    rows, table = centered_unit_rows(tokens), torch.from_numpy(tokens).flatten(0, 1)
    found = race(
        f"{len(rows):,} tokens in {_PARTS} parts by their {graph}, against ncut-pytorch",
        lambda: spectral.cut_graph(
            spectral.cosine_affinity(tokens, center=True, **_GRAPHS[graph]), _PARTS
        ),
        lambda: peer.kway_ncut(peer.ncut_fn(table, _PARTS)[0]).argmax(1).numpy(),
        ">= 2",
        rounds=1,
    )

    def scores(parts):
        each = parts.reshape(len(tokens), -1)
        sums, sizes = np.eye(_PARTS, dtype=np.float32)[parts].T @ rows, np.bincount(parts)
        return {
            "adjusted Rand index": np.mean(list(map(adjusted_rand_score, truths, each))),
            "share of variance explained": sum(
                total @ total / size for total, size in zip(sums, sizes, strict=False) if size
            )
            / len(rows),
            "share of the largest part": sizes.max() / len(rows),
        }

    ours, theirs = map(scores, found)
    for name, value in ours.items():
        report(f"By {graph}, {name}", value, detail=f"ncut-pytorch {theirs[name]:.3f}")


def test_the_neighbours_recall(report, album):
    rows, k = centered_unit_rows(album[0]), _GRAPHS["nearest tokens"]["n_neighbors"]
    found = spectral.cosine_affinity(album[0], center=True, n_neighbors=k)
    sample = np.arange(0, len(rows), 199)
    cosines = rows[sample] @ rows.T
    cosines[np.arange(len(sample)), sample] = -2
    nearest = np.argpartition(-cosines, k, axis=1)[:, :k]
    recall = (found[sample.repeat(k), nearest.ravel()] > 0).mean()
    report(f"Recall of each token's {k} nearest", recall, ">= 0.9")


@pytest.mark.parametrize("kind", ["tokens", "keys"])
def test_object_masks(race, report, subjects, kind):
    densecrf = pytest.importorskip("pydensecrf.densecrf")
    cases = [(photo, tokencut(maps[kind])) for photo, _, maps in subjects]

    def crf(photo, mask):
        """Five mean-field steps, with the kernels of pydensecrf's own example."""
        chance = enlarged(mask, photo.shape).clip(0.3, 0.7).ravel()
        field = densecrf.DenseCRF2D(*photo.shape[1::-1], 2)
        field.setUnaryEnergy(-np.log([1 - chance, chance]))
        field.addPairwiseGaussian(sxy=3, compat=3)
        field.addPairwiseBilateral(sxy=80, srgb=13, rgbim=np.array(photo, order="C"), compat=10)
        return np.argmax(field.inference(5), axis=0).reshape(photo.shape[:2])

    ours, theirs = race(
        f"density_peaks and snap on {len(cases)} cuts of {kind}, against a dense CRF",
        lambda: [regions.snap(gpuseg.density_peaks(photo), mask) for photo, mask in cases],
        lambda: [crf(*case) for case in cases],
        rounds=1,
    )
    found = {
        "enlarged": [enlarged(mask, photo.shape) > 0.5 for photo, mask in cases],
        "by a dense CRF": theirs,
        "snapped": ours,
    }
    for name, masks in found.items():
        scores = [iou(mask, truth) for mask, (_, truth, _) in zip(masks, subjects, strict=True)]
        report(f"IoU of the cuts of {kind}, {name}", np.mean(scores))


def test_features_on_photographs(race, report):
    pytest.importorskip("transformers")
    rng, cases = np.random.default_rng(0), []
    for path, people in bsds500.cases("val"):
        photo = io.read_image(path)
        maps = {
            "no features": None,
            "DINOv2": backbones.dino(photo)["tokens"],
            "ResNet-50": backbones.resnet(photo)[3],
            "a supervised ViT": backbones.vit(photo),
        }
        maps["noise"] = rng.standard_normal((*maps["DINOv2"].shape[:2], 64), np.float32)
        cases.append((photo, io.read_truths(people), maps))
    for name in cases[0][2]:
        for segment in gpuseg.density_peaks, gpuseg.normalized_cut:
            scores = [metrics.covering(segment(p, features=m[name]), t) for p, t, m in cases]
            report(f"{segment.__name__} with {name}, covering", np.mean(scores))

    def run(name):
        return [gpuseg.density_peaks(photo, features=maps[name]) for photo, _, maps in cases[:20]]

    race(
        "Density peaks with DINOv2, against none",
        lambda: run("DINOv2"),
        lambda: run("no features"),
        ">= 0.8",
    )
