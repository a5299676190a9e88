"""Factories of initializers.

An initializer is any callable `f(tensor, fan_in=None, fan_out=None)` that fills `tensor`. A weight
gets the whole layer's fans, and a bias `fan_in` alone. The initializers made here draw only a
rank's own shard. Any other callable is given the whole tensor, with torch's generator seeded from
the grid.

Examples:
    >>> import pentad.parallel_layers as pl
    >>> layer = pl.Linear(2, 3, bias_initializer=pl.init.ones_())
    >>> layer.bias.tolist()
    [1.0, 1.0, 1.0]
"""

import math as _math
from functools import partial as _partial
from typing import Any as _Any

from torch.nn.init import calculate_gain as _calculate_gain

from . import _checks, _initializers

__all__ = [
    "kaiming_normal_",
    "kaiming_uniform_",
    "lecun_normal_",
    "lecun_uniform_",
    "normal_",
    "ones_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_SQRT_3 = _math.sqrt(3)
_STD_WITHIN_TWO_SIGMA = 0.87962566103423978


def zeros_() -> _initializers.Initializer:
    """Fill with 0."""
    return _make("zeros_()", _initializers.constant, 0.0)


def ones_() -> _initializers.Initializer:
    """Fill with 1."""
    return _make("ones_()", _initializers.constant, 1.0)


def uniform_(a: float = 0.0, b: float = 1.0) -> _initializers.Initializer:
    """Draw uniformly between `a` and `b`."""
    if _checks.real("a", a) > _checks.real("b", b):
        raise ValueError(f"a={a} is above b={b}; pass the lower bound first")
    shape = _initializers.symmetric
    return _make(f"uniform_({a}, {b})", _initializers.affine, shape, (b - a) / 2, (a + b) / 2)


def normal_(mean: float = 0.0, std: float = 1.0) -> _initializers.Initializer:
    """Draw from a normal distribution."""
    _checks.not_negative("std", std)
    shape, mean = _initializers.gaussian, _checks.real("mean", mean)
    return _make(f"normal_({mean}, {std})", _initializers.affine, shape, std, mean)


def trunc_normal_(
    mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> _initializers.Initializer:
    """Draw from a normal distribution, restricted to values between `a` and `b`."""
    _checks.positive("std", std)
    if _checks.real("a", a) >= _checks.real("b", b):
        raise ValueError(f"a={a} is not below b={b}; pass the lower bound first")
    shape = _partial(_initializers.truncated, (a - mean) / std, (b - mean) / std)
    text = f"trunc_normal_({mean}, {std}, {a}, {b})"
    return _make(text, _initializers.affine, shape, std, mean)


def kaiming_uniform_(
    a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> _initializers.Initializer:
    """Draw uniformly within `gain * sqrt(3 / fan)`, with torch's gain for the slope `a`."""
    scale = _SQRT_3 * _kaiming_gain(a, mode, nonlinearity)
    text = f"kaiming_uniform_({a}, {mode!r}, {nonlinearity!r})"
    return _make(text, _initializers.by_fan, _initializers.symmetric, scale, mode)


def kaiming_normal_(
    a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> _initializers.Initializer:
    """Draw normally with deviation `gain / sqrt(fan)`, with torch's gain for the slope `a`."""
    scale = _kaiming_gain(a, mode, nonlinearity)
    text = f"kaiming_normal_({a}, {mode!r}, {nonlinearity!r})"
    return _make(text, _initializers.by_fan, _initializers.gaussian, scale, mode)


def xavier_uniform_(
    a: float = _SQRT_3, scale: float = 2.0, gain: float = 1.0
) -> _initializers.Initializer:
    """Draw uniformly within `a * gain * sqrt(scale / fan)`; `fan` adds the fans that are given."""
    bound = _checks.real("a", a) * _xavier_spread(scale, gain)
    text = f"xavier_uniform_({a}, {scale}, {gain})"
    return _make(text, _initializers.by_fan, _initializers.symmetric, bound, "both")


def xavier_normal_(scale: float = 2.0, gain: float = 1.0) -> _initializers.Initializer:
    """Draw normally with deviation `gain * sqrt(scale / fan)`; `fan` adds the fans given."""
    spread, text = _xavier_spread(scale, gain), f"xavier_normal_({scale}, {gain})"
    return _make(text, _initializers.by_fan, _initializers.gaussian, spread, "both")


def lecun_uniform_() -> _initializers.Initializer:
    """Draw uniformly within `sqrt(3 / fan_in)`."""
    shape = _initializers.symmetric
    return _make("lecun_uniform_()", _initializers.by_fan, shape, _SQRT_3, "fan_in")


def lecun_normal_() -> _initializers.Initializer:
    """Draw from a normal cut off at two deviations, scaled to a variance of `1 / fan_in`."""
    shape, scale = _partial(_initializers.truncated, -2.0, 2.0), 1 / _STD_WITHIN_TWO_SIGMA
    return _make("lecun_normal_()", _initializers.by_fan, shape, scale, "fan_in")


def _make(text: str, quantile: _Any, *arguments: object) -> _initializers.Distribution:
    return _initializers.Distribution(f"init.{text}", _partial(quantile, *arguments))


def _kaiming_gain(a: float, mode: str, nonlinearity: _Any) -> float:
    _checks.one_of("mode", mode, ("fan_in", "fan_out"))
    return _calculate_gain(nonlinearity, _checks.real("a", a))


def _xavier_spread(scale: float, gain: float) -> float:
    return _checks.real("gain", gain) * _math.sqrt(_checks.not_negative("scale", scale))
