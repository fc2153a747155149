"""A table's distinct rows, by hashing, so that copies cost a search nothing."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import CpuBackend, HostArray, i64, inline, jit, prefetch, u64

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.
_ROW_BITS, _TAG_BITS = 24, 7  # An entry has a row, and bits of its hash that spare reading it.
_AHEAD = 16  # Rows, for which the table's entry is fetched early.


class Distinct(NamedTuple):
    first: HostArray  # The row at which each kind first comes, in ascending order.
    kinds: HostArray  # Each row's place in `first`.


def distinct_rows(table: HostArray) -> Distinct:
    """Group the equal rows of a float32 table, which has at most 2**24."""
    words = np.add(table, np.float32(0), order="C").view(np.uint32)  # Makes -0 into 0.
    bits = (3 * len(table) // 2).bit_length()
    entries = np.full(1 << bits, -1, np.int32)
    first, kinds = np.empty((2, len(table)), np.int32)
    count = np.zeros(1, np.int64)
    with CpuBackend() as host:
        host.run_serial(
            _group, len(table), words, u64(64 - bits - _TAG_BITS), entries, first, kinds, count
        )
    return Distinct(first[: count[0]], kinds)


@inline
def _hash(words: HostArray, row: int, shift: int) -> int:
    value = u64(0)
    for column in range(words.shape[1]):
        value = (value ^ (value >> u64(32)) ^ u64(words[row, column])) * _MULTIPLIER
    return int(((value ^ (value >> u64(32))) * _MULTIPLIER) >> shift)


@inline
def _differ(words: HostArray, a: int, b: int) -> bool:
    column = 0
    while column < words.shape[1] and words[a, column] == words[b, column]:
        column += 1
    return bool(column < words.shape[1])


@jit
def _group(
    start: int,
    stop: int,
    words: HostArray,
    shift: int,
    entries: HostArray,
    first: HostArray,
    kinds: HostArray,
    count: HostArray,
) -> None:
    for row in range(start, stop):
        prefetch(entries, i64(_hash(words, min(row + _AHEAD, stop - 1), shift)) >> _TAG_BITS)
        at, tag = divmod(i64(_hash(words, row, shift)), 1 << _TAG_BITS)
        while entries[at] >= 0:
            other_tag, other = divmod(entries[at], 1 << _ROW_BITS)
            if other_tag == tag and not _differ(words, other, row):
                kinds[row] = kinds[other]
                break
            at = (at + 1) & (len(entries) - 1)
        else:
            entries[at], first[count[0]], kinds[row] = tag << _ROW_BITS | row, row, count[0]
            count[0] += 1
