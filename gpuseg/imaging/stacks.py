"""Pictures of one shape that share their launches. Each keeps its own range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gpuseg.backend import Backend, DeviceArray, arrays
from gpuseg.imaging.boxes import Box
from gpuseg.imaging.inputs import Image
from gpuseg.imaging.ranges import IntensityScale


class NeedsSingleCalls(Exception):
    """The pictures of a stack need different steps, so each must be taken alone."""


@dataclass(frozen=True)
class Stack:
    """As `Image`, with a first axis that numbers the pictures."""

    pixels: DeviceArray
    mask: DeviceArray | None
    scale: IntensityScale

    @classmethod
    def from_image(cls, image: Image) -> Self:
        mask = None if image.mask is None else image.mask[None]
        return cls(image.pixels[None], mask, image.scale)

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one picture, as is `size`."""
        return tuple(self.pixels.shape[1:-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[-1])

    def valid_counts(self, backend: Backend) -> list[int]:
        """Return how many valid pixels each picture has. With a mask, this waits for the device."""
        if self.mask is None:
            return [self.size] * len(self)
        return [int(count) for count in arrays.value_counts(backend, self.mask)[:, 0]]

    def cropped(self, box: Box) -> "Stack":
        index = slice(None), *box
        mask = None if self.mask is None else self.mask[index].copy()
        return Stack(self.pixels[index].copy(), mask, self.scale)

    def subset(self, backend: Backend, numbers: Sequence[int]) -> "Stack":
        mask = None if self.mask is None else pick(backend, self.mask, numbers)
        return Stack(pick(backend, self.pixels, numbers), mask, self.scale.subset(numbers))


def pick(backend: Backend, pictures: DeviceArray, numbers: Sequence[int]) -> DeviceArray:
    """Return ``pictures[numbers]`` for ascending `numbers`: a view, if they have no gap."""
    if numbers[-1] - numbers[0] < len(numbers):
        return pictures[numbers[0] : numbers[-1] + 1]
    return pictures[backend.xp.asarray(numbers)]
