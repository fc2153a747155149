"""Tuning a shipped merge cost to a caller's pictures, step by step."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from gpuseg.algorithms.dpc.algorithm import PixelPeaks
from gpuseg.algorithms.ncut import api as ncut
from gpuseg.algorithms.objects import with_merger
from gpuseg.backend import CpuBackend, DeviceContext, HostArray
from gpuseg.fitting import guide, network, scores
from gpuseg.fitting.backdrop import fit_backdrop
from gpuseg.fitting.examples import SPECTRAL_TERMS, Examples, LabelledGraph
from gpuseg.fitting.scores import Merged
from gpuseg.fitting.truths import LabelledPicture, Window, usual_diameter
from gpuseg.hierarchy.agglomeration import LearnedMethod
from gpuseg.hierarchy.fitted_cost import FittedCost, Purpose
from gpuseg.hierarchy.kernels import guide_cost, learned_cost
from gpuseg.hierarchy.scale import OBJECT_DIAMETER, Granularity, Scale
from gpuseg.imaging.inputs import Image
from gpuseg.metrics import object_scores

_PEAKS = PixelPeaks()
# In working pixels: the most that are read, and how many their turned copies should come to.
_MOST_PIXELS = 2_000_000
_ENOUGH_PIXELS = 2_100_000
_MOST_COPIES = 8
_VARIETY = 0.2  # Of the copies' contrast and diameter, in natural logarithms.
_PASSES = 2
_PAIRS_PER_LEVEL = 10_000  # Over all the copies.
_MIN_AREA = 1 / 40  # Of the unit.
_STAKE = 2
_SCHEDULE = network.Schedule(steps=1100, batch=512, rate=0.01, decay=0.5, jitter=0.22)
_FINER_GAIN = 1.05  # By which its superpixels must fit better, for twice the resolution.
_SCENE_GAIN = 1.1  # By which the cost for scenes must score better, to be the start.
_HALF_LOSS = 0.04  # About what a fit's score loses by having only half of the labels.


class Tuned(NamedTuple):
    cost: FittedCost
    score: float
    shipped_score: float


@dataclass(frozen=True)
class _Trial:
    """A shipped cost at one scale, and the labelled windows at that scale."""

    cost: FittedCost
    windows: list[tuple[Window, Scale]]
    graphs: list[LabelledGraph]

    @classmethod
    def from_pictures(
        cls,
        context: DeviceContext,
        pictures: Sequence[LabelledPicture],
        cost: FittedCost,
        rng: np.random.Generator,
    ) -> Self:
        granularity, windows, room = Granularity(merger=cost), [], 0.0
        for picture in pictures:
            factors = granularity.factors(picture.stack.shape)
            room += _MOST_PIXELS / len(pictures)
            for window in picture.windows(context, factors, rng) if room > 0 else ():
                size = window.stack.size
                windows.append((window, Scale.from_granularity(granularity, factors, size)))
                if (room := room - size) <= 0:
                    break
        return cls(cost, windows, [_labelled(context, *each, _PEAKS) for each in windows])

    def merged(self, weights: HostArray) -> list[Merged]:
        with CpuBackend() as host:
            return host.map(lambda graph: Merged.from_weights(graph, weights), self.graphs)

    @cached_property
    def shipped_merges(self) -> list[Merged]:
        return self.merged(self.cost.weights)

    @cached_property
    def shipped(self) -> HostArray:
        return _quality(2 * [self.shipped_merges])

    @property
    def ceiling(self) -> float:
        return float(scores.panoptic_quality(list(map(scores.best_tally, self.graphs))).max())

    def finder_quality(self, context: DeviceContext) -> float:
        """Return the shipped finder's panoptic quality. Its false objects count in full."""
        total, count = 0.0, 0
        for (stack, _, truth, *_), scale in self.windows:
            size = 2 * math.sqrt(scale.unit / self.cost.unit / math.pi)
            mask = None if stack.mask is None else stack.mask[0]
            image = Image(stack.pixels[0], mask, stack.scale, -1)
            labels = with_merger.by_finder(context.backend, image, size)
            found = object_scores(context.backend.to_host(labels), truth, device="cpu")
            total, count = total + found.f1 * found.mean_iou * truth.max(), count + truth.max()
        return float(total / max(count, 1))


