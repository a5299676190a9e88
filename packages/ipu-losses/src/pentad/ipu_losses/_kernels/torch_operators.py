"""The back end in torch's operators, for float64 and wherever neither other is to be had."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from pentad.ipu_losses._core.chunked import chunks
from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._core.targets import check_labels, drop_padding, skip_ignored, take, weigh
from pentad.ipu_losses._kernels.interface import LOG_SUM, MASS, SHARE, TOP, Backward, RowTargets


class TorchBackend:
    name = "torch"

    def sums(self, logits: Tensor, targets: RowTargets) -> Tensor:
        if targets.labels is not None and logits.device.type == "cpu":
            check_labels("target", targets.labels, logits.shape[1], targets.ignore_index)
        return torch.cat([_sums(logits[rows], targets.of_rows(rows)) for rows in chunks(logits)])

    def gradient(self, logits: Tensor, targets: RowTargets, given: Backward) -> None:
        upstream = (given.upstream * given.factor).expand(len(logits))
        for rows in chunks(logits):
            of_rows = targets.of_rows(rows), given.statistics[rows, None], upstream[rows, None]
            given.out[rows] = _gradient(logits[rows], *of_rows, given.first_class)


def _class_weights(targets: RowTargets, share: Tensor) -> Tensor | None:
    """The weights that do not come from labels, `[N, C]` or `[N, 1]`."""
    weights = share * targets.spread if targets.spread else None
    if weights is not None and targets.class_spread is not None:
        weights = weights * targets.class_spread
    if targets.dense is None:
        return weights
    scale = targets.kept if targets.weight is None else targets.kept * targets.weight
    dense = targets.dense.to(share.dtype) * scale
    return dense if weights is None else dense + weights


def _label_weights(targets: RowTargets, labels: Tensor, shares: Tensor) -> Tensor:
    return shares * targets.kept * (1 if targets.weight is None else take(targets.weight, labels))


def _sums(logits: Tensor, targets: RowTargets) -> Tensor:
    logits = drop_padding(logits.to(compute_dtype(logits)), targets.padding)
    log_probs = logits.log_softmax(1)
    top, log_sum = logits.amax(1), -log_probs.amax(1)
    losses, mass, share = torch.zeros_like(top), torch.zeros_like(top), torch.ones_like(top)
    count = share
    if targets.labels is not None:
        rows = skip_ignored(targets.labels, targets.shares, targets.ignore_index, logits.dtype)
        assert rows.labels is not None and rows.share is not None
        share, count = rows.share, rows.counts(targets.weight)
        shares = share[:, None] if rows.shares is None else rows.shares
        own = _label_weights(targets, rows.labels, shares)
        losses, mass = -weigh(own, log_probs.gather(1, rows.labels)).sum(1), own.sum(1)
    weights = _class_weights(targets, share[:, None])
    if weights is not None and weights.shape[1] == 1:
        losses = losses - (weights * log_probs.sum(1, keepdim=True))[:, 0]
        mass = mass + weights[:, 0] * logits.shape[1]
    elif weights is not None:
        losses, mass = losses - weigh(weights, log_probs).sum(1), mass + weights.sum(1)
    statistics = torch.stack([losses, count, share, mass, top, log_sum], 1)
    return statistics.masked_fill(share[:, None] == 0, 0)


def _gradient(
    logits: Tensor, targets: RowTargets, statistics: Tensor, upstream: Tensor, first_class: int
) -> Tensor:
    share = statistics[..., SHARE]
    result = logits - statistics[..., TOP]
    if targets.padding is not None:
        result.masked_fill_(targets.padding, -math.inf)
    result.exp_().mul_(upstream * statistics[..., MASS] * (-statistics[..., LOG_SUM]).exp())
    weights = _class_weights(targets, share)
    if weights is not None:
        result.sub_(weights * upstream)
    if targets.labels is not None:
        labels = targets.labels - first_class
        absent = (
            (labels < 0) | (labels >= logits.shape[1]) | (targets.labels == targets.ignore_index)
        )
        labels = labels.masked_fill(absent, 0)
        own = _label_weights(targets, labels, share if targets.shares is None else targets.shares)
        result.scatter_add_(1, labels, (own * -upstream).masked_fill(absent, 0))
    if targets.padding is not None:
        result.masked_fill_(targets.padding, 0)
    return result.masked_fill_(share == 0, 0)
