"""The watershed's steps 2 to 4 in chunks, each with the result that the whole image gives.

Levels come from a spill graph, as in Barnes's parallel Priority-Flood. Neighbouring tiles share a
layer of pixels, the ports. A tile drains each pixel to a port, and keeps a minimum spanning forest
of those basins. One task floods all the forests. A pixel is then reached either from within its
tile or through its port.

Distances across plateaus are passed from tile to tile until none falls. Last, each tile follows its
pixels' parents to a marker or an exit, and the exits are followed to their markers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuseg.algorithms.watershed import algorithm
from gpuseg.algorithms.watershed.kernels import cpu_levels, edges
from gpuseg.algorithms.watershed.kernels.edges import UNSET, Plateaus, WeightedGrid
from gpuseg.backend import Backend, DeviceArray, HostArray, jit
from gpuseg.chunked.spill import SpilledArray, spill_narrowed
from gpuseg.chunked.stitching import look_up
from gpuseg.chunked.tasks import compute, persist, task
from gpuseg.chunked.tiled_image import TiledImage, core_on_host
from gpuseg.chunked.tiles import Delayed, TiledArray
from gpuseg.imaging.boxes import Box, Tile, box_shape, relative_to
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import Image
from gpuseg.segments.basins import root_values
from gpuseg.segments.components import find_root

_PLATEAU_HALO = {2: 32, 3: 4}  # By the number of axes. A wider one saves passes.
_EXIT = 1 << 32  # Added to the position of an exit, it is above every label.


class Terrain(NamedTuple):
    """An image as a graph, which any task can make a part of."""

    tiled: TiledImage
    weigh: Callable[..., WeightedGrid]  # Given the backend, an image, a box in it and `beside`.
    halo: Sequence[int]  # What `weigh` needs around the box.
    beside: Sequence[TiledArray]

    def map(self, function: Callable[..., Any], *more: TiledArray) -> list[Delayed]:
        tiles = self.tiled.tiling.tiles([reach + 1 for reach in self.halo])
        return self.tiled.map(function, self.weigh, tiles=tiles, beside=[*more, *self.beside])


class _Forest(NamedTuple):
    """A tile's spill graph. Node 0 is the source of the flood, and its ports follow."""

    ports: HostArray  # Their flat positions in the image.
    a: HostArray
    b: HostArray
    weights: HostArray


def flood(terrain: Terrain) -> TiledArray:
    """Return each pixel's level."""
    drained, forests = persist(terrain.map(_drain), 2)
    at_ports = persist([task("flood", _flood_forests, [], *forests)], len(forests))
    pairs = zip(drained, at_ports, strict=True)
    (levels,) = persist([task("levels", _levels, [], own, ports) for own, (ports,) in pairs], 1)
    return TiledArray(terrain.tiled.tiling, levels)


def _drain(
    backend: Backend, tile: Tile, image: Image, weigh: Callable[..., WeightedGrid], *beside: Any
) -> tuple[list[SpilledArray], _Forest]:
    """Return each pixel's level from within, its level above its port and that port's node."""
    pairs = zip(tile.core, tile.whole, strict=True)
    box = tuple(slice(side.start, min(side.stop + 1, length)) for side, length in pairs)
    is_port = np.zeros(box_shape(box), bool)
    for axis, side in enumerate(tile.core):
        is_port.swapaxes(0, axis)[0] |= side.start > 0
        is_port.swapaxes(0, axis)[-1] |= side.stop < tile.whole[axis]
    ports = np.flatnonzero(is_port)
    nodes = np.zeros(is_port.size, np.int32)
    nodes[ports] = 1 + np.arange(len(ports))

    graph = weigh(backend, image, relative_to(box, tile.box), *beside)
    algorithm.flood(backend, graph)
    within = backend.to_host(graph.levels)
    is_seed = backend.to_device(is_port.reshape(-1))
    graph = graph._replace(is_seed=is_seed, levels=~is_seed * UNSET)
    algorithm.flood(backend, graph)
    plateaus = edges.find_plateaus(backend, graph, (1.0,) * len(box))
    algorithm.cross_plateaus(backend, plateaus)
    ends = root_values(backend, edges.parents(backend, plateaus), backend.to_device(nodes))
    basins, above, weights = backend.all_to_host(ends, graph.levels, graph.weights)  # Waits.

    passes = [(np.zeros(len(ports), np.int32), nodes[ports], within[ports])]
    for step, own in zip(graph.grid.steps, weights, strict=True):
        p = np.flatnonzero((basins != np.roll(basins, -step)) & (own != UNSET))
        passes.append((basins[p], basins[p + step], np.max([own[p], above[p], above[p + step]], 0)))
    a, b, heights = map(np.concatenate, zip(*passes, strict=True))
    order = np.argsort(heights)
    kept = order[: _keep_spanning(a, b, order, np.arange(1 + len(ports)))]
    forest = _Forest(tile._replace(core=box).in_image(ports), a[kept], b[kept], heights[kept])
    core = relative_to(tile.core, box)
    within, above, basins = (each.reshape(is_port.shape)[core] for each in (within, above, basins))
    return [SpilledArray(within), SpilledArray(above), spill_narrowed(basins, len(ports))], forest


