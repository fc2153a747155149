"""Achanta, Shaji, Smith, Lucchi, Fua and Süsstrunk (2012), step by step.

SLIC is k-means in colour and position, in which a pixel looks only at the centres near it. With N
pixels, k superpixels and the compactness m::

    S  = sqrt(N / k)                  the interval of the centres' lattice
    D² = d_c² + (d_s / S)² m²         d_c is the distance in colour, and d_s in space

1. Start a centre in each cell of the lattice.
2. Give each pixel to the centre of least D.
3. Move each centre to the mean of its pixels, and repeat from step 2.
4. Enforce connectivity: join stray pieces to their neighbours.

Ours: a centre starts as its cell's mean. A pixel's candidates are the centres of the 3x3 cells
around it, so that pixels are independent. Only the last assignment takes every row. A stray piece
chooses its neighbour by colour. Also masks, voxel sizes, and the unit of d_c.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuseg.algorithms.slic.kernels import clusters, pieces
from gpuseg.algorithms.slic.kernels.lab import planes_to_lab
from gpuseg.algorithms.slic.lattice import Lattice, lattice_of
from gpuseg.backend import Backend, DeviceArray, HostArray, ceil_div
from gpuseg.backend.kernel import LANES
from gpuseg.imaging import color, smooth
from gpuseg.imaging.boxes import Box
from gpuseg.imaging.grid import Grid, Shape, neighbor_offsets
from gpuseg.imaging.ranges import DataRange, IntensityScale
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.parameters.common import Spacing
from gpuseg.segments.numbering import number_regions

_WHITE = 100  # In the units of m, as L is.
_PART = 4096  # The pixels that one item of a launch takes, at most and roughly.
# Where the iterations' rows start, in strides. Further from the middle, the lattice would drift.
_PHASES = 0.5, 0.3, 0.7
_MIN_EXTENT = 0.25  # Of the range. A dimmer picture may be mere noise.
_BYTES_PER_AXIS = 24  # For each pixel in step 4: ids, and the runs and contacts of a noisy picture.


@dataclass(frozen=True)
class Parameters:
    """`spacing` is checked where the number of axes is known."""

    n_segments: int
    compactness: float
    max_num_iter: int
    sigma: float
    spacing: Spacing
    convert2lab: bool | None
    enforce_connectivity: bool
    min_size_factor: float
    data_range: DataRange

    def steps(self, shape: tuple[int, ...]) -> tuple[float, ...]:
        return validation.voxel_spacing(self.spacing, len(shape))

    def sigmas(self, shape: tuple[int, ...]) -> tuple[float, ...]:
        return tuple(self.sigma / step for step in self.steps(shape))

    def is_lab(self, channels: int) -> bool:
        if self.convert2lab and channels != 3:
            raise ValueError(f"convert2lab needs an RGB image, not {channels} channels")
        return channels == 3 and self.convert2lab is not False

    def lattice(self, shape: tuple[int, ...], valid_count: int) -> Lattice:
        """Return the lattice that has `n_segments` cells' worth of valid pixels."""
        share = min(self.n_segments, valid_count) / valid_count if valid_count else 0
        return lattice_of(shape, self.steps(shape), max(share * math.prod(shape), 1))

    def weights(
        self, shape: tuple[int, ...], lattices: Sequence[Lattice], scale: IntensityScale
    ) -> HostArray:
        """Return each picture's m / S for a step along z, y and x, in the unit of `colors`."""
        unit = 1 if self.is_lab(scale.channels) else math.sqrt(scale.channels)
        extent = scale.extent.clip(_MIN_EXTENT, 1) if self.data_range is None else 1
        m = self.compactness / _WHITE * unit * extent
        intervals = np.array([each.interval for each in lattices])
        return np.outer(m / intervals, (1, *self.steps(shape))[-3:]).astype(np.float32)

    def min_size(self, lattice: Lattice) -> int:
        return math.ceil(self.min_size_factor * lattice.cell_size)

    def footprint(self, shape: tuple[int, ...], channels: int) -> float:
        """Return the bytes for each pixel. A centre has float32 columns, and int64 sums."""
        centers = min(self.n_segments / math.prod(shape), 1) * 12 * (clusters.COLOR + channels)
        planes = 4 * channels * (2 if self.sigma else 1) + 5
        return max(planes, _BYTES_PER_AXIS * len(shape)) + centers


