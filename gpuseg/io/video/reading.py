"""A clip's frames as they are meant to be seen: upright, in RGB, at their full depth."""

import itertools
import math
from collections.abc import Generator, Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.backend.cores import thread_count
from gpuseg.io import lazy
from gpuseg.io.limits import MAX_PIXELS, decoding
from gpuseg.io.pictures import is_transposed, upright
from gpuseg.io.video import damage

av: Any = lazy.require("av", "video")

BT709, UNSPECIFIED, BT601, BT2020 = 1, 2, 6, 9  # The codes of ITU-T H.273.
_FLAGS = av.video.reformatter.Interpolation
ACCURATE = _FLAGS.BICUBIC | _FLAGS.ACCURATE_RND | _FLAGS.FULL_CHR_H_INT | _FLAGS.FULL_CHR_H_INP
RGB = ("rgb24", "rgba"), ("rgb48le", "rgba64le")  # By depth, and then by alpha.
DEEP_GAIN = np.float32(257 / 256)
"""FFmpeg converts the white of YUV to and from 255 << 8, and not 65535."""

_MAX_SD_SIZE = 1279, 576
_DEFAULT_RATE = 25
_MAX_JITTER, _MAX_GAP = 0.25, 10  # Seconds back and on. Further, the clock was set again.
# EXIF's orientation, by the signs of the display matrix's upper left entries.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class Frame(NamedTuple):
    pixels: HostArray  # RGB, in uint8 or uint16.
    opacity: HostArray | None  # Its own alpha, as float32.
    time: Fraction  # In seconds from the start of the clip,
    duration: Fraction  # and so is this.


def open_local(path: Path) -> Any:
    """Open a file, whose name and playlists can lead only to other local files."""
    try:
        return av.open(f"file:{path.absolute()}", container_options={"protocol_whitelist": "file"})
    except (av.InvalidDataError, av.EOFError):
        raise ValueError("it is damaged or cut short, or is not a clip of local files") from None


def usual_matrix(width: int, height: int) -> int:
    """Return the colour matrix that players assume for a clip with no tag."""
    return BT601 if width <= _MAX_SD_SIZE[0] and height <= _MAX_SD_SIZE[1] else BT709


class Clock:
    """Turns one stream's timestamps into rising times from the start of its file."""

    def __init__(self, file: Any) -> None:
        self._offset = -Fraction(file.start_time or 0, av.time_base)
        may_jump = file.format.flags & av.format.Flags.ts_discont.value
        self._max_gap = _MAX_GAP if may_jump else math.inf
        self._last: Fraction | None = None
        self._end = Fraction(0)

    def time_of(self, stamp: int | None, tick: Fraction, duration: Fraction) -> Fraction:
        time = self._end if stamp is None else stamp * tick + self._offset
        if self._last is not None:
            if not -_MAX_JITTER < time - self._last < self._max_gap:  # Recordings were joined.
                self._offset += self._end - time
                time = self._end
            time = max(time, self._last + tick)
        self._last, self._end = time, time + duration
        return time


