"""Every public call on the smallest and thinnest shapes, for a process with Numba's bounds checks.

``python -m tests.support.edge_shapes SEEDS`` prints what went wrong, as JSON.
"""

import itertools
import json
import sys
import traceback
import warnings
from collections import Counter
from functools import partial
from importlib.util import find_spec
from operator import attrgetter
from typing import get_args

import numpy as np
from numba.core import cgutils
from numba.core.errors import NumbaWarning

import gpuseg
from gpuseg.algorithms.fuzzy.variants import Method
from gpuseg.algorithms.ncut.affinities import AffinityName
from gpuseg.backend import CpuBackend, computed, inline, jit, local, simd, u64
from gpuseg.backend.simd import loads

PICTURES = [*itertools.product((1, 2, 3, 37), repeat=2), (1, 700), (700, 1)]
VOLUMES = [*itertools.product((1, 2, 17), repeat=3)]
SHORT = {"max_iter": 3, "n_init": 2}


def check_simd_bounds():
    """Give SIMD loads and stores the checks that Numba gives to indexing."""
    pointer, masked, pending = loads._pointer, loads._masked, []

    def check(context, builder, size, index, first, stop):
        with builder.if_then(builder.icmp_signed("<", first, stop)):
            for lane in (first, builder.sub(stop, stop.type(1))):
                cgutils.do_boundscheck(context, builder, builder.add(index, lane), size)

    def checked_pointer(context, builder, kind, array, index, length):
        size = context.make_array(kind)(context, builder, array).nitems
        pending[:] = context, builder, size, index
        if "_part" not in sys._getframe(1).f_code.co_qualname:  # `checked_mask` knows those lanes.
            check(*pending, index.type(0), index.type(length))
        return pointer(context, builder, kind, array, index, length)

    def checked_mask(builder, action, first, stop, *more):
        none, all_lanes = first.type(0), first.type(simd.LANES)
        low = builder.select(builder.icmp_signed("<", first, none), none, first)
        high = builder.select(builder.icmp_signed(">", stop, all_lanes), all_lanes, stop)
        check(*pending, low, high)
        return masked(builder, action, first, stop, *more)

    loads._pointer, loads._masked = checked_pointer, checked_mask


@inline
def _read(array, index):
    return array[u64(index)]


@jit
def _planted(start, stop, array, fault):
    scratch = local((2,), np.float32)
    if start and fault == 0:
        array[len(array)] = 1
    elif start and fault == 1:
        array[0] = _read(array, -1)
    elif start and fault == 2:
        scratch[fault] = 1
    elif start and fault == 3:
        simd.store(array, len(array) - 15, simd.splat(1))
    elif start and fault == 4:
        array[0] = simd.total(simd.load_part(array, -2, 1, 5))


def planted_calls():
    """Yield faults in a kernel, a helper, a local array and SIMD, each in a launch's last chunk."""
    backend, array = CpuBackend(), np.zeros(64, np.float32)[16:48]
    for fault in range(5):
        yield partial(backend.run_parallel, _planted, 2, array, fault, cost=1 << 30)


def call(name, *arguments, **options):
    return name, options, partial(attrgetter(name)(gpuseg), *arguments, **options)


