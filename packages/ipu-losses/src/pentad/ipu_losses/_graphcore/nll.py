"""Losses on log-probabilities, with the calling conventions of Graphcore's image training."""

from __future__ import annotations

import math
from typing import Any, Callable, Sequence

import torch
from torch import Tensor, nn

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.axes import flatten
from pentad.ipu_losses._core.paths import compute_dtype, is_eager
from pentad.ipu_losses._core.reduction import reduce
from pentad.ipu_losses._core.targets import Rows, read_target, resolve, take, weigh, zero_rows

Loss = Callable[[Any, Any], Tensor]


def weighted_nll_loss(
    log_preds: Tensor, labels: Sequence[Tensor], weights: Sequence[Tensor | float]
) -> Tensor:
    """The mean over the batch of `sum_k weights[k] * nll(log_preds, labels[k])`.

    A label of -100 adds nothing, but its row still counts in the mean.

    Args:
        log_preds: log-probabilities, `[N, C]` or `[N, C, ...]`.
        labels: K tensors of class indices, each `[N, ...]`.
        weights: K weights, each one number, `[N]`, or shaped like its labels.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import weighted_nll_loss
        >>> log_preds = torch.tensor([[-1.0, -3.0]])
        >>> weighted_nll_loss(log_preds, [torch.tensor([0]), torch.tensor([1])], [0.75, 0.25])
        tensor(1.5000)
    """
    if len(labels) != len(weights) or len(labels) == 0:
        raise ValueError(
            f"labels has {len(labels)} entries and weights has {len(weights)}: "
            "they must be equally long, and not empty"
        )
    flat, shape = flatten("log_preds", log_preds)
    dtype, columns, factors = compute_dtype(log_preds), [], []
    for k, (label, weight) in enumerate(zip(labels, weights)):
        name = f"labels[{k}]"
        checks.integer(name, label)
        checks.shape(name, label, shape)
        rows = _rows(name, label, flat, shape, -100)
        assert rows.labels is not None
        columns.append(rows.labels)
        factors.append(zero_rows(_per_row(k, weight, flat, shape), rows.ignored).unsqueeze(1))
    shares = torch.cat(factors, 1)
    picked = flat.gather(1, torch.cat(columns, 1)).to(dtype)
    # An ignored label reads class 0, which may hold NaN.
    picked = picked.masked_fill((shares == 0) & picked.isnan(), 0)
    return reduce(-weigh(shares, picked), "mean", flat.shape[0])


def _rows(
    name: str, labels: Tensor, flat: Tensor, shape: tuple[int, ...], ignore_index: int
) -> Rows:
    classes, dtype = flat.shape[1], compute_dtype(flat)
    given = read_target(labels, shape, classes, min(1, len(shape)), dtype, name)
    return resolve(given, classes, ignore_index, dtype, is_eager(flat), name)


def _per_row(k: int, weight: Tensor | float, flat: Tensor, shape: tuple[int, ...]) -> Tensor:
    if not isinstance(weight, Tensor):
        return flat.new_full(flat.shape[:1], weight, dtype=compute_dtype(flat))
    if tuple(weight.shape) not in ((), (1,), shape[:1], shape):
        raise ValueError(
            f"weights[{k}] has shape {tuple(weight.shape)}, but labels[{k}] has {shape}: "
            "give one number, or one a row"
        )
    weight = weight.to(flat.device, compute_dtype(flat))
    if not shape:
        return weight.reshape(1)
    return (
        weight.reshape(*weight.shape, *[1] * (len(shape) - weight.dim())).expand(shape).reshape(-1)
    )


def first(output: Any) -> Tensor:
    """The tensor itself, or the first of a `(tensor, coefficients)` pair."""
    tensor: Tensor = output[0] if isinstance(output, (tuple, list)) else output
    return tensor


def call_loss(loss: Loss, output: Any, labels: Any) -> Tensor:
    """Calls a loss. One of torch.nn's own gets the log-probabilities alone, in float32 or more."""
    if not isinstance(loss, nn.Module) or type(loss).forward.__module__ != nn.NLLLoss.__module__:
        return loss(output, labels)
    log_preds = first(output)
    log_preds = log_preds.to(compute_dtype(log_preds))
    weight = getattr(loss, "weight", None)
    if weight is not None and isinstance(loss, nn.NLLLoss) and log_preds.device.type == "ipu":
        return _class_weighted_nll(loss, weight, log_preds, labels)
    if weight is not None and weight.dtype != log_preds.dtype:  # As after `model.half()`.
        cast = {"weight": weight.to(log_preds.dtype)}
        result: Tensor = torch.func.functional_call(loss, cast, (log_preds, labels))
    else:
        result = loss(log_preds, labels)
    return result


