"""A linear layer and cross-entropy in one step, without the full logits."""

from __future__ import annotations

import contextlib
from typing import Any, ContextManager, Optional, Sequence, Tuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pentad.ipu_losses import _checks
from pentad.ipu_losses._cross_entropy import check_options
from pentad.ipu_losses._kernel import Kernel, slices
from pentad.ipu_losses._paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._softmax import SoftmaxKernel
from pentad.ipu_losses._targets import Mixed, resolve, zero_rows

_Gradients = Tuple[Optional[Tensor], ...]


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
        linear_weight: `[C, D]`.
        target: class indices `[...]`, a `Mixed` of `[..., K]`, or a distribution `[..., C]`.
        bias: `[C]`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import linear_cross_entropy
        >>> tokens = torch.tensor([[3, -100, 1]])
        >>> linear_cross_entropy(torch.ones(1, 3, 8), torch.zeros(4, 8), tokens)  # ln 4
        tensor(1.3863)
    """
    _checks.floating("hidden", hidden)
    _checks.floating("linear_weight", linear_weight)
    if linear_weight.dim() != 2 or hidden.shape[-1:] != linear_weight.shape[1:]:
        raise ValueError(
            f"hidden has shape {tuple(hidden.shape)} and linear_weight "
            f"{tuple(linear_weight.shape)}, but they must be [..., D] and [C, D]"
        )
    classes, shape = linear_weight.shape[0], tuple(hidden.shape[:-1])
    if classes == 0:
        raise ValueError("linear_weight has no rows, so there are no classes")
    dtype, fused = compute_dtype(hidden, linear_weight), is_fused(path, hidden)
    _checks.per_class("bias", bias, classes)
    check_reduction(reduction, normalizer)
    weight = check_options(classes, dtype, weight, label_smoothing, class_mask, z_loss)
    rows = resolve(target, shape, classes, ignore_index, dtype, on_host=fused, classes_last=True)
    kernel = SoftmaxKernel(
        rows,
        classes,
        dtype,
        weight=weight,
        smoothing=label_smoothing,
        class_mask=class_mask,
        z_loss=z_loss,
    )

    product = _product_dtype(hidden, dtype)
    flat = hidden.reshape(rows.size, hidden.shape[-1])
    layer = linear_weight.to(product), None if bias is None else bias.to(product)
    with _without_autocast(hidden):
        if fused:
            losses = _run_fused(kernel, flat.to(product), *layer, summed=reduction != "none")
        else:
            losses = _formula(kernel, zero_rows(flat, rows.ignored).to(product), *layer)
    if reduction == "none":
        return losses.reshape(shape)
    return reduce(losses, reduction, rows.denominator(weight), normalizer)


def _product_dtype(hidden: Tensor, dtype: torch.dtype) -> torch.dtype:
    """Accelerators multiply half-precision operands faster, and accumulate them in float32."""
    if hidden.device.type == "cpu" or dtype == torch.float64:
        return dtype
    if hidden.is_cuda and torch.is_autocast_enabled():
        return F.linear(hidden.new_empty(0, 1), hidden.new_empty(1, 1)).dtype
    return hidden.dtype


def _without_autocast(tensor: Tensor) -> ContextManager[Any]:
    if tensor.device.type in ("cpu", "cuda"):
        return torch.autocast(tensor.device.type, enabled=False)
    return contextlib.nullcontext()


def _formula(kernel: Kernel, hidden: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return kernel.formula(F.linear(hidden, matrix, bias))


def _block_rows(rows: int, classes: int) -> int:
    """A sixth of the batch, within what keeps the products efficient and the block small."""
    wanted = max(-(-rows // 6), min(64, -(-rows // 2)), 1)
    return min(wanted, max(128, (1 << 24) // classes))


def _run_fused(
    kernel: SoftmaxKernel, hidden: Tensor, matrix: Tensor, bias: Tensor | None, summed: bool
) -> Tensor:
    size, live = hidden.shape[0], None
    if kernel.ignored is not None:
        live = (~kernel.ignored).nonzero().squeeze(1)
        kernel, hidden = kernel.select(live), hidden.index_select(0, live)
        kernel.ignored = None
    blocks = list(slices(hidden.shape[0], _block_rows(size, matrix.shape[0])))
    if kernel.is_learned():
        parts = [
            checkpoint(_formula, kernel.select(b), hidden[b], matrix, bias, use_reentrant=False)
            for b in blocks
        ]
        losses = torch.cat(parts)
    else:
        early = summed and torch.is_grad_enabled()
        losses = _Blocked.apply(hidden, matrix, bias, kernel, blocks, early)  # type: ignore[no-untyped-call]
    return losses if summed or live is None else losses.new_zeros(size).index_copy(0, live, losses)


def _sweep(
    kernel: Kernel,
    blocks: list[slice],
    operands: Sequence[Any],
    wanted: Sequence[bool],
    upstream: Tensor,
    with_losses: bool,
) -> tuple[list[Tensor], _Gradients]:
    """One pass over the blocks: their losses, and the `wanted` gradients of the three operands."""
    hidden, matrix, bias = operands
    for_hidden = hidden.new_empty(hidden.shape) if wanted[0] else None
    for_matrix = matrix.new_empty(matrix.shape, dtype=kernel.dtype) if wanted[1] else None
    for_bias = torch.zeros_like(bias, dtype=kernel.dtype) if wanted[2] else None
    buffer = hidden.new_empty(max(b.stop - b.start for b in blocks), matrix.shape[0])
    losses = []
    for index, block in enumerate(blocks):
        part, inputs = kernel.select(block), hidden[block]
        logits = torch.mm(inputs, matrix.t(), out=buffer[: inputs.shape[0]])
        if bias is not None:
            logits += bias
        if with_losses:
            losses.append(part.values(logits))
        if any(wanted):
            part.gradient(logits, upstream[block], out=logits)
        if for_hidden is not None:
            torch.mm(logits, matrix, out=for_hidden[block])
        if for_matrix is not None:
            if index == 0 and logits.dtype == kernel.dtype:
                torch.mm(logits.t(), inputs, out=for_matrix)
            elif logits.dtype == kernel.dtype:
                for_matrix.addmm_(logits.t(), inputs)
            else:
                (for_matrix.add_ if index else for_matrix.copy_)(logits.t() @ inputs)
        if for_bias is not None:
            for_bias += logits.sum(0, dtype=kernel.dtype)
    return losses, (for_hidden, for_matrix, for_bias)


class _Blocked(torch.autograd.Function):
    """The losses of the rows or, if `early`, their sum.

    A sum's gradients are known up to a factor in the forward pass. Taking them there, while a
    block's logits are at hand, saves the fourth matrix product that recomputing them would cost.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        kernel: Kernel,
        blocks: list[slice],
        early: bool,
    ) -> Tensor:
        ctx.kernel, ctx.blocks = kernel, blocks
        ctx.save_for_backward(hidden, matrix, bias, *kernel.tensors())
        wanted = [early and need for need in ctx.needs_input_grad[:3]]
        ones = hidden.new_ones(hidden.shape[0], dtype=kernel.dtype)
        losses, gradients = _sweep(kernel, blocks, (hidden, matrix, bias), wanted, ones, True)
        ctx.gradients = gradients if early else None
        return torch.cat(losses).sum() if early else torch.cat(losses)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> _Gradients:
        operands, wanted = ctx.saved_tensors[:3], ctx.needs_input_grad[:3]
        # Handed over once, to be scaled in place. Another backward pass computes them again.
        gradients, ctx.gradients = ctx.gradients, None
        per_row = upstream.expand(operands[0].shape[0])
        with _without_autocast(upstream):
            if torch.is_grad_enabled():  # A second derivative may follow.
                # Fresh views keep one operand's gradient apart from another's that derives from it.
                views = [None if t is None else t.view_as(t) for t in operands]
                inputs = [t for t, need in zip(views, wanted) if need and t is not None]
                losses = _formula(ctx.kernel, *views)  # type: ignore[arg-type]
                found = iter(torch.autograd.grad(losses, inputs, per_row, create_graph=True))
                gradients = tuple(next(found) if need else None for need in wanted)
            elif gradients is None:
                gradients = _sweep(ctx.kernel, ctx.blocks, operands, wanted, per_row, False)[1]
            else:
                gradients = tuple(g if g is None else g.mul_(upstream) for g in gradients)
        return (*gradients, None, None, None)
