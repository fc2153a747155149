"""Gate 4: each method through the real CuPy, within its budgets. Each job takes a new process."""

import json
import sys

import pytest

from tests.support import gates, processes
from tests.support.calls import CALLS

# At most so many operations, waits and compiled modules, for a channels-first megapixel.
BUDGETS = {
    "felzenszwalb": (240, 15, 12),
    "ncut": (440, 14, 33),
    "dpc": (370, 14, 32),
    "rrfcm": (60, 8, 5),
    "matting": (150, 10, 14),
    "key": (180, 6, 18),
    "objects": (290, 9, 45),
    "watershed": (55, 7, 12),
    "slic": (80, 4, 11),
}
KEYER_OPERATIONS = 125  # Of a clip's frame. 150 take about 1.5 units of the host's time.
# A batch of 64 may cost this many times one picture's budget. Then its pictures' side and options.
BATCHES = {
    "felzenszwalb": (2, 64, {}),
    "rrfcm": (3, 40, {"n_init": 2}),  # All runs share their launches, and two simulate quickly.
    "matting": (3, 144, {}),
    "slic": (1, 40, {"max_num_iter": 1}),
    "ncut": (1, 40, {}),
    "dpc": (1, 40, {"object_size": 30}),
}


@pytest.fixture(autouse=True)
def _simulator():
    gates.require_simulator()


def simulate(*arguments):
    done = processes.run([sys.executable, *arguments], processes.ROOT)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ledger(job, options=None):
    return simulate(
        "-m", "tests.support.cudasim.ledger", job, "--options", json.dumps(options or {})
    )


def excesses(found, operations, waits, one_block_kb=1000):
    limits = {"operations": operations, "waits": waits, "one_block_kb": one_block_kb}
    return {name: found[name] for name, limit in limits.items() if found[name] > limit}


@pytest.mark.parametrize("name", BUDGETS)
def test_a_megapixel_agrees_with_the_cpu_within_its_budget(name):
    found, (*budget, modules) = ledger(f"{name}:1000"), BUDGETS[name]
    assert found["agreement"] >= CALLS[name].least_agreement
    assert excesses(found, *budget) == {}
    assert found["modules"] <= modules


@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_equals_single_calls_within_its_budget(torch, name):
    times, side, options = BATCHES[name]
    found = ledger(f"{name}:{side}:batch", options)
    assert found["agreement"] == 1
    # Such small pictures' last edges fit one block, and each reads the whole merge network.
    one_block_kb = 7500 if name == "dpc" else 1000
    assert excesses(found, *(times * limit for limit in BUDGETS[name][:2]), one_block_kb) == {}


@pytest.mark.parametrize("name", ["ncut", "dpc"])
def test_objects_agree_with_the_cpu_within_the_same_budget(name):
    found = ledger(f"{name}-objects:500")
    assert found["agreement"] >= CALLS[name].least_agreement
    assert excesses(found, *BUDGETS[name][:2]) == {}


def test_a_clips_frames_agree_with_the_cpu_and_seldom_wait():
    found = ledger("keyer:300:take")  # Three levels. At 1080p, a fourth takes 20 more.
    assert found["agreement"] >= 0.999
    assert excesses(found, KEYER_OPERATIONS, 0) == {}
    assert sum(waits > 0 for waits in found["later_waits"]) == 1


@pytest.mark.parametrize(
    ("size", "options", "operations", "waits", "download_kb"),
    [(300, {}, 18, 2, 0), (8300, {"n_neighbors": 4}, 130, 7, 300)],  # That is the sparse result.
)
def test_a_graph_of_tokens_is_within_its_budget(size, options, operations, waits, download_kb):
    found = ledger(f"tokens:{size}", options)
    assert found["agreement"] >= 0.99
    assert excesses(found, operations, waits) == {}
    assert found["download_kb"] <= download_kb


def test_features_stay_on_the_device_within_their_budget():
    found = ledger("dpc:448", {"features": 384})
    assert found["agreement"] >= CALLS["dpc"].least_agreement
    assert excesses(found, BUDGETS["dpc"][0] + 25, BUDGETS["dpc"][1] + 1) == {}
    assert found["download_kb"] < 32 * 32 * 384 * 4 / 1000 / 4  # A quarter of the map.


def test_a_large_numpy_call_crosses_through_pinned_memory():
    found = ledger("rrfcm:1200:numpy", {"max_iter": 1})
    assert found["agreement"] >= CALLS["rrfcm"].least_agreement
    assert found["upload_kb"] >= 3 * 1440
    assert found["download_kb"] >= 4 * 1440
    assert 0 < found["pageable_kb"] < 100


def test_planted_faults_show_on_the_simulator():
    found = simulate("-m", "tests.gates.planted_calls")
    assert found["denormal guard"] == "nan"
    assert found["0-d size"] == "TypeError"
    assert excesses(found["a wait in every step"], *BUDGETS["matting"][:2]).keys() >= {"waits"}
    assert excesses(found["one block"], 5, 5).keys() == {"one_block_kb"}
