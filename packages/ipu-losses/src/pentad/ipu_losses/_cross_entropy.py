"""Cross-entropy and the focal loss."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.ipu_losses import _checks, _kernel
from pentad.ipu_losses._paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._softmax import SoftmaxKernel
from pentad.ipu_losses._targets import Mixed, flatten, resolve


def cross_entropy(
    logits: Tensor,
    target: Tensor | Mixed,
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    path: Path = "auto",
) -> Tensor:
    """Softmax cross-entropy, equal to `F.cross_entropy` wherever that is finite.

    A row with the target distribution `q` over `C` real classes, and smoothing `e`, loses

        -sum_c weight[c] * ((1 - e) * q[c] + e / C) * log_softmax(x)[c] + z_loss * logsumexp(x)^2

    Args:
        logits: `[N, C]`, `[N, C, ...]` or `[C]`.
        target: class indices `[N, ...]`, a `Mixed`, or a distribution shaped like `logits`.
        weight: `[C]`, a factor per class.
        ignore_index: a row with this label gives no loss, gradient or count.
        label_smoothing: `e`, in [0, 1].
        z_loss: the factor of the squared log-partition.
        class_mask: `[C]`, true for a real class. The others leave the softmax and the smoothing.
        reduction: the mean divides by the rows that count; with class indices and `weight`, by
            the sum of their weights. It is 0 if that is.
        normalizer: replaces that denominator, so that micro-batches add up to the full batch.
        path: `"auto"` is fused in eager mode, and portable on an IPU or while tracing.

    Returns:
        float64 for float64 logits, else float32.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import cross_entropy
        >>> logits, real = torch.tensor([[0.0, 0.0, 9.0]]), torch.tensor([True, True, False])
        >>> cross_entropy(logits, torch.tensor([0]), class_mask=real, label_smoothing=0.1)
        tensor(0.6931)
    """
    flat, shape = flatten("logits", logits)
    classes, dtype, fused = flat.shape[1], compute_dtype(logits), is_fused(path, logits)
    check_reduction(reduction, normalizer)
    plain = weight is None and class_mask is None and label_smoothing == 0 and z_loss == 0
    if fused and plain and normalizer is None and _suits_torch(logits, target, ignore_index):
        return F.cross_entropy(logits, target, reduction=reduction)  # type: ignore[arg-type]
    weight = check_options(classes, dtype, weight, label_smoothing, class_mask, z_loss)
    rows = resolve(target, shape, classes, ignore_index, dtype, on_host=fused)

    kernel = SoftmaxKernel(
        rows,
        classes,
        dtype,
        weight=weight,
        smoothing=label_smoothing,
        class_mask=class_mask,
        z_loss=z_loss,
    )
    losses = _kernel.run(kernel, flat, fused)
    if reduction == "none":
        return losses.reshape(shape)
    return reduce(losses, reduction, rows.denominator(weight), normalizer)


def _suits_torch(logits: Tensor, target: Tensor | Mixed, ignore_index: int) -> bool:
    """Within one chunk there is nothing to fuse, and torch's own loop has less overhead."""
    if not (isinstance(target, Tensor) and target.dtype == torch.int64 and target.dim() == 1):
        return False
    if logits.shape[:-1] != target.shape or not 0 < logits.numel() <= _kernel.CPU_CHUNK:
        return False
    low, high = (end.item() for end in torch.aminmax(target))
    all_count = low >= 0 and high < logits.shape[1] and not low <= ignore_index <= high
    return all_count and logits.element_size() >= 4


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
    path: Path = "auto",
) -> Tensor:
    """The softmax focal loss: cross-entropy in which likely classes count less.

    With `p = softmax(x)`, and `t` the weighted and smoothed target of `cross_entropy`, a row loses

        -sum_c alpha[c] * t[c] * (1 - p[c])^gamma * log p[c]

    Shapes and the other arguments are those of `cross_entropy`, which this equals at `gamma=0`.

    Args:
        gamma: the focusing power, 0 or more.
        alpha: a number or `[C]`. Unlike `weight`, it never enters the mean's denominator.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import focal_loss
        >>> focal_loss(torch.zeros(1, 2), torch.tensor([0]))  # (1 - 1/2)^2 * ln 2
        tensor(0.1733)
    """
    flat, shape = flatten("logits", logits)
    classes, dtype, fused = flat.shape[1], compute_dtype(logits), is_fused(path, logits)
    check_reduction(reduction, normalizer)
    _checks.non_negative("gamma", gamma)
    factors = weight = check_options(classes, dtype, weight, label_smoothing, class_mask)
    if isinstance(alpha, Tensor) and alpha.dim():
        _checks.per_class("alpha", alpha, classes)
        factors, alpha = alpha.to(dtype) if weight is None else weight * alpha.to(dtype), None
    elif alpha is not None and not isinstance(alpha, Tensor):
        _checks.non_negative("alpha", alpha)
    if alpha is not None:
        factors = (flat.new_ones(classes, dtype=dtype) if weight is None else weight) * alpha
    rows = resolve(target, shape, classes, ignore_index, dtype, on_host=fused)

    kernel = SoftmaxKernel(
        rows,
        classes,
        dtype,
        weight=factors,
        smoothing=label_smoothing,
        class_mask=class_mask,
        gamma=gamma,
    )
    losses = _kernel.run(kernel, flat, fused).reshape(shape)
    return reduce(losses, reduction, rows.denominator(weight), normalizer)


def check_options(
    classes: int,
    dtype: torch.dtype,
    weight: Tensor | None,
    label_smoothing: float,
    class_mask: Tensor | None,
    z_loss: float = 0.0,
) -> Tensor | None:
    """Checks the options of a softmax loss, and returns `weight` in `dtype`."""
    _checks.fraction("label_smoothing", label_smoothing)
    _checks.non_negative("z_loss", z_loss)
    _checks.per_class("weight", weight, classes)
    _checks.class_mask(class_mask, classes)
    return None if weight is None else weight.to(dtype)
