"""The dock widget: an image, three tabs of things to do with it, and the job that is running."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Shapes
from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt, QTimer

import gpuseg
from gpuseg.algorithms import registry
from gpuseg.napari import learning, results
from gpuseg.napari.choosers import MERGER_FILES, Chooser, LayerChooser, SourceChooser
from gpuseg.napari.forms import Form
from gpuseg.napari.jobs import Job, Runner
from gpuseg.napari.paintings import SUBJECT

_SLIDER_STEPS = 1000
_HINTS = {
    "markers": "Paint a stroke in each region, each with its own label.",
    "trimap": f"Paint the subject with label {SUBJECT}, and the background with 2.",
}


class Panel(qt.QWidget):  # type: ignore[misc]
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.chooser, self.runner = SourceChooser(napari_viewer), Runner()
        self.shelf = results.Shelf(napari_viewer)
        self.segment, self.cut, self.learn = SegmentTab(self), CutTab(self), LearnTab(self)
        self.tabs = qt.QTabWidget()
        self.tabs.addTab(self.segment, "Segment")
        self.tabs.addTab(self.cut, "Hierarchy")
        self.tabs.addTab(self.learn, "Learn")
        _column(self, self.chooser, self.tabs, self.runner)

    def button(self, text: str, prepare: Callable[[], Job]) -> Any:
        """Return a button that starts a job, and is greyed during any."""
        button = qt.QPushButton(text)
        button.clicked.connect(lambda: self.runner.start(prepare))
        self.runner.busy.connect(button.setDisabled)
        return button

    def paint_button(self, chooser: Callable[[], Any], hint: Callable[[], str]) -> Any:
        """Return a button that adds a blank layer on the source's pixels, and chooses it."""

        def add() -> str:
            source = self.chooser.source()
            blank = results.zeros(source.shape, np.int32)
            layer = self.viewer.add_labels(blank, name=f"{source.name} paint", **source.placement)
            layer.mode = "paint"
            chooser().choose(layer)
            return hint()

        button = qt.QPushButton("New layer to paint on")
        button.clicked.connect(lambda: self.runner.attempt(add))
        return button


