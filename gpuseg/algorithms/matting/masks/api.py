"""The public function: a matte from a picture and a rough mask of its subject.

The mask marks the pixels to solve, and is then evidence for the trained step on every level.
"""

import math
from functools import partial
from typing import Annotated

import numpy as np

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.api import Matte, as_matte
from gpuseg.algorithms.matting.kernels.levels import RoughMask
from gpuseg.algorithms.matting.solve.memory_use import footprint
from gpuseg.algorithms.matting.trimaps import api as trimaps
from gpuseg.algorithms.matting.trimaps.kernels.mask_sides import WHITE
from gpuseg.algorithms.registry import method
from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    DeviceContext,
    InputArray,
    device_context,
)
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import ChannelAxis, mattes
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters.declaration import Bounds

_MEASURED_LINES = 256  # About so many rows and columns give the width of a mask's edges.


@method(chunked="gpuseg.chunked.matting:refine")
def refine(
    image: ArrayT,
    mask: InputArray,
    *,
    width: Annotated[int | None, Bounds(0)] = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Matte[ArrayT]:
    """Turn a rough mask, such as a network's, into a matte.

    The matte follows the picture where its colours tell the subject from the background, and the
    mask where they do not. So hair gains detail, and a dark product on dark ground keeps its edge.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Of any band count. A masked array's masked pixels are background.
    mask : array, (h, w)
        A mask, class indices or probabilities, of any resolution, which covers the whole picture.
        Pass it at the size that the network gave it: that size says how exact its edges are.
    width : int
        How far from the mask's edges and soft areas the matte may depart from it, in the picture's
        pixels. By default it is 3.5% of the square root of each connected subject's area.
    channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Matte
        With ``alpha``, ``foreground`` and ``background`` of `image`'s type and on its device.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> disc = np.hypot(*np.mgrid[-60:60, -60:60]) < 40
    >>> image = np.where(disc[..., None], [0.8, 0.3, 0.2], [0.2, 0.4, 0.7])
    >>> matte = gpuseg.matting.refine(image, disc[4::8, 4::8])
    >>> bool(((matte.alpha > 0.5) == disc).all())
    True
    """
    with device_context(image, device) as context:
        backend = context.backend
        picture = inputs.validate_image(
            context,
            image,
            channel_axis,
            data_range,
            check_shape=inputs.require_2d("refine"),
            footprint=partial(footprint, cells=0, has_mask=True),
            use="layers",
        )
        states, rough = read_mask(context, mask, picture.shape, width)
        parameters = algorithm.Parameters("posterior", refine=True)
        stack = Stack.from_image(picture)
        found = algorithm.find_layers(backend, stack, states[None], parameters, rough)
        return as_matte(context, found, picture.channel_axis)


def read_mask(
    context: DeviceContext, mask: InputArray, shape: tuple[int, ...], width: int | None
) -> tuple[DeviceArray, RoughMask]:
    """Return the trimap's states and the evidence that a mask gives a picture of `shape`."""
    backend = context.backend
    own, white, extremes = mattes.validate_probability(context, mask)
    values = trimaps.resized(backend, own, shape)
    low, high = trimaps.sure_values(extremes, white)
    rough = RoughMask(
        _stretched(backend, values, low, high),
        max(math.sqrt(values.size / own.size), 1),
        _edge_width(backend, own, low, high),
    )
    return _states(backend, values, white, own.shape, width), rough


def _states(
    backend: Backend, values: DeviceArray, white: int, own_shape: tuple[int, ...], width: int | None
) -> DeviceArray:
    """Return the trimap. If one side is always the likelier, it is all that side."""
    least, greatest = extremes = inputs.finite_extremes(backend, values, "mask")
    if greatest < trimaps.HALF * white or least > trimaps.UNDER_HALF * white:
        side = mattes.BACKGROUND if greatest < trimaps.HALF * white else mattes.FOREGROUND
        return backend.xp.full(values.shape, side, np.uint8)
    trimap = trimaps.trimap_of(backend, values, white, extremes, own_shape, width, is_guided=True)
    return trimap // np.uint8(WHITE // mattes.FOREGROUND)


def _stretched(backend: Backend, values: DeviceArray, low: float, high: float) -> DeviceArray:
    stretched = values.astype(np.float32, order="C")
    stretched -= np.float32(low)
    stretched *= np.float32(1 / (high - low))
    return backend.xp.clip(stretched, 0, 1, out=stretched)


def _edge_width(backend: Backend, own: DeviceArray, low: float, high: float) -> float:
    """Return the mask's softness for each unit of its edges' length. This waits for the device."""
    softness = length = backend.xp.zeros((), np.float32)
    for plane in own, own.T:
        lines = _stretched(backend, plane[:: 1 + len(plane) // _MEASURED_LINES], low, high)
        softness = softness + (lines * (1 - lines)).sum()
        length = length + abs(lines[:, 1:] - lines[:, :-1]).sum()
    return float(backend.to_host(softness / (length + 1)))
