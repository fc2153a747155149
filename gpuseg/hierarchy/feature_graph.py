"""The few regions that the rounds leave, on the host, where they merge one pair at a time."""

from typing import NamedTuple

import numpy as np

from gpuseg.backend import Backend, CpuBackend, HostArray, f32, segment_ops
from gpuseg.hierarchy.columns import AREA, EDGE_COLUMNS, OUTLINE, TOKEN_OUTLINE, TOKENS
from gpuseg.hierarchy.kernels import learned_cost
from gpuseg.hierarchy.kernels.merge_cost import Criterion, Learned
from gpuseg.hierarchy.kernels.region_features import PairWeights, region_graph
from gpuseg.hierarchy.merge_tree import MergeTree, agglomerate
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.hierarchy.superpixels import Superpixels, numbered
from gpuseg.imaging.grid import Grid
from gpuseg.segments.components import component_roots
from gpuseg.segments.pairs import group_pairs

_PIECE = 16  # A sum is the work of a few threads, so it must be short.


class FeatureGraph(NamedTuple):
    """As `region_features.DeviceGraph`."""

    a: HostArray
    b: HostArray
    nodes: HostArray
    edges: HostArray

    @property
    def areas(self) -> HostArray:
        return self.nodes[:, AREA]

    @property
    def has_tokens(self) -> bool:
        return bool(self.edges.shape[1] > EDGE_COLUMNS)

    def part(self, first: int, stop: int) -> "FeatureGraph":
        """Return the nodes from `first` to `stop`, whose edges lie together and stay among them."""
        low, high = np.searchsorted(self.a >= first, True), np.searchsorted(self.a >= stop, True)
        ends = self.a[low:high] - first, self.b[low:high] - first
        return FeatureGraph(*ends, self.nodes[first:stop], self.edges[low:high])

    def contracted(self, groups: HostArray, count: int) -> "FeatureGraph":
        """Return the graph of the int32 `groups`, which are below `count`."""
        one, other = groups[self.a], groups[self.b]
        is_crossing = one != other
        index = np.full(len(one), -1, np.int32)
        with CpuBackend() as host:
            ends = (
                host.xp.asarray(end(one, other)[is_crossing]) for end in (np.minimum, np.maximum)
            )
            a, b, index[is_crossing] = host.all_to_host(
                *group_pairs(host, next(ends), next(ends), count)
            )
        graph = FeatureGraph(
            a, b, _sums(groups, count, self.nodes), _sums(index, len(a), self.edges)
        )
        return graph.with_outlines()

    def after(self, merges: MergeTree) -> "FeatureGraph":
        """Return the graph that `merges` leave. Its nodes keep their numbers."""
        return self.contracted(merges.roots(), merges.node_count) if len(merges.cost) else self

    def with_outlines(self) -> "FeatureGraph":
        """Sum each node's edges into its row, in place."""
        sums = np.add(*(_sums(end, len(self.nodes), self.edges) for end in (self.a, self.b)))
        self.nodes[:, OUTLINE : OUTLINE + EDGE_COLUMNS] = sums[:, :EDGE_COLUMNS]
        if self.has_tokens:
            self.nodes[:, TOKEN_OUTLINE:TOKENS] = sums[:, EDGE_COLUMNS:]
        return self

    def merge_tree(self, weights: HostArray, unit: float, threshold: float = np.inf) -> MergeTree:
        learned = Learned(weights, f32(unit), np.empty(learned_cost.TERMS, np.float32))
        return agglomerate(*self, Criterion(), threshold, learned)


def graph_of_regions(
    backend: Backend, regions: Superpixels, features: PixelFeatures, pair_weights: PairWeights
) -> FeatureGraph:
    """As `region_graph`, on the host, for regions of any size: each is summed in small pieces."""
    xp = backend.xp
    height, width = regions.ids.shape
    grid = Grid.face_connected((height, width))
    down, across = (xp.arange(side, dtype=np.int32) // _PIECE % 2 for side in (height, width))
    chequered = xp.where(regions.ids < 0, regions.ids, 2 * regions.ids + (down[:, None] ^ across))
    pieces = numbered(backend, component_roots(backend, chequered, grid).reshape(height, width))
    graph = region_graph(backend, pieces, features, pair_weights)
    order, ends = segment_ops.members(backend, pieces.ids, pieces.count)
    owners = segment_ops.gather(
        backend, segment_ops.gather(backend, ends - 1, order), regions.ids.reshape(-1)
    )
    *parts, groups = backend.all_to_host(*graph, owners)  # Waits for the device.
    return FeatureGraph(*parts).contracted(groups, regions.count)


def _sums(ids: HostArray, count: int, rows: HostArray) -> HostArray:
    with CpuBackend() as host:
        ids_there, rows_there = host.xp.asarray(ids), host.xp.asarray(rows)
        return host.to_host(segment_ops.segment_sum(host, ids_there, count, rows_there, np.float32))
