"""A linear layer and a loss in one step, without the full logits."""

from __future__ import annotations

import math
from typing import Any, Literal, overload

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import Path, compute_dtype
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import Mixed, Rows, read_target
from pentad.ipu_losses._fused_linear.autograd import run
from pentad.ipu_losses._fused_linear.operands import Layer, read_layer, shifted
from pentad.ipu_losses._fused_linear.problem import Problem
from pentad.ipu_losses._softmax.formula import weighted_targets

Divergence = Literal["kl", "reverse_kl", "jsd"]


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
    softcap: float | None = None,
    shift: int = 0,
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
        softcap: turns each logit `x` into `softcap * tanh(x / softcap)`, as Gemma 2 does.
        shift: with `True` or `n`, position `t` of `[..., T, D]` predicts the target at `t + n`, as
            in a causal language model. `reduction="none"` then gives `[..., T - n]`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import linear_cross_entropy
        >>> tokens = torch.tensor([[3, -100, 1]])
        >>> linear_cross_entropy(torch.ones(1, 3, 8), torch.zeros(4, 8), tokens)  # ln 4
        tensor(1.3863)
    """
    layer, shape = read_layer(hidden, linear_weight, bias, softcap, shift, several_softmaxes=True)
    check_reduction(reduction, normalizer)
    checks.non_negative("z_loss", z_loss)
    classes, heads = linear_weight.shape[0], tuple(linear_weight.shape[1:-1])
    dtype = compute_dtype(layer.hidden)
    rows = read_target(shifted(target, hidden, shift), shape + heads, classes, len(shape), dtype)
    targets = weighted_targets(
        rows, classes, dtype, weight, ignore_index, label_smoothing, class_mask
    )
    problem = Problem(layer, targets, "cross_entropy", z_loss)
    if not heads:
        losses, count = run(problem, reduction != "none", path)
    else:
        size = math.prod(list(heads))
        each = [run(_head(problem, index, size), False, path) for index in range(size)]
        losses = torch.stack([part for part, _ in each], 1) if each else layer.hidden.new_zeros(0)
        count = sum(part for _, part in each)
    if reduction == "none":
        return losses.reshape(shape + heads)
    return reduce(losses, reduction, count, normalizer)


def _head(problem: Problem, index: int, size: int) -> Problem:
    """One of the `size` softmaxes that a weight of `[C, ..., D]` gives each row."""
    hidden, matrix, bias, softcap = problem.layer
    bias = None if bias is None else bias.flatten(1)[:, index]
    layer = Layer(hidden, matrix.flatten(1, -2)[:, index], bias, softcap)
    return Problem(layer, problem.targets.of_rows(slice(index, None, size)), *problem[2:])


@overload
def linear_log_probs(
    hidden: Tensor, linear_weight: Tensor, target: Tensor, *, entropy: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...


@overload
def linear_log_probs(
    hidden: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    temperature: float = ...,
    entropy: Literal[False] = ...,
    bias: Tensor | None = ...,
    ignore_index: int = ...,
    class_mask: Tensor | None = ...,
    softcap: float | None = ...,
    shift: int = ...,
    path: Path = ...,
) -> Tensor: ...


def linear_log_probs(  # type: ignore[misc]
    hidden: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    temperature: float = 1.0,
    entropy: bool = False,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    class_mask: Tensor | None = None,
    softcap: float | None = None,
    shift: int = 0,
    path: Path = "auto",
) -> Tensor | tuple[Tensor, Tensor]:
    """Each token's log-probability, as DPO, GRPO and PPO need it, without the full logits.

    For the logits `x` of `linear_cross_entropy`, capped first, and `p = softmax(x / temperature)`:

        log_prob = log p[target]        entropy = -sum_c p[c] * log p[c]

    Both are 0 at an ignored token, and differentiable under any upstream gradient. The other
    arguments are those of `linear_cross_entropy`.

    Args:
        target: class indices, `[...]`.
        temperature: above 0.
        entropy: whether to return the entropies too.

    Returns:
        `[...]`, or with `shift=n`, `[..., T - n]`. With `entropy`, a pair of those.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import linear_log_probs
        >>> tokens = torch.tensor([[3, -100, 1]])
        >>> linear_log_probs(torch.ones(1, 3, 8), torch.zeros(4, 8), tokens, shift=True)
        tensor([[ 0.0000, -1.3863]])
    """
    layer, shape = read_layer(hidden, linear_weight, bias, softcap, shift, temperature)
    checks.integer("target", target)
    checks.shape("target", target, tuple(hidden.shape[:-1]))
    labels: Any = shifted(target, hidden, shift)
    rows, classes = Rows(labels.reshape(-1, 1).long()), linear_weight.shape[0]
    dtype = compute_dtype(layer.hidden)
    targets = weighted_targets(rows, classes, dtype, None, ignore_index, 0.0, class_mask)
    name = "with_entropy" if entropy else "cross_entropy"
    values, _ = run(Problem(layer, targets, name), False, path)
    if entropy:
        return (0 - values[:, 0]).reshape(shape), values[:, 1].reshape(shape).clone()
    return (0 - values).reshape(shape)


def linear_distillation_loss(
    hidden: Tensor,
    linear_weight: Tensor,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    *,
    divergence: Divergence = "kl",
    beta: float | None = None,
    temperature: float = 1.0,
    bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    target: Tensor | Mixed | None = None,
    ignore_index: int = -100,
    class_mask: Tensor | None = None,
    softcap: float | None = None,
    teacher_softcap: float | None = None,
    shift: int = 0,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    path: Path = "auto",
) -> Tensor:
    """The divergence of a student from its teacher, without the full logits of either.

    With `p` the student's softmax and `q` the teacher's, both at temperature `T`, a row loses `T^2`
    times

        "kl":          KL(q || p)
        "reverse_kl":  KL(p || q)
        "jsd":         beta * KL(q || m) + (1 - beta) * KL(p || m),  m = beta * q + (1 - beta) * p

    The teacher gets no gradient. The other arguments are those of `linear_cross_entropy`.

    Args:
        teacher_hidden: `[..., E]`. Its width may differ from the student's.
        teacher_weight: `[C, E]`.
        beta: for `"jsd"`, 0.5 by default. As in TRL, 0 gives `"kl"` and 1 gives `"reverse_kl"`.
        target: class indices or a `Mixed`, read only to find the rows to ignore.
        softcap: the student's. The teacher's is `teacher_softcap`.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import linear_distillation_loss
        >>> student = torch.ones(1, 8), torch.zeros(2, 8)
        >>> teacher = torch.ones(1, 1), torch.tensor([[0.0], [-50.0]])
        >>> linear_distillation_loss(*student, *teacher)  # ln 2
        tensor(0.6931)
    """
    layer, shape = read_layer(hidden, linear_weight, bias, softcap, shift, temperature)
    given = teacher_hidden, teacher_weight, teacher_bias, teacher_softcap, shift, temperature
    teacher, _ = read_layer(*given, prefix="teacher_")
    classes, dtype = linear_weight.shape[0], compute_dtype(layer.hidden)
    checks.shape("teacher_hidden", teacher_hidden, (*hidden.shape[:-1], teacher_weight.shape[1]))
    if teacher_weight.shape[0] != classes:
        raise ValueError(
            f"linear_weight has {classes} classes, but teacher_weight has "
            f"{teacher_weight.shape[0]}. If the rest is padding, slice both to the real classes"
        )
    check_reduction(reduction, normalizer)
    rows = Rows()
    if target is not None:
        rows = read_target(shifted(target, hidden, shift), shape, classes, len(shape), dtype)
    labels = Rows(rows.labels, None if rows.shares is None else rows.shares.detach())
    targets = weighted_targets(labels, classes, dtype, None, ignore_index, 0.0, class_mask)
    frozen: Any = [None if each is None else each.detach() for each in teacher[:3]]
    teacher = Layer(frozen[0], frozen[1], frozen[2], teacher.softcap)
    problem = Problem(layer, targets, "divergence", mixing_weight(divergence, beta), teacher)
    losses, count = run(problem, reduction != "none", path)
    losses = losses * temperature**2
    if reduction == "none":
        return losses.reshape(shape)
    return reduce(losses, reduction, count, normalizer)


def mixing_weight(divergence: str, beta: float | None) -> float:
    """The `beta` of any divergence."""
    if divergence not in ("kl", "reverse_kl", "jsd"):
        raise ValueError(f"divergence={divergence!r} is not 'kl', 'reverse_kl' or 'jsd'")
    if beta is None:
        return {"kl": 0.0, "reverse_kl": 1.0, "jsd": 0.5}[divergence]
    if divergence != "jsd":
        raise ValueError(f"beta belongs to divergence='jsd', but divergence={divergence!r}")
    checks.fraction("beta", beta)
    return beta
