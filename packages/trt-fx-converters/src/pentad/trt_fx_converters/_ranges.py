"""Interval rules: given a range that holds an activation's input, one that holds its output.

Each is sound for any parameters and for infinite ends, and tight: it is the least and greatest of
the function at the ends of the interval and at its turning points inside.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

Range: TypeAlias = tuple[float, float]
Rule: TypeAlias = Callable[[Range], Range]

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def image(function: Callable[[float], float], *turning_points: float) -> Rule:
    """The rule of a function that is monotonic between its turning points."""

    def rule(interval: Range) -> Range:
        low, high = interval
        points = [low, high, *(point for point in turning_points if low < point < high)]
        values = [function(point) + 0.0 for point in points]  # adding 0.0 turns -0.0 into 0.0
        return min(values), max(values)

    return rule


def times(a: float, b: float) -> float:
    """A product in which zero beats infinity, as it does in the limit of every rule here."""
    return 0.0 if a == 0 or b == 0 else a * b


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x >= 0 else math.exp(x) / (1 + math.exp(x))


def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


def _hard_sigmoid(x: float) -> float:
    return min(max(x / 6 + 0.5, 0.0), 1.0)


def _gelu_tanh_gate(x: float) -> float:
    return _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _gated(gate: Callable[[float], float], lowest_at: float) -> Rule:
    return image(lambda x: times(x, gate(x)), lowest_at)


relu = image(lambda x: max(x, 0.0))
sigmoid = image(_sigmoid)
tanh = image(math.tanh)
hardsigmoid = image(_hard_sigmoid)
hardswish = _gated(_hard_sigmoid, -1.5)
silu = _gated(_sigmoid, -1.2784645427610738)
mish = _gated(lambda x: math.tanh(_softplus(x)), -1.1924312145154952)
gelu = _gated(lambda x: math.erfc(-x / math.sqrt(2)) / 2, -0.7517915246935645)
gelu_tanh = _gated(_gelu_tanh_gate, -0.7524614220710163)


def leaky_relu(slope: float) -> Rule:
    return image(lambda x: x if x > 0 else times(slope, x), 0.0)


def elu(alpha: float, scale: float = 1.0, input_scale: float = 1.0) -> Rule:
    def function(x: float) -> float:
        if x > 0:
            return times(scale, x)
        exponent = times(x, input_scale)
        return times(scale * alpha, math.expm1(exponent) if exponent < 709 else math.inf)

    return image(function, 0.0)


selu = elu(SELU_ALPHA, SELU_SCALE)


def clip(low: float, high: float) -> Rule:
    return image(lambda x: min(max(x, low), high))


def softplus(beta: float, threshold: float) -> Rule:
    """The function jumps where `x * beta` passes the threshold, so each side counts alone."""

    def rule(interval: Range) -> Range:
        if beta == 0:
            return -math.inf, math.inf
        low, high = sorted(end * beta for end in interval)
        values = []
        if low <= threshold:
            values += [_softplus(low) / beta, _softplus(min(high, threshold)) / beta]
        if high > threshold:
            values += [max(low, threshold) / beta, high / beta]
        return min(values), max(values)

    return rule


def hull(*intervals: Range) -> Range:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def add(a: Range, b: Range) -> Range:
    low, high = a[0] + b[0], a[1] + b[1]
    return -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high


def multiply(a: Range, b: Range) -> Range:
    corners = [times(x, y) for x in a for y in b]
    return min(corners), max(corners)


def magnitude(interval: Range) -> float:
    return max(abs(interval[0]), abs(interval[1]))
