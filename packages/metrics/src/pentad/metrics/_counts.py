"""The statistics of the label metrics: right and wrong answers per class."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch

from pentad.metrics import _tree
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._inputs import Data
from pentad.metrics._sums import count
from pentad.metrics._task import Batch, Decision, Task


class Counts(NamedTuple):
    """Arrays by class or label. A binary task has two classes."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any


class CountMetric(CatalogueMetric):
    """A metric of `Counts`, which take memory in proportion to the classes, not to their square."""

    def __init__(self, decision: Decision, **options: Unpack[Options]) -> None:
        super().__init__(("counts", *decision.key), **options)
        self._decision, self._task = decision, decision.task

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = self._decision.rows(preds, target, weight, self.validate)
        return () if batch is None else self._count(batch)

    def _count(self, batch: Batch) -> Statistics:
        if self._task.kind != "multiclass":
            return confusion(self._task, batch)
        (preds, target, weight), size = batch, self._task.size
        if weight is None and target.is_cpu:  # A call costs a quarter as much in NumPy.
            given, true = preds.numpy(), target.numpy()
            tables = np.bincount(true + size * (given == true), None, 2 * size)
            return torch.from_numpy(tables), torch.from_numpy(np.bincount(given, None, size))
        missed_and_hit = count(torch.add(target, preds == target, alpha=size), weight, 2 * size)
        return missed_and_hit, count(preds, weight, size)

    @abc.abstractmethod
    def _from_counts(self, counts: Counts) -> Any:
        """The value, given at least one sample."""

    def _value(self, *statistics: Any) -> Any:
        counts = self._counts(*statistics)
        return self._without_samples() if counts is None else self._from_counts(counts)

    def _finish_among(self, parts: list[Any], shared: dict[int, Any]) -> Any:
        by_counts = self._is_plain and type(self)._value is CountMetric._value
        if not (by_counts and len(parts) == 1 and parts[0]):
            return self._finish(parts)
        statistics = parts[0]
        if id(statistics) not in shared:
            shared[id(statistics)] = self._counts(*map(_tree.to_array, statistics))
        counts = shared[id(statistics)]
        return self._cast(self._without_samples() if counts is None else self._from_counts(counts))

    def _counts(self, table: Any, predicted: Any = None) -> Counts | None:
        if not np.count_nonzero(table):
            return None
        table = table.astype(np.float64)
        if self._task.kind == "multiclass":
            fn, tp = table[: self._task.size], table[self._task.size :]
            actual, fp = fn + tp, np.maximum(predicted - tp, 0)
            return Counts(tp, fp, fn, actual.sum() - actual - fp)
        if self._task.kind == "binary":
            table = np.stack([table[::-1], table])
        tn, fp, fn, tp = table.reshape(-1, 4).T
        return Counts(tp, fp, fn, tn)


def confusion(task: Task, batch: Batch) -> Statistics:
    """The flat confusion matrix; for a multilabel task, one of 2 x 2 for each label."""
    preds, target, weight = batch
    if task.kind != "multilabel":
        return (count(torch.add(preds, target, alpha=task.size), weight, task.size**2),)
    cells = torch.add(preds, target, alpha=2)
    cells += torch.arange(0, 4 * task.size, 4, device=cells.device)
    return (count(cells, weight, 4 * task.size),)
