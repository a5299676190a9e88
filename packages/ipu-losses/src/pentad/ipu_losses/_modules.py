"""The losses as modules. Tensor options are buffers, so they follow `.to()`."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from pentad.ipu_losses import _checks
from pentad.ipu_losses._binary import binary_cross_entropy
from pentad.ipu_losses._cross_entropy import cross_entropy, focal_loss
from pentad.ipu_losses._distillation import distillation_loss
from pentad.ipu_losses._linear import linear_cross_entropy
from pentad.ipu_losses._paths import Path, check_path
from pentad.ipu_losses._reduction import Reduction, check_reduction
from pentad.ipu_losses._targets import Mixed

_RANGES = {
    "label_smoothing": _checks.fraction,
    "z_loss": _checks.non_negative,
    "gamma": _checks.non_negative,
    "temperature": _checks.positive,
}


class _Loss(nn.Module):
    """Holds a function's options as attributes."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        check_path(options["path"])
        check_reduction(options["reduction"], options["normalizer"])
        self._names = tuple(options)
        for name, value in options.items():
            if name in _RANGES:
                _RANGES[name](name, value)
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _options(self, normalizer: Tensor | float | None) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._names}
        if normalizer is not None:
            options["normalizer"] = normalizer
        return options

    def extra_repr(self) -> str:
        options = self._options(None).items()
        return ", ".join(f"{k}={v!r}" for k, v in options if isinstance(v, (str, int, float)))


class _SoftmaxLoss(_Loss):
    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        class_mask: Tensor | None = None,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            z_loss=z_loss,
            class_mask=class_mask,
            reduction=reduction,
            normalizer=normalizer,
            path=path,
        )


class CrossEntropyLoss(_SoftmaxLoss):
    """`cross_entropy` as a module. A `normalizer` given to a call replaces the module's.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import CrossEntropyLoss
        >>> CrossEntropyLoss(label_smoothing=0.1)(torch.zeros(3, 2), torch.tensor([0, 1, 1]))
        tensor(0.6931)
    """

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return cross_entropy(logits, target, **self._options(normalizer))


class LinearCrossEntropyLoss(_SoftmaxLoss):
    """`linear_cross_entropy` as a module. The layer's weights stay with their model."""

    def forward(
        self,
        hidden: Tensor,
        linear_weight: Tensor,
        target: Tensor | Mixed,
        *,
        bias: Tensor | None = None,
        normalizer: Tensor | float | None = None,
    ) -> Tensor:
        options = self._options(normalizer)
        return linear_cross_entropy(hidden, linear_weight, target, bias=bias, **options)


class FocalLoss(_Loss):
    """`focal_loss` as a module."""

    def __init__(
        self,
        gamma: float = 2.0,
        alpha: Tensor | float | None = None,
        *,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        class_mask: Tensor | None = None,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(
            gamma=gamma,
            alpha=alpha,
            weight=weight,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            class_mask=class_mask,
            reduction=reduction,
            normalizer=normalizer,
            path=path,
        )

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return focal_loss(logits, target, **self._options(normalizer))


class BinaryCrossEntropyLoss(_Loss):
    """`binary_cross_entropy` as a module."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        pos_weight: Tensor | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        class_mask: Tensor | None = None,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(
            weight=weight,
            pos_weight=pos_weight,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            class_mask=class_mask,
            reduction=reduction,
            normalizer=normalizer,
            path=path,
        )

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return binary_cross_entropy(logits, target, **self._options(normalizer))


class DistillationLoss(_Loss):
    """`distillation_loss` as a module."""

    def __init__(
        self,
        temperature: float = 1.0,
        *,
        ignore_index: int = -100,
        class_mask: Tensor | None = None,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(
            temperature=temperature,
            ignore_index=ignore_index,
            class_mask=class_mask,
            reduction=reduction,
            normalizer=normalizer,
            path=path,
        )

    def forward(
        self,
        student_logits: Tensor,
        teacher_logits: Tensor,
        target: Tensor | Mixed | None = None,
        *,
        normalizer: Tensor | float | None = None,
    ) -> Tensor:
        options = self._options(normalizer)
        return distillation_loss(student_logits, teacher_logits, target=target, **options)
