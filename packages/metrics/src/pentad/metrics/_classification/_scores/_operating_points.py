"""Single points of the ROC and precision-recall curves: the equal error rate, and the best ones."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._classification._scores._threshold_counts import ThresholdCounts, why_undefined
from pentad.metrics._classification._scores._threshold_metric import ThresholdMetric, Thresholds
from pentad.metrics._classification._task import Labels, Task, TaskName
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of, value_of
from pentad.metrics._core._inputs import Data, Scores
from pentad.metrics._core._undefined import undefined

# A rate this close to its bound meets it, however its sums were rounded.
_ROUNDING = 1e-12


class _Rates(NamedTuple):
    """At each threshold, from the highest down."""

    thresholds: Any
    sensitivity: Any
    specificity: Any
    precision: Any


class _PointMetric(ThresholdMetric):
    _is_roc: ClassVar[bool] = True
    #: The numbers that a class's value has.
    _size: ClassVar[int]

    @abc.abstractmethod
    def _point(self, rates: _Rates) -> tuple[float, ...]: ...

    def _rates(self, counts: ThresholdCounts) -> _Rates:
        hits, false = np.cumsum(counts.positive), np.cumsum(counts.negative)
        positives, negatives, thresholds = hits[-1], false[-1], counts.scores
        if self._cuts is not None:
            hits, false, thresholds = hits[:-1], false[:-1], self._cuts.numpy()[::-1]
        elif self._is_roc:
            hits, false, thresholds = (
                np.append(0, hits),
                np.append(0, false),
                np.append(np.inf, thresholds),
            )
        with np.errstate(invalid="ignore"):
            return _Rates(
                thresholds, hits / positives, (negatives - false) / negatives, hits / (hits + false)
            )

    def _from_counts(self, counts: Iterator[ThresholdCounts]) -> Any:
        points = []
        for index, each in enumerate(counts):
            if cause := why_undefined(each, self._is_roc):
                where = "" if self._is_single else f"for the class {index}, "
                points.append((undefined(self.name, where + cause),) * self._size)
            else:
                points.append(self._point(self._rates(each)))
        return self._arranged(np.array(points, np.float64))

    def _arranged(self, points: Any) -> Any:
        return tuple(points[0] if self._is_single else points.T)

    def _without_samples(self) -> Any:
        return self._arranged(np.full((self._columns, self._size), undefined(self.name)))


class EER(_PointMetric):
    """The equal error rate: the mean of the two error rates where they are closest.

    Beyond binary there is one for each class, unless `average` is `"micro"` or `"macro"`. See
    `AUROC` for the other arguments.

    Examples:
        >>> from pentad.metrics import EER
        >>> EER("binary")([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        tensor(0.5000)
    """

    higher_is_better = False
    _size = 1

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Literal["micro", "macro", "none"] | None = None,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores).with_labels(labels)
        _inputs.one_of("average", average, "micro", "macro", "none", None)
        super().__init__(form, average or "none", None, thresholds, **options)

    def _point(self, rates: _Rates) -> tuple[float, ...]:
        gaps = np.abs(rates.sensitivity - rates.specificity)
        best = (gaps <= gaps.min() + _ROUNDING).argmax()
        return (1 - (rates.sensitivity[best] + rates.specificity[best]) / 2,)

    def _arranged(self, points: Any) -> Any:
        (values,) = super()._arranged(points)
        if self._average != "macro":
            return values
        return math.nan if np.isnan(values).all() else np.nanmean(values)


class _BestPoint(_PointMetric):
    _size = 2
    #: The rate that is made as great as it can be, and the one that has a bound.
    _free: ClassVar[str]
    _bounded: ClassVar[str]

    def _configure(
        self, form: Task, labels: Labels, least: float, thresholds: Thresholds, options: Options
    ) -> None:
        if not 0 <= least <= 1:
            raise ValueError(f"the least {self._bounded}, {least}, must lie from 0 to 1")
        super().__init__(form.with_labels(labels), "none", None, thresholds, **options)
        self._least = float(least)

    def _point(self, rates: _Rates) -> tuple[float, ...]:
        free, bounded = getattr(rates, self._free), getattr(rates, self._bounded)
        rows = np.flatnonzero((bounded >= self._least - _ROUNDING) & ~np.isnan(free))
        if not len(rows):
            return 0, 1e6 if self._like_torchmetrics and self._is_roc else math.nan
        # Of equally good points, that with the best other rate, and then the highest threshold.
        for rate in (free,) if self._like_torchmetrics and self._is_roc else (free, bounded):
            rows = rows[rate[rows] >= rate[rows].max() - _ROUNDING]
        best = rows[0]
        return free[best], rates.thresholds[best] if free[best] or self._is_roc else math.nan

    def _value(self, *statistics: Any) -> Any:
        value, threshold = super()._value(*statistics)
        if self._like_torchmetrics and self._cuts is None:  # Its thresholds are probabilities.
            scores = self._samples(*statistics)[0]
            is_logits = scores.min() < 0 or scores.max() > 1
            threshold = (1 + np.tanh(threshold / 2)) / 2 if is_logits else np.minimum(threshold, 1)
        return value, threshold


class RecallAtFixedPrecision(_BestPoint):
    """`(recall, threshold)`: the greatest recall at a precision of at least `min_precision`.

    A score from the threshold up is a positive. If no threshold will do, they are 0 and NaN. Beyond
    binary, each has a value for each class. See `AUROC` for the other arguments.

    Examples:
        >>> from pentad.metrics import RecallAtFixedPrecision
        >>> metric = RecallAtFixedPrecision("binary", min_precision=1.0)
        >>> metric([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        (tensor(0.5000), tensor(0.8000))
    """

    _free, _bounded, _is_roc = "sensitivity", "precision", False

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        min_precision: float,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(form, labels, min_precision, thresholds, options)


class PrecisionAtFixedRecall(_BestPoint):
    """`(precision, threshold)`, the best at `min_recall`. See `RecallAtFixedPrecision`.

    Examples:
        >>> from pentad.metrics import PrecisionAtFixedRecall
        >>> metric = PrecisionAtFixedRecall("binary", min_recall=1.0)
        >>> metric([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        (tensor(0.6667), tensor(0.3500))
    """

    _free, _bounded, _is_roc = "precision", "sensitivity", False

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        min_recall: float,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(form, labels, min_recall, thresholds, options)


class SensitivityAtSpecificity(_BestPoint):
    """`(sensitivity, threshold)`, the best at `min_specificity`. See `RecallAtFixedPrecision`.

    Examples:
        >>> from pentad.metrics import SensitivityAtSpecificity
        >>> metric = SensitivityAtSpecificity("binary", min_specificity=0.5)
        >>> metric([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        (tensor(1.), tensor(0.3500))
    """

    _free, _bounded, _is_roc = "sensitivity", "specificity", True

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        min_specificity: float,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(form, labels, min_specificity, thresholds, options)


class SpecificityAtSensitivity(_BestPoint):
    """`(specificity, threshold)`, the best at `min_sensitivity`. See `RecallAtFixedPrecision`.

    Examples:
        >>> from pentad.metrics import SpecificityAtSensitivity
        >>> metric = SpecificityAtSensitivity("binary", min_sensitivity=1.0)
        >>> metric([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        (tensor(0.5000), tensor(0.3500))
    """

    _free, _bounded, _is_roc = "specificity", "sensitivity", True

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        min_sensitivity: float,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(form, labels, min_sensitivity, thresholds, options)


def eer(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Literal["micro", "macro", "none"] | None = None,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`EER` of one batch."""
    metric = EER(
        task,
        num_classes,
        num_labels,
        average=average,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def recall_at_fixed_precision(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    min_precision: float,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> tuple[Tensor, Tensor]:
    """`RecallAtFixedPrecision` of one batch."""
    metric = RecallAtFixedPrecision(
        task,
        num_classes,
        num_labels,
        min_precision=min_precision,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        validate=validate,
    )
    value: tuple[Tensor, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value


def precision_at_fixed_recall(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    min_recall: float,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> tuple[Tensor, Tensor]:
    """`PrecisionAtFixedRecall` of one batch."""
    metric = PrecisionAtFixedRecall(
        task,
        num_classes,
        num_labels,
        min_recall=min_recall,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        validate=validate,
    )
    value: tuple[Tensor, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value


def sensitivity_at_specificity(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    min_specificity: float,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> tuple[Tensor, Tensor]:
    """`SensitivityAtSpecificity` of one batch."""
    metric = SensitivityAtSpecificity(
        task,
        num_classes,
        num_labels,
        min_specificity=min_specificity,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        validate=validate,
    )
    value: tuple[Tensor, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value


def specificity_at_sensitivity(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    min_sensitivity: float,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> tuple[Tensor, Tensor]:
    """`SpecificityAtSensitivity` of one batch."""
    metric = SpecificityAtSensitivity(
        task,
        num_classes,
        num_labels,
        min_sensitivity=min_sensitivity,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        validate=validate,
    )
    value: tuple[Tensor, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value