def tune(
    context: DeviceContext, pictures: Sequence[LabelledPicture], rng: np.random.Generator
) -> Tuned:
    # 1. Take the scale from the truths, and start from the shipped cost that suits them.
    usual, finer, scene = _trials(context, pictures, rng)
    if not usual.windows:
        raise ValueError(
            "the truths have no boundary: label touching objects, or the backdrop around an "
            "object as 0"
        )
    start = finer if finer.ceiling > _FINER_GAIN * usual.ceiling else usual
    start = scene if scene.shipped.max() > _SCENE_GAIN * start.shipped.max() else start

    def fit(examples: Examples) -> HostArray:
        if not len(examples.terms):
            return start.cost.weights
        examples = examples.weighted(1, _STAKE)
        return network.fit(examples, _SCHEDULE, rng, SPECTRAL_TERMS, start.cost.weights)

    # 2. Fit on the pairs that merging meets, and then on those that the new cost meets too.
    graphs = start.graphs + [graph for _, graph in _copies(context, start.windows, rng)]
    weights, parts = start.cost.weights, []
    for _ in range(_PASSES):
        parts += _examples(graphs, weights, rng)
        examples = Examples.joined(parts)
        weights = fit(examples)

    # 3. Score each half of the pictures by a fit on the other. The fits' mean is steadier than any.
    others = [fit(examples.where(examples.in_second_half != half)) for half in (0, 1)]
    cost = replace(start.cost, weights=(others[0] + others[1] + 2 * weights) / 4)
    halves = list(map(start.merged, others))
    quality = _quality(halves)

    # 4. Keep a shipped cost if it does plainly better, and stop where the score is best.
    rival = max(start, usual, scene, key=lambda each: each.shipped[_best(each.shipped)])
    if rival.shipped[_best(rival.shipped)] > quality[_best(quality)] + _HALF_LOSS:
        cost, quality, halves = rival.cost, rival.shipped, [rival.shipped_merges]
        start, others = rival, 2 * [rival.cost.weights]
    weights, threshold = cost.weights.copy(), scores.THRESHOLDS[_best(quality)]
    weights[learned_cost.OFFSET] -= threshold
    before = max(each.shipped[scores.AT_ZERO] for each in (usual, scene))

    # 5. Learn which of the regions that it leaves are backdrop.
    backdrop = fit_backdrop(itertools.chain(*halves), threshold, cost.bands, rng)

    # 6. For `gpuseg.objects`, keep the shipped finder if it does better.
    score = float(quality[_best(quality)])
    keeps_finder = usual.finder_quality(context) > score
    cost = replace(cost, weights=weights, backdrop=backdrop, keeps_finder=keeps_finder)

    # 7. Learn how far to trust a network's features.
    if guided := [each for each in start.windows if each[0].tokens is not None]:
        shift = np.arange(len(weights)) == learned_cost.OFFSET
        plain = [replace(cost, weights=each - np.float32(threshold) * shift) for each in others]
        correction, score = _tune_guide(context, guided, plain, score, rng)
        cost = replace(cost, guide=correction)
    return Tuned(cost, score, float(before))


def _tune_guide(
    context: DeviceContext,
    windows: Sequence[tuple[Window, Scale]],
    costs: Sequence[FittedCost],
    plain_score: float,
    rng: np.random.Generator,
) -> tuple[HostArray, float]:
    """Return a guide and its score. Each half of the pictures is merged by its own of the `costs`.

    That was fitted on the other half: a cost that had seen the labels would leave little to mend.
    """
    labelled = [(each[0], _labelled(context, *each, _PEAKS)) for each in windows]
    labelled += _copies(context, windows, rng)
    halves = [
        [
            graph._replace(scale=graph.scale._replace(merger=cost)).with_tokens(
                _PEAKS, window.tokens, window.places
            )[0]
            for window, graph in labelled
            if window.tokens is not None
        ]
        for cost in costs
    ]
    shipped = guide_cost.network(costs[0].purpose)

    def fit(examples: Examples) -> HostArray:
        if not len(examples.terms):
            return shipped
        return guide.fit(examples.weighted(1, _STAKE), _SCHEDULE, rng, shipped)

    def score(guides: Sequence[HostArray]) -> HostArray:
        both = [np.concatenate([c.weights, g]) for c, g in zip(costs, guides, strict=True)]
        return _quality(
            [
                [Merged.from_weights(each, both[h]) for each in halves[h][: len(windows)]]
                for h in (0, 1)
            ]
        )

    weights, parts = shipped, []
    for _ in range(_PASSES):
        for half, cost in enumerate(costs):
            found = _examples(halves[half], np.concatenate([cost.weights, weights]), rng)
            parts += [each.where(each.in_second_half == half) for each in found]
        examples = Examples.joined(parts)
        weights = fit(examples)
    others = [fit(examples.where(examples.in_second_half != half)) for half in (0, 1)]
    rivals = [((others[0] + others[1] + 2 * weights) / 4, score(others))]
    rivals.append((shipped.copy(), score(2 * [shipped])))
    weights, quality = max(rivals, key=lambda each: each[1][_best(each[1])])
    if quality[_best(quality)] < plain_score - _HALF_LOSS:  # The features only mislead.
        return np.zeros_like(weights), plain_score
    weights[learned_cost.OFFSET] -= scores.THRESHOLDS[_best(quality)]
    return weights, float(quality[_best(quality)])