def grid_calls(rng, shape):
    """Yield the calls that take a picture or a volume."""
    image = rng.integers(0, 256, (*shape, rng.choice([1, 3])), np.uint8)
    image //= rng.choice(np.uint8([1, 1, 128, 255]))  # Some are flat, or nearly.
    heights, labels = rng.integers(0, 3, shape).astype(np.float32), rng.integers(0, 4, shape)
    labels.flat[0] = 1
    mask = (rng.random(shape) < 0.8) | (labels == 1)
    last = {"channel_axis": -1}
    spacing = (2, 1, 1)[-len(shape) :]
    for more in ({}, {"mask": mask}):
        yield call("estimate_range", image, **last, **more)
        for connectivity in (4, 8) if len(shape) == 2 else (6, 18, 26):
            near = {"connectivity": connectivity, **more}
            yield call("felzenszwalb", image, **last, **near)
            yield call("watershed", image, labels == 1, sigma=1, spacing=spacing, **last, **near)
            yield call("watershed", image, spacing=spacing, **last, **near)
            yield call("watershed", heights[..., None], labels, elevation=True, **last, **near)
            yield call("regions.connected", labels, **near)
            yield call("regions.adjacency", labels, image, edges=heights, **last, **near)
            yield call("regions.absorb_small", labels, 3, image, **last, **near)
        for method in get_args(Method):
            options = {"method": method, **SHORT, **last, **more}
            yield call("fuzzy_cmeans", image, min(2, mask.sum()), **options)
        yield call("fuzzy_cmeans", image, 2, bias=True, **SHORT, **last, **more)
        for count in (1, 7, 5000):
            yield call("slic", image, count, sigma=count % 7, spacing=spacing, **last, **more)
        for size in (None, 3):
            yield call("objects", image, size, spacing=spacing, **last, **more)
        yield call("regions.split", labels, 4, spacing=spacing, **more)
        yield call("regions.boundaries", labels, thick=bool(more), **more)
        for name in ("measure", "means", "mean_image", "overlay"):
            yield call(f"regions.{name}", labels, image, **last, **more)
        for by in ("color", "ward", "boundary", "learned"):
            yield call("regions.merge", labels, image, n_regions=2, by=by, **last, **more)
        for whole in (False, True):
            yield call("regions.snap", labels, image / np.float32(255), whole=whole, **last, **more)
        coarse = image[(slice(None, None, 3),) * len(shape)]
        yield call("regions.means", labels, coarse, **last, **more)
        yield call("regions.snap", labels, coarse > 127, **last, **more)
        for name in sorted(set(gpuseg.metrics.__all__) - {"mse", "sad", "ObjectScores"}):
            yield call(f"metrics.{name}", labels, heights, **more)
        if len(shape) == 2:
            yield from scene_calls(image, heights, last | more)


def scene_calls(image, contours, options):
    yield call("density_peaks", image, **options)
    yield call("density_peaks", image, recipe="paper", **options)
    for name in ("density_peaks", "normalized_cut"):
        yield call(name, image, object_size=4, **options)
        yield call(name, image, object_size=18, **options)
        yield call(name, image, 2, working_size=256, **options)
    yield call("normalized_cut", image, contours=contours, **options)
    for method in ("kway", "recursive"):
        yield call("normalized_cut", image, 2, method=method, **options)
    for affinity in get_args(AffinityName):
        yield call("spectral.affinity_matrix", image, affinity=affinity, **options)
    yield call("spectral.hierarchy", image, **options)
    yield call("spectral.eigenvectors", image, 1, **options)
    yield call("regions.proposals", image, 3, **options)
    if contours.size < 9 and "mask" in options:  # A fit takes a second at any size.
        yield call("Merger.fit", image, contours * options["mask"], channel_axis=-1)


def matting_calls(rng, shape):
    image = rng.integers(0, 256, (*shape, 3), np.uint8)
    alpha, last = rng.random(shape, np.float32), {"channel_axis": -1}
    trimap = rng.choice(np.uint8([0, 128, 255]), shape)
    trimap.flat[0], trimap.flat[-1] = 0, 255
    shot = np.where(trimap[..., None] < 255, np.uint8([30, 180, 50]), image)
    screen = gpuseg.matting.Screen((0.12, 0.7, 0.2), 0.003, 0.002)
    for options in ({}, {"solver": "map"}, {"refine": False}):
        yield call("bayesian_matting", image, trimap, **last, **options)
    yield call("bayesian_matting", image[..., :1], trimap, **last)
    yield call("matting.find_screen", shot, **last)
    yield call("matting.key", shot, screen, **last)
    yield call("matting.key", shot, screen, plate=shot[::-1, ::-1], **last)
    yield call("matting.key", shot, screen, tolerance=0.1, choke=2.5, keep=alpha, **last)
    keyer = gpuseg.matting.Keyer(screen)
    for frame in shot, shot, np.where(alpha[..., None] < 0.9, shot, image):
        yield "matting.Keyer", {}, partial(keyer, frame, **last)
    yield call("matting.trimap_from_screen", shot, screen=screen, **last)
    yield call("matting.trimap_from_mask", alpha > 0.5)
    yield call("matting.trimap_from_mask", alpha, 2, shape=(3 * shape[0], 2 * shape[1]))
    yield call("matting.layers", image, alpha, **last)
    yield call("matting.refine", image, alpha > 0.5, **last)
    yield call("matting.refine", image, alpha[::2, ::3], **last)
    yield call("matting.composite", image, alpha, image, **last)
    for name in ("mse", "sad"):
        yield call(f"metrics.{name}", alpha, alpha[::-1], trimap)


