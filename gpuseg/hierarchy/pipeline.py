"""The steps that density peaks and Normalized Cuts share, in memory, in batches and in chunks."""

import math
import operator
from typing import NamedTuple

from gpuseg.backend import Backend, DeviceArray, segment_ops
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.dendrograms import Dendrograms, DirectMethod
from gpuseg.hierarchy.kernels import rounds
from gpuseg.hierarchy.kernels.region_features import region_graph
from gpuseg.hierarchy.multiscale import Multiscale, Pyramid
from gpuseg.hierarchy.pixel_features import PixelFeatures
from gpuseg.hierarchy.scale import Granularity, Scale
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging.inputs.contour_maps import pooled, up_to_one
from gpuseg.imaging.inputs.feature_maps import FeatureMaps
from gpuseg.imaging.stacks import NeedsSingleCalls, Stack


class Settings(NamedTuple):
    """A call of the public function `name`, apart from its picture."""

    name: str
    granularity: Granularity
    method: LearnedMethod | DirectMethod

    @property
    def keeps_clear_objects(self) -> bool:
        follows_color = isinstance(self.method, LearnedMethod) and self.method.follows_color
        return follows_color and self.granularity.keeps_clear_objects


def run(
    backend: Backend,
    stack: Stack,
    settings: Settings,
    contours: DeviceArray | None = None,
    factors: tuple[int, ...] | None = None,
    depth: int = 0,
    maps: FeatureMaps | None = None,
) -> Multiscale:
    """Return the pictures' merge trees, for `Multiscale.cut`. Several pictures may have no mask.

    Chunks choose the `factors` of shrinking themselves, and have applied the first `depth`.
    """
    _, granularity, method = settings
    granularity.check_bands(stack.channels)

    # 1. Shrink to the working size. Clear objects that are too small for it are set aside.
    if factors is None:
        factors = granularity.checked_factors(stack.shape, stack.valid_counts(backend)[0])
    if contours is not None:
        contours = up_to_one(backend, pooled(backend, contours, factors[depth:]))
    tokens = Tokens.from_maps(backend, maps, math.prod(factors))
    pyramid = Pyramid.from_stack(
        backend, stack, factors, depth, len(factors), settings.keeps_clear_objects
    )
    small = pyramid.smallest
    if not (valid_area := small.valid_counts(backend)[0]):
        return Multiscale(pyramid, Dendrograms.from_mask(backend, small))
    scale = Scale.from_granularity(granularity, factors, valid_area)
    scale = scale._replace(is_guided=tokens is not None)
    if isinstance(method, DirectMethod):
        return Multiscale(pyramid, method.dendrograms(backend, small, contours, scale))

    # 2. Describe each pixel by its colour, edges, ridges and texture.
    features = PixelFeatures.from_stack(backend, small)

    for is_retry in False, True:  # With smaller superpixels, if too few regions are left.
        # 3. Find superpixels: density peaks, or the basins between Ncut's contours.
        leaves = method.superpixels(backend, features, contours, scale, ensures_count=is_retry)

        # 4. Sum the features, and Ncut's affinities, over each superpixel and each boundary.
        graph = region_graph(
            backend, leaves, features, method.pair_weights(backend, features, contours)
        )

        # 5. Merge the small regions by the learned cost, in parallel rounds.
        graph, history = rounds.merge(
            backend, graph, method.round_weights(scale), scale.early_rounds
        )
        ids = segment_ops.gather(backend, leaves.ids.reshape(-1, *small.shape), history.numbers)
        starts = [0]
        if len(small) > 1:  # No picture has a mask, so each starts with its first region.
            starts = backend.to_host(ids[:, 0, 0].copy()).tolist()  # Waits for the device.
        if min(map(operator.sub, [*starts[1:], len(graph.nodes)], starts)) >= scale.at_least:
            break
        if len(small) > 1:
            raise NeedsSingleCalls
    del features, leaves, history

    # 6. Merge on, with Ncut's eigenvectors in the cost: in rounds, and the last few on the host.
    #    There the cost also reads the tokens of a network's features.
    trees = method.dendrograms(backend, graph, scale, starts, tokens)
    return Multiscale(pyramid, Dendrograms(ids, trees, method.follows_color))
