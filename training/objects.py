"""Fit the object counter's four networks in turn: the survey's, each pass's, and the parting's."""

from importlib import resources
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from datasets import kinds
from datasets.made_up.scenes import log_uniform
from gpuseg.algorithms.objects import algorithm, parting, sampling, survey
from gpuseg.algorithms.objects.kernels import classifier, trees
from gpuseg.algorithms.objects.kernels.classifier import FIRST, INPUTS, OUTPUTS, SECOND
from gpuseg.algorithms.objects.kernels.enlarging import enlarge
from gpuseg.algorithms.objects.light import Light
from gpuseg.backend import CpuBackend
from gpuseg.imaging.resampling import Axis, resample
from training import object_cases

CASES, VOLUMES, PIXELS, STEPS, BATCH = 3000, 200, 700, 30_000, 1024
_NO_WEIGHTS = np.zeros(4096, np.float32)


def _light(case):
    planes = np.ascontiguousarray(np.moveaxis(case.picture, -1, 0))
    return Light(planes / (np.ptp(planes) + np.float32(1e-9)), None)


def _examples(rng, backend, planes, context, targets, weights, interest):
    """Draw pixels by their `interest`. Return their inputs, targets and weights."""
    count = INPUTS + (0 if context is None else classifier.CONTEXT_INPUTS)
    inputs = np.zeros((count, *planes.shape[1:]), np.float32)
    classifier.classify(backend, planes, _NO_WEIGHTS, targets[:1].copy(), context, inputs)
    total = np.cumsum(interest, dtype=float)
    count = min(PIXELS, int(total[-1] / 2))
    at = total.searchsorted((np.arange(count) + rng.random(count)) / max(count, 1) * total[-1])
    rows = (each.reshape(len(each), -1)[:, at].T for each in (inputs, targets, weights))
    return next(rows), next(rows), next(rows) / interest.ravel()[at, None].astype(np.float32)


def survey_examples(rng, backend, case):
    """The outputs are the cores of bright objects and of dark ones, and then their diameters."""
    factor = max(log_uniform(rng, 0.7, 2) * min(case.size / 12, 1), 1)
    light = _light(case).resampled(backend, tuple(Axis(n, factor) for n in case.truth.shape))
    tiles = sampling.sample(backend, [light], (1.0, 1.0))
    scale = factor * 2.0 ** tiles.levels[:, None]
    y, x = (
        ((tiles.places[:, [axis]] + np.arange(sampling.SIDE) + 0.5) * scale)
        .astype(int)
        .clip(0, n - 1)
        for axis, n in enumerate(case.truth.shape, 1)
    )
    truth, depth = (each[y[:, :, None], x[:, None]] for each in (case.truth, case.depth))
    misfit = np.log2((case.diameters[truth.clip(0)] + 0.1) / scale[..., None] / survey.SUITED)
    core = (4 * depth - 1.2).clip(0, 1) * (3 - 2 * abs(misfit)).clip(0, 1)
    size = (misfit / survey.OCTAVES + 0.5).clip(0, 1)
    sides = [np.multiply.outer(case.signs == sign, np.ones(core.shape)) for sign in (1, -1)]
    is_real = (np.indices(core.shape[1:])[:, None] < tiles.sides.T[..., None, None]).all(axis=0)
    is_real = is_real & (truth >= 0)
    targets = [side * core for side in sides] + [side * 0 + size for side in sides]
    weights = [side * 0 + 1 for side in sides] + [3 * side * core for side in sides]
    targets, weights = (
        np.float32(each).reshape(4, -1, *core.shape[1:]) for each in (targets, weights)
    )

    # Coarse levels have few pixels, and as many votes. Mistakes are made where there is a blob.
    planes = survey.scale_space(backend, tiles)[0]
    blob = abs(planes[classifier.MEANS + 1] - planes[classifier.WIDEST]).reshape(sides[0].shape)
    blob /= blob.mean(axis=(2, 3), keepdims=True) + 1e-9
    importance = is_real * 1.5 ** tiles.levels[:, None, None] / len(blob)
    interest = (0.1 + 0.1 * blob.clip(0, 8) + core) * importance
    weights *= np.broadcast_to(importance, blob.shape).reshape(weights.shape[1:])
    weights *= np.float32(interest.sum() / 2000)
    return _examples(rng, backend, planes, None, targets, weights, interest)


class Copy(NamedTuple):
    """A picture as `find` sees it."""

    grey: np.ndarray
    axes: tuple[Axis, ...]
    truth: np.ndarray  # At the picture's own resolution.


def working_copy(rng, backend, case, weights):
    light, steps = _light(case), (1.0,) * case.truth.ndim
    tiles = sampling.sample(backend, [light], steps)
    axis = survey.judge(backend, tiles, weights, steps, case.size).weights
    if not axis.size or axis @ case.signs <= 0:
        axis = case.signs / (3 * np.std(light.planes.T @ case.signs) + 1e-9)
    factor = algorithm.factor_for(case.size * np.exp(rng.normal(0, 0.2)))
    axes = tuple(Axis(n, factor) for n in case.truth.shape)
    grey = light.projected(backend, axis * np.exp(rng.normal(0, 0.2))).resampled(backend, axes)
    return Copy(grey.planes[0], axes, case.truth)


