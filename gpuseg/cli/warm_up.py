"""``gpuseg warm-up``."""

from typing import Annotated

from typer import Argument

from gpuseg import warming
from gpuseg.cli import console, options


def warm_up(
    names: Annotated[
        list[str] | None, Argument(help=f"Of {', '.join(warming.NAMES)}. Default: all.")
    ] = None,
    device: options.Device = None,
) -> None:
    """Compile the usual calls' kernels ahead, on all cores."""
    with console.progress_bars(1) as (show,):
        warming.warm_up(names or None, device=device, progress=show)
    console.say("compiled")
