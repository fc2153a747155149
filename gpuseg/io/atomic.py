"""Writes that either complete or leave what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` if all goes well."""
    with _beside(path) as (target, partial):
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield the name for a new folder, which takes the place of `path` if all goes well."""
    with _beside(path) as (target, partial):
        partial.mkdir()
        yield partial / "new"
        try:
            if target.exists():
                target.rename(partial / "old")
            (partial / "new").rename(target)
        finally:
            if not target.exists() and (partial / "old").exists():
                (partial / "old").rename(target)


@contextmanager
def _beside(path: Path) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(path))  # Write through a link, rather than replace it.
    partial = target.with_name(f".gpuseg-{secrets.token_hex(6)}.part")
    try:
        yield target, partial
    except OSError as error:
        if error.filename and not str(error.filename).startswith(str(partial)):
            raise  # It is about a file that a lazy result reads.
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if partial.is_dir():
            shutil.rmtree(partial, ignore_errors=True)
        elif partial.exists():
            partial.unlink()
