"""What the pipeline needs of a `gpuseg.Merger`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from gpuseg.backend import HostArray
from gpuseg.parameters.declaration import Check

Purpose: TypeAlias = Literal["scene", "objects"]
"""Each has its own shipped networks, superpixels and limits for the rounds."""


@dataclass(frozen=True, eq=False)
class FittedCost:
    """A merge cost for one kind of picture, with its scale. Merging stops at a cost of zero."""

    object_size: float
    """The usual diameter of a region, in pixels."""
    bands: int
    """How many its pictures have."""
    working_diameter: float = field(repr=False)  # `object_size`, on the smaller copy.
    unit: float = field(repr=False)  # What the cost measures areas against, in objects' areas.
    purpose: Purpose = field(repr=False)
    weights: HostArray = field(repr=False)
    # The network that tells backdrop from objects. The first files have none.
    backdrop: HostArray | None = field(default=None, repr=False, kw_only=True)
    # The correction for a network's features, if it was fitted with any.
    guide: HostArray | None = field(default=None, repr=False, kw_only=True)
    keeps_finder: bool = field(default=False, repr=False, kw_only=True)
    """Whether `gpuseg.objects` does better with its shipped finder, and takes only the size."""


def _merger(name: str, value: Any) -> FittedCost:
    if not isinstance(value, FittedCost):
        raise TypeError(f"{name} must come from Merger.fit or Merger.load, not be {value!r}")
    return value


MergerArgument: TypeAlias = Annotated[FittedCost | None, Check(_merger)]
