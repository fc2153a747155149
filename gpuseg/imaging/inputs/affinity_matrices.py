"""The input rule for a caller's own graph."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from gpuseg.backend import HostArray, computed, device_context

_MIN_WEIGHT = 1e-12  # Of the strongest link. A weaker one is no link.


def validate_affinity_matrix(matrix: Any) -> tuple[Any, HostArray | sparse.csr_array]:
    """Return an array of the type that the result should have, and the matrix on the host."""
    like, matrix = _to_host(matrix)
    if matrix.ndim != 2 or not matrix.shape[0] == matrix.shape[1] > 0:
        raise ValueError(f"affinity_matrix must be square and not empty, not {matrix.shape}")
    values = matrix
    if sparse.issparse(matrix):
        matrix = sparse.csr_array(matrix.astype(np.float64))
        values = matrix.data
    if values.size and not 0 <= values.min() <= values.max() < np.inf:
        raise ValueError("affinity_matrix must hold finite similarities, from zero upwards")
    return like, matrix


def symmetrized(matrix: HostArray | sparse.csr_array) -> tuple[sparse.csr_array, HostArray]:
    """Return the mean of `matrix` and its transpose, scaled to at most 1, and its rows' sums.

    The diagonal counts in the sums, and is then dropped.
    """
    matrix = sparse.csr_array(matrix.astype(np.float64, copy=False))
    half = matrix / (2 * matrix.max() or 1)
    W = half + half.T
    del half
    degree = np.maximum(W.sum(axis=1), _MIN_WEIGHT)
    W = (W - sparse.diags_array(W.diagonal())).tocsr()
    W.data[W.data <= _MIN_WEIGHT] = 0
    W.eliminate_zeros()
    return W, degree


def _to_host(matrix: Any) -> tuple[Any, Any]:
    """Return an array of the matrix's library, and the matrix in SciPy or NumPy."""
    if sparse.issparse(matrix):
        return None, matrix
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(matrix, torch.Tensor) and matrix.layout != torch.strided:
        entries = matrix.detach().to_sparse_coo().coalesce()
        values = entries.values().double().cpu().numpy()
        positions = tuple(entries.indices().cpu().numpy())
        return entries.values(), sparse.coo_array((values, positions), tuple(matrix.shape))
    if hasattr(matrix, "tocoo") and hasattr(matrix, "get"):  # CuPy's sparse matrices.
        return matrix.data, matrix.get()
    with device_context(matrix, "cpu") as context:
        dense = computed(matrix)
        dense = dense.filled(0) if np.ma.isMaskedArray(dense) else dense
        return matrix, context.to_backend(dense, "affinity_matrix")
