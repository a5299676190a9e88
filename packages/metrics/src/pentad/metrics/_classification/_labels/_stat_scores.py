"""The label metrics' statistics: true and false positives and negatives, by class."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple, Unpack

import numpy as np
import torch

from pentad.metrics._classification._task import DecisionRule, Task
from pentad.metrics._core import _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._core._running_total import Parts
from pentad.metrics._statistics._weighted_sums import bincount


class StatScores(NamedTuple):
    """Arrays by class or label. A binary task has two classes."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any


class StatScoresMetric(CatalogueMetric):
    """A metric of `StatScores`, whose size is linear in the number of classes, not quadratic."""

    def __init__(self, decision: DecisionRule, **options: Unpack[Options]) -> None:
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
        missed_and_hit = bincount(torch.add(target, preds == target, alpha=size), weight, 2 * size)
        return missed_and_hit, bincount(preds, weight, size)

    @abc.abstractmethod
    def _from_counts(self, counts: StatScores) -> Any:
        """The value, given at least one sample."""

    def _value(self, *statistics: Any) -> Any:
        counts = self._counts(*statistics)
        return self._without_samples() if counts is None else self._from_counts(counts)

    def _value_in_collection(self, parts: Parts, shared: dict[int, Any]) -> Any:
        by_counts = self._has_stock_stages and type(self)._value is StatScoresMetric._value
        if not (by_counts and len(parts) == 1 and parts[0]):
            return self._value_of_parts(parts)
        statistics = parts[0]
        if id(statistics) not in shared:
            shared[id(statistics)] = self._counts(*map(_pytree.to_array, statistics))
        counts = shared[id(statistics)]
        return self._cast(self._without_samples() if counts is None else self._from_counts(counts))

    def _counts(self, table: Any, predicted: Any = None) -> StatScores | None:
        if not np.count_nonzero(table):
            return None
        table = table.astype(np.float64)
        if self._task.kind == "multiclass":
            fn, tp = table[: self._task.size], table[self._task.size :]
            actual, fp = fn + tp, np.maximum(predicted - tp, 0)
            return StatScores(tp, fp, fn, actual.sum() - actual - fp)
        if self._task.kind == "binary":
            table = np.stack([table[::-1], table])
        tn, fp, fn, tp = table.reshape(-1, 4).T
        return StatScores(tp, fp, fn, tn)


def confusion(task: Task, batch: Batch) -> Statistics:
    """The flat confusion matrix; for a multilabel task, one of 2 x 2 for each label."""
    preds, target, weight = batch
    if task.kind != "multilabel":
        return (bincount(torch.add(preds, target, alpha=task.size), weight, task.size**2),)
    cells = torch.add(preds, target, alpha=2)
    cells += torch.arange(0, 4 * task.size, 4, device=cells.device)
    return (bincount(cells, weight, 4 * task.size),)
