"""Puts the loss inside the model, where PopTorch needs it."""

from __future__ import annotations

from typing import Any, Callable, Iterable

import torch
from torch import Tensor, nn

from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._core.reduction import Reduction, check_reduction
from pentad.ipu_losses._graphcore.nll import Loss, call_loss, first


def identity_loss(x: Tensor, reduction: Reduction = "none") -> Tensor:
    """On an IPU, marks `x` as the loss that backpropagation starts from; elsewhere, reduces it.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import identity_loss
        >>> identity_loss(torch.tensor([1.0, 3.0]), "mean")
        tensor(2.)
    """
    check_reduction(reduction)
    if x.device.type == "ipu":
        import poptorch

        marked: Tensor = poptorch.identity_loss(x, reduction)
        return marked
    if reduction == "none":
        return x
    x = x.to(compute_dtype(x))
    return x.sum() if reduction == "sum" else x.mean()


class TrainingModelWithLoss(nn.Module):
    """A model with its losses and metrics, as one module for `poptorch.trainingModel`.

    Args:
        model: returns logits `[N, C, ...]`, or `(logits, coeffs)`.
        losses: each is called as `loss(log_preds, labels)`, or as
            `loss((log_preds, coeffs), labels)` if the model returns a pair.
        metrics: each is called as `metric(logits, labels)`, without gradients. On an IPU, none
            may use a built-in torch loss, which PopTorch would take for a second final loss.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import TrainingModelWithLoss
        >>> wrapped = TrainingModelWithLoss(torch.nn.Identity(), [torch.nn.NLLLoss()])
        >>> wrapped(torch.zeros(1, 2), torch.tensor([0]))
        (tensor(0.6931), (tensor(0.6931),), ())
    """

    def __init__(
        self,
        model: nn.Module,
        losses: Iterable[Loss],
        metrics: Iterable[Callable[[Tensor, Any], Any]] = (),
    ) -> None:
        super().__init__()
        self.model = model
        self.losses = _callables("losses", losses)
        self.metrics = _callables("metrics", metrics)
        if not self.losses:
            raise ValueError("losses is empty: give at least one")
        # Modules, and the modules behind bound methods, follow `.to()` by being registered here.
        owners = [getattr(each, "__self__", each) for each in (*self.losses, *self.metrics)]
        inside = set(model.modules()) if isinstance(model, nn.Module) else set()
        self._owners = nn.ModuleList(
            dict.fromkeys(m for m in owners if isinstance(m, nn.Module) and m not in inside)
        )

    def forward(self, input_data: Any, labels: Any = None) -> Any:
        """The logits; or with labels, `(total loss, each loss, each metric)`."""
        output = self.model(input_data)
        logits = first(output)
        if labels is None:
            return logits
        log_preds = logits.to(compute_dtype(logits)).log_softmax(1)
        argument = log_preds if output is logits else (log_preds, *output[1:])
        parts = tuple(call_loss(loss, argument, labels) for loss in self.losses)
        with torch.no_grad():
            values = tuple(metric(logits.detach(), labels) for metric in self.metrics)
        return identity_loss(sum(parts[1:], parts[0])), parts, values


def _callables(name: str, given: Iterable[Any]) -> list[Any]:
    if not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list of callables, not {type(given).__name__}")
    items = list(given)
    for index, item in enumerate(items):
        if not callable(item):
            raise TypeError(f"{name}[{index}] must be callable, not {type(item).__name__}")
    return items
