"""What it costs to merge two neighbouring regions.

A node's row is its area, then the sums of its features. An edge's row is its length, then the
sum of its strength.
"""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import Array, inline

COLOR, WARD, BOUNDARY, CONTACT = range(4)


class Rule(NamedTuple):
    kind: int
    only_below: float = np.inf  # Two regions merge only if one's area is less than this.


@inline
def _squared_distance(nodes: Array, a: int, b: int, first: int, stop: int) -> float:
    total, per_a, per_b = 0.0, 1 / nodes[a, 0], 1 / nodes[b, 0]
    for column in range(first, stop):
        total += (nodes[a, column] * per_a - nodes[b, column] * per_b) ** 2
    return total


@inline
def merge_cost(rule: Rule, nodes: Array, a: int, b: int, edges: Array, edge: int) -> Array:
    area_a, area_b = nodes[a, 0], nodes[b, 0]
    if min(area_a, area_b) >= rule.only_below:
        return np.inf
    if rule.kind == CONTACT:
        return -edges[edge, 0]
    if rule.kind == BOUNDARY:
        return edges[edge, 1] / edges[edge, 0]
    squared = _squared_distance(nodes, a, b, 1, nodes.shape[1])
    if rule.kind == WARD:
        return squared * area_a * area_b / (area_a + area_b)
    return np.sqrt(squared)
