"""Activations and softmax."""

from __future__ import annotations

import math
from typing import Any

from .. import _ranges
from .._layers.arithmetic import expm1, log1p, maximum, minimum, reduce, softmax, where
from .._layers.movement import along
from .._layers.value import Operand, Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts


@converts("relu", kind=Kind.SIMPLE)
def relu(call: Call, x: Value) -> Value:
    return x.activation("RELU") if x.dtype.is_floating_point else maximum(x, 0)


@converts("sigmoid", kind=Kind.SIMPLE)
def sigmoid(call: Call, x: Value) -> Value:
    return call.value(x).activation("SIGMOID")


@converts("tanh", kind=Kind.SIMPLE)
def tanh(call: Call, x: Value) -> Value:
    return call.value(x).activation("TANH")


@converts("leaky_relu", kind=Kind.SIMPLE)
def leaky_relu(call: Call, x: Value, slope: float) -> Value:
    return x.activation("LEAKY_RELU", fixed(slope, "the slope"))


@converts("prelu", "_prelu_kernel", kind=Kind.SIMPLE)
def prelu(call: Call, x: Value, slopes: Value) -> Value:
    if slopes.rank == 1 and x.rank > 1 and "kernel" not in str(call.node.target):
        slopes = along(slopes, 1, x.rank)
    slopes = slopes.reshape([]) if x.rank == 0 else slopes.with_rank(x.rank)
    return where(x > 0, x, x * slopes)


@converts("elu", kind=Kind.SIMPLE)
def elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale != 1:
        return where(x > 0, x, expm1(x * input_scale) * alpha) * scale
    return x.activation("ELU", alpha) if scale == 1 else x.activation("SELU", alpha, scale)


@converts("selu", kind=Kind.SIMPLE)
def selu(call: Call, x: Value) -> Value:
    return x.activation("SELU", _ranges.SELU_ALPHA, _ranges.SELU_SCALE)


@converts("celu", kind=Kind.SIMPLE)
def celu(call: Call, x: Value, alpha: float) -> Value:
    return elu(call, x, alpha, 1, 1 / alpha)


@converts("hardtanh", "clamp", "clamp.Tensor", "clip", "clip.Tensor", kind=Kind.SIMPLE)
def clamp(call: Call, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = call.value(x)
    numbers = [each for each in (low, high) if isinstance(each, int | float)]
    if len(numbers) == 2 and x.dtype.is_floating_point:
        low_end, high_end = numbers
        if -math.inf < low_end <= high_end < math.inf:
            return x.activation("CLIP", low_end, high_end)
    if low is not None:
        x = maximum(x, call.value(low))
    return x if high is None else minimum(x, call.value(high))


@converts("clamp_min", "clamp_min.Tensor", kind=Kind.SIMPLE)
def clamp_min(call: Call, x: Value, low: Operand) -> Value:
    return clamp(call, x, low, None)


@converts("clamp_max", "clamp_max.Tensor", kind=Kind.SIMPLE)
def clamp_max(call: Call, x: Value, high: Operand) -> Value:
    return clamp(call, x, None, high)


@converts("relu6", kind=Kind.SIMPLE)
def relu6(call: Call, x: Value) -> Value:
    return clamp(call, x, 0, 6)


@converts("gelu", kind=Kind.SIMPLE)
def gelu(call: Call, x: Value, *, approximate: str) -> Value:
    return x.activation("GELU_TANH" if approximate == "tanh" else "GELU_ERF")


@converts("silu", kind=Kind.SIMPLE)
def silu(call: Call, x: Value) -> Value:
    return x * x.activation("SIGMOID")


@converts("hardsigmoid", kind=Kind.SIMPLE)
def hardsigmoid(call: Call, x: Value) -> Value:
    return x.activation("HARD_SIGMOID", 1 / 6, 0.5)


@converts("hardswish", kind=Kind.SIMPLE)
def hardswish(call: Call, x: Value) -> Value:
    return x * hardsigmoid(call, x)


@converts("mish")
def mish(call: Call, x: Value) -> Value:
    # Beyond 20 the gate is 1 already, and the exponential inside would soon overflow.
    return x * minimum(x, 20.0).activation("SOFTPLUS", 1, 1).activation("TANH")


@converts("softplus")
def softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    scaled = x * beta
    return where(scaled > threshold, x, log1p(scaled.unary("EXP")) / beta)


@converts("threshold", kind=Kind.SIMPLE)
def threshold(call: Call, x: Value, limit: Operand, value: Operand) -> Value:
    return where(x <= call.value(limit), call.value(value), x)


@converts("softmax.int", "_softmax")
def softmax_(call: Call, x: Value, dim: int, _result_type: Any) -> Value:
    return softmax(call.value(x), dim)


@converts("_safe_softmax")
def safe_softmax(call: Call, x: Value, dim: int, _result_type: Any) -> Value:
    x = call.value(x)
    return where(reduce(x, "MAX", [dim], keep=True).eq(-math.inf), 0.0, softmax(x, dim))


@converts("log_softmax.int", "_log_softmax")
def log_softmax(call: Call, x: Value, dim: int, _result_type: Any) -> Value:
    # The logarithm of a softmax would be -inf wherever that underflows.
    x = call.value(x)
    shifted = x - reduce(x, "MAX", [dim], keep=True)
    return shifted - reduce(shifted.unary("EXP"), "SUM", [dim], keep=True).unary("LOG")
