"""``gpuseg matte``."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpuseg
from gpuseg.algorithms.matting.api import Matte
from gpuseg.backend import ArrayT, computed, is_dask
from gpuseg.cli import clips, companions, options, paths
from gpuseg.cli.batches import Batch, Clips
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Summary, Write
from gpuseg.imaging.inputs import find_layout
from gpuseg.io import backgrounds, cutouts, formats
from gpuseg.io.reading import may_hold_floats, read_alpha
from gpuseg.io.video.keying import check_output, key_clip
from gpuseg.io.writing import PICTURE_SUFFIXES, TRANSPARENT_SUFFIXES

_CONTROLS = "tolerance", "black", "white", "choke", "despill"
_MAX_SQUASH = 1.4  # Of a smaller mask that is not square. With more, it is of another picture.


@dataclass(frozen=True)
class Keying:
    """The options that go with --screen."""

    screen_color: Annotated[
        str | None, Option(help="Roughly the screen's colour, such as blue or '#30a050'.")
    ] = None
    plate: Annotated[Path | None, Option(help="The same view without the subject.")] = None
    garbage: Annotated[Path | None, Option(help="An image that is white over what to drop.")] = None
    keep: Annotated[Path | None, Option(help="An image that is white over what to keep.")] = None
    tolerance: Annotated[
        float | None,
        Option(min=0, max=1, help="Also remove colours this near the screen's. Try 0.05 to 0.2."),
    ] = None
    black: Annotated[
        float | None, Option(min=0, max=1, help="Alpha up to this becomes 0. Default: 0.")
    ] = None
    white: Annotated[
        float | None, Option(min=0, max=1, help="Alpha from this up becomes 1. Default: 1.")
    ] = None
    choke: Annotated[float | None, Option(help="Shrink the matte by this many pixels.")] = None
    despill: Annotated[
        float | None,
        Option(min=0, max=1, help="How much of the screen's hue to remove. Default: 1."),
    ] = None

    @property
    def files(self) -> dict[str, Path]:
        given = {"plate": self.plate, "garbage": self.garbage, "keep": self.keep}
        return {name: path for name, path in given.items() if path is not None}

    def guides(self, job: Job, may_play: bool = False) -> dict[str, Any]:
        """Return the job's plate and masks. With `may_play`, one that is a clip stays a file."""

        def read(name: str, path: Path) -> Any:
            if may_play and formats.is_clip(path):
                return path
            if name == "plate":
                return companions.read(path, job).pixels
            return companions.read_trimap(path, job)

        return {name: read(name, path) for name, path in self.files.items()}


