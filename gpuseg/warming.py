"""Compiling ahead of time."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial

import numpy as np

import gpuseg
from gpuseg.backend import Device, HostArray
from gpuseg.backend.cores import thread_count
from gpuseg.backend.device import choose_gpu
from gpuseg.backend.progress import report
from gpuseg.parameters import validation
from gpuseg.parameters.common import Progress
from gpuseg.parameters.declaration import validated

_SHAPE = 480, 640  # Large enough to be shrunk, and to be solved on several levels.
_DTYPES = "uint8", "uint16", "float32", "float64"


def _mattes(picture: HostArray, subject: HostArray, device: str) -> None:
    gpuseg.bayesian_matting(picture, gpuseg.matting.trimap_from_mask(subject), device=device)
    gpuseg.matting.refine(picture, subject[::2, ::2], device=device)


def _keys(picture: HostArray, subject: HostArray, device: str) -> None:
    if picture.ndim == 3:
        shot = np.where(subject[..., None], picture, picture.max() * np.array([0, 1, 0]))
        keyer = gpuseg.matting.Keyer()  # Its first frame is `key`'s.
        *_, matte = (keyer(shot.astype(picture.dtype), device=device) for _ in range(3))
        gpuseg.matting.composite(matte.foreground, matte.alpha, (1, 1, 1), device=device)


def _regions(picture: HostArray, subject: HostArray, device: str) -> None:
    labels = gpuseg.regions.split(subject, 20, device=device)
    for name in ("measure", "overlay", "mean_image"):
        getattr(gpuseg.regions, name)(labels, picture, device=device)
    gpuseg.regions.connected(labels, device=device)


def _plain(name: str, picture: HostArray, subject: HostArray, device: str) -> None:
    more = {"fuzzy_cmeans": [4], "watershed": [subject]}.get(name, [])
    getattr(gpuseg, name)(picture, *more, device=device)  # type: ignore[misc]


# Those that share kernels come together, and the slowest to compile first.
_GROUPS: list[dict[str, Callable[[HostArray, HostArray, str], None]]] = [
    {name: partial(_plain, name) for name in ("density_peaks", "normalized_cut")},
    {"bayesian_matting": _mattes, "key": _keys},
    {name: partial(_plain, name) for name in ("fuzzy_cmeans", "objects")},
    {name: partial(_plain, name) for name in ("felzenszwalb", "watershed", "slic")},
    {"regions": _regions},
]
NAMES = [name for group in _GROUPS for name in group]


@validated
def warm_up(
    names: Sequence[str] | None = None, *, device: Device = None, progress: Progress = None
) -> None:
    """Compile the kernels of the usual calls on all cores, into the caches that later calls read.

    Those are the default calls on grey and colour pictures of uint8, uint16, float32 and float64.
    Other options may compile a little more. A cache suits only the processor that filled it.

    Parameters
    ----------
    names : sequence of str
        Some of "felzenszwalb", "normalized_cut", "density_peaks", "fuzzy_cmeans", "watershed",
        "objects", "slic", "bayesian_matting", "key" and "regions". By default, all.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        With a GPU its kernels are compiled too, besides the CPU's that small pictures use.
    progress : callable
        As in `gpuseg.felzenszwalb`.
    """
    wanted = NAMES if names is None else [validation.one_of("names", n, NAMES) for n in names]
    # Numba compiles one kernel at a time, so each group gets a process.
    gpu = choose_gpu(device)
    devices = ["cpu"] if gpu is None else ["cpu", f"cuda:{gpu}"]
    groups = [own for group in _GROUPS if (own := [name for name in group if name in wanted])]
    calls = [f"_serve({group!r}, {each!r})" for each in devices for group in groups]
    start = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {__name__} import _serve"
    listening, speaking = os.pipe()

    def compile_in_process(call: str) -> None:
        done = subprocess.run(
            [sys.executable, "-c", f"{start}; {call}"],
            stdin=listening,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise RuntimeError(f"compiling failed: {done.stderr.strip()[-300:]}")

    pool = ThreadPoolExecutor(thread_count())
    try:
        jobs = [pool.submit(compile_in_process, call) for call in calls]
        report("compiling", 0, len(jobs))
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            report("compiling", done, len(jobs))
    finally:
        os.close(speaking)
        pool.shutdown(cancel_futures=True)
        os.close(listening)


def _serve(names: Sequence[str], device: str) -> None:
    """Compile until standard input closes, as it does when the caller stops or is killed."""

    def end_with_caller() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=end_with_caller, daemon=True).start()
    run(names, device)


def run(names: Sequence[str], device: str, dtypes: Sequence[str] = _DTYPES) -> None:
    y, x = np.indices(_SHAPE)
    subject = np.hypot(y - 240, x - 320) < 150
    colors = np.dstack([0.2 + 0.5 * subject, y / 2000, np.hypot(y % 60 - 30, x % 60 - 30) < 6])
    colors = 0.9 * colors + 0.1 * np.random.default_rng(0).random(colors.shape)
    calls = {name: call for group in _GROUPS for name, call in group.items()}
    for dtype in map(np.dtype, dtypes):
        picture = (colors * (np.iinfo(dtype).max if dtype.kind == "u" else 1)).astype(dtype)
        for name in names:
            for each in (picture, picture[..., 0]):
                calls[name](each, subject, device)
