"""A batch's files in turn: while one is worked on, the next is read and the last is written.

So at most three are in memory. Messages come in the order of the files all the same.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, TextIO, TypeAlias

from gpuseg.backend import is_dask
from gpuseg.backend.cores import thread_count
from gpuseg.backend.progress import reporting
from gpuseg.cli import console
from gpuseg.cli.paths import Job
from gpuseg.io.pictures import Picture

_MAX_OVERLAPPED_VALUES = 150_000_000  # No other file is read or written during a larger one's work.

Summary: TypeAlias = tuple[str, dict[str, Any]]
"""A result in words, and as JSON."""
Write: TypeAlias = Callable[[], Summary]
"""The end of a file's work, which another thread may do."""


def run(
    jobs: Sequence[Job],
    read: Callable[[Path], Picture | None],
    work: Callable[[Job, Picture | None], Write],
    is_quiet: bool,
    overlaps: bool,
) -> list[dict[str, Any]]:
    """Return each job's record for JSON. After an interrupt, a write in a thread still ends.

    `read` gives None for a file that `work` streams.
    """
    files = [_File(job) for job in jobs]
    overlaps = overlaps and thread_count() > 1
    reading: Future[None] | None = None
    writing: Future[None] = Future()
    writing.set_result(None)
    with (
        console.progress_bars(2) as (show_file, show_step),
        console.transcribing() as stdout,
        ThreadPoolExecutor(2, "gpuseg-files") as threads,
    ):
        out = None if is_quiet else stdout
        for done, file in enumerate(files):
            show_file(file.job.source.name, done, len(files))
            if reading is None:
                file.transcript.release()
                file.read(read)
            else:
                reading.result()
            reading = None
            if not file.is_small:
                writing.result()
            elif overlaps and done + 1 < len(files):
                reading = threads.submit(files[done + 1].read, read)
            with reporting(show_step):
                file.work(work)
                writing.result()
                if reading is None:
                    file.write(out)
                else:
                    writing = threads.submit(file.write, out, files[done + 1])
    return [file.record for file in files]


@dataclass
class _File:
    """One job's stages. Each drops what the one before it made, and a failure skips the rest."""

    job: Job
    record: dict[str, Any] = field(default_factory=dict)
    transcript: console.Transcript = field(default_factory=console.Transcript)
    _picture: Picture | None = None
    _write: Write | None = None
    _seconds: float = 0

    @property
    def is_small(self) -> bool:
        if self._picture is None:
            return True
        pixels = self._picture.pixels
        return not is_dask(pixels) and pixels.size <= _MAX_OVERLAPPED_VALUES

    def read(self, read: Callable[[Path], Picture | None]) -> None:
        with self._stage():
            self._picture = read(self.job.source)

    def work(self, work: Callable[[Job, Picture | None], Write]) -> None:
        picture, self._picture = self._picture, None
        if "error" not in self.record:
            with self._stage():
                self._write = work(self.job, picture)

    def write(self, stdout: TextIO | None, following: "_File | None" = None) -> None:
        write, self._write = self._write, None
        if write is not None:
            with self._stage():
                words, facts = write()
        if "error" not in self.record:
            if stdout is not None:
                console.say(f"{self.job.outputs['output']}: {words}", stdout)
            written = {role: str(path) for role, path in self.job.outputs.items()}
            self.record |= written | facts | {"seconds": round(self._seconds, 3)}
        if following is not None:
            following.transcript.release()

    @contextmanager
    def _stage(self) -> Iterator[None]:
        start = perf_counter()
        source = self.record["input"] = str(self.job.source)
        with self.transcript.recording():
            try:
                yield
            except console.EXPECTED_ERRORS as error:
                message = self.record["error"] = str(error) or type(error).__name__
                console.remark(message if source in message else f"{source}: {message}")
        self._seconds += perf_counter() - start