def table_calls(rng, shape):
    points = rng.random((min(shape[0], 40), min(shape[1], 40)))
    graph = np.exp(-np.linalg.norm(points - points[:, None], axis=-1))
    yield call("spectral.cosine_affinity", points)
    yield call("spectral.cosine_affinity", np.stack([points, points]), center=True)
    yield call("spectral.cosine_affinity", points, n_neighbors=2)
    yield call("spectral.cosine_affinity", points, n_neighbors=2, n_landmarks=3)
    yield call("spectral.graph_eigenvectors", graph, 1)
    for method in ("kway", "recursive"):
        yield call("spectral.cut_graph", graph, 2, method=method)
    for name, count in [("DensityPeaks", None), ("DensityPeaks", 1), ("FuzzyCMeans", 2)]:
        model = getattr(gpuseg.cluster, name)(count)
        yield f"cluster.{name}", {}, lambda model=model: model.fit(points).predict(points[:1])


def batch_calls(rng, shape):
    import torch

    images = torch.from_numpy(rng.integers(0, 256, (2, 3, *shape), np.uint8))
    labels = torch.from_numpy(rng.integers(1, 4, (2, *shape)))
    trimaps = torch.from_numpy(np.uint8([0, 0, 128, 255]))[labels]
    modules = {"Felzenszwalb": (), "NormalizedCut": (), "DensityPeaks": (), "FuzzyCMeans": ()}
    modules |= {"Slic": (), "BayesianMatting": [trimaps], "Watershed": [labels]}
    for name, planes in modules.items():
        module = getattr(gpuseg.torch, name)(*[2] * (name == "FuzzyCMeans"))
        yield f"torch.{name}", {}, partial(module, images, *planes)
    yield call("torch.pool", images.float(), labels)
    yield call("torch.unpool", torch.ones(2, 3, 1), labels)
    yield call("torch.region_graph", labels, images.float())


def chunked_calls(rng, shape):
    """The last chunk of a long side is one pixel wide."""
    import dask.array as da

    chunks = [max(side - 1, 1) for side in shape]
    image = da.from_array(rng.integers(0, 256, (*shape, 3), np.uint8), (*chunks, 3))
    yield call("felzenszwalb", image, channel_axis=-1)
    yield call("slic", image, 7, max_num_iter=1, channel_axis=-1)
    yield call("fuzzy_cmeans", image, 2, **SHORT, channel_axis=-1)
    if len(shape) == 2:
        yield call("density_peaks", image, working_size=256, channel_axis=-1)
        trimap = da.from_array(rng.choice(np.uint8([0, 128, 255]), shape), chunks)
        yield call("bayesian_matting", image, trimap, channel_axis=-1)


def all_calls(seed):
    for shape in PICTURES + VOLUMES:
        rng = np.random.default_rng([seed, *shape])
        kinds = [grid_calls, *[chunked_calls] * bool(find_spec("dask"))]
        if len(shape) == 2:
            kinds += [matting_calls, table_calls, *[batch_calls] * bool(find_spec("torch"))]
        for kind in kinds:
            yield from ((shape, *each) for each in kind(rng, shape))


def outcome(function):
    """Return "answered", "refused" if gpuseg itself raised a ValueError, or else the fault."""
    try:
        result = function()
        computed(getattr(result, "alpha", getattr(result, "labels", result)))
        for name, arguments in {"membership": (), "cut": (1,), "masks": (1,)}.items():
            if hasattr(result, name):
                getattr(result, name)(*arguments)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_named = isinstance(error, ValueError) and frame.line.startswith("raise ValueError")
        if is_named and frame.filename.startswith(gpuseg.__path__[0]):
            return "refused"
        return f"{error!r} at {frame.filename}:{frame.lineno}"
    return "answered"


def main(seeds):
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", NumbaWarning)  # Unoptimised kernels may not be cached.
    check_simd_bounds()
    answered, faults = Counter(), []
    for seed in range(seeds):
        for shape, name, options, function in all_calls(seed):
            found = outcome(function)
            answered[name] += found == "answered"
            if found not in ("answered", "refused"):
                shown = {key: value for key, value in options.items() if np.ndim(value) == 0}
                faults.append(f"{name} {shape} {shown} seed {seed}: {found}")
    planted = [outcome(each) for each in planted_calls()]
    print(json.dumps({"planted": planted, "answered": answered, "faults": faults}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
