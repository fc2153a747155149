"""A priority queue for kernels, in which an entry's cost can change. Ties go by entry number."""

from typing import NamedTuple, Self

import numpy as np

from gpuseg.backend import Array, inline


class Heap(NamedTuple):
    """Entries are never removed: an infinite cost sinks one to the bottom."""

    entry: Array  # By place; ``entry[0]`` is the cheapest.
    cost: Array  # By place.
    place: Array  # By entry.

    @classmethod
    def of_infinities(cls, count: int) -> Self:
        order = np.arange(count, dtype=np.int32)
        return cls(order, np.full(count, np.inf), order.copy())


@inline
def _precedes(cost: float, entry: int, other_cost: float, other_entry: int) -> bool:
    return cost < other_cost or (cost == other_cost and entry < other_entry)


@inline
def set_cost(heap: Heap, entry: int, cost: float) -> None:
    entries, costs, places = heap
    at = np.int64(places[entry])
    while True:
        other = (at - 1) >> 1
        if at == 0 or not _precedes(cost, entry, costs[other], entries[other]):
            other = 2 * at + 1
            if other + 1 < len(costs) and _precedes(
                costs[other + 1], entries[other + 1], costs[other], entries[other]
            ):
                other += 1
            if other >= len(costs) or not _precedes(costs[other], entries[other], cost, entry):
                break
        entries[at], costs[at] = entries[other], costs[other]
        places[entries[at]] = at
        at = other
    entries[at], costs[at], places[entry] = entry, cost, at
