"""Regression losses: log-cosh, pinball, the Minkowski distance and the Tweedie deviance."""

from __future__ import annotations

import math
import sys
from typing import Any, Unpack

import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, real_pair
from pentad.metrics._regression._mean_errors import MeanError
from pentad.metrics._statistics._blockwise import difference


class LogCoshError(MeanError):
    """The mean of `ln cosh(preds - target)`. See `MeanSquaredError` for `num_outputs`.

    Examples:
        >>> from pentad.metrics import LogCoshError
        >>> LogCoshError()([100.0], [0.0])
        tensor(99.3069)
    """

    _statistics = "log cosh"

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        # In this form it neither overflows nor loses a small error's digits.
        size = difference(preds, target).abs_()
        return (-2 * size).expm1_().mul_(0.5).log1p_().add_(size)


class PinballLoss(MeanError):
    """The quantile loss: the mean of `alpha` times a shortfall, or `1 - alpha` times an excess.

    Examples:
        >>> from pentad.metrics import PinballLoss
        >>> PinballLoss(alpha=0.9)([0.0], [1.0])
        tensor(0.9000)
    """

    _statistics = "pinball"

    def __init__(
        self, alpha: float = 0.5, num_outputs: int = 1, **options: Unpack[Options]
    ) -> None:
        if not 0 <= alpha <= 1:
            raise ValueError(f"alpha={alpha} must lie from 0 to 1")
        super().__init__(num_outputs, **options)
        self._alpha, self._key = alpha, (*self._key, float(alpha))

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        excess = difference(preds, target)
        return torch.maximum(-self._alpha * excess, (1 - self._alpha) * excess)


class MinkowskiDistance(MeanError):
    """The `p`-th root of the sum of `|preds - target|^p` over all elements.

    Examples:
        >>> from pentad.metrics import MinkowskiDistance
        >>> MinkowskiDistance(2)([3.0, 4.0], [0.0, 0.0])
        tensor(5.)
    """

    _statistics = "minkowski"

    def __init__(self, p: float, **options: Unpack[Options]) -> None:
        if _inputs.positive("p", p) < 1:
            raise ValueError(f"p={p} must be at least 1")
        super().__init__(**options)
        self._power, self._key = p, (*self._key, float(p))

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        return difference(preds, target).abs_().pow_(self._power)

    def _value(self, *statistics: Any) -> Any:
        return statistics[0] ** (1 / self._power) if statistics[1] else self._without_samples()


class TweedieDevianceScore(MeanError):
    """The mean Tweedie deviance: squared error for `power` 0, Poisson for 1, and gamma for 2.

    But for 0, `preds` must be above 0. From 1, `target` must not be negative, and from 2, not 0.

    Examples:
        >>> from pentad.metrics import TweedieDevianceScore
        >>> TweedieDevianceScore(power=1)([1.5], [0.0])
        tensor(3.)
    """

    _statistics = "tweedie"

    def __init__(self, power: float = 0.0, **options: Unpack[Options]) -> None:
        if 0 < power < 1 or not math.isfinite(power):
            raise ValueError(f"power={power} must be at most 0, or at least 1")
        super().__init__(**options)
        self._power, self._key = power, (*self._key, float(power))

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if weight is not None:
            preds, target = (x.masked_fill(weight == 0, 1) for x in (preds, target))
        if self.validate and self._power and target.numel():
            given, true = _inputs.min_max("preds", preds)[0], _inputs.min_max("target", target)[0]
            if given <= 0 or (true < 0 and self._power >= 1) or (true == 0 and self._power >= 2):
                name, low = ("preds", given) if given <= 0 else ("target", true)
                raise ValueError(f"{name} holds {low}, which power={self._power} does not allow")
        return super().forward(preds, target, weight)

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        mean, true, power = preds.double(), target.double(), self._power
        if power == 0:
            return (true - mean).square_()
        if power == 1:
            halves = (
                (true / mean).clamp_min_(sys.float_info.min).log_().mul_(true).sub_(true).add_(mean)
            )
        elif power == 2:
            halves = (ratio := true / mean) - 1 - ratio.log()
        else:
            own = true.clamp_min(0).pow_(2 - power).div_((1 - power) * (2 - power))
            halves = own.addcmul_(
                mean.pow(1 - power), (mean / (2 - power)).sub_(true, alpha=1 / (1 - power))
            )
        return halves.clamp_min_(0).mul_(2)


def log_cosh_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`LogCoshError` of one batch."""
    metric = LogCoshError(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def pinball_loss(
    preds: Data,
    target: Data,
    alpha: float = 0.5,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`PinballLoss` of one batch."""
    metric = PinballLoss(alpha, num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def minkowski_distance(
    preds: Data, target: Data, p: float, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`MinkowskiDistance` of one batch."""
    metric = MinkowskiDistance(p, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def tweedie_deviance_score(
    preds: Data,
    target: Data,
    power: float = 0.0,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`TweedieDevianceScore` of one batch."""
    metric = TweedieDevianceScore(power, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
