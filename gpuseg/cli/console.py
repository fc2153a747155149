"""What the command line shows. File names are text: never markup, never terminal codes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from gpuseg.backend.progress import Callback

EXPECTED_ERRORS = OSError, ValueError, TypeError, RuntimeError, MemoryError, ImportError
"""A problem with the input or the machine, which needs no traceback."""


def as_text(message: object) -> str:
    """Return one printable line."""
    line = str(message) or type(message).__name__
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def say(message: object) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # It may lack a file name's letters.
    print(as_text(message).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def remark(message: object) -> None:
    print(f"gpuseg: {as_text(message)}", file=sys.stderr, flush=True)


@contextmanager
def progress_bars(count: int) -> Iterator[Sequence[Callback]]:
    """Yield a progress callback for each of `count` bars, which only a terminal shows."""
    if not sys.stderr.isatty():
        yield [lambda *_: None] * count
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    terminal = console.Console(stderr=True, markup=False, highlight=False, emoji=False)
    bars = progress.Progress(
        *columns, console=terminal, transient=True, redirect_stdout=sys.stdout.isatty()
    )

    def show(bar: progress.TaskID, step: str, done: int, total: int) -> None:
        bars.update(bar, description=as_text(step), completed=done, total=total)

    with bars:
        yield [partial(show, bars.add_task("", total=None)) for _ in range(count)]
