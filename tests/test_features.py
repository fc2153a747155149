"""A network's features as a guide to the merges, through each interface."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import gpuseg
from datasets import backbones, bsds500, photos
from datasets.made_up.features import patch_features, quilt, region_features
from gpuseg import Merger, io, metrics, regions, spectral
from gpuseg.backend import device_context
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging.inputs.feature_maps import validate_maps
from tests.support import gates

SEGMENTERS = pytest.mark.parametrize("segment", [gpuseg.density_peaks, gpuseg.normalized_cut])


PICTURE, TRUTH = quilt(np.random.default_rng(0))
MAP = region_features(TRUTH, 48, 12)


def gain(labels, plain):
    return metrics.covering(labels, TRUTH) - metrics.covering(plain, TRUTH)


@SEGMENTERS
@pytest.mark.parametrize("count", [None, 6])
def test_features_join_what_colour_cannot(segment, count, fast_device):
    labels = segment(PICTURE, count, features=MAP, device=fast_device)
    assert gain(labels, segment(PICTURE, count)) > 0.15
    assert count in (None, labels.max())


@pytest.mark.parametrize(("channels", "stride"), [(3, 8), (17, 1), (1000, 24)])
def test_any_width_and_resolution(channels, stride):
    labels = gpuseg.density_peaks(PICTURE, 6, features=region_features(TRUTH, channels, stride))
    assert gain(labels, gpuseg.density_peaks(PICTURE, 6)) > 0.1


def test_a_map_of_classes_is_followed():
    labels = gpuseg.density_peaks(PICTURE, features=np.eye(7)[TRUTH[4::8, 4::8]])
    assert metrics.covering(labels, TRUTH) > 0.8


def test_the_maps_form_does_not_matter():
    expected = gpuseg.density_peaks(PICTURE, features=MAP)
    for same in np.float16(MAP), 1e9 * np.float64(MAP), MAP[..., ::-1], np.tile(MAP, 2):
        assert metrics.covering(gpuseg.density_peaks(PICTURE, features=same), expected) > 0.97
    first = gpuseg.density_peaks(PICTURE.transpose(2, 0, 1), features=MAP.transpose(2, 0, 1))
    assert_array_equal(first, expected)
    gray = [
        gpuseg.density_peaks(PICTURE[..., 1], features=m) for m in (MAP, MAP.transpose(2, 0, 1))
    ]
    assert_array_equal(*gray)
    squeezed = ndimage.zoom(MAP, (1, 2 / 3, 1), order=0)
    assert gain(gpuseg.density_peaks(PICTURE, features=squeezed), expected) > -0.1


@pytest.mark.parametrize("shape", [(16, 24, 64), (16, 24, 1), (4, 6, 9), (1, 1, 5), (192, 288, 3)])
@pytest.mark.parametrize("spread", [0, 1])
def test_noise_and_constants_give_the_plain_result(shape, spread):
    plain = gpuseg.density_peaks(PICTURE)
    for seed, level in enumerate([0, 0.1, -70]):
        cells = np.random.default_rng(seed).normal(level, spread, shape)
        assert_array_equal(gpuseg.density_peaks(PICTURE, features=cells), plain)


def test_tokens_keep_the_distances_of_centred_unit_vectors(device):
    """A map of rank 20 loses nothing to 32 components."""
    rng = np.random.default_rng(0)
    cells = ndimage.gaussian_filter(rng.normal(size=(16, 16, 20)), (2, 2, 0)) @ rng.normal(
        size=(20, 70)
    )
    with device_context(cells, device) as context:
        tokens = Tokens.from_maps(context.backend, validate_maps(context, cells, (160, 160), 2), 1)
        ours = context.backend.to_host(tokens.rows)[0, ..., columns.OFFSET :].reshape(256, -1)
    units = (cells / np.linalg.norm(cells, axis=-1, keepdims=True)).reshape(256, -1)
    units -= units.mean(axis=0)
    assert_allclose(ours @ ours.T, units @ units.T, atol=2e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("stride", [1, 12])
def test_values_that_are_not_finite_are_refused(device, value, stride):
    cells = np.float64(region_features(TRUTH[:48, :72], 19, stride))
    cells[-1, -1, -1] = value
    with pytest.raises(ValueError, match="features holds NaN"):
        gpuseg.density_peaks(PICTURE[:48, :72], features=cells, device=device)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (MAP.reshape(-1, 48), "reshape a list of tokens"),
        (MAP[None], "must be one map"),
        (MAP[..., :0], "must be one map"),
        (MAP.transpose(2, 0, 1), "48x16 cells cannot cover a picture of 192x288"),
        (MAP.swapaxes(0, 1), "cannot cover"),
    ],
)
def test_shapes_that_cannot_cover_the_picture_are_refused(cells, message):
    with pytest.raises(ValueError, match=message):
        gpuseg.density_peaks(PICTURE, features=cells)


def test_methods_that_would_ignore_features_refuse_them():
    with pytest.raises(ValueError, match="features"):
        gpuseg.density_peaks(PICTURE, features=MAP, recipe="paper")
    with pytest.raises(ValueError, match="features"):
        gpuseg.normalized_cut(PICTURE, features=MAP, method="kway")


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (5, 7)])
def test_tiny_pictures(shape):
    labels = gpuseg.density_peaks(
        PICTURE[: shape[0], : shape[1]], features=MAP[:, :16], channel_axis=2
    )
    assert (labels.shape, labels.min()) == (shape, 1)


def test_a_mask():
    mask = np.hypot(*np.indices(TRUTH.shape)) > 90
    labels, plain = (gpuseg.density_peaks(PICTURE, features=m, mask=mask) for m in (MAP, None))
    assert_array_equal(labels > 0, mask)
    assert gain(labels, plain) > 0.1


def test_a_hierarchy_and_proposals():
    tree = spectral.hierarchy(PICTURE, features=MAP)
    assert [tree.cut(count).max() for count in (2, 30)] == [2, 30]
    assert gain(tree.cut(6), spectral.hierarchy(PICTURE).cut(6)) > 0.15

    def best(features):
        masks = regions.proposals(PICTURE, 12, features=features).masks()[:, None]
        things = np.unique(TRUTH)[:, None, None] == TRUTH
        return ((masks & things).sum((2, 3)) / (masks | things).sum((2, 3))).max(axis=0).mean()

    assert best(MAP) > best(None) + 0.1


@pytest.mark.parametrize("name", ["DensityPeaks", "NormalizedCut"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_batch_equals_single_calls(torch, device, name, is_mixed):
    from gpuseg import torch as modules

    pictures = [photos.crop(40, 52), photos.crop(40, 52)[::-1]]
    maps = [patch_features(each, 20, 4) for each in pictures]
    maps[1] = maps[1] * (not is_mixed)
    images, cells = (torch.tensor(np.stack(each)).permute(0, 3, 1, 2) for each in (pictures, maps))
    module, cells = getattr(modules, name)(device=device), cells.bfloat16()
    labels = module(images, features=cells)
    single = type(module)._method(images[1], features=cells[1], device=device)
    assert_array_equal(labels[1], single)
    with pytest.raises(ValueError, match=r"features must be \(2, D, h, w\)"):
        module(images, features=cells[:1])


@pytest.mark.parametrize("is_fine", [False, True])
def test_chunks(da, monkeypatch, is_fine):
    from gpuseg.chunked import fine_levels

    if is_fine:
        monkeypatch.setattr(fine_levels, "MAX_WORKING_PIXELS", 1000)
        monkeypatch.setattr(fine_levels, "_SIDE", 128)
    large = PICTURE.repeat(3, 0).repeat(3, 1)
    labels = gpuseg.density_peaks(da.from_array(large, (300, 400, 3)), features=da.from_array(MAP))
    assert metrics.covering(labels.compute(), gpuseg.density_peaks(large, features=MAP)) > 0.9
    assert gain(labels.compute()[1::3, 1::3], gpuseg.density_peaks(large)[1::3, 1::3]) > 0.1


def test_a_data_array_is_turned_to_lie_as_the_image_does():
    xarray = gates.require_module("xarray", "install the 'test' extra")
    image = xarray.DataArray(
        PICTURE, {"y": -np.arange(192), "x": np.arange(288)}, ("y", "x", "band")
    )
    cells = xarray.DataArray(
        MAP, {"y": -12 * np.arange(16), "x": 12 * np.arange(24)}, ("y", "x", "d")
    )
    expected = gpuseg.density_peaks(PICTURE, features=MAP)
    assert_array_equal(gpuseg.density_peaks(image, features=cells.sortby("y").T), expected)
    assert_array_equal(gpuseg.density_peaks(PICTURE, features=cells), expected)


def test_the_commands(command):
    io.write_image("a.png", PICTURE)
    np.save("a.npy", MAP.transpose(2, 0, 1)[None])  # As PyTorch has it.
    command("dpc a.png --features a.npy -o labels.tif")
    assert_array_equal(io.read_labels("labels.tif"), gpuseg.density_peaks(PICTURE, features=MAP))
    command("proposals a.png --features a.npy -o boxes.csv")
    boxes = np.loadtxt("boxes.csv", delimiter=",", skiprows=1)[:, :4]
    assert_array_equal(boxes, regions.proposals(PICTURE, features=MAP).boxes)
    np.save("a.npy", np.stack([MAP, MAP]))
    with pytest.raises(SystemExit, match="holds 2 map"):
        command("ncut a.png --features a.npy -o other.tif")


def test_a_merger_learns_to_use_features(tmp_path):
    rng = np.random.default_rng(1)
    pictures, truths = zip(*(quilt(rng, (128, 160), 9, 45) for _ in range(5)), strict=True)
    maps = [region_features(each, 24, 8, 1, seed) for seed, each in enumerate(truths)]
    merger = Merger.fit(pictures[:3], truths[:3], features=maps[:3])
    merger.save(tmp_path / "merger.npz")
    for picture, truth, cells in zip(pictures[3:], truths[3:], maps[3:], strict=True):
        labels = gpuseg.density_peaks(picture, merger=merger, features=cells)
        plain = gpuseg.density_peaks(picture, merger=merger)
        assert metrics.covering(labels, truth) > metrics.covering(plain, truth) + 0.1
    loaded = Merger.load(tmp_path / "merger.npz")
    assert_array_equal(gpuseg.density_peaks(picture, merger=loaded, features=cells), labels)
    shipped = gpuseg.density_peaks(picture, merger=replace(merger, guide=None), features=cells)
    assert (shipped != labels).any()
    with pytest.raises(ValueError, match="each image needs one feature map"):
        Merger.fit(pictures, truths, features=maps[:3])


def test_dinov2_on_photographs_that_were_not_fitted_on():
    gates.require_dinov2()
    gains = []
    for path, people in bsds500.cases("val")[:12]:
        photo, truths = io.read_image(path), io.read_truths(people)
        maps = backbones.dino(photo, 0.7)["tokens"], None
        ours, plain = (
            metrics.covering(gpuseg.density_peaks(photo, features=m), truths) for m in maps
        )
        gains.append(ours - plain)
    assert np.mean(gains) > 0.02
