"""Batches on a GPU, whose pictures share their launches. Each result equals the single call's."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from gpuseg.backend import Device, DeviceContext, device_context, memory
from gpuseg.hierarchy import api, pipeline
from gpuseg.hierarchy.pipeline import Settings
from gpuseg.imaging.inputs import Footprint, find_layout, mattes
from gpuseg.imaging.inputs.batch_images import validate_stacks
from gpuseg.imaging.inputs.feature_maps import validate_maps
from gpuseg.imaging.ranges import DataRange, Use
from gpuseg.imaging.stacks import NeedsSingleCalls, Stack, pick
from gpuseg.parameters import validation
from gpuseg.torch.batching import STACK_PIXELS, stack_bands
from gpuseg.torch.results import FuzzyBatch, MatteBatch

_MAX_PADDING = 48  # The most that a method's margins and padding add to a side.
_MAX_RUNS = 4096  # Bounds memory: each start of a fuzzy method holds a number for each sample.


def felzenszwalb(
    images: Tensor,
    masks: Tensor | None,
    data_range: DataRange,
    start_label: int,
    device: Device,
    **own: Any,
) -> Tensor:
    from gpuseg.algorithms.felzenszwalb import algorithm

    settings = algorithm.Parameters(**own)
    start_label = validation.first_label(start_label, math.prod(images.shape[2:]))
    groups = []
    parts = []
    with device_context(images, device) as context:
        footprint = partial(settings.footprint, context.backend)
        for slab in _slabs(context, images, masks, data_range, "contrast", footprint):
            stacks = [stack for _, stack in slab]
            labels = algorithm.segment(context.backend, stacks, settings, start_label)
            groups.append([number for numbers, _ in slab for number in numbers])
            parts.append(context.from_backend(labels))
            del labels  # Torch has its own copy, and the next slab needs the room.
        return _in_order(groups, parts)


def slic(
    images: Tensor,
    masks: Tensor | None,
    data_range: DataRange,
    start_label: int,
    device: Device,
    **own: Any,
) -> Tensor:
    from gpuseg.algorithms.slic import algorithm

    settings = algorithm.Parameters(**own, data_range=data_range)
    start_label = validation.first_label(start_label, math.prod(images.shape[2:]))
    groups = []
    parts = []
    with device_context(images, device) as context:
        slabs = _slabs(context, images, masks, data_range, "contrast", settings.footprint)
        for numbers, stack in chain.from_iterable(slabs):
            groups.append(numbers)
            labels = algorithm.segment(context.backend, stack, settings, start_label)
            parts.append(context.from_backend(labels))
            del labels
        return _in_order(groups, parts)


def hierarchy(
    images: Tensor,
    features: Tensor | None,
    settings: Settings,
    data_range: DataRange,
    start_label: int,
    device: Device,
    **_: Any,
) -> Tensor | None:
    """Return the labels of pictures with no masks, or None if each must be segmented alone."""
    start_label = validation.first_label(start_label, math.prod(images.shape[2:]))
    groups = []
    parts = []
    with device_context(images, device) as context:
        footprint = partial(api.footprint, settings.granularity)
        slabs = _slabs(context, images, None, data_range, "statistics", footprint)
        for numbers, stack in chain.from_iterable(slabs):
            own = features if features is None or len(stack) == len(images) else features[numbers]
            maps = validate_maps(context, own, stack.shape, 0, is_batch=True)
            try:
                multiscale = pipeline.run(context.backend, stack, settings, maps=maps)
            except NeedsSingleCalls:
                return None
            groups.append(numbers)
            labels = multiscale.labels(context.backend, settings.granularity.count, start_label)
            parts.append(context.from_backend(labels))
            del multiscale, labels
        return _in_order(groups, parts)


def has_fuzzy_method(method: Any, bias: Any) -> bool:
    from gpuseg.algorithms.fuzzy.variants import VARIANTS

    return VARIANTS[method].is_fcm_or_rrfcm and not bias


def fuzzy_cmeans(
    images: Tensor,
    masks: Tensor | None,
    data_range: DataRange,
    start_label: int,
    device: Device,
    **own: Any,
) -> FuzzyBatch:
    from gpuseg.algorithms.fuzzy import pixel_clustering
    from gpuseg.algorithms.fuzzy.request import Request

    request = Request.from_arguments(**own)
    n_clusters = request.parameters.n_clusters
    max_pictures = _MAX_RUNS // request.parameters.n_init
    start_label = validation.first_label(start_label, n_clusters)
    groups = []
    parts = []
    sources = []
    with device_context(images, device) as context:
        backend = context.backend
        slabs = _slabs(
            context, images, masks, data_range, "classes", request.footprint, max_pictures
        )
        for numbers, stack in chain.from_iterable(slabs):
            for some, part, found in pixel_clustering.cluster_each(
                backend, stack, request, start_label
            ):
                host_centers = pixel_clustering.all_centers(found.fits, n_clusters, part.scale)
                labels = context.from_backend(found.labels).unflatten(1, part.shape)
                centers = context.from_backend(backend.xp.asarray(host_centers)).mT
                n_iter = torch.from_numpy(found.fits.n_iter)
                converged = torch.from_numpy(found.fits.converged)
                groups.append([numbers[index] for index in some])
                parts.append((labels, centers, n_iter, converged))
                sources.append(found.memberships)
        columns = zip(*parts, strict=True)
        labels, centers, n_iter, converged = (_in_order(groups, column) for column in columns)
        membership = partial(_membership, context.reopener(), groups, sources)
        return FuzzyBatch(labels, centers.mT.contiguous(), n_iter, converged, None, membership)


def _membership(
    reopen: Callable[[], AbstractContextManager[DeviceContext]],
    groups: Sequence[list[int]],
    sources: list[Any],
) -> Tensor:
    with reopen() as context:
        maps = (source.maps(context.backend).swapaxes(0, 1) for source in sources)
        return _in_order(groups, [context.from_backend(each) for each in maps])


def bayesian_matting(
    images: Tensor, trimaps: Tensor, data_range: DataRange, device: Device, **own: Any
) -> MatteBatch:
    from gpuseg.algorithms.matting import algorithm
    from gpuseg.algorithms.matting.solve import memory_use

    settings = algorithm.Parameters(**own)
    groups = []
    parts = []
    with device_context(images, device) as context:
        backend = context.backend
        states = mattes.validate_trimaps(context, trimaps)
        slabs = _slabs(context, images, None, data_range, "layers", memory_use.footprint)
        for numbers, stack in chain.from_iterable(slabs):
            found = algorithm.find_layers(backend, stack, pick(backend, states, numbers), settings)
            alpha = context.from_backend(found.alpha)
            foreground = context.from_backend(backend.xp.moveaxis(found.foreground, -1, 1))
            background = context.from_backend(backend.xp.moveaxis(found.background, -1, 1))
            groups.append(numbers)
            parts.append((alpha, foreground, background, torch.from_numpy(found.converged)))
        return MatteBatch._make(_in_order(groups, column) for column in zip(*parts, strict=True))


def _slabs(
    context: DeviceContext,
    images: Tensor,
    masks: Tensor | None,
    data_range: DataRange,
    use: Use,
    footprint: Footprint,
    max_pictures: int = validation.INDEX_LIMIT,
) -> Iterator[list[tuple[list[int], Stack]]]:
    """Yield `validate_stacks` of as many pictures at a time as fit, up to `max_pictures`."""
    find_layout(images[0], 0, "image")  # Refuses empty pictures.
    channels, *shape = images.shape[1:]
    pixels = math.prod(side + _MAX_PADDING for side in shape)
    bytes_each = pixels * footprint(tuple(shape), channels)
    wanted = min(max(STACK_PIXELS // pixels, 1), max_pictures, len(images))
    fitting = int(memory.available_bytes(context.backend, wanted * bytes_each) / bytes_each)
    step = max(min(wanted, fitting), 1)
    for first in range(0, len(images), step):
        slab = slice(first, first + step)
        slab_masks = None if masks is None else masks[slab]
        stacks = validate_stacks(context, images[slab], slab_masks, data_range, use)
        yield [([first + number for number in numbers], stack) for numbers, stack in stacks]


def _in_order(groups: Sequence[list[int]], tensors: Sequence[Tensor]) -> Tensor:
    """Join `tensors`, whose rows belong to the pictures that `groups` number."""
    if len(tensors) == 1 and groups[0] == sorted(groups[0]):
        return tensors[0]
    pairs = zip(groups, tensors, strict=True)
    rows = {n: row for numbers, tensor in pairs for n, row in zip(numbers, tensor, strict=True)}
    ordered = [rows[number] for number in range(len(rows))]
    return stack_bands(ordered) if ordered[0].ndim else torch.stack(ordered)
