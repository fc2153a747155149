"""Bayesian matting in chunks: one task solves a middle level, and tiles go on from there."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from gpuseg.algorithms.matting import algorithm
from gpuseg.algorithms.matting.algorithm import Layers, Parameters, Solution, Solver
from gpuseg.algorithms.matting.api import Matte
from gpuseg.algorithms.matting.kernels.levels import CELL, MARGIN, TILE, Level, RoughMask
from gpuseg.algorithms.matting.masks.api import read_mask
from gpuseg.algorithms.matting.solve import color_basis
from gpuseg.algorithms.matting.solve.kernels import mask_features
from gpuseg.algorithms.matting.trimaps.counts import TrimapCounts, count_states
from gpuseg.backend import (
    Backend,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    arrays,
    ceil_div,
    device_context,
    with_fallback,
)
from gpuseg.chunked.spill import SpilledArray
from gpuseg.chunked.tasks import compute, persist, task
from gpuseg.chunked.tiled_image import TiledImage
from gpuseg.chunked.tiles import MAX_MIDDLE_PIXELS, TiledArray, downscale_box, mosaic
from gpuseg.imaging import color, inputs
from gpuseg.imaging.boxes import Box, Tile, box_shape, relative_to
from gpuseg.imaging.inputs import Image, mattes, trimap_codes
from gpuseg.imaging.stacks import Stack

_MIN_HALO = 64  # Pixels. Chunked mattes then match whole ones, as tests/test_chunked.py checks.


class _Plan(NamedTuple):
    parameters: Parameters
    counts: TrimapCounts
    bases: HostArray
    depth: int  # Of the middle level.
    mask_sizes: tuple[float, float] | None  # A `RoughMask`'s pixel size and edge width,
    mask_totals: tuple[HostArray, ...] = ()  # and its totals on the levels below the middle.

    def with_rough(
        self, backend: Backend, level: Level, planes: DeviceArray | None, depth: int = 0
    ) -> Level:
        if planes is None or self.mask_sizes is None:
            return level
        pixel_size, edge_width = self.mask_sizes
        rough = RoughMask(planes, pixel_size / 2**depth, edge_width, self.mask_totals[depth:])
        return level.with_rough(backend, rough)

    @property
    def alignment(self) -> int:
        """A box's corners lie on those of the middle level's colour statistics."""
        return TILE << self.depth

    @property
    def halo(self) -> int:
        return max(_MIN_HALO, 2 * self.alignment)


class _Middle(NamedTuple):
    """The middle level's `Solution`, without margins."""

    alpha: SpilledArray
    moments: SpilledArray
    palettes: HostArray
    is_scribbled: HostArray


def refine(
    image: da.Array, mask: InputArray, width: int | None, device: Device, **reading: Any
) -> Matte[da.Array]:
    """The mask is read whole, since each subject's size sets its band."""
    shape, _ = inputs.find_layout(image, reading["channel_axis"], "image")
    inputs.require_2d("refine")(shape)
    with device_context(None, "cpu") as context:
        states, rough = read_mask(context, mask, shape, width)
        trimap = states * np.uint8(127) + (states != mattes.BACKGROUND)
    return bayesian_matting(image, trimap, "posterior", True, device, rough, **reading)


def bayesian_matting(
    image: da.Array,
    trimap: InputArray,
    solver: Solver,
    refine: bool,
    device: Device,
    rough: RoughMask | None = None,
    **reading: Any,
) -> Matte[da.Array]:
    shape, axis = inputs.find_layout(image, reading["channel_axis"], "image")
    inputs.require_2d("bayesian_matting")(shape)
    size = math.prod(shape)
    if size <= algorithm.TOP_PIXELS:  # It has only one level.
        return NotImplemented
    tiled = TiledImage.from_array(image, device=device, use="layers", **reading)
    states, counts = _read_trimap(tiled, trimap)
    sample = tiled.rows_at(np.arange(0, size, color_basis.sample_stride(size)))[0]
    depth = max(math.ceil(math.log(size / MAX_MIDDLE_PIXELS, 4)), 1)
    bases = color_basis.from_sample(sample)[None]
    plan = _Plan(Parameters(solver, refine), counts, bases, depth, rough[1:3] if rough else None)
    beside = [states] if rough is None else [states, _tiled_planes(tiled, rough)]

    middle = [None]
    if counts.unknown:
        tiles = tiled.tiling.tiles(align=1 << depth)
        small = tiled.map(_shrink, plan, tiles=tiles, beside=beside)
        boxes = [downscale_box(tile.box, 1 << depth) for tile in tiles]
        (middle,) = persist([task("solve", _solve_middle, [plan, boxes, device], *small)], 1)
    tiles = tiled.tiling.tiles(plan.halo, plan.alignment)
    if rough is not None:
        totals = compute(tiled.map(_measure_mask, plan, tiles=tiles, beside=beside))
        plan = plan._replace(mask_totals=tuple(np.sum(totals, axis=0)))
    parts = tiled.map(_solve_tile, plan, tiles=tiles, beside=beside, shared=middle)

    def field(name: str) -> list[Any]:
        return [part[Layers._fields.index(name)] for part in parts]

    def layer(name: str) -> da.Array:
        bands = tiled.result(field(name), np.float32, tiled.scale.channels)
        return bands[..., 0] if axis is None else da.moveaxis(bands, -1, axis)

    converged = solver != "map" or all(compute(field("converged")))
    alpha = tiled.result(field("alpha"), np.float32)
    return Matte(alpha, layer("foreground"), layer("background"), converged)


