"""The input rule for a watershed's markers."""

from typing import Any, NamedTuple

import numpy as np

from gpuseg.backend import (
    CudaFile,
    DeviceArray,
    DeviceContext,
    EmptyIfAbsent,
    HostArray,
    InputArray,
    arrays,
    inline,
    segment_ops,
    u64,
)
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs.label_images import validate_whole_numbers
from gpuseg.parameters import validation
from gpuseg.segments.components import connected_components

_cuda = CudaFile(__file__)


class Markers(NamedTuple):
    """Both are flat."""

    is_seed: DeviceArray
    labels: DeviceArray  # int32, and ``start_label - 1`` where there is no seed.


def validate_markers(
    context: DeviceContext,
    markers: InputArray,
    start_label: int,
    mask: DeviceArray | None,
    needs_seed: bool = True,
) -> Markers:
    backend, xp = context.backend, context.backend.xp
    no_label = validation.first_label(start_label, 0) - 1
    given, valid, extremes = validate_whole_numbers(context, markers, mask, name="markers")
    if abs(farthest := max(extremes, key=abs)) > validation.INDEX_LIMIT:
        raise ValueError(f"markers must fit int32, and one is {int(farthest)}")
    labels = arrays.contiguous(backend, given, np.int32)
    if given.dtype == np.bool_:
        is_seed = given
        labels = connected_components(backend, labels - 1, Grid.from_shape(given.shape, None))
        validation.first_label(start_label, segment_ops.id_count(backend, labels))
        labels += np.int32(start_label)
        has_seed = extremes[1] > 0
    else:
        values, labels = labels.reshape(-1), xp.empty(given.size, np.int32)
        is_seed = xp.empty(given.size, np.bool_)
        backend.launch(
            find_seeds,
            given.size,
            markers=values,
            valid=None if valid is None else valid.reshape(-1),
            start_label=no_label + 1,
            is_seed=is_seed,
            labels=labels,
        )
        has_seed = any(are_seeds(each, start_label) for each in extremes)
        if valid is not None:  # The extremes count a masked pixel as zero.
            has_seed = arrays.count_nonzero(backend, is_seed) > 0
    if needs_seed and not has_seed and (mask is None or arrays.count_nonzero(backend, mask)):
        raise no_seed(start_label)
    return Markers(arrays.contiguous(backend, is_seed).reshape(-1), labels.reshape(-1))


def no_seed(start_label: int) -> ValueError:
    return ValueError(
        f"markers has no seed: no valid pixel is {start_label} or more, "
        f"or below {min(start_label - 1, 0)}"
    )


def are_seeds(markers: Any, start_label: int) -> Any:
    """Return where integer `markers` hold a seed. The label of masked pixels never does."""
    return (markers >= start_label) | (markers < min(start_label - 1, 0))


_is_seed = inline(are_seeds)


@_cuda.cpu_impl
def find_seeds(
    start: int,
    stop: int,
    markers: HostArray,
    valid: EmptyIfAbsent,
    start_label: int,
    is_seed: HostArray,
    labels: HostArray,
) -> None:
    for p in range(u64(start), u64(stop)):
        is_seed[p] = _is_seed(markers[p], start_label) and (len(valid) == 0 or valid[p])
        labels[p] = markers[p] if is_seed[p] else start_label - 1
