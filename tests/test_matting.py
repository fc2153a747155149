import io as bytes_io
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage, special
from sklearn.linear_model import Ridge

import gpuseg
from datasets import alphamatting, photos
from datasets.made_up import mattes
from datasets.matting_probe import recorded_inputs
from gpuseg import io, metrics
from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.kernels import levels
from gpuseg.algorithms.matting.solve import palette
from gpuseg.algorithms.matting.solve.kernels import network, refinement
from gpuseg.backend import CpuBackend, deferred
from gpuseg.imaging.inputs import trimap_codes
from gpuseg.imaging.inputs.mattes import contacts_of, limits_of
from gpuseg.matting import composite
from tests.support.reference import matting as reference
from tests.support.reference import matting_posterior as plain

PHOTO = photos.photo("coffee")[100:300, 200:400]


@pytest.fixture(autouse=True)
def _short_solves_for_the_emulator(request, monkeypatch):
    if "emulated" in request.node.name:
        monkeypatch.setattr(algorithm, "TOP_PIXELS", 700)
        monkeypatch.setattr(algorithm, "_CLOSED_FORM_STEPS", 20)


@pytest.mark.parametrize("options", [{}, {"refine": False}, {"solver": "map"}])
def test_a_composite_is_taken_apart(device, options):
    image, trimap, alpha, front = mattes.soft_disc()
    matte = gpuseg.bayesian_matting(image, trimap, device=device, **options)
    assert matte.alpha.dtype == matte.foreground.dtype == matte.background.dtype == np.float32
    assert_array_equal(matte.alpha[trimap != 128], trimap[trimap != 128] / 255)
    assert abs(matte.alpha - alpha)[trimap == 128].mean() < 0.02
    assert abs(matte.foreground - front)[alpha > 0.1].mean() < 0.015
    # "map" keeps the pair of clusters that it chose before the refinement moved alpha.
    slack = 0.025 if options.get("solver") == "map" else 0.02
    assert_allclose(composite(matte.foreground, matte.alpha, matte.background), image, atol=slack)
    on_cpu = gpuseg.bayesian_matting(image, trimap, device="cpu", **options)
    assert_allclose(matte.alpha, on_cpu.alpha, atol=0.005)
    assert_allclose(matte.foreground[alpha > 0.05], on_cpu.foreground[alpha > 0.05], atol=0.005)


def test_backends_agree_on_a_photograph(device):
    image = photos.crop(50, 61)
    trimap = np.full((50, 61), 128)
    trimap[:, :12], trimap[20:, 45:] = 0, 255
    ours, on_cpu = (gpuseg.bayesian_matting(image, trimap, device=d) for d in (device, "cpu"))
    assert 0.2 < ours.alpha.mean() < 0.8
    assert abs(ours.alpha - on_cpu.alpha).mean() < 1e-4


def test_layers_leave_the_gpu_only_when_they_are_read(emulated):
    image, trimap, _, _ = mattes.soft_disc()
    matte = gpuseg.bayesian_matting(image, trimap, device="cuda")
    for read in (lambda: matte.foreground, lambda: pickle.loads(pickle.dumps(matte)).background):
        emulated.reset()
        layers = read(), read()
        assert emulated.downloaded_bytes == 4 * image.size
        assert type(layers[0]) is np.ndarray
        assert_array_equal(*layers)
    assert replace(matte, converged=False).foreground is matte.foreground


@pytest.mark.parametrize("release", [False, True])
def test_unread_layers_do_not_fill_the_gpu(emulated, monkeypatch, release):
    image, trimap, _, _ = mattes.soft_disc(20, 24)
    monkeypatch.setattr(deferred, "_MAX_WAITING_BYTES", 8 * image.size)
    before = emulated.live_bytes
    kept = [gpuseg.bayesian_matting(image, trimap, refine=False, device="cuda") for _ in range(4)]
    if release:
        gpuseg.release_memory()
    assert emulated.live_bytes - before == (0 if release else 8 * image.size)
    assert_array_equal(kept[0].foreground, kept[-1].foreground)


