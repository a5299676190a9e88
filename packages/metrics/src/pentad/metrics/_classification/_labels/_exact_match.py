"""Exact match, or subset accuracy."""

from __future__ import annotations

from typing import Any, Unpack

import torch
from torch import Tensor

from pentad.metrics._classification._labels._decision import (
    DecisionRule,
    LabelMetric,
    MultidimAverage,
)
from pentad.metrics._classification._task import InputFormat, Labels, Task, TaskName
from pentad.metrics._core import _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, Scores
from pentad.metrics._statistics import _samples, _weighted_sums


class ExactMatch(LabelMetric):
    """The share of samples in which every answer is right. See `Precision` for the arguments.

    A sample is a row of dim 0; for a multilabel task, the `L` labels of one position.

    Examples:
        >>> from pentad.metrics import ExactMatch
        >>> ExactMatch("multilabel", num_labels=2)([[1, 0], [1, 1]], [[1, 1], [1, 1]])
        tensor(0.5000)
    """

    higher_is_better = True

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        multidim_average: MultidimAverage = "global",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels).with_format(input_format)
        super().__init__("exact match", DecisionRule(form, threshold), multidim_average, **options)

    def _counts_names(self, axes: int) -> bool:
        return axes < 2 and super()._counts_names(axes)

    def _count(self, batch: Batch, samples: int) -> Statistics:
        rows = len(batch.target) if self._task.kind == "multilabel" else samples
        right = (batch.preds == batch.target).reshape(rows, -1).all(1)
        weight = batch.weight
        if weight is not None:
            weight = _weighted_sums.sample_weights(weight.reshape(rows, -1), self.validate)
            if self._like_torchmetrics:  # A row that is wholly ignored counts as right.
                weight = weight + (weight == 0)
        if not self._by_sample:
            return _weighted_sums.total(right, weight)
        each = (torch.ones_like(right) if weight is None else weight).double().view(samples, -1)
        return self._each_sample(batch, samples, (right.view_as(each) * each).sum(1), each.sum(1))

    def _check_counts(self, statistics: Statistics) -> None:
        check = _layout.check_samples if self._by_sample else _layout.check
        check(statistics, _layout.Leaf(), _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*(_samples.columns(statistics)[:2] if self._by_sample else statistics))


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
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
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
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
