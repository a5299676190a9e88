"""The label metrics' statistics: true and false positives and negatives, by class."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple

import numpy as np
import torch

from pentad.metrics._classification._labels._decision import LabelMetric
from pentad.metrics._classification._task import Task
from pentad.metrics._core import _layout, _pytree
from pentad.metrics._core._catalogue import Statistics
from pentad.metrics._core._inputs import Batch
from pentad.metrics._core._running_total import Parts
from pentad.metrics._statistics import _samples
from pentad.metrics._statistics._weighted_sums import bincount_by_group


class ConfusionCounts(NamedTuple):
    """Arrays by class or label. A binary task has two classes."""

    tp: Any
    fp: Any
    fn: Any
    tn: Any


class StatScoresMetric(LabelMetric):
    """A metric of `ConfusionCounts`, whose size is linear in the number of classes."""

    higher_is_better = True

    def _count(self, batch: Batch, samples: int) -> Statistics:
        if not self._by_sample:
            return self._tables(batch, 1)
        tables = (table.view(samples, -1) for table in self._tables(batch, samples))
        return self._each_sample(batch, samples, *tables)

    def _tables(self, batch: Batch, groups: int) -> Statistics:
        if self._task.kind != "multiclass":
            return confusion(self._task, batch, groups)
        (preds, target, weight), size = batch, self._task.size
        if weight is None and groups == 1 and target.is_cpu:  # NumPy's calls cost a quarter.
            given, true = preds.numpy(), target.numpy()
            tables = np.bincount(true + size * (given == true), None, 2 * size)
            return torch.from_numpy(tables), torch.from_numpy(np.bincount(given, None, size))
        missed_and_hit = torch.add(target, preds == target, alpha=size)
        return bincount_by_group(missed_and_hit, weight, 2 * size, groups), bincount_by_group(
            preds, weight, size, groups
        )

    def _check_counts(self, statistics: Statistics) -> None:
        size = self._task.size
        sizes = {"binary": [4], "multiclass": [2 * size, size], "multilabel": [4 * size]}
        check = _layout.check_samples if self._by_sample else _layout.check
        check(statistics, *(_layout.Leaf((n,)) for n in sizes[self._task.kind]))

    @abc.abstractmethod
    def _from_counts(self, counts: ConfusionCounts) -> Any:
        """The value, given at least one sample."""

    def _is_of_counts(self) -> bool:
        """Whether the value is `_from_counts` of one `ConfusionCounts`."""
        return not self._by_sample

    def _value(self, *statistics: Any) -> Any:
        if self._by_sample:
            rows = zip(*_samples.columns(statistics)[:-1], strict=True)
            values = [self._from_counts(self._counts(*row)) for row in rows]
            return np.array(values, np.float64) if values else self._without_samples()
        if not statistics[0].any():
            return self._without_samples()
        return self._from_counts(self._counts(*statistics))

    def _value_in_collection(self, parts: Parts, shared: dict[int, Any]) -> Any:
        if not (self._has_stock_stages and self._is_of_counts() and len(parts) == 1 and parts[0]):
            return self._value_of_parts(parts)
        statistics = parts[0]
        if id(statistics) not in shared:
            tables = [_pytree.to_array(table) for table in self._resolved(statistics)]
            shared[id(statistics)] = self._counts(*tables) if tables[0].any() else None
        counts = shared[id(statistics)]
        return self._cast(self._without_samples() if counts is None else self._from_counts(counts))

    def _counts(self, table: Any, predicted: Any = None) -> ConfusionCounts:
        table = table.astype(np.float64)
        if self._task.kind == "multiclass":
            fn, tp = table[: self._task.size], table[self._task.size :]
            actual, fp = fn + tp, np.maximum(predicted - tp, 0)
            return ConfusionCounts(tp, fp, fn, actual.sum() - actual - fp)
        if self._task.kind == "binary":
            table = np.stack([table[::-1], table])
        tn, fp, fn, tp = table.reshape(-1, 4).T
        return ConfusionCounts(tp, fp, fn, tn)


def confusion(task: Task, batch: Batch, groups: int = 1) -> Statistics:
    """The flat confusion matrix; for a multilabel task, one of 2 x 2 for each label."""
    preds, target, weight = batch
    if task.kind != "multilabel":
        return (
            bincount_by_group(
                torch.add(preds, target, alpha=task.size), weight, task.size**2, groups
            ),
        )
    cells = torch.add(preds, target, alpha=2)
    cells += torch.arange(0, 4 * task.size, 4, device=cells.device)
    return (bincount_by_group(cells, weight, 4 * task.size, groups),)


def chosen_cells(task: Task, matrix: Any) -> Any:
    """The part of a confusion matrix that `labels` picks."""
    if task.chosen is None:
        return matrix
    chosen = list(task.chosen)
    return matrix[chosen] if task.kind == "multilabel" else matrix[np.ix_(chosen, chosen)]
