"""Trimaps and masks as other tools write them, against the same in 0, 128 and 255."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import gpuseg
from datasets import photos
from gpuseg.matting import refine, trimap_from_mask
from tests.support import gates

PHOTO = photos.crop(48, 56)
RADIUS = np.hypot(*(np.indices(PHOTO.shape[:2]) - 24))
RINGS = np.digitize(RADIUS, (10, 13, 16))  # The subject, two unknown rings, the background.
SUBJECT = RINGS < 2


def rings(*values, dtype=np.uint8):
    return np.array(values, dtype)[RINGS]


def cut_out(colors, alpha):
    return np.dstack([np.broadcast_to(colors, PHOTO.shape), alpha]).astype(np.uint8)


TRIMAP = rings(255, 128, 128, 0)
TRIMAPS = {
    "0, 1, 2": rings(2, 1, 1, 0),
    "unknown last": rings(1, 2, 2, 0),
    "counted from 1": rings(3, 2, 2, 1),
    "Oxford Pets": rings(1, 3, 3, 2, dtype=np.int64),
    "GrabCut": rings(1, 3, 2, 0),
    "GrabCut without probable background": rings(1, 3, 3, 0, dtype=np.float32),
    "PASCAL VOC": rings(15, 255, 255, 0),
    "a cut-out": cut_out(PHOTO, rings(255, 200, 60, 0)),
    "a black silhouette": cut_out(0, rings(255, 200, 60, 0)),
    "painted on a clear layer": cut_out(
        np.where(RADIUS < 22, TRIMAP, 255)[..., None], 255 * (RADIUS < 22)
    ),
    "padded": cut_out(TRIMAP[..., None], 0 * TRIMAP),
    "opaque": cut_out(TRIMAP[..., None], np.full_like(TRIMAP, 255)),
}
MASKS = {
    "class 2": rings(2, 2, 0, 0),
    "class 15": rings(15, 15, 0, 0, dtype=np.int64),
    "class 100": rings(100, 100, 0, 0),
    "class 150": rings(150, 150, 0, 0),
    "nested classes": rings(2, 1, 0, 0),
    "instances": SUBJECT * (1 + np.arange(56) * 40),
    "GrabCut": rings(1, 3, 2, 0),
    "GrabCut from a box": rings(3, 3, 2, 0),
    "a cut-out": cut_out(PHOTO, rings(255, 250, 9, 0)),
    "two probabilities": np.stack([1.0 - SUBJECT, SUBJECT]),
}


def alpha_of(trimap, image=PHOTO, **options):
    return np.asarray(gpuseg.bayesian_matting(image, trimap, **options).alpha)


@pytest.mark.parametrize("name", TRIMAPS)
def test_trimaps(device, name):
    assert_array_equal(alpha_of(TRIMAPS[name], device=device), alpha_of(TRIMAP, device=device))


@pytest.mark.parametrize("name", ["Oxford Pets", "PASCAL VOC", "a cut-out"])
def test_trimaps_in_chunks(name):
    da = gates.require_module("dask.array", "pip install '.[dask]'")
    image, *trimaps = (x.repeat(9, 0).repeat(9, 1) for x in (PHOTO, TRIMAPS[name], TRIMAP))
    assert_array_equal(*(alpha_of(each, da.from_array(image, 216)) for each in trimaps))


def test_a_trimap_of_one_class_is_a_hard_matte():
    assert_array_equal(alpha_of(rings(15, 15, 0, 0)), SUBJECT)


@pytest.mark.parametrize("name", MASKS)
def test_masks(device, name):
    assert_array_equal(
        trimap_from_mask(MASKS[name], 2, device=device), trimap_from_mask(SUBJECT, 2)
    )


@pytest.mark.parametrize("name", ["Oxford Pets", "PASCAL VOC"])
def test_a_mask_with_an_outline_leaves_it_unknown(name):
    assert_array_equal(trimap_from_mask(TRIMAPS[name], 0), TRIMAP)


def test_faint_bytes_are_still_probabilities():
    chance = np.clip((20 - RADIUS) / 14, 0, 0.8)
    assert_array_equal(
        trimap_from_mask(np.uint8(chance * 255), 1),
        trimap_from_mask(np.uint8(chance * 255) / 255, 1),
    )


@pytest.mark.parametrize("trimap", [rings(3, 3, 2, 0), rings(7, 2, 1, 0), rings(3, 2, 1, 0)])
def test_indices_that_are_no_trimap_are_refused(trimap):
    with pytest.raises(ValueError, match="give it as a mask"):
        alpha_of(trimap)


def test_classes_with_no_background_are_refused():
    with pytest.raises(ValueError, match="set the background to 0"):
        trimap_from_mask(rings(1, 1, 2, 2))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("option", "forms"), [("trimap", TRIMAPS), ("mask", MASKS)])
def test_the_command_reads_a_cut_outs_alpha(command, option, forms, suffix):
    Image.fromarray(PHOTO).save("photo.png")
    Image.fromarray(forms["a cut-out"]).save(f"given.{suffix}", lossless=True)
    command(f"matte photo.png --{option} given.{suffix} -o out.png")
    given = forms["a cut-out"][..., 3]
    expected = alpha_of(TRIMAP) if option == "trimap" else refine(PHOTO, given).alpha
    assert abs(np.asarray(Image.open("out.png"))[..., 3] - 255 * expected).max() <= 0.51


@pytest.mark.parametrize("option", ["trimap", "mask"])
def test_the_command_writes_no_empty_cut_out(command, option):
    Image.fromarray(PHOTO).save("photo.png")
    Image.fromarray(0 * TRIMAP).save("given.png")
    with pytest.raises(SystemExit, match="marks no subject"):
        command(f"matte photo.png --{option} given.png -o out.png")
