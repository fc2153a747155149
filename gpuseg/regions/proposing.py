"""Boxes that may hold objects, from the merge tree, as in selective search (Uijlings et al.)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Generic

import numpy as np

from gpuseg.backend import (
    ArrayT,
    Backend,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    jit,
    segment_ops,
    to_numpy,
    with_fallback,
)
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.api import WorkingSize, build_hierarchy
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.hierarchy.scale import Granularity
from gpuseg.hierarchy.superpixels import Relief
from gpuseg.imaging.inputs import ChannelAxis
from gpuseg.imaging.ranges import DataRange
from gpuseg.parameters.declaration import Bounds, validated
from gpuseg.regions.kernels.region_sums import moments_and_boxes

# Chosen on BSDS500's validation photographs. A region ranks by the cost of the merge that ends it,
# and lower by the logarithm of how far it falls short of this share of the picture.
_AMPLE_SHARE = 0.02
_MAX_COST = 10.0
_MAX_OVERLAP = 0.8  # A box is dropped if it has this intersection over union with a better one.
_WORKING_SIZE = 40_000
_FLAT_EDGE = 1e-3


@dataclass(frozen=True)
class Proposals(Generic[ArrayT]):
    """What `proposals` returns, the likeliest first.

    Attributes
    ----------
    boxes : int32 array, (n, 4)
        The least row and column, then one past the greatest, as in `measure`.
    scores : float64 array, (n,)
        What they are ranked by. They are not probabilities.
    """

    boxes: ArrayT
    scores: ArrayT
    _masks: Callable[[int | None], ArrayT] = field(repr=False)

    def to_dict(self) -> dict[str, HostArray]:
        """Flatten the table, as `Measurements.to_dict` does.

        Returns
        -------
        dict of ndarray
            The columns "top", "left", "bottom", "right" and "score".
        """
        sides = zip(
            ("top", "left", "bottom", "right"), to_numpy(self.boxes, "boxes").T, strict=True
        )
        return dict(sides, score=to_numpy(self.scores, "scores"))

    @validated
    def masks(self, n: Annotated[int | None, Bounds(0)] = None) -> ArrayT:
        """Compute the regions that the boxes enclose.

        Parameters
        ----------
        n : int
            Of so many of the first. By default, of all.

        Returns
        -------
        bool array, (n, H, W)
            True in each region.
        """
        return self._masks(n)


class _EdgeBasins(LearnedMethod):
    def relief(
        self, backend: Backend, features: PixelFeatures, contours: DeviceArray | None
    ) -> Relief:
        return Relief(features.fine_edges + features.chroma_edges, _FLAT_EDGE)


@validated
def proposals(
    image: ArrayT,
    n: Annotated[int, Bounds(1)] = 1000,
    *,
    features: InputArray | None = None,
    working_size: WorkingSize = _WORKING_SIZE,
    mask: InputArray | None = None,
    channel_axis: ChannelAxis = "auto",
    data_range: DataRange = None,
    device: Device = None,
) -> Proposals[ArrayT]:
    """Rank the regions of a picture's merge tree, and return their boxes.

    Parameters
    ----------
    image : array, (H, W), (H, W, C) or (C, H, W)
        Grey, colour or multi-band.
    n : int
        The most boxes to return. A photograph gives a few hundred.
    features : array, (h, w, D) or (D, h, w)
        A network's feature map, as in `gpuseg.density_peaks`.
    working_size : int
        The pixels of the copy in which regions are found. Raise it for smaller objects.
    mask, channel_axis, data_range, device : optional
        As in `gpuseg.felzenszwalb`.

    Returns
    -------
    Proposals
        With ``boxes``, ``scores`` and ``masks()``.
    """
    tree = build_hierarchy(
        Settings("proposals", Granularity(working_size=working_size), _EdgeBasins()),
        image=image,
        mask=mask,
        channel_axis=channel_axis,
        data_range=data_range,
        start_label=0,
        device=device,
        features=features,
    )
    multiscale, reopen = tree._multiscale, tree._reopen
    leaves, (cuts,) = multiscale.id_limit, multiscale.dendrograms.trees
    with reopen() as context:
        backend = context.backend
        ids: DeviceArray = multiscale.finest(backend)
        found = (
            moments_and_boxes(backend, ids, leaves)[1],
            segment_ops.bincount(backend, ids, leaves),
        )
        merges = cuts.merges
        parents, boxes, areas, costs = _nodes(
            merges.kept, merges.gone, merges.cost, *backend.all_to_host(*found)
        )
        shares = areas / max(areas[:leaves].sum(), 1)
        scores = costs + np.log(shares.clip(1e-300, _AMPLE_SHARE) / _AMPLE_SHARE)
        order = np.argsort(-scores, kind="stable")
        chosen = _distinct(boxes, order[areas[order] > 0], min(n, len(order)))

        @with_fallback
        def masks(ids: DeviceArray, count: int | None) -> ArrayT:
            with reopen() as later:
                xp = later.backend.xp
                members = _members(parents, chosen[:count], leaves).view(np.uint8)
                out = xp.empty((len(members), *ids.shape), np.uint8)
                for plane, row in zip(out, xp.asarray(members), strict=True):
                    segment_ops.gather(later.backend, ids, row, 0, plane)
                return later.from_backend(out.view(np.bool_))

        best_boxes, best_scores = (
            context.from_backend(backend.xp.asarray(each[chosen])) for each in (boxes, scores)
        )
        return Proposals(best_boxes, best_scores, partial(masks, ids))


@jit
def _nodes(
    kept: HostArray, gone: HostArray, merge_costs: HostArray, boxes: HostArray, areas: HostArray
) -> tuple[HostArray, HostArray, HostArray, HostArray]:
    """Return the parent, box, area and last cost of the leaves, and then of each merge's region."""
    leaves, count = len(areas), len(areas) + len(kept)
    parents, latest = np.arange(count), np.arange(leaves)
    all_boxes, all_areas = np.empty((count, 4), np.int32), np.empty(count, np.int64)
    all_boxes[:leaves], all_areas[:leaves] = boxes, areas
    costs = np.full(count, _MAX_COST)
    for step in range(len(kept)):
        a, b, node = latest[kept[step]], latest[gone[step]], leaves + step
        parents[a] = parents[b] = latest[kept[step]] = node
        costs[a] = costs[b] = min(merge_costs[step], _MAX_COST)
        all_areas[node] = all_areas[a] + all_areas[b]
        for side in range(2):
            all_boxes[node, side] = min(all_boxes[a, side], all_boxes[b, side])
            all_boxes[node, 2 + side] = max(all_boxes[a, 2 + side], all_boxes[b, 2 + side])
    return parents, all_boxes, all_areas, costs


@jit
def _distinct(boxes: HostArray, order: HostArray, most: int) -> HostArray:
    """Return the first of `order` whose boxes are unlike those before."""
    chosen, count = np.empty(most, np.int64), 0
    for node in order:
        top, left, bottom, right = boxes[node]
        is_new = count < most
        for other in chosen[: count * is_new]:
            y0, x0, y1, x1 = boxes[other]
            shared = max(min(bottom, y1) - max(top, y0), 0) * max(min(right, x1) - max(left, x0), 0)
            both = (bottom - top) * (right - left) + (y1 - y0) * (x1 - x0)
            is_new &= shared <= _MAX_OVERLAP * (both - shared)
        if is_new:
            chosen[count] = node
            count += 1
    return chosen[:count]


def _members(parents: HostArray, nodes: HostArray, leaves: int) -> HostArray:
    """Return which leaves each of `nodes` holds."""
    holds = np.equal.outer(np.arange(len(parents)), nodes)
    for node in reversed(range(len(parents))):
        holds[node] |= holds[parents[node]]
    return np.ascontiguousarray(holds[:leaves].T)
