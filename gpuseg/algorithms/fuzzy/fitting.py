"""Starting and moving the centres. This runs on the host: it sees only centres and sums."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuseg.algorithms.fuzzy.passes import Points, Sums, sweep
from gpuseg.algorithms.fuzzy.settings import Settings
from gpuseg.backend import Array, Backend

SAMPLES = 8192

_MOST_POSITIONS = 1 << 24  # A huge image under a tiny mask gets fewer samples.
_START_PASSES, _START_TOL = 100, 1e-3
_TINY = 8  # A cluster of no more members is an outlier's, or has run away.


class Start(NamedTuple):
    centres: Array
    mean_cost: float
    settings: Settings  # Without the global term, if that misbehaved.
    spread: float  # The root of the total variance, which `tol` is a share of.


class Fit(NamedTuple):
    centres: Array  # In ascending order of their channel mean.
    n_iter: int
    converged: bool


def sample_positions(size: int, counted: int, rng: np.random.Generator) -> Array:
    """Return evenly spread random positions, of which SAMPLES or a few more count."""
    stride = max(counted // SAMPLES, size // _MOST_POSITIONS, 1)
    positions = np.arange(0, size, stride)
    positions += rng.integers(stride, size=positions.size)
    return positions[positions < size]


def find_start(
    backend: Backend,
    sample: Array,
    settings: Settings,
    rng: np.random.Generator,
    init: Array | None,
) -> Start:
    """Run from several k-means++ seedings of the host table `sample`, and keep the best."""
    spread = float(np.sqrt(sample.var(axis=0, dtype=np.float64).sum()))
    if init is not None:
        return Start(init, 0.0, settings, spread)
    points, seeds = Points.of(backend, backend.xp.asarray(sample)), _seed(sample, settings, rng)
    while True:
        centres, sums = _settle(backend, points, seeds, settings, spread, sample)
        is_sound = sums.members.min(axis=1) > min(_TINY, len(sample) // (4 * settings.n_clusters))
        if is_sound.any() or not settings.global_weight:
            break
        settings = replace(settings, global_weight=0.0)
    loss = np.log(sums.mean_cost) + settings.global_weight * sums.doubt / len(sample)
    best = np.lexsort((loss, ~is_sound & (settings.method == "rrfcm")))[0]
    return Start(centres[best], float(sums.mean_cost[best]), settings, spread)


def converge(
    step: Callable[[Array, float], Sums], start: Start, bounds: Array, least_passes: int = 1
) -> Fit:
    """Call ``step(centres, mean_cost)`` until the centres stop. They stay within `bounds`."""
    mean_cost, settings = start.mean_cost, start.settings
    mover = _Mover(start.centres[None], settings, bounds)
    n_iter, converged = 0, False
    while n_iter < settings.max_iter and not converged:
        sums = step(mover.centres, mean_cost)
        move = mover.move(sums)
        n_iter, mean_cost = n_iter + 1, float(sums.mean_cost[0])
        converged = n_iter >= least_passes and has_stopped(move[0], settings.tol, start.spread)
    return Fit(in_order(mover.centres[0]), n_iter, converged)


def has_stopped(move: float, tol: float, spread: float) -> bool:
    return bool(move < tol * max(spread, 1e-4))


def in_order(centres: Array) -> Array:
    return centres[np.argsort(centres.mean(axis=1), kind="stable")]


class _Mover:
    """Moves the centres of several runs, within bounds.

    RRFCM's extra terms jump when a point changes cluster, which can make the centres swing for
    ever. So its step is halved each time it turns back.
    """

    def __init__(self, centres: Array, settings: Settings, bounds: Array) -> None:
        self.centres, self._bounds = centres.copy(), bounds
        self._gain, self._last = np.ones(len(centres)), np.zeros_like(centres)
        self._damping = 1.0 if settings.global_weight == settings.local_weight == 0 else 0.5

    def move(self, sums: Sums, runs: Any = slice(None)) -> Array:
        """Apply the sums of `runs`, and return the largest move in each."""
        step = sums.pull / np.maximum(sums.weight, 1e-300)[..., None]
        turns_back = (step * self._last[runs]).sum(axis=(1, 2)) < 0
        self._gain[runs] *= np.where(turns_back, self._damping, 1)
        moved = np.clip(self.centres[runs] + self._gain[runs, None, None] * step, *self._bounds)
        self._last[runs], self.centres[runs] = moved - self.centres[runs], moved
        return np.linalg.norm(self._last[runs], axis=2).max(axis=1)


def _seed(sample: Array, settings: Settings, rng: np.random.Generator) -> Array:
    """Return k-means++ centres for every run at once."""
    runs, chance = settings.n_init, np.ones((settings.n_init, len(sample)))
    centres = np.empty((runs, settings.n_clusters, sample.shape[1]))
    for k in range(settings.n_clusters):
        running = np.cumsum(chance, axis=1)
        chosen = (running < rng.random((runs, 1)) * running[:, -1:]).sum(axis=1)
        centres[:, k] = sample[chosen]
        costs: Array = sum((column - column[chosen, None]) ** 2 for column in sample.T.copy())
        chance = np.minimum(chance, costs) if k else costs
    return centres


def _settle(
    backend: Backend, points: Points, seeds: Array, settings: Settings, spread: float, sample: Array
) -> tuple[Array, Sums]:
    """Advance all runs together, dropping each as it stops."""
    mean_cost, moving = np.zeros(len(seeds)), np.arange(len(seeds))
    mover = _Mover(seeds, settings, (sample.min(axis=0), sample.max(axis=0)))
    for _ in range(_START_PASSES):
        sums = sweep(backend, points, mover.centres[moving], settings, mean_cost[moving])
        mean_cost[moving] = sums.mean_cost
        moving = moving[mover.move(sums, moving) > _START_TOL * spread]
        if not moving.size:
            break
    return mover.centres, sweep(backend, points, mover.centres, settings)
