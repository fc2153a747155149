"""Small clips, written and read by the equations of their colour standards."""

from fractions import Fraction

import numpy as np

GREEN, SKIN, WHITE = (30, 180, 50), (210, 120, 100), (255, 255, 255)
WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # Red's and blue's, H.273.
TONE = np.sin(np.arange(24_000) * np.linspace(0.02, 0.2, 24_000)) / 2  # Half a second's chirp.


def shot(step=0, shape=(48, 64), subject=SKIN):
    frame = np.full((*shape, 3), GREEN, np.uint8)
    frame[12:36, 8 + step : 32 + step] = subject
    return frame


def to_yuv(rgb, matrix, bits, is_full):
    red, blue = WEIGHTS[matrix]
    rgb = rgb / 255
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = (rgb[..., 2] - luma) / (2 - 2 * blue), (rgb[..., 0] - luma) / (2 - 2 * red)
    unit = 2 ** (bits - 8)
    black, span, reach = (0, *[2**bits - 1] * 2) if is_full else (16 * unit, 219 * unit, 224 * unit)
    planes = [black + span * luma, *(128 * unit + reach * each for each in chroma)]
    return np.rint(planes).astype(np.uint8 if bits == 8 else np.uint16)


def film(name, frames, times=None, codec="ffv1", matrix=1, bits=8, is_full=False, **more):
    """Write a clip whose YUV comes from the standard's equations. Times are in milliseconds."""
    import av

    layout = "yuv444p" if bits == 8 else f"yuv444p{bits}le"
    with av.open(f"file:{name}", "w", container_options=more.get("options")) as file:
        stream = file.add_stream(codec, 25, height=frames[0].shape[0], width=frames[0].shape[1])
        encoder = stream.cctx
        encoder.pix_fmt, encoder.time_base = layout, Fraction(1, 1000)
        encoder.color_range = 1 + is_full
        for tag, value in ({"colorspace": matrix} | more.get("tags", {})).items():
            setattr(encoder, tag, value)
        if "turn" in more:
            stream.set_display_rotation(*more["turn"])
        if "sound" in more:
            track = file.add_stream(more["sound"], 48_000, layout="mono")
            tone = av.AudioFrame.from_ndarray(TONE[None].astype(np.float32), "flt", "mono")
            tone.sample_rate, tone.pts, tone.time_base = 48_000, 0, Fraction(1, 48_000)
            file.mux(track.encode(tone) + track.encode())
        for frame, at in zip(frames, times or range(0, 40 * len(frames), 40), strict=True):
            planes = to_yuv(frame, matrix, bits, is_full)
            picture = av.VideoFrame(*frame.shape[1::-1], layout)
            for plane, values in zip(picture.planes, planes, strict=True):
                rows = np.frombuffer(plane, values.dtype).reshape(plane.height, -1)
                rows[:, : plane.width] = values
            picture.pts, picture.time_base = at, encoder.time_base
            picture.color_range = encoder.color_range
            file.mux(stream.encode(picture))
        file.mux(stream.encode())


def played(name):
    """Return a clip's frames in RGBA by its own tags and the equations, and their times."""
    import av

    with av.open(name) as file:
        stream, frames, times = file.streams.video[0], [], []
        is_webm = name.endswith(".webm")
        decoder = av.CodecContext.create("libvpx-vp9", "r") if is_webm else stream.cctx
        for packet in file.demux(stream):
            for frame in decoder.decode(packet):
                frames.append(to_rgba(frame, stream.cctx.colorspace))
                times.append(round(1000 * frame.pts * stream.time_base))
        assert stream.cctx.color_range == 1
    return np.array(frames), times


def to_rgba(frame, matrix):
    bits, planes = frame.format.components[0].bits, []
    for plane in frame.planes:
        values = np.frombuffer(plane, "u1" if bits == 8 else "u2").reshape(plane.height, -1)
        grow = 1 + (plane.width < frame.width)
        planes.append(values.repeat(grow, 0).repeat(grow, 1)[: frame.height, : frame.width])
    y, u, v = np.array(planes[:3]) / 2 ** (bits - 8)
    red, blue = WEIGHTS[6 if matrix == 5 else matrix]
    luma = (y - 16) / 219
    r, b = luma + (v - 128) / 224 * (2 - 2 * red), luma + (u - 128) / 224 * (2 - 2 * blue)
    alpha = planes[3] / (2**bits - 1) if len(planes) == 4 else np.ones_like(y)
    return 255 * np.dstack([r, (luma - red * r - blue * b) / (1 - red - blue), b, alpha])


def heard(name):
    import av

    sound, resampler = np.zeros(48_000), av.AudioResampler("flt", "mono", 48_000)
    with av.open(name) as file:
        for frame in file.decode(audio=0):
            for part in resampler.resample(frame):
                start = max(round(48_000 * part.time), 0)
                sound[start : start + part.samples] = part.to_ndarray()[0]
    return sound[: TONE.size]
