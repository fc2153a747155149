"""The segmenting commands."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

from gpuseg import regions
from gpuseg.backend import HostArray, is_dask
from gpuseg.cli import companions, console, options, previews
from gpuseg.cli.batches import Batch, with_spacing
from gpuseg.cli.channel_files import ChannelFiles
from gpuseg.cli.object_table import ObjectTable, rows_of, tagged
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Summary, Write
from gpuseg.imaging.inputs import find_layout
from gpuseg.io import formats, metadata, units
from gpuseg.io.array_writers import write_tiff
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture
from gpuseg.io.writing import ARRAY_SUFFIXES, LABEL_SUFFIXES, PICTURE_SUFFIXES, write_picture
from gpuseg.parameters.declaration import declaration_of

Segment = Callable[[Job, HostOrDask, dict[str, Any]], tuple[HostOrDask, Summary]]
"""It is given the image and the method's other arguments, and returns the labels."""

_PREVIEWS = {"overlay": previews.overlay, "mean_color": previews.mean_colors}


@dataclass(frozen=True)
class Segmenting:
    """The options of every segmenter."""

    overlay: Annotated[Path | None, Option(help="Also write the image with its boundaries.")] = None
    mean_color: Annotated[
        Path | None, Option(help="Also write the image with each region in its mean colour.")
    ] = None
    mask: options.Mask = None
    start_label: Annotated[int, Option(help="The first label. Masked pixels get one less.")] = 1
    channel: Annotated[
        str | None, Option(help="Segment only this channel: its name, or its number from 0.")
    ] = None
    channel_files: Annotated[
        str | None,
        Option(
            metavar="w1,w2",
            help="For a file to each channel: the parts of their names that differ. The first is "
            "segmented, and --table measures them all.",
        ),
    ] = None
    table: Annotated[
        Path | None, Option(help="Also measure every input's regions and channels, in one CSV.")
    ] = None
    unit: Annotated[
        str | None, Option(help="Of the table's sizes, such as um. Default: each file's own.")
    ] = None

    def __post_init__(self) -> None:
        if self.unit is not None and (self.table is None or units.named(self.unit) is None):
            raise ValueError("--unit applies only with --table, and is a length such as nm or um")

    def run(
        self,
        batch: Batch,
        method: Callable[..., Any],
        own: dict[str, Any],
        segment: Segment,
        also_read: Sequence[Path] = (),
        **more: Output,
    ) -> None:
        """Run `segment` on each input. `own` is the options of `method`."""
        has_background = _finds_objects(method)  # It is data, and objects are outlined on it.
        table = None if self.table is None else ObjectTable(self.table)
        channels = None if self.channel_files is None else ChannelFiles(self.channel_files)

        def work(job: Job, image: HostOrDask, reading: dict[str, Any]) -> Write:
            files = {} if channels is None else channels.of(job.source)
            shape, axis = find_layout(image, reading["channel_axis"], "image")
            if self.channel is not None:
                image = _one_channel(image, axis, self.channel, job.contents.channels)
                reading["channel_axis"] = None
            previewed = [role for role in _PREVIEWS if role in job.outputs]
            flat = [p for p in job.outputs.values() if formats.suffix(p) not in ARRAY_SUFFIXES]
            if job.series is not None and flat:
                raise ValueError(
                    f"{flat[0]} cannot hold a time series; use TIFF, or choose a --time"
                )
            if len(shape) > 2 and (previewed or job.outputs["output"].suffix.lower() == ".png"):
                raise ValueError(
                    "a volume has no picture or PNG; use TIFF alone, or choose a --page"
                )
            mask = None
            if self.mask is not None:
                mask = companions.read_mask(self.mask, job, is_dask(image))
            arguments = reading | own | {"mask": mask, "start_label": self.start_label}
            arguments = companions.with_features(arguments, job, image)
            spacing = declaration_of(method).parameters.get("spacing")
            if spacing is not None and not spacing.why_unused(own):
                arguments = with_spacing(arguments, job.place, len(shape))
            labels, (words, facts) = segment(job, image, arguments)
            if table is not None:
                table.add(job, self._rows(batch, job, labels, own.get("spacing"), files))

            def write() -> Summary:
                below = self.start_label - 1
                job.write("output", labels, nodata=None if has_background else below)
                if previewed:
                    rgb = previews.as_rgb8(
                        image, reading["channel_axis"], reading["data_range"], mask
                    )
                    ids = labels - below if has_background else previews.ids_of(labels, below)
                    for role in previewed:
                        preview = _PREVIEWS[role](ids, rgb)
                        if job.series is None:
                            job.write(
                                role, preview, write_picture, tags=metadata.tags_of(job.source)
                            )
                        else:
                            job.write(role, preview, write_tiff, has_bands=True, photometric="rgb")
                        del preview  # Before the next is drawn.
                return words, facts | batch.range_of(image, reading, mask)

            return write

        outputs = {
            "output": batch.array_output(batch.output, LABEL_SUFFIXES),
            "overlay": Output(self.overlay, PICTURE_SUFFIXES, partial(_ending, batch, "-overlay")),
            "mean_color": Output(
                self.mean_color, PICTURE_SUFFIXES, partial(_ending, batch, "-mean")
            ),
        }
        batch.run(
            work,
            outputs | more,
            [self.mask, own.get("features"), *also_read],
            is_stored=own.get("elevation", False),
            keeps_rgb=self.channel is not None or getattr(own.get("merger"), "bands", 1) > 1,
            timed_by=attrgetter("source"),
            table=table,
            is_recursive=has_background,
            choose=list if channels is None else channels.firsts,
        )

    def _rows(
        self, batch: Batch, job: Job, labels: HostOrDask, spacing: Any, files: dict[str, Path]
    ) -> dict[str, HostArray]:
        """Measure the input's channels, or else those in `files`."""
        is_sized = spacing is not None or (job.place and job.place.voxel and job.place.voxel.unit)
        given = {"spacing": spacing, "unit": units.named(self.unit) if is_sized else None}
        given = with_spacing(given, job.place, labels.ndim)
        given |= {"start_label": self.start_label, "device": batch.device}

        def rows(picture: Picture, names: Sequence[str] = ()) -> dict[str, HostArray]:
            values, axis, _ = picture
            return rows_of(job, regions.measure(labels, values, channel_axis=axis, **given), names)

        assert job.stored is not None
        columns = {} if files else rows(job.stored(), job.contents.channels)
        for tag, file in files.items():
            path = batch.with_dataset(file)
            picture = companions.read(path, job, is_dask(labels), batch.page, is_stored=True)
            columns |= tagged(rows(picture), tag)
        return columns


