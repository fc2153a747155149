"""Functions of lanes."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuseg.backend.jit import inline
from gpuseg.backend.kernel import LANES
from gpuseg.backend.simd.vector import (
    FLOATS,
    INTEGERS,
    LaneMask,
    Lanes,
    lanes_type,
    llvm_function,
    lowering,
    mask_type,
)

LOG2_E = 1.442695  # exp(x) = exp2(x * this), in float32.
_LN2 = 0.6931471805599453
_SQRT2 = 1.4142135
# The layout of a float32.
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def _splat(context: Any, value: Any) -> Any:
    """Return `value` in every lane."""
    return lanes_type(value), lowering(lambda builder, vector: vector)


def _lane_numbers(context: Any) -> Any:
    """Return 0, 1, 2 and so on."""
    return lanes_type(), lowering(lambda builder: FLOATS([float(i) for i in range(LANES)]))


def _where(context: Any, mask: Any, a: Any, b: Any) -> Any:
    return lanes_type(mask_type, a, b), lowering(ir.IRBuilder.select)


def _sqrt(context: Any, values: Any) -> Any:
    return lanes_type(lanes_type), lowering(llvm_function("sqrt"))


def _fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, rounded once, as CUDA's ``fmaf`` does."""
    return lanes_type(a, b, c), lowering(llvm_function("fma"))


def _any_lane(context: Any, mask: Any) -> Any:
    def emit(builder: Any, bits: Any) -> Any:
        word = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(bits, word), word(0))

    return types.boolean(mask_type), lowering(emit)


def _total(context: Any, values: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""

    def emit(builder: Any, vector: Any) -> Any:
        for step in (8, 4, 2, 1):  # A butterfly over the 16 lanes.
            partners = INTEGERS([lane ^ step for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(lanes_type), lowering(emit)


def _floor(context: Any, values: Any) -> Any:
    return lanes_type(lanes_type), lowering(llvm_function("floor"))


def _bits_of(context: Any, values: Any) -> Any:
    """Return each lane's exponent field, and its mantissa as a number from 1 to 2."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], INTEGERS)
        exponent = builder.sitofp(builder.lshr(bits, INTEGERS(_MANTISSA_BITS)), FLOATS)
        fraction = builder.and_(bits, INTEGERS((1 << _MANTISSA_BITS) - 1))
        mantissa = builder.or_(fraction, INTEGERS(_EXPONENT_BIAS << _MANTISSA_BITS))
        parts = exponent, builder.bitcast(mantissa, FLOATS)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(lanes_type, 2)(lanes_type), generate


def _with_exponent(context: Any, field: Any) -> Any:
    """Return the power of two that has this exponent field."""

    def emit(builder: Any, values: Any) -> Any:
        bits = builder.shl(builder.fptosi(values, INTEGERS), INTEGERS(_MANTISSA_BITS))
        return builder.bitcast(bits, FLOATS)

    return lanes_type(lanes_type), lowering(emit)


splat: Callable[[Lanes | float], Lanes] = intrinsic(_splat)
lane_numbers: Callable[[], Lanes] = intrinsic(_lane_numbers)
where: Callable[[LaneMask, Lanes | float, Lanes | float], Lanes] = intrinsic(_where)
sqrt: Callable[[Lanes], Lanes] = intrinsic(_sqrt)
fma: Callable[[Lanes | float, Lanes, Lanes], Lanes] = intrinsic(_fma)
any_lane: Callable[[LaneMask], bool] = intrinsic(_any_lane)
total: Callable[[Lanes], float] = intrinsic(_total)
_round_down: Callable[[Lanes], Lanes] = intrinsic(_floor)
_exponent_and_mantissa: Callable[[Lanes], tuple[Lanes, Lanes]] = intrinsic(_bits_of)
_power_of_two: Callable[[Lanes], Lanes] = intrinsic(_with_exponent)


@inline
def minimum(a: Lanes, b: Lanes | float) -> Lanes:
    return where(a < b, a, b)


@inline
def maximum(a: Lanes, b: Lanes | float) -> Lanes:
    return where(a > b, a, b)


@inline
def clamp(values: Lanes) -> Lanes:
    """Limit to 0..1. NaN becomes 0."""
    return minimum(maximum(values, 0.0), 1.0)


@inline
def exp2(values: Lanes) -> Lanes:
    """Return 2 to each power, to 2e-7. Powers are cut at 100, and give zero below -100."""
    bounded = minimum(maximum(values, -100.0), 100.0)
    whole = _round_down(bounded + 0.5)
    x = (bounded - whole) * _LN2
    # Taylor's series of exp(x).
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return where(values < -100.0, 0.0, series * _power_of_two(whole + _EXPONENT_BIAS))


@inline
def log2(values: Lanes) -> Lanes:
    """Return the logarithms of positive values."""
    field, mantissa = _exponent_and_mantissa(values)
    is_high = mantissa > _SQRT2
    field = where(is_high, field + 1, field)
    mantissa = where(is_high, mantissa / 2, mantissa)
    # ln(m) = 2 atanh((m - 1) / (m + 1)), whose series is short for m near 1.
    x = (mantissa - 1) / (mantissa + 1)
    square = x * x
    series = x * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7 + square * (1 / 9)))))
    return field - _EXPONENT_BIAS + series * (2 / _LN2)


@inline
def power(bases: Lanes, exponent: float) -> Lanes:
    """Raise bases from 0 up to a positive exponent. 1 and 2 are exact and quick."""
    if exponent == 1:
        return bases
    if exponent == 2:
        return bases * bases
    return where(bases > 0, exp2(log2(bases) * exponent), 0.0)
