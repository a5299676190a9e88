"""F1, F-beta, Dice and the Jaccard index (IoU)."""

from __future__ import annotations

from typing import Any, Unpack

from torch import Tensor

from pentad.metrics._classification._labels._confusion_counts import ConfusionCounts
from pentad.metrics._classification._labels._decision import (
    DecisionRule,
    MultidimAverage,
)
from pentad.metrics._classification._labels._ratio import RatioMetric
from pentad.metrics._classification._task import Average, InputFormat, Labels, Task, TaskName
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, Scores


class JaccardIndex(RatioMetric):
    """`tp / (tp + fp + fn)`, or intersection over union. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import JaccardIndex
        >>> JaccardIndex("binary")([[1, 1], [0, 0]], [[1, 0], [1, 0]])
        tensor(0.3333)
    """

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        return counts.tp, counts.tp + counts.fp + counts.fn


class F1Score(RatioMetric):
    """`2 tp / (2 tp + fp + fn)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import F1Score
        >>> F1Score("multiclass", 10, average="macro")([0, 1, 1], [0, 1, 0])
        tensor(0.6667)
    """

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        return 2 * counts.tp, 2 * counts.tp + counts.fp + counts.fn


class DiceScore(F1Score):
    """`F1Score` under its name in segmentation, over all pixels of the data set.

    Examples:
        >>> from pentad.metrics import DiceScore
        >>> DiceScore("binary")([[1, 1], [0, 0]], [[1, 0], [1, 0]])
        tensor(0.5000)
    """


class FBetaScore(RatioMetric):
    """`(1 + b^2) tp / ((1 + b^2) tp + b^2 fn + fp)`. The other arguments are those of `Precision`.

    Args:
        beta: `b`, how many times as much recall matters as precision.

    Examples:
        >>> from pentad.metrics import FBetaScore
        >>> FBetaScore("binary", beta=2.0)([1, 1], [1, 0])
        tensor(0.8333)
    """

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        beta: float = 1.0,
        average: Average = "binary",
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        zero_division: float = 0,
        top_k: int = 1,
        multidim_average: MultidimAverage = "global",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels, selects=True).with_format(input_format)
        decision = DecisionRule(form, threshold, top_k)
        self._configure(decision, average, multidim_average, zero_division, options)
        self._beta = _inputs.positive("beta", beta)
        if average == "samples":
            self._key += (self._beta,)

    def _fraction(self, counts: ConfusionCounts) -> tuple[Any, Any]:
        hits = (1 + self._beta**2) * counts.tp
        return hits, hits + self._beta**2 * counts.fn + counts.fp


def jaccard_index(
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
    """`JaccardIndex` of one batch."""
    metric = JaccardIndex(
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


def f1_score(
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
    """`F1Score` of one batch."""
    metric = F1Score(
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


def dice_score(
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
    """`DiceScore` of one batch."""
    metric = DiceScore(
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


def fbeta_score(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    beta: float = 1.0,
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
    """`FBetaScore` of one batch."""
    metric = FBetaScore(
        task,
        num_classes,
        num_labels,
        beta=beta,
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
