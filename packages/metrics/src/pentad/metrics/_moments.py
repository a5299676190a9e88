"""Regression metrics of variances and correlations."""

from __future__ import annotations

import math
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics import _inputs, _samples
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._errors import check_outputs, check_same_outputs, real_pair
from pentad.metrics._inputs import Data
from pentad.metrics._samples import SampleMetric
from pentad.metrics._undefined import undefined

Multioutput = Literal["uniform_average", "raw_values", "variance_weighted"]

# The rows of the moments.
_PREDS, _TARGET, _ERROR = range(3)


def _as_columns(tensors: tuple[Any, ...]) -> list[Any]:
    shape = tensors[0].shape
    if len(shape) > 2:
        raise ValueError(f"preds has shape {tuple(shape)}, but must have (N,) or (N, outputs)")
    return [x if x is None or len(shape) == 2 else x.reshape(-1, 1) for x in tensors]


class _MomentMetric(CatalogueMetric):
    """Keeps, by column, the centred moments of the predictions, the target and their difference.

    A mean is held as one of the samples and an offset from it. So a large mean costs no digits,
    and a constant has a variance of exactly zero.
    """

    def __init__(self, outputs: int | None, **options: Unpack[Options]) -> None:
        super().__init__(("moments", outputs or "any"), **options)
        self._outputs = outputs

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = real_pair(preds, target, weight, self.validate)
        if not batch[0].numel():
            return ()
        preds, target, weight = _as_columns(batch)
        assert isinstance(preds, Tensor) and isinstance(target, Tensor)
        check_outputs(target, self._outputs or 1)
        values = preds.new_empty((3, *preds.shape), dtype=torch.float64)
        own, true, error = values.unbind()
        torch.sub(own.copy_(preds), true.copy_(target), out=error)
        count: Tensor | int
        rows: Tensor | int
        if isinstance(weight, Tensor):
            origin = values.gather(1, weight.argmax(0).expand(3, 1, -1))
            count, rows = weight.sum(0), weight.count_nonzero(0)
            offset = (values.sub_(origin) * weight).sum(1, keepdim=True) / (count + (count == 0))
            scaled = values.sub_(offset) * weight
        else:
            origin, count, rows = values[:, :1].clone(), values.shape[1], values.shape[1]
            offset = values.sub_(origin).mean(1, keepdim=True)
            scaled = values.sub_(offset)
        products = torch.bmm(scaled.permute(2, 0, 1), values.permute(2, 1, 0))
        if self.validate and not math.isfinite(products.sum()):
            _inputs.check_finite(preds=preds, target=target)
        return products, origin[:, 0], offset[:, 0], count, rows

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        check_same_outputs(a[1], b[1])
        (products, origin, offset, count, rows), more = a, b[3]
        if isinstance(count, Tensor) or isinstance(more, Tensor):
            count, more = (torch.as_tensor(x, device=origin.device).double() for x in (count, more))
            origin = torch.where(count > 0, origin, b[1])
        total = count + more
        share = more / (total + (total == 0))
        gap = (b[1] - origin).add_(b[2]).sub_(offset)
        products = torch.baddbmm(
            products + b[0], (gap * (count * share)).T[..., None], gap.T[:, None]
        )
        return products, origin, offset + gap * share, total, rows + b[4]


class _VarianceMetric(_MomentMetric):
    def __init__(
        self, multioutput: Multioutput = "uniform_average", **options: Unpack[Options]
    ) -> None:
        super().__init__(None, **options)
        choices = "uniform_average", "raw_values", "variance_weighted"
        self._multioutput = _inputs.one_of("multioutput", multioutput, *choices)

    def _explained(self, residual: Any, variance: Any) -> Any:
        """As in scikit-learn, a constant target scores 1 if there is no residual, and else 0."""
        values = np.where(variance > 0, 1 - residual / (variance + (variance == 0)), residual == 0)
        if self._multioutput == "raw_values":
            return values
        weighted = self._multioutput == "variance_weighted" and variance.any()
        return values @ variance / variance.sum() if weighted else values.mean()

    def _undefined(self, products: Any, cause: str) -> Any:
        shape = len(products) if self._multioutput == "raw_values" else ()
        return np.full(shape, undefined(self.name, cause))


class R2Score(_VarianceMetric):
    """`1 - sum((preds - target)^2) / sum((target - mean)^2)`, for `[N]` or `[N, outputs]`.

    Args:
        adjusted: the number of regressors, for the adjusted score. `N` is then the total weight.
        multioutput: how columns combine: `"uniform_average"`, `"variance_weighted"`, or
            `"raw_values"` for one value each.

    Example:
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

    def _value(self, *statistics: Any) -> Any:
        products, origin, offset, count, rows = statistics
        if not count.all():
            return self._undefined(products, "there are no samples")
        if np.maximum(rows, count).min() < 2:
            return self._undefined(products, "there is only one sample")
        residual = products[:, _ERROR, _ERROR] + count * (origin[_ERROR] + offset[_ERROR]) ** 2
        value, size = self._explained(residual, products[:, _TARGET, _TARGET]), count.min()
        if not self._regressors:
            return value
        if size <= self._regressors + 1:
            return self._undefined(products, f"adjusted={self._regressors} needs more samples")
        return 1 - (1 - value) * (size - 1) / (size - self._regressors - 1)


class ExplainedVariance(_VarianceMetric):
    """`1 - var(preds - target) / var(target)`. See `R2Score` for shapes and `multioutput`.

    Example:
        >>> from pentad.metrics import ExplainedVariance
        >>> ExplainedVariance()([11.0, 12.0, 13.0], [1.0, 2.0, 3.0])
        tensor(1.)
    """

    def _value(self, *statistics: Any) -> Any:
        products, _, _, count, _ = statistics
        if not count.all():
            return self._undefined(products, "there are no samples")
        return self._explained(products[:, _ERROR, _ERROR], products[:, _TARGET, _TARGET])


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

    Example:
        >>> from pentad.metrics import PearsonCorrCoef
        >>> PearsonCorrCoef()([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])
        tensor(0.5000)
    """

    def __init__(self, num_outputs: int = 1, **options: Unpack[Options]) -> None:
        outputs = _inputs.whole("num_outputs", num_outputs, 1)
        super().__init__(outputs if outputs > 1 else None, **options)

    def _value(self, *statistics: Any) -> Any:
        products, _, _, count, _ = statistics
        if not count.any():
            return self._without_samples()
        variances = products[:, _PREDS, _PREDS], products[:, _TARGET, _TARGET]
        return _correlation(self.name, products[:, _PREDS, _TARGET], *variances)

    def _without_samples(self) -> Any:
        return np.full(self._outputs or (), undefined(self.name))


class SpearmanCorrCoef(SampleMetric):
    """`PearsonCorrCoef` of the ranks, where tied values share their mean rank.

    Example:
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
        columns = _as_columns(batch)
        check_outputs(columns[1], self._outputs)
        if self.validate:
            _inputs.extremes("preds", columns[0])
            _inputs.extremes("target", columns[1])
        return _samples.keep(*columns)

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
