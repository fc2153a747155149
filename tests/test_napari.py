"""The plug-in, in napari's own model and layers and in real Qt widgets, with no screen."""

import shutil
import sys
import threading
import time
from typing import Annotated, Literal

import numpy as np
import pytest
import skimage.data
import skimage.measure
from numpy.testing import assert_allclose, assert_array_equal

import gpuseg
from gpuseg.algorithms import registry
from gpuseg.backend import InputArray
from gpuseg.backend.progress import report
from gpuseg.parameters.declaration import Bounds, OnlyFor
from tests.support import processes

COINS = skimage.data.coins()
PHOTO = np.ascontiguousarray(skimage.data.coffee()[::4, ::4])
EACH, ON_VIEW = "one at a time", "only the slice on view"

pytestmark = pytest.mark.filterwarnings("ignore:`json_encoders` is deprecated")  # In napari.


@pytest.fixture(scope="module")
def app():
    pytest.importorskip("napari", reason="napari is not installed: install the 'napari' extra")
    from qtpy.QtWidgets import QApplication

    return QApplication.instance() or QApplication(["test", "-platform", "offscreen"])


class User:
    """A viewer with the panel, and what a person does with it."""

    def __init__(self, app):
        from napari.components import ViewerModel

        from gpuseg.napari.panel import Panel

        self.app, self.viewer = app, ViewerModel()
        self.panel = Panel(self.viewer)
        self.layers = self.viewer.layers

    def wait(self, until=None):
        """Return the message, once the panel is idle."""
        self.app.processEvents()
        deadline = time.monotonic() + 300
        while not until() if until else self.panel.runner.is_busy:
            assert time.monotonic() < deadline
            time.sleep(0.005)
            self.app.processEvents()
        return self.panel.runner.message.text()

    def fill(self, rows, **values):
        for name, value in values.items():
            field = rows[name]
            if hasattr(field, "choices"):
                field.native.setCurrentText(value)
                assert field.current_choice == value
            else:
                field.value = value

    def choose(self, method, /, **values):
        assert self.panel.segment.method.findText(method) >= 0
        self.panel.segment.method.setCurrentText(method)
        self.fill(self.panel.segment.form.rows, **values)

    def run(self, method, /, **values):
        self.choose(method, **values)
        return self.press(self.panel.segment.run)

    def press(self, button):
        button.click()
        return self.wait()

    def truth(self, **values):
        from gpuseg.napari.learning import Lesson

        self.fill(self.panel.learn.rows, **values)
        lesson = Lesson(source := self.panel.chooser.source(), **self.panel.learn.rows.asdict())
        return np.squeeze([lesson.truth(frame) for frame in source.frames()])


@pytest.fixture
def user(app, monkeypatch):
    escaped = []  # From Qt's slots, where an exception would abort the process.
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: escaped.append(error))
    yield User(app)
    assert escaped == []


def with_method(app, monkeypatch, function):
    monkeypatch.setattr(registry, "folders", lambda: ["new"])
    monkeypatch.setattr(registry, "method_in", lambda folder: function)
    user = User(app)
    user.viewer.add_image(COINS, name="coins")
    return user


@pytest.mark.parametrize(
    ("method", "typed", "given"),
    [
        ("felzenszwalb", {"scale": "80.5", "color_space": "lab"}, {"scale": 80.5}),
        ("density_peaks", {"n_clusters": "7"}, {"n_clusters": 7}),
        ("normalized_cut", {}, {}),
        ("slic", {"convert2lab": "False"}, {"convert2lab": False}),
        ("fuzzy_cmeans", {"n_clusters": "3", "method": "fcm"}, {"n_clusters": 3}),
        ("objects", {}, {}),
        ("watershed", {}, {}),
    ],
)
def test_a_form_gives_what_its_function_does(user, method, typed, given):
    user.viewer.add_image(PHOTO, name="photo")
    message = user.run(method.replace("_", " "), **typed)
    expected = getattr(gpuseg, method)(PHOTO, **typed | given)
    expected = getattr(expected, "labels", expected)
    assert message.startswith(f"{expected.max()} region")
    assert_array_equal(user.layers[f"photo {method}"].data, expected)


