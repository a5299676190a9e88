"""The losses as modules. Tensor options are buffers, so they follow `.to()`."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import Path, check_path
from pentad.ipu_losses._core.reduction import Reduction, check_reduction
from pentad.ipu_losses._core.targets import Mixed
from pentad.ipu_losses._sigmoid.losses import binary_cross_entropy, sigmoid_focal_loss
from pentad.ipu_losses._softmax.cross_entropy import cross_entropy
from pentad.ipu_losses._softmax.distillation import distillation_loss
from pentad.ipu_losses._softmax.focal import focal_loss
from pentad.ipu_losses._softmax.linear import linear_cross_entropy

_RANGES = {
    "label_smoothing": checks.fraction,
    "z_loss": checks.non_negative,
    "gamma": checks.non_negative,
    "temperature": checks.positive,
}


class _Loss(nn.Module):
    """Holds a function's options as attributes."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        """`arguments` are the `locals()` of a subclass's constructor."""
        super().__init__()
        options = {k: v for k, v in arguments.items() if k not in ("self", "__class__")}
        check_path(options["path"])
        check_reduction(options["reduction"], options["normalizer"])
        self._names: tuple[str, ...] = tuple(options)
        for name, value in options.items():
            if name in _RANGES:
                _RANGES[name](name, value)
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "dim" not in self._names and not isinstance(self, LinearCrossEntropyLoss):
            self._names, self.dim = (*self._names, "dim"), None  # Pickled before it had the option.

    def _options(self, normalizer: Tensor | float | None) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._names}
        if normalizer is not None:
            options["normalizer"] = normalizer
        return options

    def extra_repr(self) -> str:
        options = sorted(self._options(None).items())
        return ", ".join(f"{k}={v!r}" for k, v in options if isinstance(v, (str, int, float)))


class CrossEntropyLoss(_Loss):
    """`cross_entropy` as a module. A `normalizer` given to a call replaces the module's.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import CrossEntropyLoss
        >>> CrossEntropyLoss(label_smoothing=0.1)(torch.zeros(3, 2), torch.tensor([0, 1, 1]))
        tensor(0.6931)
    """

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
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return cross_entropy(logits, target, **self._options(normalizer))


class LinearCrossEntropyLoss(_Loss):
    """`linear_cross_entropy` as a module. The layer's weights stay with their model."""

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
        super().__init__(locals())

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
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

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
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return binary_cross_entropy(logits, target, **self._options(normalizer))


class SigmoidFocalLoss(_Loss):
    """`sigmoid_focal_loss` as a module. By default it reduces nothing, as that does."""

    def __init__(
        self,
        alpha: float | None = 0.25,
        gamma: float = 2.0,
        reduction: Reduction = "none",
        *,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        class_mask: Tensor | None = None,
        normalizer: Tensor | float | None = None,
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return sigmoid_focal_loss(logits, target, **self._options(normalizer))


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
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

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
