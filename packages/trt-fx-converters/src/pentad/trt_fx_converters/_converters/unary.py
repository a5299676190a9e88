"""Elementwise functions of one tensor, and casts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from .._layers import arithmetic
from .._layers.arithmetic import reduce, where
from .._layers.movement import full, pad, take
from .._layers.value import Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_NATIVE = "acos acosh asin asinh atan atanh cos cosh erf exp log sin sinh sqrt tan"


def _native(operation: str) -> Callable[[Value], Value]:
    return lambda x: x.unary(operation)


_REAL_FUNCTIONS: dict[str, Callable[[Value], Value]] = {
    **{name: _native(name.upper()) for name in _NATIVE.split()},
    "reciprocal": _native("RECIP"),
    "rsqrt": lambda x: x.unary("SQRT").unary("RECIP"),
    "log2": lambda x: x.unary("LOG") * (1 / math.log(2)),
    "log10": lambda x: x.unary("LOG") * (1 / math.log(10)),
    "log1p": arithmetic.log1p,
    "expm1": arithmetic.expm1,
    "exp2": lambda x: arithmetic.power(x.scalar(2), x),
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "ceil": _native("CEIL"),
    "floor": _native("FLOOR"),
    "round": _native("ROUND"),
    "trunc": arithmetic.trunc,
}


def _real_function(function: Callable[[Value], Value]) -> Callable[[Call, Value], Value]:
    return lambda call, x: function(call.value(x))


def _rounding(function: Callable[[Value], Value]) -> Callable[[Call, Value], Value]:
    return lambda call, x: function(x) if x.dtype.is_floating_point else x


for _name, _function in _REAL_FUNCTIONS.items():
    converts(_name)(_real_function(_function))
for _name, _function in _ROUNDINGS.items():
    converts(_name, kind=Kind.SIMPLE)(_rounding(_function))


@converts("abs", "prims::abs", kind=Kind.SIMPLE, takes_complex=True)
def absolute(call: Call, x: Value) -> Value:
    if call.example(0).is_complex():
        return arithmetic.vector_norm(x, 2, [-1])
    return x if x.dtype == torch.bool else abs(x)


@converts("neg", "prims::neg", kind=Kind.SIMPLE, takes_complex=True)
def negative(call: Call, x: Value) -> Value:
    return -x


@converts("sign", "sgn", kind=Kind.SIMPLE)
def sign(call: Call, x: Value) -> Value:
    if x.dtype == torch.bool:
        return x
    return (
        where(x.unary("ISNAN"), 0, x.unary("SIGN"))
        if x.dtype.is_floating_point
        else x.unary("SIGN")
    )


@converts("round.decimals")
def round_to_decimals(call: Call, x: Value, *, decimals: int) -> Value:
    if not x.dtype.is_floating_point:
        return x
    unit = 10.0 ** abs(decimals)
    return (x * unit).unary("ROUND") / unit if decimals >= 0 else (x / unit).unary("ROUND") * unit


@converts("signbit", "prims::signbit")
def signbit(call: Call, x: Value) -> Value:
    return arithmetic.is_negative(x) if x.dtype.is_floating_point else x < x.scalar(0)


@converts("isnan", kind=Kind.DECLARED)
def isnan(call: Call, x: Value) -> Value:
    return x.unary("ISNAN") if x.dtype.is_floating_point else _never(x)


@converts("isinf", kind=Kind.DECLARED)
def isinf(call: Call, x: Value) -> Value:
    return x.unary("ISINF") if x.dtype.is_floating_point else _never(x)


def _never(x: Value) -> Value:
    return full(x.network, x.sizes(), False, torch.bool)


@converts(
    "_to_copy",
    "to.dtype",
    "to.dtype_layout",
    "to.device",
    "to.other",
    "type_as",
    "prims::convert_element_type",
    kind=Kind.DECLARED,
    limits="The device is ignored.",
    takes_complex=True,
)
def cast(call: Call, x: Value) -> Value:
    if call.result.is_complex() and not call.example(0).is_complex():
        return pad(call.value(x).unsqueeze(-1), {-1: (0, 1)})
    if call.example(0).is_complex() and not call.result.is_complex():
        x = reduce(x.to(torch.bool), "MAX", [-1]) if call.dtype == torch.bool else take(x, -1, 0)
    return call.value(x)


@converts(
    "_local_scalar_dense",
    "item",
    kind=Kind.DECLARED,
    limits="The number may be an operand or an index, but not a size. A float is a float32.",
)
def item(call: Call, x: Value) -> Any:
    wide = torch.float32 if x.dtype.is_floating_point else torch.int64
    return x.reshape([]).to(x.dtype if x.dtype == torch.bool else wide)