def pass_targets(backend, case, copy):
    """Return the copy as a stack, with its targets, their weights and their interest."""
    grey, axes, factor = copy.grey[None], copy.axes, copy.axes[0].factor
    is_inside, width = case.truth > 0, 2 * round(factor) + 1
    highest = ndimage.maximum_filter(case.truth, width)
    is_seam = highest > ndimage.minimum_filter(np.where(is_inside, case.truth, 1 << 30), width)
    smallness = ndimage.maximum_filter(is_inside / (case.diameters[case.truth.clip(0)] + 1), width)
    weight = (case.truth >= 0) * (1 + 2 * is_seam) * (smallness * case.size).clip(1, 3)
    maps = resample(backend, np.float32([is_inside, case.depth, weight]), axes)[:, None]
    detail = abs(grey - ndimage.uniform_filter(grey, 15)).clip(0, 0.5)
    interest = maps[2] * (0.1 + 2 * detail + (ndimage.maximum_filter(maps[0], 5) > 0))
    return grey, maps[:2], maps[2] * np.float32([1, 2])[:, None, None, None], interest


def pass_examples(rng, backend, grey, targets, weights, interest, first=None):
    planes, context = classifier.scale_space(backend, grey), None
    if first is not None:
        maps = classifier.classify(backend, planes, first, np.empty_like(targets))
        context = classifier.context_of(backend, maps)
        interest = (interest + maps[0] * weights[0]) * (context[0, 1] > classifier.SURE)
    return _examples(rng, backend, planes, context, targets, weights, interest)


def parting_examples(backend, copy, weights):
    """A node's target is its IoU with the object that it matches, or else 0."""
    maps = algorithm.insides_and_cores(backend, copy.grey, weights, copy.grey.ndim == 3)
    basins, parent, features = parting.candidates(backend, copy.grey, maps)
    ids, truth = enlarge(backend, basins, maps[0], copy.axes, None) + 1, copy.truth
    truth = np.unique(np.append([-1, 0], truth), return_inverse=True)[1][2:]
    shape = len(parent) + 1, truth.max() + 3
    overlaps = np.bincount(ids.ravel() * shape[1] + truth, minlength=np.prod(shape)).reshape(shape)
    shared = trees.summed(parent, overlaps[1:])
    areas = shared.sum(axis=1, keepdims=True)
    iou = (shared / (areas + overlaps.sum(axis=0) - shared + 1e-9))[:, 2:].max(
        axis=1, keepdims=True
    )
    weight = (2 * shared[:, :1] <= areas) / np.sqrt(10 + shape[1])  # Unless it is unlabelled.
    return np.float32(list(features.values())).T, np.float32(iou * (iou > 0.5)), np.float32(weight)


def fit(examples, seed, steps=STEPS):
    """Return the weights that lessen the cross-entropy, as the kernels read them."""
    torch.manual_seed(seed)
    x, targets, weights = (
        torch.from_numpy(np.concatenate(each)) for each in zip(*examples, strict=True)
    )
    mean, spread = x[::16].mean(0), x[::16].std(0) + 1e-4
    x.sub_(mean).div_(spread)
    weights /= weights.mean()
    layers = [torch.nn.Linear(*each) for each in pairwise((len(mean), FIRST, SECOND, OUTPUTS))]
    model = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimizer = torch.optim.AdamW(
        model.parameters(), weight_decay=0.01, betas=(0.9, 0.99), fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.012, steps, pct_start=0.1)
    for _ in range(steps):
        at = torch.randint(len(x), (BATCH,))
        logits = model(x.index_select(0, at))[:, : targets.shape[1]]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets[at], weights[at]
        ).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        layers[0].weight /= spread
        layers[0].bias -= layers[0].weight @ mean
        return torch.cat(
            [p.reshape(-1) for each in layers for p in (each.weight.T, each.bias)]
        ).numpy()


def train(seed):
    torch.set_num_threads(1)
    rng = np.random.default_rng(seed)
    with CpuBackend() as backend:
        cases = (object_cases.draw(rng, rng.choice([9, 25])) for _ in range(CASES))
        cases = chain(cases, (object_cases.blank(rng) for _ in range(CASES // 5)))
        fitted = {"survey": fit([survey_examples(rng, backend, case) for case in cases], seed)}

        copies, stacks = [], []
        for case in (object_cases.draw(rng, 9) for _ in range(CASES)):
            copies.append(working_copy(rng, backend, case, fitted["survey"]))
            stacks.append(pass_targets(backend, case, copies[-1]))
        examples = [pass_examples(rng, backend, *each) for each in stacks]
        fitted["first"] = fit(examples, seed, steps=STEPS // 2)
        examples = [pass_examples(rng, backend, *each, fitted["first"]) for each in stacks]
        fitted["second"] = fit(examples, seed)

        for case in (object_cases.volume(rng) for _ in range(VOLUMES)):
            copies.append(working_copy(rng, backend, case, fitted["survey"]))
        examples = [parting_examples(backend, each, fitted) for each in copies]
        fitted["parting"] = fit(examples, seed, 2 * STEPS // 3)
        save(backend, fitted, seed)


def save(backend, fitted, seed):
    blank = np.zeros((3, 2, 2), np.float32)
    fitted["parting.inputs"] = list(parting.candidates(backend, blank[0], blank[1:]).features)
    fitted["data"] = [(kind, kinds.digest(kind)) for kind in object_cases.SETS]
    np.savez(resources.files(classifier.__package__) / "classifier.npz", **fitted, seed=seed)
