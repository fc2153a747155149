"""The pipeline on a caller's picture in memory, and the parameters that its methods share."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Generic, TypeAlias

from gpuseg.backend import ArrayT, Device, DeviceContext, InputArray, device_context
from gpuseg.hierarchy import pipeline
from gpuseg.hierarchy.agglomeration import BASINS_PER_REGION
from gpuseg.hierarchy.multiscale import Multiscale, search_diameters
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.hierarchy.scale import Granularity, working_shape
from gpuseg.imaging import inputs
from gpuseg.imaging.inputs import ChannelAxis, contour_maps
from gpuseg.imaging.inputs.feature_maps import validate_maps
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.parameters import validation
from gpuseg.parameters.common import Count
from gpuseg.parameters.declaration import Bounds, validated

Detail: TypeAlias = Annotated[float, Bounds(1e-6, 1e6)]
DETAIL = 1.0
ObjectSize: TypeAlias = Annotated[float | None, Bounds(2, 1e9)]
WorkingSize: TypeAlias = Annotated[int | None, Bounds(256)]

# The bytes for each working pixel, as measured, and about what each superpixel of a count adds.
_BASIN_BYTES = 155
_CELL_BYTES = 850
_CLEAR_BYTES = 16  # For each pixel that is searched for clear objects.


@dataclass(frozen=True)
class Hierarchy(Generic[ArrayT]):
    """Nested segmentations of one picture, which it keeps a reference to."""

    most_segments: int
    """How many regions the finest cut has."""
    _multiscale: Multiscale = field(repr=False)
    _reopen: Callable[[], AbstractContextManager[DeviceContext]] = field(repr=False)
    _start_label: int = field(repr=False)
    _dress: Callable[[Any], Any] | None = field(default=None, repr=False)  # For xarray.

    @validated
    def cut(self, n_segments: Count = None) -> ArrayT:
        """Cut the tree, without another solve. Cuts nest, but for boundary pixels.

        Parameters
        ----------
        n_segments : int
            The number of regions, up to `most_segments`. By default, where the method stops by
            itself.

        Returns
        -------
        int32 array, (H, W)
            The labels.
        """
        with self._reopen() as context:
            labels = self._multiscale.labels(context.backend, n_segments, self._start_label)
            found = context.from_backend(labels[0])
            return found if self._dress is None else self._dress(found)


def build_hierarchy(
    settings: Settings,
    image: ArrayT,
    mask: InputArray | None,
    channel_axis: ChannelAxis,
    data_range: DataRange,
    start_label: int,
    device: Device,
    contours: InputArray | None = None,
    features: InputArray | None = None,
) -> Hierarchy[ArrayT]:
    """Run the pipeline in memory."""
    with device_context(image, device) as context:
        picture = inputs.validate_image(
            context,
            image,
            channel_axis,
            data_range,
            mask,
            check_shape=inputs.require_2d(settings.name),
            footprint=partial(footprint, settings.granularity),
            use="statistics",
        )
        start_label = validation.first_label(start_label, picture.size)
        lines = None
        if contours is not None:
            lines = contour_maps.validate_contours(context, contours, picture.shape, picture.mask)
        maps = validate_maps(context, features, picture.shape, picture.channel_axis)
        stack = Stack.from_image(picture)
        multiscale = pipeline.run(context.backend, stack, settings, lines, maps=maps)
        return Hierarchy(multiscale.id_limit, multiscale, context.reopener(), start_label)


def footprint(granularity: Granularity, shape: tuple[int, ...], channels: int) -> float:
    """Return the bytes for each pixel that the labels, the smaller copies and the search take."""
    factors = granularity.factors(shape)
    sizes = [math.prod(working_shape(shape, factors[:depth])) for depth in range(len(factors) + 1)]
    cells = min(2 * BASINS_PER_REGION * (granularity.count or 0), sizes[-1])
    searched = search_diameters(factors) if granularity.keeps_clear_objects else {}
    clear = max((sizes[depth] for depth in searched), default=0)
    search = _BASIN_BYTES * sizes[-1] + _CELL_BYTES * cells + _CLEAR_BYTES * clear
    return 4 + ((4 * channels + 4) * sum(sizes[1:]) + search) / sizes[0]