def test_a_new_method_gets_a_form(app, monkeypatch):
    def threshold(
        image,
        level: Annotated[int, Bounds(0, 255)],
        side: Literal["above", "below"] = "above",
        margin: Annotated[float, OnlyFor(side="above")] = 0,
        features: InputArray | None = None,
    ):
        """Threshold.

        Parameters
        ----------
        level : int
            Where to part.
        """
        return np.int32(image > level + margin if side == "above" else image < level - margin)

    user = with_method(app, monkeypatch, threshold)
    rows = user.panel.segment.form.rows
    assert [each.name for each in rows] == ["level", "side", "margin"]
    assert "Where to part." in rows.level.tooltip
    assert user.run("threshold") == "threshold needs its level"
    assert user.run("threshold", level="300") == "level must be at most 255, not 300"
    assert "'ten'" in user.run("threshold", level="ten")
    assert len(user.layers) == 1
    user.run("threshold", level="100", margin="20")
    assert_array_equal(user.layers[-1].data, COINS > 120)
    user.run("threshold", side="below")
    assert not rows.margin.enabled
    assert_array_equal(user.layers[-1].data, COINS < 100)


def test_a_result_lies_on_its_source_and_has_its_measurements(user):
    place = {"scale": (0.5, 0.5), "translate": (7, -3), "rotate": 30, "units": "um"}
    image = user.viewer.add_image(COINS, **place)
    assert user.run("objects") == "24 regions."
    layer = user.layers[-1]
    assert_allclose(layer.data_to_world((10, 200)), image.data_to_world((10, 200)))
    assert layer.units == image.units
    known = skimage.measure.regionprops(layer.data, COINS, spacing=(0.5, 0.5))
    assert_allclose(layer.features["area_um2"], [each.area for each in known])
    assert_allclose(layer.features["mean"], [each.intensity_mean for each in known])
    hovered = layer.get_status(layer.data_to_world(np.multiply(known[4].centroid, 2)), world=True)
    assert f"area: {known[4].num_pixels}," in str(hovered)


def test_a_new_result_replaces_the_last_but_never_a_corrected_one(user):
    user.viewer.add_image(PHOTO)
    user.run("slic")
    user.run("slic", n_segments="20")
    assert len(user.layers) == 2
    (corrected := user.layers[1]).paint((30, 30), 999)
    user.run("slic")
    assert len(user.layers) == 3
    assert corrected.data[30, 30] == 999
    user.layers[2].name = "the best so far"
    user.run("slic")
    assert len(user.layers) == 4

    user.layers.selection.active = corrected
    user.press(user.panel.segment.measure)
    labels, areas = np.unique(corrected.data, return_counts=True)
    assert_array_equal(corrected.features[["index", "area"]].T, [labels, areas])


def test_the_slider_cuts_without_solving(user, monkeypatch):
    tree = gpuseg.spectral.hierarchy(PHOTO)
    user.viewer.add_image(PHOTO)
    user.press((tab := user.panel.cut).run)
    assert_array_equal(user.layers[-1].data, tree.cut())
    monkeypatch.setattr("gpuseg.hierarchy.pipeline.run", None)
    for place in range(12):  # A drag, which is quicker than the cuts.
        tab.slider.setValue(place)
    assert user.wait() == "12 regions."
    assert_array_equal(user.layers[-1].data, tree.cut(12))
    tab.slider.setValue(tab.slider.maximum())
    user.wait()
    assert len(user.layers[-1].features) == tree.most_segments
    assert len(user.layers) == 2


def test_strokes_drive_watershed(user):
    user.viewer.add_image(COINS, name="coins")
    strokes = user.viewer.add_labels(np.zeros(COINS.shape, np.uint8), name="strokes")
    assert user.run("watershed", markers="strokes") == "nothing is painted on coins yet"
    strokes.name = "seeds"
    for at, label in ((5, 5), 9), ((55, 45), 4), ((52, 155), 6):
        strokes.paint(at, label)
        user.wait()
    assert_array_equal(user.layers["coins watershed"].data, gpuseg.watershed(COINS, strokes.data))
    assert user.layers.selection.active is strokes is user.layers[-1]
    user.panel.segment.is_live.setChecked(False)
    strokes.paint((200, 200), 7)
    assert user.wait() == "3 regions."


