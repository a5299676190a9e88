"""The helpers that metrics in TorchMetrics' form use: reductions of states, checks and warnings."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

__all__ = [
    "dim_zero_cat",
    "dim_zero_max",
    "dim_zero_mean",
    "dim_zero_min",
    "dim_zero_sum",
    "rank_zero_warn",
    "select_topk",
    "to_categorical",
    "to_onehot",
]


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


def to_onehot(label_tensor: Tensor, num_classes: int | None = None) -> Tensor:
    """Labels `[N, ...]` as masks `[N, C, ...]` of the same dtype."""
    masks = F.one_hot(label_tensor.long(), -1 if num_classes is None else num_classes)
    return masks.movedim(-1, 1).to(label_tensor.dtype)


def to_categorical(x: Tensor, argmax_dim: int = 1) -> Tensor:
    """The best class of each row of scores."""
    return x.argmax(argmax_dim)


def select_topk(prob_tensor: Tensor, topk: int = 1, dim: int = 1) -> Tensor:
    """A mask of the `topk` best scores along `dim`."""
    mask = torch.zeros_like(prob_tensor, dtype=torch.int32)
    return mask.scatter_(dim, prob_tensor.topk(topk, dim).indices, 1)


def rank_zero_warn(message: str, *args: Any, **kwargs: Any) -> None:
    """`warnings.warn`, on the first rank alone."""
    if not (dist.is_available() and dist.is_initialized() and dist.get_rank()):
        kwargs.setdefault("stacklevel", 2)
        warnings.warn(message, *args, **kwargs)


def _check_same_shape(preds: Tensor, target: Tensor) -> None:
    if preds.shape != target.shape:
        raise RuntimeError(
            f"preds and target must have the same shape, not {preds.shape} and {target.shape}"
        )


# TorchMetrics spreads these over three modules.
data = checks = prints = sys.modules[__name__]
sys.modules.update({f"{__name__}.{name}": data for name in ("data", "checks", "prints")})
