"""Sigmoid cross-entropy, with each class as a question of its own."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

from pentad.ipu_losses import _checks, _kernel
from pentad.ipu_losses._paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._softmax import weigh
from pentad.ipu_losses._targets import Mixed, Rows, flatten, resolve, take


def binary_cross_entropy(
    logits: Tensor,
    target: Tensor | Mixed,
    *,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    path: Path = "auto",
) -> Tensor:
    """Sigmoid cross-entropy, equal to `F.binary_cross_entropy_with_logits` wherever that is finite.

    With `t = (1 - e) * target + e / max(C, 2)` over `C` real classes, each logit loses

        -weight[c] * (pos_weight[c] * t * log sigmoid(x) + (1 - t) * log sigmoid(-x))

    Args:
        logits: `[N, C]` or `[N, C, ...]`; or `[N]`, which is one class.
        target: probabilities shaped like `logits`; or 0, 1 and `ignore_index` in that shape; or
            class indices `[N, ...]` or a `Mixed`, which stand for their dense form.
        weight: `[C]`, a factor per class.
        pos_weight: `[C]`, a factor for the positive term of each class.
        ignore_index: an integer target of this value gives no loss, gradient or count.
        label_smoothing: `e`, in [0, 1].
        class_mask: `[C]`, true for a real class. The others give no loss, gradient or count.
        reduction: `"none"` gives one loss per logit; the mean is over the logits that count.
        normalizer: replaces the mean's denominator.
        path: as in `cross_entropy`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import binary_cross_entropy
        >>> binary_cross_entropy(torch.zeros(2, 3), torch.tensor([0, 2]))
        tensor(0.6931)
    """
    _checks.floating("logits", logits)
    flat, shape = flatten("logits", _with_class_axis(logits))
    classes, dtype, fused = flat.shape[1], compute_dtype(logits), is_fused(path, logits)
    check_reduction(reduction, normalizer)
    _checks.fraction("label_smoothing", label_smoothing)
    if isinstance(pos_weight, Tensor) and pos_weight.numel() == 1:
        pos_weight = pos_weight.reshape(1).expand(classes)
    _checks.per_class("weight", weight, classes)
    _checks.per_class("pos_weight", pos_weight, classes)
    _checks.class_mask(class_mask, classes)

    if isinstance(target, Tensor) and target.shape == logits.shape:
        dense, skipped = _elementwise(target, ignore_index, fused)
        rows = Rows(flat.shape[0], dense=flatten("target", _with_class_axis(dense))[0])
        if skipped is not None:
            skipped = flatten("target", _with_class_axis(skipped))[0] != 0
    elif logits.dim() < 2:
        raise ValueError(f"target must be a tensor with the logits' shape, {tuple(logits.shape)}")
    else:
        rows = resolve(target, shape, classes, ignore_index, dtype, on_host=fused)
        skipped = None if rows.ignored is None else rows.ignored.unsqueeze(1)
    kernel = _SigmoidKernel(
        rows, classes, dtype, skipped, weight, pos_weight, label_smoothing, class_mask
    )
    losses = _kernel.run(kernel, flat, fused)

    if reduction == "none":
        losses = losses.reshape(*shape, classes)
        return losses.permute(0, len(shape), *range(1, len(shape))).reshape(logits.shape)
    if skipped is not None and skipped.shape[1] == classes:
        count: Tensor | int = (~skipped if class_mask is None else ~skipped & class_mask).sum()
    else:
        count = rows.denominator() * (classes if class_mask is None else class_mask.sum())
    return reduce(losses, reduction, count, normalizer)


def _with_class_axis(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, 1) if tensor.dim() < 2 else tensor


def _elementwise(target: Tensor, ignore_index: int, on_host: bool) -> tuple[Tensor, Tensor | None]:
    """A target with one entry per logit as floats, and as floats too, which entries are ignored."""
    if target.is_floating_point():
        return target, None
    skipped = target.long() == ignore_index
    target = target.masked_fill(skipped, 0).float()
    if on_host and bool(((target < 0) | (target > 1)).any()):
        raise ValueError(
            "target has the logits' shape and an integer dtype, so it may hold only 0, 1 and "
            f"ignore_index={ignore_index}"
        )
    return target, skipped.float()


class _SigmoidKernel(_kernel.Kernel):
    by_row = ("labels", "shares", "dense", "skipped")

    def __init__(
        self,
        rows: Rows,
        classes: int,
        dtype: torch.dtype,
        skipped: Tensor | None,
        weight: Tensor | None,
        pos_weight: Tensor | None,
        smoothing: float,
        class_mask: Tensor | None,
    ) -> None:
        self.dtype, self.skipped, self.kept = dtype, skipped, 1 - smoothing
        self.labels, self.shares, self.dense = rows.labels, rows.shares, rows.dense
        self.padding = None if class_mask is None else ~class_mask
        self.weight = None if weight is None else weight.to(dtype)
        self.pos_weight = None if pos_weight is None else pos_weight.to(dtype)
        self.floor: Tensor | float = smoothing / max(classes, 2)
        if class_mask is not None:
            self.floor = smoothing / class_mask.to(dtype).sum().clamp_min(2)

    def formula(self, logits: Tensor) -> Tensor:
        return self._blank(self._each_logit(_loss, self._blank(logits.to(self.dtype))))

    def chunk_gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        out.copy_(self._blank(self._each_logit(_slope, logits).mul_(upstream)))

    def _blank(self, tensor: Tensor) -> Tensor:
        for mask in (self.skipped, self.padding):
            tensor = tensor if mask is None else tensor.masked_fill(mask, 0)
        return tensor

    def _each_logit(
        self, function: Callable[[Tensor, Tensor, Tensor], Tensor], x: Tensor
    ) -> Tensor:
        """Applies `function` as if every target were 0, then again at the labels."""
        dense = x.new_zeros(1) if self.dense is None else self.dense.to(self.dtype)
        result = function(x, *self._weights(dense))
        if self.labels is None:
            return result
        # A class that a row names twice gets the sum of its shares, and is counted once.
        same = self.labels.unsqueeze(2) == self.labels.unsqueeze(1)
        order = torch.arange(self.labels.shape[1], device=x.device)
        repeated = (same & (order.unsqueeze(1) > order)).any(2)
        shares = same.to(self.dtype)
        if self.shares is not None:
            shares = shares * self.shares.unsqueeze(1)
        own = function(x.gather(1, self.labels), *self._weights(shares.sum(2), self.labels))
        cleared = result.scatter(1, self.labels, torch.zeros_like(own))
        return cleared.scatter_add(1, self.labels, own.masked_fill(repeated, 0))

    def _weights(self, target: Tensor, labels: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The factors of the positive and the negative term, for all classes or at `labels`."""
        positive = target * self.kept + self.floor
        negative = 1 - positive
        if self.pos_weight is not None:
            positive = positive * (
                self.pos_weight if labels is None else take(self.pos_weight, labels)
            )
        if self.weight is not None:
            weight = self.weight if labels is None else take(self.weight, labels)
            positive, negative = positive * weight, negative * weight
        return positive, negative


def _loss(x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    # PopTorch's logsigmoid is unstable, and abs() with clamp() has the wrong slope at 0.
    below = x < 0
    low, high = x.masked_fill(~below, 0), x.masked_fill(below, 0)
    tail = (low - high).exp().log1p()
    return -weigh(positive, low - tail) - weigh(negative, -high - tail)


def _slope(x: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    return x.sigmoid().mul_(negative).sub_(x.neg().sigmoid_().mul_(positive))
