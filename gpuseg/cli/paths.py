"""Which files a command reads and writes. All are checked before the work starts."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuseg.cli.console import remark
from gpuseg.io.arrays import is_zarr
from gpuseg.io.reading import READABLE_SUFFIXES
from gpuseg.io.streams import check_replaceable
from gpuseg.io.writing import check_suffix


class Output(NamedTuple):
    path: Path | None
    suffixes: Sequence[str]
    ending: str = ""  # What follows the input's name, when `path` is a folder.


class Job(NamedTuple):
    source: Path
    outputs: dict[str, Path]


def is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def plan(
    sources: Sequence[Path], outputs: Mapping[str, Output], also_read: Iterable[Path | None]
) -> list[Job]:
    """Pair each input with its outputs. For a batch the outputs are folders, which are made."""
    found = [file for path in sources for file in _pictures_at(path)]
    found = list({_identity(file): file for file in found}.values())
    given = {role: (out.path, out) for role, out in outputs.items() if out.path is not None}
    is_batch = len(sources) > 1 or is_folder(sources[0])
    folders = {role for role, (path, _) in given.items() if is_batch or _names_a_folder(path)}
    for path, output in (given[role] for role in folders):
        if path.suffix.lower() in output.suffixes and not is_folder(path):
            raise ValueError(f"cannot write {path}: several inputs need a folder, not a file name")

    def place(role: str, name: str) -> Path:
        path, output = given[role]
        return path / (name + output.ending) if role in folders else path

    names = zip(found, _distinct_names(found), strict=True)
    jobs = [Job(file, {role: place(role, name) for role in given}) for file, name in names]
    others = [path for path in also_read if path is not None]
    read = [*found, *(file for path in others for file in _pictures_at(path))]
    written = [Output(path, outputs[r].suffixes) for job in jobs for r, path in job.outputs.items()]
    _check_names(read, written)
    for role in folders:
        _make_folder(given[role][0])
    _check_writable(written)
    return jobs


def check_outputs(read: Iterable[Path], outputs: Sequence[Output]) -> None:
    _check_names(read, outputs)
    _check_writable(outputs)


def companion(path: Path, source: Path) -> Path:
    """Return `path` or, if it is a folder, its picture that has the name of `source`."""
    if not is_folder(path):
        return path
    alike = [file for file in path.iterdir() if file.stem == source.stem and _is_picture(file)]
    alike = [file for file in alike if file.name == source.name] or alike
    if len(alike) != 1:
        raise ValueError(f"{path} needs one picture named {source.stem}, and has {len(alike)}")
    return alike[0]


def _names_a_folder(path: Path) -> bool:
    return is_folder(path) or not (path.suffix or path.exists())


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in READABLE_SUFFIXES and not is_folder(path)


def _pictures_at(path: Path) -> list[Path]:
    if not is_folder(path):
        return [path]
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    if not (pictures := list(filter(_is_picture, entries))):
        raise ValueError(f"{path} holds no pictures")
    if others := [entry for entry in entries if entry.is_file() and not _is_picture(entry)]:
        remark(f"left out {len(others)} not named as pictures, such as {others[0]}")
    return pictures


def _distinct_names(sources: Sequence[Path]) -> list[str]:
    """Return the stems; or whole names where stems clash, then numbered, ignoring case."""
    stems = Counter(source.stem.casefold() for source in sources)
    names: dict[str, str] = {}
    for source in sources:
        name = base = source.stem if stems[source.stem.casefold()] == 1 else source.name
        number = 1
        while name.casefold() in names:
            number += 1
            name = f"{base}-{number}"
        names[name.casefold()] = name
    return list(names.values())


def _identity(path: Path) -> object:
    """Return what two names of one file share."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve()


def _check_names(read: Iterable[Path], outputs: Sequence[Output]) -> None:
    in_use = set(map(_identity, read))
    for path, suffixes, _ in outputs:
        if path is not None:
            check_suffix(path, suffixes)
            if any(_identity(each) in in_use for each in (path, *path.resolve().parents)):
                raise ValueError(f"cannot write {path}: this command already reads or writes it")
            in_use.add(_identity(path))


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
