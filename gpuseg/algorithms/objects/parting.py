"""From the maps of insides and cores to objects."""

import numpy as np

from gpuseg.backend import Backend, DeviceArray, HostArray, jit, segment_ops
from gpuseg.imaging.grid import Grid
from gpuseg.regions.kernels.steepest_ascent import find_basins
from gpuseg.segments.adjacency import adjacency_edges
from gpuseg.segments.components import find_root

P = dict(valley=0.8, peak=0.4, area=4, inside=0.5)


def part(backend: Backend, inside: DeviceArray, cores: DeviceArray) -> tuple[DeviceArray, int]:
    """Return each pixel's object or -1, and a bound on those ids."""
    ids = (inside > P["inside"]).astype(np.int32)
    ids -= 1
    cores = cores.reshape(-1)
    basins, peaks = find_basins(backend, ids, cores)
    edges = adjacency_edges(backend, basins, peaks.size, Grid.from_shape(ids.shape, None))
    on_necks = backend.xp.minimum(cores[edges.here], cores[edges.there])
    areas = segment_ops.bincount(backend, basins, peaks.size)
    a, b, boundary, necks, heights, areas = backend.all_to_host(
        edges.a, edges.b, edges.boundary, on_necks, cores[peaks], areas
    )
    widest = np.zeros(len(a), np.float32)
    np.maximum.at(widest, boundary, necks)
    order = np.argsort(-widest, kind="stable")
    roots = _merge(a[order], b[order], widest[order], heights, P["valley"], P["peak"])
    roots[(heights[roots] < P["peak"]) | (np.bincount(roots, areas)[roots] < P["area"])] = -1
    return segment_ops.gather(backend, basins, backend.xp.asarray(roots, np.int32)), max(peaks.size, 1)


@jit
def _merge(a: HostArray, b: HostArray, necks: HostArray, heights: HostArray, valley, least) -> HostArray:
    parent = np.arange(len(heights))
    for i in range(len(a)):
        higher, lower = find_root(parent, a[i]), find_root(parent, b[i])
        if heights[higher] < heights[lower]:
            higher, lower = lower, higher
        if necks[i] > valley * heights[lower] or heights[lower] < least:
            parent[lower] = higher
    for basin in range(len(parent)):
        parent[basin] = find_root(parent, basin)
    return parent
