"""From a `Matte` to the files of its cut-out, which keep the source's values, depth and tags."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.algorithms.matting.api import Matte
from gpuseg.algorithms.matting.compositing import over
from gpuseg.backend import CpuBackend, HostArray, InputArray, is_dask
from gpuseg.imaging.inputs import ChannelAxis, check_same_shape, find_layout
from gpuseg.imaging.ranges import DataRange
from gpuseg.io import backgrounds, depths, formats, metadata
from gpuseg.io.backgrounds import Background
from gpuseg.io.data_arrays import is_data_array
from gpuseg.io.formats import PathLike
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.levels import FRACTIONS, Levels, channels_last, colors_of
from gpuseg.io.metadata import Like
from gpuseg.io.places import Place
from gpuseg.io.reading import read_alpha
from gpuseg.io.tags import Tags
from gpuseg.io.writing import (
    PICTURE_SUFFIXES,
    TRANSPARENT_SUFFIXES,
    as_host_or_dask,
    check_suffix,
    with_place,
    write_samples,
)

_STRIP_ROWS = 16  # So few that a strip's temporary arrays stay in the cache.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)  # Of a layer's values.
_HALF_A_LEVEL = 0.5 / 255  # Clipping by no more than this is only rounding.


def write_cutout(
    path: PathLike,
    image: InputArray,
    matte: Matte[Any],
    *,
    like: Like = None,
    background: Any = None,
    alpha_path: PathLike | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
) -> None:
    """Write a matte's subject, with the very values, the depth and the tags of its source.

    Parameters
    ----------
    path : str or path-like
        A PNG, WebP, TIFF or OpenEXR file. With a background it may be JPEG too.
    image : array
        The picture that the matte is of. A Dask array is written to TIFF chunk by chunk.
    matte : Matte
        From `gpuseg.bayesian_matting` or `gpuseg.matting.key`.
    like : str, path-like or DataArray
        Where the picture came from, as in `write_image`. A file's own alpha multiplies the matte's.
    background : str, path-like or array
        A colour such as "white" or (0, 0.5, 1), or a picture, which is scaled and cropped to cover
        the source. By default the background is transparent.
    alpha_path : str or path-like
        Also write alpha as a grey picture.
    channel_axis, data_range : optional
        Those that the matte was made with.
    """

    def placed(array: Any, name: str) -> tuple[HostOrDask, Place | None]:
        if not is_data_array(array) and len(array.shape) > 2:
            axis = find_layout(image, channel_axis, "image")[1]
            array = channels_last(as_host_or_dask(array, name), axis)
        return with_place(array, like, name, has_bands=True)

    pixels, place = placed(image, "image")
    front, alpha = (placed(each, "matte")[0] for each in (matte.foreground, matte.alpha))
    file = Path(like) if isinstance(like, str | os.PathLike) else None
    source = Source(
        pixels, -1, data_range, file, place, file and read_alpha(file, is_chunked=is_dask(pixels))
    )
    behind = None if background is None else backgrounds.read(background)
    write(
        Path(path), source, front, alpha, behind, None if alpha_path is None else Path(alpha_path)
    )


class Source(NamedTuple):
    """The picture that a subject is cut from."""

    pixels: HostOrDask
    channel_axis: ChannelAxis
    data_range: DataRange
    file: Path | None
    place: Place | None
    opacity: HostOrDask | None  # Its own alpha.


def write(
    path: Path,
    picture: Source,
    foreground: HostOrDask,
    alpha: HostOrDask,
    background: Background | None,
    alpha_path: Path | None,
) -> None:
    check_suffix(path, TRANSPARENT_SUFFIXES if background is None else PICTURE_SUFFIXES)
    if alpha_path is not None:
        check_suffix(alpha_path, PICTURE_SUFFIXES)
    for each, samples, tags in files(path, picture, foreground, alpha, background, alpha_path):
        write_samples(each, samples, picture.place, tags)


def files(
    path: Path,
    picture: Source,
    foreground: HostOrDask,
    alpha: HostOrDask,
    background: Background | None,
    alpha_path: Path | None,
) -> Iterator[tuple[Path, HostOrDask, Tags]]:
    """Yield what each file is to hold.

    `foreground` is laid out as the source is, and at the levels that a `Matte` of it has.
    """
    image, channel_axis, data_range, file, _, opacity = picture
    shape, axis = find_layout(image, channel_axis, "image")
    check_same_shape("matte", alpha.shape, shape)
    source, front = (colors_of(channels_last(each, axis)) for each in (image, foreground))
    alpha = alpha if opacity is None else alpha * opacity
    layers = [front, source, alpha[..., None]]
    depth = _depth_of(image.dtype)
    if background is not None:
        layers.append(background.covering(shape))
        if background.pixels.shape[:2] != (1, 1):  # A plain colour has no depth to keep.
            depth = np.promote_types(depth, _depth_of(background.pixels.dtype))

    tags = metadata.tags_of(file)
    # A grey profile can describe only a grey file.
    is_gray = tags.has_gray_profile and all(layer.shape[-1] == 1 for layer in layers)
    dtype = depths.nearest(depth, formats.suffix(path))
    layer_levels = Levels.of_layers(image, axis, data_range)
    source_levels = layer_levels.in_file(file, image.dtype, data_range)
    keeps_units = dtype.kind == _depth_of(image.dtype).kind == "f"
    composition = _Composition(
        path,
        dtype,
        colors=1 if is_gray else 3,
        layer_levels=layer_levels,
        source_levels=source_levels,
        background_levels=None if background is None else background.levels,
        levels=source_levels if keeps_units else Levels.of_dtype(dtype),
    )
    yield path, composition.compose(layers), tags
    if alpha_path is not None:
        samples = depths.convert(alpha, depths.nearest(depth, formats.suffix(alpha_path)))
        yield alpha_path, samples, Tags(resolution=tags.resolution)


def _depth_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the sample type of pictures that holds `dtype`. Other integers need floats."""
    return np.promote_types(dtype, np.uint8 if dtype.char in "?BH" else np.float16)


