"""Every kernel's CUDA body against its CPU body, on the arguments that real calls give it.

The calls run on the CPU, and some launches of each kernel are repeated on CUDA. In the emulator an
int may then hold no more than the picture's size, so an int32 offset overflows.
"""

import importlib
import pkgutil
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest

import gpuseg
from datasets import photos
from datasets.made_up.drawings import discs
from datasets.made_up.features import patch_features
from datasets.made_up.mattes import before_a_screen, soft_disc
from gpuseg import metrics, regions, spectral
from gpuseg.algorithms.matting import algorithm as matting
from gpuseg.backend import CpuBackend, cuda, device_context
from gpuseg.backend.kernel import Kernel
from gpuseg.hierarchy.kernels import boundaries
from gpuseg.imaging.inputs import mattes
from gpuseg.imaging.inputs.batch_images import validate_stacks

PHOTO = photos.crop(45, 61)
MASK = np.hypot(*np.indices(PHOTO.shape[:2])) > 9
BANDS = np.dstack([PHOTO, PHOTO[::-1, :, :2]])
DISCS = discs(2, 2, 3, 36, (4, 6))[0]
SHOT = before_a_screen((0.2, 0.7, 0.3), 48)[0]
LABELS = PHOTO[..., 0] // 40

_REPEATS = 3  # Of each kernel with each set of argument types, in a call.
_TOLERANCE = 2e-5  # Of an array's largest value.
# Sums in another order, and solves that stop at a step of 1e-3.
_TOLERANCES = {"fuzzy_pass": 1e-4, "alternate": 5e-3}
# Only the roots of their `parent` matter.
_FORESTS = "unite_strong", "flatten", "read_roots"


def matte_stack(solver, bands, gain=1):
    image, trimap, *_ = soft_disc()
    images = np.stack([image[..., bands], image[::-1, ::-1][..., bands]]).transpose(0, 3, 1, 2)
    images = images * gain
    with device_context(None, "cpu") as context:
        ((_, stack),) = validate_stacks(context, images, None, None, "layers")
        states = mattes.validate_trimaps(context, np.stack([trimap, trimap[::-1, ::-1]]))
        matting.find_layers(context.backend, stack, states, matting.Parameters(solver, True))


def fuzzy(image=PHOTO, **options):
    gpuseg.fuzzy_cmeans(image, 3, n_init=2, max_iter=2, channel_axis=-1, **options).membership()


def density_peaks_of_a_table():
    gpuseg.cluster.DensityPeaks(3, 0.05, kernel="cutoff", merge=True).fit(PHOTO[:2].reshape(-1, 3))


