"""The Numba types of lanes and of masks, and their operators."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from gpuseg.backend.kernel import LANES

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
BITS = ir.VectorType(ir.IntType(1), LANES)


class Lanes:
    """`LANES` float32 values, inside a kernel. It is only a type."""

    if TYPE_CHECKING:

        def _unary(self) -> Lanes: ...
        def _binary(self, other: Lanes | float, /) -> Lanes: ...
        def _compare(self, other: Lanes | float, /) -> LaneMask: ...
        def __eq__(self, other: object) -> Any: ...

        __neg__ = __abs__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _compare


class LaneMask:
    """What a comparison of `Lanes` gives. It is only a type."""

    if TYPE_CHECKING:

        def __and__(self, other: LaneMask, /) -> LaneMask: ...
        def __or__(self, other: LaneMask, /) -> LaneMask: ...


class _Vector(types.Type):  # type: ignore[misc]
    pass


lanes_type = _Vector("Lanes")
mask_type = _Vector("LaneMask")


@register_model(_Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS if kind == lanes_type else BITS)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _Vector):
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(FLOATS(None), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Return Numba's code generator for ``emit(builder, *vectors)``. Numbers fill every lane."""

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
        lower_builtin(function, *kinds)(lowering(emit))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def llvm_function(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(FLOATS, [FLOATS] * len(values))
        function = builder.module.declare_intrinsic(f"llvm.{name}.v{LANES}f32", fnty=kind)
        return builder.call(function, values)

    return emit


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_binary(_function, getattr(ir.IRBuilder, _code), lanes_type, lanes_type)
for _name, _code in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_binary(getattr(operator, _name), _comparison(_code), lanes_type, mask_type)
for _name in ("and_", "or_"):
    _define_binary(getattr(operator, _name), getattr(ir.IRBuilder, _name), mask_type, mask_type)
for _function, _emit in ((operator.neg, ir.IRBuilder.fneg), (abs, llvm_function("fabs"))):
    type_callable(_function)(lambda context: lambda a: lanes_type if a == lanes_type else None)
    lower_builtin(_function, _Vector)(lowering(_emit))
