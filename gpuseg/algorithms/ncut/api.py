"""The public functions that segment a picture: one cut, or a tree to cut many times."""

from typing import Annotated, TypedDict, Unpack, cast

from gpuseg.algorithms import registry
from gpuseg.algorithms.ncut import algorithm
from gpuseg.algorithms.ncut import shared_keywords as shared
from gpuseg.algorithms.ncut.affinities import Affinity
from gpuseg.algorithms.ncut.algorithm import CutOptions, MethodName
from gpuseg.algorithms.ncut.eigensolvers import Solver, SolverOptions
from gpuseg.backend import ArrayT, Device, InputArray
from gpuseg.hierarchy.api import DETAIL, Hierarchy, WorkingSize, build_hierarchy
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.hierarchy.scale import Granularity
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.imaging.ranges import DataRange
from gpuseg.parameters import validation
from gpuseg.parameters.common import Count, Progress, Seed
from gpuseg.parameters.declaration import Bounds, Default, declaration_of, unpacked, validated


class Keywords(TypedDict, total=False):
    """Those of both functions. One without a `Default` is None."""

    method: Annotated[MethodName, Default("boundary")]
    affinity: Annotated[shared.AffinityName, Default(shared.AFFINITY)]
    rng: Annotated[Seed, Default(shared.SEED)]
    contours: shared.Contours
    detail: Annotated[shared.Detail, Default(DETAIL)]
    split: Annotated[shared.Split, Default(shared.SPLIT)]
    ncut_threshold: shared.NcutThreshold
    stability: Annotated[shared.Stability, Default(shared.STABILITY)]
    radius: Annotated[shared.Radius, Default(shared.RADIUS)]
    sigma: shared.Sigma
    spatial_sigma: shared.SpatialSigma
    solver: Annotated[Solver, Default(shared.SOLVER)]
    tol: shared.Tol
    max_iter: Annotated[shared.MaxIter, Default(shared.MAX_ITER)]
    object_size: shared.ObjectSize
    merger: shared.Merger
    features: shared.Features
    working_size: WorkingSize
    mask: InputArray | None
    channel_axis: Annotated[ChannelAxis, Default("auto")]
    data_range: DataRange
    start_label: Annotated[int, Default(1)]
    device: Device
    progress: Progress


@registry.method(chunked="gpuseg.chunked.multiscale:normalized_cut")
@unpacked
def normalized_cut(image: ArrayT, n_segments: Count = None, **keywords: Unpack[Keywords]) -> ArrayT:
    """Segment a picture by Normalized Cuts on its pixel graph.

    Nearby pixels are linked by weights W, which are small where the pixels differ. The regions
    come from the eigenvectors of ``(D - W) y = lambda D y`` with the smallest eigenvalues.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Grey, colour or multi-band.
    n_segments : int
        Give exactly this many regions. It is an error if the picture cannot have them. By default
        the method stops by itself.
    method : {"boundary", "kway", "recursive"}
        Merge superpixels by a learned cost, which reads the eigenvectors; over-cluster those and
        merge by Ncut; or cut in two repeatedly. The last two are the paper's.
    affinity : {"contour", "lab", "intensity", "rgb", "hsv", "texture", "position"}
        What weakens a link: a contour that crosses it, or a difference in these features.
    rng : int or numpy.random.Generator
        Seeds the mixtures of eigenvectors, the clustering and the Lanczos solver.
    contours : array, (H, W)
        For "contour": your own map of contour strength, such as a network's, in place of gpuseg's.
    detail : float
        For "boundary" without `n_segments`: 2 gives about twice as many regions, and 0.5 half as
        many.
    split : {"search", "zero", "otsu"}
        For "recursive": split the eigenvector at the point with the least Ncut, at zero, or at
        Otsu's threshold.
    ncut_threshold : float
        "recursive" stops at a cut above this Ncut. Without `n_segments`, "kway" makes a cut for
        each eigenvalue below a tenth of it. By default they make as many regions as the learned
        cost finds among their parts.
    stability : float
        "recursive" stops when the emptiest bin of the eigenvector's histogram is above this share
        of the fullest.
    radius : float
        The paper's r: pixels within this distance are linked. From 1 to 10.
    sigma : float
        The paper's sigma_I, the difference in features that weakens a link by a factor of e. By
        default it follows the picture. For "contour" it is a share of a strong contour, by
        default 0.1. "position" has none.
    spatial_sigma : float
        The paper's sigma_X, in pixels. By default twice the radius, and at least a quarter of it.
    solver : {"multilevel", "lanczos"}
        Lanczos is the paper's, and is practical up to some ten thousand nodes.
    tol : float
        The relative error allowed in each eigenvalue, by default 0.005. With it or with "lanczos",
        "boundary" solves for 32 eigenvectors, in place of random mixtures of them all.
    max_iter : int
        The most steps on the finest level, or of 400 Lanczos products each. Reaching it gives a
        RuntimeWarning.
    object_size : float
        For "boundary": the usual diameter of the things wanted, in pixels. By default a picture
        gives its main regions, and whatever stands out plainly, however small.
    merger : Merger
        For "boundary": a merge cost that was fitted on pictures of this kind.
        It brings its own `object_size`, and reads no eigenvectors.
    features : array, (h, w, D) or (D, h, w)
        For "boundary": a network's feature map, as in `gpuseg.density_peaks`.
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

    See Also
    --------
    gpuseg.spectral.hierarchy : Solve once, and cut at any level.

    References
    ----------
    J. Shi and J. Malik, "Normalized cuts and image segmentation", IEEE Transactions on Pattern
    Analysis and Machine Intelligence 22(8), 888-905, 2000. https://doi.org/10.1109/34.868688

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> int(gpuseg.normalized_cut(skimage.data.coffee(), 6).max())
    6
    """
    return _solve(settings(n_segments, **keywords), image, keywords).cut(n_segments)


