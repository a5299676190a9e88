"""How value ranges flow from the arguments of a node to its result.

Products and normalisations have no rule, since any would be far too loose: calibration measures
their results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _ranges
from .._layers.value import Value
from .._ranges import Range, Rule


def _or(bound: float | None, default: float) -> float:
    return default if bound is None else bound


def _same(*_: Any) -> Rule:
    return lambda interval: interval


def _with_zero(*_: Any) -> Rule:
    return lambda interval: _ranges.hull(interval, (0.0, 0.0))


def _fixed(rule: Rule) -> Callable[[], Rule]:
    return lambda: rule


_KEEP_VALUES = """
    _unsafe_view adaptive_avg_pool2d alias amax amin clone contiguous detach dropout expand flatten
    flip gather index_select max_pool1d max_pool2d max_pool3d permute repeat reshape select slice
    squeeze transpose unflatten unsqueeze view
"""

# By operator: from its arguments after the first, the rule for the first.
UNARY: dict[str, Callable[..., Rule]] = {
    **{
        name: _fixed(getattr(_ranges, name))
        for name in ("relu", "sigmoid", "tanh", "selu", "silu", "mish", "hardswish", "hardsigmoid")
    },
    **dict.fromkeys(_KEEP_VALUES.split(), _same),
    **dict.fromkeys(("avg_pool1d", "avg_pool2d", "avg_pool3d"), _with_zero),
    "relu6": _fixed(_ranges.clip(0, 6)),
    "hardtanh": _ranges.clip,
    "clamp": lambda low, high: _ranges.clip(_or(low, -math.inf), _or(high, math.inf)),
    "leaky_relu": _ranges.leaky_relu,
    "elu": _ranges.elu,
    "softplus": _ranges.softplus,
    "gelu": lambda approximate: _ranges.gelu_tanh if approximate == "tanh" else _ranges.gelu,
    "abs": _fixed(_ranges.image(abs, 0.0)),
    "neg": _fixed(_ranges.image(lambda x: -x)),
    "softmax": lambda *_: lambda interval: (0.0, 1.0),
    "_softmax": lambda *_: lambda interval: (0.0, 1.0),
}


def _scaled(b: Range, factor: float) -> Range:
    return _ranges.multiply(b, (factor, factor))


# From the ranges of both operands and the remaining arguments.
BINARY: dict[str, Callable[..., Range]] = {
    "add": lambda a, b, alpha: _ranges.add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha: _ranges.add(a, _scaled(b, -alpha)),
    "mul": _ranges.multiply,
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
}


def range_of_result(name: str, arguments: Sequence[Any]) -> Range | None:
    """None where there is no rule, or an operand has no range."""
    if name == "cat":
        parts = [_range_of(each) for each in arguments[0]]
        known = [each for each in parts if each is not None]
        return _ranges.hull(*known) if known == parts else None
    if name in BINARY:
        a, b = _range_of(arguments[0]), _range_of(arguments[1])
        if a is None or b is None or any(isinstance(each, Value) for each in arguments[2:]):
            return None
        return BINARY[name](a, b, *arguments[2:])
    if name not in UNARY or (interval := _range_of(arguments[0])) is None:
        return None
    make = UNARY[name]
    if make is _with_zero and len(arguments) > 6 and arguments[6] is not None:
        return None  # with its own divisor, pooling is no mean
    if make is not _same and any(isinstance(each, Value) for each in arguments[1:]):
        return None
    return make(*arguments[1:])(interval)


def _range_of(operand: Any) -> Range | None:
    if not isinstance(operand, Value):
        return None if math.isnan(operand) else (float(operand), float(operand))
    if operand.constant is None:
        return operand.network.range_of(operand.trt)
    values = operand.constant.float()
    if values.numel() == 0 or values.isnan().any():
        return None
    return float(values.min()), float(values.max())
