"""Fitting a merger to a Labels layer, and applying it to the whole source."""

from typing import Any, NamedTuple

import numpy as np

import gpuseg
from gpuseg.backend import HostArray
from gpuseg.fitting.examples import boundaries_of
from gpuseg.fitting.truths import GAP
from gpuseg.napari.paintings import UNLABELLED, Outlines, Painting, as_truth
from gpuseg.napari.results import ORIGINAL, Result, gather
from gpuseg.napari.sources import Frame, Source


class Learned(NamedTuple):
    merger: gpuseg.Merger
    result: Result
    summary: str


class Lesson:
    """`finished` is a Shapes layer, True for the whole picture, or None."""

    def __init__(self, source: Source, labels: Any, finished: Any, backdrop: int) -> None:
        source.require_pictures("a merger")
        if labels is None:
            raise ValueError("choose the labels to learn from")
        self._source, self._backdrop = source, backdrop
        self._painting = Painting(labels, source)
        original = labels.metadata.get(ORIGINAL)
        is_result = original is not None and original.shape == labels.data.shape
        self._original = Painting(labels, source, original) if is_result else None
        self._is_finished = finished is not None
        self._outlines = None if finished in (None, True) else Outlines(finished, source)

    def learn(self) -> Learned:
        source = self._source
        truths = [(frame, self._truth(frame)) for frame in source.frames()]
        known = [(frame, truth) for frame, truth in truths if truth is not None]
        if not any(boundaries_of(truth, GAP).any() for _, truth in known):
            raise ValueError(
                f"{self._painting.name} shows no boundary to learn from: paint or correct objects "
                "that touch, paint the backdrop's label around them, or choose a finished area"
            )
        merger = gpuseg.Merger.fit(
            [source.read(frame) for frame, _ in known],
            [truth for _, truth in known],
            channel_axis=source.channel_axis,
        )
        has_backdrop = any(0 in truth for _, truth in known)
        method = gpuseg.objects if has_backdrop else gpuseg.density_peaks

        def solve(frame: Frame, image: Any) -> Any:
            return method(image, merger=merger, channel_axis=source.channel_axis)

        count = sum(len(np.unique(truth[truth > 0])) for _, truth in known)
        summary = (
            f"Learned from {count:,} labels{'' if has_backdrop else ' and no backdrop'}, for "
            f"{method.__name__}: held-out score {merger.score:.2f}, against "
            f"{merger.shipped_score:.2f} for the shipped merger."
        )
        return Learned(merger, gather(source, solve, False), summary)

    def _truth(self, frame: Frame) -> HostArray | None:
        """A frame of a series that the user has not touched is never finished."""
        labels = self._painting.read(frame, UNLABELLED)
        original = self._original and self._original.read(frame, UNLABELLED)
        is_touched = (labels > 0 if original is None else labels != original).any()
        if not is_touched and self._source.frame_count > 1:
            return None
        finished = np.ones(labels.shape, bool) if self._is_finished else None
        if self._outlines is not None:
            finished = self._outlines.read(frame)
        truth = as_truth(labels, original, finished, self._backdrop)
        return truth if truth.max() > UNLABELLED else None
