"""The base of the classification metrics, with `scores="auto"`."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

from pentad.metrics._classification._task import Task
from pentad.metrics._core import _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Batch


class BothScales(NamedTuple):
    """The statistics under `scores="auto"`, which are kept as a plain tuple."""

    #: The number of batches with a score outside [0, 1].
    outside: Any
    as_logits: Statistics
    #: Empty once such a score has been noticed.
    as_probs: Statistics


class TaskMetric(CatalogueMetric):
    """A subclass merges, checks and evaluates the statistics of one scale."""

    def __init__(self, key: tuple[Any, ...], task: Task, **options: Unpack[Options]) -> None:
        super().__init__(key, **options)
        self._task = task

    @abc.abstractmethod
    def _needs_scale(self) -> bool:
        """Whether the statistics of probabilities differ from those of logits."""

    def _keeps_both(self) -> bool:
        return self._task.auto and self._needs_scale()

    def _keep_both(self) -> None:
        """Changes to `scores="auto"`, and starts afresh."""
        self._task, self._key = dataclasses.replace(self._task, auto=True), (*self._key, "auto")
        self.reset()

    def _by_scale(self, batch: Batch, of_batch: Callable[[Batch, bool], Statistics]) -> Statistics:
        """A batch's statistics, from a function of the batch and of whether it holds logits."""
        if not self._keeps_both():
            return of_batch(batch, self._task.logits)
        as_logits, inside = of_batch(batch, True), batch.preds.clamp(0, 1)
        outside = (inside != batch.preds).any().long()
        if self.validate and bool(outside):
            return outside, as_logits, ()
        return outside, as_logits, of_batch(batch._replace(preds=inside), False)

    def merge(self, a: Any, b: Any) -> Any:
        if not (a and b and self._keeps_both()):
            return super().merge(a, b)
        x, y = BothScales(*a), BothScales(*b)
        as_probs = x.as_probs and y.as_probs and self._merge(x.as_probs, y.as_probs)
        return x.outside + y.outside, self._merge(x.as_logits, y.as_logits), as_probs

    def _resolved(self, statistics: Statistics) -> Statistics:
        """The statistics that the value is taken from."""
        if not (statistics and self._keeps_both()):
            return statistics
        both = BothScales(*statistics)
        return both.as_logits if both.outside else both.as_probs

    def _evaluate(self, statistics: Statistics) -> Any:
        return super()._evaluate(self._resolved(statistics))

    def _check_statistics(self, statistics: Any) -> None:
        if not (isinstance(statistics, tuple) and statistics and self._keeps_both()):
            super()._check_statistics(statistics)
            return
        if len(statistics) != len(BothScales._fields):
            _layout.damaged("it lacks the statistics of one scale")
        _layout.check(statistics[:1], _layout.Leaf())
        for each in statistics[1:]:
            super()._check_statistics(each)
