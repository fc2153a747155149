"""What makes a method's function a module: its signature, its checks and its help."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, ClassVar, Concatenate, ParamSpec

import torch
from torch import Tensor

from gpuseg.backend.device import parse_device
from gpuseg.imaging.ranges import validate_range
from gpuseg.parameters import validation
from gpuseg.parameters.declaration import declaration_of
from gpuseg.torch import batching

P = ParamSpec("P")

_ARRAYS = "image", "trimap", "markers", "mask", "contours", "features"
_FROM_FORWARD = *_ARRAYS, "channel_axis", "progress"
_DOCSTRING_WIDTH = 96


def parameters_of(
    method: Callable[Concatenate[Any, P], Any],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Decorate an ``__init__``, which then shows the parameters that it passes on to `method`."""

    def decorate(init: Callable[..., None]) -> Callable[..., None]:
        first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = _signature_of(method).parameters.values()
        vars(init)["__signature__"] = inspect.Signature([first, *parameters])
        return init

    return decorate


def _signature_of(method: Callable[..., Any]) -> inspect.Signature:
    parameters = declaration_of(method).signature.parameters.values()
    return inspect.Signature([each for each in parameters if each.name not in _FROM_FORWARD])


def _parameters_section(method: Callable[..., Any]) -> str:
    lines = ["Parameters", "----------"]
    for name in _signature_of(method).parameters:
        text = textwrap.fill(declaration_of(method).help.get(name, ""), _DOCSTRING_WIDTH)
        lines += [f"{name} : as in `gpuseg.{method.__name__}`", textwrap.indent(text, "    ")]
    return "\n".join(lines)


class MethodModule(torch.nn.Module):  # type: ignore[misc]
    """Holds the validated arguments of the public function `_method`."""

    _method: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "_method" in vars(cls):
            cls.__doc__ = f"{cls.__doc__}\n\n{_parameters_section(cls._method)}"

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__()
        if misplaced := keywords.keys() & _FROM_FORWARD:
            raise TypeError(f"{min(misplaced)} belongs to a batch, not to the module")
        method = type(self)._method
        try:
            self._given = dict(_signature_of(method).bind(*args, **keywords).arguments)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}() {error}") from None
        arguments = declaration_of(method).validate(self._given)
        self._options = {name: arguments[name] for name in arguments if name not in _FROM_FORWARD}
        validate_range(self._options.get("data_range"))
        if self._options["device"] is not None:
            parse_device(self._options["device"])
        if "rng" in self._options:  # A generator would tie each image's result to the others.
            validation.integer("rng", self._options["rng"], 0)

    def extra_repr(self) -> str:
        """Describe the module for `repr`.

        Returns
        -------
        str
            The arguments that it was given.
        """
        return ", ".join(f"{name}={value!r}" for name, value in self._given.items())

    def _shares_launches(self, images: Tensor) -> bool:
        batching.check_batch(images)
        return batching.shares_launches(images, self._options["device"])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _for_each(self, images: Tensor, **planes: Tensor | None) -> list[Any]:
        """Return the function's result for each image, given its plane of each of `planes`."""
        batching.check_batch(images)
        method = type(self)._method
        given = {
            name: batching.validate_planes(images, each, name) for name, each in planes.items()
        }

        def call(index: int) -> Any:
            own = {name: each if each is None else each[index] for name, each in given.items()}
            return method(images[index], channel_axis=0, **own, **self._options)

        return batching.for_each(call, images, self._options["device"])
