"""Cross-entropy over the row kernels: as an autograd function, and as custom operators."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from pentad.ipu_losses._core.chunked import by_formula, needs_formula
from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._kernels import backends
from pentad.ipu_losses._kernels.interface import (
    COUNT,
    LOG_SUM,
    LOSS,
    MASS,
    SHARE,
    STATISTICS,
    TOP,
    Backward,
    RowTargets,
)
from pentad.ipu_losses._softmax.formula import formula
from pentad.ipu_losses._torch_compat import custom_operator

TARGETS_SCHEMA = (
    "Tensor? labels, Tensor? shares, Tensor? dense, Tensor? weight, Tensor? class_spread, "
    "Tensor? padding, float kept, float spread, int ignore_index"
)


def row_statistics(logits: Tensor, targets: RowTargets, z_loss: float) -> Tensor:
    """The rows' statistics, whose LOSS is what `formula` gives."""
    statistics = backends.sums(logits, targets)
    if z_loss:
        partition = statistics[:, TOP] + statistics[:, LOG_SUM]
        pull = z_loss * statistics[:, SHARE] * partition
        statistics[:, LOSS].addcmul_(pull, partition)
        statistics[:, MASS].add_(pull, alpha=2)  # Its slope is the softmax too.
    return statistics


def losses_of(statistics: Tensor) -> Tensor:
    return statistics[:, LOSS].clone(memory_format=torch.contiguous_format)


def _gradient(
    logits: Tensor, statistics: Tensor, upstream: Tensor, factor: float, *targets: Any
) -> Tensor:
    out = torch.empty_like(logits, memory_format=torch.contiguous_format)
    given = Backward(out, statistics.contiguous(), upstream, factor)
    backends.gradient(logits, RowTargets(*targets), given)
    return out


class Fused(torch.autograd.Function):
    """The losses of the rows, their sum or their mean.

    It allocates nothing of the logits' size but the gradient. It reduces since, on a small batch,
    each further operator costs about as much as a kernel.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: RowTargets, z_loss: float, reduction: str
    ) -> Tensor:
        statistics = row_statistics(logits, targets, z_loss)
        factor: Tensor | float = 1.0
        if reduction == "none":
            result = losses_of(statistics)
        elif logits.is_cpu:
            total, count, *_ = statistics.sum(0).tolist()
            if reduction == "mean":
                factor = 1 / count if count else 0.0
            result = statistics.new_full((), total * factor if factor else 0.0)
        else:
            result, count, *_ = statistics.sum(0)
            if reduction == "mean":
                empty = count == 0
                factor = count.reciprocal().masked_fill(empty, 0)
                result = result.masked_fill(empty, 0)
            result = result * factor
        # Saving the targets lets autograd notice one that is changed in place.
        ctx.save_for_backward(logits, statistics, *targets.tensors)
        ctx.options = targets[6:], z_loss, factor
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None, None]:
        logits, statistics, *tensors = ctx.saved_tensors
        options, z_loss, factor = ctx.options
        if isinstance(factor, Tensor):
            upstream, factor = upstream * factor, 1.0
        if needs_formula(upstream):
            targets = RowTargets(*tensors, *options)
            gradient = by_formula(lambda x: formula(x, targets, z_loss), logits, upstream * factor)
        else:
            gradient = _gradient(logits, statistics, upstream, factor, *tensors, *options)
        return gradient, None, None, None


def compiled(logits: Tensor, targets: RowTargets, z_loss: float) -> tuple[Tensor, Tensor]:
    """The loss and the count of each row."""
    losses, statistics = _losses_operator(logits, z_loss, *targets)
    return losses, statistics[:, COUNT].detach()


def _losses(logits: Tensor, z_loss: float, *targets: Any) -> tuple[Tensor, Tensor]:
    statistics = row_statistics(logits, RowTargets(*targets), z_loss)
    return losses_of(statistics), statistics


def _fake_losses(logits: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    statistics = logits.new_empty(logits.shape[0], STATISTICS, dtype=compute_dtype(logits))
    return losses_of(statistics), statistics


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    targets = RowTargets(*inputs[2:])
    ctx.save_for_backward(inputs[0], output[1], *targets.tensors)
    ctx.options = targets[6:]


def _backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    logits, statistics, *tensors = ctx.saved_tensors
    gradient = _gradient_operator(logits, statistics, upstream, 1.0, *tensors, *ctx.options)
    return (gradient, *[None] * (len(ctx.needs_input_grad) - 1))


_losses_operator = custom_operator(
    "cross_entropy",
    f"(Tensor logits, float z_loss, {TARGETS_SCHEMA}) -> (Tensor, Tensor)",
    _losses,
    _fake_losses,
)
_gradient_operator = custom_operator(
    "cross_entropy_backward",
    f"(Tensor logits, Tensor statistics, Tensor upstream, float factor, "
    f"{TARGETS_SCHEMA}) -> Tensor",
    _gradient,
    lambda logits, *_: logits.new_empty(logits.shape),
)
if _losses_operator is not None:
    _losses_operator.register_autograd(_backward, setup_context=_keep)
