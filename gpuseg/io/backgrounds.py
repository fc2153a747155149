"""The colour or picture behind a cut-out."""

import os
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray, to_numpy
from gpuseg.imaging.inputs import ChannelAxis, find_layout, require_2d
from gpuseg.io.levels import Levels, channels_last, colors_of
from gpuseg.io.pictures import is_gray
from gpuseg.io.reading import read_picture


class Background(NamedTuple):
    pixels: HostArray  # Grey or RGB, channels last, at the file's depth.
    levels: Levels

    def covering(self, shape: tuple[int, ...], aspect: Fraction | int = 1) -> HostArray:
        """Return the pixels, scaled and cropped to `shape`, whose pixels have this `aspect`."""
        if self.pixels.shape[:2] == (1, 1) or (self.pixels.shape[:2], aspect) == (shape, 1):
            return np.broadcast_to(self.pixels, (*shape, self.pixels.shape[-1]))
        bands = np.moveaxis(self.pixels, -1, 0)
        return np.dstack([_fitted(band, shape, aspect) for band in bands])


def read(given: Any) -> Background:
    """Take a colour's name, a file or an array. A picture is black where it is masked."""
    from PIL import ImageColor

    path = Path(given) if isinstance(given, str | os.PathLike) else None
    channel_axis: ChannelAxis = "auto"
    if path is None:
        image = given if np.ma.isMaskedArray(given) else to_numpy(given, "background")
        image = image[None, None] if image.ndim == 1 else image
    elif path.suffix or path.exists():
        image, channel_axis, _ = read_picture(path)
    else:
        image = np.array([[ImageColor.getrgb(str(given))[:3]]], np.uint8)
    shape, axis = find_layout(image, channel_axis, "background")
    require_2d("background")(shape)
    levels = Levels.of_layers(image, axis, None).in_file(path, image.dtype)
    pixels = colors_of(channels_last(np.ma.filled(image, 0), axis))
    return Background(pixels[..., :1] if is_gray(pixels) else pixels, levels)


def _fitted(band: HostArray, shape: tuple[int, ...], aspect: Fraction | int) -> HostArray:
    from PIL import Image, ImageOps

    band = band if band.dtype == np.uint8 else band.astype(np.float32)
    shown = ImageOps.fit(Image.fromarray(band), (max(round(shape[1] * aspect), 1), shape[0]))
    fitted = np.asarray(shown.resize((shape[1], shape[0])))
    return fitted.clip(band.min(), band.max())  # Without the filter's overshoot.
