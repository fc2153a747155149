"""The method's stages: smooth, weigh the edges, merge, number."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpuseg.algorithms.felzenszwalb import cpu_edges, cpu_merge, cuda_edges, cuda_merge
from gpuseg.backend import Array, Backend, Stage
from gpuseg.imaging import arguments, color, smooth
from gpuseg.imaging.grid import Grid, neighbour_offsets
from gpuseg.imaging.inputs import Image
from gpuseg.regions.numbering import number_regions

# (features, mask, grid, gains) -> edges, in the form that the same device's merge reads.
weigh_edges = Stage(cpu=cpu_edges.weigh, cuda=cuda_edges.weigh)
# (edges, mask, k, min_size) -> each pixel's component, below the pixel count; -1 if masked.
merge = Stage(cpu=cpu_merge.merge, cuda=cuda_merge.merge)
_bytes_per_edge = Stage(cpu=lambda _: 10, cuda=lambda _: 40)

# Thresholds are float32, and CUDA flushes float32 denormals to zero.
_SMALLEST_SCALE, _LARGEST_SCALE = 1e-20, 1e30


@dataclass(frozen=True)
class Settings:
    k: float
    sigma: float
    min_size: int
    connectivity: int | None
    color_space: str | None
    spacing: Any

    @classmethod
    def checked(
        cls,
        scale: Any,
        sigma: Any,
        min_size: Any,
        connectivity: Any,
        color_space: Any,
        spacing: Any,
    ) -> Self:
        """`connectivity` and `spacing` are checked where the number of axes is known."""
        scale = arguments.number("scale", scale, 0, _LARGEST_SCALE)
        return cls(
            max(scale, _SMALLEST_SCALE) / 255 if scale else 0.0,
            arguments.number("sigma", sigma, 0, smooth.LARGEST_SIGMA),
            min(arguments.integer("min_size", min_size, 0), arguments.INDEX_LIMIT),
            connectivity,
            arguments.one_of("color_space", color_space, (None, "native", "lab")),
            spacing,
        )

    def sigmas(self, axes: int) -> tuple[float, ...]:
        return tuple(self.sigma / step for step in arguments.voxel_spacing(self.spacing, axes))

    def graph(self, shape: tuple[int, ...]) -> tuple[Grid, Array]:
        """Return the grid, and what multiplies each direction's weights."""
        grid = Grid.of(shape, self.connectivity)
        return grid, grid.nearness(arguments.voxel_spacing(self.spacing, len(shape)))

    def footprint(self, backend: Backend, shape: tuple[int, ...], channels: int) -> float:
        edges = len(neighbour_offsets(len(shape), self.connectivity)) * _bytes_per_edge(backend)
        return float(max(16 * channels, 8 * channels + edges, 20 + edges))


def segment(backend: Backend, image: Image, settings: Settings, start_label: int) -> Array:
    # Nested, so that each stage's input is freed as soon as the stage ends.
    edges = weigh_edges(
        backend, features(backend, image, settings), image.mask, *settings.graph(image.shape)
    )
    components = merge(backend, edges, image.mask, settings.k, settings.min_size)
    return number_regions(backend, components, image.size, start_label).reshape(image.shape)


def segment_stack(
    backend: Backend, images: list[Image], settings: Settings, start_label: int
) -> Array:
    """As `segment` on each of several pictures of one shape, but as one graph."""
    xp, (grid, gains) = backend.xp, settings.graph(images[0].shape)
    grid, mask = replace(grid, shape=(len(images), *images[0].shape)), None  # type: ignore[arg-type]
    if any(image.mask is not None for image in images):
        mask = xp.stack([xp.ones(i.shape, bool) if i.mask is None else i.mask for i in images])
    stack = xp.zeros((*grid.shape, max(image.channels for image in images)))
    for layer, image in enumerate(images):
        stack[layer, ..., : image.channels] = features(backend, image, settings)
    edges = weigh_edges(backend, stack, mask, grid, gains)
    del stack
    components = merge(backend, edges, mask, settings.k, settings.min_size)
    labels = number_regions(backend, components, grid.size, 1).reshape(grid.shape)
    first = xp.where(labels > 0, labels, np.int32(arguments.INDEX_LIMIT)).min(axis=(1, 2))
    return xp.maximum(labels - first[:, None, None], -1) + np.int32(start_label)


def features(backend: Backend, image: Image, settings: Settings) -> Array:
    """Return the vectors whose distances are the edge weights. Their order needs float64."""
    if not smooth.radius_of(settings.sigma):
        # Unblurred 8-bit pictures are full of ties, which the last bit of a value would decide.
        image = color.restore_bytes(backend, image)
    convert = color.lab if settings.color_space == "lab" else color.intensities
    sigmas = settings.sigmas(len(image.shape))
    return smooth.gaussian(backend, convert(backend, image, np.float64), sigmas, image.mask)