@validated
@unpacked
def hierarchy(
    image: ArrayT, at_least: Annotated[int, Bounds(1)] = 32, **keywords: Unpack[Keywords]
) -> Hierarchy[ArrayT]:
    """Return the merge tree of `gpuseg.normalized_cut`, to cut at any level without a solve.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Grey, colour or multi-band.
    at_least : int
        The finest cut has at least this many regions, where the picture has them.
    method, affinity, rng, contours, detail, split, ncut_threshold, stability : optional
        As in `gpuseg.normalized_cut`.
    radius, sigma, spatial_sigma, solver, tol, max_iter : optional
        As in `gpuseg.normalized_cut`.
    object_size, merger, features, working_size : optional
        As in `gpuseg.normalized_cut`.
    mask, channel_axis, data_range, start_label, device : optional
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Hierarchy
        Its `cut` returns labels.

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> tree = gpuseg.spectral.hierarchy(skimage.data.coffee())
    >>> [int(tree.cut(count).max()) for count in (4, 20)]
    [4, 20]
    """
    return _solve(settings(at_least=at_least, **keywords), image, keywords)


def settings(
    n_segments: int | None = None, at_least: int = 1, **given: Unpack[Keywords]
) -> Settings:
    """Return what all the keywords of `normalized_cut` ask of the pipeline, in any interface."""
    generator = validation.generator(given["rng"])
    affinity = Affinity.from_arguments(
        given["affinity"], given["radius"], given["sigma"], given["spatial_sigma"]
    )
    solver = SolverOptions(given["solver"], given["tol"], given["max_iter"], generator)
    cuts = CutOptions(given["split"], given["ncut_threshold"], given["stability"])
    boundary = algorithm.Boundary(
        algorithm.Parameters(given["method"], affinity, solver, cuts),
        has_contours=given.get("contours") is not None,
        seed=int(generator.integers(1 << 32)),
    )
    granularity = Granularity(
        n_segments,
        given["detail"],
        given["object_size"],
        given["working_size"],
        at_least,
        given["merger"],
    )
    method = boundary if given["method"] == "boundary" else algorithm.PaperCut(boundary)
    return Settings("normalized_cut", granularity, method)


def boundary_method(**options: Unpack[Keywords]) -> algorithm.Boundary:
    """Return the default method, as `normalized_cut` makes it of these `options`."""
    method = settings(**declaration_of(normalized_cut).validate(options)).method
    return cast(algorithm.Boundary, method)


def _solve(chosen: Settings, image: ArrayT, given: Keywords) -> Hierarchy[ArrayT]:
    reading = given["mask"], given["channel_axis"], given["data_range"], given["start_label"]
    return build_hierarchy(
        chosen, image, *reading, given["device"], given["contours"], given["features"]
    )
