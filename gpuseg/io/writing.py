"""Label images and pictures to files. A write either completes or leaves the old file."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpuseg.backend import Array, enter
from gpuseg.io.reading import TIFF_SUFFIXES

ARRAY_SUFFIXES = (*TIFF_SUFFIXES, ".npy")
LABEL_SUFFIXES = (*ARRAY_SUFFIXES, ".png")
TRANSPARENT_SUFFIXES = (".png", ".webp", *TIFF_SUFFIXES)
PICTURE_SUFFIXES = (*TRANSPARENT_SUFFIXES, ".jpg", ".jpeg")
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}


def write_labels(path: str | os.PathLike[str], labels: Array) -> None:
    """Write integer labels exactly: to TIFF or NPY, or to 16-bit PNG if they fit."""
    path, labels = Path(path), _on_host(labels, "labels")
    suffix = check_suffix(path, LABEL_SUFFIXES)
    if labels.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    if suffix == ".png" and (labels.ndim != 2 or labels.min() < 0 or labels.max() > 65535):
        raise ValueError(
            f"cannot write {path}: PNG holds one plane of labels from 0 to 65535, and these are "
            f"{labels.shape} from {labels.min()} to {labels.max()}; use TIFF (.tif)"
        )
    with _replacing(path) as file:
        if suffix == ".npy":
            np.save(file, labels)
        elif suffix == ".png":
            from PIL import Image

            Image.fromarray(labels.astype(np.uint16)).save(file, "PNG")
        else:
            import tifffile

            tifffile.imwrite(file, labels, photometric="minisblack", compression="zlib")


def write_bands(path: Path, bands: Array) -> None:
    """Write a channels-last array exactly, to TIFF or NPY."""
    with _replacing(path) as file:
        if check_suffix(path, ARRAY_SUFFIXES) == ".npy":
            np.save(file, bands)
        else:
            import tifffile

            tifffile.imwrite(file, bands, photometric="minisblack", planarconfig="contig")


def write_image(path: str | os.PathLike[str], picture: Array) -> None:
    """Write a grey, RGB or RGBA picture, uint8 or float in 0..1, with 8 bits a channel."""
    from PIL import Image

    path, picture = Path(path), _on_host(picture, "picture")
    suffix = check_suffix(path, PICTURE_SUFFIXES)
    if picture.dtype.kind in "fb":
        picture = np.rint(np.clip(picture, 0, 1) * 255).astype(np.uint8)
    if picture.dtype != np.uint8:
        raise TypeError(f"picture must be uint8 or float in 0..1, not {picture.dtype}")
    with _replacing(path) as file:
        kind = Image.registered_extensions()[suffix]
        Image.fromarray(picture).save(file, kind, **_SAVE_OPTIONS.get(kind, {}))


def check_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """Return the suffix of `path` in lower case, if it is one of `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    return path.suffix.lower()


def _on_host(array: Array, name: str) -> Array:
    with enter(array, "cpu") as call:
        return call.take(array, name)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    path = Path(os.path.realpath(path))  # Write through a link, rather than replace it.
    partial = path.with_name(f".gpuseg-{secrets.token_hex(6)}.part")
    try:
        with partial.open("w+b") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
