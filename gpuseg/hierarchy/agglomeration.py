"""What a method gives to the steps of `pipeline` that merge by the learned cost."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuseg.backend import Backend, CpuBackend, DeviceArray, HostArray, segment_ops
from gpuseg.hierarchy import ribbons
from gpuseg.hierarchy.columns import COLOR_STEP
from gpuseg.hierarchy.dendrograms import Dendrogram
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.kernels import learned_cost, rounds
from gpuseg.hierarchy.kernels.region_features import DeviceGraph, PairWeights
from gpuseg.hierarchy.merge_tree import MergeTree
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.hierarchy.scale import Scale
from gpuseg.hierarchy.superpixels import Relief, Superpixels, basins
from gpuseg.hierarchy.tokens import Tokens

# Where a count leaves a region fewer pixels than this, a grid cuts the basins finer.
MIN_AREA = 100
BASINS_PER_REGION = 2


class LearnedMethod(ABC):
    """A method that gives superpixels, and perhaps more evidence, to the learned cost."""

    @property
    def follows_color(self) -> bool:
        """Whether the picture's own values decide where its boundaries are."""
        return True

    @property
    def takes_stacks(self) -> bool:
        """Whether it takes several pictures at once, if they have no masks."""
        return True

    @property
    def size_weight(self) -> float:
        """What twice the area adds to the cost, past the default cut."""
        return 1

    @abstractmethod
    def relief(
        self, backend: Backend, features: PixelFeatures, contours: DeviceArray | None
    ) -> Relief: ...

    def pair_weights(
        self, backend: Backend, features: PixelFeatures, contours: DeviceArray | None
    ) -> PairWeights:
        return PairWeights()

    def round_weights(self, scale: Scale) -> HostArray:
        return scale.weights

    def last_stage(
        self, backend: Backend, graph: DeviceGraph, scale: Scale
    ) -> tuple[DeviceGraph, HostArray]:
        """Return the graph and the weights for the merges after the early rounds."""
        return graph, self.round_weights(scale)

    def superpixels(
        self,
        backend: Backend,
        features: PixelFeatures,
        contours: DeviceArray | None,
        scale: Scale,
        origin: tuple[int, int] = (0, 0),
        ensures_count: bool = False,
    ) -> Superpixels:
        """`origin` is where the pictures start in a larger one."""
        area = scale.valid_area // max(scale.at_least, 1)  # Of a region.
        max_area = max(area // BASINS_PER_REGION, 1) if ensures_count or area < MIN_AREA else None
        has_walls = scale.has_walls and self.follows_color
        relief = self.relief(backend, features, contours)
        return basins(backend, features, relief, origin, max_area, has_walls)

    def dendrograms(
        self,
        backend: Backend,
        graph: DeviceGraph,
        scale: Scale,
        starts: Sequence[int] = (0,),
        tokens: Tokens | None = None,
    ) -> list[Dendrogram]:
        """Merge to the default cut, overwriting `graph`. Each picture's nodes follow its start."""
        graph, weights = self.last_stage(backend, graph, scale)
        sums = [] if tokens is None else [tokens.sums(backend, graph.nodes, starts)]
        graph, history = rounds.merge(backend, graph, weights, scale.late_rounds)
        sums = [
            segment_ops.segment_sum(backend, history.numbers, len(graph.nodes), each, np.float32)
            for each in sums
        ]
        found = backend.all_to_host(*graph, *history, *sums)  # Waits for the device.
        left, (numbers, owner, changed_in, best) = FeatureGraph(*found[:4]), found[4:8]
        if tokens is not None:
            weights = np.concatenate([weights, scale.guide])

        def finish(picture: int) -> Dendrogram:
            leaves = slice(*[*starts, None][picture : picture + 2])
            own = numbers[leaves]
            first, stop = own.min(), own.max() + 1
            merged = _Rounds(
                own - first, owner[leaves] - leaves.start, changed_in[leaves], best[leaves]
            )
            part = left.part(first, stop)
            if tokens is not None:
                part = tokens.attached(picture, part, found[-1][first:stop], scale.unit)
            return self._finished(merged, part, weights, scale)

        with CpuBackend() as host:
            return host.map(finish, range(len(starts)))

    def dendrogram(
        self, graph: FeatureGraph, scale: Scale, tokens: Tokens | None = None
    ) -> Dendrogram:
        """As `dendrograms`, for one picture whose graph and tokens are on the host."""
        with CpuBackend() as host:
            there = DeviceGraph(*map(host.xp.asarray, graph))
            return self.dendrograms(host, there, scale, tokens=tokens)[0]

    def _finished(
        self, merged: "_Rounds", graph: FeatureGraph, weights: HostArray, scale: Scale
    ) -> Dendrogram:
        """Make the merges that the rounds have left, one pair at a time."""
        is_flat = self.follows_color and not graph.edges[:, COLOR_STEP].any()
        tree = graph.merge_tree(weights, scale.unit, np.inf if is_flat else scale.threshold)
        # Only the shipped cost for scenes needs this rule. It would undo what the others know.
        has_ribbons = self.follows_color and scale.follows_frame
        left = graph.after(tree)
        while has_ribbons and len((more := ribbons.merges(left)).cost):
            tree, left = tree.followed_by(more), left.after(more)
        return LearnedDendrogram(merged, tree, left, weights, self.size_weight, scale)


class _Rounds(NamedTuple):
    """One picture's `rounds.History`, on the host."""

    numbers: HostArray
    owner: HostArray
    changed_in: HostArray
    best: HostArray

    def followed_by(self, rest: MergeTree) -> MergeTree:
        """Return their merges, and then those of the nodes that they have left."""
        is_left = self.owner == np.arange(len(self.owner))
        left, gone = (np.flatnonzero(each).astype(np.int32) for each in (is_left, ~is_left))
        gone = gone[np.lexsort((self.best[gone], self.changed_in[gone]))]
        tree = MergeTree(len(is_left), self.owner[gone], gone, rounds.costs_of(self.best[gone]))
        return tree.by_height().followed_by(
            MergeTree(0, left[rest.kept], left[rest.gone], rest.cost)
        )


@dataclass
class LearnedDendrogram(Dendrogram):
    """The default cut needs neither the order of its merges nor those above it, so they wait."""

    in_rounds: _Rounds
    to_default: MergeTree
    left: FeatureGraph
    weights: HostArray
    size_weight: float
    scale: Scale

    @property
    def leaf_count(self) -> int:
        return len(self.in_rounds.numbers)

    @cached_property
    def _above_default(self) -> MergeTree:
        # Past the true boundaries, small regions go first: a few regions should be the main ones.
        weights = self.weights.copy()
        weights[learned_cost.SKIPS + learned_cost.SMALLER + learned_cost.SIZE] += self.size_weight
        return self.left.merge_tree(weights, self.scale.unit)

    @cached_property
    def merges(self) -> MergeTree:
        rest = self.to_default.followed_by(self._above_default).completed(self.left.areas)
        return self.in_rounds.followed_by(rest)

    @property
    def default_count(self) -> int:
        count = self.to_default.node_count - len(self.to_default.cost)
        wanted = round(count * self.scale.count_factor)
        if wanted >= count:
            return min(wanted, self.leaf_count) if count > 1 else 1
        return max(wanted, count - len(self._above_default.cost))

    def roots(self, count: int | None) -> HostArray:
        if count is None and self.scale.count_factor == 1:
            return self.to_default.roots()[self.in_rounds.numbers]
        return super().roots(count)
