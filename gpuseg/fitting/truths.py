"""A caller's labelled pictures: their checks, their scale, and the windows that a fit reads."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import ndimage

from gpuseg.backend import DeviceContext, HostArray, InputArray, ceil_div, segment_ops
from gpuseg.fitting.examples import boundaries_of
from gpuseg.hierarchy.multiscale import Pyramid
from gpuseg.hierarchy.pixel_features import Contrast, PixelFeatures, plain_values
from gpuseg.hierarchy.tokens import Tokens
from gpuseg.imaging.grid import Grid
from gpuseg.imaging.inputs import ChannelAxis, require_2d, validate_image
from gpuseg.imaging.inputs.feature_maps import FeatureMaps, validate_maps
from gpuseg.imaging.inputs.label_images import matching_axis, validate_labels
from gpuseg.imaging.ranges import DataRange
from gpuseg.imaging.stacks import Stack
from gpuseg.segments.components import connected_components

GAP = 2  # Labels reach across so many unlabelled pixels, from each side.

_SPECKS = 0.01  # The share of the objects' area that is too finely parted to say their size.
_WINDOW = 512  # Working pixels.
_CONTRAST_PIXELS = 1_000_000


class Window(NamedTuple):
    """A part of a picture, at the working size."""

    stack: Stack
    contrast: Contrast  # The whole picture's.
    truth: HostArray
    second_half: HostArray
    tokens: Tokens | None  # The whole picture's,
    places: HostArray  # and the row and the column in it of each pixel here, (H, W, 2).

    def features(self, context: DeviceContext, gain: float = 1) -> PixelFeatures:
        contrast = Contrast(*(gain * each for each in self.contrast))
        return PixelFeatures.from_stack(context.backend, self.stack, contrast)

    def turned(self, turn: int) -> "Window":
        """Return one of its eight rotations and reflections."""

        def move(plane: Any, axis: int = 0) -> Any:
            plane = np.flip(plane, axis) if turn % 8 >= 4 else plane
            return np.ascontiguousarray(np.rot90(plane, turn, (axis, axis + 1)))

        mask = None if self.stack.mask is None else move(self.stack.mask, 1)
        stack = Stack(move(self.stack.pixels, 1), mask, self.stack.scale)
        truth, half, places = map(move, (self.truth, self.second_half, self.places))
        return Window(stack, self.contrast, truth, half, self.tokens, places)


class LabelledPicture(NamedTuple):
    stack: Stack
    truth: HostArray  # Connected objects from 1, the backdrop 0, and -1 where unlabelled.
    areas: HostArray  # Of the objects.
    maps: FeatureMaps | None

    @classmethod
    def from_arrays(
        cls,
        context: DeviceContext,
        image: InputArray,
        truth: InputArray,
        channel_axis: ChannelAxis,
        data_range: DataRange,
        features: InputArray | None = None,
    ) -> Self:
        host = context.backend
        axis = matching_axis(truth, image, channel_axis, "an image")
        picture = validate_image(
            context, image, axis, data_range, check_shape=require_2d("Merger.fit"), use="statistics"
        )
        slots, labels = host.all_to_host(
            *validate_labels(context, truth, 0, picture.mask, name="a truth")
        )
        is_unlabelled, is_backdrop = slots < 0, slots == (0 if labels[:1].tolist() == [0] else -2)
        if is_unlabelled.any():
            slots = np.where(is_unlabelled, ndimage.maximum_filter(slots, 2 * GAP + 1), slots)
        ids = connected_components(
            host, host.xp.asarray(slots), Grid.face_connected(slots.shape), 1
        )
        objects = host.to_host(ids)
        objects[is_backdrop], objects[is_unlabelled] = 0, -1
        areas = host.to_host(segment_ops.bincount(host, ids, max(objects.max(), 0) + 1))[1:]
        maps = validate_maps(context, features, picture.shape, picture.channel_axis)
        return cls(Stack.from_image(picture), objects, areas[areas > 0], maps)

    def windows(
        self, context: DeviceContext, factors: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[Window]:
        """Yield those that hold a true boundary, in a random order."""
        host, factor = context.backend, math.prod(factors)
        small = Pyramid.from_stack(host, self.stack, factors, 0, len(factors), False).smallest
        rows = small.cropped((slice(None, None, ceil_div(small.size, _CONTRAST_PIXELS)),))
        contrast = Contrast.from_values(host, plain_values(host, rows), rows.mask)
        middles = (
            np.minimum(np.arange(0, n, factor) + factor // 2, n - 1) for n in self.truth.shape
        )
        truth = self.truth[np.ix_(*middles)] if factor > 1 else self.truth
        tokens = Tokens.from_maps(host, self.maps, factor)
        boxes = list(itertools.product(*(_spans(truth.max(axis) >= 0) for axis in (1, 0))))
        for box in (boxes[number] for number in rng.permutation(len(boxes))):
            if (is_boundary := boundaries_of(truth[box], GAP)).any():
                own = truth[box]
                numbers = np.unique(np.append([-1, 0], own), return_inverse=True)[1][2:] - 1
                along = np.indices(own.shape)[int(own.shape[1] > own.shape[0])]
                second_half = along > np.median(along[is_boundary])
                places = np.moveaxis(np.mgrid[box], 0, -1).astype(np.int32)
                own = numbers.reshape(own.shape)
                yield Window(small.cropped(box), contrast, own, second_half, tokens, places)


def usual_diameter(pictures: Sequence[LabelledPicture]) -> float:
    """Return the objects' median diameter, or 2 if that is less."""
    areas = np.sort(np.concatenate([each.areas for each in pictures]))
    areas = areas[np.cumsum(areas) > _SPECKS * areas.sum()]
    return max(2 * math.sqrt(np.median(areas) / math.pi), 2) if len(areas) else 2


def _spans(is_labelled: HostArray) -> list[slice]:
    """Part the labelled stretch of an axis, and a margin, into equal spans."""
    if not (labelled := np.flatnonzero(is_labelled)).size:
        return []
    margin = _WINDOW // 16
    first, stop = max(labelled[0] - margin, 0), min(labelled[-1] + 1 + margin, len(is_labelled))
    ends = np.linspace(first, stop, ceil_div(stop - first, _WINDOW) + 1).astype(int)
    return [slice(*pair) for pair in itertools.pairwise(ends.tolist())]