def test_a_palette_halves_the_widest_cluster_across_its_main_axis():
    samples = photos.crop(40, 45).reshape(-1, 3) / np.float32(255)
    with CpuBackend() as host:
        background = np.zeros((1, 40, 45), np.uint8)
        level = levels.Level.from_values(host, samples.reshape(1, 40, 45, 3), background)
        found = palette.find_palettes(level.color, level.state)[0, :, : palette.CLUSTERS].T
    expected = plain.split_clusters(samples.astype(float))
    assert_allclose(sorted(found.tolist()), sorted(expected.tolist()), atol=1e-6)


def mottled_edge(height, width, band):
    """Return a composite of two noisy layers, and a trimap with an unknown `band` of columns."""
    rng = np.random.default_rng(0)
    front, behind = (
        np.add(color, rng.normal(0, 0.06, (height, width, 3)))
        for color in ([0.7, 0.4, 0.3], [0.3, 0.5, 0.6])
    )
    offset = np.arange(width) - (width - 1) / 2
    alpha = np.clip(0.5 + offset / (0.6 * band), 0, 1)[:, None]
    trimap = np.select([offset < -band / 2, offset > band / 2], [0, 255], 128)
    return (alpha * front + (1 - alpha) * behind).clip(0, 1), np.tile(trimap, (height, 1))


@cache
def published_case():
    """Return an image, its trimap, some unknown pixels, and their alpha, F and B by the paper."""
    image, trimap = mottled_edge(32, 40, 6)
    sides = plain.find_samples(image, trimap, plain.find_palettes(image, trimap))
    pixels = np.argwhere(trimap == 128)[::5]
    solves = []
    for y, x in pixels:
        backs, fores = (plain.gaussians_at(side, y, x) for side in sides)
        back_weight, fore_weight = (sum(each.weight for each in side) for side in (backs, fores))
        nearby = (
            [(each.mean, each.covariance) for each in side if each.weight >= 0.03 * weight]
            for side, weight in ((fores, fore_weight), (backs, back_weight))
        )
        start = fore_weight / (fore_weight + back_weight)
        solves.append(reference.solve_pixel(image[y, x], *nearby, start, plain.NOISE))
    return image, trimap, tuple(pixels.T), *map(np.array, zip(*solves, strict=True))


def test_the_map_solver_equals_the_plain_published_one(device, monkeypatch):
    image, trimap, pixels, alpha, front, behind = published_case()
    monkeypatch.setattr(algorithm, "TOP_PIXELS", trimap.size)
    matte = gpuseg.bayesian_matting(image, trimap, solver="map", refine=False, device=device)
    is_mixed = (alpha > 0) & (alpha < 1)
    assert is_mixed.sum() > 20
    assert_allclose(matte.alpha[pixels], alpha, atol=2e-3)
    assert_allclose(matte.foreground[pixels][is_mixed], front[is_mixed], atol=2e-3)
    assert_allclose(matte.background[pixels][is_mixed], behind[is_mixed], atol=2e-3)


@cache
def posterior_case():
    """Return an image of two levels, its trimap, and the reference's alpha, F and B."""
    image, trimap = mottled_edge(25, 41, 20)
    # The threshold for sure pixels is tested only if some lie just within it and just beyond.
    coarse = plain.matte(*plain.halved(image, trimap), top_pixels=300)[0]
    assert np.histogram(np.minimum(coarse, 1 - coarse), [0.008, 0.01, 0.012])[0].all()
    return image, trimap, plain.matte(image, trimap, top_pixels=300)


