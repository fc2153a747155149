"""A radix sort for one batch of edges.

An edge is a row of three int64: the bits of its weight, its two ends, and its number.
"""

import numpy as np

from gpuseg.backend import HostArray, i64, inline, jit, local, u64

WEIGHT, ENDS, NUMBER, COLUMNS = range(4)

_MAX_DIGIT = 11  # Bits. Both digits' tables of slots then fit in the first-level cache.
_SHORT_RUN = 48  # Up to this many tied rows go to the insertion sort. Empirical.


def sorted_edges(rows: HostArray) -> HostArray:
    """Return the edges by weight, and then by number. `rows` is overwritten."""
    out = np.empty_like(rows)
    sort_edges(rows, np.empty(spare_for(len(rows)), np.int64), out)
    return out


def spare_for(count: int) -> int:
    """Return the scratch space that so many rows need: their order, and a list of long runs."""
    return count + 2 * (count // _SHORT_RUN + 1)


@jit
def sort_edges(rows: HostArray, spare: HostArray, out: HostArray) -> None:
    """As `sorted_edges`, into the start of `out`.

    Two passes order the leading bits of the weights' range, which separates nearly all of them.
    Rows still tied are finished by insertion or, if there are many, in the same way again.
    """
    slots = local((2, 1 << _MAX_DIGIT), np.uint32)
    pending = spare[len(rows) :]
    pending[0], pending[1] = 0, len(rows)
    waiting = 2 if len(rows) else 0
    while waiting:
        waiting -= 2
        start, stop = pending[waiting], pending[waiting + 1]
        source, part = rows[start:stop], out[start:stop]
        column = WEIGHT
        least, span = _range_of(source, column)
        if span == 0:
            column = NUMBER
            least, span = _range_of(source, column)
        digit = 1
        while digit < _MAX_DIGIT and 1 << 2 * digit < 64 * len(part):
            digit += 1
        shift = 0
        while span >> shift >> 2 * digit:
            shift += 1
        _distribute(source, column, least, shift, digit, slots, spare, part)

        i = 1
        while i < len(part):
            if not _precedes(part, i, i - 1):
                i += 1
                continue
            leading = (part[i, column] - least) >> shift
            first = i - 1
            while first > 0 and (part[first - 1, column] - least) >> shift == leading:
                first -= 1
            while i < len(part) and (part[i, column] - least) >> shift == leading:
                i += 1
            if i - first <= _SHORT_RUN:
                _insertion_sort(part, first, i)
                continue
            for row in range(first, i):
                copy_row(part, row, source, row)
            pending[waiting], pending[waiting + 1] = start + first, start + i
            waiting += 2


@inline
def copy_row(source: HostArray, row: int, target: HostArray, to: int) -> None:
    for column in range(COLUMNS):
        target[u64(to), column] = source[u64(row), column]


@inline
def _precedes(rows: HostArray, i: int, j: int) -> bool:
    one, other = rows[u64(i), WEIGHT], rows[u64(j), WEIGHT]
    return one < other or (one == other and rows[u64(i), NUMBER] < rows[u64(j), NUMBER])


@inline
def _range_of(rows: HostArray, column: int) -> tuple[int, int]:
    least = greatest = rows[0, column]
    for i in range(len(rows)):
        least = min(least, rows[i, u64(column)])
        greatest = max(greatest, rows[i, u64(column)])
    return least, greatest - least


@inline
def _distribute(
    rows: HostArray,
    column: int,
    least: int,
    shift: int,
    digit: int,
    slots: HostArray,
    order: HostArray,
    out: HostArray,
) -> None:
    """Order the rows' numbers by the low digit, and then the rows by the high one."""
    low_bits = (1 << digit) - 1
    for value in range(1 << digit):
        slots[0, value] = slots[1, value] = 0
    for i in range(len(rows)):
        leading = (rows[i, u64(column)] - least) >> shift
        slots[0, u64(leading & low_bits)] += 1
        slots[1, u64(leading >> digit)] += 1
    low = high = 0
    for value in range(1 << digit):
        low_count, high_count = slots[0, value], slots[1, value]
        slots[0, value], slots[1, value] = low, high
        low += low_count
        high += high_count
    for i in range(len(rows)):
        leading = (rows[i, u64(column)] - least) >> shift
        slot = slots[0, u64(leading & low_bits)]
        slots[0, u64(leading & low_bits)] = slot + 1
        order[slot] = i << _MAX_DIGIT | leading >> digit
    for i in range(len(rows)):
        value = u64(order[i] & (1 << _MAX_DIGIT) - 1)
        slot = slots[1, value]
        slots[1, value] = slot + 1
        copy_row(rows, order[i] >> _MAX_DIGIT, out, i64(slot))


@inline
def _insertion_sort(rows: HostArray, start: int, stop: int) -> None:
    for i in range(start + 1, stop):
        at = i
        while at > start and _precedes(rows, at, at - 1):
            for column in range(COLUMNS):
                rows[at, column], rows[at - 1, column] = rows[at - 1, column], rows[at, column]
            at -= 1
