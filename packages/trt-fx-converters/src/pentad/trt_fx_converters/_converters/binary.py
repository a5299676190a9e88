"""Arithmetic, comparison and selection between tensors."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from .._layers import arithmetic
from .._layers.arithmetic import float_fmod, is_negative, where
from .._layers.value import Operand, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .fourier import complex_product

_EXACT_QUOTIENT = "In floating point, exact for quotients up to 2**45 and operands up to 1e34."


def _scaled(call: Call, x: Operand, factor: Operand) -> Value:
    return call.value(x) if factor == 1 else call.value(x) * call.value(factor)


@converts("add.Tensor", "add.Scalar", kind=Kind.SIMPLE)
def add(call: Call, a: Operand, b: Operand, alpha: Operand) -> Value:
    return call.value(a) + _scaled(call, b, alpha)


@converts("sub.Tensor", "sub.Scalar", kind=Kind.SIMPLE)
def subtract(call: Call, a: Operand, b: Operand, alpha: Operand) -> Value:
    return call.value(a) - _scaled(call, b, alpha)


@converts("rsub.Tensor", "rsub.Scalar", kind=Kind.SIMPLE)
def subtract_from(call: Call, a: Operand, b: Operand, alpha: Operand) -> Value:
    return subtract(call, b, a, alpha)


@converts("mul.Tensor", "mul.Scalar", "prims::mul", kind=Kind.SIMPLE, takes_complex=True)
def multiply(call: Call, a: Operand, b: Operand) -> Value:
    if call.result.is_complex():
        return complex_product(call, call.value(a), call.value(b))
    return call.value(a) * call.value(b)


@converts(
    "div.Tensor",
    "div.Scalar",
    "true_divide.Tensor",
    "true_divide.Scalar",
    "prims::div",
    kind=Kind.SIMPLE,
)
def divide(call: Call, a: Operand, b: Operand) -> Value:
    return call.value(a) / call.value(b)


@converts("div.Tensor_mode", "div.Scalar_mode")
def divide_and_round(call: Call, a: Operand, b: Operand, *, rounding_mode: str | None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(call, a, b)
    quotient = divide(call, a, b)
    truncate = rounding_mode == "trunc" and quotient.dtype.is_floating_point
    return arithmetic.trunc(quotient) if truncate else quotient


@converts("floor_divide", "floor_divide.Scalar")
def floor_divide(call: Call, a: Operand, b: Operand) -> Value:
    a, b = call.value(a), call.value(b)
    if not a.dtype.is_floating_point:
        return a // b
    # 1.0 // 0.1 is 9, though 1.0 / 0.1 rounds to 10.
    rest = float_fmod(a, b)
    whole = ((a - rest) / b).unary("ROUND") - _opposed(rest, b).to(a.dtype)
    return where(b.eq(0), a / b, whole)


def _opposed(rest: Value, divisor: Value) -> Value:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


@converts("fmod.Tensor", "fmod.Scalar", limits=_EXACT_QUOTIENT)
def fmod(call: Call, a: Operand, b: Operand) -> Value:
    a, b = call.value(a), call.value(b)
    return float_fmod(a, b) if a.dtype.is_floating_point else a - a / b * b


@converts("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor", limits=_EXACT_QUOTIENT)
def remainder(call: Call, a: Operand, b: Operand) -> Value:
    a, b = call.value(a), call.value(b)
    if not a.dtype.is_floating_point:
        return a % b
    rest = float_fmod(a, b)
    return where(_opposed(rest, b), rest + b, rest)


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(call: Call, base: Operand, exponent: Operand) -> Value:
    base = call.value(base)
    if base.dtype.is_floating_point:
        return arithmetic.power(
            base, call.value(exponent) if isinstance(exponent, Value) else exponent
        )
    base = base.to(torch.int32) if base.dtype == torch.bool else base
    if not isinstance(exponent, Value):
        result = base * 0 + 1
        for bit in bin(int(exponent))[2:]:
            result = result * result * base if bit == "1" else result * result
        return result
    # TensorRT's own power is for floats. Past the 63rd, all but the powers of -1, 0 and 1 overflow.
    exponent = exponent.to(base.dtype)
    steps = arithmetic.minimum(abs(exponent), exponent % 2 + 62)
    result, square = base.scalar(1), base
    for place in range(6):
        result = result * where((steps // 2**place % 2).eq(1), square, 1)
        square = square * square
    return where((exponent < 0) & ~abs(base).eq(1), 0, result)


@converts("square")
def square(call: Call, x: Value) -> Value:
    return power(call, x, 2)


@converts("atan2", "atan2.out")
def atan2(call: Call, y: Value, x: Value) -> Value:
    y, x = call.value(y), call.value(x)
    rise, run = abs(y), abs(x)
    # 0 / 0 and inf / inf have angles too.
    slope = where(rise.eq(0), 0, where(rise.eq(run), 1, rise / run))
    angle = where(x.unary("ISNAN"), x, slope.unary("ATAN"))
    angle = where(is_negative(x), math.pi - angle, angle)
    return where(is_negative(y), -angle, angle)


@converts("maximum", "max.other", kind=Kind.SIMPLE)
def maximum(call: Call, a: Value, b: Value) -> Value:
    return arithmetic.maximum(call.value(a), call.value(b))


@converts("minimum", "min.other", kind=Kind.SIMPLE)
def minimum(call: Call, a: Value, b: Value) -> Value:
    return arithmetic.minimum(call.value(a), call.value(b))


@converts("fmax", kind=Kind.SIMPLE)
def maximum_of_numbers(call: Call, a: Value, b: Value) -> Value:
    return arithmetic.maximum(*_without_nan(call.value(a), call.value(b)))


@converts("fmin", kind=Kind.SIMPLE)
def minimum_of_numbers(call: Call, a: Value, b: Value) -> Value:
    return arithmetic.minimum(*_without_nan(call.value(a), call.value(b)))


def _without_nan(a: Value, b: Value) -> tuple[Value, Value]:
    if not a.dtype.is_floating_point:
        return a, b
    return where(a.unary("ISNAN"), b, a), where(b.unary("ISNAN"), a, b)


@converts("hypot")
def hypot(call: Call, a: Value, b: Value) -> Value:
    a, b = abs(call.value(a)), abs(call.value(b))
    long, short = where(a > b, a, b), where(a > b, b, a)
    ratio = where(long.eq(0), short, short / long)  # the squares themselves could overflow
    return where(
        a.eq(math.inf) | b.eq(math.inf), math.inf, long * (ratio * ratio + 1).unary("SQRT")
    )


@converts("where.self", "where.Scalar", "where.ScalarSelf", "where.ScalarOther", kind=Kind.SIMPLE)
def select(call: Call, condition: Value, then: Operand, otherwise: Operand) -> Value:
    return where(condition, call.value(then), call.value(otherwise))


@converts("masked_fill.Scalar", "masked_fill.Tensor", kind=Kind.SIMPLE)
def masked_fill(call: Call, x: Value, mask: Value, fill: Operand) -> Value:
    return select(call, mask, fill, x)


_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    "eq": Value.eq,
    "ne": lambda a, b: ~a.eq(b),
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
}


def _comparison(compare: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    return lambda call, a, b: compare(*call.promoted(a, b))


for _name, _compare in _COMPARISONS.items():
    converts(f"{_name}.Tensor", f"{_name}.Scalar", kind=Kind.DECLARED)(_comparison(_compare))
