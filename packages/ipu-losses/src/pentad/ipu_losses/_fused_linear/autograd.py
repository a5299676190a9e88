"""Runs a linear loss on its path: by its formula, or its sweeps, eagerly or as custom operators."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pentad.ipu_losses._core.chunked import needs_formula
from pentad.ipu_losses._core.paths import compute_dtype, is_compiled, is_fused, is_learned
from pentad.ipu_losses._fused_linear import sweeps
from pentad.ipu_losses._fused_linear.operands import without_autocast
from pentad.ipu_losses._fused_linear.problem import SCHEMA, Problem, from_flat
from pentad.ipu_losses._kernels.interface import COUNT
from pentad.ipu_losses._softmax.formula import denominator
from pentad.ipu_losses._torch_compat import custom_operator


def run(problem: Problem, summed: bool, path: str) -> tuple[Tensor, Tensor | int]:
    """The values of the rows, or if `summed` perhaps only their sum; and a mean's denominator."""
    hidden, flat = problem.layer.hidden, problem.flat()
    operands = [each for each in flat[:8] if isinstance(each, Tensor)]
    eager = all([is_fused(path, each) for each in operands])  # noqa: C419
    learned = is_learned(problem.targets.tensors)
    with without_autocast(hidden):
        if not learned and (eager or is_compiled(path, *operands, *problem.targets.tensors)):
            forward: Any = _Blocked.apply if eager else _forward_operator
            values, statistics, *_ = forward(_early(problem, summed), *flat)
            return values, statistics[:, COUNT].detach().sum()
        count = denominator(problem.targets, hidden.shape[0], compute_dtype(hidden))
        if not eager:
            return problem.formula(), count
        parts = map(problem.of_rows, sweeps.row_blocks(problem.layer))
        return torch.cat([checkpoint(each.formula, use_reentrant=False) for each in parts]), count


def _early(problem: Problem, summed: bool) -> list[bool]:
    hidden = problem.layer.hidden
    wanted = [each is not None and each.requires_grad for each in problem.layer[:3]]
    known = problem.objective().is_scalar and (summed or not (wanted[1] or wanted[2]))
    suits = known and hidden.is_cpu and hidden.element_size() >= 4 and torch.is_grad_enabled()
    return [suits and need for need in wanted]


def _save(ctx: Any, *items: Any) -> None:
    """Saving every tensor lets autograd notice one that is changed in place."""
    ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in items))
    ctx.others = [None if isinstance(each, Tensor) else each for each in items]


def _saved(ctx: Any) -> list[Any]:
    return [other if each is None else each for each, other in zip(ctx.saved_tensors, ctx.others)]


def _for_inputs(ctx: Any, found: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    needs = enumerate(ctx.needs_input_grad)
    return tuple(found[index - 1] if 1 <= index <= 3 and need else None for index, need in needs)


def _factor(upstream: Tensor) -> Tensor:
    return upstream.unsqueeze(1) if upstream.dim() else upstream


class _Blocked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, early: list[bool], *flat: Any) -> tuple[Tensor, Tensor]:
        values, statistics, *found = sweeps.forward(from_flat(flat), early)
        _save(ctx, statistics, *flat)
        ctx.mark_non_differentiable(statistics)
        ctx.gradients = found if any(early) else None
        return values, statistics

    @staticmethod
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        statistics, *flat = _saved(ctx)
        wanted = ctx.needs_input_grad[1:4]
        # Handed over once, to be scaled in place. Another backward pass computes them again.
        found, ctx.gradients = ctx.gradients, None
        if needs_formula(upstream):
            found = _by_formula(flat, wanted, upstream)
        elif found is None:
            found = sweeps.late_gradients(from_flat(flat), wanted, statistics, upstream)
        elif upstream.dim() or upstream != 1:
            found = [x.mul_(_factor(upstream)) if need else None for x, need in zip(found, wanted)]
        return _for_inputs(ctx, found)


def _by_formula(flat: list[Any], wanted: Sequence[bool], upstream: Tensor) -> list[Tensor | None]:
    again = torch.is_grad_enabled()
    with torch.enable_grad(), without_autocast(upstream):
        # Fresh views keep one operand's gradient apart from another's that derives from it.
        views: Any = [None if each is None else each.view_as(each) for each in flat[:3]]
        values = from_flat(views + flat[3:]).formula()
        inputs = [each for each, need in zip(views, wanted) if need]
        upstream = upstream.expand(values.shape)
        found = iter(torch.autograd.grad(values, inputs, upstream, create_graph=again))
    return [next(found) if need else None for need in wanted]


def _fake_forward(early: list[bool], *flat: Any) -> tuple[Tensor, ...]:
    problem = from_flat(flat)
    hidden, objective = problem.layer.hidden, problem.objective()
    statistics = hidden.new_empty(hidden.shape[0], objective.width, dtype=compute_dtype(hidden))
    values = objective.values(statistics)
    gradients = sweeps.empty_gradients(problem.layer, early)
    return (values.sum() if any(early[1:]) else values, statistics, *gradients)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.early = any(inputs[0])
    ctx.set_materialize_grads(False)
    _save(ctx, *(output[2:] if ctx.early else (output[1], *inputs[1:])))


def _backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    saved, wanted = _saved(ctx), ctx.needs_input_grad[1:4]
    if ctx.early:
        found = [each * _factor(upstream) if need else None for each, need in zip(saved, wanted)]
    else:
        found = _backward_operator(wanted, upstream, *saved)
    return _for_inputs(ctx, found)


_forward_operator = custom_operator(
    "linear_loss",
    f"(bool[] early, {SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda early, *flat: sweeps.forward(from_flat(flat), early),
    _fake_forward,
    reads_values=True,
)
_backward_operator = custom_operator(
    "linear_loss_backward",
    f"(bool[] wanted, Tensor upstream, Tensor statistics, {SCHEMA}) -> (Tensor, Tensor, Tensor)",
    lambda wanted, upstream, statistics, *flat: sweeps.late_gradients(
        from_flat(flat), wanted, statistics, upstream
    ),
    lambda wanted, _, __, *flat: tuple(sweeps.empty_gradients(from_flat(flat).layer, wanted)),
    reads_values=True,
)
if _forward_operator is not None:
    _forward_operator.register_autograd(_backward, setup_context=_keep)
