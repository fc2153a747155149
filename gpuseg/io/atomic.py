"""Writes that either complete or leave what was there."""

import atexit
import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gpuseg.io import formats

# GDAL trusts these over the file itself, so stale ones must go when it is replaced.
_SIDECARS = [".aux.xml", ".ovr", ".ovr.aux.xml", ".msk", ".msk.ovr", ".msk.aux.xml", ".OVR", ".MSK"]
_SIDECARS += ["-wal", "-shm"]  # A GeoPackage's.


@contextmanager
def replacing_file(path: Path) -> Iterator[Path]:
    """Yield the name for a new file, which takes the place of `path` if all goes well."""
    with staging_folder(path) as (target, staging):
        new = staging / f"new{formats.suffix(path)}"
        yield new
        with new.open("r+b") as file:
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
        if target.exists():
            shutil.copymode(target, new)
        new.replace(target)
        for name, end in itertools.product({path, target}, _SIDECARS):
            if os.path.lexists(f"{name}{end}"):
                os.unlink(f"{name}{end}")
            if os.path.exists(f"{new}{end}"):  # A CRS that GeoTIFF's keys cannot hold.
                shutil.copyfile(f"{new}{end}", f"{name}{end}")


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield the name for a new folder, which takes the place of `path` if all goes well."""
    with staging_folder(path) as (target, staging):
        yield staging / "new"
        try:
            if target.exists():
                target.rename(staging / "old")
            (staging / "new").rename(target)
        finally:
            if not target.exists() and (staging / "old").exists():
                (staging / "old").rename(target)


@contextmanager
def staging_folder(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield the file that `path` leads to, and a hidden folder beside it that is always removed."""
    target = Path(os.path.realpath(path))  # Write through a link, rather than replace it.
    staging = target.with_name(f".gpuseg-{secrets.token_hex(6)}.part")
    remove = partial(shutil.rmtree, staging, ignore_errors=True)
    atexit.register(remove)  # For a command that has to end inside a library's call.
    try:
        staging.mkdir()
        yield target, staging
    except OSError as error:
        if error.filename and not str(error.filename).startswith(str(staging)):
            raise  # It is about a file that a lazy result reads.
        raise type(error)(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        remove()
        atexit.unregister(remove)
