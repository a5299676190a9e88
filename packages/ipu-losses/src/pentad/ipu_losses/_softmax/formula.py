"""The formula of every loss that weighs log-probabilities, in operators that PopTorch lowers."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._core.targets import Rows, drop_padding, resolve, take, weigh, zero_rows
from pentad.ipu_losses._kernels.interface import RowTargets


def weighted_targets(
    rows: Rows,
    classes: int,
    dtype: torch.dtype,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    class_mask: Tensor | None,
) -> RowTargets:
    """Checks a softmax loss's options, and joins them with the target. Labels never go dense."""
    checks.fraction("label_smoothing", smoothing)
    class_spread, padding, spread = None, None, smoothing / classes if smoothing else 0.0
    if weight is not None:
        checks.per_class("weight", weight, classes)
        weight = weight.to(dtype)
        class_spread = weight if smoothing else None
    if class_mask is not None:
        checks.class_mask(class_mask, classes)
        padding = ~class_mask
        if smoothing:
            real = class_mask.to(dtype)
            class_spread, spread = (
                (real if weight is None else real * weight) / real.sum(),
                smoothing,
            )
    return RowTargets(*rows[:3], weight, class_spread, padding, 1 - smoothing, spread, ignore_index)


def rows_of(targets: RowTargets, dtype: torch.dtype) -> Rows:
    return resolve(Rows(*targets[:3]), 0, targets.ignore_index, dtype, check=False)


def denominator(targets: RowTargets, size: int, dtype: torch.dtype) -> Tensor | int:
    return size if targets.labels is None else rows_of(targets, dtype).counts(targets.weight).sum()


def label_weights(targets: RowTargets, rows: Rows) -> Tensor:
    assert rows.labels is not None and rows.share is not None
    shares = (rows.share.unsqueeze(1) if rows.shares is None else rows.shares) * targets.kept
    return shares if targets.weight is None else shares * take(targets.weight, rows.labels)


def class_weights(targets: RowTargets, dtype: torch.dtype) -> Tensor | float | None:
    """The weights that do not come from labels, for a row that counts whole."""
    weights: Tensor | float | None = targets.spread or None
    if targets.class_spread is not None:
        weights = targets.class_spread * targets.spread
    if targets.dense is None:
        return weights
    dense = targets.dense.to(dtype)
    if targets.weight is not None or targets.kept != 1:
        dense = dense * (targets.kept if targets.weight is None else targets.weight * targets.kept)
    return dense if weights is None else dense + weights


def formula(logits: Tensor, targets: RowTargets, z_loss: float = 0.0, gamma: float = 0.0) -> Tensor:
    """`-sum_c t_c (1 - p_c)^gamma log p_c + z logsumexp(x)^2` of each row, for `p = softmax(x)`."""
    dtype = compute_dtype(logits)
    rows = rows_of(targets, dtype)
    ignored = rows.ignored
    logits = drop_padding(zero_rows(logits.to(dtype), ignored), targets.padding)
    log_probs, weights = logits.log_softmax(1), class_weights(targets, dtype)
    terms = []
    if isinstance(weights, Tensor):
        terms.append(-weigh(weights, _focus(log_probs, gamma)).sum(1))
    elif weights is not None:
        terms.append(_focus(log_probs, gamma).sum(1) * -weights)
    if z_loss:
        top = logits.detach().amax(1, keepdim=True)
        partition = (logits - top).exp().sum(1).log() + top.squeeze(1)
        terms.append(z_loss * partition * partition)
    if rows.labels is not None:
        picked = _focus(log_probs.gather(1, rows.labels), gamma)
        terms = [zero_rows(term, ignored) * rows.share for term in terms]  # type: ignore[operator]
        terms.append(-weigh(label_weights(targets, rows), picked).sum(1))
    return zero_rows(sum(terms[1:], terms[0]), ignored)


def _focus(log_probs: Tensor, gamma: float) -> Tensor:
    if not gamma:
        return log_probs
    # A class of probability 0 has the factor 1, and stays clear of the product.
    impossible = log_probs == -math.inf
    finite = log_probs.masked_fill(impossible, 0)
    focused: Tensor = miss(finite) ** gamma * finite
    return focused.masked_fill(impossible, -math.inf)


def miss(log_probs: Tensor) -> Tensor:
    """`1 - p`, kept above 0, where the slope of its power would be infinite."""
    return (-log_probs.expm1()).clamp_min(torch.finfo(log_probs.dtype).tiny ** 0.5)
