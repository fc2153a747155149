"""The public functions on graphs: a picture's matrix and eigenvectors, and cuts of any matrix."""

from dataclasses import dataclass
from typing import Annotated, Any, Generic

import numpy as np

from gpuseg.algorithms.ncut import algorithm, eigensolvers
from gpuseg.algorithms.ncut.affinities import Affinity
from gpuseg.algorithms.ncut.algorithm import CutOptions, PaperMethod
from gpuseg.algorithms.ncut.eigensolvers import Solver, SolverOptions
from gpuseg.algorithms.ncut.graphs import CsrGraph, StencilGraph
from gpuseg.algorithms.ncut.shared_keywords import (
    AFFINITY,
    MAX_ITER,
    RADIUS,
    SEED,
    SOLVER,
    SPLIT,
    STABILITY,
    AffinityName,
    Contours,
    MaxIter,
    NcutThreshold,
    Radius,
    Sigma,
    SpatialSigma,
    Split,
    Stability,
    Tol,
)
from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    DeviceContext,
    InputArray,
    arrays,
    device_context,
)
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import ChannelAxis, Image
from gpuseg.imaging.inputs.affinity_matrices import symmetrized, validate_affinity_matrix
from gpuseg.imaging.inputs.contour_maps import up_to_one, validate_contours
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.parameters.common import Count, Progress, Seed
from gpuseg.parameters.declaration import Bounds, validated
from gpuseg.segments.numbering import relabel
from gpuseg.segments.pairs import group_pairs

_MAX_VECTORS = 128

# The memory for each pixel: its float32 weights, and LOBPCG's five float32 blocks.
_BYTES_PER_SQUARED_RADIUS = 8
_BYTES_PER_VECTOR = 20
_EXTRA_VECTORS = 2


@dataclass(frozen=True)
class Spectrum(Generic[ArrayT]):
    """The smallest non-zero eigenpairs of a graph.

    Attributes
    ----------
    values : float64 array, (k,)
        Ascending. There are fewer than asked for only if the graph has no more.
    vectors : float32 array, (H, W, k) or (k, H, W), or (N, k) for your own graph
        With ``sum(degree * y ** 2) == 1``, and zero in masked pixels. They are on the axis where
        the image had its channels, or else the last.
    converged : bool
        False if the solver stopped at `max_iter`.
    """

    values: ArrayT
    vectors: ArrayT
    converged: bool


@validated
def eigenvectors(
    image: ArrayT,
    k: Annotated[int, Bounds(1, _MAX_VECTORS)],
    *,
    affinity: AffinityName = AFFINITY,
    contours: Contours = None,
    rng: Seed = SEED,
    radius: Radius = RADIUS,
    sigma: Sigma = None,
    spatial_sigma: SpatialSigma = None,
    solver: Solver = SOLVER,
    tol: Tol = None,
    max_iter: MaxIter = MAX_ITER,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
    progress: Progress = None,
) -> Spectrum[ArrayT]:
    """Solve ``(D - W) y = lambda D y`` on the full pixel graph, for the `k` smallest eigenvalues.

    The zero eigenvalues, one for each connected component, are left out.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Grey, colour or multi-band.
    k : int
        The number of eigenpairs, up to 128.
    affinity, contours, rng, radius, sigma, spatial_sigma : optional
        As in `gpuseg.normalized_cut`.
    solver : {"multilevel", "lanczos"}
        Lanczos is precise, but practical only up to some ten thousand pixels.
    tol : float
        The relative error allowed in each eigenvalue. By default 0.005.
    max_iter : int
        The most steps on the finest level, or of 400 Lanczos products each.
    mask, channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.
    progress : callable
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Spectrum
        The values and the vectors, of `image`'s type and on its device.

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> gpuseg.spectral.eigenvectors(skimage.data.coffee()[::4, ::4], 3).vectors.shape
    (100, 150, 3)
    """
    weighting = Affinity.from_arguments(affinity, radius, sigma, spatial_sigma)
    options = SolverOptions(solver, tol, max_iter, validation.generator(rng))
    with device_context(image, device) as context:
        backend = context.backend
        picture = _validate_image(context, image, channel_axis, data_range, mask, weighting, k)
        graph = _pixel_graph(context, picture, weighting, contours)
        values, vectors, converged = eigensolvers.smallest(backend, graph, k, options)
        vectors = _with_signs(backend, vectors)
        axis = -1 if picture.channel_axis is None else picture.channel_axis
        vectors = inputs.in_layout(backend, vectors.reshape(*picture.shape, len(values)), axis)
        return Spectrum(
            values=context.from_backend(backend.xp.asarray(values)),
            vectors=context.from_backend(vectors),
            converged=converged,
        )


