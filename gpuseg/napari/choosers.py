"""Widgets that choose a layer, and how to read an Image layer."""

import math
from typing import Any

from magicgui.widgets import ComboBox, Container
from napari.layers import Image

from gpuseg.napari.sources import Role, Source, usual_roles

_USUAL_PIXELS = 16_000_000  # In the plane of the level that is offered first.


class LayerChooser(ComboBox):  # type: ignore[misc]
    """The `fixed` choices, and then the viewer's layers of one kind."""

    value: Any

    def __init__(self, viewer: Any, kind: type[Any], name: str, *fixed: tuple[str, Any]) -> None:
        def choices(widget: Any) -> list[tuple[str, Any]]:
            return [*fixed, *((it.name, it) for it in viewer.layers if isinstance(it, kind))]

        super().__init__(name=name, choices=choices)
        self.native.setMinimumContentsLength(8)  # Or a long name would widen the dock.
        for change in "inserted", "removed", "renamed":
            getattr(viewer.layers.events, change).connect(self.reset_choices)

    def reset_choices(self, *_: Any) -> None:
        """Keep the chosen layer, though it was renamed."""
        before = self.value
        with self.changed.blocked():
            super().reset_choices()
            if before in self.choices:
                self.value = before
        if self.value != before:
            self.changed.emit(self.value)


class SourceChooser(Container):  # type: ignore[misc]
    """An Image layer, the level of its pyramid, and what each axis of a stack is."""

    def __init__(self, viewer: Any) -> None:
        super().__init__(widgets=[LayerChooser(viewer, Image, "image")])
        self._viewer = viewer
        self._described: Any = None
        self.image.changed.connect(self._describe)
        self._describe()

    def source(self) -> Source:
        self._describe()
        if (layer := self.image.value) is None:
            raise ValueError("open an image first")
        roles = [each.value for each in self if each.name.startswith("axis")] or [Role.SPACE] * 2
        level = self.level.value if layer.multiscale else 0
        return Source(layer, level, roles, self._viewer.dims.point)

    def _describe(self) -> None:
        layer = self.image.value
        shapes = [] if layer is None else layer.level_shapes[:, : layer.ndim].tolist()
        if self._described == (layer, shapes):
            return
        self._described = layer, shapes
        del self[1:]
        if layer is not None and layer.multiscale:
            levels = [(" x ".join(map(str, shape)), i) for i, shape in enumerate(shapes)]
            usual = sum(math.prod(shape[-2:]) > _USUAL_PIXELS for shape in shapes[:-1])
            self.append(ComboBox(name="level", choices=levels, value=usual))
        if layer is not None and layer.ndim > 2:
            shown = self._viewer.dims.axis_labels[-layer.ndim :]
            names = list(map(max, layer.axis_labels, shown))  # A name sorts after a number.
            choices = [(role.value, role) for role in Role]
            for i, role in enumerate(usual_roles(names, shapes[0], layer.rgb)):
                label = f"axis {names[i]} ({shapes[0][i]})"
                self.append(ComboBox(name=f"axis_{i}", label=label, choices=choices, value=role))
