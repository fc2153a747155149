"""The merge cost's inputs on one fixed picture. Its weight file records them, to show any drift."""

import numpy as np

from datasets import photos
from gpuseg.algorithms.dpc.algorithm import PixelPeaks
from gpuseg.algorithms.ncut import api as ncut
from gpuseg.backend import device_context
from gpuseg.fitting.examples import terms_of
from gpuseg.hierarchy.feature_graph import FeatureGraph
from gpuseg.hierarchy.kernels import guide_cost, learned_cost, region_features
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.hierarchy.scale import Scale
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging.inputs import validate_image
from gpuseg.imaging.inputs.feature_maps import validate_maps
from gpuseg.imaging.stacks import Stack

NETWORKS = "scene", "scene_spectral", "objects", "objects_spectral"
UNIT = 250


BOUNDARY = ncut.boundary_method()


def probe(network):
    """Return the mean of each named input, over the edges of `probe_graph`."""
    graph = probe_graph(network)
    means = terms_of(graph, np.arange(len(graph.a)), UNIT).mean(axis=0, dtype=float)
    return dict(zip(learned_cost.term_names(), means, strict=True))


def guide_probe(purpose):
    """As `probe`, for a guide. Its map is the photograph's patches."""
    patches = photos.photo("astronaut").reshape(16, 32, 16, 32, 3)[:, ::8, :, ::8].swapaxes(1, 2)
    graph = probe_graph(purpose)
    with device_context(None, "cpu") as context:
        maps = validate_maps(context, patches.reshape(16, 16, -1), (256, 256), 2)
        tokens = Tokens.from_maps(context.backend, maps, 1)
        graph = tokens.attached(0, graph, tokens.sums(context.backend, graph.nodes, [0]), UNIT)
    terms = terms_of(graph, np.arange(len(graph.a)), UNIT, learned_cost.network(purpose))
    return dict(zip(guide_cost.term_names(), terms.mean(axis=0, dtype=float), strict=True))


def probe_graph(network):
    """Return the graph of a photograph's superpixels, as `network` would be given it."""
    purpose, _, is_spectral = network.partition("_")
    method = BOUNDARY if is_spectral else PixelPeaks()
    picture = photos.photo("astronaut")[::2, ::2]
    with device_context(picture, "cpu") as context:
        backend, features = context.backend, features_of(context, picture)
        scale = Scale(purpose, UNIT, 1, 1, features.stack.size)
        found = method.superpixels(backend, features, None, scale)
        links = BOUNDARY.pair_weights(backend, features, None)
        graph = region_features.region_graph(backend, found, features, links)
        return FeatureGraph(*method.last_stage(backend, graph, scale)[0])


def features_of(context, picture):
    image = validate_image(context, picture, -1, use="statistics")
    return PixelFeatures.from_stack(context.backend, Stack.from_image(image))
