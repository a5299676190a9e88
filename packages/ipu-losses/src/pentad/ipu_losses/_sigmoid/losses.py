"""Sigmoid cross-entropy, RetinaNet's focal loss and the asymmetric loss."""

from __future__ import annotations

import functools
import math
from typing import Any, Callable, Literal

from torch import Tensor

from pentad.ipu_losses._core import checks, chunked
from pentad.ipu_losses._core.axes import warn_if_last_axis_fits
from pentad.ipu_losses._core.paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import Mixed
from pentad.ipu_losses._sigmoid.asymmetric import AsymmetricLoss, Asymmetry
from pentad.ipu_losses._sigmoid.formula import SigmoidLoss
from pentad.ipu_losses._sigmoid.targets import Layout, read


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
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """Sigmoid cross-entropy, equal to `F.binary_cross_entropy_with_logits` wherever that is finite.

    With `t = (1 - e) * target + e / max(C, 2)` over `C` real classes, each logit loses

        -weight * (pos_weight * t * log sigmoid(x) + (1 - t) * log sigmoid(-x))

    Args:
        logits: `[N, C]` or `[N, C, ...]`; or `[N]`, which is one class.
        target: one value a logit, as probabilities, or 0 and 1, or a `Mixed` of those. With two or
            more classes, also class indices `[N, ...]` or their `Mixed`.
        weight: a factor per class, `[C]`; or any other shape that broadcasts to the logits'.
        pos_weight: a factor for the positive term, shaped likewise.
        ignore_index: a target of this value gives no loss, gradient or count. In a floating-point
            target, 0 and 1 are always probabilities.
        label_smoothing: `e`, in [0, 1].
        class_mask: `[C]`, true for a real class. The others give no loss, gradient or count.
        reduction: `"none"` gives one loss per logit; the mean is over the logits that count.
        normalizer: replaces the mean's denominator.
        dim: the axis of classes. Left out it is 1, with a warning if the last axis fits too and
            would give another loss.
        path: as in `cross_entropy`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import binary_cross_entropy
        >>> binary_cross_entropy(torch.zeros(2, 3), torch.tensor([0, 2]))
        tensor(0.6931)
    """
    weights = weight, pos_weight, ignore_index, label_smoothing, class_mask
    return _loss(SigmoidLoss, logits, target, *weights, reduction, normalizer, dim, path)


def sigmoid_focal_loss(
    logits: Tensor | None = None,
    target: Tensor | Mixed | None = None,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
    reduction: Reduction = "none",
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    class_mask: Tensor | None = None,
    normalizer: Tensor | float | None = None,
    dim: int | None = None,
    path: Path = "auto",
    inputs: Tensor | None = None,
    targets: Tensor | Mixed | None = None,
) -> Tensor:
    """RetinaNet's focal loss, with torchvision's arguments and defaults.

    With `p = sigmoid(x)`, and `p_t = t * p + (1 - t) * (1 - p)`, each logit loses

        (alpha * t + (1 - alpha) * (1 - t)) * (1 - p_t)^gamma * binary_cross_entropy(x, t)

    Shapes and the other arguments are those of `binary_cross_entropy`.

    Args:
        alpha: the positives' share of the weight, up to 1. None or a negative number leaves it out.
        gamma: the focusing power, 0 or more.
        reduction: by default `"none"`, as in torchvision.
        inputs: torchvision's name for `logits`.
        targets: torchvision's name for `target`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import sigmoid_focal_loss
        >>> sigmoid_focal_loss(torch.zeros(2), torch.tensor([1, 0]))  # (1/4, 3/4) * ln 2 / 4
        tensor([0.0433, 0.1300])
    """
    if (logits is None) == (inputs is None) or (target is None) == (targets is None):
        raise TypeError("sigmoid_focal_loss takes the logits and the target, once each")
    given: Any = inputs if logits is None else logits, targets if target is None else target
    checks.non_negative("gamma", gamma)
    alpha = None if alpha is None or alpha < 0 else alpha
    checks.fraction("alpha", alpha or 0)
    weights = weight, None, ignore_index, label_smoothing, class_mask
    kind = functools.partial(SigmoidLoss, alpha=alpha, gamma=gamma)
    return _loss(kind, given[0], given[1], *weights, reduction, normalizer, dim, path)


