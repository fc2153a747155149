"""Dask arrays against the in-memory calls."""

import gc
import os
import signal
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuseg
from datasets import photos
from datasets.made_up.drawings import discs, shapes
from gpuseg import metrics, regions
from gpuseg.algorithms.felzenszwalb.kernels import cpu_tiles
from tests.support import gates

PHOTO = photos.photo("chelsea")
MASK = np.hypot(*(np.indices(PHOTO.shape[:2]) - 100)) > 70


def ring(shape):
    distance = np.hypot(*(np.indices(shape) - np.array(shape)[:, None, None] / 2)) / min(shape)
    return np.select([distance < 0.25, distance < 0.4], [255, 128], 0).astype(np.uint8)


def all_five(image, **options):
    return [
        gpuseg.felzenszwalb(image, **options),
        gpuseg.density_peaks(image, working_size=5000, **options),
        gpuseg.normalized_cut(image, working_size=5000, **options),
        gpuseg.fuzzy_cmeans(image, 3, **options).labels,
        gpuseg.bayesian_matting(image, ring(image.shape[:2]), **options).alpha,
    ]


@pytest.mark.parametrize("seed", range(48))
def test_felzenszwalb_is_exact_on_any_chunks(da, seed, monkeypatch):
    monkeypatch.setattr(cpu_tiles, "_BATCH_LIMITS", (256, 256))
    monkeypatch.setattr(cpu_tiles, "_MARKS_IN_A_BATCH", 32)
    monkeypatch.setattr(cpu_tiles, "_TILE_PIXELS", 60 if seed % 4 else 10_000)
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 22, 3) if seed % 3 == 0 else rng.integers(1, 90, 2))
    image = rng.random((*shape, 2)).cumsum(axis=0) / shape[0]
    image = image.round(1) if seed % 5 < 2 else image  # With ties.
    options = {
        "scale": rng.choice([0, 2, 30, 300]),
        "sigma": rng.choice([0, 0.5, 3]),
        "min_size": rng.choice([0, 5, 100]),
        "connectivity": rng.choice([4, 8] if len(shape) == 2 else [6, 18, 26]),
        "spacing": tuple(rng.uniform(1, 3, len(shape))),
        "mask": rng.random(shape) > 0.2 if seed % 2 else None,
        "channel_axis": -1,
    }
    cuts = [np.unique([0, side, *rng.integers(side, size=3)]) for side in shape]
    chunks = *(tuple(np.diff(each).tolist()) for each in cuts), 1
    labels = gpuseg.felzenszwalb(da.from_array(image, chunks), **options)
    assert labels.chunks == chunks[:-1]
    assert_array_equal(labels.compute(), gpuseg.felzenszwalb(image, **options))


@pytest.mark.parametrize("scale", [0, 100])
def test_flat_areas_have_no_seams(da, scale):
    picture = (np.indices((70, 90)).sum(axis=0) // 25 * 40).astype(np.uint8)
    labels = gpuseg.felzenszwalb(da.from_array(picture, 16), scale, 0, 0)
    assert_array_equal(labels, gpuseg.felzenszwalb(picture, scale, 0, 0))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("felzenszwalb", {"color_space": "lab"}),
        ("density_peaks", {"working_size": 3500}),
        ("density_peaks", {"n_clusters": 5}),
        ("normalized_cut", {"working_size": 8000, "detail": 2}),
        ("normalized_cut", {"working_size": 8000, "contours": PHOTO[..., 0] / 255.0}),
    ],
)
@pytest.mark.parametrize("is_masked", [False, True])
def test_segmenters_equal_the_in_memory_call(da, method, options, is_masked, monkeypatch):
    monkeypatch.setattr(
        "gpuseg.chunked.multiscale.MAX_MIDDLE_PIXELS", 10_000 if is_masked else 50_000
    )
    image = PHOTO.transpose(2, 0, 1) * 16.0
    if is_masked:
        image = np.ma.masked_invalid(np.where(MASK, image, np.nan))
    segment = getattr(gpuseg, method)
    labels = segment(da.from_array(image, (1, 77, 131)), start_label=0, **options)
    assert isinstance(labels, da.Array)
    assert labels.dtype == labels.compute().dtype == np.int32
    assert_array_equal(labels, segment(image, start_label=0, **options))


@pytest.mark.parametrize("method", ["density_peaks", "normalized_cut"])
def test_clear_objects_cross_the_seams(da, method, monkeypatch):
    monkeypatch.setattr("gpuseg.chunked.multiscale.MAX_MIDDLE_PIXELS", 30_000)
    picture, segment = discs(0, 12, 14)[0], getattr(gpuseg, method)
    labels = segment(da.from_array(picture, (173, 225, 3)), working_size=5000).compute()
    assert labels.max() == 12 * 14 + 1
    assert_array_equal(labels, segment(picture, working_size=5000))


