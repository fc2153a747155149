"""The public function: smooth, weigh the edges, merge, number."""

from functools import partial
from typing import Any, Literal

import numpy as np

from gpuseg.algorithms.felzenszwalb import cpu_edges, cpu_merge, cuda_edges, cuda_merge
from gpuseg.backend import Array, Backend, Stage, enter
from gpuseg.imaging import arguments, color, smooth
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import ChannelAxis, DataRange, Image, take_image
from gpuseg.regions.numbering import number_regions

# (features, mask, grid) -> edges, in the form that the same device's merge reads.
weigh_edges = Stage(cpu=cpu_edges.weigh, cuda=cuda_edges.weigh)
# (edges, mask, k, min_size) -> each pixel's component, below the pixel count; -1 if masked.
merge = Stage(cpu=cpu_merge.merge, cuda=cuda_merge.merge)

# Thresholds are float32, and CUDA flushes float32 denormals to zero.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-20, 1e30


def felzenszwalb(
    image: Array,
    scale: float = 300,
    sigma: float = 0.8,
    min_size: int = 20,
    *,
    connectivity: int | None = None,
    color_space: Literal["native", "lab"] | None = None,
    mask: Array | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    start_label: int = 1,
    device: Any = None,
) -> Array:
    """Segment an image by Felzenszwalb and Huttenlocher's graph method.

    Edges between neighbouring pixels are visited from the lightest. One merges its two regions
    if it is lighter than ``Int + scale / size`` for both, `Int` being the heaviest edge merged
    into a region so far. With 8 neighbours, ``sigma > 0`` and ``start_label=0`` the labels of a
    photograph equal scikit-image's.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        NumPy, CuPy, torch, Dask or any DLPack producer, of any real dtype.
    scale : float
        The paper's k, in 0-255 colour units whatever the dtype. Larger gives larger regions.
    sigma : float
        Standard deviation of the Gaussian blur applied first, in pixels. 0 is no blur.
    min_size : int
        Regions with fewer pixels then join a neighbour, across their lightest edge.
    connectivity : {4, 8}, or {6, 18, 26} for a volume
        Neighbours of a pixel. The default is the largest.
    color_space : {"native", "lab"}
        Measure distance in the image's own channels (the default) or in CIE Lab, scaled so that
        black to white is 255 units.
    mask : array, (H, W)
        True where pixels count. The others influence nothing and get ``start_label - 1``.
    channel_axis : int, "auto" or None
        "auto" takes the end axis with at most 4 entries. None means a volume.
    data_range : (low, high)
        The values of black and white. The default is judged from the data.
    start_label : int
        The first label.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        The default is ``GPUSEG_DEVICE``, or else "auto".

    Returns
    -------
    labels : int32 array, (H, W)
        Of `image`'s type and on its device, numbered by first appearance in raster order.

    References
    ----------
    P. Felzenszwalb and D. Huttenlocher, "Efficient graph-based image segmentation", 2004.

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> gpuseg.felzenszwalb(skimage.data.astronaut(), scale=300).shape
    (512, 512)
    """
    scale = arguments.number("scale", scale, 0, _LARGEST_SCALE)
    k = max(scale, _SMALLEST_SCALE) / 255 if scale else 0.0
    sigma = arguments.number("sigma", sigma, 0, smooth.LARGEST_SIGMA)
    min_size = min(arguments.integer("min_size", min_size, 0), arguments.INDEX_LIMIT)
    arguments.one_of("color_space", color_space, (None, "native", "lab"))
    with enter(image, device) as call:
        backend = call.backend
        grid_of = partial(Grid.of, connectivity=connectivity)
        picture = take_image(call, image, channel_axis, data_range, mask, check_shape=grid_of)
        start_label = arguments.first_label(start_label, picture.size)
        grid = grid_of(picture.shape)
        # Nested, so that each stage's input is freed as soon as the stage ends.
        edges = weigh_edges(
            backend, _features(backend, picture, sigma, color_space), picture.mask, grid
        )
        components = merge(backend, edges, picture.mask, k, min_size)
        labels = number_regions(backend, components, grid.size, start_label)
        return call.give(labels.reshape(picture.shape))


def _features(backend: Backend, image: Image, sigma: float, color_space: str | None) -> Array:
    """Return the vectors whose distances are the edge weights. Their order needs float64."""
    if not smooth.radius_of(sigma):
        # Unblurred 8-bit pictures are full of ties, which the last bit of a value would decide.
        image = color.restore_bytes(backend, image)
    convert = color.lab if color_space == "lab" else color.intensities
    return smooth.gaussian(backend, convert(backend, image, np.float64), sigma, image.mask)
