"""Regression metrics of variances and correlations."""

from __future__ import annotations

import abc
from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics import _centred, _inputs, _samples
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._centred import Moments
from pentad.metrics._errors import check_outputs, check_same_outputs, real_pair
from pentad.metrics._inputs import Data
from pentad.metrics._samples import SampleMetric
from pentad.metrics._undefined import undefined

Multioutput = Literal["uniform_average", "raw_values", "variance_weighted"]


def _check_columns(target: Tensor, outputs: int) -> None:
    if target.dim() > 2:
        raise ValueError(
            f"preds has shape {tuple(target.shape)}, but must have (N,) or (N, outputs)"
        )
    check_outputs(target, outputs)


class _MomentMetric(CatalogueMetric):
    """Keeps, by column, the `Moments` of the target and of the predictions or their error."""

    def __init__(self, outputs: int | None, of_error: bool, **options: Unpack[Options]) -> None:
        other = "error" if of_error else "preds"
        super().__init__(("moments", other, outputs or "any"), **options)
        self._outputs, self._of_error = outputs, of_error

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if not preds.numel():
            return ()
        _check_columns(target, self._outputs or 1)
        found = _centred.measure(preds, target, weight, self._of_error)
        if self.validate and not _centred.is_finite(found):
            _inputs.refuse_squares(preds=preds, target=target)
        return found

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        check_same_outputs(a[0], b[0])
        return _centred.merge(a, b)

    @abc.abstractmethod
    def _from_moments(self, moments: Moments) -> Any:
        """The value, from moments that are arrays by column."""

    def _value(self, columns: Any, *statistics: Any) -> Any:
        return self._from_moments(Moments(columns, *map(np.atleast_1d, statistics)))


class _VarianceMetric(_MomentMetric):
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
        self._regressors = _inputs.whole("adjusted", adjusted, 0)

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


def _correlation(name: str, both: Any, first: Any, second: Any) -> Any:
    scale = np.sqrt(first) * np.sqrt(second)
    if not scale.all():
        scale = np.where(scale > 0, scale, undefined(name, "preds or target is constant"))
    values = np.clip(both / scale, -1, 1)
    return values if len(values) > 1 else values[0]


class PearsonCorrCoef(_MomentMetric):
    """The linear correlation of `[N]` inputs, or of each column of `[N, outputs]` inputs.

    Args:
        num_outputs: above 1, the number of columns that every batch must have.

    Examples:
        >>> from pentad.metrics import PearsonCorrCoef
        >>> PearsonCorrCoef()([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])
        tensor(0.5000)
    """

    def __init__(self, num_outputs: int = 1, **options: Unpack[Options]) -> None:
        outputs = _inputs.whole("num_outputs", num_outputs, 1)
        super().__init__(outputs if outputs > 1 else None, of_error=False, **options)

    def _from_moments(self, moments: Moments) -> Any:
        if not moments.weight.any():
            return self._without_samples()
        return _correlation(self.name, moments.xy, moments.xx, moments.yy)

    def _without_samples(self) -> Any:
        return np.full(self._outputs or (), undefined(self.name))


class SpearmanCorrCoef(SampleMetric):
    """`PearsonCorrCoef` of the ranks, where tied values share their mean rank.

    Examples:
        >>> from pentad.metrics import SpearmanCorrCoef
        >>> SpearmanCorrCoef()([1.0, 2.0, 30.0], [1.0, 300.0, 2.0])
        tensor(0.5000)
    """

    def __init__(self, num_outputs: int = 1, **options: Unpack[Options]) -> None:
        outputs = _inputs.whole("num_outputs", num_outputs, 1)
        super().__init__(("pairs", outputs), **options)
        self._outputs = outputs

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = real_pair(preds, target, weight, self.validate)
        if not batch[0].numel():
            return ()
        _check_columns(batch[1], self._outputs)
        if self.validate:
            _inputs.extremes("preds", batch[0])
            _inputs.extremes("target", batch[1])
        return _samples.keep(*(x if x is None or x.dim() == 2 else x.reshape(-1, 1) for x in batch))

    def _from_samples(self, *arrays: Any) -> Any:
        preds, target, weight = arrays
        weight = np.ones(preds.shape) if weight is None else weight
        sums = []
        for first, second, each in zip(preds.T, target.T, weight.T, strict=True):
            a, b = _centred_ranks(first, each), _centred_ranks(second, each)
            sums.append([(each * x * y).sum() for x, y in ((a, b), (a, a), (b, b))])
        return _correlation(self.name, *np.array(sums).T)

    def _without_samples(self) -> Any:
        return np.full(self._outputs if self._outputs > 1 else (), undefined(self.name))


def _centred_ranks(values: Any, weight: Any) -> Any:
    places = np.unique(values, return_inverse=True)[1]
    tied = np.bincount(places, weight)
    running = np.cumsum(tied)
    return (running - tied / 2 - running[-1] / 2)[places]
