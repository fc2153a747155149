"""A function's form, made from its declaration, and the calls that the form stands for."""

from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter as Declared
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import numpy as np
from napari.layers import Labels
from qtpy.QtWidgets import QFormLayout, QLineEdit, QWidget

import gpuseg
from gpuseg.backend import InputArray
from gpuseg.io.lazy import HostOrDask
from gpuseg.napari.choosers import Chooser, LayerChooser, MergerChooser
from gpuseg.napari.paintings import Painting, as_argument
from gpuseg.napari.sources import Frame, Source
from gpuseg.parameters.common import INPUTS
from gpuseg.parameters.declaration import Parameter, declaration_of

_PAINTED = "mask", "markers"  # The optional arrays that are labels. Others are left out.
_WORDS = {None: "auto", True: "yes", False: "no"}


class Form(QWidget):  # type: ignore[misc]
    """A row for each parameter. One that does not apply is greyed, and keeps its default."""

    def __init__(self, viewer: Any, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self._declaration = declaration_of(function)
        self.fields: dict[str, Any] = {}
        self._rows = QFormLayout(self)
        self._rows.setContentsMargins(0, 0, 0, 0)
        for name, parameter in self._declaration.parameters.items():
            if (field := _field_for(viewer, parameter)) is not None:
                self.fields[name] = field
                field.setToolTip(f"<p>{self._declaration.help.get(name, name)}</p>")
                is_text = isinstance(field, QLineEdit)
                (field.textChanged if is_text else field.currentIndexChanged).connect(self._grey)
                self._rows.addRow(name.replace("_", " "), field)
        self._grey()

    @property
    def strokes(self) -> LayerChooser | None:
        """The chooser of the layer whose strokes drive the method, if it takes any."""
        layers = (f for n, f in self.fields.items() if isinstance(f, LayerChooser) and n != "mask")
        return next(layers, None)

    def solver(self, source: Source) -> Callable[[Frame, HostOrDask], Any]:
        """Return the function with the form's arguments, for a frame. It skips an unpainted one."""
        given = {name: self._value(name) for name, each in self.fields.items() if each.isEnabled()}
        paintings = {}
        for name, value in given.items():
            if value is None and name not in self._declaration.defaults:
                raise ValueError(f"{self.function.__name__} needs its {name.replace('_', ' ')}")
            if isinstance(value, Labels):
                paintings[name] = Painting(value, source)
            elif isinstance(value, Path):
                given[name] = gpuseg.Merger.load(value)
        arguments = self._declaration.validate(given)
        if "channel_axis" in arguments:
            given["channel_axis"] = source.channel_axis
        sides = np.linalg.norm(source.basis, axis=1)
        spacing = self._declaration.parameters.get("spacing")
        if spacing and not spacing.why_unused(arguments) and not np.allclose(sides / sides[0], 1):
            given["spacing"] = sides.tolist()
        function = self.function

        def solve(frame: Frame, image: HostOrDask) -> Any:
            painted = {name: each.read(frame) for name, each in paintings.items()}
            if not all(each.any() for each in painted.values()):
                return None
            return function(image, **given | {n: as_argument(n, a) for n, a in painted.items()})

        return solve

    def _value(self, name: str) -> Any:
        if isinstance(field := self.fields[name], Chooser):
            return field.value
        if not (text := field.text().strip()):
            return self._declaration.defaults.get(name)
        with suppress(ValueError):  # The declaration then says what is wrong with the text.
            return self._declaration.parameters[name].types[0](text)
        return text

    def _grey(self) -> None:
        arguments = self._declaration.defaults | {name: self._value(name) for name in self.fields}
        for name, field in self.fields.items():
            applies = not self._declaration.parameters[name].why_unused(arguments)
            field.setEnabled(applies)
            self._rows.labelForField(field).setEnabled(applies)


def _field_for(viewer: Any, parameter: Parameter) -> Any:
    name, kind, default = parameter.name, parameter.types[0], parameter.default
    is_required = default is Declared.empty
    if name in _PAINTED or (is_required and kind in get_args(InputArray)):
        return LayerChooser(viewer, Labels, {"none": None})
    if name == "merger":
        return MergerChooser()
    if parameter.choices:
        choices = (None,) * (NoneType in parameter.types) + parameter.choices
        words = {_WORDS[c] if c is None or kind is bool else str(c): c for c in choices}
        chooser = Chooser(words)
        chooser.choose(default)
        return chooser
    if name in INPUTS or kind not in (int, float, str):
        return None
    shown = "required" if is_required else "auto" if default is None else str(default)
    return QLineEdit(placeholderText=shown)
