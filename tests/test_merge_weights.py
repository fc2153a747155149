"""The merge cost's four networks, guarded without the data sets."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gpuseg
from datasets import bsds500, kinds, merge_probe, photos, scenes
from datasets.made_up import scenes as drawn
from gpuseg import metrics
from gpuseg.algorithms.dpc import algorithm as dpc
from gpuseg.hierarchy import pixel_features
from gpuseg.hierarchy.kernels import guide_cost, learned_cost
from gpuseg.hierarchy.kernels.learned_cost import BIASES, OFFSET, SKIPS, TERMS

RECORD = dict(np.load(Path(learned_cost.__file__).with_suffix(".npz")))
NETWORKS = pytest.mark.parametrize("network", merge_probe.NETWORKS)
PROBE_TOLERANCE = 0.005  # In octaves. Rounding on another processor moves a few superpixels.

# For each network: the fewest and the most regions in the bundled pictures, and the least mean
# covering of the drawn ones. A bias that is out by one about halves or doubles the regions.
LIMITS = {
    "scene": (60, 76, 0.92),
    "scene_spectral": (61, 77, 0.89),
    "objects": (66, 89, 0.73),
    "objects_spectral": (65, 88, 0.67),
}

# The mean cost of the probe's merges, which shows faults too small for the scores. A refit sets it.
MEAN_COSTS = {
    "scene": -6.206,
    "scene_spectral": -6.522,
    "objects": -4.918,
    "objects_spectral": -4.958,
}
COST_TOLERANCE = 0.01


def drifted(network):
    """Return the inputs whose name, place or mean on the probe is not that of the fit."""
    fitted = zip(RECORD[f"{network}.inputs"], RECORD[f"{network}.probe"], strict=True)
    return [
        name
        for (name, mean), (then, was) in zip(
            merge_probe.probe(network).items(), fitted, strict=True
        )
        if name != then or not abs(mean - was) < PROBE_TOLERANCE
    ]


@NETWORKS
def test_the_inputs_are_those_of_the_fit(network):
    assert drifted(network) == [], "refit with `python -m training --only merge_cost`"


@pytest.mark.parametrize(
    ("module", "constant", "drifts"),
    [(pixel_features, "_OCTAVES_FROM", "pair.texture_chi2"), (dpc, "_PIXEL_CUTOFF", "pair.pixels")],
)
def test_a_planted_change_of_a_tenth_is_found(monkeypatch, module, constant, drifts):
    monkeypatch.setattr(module, constant, 1.1 * getattr(module, constant))
    assert drifts in drifted("scene")


@pytest.mark.parametrize("purpose", ["scene", "objects"])
def test_the_guides_inputs_are_those_of_the_fit(purpose):
    record, probe = (
        np.load(Path(guide_cost.__file__).with_suffix(".npz")),
        merge_probe.guide_probe(purpose),
    )
    assert list(probe) == list(record[f"{purpose}.inputs"])
    drift = abs(record[f"{purpose}.probe"] - list(probe.values())).max()
    assert drift < PROBE_TOLERANCE, "refit with `python -m training --only guide`"


def test_a_planted_change_of_order_is_found(monkeypatch):
    monkeypatch.setitem(learned_cost.FOR_CUDA, "FINE", learned_cost.BROAD)
    monkeypatch.setitem(learned_cost.FOR_CUDA, "BROAD", learned_cost.FINE)
    assert drifted("scene") == ["smaller.broad", "smaller.fine", "larger.broad", "larger.fine"]


def test_the_data_are_those_of_the_fit():
    digests = {kind: scenes.digest(kind) for kind in ("fluorescence", "aerial")}
    assert ({"bsds500": bsds500.digest()} | digests).items() <= dict(
        RECORD["data"].tolist()
    ).items()


@pytest.mark.parametrize("kind", kinds.FOR_MERGING)
def test_the_open_sets_are_those_of_the_fit(kind):
    assert dict(RECORD["data"].tolist())[kind] == kinds.digest(kind)


@cache
def cases(purpose):
    """Return the options, bundled pictures, and drawn ones with their truths."""
    rng = np.random.default_rng(1000)
    if purpose == "scene":
        bundled = [photos.photo(name)[::2, ::2] for name in photos.BUNDLED]
        made = [draw(rng, (150, 180), 40) for draw in 5 * (drawn.objects, drawn.patchwork)]
        return {}, bundled, made
    bundled = [photos.photo("immunohistochemistry")[:256, :256], photos.photo("coins")[::2, ::2]]
    return {"object_size": 20}, bundled, [drawn.tissue(rng, (180, 180), 20) for _ in range(3)]


def scores(network):
    purpose, _, is_spectral = network.partition("_")
    segment = gpuseg.normalized_cut if is_spectral else gpuseg.density_peaks
    options, bundled, made = cases(purpose)
    regions = sum(int(segment(picture, **options, device="cpu").max()) for picture in bundled)
    coverings = [
        metrics.covering(segment(picture, **options, device="cpu"), truth, device="cpu")
        for picture, truth, _ in made
    ]
    return regions, np.mean(coverings)


def is_within_limits(network, regions, covering):
    fewest, most, least_covering = LIMITS[network]
    return fewest <= regions <= most and covering >= least_covering


@NETWORKS
def test_bundled_and_drawn_pictures_score_as_they_should(network):
    regions, covering = scores(network)
    assert is_within_limits(network, regions, covering)


def mean_cost(network):
    graph = merge_probe.probe_graph(network)
    return graph.merge_tree(learned_cost.network(network), merge_probe.UNIT).cost.mean()


@NETWORKS
def test_the_probe_costs_what_it_did_after_the_fit(network):
    assert mean_cost(network) == pytest.approx(MEAN_COSTS[network], abs=COST_TOLERANCE)


def shifted(weights, by):
    weights[OFFSET] += by


def swapped(weights, names):
    places = [learned_cost.term_names().index(name) for name in names]
    for rows in weights[:BIASES].reshape(TERMS, -1), weights[SKIPS : SKIPS + TERMS]:
        rows[places] = rows[places[::-1]]


@NETWORKS
@pytest.mark.parametrize(
    ("fault", "argument"),
    [
        (shifted, -1),
        (shifted, 1),
        (swapped, ("boundary.length", "boundary.fine_edge")),
        (swapped, ("smaller.size", "larger.size")),
    ],
)
def test_a_planted_fault_in_the_weights_is_found(monkeypatch, network, fault, argument):
    networks = RECORD | {network: RECORD[network].copy()}
    fault(networks[network], argument)
    monkeypatch.setattr(learned_cost, "network", networks.__getitem__)
    assert not is_within_limits(network, *scores(network))
    assert mean_cost(network) != pytest.approx(MEAN_COSTS[network], abs=COST_TOLERANCE)
