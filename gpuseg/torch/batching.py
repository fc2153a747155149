"""Running a method over a batch, in the way that suits the device."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gpuseg.backend import CpuBackend, Device, scratch
from gpuseg.backend.cores import one_thread
from gpuseg.backend.device import choose_gpu

Result = TypeVar("Result")

STACK_PIXELS = 1 << 24  # 16 MP. More at once would fill a card, and save few more launches.


def check_batch(images: object) -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"images must be a tensor, not {type(images).__name__}")
    if images.ndim not in (4, 5) or not len(images):
        raise ValueError(
            "images must be (N, C, H, W) or (N, C, D, H, W) with at least one image, "
            f"not {tuple(images.shape)}"
        )


def validate_planes(images: Tensor, planes: Tensor | None, name: str) -> Tensor | None:
    """Return an argument that has one value for each pixel, without its channel axis if any."""
    count, _, *shape = images.shape
    if name == "features":  # These keep their channels, and have a resolution of their own.
        if planes is not None and (planes.ndim != 4 or len(planes) != count):
            raise ValueError(f"features must be ({count}, D, h, w), not {tuple(planes.shape)}")
        return planes
    if planes is not None and tuple(planes.shape) not in ((count, *shape), (count, 1, *shape)):
        raise ValueError(f"{name} has shape {tuple(planes.shape)}; it needs {(count, *shape)}")
    return None if planes is None else planes.reshape(count, *shape)


def is_on_cpu(images: Tensor, device: Device) -> bool:
    home = images.device.index if images.is_cuda else None
    return choose_gpu(device, home, stays=True) is None


def for_each(function: Callable[[int], Result], images: Tensor, device: Device) -> list[Result]:
    """Call `function` with each image's number. On the CPU, each core takes whole images."""

    def on_one_thread(index: int) -> Result:
        with one_thread():
            return function(index)

    with CpuBackend() as host:
        # A stream belongs to its thread, so anything on a GPU stays on this one.
        if images.is_cuda or not is_on_cpu(images, device) or len(images) < host.threads:
            return [function(index) for index in range(len(images))]
        return host.map(on_one_thread, range(len(images)))


def stack(tensors: Sequence[Tensor]) -> Tensor:
    """As `torch.stack`, without copying a lone tensor."""
    first = tensors[0]
    if len(tensors) == 1:
        return first.contiguous()[None]
    if first.is_cuda:
        return torch.stack(list(tensors))
    out = scratch.empty((len(tensors), *first.shape), first.numpy().dtype)  # With few page faults.
    return torch.stack(list(tensors), out=torch.from_numpy(out))


def stack_bands(tensors: Sequence[Tensor]) -> Tensor:
    """Stack channels-first tensors. A constant fourth channel that only some dropped is zero."""
    if len({len(tensor) for tensor in tensors}) == 1:
        return stack(tensors)
    return pad_sequence(list(tensors), batch_first=True)


def shares_launches(images: Tensor, device: Device) -> bool:
    """Return whether stacks pay: for pictures, of which several fit, on a GPU."""
    fits_twice = 2 * math.prod(images.shape[2:]) <= STACK_PIXELS
    return images.ndim == 4 and fits_twice and not is_on_cpu(images, device)
