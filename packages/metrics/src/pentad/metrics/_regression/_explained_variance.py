"""R2 (the coefficient of determination) and explained variance."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._regression._moment_metric import MomentMetric
from pentad.metrics._statistics import _moments
from pentad.metrics._statistics._blockwise import fits_float32, is_few
from pentad.metrics._statistics._moments import Moments

Multioutput = Literal["uniform_average", "raw_values", "variance_weighted"]
# Follows moments that lack the error's mean, so that no other metric loads them.
_ABOUT_ZERO, _SIZE = "about zero", len(Moments._fields)


class _VarianceMetric(MomentMetric):
    higher_is_better = True

    def __init__(
        self, multioutput: Multioutput = "uniform_average", **options: Unpack[Options]
    ) -> None:
        super().__init__(None, of_error=True, **options)
        choices = "uniform_average", "raw_values", "variance_weighted"
        self._multioutput = _inputs.one_of("multioutput", multioutput, *choices)

    def _explained(self, residual: Any, variance: Any) -> Any:
        """As in scikit-learn, a constant target scores 1 if there is no residual, and else 0."""
        values = np.where(variance > 0, 1 - residual / (variance + (variance == 0)), residual == 0)
        if self._multioutput == "raw_values":
            return values
        weighted = self._multioutput == "variance_weighted" and variance.any()
        return values @ variance / variance.sum() if weighted else values.mean()

    def _undefined(self, moments: Moments, cause: str) -> Any:
        shape = moments.columns if self._multioutput == "raw_values" else ()
        return np.full(shape, undefined(self.name, cause))


class R2Score(_VarianceMetric):
    """`1 - sum((preds - target)^2) / sum((target - mean)^2)`, for `[N]` or `[N, outputs]`.

    Args:
        adjusted: the number of regressors, for the adjusted score. `N` is then the total weight.
        multioutput: how columns combine: `"uniform_average"`, `"variance_weighted"`, or
            `"raw_values"` for one value each.

    Examples:
        >>> from pentad.metrics import R2Score
        >>> R2Score()([10001.0, 10002.0, 10004.0], [10001.0, 10002.0, 10003.0])
        tensor(0.5000)
    """

    def __init__(
        self,
        adjusted: int = 0,
        multioutput: Multioutput = "uniform_average",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(multioutput, **options)
        self._regressors = _inputs.integer("adjusted", adjusted, 0)

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, _ABOUT_ZERO)

    def _moments(self, preds: Tensor, target: Tensor, weight: Tensor | None) -> Statistics:
        is_large_column = not is_few(target) and target.numel() == len(target) and weight is None
        if is_large_column and self._allows_float32() and fits_float32(preds, target):
            return *_moments.about_zero_error(preds, target), _ABOUT_ZERO
        return super()._moments(preds, target, weight)

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return *super()._merge(a[:_SIZE], b[:_SIZE]), *(a[_SIZE:] or b[_SIZE:])

    def _check_layout(self, statistics: Statistics) -> None:
        super()._check_layout(statistics[:_SIZE])

    def _value(self, *statistics: Any) -> Any:
        return super()._value(*statistics[:_SIZE])

    def _from_moments(self, moments: Moments) -> Any:
        count = moments.weight
        if not count.all():
            return self._undefined(moments, "there are no samples")
        if np.maximum(moments.rows, count).min() < 2:
            return self._undefined(moments, "there is only one sample")
        residual = moments.xx + count * (moments.x_origin + moments.x_offset) ** 2
        value, size = self._explained(residual, moments.yy), count.min()
        if not self._regressors:
            return value
        if size <= self._regressors + 1:
            return self._undefined(moments, f"adjusted={self._regressors} needs more samples")
        return 1 - (1 - value) * (size - 1) / (size - self._regressors - 1)


class ExplainedVariance(_VarianceMetric):
    """`1 - var(preds - target) / var(target)`. See `R2Score` for shapes and `multioutput`.

    Examples:
        >>> from pentad.metrics import ExplainedVariance
        >>> ExplainedVariance()([11.0, 12.0, 13.0], [1.0, 2.0, 3.0])
        tensor(1.)
    """

    def _from_moments(self, moments: Moments) -> Any:
        if not moments.weight.all():
            return self._undefined(moments, "there are no samples")
        return self._explained(moments.xx, moments.yy)


def r2_score(
    preds: Data,
    target: Data,
    adjusted: int = 0,
    multioutput: Multioutput = "uniform_average",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`R2Score` of one batch."""
    metric = R2Score(adjusted, multioutput, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def explained_variance(
    preds: Data,
    target: Data,
    multioutput: Multioutput = "uniform_average",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ExplainedVariance` of one batch."""
    metric = ExplainedVariance(multioutput, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
