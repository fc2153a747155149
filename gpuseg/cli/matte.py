"""``gpuseg matte``."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import gpuseg
from gpuseg import io
from gpuseg.backend import Array, enter
from gpuseg.cli import files, options
from gpuseg.imaging.color import as_rgb8
from gpuseg.imaging.inputs import find_channel_axis, take_image
from gpuseg.io.writing import PICTURE_SUFFIXES, TRANSPARENT_SUFFIXES


def matte(
    source: options.Input,
    output: Annotated[Path, Option("--output", "-o", help="The RGBA cut-out, or the composite.")],
    trimap: Annotated[
        Path | None, Option(help="Black background, white subject, grey unknown.")
    ] = None,
    mask: Annotated[Path | None, Option(help="A rough mask of the subject, instead.")] = None,
    screen: Annotated[
        bool, Option("--screen", help="Find a green or blue screen, instead.")
    ] = False,
    width: Annotated[
        int | None, Option(help="Half the unknown band, for --mask or --screen.")
    ] = None,
    background: Annotated[str | None, Option(help="A picture, or a colour such as white.")] = None,
    alpha: Annotated[Path | None, Option(help="Also write alpha as a grey picture.")] = None,
    solver: Annotated[str, Option(help="posterior, or map as published.")] = "posterior",
    refine: Annotated[bool, Option(help="Let sure pixels guide unsure ones.")] = True,
    channel_axis: options.ChannelAxis = "auto",
    data_range: options.DataRange = None,
    device: options.Device = None,
) -> None:
    """Cut a subject out, with soft edges, by Bayesian matting."""
    if (trimap is not None) + (mask is not None) + screen != 1:
        raise ValueError("matte needs exactly one of --trimap, --mask and --screen")
    files.check_outputs(
        [source, trimap, mask, Path(background) if background else None],
        [
            (output, PICTURE_SUFFIXES if background else TRANSPARENT_SUFFIXES),
            (alpha, PICTURE_SUFFIXES),
        ],
    )
    image, axis = files.read_picture(source, channel_axis)
    common: dict[str, Any] = {"channel_axis": axis, "data_range": data_range, "device": device}
    if trimap is not None:
        known = io.read_image(trimap)
    elif mask is not None:
        known = gpuseg.matting.trimap_from_mask(_read_subject(mask), width, device=device)
    else:
        known = gpuseg.matting.trimap_from_screen(image, width, **common)
    backdrop = None if background is None else _read_background(background, known.shape[:2])

    settings: dict[str, Any] = {"solver": solver, "refine": refine}
    result = gpuseg.bayesian_matting(image, known, **settings, **common)
    front = _as_rgb(result.foreground, find_channel_axis(image.shape, axis, "image"))
    if backdrop is None:
        opacity = np.rint(result.alpha[..., None] * 255) / 255
        picture = np.concatenate([front * (opacity > 0), opacity], axis=-1)  # Nothing stays hidden.
    else:
        picture = gpuseg.matting.composite(
            front, result.alpha, backdrop, channel_axis=-1, device=device
        )
    io.write_image(output, picture)
    if alpha is not None:
        io.write_image(alpha, result.alpha)
    note = "" if result.converged else " (some pixels reached the iteration limit)"
    print(f"{output}: the subject covers {result.alpha.mean():.1%}{note}")


def _as_rgb(values: Array, channel_axis: int | None) -> Array:
    bands = values[..., None] if channel_axis is None else np.moveaxis(values, channel_axis, -1)
    return bands[..., :3] if bands.shape[-1] >= 3 else bands[..., [0, 0, 0]]


def _read_subject(path: Path) -> Array:
    """Read a mask. In a cut-out, the subject is whatever is not transparent."""
    picture = io.read_image(path)
    if np.ma.isMaskedArray(picture):
        return ~np.atleast_3d(picture.mask)[..., 0]
    return picture


def _read_background(name: str, shape: tuple[int, ...]) -> Array:
    """Return a colour, or a picture scaled and cropped to cover `shape`."""
    from PIL import Image, ImageColor, ImageOps

    if not Path(name).suffix and not Path(name).exists():
        return np.array(ImageColor.getrgb(name)[:3]) / 255
    picture, axis = files.read_picture(Path(name))
    with enter(picture, "cpu") as call:
        rgb = as_rgb8(call.backend, take_image(call, picture, axis))
    return np.asarray(ImageOps.fit(Image.fromarray(rgb), (shape[1], shape[0]))) / 255
