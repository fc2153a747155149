"""A clip through a `Keyer` to its files. While one frame is keyed, others are read and written."""

import os
import warnings
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuseg.algorithms.matting.api import Matte
from gpuseg.algorithms.matting.keying.backdrop import NoScreen
from gpuseg.algorithms.matting.keying.keyer import Keyer
from gpuseg.backend import Device, HostArray, InputArray
from gpuseg.backend.progress import report, reporting
from gpuseg.imaging.ranges import DataRange
from gpuseg.io import backgrounds, cutouts, formats
from gpuseg.io.backgrounds import Background
from gpuseg.io.formats import PathLike
from gpuseg.io.levels import Levels
from gpuseg.io.reading import read_image
from gpuseg.io.writing import PICTURE_SUFFIXES, TRANSPARENT_SUFFIXES
from gpuseg.parameters.common import Progress

if TYPE_CHECKING:
    from gpuseg.io.video.reading import Clip, Frame


def key_clip(
    source: PathLike,
    path: PathLike,
    keyer: Keyer | None = None,
    *,
    plate: InputArray | PathLike | None = None,
    garbage: InputArray | PathLike | None = None,
    keep: InputArray | PathLike | None = None,
    background: Any = None,
    alpha_path: PathLike | None = None,
    device: Device = None,
    progress: Progress = None,
) -> int:
    """Key a clip frame by frame, and write it with its timing and sound. Needs the video extra.

    Parameters
    ----------
    source : str or path-like
        A local file that FFmpeg reads.
    path : str or path-like
        A .mov (ProRes 4444), a .webm, numbered pictures such as "frames/%04d.png", or with a
        background an .mp4. If the call fails or is interrupted, it is left as it was.
    keyer : gpuseg.matting.Keyer
        With the screen's colour and the controls. By default a new one.
    plate, garbage, keep : array, str or path-like
        As in `gpuseg.matting.key`, or the file of a picture or of a clip that plays along.
    background : str, path-like or array
        As in `write_cutout`, or the file of a clip that plays along.
    alpha_path : str or path-like
        Also write alpha in grey, as a clip or as numbered pictures.
    device, progress : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    int
        The number of frames.
    """
    from gpuseg.io.video import movies, sequences
    from gpuseg.io.video.reading import Clip

    path, alpha = Path(path), None if alpha_path is None else Path(alpha_path)
    outputs = [path] if alpha is None else [path, alpha]
    for output in outputs:
        check_output(output, needs_alpha=output is path and background is None)
    clip = Clip(Path(source))
    if len({os.path.realpath(each) for each in (source, *outputs)}) <= len(outputs):
        raise ValueError(f"cannot write {path}: the source and each output need their own names")
    if clip.is_interlaced:
        warnings.warn(f"{source} is interlaced, and its frames are made whole", stacklevel=2)
    guides = {"plate": plate, "garbage": garbage, "keep": keep}
    with reporting(progress), ExitStack() as stack:
        adders = [
            stack.enter_context(
                movies.writing(each, clip, each is path and background is None, each is path)
                if formats.suffix(each) in formats.MOVIES
                else sequences.writing(each, clip, each is path)
            )
            for each in outputs
        ]
        behind = _backgrounds(background, clip, stack)
        keyed = stack.enter_context(closing(_keyed(clip, keyer or Keyer(), guides, device)))

        def write(frame: "Frame", foreground: HostArray, opacity: HostArray) -> None:
            picture = cutouts.Source(frame.pixels, -1, _range(frame), None, None, frame.opacity)
            files = cutouts.files(path, picture, foreground, opacity, behind(frame.time), alpha)
            for add, (_, samples, _) in zip(adders, files, strict=True):
                add(np.asarray(samples), frame)

        encoder = stack.enter_context(ThreadPoolExecutor(1, "gpuseg-encoder"))
        writing, count = encoder.submit(lambda: None), 0
        for count, (frame, matte) in enumerate(keyed, 1):
            layers = matte.foreground, matte.alpha
            writing.result()
            writing = encoder.submit(write, frame, *layers)
            report("frames", count, max(count, clip.length))
        writing.result()
        for add in adders:  # All are complete before any takes its name.
            add(None, None)
    return count