def _read_trimap(tiled: TiledImage, trimap: InputArray) -> tuple[TiledArray, TrimapCounts]:
    check_shape = mattes.require_shape("trimap", tiled.shape)
    gray = TiledImage.from_array(
        trimap, device="cpu", check_shape=check_shape, name="trimap", tiling=tiled.tiling
    )
    masks = [] if tiled.mask is None else [tiled.mask]
    read = mattes.bands_to_read(gray.scale.channels, gray.draw)
    extremes = inputs.overall_min_max(gray.extremes[:, read])
    limits = mattes.limits_of([extremes], "trimap")
    # A pixel of overlap lets contacts across seams count.
    contacts = np.sum(
        compute(gray.map(_contacts, read, limits, tiles=tiled.tiling.tiles(1))), axis=0
    )
    table = trimap_codes.trimap_states(contacts, extremes[1])
    states, of_tiles = persist(gray.map(_decode, read, limits, table, beside=masks), 2)
    counts = TrimapCounts(*np.sum(compute(of_tiles), axis=0))
    counts.validate()
    return TiledArray(tiled.tiling, states), counts


def _tiled_planes(tiled: TiledImage, rough: RoughMask) -> TiledArray:
    planes = TiledImage.from_array(rough.planes, None, (0, 1), device="cpu", tiling=tiled.tiling)
    (parts,) = persist(planes.map(_spill), 1)
    return TiledArray(tiled.tiling, parts)


def _spill(backend: Backend, tile: Tile, planes: Image) -> tuple[SpilledArray]:
    return (SpilledArray(backend.to_host(planes.pixels[..., 0])),)


def _contacts(
    backend: Backend, tile: Tile, trimap: Image, read: slice, limits: HostArray
) -> HostArray:
    gray = mattes.gray_of(backend, trimap.pixels[..., read], trimap.mask)
    return mattes.contacts_of(backend, gray[None], limits)[0]


def _decode(
    backend: Backend,
    tile: Tile,
    trimap: Image,
    read: slice,
    limits: HostArray,
    table: HostArray,
    mask: DeviceArray | None = None,
) -> tuple[SpilledArray, TrimapCounts]:
    gray = mattes.gray_of(backend, trimap.pixels[..., read], trimap.mask)
    states = mattes.decode_states(backend, gray[None], limits, table[None])
    states, (counts,) = count_states(backend, states, None if mask is None else mask[None])
    return SpilledArray(backend.to_host(states[0])), counts


def _finest_level(
    backend: Backend, stack: Stack, plan: _Plan, states: DeviceArray, rough: DeviceArray | None
) -> tuple[Level, DeviceArray]:
    """Return the level of one window of the image, and the values that it was made from."""
    values = color.intensities(backend, stack, np.float32)
    mask = plan.counts.mask_to_use(stack.mask)
    level = Level.from_values(backend, values, states[None], plan.bases, mask)
    return plan.with_rough(backend, level, rough), values


def _shrink(
    backend: Backend,
    tile: Tile,
    image: Image,
    plan: _Plan,
    states: DeviceArray,
    rough: DeviceArray | None = None,
) -> list[HostArray]:
    """Return the tile's channels-last colours, states and any rough mask on the middle level."""
    level, _ = _finest_level(backend, Stack.from_image(image), plan, states, rough)
    for _step in range(plan.depth):
        level = level.halved(backend, keeps_unknown=rough is not None)
    colors = backend.to_host(level.color)[level.interior]
    planes = [level.state] if level.rough is None else [level.state, level.rough.planes]
    small = [backend.to_host(each)[level.interior][0] for each in planes]
    return [colors[:, 0].transpose(1, 2, 0), *small]


