"""Label images and pictures to files. A write either completes or leaves the old file."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gpuseg.backend import Array, is_dask, on_host
from gpuseg.io import streams, tiff
from gpuseg.io.atomic import replacing_file

PathLike: TypeAlias = str | os.PathLike[str]

ARRAY_SUFFIXES = (*tiff.SUFFIXES, ".npy", ".zarr")
LABEL_SUFFIXES = (*ARRAY_SUFFIXES, ".png")
TRANSPARENT_SUFFIXES = (".png", ".webp", *tiff.SUFFIXES)
PICTURE_SUFFIXES = (*TRANSPARENT_SUFFIXES, ".jpg", ".jpeg")
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {"JPEG": {"quality": 95}, "WEBP": {"lossless": True}}


def write_labels(path: PathLike, labels: Array, *, like: PathLike | None = None) -> None:
    """Write integer labels exactly: to TIFF, NPY or Zarr, or to 16-bit PNG if they fit.

    A Dask array is written chunk by chunk, except to PNG. `like` names the file that the labels
    came from: its georeferencing is copied to a TIFF, and any other format gives a warning.
    """
    path, labels = Path(path), _taken(labels, "labels")
    if labels.dtype.kind not in "biu":
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    if check_suffix(path, LABEL_SUFFIXES) != ".png":
        write_array(path, labels, has_bands=False, like=like)
        return
    labels = _computed(labels)
    if labels.ndim != 2 or labels.min() < 0 or labels.max() > 65535:
        raise ValueError(
            f"cannot write {path}: PNG holds one plane of labels from 0 to 65535, and these are "
            f"{labels.shape} from {labels.min()} to {labels.max()}; use TIFF (.tif)"
        )
    _write_with_pillow(path, labels.astype(np.uint16), like)


def write_image(path: PathLike, picture: Array, *, like: PathLike | None = None) -> None:
    """Write a grey, RGB or RGBA picture, uint8 or float in 0..1, with 8 bits a channel.

    `like`, and a Dask array written to TIFF, are as in `write_labels`.
    """
    path, picture = Path(path), _taken(picture, "picture")
    suffix = check_suffix(path, PICTURE_SUFFIXES)
    if picture.ndim < 2 or picture.shape[2:] not in ((), (3,), (4,)):
        raise ValueError(f"picture must be (H, W), (H, W, 3) or (H, W, 4), not {picture.shape}")
    if picture.dtype.kind in "fb":
        picture = np.rint(np.clip(picture, 0, 1) * 255).astype(np.uint8)
    if picture.dtype != np.uint8:
        raise TypeError(f"picture must be uint8 or float in 0..1, not {picture.dtype}")
    if suffix in tiff.SUFFIXES:
        colour = {"photometric": "rgb"} if picture.ndim == 3 else {}
        streams.write_tiff(path, picture, bool(colour), extratags=_tags(like, path), **colour)
    else:
        _write_with_pillow(path, _computed(picture), like)


def write_array(path: Path, array: Array, has_bands: bool, like: PathLike | None = None) -> None:
    """Write a host or Dask array exactly. `has_bands` says that its last axis is channels."""
    suffix, tags = check_suffix(path, ARRAY_SUFFIXES), _tags(like, path)
    if suffix in tiff.SUFFIXES:
        streams.write_tiff(path, array, has_bands, extratags=tags)
    else:
        (streams.write_npy if suffix == ".npy" else streams.write_zarr)(path, array)


def check_suffix(path: Path, suffixes: Sequence[str]) -> str:
    """Return the suffix of `path` in lower case, if it is one of `suffixes`."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    return path.suffix.lower()


def _taken(array: Array, name: str) -> Array:
    return array if is_dask(array) else on_host(array, name)


def _computed(array: Array) -> Array:
    return on_host(array.compute(), "array") if is_dask(array) else array


def _tags(like: PathLike | None, path: Path) -> list[tuple[Any, ...]]:
    tags = [] if like is None else tiff.georeferencing(Path(like))
    if tags and path.suffix.lower() not in tiff.SUFFIXES:
        warnings.warn(f"{path} cannot keep the georeferencing of {like}; TIFF can", stacklevel=2)
    return tags


def _write_with_pillow(path: Path, array: Array, like: PathLike | None) -> None:
    from PIL import Image

    _tags(like, path)
    kind = Image.registered_extensions()[path.suffix.lower()]
    with replacing_file(path) as file:
        Image.fromarray(array).save(file, kind, **_SAVE_OPTIONS.get(kind, {}))
