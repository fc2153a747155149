"""Which of ``gpuseg matte``'s inputs are clips, and what their outputs are called."""

from importlib.util import find_spec
from pathlib import Path

from gpuseg.cli import console, paths
from gpuseg.cli.batches import Batch
from gpuseg.io import formats

_NUMBER = ".%05d"


def is_clip(batch: Batch, source: Path) -> bool:
    """A lone GIF, or a file of a rare format, is a clip if its output can only be one."""
    is_rare = formats.suffix(source) == ".gif" or not formats.is_readable(source)
    is_lone = batch.sources == [source] and not paths.is_folder(source)
    return formats.is_clip(source) or (is_lone and is_rare and formats.is_clip(batch.output))


def check_options(batch: Batch) -> None:
    given = batch.page, batch.time, batch.data_range, batch.scheduler, batch.level, batch.frames
    if given != (None, None, None, None, 0, False) or batch.channel_axis != "auto":
        raise ValueError(
            "--page, --time, --frames, --level, --channel-axis, --data-range and --scheduler do "
            "not apply to a clip"
        )


def ending(batch: Batch, role: str = "") -> str:
    """Return what follows a clip's name in a folder."""
    suffix = batch.ending("mov")
    return role + (suffix if formats.is_clip(f"a{suffix}") else _NUMBER + suffix)


def choose(batch: Batch, sources: list[Path]) -> list[Path]:
    """Leave out a folder's pictures if clips are to be written, and its clips without PyAV."""
    clips = set(filter(formats.is_clip, sources)) - set(batch.sources)
    if clips and batch.suffix and not ending(batch).startswith(_NUMBER):
        return [each for each in sources if formats.is_clip(each) or each in batch.sources]
    if 0 < len(clips) < len(sources) and not find_spec("av"):
        console.remark("clips need gpuseg's video extra")
        return [each for each in sources if each not in clips]
    return sources
