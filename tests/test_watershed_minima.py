import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scipy import ndimage, spatial
from skimage import morphology, segmentation

import gpuseg
from gpuseg.algorithms.watershed.kernels import cpu_levels
from gpuseg.metrics import variation_of_information


def same_partition(one, other):
    pairs = np.unique(np.stack([one.ravel(), other.ravel()]), axis=1)
    return pairs.shape[1] == len(np.unique(one)) == len(np.unique(other))


def cells(shape=(80, 96), side=16):
    """Return a mosaic of jittered cells, and its walls under noise and uneven light."""
    rng = np.random.default_rng(0)
    centres = np.mgrid[[slice(side // 2, each, side) for each in shape]].reshape(len(shape), -1).T
    tree = spatial.KDTree(centres + rng.uniform(-3, 3, centres.shape))
    gaps, nearest = tree.query(np.moveaxis(np.indices(shape), 0, -1), 2)
    walls = np.exp(-np.square(gaps[..., 1] - gaps[..., 0]) / 8)
    return nearest[..., 0] + 1, walls + rng.normal(np.linspace(0, 1, shape[-1]), 0.1, shape)


@pytest.mark.parametrize("depth", [1, 150, 600])
@pytest.mark.parametrize(
    ("shape", "connectivity", "reach"), [((30, 41), 4, 1), ((30, 41), 8, 2), ((9, 10, 11), 6, 1)]
)
def test_the_seeds_are_the_h_minima(device, monkeypatch, shape, connectivity, reach, depth):
    monkeypatch.setattr(cpu_levels, "_STRIP", 64)
    rng = np.random.default_rng(depth)
    heights = rng.permutation(np.prod(shape)).reshape(shape) - 300.0
    near = ndimage.generate_binary_structure(len(shape), reach)
    seeds = ndimage.label(morphology.h_minima(heights, depth, near), near)[0]
    options = {"connectivity": connectivity, "channel_axis": None, "device": device}
    labels = gpuseg.watershed(heights, elevation=True, depth=depth, **options)
    assert same_partition(labels, segmentation.watershed(heights, seeds, near))
    assert_array_equal(np.sort(labels[seeds > 0]), np.arange(seeds.max()) + 1)


@pytest.mark.parametrize("depth", [1, 2, 5])
def test_equal_minima_are_one_seed_below_a_shallow_pass(device, depth):
    heights = np.random.default_rng(depth).integers(0, 9, (30, 41)).astype(np.uint8)
    near = ndimage.generate_binary_structure(2, 1)
    filled = morphology.reconstruction(heights + depth, heights, "erosion", near)
    seeds = ndimage.label(filled > heights)[0] * morphology.h_minima(heights, depth, near)
    labels = gpuseg.watershed(heights, elevation=True, depth=depth, device=device)
    assert same_partition(labels, gpuseg.watershed(heights, seeds, elevation=True))


@pytest.mark.parametrize(("depth", "count"), [(0, 3), (1e-30, 3), (1, 3), (1.01, 2), (1e300, 1)])
def test_any_depth_leaves_a_seed(device, depth, count):
    heights = np.float32([[0, 2, 1, 8, 9, 3]])
    labels = gpuseg.watershed(heights, elevation=True, depth=depth, device=device)
    assert_array_equal(np.unique(labels), np.arange(count) + 1)


@pytest.mark.parametrize("shape", [(80, 96), (32, 32, 32)])
def test_the_default_finds_noisy_cells(device, shape):
    truth, walls = cells(shape)
    labels = gpuseg.watershed(walls, elevation=True, channel_axis=None, device=device)
    assert labels.max() == truth.max()
    assert variation_of_information(labels, truth) < 0.7


@pytest.mark.parametrize(("gain", "offset"), [(1e-25, 0), (3e25, 0), (7, -5000)])
def test_the_default_ignores_scale_and_offset(gain, offset):
    walls = np.rint(100 * cells()[1])
    moved = gpuseg.watershed(np.float32(gain * walls + offset), elevation=True)
    assert_array_equal(moved, gpuseg.watershed(walls, elevation=True))


def test_flat_padding_does_not_lower_the_default():
    truth, walls = cells()
    padded = np.pad(walls, ((0, 400), (0, 0)), constant_values=2)
    assert gpuseg.watershed(padded, elevation=True).max() == truth.max()


@pytest.mark.parametrize("depth", [None, 0.02])
def test_a_picture_is_parted_by_its_colors(device, depth):
    truth, _ = cells(side=24, shape=(72, 96))
    rng = np.random.default_rng(1)
    palette = 20 + 100 * np.stack(np.unravel_index(rng.permutation(27), (3, 3, 3)), 1)
    picture = np.uint8(palette[truth] + rng.integers(-2, 3, (*truth.shape, 3)))
    for each in picture, picture / 255:
        assert same_partition(gpuseg.watershed(each, depth=depth, device=device), truth)


def test_each_part_of_a_mask_has_a_seed(device):
    y, x = np.ogrid[:30, :80]
    discs = np.any([np.hypot(y - 15, x - at) < r for at, r in [(15, 12), (36, 12), (60, 2)]], 0)
    heights = -ndimage.distance_transform_edt(discs)
    labels = gpuseg.watershed(heights, elevation=True, mask=discs, start_label=5, device=device)
    assert labels[15, [15, 36, 60]].tolist() == [5, 6, 7]
    assert_array_equal(labels == 4, ~discs)
    assert not gpuseg.watershed(heights, elevation=True, mask=discs & False, device=device).any()


@pytest.mark.parametrize("elevation", [False, True])
def test_a_flat_picture_is_one_region(device, elevation):
    assert (gpuseg.watershed(np.full((9, 40), 0.3), elevation=elevation, device=device) == 1).all()


def test_depth_is_refused_with_markers():
    with pytest.raises(ValueError, match="depth applies only without markers"):
        gpuseg.watershed([[1, 2]], [[1, 0]], depth=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_command_inverts_dark_walls(command, dtype):
    walls = np.rint(50 + 70 * cells()[1])
    tifffile.imwrite("dark.tif", (255 - walls).astype(dtype))
    command("watershed dark.tif --elevation --invert -o labels.tif")
    assert_array_equal(tifffile.imread("labels.tif"), gpuseg.watershed(walls, elevation=True))


def test_the_module_needs_no_markers(torch):
    walls = np.float32(cells()[1])
    module = gpuseg.torch.Watershed(elevation=True, depth=0.7)
    labels = module(torch.from_numpy(walls)[None, None])
    assert_array_equal(labels[0], gpuseg.watershed(walls, elevation=True, depth=0.7))


@pytest.mark.parametrize("connectivity", [1, 2, np.ones((3, 3), bool)])
def test_scikit_images_connectivity_is_refused_by_name(connectivity):
    with pytest.raises((TypeError, ValueError), match=r"connectivity must be (one of 4, 8|an int)"):
        gpuseg.watershed(np.eye(5), connectivity=connectivity)
