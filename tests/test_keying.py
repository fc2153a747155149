"""Keys of made-up shoots, against their true alpha and colours."""

import pickle
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage

import gpuseg
from datasets import photos
from datasets.made_up.mattes import before_a_screen
from gpuseg import io
from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.keying import screens
from gpuseg.matting import Keyer, composite, find_screen, key, trimap_from_screen

GREEN, OLIVE, BLUE = (0.15, 0.7, 0.2), (0.38, 0.44, 0.12), (0.1, 0.3, 0.8)
Y, X = np.indices((300, 420))
BODY, STAND, VEIL = np.hypot(Y - 190, X - 290) < 80, np.s_[30:, 30:34], np.s_[70:200, 70:150]
WIRE, SHIRT = np.s_[25, 100:400], np.hypot(Y - 200, X - 290) < 30
SKIN = 0.8, 0.5, 0.42


@pytest.fixture(autouse=True)
def _short_solves_for_the_emulator(request, monkeypatch):
    if "emulated" in request.node.name:
        monkeypatch.setattr(algorithm, "TOP_PIXELS", 700)
        monkeypatch.setattr(algorithm, "_CLOSED_FORM_STEPS", 20)


def backdrop(color):
    creases = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=Y.shape), (25, 5))
    spot = np.exp(-((Y - 60) ** 2 + (X - 300) ** 2) / 120**2)
    return (0.75 + 0.35 * spot + 0.04 * creases / creases.std())[..., None] * color


def shoot(behind, seed=0, noise=0.005):
    """Return a frame with a body, a black stand, a wire and a veil, and its alpha."""
    alpha = ndimage.gaussian_filter(BODY * 1.0, 1)
    front = np.full(behind.shape, SKIN)
    front[STAND], alpha[STAND] = 0.02 + 0.08 * behind[STAND], 1
    front[WIRE], alpha[WIRE] = 0.03, 0.8
    front[VEIL], alpha[VEIL] = 0.85, 0.35
    return noisy(alpha[..., None] * front + (1 - alpha[..., None]) * behind, seed, noise), alpha


def noisy(picture, seed=0, noise=0.005):
    picture = picture + np.random.default_rng(seed).normal(0, noise, picture.shape)
    return np.uint8(picture.clip(0, 1) * 255 + 0.5)


@pytest.mark.parametrize("color", [GREEN, OLIVE, BLUE, (0.3, 0.6, 0.42), (0.7, 0.1, 0.75)])
def test_thin_dark_and_sheer_things_survive_on_any_screen(fast_device, color):
    frame, alpha = shoot(backdrop(color))
    matte = key(frame, device=fast_device)
    error = abs(matte.alpha - alpha)
    assert error.mean() < 0.008
    assert error[alpha == 0].mean() < 0.002
    assert error[STAND].mean() < 0.08
    assert error[VEIL].mean() < 0.06
    assert matte.alpha[WIRE].mean() > 0.5
    assert_allclose(matte.foreground[VEIL].mean(axis=(0, 1)), 0.85, atol=0.12)


def test_the_fitted_light_is_the_screens_also_behind_the_subject(backend):
    ramp = np.linspace(0.7, 1.1, 40)[:, None] * np.ones((30, 1, 1))
    behind = np.float32(ramp * GREEN)
    frame, usual = behind.copy(), np.float32(GREEN)
    frame[12:18, 17:23] = SKIN
    found = screens.fit(backend, backend.xp.asarray(frame[None]), usual, backend.xp.asarray(usual))
    field, sums = backend.all_to_host(found.field, found.sums)
    assert_allclose(field, behind, rtol=0.05)
    assert not sums[13:16, 18:21].any()


def test_the_backends_agree(device):
    frame, alpha, _ = before_a_screen(GREEN, 50)
    ours, on_cpu = (key(frame, device=each) for each in (device, "cpu"))
    assert abs(ours.alpha - alpha).mean() < 0.02
    assert_allclose(ours.alpha, on_cpu.alpha, atol=0.005)
    assert_allclose(ours.foreground[alpha > 0.1], on_cpu.foreground[alpha > 0.1], atol=0.01)
    assert_array_equal(*(trimap_from_screen(frame, device=each) for each in (device, "cpu")))