@validated
def affinity_matrix(
    image: InputArray,
    *,
    affinity: AffinityName = AFFINITY,
    contours: Contours = None,
    radius: Radius = RADIUS,
    sigma: Sigma = None,
    spatial_sigma: SpatialSigma = None,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Any:
    """Return the W of `eigenvectors`.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Grey, colour or multi-band.
    affinity, contours, radius, sigma, spatial_sigma : optional
        As in `gpuseg.normalized_cut`.
    mask, channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    sparse float32 matrix, (H * W, H * W)
        Over the pixels in raster order, with no diagonal. It is SciPy's, CuPy's or torch's, to
        suit `image`.

    Examples
    --------
    >>> import gpuseg, skimage.data
    >>> gpuseg.spectral.affinity_matrix(skimage.data.coffee()[:20, :30]).shape
    (600, 600)
    """
    weighting = Affinity.from_arguments(affinity, radius, sigma, spatial_sigma)
    with device_context(image, device) as context:
        backend = context.backend
        picture = _validate_image(context, image, channel_axis, data_range, mask, weighting, 1)
        links = _pixel_graph(context, picture, weighting, contours).links(backend)
        rows, columns, entry = group_pairs(backend, links.a, links.b, picture.size)
        weights = backend.xp.empty_like(links.weight)
        weights[entry] = links.weight
        return context.sparse_from_backend(rows, columns, weights, picture.size)


@validated
def graph_eigenvectors(
    affinity: Any,
    k: Annotated[int, Bounds(1, _MAX_VECTORS)],
    *,
    rng: Seed = SEED,
    solver: Solver = SOLVER,
    tol: Tol = None,
    max_iter: MaxIter = MAX_ITER,
    device: Device = None,
) -> Spectrum[Any]:
    """Solve ``(D - W) y = lambda D y`` on a graph of your own, for the `k` smallest eigenvalues.

    The zero eigenvalues are left out, so the first vector of a connected graph is Fiedler's.

    Parameters
    ----------
    affinity : sparse matrix or array, (N, N)
        W, as in `cut_graph`. Its diagonal counts in D.
    k, rng, solver, tol, max_iter, device : optional
        As in `eigenvectors`.

    Returns
    -------
    Spectrum
        With vectors of (N, k), in the matrix's array library and on its device.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> W = np.kron(np.eye(2), np.ones((2, 2))) + 0.01
    >>> y = gpuseg.spectral.graph_eigenvectors(W, 1).vectors[:, 0]
    >>> (y * y[0] > 0).tolist()
    [True, True, False, False]
    """
    options = SolverOptions(solver, tol, max_iter, validation.generator(rng))
    like, matrix = validate_affinity_matrix(affinity)
    with device_context(like, device, matrix.size) as context:
        backend = context.backend
        found = None
        if isinstance(matrix, np.ndarray):
            found = eigensolvers.smallest_of_dense(backend, matrix, k, options)
        if found is None:
            graph = CsrGraph.from_scipy(backend, *symmetrized(matrix))
            found = eigensolvers.smallest(backend, graph, k, options)
            scale = np.float32(float(matrix.max() or 1) ** -0.5)
            found = found._replace(vectors=found.vectors * scale)
        values = context.from_backend(backend.xp.asarray(found.values))
        vectors = context.from_backend(_with_signs(backend, found.vectors))
        return Spectrum(values, vectors, found.converged)


@validated
def cut_graph(
    affinity_matrix: Any,
    n: Count = None,
    *,
    method: PaperMethod = "kway",
    rng: Seed = SEED,
    split: Split = SPLIT,
    ncut_threshold: NcutThreshold = None,
    stability: Stability = STABILITY,
    solver: Solver = SOLVER,
    tol: Tol = None,
    max_iter: MaxIter = MAX_ITER,
    start_label: int = 0,
    device: Device = None,
) -> Any:
    """Cut a weighted graph of your own by Normalized Cuts.

    Parameters
    ----------
    affinity_matrix : sparse matrix or array, (N, N)
        Similarities from zero upwards: dense, or sparse in SciPy, CuPy or torch. A link that is
        given one way only, as in a nearest-neighbour graph, counts half.
    n : int
        The number of parts. If the graph has more connected components, the smallest share a
        label. Without it, set `ncut_threshold` to suit the graph.
    method : {"kway", "recursive"}
        Over-cluster the eigenvectors and merge by Ncut, or cut in two repeatedly.
    rng, split, ncut_threshold, stability, solver, tol, max_iter : optional
        As in `gpuseg.normalized_cut`.
    start_label : int
        The first label.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    int32 array, (N,)
        Each node's label, in the matrix's array library and on its device.

    Examples
    --------
    >>> import gpuseg, numpy as np
    >>> gpuseg.spectral.cut_graph(np.kron(np.eye(2), np.ones((3, 3))) + 0.01, 2).tolist()
    [0, 0, 0, 1, 1, 1]
    """
    cuts = CutOptions(split, ncut_threshold, stability)
    options = SolverOptions(solver, tol, max_iter, validation.generator(rng))
    like, matrix = validate_affinity_matrix(affinity_matrix)
    start_label = validation.first_label(start_label, matrix.shape[0])
    with device_context(like, device, matrix.size) as context:
        backend = context.backend
        graph = CsrGraph.from_scipy(backend, *symmetrized(matrix))
        found = algorithm.PAPER_METHODS[method](backend, graph, n or 1, cuts, options)
        eigensolvers.warn_unless(found.converged)
        merges = found.merges.completed(np.bincount(found.parts))
        roots = merges.roots(merges.steps_for(n or found.default_count))
        parts = backend.xp.asarray(found.parts, np.int32)
        return context.from_backend(relabel(backend, parts, roots, start_label))


def _with_signs(backend: Backend, vectors: DeviceArray) -> DeviceArray:
    """An eigenvector's sign is arbitrary. Here its largest entry is positive."""
    if not vectors.size:
        return vectors
    least, greatest = arrays.min_max(backend, vectors[None])[0].T  # Waits for the device.
    return vectors * backend.xp.asarray(np.where(greatest >= -least, 1, -1).astype(np.float32))


def _validate_image(
    context: DeviceContext,
    image: InputArray,
    channel_axis: ChannelAxis,
    data_range: DataRange,
    mask: InputArray | None,
    affinity: Affinity,
    vector_count: int,
) -> Image:
    def check_shape(shape: tuple[int, ...]) -> None:
        inputs.require_2d("gpuseg.spectral")(shape)
        affinity.check_size(shape)

    def footprint(shape: tuple[int, ...], channels: int) -> float:
        weights = _BYTES_PER_SQUARED_RADIUS * affinity.radius**2
        return weights + _BYTES_PER_VECTOR * (vector_count + _EXTRA_VECTORS)

    return inputs.validate_image(
        context,
        image,
        channel_axis,
        data_range,
        mask,
        check_shape=check_shape,
        footprint=footprint,
        remedy="shrink it, or ask for fewer vectors",
        use="statistics",
    )


def _pixel_graph(
    context: DeviceContext, picture: Image, affinity: Affinity, contours: InputArray | None
) -> StencilGraph:
    backend = context.backend
    lines = None
    if contours is not None:
        lines = up_to_one(
            backend, validate_contours(context, contours, picture.shape, picture.mask)
        )
    features = PixelFeatures.from_stack(backend, Stack.from_image(picture))
    return algorithm.pixel_graph(backend, features, affinity, lines)