def colors(
    backend: Backend, stack: Stack, parameters: Parameters
) -> tuple[DeviceArray, DeviceArray]:
    """Return a flat float32 plane for each channel, in which white is 1, and the valid pixels."""
    planes, valid = color.intensity_planes(backend, stack, stack.size)
    if parameters.is_lab(stack.channels):
        count = ceil_div(valid.size, LANES)
        backend.launch(planes_to_lab, count, planes=planes, size=valid.size, cost=4 * LANES)
    if parameters.sigma:
        values = planes.reshape(stack.channels, len(stack), *stack.shape, 1)
        mask = None if stack.mask is None else stack.mask[None]
        sigmas = 0, 0, *parameters.sigmas(stack.shape)
        planes = smooth.gaussian(backend, values, sigmas, mask).reshape(planes.shape)
    return planes, valid


def assigner(
    backend: Backend,
    lattices: Sequence[Lattice],
    box: Box | None,
    centers: DeviceArray,
    weights: HostArray,
    planes: DeviceArray,
    valid: DeviceArray,
    sums: DeviceArray | None = None,
    ids: DeviceArray | None = None,
) -> Callable[[int], None]:
    """Return step 2 as a function of the iteration. It fills either `sums` or `ids`.

    The pixels are those of `box`, if any, and the `centers` those of its `Lattice.window`.
    """
    cells = len(centers) // len(lattices)
    sampled = max(each.cell_size / (1 if sums is None else each.stride) for each in lattices)
    parts = math.ceil(sampled / _PART)
    launch = backend.launcher(
        clusters.assign_pixels,
        len(centers) * parts,
        planes=planes,
        valid=valid,
        axes=backend.constant(np.array([each.axes(box) for each in lattices])),
        weights=backend.constant(weights),
        layout=clusters.Layout(len(planes), cells, parts),
        centers=centers,
        phase=0.0,
        sums=sums,
        ids=ids,
        cost=math.ceil(sampled / parts) * (1 + len(planes)),
    )
    return lambda iteration: launch(phase=_PHASES[iteration % len(_PHASES)])


def mover(backend: Backend, sums: DeviceArray, centers: DeviceArray) -> Callable[[], None]:
    """Return step 3, which also clears the flat `sums`."""
    count, columns = centers.shape
    return backend.launcher(
        clusters.move_centers, count, sums=sums, columns=columns, centers=centers, cost=columns
    )


def face_grid(shape: tuple[int, ...], pictures: int = 1) -> Grid:
    """Return the grid that joins pixels that share a side. Only a volume's layers are joined."""
    depth, height, width = Shape.of(shape)
    offsets = neighbor_offsets(len(shape), 2 * len(shape))
    return Grid(Shape(pictures * depth, height, width), offsets)


def segment(
    backend: Backend, stack: Stack, parameters: Parameters, start_label: int
) -> DeviceArray:
    """Return the labels of each picture in `stack`, or of its one volume."""
    xp, shape = backend.xp, stack.shape
    counts = stack.valid_counts(backend)
    distinct = {count: parameters.lattice(shape, count) for count in set(counts)}
    lattices = [distinct[count] for count in counts]
    cells = max(math.prod(each.counts) for each in distinct.values())
    centers = xp.zeros((len(stack) * cells, clusters.COLOR + stack.channels), np.float32)
    sums = xp.zeros(centers.size, np.int64)
    inputs = parameters.weights(shape, lattices, stack.scale), *colors(backend, stack, parameters)

    assign = assigner(backend, lattices, None, centers, *inputs, sums=sums)
    move = mover(backend, sums, centers)
    for iteration in range(parameters.max_num_iter):
        assign(iteration)  # Step 2. With no centres yet, a pixel goes to its cell: step 1.
        move()  # Step 3.
    ids = xp.empty((len(stack), *shape), np.int32)
    assigner(backend, lattices, None, centers, *inputs, ids=ids.reshape(-1))(0)
    del inputs, assign

    if not parameters.enforce_connectivity:
        return number_regions(backend, ids, len(centers), start_label, len(stack))
    min_sizes = [parameters.min_size(each) for each in lattices]
    grid = face_grid(shape, len(stack))
    return pieces.connect(backend, ids, grid, centers, min_sizes, start_label)  # Step 4.
