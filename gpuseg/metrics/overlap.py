"""How two partitions overlap: their contingency table, as a list of its non-zero entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpuseg.backend import (
    Backend,
    CudaFile,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    device_context,
    flatnonzero,
    segment_ops,
    with_fallback,
)
from gpuseg.imaging.inputs import shape_of
from gpuseg.imaging.inputs.label_images import validate_labels
from gpuseg.segments.pairs import group_pairs

_cuda = CudaFile(__file__)

Truths: TypeAlias = InputArray | Sequence[InputArray]


@dataclass(frozen=True)
class Overlap:
    """Entry i says that ``segment[i]`` and ``truth[i]`` share ``size[i]`` pixels."""

    segment: HostArray
    truth: HostArray
    size: HostArray  # int64, as the areas are.

    @property
    def total(self) -> int:
        return int(self.size.sum())

    @property
    def segment_areas(self) -> HostArray:
        return np.bincount(self.segment, self.size).astype(np.int64)

    @property
    def truth_areas(self) -> HostArray:
        return np.bincount(self.truth, self.size).astype(np.int64)

    @property
    def iou(self) -> HostArray:
        """Each entry's intersection over union."""
        both = self.segment_areas[self.segment] + self.truth_areas[self.truth]
        return np.asarray(self.size / (both - self.size))

    def labelled(self) -> "Overlap":
        """Return the entries in which neither side is 0."""
        valid = (self.segment > 0) & (self.truth > 0)
        if not valid.any():
            raise ValueError(
                "there is nothing to score: every pixel is masked or has a negative label"
            )
        return Overlap(self.segment[valid], self.truth[valid], self.size[valid])


@with_fallback
def overlaps(
    labels: InputArray, truths: Truths, mask: InputArray | None, device: Device
) -> list[Overlap]:
    """Return the overlap of `labels` with each ground truth."""
    with device_context(labels, device) as context:
        ours, our_labels = validate_labels(context, labels, 0, mask)
        found = []
        for truth in each_truth(truths, ours.shape):
            theirs, their_labels = validate_labels(context, truth, 0, name="truths")
            count = max(our_labels.size, their_labels.size)
            found.append(contingency(context.backend, ours, theirs, count).labelled())
        return found


def each_truth(truths: Any, shape: tuple[int, ...]) -> Iterator[InputArray]:
    if isinstance(truths, (list, tuple)):
        several = not truths or len(shape_of(truths[0])) >= len(shape)
    else:
        several = shape_of(truths)[1:] == shape
    if several and len(truths) == 0:
        raise ValueError("truths is empty; pass at least one ground truth")
    for truth in truths if several else [truths]:
        if shape_of(truth) != shape:
            raise ValueError(
                f"labels has shape {shape} and a ground truth {shape_of(truth)}; they must match"
            )
        yield truth


def contingency(backend: Backend, a: DeviceArray, b: DeviceArray, count: int) -> Overlap:
    """Count by runs of pixels, of which a segmentation has few. Ids rise by 1, so -1 becomes 0."""
    xp = backend.xp
    a = a.reshape(-1)
    b = b.reshape(-1)
    is_end = xp.empty(a.size, bool)
    is_end[-1] = True
    backend.launch(mark_run_ends, a.size - 1, a=a, b=b, is_end=is_end)
    ends = flatnonzero(backend, is_end)
    lengths = ends + 1.0
    lengths[1:] -= ends[:-1] + 1
    a, b = (segment_ops.gather(backend, ends, ids) + 1 for ids in (a, b))
    pairs = group_pairs(backend, a, b, count + 1)
    size = segment_ops.segment_sum(backend, pairs.place, pairs.a.size, lengths).astype(np.int64)
    return Overlap(*backend.all_to_host(pairs.a, pairs.b, size))


@_cuda.cpu_impl
def mark_run_ends(start: int, stop: int, a: HostArray, b: HostArray, is_end: HostArray) -> None:
    a = a[start:]
    b = b[start:]
    is_end = is_end[start:]
    for i in range(stop - start):
        is_end[i] = (a[i] != a[i + 1]) | (b[i] != b[i + 1])