def _measure_mask(
    backend: Backend, tile: Tile, image: Image, plan: _Plan, states: DeviceArray, rough: DeviceArray
) -> HostArray:
    """Return the summed measures of the cells that start in the core, on each finer level."""
    level, _ = _finest_level(backend, Stack.from_image(image), plan, states, rough)
    totals = []
    for depth in range(plan.depth):
        assert level.rough is not None
        cells = mask_features.measure(backend, level, level.rough, level.unknown_cells(backend))
        own = [
            slice(*(ceil_div(end, CELL << depth) for end in (s.start, s.stop))) for s in tile.inner
        ]
        inside = backend.to_host(cells)[MARGIN // CELL :, MARGIN // CELL :]
        totals.append(inside[tuple(own)].sum(axis=(0, 1)))
        level = level.halved(backend, keeps_unknown=True)
    return np.array(totals)


@with_fallback
def _solve_middle(
    plan: _Plan, boxes: Sequence[Box], device: Device, *small: list[HostArray]
) -> tuple[_Middle]:
    colors, states, *rough = (mosaic(boxes, each) for each in zip(*small, strict=True))
    with device_context(None, device) as context:
        backend = context.backend
        upload = backend.to_device
        level = Level.from_values(backend, upload(colors[None]), upload(states[None]))
        level = plan.with_rough(backend, level, upload(rough[0]) if rough else None, plan.depth)
        cells = level.unknown_cells(backend)
        solution = algorithm.solve_alpha(backend, level, cells, plan.parameters, plan.depth)
        alpha = backend.to_host(solution.alpha)[level.interior]
        moments = backend.to_host(solution.moments)
        palettes = backend.to_host(solution.palettes)
    return (
        _Middle(SpilledArray(alpha[0]), SpilledArray(moments[0]), palettes, solution.is_scribbled),
    )


def _solve_tile(
    backend: Backend, tile: Tile, image: Image, plan: _Plan, *given: Any
) -> tuple[HostArray, HostArray, HostArray, bool]:
    """Return the fields of the tile's `Layers`. Only a box around the unknown is solved.

    `given` are the states, any rough mask, and the `_Middle`.
    """
    states, *rough, middle = given
    own = _cropped(backend, image, tile.inner)
    values = color.intensities(backend, own, np.float32)
    *layers, converged = algorithm.known_layers(values, states[tile.inner][None])
    core = _unknown_box(backend, states[tile.inner], tile.core)
    if core is not None:
        part = Tile.around(core, tile.whole, plan.halo, plan.alignment)
        crop = relative_to(part.box, tile.box)
        stack = _cropped(backend, image, crop)
        level, values = _finest_level(
            backend,
            stack,
            plan,
            arrays.contiguous(backend, states[crop]),
            rough[0][crop] if rough else None,
        )
        start = _middle_solution(backend, part.box, plan, middle)
        *solved, converged = algorithm.solve_layers(
            backend, level, values, plan.bases, plan.parameters, start
        )
        for layer, found in zip(layers, solved, strict=True):
            layer[0][relative_to(core, tile.core)] = found[0][part.inner]
    alpha, foreground, background = (layer[0] for layer in layers)
    color.relight(backend, own, foreground, background)
    to_host = backend.to_host
    return to_host(alpha), to_host(foreground), to_host(background), bool(converged[0])


def _unknown_box(backend: Backend, states: DeviceArray, box: Box) -> Box | None:
    """Return the part of `box` that bounds the unknown pixels among its `states`."""
    is_unknown = states == mattes.UNKNOWN
    rows, columns = (np.flatnonzero(backend.to_host(is_unknown.any(axis=axis))) for axis in (1, 0))
    if not rows.size:
        return None
    return tuple(
        slice(side.start + int(lines[0]), side.start + int(lines[-1]) + 1)
        for lines, side in zip((rows, columns), box, strict=True)
    )


def _cropped(backend: Backend, image: Image, box: Box) -> Stack:
    mask = None if image.mask is None else backend.xp.ascontiguousarray(image.mask[box])
    pixels = backend.xp.ascontiguousarray(image.pixels[box])
    return Stack.from_image(replace(image, pixels=pixels, mask=mask))


def _middle_solution(backend: Backend, box: Box, plan: _Plan, middle: _Middle) -> Solution:
    """Return the part of the middle level's solution that lies over `box`."""
    xp = backend.xp
    small = downscale_box(box, 1 << plan.depth)
    level = Level.blank(backend, 1, *box_shape(small))
    alpha = xp.zeros(level.state.shape, np.float32)
    alpha[level.interior] = xp.asarray(middle.alpha[small])
    moments = xp.asarray(np.ascontiguousarray(middle.moments[downscale_box(small, TILE)]))
    return Solution(
        level, plan.depth, alpha, moments[None], xp.asarray(middle.palettes), middle.is_scribbled
    )
