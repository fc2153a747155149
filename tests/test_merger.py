"""Fitting a merger, using it through each interface, and its file."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpuseg
from gpuseg import Merger, io, metrics, regions
from gpuseg.fitting import merger as merger_file
from gpuseg.fitting import network, scores, tuning
from gpuseg.fitting.examples import Examples
from gpuseg.hierarchy.kernels.learned_cost import TERMS, Layers
from tests.support import gates

SAMPLES = Path(__file__).with_name("samples")


def capsules(seed, rows=5, columns=7, cell=32):
    """Return discs of two shades, and their labels. The shipped cost parts each in two."""
    rng, (y, x) = np.random.RandomState(seed), np.indices((cell, cell))
    picture = np.full((rows * cell, columns * cell), 0.45)
    truth = np.zeros(picture.shape, np.int32)
    for label, (row, column) in enumerate(np.ndindex(rows, columns), 1):
        box = np.s_[row * cell : (row + 1) * cell, column * cell : (column + 1) * cell]
        center = rng.uniform(0.42, 0.58, 2) * cell
        radial = np.hypot(y - center[0], x - center[1]) / (rng.uniform(0.3, 0.39) * cell)
        side = (y - center[0]) * rng.normal() + (x - center[1]) * rng.normal()
        picture[box][radial < 1] = np.where(side > 0, 0.8, 0.15)[radial < 1]
        truth[box][radial < 1] = label
    picture = ndimage.gaussian_filter(picture, 0.7) + rng.normal(0, 0.02, picture.shape)
    return np.uint8(255 * picture.clip(0, 1)), truth


def recall(labels, truth):
    pairs, both = np.unique([labels.ravel(), truth.ravel()], axis=1, return_counts=True)
    either = np.bincount(labels.ravel())[pairs[0]] + np.bincount(truth.ravel())[pairs[1]] - both
    return ((both > 0.75 * either) & (pairs[1] > 0)).sum() / truth.max()


PICTURE, TRUTH = capsules(0)
OTHER, OTHER_TRUTH = capsules(1)


@pytest.fixture(scope="module")
def merger():
    return Merger.fit([PICTURE], [TRUTH])


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_COPIES", 2)
    monkeypatch.setattr(tuning, "_SCHEDULE", tuning._SCHEDULE._replace(steps=150, batch=256))


@pytest.mark.parametrize("segment", [gpuseg.density_peaks, gpuseg.normalized_cut])
def test_a_fit_learns_what_the_shipped_cost_cannot_know(merger, segment):
    assert recall(segment(OTHER, object_size=22), OTHER_TRUTH) < 0.3
    assert recall(segment(OTHER, merger=merger), OTHER_TRUTH) > 0.9
    assert merger.object_size == pytest.approx(22, abs=1)
    assert merger.score > 0.7 > 0.5 > merger.shipped_score


def f1(labels, truth):
    return metrics.object_scores(labels, truth, iou_threshold=0.75).f1


def test_objects_are_the_regions_that_are_not_backdrop(merger):
    labels = gpuseg.objects(OTHER, merger=merger)
    assert f1(labels, OTHER_TRUTH) > 0.9
    assert (labels[OTHER_TRUTH == 0] == 0).mean() > 0.95
    assert_array_equal(np.unique(labels), np.arange(labels.max() + 1))
    assert_array_equal(gpuseg.objects(OTHER, merger=merger, start_label=0), labels - 1)
    large = ndimage.zoom(OTHER, 3, order=1, grid_mode=True, mode="nearest")
    assert f1(gpuseg.objects(large, 66, merger=merger)[1::3, 1::3], OTHER_TRUTH) > 0.9


@pytest.mark.parametrize("keeps_finder", [False, True])
@pytest.mark.parametrize("columns", [0, 96])
def test_objects_keep_out_of_a_mask(merger, keeps_finder, columns):
    mask = np.indices(OTHER.shape)[1] < columns
    labels = gpuseg.objects(OTHER, merger=replace(merger, keeps_finder=keeps_finder), mask=mask)
    assert not labels[~mask].any()
    assert keeps_finder or f1(labels, OTHER_TRUTH * mask) > 0.9


@pytest.mark.usefixtures("quick")
def test_what_is_left_unpainted_is_no_object():
    def two_kinds(truth):
        shades = np.select([truth == 0, truth % 2 == 0], [40.0, 220], 120)
        noise = np.random.default_rng(0).normal(0, 4, truth.shape)
        return np.uint8(ndimage.gaussian_filter(shades, 1) + noise), truth * (truth % 2)

    fitted = Merger.fit(*two_kinds(TRUTH))
    picture, dim = two_kinds(OTHER_TRUTH)
    assert f1(gpuseg.objects(picture, merger=fitted), dim) > 0.9


@pytest.mark.usefixtures("quick")
def test_with_no_backdrop_every_region_is_an_object():
    grains = ndimage.grey_dilation(TRUTH, 33)
    shades = np.random.default_rng(0).permutation(np.linspace(30, 220, 36)).astype(np.uint8)
    labels = gpuseg.objects(shades[grains], merger=Merger.fit(shades[grains], grains))
    assert labels.all()
    assert f1(labels, grains) > 0.8


@pytest.mark.usefixtures("quick")
def test_a_finder_that_is_better_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "_quality", lambda halves: np.full(len(scores.THRESHOLDS), 0.3))
    picture = np.uint8(ndimage.gaussian_filter(80.0 + 100 * (TRUTH > 0), 1))
    Merger.fit(picture, TRUTH).save(tmp_path / "discs.npz")
    fitted = Merger.load(tmp_path / "discs.npz")
    assert fitted.keeps_finder
    labels = gpuseg.objects(picture, merger=fitted)
    assert_array_equal(labels, gpuseg.objects(picture, fitted.object_size))
    with pytest.raises(ValueError, match="pictures of 1 band"):
        gpuseg.objects(np.dstack([picture] * 3), merger=fitted)


def test_another_magnification_needs_only_its_object_size(merger):
    large = ndimage.zoom(OTHER, 3, order=1, grid_mode=True, mode="nearest")
    labels = gpuseg.density_peaks(large, merger=merger, object_size=66)
    assert recall(labels[1::3, 1::3], OTHER_TRUTH) > 0.9


def test_counts_and_detail_go_with_a_merger(merger):
    usual = gpuseg.density_peaks(OTHER, merger=merger).max()
    assert gpuseg.density_peaks(OTHER, 50, merger=merger).max() == 50
    assert gpuseg.density_peaks(OTHER, merger=merger, detail=3).max() == pytest.approx(
        3 * usual, 0.1
    )
    tree = gpuseg.spectral.hierarchy(OTHER, merger=merger)
    assert recall(tree.cut(), OTHER_TRUTH) > 0.9


def test_own_superpixels_merge_by_it(merger):
    pieces = gpuseg.density_peaks(OTHER, 400)
    assert recall(regions.merge(pieces, OTHER, merger=merger), OTHER_TRUTH) > 0.8


@pytest.mark.parametrize("segment", [gpuseg.density_peaks, gpuseg.objects])
def test_cuda_agrees(merger, cupy, segment):
    part = OTHER[:96, :96]
    labels = segment(cupy.asarray(part), merger=merger).get()
    assert metrics.covering(labels, segment(part, merger=merger, device="cpu")) > 0.98


def test_torch_agrees(merger, torch):
    labels = gpuseg.torch.DensityPeaks(merger=merger)(torch.from_numpy(OTHER)[None, None])
    assert_array_equal(labels[0], gpuseg.density_peaks(OTHER, merger=merger))
    labels = gpuseg.torch.Objects(merger=merger)(torch.from_numpy(OTHER)[None, None])
    assert_array_equal(labels[0], gpuseg.objects(OTHER, merger=merger))


@pytest.mark.parametrize("most", [0, 4_000_000])
def test_chunks_agree(merger, monkeypatch, most):
    da = gates.require_module("dask.array", "install the 'dask' extra")
    monkeypatch.setattr("gpuseg.chunked.fine_levels.MAX_WORKING_PIXELS", most)
    monkeypatch.setattr("gpuseg.chunked.fine_levels._SIDE", 120)
    labels = gpuseg.density_peaks(da.from_array(OTHER, 100), merger=merger).compute()
    assert recall(labels, OTHER_TRUTH) > 0.9
    with pytest.raises(ValueError, match="pictures of 1 band"):
        gpuseg.density_peaks(da.from_array(np.dstack([OTHER] * 2), 100), merger=merger)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("hidden", ["half", "objects", "pixels"])
def test_unlabelled_pixels_teach_nothing(hidden):
    is_hidden = {
        "half": np.indices(TRUTH.shape)[1] > 130,
        "objects": TRUTH % 3 == 1,
        "pixels": np.random.default_rng(0).random(TRUTH.shape) < 0.3,
    }[hidden]
    fitted = Merger.fit(PICTURE, np.where(is_hidden, -1, TRUTH))
    assert recall(gpuseg.density_peaks(OTHER, merger=fitted), OTHER_TRUTH) > 0.8
    if hidden == "half":
        masked = Merger.fit(PICTURE, np.ma.array(np.where(is_hidden, 0, TRUTH), mask=is_hidden))
        assert_array_equal(masked.weights, fitted.weights)


@pytest.mark.usefixtures("quick")
def test_a_fit_takes_any_bands_and_a_plain_mask_and_is_seeded():
    def bands(picture):
        return np.uint16(picture) * np.arange(1, 7, dtype=np.uint16)[:, None, None]

    first, again, other = (Merger.fit([bands(PICTURE)], [TRUTH > 0], rng=n) for n in (0, 0, 1))
    assert_array_equal(first.weights, again.weights)
    assert (first.weights != other.weights).any()
    labels = gpuseg.density_peaks(bands(OTHER), merger=first, channel_axis=0)
    assert recall(labels, OTHER_TRUTH) > 0.8


@pytest.mark.usefixtures("quick")
def test_a_fit_that_is_worse_is_not_kept(monkeypatch):
    monkeypatch.setattr(tuning, "network", SimpleNamespace(fit=lambda *given: -given[-1]))
    picture = np.uint8(ndimage.gaussian_filter(80.0 + 100 * (TRUTH > 0), 1))
    fitted = Merger.fit(picture, TRUTH)
    assert fitted.score + 0.01 >= fitted.shipped_score > 0.8
    assert recall(gpuseg.density_peaks(picture, merger=fitted), TRUTH) == 1


@pytest.mark.parametrize(
    ("images", "truths", "message"),
    [
        (PICTURE, TRUTH[1:], "must match"),
        (PICTURE, 0 * TRUTH, "no boundary"),
        (PICTURE, 0 * TRUTH + 3, "no boundary"),
        (PICTURE, 0 * TRUTH - 1, "no boundary"),
        (PICTURE, np.where(TRUTH, TRUTH, -1), "no boundary"),
        (PICTURE, TRUTH / 2, "whole numbers"),
        ([PICTURE] * 2, [TRUTH], "needs one truth"),
        ([], [], "needs one truth"),
        ([PICTURE, np.dstack([PICTURE] * 3)], [TRUTH] * 2, "same number of bands"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_truths_are_refused(images, truths, message):
    with pytest.raises(ValueError, match=message):
        Merger.fit(images, truths)


def test_misuse_is_refused(merger):
    rgb = np.dstack([PICTURE] * 3)
    with pytest.raises(ValueError, match=r"pictures of 1 band.*has 3"):
        gpuseg.normalized_cut(rgb, merger=merger)
    with pytest.raises(ValueError, match="pictures of 1 band"):
        regions.merge(TRUTH + 1, rgb, merger=merger)
    with pytest.raises(ValueError, match="pictures of 1 band"):
        gpuseg.objects(rgb, merger=merger)
    with pytest.raises(ValueError, match="not a volume"):
        gpuseg.objects(rgb, merger=merger, channel_axis=None)
    with pytest.raises(ValueError, match="merger applies only"):
        gpuseg.normalized_cut(PICTURE, merger=merger, contours=PICTURE)
    with pytest.raises(TypeError, match=r"Merger\.load"):
        gpuseg.density_peaks(PICTURE, merger="capsules.npz")


def test_the_network_fits_a_known_rule():
    rng = np.random.default_rng(0)
    terms = rng.normal(3, 2, (20_000, TERMS)).astype(np.float32)
    logits = abs(terms[:, 1] - 3) - terms[:, 2] / 2
    target, ones = 1 / (1 + np.exp(-logits)), np.ones(len(terms), np.float32)
    schedule = network.Schedule(600, 256, 0.02, 0.05, jitter=0)
    weights = network.fit(Examples(terms, target, ones, ones, ones), schedule, rng, unused=[5])
    net = Layers.from_weights(weights)
    ours = np.maximum(terms @ net.hidden + net.biases, 0) @ net.outputs + terms @ net.skips
    assert abs(ours + net.offset - logits).mean() < 0.1
    assert not net.hidden[5].any()
    assert net.skips[5] == 0


def test_the_score_is_panoptic_quality():
    from scipy.sparse import csr_array

    # Rows are regions. Columns are the backdrop, and objects that are matched, halved and lost.
    overlaps = np.array([[2, 8, 0, 0], [0, 0, 5, 0], [0, 0, 5, 0], [90, 2, 0, 4], [0, 0, 1, 0]])
    areas = overlaps.sum(axis=1) + np.array([0, 0, 0, 0, 9])  # The last is mostly unlabelled.
    found = scores.panoptic_quality([np.array(scores._tally(csr_array(overlaps), areas))])
    assert_allclose(found, 8 / 12 / (1 + (2 + 0.1) / 2 + 2 / 2))


def test_a_saved_merger_gives_the_same_results(merger, tmp_path):
    merger.save(tmp_path / "capsules")
    loaded = Merger.load(tmp_path / "capsules")
    assert repr(loaded) == repr(merger)
    for segment in gpuseg.density_peaks, gpuseg.objects:
        assert_array_equal(*(segment(OTHER, merger=each) for each in (loaded, merger)))


def test_a_file_of_format_1_gives_the_results_that_it_gave():
    """Never rewrite these samples. An input whose meaning changes needs a new name."""
    loaded = Merger.load(SAMPLES / "merger-1.npz")
    labels = gpuseg.density_peaks(OTHER, merger=loaded)
    assert metrics.covering(labels, io.read_labels(SAMPLES / "merger-1-labels.png")) > 0.99
    assert recall(labels, OTHER_TRUTH) > 0.9


@pytest.mark.parametrize("name", ["merger-1.npz", "merger-backdrop.npz"])
@pytest.mark.parametrize("side", [96, 224])
def test_saved_files_find_objects(name, side):
    labels = gpuseg.objects(OTHER[:side, :side], merger=Merger.load(SAMPLES / name))
    assert f1(labels, OTHER_TRUTH[:side, :side]) > 0.9
    assert (labels[OTHER_TRUTH[:side, :side] == 0] == 0).mean() > 0.95


def test_inputs_are_found_by_name(monkeypatch):
    usual = Layers.from_weights(Merger.load(SAMPLES / "merger-1.npz").weights)
    names = merger_file.term_names()[::-1]
    monkeypatch.setattr(merger_file, "term_names", lambda: names)
    turned = Layers.from_weights(Merger.load(SAMPLES / "merger-1.npz").weights)
    assert_array_equal(turned.hidden, usual.hidden[::-1])
    assert_array_equal(turned.lows, usual.lows[::-1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gpuseg_merger_version": 2}, "format 2; upgrade gpuseg"),
        ({"biases": np.zeros(3)}, "damaged"),
        ({"offset": np.array([np.nan])}, "damaged"),
        ({"object_size": -1.0}, "damaged"),
        ({"purpose": "other"}, "damaged"),
        ({"score": np.array(print, object)}, "damaged"),
    ],
)
def test_a_newer_or_altered_file_is_refused(tmp_path, changes, message):
    np.savez(tmp_path / "a.npz", **dict(np.load(SAMPLES / "merger-1.npz")) | changes)
    with pytest.raises(ValueError, match=message):
        Merger.load(tmp_path / "a.npz")


def test_a_damaged_file_is_refused(tmp_path):
    whole = (SAMPLES / "merger-1.npz").read_bytes()
    flipped = whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]
    for content in b"", b"text", whole[:-100], flipped:
        (tmp_path / "a.npz").write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.npz is damaged"):
            Merger.load(tmp_path / "a.npz")


@pytest.mark.usefixtures("quick")
def test_the_commands_go_from_a_painted_picture_to_a_folder(command):
    Path("folder").mkdir()
    io.write_image("painted.png", np.dstack([PICTURE] * 3))
    io.write_image("truth.png", np.uint8(np.where(np.indices(TRUTH.shape)[0] < 128, TRUTH, 255)))
    io.write_image("folder/other.png", OTHER)
    line = "fit painted.png --truth truth.png --unlabelled 255 -o capsules.npz --json"
    facts = json.loads(command(line))
    assert facts["score"] > facts["shipped_score"]
    for name in "dpc", "ncut", "objects":
        command(f"{name} folder --merger capsules.npz -o {name}")
        assert recall(np.asarray(io.read_labels(f"{name}/other.tif")), OTHER_TRUTH) > 0.8
    with pytest.raises(SystemExit, match=r"truth\.png is damaged, or is not a gpuseg merger"):
        command("dpc folder --merger truth.png -o out")
    with pytest.raises(SystemExit, match="cannot write"):
        command("fit painted.png --truth truth.png -o truth.png")


@pytest.mark.usefixtures("quick")
def test_the_command_keeps_the_bands_of_grey_saved_as_rgb(command):
    Merger.fit(np.dstack([PICTURE] * 3), TRUTH).save("rgb.npz")
    io.write_image("other.png", np.dstack([OTHER] * 3))
    command("dpc other.png --merger rgb.npz -o labels.tif")
    assert recall(np.asarray(io.read_labels("labels.tif")), OTHER_TRUTH) > 0.8