CALLS = {
    "felzenszwalb": partial(gpuseg.felzenszwalb, PHOTO, color_space="lab", mask=MASK),
    "ncut": partial(gpuseg.normalized_cut, PHOTO, mask=MASK),
    "ncut shrunk": partial(gpuseg.normalized_cut, PHOTO, working_size=300, affinity="rgb"),
    "eigenvectors": partial(spectral.eigenvectors, photos.crop(60, 80), 2, radius=2.3, max_iter=1),
    "dpc": partial(gpuseg.density_peaks, BANDS, channel_axis=-1, mask=MASK, working_size=700),
    "dpc paper": partial(gpuseg.density_peaks, PHOTO, recipe="paper", mask=MASK),
    "dpc objects": partial(gpuseg.density_peaks, DISCS, working_size=256),
    "dpc walls": partial(gpuseg.density_peaks, PHOTO, 60, object_size=18, mask=MASK),
    "ncut contours": partial(gpuseg.normalized_cut, PHOTO, contours=PHOTO[..., 0]),
    "dpc features": partial(gpuseg.density_peaks, PHOTO, features=patch_features(PHOTO, 21, 4)),
    "dpc table": density_peaks_of_a_table,
    "rrfcm": partial(fuzzy, mask=MASK),
    "rrfcm grey": partial(fuzzy, PHOTO[..., :1], window=5),
    "rrfcm bands": partial(fuzzy, BANDS, m=1.7, exponent=3),
    "bias": partial(
        fuzzy,
        np.uint8(LABELS[..., None] // 3 * 50 + 70) * np.linspace(0.5, 1, 61)[:, None],
        bias=True,
    ),
    **{name: partial(fuzzy, method=name, mask=MASK) for name in ("siibfcm", "pcm", "fpcm")},
    "rrfcm table": lambda: gpuseg.cluster.FuzzyCMeans(2, n_init=2).fit(PHOTO[:2].reshape(-1, 3)),
    "flicm": partial(fuzzy, method="flicm"),
    "matting": partial(matte_stack, "posterior", [0, 1, 2]),
    "matting map": partial(
        matte_stack, "map", [0, 1, 2, 0, 1], np.float32([1, 1, 1, 900, 1])[:, None, None]
    ),
    "mask": partial(gpuseg.matting.trimap_from_mask, PHOTO[..., 0] > 110, 4),
    "mask enlarged": partial(
        gpuseg.matting.trimap_from_mask, PHOTO[::2, ::3, 0] / 255, shape=PHOTO.shape[:2]
    ),
    "refine": partial(gpuseg.matting.refine, soft_disc()[0], soft_disc()[2][::2, ::3]),
    "matting unrefined": partial(gpuseg.bayesian_matting, *soft_disc()[:2], refine=False),
    "scribbles": partial(
        gpuseg.bayesian_matting,
        PHOTO,
        np.pad([[0] * 4 + [255] * 4], ((22, 22), (26, 27)), constant_values=128),
    ),
    "key": partial(gpuseg.matting.key, SHOT),
    "key with a plate": partial(gpuseg.matting.key, SHOT, plate=SHOT[[-1] * 48]),
    "key with controls": partial(
        gpuseg.matting.key,
        SHOT,
        tolerance=0.2,
        black=0.1,
        white=0.8,
        choke=1.5,
        keep=np.eye(48) / 2,
    ),
    "keyer": lambda: list(map(gpuseg.matting.Keyer(), (SHOT, SHOT[:, [0, *range(47)]], SHOT))),
    "trimap from a screen": partial(gpuseg.matting.trimap_from_screen, SHOT),
    "regions": lambda: (regions.measure(LABELS), regions.adjacency(LABELS, edges=PHOTO[..., 1])),
    "overlay": partial(regions.overlay, LABELS, PHOTO, thick=True),
    "layers": partial(gpuseg.matting.layers, PHOTO, PHOTO[..., 0].clip(50) - 50),
    "composite": partial(gpuseg.matting.composite, PHOTO / 255, MASK / 2, PHOTO[::-1] / 99),
    "watershed": partial(gpuseg.watershed, PHOTO // 8, LABELS > 4, connectivity=8, mask=MASK),
    "watershed elevation": partial(gpuseg.watershed, LABELS, PHOTO[..., 1] > 190, elevation=True),
    "watershed minima": partial(gpuseg.watershed, PHOTO, mask=MASK),
    "watershed labels": partial(gpuseg.watershed, PHOTO, LABELS - 3, mask=MASK),
    "slic": partial(gpuseg.slic, PHOTO, 6, mask=MASK),
    "slic bands": partial(gpuseg.slic, BANDS, 60, channel_axis=-1),
    "objects": partial(gpuseg.objects, DISCS, 17, mask=np.indices(DISCS.shape[:2]).sum(0) > 9),
    "split": partial(regions.split, LABELS > 2, 8),
    "snap": partial(regions.snap, LABELS, PHOTO[..., 1] / 255),
    "dense tokens": partial(spectral.cosine_affinity, BANDS[:2].reshape(2, -1, 5), None),
    "nearest tokens": partial(spectral.cosine_affinity, PHOTO[..., 0], center=True, n_neighbors=3),
    "color steps": partial(regions.adjacency, LABELS, PHOTO),
    "metrics": partial(metrics.rand_index, LABELS, LABELS[::-1]),
    "sad": partial(metrics.sad, PHOTO[..., 0] / 250, PHOTO[..., 1], PHOTO[..., 2], mask=MASK),
    "mse": partial(metrics.mse, PHOTO[..., 0], MASK),
}


@pytest.fixture(autouse=True)
def _small_levels(monkeypatch):
    monkeypatch.setenv("GPUSEG_DEVICE", "cpu")
    monkeypatch.setattr(matting, "TOP_PIXELS", 700)
    monkeypatch.setattr("gpuseg.algorithms.ncut.eigensolvers._COARSEST_SIZE", 0)


def launches_of(call):
    """Return some of a call's launches: the kernel, its count, its arguments before and after."""
    launch, seen, found = CpuBackend.launch, Counter(), []

    def copies(args):
        return [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]

    def recording(backend, kernel, count, cost=1, **arguments):
        args = kernel.in_order(arguments)
        kinds = kernel.name, *(getattr(arg, "dtype", arg is None) for arg in args)
        seen[kinds] += 1
        before = copies(args) if seen[kinds] <= _REPEATS else None
        launch(backend, kernel, count, **dict(zip(kernel.names, args, strict=True)), cost=cost)
        if before is not None:
            found.append((kernel, count, before, copies(args)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CpuBackend, "launch", recording)
        call()
    return found


def roots(parent):
    while not np.array_equal(parent[parent], parent):
        parent = parent[parent]
    return parent


def differences(backend, kernel, count, before, after):
    """Return the names of the arrays that the CUDA body leaves otherwise than the CPU body did."""
    args = [backend.xp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in before]
    backend.launch(kernel, count, **dict(zip(kernel.names, args, strict=True)))
    differing = []
    for parameter, ours, theirs in zip(kernel.parameters, args, after, strict=True):
        if not parameter.is_array or parameter.is_const or theirs is None:
            continue
        ours = ours.get()
        if kernel.name in _FORESTS and parameter.name == "parent":
            ours, theirs = roots(ours), roots(theirs)
        if kernel.name == "price_edges" and parameter.name == "best":
            ours, theirs = ours % 2**32, theirs % 2**32  # The edge. The rest is its cost's bits.
        if kernel.name == "rewire_edges" and parameter.name in ("parallel", "inner", "after"):
            continue  # Lists in any order, which `test_learned_cost` checks by their use.
        if kernel.name == "spread_squares" and parameter.name != "out":
            continue  # Scratch space.
        if theirs.dtype.kind == "f":
            largest = abs(theirs[np.isfinite(theirs)]).max(initial=0)
            tolerance = _TOLERANCES.get(kernel.name, _TOLERANCE) * largest
            is_equal = np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True)
        else:
            is_equal = np.array_equal(ours, theirs)
        differing += [f"{kernel.name}: {parameter.name}"] * (not is_equal)
    return differing


@pytest.mark.parametrize("name", CALLS)
def test_both_bodies_give_the_same(cupy, name):
    from tests.support.fake_cupy import machine

    launches, differing = launches_of(CALLS[name]), []
    backend = cuda.CudaBackend(cupy)
    machine.int_limit = (DISCS if name == "dpc objects" else PHOTO)[..., 0].size
    try:
        for launch in launches:
            differing += differences(backend, *launch)
    finally:
        machine.reset()
    assert launches
    assert differing == []


def test_the_calls_reach_every_kernel_with_a_cpu_body():
    names = (each.name for each in pkgutil.walk_packages(gpuseg.__path__, "gpuseg."))
    optional = "__main__", "chunked", "napari", "torch"
    needed = [name for name in names if name.split(".")[1] not in optional]
    members = (value for name in needed for value in vars(importlib.import_module(name)).values())
    declared = {value.name for value in members if isinstance(value, Kernel)}
    reached = {kernel.name for call in CALLS.values() for kernel, *_ in launches_of(call)}
    assert reached == declared


def test_a_planted_constant_in_one_body_is_found(emulated, monkeypatch):
    file = boundaries.flip_pixels.file
    monkeypatch.setattr(file, "source", re.sub("TIDINESS = .*;", "TIDINESS = 9;", file.source))
    launches = [
        each for each in launches_of(CALLS["dpc objects"]) if each[0] is boundaries.flip_pixels
    ]
    backend = cuda.CudaBackend(cuda.import_cupy())
    try:
        for cached in (cuda._function, cuda._module):
            cached.cache_clear()
        found = {name for launch in launches for name in differences(backend, *launch)}
        assert found == {"flip_pixels: labels"}
    finally:
        for cached in (cuda._function, cuda._module):
            cached.cache_clear()
