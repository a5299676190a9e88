"""The base of the metrics that are a ratio by class, then a micro, macro or weighted average."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar, Unpack

import numpy as np
import torch

from pentad.metrics._classification._labels._confusion_counts import (
    ConfusionCounts,
    StatScoresMetric,
)
from pentad.metrics._classification._labels._decision import (
    DecisionRule,
    MultidimAverage,
)
from pentad.metrics._classification._task import Average, InputFormat, Labels, Task, TaskName
from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._inputs import Batch, Scores
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._weighted_sums import sample_weights


class RatioMetric(StatScoresMetric):
    #: With `top_k`, TorchMetrics' macro average leaves out a class that is only predicted.
    _top_k_covers_targets: ClassVar[bool] = False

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
        zero_division: float = 0,
        top_k: int = 1,
        multidim_average: MultidimAverage = "global",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels, selects=True).with_format(input_format)
        decision = DecisionRule(form, threshold, top_k)
        self._configure(decision, average, multidim_average, zero_division, options)

    def _configure(
        self,
        decision: DecisionRule,
        average: Average,
        multidim_average: MultidimAverage,
        zero_division: float,
        options: Options,
    ) -> None:
        super().__init__("counts", decision, multidim_average, **options)
        self._average = decision.task.average(average)
        if not (isinstance(zero_division, float) and math.isnan(zero_division)):
            _inputs.one_of("zero_division", zero_division, 0, 1, math.nan)
        self._zero_division = float(zero_division)
        if average == "samples":
            if self._by_sample:
                raise ValueError("average='samples' needs multidim_average='global'")
            # The statistics are a sum of this very ratio, which no other metric can share.
            ratio = type(self).__name__, str(self._zero_division), self._task.chosen
            self._key = ("mean of samples", *decision.key, *ratio)

    def _counts_names(self, axes: int) -> bool:
        return self._average != "binary" and super()._counts_names(axes)

    def _count(self, batch: Batch, samples: int) -> Statistics:
        if self._average != "samples":
            return super()._count(batch, samples)
        given, true = batch.preds.bool(), batch.target.bool()
        each = torch.ones_like(batch.target) if batch.weight is None else batch.weight
        counted = each != 0
        if self._task.chosen is not None:
            counted &= counted.new_tensor([x in self._task.chosen for x in range(self._task.size)])
        cells = given & true, given & ~true, ~given & true, ~given & ~true
        counts = ConfusionCounts(*((cell & counted).sum(1).double() for cell in cells))
        (above, below), weight = self._fraction(counts), sample_weights(each, self.validate)
        if math.isnan(self._zero_division):
            weight = weight * (below > 0)
        return _weighted_sums.total(
            torch.where(below > 0, above / below, self._zero_division), weight
        )

    def _check_counts(self, statistics: Statistics) -> None:
        if self._average == "samples":
            _layout.check(statistics, _layout.Leaf(), _layout.Leaf())
        else:
            super()._check_counts(statistics)

    def _is_of_counts(self) -> bool:
        return self._average != "samples" and super()._is_of_counts()

    def _value(self, *statistics: Any) -> Any:
        return (
            self._ratio(*statistics) if self._average == "samples" else super()._value(*statistics)
        )

    @abc.abstractmethod
    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        """The numerator and the denominator."""

    def _covered(self, counts: ConfusionCounts) -> Any:
        """The classes that an average covers."""
        if self._task.chosen is not None:
            return np.ones(len(counts.tp), bool)
        if self._task.kind == "multilabel":
            return sum(counts) > 0
        covered = counts.tp + counts.fp + counts.fn > 0
        if self._like_torchmetrics and self._top_k_covers_targets and self._decision.top_k > 1:
            covered = counts.tp + counts.fn > 0
        ignored = self._task.ignore_index if self._task.names is None else None
        if ignored is not None and 0 <= ignored < len(covered):
            covered[ignored] = False
        return covered

    def _from_counts(self, counts: ConfusionCounts) -> Any:
        if self._task.chosen is not None:
            counts = ConfusionCounts(*(x[list(self._task.chosen)] for x in counts))
        above, below = self._fraction(counts)
        if self._average in ("micro", "binary"):
            above, below = (x.sum() if self._average == "micro" else x[1] for x in (above, below))
            return above / below if below else self._zero_division
        empty = below <= 0
        values = above / np.where(empty, 1, below)
        values[empty] = self._zero_division
        if self._average == "none":
            return values
        covered = self._covered(counts)
        if math.isnan(self._zero_division):
            covered &= ~empty
        values = values[covered]
        if self._average == "weighted":
            support = (counts.tp + counts.fn)[covered]
            if support.any():
                return values @ support / support.sum()
        return values.sum() / len(values) if len(values) else self._zero_division

    def _without_samples(self) -> Any:
        classes = [len(self._task.chosen or range(self._task.size))] * (self._average == "none")
        return np.full([0] * self._by_sample + classes, undefined(self.name))