def test_the_posterior_solver_equals_the_plain_one(device, monkeypatch):
    image, trimap, (alpha, front, behind) = posterior_case()
    monkeypatch.setattr(algorithm, "TOP_PIXELS", 300)
    matte = gpuseg.bayesian_matting(image, trimap, refine=False, device=device)
    assert_allclose(matte.alpha, alpha, atol=2e-4)
    is_mixed = (alpha > 1e-5) & (alpha < 1 - 1e-5)  # Float32 may round the others to 0 or 1.
    assert_allclose(matte.foreground[is_mixed], front[is_mixed], atol=2e-4)
    assert_allclose(matte.background[is_mixed], behind[is_mixed], atol=2e-4)


def test_the_default_call_is_the_exact_refinement_of_a_plain_networks_targets(device, monkeypatch):
    image, trimap = mottled_edge(12, 20, 6)
    monkeypatch.setattr(algorithm, "_CLOSED_FORM_STEPS", 200)
    monkeypatch.setattr(algorithm, "REFINEMENT_STEPS", [200])
    prior = reference.closed_form(image, trimap, 1e-6)
    inputs = network_inputs(image, trimap)
    targets, confidence = np.zeros((2, *trimap.shape))
    is_unknown = trimap == 128
    targets[is_unknown], confidence[is_unknown] = plain.targets(inputs, network.weights_of("matte"))
    matrix = reference.matting_laplacian(image, 1e-6) + np.diag(confidence.ravel())
    expected = reference.solve_unknown(matrix, (confidence * targets).ravel(), trimap).clip(0, 1)
    assert abs(expected - prior).max() > 0.02
    assert_allclose(
        gpuseg.bayesian_matting(image, trimap, device=device).alpha, expected, atol=1e-3
    )