class Clip:
    """What a file's header and first frame say. It holds no open file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with decoding(path), open_local(path) as file:
            stream = _pictures_in(file)
            with closing(_decoded(file, stream)) as frames:
                first = next(frames)
            self.rate = Fraction(stream.guessed_rate or stream.average_rate or _DEFAULT_RATE)
            self.time_base = Fraction(stream.time_base)
            self.length = stream.frames or round((file.duration or 0) * self.rate / av.time_base)
            self.timecode = (file.metadata | stream.metadata).get("timecode")
            self.has_sound = bool(file.streams.audio)
            aspect = Fraction(stream.sample_aspect_ratio or stream.cctx.sample_aspect_ratio or 1)
        self._size = first.width, first.height
        self._orientation = _orientation_of(first)
        is_turned = is_transposed(self._orientation)
        self.shape = self._size if is_turned else self._size[::-1]
        self.aspect = 1 / aspect if is_turned else aspect  # A pixel's width over its height.
        self.is_interlaced = first.interlaced_frame
        self.matrix, self.primaries, self.transfer = (
            BT709 if code in (0, UNSPECIFIED) else code
            for code in (first.colorspace, first.color_primaries, first.color_trc)
        )
        bands = first.format.components
        self._is_deep = max(band.bits for band in bands) > 8
        self._has_alpha = any(band.is_alpha for band in bands)

    def frames(self) -> Generator[Frame, None, None]:
        """Yield the frames in order. Damage is a ValueError, when it is reached."""
        converter = av.video.reformatter.VideoReformatter()
        with decoding(self.path), open_local(self.path) as file:
            decoded = _decoded(file, _pictures_in(file))
            clock = Clock(file)
            for frame in _deinterlaced(decoded) if self.is_interlaced else decoded:
                tick = Fraction(frame.time_base)
                duration = frame.duration * tick or 1 / self.rate
                time = clock.time_of(frame.pts, tick, duration)
                yield Frame(*self._as_rgb(frame, converter), time, duration)

    def _as_rgb(self, frame: Any, converter: Any) -> tuple[HostArray, HostArray | None]:
        if frame.colorspace == UNSPECIFIED:
            frame.colorspace = usual_matrix(*self._size)
        layout = RGB[self._is_deep][self._has_alpha]
        rgb = converter.reformat(frame, *self._size, layout, interpolation=ACCURATE, threads=1)
        bands = rgb.to_ndarray()
        white = np.iinfo(bands.dtype).max
        if self._is_deep and not frame.format.is_rgb:
            bands = np.rint(np.minimum(bands * DEEP_GAIN, white)).astype(np.uint16)
        bands = np.asarray(upright(bands[None, None], self._orientation).pixels)
        opacity = bands[..., 3] / np.float32(white) if self._has_alpha else None
        return np.ascontiguousarray(bands[..., :3]), opacity


def _pictures_in(file: Any) -> Any:
    stream = file.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise ValueError("it has no video")
    if stream.cctx is None:
        raise ValueError("PyAV has no decoder for its video")
    damage.check_whole(file)
    return stream


def _decoder_of(stream: Any) -> Any:
    decoder = stream.cctx
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in ("vp8", "vp9"):  # FFmpeg's own drop it.
        decoder = av.CodecContext.create("libvpx" if decoder.name == "vp8" else "libvpx-vp9", "r")
    decoder.thread_type, decoder.thread_count = "FRAME", thread_count()
    # H.264's decoder marks what it conceals, and would stop at cameras' harmless faults too.
    checks = "crccheck" if decoder.name == "h264" else "crccheck+explode"
    decoder.options = {"err_detect": checks, "max_pixels": str(MAX_PIXELS)}
    return decoder


def _decoded(file: Any, stream: Any) -> Generator[Any, None, None]:
    """Yield FFmpeg's frames, and refuse what it would conceal or leave out."""
    decoder, count = _decoder_of(stream), 0
    try:
        for packet in damage.packets_of(file, stream):
            for frame in decoder.decode(packet):
                count += 1
                if frame.is_corrupt or frame.decode_error_flags:
                    raise ValueError(f"it is damaged near frame {count}")
                frame.pts, frame.time_base = frame.best_effort_timestamp, stream.time_base
                yield frame
    except (av.InvalidDataError, av.EOFError):
        raise ValueError(f"it is damaged near frame {count + 1}") from None
    if count == 0:
        raise ValueError("it is damaged, or has no frames")


def _deinterlaced(frames: Iterator[Any]) -> Iterator[Any]:
    first, graph = next(frames), av.filter.Graph()
    source = graph.add_buffer(first, time_base=first.time_base)
    bwdif = graph.add("bwdif", "mode=send_frame:deint=interlaced")
    graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()
    for frame in itertools.chain([first], frames, [None]):
        graph.vpush(frame)
        try:
            while True:
                yield graph.vpull()
        except (av.BlockingIOError, av.EOFError):
            continue


def _orientation_of(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    corner = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]]
    a, b, c, d = (np.sign(corner) * (abs(corner) > abs(corner).max() / 2)).tolist()
    return _ORIENTATIONS.get((a, b, c, d), 1)
