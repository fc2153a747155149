"""The outlines of regions. GDAL traces each tile, and GEOS joins what crosses their seams."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from gpuseg.backend import HostArray, InputArray, computed, device_context, is_dask
from gpuseg.imaging.inputs.label_images import validate_label_image

_LONGEST_EDGE = 64  # In pixels. Reprojection would take a long edge across the vertices beside it.
_LINE = 1 << 32  # A point's key is its line of the grid times this, plus its place along the line.


class Outlines:
    """A MultiPolygon for each label, with columns for x and rows for y. Tiles are read twice.

    They form a coverage: neighbours have the same vertices along the edges that they share.
    """

    def __init__(self, labels: InputArray, start_label: int) -> None:
        self._tiles = _tiles(labels)
        self._indexed = lru_cache(1)(lambda number: _indexed(self._tiles[number][1], start_label))
        found, self._rims = [], []
        for number, (corner, _) in enumerate(self._tiles):
            ids, own = self._indexed(number)
            found.append(own)
            self._rims.append(_rim_vertices(ids) + corner)
        self.label, last_seen = np.unique(np.concatenate(found)[::-1], return_index=True)
        self._last_tile = np.repeat(np.arange(len(found)), list(map(len, found)))[::-1][last_seen]

    def __iter__(self) -> Iterator[tuple[HostArray, HostArray]]:
        """After each tile, yield the regions that it completes: their rows, and their outlines."""
        import shapely

        corners = np.array([corner for corner, _ in self._tiles])
        ends = corners + np.array([tile.shape[::-1] for _, tile in self._tiles])
        waiting: dict[int, list[Any]] = {}
        for number, corner in enumerate(corners):
            ids, own = self._indexed(number)
            is_near = ((corners <= ends[number]) & (ends >= corner)).all(axis=1)
            rims = list(itertools.compress(self._rims, is_near))
            rows, regions = np.searchsorted(self.label, own), _traced(ids, corner, rims)
            is_done = self._last_tile[rows] == number
            for i, row in enumerate(rows.tolist()):
                if not is_done[i]:
                    waiting.setdefault(row, []).append(regions[i])
                elif row in waiting:
                    regions[i] = _joined(
                        shapely.get_parts([*waiting.pop(row), regions[i]]), corners
                    )
            yield rows[is_done], regions[is_done]

    def simplified(self, tolerance: float) -> tuple[HostArray, HostArray]:
        """Return all the rows, and their outlines with each shared edge simplified once."""
        import shapely

        rows, regions = map(np.concatenate, zip(*self, strict=True))
        # A vertex where polygons meet stays, so squares outside the picture pin its corners.
        (left, top), tile = self._tiles[-1]
        x, y = np.meshgrid([-1, left + tile.shape[1]], [-1, top + tile.shape[0]])
        pinned = np.append(regions, shapely.box(x, y, x + 1, y + 1))
        return rows, shapely.coverage_simplify(pinned, tolerance)[: len(rows)]


def _tiles(labels: InputArray) -> list[tuple[tuple[int, ...], Any]]:
    """Return each tile's first column and row, and its labels, which may be lazy."""
    if not is_dask(labels):
        return [((0, 0), labels)]
    tops, lefts = ([0, *itertools.accumulate(sizes)] for sizes in labels.chunks)
    blocks = (((lefts[j], tops[i]), labels.blocks[i, j]) for i, j in np.ndindex(labels.numblocks))
    return [(corner, block) for corner, block in blocks if block.size]


def _indexed(tile: InputArray, start_label: int) -> tuple[HostArray, HostArray]:
    """Return each pixel's place among the tile's labels, or -1, and those labels."""
    with device_context(tile := computed(tile), "cpu") as context:
        regions = validate_label_image(context, tile, start_label)
        ids, label = context.backend.all_to_host(regions.ids, regions.label)
        return ids, label.astype(np.int64)


def _rim_vertices(ids: HostArray) -> HostArray:
    """Return the x and y of the points on a tile's rim where the id changes."""
    points = []
    for plane, order in (ids, [0, 1]), (ids.T, [1, 0]):
        side, along = np.nonzero(np.diff(plane[[0, -1]]))
        points.append(np.column_stack([along + 1, side * len(plane)])[:, order])
    return np.concatenate(points)


