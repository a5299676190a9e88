"""The statistics of the metrics that rank scores: every score, or a histogram of them."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification._scores import _threshold_counts
from pentad.metrics._classification._scores._threshold_counts import ThresholdCounts
from pentad.metrics._classification._task import Task, check_scores
from pentad.metrics._classification._task_metric import TaskMetric
from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._core._undefined import warn
from pentad.metrics._statistics import _samples
from pentad.metrics._statistics._log_softmax import check_softmax
from pentad.metrics._statistics._weighted_sums import bincount

# Half of the bins cover logits within this distance of 0; the others widen out to infinity.
_KNEE = 4.0
_CHUNK = 1 << 16
_SOFTMAX = "softmax"


Thresholds = int | Sequence[float] | Tensor | None


def _cuts(thresholds: Thresholds) -> Tensor | None:
    if thresholds is None:
        return None
    if isinstance(thresholds, int):  # In float32, to meet float32 scores that lie on one.
        count = _inputs.integer("thresholds", thresholds, 2)
        return torch.linspace(0, 1, count, dtype=torch.float32, device="cpu").double()
    cuts = _inputs.tensor("thresholds", thresholds).to("cpu", torch.float64, copy=True)
    if cuts.dim() != 1 or not (
        len(cuts) and 0 <= cuts[0] <= cuts[-1] <= 1 and cuts.diff().ge(0).all()
    ):
        raise ValueError(f"thresholds={thresholds} must be a count, or rising probabilities")
    return cuts


class ThresholdMetric(TaskMetric):
    """A metric of each class's `ThresholdCounts`: at every score, or at every bin of a histogram.

    The histogram has `bins` on the logit scale, or one more bin than there are `thresholds`.
    """

    def __init__(
        self,
        task: Task,
        average: str,
        bins: int | None,
        thresholds: Thresholds,
        **options: Unpack[Options],
    ) -> None:
        cuts = _cuts(thresholds)
        key = ("scores", *task.key) if bins is None else ("histogram", *task.key, task.scale, bins)
        if cuts is not None:
            key, bins = ("binned", *task.key, task.scale, tuple(cuts.tolist())), len(cuts) + 1
        super().__init__(key, task, **options)
        self._average, self._bins, self._cuts = average, bins, cuts
        self._columns = 1 if task.kind == "binary" else task.size
        self._is_single = task.kind == "binary" or average == "micro"

    def _needs_scale(self) -> bool:
        return self._bins is not None

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, self._may_need_softmax(), self._holds_raw_logits)

    def _may_need_softmax(self) -> bool:
        return self._task.kind == "multiclass" and (self._task.logits or self._task.auto)

    def _is_of_raw_logits(self, statistics: Statistics) -> bool:
        """Release 0.1.0 binned multiclass logits as they were. Today's histogram has a mark."""
        is_affected = self._key[:2] == ("histogram", "multiclass") and self._task.logits
        return is_affected and len(statistics) == 1

    @property
    def _holds_raw_logits(self) -> bool:
        return any(map(self._is_of_raw_logits, self._running_total.parts))

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        rows = self._task.rows(preds, target, weight, self.validate)
        return () if rows is None else self._by_scale(rows.batch, self._of_batch)

    def _of_batch(self, batch: Batch, logits: bool) -> Statistics:
        if self.validate:
            check_scores(batch.preds, logits or self._bins is None)
            if self._may_need_softmax():
                check_softmax(batch.preds.amax(1) * 0)
        if self._bins is None:
            return _samples.keep(*batch)
        is_softmax = logits and self._task.kind == "multiclass" and not self._holds_raw_logits
        if is_softmax or self._cuts is not None:
            batch, logits = (
                batch._replace(preds=self._task.probabilities(batch.preds, logits)),
                False,
            )
        histogram = self._histogram(batch, self._bins, logits)
        return (histogram, _SOFTMAX) if is_softmax else (histogram,)

    def _check_layout(self, statistics: Statistics) -> None:
        if self._bins is None:
            kind, row = self._task.kind, (self._columns,)
            target = (
                _layout.Leaf(row, 0, 1)
                if kind == "multilabel"
                else _layout.Leaf((), 0, self._task.size - 1)
            )
            _layout.check_samples(statistics, _layout.real(() if kind == "binary" else row), target)
            return
        counts = tuple(x for x in statistics if not isinstance(x, str))
        _layout.check(counts, _layout.Leaf((self._columns * 2 * self._bins,)))
        if self._is_of_raw_logits(statistics):
            warn(
                f"this running total of {self.name} ranks raw logits, as release 0.1.0 did, and "
                "goes on doing so. After reset(), it ranks their softmax",
                UserWarning,
            )

    def _histogram(self, batch: Batch, bins: int, logits: bool) -> Tensor:
        """`[columns, 2, bins]`, flat: the negative and the positive weight in each bin."""
        preds, truth, weight = batch
        columns = torch.arange(self._columns, device=preds.device)
        if self._task.kind == "multiclass":
            truth = truth[:, None] == columns
            weight = None if weight is None else weight[:, None].expand(preds.shape)
        rows = max(1, _CHUNK // self._columns) if preds.is_cpu else len(preds)
        places = torch.empty(preds.shape, dtype=torch.int64, device=preds.device)
        for scores, out in zip(preds.split(rows), places.split(rows), strict=True):
            if self._cuts is None:
                out.copy_(_bin(scores.to(torch.float64, copy=True), logits, bins))
            else:
                out.copy_(
                    torch.bucketize(scores.contiguous(), self._cuts.to(out.device), right=True)
                )
        places.add_(truth, alpha=bins)
        if self._columns > 1:
            places += columns * (2 * bins)
        return bincount(places, weight, self._columns * 2 * bins)

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        if self._bins is None:
            return _samples.extend(a, b)
        if len(a) != len(b):
            raise ValueError(
                "a running total of raw logits, from release 0.1.0, cannot be merged with one of "
                "their softmax: reset() it"
            )
        return a[0] + b[0], *a[1:]

    @abc.abstractmethod
    def _from_counts(self, counts: Iterator[ThresholdCounts]) -> Any:
        """The value, from the counts of each class, or of all together for a micro average."""

    def _value(self, *statistics: Any) -> Any:
        counts = self._threshold_counts(*statistics)
        return self._without_samples() if counts is None else self._from_counts(counts)

    def _summary(self, scores: Any, truth: Any, weight: Any) -> Any:
        """What the value needs to know of one class's samples."""
        return _threshold_counts.threshold_counts(scores, truth, weight)

    def _samples(self, *statistics: Any) -> tuple[Any, Any, Any]:
        """What is ranked, whether each is a positive, and its weight or None, all of one shape."""
        scores, target, weight = _samples.columns(statistics)
        if self._task.kind != "multiclass":
            return scores, target != 0, weight
        is_outside = bool(len(scores)) and (scores.min() < 0 or scores.max() > 1)
        if self._task.logits or (self._task.auto and is_outside):
            scores = np.exp(scores - scores.max(1, keepdims=True))
            scores /= scores.sum(1, keepdims=True)
        elif is_outside:
            warn(
                f"{self.name} ranks each column as it is, but the scores are no probabilities: for "
                'logits, pass scores="logits", which ranks their softmax',
                UserWarning,
            )
        weight = None if weight is None else np.broadcast_to(weight[:, None], scores.shape)
        return scores, target[:, None] == np.arange(self._columns), weight

    def _threshold_counts(self, *statistics: Any) -> Iterator[ThresholdCounts] | None:
        if self._bins is not None:
            table = statistics[0].reshape(-1, 2, self._bins)[..., ::-1].astype(np.float64)
            table = table.sum(0, keepdims=True) if self._is_single else table
            return (
                (ThresholdCounts(None, hit, miss) for miss, hit in table) if table.any() else None
            )
        scores, truth, weight = self._samples(*statistics)
        if not len(scores):
            return None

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