@options.with_options_of(gpuseg.bayesian_matting)
def matte(
    batch: Batch,
    keying: Keying,
    own: dict[str, Any],
    trimap: Annotated[
        Path | None, Option(help="Black background, white subject, grey unknown.")
    ] = None,
    mask: Annotated[Path | None, Option(help="A rough mask of the subject, instead.")] = None,
    screen: Annotated[
        bool, Option("--screen", help="Key a green, blue or other screen, instead.")
    ] = False,
    width: Annotated[
        int | None, Option(help="Half the unknown band, for --mask or --screen.")
    ] = None,
    background: Annotated[
        str | None, Option(help="A picture, a colour such as white, or for a clip another clip.")
    ] = None,
    alpha: Annotated[
        Path | None, Option(help="Also write alpha as a grey picture or clip.")
    ] = None,
) -> None:
    """Cut a subject out with soft edges, as RGBA or over a background, by Bayesian matting.

    With --screen, a clip goes to .mov, .webm, .mp4, or numbered pictures such as frames/%04d.png.
    """
    if (trimap is not None) + (mask is not None) + screen != 1:
        raise ValueError("matte needs exactly one of --trimap, --mask and --screen")
    if width is not None and trimap is not None:
        raise ValueError("--width applies only with --mask or --screen")
    is_default = own == {"solver": "posterior", "refine": True}
    keys = screen and is_default
    if not keys and keying != Keying():
        raise ValueError(
            "--screen-color, --plate, --garbage, --keep, --tolerance, --black, --white, --choke "
            "and --despill apply only with --screen and the default solver"
        )

    controls = {name: getattr(keying, name) for name in _CONTROLS}
    controls = {name: value for name, value in controls.items() if value is not None}
    new_keyer = partial(gpuseg.matting.Keyer, keying.screen_color, width=width, **controls)
    keyer = new_keyer()  # The pictures share one, and each clip has its own.
    is_clip = partial(clips.is_clip, batch)
    if any(map(is_clip, batch.sources)):
        if not keys:
            raise ValueError("a clip needs --screen and the default solver")
        if not paths.is_output_folder(batch.sources, batch.output):
            check_output(batch.output, needs_alpha=background is None)
    is_over_clip = formats.is_clip(background) and keys
    behind = None if background is None or is_over_clip else backgrounds.read(background)

    def work_on_clip(job: Job) -> Write:
        clips.check_options(batch)
        frames = key_clip(
            job.source,
            job.outputs["output"],
            new_keyer(),
            **keying.guides(job, may_play=True),
            background=background,
            alpha_path=job.outputs.get("alpha"),
            device=batch.device,
        )
        return lambda: (f"{frames} frames", {"frames": frames})

    def solve(job: Job, image: ArrayT, reading: dict[str, Any]) -> Matte[Any]:
        known: Any
        if trimap is not None:
            known = companions.read_trimap(trimap, job, is_dask(image))
        elif mask is None:
            known = gpuseg.matting.trimap_from_screen(image, width, **reading)
        else:
            subject = companions.read_trimap(mask, job, is_any_size=True)
            shape, _ = find_layout(image, reading["channel_axis"], "image")
            wanted = (shape[0], shape[1]) if _is_scaled_from(subject.shape[:2], shape) else None
            if wanted and is_default:
                result = gpuseg.matting.refine(image, subject, width=width, **reading)
                if is_dask(image):
                    return _with_subject(result, gpuseg.matting.trimap_from_mask(subject))
                return _with_subject(result, result.alpha)
            known = gpuseg.matting.trimap_from_mask(
                subject, width, shape=wanted, device=batch.device
            )
        result = gpuseg.bayesian_matting(image, known, **own, **reading)
        # In chunks, reading alpha would solve every tile again.
        return _with_subject(result, known if is_dask(image) else result.alpha)

    def work(job: Job, image: ArrayT, reading: dict[str, Any]) -> Write:
        if is_over_clip:
            raise ValueError("it is a picture, and only a clip can have a clip as its background")
        if keys:
            image = computed(image)
            result = keyer(image, **keying.guides(job), **reading)
        else:
            result = solve(job, image, reading)
        if (
            keys
            and not paths.is_output_folder(batch.sources, batch.output)
            and not result.alpha.any()
        ):
            raise ValueError("it shows only the screen, so the cut-out would be empty")

        def write() -> Summary:
            opacity = read_alpha(job.source, batch.page, batch.time, is_dask(image), batch.level)
            source = cutouts.Source(
                image, reading["channel_axis"], batch.data_range, job.source, job.place, opacity
            )
            layers = result.foreground, result.alpha, behind
            cutouts.write(job.outputs["output"], source, *layers, job.outputs.get("alpha"))
            words = "done" if is_dask(image) else f"the subject covers {result.alpha.mean():.1%}"
            note = "" if result.converged else " (some pixels reached the iteration limit)"
            return words + note, {"converged": result.converged} | batch.range_of(image, reading)

        return write

    batch.run(
        work,
        _outputs(batch, alpha, behind, is_opaque=background is not None),
        [trimap, mask, *keying.files.values(), Path(background) if background else None],
        choose=partial(clips.choose, batch),
        clips=Clips(is_clip, work_on_clip) if keys else None,
    )


def _with_subject(result: Matte[Any], marks: Any) -> Matte[Any]:
    if not marks.any():
        raise ValueError("the trimap or mask marks no subject, so the cut-out would be empty")
    return result


def _outputs(
    batch: Batch, alpha: Path | None, background: backgrounds.Background | None, is_opaque: bool
) -> dict[str, Output]:
    """In a folder, the outputs' formats keep each input's depth."""
    is_over_floats = background is not None and background.pixels.dtype.kind == "f"

    def format_for(source: Path) -> str:
        if formats.suffix(source) == formats.EXR:
            return "exr"
        with suppress(OSError, ValueError, ImportError):  # The input's own job reports these.
            if is_over_floats or may_hold_floats(source):
                return "tif"
        return "png"

    def ending(role: str, source: Path) -> str:
        if clips.is_clip(batch, source):
            return clips.ending(batch, role)
        return f"{role}.{format_for(source)}" if role else batch.ending(format_for(source))

    # `key_clip` says why a format cannot hold a clip's transparency.
    may_be_clips = any(
        clips.is_clip(batch, path) or paths.is_folder(path) for path in batch.sources
    )
    movies = formats.MOVIES if may_be_clips else ()
    suffixes = PICTURE_SUFFIXES if is_opaque else TRANSPARENT_SUFFIXES
    return {
        "output": Output(batch.output, (*suffixes, *movies), partial(ending, "")),
        "alpha": Output(alpha, (*PICTURE_SUFFIXES, *movies), partial(ending, "-alpha")),
    }


def _is_scaled_from(mask: tuple[int, ...], picture: tuple[int, ...]) -> bool:
    """Return whether a mask's shape is one that a network would give for the picture."""
    if len(picture) != 2:
        return False
    squash = mask[0] * picture[1] / (mask[1] * picture[0])
    return mask[0] == mask[1] or 1 / _MAX_SQUASH < squash < _MAX_SQUASH
