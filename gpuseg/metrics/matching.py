"""The best one-to-one matching of segments to true regions.

SciPy's sparse solver takes time quadratic in the number of regions, however few overlap.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gpuseg.backend import HostArray, i64, jit
from gpuseg.backend.cpu import CHUNK_COST


class _Costs(NamedTuple):
    """A sparse cost matrix in CSR form, with each entry's row too."""

    indptr: HostArray
    row: HostArray
    column: HostArray
    cost: HostArray


class _Columns(NamedTuple):
    """What the search knows of each column."""

    holder: HostArray  # The row that is assigned to it, or -1.
    price: HostArray  # Its dual variable.
    seen_by: HostArray  # The last new row whose search reached it,
    distance: HostArray  # at this distance,
    via: HostArray  # by this entry.


def best_matching(segment: HostArray, truth: HostArray, weight: HostArray) -> HostArray:
    """Return the places of the pairs in the matching whose total int64 `weight` is greatest."""
    rows = int(segment.max()) + 1
    truths = int(truth.max()) + 1
    # Each row gets a column of its own, to stay unmatched in.
    row = np.concatenate([segment, np.arange(rows)])
    column = np.concatenate([truth, truths + np.arange(rows)])
    cost = np.concatenate([-weight, np.zeros(rows, np.int64)])
    order = np.argsort(row, kind="stable")
    indptr = np.searchsorted(row[order], np.arange(rows + 1))
    costs = _Costs(indptr, row[order], column[order], cost[order])

    columns = _Columns(*np.zeros((len(_Columns._fields), truths + rows), np.int64))
    columns.holder[:] = -1
    columns.seen_by[:] = -1
    chosen = np.full(rows, -1)
    done = 0
    while done < rows:  # Python answers Ctrl-C between the calls.
        done = _assign(done, costs, columns, chosen)
    pairs = order[chosen]
    return pairs[pairs < len(weight)]


@jit
def _assign(first: int, costs: _Costs, columns: _Columns, chosen: HostArray) -> int:
    """Add some rows from `first` to the cheapest assignment, by shortest augmenting paths.

    `chosen` is each row's entry. Return the next row.
    """
    indptr, row_of, column_of, cost = costs
    holder, price, seen_by, distance, via = columns
    visits = 0
    for new_row in range(first, len(chosen)):
        if visits > CHUNK_COST:
            return new_row
        # Among equally near columns a free one comes first, which ends the search.
        queue = [(i64(0), i64(0), i64(0))][:0]  # Empty, and of a type that Numba knows.
        settled = [i64(0)][:0]
        row = new_row
        reached = 0
        while row >= 0:
            visits += indptr[row + 1] - indptr[row]
            for entry in range(indptr[row], indptr[row + 1]):
                column = column_of[entry]
                length = reached + cost[entry] - price[column]
                if seen_by[column] != new_row or length < distance[column]:
                    seen_by[column] = new_row
                    distance[column] = length
                    via[column] = entry
                    heapq.heappush(queue, (length, i64(holder[column] >= 0), column))
            length, _, column = heapq.heappop(queue)
            while length > distance[column]:
                length, _, column = heapq.heappop(queue)
            settled.append(column)
            row = holder[column]
            reached = length - cost[chosen[row]] + price[column]
        for other in settled:
            price[other] += distance[other] - length
        while column >= 0:
            row = holder[column] = row_of[via[column]]
            previous = chosen[row]
            chosen[row] = via[column]
            column = column_of[previous] if previous >= 0 else -1
    return len(chosen)
