"""What it costs to merge two neighbouring regions.

A node's row is its area, then the sums of its features. An edge's row is its length, then the
sum of its strength.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import HostArray, inline, jit
from gpuseg.hierarchy.columns import EDGE_COLUMNS, OUTLINE, TOKEN_OUTLINE
from gpuseg.hierarchy.kernels import guide_cost, learned_cost

COLOR, WARD, BOUNDARY, CONTACT, NCUT = range(5)


class Criterion(NamedTuple):
    kind: int = COLOR
    only_below: float = np.inf  # Two regions merge only if one's area is less than this.


class Learned(NamedTuple):
    """In place of a `Criterion`'s kind: the trained cost, on the rows that `columns` names."""

    weights: HostArray
    unit: float  # In float32.
    terms: HostArray  # Scratch space.


@inline
def _squared_distance(nodes: HostArray, a: int, b: int) -> float:
    total = 0.0
    per_a, per_b = 1 / nodes[a, 0], 1 / nodes[b, 0]
    for column in range(1, nodes.shape[1]):
        total += (nodes[a, column] * per_a - nodes[b, column] * per_b) ** 2
    return total


@inline
def absorb_edge(
    criterion: Criterion,
    learned: Learned | None,
    nodes: HostArray,
    node: int,
    edges: HostArray,
    edge: int,
) -> None:
    """Account for an edge that has become internal to `node`."""
    if learned is not None:
        for column in range(edges.shape[1]):
            first = OUTLINE if column < EDGE_COLUMNS else TOKEN_OUTLINE - EDGE_COLUMNS
            nodes[node, first + column] -= 2 * edges[edge, column]
    elif criterion.kind == NCUT:
        nodes[node, 1] -= 2 * edges[edge, 0]


@jit
def merge_cost(
    criterion: Criterion,
    learned: Learned | None,
    nodes: HostArray,
    a: int,
    b: int,
    edges: HostArray,
    edge: int,
) -> float:
    if learned is not None:
        weights, unit, terms = learned
        if len(weights) > guide_cost.GUIDE:
            return guide_cost.cost(weights, nodes, a, b, edges, edge, unit, terms)
        return learned_cost.cost(weights, nodes, a, b, edges, edge, unit, terms)
    area_a, area_b = nodes[a, 0], nodes[b, 0]
    if min(area_a, area_b) >= criterion.only_below:
        return np.inf
    if criterion.kind == NCUT:  # The change in the sum of cut / volume. A node has those two.
        cut = nodes[a, 1] + nodes[b, 1] - 2 * edges[edge, 0]
        return cut / (area_a + area_b) - nodes[a, 1] / area_a - nodes[b, 1] / area_b
    if criterion.kind == CONTACT:
        return -edges[edge, 0]
    if criterion.kind == BOUNDARY:
        return edges[edge, 1] / edges[edge, 0]
    squared = _squared_distance(nodes, a, b)
    if criterion.kind == WARD:
        return squared * area_a * area_b / (area_a + area_b)
    return np.sqrt(squared)