def test_strokes_drive_matting(user):
    alpha = np.clip((22 - np.hypot(*np.ogrid[-32:32, -48:48])) / 4, 0, 1)
    user.viewer.add_image(np.dstack([alpha, 0.8 * (1 - alpha), 0.2 + 0 * alpha]), name="disc")
    strokes = user.viewer.add_labels(np.zeros(alpha.shape, int), name="strokes")
    user.choose("bayesian matting", trimap="strokes")
    strokes.paint((32, 48), 1)
    assert user.wait() == "paint the subject with label 1, and the background with 2"
    strokes.paint((8, 8), 2)
    user.wait()
    assert abs(user.layers["disc alpha"].data - alpha).mean() < 0.02
    assert_allclose(user.layers["disc cut-out"].data[32, 48], [1, 0, 0.2, 1], atol=0.01)
    assert (user.layers["disc bayesian_matting"].data != (alpha > 0.5)).mean() < 0.02


def test_only_what_the_user_vouches_for_is_backdrop(user):
    user.viewer.add_image(np.zeros((5, 6, 8)), axis_labels=["t", "y", "x"])
    painted = np.zeros((5, 6, 7), int)  # It stops short of the last column.
    painted[1, :, 1:4] = 5, 6, 9
    user.viewer.add_labels(painted, name="mine")
    user.viewer.add_labels(np.tile([1, 1, 1, 0, 0, 1, 0, 0], (6, 1)), name="done")
    for choices, row in [
        ({"painted_layer": "mine"}, [-1, 5, 6, 9, -1, -1, -1, -1]),
        ({"backdrop_label": "9"}, [-1, 5, 6, 0, -1, -1, -1, -1]),
        ({"finished_area": "done"}, [0, 5, 6, -1, -1, 0, -1, -1]),
        ({"finished_area": "everywhere"}, [0, 5, 6, 0, 0, 0, 0, -1]),
    ]:
        truths = user.truth(**choices)
        assert truths[1].tolist() == [row] * 6
        assert (truths[[0, 2, 3, 4]] == -1).all()
    user.fill(user.panel.learn.rows, backdrop_label="0")
    assert "choose a finished area" in user.press(user.panel.learn.run)


def test_of_a_result_only_the_corrected_regions_and_their_neighbours_count(app, monkeypatch):
    def stripes(image):
        return np.tile(np.repeat(np.int32([1, 2, 3, 4, 5, 0, 6, 0]), 48), (len(image), 1))

    user = with_method(app, monkeypatch, stripes)
    user.run("stripes")
    assert (user.truth(painted_layer="coins stripes") == -1).all()
    assert "no boundary" in user.press(user.panel.learn.run)
    user.layers[-1].fill((0, 100), 2)
    user.layers[-1].fill((0, 300), 0)
    assert user.truth()[0, ::48].tolist() == [1, 2, 2, 4, -1, -1, 0, -1]
    user.layers[-1].data[:, 2:48] = 7
    assert user.truth()[0, :4].tolist() == [-1, -1, 7, 7]


def test_learning_applies_a_merger_and_saves_it_for_the_command(user, command, monkeypatch):
    picture = COINS[:160]
    truth = gpuseg.objects(picture)
    user.viewer.add_image(picture, name="coins")
    is_done = np.broadcast_to(np.arange(384) < 240, truth.shape)
    user.viewer.add_labels(truth * is_done, name="mine")
    user.viewer.add_labels(np.uint8(is_done), name="done")
    user.fill((tab := user.panel.learn).rows, painted_layer="mine", finished_area="done")
    assert "Applied with objects" in user.press(tab.run)
    learned = user.layers["coins learned"].data
    assert gpuseg.metrics.object_scores(learned[:, 240:], truth[:, 240:]).f1 > 0.8

    for dialog in "getSaveFileName", "getOpenFileName":
        monkeypatch.setattr(f"qtpy.QtWidgets.QFileDialog.{dialog}", lambda *_: ("mine.npz", ""))
    np.savez("mine.npz", truth)
    assert user.press(tab.open) == "mine.npz is damaged, or is not a gpuseg merger"
    user.press(tab.save)
    gpuseg.io.write_image("coins.png", picture)
    command("objects coins.png --merger mine.npz -o labels.tif")
    assert_array_equal(gpuseg.io.read_image("labels.tif"), learned)
    user.press(tab.open)
    expected = gpuseg.density_peaks(picture, merger=gpuseg.Merger.load("mine.npz"))
    for name in "learned", "mine.npz":
        user.run("density peaks", merger=name)
        assert_array_equal(user.layers[-1].data, expected)


