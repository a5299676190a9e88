"""The reductions that metrics in TorchMetrics' form use on their states."""

from __future__ import annotations

import sys

import torch
from torch import Tensor

__all__ = ["dim_zero_cat", "dim_zero_max", "dim_zero_mean", "dim_zero_min", "dim_zero_sum"]


def dim_zero_cat(x: Tensor | list[Tensor]) -> Tensor:
    """A list state as one tensor. After a sync, it is one already."""
    if isinstance(x, Tensor):
        return x
    if not x:
        raise ValueError("there are no samples to concatenate")
    return torch.cat(torch.atleast_1d(x))


def dim_zero_sum(x: Tensor) -> Tensor:
    """The sum over the ranks."""
    return x.sum(0)


def dim_zero_mean(x: Tensor) -> Tensor:
    """The mean over the ranks."""
    return x.mean(0)


def dim_zero_max(x: Tensor) -> Tensor:
    """The maximum over the ranks."""
    return x.amax(0)


def dim_zero_min(x: Tensor) -> Tensor:
    """The minimum over the ranks."""
    return x.amin(0)


data = sys.modules[f"{__name__}.data"] = sys.modules[__name__]
