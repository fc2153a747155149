"""From the maps of insides and cores to objects.

Every pixel inside climbs to a peak of the cores. These basins merge into a tree, across the highest
necks first. A small network scores each node as one whole object, and the best nodes are kept.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuseg.algorithms.objects.kernels import classifier, trees
from gpuseg.backend import Backend, DeviceArray, HostArray, segment_ops
from gpuseg.imaging.grid import Grid
from gpuseg.regions.kernels.region_sums import moments_and_boxes
from gpuseg.regions.kernels.steepest_ascent import find_basins
from gpuseg.segments.adjacency import adjacency_edges

_MIN_NECK = 0.15  # Of the lower peak. Basins with less between them are never one object.
_PRICE = 0.3  # What a node must score to be worth keeping: for F1, about half what a good one does.


class Candidates(NamedTuple):
    basins: DeviceArray  # Each pixel's leaf, or -1.
    parent: HostArray  # Each node's, or -1. The leaves come first, and a parent after its children.
    features: dict[str, HostArray]


def part(
    backend: Backend, grey: DeviceArray, maps: DeviceArray, weights: HostArray
) -> tuple[DeviceArray, int]:
    """Return each pixel's object or -1, and a bound on those ids."""
    basins, parent, features = candidates(backend, grey, maps)
    scores = np.empty(len(parent), np.float32)
    classifier.score_columns(
        np.concatenate([*features.values()], dtype=np.float32), weights, scores
    )
    owners = trees.best_cut(parent, scores - _PRICE)
    return segment_ops.gather(backend, basins, backend.xp.asarray(owners)), max(len(owners), 1)


def candidates(backend: Backend, grey: DeviceArray, maps: DeviceArray) -> Candidates:
    xp, (inside, cores) = backend.xp, maps
    is_inside = inside > 0.5
    basins, peaks = find_basins(backend, is_inside - np.int32(1), cores.reshape(-1))
    basins, count = basins.reshape(grey.shape), peaks.size
    with_backdrop = xp.where(is_inside, basins, np.int32(count))
    edges = adjacency_edges(backend, with_backdrop, count + 1, Grid.face_connected(grey.shape))
    del with_backdrop, is_inside
    a, b, heights, moments, boxes, *sums = backend.all_to_host(  # Waits.
        edges.a,
        edges.b,
        cores.take(peaks),
        *moments_and_boxes(backend, basins, count),
        # Along each boundary: its length, the cores, the picture, and the picture's steps.
        edges.lengths(backend),
        *(edges.sum_edge_map(backend, each) for each in (cores, grey)),
        edges.sum_feature_steps(backend, grey[..., None]),
        # Within each basin: its area, both maps, the picture and its squares.
        segment_ops.bincount(backend, basins, count),
        *(segment_ops.segment_sum(backend, basins, count, e) for e in (*maps, grey, grey * grey)),
    )
    along, within, is_free = np.column_stack(sums[:4]), np.column_stack(sums[4:]), b == count
    free = np.zeros((count, along.shape[1]))
    free[a[is_free]] = along[is_free]
    a, b, along = a[~is_free], b[~is_free], along[~is_free]
    necks = along[:, 1] / along[:, 0] / (np.minimum(heights[a], heights[b]) + 0.05)
    order, usable = np.argsort(-necks, kind="stable"), int((necks > _MIN_NECK).sum())
    parent, seams, around = trees.grow(a[order], b[order], along[order], usable, count)

    within, moments, free, around = (
        trees.summed(parent, e) for e in (within, moments, free, around)
    )
    contact = around - 2 * trees.summed(parent, seams)
    at_border = ((boxes == 0) | (boxes == (0,) * grey.ndim + grey.shape)).any(axis=1)
    peak, at_border = _rows(trees.greatest(parent, np.column_stack([heights, at_border])))
    features = _shapes(within[:, 0], moments, free[:, 0] + contact[:, 0], grey.ndim)
    features |= _looks(*map(_rows, (within, free, contact, seams)))
    features |= {"peak": peak, "at_border": at_border}
    return Candidates(basins, parent, features | _relatives(parent, features))


