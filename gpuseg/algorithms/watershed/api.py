"""The public function."""

from typing import Annotated

from gpuseg.algorithms.registry import method
from gpuseg.algorithms.watershed import algorithm, minima
from gpuseg.algorithms.watershed.markers import validate_markers
from gpuseg.backend import ArrayT, Device, InputArray, device_context
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import ChannelAxis, check_same_shape, shape_of, validate_image
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.smooth import MAX_SIGMA
from gpuseg.parameters import validation
from gpuseg.parameters.common import Progress, Spacing
from gpuseg.parameters.declaration import Bounds, OnlyFor
from gpuseg.segments.numbering import number_regions


@method(chunked="gpuseg.chunked.watershed:watershed")
def watershed(
    image: ArrayT,
    markers: InputArray | None = None,
    *,
    elevation: bool = False,
    depth: Annotated[float | None, Bounds(0), OnlyFor(markers=None)] = None,
    sigma: Annotated[float | None, Bounds(0, MAX_SIGMA)] = None,
    connectivity: int | None = None,
    spacing: Spacing = None,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: Annotated[DataRange, OnlyFor(elevation=False)] = None,
    start_label: int = 1,
    device: Device = None,
    progress: Progress = None,
) -> ArrayT:
    """Grow regions from seeds, scribbles or minima, until they meet at the strongest edges.

    Each pixel joins the marker that it can reach by the smallest steps in colour. Where several
    can, as on a plateau, it joins the nearest.

    Parameters
    ----------
    image : array
        A picture of any number of channels, or a volume with ``channel_axis=None``.
    markers : array, shaped as the image without its channels
        Each seed's label, which may be negative, and 0 elsewhere. Several seeds may share a label.
        In a bool array, each connected seed gets its own. Without markers, the seeds are the minima
        of the elevation, or of the picture's gradient magnitude.
    elevation : bool
        The image is a map of heights to flood, such as a gradient magnitude or a negated distance,
        as scikit-image takes it. Regions then meet on its ridges.
    depth : float
        Without markers, how far a minimum must lie below the lowest pass to a deeper one, to be a
        seed. More gives fewer regions. It is in the elevation's own units, or else a share of the
        picture's range per pixel. The default is twice the mean slope.
    sigma : float
        Standard deviation of a Gaussian blur applied first, in pixels. It helps under noise. By
        default there is none, but with neither markers nor depth, the seeds alone come from a blur
        of 2 pixels, or of 1 in a volume.
    connectivity : {4, 8}, or {6, 18, 26} for a volume
        Neighbours of a pixel. By default they share a side.
    spacing : sequence of float
        The size of a voxel along each axis, as in felzenszwalb.
    mask, channel_axis, data_range : optional
        As in `gpuseg.felzenszwalb`.
    start_label : int
        In `markers`, ``start_label - 1`` is no seed, and nor is anything from 0 up to it.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    int32 array, shaped as `markers`
        Each pixel's marker. It is ``start_label - 1`` where the mask keeps every marker away.
        Without markers, regions are numbered from `start_label` in raster order.

    References
    ----------
    A. X. Falcao, J. Stolfi and R. A. Lotufo, "The image foresting transform: theory, algorithms,
    and applications", IEEE Transactions on Pattern Analysis and Machine Intelligence 26(1), 2004.

    J. Cousty, G. Bertrand, L. Najman and M. Couprie, "Watershed cuts: minimum spanning forests and
    the drop of water principle", IEEE Transactions on Pattern Analysis and Machine Intelligence
    31(8), 2009.

    Examples
    --------
    >>> import gpuseg
    >>> gpuseg.watershed([[0.1, 0.2, 0.3, 0.9, 0.8]], [[7, 0, 0, 0, 3]]).tolist()
    [[7, 7, 7, 3, 3]]
    >>> gpuseg.watershed([[0, 2, 1, 8, 9, 3]], elevation=True, depth=2).tolist()
    [[1, 1, 1, 1, 2, 2]]
    """

    def grid_of(shape: tuple[int, ...]) -> Grid:
        if markers is not None:
            check_same_shape("markers", shape_of(markers), shape)
        return Grid.from_shape(shape, 2 * len(shape) if connectivity is None else connectivity)

    with device_context(image, device) as context:
        backend = context.backend
        picture = validate_image(
            context,
            image,
            channel_axis,
            data_range,
            mask,
            check_shape=grid_of,
            footprint=lambda shape, bands: algorithm.footprint(backend, grid_of(shape), bands),
        )
        algorithm.check_channels(picture.channels, elevation)
        steps = validation.voxel_spacing(spacing, len(picture.shape))
        grid = grid_of(picture.shape)
        has_range = data_range is not None
        if markers is None:
            validation.first_label(start_label, grid.size)
            blur = minima.sigma_for(sigma, depth, len(steps))
            heights, unit = minima.relief(backend, picture, steps, blur, elevation, has_range)
            if depth is None:
                depth, unit = minima.default_depth(backend, heights, picture.mask, steps), 1
            seeds = minima.find(backend, heights, depth * unit, picture.mask, grid)
            del heights
        else:
            seeds = validate_markers(context, markers, start_label, picture.mask)
        labels = algorithm.grow(
            backend, picture, seeds, grid, steps, sigma or 0, elevation, has_range
        )
        if markers is None:
            number_regions(backend, labels, grid.size, start_label)
        return context.from_backend(labels)
