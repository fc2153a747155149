"""A key's controls, its plate, and clips. The shots are made up, so their true alpha is known."""

import pickle
from itertools import islice
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from datasets import folders, photos
from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.keying import screens
from gpuseg.matting import Keyer, find_screen, key

GREEN, BLUE, SKIN = (0.15, 0.7, 0.2), (0.1, 0.3, 0.8), (0.8, 0.5, 0.42)
SHAPE = 150, 210
Y, X = np.indices(SHAPE)


@pytest.fixture(autouse=True)
def _three_levels_in_small_frames(monkeypatch):
    monkeypatch.setattr(algorithm, "TOP_PIXELS", 700)


def subject(x=0.0):
    """Return the alpha of a body with hairs, and of a pane of glass, moved `x` to the right."""
    alpha = np.clip(35 - np.hypot(Y - 100, X - 110 - x), 0, 2) / 2
    for slope in (-0.5, -0.1, 0.3):
        hair = 0.7 * np.exp(-((X - 110 - x + slope * (Y - 100)) ** 2)) * (Y > 30) * (Y < 100)
        alpha = np.maximum(alpha, hair)
    return np.maximum(alpha, 0.4 * np.clip(15 - np.maximum(abs(Y - 60), abs(X - 40 - x)), 0, 1))


def lit(color=GREEN):
    return (0.75 + 0.3 * np.exp(-((Y - 30) ** 2 + (X - 150) ** 2) / 70**2))[..., None] * color


def shoot(alpha, behind=None, seed=0, front=SKIN, noise=0.005):
    behind = lit() if behind is None else behind
    front = np.where(np.isclose(alpha, 0.4)[..., None], 0.85, front)
    shot = behind + alpha[..., None] * (front - behind)
    shot += np.random.default_rng(seed).normal(0, noise, shot.shape)
    return np.uint8(shot.clip(0, 1) * 255 + 0.5)


def error(matte, alpha):
    return abs(matte.alpha - alpha).mean()


class TestControls:
    shot = shoot(subject())

    def test_the_points_stretch_alpha(self):
        expected = np.interp(key(self.shot).alpha, (0.2, 0.7), (0, 1))
        assert_allclose(key(self.shot, black=0.2, white=0.7).alpha, expected, atol=1e-6)

    def test_a_choke_is_an_erosion(self):
        cross = ndimage.grey_erosion(
            key(self.shot).alpha, footprint=np.eye(3)[1] + np.eye(3)[:, [1]]
        )
        square = ndimage.grey_erosion(cross, 3)
        for choke, expected in (1, cross), (2, square), (1.25, 0.75 * cross + 0.25 * square):
            assert_allclose(key(self.shot, choke=choke).alpha, expected, atol=1e-6)

    def test_tolerance_removes_a_stain_and_leaves_the_subject(self):
        behind, stain = lit(), np.s_[20:45, 170:195]
        behind[stain] += 0.3 * (0.7 - behind[stain])
        shot, body = shoot(subject(), behind), subject() == 1
        strict, tolerant = key(shot).alpha, key(shot, tolerance=0.18).alpha
        assert strict[stain].mean() > 0.1
        assert tolerant[stain].max() == 0
        assert_array_equal(tolerant[body], strict[body])

    def test_what_is_kept_has_its_own_colour_unless_it_is_garbage(self):
        shot, logo = self.shot.copy(), np.hypot(Y - 105, X - 110) < 12
        shot[logo] = shot[5, 110]
        assert key(shot).alpha[105, 110] < 0.1
        matte = key(shot, keep=logo, garbage=Y > 110, choke=2)
        assert_array_equal(matte.alpha[logo], Y[logo] <= 110)
        assert_allclose(matte.foreground[logo & (Y <= 110)], shot[logo & (Y <= 110)] / 255, 1e-6)
        assert not key(np.ma.array(shot, mask=np.dstack([logo] * 3)), keep=logo).alpha[logo].any()
        assert_allclose(key(shot, keep=logo * 0.5).alpha[105, 110], 0.5, atol=0.05)

    def test_a_keyer_applies_them_to_every_frame_but_does_not_pile_them_up(self):
        controls = {"tolerance": 0.05, "black": 0.1, "white": 0.9, "choke": 1, "despill": 0.5}
        keyer, expected = Keyer(**controls), key(self.shot, keep=X < 9, **controls)
        for _ in range(3):
            assert error(keyer(self.shot, keep=X < 9), expected.alpha) < 2e-4

    @pytest.mark.parametrize(
        "bad", [{"black": 0.6, "white": 0.6}, {"choke": -1}, {"tolerance": 2}, {"white": np.nan}]
    )
    def test_bad_ones_are_named(self, bad):
        for call in (lambda: key(self.shot, **bad)), (lambda: Keyer(**bad)):
            with pytest.raises(ValueError, match=next(iter(bad))):
                call()


