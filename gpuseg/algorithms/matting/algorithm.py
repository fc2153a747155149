"""Bayesian matting: the method of Chuang, Curless, Salesin and Szeliski (2001), then ours.

A pixel's colour is ``C = alpha F + (1 - alpha) B`` plus Gaussian noise of deviation sigma_C. Nearby
samples of each side are split into clusters, each a Gaussian with mean mu and covariance Sigma.
For one pair of clusters the paper maximises L(C | F, B, alpha) + L(F) + L(B), which is::

    - |C - alpha F - (1 - alpha) B|^2 / sigma_C^2
    - (F - mu_F)^T Sigma_F^-1 (F - mu_F)
    - (B - mu_B)^T Sigma_B^-1 (B - mu_B)

It starts from the mean alpha nearby and alternates two steps. With alpha fixed, and writing
p = alpha / sigma_C^2 and q = (1 - alpha) / sigma_C^2, F and B solve a 6x6 system::

    [ Sigma_F^-1 + alpha p I    alpha q I                    ] [F]   [ Sigma_F^-1 mu_F + p C ]
    [ alpha q I                 Sigma_B^-1 + (1 - alpha) q I ] [B] = [ Sigma_B^-1 mu_B + q C ]

With F and B fixed, alpha is the projection of C on the segment between them::

    alpha = (C - B) . (F - B) / |F - B|^2

The likeliest pair gives the pixel's alpha, F and B. That is ``solver="map"``. A flat colour makes
Sigma singular, so the kernels solve the same system in a 3x3 form that does not invert it::

    S = alpha^2 Sigma_F + (1 - alpha)^2 Sigma_B + sigma_C^2 I
    r = C - alpha mu_F - (1 - alpha) mu_B
    F = mu_F + alpha Sigma_F S^-1 r
    B = mu_B + (1 - alpha) Sigma_B S^-1 r
    L(C | F, B, alpha) + L(F) + L(B) = - r^T S^-1 r

Ours:

- The paper marches inwards from the known pixels, each solved pixel becoming a sample. We go from
  coarse to fine, so that the pixels of a level are independent.
- ``solver="posterior"`` averages over all pairs and over the hypotheses alpha = 0 and alpha = 1,
  with widened Gaussians and a heavy-tailed likelihood.
- ``refine`` weighs each pixel's estimate against the matting Laplacian of Levin et al. (2008). With
  the posterior, a trained network gives that estimate and its weight.
- A rough mask, if there is one, is the start on the coarsest level, and evidence on every level.
- Under scribbles, only what is linked to the sure foreground stays.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from gpuseg.algorithms.matting.kernels.color_difference import Backing
from gpuseg.algorithms.matting.kernels.copies import copied
from gpuseg.algorithms.matting.kernels.levels import Level, RoughMask, enlarged_alpha, trimap_alpha
from gpuseg.algorithms.matting.solve import color_basis, scribbles
from gpuseg.algorithms.matting.solve.kernels import estimates, layers, network, refinement
from gpuseg.algorithms.matting.solve.kernels.estimates import Alternation
from gpuseg.algorithms.matting.solve.kernels.moments import local_moments
from gpuseg.algorithms.matting.solve.memory_use import check_room
from gpuseg.algorithms.matting.solve.palette import find_palettes
from gpuseg.algorithms.matting.trimaps.counts import count_states
from gpuseg.backend import Backend, DeviceArray, HostArray
from gpuseg.imaging import color
from gpuseg.imaging.inputs.mattes import FOREGROUND, UNKNOWN
from gpuseg.imaging.stacks import Stack

Solver: TypeAlias = Literal["posterior", "map"]

# Tuned on the photographs of benchmarks/test_matting.py.
TOP_PIXELS = 20_000  # The pyramid ends with the first level that has no more.
REFINEMENT_STEPS = 12, 30, 40  # On the finest level, the next, and the others.
_CLOSED_FORM_STEPS = 100


class Shortcuts(NamedTuple):
    """What spares work on one level of a clip's frame."""

    steps: int  # Of each refinement.
    palettes: DeviceArray | None  # An earlier frame's.
    band: DeviceArray  # The cells around which this level or a finer one will read the moments.
    alpha: DeviceArray  # In place of `trimap_alpha`, since some unknown cells are not listed.


