"""The public function."""

import numpy as np

from gpuseg.algorithms.matting.algorithm import Layers
from gpuseg.algorithms.matting.api import Matte, as_matte
from gpuseg.algorithms.matting.foreground.least_squares import separate
from gpuseg.backend import ArrayT, Device, InputArray, device_context
from gpuseg.imaging import color, inputs
from gpuseg.imaging.inputs import ChannelAxis, mattes
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters.declaration import validated


@validated
def layers(
    image: ArrayT,
    alpha: InputArray,
    *,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Matte[ArrayT]:
    """Take the old background's colour out of a subject's soft edges, and keep its alpha as given.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Of any band count. A masked array's masked pixels are transparent.
    alpha : array, (H, W)
        The subject's opacity, such as a matting network's: in 0..1, 8-bit or 16-bit.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Matte
        Its ``alpha`` is the given one, as float32 in 0..1.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> alpha = np.linspace(-1, 2, 60).clip(0, 1) * np.ones((40, 1))
    >>> red_on_green = np.stack([alpha, 1 - alpha, 0 * alpha], axis=-1)
    >>> gpuseg.matting.layers(red_on_green, alpha).foreground[20, 30].round(1).tolist()
    [1.0, 0.0, 0.0]
    """
    with device_context(image, device) as context:
        backend = context.backend
        picture = inputs.validate_image(
            context,
            image,
            channel_axis,
            data_range,
            check_shape=inputs.require_2d("layers"),
            footprint=lambda shape, channels: 14 + 14 * channels,
            remedy="use a smaller copy",
            use="layers",
        )
        opacity, valid = mattes.validate_alpha(context, alpha, "alpha", picture.shape, picture.mask)
        values = color.intensities(backend, picture, np.float32)
        front, behind = (layer[None] for layer in separate(backend, values, opacity, valid))
        color.relight(backend, Stack.from_image(picture), front, behind)
        found = Layers(opacity[None], front, behind, np.ones(1, bool))
        return as_matte(context, found, picture.channel_axis)