def _rows(table: HostArray) -> HostArray:
    """Return the columns of a table of nodes, in the form that is quickest to work on."""
    return table.T.astype(np.float32, order="C")


def _shapes(
    area: HostArray, moments: HostArray, perimeter: HostArray, ndim: int
) -> dict[str, HostArray]:
    """Compare each node with a ball, and with the ellipsoid of its moments."""
    means = np.divide(moments.T, area, order="C")
    z, y, x = means[:3]
    means[3:] -= z * z, z * y, z * x, y * y, y * x, x * x
    (zz, zy, zx, yy, yx, xx), area = _rows(means[3:].T), area.astype(np.float32)
    zz, yy, xx = zz + 1 / 12, yy + 1 / 12, xx + 1 / 12  # A pixel's own variance.
    determinant, trace = yy * xx - yx * yx, yy + xx
    if ndim == 3:
        determinant = zz * determinant - zy * zy * xx - zx * zx * yy + 2 * zy * zx * yx
        trace += zz
    variance = determinant ** (1 / ndim)
    radius = (area / (math.pi if ndim == 2 else 4 / 3 * math.pi)) ** (1 / ndim)
    ball = radius ** (ndim - 1) * (8 if ndim == 2 else 6 * math.pi)  # Counted in pixels' sides.
    return {
        "is_volume": np.full(len(area), ndim == 3),
        "radius": np.log(radius),
        "elongation": np.sqrt(np.log(trace / ndim / variance).clip(0)),
        "hollowness": np.sqrt(np.log(variance * (ndim + 2) / radius**2).clip(0)),
        "perimeter": perimeter / ball,
    }


def _looks(
    within: HostArray, free: HostArray, contact: HostArray, seams: HostArray
) -> dict[str, HostArray]:
    """Describe the inside, and three boundaries: with the backdrop, with others, and the seam."""
    inside, core, mean, square = within[1:] / within[0]
    outline = free + contact
    contrast = abs(mean - outline[2] / outline[0].clip(1)) + 0.02
    features = {
        "inside": np.log(1.01 - inside),
        "core": core,
        "contrast": np.log(contrast).clip(max=1.5),
        "texture": (np.sqrt((square - mean**2).clip(0)) / contrast).clip(max=4),
    }
    for name, sums in {"free": free, "contact": contact, "seam": seams}.items():
        length = sums[0].clip(1)
        features |= {
            f"{name}_share": (sums[0] / outline[0].clip(1)).clip(max=1),
            f"{name}_core": sums[1] / length,
            f"{name}_drop": ((mean * sums[0] - sums[2]) / length / contrast).clip(-3, 3),
            f"{name}_step": (sums[3] / length / contrast).clip(max=4),
        }
    return features


def _relatives(parent: HostArray, features: dict[str, HostArray]) -> dict[str, HostArray]:
    """Tell how each node differs from its parent, and from its two children."""
    nodes, children = np.arange(len(parent)), np.flatnonzero(parent >= 0)
    above, one, other = np.where(parent < 0, nodes, parent), nodes.copy(), nodes.copy()
    other[parent[children]], one[parent[children[::-1]]] = children, children[::-1]
    is_smaller = features["radius"][one] <= features["radius"][other]
    smaller, larger = np.where(is_smaller, one, other), np.where(is_smaller, other, one)
    found = {"is_root": parent < 0, "is_leaf": larger == nodes}
    for relative, at in {"parent": above, "smaller": smaller, "larger": larger}.items():
        for name in "radius", "elongation", "hollowness", "peak":
            found[f"{relative}_{name}"] = features[name].take(at) - features[name]
    for name in "seam_share", "seam_core", "seam_drop":
        found[f"parent_{name}"] = features[name][above] * (parent >= 0)
    return found
