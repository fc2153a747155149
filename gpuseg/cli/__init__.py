"""The ``gpuseg`` command."""

import sys

import typer

from gpuseg.cli import demo, info, matte, score, segment

app = typer.Typer(
    help="Fast classical image segmentation, on CUDA and on the CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # File names are text, never markup.
)
for command in (
    segment.felzenszwalb,
    segment.ncut,
    segment.dpc,
    segment.fcm,
    matte.matte,
    score.score,
    demo.demo,
    info.info,
):
    app.command()(command)


def main() -> None:
    """Run the command line. A problem with the input or the machine is one line and status 1."""
    try:
        app(prog_name="gpuseg")
    except (OSError, ValueError, TypeError, RuntimeError, MemoryError) as error:
        message = " ".join(str(error).splitlines()) or type(error).__name__
        sys.exit(f"gpuseg: {message}")
