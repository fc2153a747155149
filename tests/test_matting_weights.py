"""The shipped networks of matting and keying, checked without the data sets."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import gpuseg
from datasets import photos
from datasets.made_up import composites, rough_masks, shoots
from datasets.matting_probe import probe, using
from gpuseg.algorithms.matting.solve.kernels import band_distances, input_names, network

NETWORKS = pytest.mark.parametrize("purpose", input_names.BY_NETWORK)
SHAPE = 200, 240
# The mean error of alpha, in 8-bit levels, on each sharp subject and each blurred one. A score that
# falls counts too: a fault can help on a few pictures. A refit sets them anew.
SCORES = {
    "mask": (2.583, 1.589, 5.619, 3.603, 11.88, 3.27, 5.774, 8.989, 6.918, 11.869),
    "matte": (2.102, 1.591, 3.869, 1.06, 12.897, 3.069, 2.484, 4.143, 2.24, 17.441),
    "key": (0.428, 0.384, 1.459, 0.543, 7.542, 1.841, 1.101, 2.89, 1.739, 16.859),
}
TOLERANCE = 0.02


def drifted(purpose, device="cpu"):
    """Return the inputs whose name, place or mean is not the weight file's."""
    with np.load(Path(network.__file__).with_name(f"{purpose}.npz")) as file:
        fitted = zip(file[f"{purpose}.inputs"], file[f"{purpose}.probe"], strict=True)
    return {
        name
        for (name, mean), then in zip(probe(purpose, device).items(), fitted, strict=True)
        if name != then[0] or mean != pytest.approx(then[1], rel=1e-3, abs=1e-4)
    }


@NETWORKS
def test_the_inputs_are_those_of_the_fit(fast_device, purpose):
    assert drifted(purpose, fast_device) == set()


@NETWORKS
def test_a_changed_input_is_found(monkeypatch, purpose):
    in_columns = band_distances.in_columns
    monkeypatch.setattr(band_distances, "in_columns", lambda *given: in_columns(*given).clip(0, 15))
    assert {"background_distance", "foreground_distance"} <= drifted(purpose)


@NETWORKS
def test_a_changed_order_is_found(monkeypatch, purpose):
    first, second, *rest = input_names.BY_NETWORK[purpose]
    monkeypatch.setitem(input_names.BY_NETWORK, purpose, (second, first, *rest))
    assert drifted(purpose) == {first, second}


@cache
def cases(purpose, blur):
    """Return calls on furry blobs cut from photographs, each with its true alpha."""
    pictures = [composites.resized(photos.photo(n) / 255, SHAPE).clip(0, 1) for n in photos.BUNDLED]
    found = []
    for seed, front in enumerate(pictures):
        rng = np.random.default_rng(seed)
        y, x = np.indices(SHAPE) / np.reshape(SHAPE, (2, 1, 1)) - 0.5
        radius = 0.28 + 0.04 * np.sin((3 + seed) * np.arctan2(y, x))
        blob = composites.blurred(np.float32(np.hypot(y, x) < radius), 0.7)
        front, alpha = composites.furry(rng, front, blob)
        front, alpha = (composites.blurred(a, blur) for a in (front * alpha[..., None], alpha))
        if purpose == "key":
            color = np.float32([(0.1, 0.7, 0.15), (0.1, 0.25, 0.75), (0.36, 0.42, 0.14)][seed % 3])
            behind = shoots.lit_screen(rng, color, SHAPE)
            solve = partial(gpuseg.matting.key, screen=tuple(color.tolist()))
        else:
            behind = composites.blurred(pictures[seed - 1], blur)
            solve = partial(gpuseg.bayesian_matting, trimap=composites.hugging(alpha, 4))
        if purpose == "mask":
            solve = partial(gpuseg.matting.refine, mask=rough_masks.predicted(rng, alpha))
        picture = composites.shot(rng, front + (1 - alpha[..., None]) * behind, 0.004)
        found.append((partial(solve, picture), alpha))
    return found


def errors(purpose, device="cpu"):
    every = cases(purpose, blur=0) + cases(purpose, blur=3)
    return np.array(
        [255 * abs(solve(device=device).alpha - alpha).mean() for solve, alpha in every]
    )


@NETWORKS
def test_composites_score_as_they_did(fast_device, purpose):
    assert errors(purpose, fast_device) == pytest.approx(SCORES[purpose], rel=TOLERANCE)


def layers_of(weights, purpose):
    """Return a view of each layer: a row for each of its inputs, and then one of biases."""
    first_end = (len(input_names.BY_NETWORK[purpose]) + 1) * network.FIRST
    first, second, last = np.split(
        weights, [first_end, first_end + (network.FIRST + 1) * network.SECOND]
    )
    return (
        first.reshape(-1, network.FIRST),
        second.reshape(-1, network.SECOND),
        last.reshape(network.SECOND + 1, -1),
    )


def shift_bias(output, step, layers):
    layers[-1][-1, output] += step


def zero_layer(number, layers):
    layers[number][:-1] = 0


def swap_inputs(one, other, layers):
    layers[0][[one, other]] = layers[0][[other, one]]


FAULTS = {
    "more opaque": partial(shift_bias, network.OFFSET, 0.02),
    "less opaque": partial(shift_bias, network.OFFSET, -0.02),
    "less confident": partial(shift_bias, network.LOG_CONFIDENCE, -3),
    "no first layer": partial(zero_layer, 0),
    "no last layer": partial(zero_layer, 2),
    "swapped evidence": partial(
        swap_inputs, input_names.CLEAR_EVIDENCE, input_names.OPAQUE_EVIDENCE
    ),
    "swapped distances": partial(
        swap_inputs, input_names.BACKGROUND_DISTANCE, input_names.FOREGROUND_DISTANCE
    ),
}


@NETWORKS
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_the_scores(purpose, fault):
    weights = network.weights_of(purpose).copy()
    FAULTS[fault](layers_of(weights, purpose))
    with using(weights):
        assert errors(purpose) != pytest.approx(SCORES[purpose], rel=TOLERANCE)
