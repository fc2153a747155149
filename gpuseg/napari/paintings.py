"""What the user painted, on the pixels of a source, and what it means to a method."""

from typing import Any

import numpy as np

from gpuseg.backend import HostArray
from gpuseg.io import units
from gpuseg.napari.sources import Frame, Role, Source, pixels_of, world_matrix


def _from_source(layer: Any, source: Source) -> HostArray:
    """Return the affine map from a source's indices to a layer's, with a row for each of those."""
    extra = len(source.point) - len(source.shape)
    lacking = np.zeros((extra, len(source.shape) + 1))
    lacking[:, -1] = source.point[:extra]
    to_world = np.vstack([lacking, source.to_world])[-layer.ndim - 1 :]
    for back, (ours, theirs) in enumerate(zip(source.units[::-1], layer.units[::-1], strict=False)):
        to_world[-2 - back] *= units.ratio(ours, units.named(theirs))
    return np.linalg.solve(world_matrix(layer), to_world)[:-1]


class Painting:
    """A Labels layer as it is seen over a source, whose scale, extent and axes may differ."""

    def __init__(self, layer: Any, source: Source, labels: HostArray | None = None) -> None:
        self.name, self._source = layer.name, source
        self._labels = pixels_of(layer) if labels is None else labels
        matrix = _from_source(layer, source)
        self._extra = layer.ndim - len(source.shape)
        is_diagonal = np.eye(layer.ndim, len(source.shape), -self._extra, dtype=bool)
        self._steps, self._origin = (matrix[:, :-1] * is_diagonal).sum(axis=1), matrix[:, -1]
        if not np.allclose(matrix[:, :-1][~is_diagonal], 0, atol=1e-6):
            raise ValueError(f"{self.name} is rotated against {source.name}; paint on a new layer")

    def read(self, frame: Frame, outside: int = 0) -> HostArray:
        """Return the nearest labels, whichever channel they were painted on."""
        labels, is_inside, flat = self._labels, np.ones((), bool), []
        for own, side in enumerate(self._labels.shape):
            axis = own - self._extra
            positions = self._positions(frame, axis) if axis >= 0 else np.zeros(1)
            at = np.floor(self._origin[own] + self._steps[own] * positions + 0.5).astype(int)
            if axis not in self._source.space:
                at = np.unique(at)
                flat.append(own)
            labels = labels[(slice(None),) * own + (at.clip(0, side - 1),)]
            is_inside = is_inside[..., None] & (at >= 0) & (at < side)
        seen = np.where(is_inside, np.asarray(labels, np.int32), outside)
        return np.broadcast_to(seen.max(tuple(flat)) if flat else seen, self._source.frame_shape)

    def _positions(self, frame: Frame, axis: int) -> HostArray:
        count = self._source.sides[axis]
        if self._source.roles[axis] == Role.CHANNELS:
            return (np.arange(count) + 0.5) / count - 0.5
        return np.atleast_1d(np.arange(count)[frame[axis]])


def as_argument(name: str, labels: HostArray) -> HostArray:
    """Return painted labels as a method's parameter `name` takes them."""
    if name == "trimap":
        if 1 not in labels or labels.max() == 1:
            raise ValueError("paint the subject with label 1, and the background with 2")
        return np.where(labels == 0, np.uint8(128), np.uint8(255) * (labels == 1))
    # As in the command, each connected seed is a region if all have one label.
    is_mask = name == "mask" or (name == "markers" and np.ptp(labels[labels != 0]) == 0)
    return labels != 0 if is_mask else labels