@pytest.mark.parametrize("blur", [1.5, 10])
def test_a_shadow_on_the_screen_is_clear(blur):
    shadow = ndimage.gaussian_filter(np.roll(BODY, -70, 1) * 1.0, blur)
    frame, alpha = shoot(backdrop(GREEN) * (1 - 0.45 * shadow[..., None]))
    assert key(frame).alpha[(alpha == 0) & (shadow > 0.1)].mean() < 0.02


@pytest.mark.parametrize("own", [(0.55, 0.6, 0.15), (0.1, 0.45, 0.45), (0.1, 0.2, 0.08)])
def test_a_subject_may_hold_some_of_the_screens_hue(own):
    frame, _ = shoot(backdrop(GREEN))
    frame[SHIRT] = noisy(np.full(frame.shape, own))[SHIRT]
    assert key(frame).alpha[SHIRT].mean() > 0.95


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_despill_takes_only_the_screens_hue(dtype):
    frame, _ = shoot(backdrop(GREEN))
    frame[SHIRT] = 130, 150, 128
    white = {np.uint8: 255, np.uint16: 65535, np.float32: 1}[dtype]
    frame = (frame * (white / 255)).astype(dtype)
    none, half, full = (key(frame, despill=amount) for amount in (0, 0.5, 1))
    is_opaque = none.alpha == 1
    assert is_opaque[SHIRT].mean() > 0.9
    assert_allclose(none.foreground[is_opaque], frame[is_opaque] / white, atol=2e-7)
    assert_array_equal(
        full.foreground[BODY & ~SHIRT & is_opaque], none.foreground[BODY & ~SHIRT & is_opaque]
    )
    red, green, blue = full.foreground[200, 290]
    assert abs(green - max(red, blue)) < 0.01
    assert_allclose(
        half.foreground[SHIRT], (none.foreground + full.foreground)[SHIRT] / 2, atol=1e-3
    )
    assert (
        abs(composite(none.foreground, none.alpha, none.background) - frame / white).mean() < 0.002
    )


def test_highlights_of_linear_light_stay():
    frame = np.float32(shoot(backdrop(GREEN))[0] / 255)
    frame[185:190, 285:290] = 6, 5, 4
    assert_allclose(key(frame).foreground[187, 287], (6, 5, 4), rtol=1e-6)


def linear(frame):
    return np.float32(frame / 255) ** np.float32(2.2)


@pytest.mark.parametrize("form", [linear, lambda frame: np.float32(frame / 255)])
@pytest.mark.parametrize("gain", [0.003, 0.1, 7])
def test_floats_give_one_key_at_any_exposure(form, gain):
    shot, plate = form(shoot(backdrop(GREEN))[0]), form(noisy(backdrop(GREEN), 1))
    for options in (
        lambda _: {},
        lambda _: {"screen": "green"},
        lambda gain: {"screen": find_screen(plate * gain)},
        lambda gain: {"screen": find_screen(plate * gain).color},
        lambda gain: {"plate": plate * gain},
    ):
        usual, other = key(shot, **options(1)), key(shot * gain, **options(gain))
        assert abs(other.alpha - usual.alpha).mean() < 1e-4
        assert abs(other.foreground / gain - usual.foreground)[usual.alpha == 1].mean() < 1e-4
    assert (trimap_from_screen(shot * gain) != trimap_from_screen(shot)).mean() < 1e-4
    assert_allclose(np.divide(find_screen(shot * gain).color, gain), find_screen(shot).color, 1e-4)


def test_a_dark_shot_keeps_its_subject(fast_device):
    frame, alpha = shoot(backdrop(GREEN))
    assert key(linear(frame) / 50, device=fast_device).alpha[alpha == 1].mean() > 0.98


