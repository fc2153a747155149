"""SLIC against plain references and ground truth, and the same labels by every way to call it."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage import color, measure, segmentation

import gpuseg
from datasets import photos
from gpuseg.algorithms.slic.kernels.lab import planes_to_lab
from gpuseg.backend.kernel import LANES
from tests.support import gates

PHOTO = photos.crop(42, 54)
MASK = np.hypot(*np.indices(PHOTO.shape[:2])) > 19


def sizes(labels):
    return np.bincount(labels[labels > 0])[1:]


def assert_connected_in_raster_order(labels):
    assert_array_equal(labels, measure.label(labels, connectivity=1))


def plain_k_means(colors, side, m, iterations, spacing):
    """Each pixel's centre, from cells of `side` pixels along each axis."""
    shape = colors.shape[:-1]
    places = np.indices(shape).reshape(len(shape), -1).T
    counts = np.floor_divide(shape, side)
    homes = np.indices(counts).reshape(len(shape), -1).T
    is_near = abs((places // side)[:, None] - homes).max(axis=-1) <= 1
    points = np.hstack([colors.reshape(len(places), -1), places * spacing * (m / side[-1])])
    nearest = np.ravel_multi_index((places // side).T, counts)
    centers = np.zeros((len(homes), points.shape[1]))
    for _ in range(iterations):
        for center in np.unique(nearest):
            centers[center] = points[nearest == center].mean(axis=0)
        squares = np.square(points[:, None] - centers).sum(axis=-1)
        nearest = np.where(is_near, squares, np.inf).argmin(axis=1)
    return nearest.reshape(shape)


def random_case(seed):
    """A blotchy, noisy picture or volume, and options."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(5, 18, 3) if seed % 3 == 0 else rng.integers(9, 60, 2))
    image = rng.random((*shape, rng.choice([1, 3, 5])))
    image = np.uint8(ndimage.median_filter(image, (3,) * len(shape) + (1,)) * rng.choice([4, 255]))
    mask = ndimage.uniform_filter(rng.random(shape), 3) > 0.45
    return image, {
        "n_segments": int(rng.choice([2, 9, 40])),
        "max_num_iter": 3,
        "sigma": rng.choice([0, 0.8]),
        "spacing": rng.choice([1, 1, 2.5], len(shape)).tolist(),
        "mask": mask if seed % 2 else None,
        "channel_axis": -1,
    }


def test_lab_is_within_a_tenth_of_a_unit(backend):
    rgb = np.random.default_rng(0).random((4096, 3)) ** 2
    planes = backend.xp.asarray(np.ascontiguousarray(rgb.T, np.float32))
    backend.launch(planes_to_lab, len(rgb) // LANES, planes=planes, size=len(rgb))
    assert_allclose(backend.to_host(planes).T * 100, color.rgb2lab(rgb), atol=0.1)


@pytest.mark.parametrize("kind", ["lab", "bands", "volume"])
def test_clusters_are_those_of_plain_k_means(device, kind):
    """Cells this low have all their rows sampled."""
    image, side, spacing = PHOTO, (6, 6), (1, 1)
    if kind == "bands":
        image = np.dstack([PHOTO, PHOTO[::-1, :, :2]])
    elif kind == "volume":
        image, side, spacing = PHOTO.reshape(9, 18, 42, 1), (3, 6, 6), (2, 1, 1)
    colors = color.rgb2lab(image) if kind == "lab" else image / 2.55 / image.shape[-1] ** 0.5
    expected = plain_k_means(colors, side, 12, 4, spacing)
    options = {"spacing": spacing, "channel_axis": -1, "data_range": (0, 255), "device": device}
    labels = gpuseg.slic(image, 63, 12, 4, enforce_connectivity=False, **options)
    assert gpuseg.metrics.covering(labels, expected) > 0.99


def test_a_stray_piece_joins_the_neighbour_of_nearest_colour(device):
    image = np.repeat(np.uint8([0, 120, 255]), 12)[None].repeat(12, axis=0)
    expected = np.repeat([1, 2, 3], 12)[None].repeat(12, axis=0)
    image[2:4, 13:23] = 0  # It goes to the first centre, and touches only the second's pixels.
    image[7:9, 14:24] = 0  # This one touches the third's too.
    loose = gpuseg.slic(image, 3, enforce_connectivity=False, device=device)
    assert_array_equal(loose, np.where(image == 0, 1, expected))
    assert_array_equal(gpuseg.slic(image, 3, device=device), expected)
    assert_array_equal(gpuseg.slic(255 - image[:, ::-1], 3, device=device), expected)
    assert gpuseg.slic(image, 3, min_size_factor=0.1, device=device).max() == 5


@pytest.mark.parametrize("seed", range(12))
def test_superpixels_are_unions_of_pieces_and_only_islands_are_small(seed):
    image, options = random_case(seed)
    labels = gpuseg.slic(image, **options)
    assert_connected_in_raster_order(labels)
    pieces = measure.label(gpuseg.slic(image, enforce_connectivity=False, **options), 0, False, 1)
    assert len(set(zip(pieces.flat, labels.flat, strict=True))) == len(np.unique(pieces))
    assert_array_equal(gpuseg.slic(image, min_size_factor=0, **options), pieces)
    islands = measure.label(labels > 0, connectivity=1)
    for small in np.flatnonzero(sizes(labels) < (labels > 0).sum() / options["n_segments"] / 6):
        assert_array_equal(labels == small + 1, islands == islands[labels == small + 1][0])


@pytest.mark.parametrize("seed", range(6))
def test_cuda_gives_the_labels_of_the_cpu(cupy, seed):
    image, options = random_case(seed)
    ours = gpuseg.slic(image, device="cuda", **options)
    assert_array_equal(ours, gpuseg.slic(image, device="cpu", **options))


@pytest.mark.parametrize("seed", range(6))
def test_chunks_give_the_labels_of_the_whole(da, seed):
    image, options = random_case(seed)
    options |= {"enforce_connectivity": seed != 5, "start_label": seed}
    chunks = [side // 2 + 1 - seed % 3 for side in image.shape[:-1]]
    labels = gpuseg.slic(da.from_array(image, (*chunks, -1)), **options)
    assert_array_equal(labels.compute(), gpuseg.slic(image, **options))


def test_chunks_may_be_wholly_masked(da, device):
    mask = np.indices(MASK.shape)[1] > 30
    labels = gpuseg.slic(da.from_array(PHOTO, (21, 27, 3)), 8, 10, 2, mask=mask, device=device)
    assert_array_equal(labels.compute(), gpuseg.slic(PHOTO, 8, 10, 2, mask=mask, device="cpu"))


def test_threads_change_nothing(monkeypatch):
    found, image = [], photos.mosaic(900, 700)
    for threads in "137":
        monkeypatch.setenv("GPUSEG_THREADS", threads)
        found.append([gpuseg.slic(image, count, device="cpu") for count in (5, 3000)])
    assert_array_equal(found[1:], found[:-1])


@pytest.mark.parametrize("is_masked", [False, True])
def test_each_picture_of_a_batch_gets_its_own_labels(torch, device, is_masked):
    images = np.stack([PHOTO, PHOTO[::-1] // 3, PHOTO[:, ::-1], PHOTO]).transpose(0, 3, 1, 2).copy()
    masks = np.stack([MASK, MASK | True, ~MASK, MASK & False]) | (not is_masked)
    given = torch.from_numpy(images), torch.from_numpy(masks) if is_masked else None
    labels = gpuseg.torch.Slic(12, 10, 3, 0.7, device=device)(*given)
    for image, mask, own in zip(images, masks, labels, strict=True):
        assert_array_equal(own, gpuseg.slic(image, 12, 10, 3, 0.7, mask=mask, device="cpu"))


def test_a_mask_holds_the_count_and_hides_its_values():
    image = photos.photo("astronaut")
    mask = np.hypot(*(np.indices(image.shape[:2]) - 250)) < 120
    labels = gpuseg.slic(image, 200, sigma=1, mask=mask)
    assert_array_equal(labels > 0, mask)
    assert 180 < labels.max() < 230
    other = np.where(mask[..., None], image, 255 - image)
    assert_array_equal(gpuseg.slic(other, 200, sigma=1, mask=mask), labels)


@pytest.mark.parametrize("side", [160, 190, 256, 1000])
def test_a_flat_picture_gets_an_even_lattice(side):
    found = sizes(gpuseg.slic(np.zeros((side, side)), 100))
    assert len(found) == 100
    assert found.max() < 1.15 * found.min()


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea"])
def test_photographs_are_drawn_as_well_as_by_scikit_image(name):
    image = photos.photo(name)
    ours, theirs = gpuseg.slic(image, 500), segmentation.slic(image, 500)
    assert 450 < ours.max() < 550
    assert sizes(ours).max() < 4 * sizes(ours).mean()
    own, other = (np.std(gpuseg.regions.mean_image(e, image) / 1 - image) for e in (ours, theirs))
    assert own < other


@pytest.mark.parametrize(
    ("bands", "black", "white", "dtype"),
    [
        (1, 0, 255, np.uint8),
        (1, 5, 40, np.uint8),
        (1, 900, 1400, np.uint16),
        (1, -1000, 400, np.int16),
        (40, 1000, 9000, np.uint16),
        (6, 0.02, 0.3, np.float32),
    ],
)
def test_the_default_follows_edges_whatever_the_values(bands, black, white, dtype):
    rng = np.random.default_rng(1)
    seeds = rng.random((150, 150)) < 0.001
    truth = measure.label(seeds)[tuple(ndimage.distance_transform_edt(~seeds, None, False, True))]
    values = rng.random((truth.max() + 1, bands))[truth] + rng.normal(0, 0.02, (150, 150, bands))
    image = (black + values.clip(0, 1) * (white - black)).astype(dtype)
    labels, lattice = (gpuseg.slic(image, 200, m, channel_axis=-1) for m in (10, 1e6))
    own, blind = (gpuseg.metrics.undersegmentation_error(e, truth) for e in (labels, lattice))
    assert own < 0.35 * blind
    assert sizes(labels).max() < 3 * sizes(labels).mean()


def test_a_given_range_reads_a_dim_picture_as_it_is():
    grey = PHOTO[..., 1] // 2
    dim, bright = (gpuseg.slic(grey * k, 20, 10 * k, data_range=(0, 256)) for k in (1, 2))
    assert gpuseg.metrics.covering(dim, bright) > 0.99


def test_noise_gets_no_giant():
    for bands, count in itertools.product((1, 3), (30, 600)):
        noise = np.random.default_rng(0).integers(0, 256, (256, 256, bands), np.uint8)
        found = sizes(gpuseg.slic(noise, count))
        assert found.max() < 5 * found.sum() / count


def test_supervoxels_are_cubes_in_space():
    labels = gpuseg.slic(np.zeros((12, 48, 36)), 48, spacing=(4, 1, 1), channel_axis=None)
    shapes = [labels[box].shape for box in ndimage.find_objects(labels)]
    assert_allclose(shapes, [(3, 12, 12)] * 48, rtol=0.1)


def test_the_blur_is_round_in_space():
    volume = PHOTO.reshape(9, 18, 42) / 255
    options = {"spacing": (2, 1, 1), "channel_axis": None, "data_range": (0, 1)}
    expected = gpuseg.slic(ndimage.gaussian_filter(volume, (0.6, 1.2, 1.2)), 30, **options)
    assert gpuseg.metrics.covering(gpuseg.slic(volume, 30, sigma=1.2, **options), expected) > 0.99


def test_the_command_and_xarray_take_the_voxel_size(command):
    xarray = gates.require_module("xarray", "pip install xarray")
    volume = PHOTO.reshape(9, 18, 42)
    expected = gpuseg.slic(volume, 30, spacing=(3, 1, 1), channel_axis=None)
    assert (expected != gpuseg.slic(volume, 30, channel_axis=None)).any()
    steps = zip("zyx", volume.shape, (3, 1, 1), strict=True)
    named = xarray.DataArray(volume, [(name, np.arange(n) * step) for name, n, step in steps])
    assert_array_equal(gpuseg.slic(named, 30), expected)
    np.save("in.npy", volume)
    command("slic in.npy --n-segments 30 --spacing 3 1 1 --channel-axis none -o out.npy")
    assert_array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_segments": 0}, "n_segments must be at least 1"),
        ({"compactness": 0}, "compactness must be"),
        ({"convert2lab": True}, "convert2lab needs an RGB image"),
        ({"spacing": (1, 1, 1)}, "spacing"),
        ({"enforce_connectivity": False, "min_size_factor": 0.5}, "min_size_factor"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gpuseg.slic(PHOTO[..., 0], **options)
