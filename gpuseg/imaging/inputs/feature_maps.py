"""The input rule for a network's features, which cover a picture at any resolution."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import DeviceArray, DeviceContext, InputArray, arrays, computed
from gpuseg.imaging import inputs

_STRETCH = 1.25  # As when a 4:3 picture is padded, or fitted to a network's multiple of 32.


class FeatureMaps(NamedTuple):
    values: DeviceArray  # Contiguous float32, (pictures, h, w, C). Not yet known to be finite.
    covered: tuple[int, ...]  # The shape of a picture.


def channels_last(
    shape: tuple[int, ...], covered: tuple[int, ...], channel_axis: int | None
) -> tuple[int, ...]:
    """Return the order of axes that puts a map's channels last. They are where the image's are."""
    if len(shape) != 3 or 0 in shape:
        raise ValueError(
            f"features must be one map with rows, columns and channels, not of shape {shape}; "
            "reshape a list of tokens to their grid, without the class token"
        )
    for axis in (2, 0) if channel_axis is None else (channel_axis,):
        rows, columns = (other for other in range(3) if other != axis)
        if _covers(shape[rows], shape[columns], covered[0] / covered[1]):
            return rows, columns, axis
    raise ValueError(
        f"features of {shape[rows]}x{shape[columns]} cells cannot cover a picture of "
        f"{covered[0]}x{covered[1]}; put their channels where the image has its own"
    )


def _covers(rows: int, columns: int, aspect: float) -> bool:
    """A map has the picture's proportions, or was squeezed towards a square."""
    least, most = (rows - 0.5) / (columns + 0.5), (rows + 0.5) / (columns - 0.5)
    return most * _STRETCH >= min(aspect, 1) and least <= max(aspect, 1) * _STRETCH


def validate_maps(
    context: DeviceContext,
    features: InputArray | None,
    covered: tuple[int, ...],
    channel_axis: int | None,
    is_batch: bool = False,
) -> FeatureMaps | None:
    if features is None:
        return None
    order = channels_last(inputs.shape_of(features)[is_batch:], covered, channel_axis)
    given = computed(features)
    values = context.to_backend(
        np.ma.filled(given, 0) if np.ma.isMaskedArray(given) else given, "features"
    )
    values = (values if is_batch else values[None]).transpose(0, *(1 + axis for axis in order))
    with np.errstate(over="ignore"):  # What is beyond float32 is refused with infinity.
        return FeatureMaps(arrays.contiguous(context.backend, values, np.float32), covered)
