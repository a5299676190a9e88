"""The quantize and dequantize nodes of PT2E graphs, and torch's fake quantization.

TensorRT's own layers take only a zero point of 0 over the whole int8 range. Other schemes are
computed with ordinary arithmetic: they give the right numbers, but no integer kernels.
"""

from __future__ import annotations

from typing import Any

import torch

from .._layers import quantization
from .._layers.arithmetic import maximum, minimum
from .._layers.movement import along
from .._layers.value import Operand, Value
from .._lowering.call import Call
from .._lowering.registry import converts

_SYMMETRIC = "Integer kernels need int8 with constant scales and a zero point of 0."


def _per_tensor(name: str) -> list[str]:
    return [f"quantized_decomposed::{name}_per_tensor{o}" for o in ("", ".tensor", ".tensor2")]


def _parameter(call: Call, number: Operand | None, axis: int | None, rank: int) -> Value:
    value = call.value(0 if number is None else number, torch.float32)
    return value.reshape([]) if axis is None else along(value, axis, rank)


def _is_native(scale: Value, zero: Value, dtype: torch.dtype) -> bool:
    if scale.constant is None or zero.constant is None or dtype != torch.int8:
        return False
    return bool(
        ((scale.constant > 0) & scale.constant.isfinite()).all() and not zero.constant.any()
    )


def _flat(scale: Value, axis: int | None) -> Value:
    return scale if axis is None else scale.reshape([-1])


def _steps(x: Value, scale: Value, zero: Value, low: Operand, high: Operand) -> Value:
    steps = (x * scale.unary("RECIP")).unary("ROUND") + zero
    return minimum(maximum(steps, x.scalar(low)), x.scalar(high))


def _quantize(
    call: Call, x: Value, scale: Any, zero: Any, axis: int | None, low: Any, high: Any, dtype: Any
) -> Value:
    scale, zero = (_parameter(call, each, axis, x.rank) for each in (scale, zero))
    if x.constant is not None and scale.constant is not None and zero.constant is not None:
        steps = (x.constant * (1 / scale.constant)).round() + zero.constant
        return call.constant(steps.clamp(low, high).to(dtype))
    if not _is_native(scale, zero, dtype):
        return _steps(x, scale, zero, low, high)
    if (low, high) != (-128, 127):
        x = minimum(maximum(x, scale * low), scale * high)
    stored = quantization.quantize(x, _flat(scale, axis), dtype, axis)
    held = stored.to(torch.int32)
    held.shared("stored", lambda: stored)  # so that a dequantize reads the layer directly
    return held


def _dequantize(call: Call, x: Value, scale: Any, zero: Any, axis: int | None, dtype: Any) -> Value:
    scale, zero = (_parameter(call, each, axis, x.rank) for each in (scale, zero))
    if not _is_native(scale, zero, dtype):
        if x.constant is not None and scale.constant is not None and zero.constant is not None:
            return call.constant((x.constant - zero.constant) * scale.constant)
        centred: Value = x.to(torch.float32) - zero
        return centred * call.value(scale, torch.float32)
    stored = x.to(dtype) if x.constant is not None else x.shared("stored", lambda: x.to(dtype))
    return quantization.dequantize(stored, _flat(scale, axis), axis)


@converts(*_per_tensor("quantize"), limits=_SYMMETRIC)
def quantize(call: Call, x: Value, scale: Any, zero: Any, low: Any, high: Any, dtype: Any) -> Value:
    return _quantize(call, x, scale, zero, None, low, high, dtype)


@converts("quantized_decomposed::quantize_per_channel", limits=_SYMMETRIC)
def quantize_channels(call: Call, x: Value, *arguments: Any) -> Value:
    return _quantize(call, x, *arguments)


@converts(*_per_tensor("dequantize"), limits=_SYMMETRIC)
def dequantize(
    call: Call, x: Value, scale: Any, zero: Any, _low: Any, _high: Any, dtype: Any
) -> Value:
    return _dequantize(call, x, scale, zero, None, dtype)


@converts("quantized_decomposed::dequantize_per_channel", limits=_SYMMETRIC)
def dequantize_channels(
    call: Call, x: Value, scale: Any, zero: Any, axis: int, *rest: Any
) -> Value:
    return _dequantize(call, x, scale, zero, axis, rest[2])


@converts("fake_quantize_per_channel_affine", limits=_SYMMETRIC)
def fake_quantize_channels(
    call: Call, x: Value, scale: Any, zero: Any, axis: int | None, low: int, high: int
) -> Value:
    dtype = torch.int8 if low >= -128 and high <= 127 else torch.int32
    return _dequantize(
        call, _quantize(call, x, scale, zero, axis, low, high, dtype), scale, zero, axis, dtype
    )


@converts(
    "fake_quantize_per_tensor_affine",
    "fake_quantize_per_tensor_affine.tensor_qparams",
    limits=_SYMMETRIC,
)
def fake_quantize(call: Call, x: Value, scale: Any, zero: Any, low: int, high: int) -> Value:
    return fake_quantize_channels(call, x, scale, zero, None, low, high)
