"""Reading TIFF: microscopy and plain files through tifffile, and GDAL's through GDAL."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.io import formats, gdal, microscopy, tiff_windows
from gpuseg.io.axes import Selection, check_number, not_one_volume
from gpuseg.io.formats import NODATA_TAG, SOFTWARE
from gpuseg.io.limits import check_claimed_size
from gpuseg.io.photometric import Photometric
from gpuseg.io.pictures import OPAQUE, ORIENTATION_TAG, Picture, is_transposed, upright
from gpuseg.io.places import Place
from gpuseg.io.series import Contents, Timing
from gpuseg.io.tags import Resolution, Tags

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage, TiffPageSeries

_GEO_TAGS = (
    33550,  # ModelPixelScale
    33922,  # ModelTiepoint
    34264,  # ModelTransformation
    34735,  # GeoKeyDirectory
    50844,  # RPCCoefficient
)
_SLIDE_EXTRAS = "thumbnail", "label", "macro"
# Values of ExtraSamples: premultiplied and straight alpha.
_ASSOCIATED = 1
_UNASSOCIATED = 2


def read(path: Path, selection: Selection) -> Picture:
    """Read a picture. Several pages are a volume, unless the file names their axis otherwise."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        _check_not_truncated(file)
        chosen, selection = _select(path, file, selection)
        key = chosen[0].keyframe
        photometric = _photometric(key)
        is_geo = _is_georeferenced(path, file)
        has_foreign_nodata = NODATA_TAG in key.tags and not photometric.is_by_gpuseg
        is_ycbcr = photometric.kind == "YCBCR" and "JPEG" not in _compression(key)
        needs_gdal = is_geo or has_foreign_nodata or is_ycbcr or _has_mask(file, key)
        parts = [tiff_windows.stored(path, file, series, selection.level) for series in chosen]
        if needs_gdal and selection.level:
            raise ValueError("its levels need GDAL, which reads only the full resolution here")
        is_first_page = key.offset == file.pages.first.offset and chosen[0].size == key.size
        if needs_gdal and is_first_page and len(parts) == parts[0].pages == 1:
            return gdal.read(path, selection, photometric)
        if is_ycbcr:
            raise ValueError("it has several pages stored as YCbCr; save it as RGB")
        if NODATA_TAG in key.tags:
            text = key.tags[NODATA_TAG].value
            nodata = gdal.nodata(path) if has_foreign_nodata else (int(text),)
            photometric = photometric._replace(nodata=nodata)
        is_chunked = parts[0].is_chunked(selection, len(parts))
        photometric = photometric.resolve(parts[0], selection)
        if selection.only_alpha and photometric.alpha is None:
            return OPAQUE
        loaded = [part.load(selection, is_chunked) for part in parts]
        orientation = _orientation(key, is_geo)
    samples = np.concatenate(loaded, axis=1) if loaded[1:] else loaded[0]
    return upright(photometric.decode(samples), orientation, photometric.gives_indices)


def place_of(path: Path, page: int | None, level: int = 0) -> Place | None:
    """Return the place of the picture, or of the one that holds `page`."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        is_geo = _is_georeferenced(path, file)
        is_slide = formats.suffix(path) in formats.SLIDES
        pictures = _pictures_in(path, file)
        if page is not None:
            pictures, _ = _select(path, file, Selection(page))
        slices, *plane = tiff_windows.stored(path, file, pictures[0]).space
        _, *shrunk = tiff_windows.stored(path, file, pictures[0], level).space
        sides = microscopy.sides_in_tiff(file, file.series.index(pictures[0]), is_slide)
        is_turned = is_transposed(_orientation(pictures[0].keyframe, is_geo))
    slices *= len(pictures)
    shape = [slices] * (slices > 1) + plane[:: -1 if is_turned else 1]
    if is_geo and (place := gdal.place_of(path)):
        steps = np.vstack([[0, 0, 1], place.steps])[-len(shape) :]
        return replace(place, shape=tuple(shape), steps=steps)
    if sides is None:
        return None
    sides = [sides[0], *sides[1:][:: -1 if is_turned else 1]]
    place = Place.of_sides(str(path), shape, sides[-len(shape) :])
    return place and place.resized((*shape[:-2], *shrunk[:: -1 if is_turned else 1]))


def contents_of(path: Path) -> Contents:
    import tifffile

    with tifffile.TiffFile(path) as file:
        _check_not_truncated(file)
        first, *others = _pictures_in(path, file)
        interval, channels = microscopy.interval_and_channels(file, file.series.index(first))
        timing = Timing(tiff_windows.stored(path, file, first).frames, interval)
        kind, bits, *_ = photometric = _photometric(first.keyframe)
    is_plain = kind in ("MINISBLACK", "RGB") and bits >= 8 and not photometric.is_premultiplied
    return Contents(is_shown_as_stored=False) if others else Contents(timing, channels, is_plain)


def read_tags(path: Path) -> Tags:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        resolution = Resolution.from_tiff(page.tags.valueof)
        found = Tags(page.iccprofile, resolution)
        return found.upright(_orientation(page, _is_georeferenced(path, file)))


def sample_type(path: Path) -> np.dtype[Any]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        return np.dtype(file.pages.first.dtype)


def _orientation(page: "TiffPage", is_georeferenced: bool) -> int:
    """Georeferencing describes the pixels as they are stored, so they are not turned."""
    return 1 if is_georeferenced else page.tags.valueof(ORIENTATION_TAG, 1)


def _is_georeferenced(path: Path, file: "TiffFile") -> bool:
    return any(code in file.pages.first.tags for code in _GEO_TAGS) or gdal.has_sidecars(path)


def _has_mask(file: "TiffFile", key: "TiffPage") -> bool:
    """Return whether there is a mask page, or a codec that stores its own."""
    return _compression(key) == "LERC" or any(series.keyframe.is_mask for series in file.series[1:])


def _compression(page: "TiffPage") -> str:
    """ImageJ leaves the tag out, and tifffile's default is a bare number."""
    return str(getattr(page.compression, "name", "NONE"))


