"""Files that go with an input, such as its mask. Each is turned to lie as the input does."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuseg.backend import HostArray, is_dask
from gpuseg.cli import paths
from gpuseg.cli.paths import Job
from gpuseg.imaging.inputs import find_layout
from gpuseg.imaging.inputs.feature_maps import channels_last
from gpuseg.io import formats, metadata
from gpuseg.io.label_files import as_labels
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture
from gpuseg.io.places import Place
from gpuseg.io.reading import read_picture

_MID_GRAY = 127


def read(
    given: Path,
    job: Job,
    is_chunked: bool = False,
    page: int | None = None,
    is_any_size: bool = False,
    **options: Any,
) -> Picture:
    """Read the file `given`, or the job's own in that folder, as `read_picture` does."""
    path = path_of(given, job)
    options |= {"page": page, "level": _level_for(path, job, page)}
    options["chunked_above"] = 0 if is_chunked else math.inf
    if job.series is not None:
        picture = job.series.read(job.frame or 0, path, **options)
    else:
        is_series = job.frame is not None and metadata.timing_of(path)
        picture = read_picture(path, time=job.frame if is_series else None, **options)
    return picture._replace(pixels=aligned(picture, path, job, page, is_any_size))


def path_of(given: Path, job: Job) -> Path:
    return _once(job, paths.companion, given, job.source, job.folder)


def _once(job: Job, function: Callable[..., Any], *arguments: Any) -> Any:
    """Look a thing up once for all the frames of a series."""
    return function(*arguments) if job.series is None else job.series.once(function, *arguments)


def aligned(
    picture: Picture, path: Path, job: Job, page: int | None = None, is_any_size: bool = False
) -> HostOrDask:
    """With `is_any_size`, the picture may cover the job's area at another resolution."""
    pixels, axis, _ = picture
    if job.place is None or (place := place_of(path, job, page)) is None:
        return pixels
    if is_any_size and len(place.shape) == 2 and sorted(place.shape) != sorted(job.place.shape):
        place = place.resized(job.place.shape[-2:])
    ends_in_space = pixels.shape[-len(place.shape) :] == place.shape
    has_bands = not ends_in_space if axis == "auto" else axis is not None
    return job.place.orientation_of(place).apply(pixels, has_bands)


def place_of(path: Path, job: Job, page: int | None) -> Place | None:
    """Return the place of what `read` gives."""
    place = _once(job, metadata.place_of, path, page, _level_for(path, job, page))
    return place.sliced() if place and job.series and len(job.series.shape) == 2 else place


def _level_for(path: Path, job: Job, page: int | None) -> int:
    """A pyramid is read at the level that has the job's shape."""
    return _once(job, metadata.level_of, path, job.place.shape, page) if job.place else 0


def read_labels(given: Path, job: Job) -> HostOrDask:
    labels, axis, _ = read(given, job, is_stored=True)
    return as_labels(path_of(given, job), labels, axis)


def read_features(given: Path, job: Job, image: HostOrDask, channel_axis: Any) -> HostArray:
    """Return a saved feature map, with its channels moved to where the image has them."""
    path = path_of(given, job)
    if formats.suffix(path) != ".npy":
        raise ValueError(f"{path} must be a feature map that numpy.save wrote")
    cells = np.load(path, mmap_mode="r")
    cells = cells[None] if cells.ndim == 3 else cells
    if cells.ndim == 4:
        is_alone = len(cells) == 1 and job.series is None
        if not is_alone and (job.frame is None or job.frame >= len(cells)):
            raise ValueError(f"{path} holds {len(cells)} map(s); each frame needs one of its own")
        cells = cells[0 if is_alone else job.frame]
    shape, axis = find_layout(image, channel_axis, "image")
    cells = cells.transpose(channels_last(cells.shape, shape, None))
    return cells if axis is None else np.moveaxis(cells, -1, axis)


def with_features(arguments: dict[str, Any], job: Job, image: HostOrDask) -> dict[str, Any]:
    """Return a method's `arguments`, with the map in place of any path of features."""
    if (given := arguments.get("features")) is None:
        return arguments
    return arguments | {"features": read_features(given, job, image, arguments["channel_axis"])}


def read_mask(given: Path, job: Job, is_chunked: bool = False) -> HostOrDask:
    """Return True where a mask file is neither 0 nor transparent."""
    values, axis, _ = read(given, job, is_chunked, is_stored=True)
    return as_mask(path_of(given, job), values, axis)


def filled(values: HostOrDask) -> HostOrDask:
    """Return `values` with 0 where they are masked."""
    return values.map_blocks(np.ma.filled, 0) if is_dask(values) else np.ma.filled(values, 0)


def as_mask(path: Path, values: HostOrDask, axis: Any) -> HostOrDask:
    values = filled(values)
    if axis == -1:
        values = values.max(axis=-1)
    if formats.suffix(path) in formats.JPEG:  # Its ringing leaves black above 0 beside an edge.
        return values > _MID_GRAY
    return values != 0


def read_trimap(
    given: Path, job: Job, is_chunked: bool = False, is_any_size: bool = False
) -> HostOrDask:
    """Read a trimap or a rough mask, which may be in a cut-out's alpha channel."""
    options: dict[str, Any] = {"is_any_size": is_any_size, "keeps_alpha": True}
    values, axis, is_indexed = read(given, job, is_chunked, is_stored=True, **options)
    if not is_indexed:
        return values
    # Indices tell two classes apart. They are in no order, so more need the palette's shades.
    if axis is None and not ((values > values.min()) & (values < values.max())).any():
        return values
    return read(given, job, is_chunked, **options).pixels