def test_bytes_in_floats_are_keyed_as_bytes():
    frame = shoot(backdrop(OLIVE))[0] // 2
    for form in np.float32(frame), frame / 255, np.float32(frame / 2550):
        assert abs(key(form).alpha - key(frame).alpha).mean() < 1e-5


@pytest.mark.parametrize("gain", [0.05, 1, 6])
@pytest.mark.parametrize(("name", "gray"), [("white", 0.93), ("black", 0.03), ("gray", 0.5)])
def test_a_neutral_screen_is_found_at_any_exposure(name, gray, gain):
    alpha = ndimage.gaussian_filter(SHIRT * 1.0, 1)[..., None]
    shot = alpha * (0.3, 0.15, 0.1) + (1 - alpha) * gray
    shot += np.random.default_rng(0).normal(0, 0.002, shot.shape)
    assert abs(key(shot * gain, name).alpha - alpha[..., 0]).mean() < 0.002


def with_a_dark_fold():
    frame, _ = shoot(backdrop((0.2, 0.82, 0.06)))
    is_rim = BODY & (np.hypot(Y - 190, X - 290) > 66)  # It shows that the green is spill.
    frame[SHIRT | is_rim] = 1, 30, 4
    return frame


def test_despill_stops_at_black(device):
    matte = key(with_a_dark_fold()[150:250:2, 190:330:2], device=device)
    assert matte.alpha[25, 50] == 1
    assert matte.foreground[25, 50, 1] < 15 / 255
    assert matte.foreground.min() == 0
    assert matte.foreground.max() <= 1


@pytest.mark.parametrize("form", [lambda plate: plate, lambda plate: plate / 255])
def test_a_plate_removes_what_is_not_the_screen(fast_device, form):
    behind = backdrop(GREEN)
    behind[:, 380:], behind[230:250, 100:120] = (0.5, 0.5, 0.55), 0.05
    frame, alpha = shoot(behind)
    assert key(frame).alpha[50:, 390:].mean() > 0.95
    found = key(frame, plate=form(noisy(behind, 1)), device=fast_device).alpha
    assert found[alpha == 0].mean() < 0.003
    assert abs(found - alpha).mean() < 0.008


def test_garbage_and_masked_pixels_are_clear_and_influence_nothing(fast_device):
    frame, alpha = shoot(backdrop(GREEN))
    garbage, results = X < 50, []
    for junk in (0, (200, 30, 250)):
        frame[garbage] = junk
        results.append(key(frame, garbage=garbage, device=fast_device).alpha)
    results.append(key(np.ma.array(frame, mask=np.dstack([garbage] * 3)), device=fast_device).alpha)
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
    assert abs(results[0] - alpha * ~garbage).mean() < 0.008
    assert_allclose(key(frame, garbage=np.full(X.shape, 0.25)).alpha[190, 290], 0.75)


@pytest.mark.parametrize("given", ["blue", "#2050c0", (0, 0.2, 1), (30, 80, 200)])
def test_a_given_color_chooses_between_two_screens(given):
    frame = noisy(np.where((X < 140)[..., None], BLUE, GREEN))
    assert key(frame).alpha[:, 150:].max() == 0
    alpha = key(frame, given).alpha
    assert alpha[:, :130].max() == 0
    assert alpha[:, 150:].min() > 0.99


@pytest.mark.parametrize(("name", "gray"), [("white", 0.93), ("black", 0.03), ("gray", 0.5)])
def test_a_neutral_screen_must_be_named(name, gray):
    alpha = ndimage.gaussian_filter(BODY * 1.0, 1)[..., None]
    frame = noisy(alpha * (0.3, 0.15, 0.1) + (1 - alpha) * gray)
    with pytest.raises(ValueError, match=r"found no .* screen"):
        key(frame)
    assert abs(key(frame, name).alpha - alpha[..., 0]).mean() < 0.006


