"""Writing ProRes 4444, WebM and MP4, with the timing, colour tags and sound of their source."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.backend.cores import thread_count
from gpuseg.io import formats
from gpuseg.io.atomic import replacing_file
from gpuseg.io.limits import decoding
from gpuseg.io.video import reading
from gpuseg.io.video.reading import BT601, BT709, BT2020, Clip, Clock, Frame, av

Add = Callable[[HostArray | None, Frame | None], None]
"""It is given each frame's samples and its source, and at the end two Nones."""

_HDR_TRANSFERS = 16, 18  # PQ and HLG, in ITU-T H.273.
_MATRICES = {BT601: "itu601", BT709: "itu709", BT2020: "bt2020"}
_LIMITED_RANGE = 1
_MAX_INTERLEAVE = "1000000"  # Microseconds of video that wait in memory for sound.
_SOUND_RATE = 48_000  # For an encoder that lacks the source's.
_BITS_PER_CHANNEL = 96_000  # A second, of lossy sound.


class _Format(NamedTuple):
    encoder: str
    layout: str  # Its pixel format, with a place for alpha's letter.
    options: dict[str, str]
    sound_encoder: str
    copied_sound: tuple[str, ...]  # The beginnings of those decoders' names.


# A fixed quantiser, 2 in FFmpeg's units of 118, encodes five times as fast as a search for one.
_PRORES = {"profile": "4444", "vendor": "apl0", "flags": "+qscale", "global_quality": "236"}
_VP9 = {"crf": "18", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"}
_H264 = {"crf": "17", "preset": "veryfast", "bf": "0"}  # B-frames would upset uneven timing.
_FORMATS = {
    ".mov": _Format(
        "prores_ks", "yuv{}444p10le", _PRORES, "pcm_s24le", ("aac", "alac", "pcm_s16", "pcm_f32")
    ),
    ".webm": _Format("libvpx-vp9", "yuv{}420p", _VP9, "libopus", ("opus", "vorbis")),
    ".mp4": _Format("libx264", "yuv420p", _H264, "aac", ("aac", "mp3", "ac3", "eac3", "alac")),
}


@contextmanager
def writing(path: Path, clip: Clip, has_alpha: bool, has_sound: bool) -> Iterator[Add]:
    """Yield the function that adds frames. The file takes its name if all goes well."""
    form = _FORMATS[formats.suffix(path)]
    options = {"max_interleave_delta": _MAX_INTERLEAVE}
    if formats.suffix(path) == ".mp4":
        options["movflags"] = "+faststart"
    with replacing_file(path) as new, ExitStack() as stack:
        try:
            file = av.open(f"file:{new}", "w", container_options=options)
            stack.callback(_abandon, file)
            file.metadata["comment"] = formats.SOFTWARE
            pictures = _Pictures(path, file, form, clip, has_alpha)
            sound = None
            if has_sound and clip.has_sound:
                sound = _Sound(file, form, clip, stack.enter_context(reading.open_local(clip.path)))
            file.start_encoding()

            def add(samples: HostArray | None, frame: Frame | None) -> None:
                if sound is not None:
                    sound.add_until(math.inf if frame is None else frame.time)
                pictures.add(samples, frame)
                if frame is None:
                    file.close()

            yield add
        except (av.FFmpegError, av.codec.codec.UnknownCodecError) as error:
            cause = getattr(error, "strerror", f"PyAV has no encoder {error}")
            raise ValueError(f"cannot write {path}: {cause}") from error


def _abandon(file: Any) -> None:
    with suppress(av.FFmpegError):  # It would hide the first error.
        file.close()


class _Pictures:
    def __init__(self, path: Path, file: Any, form: _Format, clip: Clip, has_alpha: bool) -> None:
        height, width = clip.shape
        layout = form.layout.format("a" * has_alpha)
        self._padding = (0, 0)
        if form.encoder == "libx264":
            layout += "10le" * (clip.transfer in _HDR_TRANSFERS)
            self._padding = height % 2, width % 2
            height, width = height + height % 2, width + width % 2
            if any(self._padding):
                message = f"{path} is padded to {width}x{height}, since MP4 needs even sides"
                warnings.warn(message, stacklevel=2)
        self._file, self._tick = file, clip.time_base
        self._stream = stream = file.add_stream(form.encoder, clip.rate, form.options)
        self._durations: dict[int, int] = {}
        self._converter = av.video.reformatter.VideoReformatter()
        encoder = stream.cctx
        encoder.width, encoder.height, encoder.pix_fmt = width, height, layout
        encoder.thread_type, encoder.thread_count = "SLICE", thread_count()
        stream.time_base = encoder.time_base = clip.time_base
        encoder.sample_aspect_ratio = clip.aspect
        # Players that ignore the tag then guess the right matrix too.
        matrix = BT2020 if clip.matrix == BT2020 else reading.usual_matrix(width, height)
        encoder.colorspace, encoder.color_range = matrix, _LIMITED_RANGE
        encoder.color_primaries, encoder.color_trc = clip.primaries, clip.transfer
        if clip.timecode:
            stream.metadata["timecode"] = clip.timecode

    def add(self, samples: HostArray | None, frame: Frame | None) -> None:
        picture = None
        if samples is not None and frame is not None:
            picture = self._as_yuv(samples)
            picture.time_base, picture.pts = self._tick, round(frame.time / self._tick)
            self._durations[picture.pts] = round(frame.duration / self._tick)
        for packet in self._stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._file.mux(packet)

    def _as_yuv(self, samples: HostArray) -> Any:
        encoder = self._stream.cctx
        samples = np.dstack([samples] * 3) if samples.ndim == 2 else samples
        if any(self._padding):
            samples = np.pad(samples, [(0, side) for side in (*self._padding, 0)], "edge")
        is_deep = samples.dtype == np.uint16
        if is_deep:
            gains = np.array([reading.DEEP_GAIN] * 3 + [1], np.float32)[: samples.shape[2]]
            samples = np.rint(samples / gains).astype(np.uint16)
        rgb = av.VideoFrame.from_ndarray(samples, reading.RGB[is_deep][samples.shape[2] == 4])
        yuv = self._converter.reformat(
            rgb,
            format=encoder.pix_fmt,
            dst_colorspace=_MATRICES[encoder.colorspace],
            dst_color_range=_LIMITED_RANGE,
            interpolation=reading.ACCURATE,
            threads=1,
        )
        yuv.colorspace = encoder.colorspace
        yuv.color_primaries, yuv.color_trc = encoder.color_primaries, encoder.color_trc
        return yuv


class _Sound:
    """Each of the source's tracks is copied if the format holds it, and otherwise encoded."""

    def __init__(self, file: Any, form: _Format, clip: Clip, source: Any) -> None:
        self._file, self._clip, self._time = file, clip, Fraction(0)
        self._tracks: dict[Any, tuple[Any, bool, Clock]] = {}
        for stream in source.streams:
            if stream.type == "audio" and stream.cctx is not None and stream.cctx.sample_rate:
                self._tracks[stream] = *self._track_for(stream, form), Clock(source)
                continue
            stream.discard = av.stream.Discard.all
            if stream.type == "audio":
                message = f"track {stream.index} of {clip.path} is left out: PyAV cannot decode it"
                warnings.warn(message, stacklevel=2)
        self._packets = source.demux(*self._tracks) if self._tracks else iter(())

    def _track_for(self, stream: Any, form: _Format) -> tuple[Any, bool]:
        decoder = stream.cctx
        is_copied = decoder.name.startswith(form.copied_sound) and decoder.name != "aac_latm"
        if is_copied:
            track = self._file.add_stream_from_template(stream)
        else:
            rates = av.Codec(form.sound_encoder, "w").audio_rates or [decoder.sample_rate]
            rate = decoder.sample_rate if decoder.sample_rate in rates else _SOUND_RATE
            layout = f"{decoder.layout.nb_channels}c"  # The usual one, which encoders know.
            track = self._file.add_stream(form.sound_encoder, rate, layout=layout)
            track.cctx.bit_rate = _BITS_PER_CHANNEL * decoder.layout.nb_channels
        track.disposition = stream.disposition
        if stream.language:
            track.metadata["language"] = stream.language
        return track, is_copied

    def add_until(self, time: Fraction | float) -> None:
        while self._time <= time:
            with decoding(self._clip.path):
                if (packet := next(self._packets, None)) is None:
                    return
                packets = self._converted(packet)
            self._file.mux(packets)

    def _converted(self, packet: Any) -> list[Any]:
        track, is_copied, clock = self._tracks[packet.stream]
        if packet.size:
            tick = Fraction(packet.time_base)
            self._time = clock.time_of(packet.pts, tick, (packet.duration or 0) * tick)
            packet.pts = packet.dts = round(self._time / tick)
        if is_copied:
            packet.stream = track
            is_trimmed = packet.is_discard and self._time > 0  # Before 0 it primes the decoder.
            return [packet] if packet.size and not is_trimmed else []
        frames = packet.decode() + [None] * (packet.size == 0)  # An empty packet ends its track.
        return [each for frame in frames for each in track.encode(frame)]
