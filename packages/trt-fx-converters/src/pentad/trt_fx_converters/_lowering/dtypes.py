"""Which type each operator computes in.

Under "fp16" and "bf16", products run in that type, and simple operators follow their operands.
Everything else stays in float32, as do the network's inputs and outputs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch

from .._errors import Refusal
from .._layers.value import Value
from .registry import Kind

HALVES = {"fp16": torch.float16, "bf16": torch.bfloat16}
SUPPORTED = {
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int8,
    torch.uint8,
    torch.bool,
}


def check(dtype: torch.dtype, takes_complex: bool = False) -> None:
    if dtype not in SUPPORTED and not (takes_complex and dtype == torch.complex64):
        advice = ": use float32, or pass truncate_double=True" if dtype == torch.float64 else ""
        raise Refusal(f"TensorRT has no {dtype}{advice}")


def held_as(dtype: torch.dtype) -> torch.dtype:
    """TensorRT can do little with bytes. A complex number is a last axis of two floats."""
    if dtype in (torch.int8, torch.uint8):
        return torch.int32
    return torch.float32 if dtype == torch.complex64 else dtype


def wrap(x: Value, dtype: torch.dtype) -> Value:
    """An int32 result, overflowed as it would have in a byte."""
    if dtype == torch.uint8:
        return x % 256
    return (x + 128) % 256 - 128 if dtype == torch.int8 else x


def float_type(
    kind: Kind,
    precision: str | None,
    declared: torch.dtype,
    operands: Iterable[Any],
) -> torch.dtype | None:
    """The type that floating-point operands are cast to; None leaves each as it is declared."""
    if kind is Kind.WIDE:
        return torch.float32
    if kind is Kind.IN_PLACE:
        first: Value = next(iter(operands))
        return first.dtype
    if kind is Kind.DECLARED or not declared.is_floating_point:
        return None
    half = HALVES.get(precision or "") if declared == torch.float32 else declared
    if kind is Kind.PRODUCT:
        return half
    if half is None:
        return None
    operands = list(operands)
    values = [each for each in operands if isinstance(each, Value)]
    live = {x.dtype for x in values if x.constant is None and x.dtype.is_floating_point}
    return half if live == {half} and all(_fits(x, half) for x in operands) else torch.float32


def _fits(operand: Any, half: torch.dtype) -> bool:
    limits = torch.finfo(half)
    if isinstance(operand, Value):
        if operand.constant is None:
            return operand.dtype in (half, torch.bool) or operand.rank > 0
        magnitudes = operand.constant.float().abs()
        return not ((magnitudes > limits.max) & magnitudes.isfinite()).any()
    if not isinstance(operand, int | float) or operand == 0 or not math.isfinite(operand):
        return True
    return limits.tiny <= abs(operand) <= limits.max