@dataclass(frozen=True)
class Parameters:
    solver: Solver
    refine: bool
    backing: Backing | None = None  # In keying.
    shortcuts: Shortcuts | None = None


class Layers(NamedTuple):
    """Each has a first axis that numbers the pictures."""

    alpha: DeviceArray
    foreground: DeviceArray  # Channels last.
    background: DeviceArray
    converged: HostArray


class Solution(NamedTuple):
    """A level's alpha, with all that the next finer level needs."""

    level: Level
    depth: int  # The number of halvings from the image.
    alpha: DeviceArray
    moments: DeviceArray
    palettes: DeviceArray
    is_scribbled: HostArray  # For each picture.
    alternation: Alternation | None = None  # From the "map" solver.


def find_layers(
    backend: Backend,
    stack: Stack,
    trimaps: DeviceArray,
    parameters: Parameters,
    rough: RoughMask | None = None,
) -> Layers:
    """Solve the pictures together. Only a lone picture may have a mask, or a `rough` one."""
    trimaps, counts = count_states(backend, trimaps, stack.mask)
    for each in counts:
        each.validate()
    values = color.intensities(backend, stack, np.float32)
    if any(each.unknown for each in counts):
        bases = color_basis.from_pictures(backend, values)
        mask = counts[0].mask_to_use(stack.mask)
        level = Level.from_values(backend, values, trimaps, bases, mask)
        level = level if rough is None else level.with_rough(backend, rough)
        found = solve_layers(backend, level, values, bases, parameters)
    else:
        found = known_layers(values, trimaps)
    # The layers keep the picture's own brightness, whatever range steered the solve.
    color.relight(backend, stack, found.foreground, found.background)
    return found


def known_layers(values: DeviceArray, trimaps: DeviceArray) -> Layers:
    """Return the layers that are right wherever the trimap is known."""
    alpha = (trimaps == FOREGROUND).astype(np.float32)
    return Layers(alpha, values, values.copy(), np.ones(len(values), bool))


def solve_layers(
    backend: Backend,
    level: Level,
    values: DeviceArray,
    bases: HostArray,
    parameters: Parameters,
    given: Solution | None = None,
) -> Layers:
    """Solve for alpha on the finest `level`, then for F and B. `values` becomes the foreground."""
    cells = level.unknown_cells(backend)
    if given is None:
        check_room(backend, values, level, cells.size, parameters.refine)
    solution = solve_alpha(backend, level, cells, parameters, given=given)
    return layers_of(backend, solution, cells, values, bases)


def layers_of(
    backend: Backend, solution: Solution, cells: DeviceArray, values: DeviceArray, bases: HostArray
) -> Layers:
    """Solve for F and B in the `cells` of the finest level. `values` becomes the foreground."""
    level, alternation = solution.level, solution.alternation
    pairs = None if alternation is None else alternation.pairs
    foreground, background = layers.separate(
        backend, level, cells, solution.moments, solution.alpha, pairs, values, bases
    )
    converged = np.ones(level.pictures, bool)
    if alternation is not None:
        converged = backend.to_host(alternation.unconverged) == 0  # Waits for the device.
    alpha = copied(backend, solution.alpha[level.interior])
    return Layers(alpha, foreground, background, converged)


def solve_alpha(
    backend: Backend,
    level: Level,
    cells: DeviceArray,
    parameters: Parameters,
    depth: int = 0,
    given: Solution | None = None,
) -> Solution:
    """Solve the unknown `cells` of `level`, which is `depth` halvings from the image."""
    # Ours: the coarser level first. Its sure pixels become samples, and its alpha the start.
    return solve_level(
        backend,
        level,
        cells,
        parameters,
        depth,
        _solve_coarser(backend, level, parameters, depth, given),
    )