def test_work_is_on_another_thread_and_can_be_cancelled(app, monkeypatch):
    threads = []

    def endless(image):
        threads.append(threading.current_thread())
        for _ in range(20_000):
            report("pondering", 3, 10)
            time.sleep(0.001)
        threads.append("finished")

    user = with_method(app, monkeypatch, endless)
    user.panel.segment.run.click()
    runner = user.panel.runner
    assert user.wait(lambda: runner.bar.value() == 3) == "Working: pondering..."
    assert not user.panel.learn.run.isEnabled()
    assert user.press(runner.cancel) == "Cancelled."
    assert threads[1:] == []
    assert threads[0] is not threading.main_thread()
    assert len(user.layers) == 1
    assert user.panel.learn.run.isEnabled()


def test_a_volume_has_its_spacing_and_a_slice_its_place(user):
    volume = np.stack([COINS[at : at + 60, :80] for at in range(0, 18, 3)])
    image = user.viewer.add_image(volume, scale=(3, 1, 1), translate=(10, 0, 0))
    user.run("felzenszwalb")
    expected = gpuseg.felzenszwalb(volume, spacing=(3, 1, 1), channel_axis=None)
    assert_array_equal(user.layers[-1].data, expected)
    user.choose("density peaks")
    for tab in user.panel.segment, user.panel.cut, user.panel.learn:
        assert "takes pictures, not volumes: set an axis" in user.press(tab.run)
    user.fill(user.panel.chooser, axis_0=ON_VIEW)
    user.viewer.dims.set_point(0, 22)
    user.run("felzenszwalb")
    assert_array_equal(user.layers[-1].data, [gpuseg.felzenszwalb(volume[4])])
    assert_allclose(user.layers[-1].data_to_world((0, 1, 2)), image.data_to_world((4, 1, 2)))
    user.fill(user.panel.chooser, axis_1=EACH)
    assert "two or three axes must be space" in user.run("felzenszwalb")


@pytest.mark.parametrize(
    ("shape", "names", "roles"),
    [
        ((9, 20, 20), None, "sss"),
        ((3, 20, 20), None, "css"),
        ((20, 20, 2), None, "ssc"),
        ((1, 20, 20), None, "oss"),
        ((9, 40, 40, 3), None, "oss"),
        ((9, 2, 9, 20, 20), None, "ocsss"),
        ((3, 20, 20), "Zyx", "sss"),
        ((3, 9, 20, 20), "tcyx", "ocss"),
    ],
)
def test_the_axes_that_are_offered(user, shape, names, roles):
    user.viewer.add_image(np.zeros(shape), axis_labels=names and list(names))
    assert "".join(role[0] for role in user.panel.chooser.source().roles) == roles


def test_a_series_with_channels_goes_frame_by_frame(user):
    frames = PHOTO, PHOTO[::-1]
    user.viewer.add_image(np.moveaxis(frames, -1, 1), axis_labels=["t", "c", "y", "x"])
    user.run("felzenszwalb")
    layer = user.layers[-1]
    first, second = map(gpuseg.felzenszwalb, frames)
    assert_array_equal(layer.data[:, 0], [first, second + first.max()])
    assert layer.features["frame"].tolist() == [0] * first.max() + [1] * second.max()
    for channel in range(3):
        user.viewer.dims.set_point((0, 1), (1, channel))
        assert layer.get_value((1, channel, 50, 70), world=True) == layer.data[1, 0, 50, 70]

    strokes = np.zeros((2, 3, *PHOTO.shape[:2]), int)
    strokes[1, 0, 5, 5], strokes[1, 2, 50, 70] = 3, 8
    user.viewer.add_labels(strokes, name="strokes")
    user.run("watershed", markers="strokes")
    expected = gpuseg.watershed(frames[1], strokes[1].max(axis=0))
    assert_array_equal(user.layers[-2].data[:, 0], [0 * expected, expected])


