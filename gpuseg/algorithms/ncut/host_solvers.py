"""The eigenproblems that the host solves: a small graph's directly, and any graph's by Lanczos.

All use Shi and Malik's standard form, their equation (7): with z = D^1/2 y,
``D^-1/2 (D - W) D^-1/2 z = lambda z``. All leave out each connected component's zero eigenvalue.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from gpuseg.algorithms.ncut import lanczos
from gpuseg.algorithms.ncut.graphs import Graph
from gpuseg.algorithms.ncut.lanczos import HostEigenpairs
from gpuseg.backend import Backend, HostArray

# Guards at the limits of float64.
_MIN_MASS = 1e-300
_DIAGONAL_EXCESS = 1e-14  # Keeps L invertible where rounding hides a weak link.
_MIN_EIGENVALUE_RATIO = 1e-16

# For a dense matrix.
_MIN_DENSE_SIZE = 250  # A smaller one is soon solved directly.
_DENSE_DEGREES = 1e-8, 1e12  # Its nodes' sums of weights lie between these.
_DENSE_EXTRA_VECTORS = 11
_DENSE_PRODUCTS = 200, 20  # At most so many, and so many more for each vector.
_DENSE_ROUNDING = 16  # The error in an eigenvalue, in units of the float type's epsilon.


def solve_dense(
    matrix: HostArray, count: int, tol: float, rng: np.random.Generator
) -> HostEigenpairs | None:
    """Solve a well-linked graph by Lanczos on its dense W, in less time than W takes to compress.

    Return None if it converges slowly, or if rounding hides an eigenvalue, as it does a zero.
    """
    size = len(matrix)
    if size <= _MIN_DENSE_SIZE:
        return None
    for dtype in np.float32, np.float64:
        with np.errstate(over="ignore"):
            W: HostArray = matrix.astype(dtype, copy=False)
            W = W if linalg.issymmetric(W) else (W + W.T) / 2
            d = (W @ np.ones(size, dtype)).astype(np.float64)
        if not _DENSE_DEGREES[0] < d.min() <= d.max() < _DENSE_DEGREES[1]:
            return None
        max_products = _DENSE_PRODUCTS[0] + _DENSE_PRODUCTS[1] * count
        negated, z, converged = lanczos.largest(
            _dense_operator(W, d), count, tol, max_products, rng, _DENSE_EXTRA_VECTORS
        )
        if -negated[0] * tol > _DENSE_ROUNDING * np.finfo(dtype).eps:
            return HostEigenpairs(-negated, z / np.sqrt(d)[:, None], True) if converged else None
    return None


def _dense_operator(W: HostArray, d: HostArray) -> lanczos.Operator:
    scale, null_vector = d**-0.5, np.sqrt(d / d.sum())
    return lanczos.Operator(
        matvec=lambda z: scale * (W @ (scale * z).astype(W.dtype)) - z,
        project=lambda z: z - null_vector * (z @ null_vector),
        size=len(d),
        rank=len(d) - 1,
    )


class HostGraph(NamedTuple):
    W: sparse.csr_array
    mass: HostArray
    components: HostArray
    component_count: int

    @classmethod
    def from_graph(cls, backend: Backend, graph: Graph) -> Self:
        """This waits for the device."""
        W, mass = graph.to_csr(backend).to_scipy(backend)
        # W is symmetric, so its strong components are the same, and need no transpose.
        count, components = connected_components(W, connection="strong")
        return cls(W, mass, components, count)

    @property
    def size(self) -> int:
        return len(self.mass)

    @property
    def rank(self) -> int:
        """The number of non-zero eigenvalues."""
        return self.size - self.component_count

    @property
    def linked_count(self) -> int:
        """The number of nodes that have a link."""
        return int(np.count_nonzero(np.diff(self.W.indptr)))

    def grounded_inverse(self) -> HostArray:
        """Invert the Laplacian with each component's heaviest node held at zero."""
        L = -self.W.toarray()
        np.fill_diagonal(L, -L.sum(axis=1) * (1 + _DIAGONAL_EXCESS))
        heaviest_first = np.argsort(-self.mass, kind="stable")
        grounded = heaviest_first[np.unique(self.components[heaviest_first], return_index=True)[1]]
        L[grounded] = 0
        L[:, grounded] = 0
        L[grounded, grounded] = 1
        inverse = linalg.inv(L, overwrite_a=True, check_finite=False)
        inverse[grounded, grounded] = 0
        return inverse

    def solve_directly(self, inverse: HostArray, count: int) -> HostEigenpairs:
        """The `grounded_inverse`'s largest eigenvalues keep more precision than L's least."""
        count = min(count, self.rank)
        if not count:
            return self._no_eigenpairs()
        null_space = self._null_space().toarray()
        root = np.sqrt(self.mass)
        symmetric = root[:, None] * inverse * root
        symmetric -= null_space @ (null_space.T @ symmetric)
        symmetric -= symmetric @ null_space @ null_space.T
        reciprocals, z = linalg.eigh(
            symmetric, subset_by_index=(self.size - count, self.size - 1), check_finite=False
        )
        reciprocals = np.maximum(reciprocals[::-1], _MIN_EIGENVALUE_RATIO * reciprocals[-1])
        return HostEigenpairs(1 / reciprocals, z[:, ::-1] * self._inverse_root()[:, None], True)

    def solve_by_lanczos(
        self, count: int, tol: float, max_products: int, rng: np.random.Generator
    ) -> HostEigenpairs:
        count = min(count, self.rank)
        if not count:
            return self._no_eigenpairs()
        scale = sparse.diags_array(self._inverse_root())
        negated = (scale @ (self.W - sparse.diags_array(self.W.sum(axis=1))) @ scale).tocsr()
        null_space = self._null_space()
        operator = lanczos.Operator(
            matvec=lambda z: negated @ z,
            project=lambda z: z - null_space @ (z @ null_space),
            size=self.size,
            rank=self.rank,
        )
        values, z, converged = lanczos.largest(operator, count, tol, max_products, rng)
        return HostEigenpairs(-values, z * self._inverse_root()[:, None], converged)

    def _null_space(self) -> sparse.csr_array:
        """Return a unit column for each component: the z of a y that is constant on it."""
        mass = np.maximum(self.mass, _MIN_MASS)
        entries = np.sqrt(mass / np.bincount(self.components, mass)[self.components])
        indptr = np.arange(self.size + 1)
        shape = self.size, self.component_count
        return sparse.csr_array((entries, self.components, indptr), shape)

    def _inverse_root(self) -> HostArray:
        """Return the diagonal of D^-1/2, with zero for a node that has no mass."""
        return (self.mass > 0) / np.sqrt(np.maximum(self.mass, _MIN_MASS))

    def _no_eigenpairs(self) -> HostEigenpairs:
        return HostEigenpairs(np.zeros(0), np.zeros((self.size, 0)), True)
