"""What the merge cost learns from: the pairs of regions that merging meets, and their truth."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array

from gpuseg.backend import CpuBackend, HostArray, f32, i64, jit
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.kernels import guide_cost, learned_cost, rounds
from gpuseg.hierarchy.kernels.learned_cost import TERMS
from gpuseg.hierarchy.kernels.region_features import DeviceGraph, region_graph
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.hierarchy.scale import Limits, Scale
from gpuseg.hierarchy.tokens import Tokens

SPECTRAL_TERMS = [
    *(
        block * columns.EDGE_COLUMNS + c
        for block in range(3)
        for c in (columns.AFFINITY, columns.SPECTRAL_STEP)
    ),
    learned_cost.NCUT,
    learned_cost.SPECTRAL_DISTANCE,
]
"""Those that only Normalized Cuts gives."""

_ROUNDS_BETWEEN_LEVELS = 2, 3, 4, 5
_TREE_LEVELS = 9
_FEWEST = 0.4  # The regions of the last level, over those of the default cut.
_RIBBON_DISCOUNT = 0.6


class Examples(NamedTuple):
    """A row for each pair of regions."""

    terms: HostArray
    target: HostArray  # The chance that their boundary is a true one.
    weight: HostArray
    is_late: HostArray  # Whether the early rounds are over.
    in_second_half: HostArray

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        empty = np.zeros((0, TERMS), np.float32), *np.zeros((2, 0), np.float32)
        return cls(
            *map(np.concatenate, zip((*empty, *np.zeros((2, 0), bool)), *parts, strict=True))
        )

    def where(self, is_kept: HostArray) -> Self:
        return type(self)(*(each[is_kept] for each in self))

    def weighted(self, weight: float, stake: float) -> Self:
        """Make a missed boundary as bad as `stake` false ones, which multiplies the fitted odds."""
        apart = self.target * stake
        both = apart + 1 - self.target
        return self._replace(target=apart / both, weight=self.weight * weight * both)


class LabelledGraph(NamedTuple):
    """A picture's superpixels, and what its truths say of each."""

    graph: FeatureGraph
    scale: Scale
    overlaps: list[csr_array]  # For each truth: the pixels of each superpixel in each true region.
    near: HostArray  # How many of its pixels lie beside a true boundary,
    second_half: HostArray  # and in the second half, for cross-validation.

    @classmethod
    def from_features(
        cls,
        features: PixelFeatures,
        method: LearnedMethod,
        scale: Scale,
        truths: Sequence[HostArray],
        slack: int,
        links: LearnedMethod,
        second_half: HostArray | None = None,
    ) -> Self:
        """`truths` are negative where unlabelled, and their boundaries uncertain by `slack`.

        `method` gives the superpixels, and `links` any affinities between them.
        """
        host = features.backend
        found = method.superpixels(host, features, None, scale)
        graph = region_graph(host, found, features, links.pair_weights(host, features, None))
        ids = host.to_host(found.ids)

        def totals(values: HostArray) -> HostArray:
            return np.bincount(ids.ravel() + 1, values.ravel(), found.count + 1)[1:]

        overlaps, near = [], np.zeros(found.count)
        for truth in truths:
            known = (ids >= 0) & (truth >= 0)
            entries = np.ones(known.sum()), (ids[known], truth[known])
            overlaps.append(csr_array(entries, (found.count, max(truth.max(), 0) + 1)))
            near += totals(boundaries_of(truth, slack)) / len(truths)
        halves = 0 * near if second_half is None else totals(second_half)
        return cls(FeatureGraph(*host.all_to_host(*graph)), scale, overlaps, near, halves)

    def with_tokens(
        self, method: LearnedMethod, tokens: Tokens, places: HostArray | None = None
    ) -> tuple[Self, HostArray]:
        """Return what the rounds leave for a guide, and the weights of the plain cost.

        `places` has each pixel's row and column in a larger picture, which the `tokens` cover.
        """
        scale = self.scale._replace(is_guided=True)
        leaves, groups = after_rounds(self.graph, scale.weights, scale.early_rounds)
        nodes, at = leaves.nodes.copy(), [columns.Y, columns.X]
        if places is not None:
            rows, across = (nodes[:, at].T / leaves.areas).round().astype(int)
            nodes[:, at] = places[rows, across] * leaves.areas[:, None]
        with CpuBackend() as host:
            sums = host.to_host(tokens.sums(host, host.xp.asarray(nodes), [0]))
            staged, weights = method.last_stage(host, _on(host, leaves), scale)
            leaves = FeatureGraph(*host.all_to_host(*staged))
        left, numbers = after_rounds(leaves, weights, scale.late_rounds)
        graph = tokens.attached(0, left, membership(numbers) @ sums, scale.unit)
        members = membership(numbers[groups])
        overlaps = [members @ each for each in self.overlaps]
        found = graph, scale, overlaps, members @ self.near, members @ self.second_half
        return type(self)(*found), weights

    def examples(
        self,
        method: LearnedMethod,
        weights: tuple[HostArray, HostArray],
        pairs: int,
        min_area: float,
        rng: np.random.Generator,
    ) -> Examples:
        """Draw `pairs` from each level of merging by the early and the late `weights`.

        A region of `min_area` is half as worth keeping as a large one.
        """
        parts = []
        for level, (graph, groups) in enumerate(self._levels(method, *weights)):
            members = membership(groups)
            shares = [members @ each for each in self.overlaps]
            is_known = 2 * shares[0].sum(axis=1) > graph.areas
            smaller = np.where(graph.areas[graph.a] < graph.areas[graph.b], graph.a, graph.b)
            importance = np.minimum(graph.areas[smaller] ** 0.5, 2 * graph.edges[:, columns.LENGTH])
            importance = importance.astype(float) * is_known[graph.a] * is_known[graph.b]
            if not importance.any():
                continue
            drawn = rng.choice(len(importance), pairs, p=importance / importance.sum())
            chosen, times = np.unique(drawn, return_counts=True)
            together = np.mean([_cosines(each, graph, chosen) for each in shares], axis=0)
            # Specks, and ribbons along a true boundary, may join either side.
            smaller = smaller[chosen]
            area = graph.areas[smaller]
            ribbon = (members @ self.near)[smaller] / area
            target = (1 - together) * area / (area + min_area) * (1 - _RIBBON_DISCOUNT * ribbon**4)
            found = Examples(
                terms_of(graph, chosen, self.scale.unit, weights[1]),
                target.clip(0, 1).astype(np.float32),
                (times / pairs).astype(np.float32),
                np.full(len(chosen), level >= len(_ROUNDS_BETWEEN_LEVELS)),
                2 * (members @ self.second_half)[smaller] > area,
            )
            parts.append(found)
        return Examples.joined(parts)

    def _levels(
        self, method: LearnedMethod, early: HostArray, late: HostArray
    ) -> Iterator[tuple[FeatureGraph, HostArray]]:
        """Yield the graphs met while merging, and each superpixel's node in them."""
        graph, groups = self.graph, np.arange(len(self.near))
        if not graph.has_tokens:  # Or it is what the rounds have left.
            for count in _ROUNDS_BETWEEN_LEVELS:
                yield graph, groups
                graph, numbers = after_rounds(
                    graph, early, self.scale.early_rounds._replace(rounds=count)
                )
                groups = numbers[groups]
            with CpuBackend() as host:
                staged = method.last_stage(host, _on(host, graph), self.scale)[0]
                graph = FeatureGraph(*host.all_to_host(*staged))
        tree = graph.merge_tree(late, self.scale.unit)
        fewest = max(_FEWEST * (tree.node_count - tree.steps_for(threshold=0)), 2)
        for wanted in np.geomspace(tree.node_count, fewest, _TREE_LEVELS):
            _, roots = np.unique(tree.roots(tree.steps_for(round(wanted))), return_inverse=True)
            yield graph.contracted(roots.astype(np.int32), roots.max() + 1), roots[groups]


