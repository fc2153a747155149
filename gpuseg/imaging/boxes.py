"""Rectangular parts of an image."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from gpuseg.backend import HostArray, ceil_div

Box: TypeAlias = tuple[slice, ...]


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def relative_to(box: Box, outer: Box) -> Box:
    """Return `box` counted from the corner of `outer`."""
    pairs = zip(box, outer, strict=True)
    return tuple(slice(side.start - o.start, side.stop - o.start) for side, o in pairs)


def overlap(box: Box, other: Box) -> Box:
    pairs = zip(box, other, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


class Tile(NamedTuple):
    core: Box  # The pixels whose result the tile gives.
    box: Box  # The core and its halo.
    whole: tuple[int, ...]  # The image's shape.

    @classmethod
    def around(
        cls, core: Box, whole: tuple[int, ...], halo: int | Sequence[int], align: int
    ) -> Self:
        """Give `core` a box that adds `halo`, and then grows to multiples of `align`."""

        def grown(side: slice, reach: int, length: int) -> slice:
            start = max(side.start - reach, 0) // align * align
            stop = ceil_div(side.stop + reach, align) * align
            return slice(start, min(stop, length))

        reaches = [halo] * len(whole) if isinstance(halo, int) else halo
        return cls(core, tuple(map(grown, core, reaches, whole)), whole)

    @property
    def inner(self) -> Box:
        return relative_to(self.core, self.box)

    def in_image(self, positions: HostArray) -> HostArray:
        """Turn flat positions in the core into flat positions in the image."""
        places = zip(np.unravel_index(positions, box_shape(self.core)), self.core, strict=True)
        coordinates = [at + side.start for at, side in places]
        return np.asarray(np.ravel_multi_index(coordinates, self.whole))
