"""`objects` and `regions.split` in chunks: tiles find the objects in their boxes, with a halo."""

import math
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from gpuseg.algorithms.objects import algorithm
from gpuseg.algorithms.objects.light import Light
from gpuseg.algorithms.objects.survey import Appearance, survey
from gpuseg.backend import (
    Backend,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    device_context,
    with_fallback,
)
from gpuseg.chunked.seams import label_objects
from gpuseg.chunked.tasks import compute, task
from gpuseg.chunked.tiled_image import TileDecoding, TiledImage
from gpuseg.chunked.tiles import Tiling
from gpuseg.imaging import color
from gpuseg.imaging.boxes import Tile
from gpuseg.imaging.inputs import Image
from gpuseg.parameters import validation
from gpuseg.parameters.common import Spacing
from gpuseg.regions import splitting

_SURVEYED_PARTS = 4
_PART_SIDES = {2: (2048, 2048), 3: (16, 512, 512)}  # The survey looks at slices.
_BLOCK = 8  # The side of the blocks whose means show detail, and little noise.
_MIN_DETAIL = 0.5  # Of a part that is surveyed, as a share of the most that any has.

_REACH = 2.5  # In diameters: to the far side of a neighbour, and the blur beyond it.


def objects(
    object_size: float | None, merger: Any, spacing: Spacing, start_label: int, **reading: Any
) -> Any:
    if merger is not None:
        return NotImplemented
    validation.first_label(start_label, 1)
    tiled = TiledImage.from_array(**reading)
    steps = validation.voxel_spacing(spacing, len(tiled.shape))
    parts = tiled.map(_on_host, tiles=_telling_parts(tiled))
    (appearance,) = compute([task("survey", _survey, [tiled.reading, steps, object_size], *parts)])
    halo = [reach + 1 for reach in algorithm.reach(appearance, steps)]
    if len(steps) == 3:  # All of that would make a tile dozens of times as large as its core.
        halo = list(map(min, halo, _halo(appearance.size, steps)))
    return label_objects(tiled, partial(_find, appearance, steps), halo, start_label)


def _halo(object_size: float, steps: tuple[float, ...]) -> list[int]:
    return [math.ceil(_REACH * object_size / step) + 2 for step in steps]


def _telling_parts(tiled: TiledImage) -> list[Tile]:
    """Return a few parts, spread over those that have something to see. A small image is one."""
    sides = _PART_SIDES[len(tiled.shape)]
    if math.prod(tiled.shape) <= _SURVEYED_PARTS * math.prod(sides):
        return Tiling(tuple((length,) for length in tiled.shape)).tiles()
    parts = Tiling.even(tiled.shape, sides).tiles()
    details = np.array(compute(tiled.map(_detail, tiles=parts)))
    rich = np.flatnonzero(details - details.min() >= _MIN_DETAIL * np.ptp(details))
    if len(rich) < _SURVEYED_PARTS:  # One speck of dirt must not decide alone.
        rich = np.sort(np.argsort(-details)[:_SURVEYED_PARTS])
    shares = np.array_split(rich, min(_SURVEYED_PARTS, len(rich)))
    return [parts[share[len(share) // 2]] for share in shares]


def _detail(backend: Backend, tile: Tile, image: Image) -> float:
    """Return the sum of the squared steps between neighbouring blocks of valid pixels."""
    means = backend.to_host(color.intensities(backend, image, "f4"))
    if image.mask is not None:
        means = np.where(backend.to_host(image.mask)[..., None], means, np.nan)
    for axis in (-3, -2):
        starts = np.arange(0, means.shape[axis], _BLOCK)
        means = np.add.reduceat(means, starts, axis).take(range(len(starts) - 1), axis) / _BLOCK
    return float(sum(np.nansum(np.diff(means, axis=axis) ** 2) for axis in (-3, -2)))


def _on_host(backend: Backend, tile: Tile, image: Image) -> tuple[HostArray, HostArray | None]:
    mask = None if image.mask is None else backend.to_host(image.mask)
    return backend.to_host(image.pixels), mask


@with_fallback
def _survey(
    reading: TileDecoding,
    steps: tuple[float, ...],
    object_size: float | None,
    *parts: tuple[HostArray, HostArray | None],
) -> Appearance:
    with device_context(None, reading.device) as context:
        to_device = context.backend.to_device
        images = [
            Image(to_device(pixels), None if mask is None else to_device(mask), *reading[:2])
            for pixels, mask in parts
        ]
        lights = [Light.of(context.backend, image) for image in images]
        return survey(context.backend, lights, steps, object_size)


def _find(
    appearance: Appearance, steps: tuple[float, ...], backend: Backend, tile: Tile, image: Image
) -> DeviceArray:
    origin = tuple(side.start for side in tile.box)
    return algorithm.find(backend, image, lambda _: appearance, steps, origin) - np.int32(1)


def split(
    labels: da.Array,
    object_size: float,
    min_size: int | None,
    spacing: Spacing,
    mask: InputArray | None,
    start_label: int,
    device: Device,
) -> da.Array:
    validation.first_label(start_label, 1)
    steps = validation.voxel_spacing(spacing, labels.ndim)
    tiled = TiledImage.from_array(labels, None, None, mask, device, name="labels")
    find, halo = partial(_split, object_size, steps, start_label), _halo(object_size, steps)
    min_size = splitting.speck_size(object_size, steps) if min_size is None else min_size
    return label_objects(tiled, find, halo, start_label, min_size, beside=[tiled.bands])


def _split(
    object_size: float,
    steps: tuple[float, ...],
    start_label: int,
    backend: Backend,
    tile: Tile,
    image: Image,
    labels: DeviceArray,
) -> DeviceArray:
    """`labels` are as stored. The image's floats might not tell them apart."""
    options: dict[str, Any] = {"mask": image.mask, "start_label": start_label}
    found = splitting.split(
        labels[..., 0], object_size, min_size=0, spacing=steps, device=backend.kind, **options
    )
    return found - np.int32(start_label)
