"""Which files a command reads and writes. All are checked before the work starts."""

import itertools
import os
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gpuseg.cli.console import remark
from gpuseg.cli.frames import Series
from gpuseg.io import formats, npy_zarr, provenance
from gpuseg.io.array_writers import check_replaceable
from gpuseg.io.lazy import HostOrDask
from gpuseg.io.pictures import Picture
from gpuseg.io.places import Place
from gpuseg.io.series import Contents
from gpuseg.io.writing import check_suffix, write_array

_MAX_NAME_BYTES = 255  # NAME_MAX on Linux's usual file systems.


class Output(NamedTuple):
    path: Path | None
    suffixes: Sequence[str]
    # What follows the input's name, when `path` is a folder. It may depend on the input.
    ending: str | Callable[[Path], str] = ""

    def ending_for(self, source: Path) -> str:
        return self.ending if isinstance(self.ending, str) else self.ending(source)


class Job(NamedTuple):
    source: Path
    outputs: dict[str, Path]
    place: Place | None = None  # The source's, once it has been read,
    contents: Contents = Contents()  # and so is this.
    folder: Path = Path()  # Where the source lies within an input folder.
    frame: int | None = None  # The time point that is worked on.
    series: Series | None = None  # If they all are, in turn.
    stored: Callable[[], Picture] | None = None  # Gives the frame as the file stores it.

    def write(
        self, role: str, array: HostOrDask, writer: Callable[..., None] = write_array, **more: Any
    ) -> None:
        """Write an output, or add a frame to it."""
        write = partial(writer, self.outputs[role], place=self.place, **more)
        if self.series is None:
            write(array)
        else:
            self.series.append(self.outputs[role], array, write)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not formats.is_zarr(path)


def is_output_folder(sources: Sequence[Path], output: Path) -> bool:
    """Return whether an output option names a folder: for a batch, or by having no suffix."""
    is_batch = (
        len(sources) > 1 or is_folder(sources[0]) or bool(npy_zarr.fields_of_plate(sources[0]))
    )
    return is_batch or is_folder(output) or not (output.suffix or output.exists())


def plan(
    sources: Sequence[Path],
    outputs: Mapping[str, Output],
    also_read: Iterable[Path | None],
    shared: Sequence[Output] = (),
    is_recursive: bool = False,
    choose: Callable[[list[Path]], list[Path]] = list,
    is_clip: Callable[[Path], bool] = lambda _: False,
) -> list[Job]:
    """Pair each input with its outputs. For a batch the outputs are folders, which are made.

    They have the inputs' subfolders. Outputs that are `shared` are the whole batch's. Files for
    which `is_clip` holds are inputs too.
    """
    given = {role: out.path for role, out in outputs.items() if out.path is not None}
    skipped = set(map(_real, given.values()))
    listed: dict[object, Job] = {}
    for path in sources:
        top = path.parent if is_recursive and len(sources) > 1 and path.name != ".." else path
        for file in _pictures_at(path, skipped, is_recursive, is_clip):
            folder = Path() if file == path else file.parent.relative_to(top)
            listed[_real(file.parent), file.name] = Job(file, given, folder=folder)
    read = [job.source for job in listed.values()]
    if len(chosen := set(choose(read))) < len(read):
        remark(f"segmenting {len(chosen)} of {len(read)} files")
    found = [job for job in listed.values() if job.source in chosen]
    folders = {
        role: (path, outputs[role])
        for role, path in given.items()
        if is_output_folder(sources, path)
    }
    for path, output in folders.values():
        if formats.suffix(path) in output.suffixes and not is_folder(path):
            raise ValueError(f"cannot write {path}: several inputs need a folder, not a file name")
    others = [path for path in also_read if path is not None]
    read += [file for path in others for file in _pictures_at(path, skipped)]
    derived = list(_outputs_in_folders(found, folders, read))
    jobs = [job._replace(outputs=given | own) for job, own in zip(found, derived, strict=True)]
    written = [Output(path, outputs[r].suffixes) for job in jobs for r, path in job.outputs.items()]
    written += shared
    _check_names(read, written)
    for path in dict.fromkeys(file.parent for own in derived for file in own.values()):
        _make_folder(path)
    for path in given.values():
        if is_clip(sources[0]) and formats.split_sequence(path):
            _make_folder(path.parent)
    _check_writable(written)
    return jobs


def check_outputs(read: Iterable[Path], outputs: Sequence[Output]) -> None:
    _check_names(read, outputs)
    _check_writable(outputs)


def companion(path: Path, source: Path, folder: Path = Path()) -> Path:
    """Return `path` or, if it is a folder, its picture that has the name of `source`.

    That is looked for in the subfolder `folder`, if there is one.
    """
    if not is_folder(path):
        return path
    path = path / folder if is_folder(path / folder) else path
    stem = formats.stem(source)
    alike = [path / name for name in os.listdir(path) if name.startswith(stem)]
    alike = [file for file in alike if formats.stem(file) == stem and _is_picture(file)]
    alike = [file for file in alike if file.name == source.name] or alike
    if len(alike) != 1:
        raise ValueError(f"{path} needs one picture named {stem}, and has {len(alike)}")
    return alike[0]