def after_rounds(
    graph: FeatureGraph, weights: HostArray, limits: Limits
) -> tuple[FeatureGraph, HostArray]:
    """Return the graph that the rounds leave, and each old node's number in it."""
    with CpuBackend() as host:
        left, history = rounds.merge(host, _on(host, graph), weights, limits)
        *parts, numbers = host.all_to_host(*left, history.numbers)
    return FeatureGraph(*parts), numbers


def boundaries_of(truth: HostArray, reach: int) -> HostArray:
    """Return where two different labels lie within `reach` of a pixel."""
    side = 2 * reach + 1
    least = ndimage.minimum_filter(np.where(truth < 0, np.iinfo(truth.dtype).max, truth), side)
    return np.asarray(ndimage.maximum_filter(truth, side) > least)


def membership(groups: HostArray) -> csr_array:
    """Return the matrix that adds the rows of each group."""
    return csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def terms_of(
    graph: FeatureGraph, chosen: HostArray, unit: float, weights: HostArray | None = None
) -> HostArray:
    """Return the network's inputs for each of the `chosen` edges.

    With tokens they are the guide's, which need the `weights` of the plain cost.
    """
    rows = np.empty((len(chosen), TERMS), np.float32)
    _fill_rows(*graph, chosen, f32(unit), weights if graph.has_tokens else None, rows)
    return rows


@jit
def _fill_rows(
    a: HostArray,
    b: HostArray,
    nodes: HostArray,
    edges: HostArray,
    chosen: HostArray,
    unit: float,
    weights: HostArray | None,
    rows: HostArray,
) -> None:
    for row, edge in enumerate(chosen):
        one, other = i64(a[edge]), i64(b[edge])
        if weights is None:
            learned_cost.fill_terms(nodes, one, other, edges, edge, unit, rows[row])
        else:
            guide_cost.fill_terms(weights, nodes, one, other, edges, edge, unit, rows[row])


def _cosines(shares: csr_array, graph: FeatureGraph, chosen: HostArray) -> HostArray:
    a, b, squares = graph.a[chosen], graph.b[chosen], (shares * shares).sum(axis=1)
    return np.asarray((shares[a] * shares[b]).sum(axis=1) / np.sqrt(squares[a] * squares[b]))


def _on(host: CpuBackend, graph: FeatureGraph) -> DeviceGraph:
    """Return a copy, which the rounds may overwrite."""
    return DeviceGraph(*(host.xp.asarray(each.copy()) for each in graph))
