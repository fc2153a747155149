"""A Dask array as an image under the input rules, and passes over its tiles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import DTypeLike

from gpuseg.backend import (
    Backend,
    Device,
    DeviceArray,
    HostArray,
    InputArray,
    device_context,
    is_dask,
    resident,
    to_numpy,
    with_fallback,
)
from gpuseg.backend.cores import one_thread
from gpuseg.chunked.spill import SpilledArray
from gpuseg.chunked.tasks import compute, persist, task
from gpuseg.chunked.tiles import Chunks, Delayed, TiledArray, Tiling
from gpuseg.imaging import bulk, color, inputs
from gpuseg.imaging.boxes import Box, Tile, box_shape
from gpuseg.imaging.inputs import ChannelAxis, Image, ShapeCheck
from gpuseg.imaging.inputs.dask_arrays import check_known_shape
from gpuseg.imaging.ranges import (
    DataRange,
    IntensityScale,
    Sampler,
    Use,
    used_channels,
    validate_range,
)


class TileDecoding(NamedTuple):
    """What a task needs to turn stored values into an `Image`."""

    scale: IntensityScale
    channel_axis: int | None
    device: Device


@dataclass(frozen=True)
class TiledImage:
    """An image that has been read once, validated, and spilled tile by tile."""

    bands: TiledArray
    mask: TiledArray | None
    valid_count: int
    extremes: HostArray  # As `inputs.finite_min_max` gives them.
    draw: Sampler
    reading: TileDecoding
    chunks: Chunks  # The caller's, without the channels.
    like: InputArray  # An empty array of the caller's chunk type.

    @classmethod
    def from_array(
        cls,
        image: InputArray,
        channel_axis: ChannelAxis = "auto",
        data_range: DataRange = None,
        mask: InputArray | None = None,
        device: Device = None,
        check_shape: ShapeCheck | None = None,
        name: str = "image",
        tiling: Tiling | None = None,
        use: Use = "contrast",
    ) -> Self:
        """Do what `inputs.validate_image` does, with the range judged over all the tiles."""
        given_range = validate_range(data_range)
        array = as_dask(image, name)
        shape, axis = inputs.find_layout(array, channel_axis, name)
        if check_shape is not None:
            check_shape(shape)
        array_bands = array[..., None] if axis is None else da.moveaxis(array, axis, -1)
        chunks = array_bands.chunks[:-1]
        tiling = tiling or Tiling.from_chunks(chunks)
        bands, valid, extremes, valid_count = _spill_tiles(array_bands, mask, tiling, name)
        channels = used_channels(extremes[0])
        extremes = extremes[:, :channels]
        draw = partial(_draw, bands, valid, valid_count, channels)
        scale = IntensityScale.from_extremes(extremes, array.dtype, given_range, use, draw)
        decoding = TileDecoding(scale, axis, device)
        like = meta_from_array(array)
        return cls(bands, valid, valid_count, extremes, draw, decoding, chunks, like)

    @property
    def tiling(self) -> Tiling:
        return self.bands.tiling

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tiling.shape

    @property
    def scale(self) -> IntensityScale:
        return self.reading.scale

    def map(
        self,
        function: Callable[..., Any],
        *constants: Any,
        tiles: Sequence[Tile] | None = None,
        beside: Sequence[TiledArray] = (),
        shared: Sequence[Delayed] = (),
    ) -> list[Delayed]:
        """Delay ``function(backend, tile, image, *constants, *beside, *shared)`` for each tile.

        `image`, and each array `beside` it, is the tile's box on the backend.
        """
        masks = [] if self.mask is None else [self.mask]
        results = []
        for tile in tiles or self.tiling.tiles():
            windows = [array.window(tile.box) for array in (self.bands, *masks, *beside)]
            readers = [(read, len(parts)) for read, parts in windows]
            needs = [part for _, parts in windows for part in parts]
            work = _TileWork(function, constants, tile, self.reading, bool(masks), readers)
            results.append(task(function.__name__, work.run, [], *needs, *shared))
        return results

    def rows_at(self, positions: HostArray) -> tuple[HostArray, HostArray]:
        """Return the float32 intensities at an array of flat positions, and which are valid."""
        rows, valid = _stored_at(self.bands, self.mask, positions, self.scale.channels)
        with device_context(None, "cpu") as context:
            host = context.backend
            image = Image(host.xp.asarray(rows), host.xp.asarray(valid), self.scale, None)
            return host.to_host(color.intensities(host, image, "f4")), valid

    def in_chunk_type(self, array: HostArray) -> InputArray:
        return _as_type_of(self.like, array)

    def result(
        self,
        parts: Sequence[Delayed],
        dtype: DTypeLike,
        channels: int | None = None,
        axis: int = -1,
        tiling: Tiling | None = None,
    ) -> da.Array:
        """Return the tiles' channels-last host arrays in the caller's chunks and chunk type."""
        tiling = tiling or self.tiling
        band_shape = () if channels is None else (channels,)
        name = f"gpuseg-{parts[0].key}"
        blocks = [task("convert", _as_type_of, [self.like], part) for part in parts]
        indices = np.ndindex(*tiling.counts, *(1 for _ in band_shape))
        layer = {(name, *at): block.key for at, block in zip(indices, blocks, strict=True)}
        graph = HighLevelGraph.from_collections(name, layer, blocks)
        chunks = (*tiling.chunks, *((length,) for length in band_shape))
        meta = self.in_chunk_type(np.empty((0,) * len(chunks), dtype))
        array = da.Array(graph, name, chunks, meta=meta).rechunk((*self.chunks, *band_shape))
        return array if channels is None else da.moveaxis(array, -1, axis)


def as_dask(array: InputArray, name: str) -> da.Array:
    """Return any supported array as a Dask array of known shape."""
    if is_dask(array):
        check_known_shape(name, array)
        return array
    host = array if isinstance(array, np.ndarray) else to_numpy(array, name)  # Keeps any mask.
    return da.from_array(host, name=False)


def validate_tiles(array: InputArray, name: str, tiling: Tiling) -> list[Delayed]:
    """Return the delayed tiles of an argument that has one value for each pixel."""
    lazy = as_dask(array, name)
    inputs.check_same_shape(name, lazy.shape, tiling.shape)
    return list(lazy.rechunk(tiling.chunks).to_delayed().ravel())


def core_of(tile: Tile, array: DeviceArray) -> DeviceArray:
    """Return the core of an array that covers the tile's box, flat and padded or in its shape."""
    shape = box_shape(tile.box)
    array = array[: math.prod(shape)].reshape(shape) if array.ndim == 1 else array
    return array[tile.inner]


