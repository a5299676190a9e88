"""A linear layer and cross-entropy over the row kernels, with a block of logits at a time.

The forward pass sweeps blocks of rows, since a softmax needs all classes. The gradients come in one
of two ways:

- *Early*, in that same sweep, which saves computing the logits again. They are then known only up
  to the upstream's factor, and each block adds to the whole of the weight's gradient.
- *Late*, in a sweep over blocks of classes, from the rows' saved statistics. The upstream, with its
  loss scale, is applied before anything is rounded to half precision, and each part of the weight's
  gradient is written once.

Early suits a summed loss on a CPU, where products are float32 and cost far more than memory does.
"""

from __future__ import annotations

import contextlib
from typing import Any, ContextManager, NamedTuple, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pentad.ipu_losses._core.chunked import needs_formula, slices
from pentad.ipu_losses._core.paths import compute_dtype, is_learned
from pentad.ipu_losses._core.targets import check_labels, zero_rows
from pentad.ipu_losses._kernels import backends
from pentad.ipu_losses._kernels.interface import COUNT, Backward, RowTargets
from pentad.ipu_losses._softmax.formula import denominator, formula, rows_of
from pentad.ipu_losses._softmax.fused import TARGETS_SCHEMA, fake_rows, losses_of, row_statistics
from pentad.ipu_losses._torch_compat import custom_operator


class Layer(NamedTuple):
    """The operands, `[N, D]`, `[C, D]` and `[C]`."""

    hidden: Tensor
    matrix: Tensor
    bias: Tensor | None


def without_autocast(tensor: Tensor) -> ContextManager[Any]:
    if tensor.device.type in ("cpu", "cuda"):
        return torch.autocast(tensor.device.type, enabled=False)
    return contextlib.nullcontext()


def linear_formula(layer: Layer, targets: RowTargets, z_loss: float) -> Tensor:
    hidden = zero_rows(layer.hidden, rows_of(targets, compute_dtype(layer.hidden)).ignored)
    return formula(F.linear(hidden, layer.matrix, layer.bias), targets, z_loss)


