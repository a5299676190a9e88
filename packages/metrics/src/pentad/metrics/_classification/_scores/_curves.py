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
from pentad.metrics._classification._scores._threshold_metric import ThresholdMetric
from pentad.metrics._classification._task import Task, TaskName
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
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        _inputs.one_of("average", average, "micro", "none", None)
        super().__init__(form, average or "none", None, **options)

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
        return curves[0] if self._is_single else tuple(map(list, zip(*curves, strict=True)))

    def _without_samples(self) -> Any:
        undefined(self.name)
        return self._arranged([self._curve(ThresholdCounts(*np.empty((3, 0))))] * self._columns)

    def plot(self, ax: Axes | None = None, labels: Sequence[str] | None = None) -> _plots.Plot:
        """Draws `value()`, so every rank must call it. Returns the figure and the axes."""
        first, second, _ = self.value()
        if self._is_single:
            first, second = [first], [second]
        return _plots.curves(self.name, first, second, self._is_roc, ax, labels)


def _share(running: Any) -> Any:
    """A running sum from 0, as a share of its end."""
    running = np.append(0.0, running)
    return running / (running[-1] or math.nan)


class ROC(_Curve):
    """`(fpr, tpr, thresholds)` at every distinct score, from an infinite threshold down.

    Beyond binary each is a list with one curve per class, unless `average="micro"`. See
    `Precision` for the other arguments.

    Examples:
        >>> from pentad.metrics import ROC
        >>> [part.tolist() for part in ROC("binary")([0.25, 0.75], [0, 1])]
        [[0.0, 0.0, 1.0], [0.0, 1.0, 1.0], [inf, 0.75, 0.25]]
    """

    _is_roc = True

    def _curve(self, counts: ThresholdCounts) -> Curve:
        false, hits = np.cumsum(counts.negative), np.cumsum(counts.positive)
        return _share(false), _share(hits), np.append(math.inf, counts.scores)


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
        precision = np.append(1.0, hits / (hits + np.cumsum(counts.negative)))
        return precision[::-1], _share(hits)[::-1], counts.scores[::-1].astype(np.float64)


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
        validate=validate,
    )
    curve: Curve = value_of(metric, preds=preds, target=target, weight=weight)
    return curve
