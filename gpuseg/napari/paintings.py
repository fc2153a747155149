"""What the user painted or drew, on the pixels of a source, and what it means to a method."""

from typing import Any

import numpy as np
from scipy import ndimage
from skimage.draw import polygon2mask

from gpuseg.backend import HostArray
from gpuseg.io import units
from gpuseg.napari.sources import Frame, Role, Source, pixels_of, world_matrix

UNLABELLED = -1
SUBJECT = 1  # The label of a matte's foreground. Any other is background.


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


class Outlines:
    """The rectangles and polygons of a Shapes layer."""

    def __init__(self, layer: Any, source: Source) -> None:
        if not layer.data or not set(layer.shape_type) <= {"rectangle", "polygon"}:
            raise ValueError(f"{layer.name} must hold rectangles or polygons, and nothing else")
        self._polygons, self._source = [np.array(each) for each in layer.data], source
        self._matrix = _from_source(layer, source)

    def read(self, frame: Frame) -> HostArray:
        """Return where a picture lies within one of them."""
        first = [at if isinstance(at, int) else 0 for at in frame]
        origin, plane = self._matrix @ [*first, 1], self._matrix[:, self._source.space]
        is_within = np.zeros(self._source.frame_shape, bool)
        is_stepped = np.isin(self._source.roles, [Role.EACH, Role.ON_VIEW])
        for polygon in self._polygons:
            at = (polygon - origin) @ np.linalg.pinv(self._matrix[:, :-1]).T
            if np.linalg.matrix_rank(plane) == 2 and (abs(at[:, is_stepped]) < 0.5).all():
                is_within |= polygon2mask(is_within.shape, at[:, self._source.space])
        return is_within


def as_argument(name: str, labels: HostArray) -> HostArray:
    """Return painted labels as a method's parameter `name` takes them."""
    if name == "trimap":
        if SUBJECT not in labels or labels.max() == SUBJECT:
            raise ValueError(f"paint the subject with label {SUBJECT}, and the background with 2")
        return np.where(labels == 0, np.uint8(128), np.uint8(255) * (labels == SUBJECT))
    # As in the command, each connected seed is a region if all have one label.
    is_mask = name == "mask" or (name == "markers" and np.ptp(labels[labels != 0]) == 0)
    return labels != 0 if is_mask else labels


def as_truth(
    labels: HostArray, original: HostArray | None, finished: HostArray | None, backdrop: int
) -> HostArray:
    """Return a truth for `Merger.fit`. `original` is the result that `labels` corrects, if any.

    Within the `finished` area all counts, and 0 is backdrop. With no such area, only what was
    painted counts, or what was corrected and the regions beside it. Then only erased pixels and
    the label `backdrop` are backdrop.
    """
    if finished is None and original is not None:
        is_changed = labels != original
        edited = np.union1d(labels[is_changed], original[is_changed])
        is_edited = is_changed | np.isin(labels, edited[edited > 0])
        near = np.unique(labels[ndimage.binary_dilation(is_edited)])
        finished = is_changed | np.isin(labels, near[near > 0])
    elif finished is None:
        finished = labels > 0
    return np.where(finished, np.where(labels == backdrop, 0, labels), UNLABELLED)
