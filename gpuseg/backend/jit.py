"""Numba compilation for CPU kernels."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from gpuseg.backend.array_types import HostArray
from gpuseg.backend.caching import KernelCache
from gpuseg.backend.compiler import KernelCompiler, share_compilations

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts for kernels. Numba widens float32 that meets a Python number, and checks signed indices.
f32: Any = np.float32
i64: Any = np.int64
u64: Any = np.uint64

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
_ALLOCATORS = {"empty", "empty_like", "zeros", "full", "arange", "array", "append"}


def jit(function: Function, read_only: Collection[int] = ()) -> Function:
    """Compile on first use, serial and without the GIL.

    There is no ``parallel`` (it kills forked workers) and no ``fastmath`` (results would
    depend on the processor).
    """
    return _cached(_compiled(function, read_only, nogil=True))


def _compiled(function: Function, read_only: Collection[int], **options: bool) -> Any:
    """Count references only in code that makes an array.

    Counting takes an atomic operation for each array that a helper receives, and compiles slowly.
    """
    allocates = not _ALLOCATORS.isdisjoint(function.__code__.co_names)
    compiled = numba.njit(function, **options, **_OPTIONS, _nrt=allocates)
    share_compilations(compiled, read_only)
    return compiled


def _cached(compiled: Any) -> Any:
    # With nowhere to write, each process compiles afresh.
    with suppress(RuntimeError, OSError):
        compiled._cache = KernelCache(compiled)
    return compiled


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it. Python must not call it."""
    return cast(Function, _compiled(function, (), forceinline=True, no_cpython_wrapper=True))


def ceil_div(a: int, b: int) -> int:
    """Return ``a / b`` rounded up."""
    return -(-a // b)


ceil_div_inline = inline(ceil_div)
"""`ceil_div`, for kernels."""


def _prefetch(context: Any, array: Any, index: Any) -> Any:
    """In a kernel, start loading ``array[index]`` of a flat array. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        byte_pointer = ir.IntType(8).as_pointer()
        address = builder.bitcast(builder.gep(data, [args[1]]), byte_pointer)
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


prefetch: Callable[[HostArray, int], None] = intrinsic(_prefetch)


def _local(context: Any, shape: Any, dtype: Any) -> Any:
    """In a kernel, return an unset stack array. Call it outside loops, for under 0.1 MB."""
    kind = numba.types.Array(dtype.instance_type, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sides = cgutils.unpack_tuple(builder, args[0])
        item = context.get_data_type(kind.dtype)
        steps = [ir.IntType(64)(context.get_abi_sizeof(item))]
        for side in reversed(sides):
            steps.insert(0, builder.mul(steps[0], side))
        data = builder.alloca(ir.IntType(8), steps[0])
        data.align = 64
        array = context.make_array(kind)(context, builder)
        start = builder.bitcast(data, item.as_pointer())
        context.populate_array(
            array, data=start, shape=sides, strides=steps[1:], itemsize=steps[-1], meminfo=None
        )
        return array._getvalue()

    return kind(numba.types.UniTuple(numba.int64, len(shape)), dtype), generate


local: Callable[[tuple[int, ...], Any], HostArray] = intrinsic(_local)


def _bits_as_float(context: Any, bits: Any) -> Any:
    """In a kernel, return the float64 that has these bits."""
    return numba.float64(numba.int64), lambda _, builder, __, args: builder.bitcast(
        *args, ir.DoubleType()
    )


bits_as_float: Callable[[int], float] = intrinsic(_bits_as_float)


def _float_as_bits(context: Any, value: Any) -> Any:
    """In a kernel, return a float64's bits."""
    return numba.int64(numba.float64), lambda _, builder, __, args: builder.bitcast(
        *args, ir.IntType(64)
    )


float_as_bits: Callable[[float], int] = intrinsic(_float_as_bits)
