"""Pictures from files, with one library per format."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import Array

MOST_PIXELS = 500_000_000
"""A file whose header claims more is refused before it is decoded."""

TIFF_SUFFIXES = (".tif", ".tiff")
_GDAL_NODATA = 42113
_PNG_BIT_DEPTH_AT = 24
# EXIF and TIFF orientations: transpose or not, then the step along rows and along columns.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_ORIENTATION_TAG = 274


def read_image(path: str | os.PathLike[str]) -> Array:
    """Read a picture as it is meant to be seen: upright, in grey or RGB, at its full depth.

    Returns ``(H, W)`` or ``(H, W, C)``; an NPY file comes back as stored. If any pixel is fully
    transparent or holds a TIFF's nodata value, the result is a NumPy masked array, whose mask
    every gpuseg function honours.

    Raises OSError if the file cannot be opened, and ValueError, naming the file and the cause,
    if it cannot be decoded.
    """
    path = Path(path)
    with decoding(path):
        if path.suffix.lower() == ".npy":
            return np.array(np.load(path, mmap_mode="r", allow_pickle=False))
        reader = _read_tiff if path.suffix.lower() in TIFF_SUFFIXES else _read_with_pillow
        pixels, hidden, orientation = reader(path)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if hidden is not None and hidden.any():
        hidden = hidden if pixels.ndim == 2 else np.repeat(hidden[..., None], pixels.shape[-1], -1)
        pixels = np.ma.MaskedArray(pixels, hidden)
    transpose, down, across = _ORIENTATIONS.get(orientation, (False, 1, 1))
    upright = (pixels.swapaxes(0, 1) if transpose else pixels)[::down, ::across]
    return upright if upright.flags.c_contiguous and upright.flags.writeable else upright.copy()


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Check that `path` opens, then turn any decoder's complaint into one ValueError."""
    path.open("rb").close()
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each codec has its own exception types.
        raise ValueError(f"cannot read {path}: {error}") from error


def _check_claimed_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_PIXELS:
        raise ValueError(f"it has {math.prod(shape):,} pixels and the limit is {MOST_PIXELS:,}")


def _read_with_pillow(path: Path) -> tuple[Array, Array | None, int]:
    from PIL import Image

    with _open_any_size(path) as file:
        _check_claimed_size(file.size)
        orientation = file.getexif().get(_ORIENTATION_TAG, 1)
        if file.format == "PNG" and _png_bit_depth(path) == 16 and file.mode != "I;16":
            import imagecodecs  # Pillow would drop the low 8 bits.

            pixels = imagecodecs.png_decode(path.read_bytes())
            has_alpha = pixels.shape[-1] in (2, 4)
        elif file.mode in ("I", "I;16", "F"):
            pixels = np.asarray(file)
            key = file.info.get("transparency")
            return pixels, None if key is None else pixels == key, orientation
        else:
            has_alpha = file.has_transparency_data
            mode = "L" if Image.getmodebase(file.mode) == "L" else "RGB"
            pixels = np.asarray(file.convert(mode + "A" * has_alpha))
    if has_alpha:
        return pixels[..., :-1], pixels[..., -1] == 0, orientation
    return pixels, None, orientation


def _open_any_size(path: Path) -> Any:
    """Open with Pillow's size limit off: it is lower than ours, and refuses real photographs."""
    from PIL import Image

    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        return Image.open(path)
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_BIT_DEPTH_AT + 1)[-1]


def _read_tiff(path: Path) -> tuple[Array, Array | None, int]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page, axes = series.keyframe, series.get_axes(False)
        sizes = list(zip(axes, series.get_shape(False), strict=True))
        _check_claimed_size(tuple(size for axis, size in sizes if axis not in "SC"))
        if stack := [size for axis, size in sizes if axis not in "YXSC" and size > 1]:
            raise ValueError(f"it is a stack of {math.prod(stack)} pictures; save one on its own")
        pixels = series.asarray().reshape(series.get_shape(False))
        pixels = np.moveaxis(pixels, (axes.index("Y"), axes.index("X")), (0, 1))
        pixels = pixels.reshape(*pixels.shape[:2], -1)

        hidden = np.zeros(pixels.shape[:2], bool)
        if _GDAL_NODATA in page.tags:
            nodata = float(page.tags[_GDAL_NODATA].value)
            # Among integers, a pixel is real if any band is: black water has a zero band.
            matches = np.isnan(pixels) if math.isnan(nodata) else pixels == nodata
            hidden |= matches.any(axis=-1) if pixels.dtype.kind == "f" else matches.all(axis=-1)
        alphas = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
        if page.extrasamples and page.extrasamples[-1] in alphas:
            hidden |= pixels[..., -1] == 0
            pixels = pixels[..., :-1]
        return _tiff_colours(pixels, page), hidden, page.tags.valueof(_ORIENTATION_TAG, 1)


def _tiff_colours(pixels: Array, page: Any) -> Array:
    """Return stored samples as grey, RGB or bands."""
    kind = page.photometric.name
    if kind == "PALETTE":
        high_bytes = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        return high_bytes.T.astype(np.uint8)[pixels[..., 0].astype(np.intp)]
    if kind == "MINISWHITE" and pixels.dtype.kind in "bu":
        return ~pixels if pixels.dtype == bool else 2**page.bitspersample - 1 - pixels
    if kind == "SEPARATED" and pixels.shape[-1] == 4 and pixels.dtype.kind == "u":
        light = (~pixels).astype(np.float32)
        rgb = light[..., :3] * light[..., 3:] / np.iinfo(pixels.dtype).max
        return np.rint(rgb).astype(pixels.dtype)
    if kind in ("CIELAB", "ICCLAB", "ITULAB"):
        raise ValueError("it is stored as Lab; save it as RGB")
    return pixels
