"""Options that several commands share. Their names are the Python keywords'."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Input = Annotated[Path, Argument(metavar="INPUT", help="A JPEG, PNG, WebP, TIFF or NPY file.")]
Labels = Annotated[Path, Option("--output", "-o", help="Labels to write: .tif, .npy or .png.")]
Overlay = Annotated[Path | None, Option(help="Also write the image with the boundaries drawn.")]
Mask = Annotated[Path | None, Option(help="An image that is black where pixels are left out.")]
ChannelAxis = Annotated[
    str, Option(help="For an NPY file: the channels' axis, 'auto', or 'none' for a volume.")
]
DataRange = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The values of black and white. Default: from the data."),
]
StartLabel = Annotated[int, Option(help="The first label. Masked pixels get one less.")]
Device = Annotated[
    str | None, Option(help="auto, cpu, cuda or cuda:N. Default: GPUSEG_DEVICE, or auto.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Rng = Annotated[int, Option(help="The random seed.")]