@jit
def _keep_spanning(a: HostArray, b: HostArray, order: HostArray, parent: HostArray) -> int:
    """Kruskal's algorithm. Return how many edges it keeps, at the start of `order`."""
    count = 0
    for edge in order:
        one, other = find_root(parent, a[edge]), find_root(parent, b[edge])
        parent[max(one, other)] = min(one, other)
        order[count] = edge
        count += one != other
    return count


def _flood_forests(*forests: _Forest) -> list[HostArray]:
    """Return the levels of each forest's nodes. Node 0's is unset: its pixels reach no port."""
    ports = np.unique(np.concatenate([each.ports for each in forests]))
    nodes = [np.append(0, 1 + ports.searchsorted(each.ports)).astype("u4") for each in forests]
    joined = [(own[f.a], own[f.b], f.weights) for own, f in zip(nodes, forests, strict=True)]
    a, b, weights = map(np.concatenate, zip(*joined, strict=True))
    levels = cpu_levels.flood_edges(a, b, weights, 1 + len(ports))
    levels[0] = UNSET
    return [levels[own] for own in nodes]


def _levels(drained: list[SpilledArray], at_ports: HostArray) -> tuple[SpilledArray]:
    within, above, basins = (each[...] for each in drained)
    return (SpilledArray(np.minimum(within, np.maximum(above, at_ports[basins]))),)


class _Links(NamedTuple):
    """What the tiles' `Plateaus` share."""

    connectivity: int
    lengths: HostArray

    def plateaus(
        self, backend: Backend, tile: Tile, links: DeviceArray, distances: DeviceArray
    ) -> Plateaus:
        """Return those of the tile's box, less the links that might lead out of it."""
        links = links.astype(np.uint32)
        for axis, box in enumerate(tile.box):
            links.swapaxes(0, axis)[: int(box.start > 0)] = 0
            links.swapaxes(0, axis)[links.shape[axis] - (box.stop < tile.whole[axis]) :] = 0
        grid = Grid.from_shape(links.shape, self.connectivity)
        steps, lengths = backend.constant(edges.link_steps(grid)), backend.constant(self.lengths)
        return Plateaus(grid, links.reshape(-1), distances.flatten(), steps, lengths, True)


def grow(terrain: Terrain, labels: TiledArray, lengths: HostArray) -> list[Delayed]:
    """Return the tiles of each pixel's marker. `lengths` are those of `Plateaus`."""
    tiled, shared = terrain.tiled, _Links(len(lengths), lengths)
    found = persist(terrain.map(_link, flood(terrain)), 2)
    links, distances = (TiledArray(tiled.tiling, parts) for parts in found)
    _cross_plateaus(tiled, shared, links, found[1])
    tiles, beside = tiled.tiling.tiles(1), [links, distances, labels]
    numbers, ends = persist(tiled.map(_follow, shared, tiles=tiles, beside=beside), 2)
    tables = _through_exits(TiledArray(tiled.tiling, numbers), compute(ends))
    return [task("label", look_up, [own], part) for own, part in zip(tables, numbers, strict=True)]


def _link(
    backend: Backend,
    tile: Tile,
    image: Image,
    weigh: Callable[..., WeightedGrid],
    levels: DeviceArray,
    *beside: Any,
) -> tuple[SpilledArray, SpilledArray]:
    """Return the core's links, and the distances of its rims."""
    near = Tile.around(tile.core, tile.whole, 1, 1)
    box = relative_to(near.box, tile.box)
    graph = weigh(backend, image, box, *beside)._replace(levels=levels[box].flatten())
    grid, links, distances, *_ = edges.find_plateaus(backend, graph, (1.0,) * len(box))
    narrow = core_on_host(backend, near, links).astype(np.min_scalar_type(4 ** len(grid.steps) - 1))
    return SpilledArray(narrow), SpilledArray(core_on_host(backend, near, distances))


