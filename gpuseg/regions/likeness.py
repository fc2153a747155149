"""The graph on which regions merge by how alike people would find them. See `costs`."""

import math
from typing import NamedTuple

import numpy as np

from gpuseg.backend import Array, Backend
from gpuseg.imaging.appearance import Appearance
from gpuseg.imaging.grid import Grid
from gpuseg.regions import costs, outlines, tables
from gpuseg.regions.agglomeration import MergeTree, agglomerate
from gpuseg.regions.connecting import pieces
from gpuseg.regions.graph import find_contacts
from gpuseg.regions.merging import relabel

_FITTED_SIZE = 154_401  # Lengths and specks are scaled to a picture of this many pixels.
_SPECK = 25
_CHROMA_BIN = 0.06


class LikenessGraph(NamedTuple):
    """On the host, with the rows that `costs.likeness_terms` reads."""

    a: Array
    b: Array
    nodes: Array
    edges: Array

    def merge_tree(self, weights: tuple[float, ...] = costs.LIKENESS_WEIGHTS) -> MergeTree:
        return agglomerate(*self, costs.Rule(costs.LIKENESS, weights=weights))


def atoms_of(
    backend: Backend, classes: Array, look: Appearance, at_least: int = 1, snaps: bool = True
) -> tuple[Array, int]:
    """Return the connected pieces of int32 `classes` from 0, and their count.

    Specks join the neighbour of the closest colour, as long as `at_least` pieces remain. With
    `snaps`, boundaries then move onto the image's edges.
    """
    grid = Grid.of_faces(classes.shape)
    ids = pieces(backend, classes, grid)
    count = int(ids.max()) + 1  # Waits for the device, as do the copies to the host.
    contacts = find_contacts(backend, ids, count, grid)
    columns = (
        tables.areas(backend, ids, count)[:, None],
        tables.sums(backend, ids, count, look.colour),
    )
    a, b, nodes = map(backend.to_host, (contacts.a, contacts.b, backend.xp.hstack(columns)))
    rule = costs.Rule(costs.COLOR, min(max(_SPECK * ids.size / _FITTED_SIZE, 4.0), float(_SPECK)))
    tree = agglomerate(a, b, nodes, np.ones((len(a), 1)), rule)
    steps = tree.steps_for(at_least)
    atoms = relabel(backend, ids, tree.roots(steps), 0)
    if snaps:
        outlines.smooth(backend, atoms, look.image, reach=2)
    return atoms, count - steps


def likeness_graph(backend: Backend, ids: Array, count: int, look: Appearance) -> LikenessGraph:
    xp, contacts = backend.xp, find_contacts(backend, ids, count, Grid.of_faces(ids.shape))
    area = tables.areas(backend, ids, count)
    middle = (costs.CHROMA_BINS - 1) / 2
    columns = [
        area[:, None],
        tables.sums(backend, ids, count, xp.stack([look.fine_edges, look.chroma_edges], axis=-1)),
        *(
            _histograms(
                backend, ids, count, look.colour[..., c] / _CHROMA_BIN + middle, costs.CHROMA_BINS
            )
            for c in (1, 2)
        ),
        _histograms(backend, ids, count, look.texture, costs.TEXTURE_BINS),
        tables.sums(backend, ids, count, look.colour),
    ]
    totals = [contacts.total_of(backend, cue) for cue in (look.fine_edges, look.broad_edges)]
    totals.append(contacts.total_step(backend, look.colour))
    parts = (
        contacts.a,
        contacts.b,
        xp.hstack(columns),
        xp.stack([contacts.lengths(backend), *totals], axis=1),
    )
    a, b, nodes, edges = map(backend.to_host, parts)  # Waits for the device.
    size = nodes[:, 0].sum()
    return LikenessGraph(a, b, nodes / size, edges * math.sqrt(_FITTED_SIZE / size))


def _histograms(backend: Backend, ids: Array, count: int, places: Array, bins: int) -> Array:
    """Return each region's histogram, sharing a pixel between the two bins around its place."""
    xp = backend.xp
    places = xp.clip(places, 0, bins - 1)
    below = xp.minimum(xp.floor(places), bins - 2)
    slots = ids * np.int32(bins) + below.astype(np.int32)  # Still negative where left out.
    above = tables.sums(backend, slots, count * bins, places - below)
    shares = tables.areas(backend, slots, count * bins) - above
    shares[1:] += above[:-1]
    return shares.reshape(count, bins)
