"""Writing a clip as numbered pictures, which appear together or not at all."""

import itertools
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from gpuseg.backend import HostArray
from gpuseg.io import formats, provenance
from gpuseg.io.atomic import staging_folder
from gpuseg.io.tags import NO_UNIT, Resolution, Tags
from gpuseg.io.video.movies import Add
from gpuseg.io.video.reading import BT2020, Clip, Frame
from gpuseg.io.writing import write_samples


@contextmanager
def writing(pattern: Path, clip: Clip, has_sound: bool) -> Iterator[Add]:
    """As `movies.writing`. An earlier sequence is replaced whole, if gpuseg wrote it."""
    before, digits, after = formats.split_sequence(pattern) or ("", 0, "")

    def name_of(number: int) -> Path:
        return pattern.with_name(f"{before}{number:0{digits}d}{after}")

    pattern.parent.mkdir(parents=True, exist_ok=True)
    for path in sorted(pattern.parent.iterdir()):
        found = re.fullmatch(f"{re.escape(before)}([0-9]+){re.escape(after)}", path.name)
        if found and path == name_of(int(found[1])) and not provenance.is_output(path):
            raise ValueError(f"cannot write {pattern}: {path} is not gpuseg's")
    if has_sound and clip.has_sound:
        warnings.warn(f"{pattern} cannot hold the sound of {clip.path}", stacklevel=2)
    tags = Tags(resolution=Resolution.of(Fraction(1), clip.aspect, NO_UNIT))
    if clip.primaries >= BT2020:  # A wide gamut, and perhaps HDR.
        tags = tags._replace(png_chunks=(b"cICP" + bytes([clip.primaries, clip.transfer, 0, 1]),))
    count = 0
    with staging_folder(name_of(1)) as (_, staging):

        def add(samples: HostArray | None, _: Frame | None) -> None:
            nonlocal count
            if samples is not None:
                count += 1
                write_samples(staging / name_of(count).name, samples, None, tags)

        def publish() -> None:
            for new in list(staging.iterdir()):
                new.replace(pattern.with_name(new.name))

        yield add
        try:
            publish()
        finally:
            publish()  # After an interrupt, so that two sequences are not left mixed.
        for stale in itertools.takewhile(os.path.lexists, map(name_of, itertools.count(count + 1))):
            stale.unlink()
