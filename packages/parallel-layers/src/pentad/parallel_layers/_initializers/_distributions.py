"""The quantile functions behind `init`. They live at module level so that layers can be pickled."""

import math
from collections.abc import Callable

import torch

Shape = Callable[[torch.Tensor], torch.Tensor]


def constant(value: float, u: torch.Tensor, *_fans: int | None) -> torch.Tensor:
    """The same value everywhere."""
    return u.fill_(value)


def affine(
    shape: Shape, scale: float, shift: float, u: torch.Tensor, *_fans: int | None
) -> torch.Tensor:
    """`shape(u) * scale + shift`."""
    return shape(u).mul_(scale).add_(shift)


def by_fan(
    shape: Shape, scale: float, mode: str, u: torch.Tensor, fan_in: int | None, fan_out: int | None
) -> torch.Tensor:
    """`shape(u) * scale / sqrt(fan)`, where `mode` is "fan_in", "fan_out" or "both"."""
    fan = fan_out if mode == "fan_out" else fan_in
    if fan is None:
        name = "fan_out" if mode == "fan_out" else "fan_in"
        raise ValueError(
            f"this initializer needs {name}, but got None; pass {name}, and note that a bias is "
            "given fan_in alone"
        )
    if mode == "both":
        fan += fan_out or 0
    return shape(u).mul_(scale / math.sqrt(fan))


def symmetric(u: torch.Tensor) -> torch.Tensor:
    """Uniform on (-1, 1)."""
    return u.mul_(2).sub_(1)


def gaussian(u: torch.Tensor) -> torch.Tensor:
    """Standard normal."""
    values: torch.Tensor = torch.special.ndtri(u)
    return values


def truncated(low: float, high: float, u: torch.Tensor) -> torch.Tensor:
    """Standard normal, restricted to [low, high]."""
    if low > 0:  # the distribution function keeps its precision only in the lower tail
        return truncated(-high, -low, u).neg_()
    start, stop = (math.erfc(-end / math.sqrt(2)) / 2 for end in (low, high))
    return gaussian(u.mul_(stop - start).add_(start)).clamp_(low, high)
