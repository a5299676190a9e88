"""The formula of the sigmoid losses, and its gradient by hand."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from pentad.ipu_losses._core.chunked import ChunkedLoss
from pentad.ipu_losses._core.targets import take, weigh
from pentad.ipu_losses._sigmoid.targets import BinaryTargets

# Of the logits, the smoothed target, and the factors of the positive and the negative term.
_Term = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class SigmoidLoss(ChunkedLoss):
    """`-w a (1 - p_t)^gamma (pos_weight t log p + (1 - t) log(1 - p))`, for `p = sigmoid(x)`.

    `p_t = t p + (1 - t)(1 - p)`, and `a = alpha t + (1 - alpha)(1 - t)`, or 1 without `alpha`.
    """

    def __init__(
        self,
        targets: BinaryTargets,
        classes: int,
        dtype: torch.dtype,
        *,
        weight: Tensor | None,
        pos_weight: Tensor | None,
        smoothing: float,
        class_mask: Tensor | None,
        alpha: float | None = None,
        gamma: float = 0.0,
    ) -> None:
        self.labels, self.shares, self.dense, self.counts = targets
        self.dtype, self.kept, self.alpha, self.gamma = dtype, 1 - smoothing, alpha, gamma
        self.weight, self.pos_weight = weight, pos_weight
        weights = {"weight": weight, "pos_weight": pos_weight}
        by_logit = [name for name, each in weights.items() if each is not None and each.dim() == 2]
        self.by_row = ("labels", "shares", "dense", "counts", *by_logit)
        self.padding = None if class_mask is None else ~class_mask
        self.floor: Tensor | float = smoothing / max(classes, 2)
        if class_mask is not None:
            self.floor = smoothing / class_mask.to(dtype).sum().clamp_min(2)

    def formula(self, logits: Tensor) -> Tensor:
        return self._counted(self._each_logit(self._loss, self._blank(logits.to(self.dtype))))

    def chunk_gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        out.copy_(self._counted(self._each_logit(self._slope, logits).mul_(upstream)))

    def _blank(self, tensor: Tensor) -> Tensor:
        if self.counts is not None:
            tensor = tensor.masked_fill(self.counts == 0, 0)
        return tensor if self.padding is None else tensor.masked_fill(self.padding, 0)

    def _counted(self, tensor: Tensor) -> Tensor:
        return self._blank(tensor) if self.counts is None else self._blank(tensor) * self.counts

    def _each_logit(self, function: _Term, x: Tensor) -> Tensor:
        """Applies `function` as if every target were 0, then again at the labels."""
        dense = x.new_zeros(1) if self.dense is None else self.dense.to(self.dtype)
        result = function(x, *self._weights(dense))
        if self.labels is None or self.shares is None:
            return result
        # A class that a row names twice gets the sum of its shares, and is counted once.
        same = self.labels.unsqueeze(2) == self.labels.unsqueeze(1)
        order = torch.arange(self.labels.shape[1], device=x.device)
        repeated = (same & (order.unsqueeze(1) > order)).any(2)
        shares = (same.to(self.dtype) * self.shares.unsqueeze(1)).sum(2)
        own = function(x.gather(1, self.labels), *self._weights(shares, self.labels))
        cleared = result.scatter(1, self.labels, torch.zeros_like(own))
        return cleared.scatter_add(1, self.labels, own.masked_fill(repeated, 0))

    def _weights(
        self, target: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The smoothed target and the two terms' factors, for all classes or at `labels`."""

        def at_labels(weight: Tensor) -> Tensor:
            if labels is None:
                return weight
            return take(weight, labels) if weight.dim() == 1 else weight.gather(1, labels)

        positive = target = target * self.kept + self.floor
        negative = 1 - target
        factor = None if self.weight is None else at_labels(self.weight)
        if self.alpha is not None:
            balance = self.alpha * positive + (1 - self.alpha) * negative
            factor = balance if factor is None else factor * balance
        if self.pos_weight is not None:
            positive = positive * at_labels(self.pos_weight)
        if factor is not None:
            positive, negative = positive * factor, negative * factor
        return target, positive, negative

    def _loss(self, x: Tensor, target: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        entropy = _cross_entropy(x, positive, negative)
        if not self.gamma:
            return entropy
        return entropy * self._miss(x.sigmoid(), (-x).sigmoid(), target) ** self.gamma

    def _slope(self, x: Tensor, target: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        yes, no = x.sigmoid(), x.neg().sigmoid_()
        if not self.gamma:
            return yes.mul_(negative).sub_(no.mul_(positive))
        miss = self._miss(yes, no, target)
        focus = self.gamma * (1 - 2 * target) * yes * no / miss
        slope = yes * negative - no * positive + focus * _cross_entropy(x, positive, negative)
        return slope.mul_(miss**self.gamma)

    def _miss(self, yes: Tensor, no: Tensor, target: Tensor) -> Tensor:
        """`1 - p_t`, kept above 0, where the slope of its power would be infinite."""
        return (target * no + (1 - target) * yes).clamp_min(torch.finfo(self.dtype).tiny ** 0.5)


def log_sigmoids(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of `x` and of `-x`."""
    # PopTorch's logsigmoid is unstable, and abs() with clamp() has the wrong slope at 0.
    below = x < 0
    low, high = x.masked_fill(~below, 0), x.masked_fill(below, 0)
    tail = (low - high).exp().log1p()
    return low - tail, -high - tail


def _cross_entropy(x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    log_yes, log_no = log_sigmoids(x)
    return -weigh(positive, log_yes) - weigh(negative, log_no)