def _cross_plateaus(
    tiled: TiledImage, shared: _Links, links: TiledArray, parts: list[Delayed]
) -> None:
    """Replace the `parts` of the distances, until no tile has a shorter one for a neighbour."""
    tiling, distances = tiled.tiling, TiledArray(tiled.tiling, parts)
    wide, near = tiling.tiles(_PLATEAU_HALO[len(tiled.shape)]), tiling.tiles(1)
    due, rings = list(range(len(parts))), {}
    while due:
        crossed = tiled.map(_cross, shared, tiles=[wide[i] for i in due], beside=[links, distances])
        for i, part, ring in zip(due, *persist(crossed, 2), strict=True):
            parts[i], rings[i] = part, ring
        beside = sorted({other for i in due for other in tiling.under(near[i].box)})
        windows = ((i, *distances.window(near[i].box)) for i in beside)
        checks = [
            task("check", _falls, [near[i], read], rings[i], *own) for i, read, own in windows
        ]
        due = [i for i, falls in zip(beside, compute(checks), strict=True) if falls]


def _cross(
    backend: Backend, tile: Tile, image: Image, shared: _Links, *state: DeviceArray
) -> tuple[SpilledArray, SpilledArray]:
    """Return the core's distances, and those that it took for the ring of pixels around it."""
    plateaus = shared.plateaus(backend, tile, *state)
    algorithm.cross_plateaus(backend, plateaus)
    near = Tile.around(tile.core, tile.whole, 1, 1)
    distances = core_on_host(backend, tile._replace(core=near.box), plateaus.distances)
    return SpilledArray(distances[near.inner]), SpilledArray(distances[_ring(near)])


def _falls(tile: Tile, read: Callable[..., HostArray], ring: SpilledArray, *parts: Any) -> bool:
    return bool((read(*parts)[_ring(tile)] < ring[...]).any())


def _ring(tile: Tile) -> HostArray:
    is_outside = np.ones(box_shape(tile.box), bool)
    is_outside[tile.inner] = False
    return is_outside


def _follow(
    backend: Backend,
    tile: Tile,
    image: Image,
    shared: _Links,
    links: DeviceArray,
    distances: DeviceArray,
    labels: DeviceArray,
) -> tuple[SpilledArray, HostArray]:
    """Return a number for each pixel of the core, and each number's label or exit."""
    is_outside = _ring(tile)
    plateaus = shared.plateaus(backend, tile, links * backend.to_device(~is_outside), distances)
    parent = edges.parents(backend, plateaus)
    positions = backend.xp.arange(parent.size, dtype=np.int32)
    roots = core_on_host(backend, tile, root_values(backend, parent, positions))
    number_of = np.zeros(parent.size, np.int32)
    number_of[roots] = 1
    used = np.flatnonzero(number_of)
    exits = _EXIT + tile._replace(core=tile.box).in_image(used)
    ends = np.where(is_outside.flat[used], exits, backend.to_host(labels).flat[used])
    ends, number_of[used] = np.unique(ends, return_inverse=True)
    return spill_narrowed(number_of[roots], len(ends)), ends


def _through_exits(numbers: TiledArray, tables: Sequence[HostArray]) -> list[HostArray]:
    """Return each tile's table of ends, with the label that each exit leads to."""
    starts, ends = np.cumsum([0, *map(len, tables)]), np.concatenate(tables)
    exits = np.flatnonzero(ends >= _EXIT)
    shares, order = numbers.tiling.group_by_tile(ends[exits] - _EXIT)
    tiles = zip(numbers.tiling.cores, starts, shares, numbers.parts, strict=False)
    found = compute([task("exits", _numbers_at, constants, part) for *constants, part in tiles])
    parent = np.arange(len(ends))
    parent[exits] = np.concatenate(found)[order]
    while (ends[parent] >= _EXIT).any():
        parent = parent[parent]
    return np.split(ends[parent].astype(np.int32), starts[1:-1])


def _numbers_at(core: Box, start: int, places: HostArray, numbers: SpilledArray) -> HostArray:
    index = tuple(at - side.start for at, side in zip(places, core, strict=True))
    return start + numbers[index].astype(int)
