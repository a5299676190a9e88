"""Cross-entropy."""

from __future__ import annotations

from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.axes import class_axis, to_rows, warn_if_last_axis_fits
from pentad.ipu_losses._core.paths import Path, compute_dtype, is_compiled, is_fused, is_learned
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import Mixed, check_labels, read_target
from pentad.ipu_losses._softmax import fused
from pentad.ipu_losses._softmax.formula import denominator, formula, weighted_targets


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
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """Softmax cross-entropy, equal to `F.cross_entropy` wherever that is finite.

    A row with the target distribution `q` over `C` real classes, and smoothing `e`, loses

        -sum_c weight[c] * ((1 - e) * q[c] + e / C) * log_softmax(x)[c] + z_loss * logsumexp(x)^2

    Args:
        logits: `[N, C]`, `[N, C, ...]` or `[C]`.
        target: class indices `[N, ...]`, a `Mixed`, or a distribution or one-hot integers shaped
            like `logits`.
        weight: `[C]`, a factor per class.
        ignore_index: a row with this label gives no loss, gradient or count.
        label_smoothing: `e`, in [0, 1].
        z_loss: the factor of the squared log-partition.
        class_mask: `[C]`, true for a real class. The others leave the softmax and the smoothing.
        reduction: the mean divides by the rows that count; with class indices and `weight`, by
            the sum of their weights. It is 0 if that is.
        normalizer: replaces that denominator, so that micro-batches add up to the full batch.
        dim: the axis of classes. Left out it is 1, with a warning if the last axis fits too.
        path: `"auto"` is fused in eager mode and under `torch.compile`, and portable on an IPU,
            under `torch.export` and in other traces.

    Returns:
        float64 for float64 logits, else float32.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import cross_entropy
        >>> logits, real = torch.tensor([[0.0, 0.0, 9.0]]), torch.tensor([True, True, False])
        >>> cross_entropy(logits, torch.tensor([0]), class_mask=real, label_smoothing=0.1)
        tensor(0.6931)
    """
    axis = class_axis("logits", logits, dim)
    flat, shape = to_rows(logits, axis)
    classes, dtype = flat.shape[1], compute_dtype(logits)
    check_reduction(reduction, normalizer)
    checks.non_negative("z_loss", z_loss)
    rows = read_target(target, shape, classes, axis, dtype)
    targets = weighted_targets(
        rows, classes, dtype, weight, ignore_index, label_smoothing, class_mask
    )
    warn_if_last_axis_fits(logits, dim, shape if rows.dense is None else None, weight, class_mask)

    eager, learned = is_fused(path, logits), is_learned(targets.tensors)
    count: Tensor | int = 0
    if eager and not learned:
        if normalizer is None and reduction != "none":
            result: Tensor = fused.Fused.apply(flat, targets, z_loss, reduction)  # type: ignore[no-untyped-call]
            return result
        losses = fused.Fused.apply(flat, targets, z_loss, "none")  # type: ignore[no-untyped-call]
    elif not learned and is_compiled(path, logits, *targets.tensors):
        losses, counts = fused.compiled(flat, targets, z_loss)
        count = counts.sum()
    else:
        if eager and rows.labels is not None and flat.is_cpu:
            check_labels("target", rows.labels, classes, ignore_index)
        losses, count = formula(flat, targets, z_loss), denominator(targets, flat.shape[0], dtype)
    return reduce(losses.reshape(shape), reduction, count, normalizer)
