"""The trained step: each pixel's target for the refinement, and the confidence in it.

A small network reads the inputs that input_names.py lists, and features.py computes. Keying has
one of its own, and so has a rough mask.
``python -m training`` fits each one's weights, in the ``.npz`` file of its name.
"""

from functools import cache
from importlib import resources

import numpy as np

from gpuseg.algorithms import perceptron
from gpuseg.algorithms.matting.kernels.algebra import Color
from gpuseg.algorithms.matting.kernels.color_difference import Backing
from gpuseg.algorithms.matting.kernels.levels import (
    MARGIN,
    OUTSIDE,
    Geometry,
    Level,
    cell_start,
    color_at,
    level_row,
)
from gpuseg.algorithms.matting.solve.kernels import band_distances, features, mask_features
from gpuseg.algorithms.matting.solve.kernels import input_names as row
from gpuseg.algorithms.matting.solve.kernels.color_models import fit_models
from gpuseg.algorithms.matting.solve.kernels.features import FEATURE_CONSTANTS, get, put
from gpuseg.algorithms.matting.solve.kernels.hypotheses import HYPOTHESIS_CONSTANTS, weigh
from gpuseg.algorithms.matting.solve.kernels.moments import ROWS
from gpuseg.algorithms.matting.solve.kernels.refinement import (
    CELL_VALUES,
    CONFIDENCE,
    DECIDED,
    TARGET,
    Targets,
)
from gpuseg.backend import (
    Backend,
    CudaFile,
    DeviceArray,
    EmptyIfAbsent,
    HostArray,
    constants_in,
    f32,
    inline,
    local,
    simd,
)
from gpuseg.backend.simd import (
    LANES,
    Lanes,
    clamp,
    load_square,
    splat,
    store,
    store_square,
    where,
)
from gpuseg.imaging.inputs.mattes import UNKNOWN

FIRST, SECOND, OUTPUTS = 32, 16, 8  # Units in each layer. The weights end with each one's bias.
# Each candidate for alpha has an output, which gates its step from the prior. These two follow,
# and then the gates of keying's candidates, or of as many from a mask.
OFFSET, LOG_CONFIDENCE = row.CANDIDATES, row.CANDIDATES + 1
KEY_DECIDED = 0.12  # The key must be this near a side, for a cell to count as decided.
OVERSHOOT = 0.05  # A target this far outside 0..1 makes the refined pixel wholly pure.
MAX_LOG_CONFIDENCE = 4
SETTLED = 0.01  # A cell whose targets and coarser alpha are this near one side is not refined.
SCARCE = 1e-20  # A side with less weight has no samples.

_cuda = CudaFile(
    __file__,
    Geometry,
    HYPOTHESIS_CONSTANTS,
    FEATURE_CONSTANTS,
    mask_features.MASK_CONSTANTS,
    constants_in(vars()),
)


@cache
def weights_of(name: str) -> HostArray:
    with resources.files(__package__).joinpath(f"{name}.npz").open("rb") as file:
        return np.load(file)[name]


def purpose_of(level: Level, backing: Backing | None) -> str:
    """Return the name of the network that solves a level."""
    return "key" if backing is not None else "matte" if level.rough is None else "mask"


def targets(
    backend: Backend,
    level: Level,
    cells: DeviceArray,
    moments: DeviceArray,
    alpha: DeviceArray,
    coarser: tuple[Level, DeviceArray] | None,
    depth: int,
    backing: Backing | None,
    is_scribbled: HostArray,
    record: DeviceArray | None = None,
) -> Targets:
    """Return the targets, and move `alpha` to them. `record` receives the inputs."""
    estimates = backend.xp.empty(cells.size * CELL_VALUES, np.float32)
    is_active = backend.xp.empty(cells.size, np.bool_)
    parent, parent_alpha = coarser or (level, None)
    rough = level.rough
    backend.launch(
        predict_targets,
        cells.size,
        cells=cells,
        **level.arguments,
        moments=moments.reshape(-1),
        parent_color=parent.arguments["color"],
        parent_state=parent.arguments["state"],
        parent=parent.geometry,
        parent_alpha=None if parent_alpha is None else parent_alpha.reshape(-1),
        columns=band_distances.in_columns(backend, level),
        is_finest=depth == 0,
        is_scribbled=backend.xp.asarray(is_scribbled) if coarser and is_scribbled.any() else None,
        screen=None if backing is None else backing.color,
        plate=None if backing is None else backing.arguments["plate"],
        mask=None if rough is None else rough.planes.reshape(-1),
        surveyed=None if rough is None else mask_features.survey(backend, level, rough, cells),
        weights=backend.constant(weights_of(purpose_of(level, backing))),
        alpha=alpha.reshape(-1),
        estimates=estimates,
        is_active=is_active,
        record=record,
        cost=1024,
    )
    return Targets(estimates, is_active)