def _noded(
    points: HostArray, ring_ends: HostArray, others: list[HostArray]
) -> tuple[HostArray, HostArray]:
    """Return the rings with a vertex wherever an edge passes one of theirs, or of `others`.

    GEOS can node lines too, but it cuts the rings apart, and takes far longer.
    """
    steps = np.diff(points, axis=0, append=points[-1:])
    steps[ring_ends[1:] - 1] = 0
    known = np.concatenate([points, *others])
    edges, added = [], []
    for axis in 0, 1:
        along, line = known[:, axis], known[:, 1 - axis] * _LINE
        own = np.flatnonzero(abs(steps[:, axis]) > 1)
        marks = np.arange(along.min() // _LONGEST_EDGE, along.max() // _LONGEST_EDGE + 1)
        keys = np.sort(
            np.append(line + along, np.unique(line[own])[:, None] + marks * _LONGEST_EDGE)
        )
        keys = keys[np.diff(keys, prepend=-1) > 0]
        start = line[own] + along[own]
        first, last = np.searchsorted(keys, [start, start + steps[own, axis]])
        counts = abs(last - first) - 1
        edge = np.repeat(np.arange(len(own)), counts)
        rank = np.arange(1, len(edge) + 1) - (np.cumsum(counts) - counts)[edge]
        new = points[own[edge]]
        new[:, axis] = keys[first[edge] + rank * np.sign(last - first)[edge]] % _LINE
        edges.append(own[edge])
        added.append(new)
    after = np.concatenate(edges)
    points = np.insert(points, after + 1, np.concatenate(added), axis=0)
    return points, ring_ends + np.searchsorted(np.sort(after), ring_ends)


def _traced(ids: HostArray, corner: HostArray, rims: list[HostArray]) -> HostArray:
    """Return a MultiPolygon for each id. `rims` has the vertices of the tiles around."""
    import shapely
    from rasterio import Affine, features

    corners: list[Any] = []
    ring_ends, polygon_ends, owners = [0], [0], []
    shift = Affine.translation(*(corner + 0.5))  # GDAL warns of the identity.
    for polygon, owner in features.shapes(ids, ids >= 0, transform=shift):
        for ring in polygon["coordinates"]:
            corners += ring
            ring_ends.append(len(corners))
        polygon_ends.append(len(ring_ends) - 1)
        owners.append(int(owner))
    if not owners:
        return np.empty(0, object)
    points, ends = _noded(np.array(corners).astype(np.int64), np.array(ring_ends), rims)
    parts = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, points.astype(float), (ends, np.array(polygon_ends))
    )
    order = np.argsort(owners, kind="stable")
    return shapely.multipolygons(parts[order], indices=np.array(owners)[order])


def _joined(parts: HostArray, tile_corners: HostArray) -> Any:
    """Return one region's MultiPolygon, from its polygons in several tiles.

    A union's time grows with holes times corners. So it gets only the shells that reach a seam,
    and their holes are put back. The seams' corners stay, so neighbours still share vertices.
    """
    import shapely

    bounds = shapely.bounds(parts)
    is_cut = np.isin(bounds[:, ::2], tile_corners[:, 0]) | np.isin(
        bounds[:, 1::2], tile_corners[:, 1]
    )
    cut, whole = parts[is_cut.any(axis=1)], parts[~is_cut.any(axis=1)]
    shells = shapely.polygons(shapely.get_exterior_ring(cut))
    merged = shapely.get_parts(shapely.union_all(shells))
    rings, owners = shapely.get_rings(merged, return_index=True)
    old_rings, old_owners = shapely.get_rings(cut, return_index=True)
    is_hole = np.diff(old_owners, prepend=-1) == 0
    holed, which = np.unique(old_owners[is_hole], return_inverse=True)
    inside = shapely.STRtree(shapely.point_on_surface(shells[holed]))
    around, point = inside.query(merged, "contains")
    owners = np.append(owners, around[np.argsort(point)][which])
    order = np.argsort(owners, kind="stable")
    merged = shapely.polygons(np.append(rings, old_rings[is_hole])[order], indices=owners[order])
    return shapely.multipolygons(np.append(merged, whole))
