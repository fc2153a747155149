"""Records what each method's default call compiles. Run it to rewrite ``first_calls.json``."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import skimage.data
from numba import types
from numba.core.dispatcher import Dispatcher

import gpuseg
from gpuseg.backend import assistants


def _calls():
    photo = np.pad(skimage.data.astronaut(), ((0, 0), (0, 128), (0, 0)), "edge")  # Of two tiles.
    trimap = np.array([0, 128, 255], np.uint8)[np.indices(photo.shape[:2])[0] // 171]
    shot = np.where(trimap[..., None], photo, np.array([20, 180, 40], np.uint8))
    return {
        "felzenszwalb": lambda: gpuseg.felzenszwalb(photo, device="cpu"),
        "fuzzy_cmeans": lambda: gpuseg.fuzzy_cmeans(photo, 4, device="cpu"),
        "density_peaks": lambda: gpuseg.density_peaks(photo, device="cpu"),
        "normalized_cut": lambda: gpuseg.normalized_cut(photo, device="cpu"),
        "bayesian_matting": lambda: gpuseg.bayesian_matting(photo, trimap, device="cpu"),
        "key": lambda: gpuseg.matting.key(shot, device="cpu"),
    }


# By an early kernel that other jobs seldom use. Methods that begin alike share one list.
_GROUPS = {
    "_weigh_blocks": ["felzenszwalb"],
    "rescale_to_planes": ["fuzzy_cmeans"],
    "raise_contrast": ["density_peaks", "normalized_cut"],
    "decode_trimaps": ["bayesian_matting"],
    "flag_cells": ["key"],
}


def name_of(kind):
    if isinstance(kind, types.BaseTuple):
        own = getattr(kind, "instance_class", tuple)
        return [f"{own.__module__}:{own.__name__}", *map(name_of, kind)]
    if isinstance(kind, types.Array):
        return f"{kind.dtype} {kind.ndim} {kind.layout}" + " readonly" * (not kind.mutable)
    return str(kind)


def _print_kernels(method):
    """It needs a new process, in which each kernel is loaded or compiled."""
    found = {}
    compile_ = Dispatcher.compile

    def recording(kernel, signature):
        if sys._getframe(1).f_code.co_name != "get_call_template":  # Or a kernel calls it.
            own = found.setdefault(f"{kernel.py_func.__module__}:{kernel.__name__}", [])
            if (named := list(map(name_of, signature))) not in own:
                own.append(named)
        return compile_(kernel, signature)

    Dispatcher.compile = recording
    _calls()[method]()
    print(json.dumps(found))


def record():
    def kernels_of(method):
        command = assistants.python_running(
            f"from tests.support.first_calls import _print_kernels as run; run({method!r})"
        )
        return json.loads(subprocess.check_output(command))

    lists = {}
    for start, group in _GROUPS.items():
        kernels, *others = map(kernels_of, group)
        names = [name for name in kernels if all(name in other for other in others)]
        (first,) = (name for name in names if name.endswith(f":{start}"))
        lists[group[0]] = {name: kernels[name] for name in names[names.index(first) :]}
    return lists


if __name__ == "__main__":
    blocks = (
        f'"{method}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(each)}' for name, each in later.items())
        + "\n}"
        for method, later in record().items()
    )
    path = Path(assistants.__file__).with_name("first_calls.json")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")
