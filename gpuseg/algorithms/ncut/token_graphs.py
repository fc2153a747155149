"""Graphs of a network's feature vectors, linked by their cosines as in TokenCut (Wang et al.)."""

from typing import Annotated, Any

import numpy as np

from gpuseg.algorithms.ncut.shared_keywords import SEED
from gpuseg.backend import (
    Backend,
    Device,
    DeviceArray,
    DeviceContext,
    InputArray,
    arrays,
    ceil_div,
    computed,
    device_context,
    flatnonzero,
    memory,
)
from gpuseg.imaging import inputs
from gpuseg.neighbors import cosines, inverted_file
from gpuseg.neighbors.cosines import Nearest
from gpuseg.parameters import validation
from gpuseg.parameters.common import Seed
from gpuseg.parameters.declaration import Bounds, validated
from gpuseg.segments.pairs import group_pairs

_WEAK_LINK = 1e-5
_SATURATED = 0.99  # A graph that links this share of its pairs tells no tokens apart.
_SATURATION_SAMPLES = 32, 256  # It is judged on at least and at most so many tokens.
_SAFE_MAGNITUDES = 1e-6, 1e12  # Of the greatest value, for sums of squares in float32.
_BYTES_PER_PAIR = 9
_BYTES_PER_LINK = 48


@validated
def cosine_affinity(
    features: InputArray,
    threshold: Annotated[float | None, Bounds(-1, 1)] = 0.2,
    *,
    center: bool | None = None,
    n_neighbors: Annotated[int | None, Bounds(1, 1024)] = None,
    n_landmarks: Annotated[int | None, Bounds(2)] = None,
    rng: Seed = SEED,
    device: Device = None,
) -> Any:
    """Link feature vectors, such as a vision transformer's patches, as TokenCut does.

    Parameters
    ----------
    features : array, (N, C) or (B, N, C)
        A row for each node, of one picture or of a batch.
    threshold : float or None
        A link is 1 where the cosine is above it, and else 1e-5, which keeps a dense graph
        connected. With None it is the cosine itself, where that is more.
    center : bool
        Subtract each graph's mean row first. By default that is done only if there are 32 rows or
        more, and 99% of the pairs would pass the threshold without it, as those of DINOv2's keys
        do.
    n_neighbors : int
        Link each row only to so many of its nearest, in a sparse graph. A batch then makes one
        joint graph, of all its rows in turn. Above 8,192 rows the search is approximate.
    n_landmarks : int
        Seek those neighbours among so many random rows, such as 512. Use it to cut many pictures
        jointly: a token's very nearest lie in its own picture, which a cut would only set apart.
    rng : int or numpy.random.Generator
        For the landmarks, and the approximate search.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    float32 array, (N, N) or (B, N, N), or a sparse matrix
        Of the type of `features` and on their device. `graph_eigenvectors` and `cut_graph` take one
        matrix at a time. In a sparse one, SciPy's, CuPy's or torch's, each row holds its node's
        neighbours.

    Examples
    --------
    >>> import gpuseg
    >>> tokens = [[1, 0], [9, 1], [0, 1], [1, 9]]
    >>> gpuseg.spectral.cosine_affinity(tokens, n_neighbors=1).indices.tolist()
    [1, 0, 3, 2]
    """
    if n_landmarks is not None and n_landmarks <= (n_neighbors or n_landmarks):
        raise ValueError("n_landmarks needs n_neighbors, and must be more than that")
    generator = validation.generator(rng)
    with device_context(features, device) as context:
        backend = context.backend
        tokens = _validate_tokens(context, features)
        size = tokens.shape[-2] if n_neighbors is None else tokens.size // tokens.shape[-1]
        rows = tokens.reshape(-1, size, tokens.shape[-1])
        _check_memory(backend, rows, n_neighbors)
        rows = cosines.unit_rows(backend, rows, _offsets(backend, rows, threshold, center))
        if n_neighbors is None:
            W = _weights(backend, cosines.all_pairs(backend, rows), threshold)
            return context.from_backend(W.reshape(*tokens.shape[:-1], size))
        table, k = rows[0], min(n_neighbors, size)
        if n_landmarks is None:
            nearest = inverted_file.nearest_rows(backend, table, k, generator)
        else:
            landmarks = np.sort(generator.choice(size, min(n_landmarks, size), replace=False))
            nearest = inverted_file.nearest_among(backend, table, table, landmarks, k)
        return _sparse_matrix(context, nearest, threshold)


def _validate_tokens(context: DeviceContext, features: InputArray) -> DeviceArray:
    tokens = context.to_backend(computed(features), "features")
    if tokens.ndim not in (2, 3) or not tokens.size:
        raise ValueError(f"features must be of shape (N, C) or (B, N, C), not {tokens.shape}")
    tokens = inputs.as_pixels(context.backend, tokens)
    peak = max(map(abs, inputs.finite_extremes(context.backend, tokens, "features")))
    if peak and not _SAFE_MAGNITUDES[0] < peak < _SAFE_MAGNITUDES[1]:
        tokens = tokens / peak
    return tokens.astype(np.float32, copy=False)


def _check_memory(backend: Backend, rows: DeviceArray, n_neighbors: int | None) -> None:
    batch, size, _ = rows.shape
    if n_neighbors is None:
        what, remedy = f"a dense graph of {size:,} nodes", "pass n_neighbors for a sparse one"
        needed = _BYTES_PER_PAIR * batch * size**2
    else:
        what, remedy = f"a graph of {size:,} nodes", "lower n_neighbors"
        needed = _BYTES_PER_LINK * size * min(n_neighbors, size)
        inputs.check_size("the table of neighbours", (size, min(n_neighbors, size)))
    memory.check_memory(backend, needed + rows.nbytes, what, remedy)


def _offsets(
    backend: Backend, rows: DeviceArray, threshold: float | None, center: bool | None
) -> DeviceArray | None:
    """Return what to subtract from each graph's rows."""
    is_centered = np.full(len(rows), bool(center))
    if center is None and threshold is not None and rows.shape[1] >= _SATURATION_SAMPLES[0]:
        step = ceil_div(rows.shape[1], _SATURATION_SAMPLES[1])
        sample = cosines.unit_rows(backend, arrays.contiguous(backend, rows[:, ::step]))
        links = (cosines.all_pairs(backend, sample) > np.float32(threshold)).reshape(len(rows), -1)
        counts = arrays.value_counts(backend, links)[:, 0]  # Waits for the device.
        is_centered = counts >= _SATURATED * links.shape[1]
    if not is_centered.any():
        return None
    shares = backend.xp.asarray(is_centered[:, None] / rows.shape[1])
    return (arrays.column_sums(backend, rows) * shares).astype(np.float32)


def _weights(backend: Backend, values: DeviceArray, threshold: float | None) -> DeviceArray:
    """Turn cosines into weights, in place."""
    if threshold is not None:
        values[...] = values > np.float32(threshold)
    return backend.xp.clip(values, _WEAK_LINK, 1, out=values)


def _sparse_matrix(context: DeviceContext, nearest: Nearest, threshold: float | None) -> Any:
    backend = context.backend
    size, k = nearest.found.shape
    filled = flatnonzero(backend, nearest.found.reshape(-1) >= 0)  # Waits for the device.
    rows, columns, entry = group_pairs(
        backend, filled // np.int32(k), nearest.found.reshape(-1)[filled], size
    )
    weights = backend.xp.empty(entry.size, np.float32)
    weights[entry] = _weights(backend, nearest.cosines.reshape(-1)[filled], threshold)
    return context.sparse_from_backend(rows, columns, weights, size)
