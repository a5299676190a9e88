"""The ROC and the precision-recall curve."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack

import numpy as np

from pentad.metrics._classification import _plots
from pentad.metrics._classification._scores import _threshold_counts
from pentad.metrics._classification._scores._threshold_counts import ThresholdCounts
from pentad.metrics._classification._scores._threshold_metric import ThresholdMetric, Thresholds
from pentad.metrics._classification._task import Labels, Task, TaskName
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data, Scores
from pentad.metrics._core._undefined import undefined

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes


#: Two coordinates and the thresholds: each a tensor, or a list with one tensor a class.
Curve = tuple[Any, Any, Any]


class _Curve(ThresholdMetric):
    _is_roc: ClassVar[bool]

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Literal["micro", "none"] | None = None,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        drop_intermediate: bool = False,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores).with_labels(labels)
        _inputs.one_of("average", average, "micro", "none", None)
        super().__init__(form, average or "none", None, thresholds, **options)
        if drop_intermediate and thresholds is not None:
            raise ValueError("drop_intermediate=True would drop some of the given thresholds")
        self._drops = drop_intermediate

    @abc.abstractmethod
    def _curve(self, counts: ThresholdCounts) -> Curve: ...

    def _from_counts(self, counts: Iterator[ThresholdCounts]) -> Any:
        curves, causes = [], {}
        for index, each in enumerate(counts):
            if cause := _threshold_counts.why_undefined(each, self._is_roc):
                causes[index] = cause
            curves.append(self._curve(each))
        if causes:
            where = "" if self._is_single else f"for the classes {list(causes)[:10]}, "
            undefined(self.name, where + next(iter(causes.values())))
        return self._arranged(curves)

    def _arranged(self, curves: list[Any]) -> Any:
        if self._is_single:
            return curves[0]
        first, second, thresholds = map(list, zip(*curves, strict=True))
        if self._cuts is None:
            return first, second, thresholds
        return np.stack(first), np.stack(second), thresholds[0]

    def _without_samples(self) -> Any:
        undefined(self.name)
        return self._arranged(
            [self._curve(ThresholdCounts(*np.zeros((3, self._bins or 0))))] * self._columns
        )

    def plot(self, ax: Axes | None = None, labels: Sequence[str] | None = None) -> _plots.Plot:
        """Draws `value()`, so every rank must call it. Returns the figure and the axes."""
        first, second, _ = self.value()
        if self._is_single:
            first, second = [first], [second]
        if labels is None and self._task.names and not self._is_single:
            labels = [str(name) for name in self._task.names]
        return _plots.curves(self.name, first, second, self._is_roc, ax, labels)


def _share(running: Any) -> Any:
    """A running sum from 0, as a share of its end."""
    running = np.append(0.0, running)
    return running / (running[-1] or math.nan)


class ROC(_Curve):
    """`(fpr, tpr, thresholds)` at every distinct score, from an infinite threshold down.

    Beyond binary each is a list with one curve per class, unless `average="micro"`. See `AUROC`
    for the other arguments.

    Args:
        thresholds: the curve has a point at each of these only, and several curves are one tensor.
        drop_intermediate: leaves out thresholds that do not change the curve's shape, by
            scikit-learn's rule.

    Examples:
        >>> from pentad.metrics import ROC
        >>> [part.tolist() for part in ROC("binary")([0.25, 0.75], [0, 1])]
        [[0.0, 0.0, 1.0], [0.0, 1.0, 1.0], [inf, 0.75, 0.25]]
    """

    _is_roc = True

    def _curve(self, counts: ThresholdCounts) -> Curve:
        false, hits = np.cumsum(counts.negative), np.cumsum(counts.positive)
        if self._cuts is not None:
            return _share(false)[1:-1], _share(hits)[1:-1], self._cuts.numpy()[::-1]
        shown: Any = slice(None)
        if self._drops and len(hits) > 2:  # A point goes if the steps on both sides are equal.
            turns = (np.diff(counts.negative[1:]) != 0) | (np.diff(counts.positive[1:]) != 0)
            shown = np.r_[True, turns, True]
        return _share(false[shown]), _share(hits[shown]), np.append(math.inf, counts.scores[shown])


class PrecisionRecallCurve(_Curve):
    """`(precision, recall, thresholds)` from the lowest score up, then precision 1 at recall 0.

    The arguments are those of `ROC`.

    Examples:
        >>> from pentad.metrics import PrecisionRecallCurve
        >>> [part.tolist() for part in PrecisionRecallCurve("binary")([0.25, 0.75], [0, 1])]
        [[0.5, 1.0, 1.0], [1.0, 1.0, 0.0], [0.25, 0.75]]
    """

    _is_roc = False

    def _curve(self, counts: ThresholdCounts) -> Curve:
        hits = np.cumsum(counts.positive)
        with np.errstate(invalid="ignore"):  # No score may reach a given threshold.
            precision = np.append(1.0, hits / (hits + np.cumsum(counts.negative)))
        recall = _share(hits)
        if self._cuts is not None:
            return precision[-2::-1], recall[-2::-1], self._cuts.numpy()
        shown = np.ones(len(recall), bool)
        if self._drops:  # A point goes if recall is the same on both sides.
            shown[2:-1] = (counts.positive[1:-1] != 0) | (counts.positive[2:] != 0)
        thresholds = counts.scores[shown[1:]].astype(np.float64)
        return precision[shown][::-1], recall[shown][::-1], thresholds[::-1]


def roc(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Literal["micro", "none"] | None = None,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    drop_intermediate: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Curve:
    """`ROC` of one batch."""
    metric = ROC(
        task,
        num_classes,
        num_labels,
        average=average,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        drop_intermediate=drop_intermediate,
        validate=validate,
    )
    curve: Curve = value_of(metric, preds=preds, target=target, weight=weight)
    return curve


def precision_recall_curve(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Literal["micro", "none"] | None = None,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    drop_intermediate: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Curve:
    """`PrecisionRecallCurve` of one batch."""
    metric = PrecisionRecallCurve(
        task,
        num_classes,
        num_labels,
        average=average,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        drop_intermediate=drop_intermediate,
        validate=validate,
    )
    curve: Curve = value_of(metric, preds=preds, target=target, weight=weight)
    return curve
