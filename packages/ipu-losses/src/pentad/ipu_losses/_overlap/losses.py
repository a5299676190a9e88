"""Dice and Tversky losses."""

from __future__ import annotations

from typing import Literal

from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.axes import warn_if_last_axis_fits
from pentad.ipu_losses._core.paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import Mixed
from pentad.ipu_losses._overlap import masks
from pentad.ipu_losses._overlap.sums import sums

Mode = Literal["binary", "multiclass", "multilabel"]


def dice_loss(
    logits: Tensor,
    target: Tensor | Mixed,
    *,
    mode: Mode | None = None,
    batch: bool = False,
    include_background: bool = True,
    smooth: float = 1e-5,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """The soft Dice loss, as MONAI defines it, from logits and with no one-hot copy of the target.

    With the probabilities `p` and the target `t` of one class, summed over an image's pixels:

        weight * (1 - (2 * sum(p * t) + smooth) / (sum(p) + sum(t) + smooth))

    Args:
        logits: `[N, C, ...]`. With `mode="binary"`, the axis of classes may be missing.
        target: class indices, `[N, ...]` or `[N, 1, ...]` in any dtype; a `Mixed`; or one value for
            each logit.
        mode: `"multiclass"` takes a softmax, and `"binary"` and `"multilabel"` a sigmoid. Left out,
            one class is binary and class indices are multiclass; any other target needs it.
        batch: whether the sums run over the whole batch, in place of each image.
        include_background: `False` leaves class 0 out of the result, if there are other classes.
        smooth: 0 or more. A class that is absent and not predicted loses 0 in any case.
        weight: `[C]`, a factor per class. It does not enter the mean's denominator.
        ignore_index: a pixel with this target is in no sum, and an image with no other pixel is not
            in the mean.
        class_mask: `[C]`, true for a real class. The others leave the softmax and the mean.
        reduction: over images and classes. `"none"` gives `[N, C]`, or with `batch`, `[C]`.
        normalizer: replaces the mean's denominator.
        dim: the axis of classes, as in `cross_entropy`.
        path: as in `cross_entropy`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import dice_loss
        >>> dice_loss(torch.zeros(1, 2, 4), torch.tensor([[0, 0, 1, 1]]))  # 1 - 2 * 1 / (2 + 2)
        tensor(0.5000)
    """
    checks.non_negative("smooth", smooth)
    return tversky_loss(
        logits,
        target,
        mode=mode,
        batch=batch,
        include_background=include_background,
        smooth=smooth / 2,
        weight=weight,
        ignore_index=ignore_index,
        class_mask=class_mask,
        reduction=reduction,
        normalizer=normalizer,
        dim=dim,
        path=path,
    )


def tversky_loss(
    logits: Tensor,
    target: Tensor | Mixed,
    *,
    alpha: float = 0.5,
    beta: float = 0.5,
    mode: Mode | None = None,
    batch: bool = False,
    include_background: bool = True,
    smooth: float = 1e-5,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """The Tversky loss, which weighs a class's false positives against its false negatives.

    With `TP = sum(p * t)`, `FP = sum(p * (1 - t))` and `FN = sum((1 - p) * t)`:

        weight * (1 - (TP + smooth) / (TP + alpha * FP + beta * FN + smooth))

    Both factors at 1 give the Jaccard (soft IoU) loss. The other arguments are those of
    `dice_loss`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import tversky_loss
        >>> tversky_loss(torch.zeros(1, 1, 2), torch.tensor([[1, 1]]), alpha=0.0, beta=1.0)
        tensor(0.5000)
    """
    for name, value in (("alpha", alpha), ("beta", beta), ("smooth", smooth)):
        checks.non_negative(name, value)
    check_reduction(reduction, normalizer)
    checks.floating("logits", logits)
    dtype, fused = compute_dtype(logits), is_fused(path, logits)
    pixels, given, softmax = masks.read(logits, target, mode, dim, ignore_index, check=fused)
    classes = pixels.shape[1]
    checks.per_class("weight", weight, classes)
    checks.class_mask(class_mask, classes)
    if given.labels is not None:
        rows = (logits.shape[0], *logits.shape[2:])
        warn_if_last_axis_fits(logits, dim, rows, weight, class_mask)

    padding = None if class_mask is None else ~class_mask
    totals = sums(pixels, given, softmax, padding, ignore_index, fused)
    both, predicted, actual, counted = (totals.sum(0) if batch else totals).unbind(-2)
    errors = (predicted * alpha).add(actual, alpha=beta).sub(both, alpha=alpha + beta)
    whole = both + errors + smooth
    losses, counted = errors / (whole if smooth else whole.masked_fill(whole == 0, 1)), counted > 0
    if weight is not None:
        losses = losses * weight.to(dtype)
    if padding is not None:
        losses, counted = losses.masked_fill(padding, 0), counted.masked_fill(padding, 0)
    if not include_background and classes > 1:
        losses, counted = losses[..., 1:], counted[..., 1:]
    return reduce(losses, reduction, counted.sum(), normalizer)
