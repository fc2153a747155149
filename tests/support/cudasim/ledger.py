"""What a warm call asks of the device: ``python -m tests.support.cudasim.ledger ncut:1000 ...``.

A job is a method of `tests.support.calls` and the side of a channels-first picture, such as
``rrfcm:1000``. It is on the device, unless the job is ``rrfcm:1000:numpy``, or a batch of 64, such
as ``rrfcm:64:batch``. ``keyer:1440`` is a clip's third frame, of a moving subject, and
``keyer:160:take`` lists the waits of ten more too. ``tokens:9000`` is the `cosine_affinity`
of so many made-up tokens. The option ``features`` is the width of a made-up map.
Each prints one line of JSON.

Nothing here is a GPU time: `host_ms` is measured with the device switched off, so no card can beat
it. `modules` counts all that the process has loaded. `agreement` is with the CPU or, for a batch,
with single calls.
"""

import argparse
import itertools
import json
import os
import time
from functools import partial
from typing import NamedTuple

from tests.support import cudasim

_RUNNING, _RECORDING, _REPLAYING = range(3)


class Entry(NamedTuple):
    kind: str
    name: str
    bytes: int
    blocks: int
    instructions: int


def record(call):
    """Return the result of `call`, and its ledger."""
    driver = cudasim.start()
    driver.sim_set_mode(_RECORDING)
    try:
        result = call()
    finally:
        driver.sim_set_mode(_RUNNING)
    rows = (line.split() for line in driver.sim_ledger().decode().splitlines())
    return result, [Entry(kind, name, *map(int, numbers)) for kind, name, *numbers in rows]


def replay_seconds(call):
    """Return the host's own time for the call that was last recorded."""
    driver, seconds = cudasim.start(), []
    for _ in range(5):
        driver.sim_set_mode(_REPLAYING)
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    driver.sim_set_mode(_RUNNING)
    return min(seconds)


def summary(entries):
    def kilobytes(is_counted):
        return sum(entry.bytes for entry in entries if is_counted(entry)) // 1000

    # The pieces of a large copy keep the device busy, so their waits count as one.
    others = (entry.kind for entry in entries if entry.name != "pinned")
    runs = [(kind, len(list(run))) for kind, run in itertools.groupby(others)]
    return {
        "operations": sum(entry.kind not in ("download", "wait") for entry in entries),
        "waits": sum({"download": length, "wait": 1}.get(kind, 0) for kind, length in runs),
        "upload_kb": kilobytes(lambda entry: entry.kind == "upload"),
        "download_kb": kilobytes(lambda entry: entry.kind == "download"),
        "pageable_kb": kilobytes(lambda entry: entry.name == "pageable"),
        "one_block_kb": max((e.bytes for e in entries if e.blocks == 1), default=0) // 1000,
    }


def heaviest(entries, count):
    """Return the kernels with most instructions: launches, million instructions and megabytes."""
    totals = {}
    for entry in entries:
        launches, instructions, moved = totals.get(entry.name, (0, 0, 0))
        totals[entry.name] = launches + 1, instructions + entry.instructions, moved + entry.bytes
    ranked = sorted(totals.items(), key=lambda item: -item[1][1])[:count]
    return {name: (n, round(work / 1e6), round(moved / 1e6)) for name, (n, work, moved) in ranked}


def clip_frame(side, options, later):
    """Return a call that keys a clip's third frame, its ledger, and more figures."""
    import cupy
    import numpy as np

    from gpuseg.matting import Keyer
    from tests.support.calls import CALLS, channels_first

    shot = channels_first(CALLS["key"].inputs(side)[0])
    frames = [np.roll(shot, 3 * number, axis=1) for number in range(3 + later)]
    keyer, on_cpu = Keyer(**options), Keyer(**options)
    theirs = [on_cpu(frame, device="cpu").alpha for frame in frames[:3]][-1]
    first, second, third, *others = map(cupy.asarray, frames)
    keyer(first), keyer(second)
    state = vars(keyer).copy()

    def call():
        vars(keyer).update(state)  # Each replay is of the same frame.
        return keyer(third).alpha

    ours, entries = record(call)
    found = {"agreement": CALLS["key"].agreement(ours.get(), theirs)}
    if others:
        found["later_waits"] = [summary(record(partial(keyer, f))[1])["waits"] for f in others]
        record(call)
    return call, entries, found


