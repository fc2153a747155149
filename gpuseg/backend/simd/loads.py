"""Lanes from and to arrays, which are indexed as if flat."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuseg.backend.array_types import HostArray
from gpuseg.backend.kernel import LANES
from gpuseg.backend.simd.vector import FLOATS, INTEGERS, Lanes, lanes_type


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), length)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _rows(context: Any, builder: Any, kind: Any, array: Any, index: Any, pitch: Any) -> list[Any]:
    starts = (builder.add(index, builder.mul(pitch, pitch.type(row))) for row in range(4))
    return [_pointer(context, builder, kind, array, start, 4) for start in starts]


def _shuffle(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _as_floats(builder: Any, values: Any) -> Any:
    if values.type == FLOATS:
        return values
    return (builder.sitofp if values.type == INTEGERS else builder.uitofp)(values, FLOATS)


def _is_readable(array: Any) -> bool:
    return array.layout == "C" and array.dtype in (types.float32, types.int32, types.uint8)


def _is_writable(array: Any) -> Any:
    return array.layout == "C" and array.dtype in (types.float32, types.int32) and array.mutable


def _load(context: Any, array: Any, index: Any) -> Any:
    """Return the values of a contiguous float32, int32 or uint8 array from position `index` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], LANES)
        return _as_floats(builder, builder.load(pointer, align=1))

    return (lanes_type(array, types.int64), generate) if _is_readable(array) else None


def _store(context: Any, array: Any, index: Any, values: Any) -> Any:
    """Write lanes to a contiguous float32 or int32 array from position `index` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = args[2] if array.dtype == types.float32 else builder.fptosi(args[2], INTEGERS)
        builder.store(values, _pointer(context, builder, array, args[0], args[1], LANES), align=1)
        return context.get_dummy_value()

    return (types.void(array, types.int64, lanes_type), generate) if _is_writable(array) else None


def _load_square(context: Any, array: Any, index: Any, pitch: Any) -> Any:
    """As `load`, for 4x4 values whose rows start `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.load(row, align=1) for row in _rows(context, builder, array, *args)]
        upper, lower = (_shuffle(builder, rows[row], rows[row + 1], range(8)) for row in (0, 2))
        return _as_floats(builder, _shuffle(builder, upper, lower, range(LANES)))

    return (lanes_type(array, types.int64, types.int64), generate) if _is_readable(array) else None


def _store_square(context: Any, array: Any, index: Any, pitch: Any, values: Any) -> Any:
    """As `store`, for 4x4 values whose rows start `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, pointer in enumerate(_rows(context, builder, array, *args[:3])):
            values = _shuffle(builder, args[3], args[3], range(4 * row, 4 * row + 4))
            builder.store(values, pointer, align=1)
        return context.get_dummy_value()

    signature = types.void(array, types.int64, types.int64, lanes_type)
    return (signature, generate) if _is_writable(array) else None


def _masked(
    builder: Any, action: str, first: Any, stop: Any, before: list[Any], after: list[Any]
) -> Any:
    """Call LLVM's masked load or store on the lanes from `first` to `stop`."""
    wide = ir.VectorType(first.type, LANES)
    ends = [builder.insert_element(wide(None), end, ir.IntType(32)(0)) for end in (first, stop)]
    low, high = (builder.shuffle_vector(end, end, INTEGERS(None)) for end in ends)
    lane = wide(list(range(LANES)))
    mask = builder.and_(builder.icmp_signed(">=", lane, low), builder.icmp_signed("<", lane, high))
    args = [*before, ir.IntType(32)(1), mask, *after]
    vector = (after or before)[0].type
    kind = ir.FunctionType(vector if after else ir.VoidType(), [arg.type for arg in args])
    name = f"llvm.masked.{action}.v{LANES}{vector.element.intrinsic_name}.p0"
    return builder.call(builder.module.declare_intrinsic(name, fnty=kind), args)


def _load_part(context: Any, array: Any, index: Any, first: Any, stop: Any) -> Any:
    """As `load`, reading only the lanes from `first` to `stop`. The others are zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], LANES)
        zeros = ir.VectorType(context.get_data_type(array.dtype), LANES)(None)
        return _as_floats(builder, _masked(builder, "load", args[2], args[3], [pointer], [zeros]))

    return (lanes_type(array, *[types.int64] * 3), generate) if _is_readable(array) else None


def _store_part(context: Any, array: Any, index: Any, stop: Any, values: Any) -> Any:
    """As `store` to float32, writing only the lanes before `stop`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], LANES)
        is_whole = builder.icmp_signed(">=", args[2], args[2].type(LANES))
        with builder.if_else(is_whole, likely=True) as (whole, part):  # Masked stores are slow.
            with whole:
                builder.store(args[3], pointer, align=1)
            with part:
                _masked(builder, "store", args[2].type(0), args[2], [args[3], pointer], [])
        return context.get_dummy_value()

    signature = types.void(array, types.int64, types.int64, lanes_type)
    return (signature, generate) if _is_writable(array) else None


load: Callable[[HostArray, int], Lanes] = intrinsic(_load)
store: Callable[[HostArray, int, Lanes], None] = intrinsic(_store)
load_square: Callable[[HostArray, int, int], Lanes] = intrinsic(_load_square)
store_square: Callable[[HostArray, int, int, Lanes], None] = intrinsic(_store_square)
load_part: Callable[[HostArray, int, int, int], Lanes] = intrinsic(_load_part)
store_part: Callable[[HostArray, int, int, Lanes], None] = intrinsic(_store_part)
