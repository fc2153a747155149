"""``gpuseg matte``."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpuseg
from gpuseg.backend import ArrayT, computed, is_dask
from gpuseg.cli import companions, options, paths
from gpuseg.cli.batches import Batch
from gpuseg.cli.paths import Job, Output
from gpuseg.cli.pipeline import Summary, Write
from gpuseg.imaging.inputs import find_layout
from gpuseg.io import backgrounds, cutouts, formats
from gpuseg.io.reading import may_hold_floats, read_alpha
from gpuseg.io.writing import PICTURE_SUFFIXES, TRANSPARENT_SUFFIXES

_MAX_SQUASH = 1.4  # Of a smaller mask that is not square. With more, it is of another picture.


@dataclass(frozen=True)
class Keying:
    """The options that go with --screen."""

    screen_color: Annotated[
        str | None, Option(help="Roughly the screen's colour, such as blue or '#30a050'.")
    ] = None
    plate: Annotated[Path | None, Option(help="The same view without the subject.")] = None
    garbage: Annotated[Path | None, Option(help="An image that is white over what to drop.")] = None
    despill: Annotated[
        float | None,
        Option(min=0, max=1, help="How much of the screen's hue to remove. Default: 1."),
    ] = None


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
    background: Annotated[str | None, Option(help="A picture, or a colour such as white.")] = None,
    alpha: Annotated[Path | None, Option(help="Also write alpha as a grey picture.")] = None,
) -> None:
    """Cut a subject out with soft edges, as RGBA or over a background, by Bayesian matting."""
    if (trimap is not None) + (mask is not None) + screen != 1:
        raise ValueError("matte needs exactly one of --trimap, --mask and --screen")
    if width is not None and trimap is not None:
        raise ValueError("--width applies only with --mask or --screen")
    keys = screen and own == {"solver": "posterior", "refine": True}
    if not keys and keying != Keying():
        raise ValueError(
            "--screen-color, --plate, --garbage and --despill apply only with --screen and the "
            "default solver"
        )

    despill = 1 if keying.despill is None else keying.despill
    keyer = gpuseg.matting.Keyer(keying.screen_color, despill=despill, width=width)
    behind = None if background is None else backgrounds.read(background)

    def trimap_for(job: Job, image: ArrayT, reading: dict[str, Any]) -> Any:
        if trimap is not None:
            return companions.read_trimap(trimap, job, is_dask(image))
        if mask is None:
            return gpuseg.matting.trimap_from_screen(image, width, **reading)
        subject = companions.read_trimap(mask, job, is_any_size=True)
        shape, _ = find_layout(image, reading["channel_axis"], "image")
        wanted = (shape[0], shape[1]) if _is_scaled_from(subject.shape[:2], shape) else None
        return gpuseg.matting.trimap_from_mask(subject, width, shape=wanted, device=batch.device)

    def work(job: Job, image: ArrayT, reading: dict[str, Any]) -> Write:
        if keys:
            image = computed(image)
            plate = None if keying.plate is None else companions.read(keying.plate, job).pixels
            garbage = (
                None if keying.garbage is None else companions.read_trimap(keying.garbage, job)
            )
            result = keyer(image, plate=plate, garbage=garbage, **reading)
        else:
            known = trimap_for(job, image, reading)
            result = gpuseg.bayesian_matting(image, known, **own, **reading)
            # In chunks, reading alpha would solve every tile again.
            if not (known if is_dask(image) else result.alpha).any():
                raise ValueError(
                    "the trimap or mask marks no subject, so the cut-out would be empty"
                )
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

    outputs = _outputs(batch, alpha, behind)
    batch.run(
        work,
        outputs,
        [trimap, mask, keying.plate, keying.garbage, Path(background) if background else None],
    )


def _outputs(
    batch: Batch, alpha: Path | None, background: backgrounds.Background | None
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

    suffixes = TRANSPARENT_SUFFIXES if background is None else PICTURE_SUFFIXES
    return {
        "output": Output(batch.output, suffixes, lambda source: batch.ending(format_for(source))),
        "alpha": Output(alpha, PICTURE_SUFFIXES, lambda source: f"-alpha.{format_for(source)}"),
    }


def _is_scaled_from(mask: tuple[int, ...], picture: tuple[int, ...]) -> bool:
    """Return whether a mask's shape is one that a network would give for the picture."""
    if len(picture) != 2:
        return False
    squash = mask[0] * picture[1] / (mask[1] * picture[0])
    return mask[0] == mask[1] or 1 / _MAX_SQUASH < squash < _MAX_SQUASH
