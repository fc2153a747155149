"""Objects by a fitted merger: the regions of density peaks, less those that are backdrop.

A small network, which `Merger.fit` fits, tells them apart by the sums that merging has kept. Where
the shipped finder did better on the labelled pictures, the merger gives it only their scale.
"""

from functools import partial

import numpy as np

from gpuseg.algorithms.dpc.algorithm import PixelPeaks
from gpuseg.algorithms.objects import algorithm
from gpuseg.backend import Backend, DeviceArray, HostArray
from gpuseg.hierarchy import columns, pipeline
from gpuseg.hierarchy.agglomeration import LearnedDendrogram
from gpuseg.hierarchy.api import footprint
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.fitted_cost import FittedCost
from gpuseg.hierarchy.kernels.learned_cost import FLOOR, SHAPE_FLOOR, TERMS, Layers
from gpuseg.hierarchy.scale import Granularity
from gpuseg.imaging.inputs import Image, validate_image
from gpuseg.imaging.stacks import Stack
from gpuseg.segments.numbering import relabel

_INSIDE = "fine_inside", "broad_inside", "chroma_inside", "dark_inside", "bright_inside"
_OUTLINE = "fine_edge", "broad_edge", "chroma_edge", "color_step", "weakness"
_GRADIENTS = "near_lightness", "near_texture", "far_lightness", "far_texture"
_COLOR_GAIN = 8  # It makes a step in colour about as large as the other terms' octaves.
_BACKDROP_AREA = 20  # In objects' areas, for a merger that has no network for its backdrop.
_BACKDROP_SHARE = 0.4  # Or of the picture, in a small one.


def reader(merger: FittedCost, size: float | None) -> partial[Image]:
    """Return `validate_image` with the rules of density peaks, under which a merger is fitted."""

    def check_shape(shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"a merger works on 2-D pictures, not a volume of shape {shape}; leave the merger "
                "out, or pass one slice at a time (--page, for a file)"
            )

    if merger.keeps_finder:
        return partial(validate_image, check_shape=check_shape, footprint=algorithm.footprint)
    needed = partial(footprint, Granularity(object_size=size, merger=merger))
    return partial(validate_image, check_shape=check_shape, footprint=needed, use="statistics")


def by_finder(backend: Backend, image: Image, size: float) -> DeviceArray:
    """Return the objects that the shipped finder sees in a picture."""
    return algorithm.find_in_whole(backend, image, (1.0, 1.0), size)


def find(backend: Backend, image: Image, merger: FittedCost, size: float | None) -> DeviceArray:
    """Return a picture's objects from 1, and 0 for the background."""
    granularity = Granularity(object_size=size, merger=merger)
    if merger.keeps_finder:
        granularity.check_bands(image.channels)
        return by_finder(backend, image, size or merger.object_size)
    settings = pipeline.Settings("objects", granularity, PixelPeaks())
    multiscale = pipeline.run(backend, Stack.from_image(image), settings)
    ids, tree = multiscale.cut(backend, None)[0], multiscale.dendrograms.trees[0]
    if not isinstance(tree, LearnedDendrogram):  # All is masked.
        return backend.xp.zeros(image.shape, np.int32)
    if merger.backdrop is None:
        usual = tree.scale.unit / merger.unit
        limit = min(_BACKDROP_AREA * usual, max(_BACKDROP_SHARE * tree.scale.valid_area, 2 * usual))
        is_object = tree.left.areas < limit
    else:
        net = Layers.from_weights(merger.backdrop)
        x = region_terms(tree.left, tree.scale.unit).clip(net.lows, net.highs)
        hidden = np.maximum(x @ net.hidden + net.biases, 0)
        is_object = hidden @ net.outputs + x @ net.skips + net.offset < 0
    return relabel(backend, ids, np.where(is_object, np.arange(len(is_object)), -1), 1)


def region_terms(graph: FeatureGraph, unit: float) -> HostArray:
    """Return the network's inputs for each node: those of `term_names`, and then zeros."""
    named = _named_terms(graph, unit)
    terms = np.zeros((len(graph.nodes), TERMS), np.float32)
    terms[:, : len(named)] = np.column_stack(list(named.values()))
    return terms


def term_names() -> list[str]:
    """Saved mergers hold these names, so a term whose meaning changes needs a new one."""
    nodes, edges = (np.zeros((0, n)) for n in (columns.NODE_COLUMNS, columns.EDGE_COLUMNS))
    ends = np.zeros(0, np.int32)
    return list(_named_terms(FeatureGraph(ends, ends, nodes, edges), 1))


def _named_terms(graph: FeatureGraph, unit: float) -> dict[str, HostArray]:
    area = np.maximum(graph.areas, 1)
    means = graph.nodes / area[:, None]
    perimeter = np.maximum(graph.nodes[:, columns.OUTLINE + columns.LENGTH], 1)
    outline = graph.nodes[:, columns.OUTLINE : columns.HISTOGRAMS] / perimeter[:, None]
    color = means[:, columns.COLOR : columns.OUTLINE]

    def octaves(values: HostArray) -> HostArray:
        return np.asarray(np.log2(np.maximum(values, 0) + FLOOR))

    own = {name: octaves(means[:, getattr(columns, name.upper())]) for name in _INSIDE}
    for name in _OUTLINE + _GRADIENTS:
        own[f"outline_{name}"] = octaves(outline[:, getattr(columns, name.upper())])
    own |= {
        "size": octaves(area / unit),
        "raggedness": octaves(perimeter / np.sqrt(area)),
        "on_frame": octaves(graph.nodes[:, columns.FRAME] / np.sqrt(area) + SHAPE_FLOOR),
        "variance": octaves(means[:, columns.SQUARES] - (color**2).sum(axis=1)),
        "outline_ridge": np.arcsinh(outline[:, columns.RIDGE] / (8 * FLOOR)),
        "lightness": _COLOR_GAIN * color[:, 0],
        "chroma": _COLOR_GAIN * np.linalg.norm(color[:, 1:], axis=1),
        "lab_a": _COLOR_GAIN * color[:, 1],
        "lab_b": _COLOR_GAIN * color[:, 2],
    }

    # Each term again, less its mean over the neighbours, which does not follow the exposure.
    here, there = np.append(graph.a, graph.b), np.append(graph.b, graph.a)
    share = np.tile(graph.edges[:, columns.LENGTH], 2) / perimeter[here]
    return {f"region.{name}": values for name, values in own.items()} | {
        f"contrast.{name}": np.bincount(here, share * (values[here] - values[there]), len(area))
        for name, values in own.items()
    }
