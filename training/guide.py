"""Fit the guides, which correct the merge cost by a network's features: ``--only guide``.

One guide serves any backbone, because it is fitted on several, and on maps that mislead. This
needs torch and transformers, and rewrites ``guide_cost.npz``. Refit it after the merge cost.
"""

from pathlib import Path

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from datasets import backbones, bsds500, merge_probe, scenes
from datasets.made_up.features import quilt
from datasets.made_up.scenes import log_uniform
from gpuseg import io
from gpuseg.algorithms.dpc.algorithm import PixelPeaks
from gpuseg.backend import device_context
from gpuseg.fitting import guide, network
from gpuseg.fitting.examples import Examples, LabelledGraph
from gpuseg.hierarchy.kernels import guide_cost, learned_cost
from gpuseg.hierarchy.scale import REGIONS_PER_FRAME, Scale
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging.inputs.feature_maps import validate_maps
from training import weight_files
from training.merge_cases import Case, shrunk, training_sources

FILE = Path(guide_cost.__file__).with_suffix(".npz")
PASSES = 2
PAIRS_PER_LEVEL = 80
# 200 photographs are soon learnt by heart, so each fit is short. One network imitates their mean.
SCHEDULE = network.Schedule(steps=3000, batch=1024, rate=0.01, decay=0.05, jitter=0.03)
IMITATION = network.Schedule(steps=12000, batch=1024, rate=0.01, decay=0.01, jitter=0.005)
FITS = 8
_QUILTS = 50
_MINOR = 0.25  # The weight of all but a backbone's map of a photograph.
SIZE_POWER = -0.25  # Of a pair's weight: the few large pairs are the noisiest.
OFFSETS = {"scene": -0.15, "objects": 0}  # Added after the fit.


def real_maps(photo, has_half=True):
    dino, resnet = backbones.dino(photo), backbones.resnet(photo)
    maps = dino | {f"stage{number}": each for number, each in resnet.items()}
    if has_half:
        maps["half"] = backbones.dino(photo, 0.5)["tokens"]
    return {name: np.float16(each) for name, each in maps.items()}


def narrow(cells, rng):
    """A few principal components, as people reduce a map to look at it."""
    flat = np.float32(cells).reshape(-1, cells.shape[-1])
    flat -= flat.mean(axis=0)
    return (flat @ np.linalg.eigh(flat.T @ flat)[1][:, -rng.choice([1, 3, 6, 16]) :]).reshape(
        *cells.shape[:2], -1
    )


