"""Arrays in from the caller, and results back in the caller's type and on the caller's device."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard, cast

import numpy as np

from gpuseg.backend import arrays, cuda, transfers
from gpuseg.backend.array_types import Device, DeviceArray, HostArray, InputArray
from gpuseg.backend.base import Backend
from gpuseg.backend.cpu import CpuBackend
from gpuseg.backend.deferred import Deferred
from gpuseg.backend.device import choose_gpu, is_auto
from gpuseg.backend.fallback import is_falling_back, offering_the_cpu, with_fallback

if TYPE_CHECKING:
    import dask.array

_DLPACK_CUDA = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged.

SMALL_PIXELS = 256 * 256
"""Under ``"auto"``, a host image no larger stays on the CPU."""

MAX_AUTO_CHANNELS = 4
"""An end axis no longer than this, that of RGBA, is taken for the channels."""


@contextmanager
def device_context(
    like: InputArray | None, device: Device = None, pixels: float | None = None
) -> Iterator[DeviceContext]:
    """Start a call whose device and result type follow its first array, `like`.

    `pixels` is the size of a picture that takes as much work, if the shape of `like` does not say.
    """
    home = _gpu_of(like)
    is_small = (_pixels_in(like) if pixels is None else pixels) <= SMALL_PIXELS
    gpu = choose_gpu(device, home, stays=is_small or _is_tensor(like) or is_falling_back.get())
    with ExitStack() as stack:
        if gpu is None:
            yield DeviceContext(stack.enter_context(CpuBackend()), gpu, like, stack)
            return
        if is_moved := home is None and is_auto(device):
            stack.enter_context(offering_the_cpu())
        cupy = cuda.import_cupy()
        stack.enter_context(cupy.cuda.Device(gpu))
        callers_stream = cupy.cuda.get_current_stream()
        if home is not None and _is_tensor(like):
            # Our kernels join torch's queue, so neither side ever waits for the other.
            stack.enter_context(_torch_stream(gpu))
        yield DeviceContext(cuda.CudaBackend(cupy), gpu, like, stack, callers_stream, is_moved)


@dataclass(frozen=True)
class DeviceContext:
    """The crossing between one caller's arrays and one backend."""

    backend: Backend
    gpu: int | None
    like: Any
    _at_exit: ExitStack
    _cupy_stream: Any = None  # Where the caller's own CuPy arrays are made.
    _is_moved: bool = False  # To the GPU, by "auto".

    @property
    def stays_on_gpu(self) -> bool:
        """Whether `like` is on the call's GPU, so that no result need be waited for."""
        return self.gpu is not None and _gpu_of(self.like) == self.gpu

    def reopener(self) -> Callable[[], AbstractContextManager[DeviceContext]]:
        """Return a function that starts a later call, which may read what this one has made.

        If that call is `with_fallback`, it must get those arrays through its arguments.
        """
        stream = None if self.gpu is None else self.backend.xp.cuda.get_current_stream()
        return partial(_reopen, self.like, self.gpu, stream, self._is_moved)

    def borrow_from(self, stream: Any, array: Any = None) -> None:
        """Order this call after `stream`'s work so far, and before its later work.

        The call can then read memory that belongs to that stream. `array` is held until then.
        """
        own = self.backend.xp.cuda.get_current_stream()
        if own.ptr != stream.ptr:
            own.wait_event(stream.record())
            self._at_exit.callback(lambda _: stream.wait_event(own.record()), array)

    def to_backend(self, array: InputArray, name: str) -> DeviceArray:
        """Return the argument `name` on the backend, sharing its memory where possible."""
        if _is_tensor(array):
            return self._from_tensor(array, name)
        if (home := _gpu_of(array)) is not None:
            return self._from_gpu_array(array, home, name)
        return self._from_host_array(array, name)

    def _from_tensor(self, tensor: Any, name: str) -> DeviceArray:
        home = _gpu_of(tensor)
        tensor = _plain_tensor(tensor, name)
        if home is None or home != self.gpu:
            # Unlike DLPack, this suits pinned tensors too.
            return self._from_host_array(tensor.cpu().numpy(), name)
        self.borrow_from(_torch_stream(home), tensor)
        with sys.modules["torch"].cuda.device(home):  # Torch exports only from there.
            array = self.backend.xp.from_dlpack(tensor)
        _check_real(array, name)
        return array

    def _from_gpu_array(self, array: Any, home: int, name: str) -> DeviceArray:
        cupy = cuda.import_cupy()
        with cupy.cuda.Device(home):
            array = array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)
            if home == self.gpu:
                self.borrow_from(self._cupy_stream)
                _check_real(array, name)
                return array
            array = transfers.download(cupy, array)  # Waits for the device.
        return self._from_host_array(array, name)

    def _from_host_array(self, array: Any, name: str) -> DeviceArray:
        if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
            array = np.from_dlpack(array)
        array = np.asarray(array)
        _check_real(array, name)
        dtype = np.float64 if array.dtype.itemsize > 8 else array.dtype.newbyteorder("=")
        return self.backend.to_device(array.astype(dtype, copy=False))

    def from_backend(self, result: DeviceArray) -> Any:
        """Return a backend array in the type of `like`, and on its device."""
        like = self.like
        home = _gpu_of(like)
        result = arrays.contiguous(self.backend, result)  # Negative strides abort torch.
        moved = result if home == self.gpu else self.backend.to_host(result)
        if _is_tensor(like):
            # Torch's `record_stream` protects only its own memory, so CuPy's is copied.
            is_cupys = not isinstance(moved, np.ndarray)
            return sys.modules["torch"].from_dlpack(moved).to(like.device, copy=is_cupys)
        if home is not None and home != self.gpu:
            cupy = cuda.import_cupy()
            with cupy.cuda.Device(home):
                return cuda.CudaBackend(cupy).to_device(cast(HostArray, moved))
        if is_dask(like):
            return sys.modules["dask.array"].from_array(moved, name=False)
        return moved

    def from_backend_when_read(self, result: DeviceArray) -> Any:
        """As `from_backend`, for a `DeferredField`: it is downloaded only if it is read."""
        if self.gpu is None or not isinstance(self.like, np.ndarray):
            return self.from_backend(result)
        reopen = replace(self, like=None).reopener()
        return Deferred(partial(_download, reopen, result), result.nbytes)

    def sparse_from_backend(
        self, rows: DeviceArray, columns: DeviceArray, values: DeviceArray, size: int
    ) -> Any:
        """Return distinct entries, sorted by row and column, as a sparse matrix for `like`."""
        xp = self.backend.xp
        shape = (size, size)
        if _is_tensor(self.like):
            indices = self.from_backend(xp.stack([rows, columns]).astype(np.int64))
            return sys.modules["torch"].sparse_coo_tensor(
                indices, self.from_backend(values), shape, is_coalesced=True, check_invariants=False
            )
        indptr = xp.searchsorted(rows, xp.arange(size + 1, dtype=rows.dtype)).astype(np.int32)
        parts = values, columns, indptr
        if (home := _gpu_of(self.like)) is None:
            from scipy.sparse import csr_array

            return csr_array(tuple(map(self.backend.to_host, parts)), shape=shape)
        given = tuple(map(self.from_backend, parts))
        with cuda.import_cupy().cuda.Device(home):
            return cuda.csr_matrix(given, shape)