def test_a_level_of_a_lazy_pyramid_takes_strokes_from_the_full_size(user, da):
    levels = [da.from_array(COINS[:300:step, ::step], 64) for step in (1, 3)]
    image = user.viewer.add_image(levels, name="coins", scale=(2, 2), translate=(5, 9))
    user.fill(user.panel.chooser, level="100 x 128")
    strokes = user.viewer.add_labels(np.zeros((300, 384), int), scale=(2, 2), translate=(5, 9))
    strokes.paint((5, 5), 1)
    strokes.paint((55, 45), 2)
    user.run("watershed", markers=strokes.name)
    layer = user.layers["coins watershed"]
    assert_array_equal(layer.data, gpuseg.watershed(COINS[:300:3, ::3], strokes.data[1::3, 1::3]))
    assert_allclose(layer.data_to_world((10, 20)), image.data_to_world((31, 61)))
    strokes.rotate = 20
    assert "is rotated against coins" in user.run("watershed")


def test_a_large_lazy_layer_stays_in_chunks(user, da, monkeypatch):
    for module in "sources", "results":
        monkeypatch.setattr(f"gpuseg.napari.{module}.IN_MEMORY", 1000)
    user.viewer.add_image(da.from_array(PHOTO, (64, 64, 3)))
    source = user.panel.chooser.source()
    assert isinstance(source.read(next(source.frames())), da.Array)
    user.run("felzenszwalb")
    assert_array_equal(user.layers[-1].data, expected := gpuseg.felzenszwalb(PHOTO))
    assert_array_equal(user.layers[-1].features["area"], np.bincount(expected.ravel())[1:])
    assert "would load" in user.press(user.panel.cut.run)


def test_transparency_and_nan_are_left_out(user):
    is_known = PHOTO[..., 0] > 60
    user.viewer.add_image(np.dstack([PHOTO, np.uint8(255) * is_known]), name="rgba")
    user.viewer.add_image(np.where(is_known, PHOTO[..., 1], np.nan), name="nan")
    for name in "rgba", "nan":
        user.fill(user.panel.chooser, image=name)
        user.run("felzenszwalb")
        assert_array_equal(user.layers[f"{name} felzenszwalb"].data > 0, is_known)
    user.layers.clear()
    assert user.run("felzenszwalb") == "open an image first"


IN_A_WINDOW = """
import napari, skimage.data
from qtpy.QtTest import QTest

viewer = napari.Viewer()
viewer.add_image(skimage.data.coins())
before = viewer.screenshot()
dock, panel = viewer.window.add_plugin_dock_widget("gpuseg")
panel.segment.method.setCurrentText("objects")
panel.segment.run.click()
while panel.runner.is_busy:
    QTest.qWait(20)
assert viewer.layers[-1].data.max() == 24, panel.runner.message.text()
red, green, *_ = viewer.screenshot().transpose(2, 0, 1)
assert (red != green).mean() > 0.05 > (before[..., 0] != before[..., 1]).mean()
panel.segment.run.click()
viewer.window.remove_dock_widget(dock)
while panel.runner.is_busy:
    QTest.qWait(20)
assert panel.runner.message.text() == "Cancelled."
viewer.close()
"""


def test_napari_finds_the_plugin_and_draws_its_result(app, tmp_path, monkeypatch):
    if not shutil.which("xvfb-run"):
        pytest.skip("napari's canvas needs a virtual screen: install Xvfb")
    for name in "XDG_CONFIG_HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path))
    done = processes.run(["xvfb-run", "-a", sys.executable, "-c", IN_A_WINDOW], tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
