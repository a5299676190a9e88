"""Pearson's and Spearman's correlation, and Lin's concordance correlation."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, real_pair
from pentad.metrics._core._undefined import undefined
from pentad.metrics._regression._moment_metric import MomentMetric
from pentad.metrics._regression._outputs import check_columns
from pentad.metrics._statistics import _samples
from pentad.metrics._statistics._moments import Moments
from pentad.metrics._statistics._samples import SampleMetric


def _correlation(name: str, both: Any, first: Any, second: Any) -> Any:
    scale = np.sqrt(first) * np.sqrt(second)
    if not scale.all():
        scale = np.where(scale > 0, scale, undefined(name, "preds or target is constant"))
    values = np.clip(both / scale, -1, 1)
    return values if len(values) > 1 else values[0]


class PearsonCorrCoef(MomentMetric):
    """The linear correlation of `[N]` inputs, or of each column of `[N, outputs]` inputs.

    Args:
        num_outputs: above 1, the number of columns that every batch must have.

    Examples:
        >>> from pentad.metrics import PearsonCorrCoef
        >>> PearsonCorrCoef()([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])
        tensor(0.5000)
    """

    higher_is_better = True

    def __init__(self, num_outputs: int = 1, **options: Unpack[Options]) -> None:
        outputs = _inputs.integer("num_outputs", num_outputs, 1)
        super().__init__(outputs if outputs > 1 else None, of_error=False, **options)

    def _from_moments(self, moments: Moments) -> Any:
        if not moments.weight.any():
            return self._without_samples()
        return _correlation(self.name, moments.xy, moments.xx, moments.yy)

    def _without_samples(self) -> Any:
        return np.full(self._outputs or (), undefined(self.name))


class ConcordanceCorrCoef(PearsonCorrCoef):
    """Lin's `2 cov / (var(preds) + var(target) + (the means' gap)^2)`. See `PearsonCorrCoef`.

    Examples:
        >>> from pentad.metrics import ConcordanceCorrCoef
        >>> ConcordanceCorrCoef()([1.0, 3.0], [3.0, 5.0])
        tensor(0.3333)
    """

    def _from_moments(self, moments: Moments) -> Any:
        if not moments.weight.any():
            return self._without_samples()
        gap = (moments.x_origin - moments.y_origin) + (moments.x_offset - moments.y_offset)
        # TorchMetrics' variances divide by one less than the samples.
        below = moments.xx + moments.yy + (moments.weight - self._like_torchmetrics) * gap**2
        if not below.all():
            below = np.where(below > 0, below, undefined(self.name, "both are the same constant"))
        values = 2 * moments.xy / below
        return values if len(values) > 1 else values[0]


class SpearmanCorrCoef(SampleMetric):
    """`PearsonCorrCoef` of the ranks, where tied values share their mean rank.

    Examples:
        >>> from pentad.metrics import SpearmanCorrCoef
        >>> SpearmanCorrCoef()([1.0, 2.0, 30.0], [1.0, 300.0, 2.0])
        tensor(0.5000)
    """

    higher_is_better = True

    def __init__(self, num_outputs: int = 1, **options: Unpack[Options]) -> None:
        outputs = _inputs.integer("num_outputs", num_outputs, 1)
        super().__init__(("pairs", outputs), **options)
        self._outputs = outputs

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = real_pair(preds, target, weight, self.validate)
        if not batch.preds.numel():
            return ()
        check_columns(batch.target, self._outputs)
        if self.validate:
            _inputs.min_max("preds", batch.preds)
            _inputs.min_max("target", batch.target)
        return _samples.keep(*(x if x is None or x.dim() == 2 else x.reshape(-1, 1) for x in batch))

    def _check_layout(self, statistics: Statistics) -> None:
        row = _layout.real((self._outputs if self._outputs > 1 else None,))
        _layout.check_samples(statistics, row, row)

    def _from_samples(self, *arrays: Any) -> Any:
        preds, target, weight = arrays
        weight = np.ones(preds.shape) if weight is None else weight
        sums = []
        for first, second, each in zip(preds.T, target.T, weight.T, strict=True):
            a, b = _centered_ranks(first, each), _centered_ranks(second, each)
            sums.append([(each * x * y).sum() for x, y in ((a, b), (a, a), (b, b))])
        return _correlation(self.name, *np.array(sums).T)

    def _without_samples(self) -> Any:
        return np.full(self._outputs if self._outputs > 1 else (), undefined(self.name))


def _centered_ranks(values: Any, weight: Any) -> Any:
    places = np.unique(values, return_inverse=True)[1]
    tied = np.bincount(places, weight)
    running = np.cumsum(tied)
    return (running - tied / 2 - running[-1] / 2)[places]


def pearson_corrcoef(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`PearsonCorrCoef` of one batch."""
    metric = PearsonCorrCoef(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def spearman_corrcoef(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`SpearmanCorrCoef` of one batch."""
    metric = SpearmanCorrCoef(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def concordance_corrcoef(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ConcordanceCorrCoef` of one batch."""
    metric = ConcordanceCorrCoef(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
