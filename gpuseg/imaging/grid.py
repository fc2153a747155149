"""The pixel grid as a graph: which pixels are neighbours, and how edges are numbered."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from gpuseg.backend import Array
from gpuseg.imaging import arguments

# For each connectivity, along how many axes a neighbour may differ.
_REACH = {2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}
_PLANAR = [(0, 0, 1), (0, 1, 0), (0, 1, 1), (0, 1, -1)]  # scikit-image's order.
_ACROSS = [(1, dy, dx) for dy, dx in itertools.product((0, 1, -1), repeat=2)]


@dataclass(frozen=True)
class Grid:
    """Edge ``direction * size + pixel`` joins `pixel` to the one ``offsets[direction]`` away."""

    shape: tuple[int, int, int]  # A picture has depth 1.
    offsets: Array  # (directions, 3), on the host; each points forward in raster order.

    @classmethod
    def of(cls, shape: tuple[int, ...], connectivity: int | None) -> Grid:
        """Return the grid of a picture or volume. None connects all touching pixels."""
        choices = _REACH[len(shape)]
        if connectivity is None:
            connectivity = max(choices)
        reach = choices[arguments.one_of("connectivity", connectivity, choices)]
        candidates = _PLANAR if len(shape) == 2 else _PLANAR + _ACROSS
        offsets = [offset for offset in candidates if np.count_nonzero(offset) <= reach]
        if math.prod(shape) > (most := (arguments.INDEX_LIMIT - 1) // len(offsets)):
            raise ValueError(
                f"the image has {math.prod(shape):,} pixels and the limit with {connectivity} "
                f"neighbours is {most:,}; crop or shrink it"
            )
        depth, height, width = (1, *shape)[-3:]
        return cls((depth, height, width), np.array(offsets, np.int64))

    @classmethod
    def of_faces(cls, shape: tuple[int, ...]) -> Grid:
        """Return the grid that joins only pixels sharing a side."""
        return cls.of(shape, 2 * len(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> Array:
        """Each direction's offset in flat pixel numbers."""
        _, height, width = self.shape
        return self.offsets @ np.array([height * width, width, 1])
