"""From a caller's request to the scale of the work: its resolution, and a region's usual area."""

import math
from typing import NamedTuple, Self

from gpuseg.backend import HostArray, ceil_div
from gpuseg.hierarchy.fitted_cost import FittedCost, Purpose
from gpuseg.hierarchy.kernels import guide_cost, learned_cost
from gpuseg.imaging import pyramid

WORKING_SIZE = 150_000  # About a BSDS500 photograph.
REGIONS_PER_FRAME = 15  # About what people draw in one.
OBJECT_DIAMETER = 18  # In working pixels: enough to show an object's shape and grain.

_PIXELS_PER_REGION = WORKING_SIZE / REGIONS_PER_FRAME
_MIN_PER_REGION = 200  # Working pixels.
# Half the resolution is four times as quick. It suits regions that are only patches, of up to this
# many pixels, and pictures of over this many.
_MAX_PATCH = 2500
_MAX_WHOLE = 4_000_000
_MIN_WALLED_UNIT = 100

_COST_PER_LOG_DETAIL = -0.6  # So that twice the detail leaves about twice the regions.
_ROUND_UNITS = {"scene": 1 / 16, "objects": 4}
_ROUND_PIXELS = 300  # Or few would merge where the unit is small.
_ROUND_MARGIN = 0.5  # The rounds leave doubtful merges to the exact order.
_JOINING_MARGIN = 0.5  # Beyond that.
_GUIDED_MARGINS = {"scene": 2.5, "objects": 1.5}  # Features may overturn a surer merge.
_FITTED_MARGIN = 3.0  # A cost that was fitted on a few pictures is too sure of itself.


class Limits(NamedTuple):
    """What a series of parallel rounds may merge."""

    rounds: int
    unit: float
    max_cost: float
    max_area: float = math.inf
    max_joining_cost: float = -math.inf  # For a region to join a much larger one.


class Granularity(NamedTuple):
    """How finely a caller wants a picture parted."""

    count: int | None = None  # type: ignore[assignment]
    detail: float = 1.0
    object_size: float | None = None
    working_size: int | None = None
    at_least: int = 1  # Regions in the finest cut, where the picture has that many pixels.
    merger: FittedCost | None = None

    @property
    def diameter(self) -> float | None:
        """A region's usual one in pixels, unless it follows the frame."""
        return self.object_size or (self.merger.object_size if self.merger else None)

    def check_bands(self, bands: int) -> None:
        if self.merger is not None and bands != self.merger.bands:
            raise ValueError(
                f"the merger was fitted on pictures of {self.merger.bands} band(s), "
                f"and this one has {bands}"
            )

    @property
    def regions(self) -> float:
        """About how many a photograph will be cut into."""
        return max(self.count or 0, REGIONS_PER_FRAME * self.detail, REGIONS_PER_FRAME)

    @property
    def keeps_clear_objects(self) -> bool:
        return self.count is None and self.diameter is None

    def checked_factors(self, shape: tuple[int, ...], valid_pixels: int) -> tuple[int, ...]:
        if 0 < valid_pixels < (self.count or 0):
            raise ValueError(
                f"{self.count:,} regions were asked for, but the picture has {valid_pixels:,} "
                "valid pixels"
            )
        return self.factors(shape, valid_pixels / math.prod(shape))

    def factors(self, shape: tuple[int, ...], valid_share: float = 1) -> tuple[int, ...]:
        """Return the steps down to the working resolution."""
        size, share = math.prod(shape), max(valid_share, 1e-9)
        wanted: float
        if self.working_size is not None:
            wanted = self.working_size
        elif self.diameter is not None:
            working = OBJECT_DIAMETER if self.merger is None else self.merger.working_diameter
            wanted = max(size * (working / self.diameter) ** 2, 256)
        else:
            ample = size / 4 if size < _MAX_PATCH * self.regions else max(size / 4, _MAX_WHOLE)
            wanted = max(WORKING_SIZE, min(_PIXELS_PER_REGION * self.regions, ample))
        needed = _MIN_PER_REGION * max(self.count or 0, self.at_least) / share
        return pyramid.downscale_factors(shape, round(max(wanted, needed)))


class Scale(NamedTuple):
    """All areas are in working pixels."""

    purpose: Purpose
    unit: float  # The usual area of a region, which the cost measures areas against.
    detail: float
    at_least: int
    valid_area: int
    has_count: bool = False
    merger: FittedCost | None = None
    is_guided: bool = False  # By a network's features. The rounds cannot read them, so do less.

    @classmethod
    def from_granularity(
        cls, granularity: Granularity, factors: tuple[int, ...], valid_area: int
    ) -> Self:
        at_least = min(max(granularity.count or 1, granularity.at_least), valid_area)
        common = granularity.detail, at_least, valid_area, granularity.count is not None
        if granularity.diameter is None:
            return cls("scene", max(valid_area / granularity.regions, 1), *common)
        area = math.pi / 4 * (granularity.diameter / math.prod(factors)) ** 2
        if (merger := granularity.merger) is None:
            return cls("objects", max(area, 1), *common)
        return cls(merger.purpose, max(area * merger.unit, 1), *common, merger)

    @property
    def weights(self) -> HostArray:
        return learned_cost.network(self.purpose) if self.merger is None else self.merger.weights

    @property
    def guide(self) -> HostArray:
        """The correction to the cost for a network's features."""
        own = None if self.merger is None else self.merger.guide
        return guide_cost.network(self.purpose) if own is None else own

    @property
    def follows_frame(self) -> bool:
        """Whether the regions' size is a share of the picture, and not a number of pixels."""
        return self.purpose == "scene" and self.merger is None

    @property
    def has_walls(self) -> bool:
        """Whether a thin line is too thin to be one of the regions that are wanted."""
        return self.purpose == "objects" and self.unit >= _MIN_WALLED_UNIT

    @property
    def count_factor(self) -> float:
        """The regions wanted for each that the `threshold` leaves."""
        # In a scene, more detail has made the unit smaller already.
        return min(self.detail, 1) if self.follows_frame else self.detail

    @property
    def threshold(self) -> float:
        """The cost at which merging stops."""
        return _COST_PER_LOG_DETAIL * math.log(self.detail / self.count_factor)

    @property
    def early_rounds(self) -> Limits:
        """They make small regions, which are the leaves of the merge tree."""
        units = _ROUND_UNITS["scene" if self.is_guided else self.purpose]
        usual = max(self.unit * units, min(self.unit / 2, _ROUND_PIXELS))
        if self.count_factor > 1:  # There must be enough leaves for the finer cut.
            usual = min(usual, 4 * self.unit / self.count_factor ** (4 / 3))
        max_area = min(usual, self.valid_area / max(self.at_least, 1))
        return Limits(14, self.unit, self.threshold - _ROUND_MARGIN, max_area)

    @property
    def late_rounds(self) -> Limits:
        """They make most of the tree below the default cut."""
        guided = _GUIDED_MARGINS[self.purpose] if self.merger is None else _FITTED_MARGIN
        most = self.threshold - (guided if self.is_guided else _ROUND_MARGIN)
        return Limits(24, self.unit, most, max_joining_cost=most - _JOINING_MARGIN)


def working_shape(shape: tuple[int, ...], factors: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(ceil_div(side, math.prod(factors)) for side in shape)