def asymmetric_loss(
    logits: Tensor,
    target: Tensor | Mixed,
    gamma_neg: float = 4.0,
    gamma_pos: float = 1.0,
    clip: float | None = 0.05,
    eps: float = 0.0,
    disable_torch_grad_focal_loss: bool = False,
    *,
    smoothing: float = 0.0,
    reduction: Reduction | Literal["batchmean"] = "batchmean",
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    ignore_index: int = -100,
    class_mask: Tensor | None = None,
    normalizer: Tensor | float | None = None,
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """The asymmetric loss (ASL) for multilabel classification, with timm's arguments.

    With `p = sigmoid(x)` and `m = max(p - clip, 0)`, a positive and a negative lose

        -(1 - p)^gamma_pos * log(p)        -m^gamma_neg * log(1 - m)

    A soft target `t` blends the logarithms, the bases and the powers, each by `t` and `1 - t`, as
    in timm. Shapes and the other arguments are those of `binary_cross_entropy`.

    Args:
        clip: the margin below which a negative loses nothing.
        eps: a floor under the probabilities in the logarithms, which are stable without one. At
            timm's 1e-8, a positive with a logit below -18.4 stops learning.
        disable_torch_grad_focal_loss: whether the powers count as constants in the gradient.
        smoothing: moves each target towards a half.
        reduction: `"batchmean"` sums over a sample's logits, and takes the mean over samples.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import asymmetric_loss
        >>> asymmetric_loss(torch.tensor([[0.0, -4.0]]), torch.tensor([[1, 0]]))  # ln 2 / 2
        tensor(0.3466)
    """
    checks.non_negative("gamma_neg", gamma_neg)
    checks.non_negative("gamma_pos", gamma_pos)
    for name, value in (("clip", clip or 0), ("eps", eps), ("smoothing", smoothing)):
        checks.fraction(name, value)
    asymmetry = Asymmetry(gamma_neg, gamma_pos, clip or 0.0, eps, disable_torch_grad_focal_loss)
    kind = functools.partial(AsymmetricLoss, asymmetry)
    weights = weight, pos_weight, ignore_index, smoothing, class_mask
    how = "mean" if reduction == "batchmean" else reduction
    loss = _loss(kind, logits, target, *weights, how, normalizer, dim, path)
    if reduction != "batchmean" or normalizer is not None:
        return loss
    in_a_sample = math.prod(list(logits.shape[1:]))
    if class_mask is None:
        return loss * in_a_sample
    return loss * class_mask.to(loss.dtype).mean() * in_a_sample


def _loss(
    kind: Callable[..., SigmoidLoss],
    logits: Tensor,
    target: Tensor | Mixed,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    class_mask: Tensor | None,
    reduction: str,
    normalizer: Tensor | float | None,
    dim: int | None,
    path: str,
) -> Tensor:
    layout = Layout.of(logits, dim)
    flat, classes = layout.flat(logits), layout.classes
    dtype, fused = compute_dtype(logits), is_fused(path, logits)
    check_reduction(reduction, normalizer)
    checks.fraction("label_smoothing", smoothing)
    checks.class_mask(class_mask, classes)
    # torch's own loss takes any target, so plain BCE only warns of one that is no probability.
    strict = kind is not SigmoidLoss or ignore_index != -100
    given = read(target, layout, ignore_index, dtype, fused, strict)
    loss = kind(
        given,
        classes,
        dtype,
        weight=layout.weight("weight", weight, dtype),
        pos_weight=layout.weight("pos_weight", pos_weight, dtype),
        smoothing=smoothing,
        class_mask=class_mask,
    )
    per_class = [each for each in (weight, pos_weight, class_mask) if layout.is_per_class(each)]
    spread_differs = smoothing and logits.dim() and max(classes, 2) != max(logits.shape[-1], 2)
    if given.dense is None or per_class or spread_differs:
        warn_if_last_axis_fits(
            logits, dim, layout.rows if given.dense is None else None, *per_class
        )

    losses = chunked.run(loss, flat, fused)
    if reduction == "none":
        return layout.restored(losses)
    real = classes if class_mask is None else class_mask.to(dtype).sum()
    count = flat.shape[0] * real
    if given.counts is not None and given.counts.shape[1] == 1:
        count = given.counts.sum() * real
    elif given.counts is not None:
        counts = given.counts if class_mask is None else given.counts.masked_fill(~class_mask, 0)
        count = counts.sum()
    return reduce(losses, reduction, count, normalizer)
