"""Running a method over a batch, in the way that suits the device."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gpuseg.backend import CpuBackend, enter
from gpuseg.backend.cpu import one_thread
from gpuseg.backend.device import choose_gpu
from gpuseg.imaging import arguments
from gpuseg.imaging.inputs import take_image

Result = TypeVar("Result")

_STACK_PIXELS = 1 << 24  # More at once would fill a card, and save no more launches.


def check_batch(images: Any) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a tensor, not {type(images).__name__}")
    if images.ndim not in (4, 5) or not len(images):
        raise ValueError(
            "images must be (N, C, H, W) or (N, C, D, H, W) with at least one image, "
            f"not {tuple(images.shape)}"
        )


def planes_of(images: Tensor, planes: Tensor | None, name: str) -> list[Tensor | None]:
    """Split an argument that has one value for each pixel, with or without a channel axis."""
    if planes is None:
        return [None] * len(images)
    count, _, *shape = images.shape
    if tuple(planes.shape) not in ((count, *shape), (count, 1, *shape)):
        raise ValueError(f"{name} has shape {tuple(planes.shape)}; it needs {(count, *shape)}")
    return list(planes.reshape(count, *shape))


def is_on_cpu(images: Tensor, device: Any) -> bool:
    return choose_gpu(device, images.device.index if images.is_cuda else None, stays=True) is None


def for_each(function: Callable[[int], Result], images: Tensor, device: Any) -> list[Result]:
    """Call `function` with each image's number. On the CPU, each core takes whole images."""

    def alone(index: int) -> Result:
        with one_thread():
            return function(index)

    with CpuBackend() as host:
        # A stream belongs to its thread, so anything on a GPU stays on this one.
        if images.is_cuda or not is_on_cpu(images, device) or len(images) < host.threads:
            return [function(index) for index in range(len(images))]
        return host.map(alone, range(len(images)))


def stacked_felzenszwalb(
    images: Tensor,
    masks: list[Tensor | None],
    data_range: Any,
    start_label: Any,
    device: Any,
    **own: Any,
) -> Tensor:
    """Segment many pictures as one graph, so that they share the merge's many launches."""
    from gpuseg.algorithms.felzenszwalb import stages

    settings, pixels = stages.Settings.checked(**own), math.prod(images.shape[2:])
    start_label, step = arguments.first_label(start_label, pixels), max(_STACK_PIXELS // pixels, 1)
    with enter(images, device) as call:
        stacks = []
        for first in range(0, len(images), step):
            some = range(first, min(first + step, len(images)))
            pictures = [take_image(call, images[i], 0, data_range, masks[i]) for i in some]
            stacks.append(stages.segment_stack(call.backend, pictures, settings, start_label))
        return torch.cat([call.give(stack) for stack in stacks])


def shares_launches(images: Tensor, device: Any) -> bool:
    """Return whether `stacked_felzenszwalb` pays: for several pictures on a GPU."""
    fits_twice = 2 * math.prod(images.shape[2:]) <= _STACK_PIXELS
    return images.ndim == 4 and fits_twice and not is_on_cpu(images, device)
