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

import gpuseg
from gpuseg.backend import is_dask
from gpuseg.cli import companions, console, options, previews
from gpuseg.cli.batches import Batch, with_spacing
from gpuseg.cli.object_table import ObjectTable
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Summary, Write
from gpuseg.imaging.inputs import find_layout
from gpuseg.io import formats, metadata, units
from gpuseg.io.array_writers import write_tiff
from gpuseg.io.lazy import HostOrDask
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
        table = None if self.table is None else ObjectTable(self.table)

        def work(job: Job, image: HostOrDask, reading: dict[str, Any]) -> Write:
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
            spacing = declaration_of(method).parameters.get("spacing")
            if spacing is not None and not spacing.why_unused(own):
                arguments = with_spacing(arguments, job.place, len(shape))
            labels, (words, facts) = segment(job, image, arguments)
            if table is not None:
                table.add(job, self._measured(job, labels, own.get("spacing"), batch.device))

            def write() -> Summary:
                nodata = self.start_label - 1
                job.write("output", labels, nodata=nodata)
                if previewed:
                    rgb = previews.as_rgb8(
                        image, reading["channel_axis"], reading["data_range"], mask
                    )
                    ids = previews.ids_of(labels, nodata)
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
            [self.mask, *also_read],
            is_stored=own.get("elevation", False),
            keeps_rgb=self.channel is not None or getattr(own.get("merger"), "bands", 1) > 1,
            timed_by=attrgetter("source"),
            table=table,
            is_recursive=method.__name__ == "objects",
        )

    def _measured(
        self, job: Job, labels: HostOrDask, spacing: Any, device: str | None
    ) -> "gpuseg.regions.Measurements[Any]":
        assert job.stored is not None
        values, axis, _ = job.stored()
        is_sized = spacing is not None or (job.place and job.place.voxel and job.place.voxel.unit)
        sizes = {"spacing": spacing, "unit": units.named(self.unit) if is_sized else None}
        sizes = with_spacing(sizes, job.place, labels.ndim)
        return gpuseg.regions.measure(
            labels, values, **sizes, channel_axis=axis, start_label=self.start_label, device=device
        )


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
        if batch.time is batch.page is None and metadata.timing_of(batch.with_dataset(source)):
            return f"{role}.tif"
    return f"{role}.png"


def command_for(method: Callable[..., Any]) -> Callable[..., None]:
    """Return the command of a method that returns labels."""
    things = "objects" if method.__name__ == "objects" else "regions"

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