@dataclass(frozen=True)
class _Composition:
    """How to make one output's samples: colours and alpha, or colours over a background."""

    path: Path
    dtype: np.dtype[Any]
    colors: int
    layer_levels: Levels
    source_levels: Levels
    background_levels: Levels | None
    levels: Levels  # The output's.

    @property
    def bands(self) -> int:
        return self.colors + (self.background_levels is None)

    def compose(self, layers: list[HostOrDask]) -> HostOrDask:
        """`layers` are the foreground, the source, alpha and any background, channels last."""
        if is_dask(layers[0]):
            picture = self._compose_chunks(layers)
        else:
            picture = self._compose_block(*layers)
        return picture[..., 0] if self.bands == 1 else picture

    def _compose_chunks(self, layers: list[HostOrDask]) -> HostOrDask:
        from gpuseg.chunked.tiled_image import as_dask

        plane: tuple[tuple[int, ...], ...] = as_dask(layers[0], "layer").chunks[:2]
        front, *others = (as_dask(each, "layer").rechunk((*plane, -1)) for each in layers)
        meta = np.empty((0, 0, 0), self.dtype)
        chunks = (*plane, (self.bands,))
        return front.map_blocks(self._compose_block, *others, chunks=chunks, meta=meta)

    def _compose_block(self, *layers: HostArray) -> HostArray:
        picture = np.empty((*layers[0].shape[:2], self.bands), self.dtype)

        def compose(top: int) -> None:
            rows = slice(top, top + _STRIP_ROWS)
            self._compose_strip(picture[rows], *(layer[rows] for layer in layers))

        with CpuBackend() as host:
            host.map(compose, range(0, len(picture), _STRIP_ROWS))
        return picture

    def _compose_strip(
        self,
        out: HostArray,
        front: HostArray,
        source: HostArray,
        alpha: HostArray,
        behind: HostArray | None = None,
    ) -> None:
        real = np.result_type(source.dtype, self.dtype, np.float32)
        values = self._in_source_units(front, source, real)
        values = self.source_levels.convert(values, self.levels, real)
        if behind is not None and self.background_levels is not None:
            behind = self.background_levels.convert(behind, self.levels, real)
            out[...] = self._as_samples(over(values, alpha, behind))
            return
        out[..., -1] = opacity = depths.convert(alpha[..., 0], self.dtype)
        for band in range(self.colors):  # NumPy is slow along so short an axis.
            own = values[..., band % values.shape[-1]]
            # A clear pixel's colour is erased, so that the file does not hold the old background.
            out[..., band] = self._as_samples(np.where(opacity == 0, 0, own))

    def _in_source_units(
        self, front: HostArray, source: HostArray, real: np.dtype[Any]
    ) -> HostArray:
        """Return the foreground, as the source's very values wherever it is the source's colour."""
        levels = self.layer_levels
        is_integer = source.dtype.char in "BH"
        if is_integer and self.dtype.kind == "u" and levels.matches(self.source_levels):
            return FRACTIONS.convert(front, levels, real)  # Rounding makes it exact.
        source = np.ma.filled(source, 0)
        fractions = levels.convert(source, FRACTIONS, real)
        own = fractions.clip(*levels.bounds)
        # What the layer's bounds took from the pixel comes back.
        values = FRACTIONS.convert(front + (fractions - own), levels, real)
        if is_integer:  # A `data_range` may reach past the dtype's.
            values = values.clip(0, depths.white_of(source.dtype))
        return np.where(abs(front - own) <= _ROUNDING * np.maximum(abs(own), 1), source, values)

    def _as_samples(self, values: HostArray) -> HostArray:
        """Return values at the output's levels in its dtype, unless they would saturate."""
        if self.dtype.kind == "f":
            return depths.convert(values, self.dtype)
        white = depths.white_of(self.dtype)
        least, greatest = values.min() / white, values.max() / white
        if least < -_HALF_A_LEVEL or greatest > 1 + _HALF_A_LEVEL:
            beyond = "below black" if greatest <= 1 + _HALF_A_LEVEL else "above white"
            raise ValueError(
                f"cannot write {self.path}: the cut-out has values {beyond}, which would saturate "
                "in this format; write .tif or .exr, or give a data range that holds them"
            )
        return np.rint(values if least >= 0 and greatest <= 1 else values.clip(0, white))