def _is_picture(path: Path) -> bool:
    return formats.is_readable(path) and not is_folder(path)


def _entries(folder: Path, skipped: set[str] | None) -> Iterator[Path]:
    """With `skipped`, yield the entries of subfolders too. Each folder is entered once."""
    for entry in sorted(entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if skipped is None or not is_folder(entry):
            yield entry
        elif _real(entry) not in skipped:
            skipped |= {_real(folder), _real(entry)}
            yield from _entries(entry, skipped)


def _pictures_at(
    path: Path,
    skipped: set[str],
    is_recursive: bool = False,
    is_clip: Callable[[Path], bool] = lambda _: False,
) -> list[Path]:
    """A folder with no pictures of its own is always searched, but for the `skipped` folders."""
    if not is_folder(path):
        return npy_zarr.fields_of_plate(path) or [path]

    def is_input(entry: Path) -> bool:
        return _is_picture(entry) or (is_clip(entry) and not is_folder(entry))

    entries = list(_entries(path, None))
    if is_recursive or not any(map(is_input, entries)):
        entries = list(_entries(path, set(skipped)))
    pictures = list(filter(is_input, entries))
    if is_recursive:
        pictures = [file for file in pictures if not provenance.is_result(file)] or pictures
    if not pictures:
        raise ValueError(f"{path} holds no pictures")
    if others := [entry for entry in entries if os.path.isfile(entry) and not is_input(entry)]:
        remark(f"left out {len(others)} not named as pictures, such as {others[0]}")
    return [field for file in pictures for field in npy_zarr.fields_of_plate(file) or [file]]


def _outputs_in_folders(
    jobs: Sequence[Job], folders: Mapping[str, tuple[Path, Output]], read: Iterable[Path]
) -> Iterator[dict[str, Path]]:
    """Yield each source's outputs, under its first name that no other file has a claim to."""

    def stem_of(job: Job) -> object:
        return job.folder, _folded(formats.stem(job.source)), formats.is_clip(job.source)

    stems = Counter(map(stem_of, jobs))
    inputs = set(map(_identity, read))
    taken: set[str] = set()
    for job in jobs:
        source = job.source
        spared: list[Path] = []
        is_stem_unique = stems[stem_of(job)] == 1
        for name, number in _candidate_names(source, is_stem_unique):
            own = {}
            for role, (folder, output) in folders.items():
                own[role] = (
                    folder / job.folder / _truncated(name, number + output.ending_for(source))
                )
            claims = {_folded(_real(path)) for path in own.values()}
            foreign = [
                path
                for path in own.values()
                if os.path.lexists(path) and _identity(path) not in inputs
                if not provenance.is_output(path)
            ]
            spared += foreign
            if not foreign and taken.isdisjoint(claims):
                break
        if spared:
            remark(f"{spared[0]} is not gpuseg's, so outputs of {source} are named {name}{number}")
        taken |= claims
        yield own


def _candidate_names(source: Path, is_stem_unique: bool) -> Iterator[tuple[str, str]]:
    """Yield each name to try, with a number that stays if the name has to be cut short."""
    if is_stem_unique:
        yield formats.stem(source), ""
    yield source.name, ""
    for number in itertools.count(2):
        yield source.name, f"-{number}"


def _folded(name: str) -> str:
    """Fold case and Unicode form, as some file systems do."""
    return unicodedata.normalize("NFC", name).casefold()


def _truncated(name: str, ending: str) -> str:
    while name and len(os.fsencode(name + ending)) > _MAX_NAME_BYTES:
        name = name[:-1]
    return name + ending


def _real(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))


def _identity(path: Path) -> object:
    """Return what two names of one file share. Some network drives give every file inode 0."""
    status = path.stat() if os.path.exists(path) else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else _real(path)


def _check_names(read: Iterable[Path], outputs: Sequence[Output]) -> None:
    in_use = set(map(_identity, read))
    for path, suffixes, *_ in outputs:
        if path is not None:
            check_suffix(path, suffixes)
            places = path, *Path(_real(path)).parents
            if any({_identity(each), _real(each)} & in_use for each in places):
                raise ValueError(f"cannot write {path}: this command already reads or writes it")
            in_use.add(_real(path))


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot make the folder {path}: {error.strerror}") from None


def _check_writable(outputs: Sequence[Output]) -> None:
    for path in (output.path for output in outputs if output.path is not None):
        if path.suffix.lower() == ".zarr":
            check_replaceable(path)
        elif path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise ValueError(f"cannot write {path}: it is not a writable file")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError:
            raise ValueError(
                f"cannot write {path}: {path.parent} is not a writable folder"
            ) from None
