"""Proper scoring rules: log loss (cross-entropy), normalized entropy and the Brier score."""

from __future__ import annotations

import abc
from typing import Any, ClassVar, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.metrics._classification._task import Labels, Task, TaskName, check_scores
from pentad.metrics._classification._task_metric import TaskMetric
from pentad.metrics._core import _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, Scores
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._log_softmax import check_softmax, log_probability

# scikit-learn's floor for float64, used for every dtype so that the dtype changes nothing.
_FLOOR = 2.0**-52


class ProbabilityMetric(TaskMetric):
    higher_is_better = False
    _statistics: ClassVar[str]
    _kinds: ClassVar[tuple[str, ...]] = ("binary", "multiclass", "multilabel")

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores, self._kinds)
        form = form.with_labels(labels)
        super().__init__((self._statistics, *form.key, form.scale), form, **options)

    def _needs_scale(self) -> bool:
        return True

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        rows = self._task.rows(preds, target, weight, self.validate)
        return () if rows is None else self._by_scale(rows.batch, self._checked)

    def _checked(self, batch: Batch, logits: bool) -> Statistics:
        if self.validate:
            check_scores(batch.preds, logits)
        statistics = self._from_batch(batch, logits)
        if self.validate and logits:
            check_softmax(statistics[0])
        return statistics

    @abc.abstractmethod
    def _from_batch(self, batch: Batch, logits: bool) -> Statistics: ...

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf(high=np.inf), _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)


class LogLoss(ProbabilityMetric):
    """The mean of `-ln p`, for `p` the probability given to the target.

    Probabilities are kept within 2^-52 of 0 and 1; logits are taken exactly. A multilabel task
    counts each label as one binary answer. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import LogLoss
        >>> LogLoss("binary", scores="logits")([0.0, 0.0], [0, 1])
        tensor(0.6931)
    """

    _statistics = "log loss"

    def _from_batch(self, batch: Batch, logits: bool) -> Statistics:
        preds, target, weight = batch
        multiclass = self._task.kind == "multiclass"
        if logits and multiclass:
            logs = log_probability(preds, target)
        elif logits:
            logs = F.logsigmoid(preds.double() * (2 * target - 1))
        else:
            own = preds.gather(1, target[:, None])[:, 0].double() if multiclass else preds.double()
            own = own if multiclass else torch.where(target == 1, own, 1 - own)
            logs = own.clamp(_FLOOR, 1 - _FLOOR).log()
        return _weighted_sums.total(-logs, weight)


class NormalizedEntropy(LogLoss):
    """`LogLoss` over that of always predicting the targets' own class shares. Below 1 is better.

    The task is binary or multiclass. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import NormalizedEntropy
        >>> NormalizedEntropy("binary")([0.25, 0.25, 0.25, 0.25], [0, 0, 0, 1])
        tensor(1.)
    """

    _statistics = "normalized entropy"
    _kinds = ("binary", "multiclass")

    def _from_batch(self, batch: Batch, logits: bool) -> Statistics:
        loss, _ = super()._from_batch(batch, logits)
        return loss, _weighted_sums.bincount(batch.target, batch.weight, self._task.size)

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf(high=np.inf), _layout.Leaf((self._task.size,)))

    def _value(self, *statistics: Any) -> Any:
        loss, classes = statistics
        classes = classes[classes > 0]
        if len(classes) == 1:
            return undefined(self.name, "the targets hold only one class")
        return self._ratio(loss, classes @ np.log(classes.sum() / classes))


class BrierScore(ProbabilityMetric):
    """The mean squared distance between the probabilities and the one-hot target.

    As in scikit-learn, it lies in [0, 1] for two classes, and in [0, 2] for more. A multilabel
    task counts each label as one binary answer. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import BrierScore
        >>> BrierScore("binary")([0.5, 1.0], [0, 1])
        tensor(0.1250)
    """

    _statistics = "brier"

    def _from_batch(self, batch: Batch, logits: bool) -> Statistics:
        probabilities, target = self._task.probabilities(batch.preds, logits), batch.target
        if self._task.kind != "multiclass":
            return _weighted_sums.total((probabilities - target).square(), batch.weight)
        target = target[:, None]
        errors = probabilities.scatter(1, target, probabilities.gather(1, target) - 1)
        squares = errors.square_().sum(1)
        return _weighted_sums.total(squares / 2 if self._task.size == 2 else squares, batch.weight)


def log_loss(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`LogLoss` of one batch."""
    metric = LogLoss(
        task,
        num_classes,
        num_labels,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def normalized_entropy(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`NormalizedEntropy` of one batch."""
    metric = NormalizedEntropy(
        task,
        num_classes,
        num_labels,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def brier_score(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`BrierScore` of one batch."""
    metric = BrierScore(
        task,
        num_classes,
        num_labels,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