def core_on_host(backend: Backend, tile: Tile, array: DeviceArray) -> HostArray:
    return backend.to_host(backend.xp.ascontiguousarray(core_of(tile, array)))


class _AllValid(SpilledArray):
    """The mask of a tile with no masked pixel. It needs no file."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.dtype = np.dtype(bool)
        self.nbytes = math.prod(shape)

    def __getitem__(self, index: Any) -> HostArray:
        return np.broadcast_to(True, self.shape)[index]

    def __sizeof__(self) -> int:
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _AllValid, (self.shape,)


def _spill_tiles(
    bands: da.Array, mask: InputArray | None, tiling: Tiling, name: str
) -> tuple[TiledArray, TiledArray | None, HostArray, int]:
    """Compute the input, once. Return its bands, its mask, its extremes and its valid count."""
    masks = [None] * len(tiling.cores) if mask is None else validate_tiles(mask, "mask", tiling)
    blocks = bands.rechunk((*tiling.chunks, -1)).to_delayed().ravel()
    reads = [task("read", _spill_tile, [name], *pair) for pair in zip(blocks, masks, strict=True)]
    band_parts, mask_parts, summaries = persist(reads, 3)
    tile_extremes, tile_counts = zip(*compute(summaries), strict=True)
    least = np.min(tile_extremes, axis=0)[..., 0]
    greatest = np.max(tile_extremes, axis=0)[..., 1]
    valid_count = sum(tile_counts)
    valid = None if valid_count == math.prod(tiling.shape) else TiledArray(tiling, mask_parts)
    return TiledArray(tiling, band_parts), valid, np.stack([least, greatest], -1), valid_count


def _spill_tile(
    name: str, block: InputArray, mask: InputArray | None
) -> tuple[SpilledArray, SpilledArray, tuple[HostArray, int]]:
    with device_context(block, "cpu") as context:
        host = context.backend
        bands, valid = inputs.validate_bands(context, block, name, -1, mask)
        extremes = inputs.finite_min_max(
            host, bands[None], None if valid is None else valid[None], name
        )
        spilled = SpilledArray(host.to_host(bands))
        if valid is None:
            return spilled, _AllValid(bands.shape[:-1]), (extremes, math.prod(bands.shape[:-1]))
        is_valid = host.to_host(valid)
        return spilled, SpilledArray(is_valid), (extremes, int(np.count_nonzero(is_valid)))


class _TileWork(NamedTuple):
    """One task of `TiledImage.map`."""

    function: Callable[..., Any]
    constants: Sequence[Any]
    tile: Tile
    decoding: TileDecoding
    is_masked: bool
    readers: Sequence[tuple[Callable[..., HostArray], int]]  # Each with its number of parts.

    @with_fallback
    def run(self, *needs: Any) -> Any:
        """Give each reader its parts from `needs`, and `function` the rest."""
        scale, channel_axis, device = self.decoding
        rest = iter(needs)
        with one_thread(), device_context(None, device) as context:
            backend = context.backend
            bands, *beside = (
                _on_backend(backend, read, list(islice(rest, count)))
                for read, count in self.readers
            )
            mask = beside.pop(0) if self.is_masked else None
            image = Image.from_bands(backend, bands, mask, scale, channel_axis)
            return self.function(backend, self.tile, image, *self.constants, *beside, *rest)


def _on_backend(
    backend: Backend, read: Callable[..., Any], parts: list[SpilledArray]
) -> DeviceArray:
    """Return a window. While its parts fit a GPU, each is uploaded once for all the passes."""
    copies = [resident.copy_of(backend, part) for part in parts]
    if any(each is None for each in copies):
        return backend.to_device(np.ascontiguousarray(read(*parts)))
    return backend.xp.ascontiguousarray(read(*copies, xp=backend.xp))


def _draw(
    bands: TiledArray, mask: TiledArray | None, valid_count: int, channels: int, max_samples: int
) -> HostArray:
    """Return the sample that `bulk.draw_sample` would take from the whole image."""
    size = math.prod(bands.tiling.shape)
    positions = bulk.sample_positions(
        size, bulk.rounded_valid_count(size, valid_count), max_samples
    )
    rows, valid = _stored_at(bands, mask, positions, channels)
    return bulk.as_sample(rows[None], None if mask is None else valid)


def _stored_at(
    bands: TiledArray, mask: TiledArray | None, positions: HostArray, channels: int
) -> tuple[HostArray, HostArray]:
    """Return the first `channels` at an array of flat positions, and which pixels are valid."""
    shares, order = bands.tiling.group_by_tile(positions.reshape(-1))
    masks = [None] * len(shares) if mask is None else mask.parts
    tiles = zip(bands.tiling.cores, shares, bands.parts, masks, strict=True)
    gathers = [
        task("sample", _gather, [channels, core, coordinates], band_part, mask_part)
        for core, coordinates, band_part, mask_part in tiles
    ]
    rows, valid = (np.concatenate(each)[order] for each in zip(*compute(gathers), strict=True))
    return rows.reshape(*positions.shape, channels), valid.reshape(positions.shape)


def _gather(
    channels: int, core: Box, coordinates: HostArray, bands: SpilledArray, mask: SpilledArray | None
) -> tuple[HostArray, HostArray]:
    index = tuple(at - side.start for at, side in zip(coordinates, core, strict=True))
    valid = np.ones(coordinates.shape[1], bool) if mask is None else mask[index]
    with device_context(None, "cpu") as context:
        host = context.backend
        rows = host.xp.asarray(bands[index][..., :channels])
        return host.to_host(inputs.as_pixels(host, rows)), valid


def _as_type_of(like: InputArray, part: HostArray) -> InputArray:
    with device_context(like, "cpu") as context:
        return context.from_backend(context.backend.xp.asarray(part))