class TestPlates:
    @staticmethod
    def far_from(alpha):
        return ndimage.maximum_filter(alpha, 13) < 0.01

    @staticmethod
    def view(turn=0.0, shift=(0, 0)):
        """Return a green screen in a room."""
        room = ndimage.gaussian_filter(photos.photo("astronaut")[:190, :250] / 255, (1, 1, 0))
        room[40:, 50:190] = 0.8 * np.array(GREEN) + 0.05 * room[40:, 50:190]
        y, x = Y + 20 + shift[0] + turn * (X - 105), X + 20 + shift[1] - turn * (Y - 75)
        return np.dstack(
            [ndimage.map_coordinates(band, (y, x)) for band in room.transpose(2, 0, 1)]
        )

    @pytest.mark.parametrize(
        ("turn", "shift", "gain"),
        [
            (0, (0, 0), 1),
            (0, (0, 0), (1.2, 1.15, 1.1)),
            (0, (3, -4.5), 1),
            (0.012, (-2.3, 3), 0.85),
        ],
    )
    def test_one_that_is_off_is_matched(self, fast_device, turn, shift, gain):
        alpha = subject()
        plate = shoot(0 * alpha, self.view(turn, shift) * gain, 1)
        found = key(shoot(alpha, self.view()), plate=plate, device=fast_device).alpha
        assert (found[self.far_from(alpha)] > 0.5).mean() < 0.005
        assert found[alpha == 1].mean() > 0.99

    def test_a_room_does_not_thicken_hair(self, fast_device):
        keyer, plate = Keyer(), shoot(0 * subject(), self.view(), 9)
        for n in range(2):  # The second frame takes the shorter solve.
            shot = shoot(subject(3 * n), self.view(), n)
            assert error(keyer(shot, plate=plate, device=fast_device), subject(3 * n)) < 0.003

    def test_a_large_grey_subject_is_not_taken_for_a_darker_wall(self):
        alpha, wall = 1.0 * ((Y > 15) & (abs(X - 105) < 85)), lit((0.8, 0.8, 0.8))
        shot, plate = shoot(alpha, wall, front=0.6 * wall), shoot(0 * alpha, wall, 1)
        assert error(key(shot, plate=plate), alpha) < 0.05  # Of 0.73, if it is removed.

    def test_a_keyer_follows_a_drifting_camera(self):
        keyer, plate = Keyer(), shoot(0 * subject(), self.view(), 9)
        for n in range(3):
            found = keyer(shoot(subject(n), self.view(0, (n, n)), n), plate=plate).alpha
            assert (found[self.far_from(subject(n))] > 0.5).mean() < 0.005


