"""The counts themselves: true and false positives and negatives."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._classification._labels._confusion_counts import (
    ConfusionCounts,
    StatScoresMetric,
)
from pentad.metrics._classification._labels._decision import DecisionRule, MultidimAverage
from pentad.metrics._classification._task import Average, InputFormat, Labels, Task, TaskName
from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, Scores


class StatScores(StatScoresMetric):
    """`[tp, fp, tn, fn, support]`, or a row of them for each class with `average=None`.

    A `"micro"` average sums the classes' rows, and the others are their means. Counts are int64
    unless a weight is floating. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import StatScores
        >>> StatScores("binary")([1, 1, 0, 0, 0], [1, 0, 0, 0, 1])
        tensor([1, 1, 2, 1, 2])
    """

    higher_is_better = None  # type: ignore[assignment]

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Average = "binary",
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        top_k: int = 1,
        multidim_average: MultidimAverage = "global",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels, selects=True).with_format(input_format)
        super().__init__(
            "counts", DecisionRule(form, threshold, top_k), multidim_average, **options
        )
        self._average = _inputs.one_of(
            "average", form.average(average), "binary", "micro", "macro", "weighted", "none"
        )

    def _counts_names(self, axes: int) -> bool:
        return self._average != "binary" and super()._counts_names(axes)

    def _is_of_counts(self) -> bool:
        return False

    def _from_counts(self, counts: ConfusionCounts) -> Any:
        rows = np.stack([counts.tp, counts.fp, counts.tn, counts.fn, counts.tp + counts.fn], 1)
        rows = rows if self._task.chosen is None else rows[list(self._task.chosen)]
        if self._average in ("binary", "none"):
            return rows[1] if self._average == "binary" else rows
        if self._average == "micro":
            return rows.sum(0)
        is_weighted = self._average == "weighted" and rows[:, 4].any()
        return np.average(rows, 0, rows[:, 4] if is_weighted else None)

    def _value(self, *statistics: Any) -> Any:
        found = super()._value(*statistics)
        is_whole = all(x is None or x.dtype.kind == "i" for x in _pytree.leaves(statistics))
        return (
            found.astype(np.int64)
            if is_whole and self._average not in ("macro", "weighted")
            else found
        )

    def _without_samples(self) -> Any:
        classes = [len(self._task.chosen or range(self._task.size))] * (self._average == "none")
        return np.zeros([0] * self._by_sample + classes + [5], np.int64)


def stat_scores(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    top_k: int = 1,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`StatScores` of one batch."""
    metric = StatScores(
        task,
        num_classes,
        num_labels,
        average=average,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        top_k=top_k,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
