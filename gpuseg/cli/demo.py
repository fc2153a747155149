"""``gpuseg demo``."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

import gpuseg
from gpuseg import io
from gpuseg.backend.device import choose_gpu, describe
from gpuseg.cli import files, options
from gpuseg.io.writing import PICTURE_SUFFIXES


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path(
        "gpuseg-demo.png"
    ),
    device: options.Device = None,
) -> None:
    """Segment a photograph that comes with scikit-image, and write a picture of the result."""
    from skimage.data import astronaut

    files.check_outputs([], [(output, PICTURE_SUFFIXES)])
    photo = astronaut()
    print(f"device: {describe(choose_gpu(device))}", flush=True)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        labels = gpuseg.felzenszwalb(photo, device=device)
        seconds.append(time.perf_counter() - start)
    print(
        f"felzenszwalb: {labels.max()} regions in {seconds[1] * 1000:.0f} ms for "
        f"{labels.size / 1e6:.2f} MP ({seconds[0]:.1f} s the first time, preparing the kernels)"
    )
    io.write_image(output, np.hstack([photo, gpuseg.regions.overlay(labels, photo, device=device)]))
    print(f"wrote {output}")