def _finds_objects(method: Callable[..., Any]) -> bool:
    return method.__name__ == "objects"


def _one_channel(
    image: HostOrDask, axis: int | None, wanted: str, names: Sequence[str]
) -> HostOrDask:
    count = 1 if axis is None else image.shape[axis]
    known = [name.casefold() for name in names] if len(names) == count else []
    if wanted.isdecimal() and int(wanted) < count:
        index = int(wanted)
    elif known.count(wanted.casefold()) == 1:
        index = known.index(wanted.casefold())
    else:
        listed = (f"{i} {names[i] if known else ''}".strip() for i in range(count))
        raise ValueError(f"it has no channel {wanted}; choose among {', '.join(listed)}")
    return image if axis is None else np.moveaxis(image, axis, 0)[index]


def _ending(batch: Batch, role: str, source: Path) -> str:
    """In a folder, the preview of a whole series is a TIFF stack."""
    with suppress(*console.EXPECTED_ERRORS):  # The input's own job reports these.
        is_whole = batch.time is batch.page is None
        if batch.frames or (is_whole and metadata.timing_of(batch.with_dataset(source))):
            return f"{role}.tif"
    return f"{role}.png"


def command_for(method: Callable[..., Any]) -> Callable[..., None]:
    """Return the command of a method that returns labels."""
    things = "objects" if _finds_objects(method) else "regions"

    @options.with_options_of(method)
    def command(batch: Batch, shared: Segmenting, own: dict[str, Any]) -> None:
        def segment(
            job: Job, image: HostOrDask, arguments: dict[str, Any]
        ) -> tuple[HostOrDask, Summary]:
            labels = method(image, **arguments)
            count = int(labels.max()) - shared.start_label + 1
            return labels, (f"{count} {things}", {things: count})

        shared.run(batch, method, own, segment)

    return command
