"""The dock widget: an image, three tabs of things to do with it, and the job that is running."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from magicgui.widgets import Container, LineEdit
from napari.layers import Labels
from qtpy import QtWidgets as qt
from qtpy.QtCore import Qt, QTimer

import gpuseg
from gpuseg.algorithms import registry
from gpuseg.napari.choosers import LayerChooser, SourceChooser
from gpuseg.napari.forms import Form
from gpuseg.napari.jobs import Job, Runner
from gpuseg.napari.learning import Lesson
from gpuseg.napari.paintings import Painting
from gpuseg.napari.results import Result, Shelf, gather

_SLIDER_STEPS = 200
_MERGER_FILES = "Mergers (*.npz)"
_LEARNING = (
    "Paint whole objects, or correct a result. Unpainted pixels count as backdrop only within the "
    "finished area."
)


class Panel(qt.QWidget):  # type: ignore[misc]
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        self.viewer, self.shelf, self.runner = napari_viewer, Shelf(napari_viewer), Runner()
        self.mergers: dict[str, gpuseg.Merger | None] = {"shipped": None}
        self.chooser = SourceChooser(napari_viewer)
        self.segment, self.cut, self.learn = SegmentTab(self), CutTab(self), LearnTab(self)
        self.tabs = qt.QTabWidget()
        for title, tab in {"Segment": self.segment, "Cut": self.cut, "Learn": self.learn}.items():
            self.tabs.addTab(tab, title)
        _column(self, self.chooser.native, self.tabs, self.runner)

    def changeEvent(self, event: Any) -> None:
        if event.type() == event.Type.ParentChange and self.parent() is None:  # It was closed.
            self.segment.is_live.setChecked(False)
            self.runner.stop()
        super().changeEvent(event)

    def button(self, text: str, prepare: Callable[[], Job]) -> Any:
        """Return a button that starts a job, and is greyed during any."""
        button = qt.QPushButton(text, clicked=lambda: self.runner.start(prepare))
        self.runner.busy.connect(button.setDisabled)
        return button

    def offer(self, name: str, merger: gpuseg.Merger) -> None:
        self.mergers[name] = merger
        for form in *self.segment.forms, self.cut.form:
            form.rows.reset_choices()


class SegmentTab(qt.QWidget):  # type: ignore[misc]
    """Every method of the registry. One that takes strokes runs again after each."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self._strokes: Any = None
        methods = map(registry.method_in, registry.folders())
        self.forms = [Form(each, panel.viewer, panel.mergers) for each in methods]
        self.method, self._pages = qt.QComboBox(), qt.QStackedWidget()
        for form in self.forms:
            self.method.addItem(form.function.__name__.replace("_", " "))
            self._pages.addWidget(_page(str(form.function.__doc__).partition("\n")[0], form.rows))
            form.rows.changed.connect(self._switch)
        self.method.currentIndexChanged.connect(self._switch)
        self.is_live = qt.QCheckBox("Run after each stroke", checked=True)
        self.run = panel.button("Run", self._job)
        self.measure = panel.button("Measure the selected labels", self._measuring)
        _column(self, self.method, self._pages, self.is_live, self.run, self.measure)
        # napari announces some edits before it makes them.
        self._soon = QTimer(self, singleShot=True, timeout=lambda: panel.runner.start(self._job))
        self._switch()

    def _switch(self) -> None:
        self._pages.setCurrentIndex(self.method.currentIndex())
        self.form = self.forms[self.method.currentIndex()]
        self.is_live.setVisible(self.form.strokes is not None)
        if self._strokes is not None:
            self._strokes.events.paint.disconnect(self._on_stroke)
        self._strokes = None if self.form.strokes is None else self.form.strokes.value
        if self._strokes is not None:
            self._strokes.events.paint.connect(self._on_stroke)

    def _on_stroke(self) -> None:
        if self.is_live.isChecked():
            self._soon.start()

    def _job(self) -> Job:
        source, strokes, form = self._panel.chooser.source(), self._strokes, self.form
        layers = self._panel.viewer.layers

        def finish(result: Result) -> str:
            line = self._panel.shelf.show(form.function.__name__, result)
            if strokes in layers:  # The brush stays in the user's hand.
                layers.move(layers.index(strokes), len(layers))
                layers.selection.active = strokes
            return line

        return Job(partial(gather, source, form.solver(source), strokes is not None), finish)

    def _measuring(self) -> Job:
        source, layer = self._panel.chooser.source(), self._panel.viewer.layers.selection.active
        if not isinstance(layer, Labels):
            raise ValueError("select one Labels layer in the layer list")
        painting = Painting(layer, source)

        def finish(result: Result) -> str:
            layer.features = result.features
            return f"The features of {layer.name} have {len(layer.features):,} rows."

        return Job(partial(gather, source, lambda frame, _: painting.read(frame), True), finish)