def solve_level(
    backend: Backend,
    level: Level,
    cells: DeviceArray,
    parameters: Parameters,
    depth: int,
    coarser: Solution | None,
) -> Solution:
    """As `solve_alpha`, from the `coarser` level's solution. The pyramid's top has none."""
    # The clusters of each side, and their moments near each pixel.
    if coarser is None:
        start = _start_at_top(backend, level, cells, parameters, depth)
    else:
        start = _start_from(backend, level, cells, coarser, parameters, depth)

    # Each pixel's own estimate of alpha.
    targets, alternation = _estimate(backend, start, cells, coarser, parameters)
    steps = REFINEMENT_STEPS[-1 if coarser is None else min(depth, len(REFINEMENT_STEPS) - 1)]
    steps = steps if parameters.shortcuts is None else parameters.shortcuts.steps
    del coarser  # Frees its planes before the refinement, which needs the most memory.

    # Ours: (L + P) alpha = P target, with P each target's confidence.
    alpha = start.alpha
    if targets is not None:
        alpha = refinement.refine(backend, level, cells, targets, alpha, steps)

    # Ours: under scribbles, the small levels lose what is not linked to the sure foreground.
    if level.height * level.width <= TOP_PIXELS * (4 if depth else 1):
        alpha = scribbles.without_islands(backend, level, alpha, start.is_scribbled)
    return start._replace(alpha=alpha, alternation=alternation)


def _has_trimap_only(level: Level, parameters: Parameters) -> bool:
    return parameters.backing is None and level.rough is None


def _start_at_top(
    backend: Backend, level: Level, cells: DeviceArray, parameters: Parameters, depth: int
) -> Solution:
    steps, palettes, _, alpha = parameters.shortcuts or (_CLOSED_FORM_STEPS, None, None, None)
    is_scribbled = np.zeros(level.pictures, bool)
    if palettes is None:
        colors, states = backend.all_to_host(level.color, level.state)  # Waits for the device.
        palettes = backend.xp.asarray(find_palettes(colors, states))
        is_scribbled = scribbles.are_scribbles(states) & _has_trimap_only(level, parameters)
    moments = local_moments(backend, level, palettes)
    alpha = trimap_alpha(backend, level) if alpha is None else alpha
    if level.rough is not None:
        alpha = backend.xp.where(level.state == UNKNOWN, level.rough.planes, alpha)
    elif parameters.refine:  # Ours: closed-form matting places colours that no sample has.
        alpha = refinement.refine(backend, level, cells, None, alpha, steps)
    return Solution(level, depth, alpha, moments, palettes, is_scribbled)


def _start_from(
    backend: Backend,
    level: Level,
    cells: DeviceArray,
    coarser: Solution,
    parameters: Parameters,
    depth: int,
) -> Solution:
    only_for, alpha = None if depth else cells, None  # No finer level will read the moments.
    if parameters.shortcuts is not None:
        _, _, only_for, alpha = parameters.shortcuts
    above = coarser.level, coarser.alpha
    moments = local_moments(backend, level, coarser.palettes, *above, coarser.moments, only_for)
    alpha = enlarged_alpha(backend, level, cells, *above, alpha)
    return Solution(level, depth, alpha, moments, coarser.palettes, coarser.is_scribbled)


def _estimate(
    backend: Backend,
    start: Solution,
    cells: DeviceArray,
    coarser: Solution | None,
    parameters: Parameters,
) -> tuple[refinement.Targets | None, Alternation | None]:
    """Move ``start.alpha`` to the solver's estimates. Return the refinement's targets, if any."""
    level, depth, alpha, moments, _, is_scribbled, _ = start
    if parameters.solver == "map":
        # Alternate the system for F and B with the projection, and keep the likeliest pair.
        return estimates.maximum_a_posteriori(
            backend, level, cells, moments, alpha, coarser is None, parameters.refine
        )
    if not parameters.refine:
        # Ours: the mean of alpha over all hypotheses.
        estimates.posterior(backend, level, cells, moments, alpha)
        return None, None
    # Ours: the evidence for all hypotheses, which a trained network weighs.
    above = None if coarser is None else (coarser.level, coarser.alpha)
    targets = network.targets(
        backend, level, cells, moments, alpha, above, depth, parameters.backing, is_scribbled
    )
    return targets, None


def _solve_coarser(
    backend: Backend, level: Level, parameters: Parameters, depth: int, given: Solution | None
) -> Solution | None:
    """Return the next coarser level's solution. The pyramid ends at its top, or at `given`."""
    if given is None and level.height * level.width <= TOP_PIXELS:
        return None
    parent = level.halved(backend, keeps_unknown=not _has_trimap_only(level, parameters))
    if given is not None and given.depth <= depth + 1:
        return given._replace(level=parent)
    cells = parent.unknown_cells(backend)  # Waits now, while the device is nearly idle.
    if parameters.backing is not None:
        parameters = replace(parameters, backing=parameters.backing.halved(backend, level))
    return solve_alpha(backend, parent, cells, parameters, depth + 1, given)
