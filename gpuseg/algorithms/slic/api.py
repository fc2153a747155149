"""The public function."""

from typing import Annotated

from gpuseg.algorithms.registry import method
from gpuseg.algorithms.slic import algorithm
from gpuseg.backend import ArrayT, Device, InputArray, device_context
from gpuseg.imaging.inputs import ChannelAxis, validate_image
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.smooth import MAX_SIGMA
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.parameters.common import Progress, Spacing
from gpuseg.parameters.declaration import Bounds, OnlyFor


@method(chunked="gpuseg.chunked.slic:slic")
def slic(
    image: ArrayT,
    n_segments: Annotated[int, Bounds(1)] = 100,
    compactness: Annotated[float, Bounds(1e-6, 1e6)] = 10,
    max_num_iter: Annotated[int, Bounds(1, 10_000)] = 10,
    sigma: Annotated[float, Bounds(0, MAX_SIGMA)] = 0,
    *,
    spacing: Spacing = None,
    convert2lab: bool | None = None,
    enforce_connectivity: bool = True,
    min_size_factor: Annotated[float, Bounds(0, 1), OnlyFor(enforce_connectivity=True)] = 0.25,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    start_label: int = 1,
    device: Device = None,
    progress: Progress = None,
) -> ArrayT:
    """Divide a picture or a volume into connected superpixels of even size, by SLIC.

    Centres start on a regular lattice. Each takes the pixels around it that are nearest in colour
    and position, and moves to their mean. Stray pieces then join a neighbour of like colour.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        NumPy, CuPy, torch, Dask or any DLPack producer, of any real dtype. It may be a volume.
    n_segments : int
        About how many superpixels to make, within the mask if there is one.
    compactness : float
        The difference in colour that counts as much as one superpixel's width, where the
        picture's range is 100 for any dtype and number of bands. Larger gives squarer superpixels.
    max_num_iter : int
        How many times the centres are placed.
    sigma : float
        Standard deviation of the Gaussian blur applied first, in pixels. 0 is no blur.
    spacing : sequence of float
        The size of a voxel along each axis. Superpixels and the blur span fewer voxels along a
        coarser one.
    convert2lab : bool
        Measure colour in CIE Lab. By default, three channels are taken for RGB and converted.
    enforce_connectivity : bool
        Make each superpixel one piece, whose pixels are joined by their sides.
    min_size_factor : float
        Pieces under this share of the mean size join a neighbour, if they have one.
    mask, channel_axis, data_range, start_label, device, progress : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    int32 array, (H, W)
        The labels, of `image`'s type and on its device. They are numbered by first appearance in
        raster order.

    References
    ----------
    R. Achanta, A. Shaji, K. Smith, A. Lucchi, P. Fua and S. Süsstrunk, "SLIC superpixels compared
    to state-of-the-art superpixel methods", IEEE Transactions on Pattern Analysis and Machine
    Intelligence 34(11), 2274-2282, 2012. doi:10.1109/TPAMI.2012.120

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> gpuseg.slic(skimage.data.astronaut(), 400).shape
    (512, 512)
    """
    parameters = algorithm.Parameters(
        n_segments,
        compactness,
        max_num_iter,
        sigma,
        spacing,
        convert2lab,
        enforce_connectivity,
        min_size_factor,
        data_range,
    )
    with device_context(image, device) as context:
        picture = validate_image(
            context,
            image,
            channel_axis,
            data_range,
            mask,
            check_shape=parameters.steps,
            footprint=parameters.footprint,
        )
        start_label = validation.first_label(start_label, picture.size)
        stack = Stack.from_image(picture)
        labels = algorithm.segment(context.backend, stack, parameters, start_label)
        return context.from_backend(labels[0])
