"""Eigenpairs by a float64 shift-invert solve, and the Ncut value by its definition."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh


def eigenpairs(weights, count, pieces=1):
    """Return the smallest non-zero values, their vectors, and the degrees."""
    weights = sparse.csc_array(weights, dtype=np.float64)
    degree = weights.sum(axis=1)
    mass = sparse.diags_array(np.where(degree > 0, degree, 1.0), format="csc")
    values, vectors = eigsh(
        mass - weights, count + pieces, mass, sigma=-1e-9, v0=np.cos(range(len(degree)))
    )
    order = np.argsort(values)[pieces:]
    return values[order], vectors[:, order], degree


def ncut(weights, side):
    cut = side @ weights @ ~side
    return (
        cut / (weights @ np.ones(len(side)))[side].sum()
        + cut / (weights @ np.ones(len(side)))[~side].sum()
    )