@dataclass(frozen=True)
class _Stream:
    """The CUDA stream protocol, which torch's own streams speak only from version 2.10."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _torch_stream(gpu: int) -> Any:
    handle = sys.modules["torch"].cuda.current_stream(gpu).cuda_stream
    return cuda.import_cupy().cuda.Stream.from_external(_Stream(handle))


@contextmanager
def _reopen(
    like: InputArray | None, gpu: int | None, stream: Any, is_moved: bool
) -> Iterator[DeviceContext]:
    is_on_cpu = gpu is None or (is_moved and is_falling_back.get())
    with (
        offering_the_cpu() if is_moved and not is_on_cpu else nullcontext(),
        device_context(like, "cpu" if is_on_cpu else f"cuda:{gpu}") as context,
    ):
        if not is_on_cpu:
            context.borrow_from(stream)
        yield context


@with_fallback
def _download(
    reopen: Callable[[], AbstractContextManager[DeviceContext]], array: DeviceArray
) -> Any:
    with reopen() as context:
        return context.from_backend(array)


def _pixels_in(array: Any) -> float:
    """Return about how many pixels `array` has, taking a short end axis for its channels."""
    if array is None:
        return math.inf
    shape = getattr(array, "shape", None)
    if shape is None:  # Nested lists are small. A bare DLPack producer may be any size.
        return math.inf if hasattr(array, "__dlpack__") else 0
    channels = min(shape[0], shape[-1]) if len(shape) > 2 else 1
    return float(math.prod(shape) / (channels if 0 < channels <= MAX_AUTO_CHANNELS else 1))


def to_numpy(array: InputArray, name: str) -> HostArray:
    """Return the argument `name` in NumPy."""
    with device_context(array, "cpu") as context:
        return context.backend.to_host(context.to_backend(array, name))


def computed(array: Any) -> Any:
    """Return a Dask array computed whole, with the mask that NumPy's conversion would drop."""
    return array.compute() if is_dask(array) else array


def is_dask(array: object) -> TypeGuard[dask.array.Array]:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(array, module.Array)


def _is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _gpu_of(array: Any) -> int | None:
    if _is_tensor(array):
        return int(array.device.index) if array.device.type == "cuda" else None
    if hasattr(array, "__dlpack_device__"):
        kind, index = array.__dlpack_device__()
        return int(index) if kind in _DLPACK_CUDA else None
    return None


def _plain_tensor(tensor: Any, name: str) -> Any:
    """Strip what DLPack cannot carry: autograd, lazy signs and torch's own float types."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
        raise TypeError(f"{name} must be a dense, unquantized tensor that holds data")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    portable = (torch.float16, torch.float32, torch.float64)
    return tensor.float() if tensor.is_floating_point() and tensor.dtype not in portable else tensor


def _check_real(array: DeviceArray | HostArray, name: str) -> None:
    if array.dtype.kind not in "biuf":
        hint = "; read a file with gpuseg.io.read_image" if array.ndim == 0 else ""
        raise TypeError(f"{name} must be an array of real numbers, not {array.dtype}{hint}")
