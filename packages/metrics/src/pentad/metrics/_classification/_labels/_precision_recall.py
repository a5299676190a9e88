"""Precision, recall (sensitivity), specificity and the negative predictive value."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from pentad.metrics._classification._labels._confusion_counts import ConfusionCounts
from pentad.metrics._classification._labels._decision import (
    MultidimAverage,
)
from pentad.metrics._classification._labels._ratio import RatioMetric
from pentad.metrics._classification._task import Average, InputFormat, Labels, TaskName
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, Scores


class Precision(RatioMetric):
    """`tp / (tp + fp)`: the share of a class's predictions that are right.

    Args:
        task: `"binary"` takes `preds` and `target` of one shape. `"multiclass"` takes scores
            `[N, C, ...]` or labels `[N, ...]`, and `target` `[N, ...]`. `"multilabel"` takes both
            as `[N, L, ...]`. Integer `preds` are labels.
        num_classes: `C`, for a multiclass task.
        num_labels: `L`, for a multilabel task.
        average: `"micro"`, `"macro"`, `"weighted"`, or None for a value per class. It must be
            given beyond binary. The default, `"binary"`, is the value of the positive class.
            `"samples"` is the mean over a multilabel task's rows of the value within each.
        threshold: a probability above it is a positive.
        ignore_index: targets with this value are left out.
        scores: whether floating `preds` are `"probs"` or `"logits"`. With `"auto"` they are logits
            if any of them, in any batch on any rank, lies outside [0, 1].
        zero_division: the value of 0 / 0: 0, 1, or NaN, which leaves the class out of averages.
        top_k: a multiclass prediction is the target if that is among this many best scores, and
            else the best class. The lower class wins a tie.
        multidim_average: `"samplewise"` gives a value for each row of dim 0, in the order of ranks
            and batches.
        labels: the classes that the value covers, in order. Strings, or integers outside
            `range(C)`, are the names of the classes 0, 1 and so on. Without it, string labels are
            numbered in sorted order.
        input_format: `"one-hot"` takes multiclass masks `[N, C, ...]`; `"index"` is the default,
            without its warning of input that looks one-hot.

    Examples:
        >>> from pentad.metrics import Precision
        >>> Precision("binary")([0.9, 0.8, 0.1], [1, 0, 1], weight=[3, 1, 1])
        tensor(0.7500)
    """

    _top_k_covers_targets = True

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        return counts.tp, counts.tp + counts.fp


class Recall(RatioMetric):
    """`tp / (tp + fn)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import Recall
        >>> Recall("multiclass", 3, average=None)([0, 1, 1, 2], [0, 1, 2, 2])
        tensor([1.0000, 1.0000, 0.5000])
    """

    _top_k_covers_targets = True

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        return counts.tp, counts.tp + counts.fn


class Specificity(RatioMetric):
    """`tn / (tn + fp)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import Specificity
        >>> Specificity("binary")([0, 1, 1], [0, 0, 1])
        tensor(0.5000)
    """

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        return counts.tn, counts.tn + counts.fp


class NegativePredictiveValue(RatioMetric):
    """`tn / (tn + fn)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import NegativePredictiveValue
        >>> NegativePredictiveValue("binary")([0, 0, 1], [0, 1, 1])
        tensor(0.5000)
    """

    _top_k_covers_targets = True

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        return counts.tn, counts.tn + counts.fn


def precision(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    zero_division: float = 0,
    top_k: int = 1,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`Precision` of one batch."""
    metric = Precision(
        task,
        num_classes,
        num_labels,
        average=average,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        zero_division=zero_division,
        top_k=top_k,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def recall(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    zero_division: float = 0,
    top_k: int = 1,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`Recall` of one batch."""
    metric = Recall(
        task,
        num_classes,
        num_labels,
        average=average,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        zero_division=zero_division,
        top_k=top_k,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def specificity(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    zero_division: float = 0,
    top_k: int = 1,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`Specificity` of one batch."""
    metric = Specificity(
        task,
        num_classes,
        num_labels,
        average=average,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        zero_division=zero_division,
        top_k=top_k,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def negative_predictive_value(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    zero_division: float = 0,
    top_k: int = 1,
    multidim_average: MultidimAverage = "global",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`NegativePredictiveValue` of one batch."""
    metric = NegativePredictiveValue(
        task,
        num_classes,
        num_labels,
        average=average,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        zero_division=zero_division,
        top_k=top_k,
        multidim_average=multidim_average,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
