"""The one place where losses per row become the result."""

from __future__ import annotations

from typing import Literal

from torch import Tensor

from pentad.ipu_losses._core import checks

Reduction = Literal["none", "mean", "sum"]


def check_reduction(reduction: str, normalizer: Tensor | float | None = None) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction={reduction!r} is not 'none', 'mean' or 'sum'")
    if normalizer is None:
        return
    if reduction != "mean":
        raise ValueError(
            f"normalizer replaces the denominator of reduction='mean', but reduction={reduction!r}"
        )
    if not isinstance(normalizer, Tensor):
        checks.non_negative("normalizer", normalizer)
    elif normalizer.numel() != 1:
        raise ValueError(f"normalizer must be one number, but has shape {tuple(normalizer.shape)}")


def reduce(
    losses: Tensor, reduction: str, count: Tensor | float, normalizer: Tensor | float | None = None
) -> Tensor:
    """Sums `losses`, and for a mean divides by `normalizer`, else `count`. A mean of none is 0."""
    if reduction == "none":
        return losses
    total = losses.sum()
    if reduction == "sum":
        return total
    denominator = count if normalizer is None else normalizer
    if not isinstance(denominator, Tensor):
        # An empty sum keeps the graph, and is 0 where `total * 0` would be NaN.
        return total / denominator if denominator else losses.reshape(-1)[:0].sum()
    denominator = denominator.reshape(()).to(total.dtype)
    empty = denominator == 0
    return (total / denominator.masked_fill(empty, 1)).masked_fill(empty, 0)