def _blocks(total: int, other: int, on_cpu: bool, least_elsewhere: int) -> list[slice]:
    """Sixths of one axis of the logits, within what keeps products efficient and a block small."""
    least = 64 if on_cpu else least_elsewhere
    wanted = max(-(-total // 6), min(least, -(-total // 2)), 1)
    return list(slices(total, min(wanted, max(2 * least, (1 << 24) // max(other, 1)))))


def _live_rows(hidden: Tensor, targets: RowTargets) -> Tensor | None:
    """The rows that are not ignored, or None if that is all. On a GPU this waits for the labels."""
    ignored = rows_of(targets, compute_dtype(hidden)).ignored
    live = None if ignored is None else (~ignored).nonzero().squeeze(1)
    return None if live is None or len(live) == len(hidden) else live


def _scattered(values: Tensor, live: Tensor | None, size: int) -> Tensor:
    if live is None:
        return values
    return values.new_zeros(size, *values.shape[1:]).index_copy_(0, live, values)


def _logits(hidden: Tensor, matrix: Tensor, bias: Tensor | None, buffer: Tensor) -> Tensor:
    out = buffer[: len(hidden) * len(matrix)].view(len(hidden), len(matrix))
    if bias is None:
        return torch.mm(hidden, matrix.t(), out=out)
    return torch.addmm(bias, hidden, matrix.t(), out=out)


def _empty_gradients(layer: Sequence[Any], wanted: Sequence[bool]) -> list[Tensor]:
    """A custom operator returns no None, so a gradient that is not wanted has no elements."""
    return [layer[0].new_empty(each.shape if need else 0) for each, need in zip(layer, wanted)]


def _forward(
    hidden: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    early: list[bool],
    z_loss: float,
    *parts: Any,
) -> tuple[Tensor, ...]:
    """The rows' losses and statistics. With any `early`, the losses' sum and its gradients."""
    targets, size, classes = RowTargets(*parts), len(hidden), len(matrix)
    live = _live_rows(hidden, targets)
    if live is not None:
        if hidden.is_cpu and targets.labels is not None:
            check_labels("target", targets.labels, classes, targets.ignore_index)
        hidden, targets = hidden.index_select(0, live), targets.of_rows(live)
    # A block's size follows the whole batch, so that few live rows make few products.
    most = max(each.stop - each.start for each in _blocks(size, classes, hidden.is_cpu, 512))
    buffer = hidden.new_empty(min(most, len(hidden)) * classes)
    for_hidden, for_matrix, for_bias = _empty_gradients((hidden, matrix, bias), early)
    results, one = [], hidden.new_ones(())
    with without_autocast(hidden):
        for index, block in enumerate(slices(len(hidden), max(most, 1))):
            inputs, part = hidden[block], targets.of_rows(block)
            logits = _logits(inputs, matrix, bias, buffer)
            results.append(row_statistics(logits, part, z_loss))
            if any(early):
                backends.gradient(logits, part, Backward(logits, results[-1], one))
            if early[0]:
                torch.mm(logits, matrix, out=for_hidden[block])
            if early[1]:
                for_matrix.addmm_(logits.t(), inputs, beta=min(index, 1))
            if early[2]:
                (for_bias.add_ if index else for_bias.copy_)(logits.sum(0))
    statistics = _scattered(torch.cat(results), live, size)
    losses = losses_of(statistics).sum() if any(early) else losses_of(statistics)
    for_hidden = _scattered(for_hidden, live, size) if early[0] else for_hidden
    return losses, statistics, for_hidden, for_matrix, for_bias


def _late_gradients(
    hidden: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    wanted: list[bool],
    statistics: Tensor,
    upstream: Tensor,
    *parts: Any,
) -> tuple[Tensor, ...]:
    targets, size, upstream = RowTargets(*parts), len(hidden), upstream.expand(len(hidden))
    live, statistics = _live_rows(hidden, targets), statistics.contiguous()
    if live is not None:
        hidden, statistics, upstream = hidden[live], statistics[live], upstream[live]
        targets = targets.of_rows(live)
    blocks = _blocks(len(matrix), len(hidden), hidden.is_cpu, 4096)
    buffer = hidden.new_empty(len(hidden) * max(each.stop - each.start for each in blocks))
    _, for_matrix, for_bias = _empty_gradients((hidden, matrix, bias), [False, *wanted[1:]])
    for_hidden = statistics.new_zeros(hidden.shape if wanted[0] else 0)
    with without_autocast(hidden):
        for block in blocks:
            logits = _logits(hidden, matrix[block], None if bias is None else bias[block], buffer)
            part = targets.of_classes(block)
            backends.gradient(logits, part, Backward(logits, statistics, upstream, 1, block.start))
            if wanted[0] and logits.dtype == for_hidden.dtype:
                for_hidden.addmm_(logits, matrix[block])
            elif wanted[0]:
                for_hidden.add_(logits @ matrix[block])
            if wanted[1]:
                torch.mm(logits.t(), hidden, out=for_matrix[block])
            if wanted[2]:
                for_bias[block] = logits.sum(0, dtype=statistics.dtype)
    for_hidden = for_hidden.to(hidden.dtype)
    return _scattered(for_hidden, live, size) if wanted[0] else for_hidden, for_matrix, for_bias


def run(
    layer: Layer, targets: RowTargets, z_loss: float, summed: bool, compiling: bool
) -> tuple[Tensor, Tensor | int]:
    """The losses of the rows, or if `summed` perhaps only their sum; and a mean's denominator."""
    hidden, matrix, _ = layer
    if is_learned(targets.tensors):
        pieces = [
            checkpoint(
                linear_formula,
                layer._replace(hidden=hidden[block]),
                targets.of_rows(block),
                z_loss,
                use_reentrant=False,
            )
            for block in _blocks(len(hidden), len(matrix), hidden.is_cpu, 512)
        ]
        return torch.cat(pieces), denominator(targets, len(hidden), compute_dtype(hidden))
    suits = summed and hidden.is_cpu and hidden.element_size() >= 4 and torch.is_grad_enabled()
    early = [suits and each is not None and each.requires_grad for each in layer]
    if compiling:
        losses, statistics, *_ = _forward_operator(*layer, early, z_loss, *targets)
    else:
        losses, statistics = _Blocked.apply(*layer, early, z_loss, targets)  # type: ignore[no-untyped-call]
    return losses, statistics[:, COUNT].detach().sum()


class _Blocked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        early: list[bool],
        z_loss: float,
        targets: RowTargets,
    ) -> tuple[Tensor, Tensor]:
        losses, statistics, *found = _forward(hidden, matrix, bias, early, z_loss, *targets)
        ctx.save_for_backward(hidden, matrix, bias, statistics, *targets.tensors)
        ctx.mark_non_differentiable(statistics)
        ctx.options, ctx.z_loss, ctx.gradients = targets[6:], z_loss, found if any(early) else None
        return losses, statistics

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        hidden, matrix, bias, statistics, *tensors = ctx.saved_tensors
        layer, targets = Layer(hidden, matrix, bias), RowTargets(*tensors, *ctx.options)
        wanted = list(ctx.needs_input_grad[:3])
        # Handed over once, to be scaled in place. Another backward pass computes them again.
        found, ctx.gradients = ctx.gradients, None
        if needs_formula(upstream):
            found = _by_formula(layer, targets, ctx.z_loss, wanted, upstream)
        elif found is None:
            found = _late_gradients(*layer, wanted, statistics, upstream, *targets)
        elif upstream != 1:
            found = [each.mul_(upstream) for each in found]
        return (*(each if need else None for each, need in zip(found, wanted)), None, None, None)


def _by_formula(
    layer: Layer, targets: RowTargets, z_loss: float, wanted: list[bool], upstream: Tensor
) -> list[Tensor | None]:
    again = torch.is_grad_enabled()
    with torch.enable_grad(), without_autocast(upstream):
        # Fresh views keep one operand's gradient apart from another's that derives from it.
        views: Any = [None if each is None else each.view_as(each) for each in layer]
        losses = linear_formula(Layer(*views), targets, z_loss)
        inputs = [each for each, need in zip(views, wanted) if need]
        upstream = upstream.expand(losses.shape)
        found = iter(torch.autograd.grad(losses, inputs, upstream, create_graph=again))
    return [next(found) if need else None for need in wanted]


def _fake_forward(*arguments: Any) -> tuple[Tensor, ...]:
    hidden, early = arguments[0], arguments[3]
    losses, statistics = fake_rows(hidden, compute_dtype(hidden))
    return (losses.sum() if any(early) else losses, statistics, *_empty_gradients(arguments, early))


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    targets = RowTargets(*inputs[5:])
    ctx.early, ctx.options = any(inputs[3]), targets[6:]
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(
        *(output[2:] if ctx.early else (*inputs[:3], output[1], *targets.tensors))
    )


def _backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad
    if ctx.early:
        found = [each * upstream for each in saved]
    else:
        found = _backward_operator(
            *saved[:3], needs[:3], saved[3], upstream, *saved[4:], *ctx.options
        )
    return tuple(found[index] if index < 3 and need else None for index, need in enumerate(needs))


_LAYER = "Tensor hidden, Tensor matrix, Tensor? bias, bool[] wanted"
_forward_operator = custom_operator(
    "linear_cross_entropy",
    f"({_LAYER}, float z_loss, {TARGETS_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _forward,
    _fake_forward,
    reads_values=True,
)
_backward_operator = custom_operator(
    "linear_cross_entropy_backward",
    f"({_LAYER}, Tensor statistics, Tensor upstream, {TARGETS_SCHEMA}) -> (Tensor, Tensor, Tensor)",
    _late_gradients,
    lambda *arguments: tuple(_empty_gradients(arguments, arguments[3])),
    reads_values=True,
)
if _forward_operator is not None:
    _forward_operator.register_autograd(_backward, setup_context=_keep)