@inline
def _predict(weights: HostArray, inputs: HostArray, outputs: HostArray) -> tuple[Lanes, ...]:
    """Return the target, the confidence in it, and where the refinement starts."""
    first = local((FIRST, LANES), np.float32)
    second = local((SECOND, LANES), np.float32)
    perceptron.run(weights, inputs, first, second, outputs)
    prior = get(inputs, row.PRIOR)
    target = prior + get(outputs, OFFSET)
    for i in range(row.PRIOR + 1, row.CANDIDATES):
        target += get(outputs, i) * (get(inputs, i) - prior)
    for i in range(len(outputs) - OUTPUTS):
        target += get(outputs, OUTPUTS + i) * (get(inputs, row.WIDE_KEY + i) - prior)
    target = simd.minimum(simd.maximum(target, -OVERSHOOT), 1 + OVERSHOOT)
    confidence = simd.exp2(simd.minimum(get(outputs, LOG_CONFIDENCE), MAX_LOG_CONFIDENCE))
    return target, confidence, clamp(target + get(outputs, row.PRIOR) * (prior - target))


@_cuda.simd_cpu_impl
def predict_targets(
    start: int,
    stop: int,
    cells: HostArray,
    color: HostArray,
    state: HostArray,
    level: Geometry,
    moments: HostArray,
    parent_color: HostArray,
    parent_state: HostArray,
    parent: Geometry,
    parent_alpha: EmptyIfAbsent,
    columns: HostArray,
    is_finest: bool,
    is_scribbled: EmptyIfAbsent,
    screen: HostArray | None,
    plate: HostArray | None,
    mask: HostArray | None,
    surveyed: EmptyIfAbsent,
    weights: HostArray,
    alpha: HostArray,
    estimates: HostArray,
    is_active: HostArray,
    record: HostArray | None,
) -> None:
    models = local((ROWS, LANES), np.float32)
    is_key, has_mask = screen is not None, mask is not None
    count = row.KEY_INPUTS if is_key else row.MASK_INPUTS if has_mask else row.MATTE_INPUTS
    inputs = local((count, LANES), np.float32)
    outputs = local((OUTPUTS + (is_key | has_mask) * row.KEY_CANDIDATES, LANES), np.float32)
    pitch = level.pitch
    for item in range(start, stop):
        background, foreground = fit_models(moments, level, cells[item], f32(1), models)
        at = cell_start(cells[item], pitch)
        picture, y = divmod(at // pitch - MARGIN, level.rows)
        pixel, prior = color_at(color, level, at), load_square(alpha, at, pitch)
        is_unknown = load_square(state, at, pitch) == UNKNOWN
        found = weigh(models, background, foreground, pixel, prior)

        # A cell on which all the evidence agrees needs no network.
        least, greatest = simd.minimum(found.mean, prior), simd.maximum(found.mean, prior)
        if screen is not None:
            if plate is None:  # With no samples of it anywhere, the screen has its usual colour.
                usual = screen[0], screen[1], screen[2]
                r, g, b = usual if background < SCARCE else features.side_mean(models, 0)
                behind: Color = splat(r), splat(g), splat(b)
            else:
                behind = color_at(plate, level, at)
            # On a coarser level, a plate only stands in for the samples of the screen.
            features.from_screen(inputs, pixel, behind, is_finest and plate is not None)
            least = simd.minimum(least, get(inputs, row.WIDE_KEY) + KEY_DECIDED)
            greatest = simd.maximum(greatest, get(inputs, row.WIDE_KEY) - KEY_DECIDED)
        if mask is not None:
            masked = load_square(mask, at, pitch)
            least, greatest = simd.minimum(least, masked), simd.maximum(greatest, masked)
        is_active[item] = simd.any_lane(is_unknown & (greatest >= DECIDED) & (least <= 1 - DECIDED))
        if len(is_scribbled) and is_scribbled[picture]:
            is_active[item] &= simd.any_lane(prior > 0)  # Or a cleared island would return.
        if not is_active[item]:
            store_square(alpha, at, pitch, where(is_unknown, where(prior > 0.5, 1, 0), prior))
            continue

        window, alphas = at, prior  # In the coarser level, around this cell. At the top, the cell.
        if len(parent_alpha):
            window = level_row(parent, picture, y // 2 - 1) * parent.pitch
            window += (at % pitch - MARGIN) // 2 + MARGIN - 1
            alphas = load_square(parent_alpha, window, parent.pitch)
        inside = where(load_square(parent_state, window, parent.pitch) < OUTSIDE, 1, 0)
        colors = color_at(parent_color, parent, window)
        slope = features.from_color_line(inputs, colors, alphas, inside, pixel)
        features.from_evidence(inputs, found, prior)
        if screen is not None:
            features.from_screen_samples(inputs, models)
        features.from_models(inputs, models, background, foreground, pixel)
        features.from_band(inputs, columns, level, at, is_unknown)
        features.from_neighbors(inputs, color, state, level, at)
        put(inputs, row.IS_FINEST, splat(f32(is_finest)))
        put(inputs, row.IS_COARSEST, splat(f32(len(parent_alpha) == 0)))
        features.take_logarithms(inputs)
        if mask is not None:
            mask_features.from_mask(
                inputs, color, state, level, cells[item], mask, surveyed, models, slope
            )
        if record is not None:
            for i in range(len(inputs)):
                put(record, item * len(inputs) + i, get(inputs, i))

        target, confidence, first_alpha = _predict(weights, inputs, outputs)
        store(estimates, item * CELL_VALUES + TARGET, target)
        store(estimates, item * CELL_VALUES + CONFIDENCE, confidence)
        least, greatest = simd.minimum(target, prior), simd.maximum(target, prior)
        is_active[item] = simd.any_lane(is_unknown & (greatest >= SETTLED) & (least <= 1 - SETTLED))
        store_square(alpha, at, pitch, where(is_unknown, first_alpha, prior))