def _photometric(page: "TiffPage") -> Photometric:
    kind = page.photometric.name if "PhotometricInterpretation" in page.tags else "MINISBLACK"
    palette = None
    if "LAB" in kind:
        raise ValueError(f"it is stored as {kind}; save it as RGB")
    if kind == "PALETTE":
        high_bytes = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        palette = high_bytes.T.astype(np.uint8)
    extras = enumerate(page.extrasamples, -len(page.extrasamples))
    alpha = next((at for at, extra in extras if extra in (_ASSOCIATED, _UNASSOCIATED)), None)
    return Photometric(
        kind,
        page.bitspersample,
        palette,
        alpha=alpha,
        is_premultiplied=_ASSOCIATED in page.extrasamples,
        is_by_gpuseg=page.software == SOFTWARE,
    )


def _check_not_truncated(file: "TiffFile") -> None:
    """Refuse a truncated file, of which tifffile would read what there is."""
    handle = file.filehandle
    if len(file.pages):
        handle.seek(file.pages.next_page_offset)
    if not len(file.pages) or handle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError("it is truncated: a page is missing")
    for page in (file.pages[0], file.pages[-1]):
        key = page.keyframe
        blocks = list(zip(page.dataoffsets, page.databytecounts, strict=False))
        check_claimed_size(math.prod(key.chunks) // key.samplesperpixel, 1, key.is_contiguous)
        is_plain = key.is_contiguous and all(map(all, blocks)) and not key.is_subsampled
        end = blocks[0][0] + key.nbytes if is_plain else max(map(sum, blocks), default=0)
        if end > handle.size or len(blocks) < math.prod(key.chunked):
            check_claimed_size(key.imagelength * key.imagewidth, 1)
            raise ValueError("it is truncated: some pixels are missing")


def _check_all_planes(series: "TiffPageSeries") -> None:
    """Refuse an image with planes that its metadata promises and no file holds."""
    if series.kind in ("ome", "mmstack", "ndtiff") and not series.is_truncated:
        found = sum(page is not None for page in series)
        needed = series.size // series.keyframe.size
        if found < needed:
            raise ValueError(
                f"{needed - found} of its {needed} planes are missing; a multi-file image needs "
                "all its files, under their own names"
            )


def _pictures_in(path: Path, file: "TiffFile") -> list["TiffPageSeries"]:
    """Return the file's series, without previews and masks."""
    if formats.suffix(path) in formats.SLIDES and not file.is_scn:
        return [max(file.series, key=lambda series: series.size)]
    first, *others = file.series
    return [first] + [
        series
        for series in others
        if not (series.keyframe.is_reduced or series.keyframe.is_mask)
        and series.name.lower() not in _SLIDE_EXTRAS
    ]


def _select(
    path: Path, file: "TiffFile", selection: Selection
) -> tuple[list["TiffPageSeries"], Selection]:
    """Return the series to read, and the selection within each."""
    pictures = _pictures_in(path, file)
    counts = [tiff_windows.stored(path, file, series).pages for series in pictures]
    if selection.page is not None and pictures[1:]:
        check_number("page", selection.page, sum(counts))
        index = int(np.searchsorted(np.cumsum(counts), selection.page, "right"))
        pictures = [pictures[index]]
        selection = selection._replace(page=selection.page - sum(counts[:index]))
    elif pictures[1:]:
        kinds = {(s.shape, s.dtype, *_coloring(s.keyframe)) for s in pictures}
        if len(kinds) > 1 or counts[0] > 1:
            raise not_one_volume(sum(counts))
    for series in pictures:
        _check_all_planes(series)
    return pictures, selection


def _coloring(page: "TiffPage") -> tuple[int, bytes]:
    return page.photometric, b"" if page.colormap is None else page.colormap.tobytes()
