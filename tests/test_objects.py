"""Splitting, measuring, snapping and proposing."""

import csv

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.measure import regionprops

from datasets import photos
from datasets.made_up.drawings import shapes
from gpuseg import io, metrics, regions
from tests.support import gates


def balls(shape, centers, radius, spacing=1):
    """Return each pixel's nearest ball, or 0."""
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.linalg.norm(places[..., None, :] - centers, axis=-1)
    return np.where(distances.min(axis=-1) < radius, distances.argmin(axis=-1) + 1, 0)


@pytest.mark.parametrize(
    ("shape", "centers", "spacing"),
    [
        ((50, 70), [(14, 14), (16, 31), (31, 21), (38, 58)], (1, 1)),
        ((15, 26, 44), [(12, 13, 12), (29, 13, 14), (14, 12, 29)], (3, 1, 1)),
    ],
)
def test_touching_balls_are_parted(device, shape, centers, spacing):
    truth = balls(shape, centers, 10, np.array(spacing))
    found = regions.split(truth > 0, 20, spacing=spacing, device=device)
    assert found.max() == len(centers)
    assert_array_equal(found > 0, truth > 0)
    assert metrics.segmentation_accuracy(found, truth, mask=truth > 0) > 0.96


@pytest.mark.parametrize(
    ("width", "spacing"), [(5, (1, 1)), (14, (1, 1)), (7, (1, 1, 1)), (9, (2.5, 1, 1))]
)
def test_convex_shapes_stay_whole_at_any_angle(device, width, spacing):
    rng, axes, half = np.random.default_rng(width), len(spacing), 2 * width
    places = np.moveaxis(np.indices([int(2.2 * half / each) for each in spacing]), 0, -1) * spacing
    shapes = []
    for _ in range(12 if axes == 2 else 2):
        offsets, direction = places - half - rng.random(axes), rng.normal(size=axes)
        along = abs(offsets @ direction) / np.linalg.norm(direction)
        across = np.sqrt(abs(np.square(offsets).sum(axis=-1) - along**2)) / (width / 2)
        shapes.append(np.hypot(np.maximum(along - half, -width / 2) / (width / 2) + 1, across) < 1)
        shapes += [np.hypot(along / half, across) < 1, (along < 0.9 * half) & (across < 1)]
    mask = np.concatenate([np.pad(each, 1) for each in shapes])
    assert regions.split(mask, width, spacing=spacing, device=device).max() == len(shapes)


@pytest.mark.parametrize("angle", [0, 0.3, 0.8, 2.0])
def test_a_neck_of_one_pixel_parts_discs(device, angle):
    half = 3.9 * np.array([np.sin(angle), np.cos(angle)])
    pair = balls((30, 30), [14.7 - half, 14.7 + half], 6) > 0
    assert regions.split(pair, 12, device=device).max() == 2


def test_large_objects_stay_whole_and_labels_stay_apart(device):
    labels = balls((90, 130), [(45, 45)], 40)
    labels[10:26, 90:] = 5
    labels[50:70, 100:110], labels[50:70, 110:120] = 7, 8
    found = regions.split(labels, 20, device=device)
    assert metrics.rand_index(found, labels) == 1


def test_specks_go_unless_they_are_wanted():
    mask = balls((40, 40), [(15, 15)], 10) > 0
    mask[35, 35:38] = True
    assert regions.split(mask, 20).max() == 1
    assert_array_equal(regions.split(mask, 20, min_size=0), ndimage.label(mask)[0])
    assert not regions.split(np.zeros((5, 5), bool), 20).any()
    assert (regions.split(np.ones((30, 30), bool), 5) == 1).all()


def blotches(shape):
    rng = np.random.default_rng(0)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 2)
    return ndimage.label(smooth > 0)[0] * 3 + (smooth < -0.1), 1e6 + rng.normal(size=(*shape, 2))


@pytest.mark.parametrize("shape", [(50, 77), (12, 20, 40)])
def test_measurements_are_scikit_images(device, shape):
    labels, image = blotches(shape)
    ours, theirs = regions.measure(labels, image, device=device), regionprops(labels, image)
    names = {"std": "intensity_std", "min": "intensity_min", "max": "intensity_max"}
    names |= {"equivalent_diameter": "equivalent_diameter_area"}
    if len(shape) == 2:
        names |= {"perimeter": "perimeter_crofton", "eccentricity": "eccentricity"}
        is_long = ours.eccentricity > 0.3
        turns = (ours.orientation - [each.orientation for each in theirs])[is_long]
        assert_allclose(np.sin(turns), 0, atol=1e-9)
    for name, other in names.items():
        assert_allclose(getattr(ours, name), [each[other] for each in theirs], 1e-9, 1e-6)
    assert_allclose(ours.axis_lengths[:, 0], [each.axis_major_length for each in theirs], atol=1e-6)