def _trials(
    context: DeviceContext, pictures: Sequence[LabelledPicture], rng: np.random.Generator
) -> tuple[_Trial, _Trial, _Trial]:
    """Return the scale of `object_size`, twice its resolution, and that of no options."""
    bands, shape = pictures[0].stack.channels, pictures[0].stack.shape
    diameter = usual_diameter(pictures)

    def trial(purpose: Purpose, working: float, unit: float = 1) -> _Trial:
        cost = FittedCost(diameter, bands, working, unit, purpose, learned_cost.network(purpose))
        return _Trial.from_pictures(context, pictures, cost, rng)

    usual = finer = trial("objects", OBJECT_DIAMETER)
    if Granularity(merger=usual.cost).factors(shape):
        finer = trial("objects", 2 * OBJECT_DIAMETER)
    unit = math.prod(shape) / Granularity().regions / (math.pi / 4 * diameter**2)
    return usual, finer, trial("scene", diameter / math.prod(Granularity().factors(shape)), unit)


def _copies(
    context: DeviceContext, windows: Sequence[tuple[Window, Scale]], rng: np.random.Generator
) -> list[tuple[Window, LabelledGraph]]:
    """Return turned copies, each at another contrast and unit. Some have Ncut's superpixels."""
    count = min(_ENOUGH_PIXELS // sum(window.stack.size for window, _ in windows), _MOST_COPIES)
    methods = itertools.cycle([ncut.boundary_method(), _PEAKS, _PEAKS])
    graphs = []
    for turn, (window, scale) in itertools.product(range(1, max(count, 2)), windows):
        gain, growth = np.exp(rng.uniform(-_VARIETY, _VARIETY, 2))
        grown = scale._replace(unit=scale.unit * growth**2)
        turned = window.turned(turn)
        graphs.append((turned, _labelled(context, turned, grown, next(methods), gain)))
    return graphs


def _labelled(
    context: DeviceContext, window: Window, scale: Scale, method: LearnedMethod, gain: float = 1
) -> LabelledGraph:
    features = window.features(context, gain)
    return LabelledGraph.from_features(
        features, method, scale, [window.truth], 1, _PEAKS, window.second_half
    )


def _examples(
    graphs: Sequence[LabelledGraph], weights: HostArray, rng: np.random.Generator
) -> list[Examples]:
    pairs = math.ceil(_PAIRS_PER_LEVEL / len(graphs))

    def draw(job: tuple[LabelledGraph, np.random.Generator]) -> Examples:
        graph, own = job
        return graph.examples(_PEAKS, (weights, weights), pairs, _MIN_AREA * graph.scale.unit, own)

    with CpuBackend() as host:
        return host.map(draw, zip(graphs, rng.spawn(len(graphs)), strict=True), "gather")


def _quality(halves: Sequence[Sequence[Merged]]) -> HostArray:
    """Return the score at each threshold, with its own merges for each half."""
    parts = [scores.tallies(each, half) for half in (0, 1) for each in halves[half]]
    return scores.panoptic_quality(parts)


def _best(quality: HostArray) -> int:
    """Return the best threshold's place. Few objects give a ragged curve, so it is smoothed."""
    smooth = ndimage.gaussian_filter1d(quality, 1.5, mode="nearest")
    return int(np.argmax(smooth - 1e-3 * abs(scores.THRESHOLDS)))
