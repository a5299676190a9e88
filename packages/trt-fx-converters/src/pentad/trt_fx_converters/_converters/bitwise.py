"""Logical and bitwise operators. TensorRT has them only for booleans."""

from __future__ import annotations

import operator
from collections.abc import Callable

import torch

from .._layers.arithmetic import reduce, where
from .._layers.value import Operand, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_BY_BITS = "Integers are spread into their bits, which takes 32 or 64 times their memory."


def _by_bits(combine: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    width = torch.iinfo(a.dtype).bits
    places = Value(a.network, 2 ** torch.arange(width - 1, dtype=a.dtype, device="cpu"))

    def bits(x: Value) -> Value:
        return (x.unsqueeze(-1) // places % 2).eq(1)

    rest = reduce(where(combine(bits(a), bits(b)), places, 0), "SUM", [-1])
    return where(combine(a < 0, b < 0), rest + torch.iinfo(a.dtype).min, rest)


def _register(name: str, combine: Callable[[Value, Value], Value]) -> None:
    overloads = ("Tensor", "Scalar")

    @converts(
        *(f"bitwise_{name}.{each}" for each in (*overloads, "Scalar_Tensor")),
        *(f"__{name}__.{each}" for each in overloads),
        limits=_BY_BITS,
    )
    def bitwise(call: Call, a: Operand, b: Operand) -> Value:
        a, b = call.value(a), call.value(b)
        return combine(a, b) if a.dtype == torch.bool else _by_bits(combine, a, b)

    @converts(f"logical_{name}", kind=Kind.DECLARED)
    def logical(call: Call, a: Value, b: Value) -> Value:
        return combine(call.value(a), call.value(b))


_register("and", operator.and_)
_register("or", operator.or_)
_register("xor", operator.xor)


@converts("logical_not", kind=Kind.DECLARED)
def logical_not(call: Call, x: Value) -> Value:
    return ~call.value(x)


@converts("bitwise_not")
def bitwise_not(call: Call, x: Value) -> Value:
    return ~x if x.dtype == torch.bool else -1 - x