def _class_weighted_nll(
    loss: nn.NLLLoss, weight: Tensor, log_preds: Tensor, labels: Tensor
) -> Tensor:
    """What `loss` computes, for PopTorch, which refuses class weights on built-in losses."""
    flat, shape = flatten("log_preds", log_preds)
    rows = _rows("labels", labels, flat, shape, loss.ignore_index)
    assert rows.labels is not None
    weight = weight.to(flat.dtype)
    terms = weigh(take(weight, rows.labels), flat.gather(1, rows.labels))
    losses = -zero_rows(terms, rows.ignored).reshape(shape)
    return reduce(losses, loss.reduction, rows.counts(weight).sum())


class LabelSmoothing(nn.Module):
    """Splits a smoothed loss in two parts, for `TrainingModelWithLoss` to add up and report.

    Around an `nn.NLLLoss` or `nn.CrossEntropyLoss`, the parts add up to
    `F.cross_entropy(..., label_smoothing=e)` under its `reduction`, `ignore_index` and `weight`.

    Args:
        loss: called as `loss(output, labels)`; by default, `nn.NLLLoss(reduction="mean")`.
        label_smoothing: `e`, in [0, 1].

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import LabelSmoothing
        >>> log_preds, labels = torch.zeros(4, 2).log_softmax(1), torch.tensor([0, 1, 0, 1])
        >>> parts = LabelSmoothing(label_smoothing=0.1).get_losses_list()
        >>> [part(log_preds, labels) for part in parts]
        [tensor(0.6238), tensor(0.0693)]
    """

    def __init__(self, loss: Loss | None = None, label_smoothing: float = 0.0) -> None:
        super().__init__()
        checks.fraction("label_smoothing", label_smoothing)
        if loss is not None and not callable(loss):
            raise TypeError(f"loss must be callable, not {type(loss).__name__}")
        self.loss = nn.NLLLoss(reduction="mean") if loss is None else loss
        self.label_smoothing = label_smoothing

    @property
    def class_loss(self) -> Loss:
        """The wrapped loss, by the name that Graphcore's code has for it."""
        return self.loss

    def __setattr__(self, name: str, value: Any) -> None:
        # A module would be registered under the name, past any setter of the property.
        super().__setattr__("loss" if name == "class_loss" else name, value)

    def classification_loss(self, output: Any, labels: Any) -> Tensor:
        """`(1 - e) * loss(output, labels)`. `output` may be a `(log_preds, coeffs)` pair."""
        value = call_loss(self.loss, output, labels)
        if self.label_smoothing == 1:
            value = value.masked_fill(value == math.inf, 0)
        return (1 - self.label_smoothing) * value

    def label_smoothing_loss(self, log_preds: Any, labels: Any = None) -> Tensor:
        """`-e * mean(log_preds)`; around torch's two losses, under their options."""
        flat, shape = flatten("log_preds", first(log_preds))
        flat, loss, e = flat.to(compute_dtype(flat)), self.loss, self.label_smoothing
        if e == 0:
            flat = flat.masked_fill(flat == -math.inf, 0)
        if labels is None or not isinstance(loss, (nn.NLLLoss, nn.CrossEntropyLoss)):
            return -e * flat.mean()
        rows = _rows("labels", labels, flat, shape, loss.ignore_index)
        weight = None if loss.weight is None else loss.weight.to(flat.dtype)
        means = (flat if weight is None else weigh(weight, flat)).mean(1)
        losses = -e * zero_rows(means, rows.ignored).reshape(shape)
        count = flat.shape[0] if rows.labels is None else rows.counts(weight).sum()
        return reduce(losses, loss.reduction, count)

    def get_losses_list(self) -> list[Loss]:
        """The classification part, then the smoothing part if `e > 0`."""
        smoothing: list[Loss] = [self.label_smoothing_loss] if self.label_smoothing else []
        return [self.classification_loss, *smoothing]

    def forward(self, output: Any, labels: Any) -> Tensor:
        """The sum of the parts."""
        parts = [part(output, labels) for part in self.get_losses_list()]
        return sum(parts[1:], parts[0])