def test_one_model_keeps_a_clip_steady():
    frames = [shoot(backdrop(OLIVE), seed, 0.01)[0] for seed in range(4)]
    screen = pickle.loads(pickle.dumps(find_screen(frames[0])))
    assert_allclose(np.divide(screen.color, screen.color[1]), np.divide(OLIVE, OLIVE[1]), atol=0.02)
    flicker = np.std([key(frame, screen).alpha for frame in frames], axis=0)
    alpha = shoot(backdrop(OLIVE))[1]
    assert flicker[(alpha == 0) | (alpha == 1)].mean() < 0.001
    assert flicker[VEIL].mean() < 0.03
    assert key(noisy(np.full((40, 50, 3), SKIN)), screen).alpha.min() == 1
    assert abs(key(frames[1] * np.uint16(257), screen).alpha - alpha).mean() < 0.01


def test_a_keyers_light_is_the_one_that_key_fits(device):
    frame, _, _ = before_a_screen(GREEN, 50)
    ours, alone = Keyer()(frame, device=device), key(frame, device=device)
    assert_allclose(ours.alpha, alone.alpha, atol=1e-5)
    assert_allclose(ours.foreground, alone.foreground, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (5, 7), (200, 300)])
def test_a_bare_screen_is_clear(fast_device, shape):
    matte = key(np.full((*shape, 3), GREEN), channel_axis=-1, device=fast_device)
    assert not matte.alpha.any()
    assert np.isfinite(matte.foreground).all()


def test_a_veil_alone_is_kept():
    frame = backdrop(BLUE)
    frame[VEIL] += 0.4 * (0.9 - frame[VEIL])
    assert_allclose(key(noisy(frame)).alpha[VEIL].mean(), 0.4, atol=0.06)


def test_tensors_keep_their_type_and_layout(torch):
    frame, _ = shoot(backdrop(GREEN))
    matte = key(torch.from_numpy(frame).permute(2, 0, 1))
    assert_array_equal(matte.foreground.permute(1, 2, 0).numpy(), key(frame).foreground)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"screen": "blue"}, "found no blue screen"),
        ({"screen": "no such colour"}, "screen must"),
        ({"screen": (0, 1)}, "screen must"),
        ({"screen": (0, np.nan, 0)}, "screen must"),
        ({"despill": 2}, "despill must"),
        ({"width": -1}, "width must"),
        ({"plate": np.zeros((20, 21, 3))}, "plate has shape"),
        ({"plate": np.zeros((20, 20))}, "plate must be an RGB"),
        ({"garbage": np.zeros((20, 21))}, "garbage has shape"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        key(before_a_screen(GREEN, 20)[0], **options)


@pytest.mark.parametrize("name", ["coffee", "chelsea"])
def test_a_photograph_with_no_screen_is_refused(name):
    with pytest.raises(ValueError, match=r"found no .* screen"):
        key(photos.photo(name))


@pytest.mark.parametrize("color", [GREEN, (0, 0.69, 0.45), BLUE, OLIVE])
def test_a_trimap_from_a_screen_is_safe_and_keeps_thin_things(fast_device, color):
    frame, alpha = shoot(backdrop(color))
    trimap = trimap_from_screen(frame, 6, device=fast_device)
    assert alpha[trimap == 0].max() < 0.02
    assert alpha[trimap == 255].min() > 0.9
    assert (trimap == 128).mean() < 0.35
    assert gpuseg.bayesian_matting(frame, trimap).alpha[STAND].mean() > 0.85


@pytest.mark.parametrize("color", [(0.2, 0.8, 0.3), (0, 0.69, 0.45), (0.1, 0.3, 0.9)])
def test_a_wide_soft_edge_of_an_opposite_hue(fast_device, color):
    image, alpha, front = before_a_screen(color, 300)
    trimap = trimap_from_screen(image, 6, device=fast_device)
    assert alpha[trimap == 0].max() < 0.05
    assert alpha[trimap == 255].min() > 0.95
    edge = (alpha > 0.1) & (alpha < 0.9)
    for matte in gpuseg.bayesian_matting(image, trimap), key(image, width=6, device=fast_device):
        assert abs(matte.alpha - alpha).mean() < 0.004
        assert matte.alpha[30, 160:].min() > 0.25
        assert abs(matte.foreground - front)[edge].mean() < 0.15 * abs(image - front)[edge].mean()


def rgba(path):
    return np.asarray(Image.open(path))


def test_the_command_shares_a_screen_within_a_clip_only(command):
    Path("clip").mkdir()
    for number, color in enumerate((GREEN, GREEN, BLUE)):
        frame, alpha = shoot(backdrop(color), number)
        io.write_image(f"clip/{number}.png", frame)
    with mock.patch.object(screens, "fit", wraps=screens.fit) as spy:
        command("matte clip --screen -o out")
    assert spy.call_count == 2
    assert abs(rgba("out/2.png")[..., 3] / 255 - alpha).mean() < 0.008


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257), np.uint16(40)])
@pytest.mark.parametrize(
    "more",
    [
        "-o out.png --alpha alpha.png",
        "-o out.tif",
        "-o out.jpg --background white",
        "-o out.png --background in.png",
        "-o out.png --data-range 20 200",
        "-o out.png --solver map",
    ],
)
def test_the_command_writes_any_integer_shot(command, gain, more):
    frame = with_a_dark_fold()
    frame[150:160, 280:300] = 255
    io.write_image("in.png", frame * gain)
    command(f"matte in.png --screen {more}")
    assert list(Path().glob("out.*"))


