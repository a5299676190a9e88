"""The confusion matrix, MCC, Cohen's kappa and exact match (subset accuracy)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification import _plots
from pentad.metrics._classification._labels._stat_scores import (
    StatScores,
    StatScoresMetric,
    confusion,
)
from pentad.metrics._classification._task import DecisionRule, Task, TaskName
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, Scores
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics import _weighted_sums

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes


class ConfusionMatrix(CatalogueMetric):
    """The weight of each true class (rows) and predicted class (columns).

    `[C, C]`; for a multilabel task, `[L, 2, 2]`. It is int64 unless it is normalized or a weight
    is floating. The other arguments are those of `Precision`.

    Args:
        normalize: divides by the sum of each row (`"true"`), column (`"pred"`) or of `"all"`.

    Examples:
        >>> from pentad.metrics import ConfusionMatrix
        >>> ConfusionMatrix("binary")([0, 1, 1], [0, 0, 1]).tolist()
        [[1, 1], [0, 1]]
    """

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        normalize: Literal["true", "pred", "all", "none"] | None = None,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        **options: Unpack[Options],
    ) -> None:
        decision = DecisionRule(
            Task.of(task, num_classes, num_labels, ignore_index, scores), threshold
        )
        super().__init__(
            ("confusion" if task == "multiclass" else "counts", *decision.key), **options
        )
        self._decision, size = decision, decision.task.size
        self._shape = (size, 2, 2) if task == "multilabel" else (size, size)
        _inputs.one_of("normalize", normalize, "true", "pred", "all", "none", None)
        self._axis = {"true": (-1,), "pred": (-2,), "all": (-2, -1)}.get(normalize or "none")

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = self._decision.rows(preds, target, weight, self.validate)
        return () if batch is None else confusion(self._decision.task, batch)

    def _value(self, table: Any) -> Any:
        table = table.reshape(self._shape)
        if self._axis is None:
            return table
        sums = table.sum(self._axis, keepdims=True)
        return table / np.where(sums > 0, sums, 1)

    def _without_samples(self) -> Any:
        return self._value(np.zeros(self._shape, np.int64))

    def plot(self, ax: Axes | None = None, labels: Sequence[str] | None = None) -> _plots.Plot:
        """Draws `value()`, so every rank must call it. Returns the figure and the axes."""
        return _plots.matrix(self.name, self.value().cpu().numpy(), ax, labels)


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
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        super().__init__(DecisionRule(form, threshold), **options)

    def _from_counts(self, counts: StatScores) -> Any:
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
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, None, ignore_index, scores, ("binary", "multiclass"))
        super().__init__(DecisionRule(form, threshold), **options)
        _inputs.one_of("weights", weights, "linear", "quadratic", "none", None)
        # With two classes, every distance is 1.
        self._power = {"linear": 1, "quadratic": 2}.get(weights or "", 0) if form.size > 2 else 0
        if self._power:
            self._key = ("confusion", *self._decision.key)

    def _count(self, batch: Batch) -> Statistics:
        return confusion(self._task, batch) if self._power else super()._count(batch)

    def _value(self, table: Any, predicted: Any = None) -> Any:
        if not self._power or not table.any():
            return super()._value(table, predicted)
        classes = np.arange(self._task.size)
        table = table.reshape(len(classes), -1).astype(np.float64)
        cost = np.abs(classes[:, None] - classes) ** self._power
        return self._kappa((table * cost).sum(), table.sum(1) @ cost @ table.sum(0) / table.sum())

    def _from_counts(self, counts: StatScores) -> Any:
        actual, predicted = counts.tp + counts.fn, counts.tp + counts.fp
        return self._kappa(counts.fn.sum(), actual @ (predicted.sum() - predicted) / actual.sum())

    def _kappa(self, observed: float, expected: float) -> float:
        if expected:
            return 1 - observed / expected
        return undefined(self.name, "targets and predictions hold only one class")


class ExactMatch(CatalogueMetric):
    """The share of samples in which every answer is right. See `Precision` for the arguments.

    A sample is a row of dim 0; for a multilabel task, the `L` labels of one position.

    Examples:
        >>> from pentad.metrics import ExactMatch
        >>> ExactMatch("multilabel", num_labels=2)([[1, 0], [1, 1]], [[1, 1], [1, 1]])
        tensor(0.5000)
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
        **options: Unpack[Options],
    ) -> None:
        decision = DecisionRule(
            Task.of(task, num_classes, num_labels, ignore_index, scores), threshold
        )
        super().__init__(("exact match", *decision.key), **options)
        self._decision = decision

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        target = _inputs.tensor("target", target)
        batch = self._decision.rows(preds, target, weight, self.validate)
        if batch is None:
            return ()
        multilabel = self._decision.task.kind == "multilabel"
        rows = batch.target.shape[0] if multilabel or not target.dim() else target.shape[0]
        right = (batch.preds == batch.target).reshape(rows, -1).all(1)
        if batch.weight is None:
            return _weighted_sums.total(right, None)
        each = batch.weight.reshape(rows, -1)
        most = each.amax(1, keepdim=True)
        if self.validate and bool(torch.any((each != 0) & (each != most))):
            raise ValueError("weight differs within a sample, which counts as a whole")
        return _weighted_sums.total(right, most[:, 0])

    def _value(self, right: Any, weight: Any) -> Any:
        return self._ratio(right, weight)


def confusion_matrix(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    normalize: Literal["true", "pred", "all", "none"] | None = None,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ConfusionMatrix` of one batch."""
    metric = ConfusionMatrix(
        task,
        num_classes,
        num_labels,
        normalize=normalize,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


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
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def exact_match(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ExactMatch` of one batch."""
    metric = ExactMatch(
        task,
        num_classes,
        num_labels,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