class CutTab(qt.QWidget):  # type: ignore[misc]
    """One solve, and then a cut for each place of the slider, whose scale is logarithmic."""

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel = panel
        self.form = Form(gpuseg.spectral.hierarchy, panel.viewer, panel.mergers)
        self.run = panel.button("Build the hierarchy", self._solving)
        self.slider = qt.QSlider(Qt.Orientation.Horizontal, enabled=False)
        self.slider.valueChanged.connect(lambda: panel.runner.start(self._cutting))
        page = _page("Solve Normalized Cuts once, then slide to any level.", self.form.rows)
        _column(self, page, self.run, self.slider)

    def _solving(self) -> Job:
        source = self._panel.chooser.source()
        source.require_pictures("a hierarchy")
        solve, trees = self.form.solver(source), {}

        def first_cut(frame: Any, image: Any) -> Any:
            tree = trees[str(frame)] = solve(frame, image)
            return tree and tree.cut()

        def finish(result: Result) -> str:
            self._source, self._trees = source, trees
            most = max(1, *(each.most_segments for each in trees.values() if each))
            self.counts = np.unique(np.geomspace(1, most, _SLIDER_STEPS).round()).astype(int)
            usual = len(result.features["label"]) / len(trees)
            self.slider.blockSignals(True)
            self.slider.setMaximum(len(self.counts) - 1)
            self.slider.setValue(int(self.counts.searchsorted(usual)))
            self.slider.blockSignals(False)
            self.slider.setEnabled(True)
            return self._panel.shelf.show("cut", result)

        return Job(partial(gather, source, first_cut), finish)

    def _cutting(self) -> Job:
        count, trees = self.counts[self.slider.value()], self._trees

        def cut(frame: Any, image: Any) -> Any:
            tree = trees[str(frame)]
            return tree and tree.cut(min(count, tree.most_segments) or None)

        return Job(partial(gather, self._source, cut), partial(self._panel.shelf.show, "cut"))


class LearnTab(qt.QWidget):  # type: ignore[misc]
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, attempt = panel, panel.runner.attempt
        areas = ("none", None), ("everywhere", True)
        self.rows = Container()
        self.rows.append(LayerChooser(panel.viewer, Labels, "painted_layer", ("none", None)))
        self.rows.append(LayerChooser(panel.viewer, Labels, "finished_area", *areas))
        self.rows.append(LineEdit(name="backdrop_label"))
        self.rows.backdrop_label.native.setPlaceholderText("none")
        self.run = panel.button("Learn from my labels", self._job)
        self.save = qt.QPushButton("Save the merger...", clicked=lambda: attempt(self._save))
        self.open = qt.QPushButton("Open a merger...", clicked=lambda: attempt(self._open))
        self.save.setEnabled(False)
        _column(self, _page(_LEARNING, self.rows), self.run, self.save, self.open)

    def _job(self) -> Job:
        def finish(outcome: tuple[gpuseg.Merger, Result, str]) -> str:
            self._merger, result, summary = outcome
            self._panel.offer("learned", self._merger)
            self.save.setEnabled(True)
            return f"{self._panel.shelf.show('learned', result)} {summary}"

        return Job(Lesson(self._panel.chooser.source(), **self.rows.asdict()).learn, finish)

    def _save(self) -> str:
        if name := qt.QFileDialog.getSaveFileName(self, "Save", "merger.npz", _MERGER_FILES)[0]:
            self._merger.save(name)
        return name and f"Saved. The commands take it as --merger {Path(name).name}"

    def _open(self) -> str:
        if name := qt.QFileDialog.getOpenFileName(self, "Open", "", _MERGER_FILES)[0]:
            self._panel.offer(Path(name).name, gpuseg.Merger.load(name))
        return name and f"Opened. Choose {Path(name).name} as a method's merger."


def _column(parent: Any, *widgets: Any) -> Any:
    layout = qt.QVBoxLayout(parent)
    layout.setContentsMargins(4, 4, 4, 4)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def _page(about: str, rows: Any) -> Any:
    for label in rows.native.findChildren(qt.QLabel):  # They were measured in a smaller font.
        label.setMinimumWidth(label.minimumWidth() * 5 // 4)
    area = qt.QScrollArea(widgetResizable=True)
    _column(inner := qt.QWidget(), qt.QLabel(about, wordWrap=True), rows.native).addStretch()
    area.setWidget(inner)
    return area