class SegmentTab(qt.QWidget):  # type: ignore[misc]
    """Every method of the registry. One that takes strokes runs again after each."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._watched = panel, None
        methods = map(registry.method_in, registry.folders())
        self.forms = {each.__name__: Form(panel.viewer, each) for each in methods}
        self.method = Chooser({name.replace("_", " "): form for name, form in self.forms.items()})
        self.about = qt.QLabel(wordWrap=True)
        self.paint = panel.paint_button(lambda: self.method.value.strokes, self._hint)
        self.is_live = qt.QCheckBox("Run after each stroke", checked=True)
        self.run = panel.button("Run", self._job)
        forms = _scrolling(*self.forms.values())
        _column(self, self.method, self.about, forms, self.paint, self.is_live, self.run)
        self.method.currentIndexChanged.connect(self._switch)
        for form in self.forms.values():
            if form.strokes is not None:
                form.strokes.currentIndexChanged.connect(self._switch)
        # napari announces some edits before it makes them.
        self._soon = QTimer(self, singleShot=True, timeout=lambda: panel.runner.start(self._job))
        self._switch()

    def _switch(self) -> None:
        form = self.method.value
        for each in self.forms.values():
            each.setVisible(each is form)
        self.about.setText((form.function.__doc__ or "").partition("\n")[0])
        for each in self.paint, self.is_live:
            each.setVisible(form.strokes is not None)
        if self._watched is not None:
            self._watched.events.paint.disconnect(self._on_stroke)
        self._watched = None if form.strokes is None else form.strokes.value
        if self._watched is not None:
            self._watched.events.paint.connect(self._on_stroke)

    def _hint(self) -> str:
        return next((_HINTS[name] for name in self.method.value.fields if name in _HINTS), "")

    def _on_stroke(self) -> None:
        if self.is_live.isChecked():
            self._soon.start()

    def _job(self) -> Job:
        source, strokes, title = self._panel.chooser.source(), self._watched, self.method.value
        layers = self._panel.viewer.layers

        def finish(result: results.Result) -> str:
            line = self._panel.shelf.show(title.function.__name__, result)
            if strokes is not None and strokes in layers:  # The brush stays in the user's hand.
                layers.move(layers.index(strokes), len(layers))
                layers.selection.active = strokes
            return line

        solve = self.method.value.solver(source)
        return Job(partial(results.gather, source, solve, strokes is not None), finish)


class CutTab(qt.QWidget):  # type: ignore[misc]
    """One solve, and then a cut for each place of the slider, whose scale is logarithmic."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self.form = Form(panel.viewer, gpuseg.spectral.hierarchy)
        self.run = panel.button("Build the hierarchy", self._solving)
        self.slider = qt.QSlider(Qt.Orientation.Horizontal, maximum=_SLIDER_STEPS, enabled=False)
        self.count = qt.QSpinBox(
            minimum=1, suffix=" regions", keyboardTracking=False, enabled=False
        )
        about = qt.QLabel("Solve Normalized Cuts once, then slide to any level.", wordWrap=True)
        _column(self, about, _scrolling(self.form), self.run, self.slider, self.count)
        self.slider.valueChanged.connect(self._on_slide)
        self.count.valueChanged.connect(self._on_count)

    def _solving(self) -> Job:
        source = self._panel.chooser.source()
        source.require_pictures("a hierarchy")
        solve, trees = self.form.solver(source), {}

        def first_cut(frame: Any, image: Any) -> Any:
            tree = trees[str(frame)] = solve(frame, image)
            return None if tree is None else tree.cut()

        def finish(result: results.Result) -> str:
            self._source, self._trees = source, trees
            self.count.blockSignals(True)
            self.count.setMaximum(max(each.most_segments for each in trees.values() if each))
            self.count.setValue(len(result.features["label"]) // source.frame_count)
            self.count.blockSignals(False)
            self._move_slider()
            self.slider.setEnabled(True)
            self.count.setEnabled(True)
            return self._panel.shelf.show("hierarchy", result)

        return Job(partial(results.gather, source, first_cut, False), finish)

    def _cutting(self) -> Job:
        count, trees = self.count.value(), self._trees

        def cut(frame: Any, image: Any) -> Any:
            tree = trees[str(frame)]
            return tree and tree.cut(min(count, tree.most_segments) or None)

        show = partial(self._panel.shelf.show, "hierarchy")
        return Job(partial(results.gather, self._source, cut, False), show)

    def _on_slide(self, place: int) -> None:
        self.count.setValue(round(self.count.maximum() ** (place / _SLIDER_STEPS)))

    def _on_count(self) -> None:
        self._move_slider()
        self._panel.runner.start(self._cutting)

    def _move_slider(self) -> None:
        most, count = max(self.count.maximum(), 2), max(self.count.value(), 1)
        if round(most ** (self.slider.value() / _SLIDER_STEPS)) != count:
            self.slider.blockSignals(True)
            self.slider.setValue(round(_SLIDER_STEPS * math.log(count, most)))
            self.slider.blockSignals(False)


class LearnTab(qt.QWidget):  # type: ignore[misc]
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self.merger: gpuseg.Merger | None = None
        self.labels = LayerChooser(panel.viewer, Labels, {"none": None})
        areas = {"only what I painted": None, "the whole picture": True}
        self.finished = LayerChooser(panel.viewer, Shapes, areas)
        self.backdrop = qt.QSpinBox(maximum=2**31 - 1, specialValueText="none")
        rows = qt.QFormLayout(form := qt.QWidget())
        rows.setContentsMargins(0, 0, 0, 0)
        rows.addRow("labels", self.labels)
        rows.addRow("finished area", self.finished)
        rows.addRow("backdrop label", self.backdrop)
        about = qt.QLabel(
            "Paint whole objects, or correct a result. Unpainted pixels are backdrop only within "
            "the finished area, which may be rectangles in a Shapes layer.",
            wordWrap=True,
        )
        self.paint = panel.paint_button(lambda: self.labels, lambda: "Paint each object whole.")
        self.run = panel.button("Learn from my labels", self._job)
        self.save = qt.QPushButton("Save the merger...", enabled=False)
        self.save.clicked.connect(lambda: panel.runner.attempt(self._save))
        _column(self, about, _scrolling(form), self.paint, self.run, self.save)

    def _job(self) -> Job:
        source = self._panel.chooser.source()
        lesson = self.labels.value, self.finished.value, self.backdrop.value()
        return Job(learning.Lesson(source, *lesson).learn, self._finish)

    def _finish(self, learned: learning.Learned) -> str:
        self.merger = learned.merger
        self.save.setEnabled(True)
        for form in *self._panel.segment.forms.values(), self._panel.cut.form:
            if (field := form.fields.get("merger")) is not None:
                was_chosen = field.currentText() == "learned"
                field.offer(field.options | {"learned": self.merger})
                if was_chosen:
                    field.choose(self.merger)
        return f"{self._panel.shelf.show('learned', learned.result)} {learned.summary}"

    def _save(self) -> str:
        name, _ = qt.QFileDialog.getSaveFileName(self, "Save", "merger.npz", MERGER_FILES)
        if not name or self.merger is None:
            return ""
        self.merger.save(name)
        return f"Saved. Give the commands --merger {Path(name).name}"


def _column(parent: Any, *widgets: Any) -> Any:
    layout = qt.QVBoxLayout(parent)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def _scrolling(*widgets: Any) -> Any:
    layout = _column(inner := qt.QWidget(), *widgets)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.addStretch()
    area = qt.QScrollArea(widgetResizable=True)
    area.setWidget(inner)
    return area
