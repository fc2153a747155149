"""``gpuseg watershed``."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import gpuseg
from gpuseg.algorithms.watershed import strokes
from gpuseg.algorithms.watershed.markers import are_seeds
from gpuseg.backend import HostArray, computed, is_dask
from gpuseg.cli import companions, options, paths
from gpuseg.cli.batches import Batch
from gpuseg.cli.paths import Job
from gpuseg.cli.pipeline import Summary
from gpuseg.cli.segmenters import Segmenting
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.io import formats
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture
from gpuseg.io.reading import read_alpha


@options.with_options_of(gpuseg.watershed)
def watershed(
    batch: Batch,
    shared: Segmenting,
    own: dict[str, Any],
    markers: Annotated[
        Path | None,
        Option(
            help="Seeds on black or transparency: labels, or strokes in a colour for each region. "
            "If they all have one value, each connected seed is a region. Default: deep minima."
        ),
    ] = None,
    invert: Annotated[
        bool, Option("--invert", help="With --elevation, for dark walls or peaks such as crowns.")
    ] = False,
) -> None:
    if invert and not own["elevation"]:
        raise ValueError("--invert applies only with --elevation")

    def segment(
        job: Job, image: HostOrDask, arguments: dict[str, Any]
    ) -> tuple[HostOrDask, Summary]:
        seeds = None
        if markers is not None:
            path = paths.companion(markers, job.source, job.folder)
            seeds = _lazy_labels(path, job) if is_dask(image) else None
            seeds = _labels_in(path, job, shared.start_label) if seeds is None else seeds
            seeds = _as_markers(seeds, shared.start_label)
        if invert:
            image = -image if image.dtype.kind == "f" else ~image
        labels = gpuseg.watershed(image, seeds, **arguments)
        count = int(np.sum(np.unique(labels) != shared.start_label - 1))
        return labels, (f"{count} regions", {"regions": count})

    shared.run(batch, gpuseg.watershed, own, segment, also_read=[markers] if markers else [])


def _as_markers(seeds: HostOrDask, start_label: int) -> HostOrDask:
    """Seeds that all have one value become a mask."""
    is_seed = companions.filled(are_seeds(seeds, start_label))
    return is_seed if len(computed(np.unique(seeds[is_seed]))) == 1 else seeds


def _lazy_labels(path: Path, job: Job) -> HostOrDask | None:
    """Return a file's labels in chunks. A painting has none, since its strokes are judged whole."""
    labels, axis, _ = companions.read(path, job, is_chunked=True, is_stored=True)
    if axis not in (None, "auto") or formats.suffix(path) in formats.PHOTOS or not is_dask(labels):
        return None
    flags = labels.map_blocks(_is_painted, chunks=(1,) * labels.ndim, dtype=bool)
    return None if flags.any() else labels


def _is_painted(block: HostArray) -> HostArray:
    colors = _in_8_bits(block, None)
    is_soft = colors is not None and strokes.are_soft(colors, None)
    has_black_paint = np.ma.is_masked(block) and np.ma.filled(block == 0, False).any()
    return np.full((1,) * block.ndim, is_soft or has_black_paint)


def _labels_in(path: Path, job: Job, start_label: int) -> HostOrDask:
    is_lossy = formats.suffix(path) in formats.JPEG
    colors, alpha = _painting_in(path, job)
    if colors is not None and (is_lossy or strokes.are_soft(colors, alpha)):
        seeds = strokes.seeds_of(colors, alpha, is_lossy)
    else:
        seeds = companions.read_labels(path, job)
    is_black = np.ma.filled(seeds == 0, False)
    if alpha is not None and 0 < is_black.sum() < np.ma.count_masked(seeds):
        seeds = seeds.astype(np.int32) + start_label  # Black paint on transparency.
    return seeds


def _painting_in(path: Path, job: Job) -> tuple[HostArray | None, HostArray | None]:
    """Return a file's colours and any transparency in 8 bits, if a paint program could save it."""
    pixels, axis, _ = companions.read(path, job)
    colors = _in_8_bits(pixels, axis)
    if colors is None or (alpha := read_alpha(path)) is None or alpha.min() > 0:
        return colors, None
    alpha = companions.aligned(Picture(alpha, None), path, job)
    return colors, np.rint(255 * alpha).astype(np.uint8)


def _in_8_bits(pixels: HostArray, axis: ChannelAxis) -> HostArray | None:
    is_picture = pixels.ndim == 2 or (axis == -1 and pixels.shape[2:] == (3,))
    if not is_picture or pixels.dtype not in (np.uint8, np.uint16):
        return None
    return (np.atleast_3d(np.ma.filled(pixels, 0)) >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