def network_inputs(image, trimap):
    """Return what the network reads at each unknown pixel of a picture that has one level."""
    with recorded_inputs() as recorded:
        gpuseg.bayesian_matting(image, trimap, device="cpu")
    ((_, level, cells, inputs),) = recorded
    count = inputs.shape[1]
    planes = np.zeros((level.state.size // 16, count, 16))
    planes[cells] = inputs
    planes = planes.reshape(-1, level.pitch // 4, count, 4, 4).transpose(2, 0, 3, 1, 4)
    return planes.reshape(count, -1, level.pitch)[level.interior][:, trimap == 128].T


def test_the_networks_candidates_equal_plain_ones(monkeypatch):
    image, trimap = mottled_edge(12, 24, 6)
    trimap[:3, 9:11] = 0
    monkeypatch.setattr(algorithm, "_CLOSED_FORM_STEPS", 300)
    prior, mean, _, geometric, on_line, _ = network_inputs(image, trimap).T[:6]
    is_unknown, closed_form = trimap == 128, reference.closed_form(image, trimap, 1e-6)
    assert_allclose(prior, closed_form[is_unknown], atol=0.01)
    closed_form[is_unknown] = prior
    assert_allclose(mean, plain.estimates(image, trimap, closed_form)[is_unknown], atol=5e-3)
    clear, opaque = (
        ndimage.distance_transform_edt(trimap != side)[is_unknown] for side in (0, 255)
    )
    assert_allclose(geometric, special.betainc(3, 3, clear / (clear + opaque)), atol=2e-3)
    lines = np.zeros(trimap.shape)
    for y, x in np.ndindex(3, 6):
        cell = np.s_[4 * y : 4 * y + 4, 4 * x : 4 * x + 4]
        colors = image[cell].reshape(16, 3)
        fit = Ridge(16 * 2e-5).fit(colors, closed_form[cell].ravel())
        lines[cell] = fit.predict(colors).reshape(4, 4).clip(0, 1)
    assert_allclose(on_line, lines[is_unknown], atol=5e-3)


def test_a_soft_edge_between_like_colors_follows_its_band(fast_device):
    y, x = np.indices((200, 200))
    alpha = ndimage.gaussian_filter(np.hypot(y - 100, x - 100) < 60, 4, output=float)
    front, behind = (
        ndimage.gaussian_filter(p / 255, (3, 3, 0)) for p in (PHOTO, PHOTO[::-1, ::-1])
    )
    image = alpha[..., None] * front + (1 - alpha[..., None]) * behind
    image += np.random.default_rng(0).normal(0, 0.004, image.shape)
    trimap = mattes.trimap_of(np.round(50 * alpha) / 50, 2)
    ours = gpuseg.bayesian_matting(image, trimap, device=fast_device).alpha
    theirs = gpuseg.bayesian_matting(image, trimap, refine=False).alpha
    assert (
        abs(ours - alpha)[trimap == 128].mean() < 0.05 < abs(theirs - alpha)[trimap == 128].mean()
    )


def test_scribbles_leave_no_distant_island(fast_device):
    y, x = np.indices((240, 400))
    subject, twin = np.hypot(y - 120, x - 100) < 60, np.hypot(y - 60, x - 330) < 25
    image = np.where((subject | twin)[..., None], [0.8, 0.4, 0.2], [0.2, 0.4, 0.5])
    image += np.random.default_rng(0).normal(0, 0.01, image.shape)
    trimap = np.full(subject.shape, 128)
    trimap[90:150, 98:102], trimap[20:220, 200:204], trimap[220:224, 10:390] = 255, 0, 0
    alpha = gpuseg.bayesian_matting(image, trimap, device=fast_device).alpha
    assert alpha[subject].mean() > 0.98
    assert alpha[twin].mean() < 0.03
    assert alpha[~subject].mean() < 0.005


def test_refining_with_no_estimates_is_closed_form(backend):
    image = photos.crop(9, 13) / 255
    trimap = np.full((9, 13), 128)
    trimap[:, :4], trimap[:, -4:] = 0, 255
    values = backend.xp.asarray(image[None], np.float32)
    states = backend.xp.asarray(trimap[None] // 127, np.uint8)
    level = levels.Level.from_values(backend, values, states)
    cells = level.unknown_cells(backend)
    start = levels.trimap_alpha(backend, level)
    alpha = refinement.refine(backend, level, cells, None, start, 400)[level.interior][0]
    assert_allclose(backend.to_host(alpha), reference.closed_form(image, trimap, 1e-6), atol=0.005)


# SAD of PyMatting 1.1's estimate_alpha_cf, and the share of it that is allowed.
@pytest.mark.parametrize(
    ("name", "widened", "closed_form", "share"),
    [
        ("GT13", 0, 13049, 0.4),
        ("GT21", 0, 7655, 0.6),
        ("GT27", 30, 23176, 1),
        ("GT17", 0, 1783, 1.3),
    ],
)
def test_photographs_against_closed_form(fast_device, name, widened, closed_form, share):
    image, trimap, alpha = alphamatting.read_case(f"{name}.png")
    trimap = mattes.widen(trimap, widened)
    matte = gpuseg.bayesian_matting(image, trimap, device=fast_device)
    assert metrics.sad(matte.alpha, alpha, trimap) < share * closed_form


def test_stray_hair_survives(fast_device):
    image, trimap, alpha = alphamatting.read_case("GT03.png")
    stray = (alpha > 0.08) & (np.arange(alpha.shape[1]) < 135)
    ours = gpuseg.bayesian_matting(image, trimap, device=fast_device).alpha
    assert stray.sum() > 2000
    assert (ours[stray] > 0.02).mean() > 0.7


def test_a_dark_subject_on_a_dark_background_stays_soft(fast_device):
    alpha = np.tile(np.clip((np.arange(64) - 16) / 32, 0, 1), (24, 1))
    image = alpha[..., None] * [0.16, 0.08, 0.02] + (1 - alpha[..., None]) * [0.04, 0.06, 0.03]
    matte = gpuseg.bayesian_matting(image, mattes.trimap_of(alpha, 4), device=fast_device)
    assert abs(matte.alpha - alpha).mean() < 0.02


def test_a_color_that_no_sample_has_is_not_given_away(fast_device):
    """The background fades into a colour nearer the subject's, then meets it at an edge."""
    fade = np.clip((np.arange(300) - 60) / 100, 0, 1)[:, None]
    own, unseen, other = np.array([[0.8, 0.2, 0.1], [0.3, 0.6, 0.6], [0.1, 0.3, 0.8]])
    row = np.where(np.arange(300)[:, None] < 220, own + fade * (unseen - own), other)
    image = row + np.random.default_rng(0).normal(0, 0.004, (200, 300, 3))
    trimap = np.full((200, 300), 0.5)
    trimap[:, :80], trimap[:, 260:] = 0, 1
    alpha = gpuseg.bayesian_matting(image, trimap, device=fast_device).alpha
    by_color = gpuseg.bayesian_matting(image, trimap, refine=False, device=fast_device).alpha
    assert alpha[:, 170:215].mean() < 0.55
    assert by_color[:, 170:215].mean() > 0.65
    assert alpha[:, 225:].mean() > 0.99


def saved(trimap, mode, kind, **options):
    file = bytes_io.BytesIO()
    Image.fromarray(trimap).convert(mode).save(file, kind, **options)
    return np.asarray(Image.open(file).convert("RGB"))


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t // 127,
        lambda t: t // 127 * 1.0,
        lambda t: t / 255,
        lambda t: t.astype(np.float32),
        lambda t: t.astype(np.uint16) * 257,
        lambda t: np.stack([t] * 3),
        lambda t: np.dstack([t, t, t, np.full_like(t, 255)]),
        lambda t: saved(t, "P", "PNG"),
        lambda t: saved(t, "RGB", "JPEG", quality=85),
    ],
)
def test_trimaps_as_people_have_them(form):
    image, trimap, _, _ = mattes.soft_disc()
    expected = gpuseg.bayesian_matting(image, trimap).alpha
    assert_array_equal(gpuseg.bayesian_matting(image, form(trimap)).alpha, expected)


@pytest.mark.parametrize("bands", [[0], [0, 2], [0, 1, 2, 0, 2, 1]])
def test_any_band_count(device, bands):
    image, trimap, alpha, front = mattes.soft_disc()
    matte = gpuseg.bayesian_matting(image.T[bands], trimap.T, channel_axis=0, device=device)
    assert abs(matte.alpha.T - alpha)[trimap == 128].mean() < 0.04
    assert abs(matte.foreground.T - front[..., bands])[alpha > 0.3].mean() < 0.03


@pytest.mark.parametrize("shape", [(1, 3), (3, 1), (1, 40), (17, 9)])
@pytest.mark.parametrize("solver", ["posterior", "map"])
def test_flat_and_thin_images_end_with_finite_answers(device, shape, solver):
    trimap = np.full(shape, 128)
    trimap.flat[0], trimap.flat[-1] = 0, 255
    matte = gpuseg.bayesian_matting(np.full(shape, 0.4), trimap, solver=solver, device=device)
    assert ((matte.alpha >= 0) & (matte.alpha <= 1)).all()
    assert_allclose(matte.foreground, np.full(shape, 0.4), atol=1e-3)


def test_no_unknown_pixels_is_the_trivial_answer(device):
    image, _, alpha, _ = mattes.soft_disc()
    for trimap in (alpha > 0.5, 0 * alpha, 0 * alpha + 255):
        assert_array_equal(gpuseg.bayesian_matting(image, trimap, device=device).alpha, trimap > 0)


def test_masked_pixels_are_background_and_influence_nothing(device):
    image, trimap, _, _ = mattes.soft_disc()
    for hidden in (np.indices(trimap.shape)[0] > 33, trimap == 0):
        results = []
        for junk in (np.nan, 77):
            spoiled = np.where(hidden[..., None], junk, image)
            masked = np.ma.array(spoiled, mask=np.dstack([hidden] * 3))
            results.append(gpuseg.bayesian_matting(masked, trimap, device=device).alpha)
        assert_array_equal(*results)
        assert not results[0][hidden].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: np.minimum(t, 128), "no foreground"),
        (lambda t: np.maximum(t, 128), "no background"),
        (lambda t: t[1:], "must match the image"),
        (lambda t: t * np.nan, "NaN"),
    ],
)
def test_bad_trimaps_are_refused(change, message):
    image, trimap, _, _ = mattes.soft_disc()
    with pytest.raises(ValueError, match=message):
        gpuseg.bayesian_matting(image, change(trimap))


