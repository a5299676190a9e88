"""The hinge loss."""

from __future__ import annotations

import math
from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._classification._task import Labels, Task
from pentad.metrics._classification._task_metric import TaskMetric
from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._core._undefined import undefined


class HingeLoss(TaskMetric):
    """The mean of `max(0, 1 - margin)`, for decision values as they are, as in scikit-learn.

    The task is binary or multiclass. See `AUROC` for the other arguments.

    Args:
        squared: squares each loss.
        multiclass_mode: the margin is the true class's lead over the best other one
            (`"crammer-singer"`). `"one-vs-all"` gives a binary loss for each class.

    Examples:
        >>> from pentad.metrics import HingeLoss
        >>> HingeLoss("binary")([-2.0, 0.5], [0, 1])
        tensor(0.2500)
    """

    higher_is_better = False

    def __init__(
        self,
        task: Literal["binary", "multiclass"],
        num_classes: int | None = None,
        *,
        squared: bool = False,
        multiclass_mode: Literal["crammer-singer", "one-vs-all"] = "crammer-singer",
        ignore_index: int | None = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(
            task, num_classes, None, ignore_index, "auto", ("binary", "multiclass")
        ).with_labels(labels)
        _inputs.one_of("multiclass_mode", multiclass_mode, "crammer-singer", "one-vs-all")
        super().__init__(("hinge", *form.key, squared, multiclass_mode), form, **options)
        self._squared = squared
        self._shape = (form.size,) * (task == "multiclass" and multiclass_mode == "one-vs-all")

    def _needs_scale(self) -> bool:
        return self._like_torchmetrics  # It takes the loss of probabilities.

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        rows = self._task.rows(preds, target, weight, self.validate)
        if rows is None:
            return ()
        if self.validate:
            _inputs.check_finite(preds=rows.batch.preds)
        return self._by_scale(rows.batch, self._of_batch)

    def _of_batch(self, batch: Batch, logits: bool) -> Statistics:
        scores, target, weight = (
            self._task.probabilities(batch.preds, logits),
            batch.target,
            batch.weight,
        )
        if self._task.kind == "binary":
            margin = scores * (2 * target - 1)
        else:
            own = scores.gather(1, target[:, None])
            if self._shape:
                margin = (-scores).scatter_(1, target[:, None], own)
            else:
                margin = own[:, 0] - scores.scatter(1, target[:, None], -math.inf).amax(1)
        losses = (1 - margin).clamp_min_(0)
        losses = losses.square_() if self._squared else losses
        return (
            (losses.sum(0), len(losses))
            if weight is None
            else (weight.double() @ losses, weight.sum())
        )

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf(self._shape), _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)

    def _without_samples(self) -> Any:
        return np.full(self._shape, undefined(self.name))


def hinge_loss(
    preds: Data,
    target: Data,
    task: Literal["binary", "multiclass"],
    num_classes: int | None = None,
    *,
    squared: bool = False,
    multiclass_mode: Literal["crammer-singer", "one-vs-all"] = "crammer-singer",
    ignore_index: int | None = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`HingeLoss` of one batch."""
    metric = HingeLoss(
        task,
        num_classes,
        squared=squared,
        multiclass_mode=multiclass_mode,
        ignore_index=ignore_index,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
