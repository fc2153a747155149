"""JPEG, PNG, WebP, BMP and GIF, through Pillow."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import Array
from gpuseg.io.limits import check_claim
from gpuseg.io.pictures import ORIENTATION_TAG, Picture, hiding, is_grey, upright

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF")  # Pillow's others lose depth or run programs.
_PNG_BIT_DEPTH_AT = 24
_limit_lock = threading.Lock()


def read(path: Path, page: int | None) -> Picture:
    with _open_any_size(path) as file:
        check_claim(file.width * file.height, 4)
        # A JPEG's further frames are previews and depth maps.
        frames = 1 if file.format == "MPO" else getattr(file, "n_frames", 1)
        if page is None and frames > 1:
            raise ValueError(f"it is an animation of {frames} frames; choose one with page")
        if page is not None and page >= frames:
            raise ValueError(f"it has no page {page}: the last is {frames - 1}")
        file.seek(page or 0)
        has_no_grey = file.mode in ("P", "PA") or file.format in ("WEBP", "GIF")
        bands, hidden = _decode(file, path)
        bands = bands[..., :1] if has_no_grey and is_grey(bands) else bands
        return upright(hiding(bands, hidden), file.getexif().get(ORIENTATION_TAG, 1))


def _decode(file: Any, path: Path) -> tuple[Array, Array | None]:
    from PIL import Image

    if file.mode in ("I", "I;16"):
        grey, key = np.asarray(file), file.info.get("transparency")
        return grey[..., None], None if key is None else grey == key
    if file.format == "PNG" and _png_bit_depth(path) == 16:
        import imagecodecs  # Pillow would drop the low 8 bits.

        file.load()  # It names a fault better.
        bands = imagecodecs.png_decode(path.read_bytes())
    else:
        mode = "L" if Image.getmodebase(file.mode) == "L" else "RGB"
        bands = np.atleast_3d(np.asarray(file.convert(mode + "A" * file.has_transparency_data)))
    return (bands[..., :-1], bands[..., -1] == 0) if bands.shape[-1] in (2, 4) else (bands, None)


def _open_any_size(path: Path) -> Any:
    """Open with Pillow's size limit off: it is lower than ours, and refuses real photographs."""
    from PIL import Image, UnidentifiedImageError

    with _limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError(
                "it is not a JPEG, PNG, WebP, BMP or GIF picture, and not named .tif or .npy"
            ) from None
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_BIT_DEPTH_AT + 1)[-1]
