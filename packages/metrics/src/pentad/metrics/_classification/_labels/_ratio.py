"""The base of the metrics that are a ratio by class, then a micro, macro or weighted average."""

from __future__ import annotations

import abc
import math
from typing import Any, Unpack

import numpy as np

from pentad.metrics._classification._labels._stat_scores import StatScores, StatScoresMetric
from pentad.metrics._classification._task import Average, DecisionRule, Task, TaskName
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._inputs import Scores
from pentad.metrics._core._undefined import undefined


class RatioMetric(StatScoresMetric):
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
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(DecisionRule(form, threshold), average, zero_division, options)

    def _configure(
        self, decision: DecisionRule, average: Average, zero_division: float, options: Options
    ) -> None:
        super().__init__(decision, **options)
        self._average = decision.task.average(average)
        if not (isinstance(zero_division, float) and math.isnan(zero_division)):
            _inputs.one_of("zero_division", zero_division, 0, 1, math.nan)
        self._zero_division = float(zero_division)

    @abc.abstractmethod
    def _fraction(self, counts: StatScores) -> tuple[Any, Any]:
        """The numerator and the denominator."""

    def _covered(self, counts: StatScores) -> Any:
        """The classes that an average covers."""
        if self._task.kind == "multilabel":
            return sum(counts) > 0
        covered = counts.tp + counts.fp + counts.fn > 0
        ignored = self._task.ignore_index
        if ignored is not None and 0 <= ignored < len(covered):
            covered[ignored] = False
        return covered

    def _from_counts(self, counts: StatScores) -> Any:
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
        return np.full(self._task.size if self._average == "none" else (), undefined(self.name))