def token_graph(size, options):
    """Return a call that links tokens, its ledger, and its agreement with the CPU."""
    import cupy

    from datasets.made_up.features import clustered_tokens
    from gpuseg.spectral import cosine_affinity

    tokens = clustered_tokens(size, 16)[0]
    is_sparse = "n_neighbors" in options  # CuPy's sparse type needs cuSPARSE, which is not here.
    given = tokens if is_sparse else cupy.asarray(tokens)
    call = partial(cosine_affinity, given, device="cuda", **options)
    ours, entries = record(call)
    theirs = cosine_affinity(tokens, device="cpu", **options)
    return (
        call,
        entries,
        float(1 - abs((ours if is_sparse else ours.get()) - theirs).sum() / theirs.sum()),
    )


def guided(method, side, width, is_batch):
    """As `token_graph`, for a segmenter with a map of `width` channels that follows the picture."""
    import cupy
    import numpy as np
    import torch

    from datasets.made_up.features import patch_features
    from tests.support.calls import channels_first

    images = method.batch(64, side)[0] if is_batch else channels_first(method.inputs(side)[0])[None]
    maps = np.stack(
        [channels_first(patch_features(each.transpose(1, 2, 0), width)) for each in images]
    )
    if is_batch:
        module = method.torch_module(device="cuda")
        call = partial(module, torch.from_numpy(images), features=torch.from_numpy(maps))
    else:
        call = partial(method, cupy.asarray(images[0]), features=cupy.asarray(maps[0]))
    ours, entries = record(call)
    ours = ours[-1].numpy() if is_batch else ours.get()
    theirs = method(images[-1], features=maps[-1], device="cpu")
    return call, entries, method.agreement(ours, theirs)


def measure(job, options, kernels):
    import cupy

    from tests.support.calls import CALLS, channels_first

    name, side, *form = job.split(":")
    method, more = CALLS.get(name), {}
    if "features" in options:
        call, entries, agreement = guided(method, int(side), options["features"], bool(form))
    elif name == "keyer":
        call, entries, more = clip_frame(int(side), options, 10 if form == ["take"] else 0)
        agreement = more.pop("agreement")
    elif name == "tokens":
        call, entries, agreement = token_graph(int(side), options)
    elif form == ["batch"]:
        import torch

        tensors = [torch.from_numpy(array) for array in method.batch(64, int(side))]
        call = partial(method.torch_module(device="cuda", **options), *tensors)
        result, entries = record(call)
        ours, some = (
            method.main_array(result)[::21].numpy(),
            zip(*(t[::21] for t in tensors), strict=True),
        )
        singles = [method(*each, device="cuda", **options).numpy() for each in some]
        agreement = float((ours == singles).mean())
    else:
        arrays = [channels_first(array) for array in method.inputs(int(side))]
        given = arrays if form == ["numpy"] else map(cupy.asarray, arrays)
        call = partial(method, *given, **options, **({"device": "cuda"} if form else {}))
        result, entries = record(call)
        agreement = method.agreement(cupy.asnumpy(result), method(*arrays, device="cpu", **options))
    found = {"job": job, "agreement": agreement, "modules": len(cudasim.modules)}
    return (
        found
        | more
        | summary(entries)
        | {"host_ms": round(replay_seconds(call) * 1e3, 1)}
        | heaviest(entries, kernels)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+")
    parser.add_argument("--options", type=json.loads, default={}, help="the method's, as JSON")
    parser.add_argument("--kernels", type=int, default=0, help="list this many of the heaviest")
    given = parser.parse_args()
    os.environ.update(GPUSEG_THREADS="1", OPENBLAS_NUM_THREADS="1")
    cudasim.start()
    from threadpoolctl import threadpool_limits

    from gpuseg.backend.device import choose_gpu

    threadpool_limits(1)  # For NumPy's BLAS, which is loaded already.
    choose_gpu("cuda")  # Its probe is a process's cost, not a call's.
    for job in given.jobs:
        print(json.dumps(measure(job, given.options, given.kernels)), flush=True)


if __name__ == "__main__":
    main()
