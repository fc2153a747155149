"""Sixteen float32 values as one SIMD value, for CPU kernels.

Numba vectorises only simple loops, and never a float sum. A kernel written with `Lanes` reads like
its CUDA twin, with a lane in place of a thread, and rounds the same on every processor.

Lanes take ``+ - * /``, ``abs`` and comparisons, with each other or with any number. A comparison
gives a mask for `where`; masks take ``&`` and ``|``. No function here works outside a kernel, and
none checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpuseg.backend.jit import inline
from gpuseg.backend.kernel import LANES as LANES

Lanes: TypeAlias = Any

_FLOATS, _INTEGERS, _BITS = (
    ir.VectorType(element, LANES) for element in (ir.FloatType(), ir.IntType(32), ir.IntType(1))
)


class _Vector(types.Type):  # type: ignore[misc]
    pass


_lanes, _mask = _Vector("Lanes"), _Vector("LaneMask")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _BITS)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(None), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        typed = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *each) for each in typed))

    return lower


def _define_binary(function: Any, emit: Callable[..., Any], takes: Any, gives: Any) -> None:
    def infer(a, b):  # type: ignore[no-untyped-def]  # Numba cannot copy annotated signatures.
        fits = all(kind == takes or isinstance(kind, types.Number) for kind in (a, b))
        return gives if fits and takes in (a, b) else None

    type_callable(function)(lambda context: infer)
    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *kinds)(_lowering(emit))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, value: Any) -> Any:
        kind, full_name = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.{name}.v{LANES}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), [value]
        )

    return emit


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_binary(_function, getattr(ir.IRBuilder, _code), _lanes, _lanes)
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_binary(getattr(operator, _name), _comparison(_code), _lanes, _mask)
for _name in ("and_", "or_"):
    _define_binary(getattr(operator, _name), getattr(ir.IRBuilder, _name), _mask, _mask)
for _function, _emit in ((operator.neg, ir.IRBuilder.fneg), (abs, _llvm("fabs"))):
    type_callable(_function)(lambda context: lambda a: _lanes if a == _lanes else None)
    lower_builtin(_function, _Vector)(_lowering(_emit))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, length: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), length)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _rows(context: Any, builder: Any, kind: Any, array: Any, index: Any, pitch: Any) -> list[Any]:
    starts = (builder.add(index, builder.mul(pitch, pitch.type(row))) for row in range(4))
    return [_pointer(context, builder, kind, array, start, 4) for start in starts]


def _pick(builder: Any, a: Any, b: Any, lanes: range) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _as_floats(builder: Any, values: Any) -> Any:
    return values if values.type == _FLOATS else builder.uitofp(values, _FLOATS)


def _is_readable(array: Any) -> bool:
    return array.layout == "C" and array.dtype in (types.float32, types.uint8)


def _is_writable(array: Any) -> Any:
    return array.layout == "C" and array.dtype == types.float32 and array.mutable


def _load(context: Any, array: Any, index: Any) -> Any:
    """Return the values of a contiguous float32 or uint8 array from flat position `index` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], LANES)
        return _as_floats(builder, builder.load(pointer, align=1))

    return (_lanes(array, types.int64), generate) if _is_readable(array) else None


def _store(context: Any, array: Any, index: Any, values: Any) -> Any:
    """Write lanes to a contiguous float32 array from flat position `index` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _pointer(context, builder, array, args[0], args[1], LANES), align=1)
        return context.get_dummy_value()

    return (types.void(array, types.int64, _lanes), generate) if _is_writable(array) else None


def _load_square(context: Any, array: Any, index: Any, pitch: Any) -> Any:
    """As `load`, for 4x4 values whose rows start `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [builder.load(row, align=1) for row in _rows(context, builder, array, *args)]
        upper, lower = (_pick(builder, rows[row], rows[row + 1], range(8)) for row in (0, 2))
        return _as_floats(builder, _pick(builder, upper, lower, range(LANES)))

    return (_lanes(array, types.int64, types.int64), generate) if _is_readable(array) else None


def _store_square(context: Any, array: Any, index: Any, pitch: Any, values: Any) -> Any:
    """As `store`, for 4x4 values whose rows start `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for row, pointer in enumerate(_rows(context, builder, array, *args[:3])):
            builder.store(_pick(builder, args[3], args[3], range(4 * row, 4 * row + 4)), pointer, 1)
        return context.get_dummy_value()

    signature = types.void(array, types.int64, types.int64, _lanes)
    return (signature, generate) if _is_writable(array) else None


def _splat(context: Any, value: Any) -> Any:
    """Return `value` in every lane."""
    return _lanes(value), _lowering(lambda builder, vector: vector)


def _lane_numbers(context: Any) -> Any:
    """Return 0, 1, 2 and so on."""
    return _lanes(), _lowering(lambda builder: _FLOATS([float(i) for i in range(LANES)]))


def _where(context: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanes(_mask, a, b), _lowering(ir.IRBuilder.select)


def _sqrt(context: Any, values: Any) -> Any:
    return _lanes(_lanes), _lowering(_llvm("sqrt"))


def _any_lane(context: Any, mask: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        word = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(bits, word), word(0))

    return types.boolean(_mask), _lowering(emit)


def _total(context: Any, values: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""

    def emit(builder: Any, vector: Any) -> Any:
        for step in (8, 4, 2, 1):
            partners = _INTEGERS([lane ^ step for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(_lanes), _lowering(emit)


load: Callable[[Any, Any], Lanes] = intrinsic(_load)
store: Callable[[Any, Any, Lanes], None] = intrinsic(_store)
load_square: Callable[[Any, Any, Any], Lanes] = intrinsic(_load_square)
store_square: Callable[[Any, Any, Any, Lanes], None] = intrinsic(_store_square)
splat: Callable[[Any], Lanes] = intrinsic(_splat)
lane_numbers: Callable[[], Lanes] = intrinsic(_lane_numbers)
where: Callable[[Any, Any, Any], Lanes] = intrinsic(_where)
sqrt: Callable[[Lanes], Lanes] = intrinsic(_sqrt)
any_lane: Callable[[Any], bool] = intrinsic(_any_lane)
total: Callable[[Lanes], Any] = intrinsic(_total)


@inline
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return where(a < b, a, b)


@inline
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return where(a > b, a, b)


@inline
def clamp(values: Lanes) -> Lanes:
    """Limit to 0..1. NaN becomes 0."""
    return minimum(maximum(values, 0.0), 1.0)
