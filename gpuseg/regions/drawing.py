"""Region boundaries, and pictures of them."""

from typing import Any

import numpy as np

from gpuseg.backend import Array, enter
from gpuseg.imaging import color
from gpuseg.imaging.inputs import ChannelAxis, DataRange, take_image


def overlay(
    image: Array,
    labels: Array,
    *,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Any = None,
) -> Array:
    """Return `image` as uint8 RGB with the boundaries of `labels` in yellow."""
    with enter(image, device) as call:
        xp = call.backend.xp
        picture = take_image(call, image, channel_axis, data_range)
        labels = call.take(labels, "labels")
        values = color.intensities(call.backend, picture, np.float32)
        values = values[..., :3] if picture.channels >= 3 else xp.stack([values[..., 0]] * 3, -1)
        rgb = xp.rint(xp.clip(values, 0, 1) * 255).astype(np.uint8)
        edge = xp.zeros(labels.shape, bool)
        edge[:-1] |= labels[:-1] != labels[1:]
        edge[:, :-1] |= labels[:, :-1] != labels[:, 1:]
        return call.give(xp.where(edge[..., None], xp.asarray([255, 255, 0], np.uint8), rgb))
