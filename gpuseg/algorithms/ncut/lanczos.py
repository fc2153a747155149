"""Lanczos iteration with thick restarts and full reorthogonalisation, in float64.

Each step depends on sums from the last, so it runs on the host.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuseg.backend import HostArray

# The basis holds this many vectors for each one wanted, and at least so many more than are wanted.
_BASIS_PER_VECTOR = 3
_MIN_EXTRA_VECTORS = 40
_BREAKDOWN = 1e-12  # What is left of a vector, below which it is float64 rounding.
_ABSOLUTE_TOL = 1e-14  # Rounding, for an operator whose norm is about 1.


class HostEigenpairs(NamedTuple):
    values: HostArray
    vectors: HostArray  # (nodes, count)
    converged: bool


class Operator(NamedTuple):
    """A symmetric operator on vectors of `size`, in the `rank` dimensions that `project` keeps."""

    matvec: Callable[[HostArray], HostArray]
    project: Callable[[HostArray], HostArray]
    size: int
    rank: int


def largest(
    operator: Operator,
    count: int,
    tol: float,
    max_products: int,
    rng: np.random.Generator,
    extra_vectors: int = _MIN_EXTRA_VECTORS,
) -> HostEigenpairs:
    """Return the `count` largest eigenpairs, largest first, each value to a relative `tol`.

    One run finds one vector of a repeated eigenvalue, so if several are wanted, fresh starts
    follow until they find nothing new.
    """
    width = min(max(_BASIS_PER_VECTOR * count, count + extra_vectors), operator.rank)
    is_complete = width == operator.rank
    basis = np.zeros((width + 1, operator.size))
    T = np.zeros((width + 1, width + 1))  # The operator in that basis.

    def append(vector: HostArray, row: int) -> HostArray:
        """Put `vector`, orthonormalised, in `row`. Return its parts along rows up to that one."""
        parts = np.zeros(row + 1)
        for _ in range(2):
            along = basis[:row] @ vector
            vector = operator.project(vector - along @ basis[:row])
            parts[:row] += along
        parts[row] = np.linalg.norm(vector)
        if parts[row] > _BREAKDOWN * np.abs(parts).max():
            basis[row] = vector / parts[row]
        elif row < operator.rank:  # The space so far is invariant.
            append_random(row)
        return parts

    def append_random(row: int) -> None:
        append(rng.standard_normal(operator.size), row)

    def are_close(values: HostArray, errors: HostArray) -> bool:
        return bool((abs(errors) <= tol * abs(values) + _ABSOLUTE_TOL).all())

    append_random(0)
    kept = products = 0
    wanted = count
    previous = np.full(count, np.inf)  # The values before the latest fresh start.
    while True:
        for row in range(kept, width):
            T[row, : row + 2] = T[: row + 2, row] = append(operator.matvec(basis[row]), row + 1)
        products += width - kept
        values, coefficients = (each[..., ::-1] for each in np.linalg.eigh(T[:width, :width]))
        residuals = T[width, width - 1] * coefficients[-1]
        is_found = are_close(values[:wanted], residuals[:wanted])
        is_unchanged = count == 1 or are_close(values[:count], values[:count] - previous)
        is_stable = is_found and is_unchanged
        if is_complete or is_stable or products >= max_products:
            ritz_vectors = basis[:width].T @ coefficients[:, :count]
            return HostEigenpairs(values[:count], ritz_vectors, is_complete or is_stable)

        kept = count if is_found else (count + width) // 2
        basis[:kept] = coefficients[:, :kept].T @ basis[:width]
        basis[kept] = basis[width]
        T[:] = 0
        T[range(kept), range(kept)] = values[:kept]
        if is_found:
            wanted = count + 1
            previous = values[:count]
            append_random(kept)
