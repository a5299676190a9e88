"""Selection, reduction and products, and the functions that TensorRT has no exact layer for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import overload

import torch

from .._trt import trt
from .value import Operand, Size, Value, aligned, elementwise


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    if not isinstance(then, Value) and not isinstance(otherwise, Value):
        then = condition.scalar(then, torch.float32 if isinstance(then, float) else torch.int64)
    a, b = aligned(then, otherwise)
    rank = max(a.rank, condition.rank)
    tensors = [each.with_rank(rank).trt for each in (condition.to(torch.bool), a, b)]
    return a.result(a.network.trt.add_select(*tensors))


@overload
def maximum(a: Value, b: Operand) -> Value: ...
@overload
def maximum(a: Size, b: Size) -> Size: ...
def maximum(a: Operand, b: Operand) -> Operand:
    if isinstance(a, Value) or isinstance(b, Value):
        return elementwise("MAX", a, b)
    return max(a, b)


@overload
def minimum(a: Value, b: Operand) -> Value: ...
@overload
def minimum(a: Size, b: Size) -> Size: ...
def minimum(a: Operand, b: Operand) -> Operand:
    if isinstance(a, Value) or isinstance(b, Value):
        return elementwise("MIN", a, b)
    return min(a, b)


def axes_mask(axes: Iterable[int], rank: int) -> int:
    return sum({1 << (axis % rank) for axis in axes})


def reduce(x: Value, operation: str, axes: Iterable[int], keep: bool = False) -> Value:
    """`operation` is SUM, PROD, MAX, MIN or AVG. On booleans MAX is any, and MIN is all."""
    mask = axes_mask(axes, x.rank) if x.rank else 0
    if not mask:
        return x
    kind = getattr(trt.ReduceOperation, operation)
    if x.dtype == torch.bool:
        counts = x.network.trt.add_reduce(x.to(torch.int32).trt, kind, mask, keep)
        return x.result(counts) > 0
    return x.result(x.network.trt.add_reduce(x.trt, kind, mask, keep))


def cumulative_sum(x: Value, axis: int) -> Value:
    where_to = x.scalar(axis % x.rank, torch.int32).trt
    total = trt.CumulativeOperation.SUM
    return x.result(x.network.trt.add_cumulative(x.trt, where_to, total, False, False))


def softmax(x: Value, axis: int) -> Value:
    if x.rank < 2:
        return softmax(x.with_rank(2), 1).squeeze(*range(2 - x.rank))
    layer = x.network.trt.add_softmax(x.trt)
    layer.axes = axes_mask([axis], x.rank)
    return x.result(layer)


def matrix_product(a: Value, b: Value, transpose_b: bool = False) -> Value:
    """`a @ b` for floating-point operands of rank 2 or more."""
    rank = max(a.rank, b.rank)
    plain = trt.MatrixOperation.NONE
    second = trt.MatrixOperation.TRANSPOSE if transpose_b else plain
    add = a.network.trt.add_matrix_multiply
    return a.result(add(a.with_rank(rank).trt, plain, b.with_rank(rank).trt, second))


def trunc(x: Value) -> Value:
    return where(x < 0, x.unary("CEIL"), x.unary("FLOOR"))


def is_negative(x: Value) -> Value:
    """The sign bit, which -0.0 has too."""
    return (x < 0) | (1 / x < 0)


def log1p(x: Value) -> Value:
    # Near zero, 1 + x would round away the digits of x.
    return where(abs(x) < 0.5, (x / (x + 2)).unary("ATANH") * 2, (x + 1).unary("LOG"))


def expm1(x: Value) -> Value:
    half = x * 0.5
    return where(abs(x) < 1, half.unary("SINH") * half.unary("EXP") * 2, x.unary("EXP") - 1)


def power(base: Value, exponent: Operand) -> Value:
    """`base ** exponent` for floating-point numbers."""
    if not isinstance(exponent, Value):
        if exponent == 1:
            return base
        if exponent == 2:
            return base * base
        if exponent == -1:
            return base.unary("RECIP")
        if abs(exponent) == 0.5:
            root = base.unary("SQRT")
            return root if exponent > 0 else root.unary("RECIP")
    return elementwise("POW", base, exponent)


def vector_norm(x: Value, order: float, axes: Iterable[int], keep: bool = False) -> Value:
    if order == 0:
        return reduce((~x.eq(0)).to(x.dtype), "SUM", axes, keep)
    if math.isinf(order):
        return reduce(abs(x), "MAX" if order > 0 else "MIN", axes, keep)
    total = reduce(power(x if order == 2 else abs(x), order), "SUM", axes, keep)
    return power(total, 1 / order)


def float_fmod(a: Value, b: Value) -> Value:
    """C's `fmod` in float32, exact for quotients up to about 2**45.

    `a - trunc(a / b) * b` alone is wrong by a whole `b` when the quotient rounds up to an integer,
    as in `fmod(1.0, 0.1)`. So the product is taken exactly, in halves of twelve bits.
    """
    rest, divisor = abs(a), abs(b)
    if b.constant is not None and bool((torch.frexp(b.constant)[0].abs() == 0.5).all()):
        return a - trunc(a / b) * b
    divisor_high, divisor_low = _halves(divisor)
    for _ in range(2):
        quotient = (rest / divisor).unary("ROUND")
        high, low = _halves(quotient)
        rounded = quotient * divisor
        lost = high * divisor_high - rounded + high * divisor_low + low * divisor_high
        rest = rest - rounded - (lost + low * divisor_low)
    rest = where(rest < 0, rest + divisor, rest)
    return where(abs(a) < divisor, a, where(a < 0, -rest, rest))


def _halves(x: Value) -> tuple[Value, Value]:
    # Scaling by a power of two is exact, so a fused multiply-add gives the same split.
    spread = x * 4096 + x
    high = spread - (spread - x)
    return high, x - high
