"""The ``gpuseg`` command."""

import logging
import signal
import sys

import typer

from gpuseg.cli import console, demo, info, matte, score, segment

app = typer.Typer(
    help="Fast classical image segmentation and matting, on CUDA and on the CPU.",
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
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # Its faults become our one line.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Removes partial files.
    try:
        app(prog_name="gpuseg")
    except console.EXPECTED_ERRORS as error:
        sys.exit(f"gpuseg: {console.as_text(error)}")
    finally:
        signal.signal(signal.SIGTERM, before)