def test_the_command_keys_a_dark_clip_at_its_own_brightness(command):
    Path("clip").mkdir()
    frame, _ = shoot(backdrop(GREEN))
    shots = [linear(frame) * gain for gain in (0.1, 0.01)]
    for number, shot in enumerate(shots):
        np.save(f"clip/{number}.npy", shot)
    command("matte clip --screen -o out")
    for number, shot in enumerate(shots):
        out = tifffile.imread(f"out/{number}.tif")
        assert abs(out[..., 3] - key(linear(frame)).alpha).mean() < 1e-4
        assert_array_equal(out[SHIRT, :3], shot[SHIRT])


def test_the_command_takes_keyings_options(command):
    behind = backdrop(GREEN)
    behind[:, 380:] = 0.5
    frame, alpha = shoot(behind)
    frame[SHIRT] = 130, 150, 128
    for name, picture in ("in", frame), ("plate", noisy(behind, 1)), ("garbage", X < 50):
        io.write_image(f"{name}.png", picture)
    options = "--screen-color green --plate plate.png --garbage garbage.png --despill 0"
    command(f"matte in.png --screen {options} -o out.png")
    out = rgba("out.png")
    assert abs(out[..., 3] / 255 - alpha * (X >= 50)).mean() < 0.008
    assert_array_equal(out[150:230, 250:330, :3], frame[150:230, 250:330])
    command("matte in.png --screen -o out.png")
    assert rgba("out.png")[200, 290, 1] < 135
    command("matte in.png --screen --solver map -o out.png")
    assert rgba("out.png")[200, 290, 1] == 150
    with pytest.raises(SystemExit, match="apply only with --screen"):
        command("matte in.png --mask garbage.png --despill 1 -o out.png")


def test_the_command_enlarges_a_networks_mask(command):
    frame, alpha, _ = before_a_screen(GREEN, 200)
    io.write_image("in.png", frame[:, :180])
    Image.fromarray(np.uint8(255 * alpha[:, :180])).resize((32, 32), Image.BOX).save("mask.png")
    command("matte in.png --mask mask.png -o out.png")
    assert abs(rgba("out.png")[..., 3] / 255 - alpha[:, :180]).mean() < 0.01
    io.write_image("mask.png", alpha[:60, :180])
    with pytest.raises(SystemExit):
        command("matte in.png --mask mask.png -o out.png")
