"""Keying: the screen gives a trimap and a colour-difference key, and the solve starts from both."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.api import Matte, as_matte
from gpuseg.algorithms.matting.kernels.levels import Level
from gpuseg.algorithms.matting.keying import screens
from gpuseg.algorithms.matting.keying.backdrop import Backdrop
from gpuseg.algorithms.matting.keying.kernels import despill as spill
from gpuseg.algorithms.matting.keying.kernels.adjustments import Controls, adjusted
from gpuseg.algorithms.matting.keying.shots import (
    Screen,
    ScreenLike,
    validate_garbage,
    validate_shot,
)
from gpuseg.backend import (
    ArrayT,
    Device,
    DeviceArray,
    DeviceContext,
    InputArray,
    device_context,
)
from gpuseg.imaging import color
from gpuseg.imaging.inputs import ChannelAxis, Image, mattes
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters.common import Progress
from gpuseg.parameters.declaration import Bounds, validated

Width: TypeAlias = Annotated[int | None, Bounds(0)]
Share: TypeAlias = Annotated[float, Bounds(0, 1)]
Choke: TypeAlias = Annotated[float, Bounds(0, 100)]


@validated
def key(
    image: ArrayT,
    screen: ScreenLike = None,
    *,
    plate: InputArray | None = None,
    garbage: InputArray | None = None,
    keep: InputArray | None = None,
    tolerance: Share = 0.0,
    black: Share = 0.0,
    white: Share = 1.0,
    choke: Choke = 0.0,
    despill: Share = 1.0,
    width: Width = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
    progress: Progress = None,
) -> Matte[ArrayT]:
    """Separate a subject from a green, blue or other plain screen.

    Parameters
    ----------
    image : array, (H, W, 3) or (3, H, W)
        An RGB picture. A masked array's masked pixels are transparent.
    screen : Screen, str or sequence of float
        A model from `find_screen`, or roughly the screen's colour: a name such as "green", or RGB
        in 0..1, 8-bit or 16-bit. By default it is found. A white, grey or black one must be given.
    plate : array
        The same view without the subject. What it shows is removed, whatever its colour. It is
        first matched to the image, if its position or exposure is slightly off.
    garbage : array, (H, W)
        True or white where the picture is to be transparent, whatever it shows.
    keep : array, (H, W)
        True or white where the picture is to stay as it is, unless it is `garbage`.
    tolerance : float
        Also remove colours within this distance of the screen's, from 0 to 1. Try 0.05 to 0.2.
    black : float
        The black point: alpha up to this becomes 0.
    white : float
        The white point: alpha from this up becomes 1.
    choke : float
        Shrink the matte by this many pixels.
    despill : float
        How much of the screen's spill to take out of the subject, from 0 to 1.
    width : int
        Pixels within this distance of an edge are solved. The default is 0.5% of the image's side.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Matte
        Its ``foreground`` is despilled.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> shot = np.full((60, 80, 3), (0.1, 0.7, 0.2))
    >>> shot[20:, 20:60] = 0.8, 0.6, 0.5
    >>> matte = gpuseg.matting.key(shot)
    >>> round(float(matte.alpha.mean()), 2)
    0.33
    """
    controls = Controls(despill, width, tolerance, black, white, choke)
    with device_context(image, device) as context:
        backend = context.backend
        kept = validate_garbage(context, garbage, image, channel_axis)
        picture = validate_shot(
            context, image, screen, channel_axis, data_range, kept, plate is not None
        )
        values = color.intensities(backend, picture, np.float32)[None]
        backdrop = Backdrop.from_picture(context, picture, values, screen, plate, channel_axis)
        level = Level.from_values(backend, values, None, mask=picture.mask)
        backdrop.set_trimap(backend, level, width)
        parameters = algorithm.Parameters("posterior", True, backdrop.backing)
        found = algorithm.solve_layers(backend, level, values, np.eye(3)[None], parameters)
        return finish(context, picture, backdrop, level, found, controls, keep, kept)[0]


@validated
def find_screen(
    image: InputArray,
    screen: str | Sequence[float] | None = None,
    *,
    garbage: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Screen:
    """Find the screen in one frame, so that all of a clip's frames are keyed alike.

    Parameters
    ----------
    image : array, (H, W, 3) or (3, H, W)
        An RGB frame that shows plenty of the screen, or a clean plate.
    screen, garbage : optional
        As in `key`.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Screen
        To pass to `key` or `trimap_from_screen`.
    """
    with device_context(image, device) as context:
        kept = validate_garbage(context, garbage, image, channel_axis)
        picture = validate_shot(context, image, screen, channel_axis, data_range, kept)
        values = color.intensities(context.backend, picture, np.float32)[None]
        return Backdrop.from_picture(context, picture, values, screen).as_screen(picture)


@validated
def trimap_from_screen(
    image: ArrayT,
    width: Width = None,
    *,
    screen: ScreenLike = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> ArrayT:
    """Make a trimap for a subject before a screen. `key` does better on translucent things.

    Parameters
    ----------
    image : array, (H, W, 3) or (3, H, W)
        An RGB picture.
    width : int
        Pixels within this distance of an edge are unknown too, but for the cores of thin things.
        The default is 0.5% of the image's side.
    screen : Screen, str or sequence of float
        As in `key`.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    uint8 array, (H, W)
        0 for background, 128 for unknown and 255 for foreground.
    """
    with device_context(image, device) as context:
        picture = validate_shot(context, image, screen, channel_axis, data_range)
        backend = context.backend
        values = color.intensities(backend, picture, np.float32)[None]
        level = Level.from_values(backend, values, None, mask=picture.mask)
        backdrop = Backdrop.from_picture(context, picture, values, screen)
        backdrop.set_trimap(backend, level, width, marks_cores=True)
        states = level.state[level.interior][0]
        grays = states * np.uint8(127) + (states != mattes.BACKGROUND)
        return context.from_backend(grays if picture.mask is None else grays * picture.mask)


def finish(
    context: DeviceContext,
    picture: Image,
    backdrop: Backdrop,
    level: Level,
    found: algorithm.Layers,
    controls: Controls,
    keep: InputArray | None,
    kept: DeviceArray | None,
    spilled: DeviceArray | None = None,
) -> tuple[Matte[Any], DeviceArray]:
    """Despill the solved layers, apply the controls and masks, and hand them to the caller.

    Also return how much is `spilled`, for a clip's next frame.
    """
    backend, backing = context.backend, backdrop.backing
    layers = found.foreground, found.background
    slope = screens.despill_slope(backdrop.color)
    spilled = spill.clean(
        backend, level, backing, found.alpha, *layers, controls.despill, slope, spilled
    )
    held = None if keep is None else mattes.validate_alpha(context, keep, "keep", picture.shape)[0]
    if held is not None and picture.mask is not None:
        held *= picture.mask
    alpha = adjusted(backend, level, backing, controls, held, found.alpha, found.foreground)
    color.relight(backend, Stack.from_image(picture), *layers)
    if kept is not None:
        alpha *= kept
    return as_matte(context, found._replace(alpha=alpha), picture.channel_axis), spilled
