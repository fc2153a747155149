"""A forest of merged basins, on the host. A node's parent comes after it, and a root's is -1."""

import numpy as np

from gpuseg.backend import HostArray, jit


def grow(
    a: HostArray, b: HostArray, along: HostArray, usable: int, leaves: int
) -> tuple[HostArray, HostArray, HostArray]:
    """Merge across the first `usable` boundaries, in turn.

    Return the parents, and the sums of `along` between each node's children and around each leaf.
    """
    parent = np.full(2 * leaves, -1, np.int32)
    seams, around = np.zeros((2 * leaves, along.shape[1])), np.zeros((leaves, along.shape[1]))
    sets = np.tile(np.arange(leaves), (4, 1))
    count = _grow(a, b, along, usable, sets, parent, seams, around)
    return parent[:count], seams[:count], around


@jit
def _grow(
    a: HostArray,
    b: HostArray,
    along: HostArray,
    usable: int,
    sets: HostArray,
    parent: HostArray,
    seams: HostArray,
    around: HostArray,
) -> int:
    # Paths are not compressed, so a set's links tell at which node any two leaves met.
    link, linked_at, top, rank = sets[0], sets[1], sets[2], sets[3]
    count = len(link)
    linked_at[:], rank[:] = len(parent), 0
    for i in range(len(a)):
        one, other, met = np.int64(a[i]), np.int64(b[i]), -1
        while one != other:
            if linked_at[other] < linked_at[one]:
                one, other = other, one
            if link[one] == one:
                break
            met, one = linked_at[one], link[one]
        if one != other and i < usable:
            if rank[one] > rank[other]:
                one, other = other, one
            met = linked_at[one] = parent[top[one]] = parent[top[other]] = count
            link[one], top[other], rank[other] = other, count, max(rank[other], rank[one] + 1)
            one, count = other, count + 1
        for column in range(along.shape[1]):
            around[a[i], column] += along[i, column]
            around[b[i], column] += along[i, column]
            if one == other:
                seams[met, column] += along[i, column]
    return count


def summed(parent: HostArray, rows: HostArray) -> HostArray:
    """Return each node's total of the `rows` of itself and all below. Missing rows are zero."""
    return _gathered(parent, rows, False)


def greatest(parent: HostArray, rows: HostArray) -> HostArray:
    return _gathered(parent, rows, True)


def _gathered(parent: HostArray, rows: HostArray, is_maximum: bool) -> HostArray:
    table = np.zeros((len(parent), rows.shape[1]))
    table[: len(rows)] = rows
    _pass_up(parent, table, is_maximum)
    return table


@jit
def _pass_up(parent: HostArray, table: HostArray, is_maximum: bool) -> None:
    for node, above in enumerate(parent):
        for column in range(table.shape[1] if above >= 0 else 0):
            own, other = table[node, column], table[above, column]
            table[above, column] = max(own, other) if is_maximum else own + other


def best_cut(parent: HostArray, gains: HostArray) -> HostArray:
    """Choose the disjoint nodes of most gain. Return the one that holds each node, or -1."""
    owners = np.empty(len(parent), np.int32)
    _cut(parent, gains, np.zeros(len(parent)), owners)
    return owners


@jit
def _cut(parent: HostArray, gains: HostArray, below: HostArray, owners: HostArray) -> None:
    for node, above in enumerate(parent):
        owners[node] = node if gains[node] > below[node] else -1
        if above >= 0:
            below[above] += max(gains[node], below[node])
    for node in range(len(parent) - 1, -1, -1):
        if parent[node] >= 0 and owners[parent[node]] >= 0:
            owners[node] = owners[parent[node]]