class TestClips:
    def test_the_first_frame_is_keys(self, fast_device):
        shot = shoot(subject())
        ours, alone = Keyer()(shot, device=fast_device), key(shot, device=fast_device)
        for name in "alpha", "foreground", "background":
            assert_array_equal(getattr(ours, name), getattr(alone, name))

    @pytest.mark.parametrize("speed", [0.1, 1, 6])
    def test_a_moving_subject_is_as_good_as_keys_and_leaves_no_ghost(self, speed):
        keyer, errors = Keyer(), []
        for n in range(10):
            alpha = subject(speed * n)
            ours, alone = keyer(shot := shoot(alpha, seed=n)), key(shot)
            errors.append([error(ours, alpha), error(alone, alpha)])
            assert ours.alpha[ndimage.maximum_filter(alpha, 5) < 0.01].max() < 0.1
        ours, alone = np.mean(errors[1:], axis=0)
        most = 1.2 if speed >= 1 else 1.7  # A creep shows only once it passes the noise.
        assert ours < most * alone

    def test_a_still_shot_is_steady(self):
        shots = [shoot(subject(), seed=n, noise=0.015) for n in range(26)]
        ours, alone = (
            abs(np.diff([call(shot).alpha for shot in some], axis=0))
            for call, some in ((Keyer(), shots), (key, shots[:4]))
        )
        assert ours.mean() < 0.15 * alone.mean()
        assert (ours[:, ndimage.maximum_filter(subject(), 5) < 0.01] > 0.03).sum() <= 25

    def test_smoke_that_gathers_slowly_is_followed(self):
        keyer, cloud = Keyer(), np.exp(-((Y - 40) ** 2 + (X - 175) ** 2) / 15**2)
        for n in range(23):
            matte = keyer(
                shot := shoot(subject(), lit() + 0.015 * n * cloud[..., None] * (0.85 - lit()), n)
            )
        assert_allclose(*(m.alpha[35:45, 170:180].mean() for m in (matte, key(shot))), atol=0.1)
        assert matte.alpha[35:45, 170:180].mean() > 0.15

    @pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
    def test_light_that_fades_and_changes_its_hue_is_followed(self, dtype):
        keyer, gain = Keyer(), {np.uint8: 1, np.uint16: 257, np.float32: 1 / 255}[dtype]
        for n in range(16):
            behind = lit(np.add(GREEN, (0, -0.02 * n, 0.006 * n)))
            matte = keyer(shoot(subject(), behind, n).astype(dtype) * dtype(gain))
            assert error(matte, subject()) < 0.008

    @pytest.mark.parametrize(
        ("behind", "fits"),
        [(lit(), 0), (lit()[:, ::-1], 1), (lit() * np.where(Y > 120, 0.7, 1)[..., None], 1)],
        ids=["steady", "panned", "shadowed"],
    )
    def test_the_light_is_fitted_again_only_if_it_changed(self, behind, fits):
        keyer = Keyer()
        keyer(shoot(subject()))
        with mock.patch.object(screens, "fit", wraps=screens.fit) as spy:
            assert error(keyer(shoot(subject(), behind, 1)), subject()) < 0.008
        assert spy.call_count == fits

    @pytest.mark.parametrize(
        "other",
        [
            shoot(subject(), lit(BLUE), front=GREEN),
            shoot(subject(), lit((0.3, 0.55, 0.3)), noise=0.02),
            shoot(subject(20)[::-1, ::-1]),
            shoot(subject())[:, :-1],
            shoot(subject(1)) / 300,
        ],
        ids=["screen", "shade", "subject", "size", "dtype"],
    )
    def test_nothing_crosses_a_cut(self, other):
        keyer = Keyer()
        for n in range(3):
            keyer(shoot(subject(n), seed=n))
        ours, alone = keyer(other), key(other)
        assert_array_equal(ours.alpha, alone.alpha)
        assert_array_equal(ours.foreground, alone.foreground)

    def test_no_hole_stays_in_a_real_face_that_is_near_its_walls_hue(self, monkeypatch):
        monkeypatch.undo()
        path = folders.folder("unlabelled") / "yellow_wall.mp4"
        with pytest.importorskip("av").open(path) as clip:
            shots = [each.to_ndarray(format="rgb24") for each in islice(clip.decode(video=0), 18)]
        ours = [matte.alpha for matte in map(Keyer(), shots)]
        assert np.mean([key(shots[n]).alpha - ours[n] for n in (9, 13, 17)]) < 0.003

    def test_a_close_up_keeps_the_screen(self):
        keyer, close = Keyer(), shoot(np.ones(SHAPE), front=(0.5, 0.48, 0.47))
        with pytest.raises(ValueError, match="found no"):
            keyer(close)
        keyer(shoot(subject()))
        assert [keyer(close).alpha.min() for _ in range(3)] == [1, 1, 1]
        assert error(keyer(shoot(subject())), subject()) < 0.008

    def test_a_model_holds_from_the_first_frame(self):
        keyer = Keyer(find_screen(shoot(subject())))
        assert keyer(shoot(0 * subject(), lit(BLUE))).alpha.min() == 1
        assert error(keyer(shoot(subject())), subject()) < 0.008

    def test_a_bad_frame_is_refused_and_the_clip_goes_on(self):
        keyer, shot = Keyer(), shoot(subject()) / 255
        keyer(shot), keyer(shot)
        with pytest.raises(ValueError, match="NaN"):
            keyer(np.where(Y[..., None] == 7, np.nan, shot))
        assert error(keyer(shot), subject()) < 0.008

    def test_frames_and_mattes_are_the_callers_to_change(self):
        shots = [shoot(subject(n), seed=n) for n in range(3)]
        expected = list(map(Keyer(), shots))[-1]
        keyer, buffer = Keyer(), np.empty_like(shots[0])
        for shot in shots[:2]:
            buffer[:] = shot
            for layer in vars(keyer(buffer)).values():
                np.asarray(layer)[...] = 0
        assert_array_equal(keyer(shots[2]).alpha, expected.alpha)

    def test_it_pickles(self):
        keyer, shot = Keyer(choke=1), shoot(subject())
        first = keyer(shot)
        saved = pickle.dumps(keyer)
        assert len(saved) < 2000
        assert_array_equal(pickle.loads(saved)(shot).alpha, first.alpha)

    def test_on_a_gpu_motion_light_and_a_cut_need_no_wait(self, cupy, monkeypatch):
        monkeypatch.setattr(algorithm, "_CLOSED_FORM_STEPS", 10)
        keyer, part = Keyer(), np.s_[72:120, 40:104]
        for n, behind in enumerate([lit(), 0.9 * lit(), lit(BLUE)]):
            alpha = subject(2 * n)
            with mock.patch.object(screens, "draw_samples", wraps=screens.draw_samples) as looks:
                found = keyer(cupy.asarray(shoot(alpha, behind, n)[part].copy())).alpha.get()
            assert bool(looks.call_count) == (n == 0)
            assert abs(found - alpha[part]).mean() < 0.01
