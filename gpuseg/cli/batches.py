"""Running a command over its inputs: in memory or in chunks, with progress and a summary."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeAlias

from typer import Argument, Exit, Option

import gpuseg
from gpuseg.backend import is_dask
from gpuseg.backend.device import choose_gpu
from gpuseg.backend.progress import report
from gpuseg.cli import console, options, paths, pipeline
from gpuseg.cli.frames import Series, frame_of
from gpuseg.cli.object_table import ObjectTable
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Summary, Write
from gpuseg.imaging.inputs import ChannelAxis, find_layout
from gpuseg.imaging.ranges import validate_range
from gpuseg.io import formats, lazy, metadata
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture, is_gray
from gpuseg.io.places import Place
from gpuseg.io.reading import TRANSPARENT, is_transparent, read_picture
from gpuseg.io.series import Contents, Timing
from gpuseg.io.tables import TABLE_SUFFIXES

_CONNECT_SECONDS = 10
_PROBE_SIDE = 64  # A corner this large shows most colour pictures not to be grey.

Work: TypeAlias = Callable[[Job, HostOrDask, dict[str, Any]], Write]
"""It is given the image, and the keywords that say how to read it."""


class Clips(NamedTuple):
    """Which inputs are clips, for a command that streams them."""

    is_one: Callable[[Path], bool]
    work: Callable[[Job], Write]


@dataclass(frozen=True)
class Batch:
    """The options of every command that takes pictures."""

    sources: Annotated[list[Path], Argument(metavar="INPUT", help="Pictures, or a folder.")]
    output: Annotated[Path, Option("--output", "-o", help="A file, or a folder for a batch.")]
    suffix: Annotated[
        str | None, Option("--format", help="The outputs' suffix in a folder, such as png.")
    ] = None
    recursive: Annotated[
        bool | None, Option(help="Read subfolders too. It is the default only for objects.")
    ] = None
    dataset: Annotated[str | None, Option(help="The dataset to read in each HDF5 file.")] = None
    page: Annotated[int | None, Option(help="Read only this page, counted from 0.")] = None
    time: Annotated[int | None, Option(help="Read only this time point, counted from 0.")] = None
    frames: Annotated[
        bool, Option("--frames", help="A stack's first axis is time, though its file does not say.")
    ] = False
    level: Annotated[int, Option(min=0, help="The level of a pyramid. 0 is the largest.")] = 0
    channel_axis: Annotated[
        str, Option(help="For NPY, Zarr and HDF5: the channels' axis, auto, or none for a volume.")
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
        if self.frames and (self.time, self.page) != (None, None):
            raise ValueError("--frames applies only without --time and --page")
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
        timed_by: Callable[[Job], Path] | None = None,
        table: ObjectTable | None = None,
        is_recursive: bool = False,
        choose: Callable[[list[Path]], list[Path]] = list,
        clips: Clips | None = None,
    ) -> None:
        """Do `work` on each input. One that fails does not stop the rest, but sets the status.

        `is_stored` says that the inputs are labels or heights, and not pictures. Without
        `overlaps`, each file is written before the next is read. Without `keeps_rgb`, a grey
        picture that was saved as RGB has one band. With `timed_by`, `work` is done on each frame
        of a series: the input, or else the file that it gives. `choose` picks among the inputs.
        """
        if self.frames and timed_by is None:
            raise ValueError("--frames does not apply to this command; choose a --page")
        shared = [] if table is None else [Output(table.path, TABLE_SUFFIXES)]
        is_recursive = is_recursive if self.recursive is None else self.recursive
        is_clip = clips.is_one if clips else lambda _: False
        jobs = paths.plan(self.sources, outputs, also_read, shared, is_recursive, choose, is_clip)
        jobs = [job._replace(source=self.with_dataset(job.source)) for job in jobs]
        is_whole = self.frames or (self.time, self.page, self.channel_axis) == (None, None, "auto")
        stages = _Stages(self, work, is_stored, keeps_rgb, timed_by if is_whole else None, clips)
        with ExitStack() as stack:
            if self.scheduler is None:
                choose_gpu(self.device)  # Fails once, rather than for each file.
            else:
                distributed = lazy.require("distributed")
                stack.enter_context(distributed.Client(self.scheduler, timeout=_CONNECT_SECONDS))
            records = pipeline.run(jobs, stages.read, stages.work, self.as_json, overlaps)
        finished = {record["input"] for record in records if "error" not in record}
        failed = len(jobs) - len(finished)
        summary: dict[str, Any] = {"files": records, "failed": failed}
        if table is not None and finished:
            summary |= {"table": str(table.path), "rows": table.write(finished)}
            if not self.as_json:
                console.say(f"{table.path}: {summary['rows']} rows")
        if self.as_json:
            print(json.dumps(summary))
        if failed and len(jobs) > 1:
            console.remark(f"{failed} of {len(jobs)} files failed")
        if failed:
            raise Exit(1)

    def with_dataset(self, path: Path) -> Path:
        is_hdf5 = formats.suffix(path) in formats.HDF5
        return path / self.dataset.strip("/") if self.dataset and is_hdf5 else path

    def check_visible(self, path: Path, image: HostOrDask, time: int | None) -> None:
        if is_transparent(path, image, self.page, time):
            raise ValueError(f"{path} is {TRANSPARENT}")


@dataclass(frozen=True)
class _Stages:
    """How `Batch.run` reads each file, and brings it or its frames to the command's work."""

    batch: Batch
    command: Work
    is_stored: bool
    keeps_rgb: bool
    timed_by: Callable[[Job], Path] | None
    clips: Clips | None
    _contents: dict[Path, Contents] = field(default_factory=dict)

    def read(self, path: Path) -> Picture | None:
        """Of a series, read the first frame."""
        if self.clips and self.clips.is_one(path):
            return None
        contents = self._contents[path] = metadata.contents_of(path)
        time = 0 if self.timed_by and contents.timing.frames > 1 else self.batch.time
        return read_picture(path, time=time, **self._options(self.is_stored))

    def work(self, job: Job, picture: Picture | None) -> Write:
        if picture is None:
            assert self.clips is not None
            return self.clips.work(job)
        batch, path = self.batch, job.source
        contents, first = self._contents.pop(path), picture
        if self.timed_by and contents.timing.frames == 1 and (other := self.timed_by(job)) != path:
            contents = contents._replace(timing=metadata.contents_of(other).timing)
            if contents.timing.frames > 1:
                first = read_picture(other, time=0, **self._options(True))
        if batch.frames and contents.timing.frames == 1:
            if picture.pixels.ndim - isinstance(picture.channel_axis, int) < 3:
                raise ValueError("it is one picture, and --frames needs a stack")
            first = frame_of(picture, 0)
            contents = contents._replace(timing=Timing(picture.pixels.size // first.pixels.size))
        is_series = self.timed_by is not None and (batch.frames or contents.timing.frames > 1)
        image, axis = self._image(first)
        shape, _ = find_layout(image, axis, "image")
        if (pixels := math.prod(shape)) > self._threshold:
            how = "in chunks" if is_dask(image) else "in memory; chunks need the dask extra"
            console.remark(f"{path} has {pixels:,} pixels: working {how}")
        place = metadata.place_of(path, batch.page, batch.level)
        place = place.sliced() if place and is_series and len(shape) == 2 else place
        if place is not None and shape[-len(place.shape) :] != place.shape:
            console.remark(f"with this --channel-axis, the outputs lose the place of {path}")
            place = None
        job = job._replace(place=place, contents=contents, frame=batch.time)
        if not is_series:
            read = partial(read_picture, path, time=batch.time)
            return self._frame(job, picture, read, (image, axis))
        with Series(contents.timing, first) as series:
            summaries = []
            for frame in range(contents.timing.frames):
                report("frames", frame, contents.timing.frames)
                read = partial(series.read, frame, path)
                picture = read(**self._options(self.is_stored))
                own = job._replace(frame=frame, series=series)
                summaries.append(self._frame(own, picture, read, self._image(picture))())
            series.finish()
        return partial(_summary_of_frames, summaries)

    def _frame(
        self,
        job: Job,
        picture: Picture,
        read: Callable[..., Picture],
        seen: tuple[HostOrDask, ChannelAxis],
    ) -> Write:
        def stored() -> Picture:
            is_same = self.is_stored or job.contents.is_shown_as_stored
            return picture if is_same else read(**self._options(True))

        batch, (image, axis) = self.batch, seen
        if not self.is_stored:
            batch.check_visible(job.source, image, job.frame)
        reading = {"channel_axis": axis, "data_range": batch.data_range, "device": batch.device}
        return self.command(job._replace(stored=stored), image, reading)

    def _image(self, picture: Picture) -> tuple[HostOrDask, ChannelAxis]:
        image, axis, _ = picture
        may_drop = self.batch.channel_axis == "auto" and axis == -1 and not self.keeps_rgb
        return (image[..., 0], None) if may_drop and is_gray_rgb(image) else (image, axis)

    @property
    def _threshold(self) -> float:
        return 0 if self.batch.scheduler else self.batch.chunked_above

    def _options(self, is_stored: bool) -> dict[str, Any]:
        return {
            "page": self.batch.page,
            "level": self.batch.level,
            "chunked_above": self._threshold if find_spec("dask") else math.inf,
            "channel_axis": _parse_channel_axis(self.batch.channel_axis),
            "is_stored": is_stored,
        }


def _summary_of_frames(summaries: Sequence[Summary]) -> Summary:
    frames = [facts for _, facts in summaries]
    counted = frames[0].keys() & {"objects", "regions"}
    totals = {things: sum(each[things] for each in frames) for things in counted}
    words = "".join(f"{count} {things} in " for things, count in totals.items())
    return f"{words}{len(frames)} frames", totals | {"frames": frames}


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