def check_output(path: Path, needs_alpha: bool) -> None:
    """Refuse a name whose format cannot hold a keyed clip."""
    suffix = formats.suffix(path)
    if suffix not in (*formats.MOVIES, *PICTURE_SUFFIXES):
        cause = "a clip goes to .mov, .webm, .mp4, or numbered pictures such as frames/%04d.png"
    elif needs_alpha and suffix not in (".mov", ".webm", *TRANSPARENT_SUFFIXES):
        cause = f"{suffix} holds no transparency; give a background, or write .mov or .webm"
    elif suffix in PICTURE_SUFFIXES and formats.split_sequence(path) is None:
        cause = f"it holds one picture; number the clip's frames, as in frames/%04d{suffix}"
    else:
        return
    raise ValueError(f"cannot write {path}: {cause}")


def _keyed(
    clip: "Clip", keyer: Keyer, guides: dict[str, Any], device: Device
) -> Generator[tuple["Frame", Matte[Any]], None, None]:
    """A clip that opens on black or on a title is first searched for its screen."""
    with closing(_shots(clip, guides)) as shots:
        for count, (frame, options) in enumerate(shots):
            try:
                # Only the first frame's steps are reported, which may have to compile.
                with reporting((lambda *_: None) if count else None):
                    matte = keyer(frame.pixels, **options, device=device)
            except NoScreen:
                if count or not _finds_screen(clip, keyer, guides, device):
                    raise
                matte = keyer(frame.pixels, **options, device=device)
            yield frame, matte


def _finds_screen(clip: "Clip", keyer: Keyer, guides: dict[str, Any], device: Device) -> bool:
    with closing(_shots(clip, guides)) as shots:
        for count, (frame, options) in enumerate(shots):
            report("looking for the screen", count, max(count, clip.length))
            with suppress(NoScreen):
                keyer(frame.pixels, **options, device=device)
                return True
    return False


def _shots(
    clip: "Clip", guides: dict[str, Any]
) -> Generator[tuple["Frame", dict[str, Any]], None, None]:
    """Yield each frame with the keyer's arguments. The next is decoded meanwhile."""
    with ExitStack() as stack:
        sources = {name: _guides(name, given, stack) for name, given in guides.items()}
        frames = stack.enter_context(closing(clip.frames()))

        def read() -> tuple["Frame", dict[str, Any]] | None:
            if (frame := next(frames, None)) is None:
                return None
            options = {name: at(frame.time) for name, at in sources.items()}
            return frame, options | {"channel_axis": -1, "data_range": _range(frame)}

        decoder = stack.enter_context(ThreadPoolExecutor(1, "gpuseg-decoder"))
        reading = decoder.submit(read)
        while (shot := reading.result()) is not None:
            reading = decoder.submit(read)
            yield shot


def _range(frame: "Frame") -> DataRange:
    """A dark frame of 16 bits must not be taken for one of 12."""
    return (0, np.iinfo(np.uint16).max) if frame.pixels.dtype == np.uint16 else None


def _guides(name: str, given: Any, stack: ExitStack) -> Callable[[Fraction], Any]:
    def of_frame(frame: "Frame", _: "Clip") -> HostArray:
        if name == "plate":
            return frame.pixels
        if frame.opacity is not None and frame.opacity.min() < 1:
            return frame.opacity
        return frame.pixels[..., 1]

    if formats.is_clip(given):
        return _playing(Path(given), of_frame, stack)
    still = read_image(given) if isinstance(given, str | os.PathLike) else given
    return lambda _: still


def _backgrounds(given: Any, clip: "Clip", stack: ExitStack) -> Callable[[Fraction], Any]:
    def fitted(whole: Background, aspect: Fraction) -> Background:
        is_color = whole.pixels.shape[:2] == (1, 1)
        return whole if is_color else whole._replace(pixels=whole.covering(clip.shape, aspect))

    def of_frame(frame: "Frame", own: "Clip") -> Background:
        whole = Background(frame.pixels, Levels.of_dtype(frame.pixels.dtype))
        return fitted(whole, clip.aspect / own.aspect)

    if formats.is_clip(given):
        return _playing(Path(given), of_frame, stack)
    still = None if given is None else fitted(backgrounds.read(given), clip.aspect)
    return lambda _: still


def _playing(
    path: Path, prepare: Callable[["Frame", "Clip"], Any], stack: ExitStack
) -> Callable[[Fraction], Any]:
    """Return what another clip shows at each of some rising times. Its last frame stays."""
    from gpuseg.io.video.reading import Clip

    clip = Clip(path)
    frames = stack.enter_context(closing(clip.frames()))
    shown, following = next(frames), next(frames, None)
    prepared = None

    def at(time: Fraction) -> Any:
        nonlocal shown, following, prepared
        while following is not None and following.time - time < time - shown.time:
            shown, following, prepared = following, next(frames, None), None
        if prepared is None:
            prepared = prepare(shown, clip)
        return prepared

    return at
