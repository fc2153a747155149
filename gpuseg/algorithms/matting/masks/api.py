"""The public function: a matte from a picture and a rough mask of its subject."""

from typing import Annotated

from gpuseg.algorithms.matting.api import Matte, bayesian_matting
from gpuseg.algorithms.matting.trimaps.api import trimap_from_mask
from gpuseg.backend import ArrayT, Device, InputArray, device_context
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.imaging.ranges import DataRange
from gpuseg.parameters.declaration import Bounds, validated


@validated
def refine(
    image: ArrayT,
    mask: InputArray,
    *,
    width: Annotated[int | None, Bounds(0)] = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Matte[ArrayT]:
    """Turn a rough mask of any resolution into a matte."""
    with device_context(image, device) as context:
        height, columns = inputs.validate_image(context, image, channel_axis, data_range).shape
    trimap = trimap_from_mask(mask, width, shape=(height, columns), device=device)
    return bayesian_matting(
        image, trimap, channel_axis=channel_axis, data_range=data_range, device=device
    )
