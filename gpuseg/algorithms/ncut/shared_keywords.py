"""The types, checks and defaults that `normalized_cut` and `gpuseg.spectral` share."""

from typing import Annotated, Any, Final, TypeAlias, get_args

from gpuseg.algorithms.ncut import affinities, algorithm
from gpuseg.backend import InputArray
from gpuseg.hierarchy import api
from gpuseg.hierarchy.fitted_cost import MergerArgument
from gpuseg.parameters import validation
from gpuseg.parameters.declaration import Bounds, Check, OnlyFor

AFFINITIES = get_args(affinities.AffinityName)

_MAX_RADIUS = 10  # Some 300 links for each pixel.
_MAX_SIGMA = 1e12  # Its square and the reciprocal of that fit in float32.
_MIN_TOL = 1e-6  # The eigenvectors are float32.
_MAX_NCUT = 2  # Each of Ncut's two terms is at most 1.


def _affinity_name(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name; pass a map as contours=, or use cut_graph")
    return validation.one_of(name, value, AFFINITIES)


SEED: Final = 0

# The graph.
AffinityName: TypeAlias = Annotated[affinities.AffinityName, Check(_affinity_name)]
AFFINITY: Final = "contour"
Contours: TypeAlias = Annotated[InputArray | None, OnlyFor(affinity="contour")]
Radius: TypeAlias = Annotated[float, Bounds(1, _MAX_RADIUS)]
RADIUS: Final = 1.5  # Eight neighbours, which scored as radius 3 did on BSDS500's training set.
Sigma: TypeAlias = Annotated[
    float | None,
    Bounds(1 / _MAX_SIGMA, _MAX_SIGMA),
    OnlyFor(affinity=tuple(name for name in AFFINITIES if name != "position")),
]
SpatialSigma: TypeAlias = Annotated[float | None, Bounds(0, _MAX_SIGMA)]

# The eigenvectors.
SOLVER: Final = "multilevel"
Tol: TypeAlias = Annotated[float | None, Bounds(_MIN_TOL, 1)]
MaxIter: TypeAlias = Annotated[int, Bounds(1)]
MAX_ITER: Final = 30

# The cuts. The number of regions is `n_segments`, or for `cut_graph` it is `n`.
Detail: TypeAlias = Annotated[api.Detail, OnlyFor(method="boundary", n_segments=None)]
ObjectSize: TypeAlias = Annotated[api.ObjectSize, OnlyFor(method="boundary")]
Merger: TypeAlias = Annotated[MergerArgument, OnlyFor(method="boundary", contours=None)]
Features: TypeAlias = Annotated[InputArray | None, OnlyFor(method="boundary", contours=None)]
Split: TypeAlias = Annotated[algorithm.Split, OnlyFor(method="recursive")]
SPLIT: Final = "search"
NcutThreshold: TypeAlias = Annotated[
    float | None,
    Bounds(0, _MAX_NCUT),
    OnlyFor(method="recursive"),  # Given a count, it still orders the cuts.
    OnlyFor(method="kway", n_segments=None, n=None),
]
Stability: TypeAlias = Annotated[float, Bounds(0, 1), OnlyFor(method="recursive")]
STABILITY: Final = 0.3
