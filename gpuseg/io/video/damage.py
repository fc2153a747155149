"""The damage to a container that FFmpeg passes over in silence."""

from collections.abc import Iterator
from typing import Any

_MICROSECONDS = 1_000_000
_MAX_SHORTFALL = 0.1  # Seconds, besides two frames. Headers round, and count the codecs' delays.
_MAX_BLOCK_HEADER = 256  # Bytes between one of Matroska's packets and the next.
_SEAM_PACKETS = 16  # Those just before the seam of joined recordings are marked corrupt too.
_SEGMENT_ID = b"\x18\x53\x80\x67"  # Matroska's, within its first bytes. Its size follows.
_HEAD_BYTES = 128


def check_whole(file: Any) -> None:
    """Refuse a file that is smaller than its header or index says."""
    entries = [entry for stream in file.streams for entry in stream.index_entries[-1:]]
    needed = max((entry.pos + entry.size for entry in entries), default=0)
    if _is_matroska(file):
        with open(file.name.removeprefix("file:"), "rb") as raw:
            before, _, rest = raw.read(_HEAD_BYTES).partition(_SEGMENT_ID)
        length = 9 - int.from_bytes(rest[:1]).bit_length()  # Leading zeros count its bytes.
        unknown = (1 << 7 * length) - 1  # As a live recording has.
        if (size := int.from_bytes(rest[:length]) & unknown) != unknown:
            needed = len(before + _SEGMENT_ID) + length + size
    if needed > file.size > 0:
        raise ValueError(f"it is cut short: it has {file.size:,} of {needed:,} bytes")


def packets_of(file: Any, stream: Any) -> Iterator[Any]:
    """Yield a video stream's packets from its first key frame, where a capture may not start."""
    is_matroska = _is_matroska(file)
    count, end, reached, last_dts = 0, 0.0, 0, 0
    corrupt_at = None
    for packet in file.demux():
        if packet.pts is not None:
            time, duration = (
                float(n * packet.time_base) for n in (packet.pts, packet.duration or 0)
            )
            if is_matroska and packet.pos is not None:
                if reached and packet.pos > reached + _MAX_BLOCK_HEADER and time > end:
                    raise ValueError(f"it is damaged near frame {count}")  # FFmpeg skipped ahead.
                extra = sum(each.data_size for each in packet.iter_sidedata())
                reached = max(reached, packet.pos) + packet.size + extra
            end = max(end, time + duration)
        if packet.stream is not stream or not (count or packet.is_keyframe):
            continue
        if packet.dts is not None:
            corrupt_at, last_dts = corrupt_at if packet.dts >= last_dts else None, packet.dts
        count += 1
        corrupt_at = corrupt_at or (count if packet.is_corrupt else None)
        if corrupt_at and (count > corrupt_at + _SEAM_PACKETS or not packet.size):
            raise ValueError(f"it is damaged or cut short near frame {corrupt_at}")
        yield packet
    check_whole(file)  # A fragmented file's index has grown.
    stated = (file.duration or 0) / _MICROSECONDS
    least = stated - _MAX_SHORTFALL - 2 / float(stream.guessed_rate or 1)
    is_short = file.duration_estimation_method == "stream" and 0 < end < least
    if is_short and "mp4" not in file.format.name:  # Its index is exact, and it may have edits.
        raise ValueError(
            f"it is damaged or cut short: it ends after {end:.1f} of {stated:.1f} seconds"
        )


def _is_matroska(file: Any) -> bool:
    return "matroska" in file.format.name
