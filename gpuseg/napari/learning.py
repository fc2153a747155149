"""Fitting a merger to a Labels layer, and applying it to the whole source."""

from typing import Any

import numpy as np
from scipy import ndimage

import gpuseg
from gpuseg.backend import HostArray
from gpuseg.fitting.examples import boundaries_of
from gpuseg.fitting.truths import GAP
from gpuseg.napari.paintings import Painting
from gpuseg.napari.results import ORIGINAL, Result, gather
from gpuseg.napari.sources import Frame, Source

_UNLABELLED = -1
_MIN_LEFT = 0.3  # Of a region that was painted over. Less is a sliver, which nobody meant.


class Lesson:
    """`finished_area` is a Labels layer, True for everywhere, or None for the user's own pixels."""

    def __init__(
        self, source: Source, painted_layer: Any, finished_area: Any, backdrop_label: str
    ) -> None:
        source.require_pictures("a merger")
        if painted_layer is None:
            raise ValueError("choose the painted layer to learn from")
        if (text := backdrop_label.strip()) and not (text.isdecimal() and int(text)):
            raise ValueError("the backdrop label is a number from 1; for 0, choose a finished area")
        self._source, self._backdrop = source, int(text or 0)
        self._painting = Painting(painted_layer, source)
        original = painted_layer.metadata.get(ORIGINAL)
        self._original = None if original is None else Painting(painted_layer, source, original)
        is_layer = finished_area not in (None, True)
        self._area = Painting(finished_area, source) if is_layer else finished_area

    def learn(self) -> tuple[gpuseg.Merger, Result, str]:
        source, axis = self._source, self._source.channel_axis
        pairs = [(source.read(f), t) for f in source.frames() if (t := self.truth(f)).max() >= 0]
        images, truths = [image for image, _ in pairs], [truth for _, truth in pairs]
        if not any(boundaries_of(truth, GAP).any() for truth in truths):
            raise ValueError(
                f"{self._painting.name} shows no boundary to learn from: paint or correct objects "
                "that touch, paint the backdrop's label around them, or choose a finished area"
            )
        merger = gpuseg.Merger.fit(images, truths, channel_axis=axis)
        has_backdrop = any(0 in truth for truth in truths)
        method = gpuseg.objects if has_backdrop else gpuseg.density_peaks
        result = gather(source, lambda _, image: method(image, merger=merger, channel_axis=axis))
        scores = f"{merger.score:.2f}, against {merger.shipped_score:.2f} for the shipped merger"
        use = method.__name__ + ("" if has_backdrop else ", as no backdrop was marked")
        return merger, result, f"Applied with {use}. Held-out score {scores}."

    def truth(self, frame: Frame) -> HostArray:
        """A frame of a series that the user has not touched is never finished."""
        labels = self._painting.read(frame, _UNLABELLED)
        original = None if self._original is None else self._original.read(frame, _UNLABELLED)
        counts = labels > 0 if original is None else labels != original
        if self._area and (counts.any() or self._source.frame_count == 1):
            counts = self._area is True or self._area.read(frame) != 0
        elif original is not None:  # The corrected regions, whole, and those beside them.
            ids = np.maximum(original, 0)
            left = np.bincount(ids.ravel(), ~counts.ravel()) / np.bincount(ids.ravel()).clip(1)
            counts |= np.isin(labels, labels[counts & (labels > 0)])
            near = labels[ndimage.binary_dilation(counts) & (left[ids] > _MIN_LEFT)]
            counts |= np.isin(labels, near[near > 0])
        return np.where(counts, np.where(labels == self._backdrop, 0, labels), _UNLABELLED)
