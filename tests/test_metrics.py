import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.optimize
import skimage.metrics
import sklearn.metrics

from datasets import bsds500, folders
from datasets.scores import official
from gpuseg import io, metrics
from gpuseg.io.writing import write_array

PARTITION_SCORES = [
    getattr(metrics, name)
    for name in metrics.__all__
    if name not in ("sad", "mse", "object_scores", "ObjectScores")
]
OFFICIAL = [  # PRI, VI and covering, from BSDS500's own benchmark.
    (0.826926, 1.54088, 0.620023),
    (0.773675, 1.36877, 0.654023),
    (0.692759, 1.53766, 0.603416),
    (0.701272, 1.49998, 0.610002),
    (0.611295, 1.76344, 0.531197),
]


def random_pair(seed):
    rng = np.random.default_rng(seed)
    a = rng.integers(rng.integers(1, 30), size=(9, 8)).repeat(3, axis=1)
    return a, np.where(rng.random(a.shape) < rng.random(), a, rng.integers(9, size=a.shape))


@pytest.mark.parametrize("level", range(5))
def test_the_official_table_is_reproduced(fast_device, level):
    folder = folders.folder("bsds500") / "metric_check"
    pairs = (
        (
            scipy.io.loadmat(path)["segs"][0, level],
            io.read_truths(folder / "groundTruth" / path.name),
        )
        for path in sorted(folder.glob("segs/*.mat"))
    )
    covering, pri, vi = official(pairs, fast_device)
    assert (pri, vi, covering) == pytest.approx(OFFICIAL[level], rel=4e-6)


@pytest.mark.parametrize("seed", range(12))
def test_scores_agree_with_peers_and_dense_tables(device, seed):
    a, b = random_pair(seed)
    table = sklearn.metrics.cluster.contingency_matrix(a.ravel(), b.ravel())
    areas, true_areas = table.sum(1, keepdims=True), table.sum(0)
    expected = {
        metrics.rand_index: sklearn.metrics.rand_score(a.ravel(), b.ravel()),
        metrics.adjusted_rand_index: sklearn.metrics.adjusted_rand_score(a.ravel(), b.ravel()),
        metrics.variation_of_information: skimage.metrics.variation_of_information(a, b).sum(),
        metrics.f_measure: 1 - skimage.metrics.adapted_rand_error(b + 1, a + 1)[0],
        metrics.covering: (table / (areas + true_areas - table)).max(0) @ true_areas / a.size,
        metrics.undersegmentation_error: ((table > 0.05 * areas) * areas).sum() / a.size - 1,
        metrics.segmentation_accuracy: (
            table[scipy.optimize.linear_sum_assignment(table, maximize=True)].sum() / a.size
        ),
    }
    for measure, value in expected.items():
        assert measure(a, b, device=device) == pytest.approx(value, abs=1e-12), measure


@pytest.mark.parametrize("measure", PARTITION_SCORES)
def test_label_values_are_arbitrary_and_masked_pixels_left_out(device, measure):
    a, b = random_pair(3)
    mask = np.random.default_rng(0).random(a.shape) < 0.7
    expected = pytest.approx(measure(a[mask], b[mask], device="cpu"))
    huge = a.astype(np.uint64) + np.uint64(2**63)
    assert measure(huge, 1000.0 * b, mask=mask, device=device) == expected
    assert measure(np.where(mask, a, -(2**32)), b, device=device) == expected
    assert measure(np.where(mask, a * 2**40, -3), b, device=device) == expected
    assert measure(a, np.ma.array(np.where(mask, b, np.nan), mask=~mask), device=device) == expected


@pytest.mark.parametrize("measure", PARTITION_SCORES)
def test_several_truths_are_averaged(measure):
    a, b = random_pair(1)
    c = random_pair(2)[0]
    expected = pytest.approx((measure(a, b) + measure(a, c)) / 2)
    assert measure(a, [b, c]) == expected
    assert measure(a, np.stack([b, c])) == expected
    assert measure(a.ravel().tolist(), b.ravel().tolist()) == pytest.approx(measure(a, b))


@pytest.mark.parametrize("measure", PARTITION_SCORES)
@pytest.mark.parametrize("labels", [[[7]], [[0, 0, 0]], [[1, 2, 3]], [[True, False, False]]])
def test_the_truth_itself_is_perfect(measure, labels):
    errors = (metrics.variation_of_information, metrics.undersegmentation_error)
    assert measure(np.array(labels), np.array(labels)) == (0 if measure in errors else 1)


@pytest.mark.parametrize(
    ("truths", "message"),
    [
        (np.zeros((4, 3)), r"shape \(3, 4\) and a ground truth \(4, 3\)"),
        ([np.zeros((3, 4)), np.zeros((3, 5))], "must match"),
        ([], "at least one"),
        (np.full((3, 4), 0.5), "whole numbers"),
        (np.full((3, 4), -1), "nothing to score"),
    ],
)
def test_bad_truths_are_refused(truths, message):
    with pytest.raises(ValueError, match=message):
        metrics.covering(np.zeros((3, 4), int), truths)


def test_many_regions_need_no_dense_table():
    labels = np.arange(600_000) // 3
    assert metrics.segmentation_accuracy(labels, np.roll(labels, 1)) == pytest.approx(2 / 3)


def plain_object_scores(labels, truth, threshold):
    ours, theirs = ([each == n for n in np.unique(each[each > 0])] for each in (labels, truth))
    iou = np.array([[(a & b).sum() / (a | b).sum() for b in theirs] for a in ours])
    gain = (iou > threshold) * (iou.size + iou)
    iou = iou[scipy.optimize.linear_sum_assignment(gain, maximize=True)]
    count, total = (iou > threshold).sum(), iou[iou > threshold].sum()
    f1 = 2 * count / (len(ours) + len(theirs))
    return count / len(ours), count / len(theirs), f1, total / max(count, 1)


