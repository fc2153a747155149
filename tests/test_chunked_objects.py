"""`objects`, `split` and `watershed` on Dask arrays, against the in-memory calls."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import gpuseg
from gpuseg import io, regions


def cut(da, array, rng, axes=None):
    """Return `array` in uneven chunks, some of them one pixel thin."""
    cuts = [np.unique([0, side, *rng.integers(side, size=2)]) for side in array.shape[:axes]]
    chunks = [tuple(np.diff(each).tolist()) for each in cuts]
    return da.from_array(array, (*chunks, *array.shape[len(cuts) :]))


def balls(rng, shape, diameter, spacing=1, share=0.2):
    """Return a mask of round objects, some of which touch."""
    volume = diameter ** len(shape) / np.prod(spacing)
    return (
        ndimage.distance_transform_edt(rng.random(shape) > share / volume, spacing) < diameter / 2
    )


@pytest.mark.parametrize("seed", range(12))
def test_split_equals_the_in_memory_call(da, seed):
    rng = np.random.default_rng(seed)
    shape, spacing = ((30, 60, 70), (2, 1, 1)) if seed % 3 == 0 else ((150, 170), (1, 1))
    labels = balls(rng, shape, 8, spacing)
    if seed % 2:  # Classes that float64 cannot tell apart.
        labels = labels * (2**60 + np.indices(shape).sum(axis=0) // 37 % 2)
    options = {
        "spacing": spacing,
        "mask": ~balls(rng, shape, 20, share=0.1) if seed % 4 == 1 else None,
        "min_size": [None, 0, 60][seed // 4],
        "start_label": 1 + 4 * (seed % 2),
    }
    lazy = cut(da, labels, rng)
    found = regions.split(lazy, 8, **options)
    assert found.chunks == lazy.chunks
    assert_array_equal(found.compute(), regions.split(labels, 8, **options))


@pytest.mark.parametrize("seed", range(8))
def test_an_object_larger_than_the_halo_is_counted_once(da, seed):
    rng = np.random.default_rng(seed)
    y, x = np.indices((260, 260)) - rng.uniform(120, 140, (2, 1, 1))
    angle = rng.uniform(0, np.pi)
    along, across = y * np.cos(angle) + x * np.sin(angle), x * np.cos(angle) - y * np.sin(angle)
    oval = np.hypot(along, across * rng.uniform(1, 2)) < rng.uniform(40, 115)
    assert_array_equal(regions.split(da.from_array(oval, 40), 6), oval)


def test_a_speck_is_judged_by_all_its_pixels(da):
    lines = np.zeros((40, 400), bool)
    lines[10, :300] = lines[30, 100:299] = True
    assert regions.split(da.from_array(lines, 40), 5, min_size=200).sum() == 300


def test_nothing_gives_no_objects(da):
    blank = da.zeros((70, 70), chunks=30, dtype=np.uint8)
    assert not regions.split(blank, 5).any()
    assert not gpuseg.objects(blank).any()


def nuclei(rng, shape, diameter, spacing=1):
    glow = ndimage.gaussian_filter(100.0 * balls(rng, shape, diameter, spacing), 0.7)
    return rng.normal(40 + glow, 3).astype(np.uint8)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(("shape", "spacing"), [((330, 350), (1, 1)), ((16, 60, 260), (2, 1, 1))])
def test_objects_equal_the_in_memory_call(da, shape, spacing, is_masked):
    rng = np.random.default_rng(0)
    image = nuclei(rng, shape, 11, spacing)
    mask = ~balls(rng, shape, 30, share=0.1) if is_masked else None
    options = {"spacing": spacing, "mask": mask, "channel_axis": None, "start_label": 3}
    whole = gpuseg.objects(image, **options)
    assert whole.max() > 20
    found = gpuseg.objects(cut(da, image, rng), **options).compute()
    assert found.max() == whole.max()
    assert (found != whole).mean() <= (1e-3 if len(shape) == 3 else 0)  # A volume's halo is short.


def test_a_slide_is_surveyed_where_it_has_objects(da, monkeypatch):
    monkeypatch.setattr("gpuseg.chunked.objects._PART_SIDES", {2: (128, 128)})
    rng = np.random.default_rng(0)
    slide = rng.normal(40, 3, (768, 768)).astype(np.uint8)
    slide[520:760, 140:380] = tissue = nuclei(rng, (240, 240), 14)
    found = gpuseg.objects(da.from_array(slide, 256)).compute()
    assert found.max() == pytest.approx(gpuseg.objects(tissue).max(), rel=0.1)
    assert not found[:500].any()


@pytest.mark.parametrize(
    "line",
    [
        "objects cells.tif",
        "split mask.tif --object-size 12",
        "watershed cells.tif",
        "watershed cells.tif --markers mask.tif",
        "watershed cells.tif --markers seeds.tif",
        "watershed cells.tif --markers soft.tif",
    ],
)
def test_the_commands_work_in_chunks(da, command, line):
    image = nuclei(np.random.default_rng(0), (200, 200), 12)
    io.write_image("cells.tif", image)
    io.write_labels("mask.tif", (image > 90).astype(np.uint8))
    io.write_labels("seeds.tif", ndimage.label(image > 90)[0], nodata=0)
    io.write_image("soft.tif", ndimage.gaussian_filter(255.0 * (image > 90), 1).astype(np.uint8))
    said = command(f"{line} -o whole.tif").split(":")[1]
    assert command(f"{line} -o chunked.tif --chunked-above 0").split(":")[1] == said
    assert_array_equal(io.read_labels("chunked.tif"), io.read_labels("whole.tif"))


def test_markers_are_not_loaded_whole(da, command, monkeypatch):
    monkeypatch.delattr("gpuseg.cli.watershed._labels_in")
    seeds = np.zeros((100, 100), np.uint16)
    seeds[5, 5], seeds[90, 90] = 300, 7
    io.write_image("a.tif", np.zeros_like(seeds))
    io.write_image("seeds.tif", seeds)
    command("watershed a.tif --markers seeds.tif -o l.npy --chunked-above 0")
    assert_array_equal(np.load("l.npy"), gpuseg.watershed(np.zeros_like(seeds), seeds))


def terrain(rng, seed):
    """Return a picture or a volume, smooth or with ties and plateaus, and options for it."""
    shape = tuple(rng.integers(1, 20, 3) if seed % 3 == 0 else rng.integers(1, 90, 2))
    elevation = bool(rng.integers(2))
    image = rng.normal(size=(*shape, 1 if elevation else 2))
    image = ndimage.gaussian_filter(image, rng.choice([0, 1, 3]), axes=range(len(shape)))
    image = (image - image.min()) / max(np.ptp(image), 1e-9)
    image = [image - 0.5, image + 1e6, (3 * image).astype("u1"), (40 * image).astype("u2")][
        seed % 4
    ]
    return image, {
        "elevation": elevation,
        "sigma": rng.choice([None, 0, 1.5]),
        "connectivity": rng.choice([None, 8] if len(shape) == 2 else [None, 18, 26]),
        "spacing": tuple(rng.choice([1, 1, 2.3], len(shape))),
        "mask": rng.random(shape) > rng.choice([0.05, 0.4]) if rng.integers(2) else None,
        "channel_axis": -1,
        "start_label": rng.choice([1, 1, 0, 5]),
    }


@pytest.mark.parametrize("seed", range(12))
def test_a_watershed_is_exact_on_any_chunks(da, seed, monkeypatch):
    monkeypatch.setattr("gpuseg.chunked.flooding._PLATEAU_HALO", {2: 1 + seed % 5, 3: 2})
    rng = np.random.default_rng(seed)
    image, options = terrain(rng, seed)
    shape = image.shape[:-1]
    markers = np.full(shape, options["start_label"] - 1)
    places = rng.integers(markers.size, size=rng.choice([2, 5, 60]))
    markers.flat[places] = rng.choice([-400, 7, 8, 9, 70_000], len(places))
    if seed % 5 == 0:
        markers = rng.random(shape) < 0.3
    if options["mask"] is not None:
        options["mask"].flat[places] = True
    lazy = cut(da, image, rng, -1)
    found = gpuseg.watershed(lazy, cut(da, markers, rng) if seed % 2 else markers, **options)
    assert found.chunks == lazy.chunks[:-1]
    assert_array_equal(found.compute(), gpuseg.watershed(image, markers, **options))


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_watershed_finds_the_same_seeds_in_chunks(da, seed):
    rng = np.random.default_rng(seed)
    image, options = terrain(rng, seed)
    options["depth"] = rng.choice([None, None, 0, 0.05, 2])
    found = gpuseg.watershed(cut(da, image, rng, -1), **options)
    assert_array_equal(found.compute(), gpuseg.watershed(image, **options))


def test_two_floods_meet_in_the_middle_of_a_winding_channel(da):
    channel = np.zeros((13, 90), bool)
    channel[::2] = channel[1::4, -1] = channel[3::4, 0] = True
    markers = np.zeros(channel.shape, int)
    markers[0, 0], markers[-1, -1] = 1, 2
    labels = gpuseg.watershed(da.zeros(channel.shape, chunks=(7, 30)), markers, mask=channel)
    assert np.bincount(labels.compute()[channel]).tolist() == [0, *[channel.sum() // 2] * 2]
    assert regions.split(da.from_array(channel, (13, 30)), 3).max() == 1


def test_a_watershed_needs_a_seed_in_some_chunk(da):
    with pytest.raises(ValueError, match="markers has no seed"):
        gpuseg.watershed(da.zeros((20, 20), chunks=10), np.zeros((20, 20), int))
