"""The commands that take label files further, and ``gpuseg proposals``."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gpuseg import io, regions
from gpuseg.backend import computed, is_dask
from gpuseg.cli import companions, options
from gpuseg.cli.batches import Batch, with_spacing
from gpuseg.cli.object_table import rows_of
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Summary, Write
from gpuseg.io import formats
from gpuseg.io.label_files import as_labels
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.places import Place
from gpuseg.io.polygons import POLYGON_SUFFIXES, on_map, write_features
from gpuseg.io.tables import TABLE_SUFFIXES
from gpuseg.io.writing import LABEL_SUFFIXES

_Image = Annotated[Path | None, Option(help="A picture to measure in each region.")]
_StartLabel = Annotated[int, Option(help="Lower labels are left out.")]


@options.with_options_of(regions.split)
def split(batch: Batch, own: dict[str, Any], start_label: _StartLabel = 1) -> None:
    """Part the touching objects in a mask or in labels."""

    def work(job: Job, pixels: HostOrDask, reading: dict[str, Any]) -> Write:
        if formats.suffix(job.source) in formats.JPEG:
            labels = companions.as_mask(job.source, pixels, reading["channel_axis"])
        else:
            labels = as_labels(job.source, pixels, reading["channel_axis"])
        given = with_spacing(own, job.place, labels.ndim)
        objects = regions.split(labels, **given, start_label=start_label, device=batch.device)
        write = partial(job.write, "output", objects, nodata=start_label - 1)
        return _counting(write, int(objects.max()) - start_label + 1)

    _refuse_range(batch)
    output = batch.array_output(batch.output, LABEL_SUFFIXES)
    batch.run(work, {"output": output}, [], is_stored=True, timed_by=attrgetter("source"))


@options.with_options_of(regions.measure)
def measure(
    batch: Batch, own: dict[str, Any], image: _Image = None, start_label: _StartLabel = 1
) -> None:
    """Write each region's size, place, shape and values to CSV."""

    def work(job: Job, pixels: HostOrDask, reading: dict[str, Any]) -> Write:
        _, _, table = _measured(batch, job, pixels, reading, image, own, start_label)
        if job.series is None:
            write = partial(io.write_table, job.outputs["output"], table)
        else:
            write = partial(job.series.add_rows, job.outputs["output"], rows_of(job, table))
        return _counting(write, len(table.label))

    def timed_by(job: Job) -> Path:
        return job.source if image is None else _image_for(batch, job, image)

    _refuse_range(batch)
    output = Output(batch.output, TABLE_SUFFIXES, batch.ending("csv"))
    batch.run(work, {"output": output}, [image], is_stored=True, timed_by=timed_by)


@options.with_options_of(regions.measure)
def polygons(
    batch: Batch,
    own: dict[str, Any],
    image: _Image = None,
    start_label: _StartLabel = 1,
    layer: Annotated[
        str | None, Option(help="The layer to add or replace. Default: the file's name.")
    ] = None,
    simplify: Annotated[
        float, Option(help="Straighten bends of up to about this many pixels, along shared edges.")
    ] = 0,
) -> None:
    """Write each region, with its measurements, to GeoPackage or GeoJSON."""

    def work(job: Job, pixels: HostOrDask, reading: dict[str, Any]) -> Write:
        labels, place, table = _measured(batch, job, pixels, reading, image, own, start_label)
        features = labels, on_map(place), table, start_label, layer, simplify
        return _counting(
            partial(write_features, job.outputs["output"], *features), len(table.label)
        )

    _refuse_range(batch)
    output = Output(batch.output, POLYGON_SUFFIXES, batch.ending("gpkg"))
    # Its writer and GDAL's reader both change the warning filters, which threads share.
    batch.run(work, {"output": output}, [image], is_stored=True, overlaps=False)


@options.with_options_of(regions.proposals)
def proposals(batch: Batch, own: dict[str, Any]) -> None:
    """Write ranked boxes that may hold objects to CSV."""

    def work(job: Job, image: HostOrDask, reading: dict[str, Any]) -> Write:
        arguments = companions.with_features(own | reading, job, image)
        found = regions.proposals(computed(image), **arguments)
        write = partial(io.write_table, job.outputs["output"], found)
        return _counting(write, len(found.boxes), "boxes")

    output = Output(batch.output, TABLE_SUFFIXES, batch.ending("csv"))
    batch.run(work, {"output": output}, [own["features"]])


def _measured(
    batch: Batch,
    job: Job,
    pixels: HostOrDask,
    reading: dict[str, Any],
    image: Path | None,
    own: dict[str, Any],
    start_label: int,
) -> tuple[HostOrDask, Place | None, regions.Measurements[Any]]:
    """Return the labels, their place and their table. The image may know more of that place."""
    labels = as_labels(job.source, pixels, reading["channel_axis"])
    values, axis = None, None
    place = job.place
    if image is not None:
        path = _image_for(batch, job, image)
        values, axis, _ = companions.read(path, job, is_dask(labels), batch.page, is_stored=True)
        batch.check_visible(path, values, job.frame)
        if (other := companions.place_of(path, job, batch.page)) is not None:
            place = other if place is None else place.with_more_from(other)
    given = with_spacing(own, place, labels.ndim)
    table = regions.measure(
        labels, values, **given, channel_axis=axis, start_label=start_label, device=batch.device
    )
    return labels, place, table


def _image_for(batch: Batch, job: Job, image: Path) -> Path:
    path = companions.path_of(image, job)
    return path if formats.is_hdf5(job.source) else batch.with_dataset(path)


def _counting(write: Callable[[], object], count: int, things: str = "regions") -> Write:
    def summarizing() -> Summary:
        write()
        return f"{count} {things}", {things: count}

    return summarizing


def _refuse_range(batch: Batch) -> None:
    if batch.data_range is not None:
        raise ValueError("--data-range does not apply to labels")
