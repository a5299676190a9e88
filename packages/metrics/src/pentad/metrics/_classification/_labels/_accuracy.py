"""Accuracy, top-k and balanced too, and the Hamming distance."""

from __future__ import annotations

import math
from typing import Any, Unpack

from torch import Tensor

from pentad.metrics._classification._labels._confusion_counts import ConfusionCounts
from pentad.metrics._classification._labels._decision import (
    DecisionRule,
    MultidimAverage,
)
from pentad.metrics._classification._labels._ratio import RatioMetric
from pentad.metrics._classification._task import Average, InputFormat, Labels, Task, TaskName
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, Scores


class Accuracy(RatioMetric):
    """The share of right answers; for a multilabel task, each label is an answer.

    The other arguments are those of `Precision`.

    Args:
        average: beyond the default, the accuracy within each class or label, averaged.
        balanced: the mean recall of the classes in the targets, which is scikit-learn's
            `balanced_accuracy_score`. `average="macro"` also counts a class that is only predicted.

    Examples:
        >>> from pentad.metrics import Accuracy
        >>> Accuracy("multiclass", 3, top_k=2)([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]], [1, 2])
        tensor(0.5000)
    """

    _top_k_covers_targets = True

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Average = "micro",
        top_k: int = 1,
        balanced: bool = False,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        zero_division: float = 0,
        multidim_average: MultidimAverage = "global",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        if balanced:
            if task == "multilabel" or average not in ("micro", "macro"):
                raise ValueError(
                    f"balanced=True averages over the classes of a binary or multiclass task, "
                    f"but task={task!r} and average={average!r}"
                )
            average, zero_division = "macro", math.nan
        elif average == "binary" == task:
            average = "micro"
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels, selects=True).with_format(input_format)
        decision = DecisionRule(form, threshold, top_k)
        self._configure(decision, average, multidim_average, zero_division, options)

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        if self._task.kind == "multilabel":
            return counts.tp + counts.tn, sum(counts)
        return counts.tp, counts.tp + counts.fn


class HammingDistance(Accuracy):
    """The share of wrong answers: one minus `Accuracy`, whose arguments it takes.

    Examples:
        >>> from pentad.metrics import HammingDistance
        >>> HammingDistance("multilabel", num_labels=2)([[1, 0], [1, 1]], [[1, 1], [1, 1]])
        tensor(0.2500)
    """

    higher_is_better = False
    _top_k_covers_targets = False

    def _from_counts(self, counts: ConfusionCounts) -> Any:
        return 1 - super()._from_counts(counts)

    def _value(self, *statistics: Any) -> Any:
        value = super()._value(*statistics)
        return 1 - value if self._average == "samples" else value


def accuracy(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "micro",
    top_k: int = 1,
    balanced: bool = False,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    zero_division: float = 0,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`Accuracy` of one batch."""
    metric = Accuracy(
        task,
        num_classes,
        num_labels,
        average=average,
        top_k=top_k,
        balanced=balanced,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        zero_division=zero_division,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def hamming_distance(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "micro",
    top_k: int = 1,
    balanced: bool = False,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    zero_division: float = 0,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`HammingDistance` of one batch."""
    metric = HammingDistance(
        task,
        num_classes,
        num_labels,
        average=average,
        top_k=top_k,
        balanced=balanced,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        zero_division=zero_division,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
