"""The losses as modules. Tensor options are buffers, so they follow `.to()`."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import Path, check_path
from pentad.ipu_losses._core.reduction import Reduction, check_reduction
from pentad.ipu_losses._core.targets import Mixed
from pentad.ipu_losses._fused_linear.losses import (
    Divergence,
    linear_cross_entropy,
    linear_distillation_loss,
    linear_log_probs,
    mixing_weight,
)
from pentad.ipu_losses._overlap.losses import Mode, dice_loss, tversky_loss
from pentad.ipu_losses._overlap.masks import check_mode
from pentad.ipu_losses._sigmoid.losses import (
    asymmetric_loss,
    binary_cross_entropy,
    sigmoid_focal_loss,
)
from pentad.ipu_losses._softmax.cross_entropy import cross_entropy
from pentad.ipu_losses._softmax.distillation import distillation_loss
from pentad.ipu_losses._softmax.focal import focal_loss

_RANGES: dict[str, Any] = {
    "label_smoothing": checks.fraction,
    "z_loss": checks.non_negative,
    "gamma": checks.non_negative,
    "temperature": checks.positive,
    "softcap": checks.positive,
    "teacher_softcap": checks.positive,
    "shift": checks.count,
    "smooth": checks.non_negative,
    "smoothing": checks.fraction,
    "gamma_neg": checks.non_negative,
    "gamma_pos": checks.non_negative,
    "clip": checks.fraction,
}


class _Loss(nn.Module):
    """Holds a function's options as attributes."""

    #: The options, with their defaults, that pickles of an earlier release lack.
    _added: ClassVar[dict[str, Any]] = {"dim": None}

    def __init__(self, arguments: dict[str, Any]) -> None:
        """`arguments` are the `locals()` of a subclass's constructor."""
        super().__init__()
        options = {k: v for k, v in arguments.items() if k not in ("self", "__class__")}
        check_path(options["path"])
        self._check(options)
        self._names: tuple[str, ...] = tuple(options)
        for name, value in options.items():
            if name in _RANGES and value is not None:
                _RANGES[name](name, value)
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        for name, value in self._added.items():
            if name not in self._names:
                self._names = (*self._names, name)
                setattr(self, name, value)

    def _check(self, options: dict[str, Any]) -> None:
        check_reduction(options["reduction"], options["normalizer"])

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

    _added: ClassVar[dict[str, Any]] = {"softcap": None, "shift": 0}

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        z_loss: float = 0.0,
        class_mask: Tensor | None = None,
        softcap: float | None = None,
        shift: int = 0,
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


class LinearDistillationLoss(_Loss):
    """`linear_distillation_loss` as a module."""

    _added: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        divergence: Divergence = "kl",
        *,
        beta: float | None = None,
        temperature: float = 1.0,
        ignore_index: int = -100,
        class_mask: Tensor | None = None,
        softcap: float | None = None,
        teacher_softcap: float | None = None,
        shift: int = 0,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        path: Path = "auto",
    ) -> None:
        mixing_weight(divergence, beta)
        super().__init__(locals())

    def forward(
        self,
        hidden: Tensor,
        linear_weight: Tensor,
        teacher_hidden: Tensor,
        teacher_weight: Tensor,
        target: Tensor | Mixed | None = None,
        *,
        bias: Tensor | None = None,
        teacher_bias: Tensor | None = None,
        normalizer: Tensor | float | None = None,
    ) -> Tensor:
        operands = hidden, linear_weight, teacher_hidden, teacher_weight
        return linear_distillation_loss(
            *operands,
            bias=bias,
            teacher_bias=teacher_bias,
            target=target,
            **self._options(normalizer),
        )


class LinearLogProbs(_Loss):
    """`linear_log_probs` as a module."""

    _added: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        temperature: float = 1.0,
        *,
        entropy: bool = False,
        ignore_index: int = -100,
        class_mask: Tensor | None = None,
        softcap: float | None = None,
        shift: int = 0,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

    def _check(self, options: dict[str, Any]) -> None:
        """It reduces nothing."""

    def forward(
        self, hidden: Tensor, linear_weight: Tensor, target: Tensor, *, bias: Tensor | None = None
    ) -> Any:
        return linear_log_probs(hidden, linear_weight, target, bias=bias, **self._options(None))


class AsymmetricLoss(_Loss):
    """`asymmetric_loss` as a module, in place of timm's `AsymmetricLossMultiLabel`."""

    def __init__(
        self,
        gamma_neg: float = 4.0,
        gamma_pos: float = 1.0,
        clip: float | None = 0.05,
        eps: float = 0.0,
        disable_torch_grad_focal_loss: bool = False,
        *,
        smoothing: float = 0.0,
        reduction: Reduction | Literal["batchmean"] = "batchmean",
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        ignore_index: int = -100,
        class_mask: Tensor | None = None,
        normalizer: Tensor | float | None = None,
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        super().__init__(locals())

    def _check(self, options: dict[str, Any]) -> None:
        if options["reduction"] != "batchmean":
            super()._check(options)

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return asymmetric_loss(logits, target, **self._options(normalizer))


class DiceLoss(_Loss):
    """`dice_loss` as a module."""

    def __init__(
        self,
        *,
        mode: Mode | None = None,
        batch: bool = False,
        include_background: bool = True,
        smooth: float = 1e-5,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        class_mask: Tensor | None = None,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        check_mode(mode)
        super().__init__(locals())

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return dice_loss(logits, target, **self._options(normalizer))


class TverskyLoss(_Loss):
    """`tversky_loss` as a module."""

    def __init__(
        self,
        *,
        alpha: float = 0.5,
        beta: float = 0.5,
        mode: Mode | None = None,
        batch: bool = False,
        include_background: bool = True,
        smooth: float = 1e-5,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        class_mask: Tensor | None = None,
        reduction: Reduction = "mean",
        normalizer: Tensor | float | None = None,
        dim: int | None = None,
        path: Path = "auto",
    ) -> None:
        check_mode(mode)
        super().__init__(locals())

    def forward(
        self, logits: Tensor, target: Tensor | Mixed, *, normalizer: Tensor | float | None = None
    ) -> Tensor:
        return tversky_loss(logits, target, **self._options(normalizer))
