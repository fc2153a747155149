"""The commands' options: some shared ones, and those that a method declares."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpuseg
from gpuseg.parameters.common import INPUTS
from gpuseg.parameters.declaration import Declaration, declaration_of

Mask = Annotated[Path | None, Option(help="An image that is 0 where pixels are left out.")]
Device = Annotated[
    str | None, Option(help="auto, cpu, cuda or cuda:N. Default: GPUSEG_DEVICE, or auto.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
_Spacing = tuple[float, float, float] | None

Command = Callable[..., None]


def with_options_of(method: Callable[..., Any]) -> Callable[[Command], Command]:
    """Decorate a command, whose parameter `own` then gets the checked options of `method`.

    The fields of its dataclass parameters become options too.
    """
    declaration = declaration_of(method)
    declared = list(_options_of(declaration))

    def decorate(command: Command) -> Command:
        parameters = dict(inspect.signature(command).parameters)
        del parameters["own"]
        groups: dict[str, Any] = {
            name: parameters.pop(name).annotation
            for name in list(parameters)
            if dataclasses.is_dataclass(parameters[name].annotation)
        }
        fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

        def run(**given: Any) -> None:
            own = {each.name: given.pop(each.name) for each in declared}
            if own.get("merger") is not None:
                own["merger"] = gpuseg.Merger.load(own["merger"])
            declaration.validate(own)  # Fails once, rather than for each file.
            for name, group in groups.items():
                given[name] = group(**{field: given.pop(field) for field in fields[name]})
            command(own=own, **given)

        shown = [*declared, *parameters.values()]
        shown += [field for group in fields.values() for field in group.values()]
        signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in shown])
        vars(run)["__signature__"] = signature
        run.__annotations__ = {each.name: each.annotation for each in shown}
        run.__doc__ = command.__doc__ or (method.__doc__ or "").partition("\n")[0]
        return run

    return decorate


def _options_of(declaration: Declaration) -> Iterator[inspect.Parameter]:
    """Yield a method's own parameters as Typer reads them, but for those that are arrays."""
    for name, parameter in declaration.parameters.items():
        kind = parameter.types[0]
        text = declaration.help.get(name, "")
        metavar = None
        if name == "spacing":
            kind = _Spacing
            text += " A picture takes the last two. Default: the file's own."
            metavar = "Z Y X"
        elif name == "merger":
            kind = Path
            metavar = "FILE"
        elif name == "features":
            kind = Path
            text += " Give a .npy file, or a folder with the inputs' stems."
            metavar = "FILE"
        elif parameter.choices and kind is not bool:
            # Not Typer's own choices, so that a wrong one gives the function's message.
            kind = type(parameter.choices[0])
            metavar = "|".join(map(str, parameter.choices))
        elif name in INPUTS or kind not in (bool, int, float, str):
            continue
        flags = [] if kind is bool else ["--" + name.replace("_", "-")]
        option = Option(*flags, help=text, metavar=metavar)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        yield declaration.signature.parameters[name].replace(annotation=annotation)