@pytest.mark.parametrize("seed", range(6))
def test_object_scores_agree_with_a_plain_reference(device, seed):
    a, b = (each.reshape((3, 9, 8) if seed % 2 else each.shape) for each in random_pair(seed))
    b = (b + (seed == 4)) * (2**40 if seed > 2 else 1)  # Also with no background, and sparse.
    for threshold in 0, 0.08, 0.5, 0.75:
        found = metrics.object_scores(a, b, iou_threshold=threshold, device=device)
        assert found == pytest.approx(plain_object_scores(a, b, threshold))


@pytest.mark.parametrize(
    ("labels", "truth", "expected"),
    [
        ([0, 0], [0, 0], (1, 1, 1, 1)),
        ([0, 0], [0, 1], (0, 0, 0, 0)),
        ([0, 1], [0, 0], (0, 0, 0, 0)),
        ([1, 0], [1, 1], (0, 0, 0, 0)),  # Exactly a half is no match.
        ([-1, -1, 5], [1, 1, 2], (1, 0.5, 2 / 3, 1)),
        (np.ma.masked_equal([9, 9, 5], 9), [1, 1, 2], (1, 0.5, 2 / 3, 1)),
        ([1, 2, 2, 2, 3], [1, 0, -1, -1, -1], (1, 1, 1, 1)),  # Mostly unlabelled, so not false.
        ([1, 2, 2, 2], [1, 0, 0, -1], (0.5, 1, 2 / 3, 1)),
        ([1, 1, 1], [1, -1, -1], (1, 1, 1, 1)),
        ([1, 1, 0], [[1, 1, 0], [1, 1, 2]], (1, 2 / 3, 0.8, 1)),
    ],
)
def test_object_scores_of_empty_and_unlabelled_parts(labels, truth, expected):
    assert metrics.object_scores(labels, truth) == pytest.approx(expected)
    if np.ndim(truth) == 1:
        found = metrics.object_scores(labels, np.abs(truth), mask=np.array(truth) >= 0)
        assert found == pytest.approx(expected)


def test_the_score_command_counts_objects_on_a_background_of_nodata(command):
    for name, row in ("labels", [1, 1, 0, 0, 2, 0, 3]), ("truth", [1, 1, 1, 2, 0, 0, 0]):
        write_array(Path(f"{name}.tif"), np.int32([row]), None, nodata=0)
        assert np.ma.is_masked(io.read_labels(f"{name}.tif"))
    scores = json.loads(command("score labels.tif truth.tif --json"))
    found = [scores[f"object_{name}"] for name in metrics.ObjectScores._fields]
    assert found == pytest.approx([1 / 3, 1 / 2, 0.4, 2 / 3])
    assert "object_f1: 0.0" in command("score labels.tif truth.tif --iou-threshold 0.7")


def test_matte_errors_cover_the_unknown_area(device):
    alpha = np.array([[0.9, 0.5, 0.25, 0.0]])
    truth, trimap = np.array([[0, 255, 0, 255]], np.uint8), np.array([[0, 128, 128, 255]])
    assert metrics.sad(alpha, truth, trimap, device=device) == 0.75
    assert metrics.mse(alpha, truth, trimap, device=device) == (0.25 + 0.0625) / 2
    assert metrics.sad(alpha, truth, device=device) == pytest.approx(2.65)
    assert metrics.sad(alpha, truth, trimap, mask=[[1, 0, 1, 1]], device=device) == 0.25
    assert metrics.sad(alpha / 100, 0 * truth, device=device) == pytest.approx(
        0.0165
    )  # Not stretched.
    with pytest.raises(ValueError, match="must match"):
        metrics.sad(alpha, truth[:, :3], device=device)


@pytest.mark.parametrize(
    "codes",
    [
        np.uint8([25, 26, 230]),
        np.uint8([0, 229, 255]),
        np.uint8([0, 1, 2]),
        np.uint16([0, 512, 1023]),
        np.float32([0.09, 0.5, 0.91]),
    ],
)
def test_matte_errors_are_those_of_plain_sums(device, codes):
    rng = np.random.default_rng(int(codes.sum()))
    shape = 37, 3 * rng.integers(10, 40)
    alpha, mask = rng.uniform(-0.01, 1.01, shape), rng.random(shape) < 0.8
    truth = rng.integers(65536, size=shape, dtype=np.uint16)
    states = np.tile(np.arange(3).repeat(shape[1] // 3), (shape[0], 1))
    errors = (alpha.clip(0, 1) - truth / 65535)[mask & (states == 1)]
    for score, expected in (metrics.sad, abs(errors).sum()), (metrics.mse, np.mean(errors**2)):
        found = score(alpha, truth, codes[states], mask=mask, device=device)
        assert found == pytest.approx(expected, rel=1e-6)


def test_the_score_command_reads_bsds_files(command):
    _, truth = bsds500.cases("train")[0]
    truths = io.read_truths(truth)
    io.write_labels("labels.tif", truths[0])
    scores = json.loads(command(f"score labels.tif {truth} --json"))
    assert scores["covering"] == metrics.covering(truths[0], truths) < 1


def test_the_score_command_reads_colored_truths(command):
    labels = random_pair(0)[0]
    io.write_labels("labels.npy", labels)
    io.write_image("truth.png", np.random.default_rng(0).random((30, 3))[labels])
    assert "covering: 1.00000" in command("score labels.npy truth.png")
