"""Widgets that choose a layer, a merger, and how to read an Image layer."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from napari.layers import Image
from qtpy.QtWidgets import QComboBox, QFileDialog, QFormLayout, QWidget

from gpuseg.napari.sources import Role, Source, usual_roles

MERGER_FILES = "Mergers (*.npz)"

_USUAL_PIXELS = 16_000_000  # Of the plane of a pyramid's level that is offered first.


class Chooser(QComboBox):  # type: ignore[misc]
    """A list of any values, by name."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.options: dict[str, Any] = {}
        self.offer(options)

    @property
    def value(self) -> Any:
        return self.options.get(self.currentText())

    def offer(self, options: Mapping[str, Any]) -> None:
        """Replace the list, and keep the choice if it is still there."""
        before, self.options = self.value, dict(options)
        self.blockSignals(True)
        self.clear()
        self.addItems(list(options))
        self.choose(before)
        self.blockSignals(False)
        if self.value != before:
            self.currentIndexChanged.emit(self.currentIndex())

    def choose(self, value: Any) -> None:
        if value in (values := list(self.options.values())):
            self.setCurrentIndex(values.index(value))


class LayerChooser(Chooser):
    """The `fixed` options, and then the viewer's layers of one kind."""

    def __init__(self, viewer: Any, kind: type, fixed: Mapping[str, Any]) -> None:
        super().__init__(fixed)
        self._layers, self._kind, self._fixed = viewer.layers, kind, dict(fixed)
        for change in "inserted", "removed", "renamed":
            getattr(viewer.layers.events, change).connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        layers = {each.name: each for each in self._layers if isinstance(each, self._kind)}
        self.offer(self._fixed | layers)


class MergerChooser(Chooser):
    """Its value is None, a `Merger`, or the path of one."""

    def __init__(self) -> None:
        super().__init__({"shipped": None, "from a file...": Path})
        self.activated.connect(self._browse)

    def _browse(self) -> None:
        if self.value is Path:
            name, _ = QFileDialog.getOpenFileName(self, "Open a merger", filter=MERGER_FILES)
            path = Path(name) if name else None
            self.offer(self.options | ({path.name: path} if path else {}))
            self.choose(path)


class SourceChooser(QWidget):  # type: ignore[misc]
    """An Image layer, the level of its pyramid, and what each axis of a stack is."""

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self.image = LayerChooser(viewer, Image, {})
        self.level = Chooser({"0": 0})
        self.axes: list[Chooser] = []
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 0, 0, 0)
        self._rows.addRow("image", self.image)
        self._rows.addRow("level", self.level)
        self.image.currentIndexChanged.connect(self._describe)
        self._describe()

    def source(self) -> Source:
        if (layer := self.image.value) is None:
            raise ValueError("open an image first")
        if len(self.axes) != layer.ndim:  # Its data was replaced.
            self._describe()
        roles = [each.value for each in self.axes]
        return Source(layer, self.level.value, roles, self._viewer.dims.point)

    def _describe(self) -> None:
        while self.axes:
            self._rows.removeRow(self.axes.pop())
        layer = self.image.value
        self._rows.setRowVisible(self.level, layer is not None and layer.multiscale)
        if layer is None:
            return
        shapes = [shape[: layer.ndim] for shape in layer.level_shapes.tolist()]
        self.level.offer({f"{i}: {' x '.join(map(str, s))}": i for i, s in enumerate(shapes)})
        small = (i for i, shape in enumerate(shapes) if math.prod(shape[-2:]) <= _USUAL_PIXELS)
        self.level.choose(next(small, len(shapes) - 1))
        pairs = zip(layer.axis_labels, self._viewer.dims.axis_labels[-layer.ndim :], strict=False)
        names = [own if own[:1].isalpha() else shown for own, shown in pairs]
        roles = usual_roles(names, shapes[0], layer.rgb)
        for name, side, role in zip(names, shapes[0], roles, strict=False):
            self.axes.append(chooser := Chooser({each.value: each for each in Role}))
            chooser.choose(role)
            self._rows.addRow(f"axis {name} ({side})", chooser)
            self._rows.setRowVisible(chooser, layer.ndim > 2)
