"""Fit the networks of the merge cost: ``python -m training --only merge_cost``.

Each predicts whether two neighbouring regions lie in different true regions. It sees the pairs met
while merging by the fit before, starting from a plain formula. This rewrites ``learned_cost.npz``.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from datasets import bsds500, kinds, merge_probe, scenes
from datasets.merge_probe import BOUNDARY, NETWORKS
from gpuseg.algorithms.dpc.algorithm import PixelPeaks
from gpuseg.backend import device_context
from gpuseg.backend.cores import one_thread, thread_count
from gpuseg.fitting import network
from gpuseg.fitting.examples import SPECTRAL_TERMS, Examples, LabelledGraph
from gpuseg.hierarchy import columns
from gpuseg.hierarchy.kernels import learned_cost
from gpuseg.hierarchy.scale import Scale
from training import weight_files
from training.merge_cases import training_sources

FILE = Path(learned_cost.__file__).with_suffix(".npz")
PASSES = 4
PAIRS_PER_LEVEL = 120
EPOCHS = 6
SCHEDULE = network.Schedule(steps=2000, batch=1024, rate=0.01, decay=0.05, jitter=0.08)
# Added to a purpose's costs after the fit. It was chosen on kinds that are not fitted on.
OFFSETS = {"scene": 0, "objects": -0.15}

PLAIN_FORMULA = learned_cost.linear(
    {columns.BROAD_EDGE: 0.5, learned_cost.COLOR_DISTANCE: 0.5, learned_cost.SMALLER: 0.3}, 4
)


def examples_of(networks, turn, seed, number, source):
    """Each case has its own generator, so any number of processes fits the same."""
    rng = np.random.default_rng([turn, number, seed])
    case = source.make(rng)
    method = (PixelPeaks(), BOUNDARY)[(number + turn) % 2]
    weights = networks[0], networks[method is BOUNDARY]
    with one_thread(), device_context(case.picture, "cpu") as context:
        features = merge_probe.features_of(context, case.picture)
        scale = Scale(source.purpose, case.unit, 1, 1, case.truths[0].size)
        labelled = LabelledGraph.from_features(
            features, method, scale, case.truths, round(case.slack), links=BOUNDARY
        )
        found = labelled.examples(BOUNDARY, weights, PAIRS_PER_LEVEL, case.min_area, rng)
    return found.weighted(source.weight, source.stake)


def fit(seed, examples, unused):
    steps = max(EPOCHS * len(examples.terms) // SCHEDULE.batch, SCHEDULE.steps)
    return network.fit(
        examples, SCHEDULE._replace(steps=steps), np.random.default_rng(seed), unused
    )


def fit_purpose(sources, seed):
    """Return a purpose's two networks: without Ncut's terms, and with them."""
    networks, passes = (PLAIN_FORMULA, PLAIN_FORMULA), []
    with threadpool_limits(1), ProcessPoolExecutor(thread_count()) as pool:
        for turn in range(PASSES):
            some = sources if turn else sources[::3]
            gather = partial(examples_of, networks, turn, seed)
            passes.append(Examples.joined(pool.map(gather, range(len(some)), some, chunksize=4)))
            found = Examples.joined(passes[1:] or passes)
            both = found, found.where(found.is_late)
            networks = list(pool.map(partial(fit, seed), both, (SPECTRAL_TERMS, [])))
            print(f"{sources[0].purpose}: pass {turn + 1} of {PASSES} is done", flush=True)
    for weights in networks:
        weights[learned_cost.OFFSET] += OFFSETS[sources[0].purpose]
    return networks


def train(seed):
    sources, networks = training_sources(), {}
    data = {"bsds500": bsds500.digest()}
    data |= {kind: scenes.digest(kind) for kind in ("fluorescence", "aerial")}
    data |= {kind: kinds.digest(kind) for kind in kinds.FOR_MERGING}
    for purpose in "scene", "objects":
        own = [source for source in sources if source.purpose == purpose]
        networks[purpose], networks[f"{purpose}_spectral"] = fit_purpose(own, seed)
    probes = {name: merge_probe.probe(name) for name in NETWORKS}
    weight_files.save(FILE, networks, probes, data, seed)