def test_the_command_refuses_a_width_that_it_would_not_use(command):
    io.write_image("in.png", np.zeros((4, 4), np.uint8))
    with pytest.raises(SystemExit, match="--width applies only"):
        command("matte in.png --trimap in.png --width 3 -o out.png")


def test_composite(device):
    front = np.full((2, 5, 3), 0.02)
    alpha = np.full((2, 5), 51, np.uint8)
    assert_allclose(
        composite(front, alpha, (255, 0, 0), device=device)[0, 0], [0.804, 0.004, 0.004], 1e-5
    )
    assert_allclose(composite(front[..., 0], alpha, np.ones((2, 5)), device=device), 0.804, 1e-5)
    with pytest.raises(ValueError, match="same size"):
        composite(front, alpha, np.zeros((2, 6, 3)), device=device)


@pytest.mark.xfail(strict=True, reason="the mask's network keeps some of the mask's excess")
def test_a_wide_band_mends_a_mask_that_is_too_large():
    image, alpha, _ = mattes.before_a_screen((0.2, 0.8, 0.3), 100)
    assert abs(gpuseg.matting.refine(image, alpha > 0.3, width=8).alpha - alpha).mean() < 0.02


@pytest.mark.parametrize(
    "guide", ["--trimap trimap.png", "--mask mask.png --width 8", "--screen --width 6"]
)
def test_the_command_writes_a_cut_out(command, guide):
    image, alpha, _ = mattes.before_a_screen((0.2, 0.8, 0.3), 100)
    for name, picture in (
        ("in", image),
        ("trimap", mattes.trimap_of(alpha, 2)),
        ("mask", alpha > 0.5),
    ):
        io.write_image(f"{name}.png", picture)
    command(f"matte in.png {guide} -o out.png")
    rgba = np.asarray(Image.open("out.png"))
    assert abs(rgba[..., 3] / 255 - alpha).mean() < 0.02
    assert not rgba[rgba[..., 3] == 0].any()
    io.write_image("sky.png", np.full((7, 9), 200, np.uint8))
    for background, color in (("sky.png", [200] * 3), ("'#102030'", [16, 32, 48])):
        command(f"matte in.png {guide} --background {background} -o out.png")
        assert io.read_image("out.png")[-1, 0].tolist() == color


@pytest.mark.parametrize("seed", [1, 3, 6])
def test_specks_on_black_leave_the_solve_stable(device, seed):
    rng = np.random.default_rng(seed)
    image = rng.random((30, 30)) * (rng.random((30, 30)) < 0.02)
    alpha = gpuseg.bayesian_matting(image, rng.integers(3, size=(30, 30)), device=device).alpha
    assert np.isfinite(alpha).all()


def test_threads_lose_none_of_a_trimaps_contacts(monkeypatch):
    monkeypatch.setenv("GPUSEG_THREADS", "4")
    is_white = np.random.default_rng(0).random((2, 900, 700)) < 0.3
    with CpuBackend() as host:
        found = contacts_of(host, is_white * np.uint8(255), limits_of([(0, 255)] * 2, "trimap"))
    expected = sum(np.diff(is_white, axis=axis).sum(axis=(1, 2)) for axis in (1, 2))
    assert_array_equal(found[:, 0, trimap_codes.WHITE], expected)