@pytest.mark.parametrize("method", ["density_peaks", "normalized_cut"])
@pytest.mark.parametrize("size", [20, 30])
def test_fine_levels_join_without_seams(da, method, size, monkeypatch):
    monkeypatch.setattr("gpuseg.chunked.fine_levels.MAX_WORKING_PIXELS", 0)
    monkeypatch.setattr("gpuseg.chunked.fine_levels._SIDE", 88)
    segment = getattr(gpuseg, method)
    picture, truth = discs(0, 7, 9, radii=(size / 3, size / 2))
    labels = segment(da.from_array(picture, (100, 130, 3)), object_size=size).compute()
    assert labels.max() == truth.max() + 1
    assert metrics.covering(labels, segment(picture, object_size=size)) > 0.99

    photo = np.ma.array(PHOTO, mask=np.dstack([~MASK] * 3))
    labels = segment(da.from_array(photo, (100, 130, 3)), 200, object_size=size).compute()
    assert labels.max() == 200
    assert_array_equal(labels > 0, MASK)
    seams = np.s_[175::176] if size == 30 else np.s_[87::88]
    ours, whole = (
        np.count_nonzero(np.diff(each)[:, seams]) + np.count_nonzero(np.diff(each, axis=0)[seams])
        for each in (labels, segment(photo, 200, object_size=size))
    )
    assert ours < 1.3 * whole


@pytest.mark.parametrize("method", ["fcm", "rrfcm", "flicm", "siibfcm", "pcm", "fpcm"])
def test_fuzzy_sums_add_up(da, method):
    noisy = PHOTO.transpose(2, 0, 1) + np.random.default_rng(1).normal(0, 30, (3, *MASK.shape))
    # siibFCM does not settle on this picture, so rounding errors grow with each pass.
    options = {"max_iter": 10} if method == "siibfcm" else {}
    ours, whole = (
        gpuseg.fuzzy_cmeans(image, 4, method=method, mask=mask, **options)
        for image, mask in ((da.from_array(noisy, 100), da.from_array(MASK, 64)), (noisy, MASK))
    )
    assert (ours.n_iter, ours.converged) == (whole.n_iter, whole.converged)
    assert_allclose(ours.centers.compute(), whole.centers, atol=0.01)
    assert (ours.labels.compute() != whole.labels).mean() < 1e-4
    assert abs(ours.membership().compute() - whole.membership()).mean() < 1e-5


def test_a_chunked_volume_and_a_color_that_the_sample_misses(da):
    volume = np.zeros((30, 60, 70), np.uint8)
    volume[10:], volume[3, 50, 61] = 100, 255
    options = {"channel_axis": None, "spacing": (3, 1, 1)}
    ours, whole = (
        gpuseg.fuzzy_cmeans(v, 3, **options) for v in (da.from_array(volume, 25), volume)
    )
    assert_array_equal(ours.labels, whole.labels)
    assert_allclose(ours.centers, whole.centers, atol=0.01)


@pytest.mark.parametrize("middle", [10_000, 50_000])
@pytest.mark.parametrize("solver", ["posterior", "map"])
def test_mattes_equal_the_in_memory_call(da, middle, solver, monkeypatch):
    monkeypatch.setattr("gpuseg.chunked.matting.MAX_MIDDLE_PIXELS", middle)
    image = np.ma.MaskedArray(np.dstack([PHOTO, PHOTO[..., :2]]), np.dstack([~MASK] * 5))
    trimap = ring(MASK.shape) // 127
    options = {"channel_axis": -1, "solver": solver}
    ours = gpuseg.bayesian_matting(da.from_array(image, 111), da.from_array(trimap, 50), **options)
    whole = gpuseg.bayesian_matting(image, trimap, **options)
    assert ours.converged == whole.converged
    for name in ("alpha", "foreground", "background"):
        assert abs(getattr(ours, name).compute() - getattr(whole, name)).mean() < 1e-4


@pytest.mark.parametrize("middle", [10_000, 8_000_000])
def test_refined_masks_equal_the_in_memory_call(da, middle, monkeypatch):
    monkeypatch.setattr("gpuseg.chunked.matting.MAX_MIDDLE_PIXELS", middle)
    monkeypatch.setattr("gpuseg.algorithms.matting.algorithm.TOP_PIXELS", 10_000)
    mask = ring(MASK.shape)[::3, ::3] > 0
    ours = gpuseg.matting.refine(da.from_array(PHOTO, 111), mask)
    whole = gpuseg.matting.refine(PHOTO, mask)
    assert ours.alpha.numblocks > (1, 1)
    for name in ("alpha", "foreground"):
        assert abs(getattr(ours, name).compute() - getattr(whole, name)).mean() < 1e-4


