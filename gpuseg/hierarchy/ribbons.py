"""Ribbons: regions that are only the slope of a soft edge. No trained part is involved.

A ribbon lies on a smooth slope between regions that are flatter, and its outline is hardly steeper
than its inside.
"""

import numpy as np

from gpuseg.backend import HostArray, jit, local
from gpuseg.hierarchy.columns import (
    AREA,
    BROAD_EDGE,
    BROAD_INSIDE,
    CHROMA_EDGE,
    CHROMA_INSIDE,
    COLOR,
    FINE_EDGE,
    FINE_INSIDE,
    LENGTH,
    OUTLINE,
)
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.merge_tree import MergeTree

_MAX_RIDGE = 1.3  # The fine edges on its outline, over those inside.
_NO_RIDGE = 1.1  # The same where its colour is not between theirs, as a blurred spot's is not.
_MAX_GRAIN = 0.8  # Its fine edges over its broad ones. A clean slope has a third.
_MIN_SLOPE = 2.5  # Its broad edges, over those of its flattest neighbour.
_MAX_ONE_SIDED = 0.75  # The mean direction of its neighbours' colours is 1 long if all agree.


def merges(graph: FeatureGraph) -> MergeTree:
    """Return merges of ribbons across their weakest boundaries."""
    count = len(graph.nodes)
    across = np.full(count, -1)
    weakest, flattest = np.full((2, count), np.inf)
    _find_ribbons(*graph, weakest, flattest, np.zeros((count, OUTLINE - COLOR)), across)
    gone = np.flatnonzero(across >= 0)
    kept = across[gone]
    # Between ribbons, merge only downwards and the highest first, so that no kept one is gone.
    is_taken = (across[kept] < 0) | (kept < gone)
    pairs = (each[is_taken][::-1].astype(np.int32) for each in (kept, gone))
    return MergeTree(len(across), next(pairs), next(pairs), np.zeros(is_taken.sum()))


@jit
def _find_ribbons(
    a: HostArray,
    b: HostArray,
    nodes: HostArray,
    edges: HostArray,
    weakest: HostArray,
    flattest: HostArray,
    directions: HostArray,
    across: HostArray,
) -> None:
    """Write the neighbour `across` each ribbon's weakest boundary, and -1 for other nodes."""
    step = local((OUTLINE - COLOR,), np.float64)
    for edge in range(len(a)):
        length = edges[edge, LENGTH]
        for own, other in (a[edge], b[edge]), (b[edge], a[edge]):
            square = 1e-12
            for c in range(COLOR, OUTLINE):
                step[c - COLOR] = (
                    nodes[other, c] / nodes[other, AREA] - nodes[own, c] / nodes[own, AREA]
                )
                square += step[c - COLOR] ** 2
            for c in range(len(step)):
                directions[own, c] += length * step[c] / np.sqrt(square)
            flattest[own] = min(flattest[own], nodes[other, BROAD_INSIDE] / nodes[other, AREA])
            if edges[edge, BROAD_EDGE] / length < weakest[own]:
                weakest[own], across[own] = edges[edge, BROAD_EDGE] / length, other
    for own, row in enumerate(nodes):
        if across[own] < 0:
            continue
        outline = row[OUTLINE + LENGTH]
        fine = (row[FINE_INSIDE] + row[CHROMA_INSIDE]) / row[AREA]
        broad = row[BROAD_INSIDE] / row[AREA]
        square = 0.0
        for each in directions[own]:
            square += each * each
        max_ridge = _MAX_RIDGE if np.sqrt(square) < _MAX_ONE_SIDED * outline else _NO_RIDGE
        is_ribbon = (
            row[OUTLINE + FINE_EDGE] + row[OUTLINE + CHROMA_EDGE] < max_ridge * fine * outline
            and fine < _MAX_GRAIN * broad
            and broad > _MIN_SLOPE * flattest[own]
        )
        across[own] = across[own] if is_ribbon else -1
