"""The softmax focal loss."""

from __future__ import annotations

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks, chunked
from pentad.ipu_losses._core.axes import class_axis, to_rows, warn_if_last_axis_fits
from pentad.ipu_losses._core.paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import Mixed, drop_padding, read_target, resolve
from pentad.ipu_losses._kernels import backends
from pentad.ipu_losses._kernels.interface import LOG_SUM, MASS, SHARE, TOP, Backward, RowTargets
from pentad.ipu_losses._softmax.formula import (
    class_weights,
    formula,
    label_weights,
    miss,
    rows_of,
    weighted_targets,
)

# exp() of this is 0 in every dtype. Clamping to it keeps 0 * inf out of the focal factor.
_LOG_ZERO = -1e4


def focal_loss(
    logits: Tensor,
    target: Tensor | Mixed,
    *,
    gamma: float = 2.0,
    alpha: Tensor | float | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """The softmax focal loss: cross-entropy in which likely classes count less.

    With `p = softmax(x)`, and `t` the weighted and smoothed target of `cross_entropy`, a row loses

        -sum_c alpha[c] * t[c] * (1 - p[c])^gamma * log p[c]

    Shapes and the other arguments are those of `cross_entropy`, which this equals at `gamma=0`.
    For one logit a class, as in detection, see `sigmoid_focal_loss`.

    Args:
        gamma: the focusing power, 0 or more.
        alpha: a number or `[C]`. Unlike `weight`, it never enters the mean's denominator.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import focal_loss
        >>> focal_loss(torch.zeros(1, 2), torch.tensor([0]))  # (1 - 1/2)^2 * ln 2
        tensor(0.1733)
    """
    axis = class_axis("logits", logits, dim)
    flat, shape = to_rows(logits, axis)
    classes, dtype, fused = flat.shape[1], compute_dtype(logits), is_fused(path, logits)
    if classes == 1 or (logits.dim() == 1 and dim is None and _is_binary(target, logits)):
        raise ValueError(
            f"logits has shape {tuple(logits.shape)}, which is one logit a sample, and a softmax "
            "needs two or more: use sigmoid_focal_loss"
        )
    check_reduction(reduction, normalizer)
    checks.non_negative("gamma", gamma)
    checks.per_class("weight", weight, classes)
    factors = weight = None if weight is None else weight.to(dtype)
    per_class = None
    if isinstance(alpha, Tensor) and alpha.dim():
        checks.per_class("alpha", per_class := alpha, classes)
    elif alpha is not None and not isinstance(alpha, Tensor):
        checks.non_negative("alpha", alpha)
    if alpha is not None:
        factors = (flat.new_ones(classes, dtype=dtype) if weight is None else weight) * alpha
    given = read_target(target, shape, classes, axis, dtype)
    targets = weighted_targets(
        given, classes, dtype, factors, ignore_index, label_smoothing, class_mask
    )
    indexed = shape if given.dense is None else None
    warn_if_last_axis_fits(logits, dim, indexed, weight, class_mask, per_class)

    rows = resolve(given, classes, ignore_index, dtype, check=fused)
    losses = chunked.run(_Focal(targets, gamma, dtype), flat, fused).reshape(shape)
    count = flat.shape[0] if rows.labels is None else rows.counts(weight).sum()
    return reduce(losses, reduction, count, normalizer)


def _is_binary(target: Tensor | Mixed, logits: Tensor) -> bool:
    return (
        isinstance(target, Tensor)
        and target.shape == logits.shape
        and not target.is_floating_point()
    )


class _Focal(chunked.ChunkedLoss):
    def __init__(self, targets: RowTargets, gamma: float, dtype: torch.dtype) -> None:
        self.targets, self.gamma, self.dtype = targets, gamma, dtype

    def select(self, rows: slice | Tensor) -> _Focal:
        return _Focal(self.targets.of_rows(rows), self.gamma, self.dtype)

    def tensors(self) -> list[Tensor]:
        return [each for each in self.targets.tensors if each is not None]

    def formula(self, logits: Tensor) -> Tensor:
        return formula(logits, self.targets, gamma=self.gamma)

    def chunk_gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        """That of cross-entropy, with each weight scaled by the slope of its focal term."""
        padding, rows = self.targets.padding, rows_of(self.targets, self.dtype)
        statistics = backends.sums(logits, RowTargets(padding=padding))
        padded = drop_padding(logits, padding)

        def slope(values: Tensor) -> Tensor:
            log_probs = values - statistics[:, TOP, None] - statistics[:, LOG_SUM, None]
            rest = miss(log_probs.clamp_min_(_LOG_ZERO))
            result: Tensor = rest**self.gamma * (
                1 - self.gamma * log_probs.exp() * log_probs / rest
            )
            return result

        shares, dense, weights = None, None, class_weights(self.targets, self.dtype)
        if weights is not None:
            dense = slope(padded) * weights
        if rows.labels is not None and rows.share is not None:
            shares = label_weights(self.targets, rows) * slope(padded.gather(1, rows.labels))
            dense = None if dense is None else dense.mul_(rows.share[:, None])
            statistics[:, SHARE] = rows.share
        statistics[:, MASS] = sum(each.sum(1) for each in (shares, dense) if each is not None)
        sloped = RowTargets(rows.labels, shares, dense, padding=padding)
        backends.gradient(logits, sloped, Backward(out, statistics, upstream))