def test_tiles_run_on_the_device(da, device, monkeypatch):
    monkeypatch.setattr("gpuseg.algorithms.matting.algorithm.TOP_PIXELS", 1000)
    picture = shapes(2, 48, 56, count=2)[0]
    chunked = da.from_array(picture, 30)
    with gates.require_module("dask", "").config.set(scheduler="synchronous"):
        *labels, alpha = (each.compute() for each in all_five(chunked, device=device))
        small = gpuseg.density_peaks(chunked, working_size=600, device=device).compute()
    *expected, expected_alpha = all_five(picture, device="cpu")
    expected.append(gpuseg.density_peaks(picture, working_size=600, device="cpu"))
    assert min(map(metrics.covering, [*labels, small], expected)) > 0.98
    assert abs(alpha - expected_alpha).mean() < 0.002


def test_the_range_is_the_whole_images(da):
    image = np.hstack([PHOTO[..., 0] * 1.0, PHOTO[..., 1] * 16.0])
    assert_array_equal(gpuseg.felzenszwalb(da.from_array(image, 451)), gpuseg.felzenszwalb(image))


def test_the_input_is_computed_once_and_temporary_files_go(da, tmp_path):
    seen = []

    def watch(block):
        seen.append(block.shape)
        return block

    image = da.from_array(PHOTO, 200).map_blocks(watch, meta=PHOTO)
    with gates.require_module("dask", "").config.set(temporary_directory=str(tmp_path / "new")):
        result = gpuseg.fuzzy_cmeans(image, 3)
        assert result.labels.compute().max() == 3
    assert len(seen) == 6
    assert list((tmp_path / "new").iterdir())
    del result
    gc.collect()
    assert not list((tmp_path / "new").iterdir())


def test_obvious_answers(da):
    flat = da.zeros((150, 160), chunks=64)
    nothing = np.zeros((150, 160), bool)
    for segment in (gpuseg.felzenszwalb, gpuseg.density_peaks, gpuseg.normalized_cut):
        assert (segment(flat).compute() == 1).all()
        assert not segment(flat, mask=nothing).compute().any()
    assert (gpuseg.fuzzy_cmeans(flat, 2).labels.compute() == 1).all()
    assert not gpuseg.fuzzy_cmeans(flat, 2, mask=nothing).labels.compute().any()
    known = ring(flat.shape) > 0
    assert_array_equal(gpuseg.bayesian_matting(flat, known).alpha, known)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gpuseg.felzenszwalb(x + np.nan), "NaN"),
        (lambda x: gpuseg.felzenszwalb(x, mask=np.ones((2, 2))), "mask has shape"),
        (lambda x: gpuseg.felzenszwalb(x, connectivity=6), "connectivity"),
        (lambda x: gpuseg.felzenszwalb(x[x[:, 0, 0] > 0]), "compute_chunk_sizes"),
        (lambda x: gpuseg.density_peaks(x, channel_axis=None), "not a volume"),
        (lambda x: gpuseg.bayesian_matting(x, np.full(x.shape[:2], 128)), "no foreground"),
        (lambda x: gpuseg.bayesian_matting(x, np.ones((9, 9))), "trimap has shape"),
    ],
)
def test_bad_input_is_refused_during_the_call(da, call, message):
    with pytest.raises(ValueError, match=message):
        call(da.from_array(PHOTO, 200))


def test_pictures_of_chunked_results(da):
    from gpuseg.chunked import overlays

    ids = gpuseg.felzenszwalb(PHOTO, mask=MASK, start_label=0)
    rgb = overlays.as_rgb8(da.from_array(PHOTO * 257.0, 128), -1, None, MASK)
    lazy = da.from_array(ids, 128)
    assert_array_equal(overlays.overlay(lazy, rgb), regions.overlay(ids + 1, PHOTO, mask=MASK))
    assert_allclose(overlays.mean_colors(lazy, rgb), regions.mean_image(ids + 1, PHOTO), atol=1)


def _kill_at_task(dask_worker, count):
    """Make a worker die, with no chance to tidy up, once it has finished `count` more tasks."""
    import threading

    def watch(goal=dask_worker.state.executed_count + count):
        while dask_worker.state.executed_count < goal:
            time.sleep(0.002)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_cluster_gives_the_same_results_even_if_a_worker_dies(da, command, tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))  # For the workers.
    distributed = gates.require_module("distributed", "install the 'dask' extra")
    image = da.from_array(PHOTO, 128)
    expected = [each.compute() for each in all_five(image, device="cpu")]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        gpuseg.io.write_image("in.tif", PHOTO)
        command(f"felzenszwalb in.tif -o out.tif --scheduler {cluster.scheduler_address}")
        assert_array_equal(gpuseg.io.read_labels("out.tif"), expected[0])
        with distributed.Client(cluster) as client:
            for count in (None, 35, 280):
                client.wait_for_workers(2)
                victim, pid = min(client.run(os.getpid).items())
                if count:
                    client.run(_kill_at_task, count=count, workers=[victim])
                for ours, theirs in zip(all_five(image, device="cpu"), expected, strict=True):
                    assert_array_equal(ours.compute(), theirs)
                assert (pid in client.run(os.getpid).values()) == (count is None)
    assert not list((tmp_path / "temp").glob("gpuseg-*"))
