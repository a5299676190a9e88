"""The statistics of the metrics that rank scores: every score, or a histogram of them."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification._scores import _threshold_counts
from pentad.metrics._classification._scores._threshold_counts import ThresholdCounts
from pentad.metrics._classification._task import Task
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._statistics import _samples
from pentad.metrics._statistics._weighted_sums import bincount

# Half of the bins cover logits within this distance of 0; the others widen out to infinity.
_KNEE = 4.0
_CHUNK = 1 << 16


class ThresholdMetric(CatalogueMetric):
    """A metric of each class's `ThresholdCounts`: at every score, or with `bins` at every bin."""

    def __init__(
        self, task: Task, average: str, bins: int | None, **options: Unpack[Options]
    ) -> None:
        key = ("scores", *task.key) if bins is None else ("histogram", *task.key, task.scale, bins)
        super().__init__(key, **options)
        self._task, self._average, self._bins = task, average, bins
        self._columns = 1 if task.kind == "binary" else task.size
        self._is_single = task.kind == "binary" or average == "micro"

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = self._task.rows(preds, target, weight, self.validate)
        if batch is None:
            return ()
        if self._bins is not None:
            if self.validate:
                self._task.check_scores(batch.preds)
            return (self._histogram(batch, self._bins),)
        if self.validate:
            _inputs.min_max("preds", batch.preds)
        return _samples.keep(*batch)

    def _histogram(self, batch: Batch, bins: int) -> Tensor:
        """`[columns, 2, bins]`, flat: the negative and the positive weight in each bin."""
        preds, truth, weight = batch
        columns = torch.arange(self._columns, device=preds.device)
        if self._task.kind == "multiclass":
            truth = truth[:, None] == columns
            weight = None if weight is None else weight[:, None].expand(preds.shape)
        rows = max(1, _CHUNK // self._columns) if preds.is_cpu else len(preds)
        places = torch.empty(preds.shape, dtype=torch.int64, device=preds.device)
        for scores, out in zip(preds.split(rows), places.split(rows), strict=True):
            out.copy_(_bin(scores.to(torch.float64, copy=True), self._task.logits, bins))
        places.add_(truth, alpha=bins)
        if self._columns > 1:
            places += columns * (2 * bins)
        return bincount(places, weight, self._columns * 2 * bins)

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return _samples.extend(a, b) if self._bins is None else (a[0] + b[0],)

    @abc.abstractmethod
    def _from_counts(self, counts: Iterator[ThresholdCounts]) -> Any:
        """The value, from the counts of each class, or of all together for a micro average."""

    def _value(self, *statistics: Any) -> Any:
        counts = self._threshold_counts(*statistics)
        return self._without_samples() if counts is None else self._from_counts(counts)

    def _summary(self, scores: Any, truth: Any, weight: Any) -> Any:
        """What the value needs to know of one class's samples."""
        return _threshold_counts.threshold_counts(scores, truth, weight)

    def _threshold_counts(self, *statistics: Any) -> Iterator[ThresholdCounts] | None:
        if self._bins is not None:
            table = statistics[0].reshape(-1, 2, self._bins)[..., ::-1].astype(np.float64)
            table = table.sum(0, keepdims=True) if self._is_single else table
            return (
                (ThresholdCounts(None, hit, miss) for miss, hit in table) if table.any() else None
            )
        scores, target, weight = _samples.columns(statistics)
        if not len(scores):
            return None
        if self._task.kind == "multiclass":
            truth = target[:, None] == np.arange(self._columns)
            weight = None if weight is None else np.broadcast_to(weight[:, None], scores.shape)
        else:
            truth = target != 0

        def column(array: Any, index: int) -> Any:
            if array is None:
                return None
            return array.ravel() if self._is_single else np.ascontiguousarray(array[:, index])

        return (
            self._summary(column(scores, index), column(truth, index), column(weight, index))
            for index in range(1 if self._is_single else self._columns)
        )


def _bin(scores: Tensor, logits: bool, bins: int) -> Tensor:
    """Each score's bin, in place. Every step is monotonic, on which the error bounds rest."""
    if not logits:
        scores.div_(1 - scores).log_()
    closeness = scores.abs().add_(_KNEE).reciprocal_().mul_(-_KNEE * bins / 2).add_(bins / 2)
    return closeness.copysign_(scores).add_(bins / 2).clamp_(0, bins - 1)
