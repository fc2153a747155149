"""An Image layer as the pictures or volumes that a method takes, and where they lie."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from napari.utils.transforms import CompositeAffine

from gpuseg.backend import HostArray, computed, is_dask
from gpuseg.backend.exchange import MAX_AUTO_CHANNELS
from gpuseg.backend.progress import report
from gpuseg.io import units
from gpuseg.io.coordinates import BANDS, DEPTHS, TIMES
from gpuseg.io.lazy import HostOrDask

IN_MEMORY = 64_000_000  # Pixels. A larger lazy frame stays in chunks, as in the commands.

Frame: TypeAlias = tuple[int | slice, ...]  # It picks a picture or a volume from a result.
Solve: TypeAlias = Callable[[Frame, HostOrDask], Any]  # As a method, or None for a blank frame.


class Role(StrEnum):
    SPACE = "space"
    EACH = "one at a time"
    CHANNELS = "channels"
    ON_VIEW = "only the slice on view"


def usual_roles(names: Sequence[str], sides: Sequence[int], is_rgb: bool) -> list[Role]:
    """Go by the axes' names. Of the others, a short one is channels, and the last are space."""
    named = {Role.EACH: TIMES, Role.CHANNELS: BANDS, Role.SPACE: DEPTHS}
    roles = [next((r for r in named if name.lower() in named[r]), None) for name in names]
    for axis in np.argsort(sides).tolist():
        is_spare = roles[axis] is None and roles.count(None) + roles.count(Role.SPACE) > 2
        if is_spare and sides[axis] == 1:
            roles[axis] = Role.EACH
        elif is_spare and sides[axis] <= MAX_AUTO_CHANNELS and not is_rgb:
            roles[axis] = None if Role.CHANNELS in roles else Role.CHANNELS
    for axis in reversed(range(len(roles))):  # A stack in RGB is more often a clip than a volume.
        is_space = roles.count(Role.SPACE) < 3 - is_rgb or axis >= len(roles) - 2
        roles[axis] = roles[axis] or (Role.SPACE if is_space else Role.EACH)
    return [role for role in roles if role]


def pixels_of(layer: Any, level: int = 0) -> HostOrDask:
    data = layer.data[level] if layer.multiscale else layer.data
    return data if isinstance(data, np.ndarray) else da.asarray(data)


def world_matrix(layer: Any) -> HostArray:
    """Return the affine map from a layer's indices to napari's world."""
    origin, *ends = (layer.data_to_world(at) for at in np.eye(layer.ndim + 1, layer.ndim, -1))
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1] = np.column_stack([*np.subtract(ends, origin), origin])
    return matrix


class Source:
    """One level of a layer, with the slices on view at `point`. It keeps no layer, for a thread.

    A result has the same axes, and one entry along those of channels or of the slice on view.
    """

    def __init__(
        self, layer: Any, level: int, roles: Sequence[Role], point: Sequence[float]
    ) -> None:
        self.name, self.is_rgb, self.roles, self.point = layer.name, layer.rgb, list(roles), point
        self.space = [axis for axis, role in enumerate(roles) if role == Role.SPACE]
        bands = self.roles.count(Role.CHANNELS) + self.is_rgb
        if len(self.space) not in (2, 3) or bands > 1:
            raise ValueError(
                "two or three axes must be space, and at most one may be channels, counting RGB"
            )
        self.channel_axis = -1 if bands else None
        self._pixels = pixels_of(layer, level)
        self.sides = self._pixels.shape[: layer.ndim]
        is_channels, is_on_view = (np.equal(roles, each) for each in (Role.CHANNELS, Role.ON_VIEW))
        self.shape = tuple(np.where(is_channels | is_on_view, 1, self.sides).tolist())
        self.frame_shape = tuple(self.shape[axis] for axis in self.space)
        self.frame_count = math.prod(self.shape) // math.prod(self.frame_shape)

        # A result's pixel, in those of level 0. It spans the channels, so as to show over each.
        steps = layer.downsample_factors[level] * np.where(is_channels, self.sides, 1)
        at = np.floor((np.array(layer.world_to_data(point)) + 0.5) / steps).astype(int)
        self._first = np.where(is_on_view, at.clip(0, np.subtract(self.sides, 1)), 0)
        origin = steps * (self._first + 0.5) - 0.5
        grid = np.diag([*steps, 1.0])
        grid[:-1, -1] = origin
        self.to_world = world_matrix(layer) @ grid
        own = {name: getattr(layer, name) for name in ("scale", "translate", "rotate", "shear")}
        self.placement = own | {
            "scale": layer.scale * steps,
            "translate": CompositeAffine(**own)(origin),
            "affine": layer.affine.affine_matrix,
            "units": layer.units,
            "axis_labels": layer.axis_labels,
        }

        self.units = [units.named(each) for each in layer.units]
        self.unit = self.units[self.space[-1]]
        ratios = [units.ratio(self.units[axis], self.unit) for axis in self.space]
        self.basis = self.to_world[np.ix_(self.space, self.space)].T * ratios

    def frames(self) -> Iterator[Frame]:
        counts = [1 if axis in self.space else side for axis, side in enumerate(self.shape)]
        for done, index in enumerate(np.ndindex(*counts)):
            if self.frame_count > 1:
                report("frames", done, self.frame_count)
            yield tuple(slice(None) if axis in self.space else i for axis, i in enumerate(index))

    def read(self, frame: Frame) -> HostOrDask:
        """Return a frame with its channels last. As in a file, NaN and transparency are masked."""
        index = [
            first + at if isinstance(at, int) and role != Role.CHANNELS else slice(None)
            for at, first, role in zip(frame, self._first.tolist(), self.roles, strict=True)
        ]
        image = self._pixels[tuple(index)]
        if Role.CHANNELS in self.roles:
            before = self.roles[: self.roles.index(Role.CHANNELS)]
            image = np.moveaxis(image, before.count(Role.SPACE), -1)
        if math.prod(self.frame_shape) <= IN_MEMORY:
            image = computed(image)
        ma = da.ma if is_dask(image) else np.ma
        if self.is_rgb and image.shape[-1] == 4:
            image = ma.masked_array(image[..., :3], (image[..., 3:] == 0).repeat(3, -1))
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            image = ma.masked_invalid(image)
        return image

    def require_pictures(self, purpose: str) -> None:
        """Refuse a volume, and a lazy picture too large for a `purpose` that loads it whole."""
        if len(self.space) > 2:
            raise ValueError(
                f"{purpose} takes pictures, not volumes: set an axis to '{Role.CHANNELS}', "
                f"'{Role.EACH}' or '{Role.ON_VIEW}'"
            )
        if is_dask(self._pixels) and math.prod(self.frame_shape) > IN_MEMORY:
            raise ValueError(f"{purpose} would load {self.name} whole: take a level or a crop")