def informed(truth, rng):
    """What a network that was trained on these very regions might give: codes, or classes."""
    stride, width = rng.choice([2, 4, 7]), rng.choice([3, 8, 32, 64])
    codes = rng.standard_normal((truth.max() + 2, width))
    if width > 3 and rng.random() < 0.4:
        codes = np.eye(width)[np.arange(len(codes)) % width]
    cells = ndimage.uniform_filter(codes[truth[::2, ::2]], (stride, stride, 1))
    cells = cells[stride // 2 :: stride, stride // 2 :: stride]
    return cells + rng.standard_normal(cells.shape) * cells.std() * log_uniform(rng, 0.01, 1)


def photographs(rng):
    """Yield each case, its method, the arguments of `Examples.weighted`, and its maps."""
    stranger = None
    for number, paths in enumerate(bsds500.cases("train")):
        photo, truths = io.read_image(paths[0]), io.read_truths(paths[1])
        maps = real_maps(photo, number % 2)
        stranger = stranger or maps
        for copy, turn in enumerate([lambda x: x, np.fliplr, lambda x: x.swapaxes(0, 1)]):
            picture, own = shrunk(photo, truths, rng.choice([1.3, 2]) if copy == 2 else 1)
            picture = picture ** np.float32(np.exp(rng.uniform(-0.25, 0.25)))
            unit = own[0].size / REGIONS_PER_FRAME / (rng.choice([1, 1, 2]) if copy == 2 else 1)
            others = [maps[name] for name in maps if name not in ("tokens", "stage3")]
            others += [narrow(maps["tokens"], rng), stranger[rng.choice(["tokens", "stage3"])]]
            chosen = [maps["tokens"], maps["stage3"], others[rng.integers(len(others))]]
            case = Case(turn(picture), list(map(turn, own)), unit, 5 + unit / 400)
            method = merge_probe.BOUNDARY if copy == 2 else PixelPeaks()
            yield case, method, (1, 1.35), map(turn, chosen)
            if copy == number % 3:
                cells = informed(own[rng.integers(len(own))], rng)
                yield case, method, (_MINOR, 1.35), [turn(cells)]
        stranger = maps


def quilts(purpose, rng):
    """As `photographs`, where only the map says which patches belong together."""
    for _ in range(_QUILTS):
        shape, things = rng.integers(120, 300, 2), rng.integers(3, 16 if purpose == "scene" else 40)
        patches = round(things * log_uniform(rng, 1, 8))
        picture, truth = quilt(rng, shape, things, patches, *rng.uniform((8, 1), (90, 16)))
        unit = truth.size / (REGIONS_PER_FRAME if purpose == "scene" else things)
        case = Case(picture, [truth], unit, unit / 100)
        yield case, PixelPeaks(), (_MINOR, 1.35), [informed(truth, rng) for _ in range(2)]


def other_pictures(purpose, rng):
    """As `photographs`, for some of the other pictures that the merge cost is fitted on."""
    sources = [
        each
        for each in training_sources(has_kinds=False)
        if each.purpose == purpose and each.make.func.__name__ not in ("_photograph", "_mosaic")
    ]
    for source in sources[::3]:
        case = source.make(rng)
        values = np.atleast_3d(np.ma.filled(case.picture, 0))[..., :3]
        values = values if values.shape[-1] == 3 else values[..., :1].repeat(3, axis=-1)
        photo = 255 * (values - values.min()) / (np.ptp(values) + 1e-9)
        scale = rng.choice([1, 2]) if max(photo.shape) < 300 else 1
        chosen = [backbones.dino(photo, scale)["tokens"]]
        chosen.append(backbones.resnet(photo, scale)[rng.choice([2, 3])])
        chosen.append(informed(case.truths[0], rng) if rng.random() < 0.5 else chosen[0][::-1])
        yield case, PixelPeaks(), (_MINOR, source.stake), chosen


def cases_for(purpose, rng):
    yield from photographs(rng) if purpose == "scene" else ()
    yield from quilts(purpose, rng)
    yield from other_pictures(purpose, rng)


def guided_graphs(purpose, cases):
    """Return each map's graph, with its plain cost, its least area and its weighting."""
    found = []
    for case, method, weighting, maps in cases:
        picture, shape = case.picture.copy(), case.truths[0].shape
        with device_context(picture, "cpu") as context:
            scale = Scale(purpose, case.unit, 1, 1, case.truths[0].size)
            features = merge_probe.features_of(context, picture)
            plain = LabelledGraph.from_features(
                features, method, scale, case.truths, round(case.slack), links=method
            )
            for cells in maps:
                given = validate_maps(context, cells, cells.shape[:2], 2)._replace(covered=shape)
                if (tokens := Tokens.from_maps(context.backend, given, 1)) is not None:
                    graph, weights = plain.with_tokens(method, tokens)
                    graph = graph._replace(overlaps=[each.toarray() for each in graph.overlaps])
                    found.append((graph, weights, case.min_area, weighting))
    return found


def fit(graphs, rng):
    weights, parts = np.zeros(guide_cost.GUIDE, np.float32), []
    for _ in range(PASSES):
        for graph, plain, min_area, weighting in graphs:
            found = guide.examples(graph, plain, weights, PAIRS_PER_LEVEL, min_area, rng)
            parts.append(found.weighted(*weighting))
        examples = Examples.joined(parts)
        sizes = np.exp2(examples.terms[:, learned_cost.SMALLER + learned_cost.SIZE])
        examples = examples._replace(weight=examples.weight * sizes.clip(0.01, 2) ** SIZE_POWER)
        weights = guide.fit(examples, SCHEDULE, rng)
    fits = [weights, *(guide.fit(examples, SCHEDULE, rng) for _ in range(FITS - 1))]
    costs = np.mean([outputs(each, examples.terms) for each in fits], axis=0)
    costs += examples.terms[:, guide_cost.PLAIN_COST]
    return guide.fit(examples._replace(target=np.tanh(costs / 2) / 2 + 0.5), IMITATION, rng)


def outputs(weights, terms):
    net = learned_cost.Layers.from_weights(weights)
    x = terms.clip(net.lows, net.highs)
    return np.maximum(x @ net.hidden + net.biases, 0) @ net.outputs + x @ net.skips + net.offset


def train(seed):
    networks = {}
    for purpose in OFFSETS:
        graphs = guided_graphs(purpose, cases_for(purpose, np.random.default_rng(seed)))
        with threadpool_limits(1):
            networks[purpose] = fit(graphs, np.random.default_rng(seed))
        networks[purpose][learned_cost.OFFSET] += OFFSETS[purpose]
    save(networks, seed)


def save(networks, seed):
    data = {"bsds500": bsds500.digest()}
    data |= {kind: scenes.digest(kind) for kind in ("fluorescence", "aerial")}
    probes = {name: merge_probe.guide_probe(name) for name in networks}
    weight_files.save(FILE, networks, probes, data, seed)
