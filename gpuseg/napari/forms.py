"""A function's form, made from its declaration, and the calls that the form stands for."""

from collections.abc import Callable
from contextlib import suppress
from types import NoneType
from typing import Any, get_args

import numpy as np
from magicgui.widgets import ComboBox, Container, LineEdit
from napari.layers import Labels

from gpuseg.backend import InputArray
from gpuseg.napari.choosers import LayerChooser
from gpuseg.napari.paintings import Painting, as_argument
from gpuseg.napari.sources import Solve, Source
from gpuseg.parameters.common import INPUTS
from gpuseg.parameters.declaration import declaration_of

_PAINTED = "mask", "markers"  # The optional arrays that are labels. Others are left out.


class Form:
    """A row for each parameter. One that does not apply is greyed, and keeps its default."""

    def __init__(self, function: Callable[..., Any], viewer: Any, mergers: dict[str, Any]) -> None:
        self.function, self._declaration = function, declaration_of(function)
        self.rows = Container()
        self.strokes: Any = None  # The chooser of the layer whose strokes drive the method.
        for name, parameter in self._declaration.parameters.items():
            kind, default = parameter.types[0], self._declaration.defaults.get(name, "required")
            if name in _PAINTED or (default == "required" and kind in get_args(InputArray)):
                field = LayerChooser(viewer, Labels, name, ("none", None))
                self.strokes = self.strokes if name == "mask" else field
            elif name == "merger":
                field = ComboBox(name=name, choices=lambda _: list(mergers.items()))
            elif parameter.choices:
                choices = [("auto", None)] * (NoneType in parameter.types)
                field = ComboBox(
                    name=name, choices=choices + [(str(c), c) for c in parameter.choices]
                )
                field.value = field.value if default == "required" else default
            elif kind in (int, float, str) and name not in INPUTS:
                field = LineEdit(name=name)
                field.native.setPlaceholderText("auto" if default is None else str(default))
            else:
                continue
            field.tooltip = f"<p>{self._declaration.help.get(name, name)}</p>"  # So that it wraps.
            self.rows.append(field)
        self.rows.changed.connect(self._grey)
        self._grey()

    def solver(self, source: Source) -> Solve:
        """Return the function with the form's arguments, for a frame. It skips an unpainted one."""
        given = {field.name: self._value(field) for field in self.rows if field.enabled}
        for name, value in given.items():
            if value is None and name not in self._declaration.defaults:
                raise ValueError(f"{self.function.__name__} needs its {name.replace('_', ' ')}")
        arguments = self._declaration.validate(given)
        paintings = {n: Painting(v, source) for n, v in given.items() if isinstance(v, Labels)}
        if "channel_axis" in arguments:
            given["channel_axis"] = source.channel_axis
        sides = np.linalg.norm(source.basis, axis=1)
        spacing = self._declaration.parameters.get("spacing")
        if spacing and not spacing.why_unused(arguments) and not np.allclose(sides / sides[0], 1):
            given["spacing"] = sides.tolist()

        def solve(frame: Any, image: Any) -> Any:
            painted = {name: each.read(frame) for name, each in paintings.items()}
            if not all(each.any() for each in painted.values()):
                return None
            arrays = {name: as_argument(name, each) for name, each in painted.items()}
            try:
                return self.function(image, **given | arrays)
            except ValueError as error:
                if "not a volume" in str(error):  # Its own remedy is for files.
                    source.require_pictures(f"{self.function.__name__}, with these options,")
                raise

        return solve

    def _value(self, field: Any) -> Any:
        if isinstance(field, ComboBox):
            return field.value
        if not (text := field.value.strip()):
            return self._declaration.defaults.get(field.name)
        with suppress(ValueError):  # The declaration then says what is wrong with the text.
            return self._declaration.parameters[field.name].types[0](text)
        return text

    def _grey(self) -> None:
        values = self._declaration.defaults | {each.name: self._value(each) for each in self.rows}
        for field in self.rows:
            field.enabled = not self._declaration.parameters[field.name].why_unused(values)
