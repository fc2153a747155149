"""The public function."""

from typing import Annotated, Any, Literal

from gpuseg.algorithms.dpc import algorithm
from gpuseg.algorithms.registry import method
from gpuseg.backend import ArrayT, Device, InputArray
from gpuseg.hierarchy.api import DETAIL, Detail, ObjectSize, WorkingSize, build_hierarchy
from gpuseg.hierarchy.fitted_cost import FittedCost, MergerArgument
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.hierarchy.scale import Granularity
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.imaging.ranges import DataRange
from gpuseg.parameters.common import Count, Progress
from gpuseg.parameters.declaration import OnlyFor


@method(chunked="gpuseg.chunked.multiscale:density_peaks")
def density_peaks(
    image: ArrayT,
    n_clusters: Count = None,
    *,
    detail: Annotated[Detail, OnlyFor(recipe="improved", n_clusters=None)] = DETAIL,
    recipe: Literal["improved", "paper"] = "improved",
    object_size: Annotated[ObjectSize, OnlyFor(recipe="improved")] = None,
    merger: Annotated[MergerArgument, OnlyFor(recipe="improved")] = None,
    features: Annotated[InputArray | None, OnlyFor(recipe="improved")] = None,
    working_size: WorkingSize = None,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    start_label: int = 1,
    device: Device = None,
    progress: Progress = None,
) -> ArrayT:
    """Segment a picture into its regions and objects by density peaks, with no parameters to set.

    Density peaks groups the pixels into superpixels. By default these then merge by a learned
    merge cost, which is our addition and is trained on photographs, nuclei, aerial scenes and
    made-up pictures.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Grey, colour or multi-band.
    n_clusters : int
        Give exactly this many regions. It is an error if the picture cannot have them.
    detail : float
        When no count is given, 2 gives about twice as many regions, and 0.5 half as many.
    recipe : {"improved", "paper"}
        "paper" is a reconstruction of Zhang and Wang's features and centre rule, with nothing
        trained. Its clusters are many, and need not be connected.
    object_size : float
        The usual diameter of the things wanted, in pixels. By default a picture gives its main
        regions, and whatever stands out plainly, however small.
    merger : Merger
        A merge cost that was fitted on pictures of this kind. It brings its own `object_size`.
    features : array, (h, w, D) or (D, h, w)
        A network's feature map of the whole picture, at any resolution, with its channels where
        the image has them. Regions then follow what the network sees as one thing.
    working_size : int
        Regions are found on a copy of about this many pixels, and their boundaries then follow the
        full picture's edges. By default 150,000, or as many as the other options need.
    mask, channel_axis, data_range, start_label, device : optional
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    int32 array, (H, W)
        The labels, of `image`'s type and on its device.

    References
    ----------
    A. Rodriguez and A. Laio, "Clustering by fast search and find of density peaks", Science
    344(6191), 1492-1496, 2014. doi:10.1126/science.1242072

    Zhang and Wang, on density peaks with an entropy-chosen cutoff for image segmentation. Only the
    paper's prose was available, without its equations.

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> int(gpuseg.density_peaks(skimage.data.coffee(), 6).max())
    6
    """
    chosen = settings(n_clusters, detail, recipe, object_size, working_size, merger)
    reading = mask, channel_axis, data_range, start_label, device
    return build_hierarchy(chosen, image, *reading, features=features).cut(n_clusters)


def settings(
    n_clusters: int | None,
    detail: float,
    recipe: str,
    object_size: float | None,
    working_size: int | None,
    merger: FittedCost | None,
    **_: Any,
) -> Settings:
    """Return what the arguments of `density_peaks` ask of the pipeline, through any interface."""
    granularity = Granularity(n_clusters, detail, object_size, working_size, merger=merger)
    finder = algorithm.PaperRecipe(n_clusters) if recipe == "paper" else algorithm.PixelPeaks()
    return Settings("density_peaks", granularity, finder)