@pytest.mark.parametrize("axes", [2, 3])
def test_a_ball_is_round(axes):
    table = regions.measure(balls((50,) * axes, [(24.3,) * axes], 20))
    assert table.perimeter[0] == pytest.approx(np.pi * 40 ** (axes - 1), rel=0.01)
    assert table.circularity[0] == pytest.approx(1, abs=0.02)
    assert_allclose(table.axis_lengths, 40, rtol=0.01)


@pytest.mark.parametrize("shape", [(150, 170), (20, 70, 80)])
def test_chunks_are_measured_as_the_whole(shape):
    da = gates.require_module("dask.array", "install the 'dask' extra")
    labels, image = blotches(shape)
    labels, mask = np.ma.masked_equal(labels, 6), image[..., 0] > 1e6 - 2
    lazy = da.from_array(labels, 64)
    chunked = regions.measure(lazy, np.moveaxis(image, -1, 0), mask=mask).to_dict()
    whole = regions.measure(labels, image, mask=mask).to_dict()
    assert chunked.keys() == whole.keys()
    for name in whole.keys() - {"orientation"}:
        assert_allclose(chunked[name], whole[name], 1e-7, 1e-6, err_msg=name)


def test_the_commands_count_objects(command):
    truth = balls((50, 70), [(14, 14), (16, 31), (38, 58)], 10)
    io.write_image("mask.png", truth > 0)
    io.write_image("photo.png", photo := photos.crop(50, 70))
    assert "3 regions" in command("split mask.png --object-size 20 -o objects.tif")
    command("measure objects.tif --image photo.png -o objects.csv")
    with open("objects.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    for name, column in regions.measure(io.read_labels("objects.tif"), photo).to_dict().items():
        assert [float(row[name]) for row in rows] == column.tolist()
    assert "boxes" in command("proposals photo.png --n 5 -o boxes.csv")
    assert np.loadtxt("boxes.csv", delimiter=",", skiprows=1).shape == (5, 5)


@pytest.mark.parametrize("form", ["map", "probabilities", "logits"])
def test_snapping_helps_and_a_leak_does_no_harm(device, form):
    y, x = np.indices((90, 110))
    truth = np.hypot(y - 45, x - 45) < 25 + 3 * np.sin(7 * np.arctan2(y - 45, x - 45))
    chance = ndimage.gaussian_filter(truth * 1.0, 6).clip(1e-4, 1 - 1e-4)
    both = np.dstack([1 - chance, chance])
    scores = {"map": chance, "probabilities": both, "logits": np.log(both) + 7}[form]
    is_leaking = (abs(y - 45) < 20) & (x > 60)
    errors = [
        np.count_nonzero(regions.snap(labels, scores, device=device) != truth)
        for labels in (1 + truth, 1 + (truth & (y < 45)), 1 + (truth | is_leaking))
    ]
    before = np.count_nonzero((chance > 0.5) != truth)
    assert errors[0] < 0.4 * before
    assert max(errors) < before


def test_a_hard_mask_moves_only_if_given_a_reach():
    truth = np.indices((30, 60))[1] >= 30
    mask = np.indices((30, 60))[1] >= 34
    assert_array_equal(regions.snap(truth + 1, mask * 1.0), mask)
    assert_array_equal(regions.snap(truth + 1, mask * 1.0, reach=60), truth)


def test_proposals_find_drawn_shapes_and_match_their_masks(device):
    image, truth = shapes(1, 120, 160, 3)[:2]
    found = regions.proposals(image, 30, working_size=5000, device=device)
    masks = found.masks()
    assert (np.diff(found.scores) <= 0).all()
    assert_array_equal(found.boxes, [regions.measure(mask).bbox[0] for mask in masks])
    assert_array_equal(found.masks(2), masks[:2])
    for own in (truth == label for label in np.flatnonzero(np.bincount(truth.ravel()) > 1000)):
        assert max((mask & own).sum() / (mask | own).sum() for mask in masks) > 0.8


@pytest.mark.parametrize("is_valid", [False, True])
def test_a_flat_picture_proposes_itself(is_valid):
    found = regions.proposals(np.zeros((20, 30)), 1, mask=np.full((20, 30), is_valid))
    assert found.boxes.tolist() == [[0, 0, 20, 30]] * is_valid
    assert found.masks().shape == (int(is_valid), 20, 30)
