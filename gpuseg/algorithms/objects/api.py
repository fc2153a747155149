"""The public function."""

from functools import partial

import numpy as np

from gpuseg.algorithms.objects import algorithm, with_merger
from gpuseg.algorithms.registry import method
from gpuseg.backend import ArrayT, Device, InputArray, device_context
from gpuseg.hierarchy.api import ObjectSize
from gpuseg.hierarchy.fitted_cost import MergerArgument
from gpuseg.imaging.inputs import ChannelAxis, validate_image
from gpuseg.imaging.ranges import DataRange
from gpuseg.parameters import validation
from gpuseg.parameters.common import Progress, Spacing


@method(chunked="gpuseg.chunked.objects:objects")
def objects(
    image: ArrayT,
    object_size: ObjectSize = None,
    *,
    merger: MergerArgument = None,
    spacing: Spacing = None,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    start_label: int = 1,
    device: Device = None,
    progress: Progress = None,
) -> ArrayT:
    """Give each object in a picture or a volume a label of its own, and the background 0.

    It is for roundish things of one kind, such as nuclei, seeds or particles. It finds their usual
    size and their colour, and parts those that touch.

    Parameters
    ----------
    image : array
        A picture of any number of channels, or a volume with ``channel_axis=None``.
    object_size : float
        An object's usual diameter, in pixels along the finest axis. By default it is found.
    merger : Merger
        What was learned from labelled pictures of this kind. It brings its own `object_size`.
    spacing : sequence of float
        The size of a voxel along each axis. Only their ratios matter.
    mask, channel_axis, data_range, start_label, device : optional
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    int32 array, shaped as the image without its channels
        The objects, numbered from `start_label`. The background is ``start_label - 1``.

    References
    ----------
    Z. Tu, "Auto-context and its application to high-level vision tasks", CVPR 2008.

    C. Arteta, V. Lempitsky, J. A. Noble and A. Zisserman, "Learning to detect cells using
    non-overlapping extremal regions", MICCAI 2012.

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> int(gpuseg.objects(skimage.data.coins()).max())
    24
    """
    with device_context(image, device) as context:
        backend = context.backend
        if merger is None:
            read = partial(validate_image, footprint=algorithm.footprint)
        else:
            read = with_merger.reader(merger, object_size)
        picture = read(context, image, channel_axis, data_range, mask)
        start_label = validation.first_label(start_label, picture.size)
        steps = validation.voxel_spacing(spacing, len(picture.shape))
        if merger is None:
            labels = algorithm.find_in_whole(backend, picture, steps, object_size)
        else:
            labels = with_merger.find(backend, picture, merger, object_size)
        if start_label != 1:
            labels += np.int32(start_label - 1)
        return context.from_backend(labels)
