"""The label convention: consecutive, in order of first appearance."""

import numpy as np

from gpuseg.backend import Array, Backend, CudaFile, Stage, jit
from gpuseg.imaging.arguments import INDEX_LIMIT

_cuda = CudaFile(__file__)


def number_regions(backend: Backend, ids: Array, id_count: int, start_label: int) -> Array:
    """Turn int32 `ids` below `id_count` into labels, in place. Negative ids are masked pixels."""
    _number(backend, ids.reshape(-1), id_count, start_label)
    return ids


def _number_on_cpu(backend: Backend, ids: Array, id_count: int, start_label: int) -> None:
    _number_in_one_scan(ids, np.zeros(id_count, np.int32), start_label)


@jit
def _number_in_one_scan(ids: Array, ordinal: Array, start_label: int) -> None:
    seen = 0
    for pixel in range(ids.size):
        region = ids[pixel]
        if region >= 0 and ordinal[region] == 0:
            seen += 1
            ordinal[region] = seen
        ids[pixel] = start_label - 1 + (ordinal[region] if region >= 0 else 0)


def _number_on_cuda(backend: Backend, ids: Array, id_count: int, start_label: int) -> None:
    xp = backend.xp
    first = xp.full(id_count, INDEX_LIMIT, np.int32)
    backend.launch(_cuda["find_first_pixels"], ids.size, ids, first)
    is_first = xp.zeros(ids.size, np.int32)
    backend.launch(_cuda["mark_first_pixels"], id_count, first, is_first)
    ordinal = xp.cumsum(is_first, dtype=np.int32)
    backend.launch(_cuda["write_labels"], ids.size, ids, first, ordinal, start_label)


_number = Stage(cpu=_number_on_cpu, cuda=_number_on_cuda)
