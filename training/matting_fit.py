"""How the networks of matting and keying are fitted.

Each learns through the refinement, on crops of every level, as the fit before solves them.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

from datasets import alphamatting, bsds500
from datasets.matting_probe import probe, recorded_inputs, using
from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.kernels.levels import CELL, MARGIN, OUTSIDE, Level, cell_start
from gpuseg.algorithms.matting.solve.kernels import network, refinement
from gpuseg.algorithms.matting.solve.kernels.input_names import (
    BY_NETWORK,
    CANDIDATES,
    KEY_CANDIDATES,
    POSTERIOR_MEAN,
    PRIOR,
    WIDE_KEY,
)
from gpuseg.algorithms.matting.solve.kernels.network import (
    FIRST,
    LOG_CONFIDENCE,
    OFFSET,
    OUTPUTS,
    SECOND,
)
from gpuseg.algorithms.matting.solve.kernels.refinement import REACH, SPAN, STENCIL_VALUES, TAPS
from gpuseg.backend import CpuBackend, jit
from gpuseg.backend.cores import one_thread
from gpuseg.backend.simd import LANES, load, load_square, splat, store_square
from gpuseg.imaging.inputs.mattes import BACKGROUND, UNKNOWN
from training import weight_files

CROPS = 14, 6, 3, 2, 2, 2  # Of each level of a case, from the finest.
ACROSS = 8  # Cells, in a crop.
SIDE = ACROSS * CELL + 2 * MARGIN
BATCH = 24
RATES = 0.008, 0.003  # The greatest learning rate of a new fit, and of a resumed one.


class Recipe(NamedTuple):
    purpose: str  # The network's name.
    case: Callable  # From a generator and a subject's name, a call to solve and its true alpha.
    passes: list  # Each has a number of new cases, then of steps of the fit.
    resumed_passes: list  # The same, for a fit that starts from the shipped weights.
    resumed_share: float = 1  # Its share in a mean with those. A mean evens out each fit's luck.


class Crop(NamedTuple):
    inputs: np.ndarray  # (cells, LANES, inputs), of the cells that the network saw.
    is_seen: np.ndarray  # For each of the crop's cells, with those of its margin.
    color: np.ndarray
    state: np.ndarray  # What stays as the last fit solved it counts as known.
    alpha: np.ndarray
    truth: np.ndarray
    weight: float


def crops_of(rng, solve, truth):
    """Return crops of the finest level, and crops of the others."""

    def keeping(backend, level, cells, found, alpha, steps, refine=refinement.refine):
        solved = refine(backend, level, cells, found, alpha, steps)
        if found is not None:
            levels[-1] += (solved[0].copy(),)
        return solved

    with (
        recorded_inputs() as levels,
        mock.patch.object(refinement, "refine", keeping),
        one_thread(),
    ):
        alpha = solve(device="cpu").alpha
    if not levels:  # Nothing was unknown.
        return [], []
    # Easy pictures count nearly as much as hard ones.
    level = levels[-1][1]
    if level.rough is not None:  # A mask's own error is the one to beat.
        alpha = level.rough.planes[level.interior][0]
    is_unknown = level.state[level.interior][0] == UNKNOWN
    weight = (abs(alpha - truth)[is_unknown].sum() / max(is_unknown.sum(), 1) + 0.005) ** -0.85
    finest, coarser = [], []
    for depth, level, cells, inputs, solved in reversed(levels):
        if depth:
            even = np.pad(truth, [(0, side % 2) for side in truth.shape], "edge")
            truth = even.reshape(len(even) // 2, 2, -1, 2).mean(axis=(1, 3))
        true_planes = np.zeros_like(solved)
        true_planes[level.interior] = truth
        items = np.full(np.floor_divide(solved.shape, CELL), -1)
        items.flat[cells] = np.where(np.isnan(inputs[:, 0, 0]), -1, np.arange(cells.size))
        places = np.argwhere(items >= 0)
        if not len(places) or min(solved.shape) < SIDE:
            continue
        for place in places[rng.integers(len(places), size=CROPS[depth])]:
            corner = np.clip(place - ACROSS // 2, 0, np.subtract(items.shape, SIDE // CELL))
            own = np.pad(
                items[tuple(slice(c + 1, c + 1 + ACROSS) for c in corner)], 1, constant_values=-1
            )
            box = tuple(slice(CELL * c, CELL * c + SIDE) for c in corner)
            is_seen = np.kron(own >= 0, np.ones((CELL, CELL), bool))
            state = level.state[0][box]
            state = np.where(is_seen | (state == OUTSIDE), state, BACKGROUND).astype(np.uint8)
            crop = Crop(
                inputs[own[own >= 0]].swapaxes(1, 2).astype(np.float16, order="C"),
                own >= 0,
                level.color[:, 0][:, *box].copy(),
                state,
                solved[box].copy(),
                true_planes[box].copy(),
                weight,
            )
            (coarser if depth else finest).append(crop)
    return finest, coarser


@jit
def _minus_laplacian(cells, stencils, x, out):
    for item, cell in enumerate(cells):
        at = cell_start(cell, SIDE)
        own, total = load_square(x, at, SIDE), splat(0)
        for tap in range(TAPS):
            other = load_square(x, at + (tap // SPAN - REACH) * SIDE + tap % SPAN - REACH, SIDE)
            total += load(stencils, item * STENCIL_VALUES + tap * LANES) * (other - own)
        store_square(out, at, SIDE, total)


class _MinusLaplacian(torch.autograd.Function):
    """It is symmetric among the unknown pixels, and only their gradients are used."""

    @staticmethod
    def forward(context, x, cells, stencils, is_unknown):
        context.rest = cells, stencils, is_unknown
        out = torch.zeros_like(x)
        _minus_laplacian(cells, stencils, x.numpy(), out.numpy())
        return out

    @staticmethod
    def backward(context, gradient):
        rest = context.rest
        return _MinusLaplacian.apply(gradient * rest[2], *rest), None, None, None


def loss_of(model, crops, steps):
    """Return the error after the refinement, which this repeats so that torch can follow it."""
    inputs, is_seen, color, state, alpha, truth, weight = zip(*crops, strict=True)
    level = Level(ACROSS * CELL, ACROSS * CELL, np.stack(color, axis=1), np.stack(state))
    cells = np.flatnonzero(is_seen).astype(np.int32)
    stencils = np.empty((cells.size, TAPS + 1, LANES), np.float32)
    with one_thread(), CpuBackend() as host:
        items = np.arange(cells.size, dtype=np.int32)
        arguments = {"items": items, "cells": cells, "estimates": None, **level.arguments}
        host.launch(
            refinement.build_stencils, cells.size, stencils=stencils.reshape(-1), **arguments
        )
    bound = refinement.MIN_BOUND / (1 - 2 * stencils.clip(0).sum(axis=1, dtype=float))
    stencils *= np.float32(bound)[:, None]  # Undoes each row's scaling.

    row, column = np.divmod(cells[:, None].astype(int), SIDE // CELL)
    lane = np.arange(LANES)
    at = torch.from_numpy(
        ((CELL * row + lane // CELL) * SIDE + CELL * column + lane % CELL).ravel()
    )
    inputs = torch.from_numpy(np.concatenate(inputs)).flatten(0, 1).float()
    out, prior = model(inputs), inputs[:, PRIOR]
    candidates = torch.cat([inputs[:, 1:CANDIDATES], inputs[:, WIDE_KEY:][:, :KEY_CANDIDATES]], 1)
    gates = torch.cat([out[:, 1:CANDIDATES], out[:, OUTPUTS:]], 1)
    target = prior + out[:, OFFSET] + (gates * (candidates - prior[:, None])).sum(1)
    target = _clamp(target, -network.OVERSHOOT, 1 + network.OVERSHOOT)
    confidence = out[:, LOG_CONFIDENCE].clamp(max=network.MAX_LOG_CONFIDENCE).exp2()
    start = _clamp(target + out[:, PRIOR] * (prior - target), 0, 1)

    def plane(values):
        return torch.zeros(level.state.size).index_copy(0, at, values)

    is_unknown = torch.from_numpy(np.float32(level.state == UNKNOWN).ravel())
    scale = plane(1 / (confidence + torch.from_numpy(np.float32(bound).ravel()))) * is_unknown
    pull, target = scale * plane(confidence), plane(target)
    x = before = torch.lerp(torch.from_numpy(np.ravel(alpha)), plane(start), is_unknown)
    for momentum, gain in refinement.chebyshev(steps).tolist():
        smoothing = _MinusLaplacian.apply(x, cells, stencils.reshape(-1), is_unknown)
        residual = torch.addcmul(pull * (target - x), scale, smoothing)
        x, before = torch.lerp(x, before, -momentum).add(residual, alpha=gain), x
    error = (_clamp(x, 0, 1) - torch.from_numpy(np.ravel(truth))) * is_unknown
    # The square keeps faint hair, which the absolute error alone would rather erase.
    each = (error.abs() + error.square()).reshape(len(crops), -1).mean(1)
    return (each * torch.tensor(weight)).mean()


def _clamp(values, low, high):
    """A little of the gradient passes, so that a clamped pixel can come back."""
    return torch.lerp(values.clamp(low, high), values, 0.02)


class Network(torch.nn.Module):
    def __init__(self, purpose):
        super().__init__()
        has_gates = purpose != "matte"
        inputs, outputs = len(BY_NETWORK[purpose]), OUTPUTS + has_gates * KEY_CANDIDATES
        sizes = (inputs, FIRST), (FIRST, SECOND), (SECOND, outputs)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(*each) for each in sizes)
        self.mean, self.gain = torch.zeros(inputs), torch.ones(inputs)
        with torch.no_grad():  # At first, the key, the mask or the posterior's mean.
            self.layers[-1].weight.zero_()
            bias = self.layers[-1].bias.zero_()
            bias[OUTPUTS if has_gates else POSTERIOR_MEAN], bias[LOG_CONFIDENCE] = 0.8, -3
        self.units = torch.ones(outputs)
        self.units[OFFSET], self.units[LOG_CONFIDENCE] = 0.1, 3

    def forward(self, inputs):
        first, second, last = self.layers
        weight = first.weight * self.gain
        hidden = torch.nn.functional.linear(inputs, weight, first.bias - weight @ self.mean).relu()
        return torch.nn.functional.linear(
            second(hidden).relu(), last.weight * self.units[:, None], last.bias
        )

    def standardize(self, inputs):
        """Measure each input from its mean here, by its deviation. The outputs do not change."""
        first = self.layers[0]
        mean, gain = inputs.mean(0), 1 / (inputs.std(0) + 0.05)
        with torch.no_grad():
            first.bias += (first.weight * self.gain) @ (mean - self.mean)
            first.weight *= self.gain / gain
        self.mean, self.gain = mean, gain

    def load(self, purpose):
        """Take the shipped weights. An input that they lack starts with none."""
        with np.load(file_of(purpose)) as file:
            flat, names = torch.from_numpy(file[purpose]), file[f"{purpose}.inputs"].tolist()
        first, second, last = flat.tensor_split(
            np.cumsum([(len(names) + 1) * FIRST, (FIRST + 1) * SECOND]).tolist()
        )
        rows = dict(zip([*names, "bias"], first.reshape(-1, FIRST), strict=True))
        first = torch.stack(
            [rows.get(n, torch.zeros(FIRST)) for n in (*BY_NETWORK[purpose], "bias")]
        )
        with torch.no_grad():
            for layer, part in zip(self.layers, (first, second, last), strict=True):
                part = part.reshape(-1, layer.out_features)
                layer.weight[:], layer.bias[:] = part[:-1].T, part[-1]
            self.layers[-1].weight /= self.units[:, None]

    def flat(self):
        first, second, last = self.layers
        weight = first.weight * self.gain
        parts = weight.T, first.bias - weight @ self.mean, second.weight.T, second.bias
        parts += last.weight.T * self.units, last.bias
        return torch.cat([part.reshape(-1) for part in parts]).detach().numpy()


def file_of(purpose):
    return Path(network.__file__).with_name(f"{purpose}.npz")


def gather(rng, recipe, names, count):
    """Return crops of the finest level and of the others, from so many new cases."""
    pools = [], []
    for case in range(count):
        solve, truth = recipe.case(rng, names[case % len(names)])
        with suppress(ValueError):  # A trimap may lack a side, or a subject hide the screen.
            for pool, crops in zip(pools, crops_of(rng, solve, truth), strict=True):
                pool += crops
    return pools


def descend(rng, model, pools, steps, rate):
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, min(rate, 30 / steps), steps, pct_start=0.1
    )
    for step in range(steps):
        is_coarse = step % 3 == 0
        pool = pools[is_coarse]
        crops = [pool[i] for i in rng.integers(len(pool), size=BATCH)]
        optimizer.zero_grad()
        loss_of(model, crops, algorithm.REFINEMENT_STEPS[is_coarse]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
        schedule.step()


def fit(recipe, names, seed, resume=False):
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    rng, model, passes = np.random.default_rng(seed), Network(recipe.purpose), []
    plan = recipe.resumed_passes if resume else recipe.passes
    if resume:
        model.load(recipe.purpose)
    start = model.flat()
    for number, (cases, steps) in enumerate(plan, 1):
        with using(model.flat()):
            passes.append(gather(rng, recipe, names, cases))
        kept = passes[-3:][number == 3 and not resume :]  # No fit at all solved the first cases.
        pools = [[crop for each in kept for crop in each[level]] for level in (0, 1)]
        if number == 1:
            inputs = np.concatenate([crop.inputs[::9] for pool in pools for crop in pool])
            inputs = torch.from_numpy(inputs).flatten(0, 1).float()
            if resume:
                model.standardize(inputs)
            else:
                model.mean, model.gain = inputs.mean(0), 1 / (inputs.std(0) + 0.05)
        descend(rng, model, pools, steps, RATES[resume])
        print(f"{recipe.purpose}: pass {number} of {len(plan)} is done", flush=True)
    return start + np.float32(recipe.resumed_share if resume else 1) * (model.flat() - start)


def train(recipe, seed, resume=False):
    """Fit one network on all the subjects, and rewrite its file."""
    data = {"alphamatting": alphamatting.digest(), "bsds500": bsds500.digest()}
    probes = {recipe.purpose: probe(recipe.purpose)}
    networks = {recipe.purpose: fit(recipe, alphamatting.names(), seed, resume)}
    weight_files.save(file_of(recipe.purpose), networks, probes, data, seed)
