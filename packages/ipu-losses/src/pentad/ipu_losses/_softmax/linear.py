"""A linear layer and cross-entropy in one step, without the full logits."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import Path, compute_dtype, is_compiled, is_fused, is_learned
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import Mixed, read_target
from pentad.ipu_losses._kernels.interface import RowTargets
from pentad.ipu_losses._softmax import linear_fused
from pentad.ipu_losses._softmax.formula import denominator, weighted_targets
from pentad.ipu_losses._softmax.linear_fused import Layer, linear_formula, without_autocast


def linear_cross_entropy(
    hidden: Tensor,
    linear_weight: Tensor,
    target: Tensor | Mixed,
    *,
    bias: Tensor | None = None,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    path: Path = "auto",
) -> Tensor:
    """`cross_entropy` of `hidden @ linear_weight.T + bias`, with the classes on the last axis.

    The fused path holds the logits of one block of rows at a time, and never computes those of
    ignored rows. The other arguments are those of `cross_entropy`.

    Args:
        hidden: `[..., D]`.
        linear_weight: `[C, D]`. As in torch, `[C, H..., D]` gives a row several softmaxes, and puts
            the axes `H...` last in `target` and `bias`.
        target: class indices `[...]`, a `Mixed` of `[..., K]`, or a distribution `[..., C]`.
        bias: `[C]`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import linear_cross_entropy
        >>> tokens = torch.tensor([[3, -100, 1]])
        >>> linear_cross_entropy(torch.ones(1, 3, 8), torch.zeros(4, 8), tokens)  # ln 4
        tensor(1.3863)
    """
    checks.floating("hidden", hidden)
    checks.floating("linear_weight", linear_weight)
    if linear_weight.dim() < 2 or hidden.shape[-1:] != linear_weight.shape[-1:]:
        raise ValueError(
            f"hidden has shape {tuple(hidden.shape)} and linear_weight "
            f"{tuple(linear_weight.shape)}, but they must be [..., D] and [C, D]"
        )
    classes, shape = linear_weight.shape[0], tuple(hidden.shape[:-1])
    if classes == 0:
        raise ValueError("linear_weight has no rows, so there are no classes")
    if bias is not None:
        checks.shape("bias", bias, tuple(linear_weight.shape[:-1]))
    check_reduction(reduction, normalizer)
    checks.non_negative("z_loss", z_loss)
    dtype, heads = compute_dtype(hidden, linear_weight), tuple(linear_weight.shape[1:-1])
    rows = read_target(target, shape + heads, classes, len(shape), dtype)
    targets = weighted_targets(
        rows, classes, dtype, weight, ignore_index, label_smoothing, class_mask
    )

    product = _product_dtype(hidden, dtype)
    flat = hidden.reshape(math.prod(list(shape)), hidden.shape[-1]).to(product)
    layer = Layer(flat, linear_weight.to(product), None if bias is None else bias.to(product))
    with without_autocast(hidden):
        if not heads:
            losses, count = _run(layer, targets, z_loss, reduction != "none", path)
        else:
            size = math.prod(list(heads))
            each = [
                _run(*_head(layer, targets, index, size), z_loss, False, path)
                for index in range(size)
            ]
            losses = torch.stack([part for part, _ in each], 1) if each else flat.new_zeros(0)
            count = sum(part for _, part in each)
    if reduction == "none":
        return losses.reshape(shape + heads)
    return reduce(losses, reduction, count, normalizer)


def _head(layer: Layer, targets: RowTargets, index: int, size: int) -> tuple[Layer, RowTargets]:
    """One of the `size` softmaxes that a weight of `[C, ..., D]` gives each row."""
    bias = None if layer.bias is None else layer.bias.flatten(1)[:, index]
    matrix = layer.matrix.flatten(1, -2)[:, index]
    return Layer(layer.hidden, matrix, bias), targets.of_rows(slice(index, None, size))


def _run(
    layer: Layer, targets: RowTargets, z_loss: float, summed: bool, path: str
) -> tuple[Tensor, Tensor | int]:
    hidden = layer.hidden
    if is_fused(path, hidden) and is_fused(path, layer.matrix):
        return linear_fused.run(layer, targets, z_loss, summed, compiling=False)
    if is_compiled(path, *layer, *targets.tensors) and not is_learned(targets.tensors):
        return linear_fused.run(layer, targets, z_loss, summed, compiling=True)
    count = denominator(targets, hidden.shape[0], compute_dtype(hidden))
    return linear_formula(layer, targets, z_loss), count


def _product_dtype(hidden: Tensor, dtype: torch.dtype) -> torch.dtype:
    """Accelerators multiply half-precision operands faster, and accumulate them in float32."""
    if hidden.device.type == "cpu" or dtype == torch.float64:
        return dtype
    if hidden.is_cuda and torch.is_autocast_enabled():
        return F.linear(hidden.new_empty(0, 1), hidden.new_empty(1, 1)).dtype
    return hidden.dtype
