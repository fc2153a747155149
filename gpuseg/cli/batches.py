"""Running a command over its inputs: in memory or in chunks, with progress and a summary."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from typer import Argument, Exit, Option

import gpuseg
from gpuseg.backend import is_dask
from gpuseg.backend.device import choose_gpu
from gpuseg.cli import console, options, paths, pipeline
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Write
from gpuseg.imaging.inputs import ChannelAxis, find_layout
from gpuseg.imaging.ranges import validate_range
from gpuseg.io import formats, lazy, metadata
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture, is_gray
from gpuseg.io.places import Place
from gpuseg.io.reading import TRANSPARENT, is_transparent, read_picture

_CONNECT_SECONDS = 10
_PROBE_SIDE = 64  # A corner this large shows most colour pictures not to be grey.

Work: TypeAlias = Callable[[Job, HostOrDask, dict[str, Any]], Write]
"""It is given the image, and the keywords that say how to read it."""


@dataclass(frozen=True)
class Batch:
    """The options of every command that takes pictures."""

    sources: Annotated[list[Path], Argument(metavar="INPUT", help="Pictures, or a folder.")]
    output: Annotated[Path, Option("--output", "-o", help="A file, or a folder for a batch.")]
    suffix: Annotated[
        str | None, Option("--format", help="The outputs' suffix in a folder, such as png.")
    ] = None
    page: Annotated[int | None, Option(help="Read only this page, counted from 0.")] = None
    time: Annotated[int | None, Option(help="Read only this time point, counted from 0.")] = None
    level: Annotated[int, Option(min=0, help="The level of a pyramid. 0 is the largest.")] = 0
    channel_axis: Annotated[
        str, Option(help="For NPY and Zarr: the channels' axis, auto, or none for a volume.")
    ] = "auto"
    data_range: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="The values of black and white. Default: from the data."),
    ] = None
    device: options.Device = None
    chunked_above: Annotated[
        float, Option(metavar="PIXELS", help="Work on larger images in chunks.")
    ] = 64_000_000
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Work in chunks on this Dask cluster.")
    ] = None
    as_json: options.Json = False

    def __post_init__(self) -> None:
        """Refuse a bad option once, rather than for each file."""
        _parse_channel_axis(self.channel_axis)
        validate_range(self.data_range)
        is_file = not paths.is_output_folder(self.sources, self.output)
        if (
            self.suffix
            and is_file
            and not self.output.name.lower().endswith(self.ending("").lower())
        ):
            raise ValueError(f"--format applies only to a folder, and {self.output} names a file")

    def ending(self, usual: str) -> str:
        return "." + (self.suffix or usual).removeprefix(".")

    def array_output(self, path: Path | None, suffixes: Sequence[str], role: str = "") -> Output:
        """Return an output of labels or the like. In a folder, a NIfTI input's is NIfTI."""
        ending = f"{role}.tif" if role else self.ending("tif")
        has_format = not role and self.suffix is not None
        keeps_grid = not has_format and self.page is None

        def ending_for(source: Path) -> str:
            is_nifti = formats.suffix(source) in formats.NIFTI
            return f"{role}.nii.gz" if keeps_grid and is_nifti else ending

        return Output(path, suffixes, ending_for)

    def range_of(
        self, image: HostOrDask, reading: dict[str, Any], mask: HostOrDask | None = None
    ) -> dict[str, Any]:
        """Return the range for the JSON record. In chunks, finding it takes one more pass."""
        if not self.as_json:
            return {}
        data_range = self.data_range or gpuseg.estimate_range(
            image, mask=mask, channel_axis=reading["channel_axis"], device=self.device
        )
        return {"data_range": data_range}

    def run(
        self,
        work: Work,
        outputs: Mapping[str, Output],
        also_read: Iterable[Path | None],
        is_stored: bool = False,
        overlaps: bool = True,
        keeps_rgb: bool = False,
    ) -> None:
        """Do `work` on each input. One that fails does not stop the rest, but sets the status.

        `is_stored` says that the inputs are labels or heights, and not pictures. Without
        `overlaps`, each file is written before the next is read. Without `keeps_rgb`, a grey
        picture that was saved as RGB has one band.
        """
        jobs = paths.plan(self.sources, outputs, also_read)
        with ExitStack() as stack:
            if self.scheduler is None:
                choose_gpu(self.device)  # Fails once, rather than for each file.
            else:
                distributed = lazy.require("distributed")
                stack.enter_context(distributed.Client(self.scheduler, timeout=_CONNECT_SECONDS))
            stages = partial(self._read, is_stored), partial(self._work, work, is_stored, keeps_rgb)
            records = pipeline.run(jobs, *stages, is_quiet=self.as_json, overlaps=overlaps)
        failed = sum("error" in record for record in records)
        if self.as_json:
            print(json.dumps({"files": records, "failed": failed}))
        if failed and len(jobs) > 1:
            console.remark(f"{failed} of {len(jobs)} files failed")
        if failed:
            raise Exit(1)

    @property
    def _threshold(self) -> float:
        return 0 if self.scheduler else self.chunked_above

    def _read(self, is_stored: bool, path: Path) -> Picture:
        chunked_above = self._threshold if find_spec("dask") else math.inf
        axis = _parse_channel_axis(self.channel_axis)
        return read_picture(
            path, self.page, chunked_above, self.time, axis, is_stored=is_stored, level=self.level
        )

    def _work(
        self, work: Work, is_stored: bool, keeps_rgb: bool, job: Job, picture: Picture
    ) -> Write:
        path = job.source
        image, axis, _ = picture
        if not is_stored:
            self.check_visible(path, image)
        if self.channel_axis == "auto" and axis == -1 and not keeps_rgb and is_gray_rgb(image):
            image = image[..., 0]  # As if it had been saved as grey.
            axis = None
        shape, _ = find_layout(image, axis, "image")
        if (pixels := math.prod(shape)) > self._threshold:
            how = "in chunks" if is_dask(image) else "in memory; chunks need the dask extra"
            console.remark(f"{path} has {pixels:,} pixels: working {how}")
        place = metadata.place_of(path, self.page, self.level)
        if place is not None and shape[-len(place.shape) :] != place.shape:
            console.remark(f"with this --channel-axis, the outputs lose the place of {path}")
            place = None
        reading = {"channel_axis": axis, "data_range": self.data_range, "device": self.device}
        return work(job._replace(place=place), image, reading)

    def check_visible(self, path: Path, image: HostOrDask) -> None:
        if is_transparent(path, image, self.page, self.time):
            raise ValueError(f"{path} is {TRANSPARENT}")


def with_spacing(own: dict[str, Any], place: Place | None, axes: int) -> dict[str, Any]:
    """Return a function's options, with the voxel's size from the file unless it was given."""
    if own.get("spacing") is not None:
        return own | {"spacing": own["spacing"][-axes:]}
    return own | place.defaults_for(own) if place and len(place.shape) == axes else own


def is_gray_rgb(image: HostOrDask) -> bool:
    return is_gray(image[..., :_PROBE_SIDE, :_PROBE_SIDE, :]) and is_gray(image)


def _parse_channel_axis(option: str) -> ChannelAxis:
    if option == "auto":
        return "auto"
    if option.lower() == "none":
        return None
    if not option.removeprefix("-").isdecimal():
        raise ValueError(f"--channel-axis must be auto, none or an integer, not {option!r}")
    return int(option)
