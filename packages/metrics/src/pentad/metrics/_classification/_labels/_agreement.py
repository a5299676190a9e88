"""Agreement beyond chance: the Matthews correlation (MCC) and Cohen's kappa."""

from __future__ import annotations

import math
from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._classification._labels._confusion_counts import (
    ConfusionCounts,
    StatScoresMetric,
    chosen_cells,
    confusion,
)
from pentad.metrics._classification._labels._decision import (
    DecisionRule,
)
from pentad.metrics._classification._task import InputFormat, Labels, Task, TaskName
from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, Scores
from pentad.metrics._core._undefined import undefined


class MatthewsCorrCoef(StatScoresMetric):
    """The correlation of predicted with true classes; 0 if either has only one, as in scikit-learn.

    A multilabel task counts each label as one binary answer. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import MatthewsCorrCoef
        >>> MatthewsCorrCoef("binary")([0, 1, 1, 1], [0, 0, 1, 1])
        tensor(0.5774)
    """

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels).with_format(input_format)
        super().__init__("counts", DecisionRule(form, threshold), **options)

    def _from_counts(self, counts: ConfusionCounts) -> Any:
        tp, fp, fn, tn = counts
        if self._task.kind == "multilabel":
            tp, fp, fn, tn = (x.sum(keepdims=True) for x in counts)
        actual, predicted = tp + fn, tp + fp
        if self._task.kind == "multilabel":
            spread = (actual @ (tn + fp)) * (predicted @ (tn + fn))
        else:
            spread = (actual @ (actual.sum() - actual)) * (
                predicted @ (predicted.sum() - predicted)
            )
        return (tp @ tn - fp @ fn) / math.sqrt(spread) if spread else 0.0


class CohenKappa(StatScoresMetric):
    """One minus the disagreement over the disagreement that chance would give.

    The task is binary or multiclass. The other arguments are those of `Precision`.

    Args:
        weights: `"linear"` or `"quadratic"` makes a mistake cost the distance between the two
            class numbers, or its square.

    Examples:
        >>> from pentad.metrics import CohenKappa
        >>> CohenKappa("binary")([0, 1, 1, 1], [0, 0, 1, 1])
        tensor(0.5000)
    """

    def __init__(
        self,
        task: Literal["binary", "multiclass"],
        num_classes: int | None = None,
        *,
        weights: Literal["linear", "quadratic", "none"] | None = None,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, None, ignore_index, scores, ("binary", "multiclass"))
        form = form.with_labels(labels, selects=True).with_format(input_format)
        super().__init__("counts", DecisionRule(form, threshold), **options)
        _inputs.one_of("weights", weights, "linear", "quadratic", "none", None)
        # With two classes, every distance is 1.
        self._power = {"linear": 1, "quadratic": 2}.get(weights or "", 0) if form.size > 2 else 0
        if not self._is_of_counts():
            self._key = ("confusion", *self._decision.key)

    def _is_of_counts(self) -> bool:
        return not self._power and self._task.chosen is None

    def _count(self, batch: Batch, samples: int) -> Statistics:
        return (
            super()._count(batch, samples) if self._is_of_counts() else confusion(self._task, batch)
        )

    def _check_counts(self, statistics: Statistics) -> None:
        if self._is_of_counts():
            super()._check_counts(statistics)
        else:
            _layout.check(statistics, _layout.Leaf((self._task.size**2,)))

    def _value(self, *statistics: Any) -> Any:
        if self._is_of_counts():
            return super()._value(*statistics)
        table = statistics[0].reshape(self._task.size, -1).astype(np.float64)
        table = chosen_cells(self._task, table)
        if not table.any():
            return self._without_samples()
        classes = np.arange(len(table))
        distance = np.abs(classes[:, None] - classes)
        cost = distance**self._power * (distance > 0)
        return self._kappa((table * cost).sum(), table.sum(1) @ cost @ table.sum(0) / table.sum())

    def _from_counts(self, counts: ConfusionCounts) -> Any:
        actual, predicted = counts.tp + counts.fn, counts.tp + counts.fp
        return self._kappa(counts.fn.sum(), actual @ (predicted.sum() - predicted) / actual.sum())

    def _kappa(self, observed: float, expected: float) -> float:
        if expected:
            return 1 - observed / expected
        return undefined(self.name, "targets and predictions hold only one class")


def matthews_corrcoef(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MatthewsCorrCoef` of one batch."""
    metric = MatthewsCorrCoef(
        task,
        num_classes,
        num_labels,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def cohen_kappa(
    preds: Data,
    target: Data,
    task: Literal["binary", "multiclass"],
    num_classes: int | None = None,
    *,
    weights: Literal["linear", "quadratic", "none"] | None = None,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`CohenKappa` of one batch."""
    metric = CohenKappa(
        task,
        num_classes,
        weights=weights,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
