"""From a TIFF's stored samples to colours and a mask."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from gpuseg.backend import Array
from gpuseg.io.pictures import hiding, is_grey

_GDAL_NODATA = 42113


class Meaning(NamedTuple):
    """What a page's samples stand for."""

    kind: str
    bits: int
    palette: Array | None
    nodata: float | None
    has_alpha: bool

    @classmethod
    def of(cls, page: Any) -> Self:
        kind, palette = page.photometric.name, None
        if "LAB" in kind or (kind == "YCBCR" and "JPEG" not in page.compression.name):
            raise ValueError(f"it is stored as {kind}; save it as RGB")
        if kind == "PALETTE":
            high_bytes = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
            palette = high_bytes.T.astype(np.uint8)
            palette = palette[:, :1] if is_grey(palette) else palette
        nodata = float(page.tags[_GDAL_NODATA].value) if _GDAL_NODATA in page.tags else None
        has_alpha = tuple(page.extrasamples[-1:]) in ((1,), (2,))  # Associated, or not.
        return cls(kind, page.bitspersample, palette, nodata, has_alpha)

    @property
    def key(self) -> tuple[str, bytes]:
        return self.kind, b"" if self.palette is None else self.palette.tobytes()

    def apply(self, samples: Array, shown: Array | None = None) -> Array:
        """Return channels-last `samples` as grey, RGB or bands, masked where they are hidden."""
        hidden = [] if shown is None else [shown[..., 0] == 0]
        if self.nodata is not None:
            # Among integers, a pixel is real if any band is: black water has a zero band.
            matches = np.isnan(samples) if math.isnan(self.nodata) else samples == self.nodata
            hidden.append((np.any if samples.dtype.kind == "f" else np.all)(matches, axis=-1))
        if self.has_alpha:
            hidden.append(samples[..., -1] == 0)
            samples = samples[..., :-1]
        return hiding(self._colours(samples), np.any(hidden, axis=0) if hidden else None)

    def _colours(self, samples: Array) -> Array:
        if self.palette is not None:
            return self.palette[samples[..., 0].astype(np.intp)]
        if samples.dtype.kind == "b":
            return ~samples if self.kind == "MINISWHITE" else samples
        if samples.dtype.kind != "u":
            return samples
        samples = 2**self.bits - 1 - samples if self.kind == "MINISWHITE" else samples
        if self.kind == "SEPARATED" and samples.shape[-1] == 4:
            light = (~samples).astype(np.float32)
            rgb = light[..., :3] * light[..., 3:] / np.iinfo(samples.dtype).max
            return np.rint(rgb).astype(samples.dtype)
        return samples * np.uint8(255 // (2**self.bits - 1)) if self.bits < 8 else samples
