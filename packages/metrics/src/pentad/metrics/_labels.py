"""Label metrics that are a ratio per class, and then an average."""

from __future__ import annotations

import abc
import math
from typing import Any, Unpack

import numpy as np

from pentad.metrics import _inputs
from pentad.metrics._catalogue import Options
from pentad.metrics._counts import CountMetric, Counts
from pentad.metrics._task import Average, Decision, Scores, Task, TaskName
from pentad.metrics._undefined import undefined


class _Ratio(CountMetric):
    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Average = "binary",
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        zero_division: float = 0,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(Decision(form, threshold), average, zero_division, options)

    def _configure(
        self, decision: Decision, average: Average, zero_division: float, options: Options
    ) -> None:
        super().__init__(decision, **options)
        self._average = decision.task.average(average)
        if not (isinstance(zero_division, float) and math.isnan(zero_division)):
            _inputs.one_of("zero_division", zero_division, 0, 1, math.nan)
        self._zero_division = float(zero_division)

    @abc.abstractmethod
    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        """The numerator and the denominator."""

    def _covered(self, counts: Counts) -> Any:
        """The classes that an average covers."""
        if self._task.kind == "multilabel":
            return sum(counts) > 0
        covered = counts.tp + counts.fp + counts.fn > 0
        ignored = self._task.ignore_index
        if ignored is not None and 0 <= ignored < len(covered):
            covered[ignored] = False
        return covered

    def _from_counts(self, counts: Counts) -> Any:
        above, below = self._fraction(counts)
        if self._average in ("micro", "binary"):
            above, below = (x.sum() if self._average == "micro" else x[1] for x in (above, below))
            return above / below if below else self._zero_division
        empty = below <= 0
        values = above / np.where(empty, 1, below)
        values[empty] = self._zero_division
        if self._average == "none":
            return values
        covered = self._covered(counts)
        if math.isnan(self._zero_division):
            covered &= ~empty
        values = values[covered]
        if self._average == "weighted":
            support = (counts.tp + counts.fn)[covered]
            if support.any():
                return values @ support / support.sum()
        return values.sum() / len(values) if len(values) else self._zero_division

    def _without_samples(self) -> Any:
        return np.full(self._task.size if self._average == "none" else (), undefined(self.name))


class Precision(_Ratio):
    """`tp / (tp + fp)`: the share of a class's predictions that are right.

    Args:
        task: `"binary"` takes `preds` and `target` of one shape. `"multiclass"` takes scores
            `[N, C, ...]` or labels `[N, ...]`, and `target` `[N, ...]`. `"multilabel"` takes both
            as `[N, L, ...]`. Integer `preds` are labels.
        num_classes: `C`, for a multiclass task.
        num_labels: `L`, for a multilabel task.
        average: `"micro"`, `"macro"`, `"weighted"`, or None for a value per class. It must be
            given beyond binary. The default, `"binary"`, is the value of the positive class.
        threshold: a probability above it is a positive.
        ignore_index: targets with this value are left out.
        scores: whether floating `preds` are `"probs"` or `"logits"`.
        zero_division: the value of 0 / 0: 0, 1, or NaN, which leaves the class out of averages.

    Examples:
        >>> from pentad.metrics import Precision
        >>> Precision("binary")([0.9, 0.8, 0.1], [1, 0, 1], weight=[3, 1, 1])
        tensor(0.7500)
    """

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        return counts.tp, counts.tp + counts.fp


class Recall(_Ratio):
    """`tp / (tp + fn)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import Recall
        >>> Recall("multiclass", 3, average=None)([0, 1, 1, 2], [0, 1, 2, 2])
        tensor([1.0000, 1.0000, 0.5000])
    """

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        return counts.tp, counts.tp + counts.fn


class Specificity(_Ratio):
    """`tn / (tn + fp)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import Specificity
        >>> Specificity("binary")([0, 1, 1], [0, 0, 1])
        tensor(0.5000)
    """

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        return counts.tn, counts.tn + counts.fp


class JaccardIndex(_Ratio):
    """`tp / (tp + fp + fn)`, or intersection over union. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import JaccardIndex
        >>> JaccardIndex("binary")([[1, 1], [0, 0]], [[1, 0], [1, 0]])
        tensor(0.3333)
    """

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        return counts.tp, counts.tp + counts.fp + counts.fn


class F1Score(_Ratio):
    """`2 tp / (2 tp + fp + fn)`. The arguments are those of `Precision`.

    Examples:
        >>> from pentad.metrics import F1Score
        >>> F1Score("multiclass", 10, average="macro")([0, 1, 1], [0, 1, 0])
        tensor(0.6667)
    """

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        return 2 * counts.tp, 2 * counts.tp + counts.fp + counts.fn


class DiceScore(F1Score):
    """`F1Score` under its name in segmentation, over all pixels of the data set.

    Examples:
        >>> from pentad.metrics import DiceScore
        >>> DiceScore("binary")([[1, 1], [0, 0]], [[1, 0], [1, 0]])
        tensor(0.5000)
    """


class FBetaScore(_Ratio):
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
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        self._configure(Decision(form, threshold), average, zero_division, options)
        self._beta = _inputs.positive("beta", beta)

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
        hits = (1 + self._beta**2) * counts.tp
        return hits, hits + self._beta**2 * counts.fn + counts.fp


class Accuracy(_Ratio):
    """The share of right answers; for a multilabel task, each label is an answer.

    The other arguments are those of `Precision`.

    Args:
        average: beyond the default, the accuracy within each class or label, averaged.
        top_k: a multiclass answer is right if the target is among this many best scores.
        balanced: the mean recall of the classes in the targets, which is scikit-learn's
            `balanced_accuracy_score`. `average="macro"` also counts a class that is only predicted.

    Examples:
        >>> from pentad.metrics import Accuracy
        >>> Accuracy("multiclass", 3, top_k=2)([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]], [1, 2])
        tensor(0.5000)
    """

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
        self._configure(Decision(form, threshold, top_k), average, zero_division, options)

    def _fraction(self, counts: Counts) -> tuple[Any, Any]:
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

    def _from_counts(self, counts: Counts) -> Any:
        return 1 - super()._from_counts(counts)
