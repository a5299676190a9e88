"""The areas under the ROC and the precision-recall curve."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification._scores import _threshold_counts
from pentad.metrics._classification._scores._threshold_counts import ThresholdCounts
from pentad.metrics._classification._scores._threshold_metric import ThresholdMetric, Thresholds
from pentad.metrics._classification._task import Average, Labels, Task, TaskName
from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, Scores
from pentad.metrics._core._undefined import undefined, warn
from pentad.metrics._statistics._weighted_sums import sample_weights

_DEFAULT_BINS = 4096


class _AreaUnderCurve(ThresholdMetric):
    higher_is_better = True
    _needs_negatives: ClassVar[bool]

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Average = "binary",
        exact: bool = True,
        bins: int | None = None,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        if exact and bins is not None:
            raise ValueError(f"bins={bins} needs exact=False")
        if not exact and thresholds is not None:
            raise ValueError("thresholds and exact=False are two kinds of histogram: give one")
        if average == "samples" and not (exact and thresholds is None):
            raise ValueError("average='samples' needs every score: exact=True, and no thresholds")
        if not exact:
            bins = _DEFAULT_BINS if bins is None else _inputs.integer("bins", bins, 2)
        form = Task.of(task, num_classes, num_labels, ignore_index, scores).with_labels(labels)
        super().__init__(form, form.average(average), bins, thresholds, **options)

    @abc.abstractmethod
    def _area(self, counts: ThresholdCounts) -> float: ...

    @abc.abstractmethod
    def _bound(self, counts: ThresholdCounts) -> float: ...

    def error_bound(self) -> Tensor:
        """How far `value()` can be from the exact value, at most. Every rank must call it."""
        parts = self._all_ranks_parts()
        total = self._resolved(self.aggregate(*parts)) if parts else ()
        total = _pytree.map_leaves(_pytree.to_array, total)
        counts = self._threshold_counts(*total) if total else None
        if counts is None:
            bound = self._without_samples()
        elif self._bins is None:
            bound = self._averaged(counts, lambda _: 0.0)
        else:  # The value is rounded to the result's dtype, and so is the bound.
            bound = self._averaged(counts, self._bound) + 2 * torch.finfo(self._result_dtype()).eps
        result: Tensor = self._cast(bound)
        return result

    def _from_counts(self, counts: Iterator[ThresholdCounts]) -> Any:
        return self._averaged(counts, self._area)

    def _averaged(
        self, counts: Iterator[ThresholdCounts], measure: Callable[[ThresholdCounts], float]
    ) -> Any:
        rows, causes = [], {}
        for index, each in enumerate(counts):
            if cause := _threshold_counts.why_undefined(each, self._needs_negatives):
                causes[index] = cause
            rows.append((math.nan if cause else measure(each), each.positive.sum()))
        values, support = np.array(rows).T
        if self._is_single:
            return undefined(self.name, causes[0]) if causes else values[0]
        covered = support > 0 if self._average != "none" and support.any() else support >= 0
        if failed := [index for index in causes if covered[index]]:
            undefined(self.name, f"for the classes {failed[:10]}, {causes[failed[0]]}")
        if self._average == "none":
            return values
        if self._task.kind == "multilabel" and self._average == "macro" and not covered.all():
            absent = np.flatnonzero(~covered)[:10].tolist()
            warn(f"{self.name} leaves out the labels {absent}, which have no positives")
        weighted = self._average == "weighted" and support.any()
        return np.average(values[covered], weights=support[covered] if weighted else None)

    def _value(self, *statistics: Any) -> Any:
        return (
            self._by_rows(*statistics)
            if self._average == "samples"
            else super()._value(*statistics)
        )

    def _by_rows(self, *statistics: Any) -> Any:
        scores, truth, weight = self._samples(*statistics)
        weight = np.ones(scores.shape) if weight is None else weight
        shares = sample_weights(torch.from_numpy(weight), True).numpy()
        rows = map(_threshold_counts.threshold_counts, scores, truth, weight)
        values = np.array(
            [
                math.nan
                if _threshold_counts.why_undefined(row, self._needs_negatives)
                else self._area(row)
                for row in rows
            ]
        )
        defined = ~np.isnan(values)
        if not defined.any():
            return undefined(self.name, "there are no samples with both kinds of label")
        if not defined.all():
            warn(f"{self.name} leaves out {(~defined).sum()} samples whose labels are all alike")
        return np.average(values[defined], weights=shares[defined])

    def _without_samples(self) -> Any:
        by_class = self._average == "none" and not self._is_single
        return np.full(self._columns if by_class else (), undefined(self.name))


class AUROC(_AreaUnderCurve):
    """The chance that a positive outscores a negative, with a tie as one half.

    Scores are ranked as they are, whatever their range, but multiclass logits by their softmax.
    Beyond binary, each class stands against the rest, and an average covers those that occur in
    the targets. See `Precision` for the other arguments.

    Args:
        exact: keeps every score. With False it keeps a histogram, and `error_bound()` tells how
            far off the value can be.
        bins: the size of that histogram, 4096 by default.
        max_fpr: the standardized partial area up to this false positive rate. It needs `exact`.
        scores: matters to a multiclass task, to `thresholds`, and to `exact=False`, whose bins lie
            on the logit scale.
        thresholds: rising probabilities, or a count of equally spaced ones. Scores between two of
            them tie, and only their number is kept.
        labels: the names of the classes, in the order of the columns, or `[negative, positive]`.
        multi_class: `"ovo"` averages over the pairs of classes (one-vs-one, Hand and Till), in
            place of each class against the rest (`"ovr"`).

    Examples:
        >>> from pentad.metrics import AUROC
        >>> auroc = AUROC("binary")
        >>> auroc.update([0.9], [0])
        >>> auroc.update([1.5], [1])
        >>> auroc.value()
        tensor(1.)
    """

    _needs_negatives = True

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        average: Average = "binary",
        exact: bool = True,
        bins: int | None = None,
        max_fpr: float | None = None,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        thresholds: Thresholds = None,
        labels: Labels = None,
        multi_class: Literal["ovr", "ovo"] = "ovr",
        **options: Unpack[Options],
    ) -> None:
        if max_fpr is not None and not (exact and 0 < max_fpr <= 1):
            raise ValueError(f"max_fpr={max_fpr} must be in (0, 1], and needs exact=True")
        super().__init__(
            task,
            num_classes,
            num_labels,
            average=average,
            exact=exact,
            bins=bins,
            ignore_index=ignore_index,
            scores=scores,
            thresholds=thresholds,
            labels=labels,
            **options,
        )
        self._one_vs_one = _inputs.one_of("multi_class", multi_class, "ovr", "ovo") == "ovo"
        is_pairwise = task == "multiclass" and average in ("macro", "weighted")
        if self._one_vs_one and not (is_pairwise and self._bins is None):
            raise ValueError(
                "multi_class='ovo' needs task='multiclass', average='macro' or 'weighted', "
                "exact=True, and no thresholds"
            )
        self._max_fpr = max_fpr or 1.0

    def _value(self, *statistics: Any) -> Any:
        if not self._one_vs_one:
            return super()._value(*statistics)
        scores, truth, weight = self._samples(*statistics)
        members = {c: np.flatnonzero(truth[:, c]) for c in np.flatnonzero(truth.any(0))}
        areas, shares = [], []
        for pair in itertools.combinations(members, 2):
            rows = np.concatenate([members[c] for c in pair])
            each = None if weight is None else weight[rows, 0]
            areas += [
                self._area(self._summary(scores[rows, c], truth[rows, c], each)) for c in pair
            ]
            shares += [len(rows) if each is None else each.sum()] * 2
        if not areas:
            return undefined(self.name, "there are no samples of two classes")
        return np.average(areas, weights=shares if self._average == "weighted" else None)

    def _summary(self, scores: Any, truth: Any, weight: Any) -> Any:
        pairs = (
            _threshold_counts.mann_whitney(scores, truth)
            if weight is None and self._max_fpr == 1
            else None
        )
        return pairs or super()._summary(scores, truth, weight)

    def _area(self, counts: ThresholdCounts) -> float:
        return _threshold_counts.roc_area(counts, self._max_fpr)

    def _bound(self, counts: ThresholdCounts) -> float:
        return _threshold_counts.roc_area_bound(counts)


class AveragePrecision(_AreaUnderCurve):
    """The mean, over the positives, of the precision at each one's score.

    The arguments are those of `AUROC`, but for `max_fpr` and `multi_class`.

    Examples:
        >>> from pentad.metrics import AveragePrecision
        >>> AveragePrecision("binary")([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1])
        tensor(0.8333)
    """

    _needs_negatives = False

    def _area(self, counts: ThresholdCounts) -> float:
        return _threshold_counts.average_precision(counts)

    def _bound(self, counts: ThresholdCounts) -> float:
        return _threshold_counts.average_precision_bound(counts)


def auroc(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    exact: bool = True,
    bins: int | None = None,
    max_fpr: float | None = None,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    multi_class: Literal["ovr", "ovo"] = "ovr",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`AUROC` of one batch."""
    metric = AUROC(
        task,
        num_classes,
        num_labels,
        average=average,
        exact=exact,
        bins=bins,
        max_fpr=max_fpr,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        multi_class=multi_class,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def average_precision(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    average: Average = "binary",
    exact: bool = True,
    bins: int | None = None,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    thresholds: Thresholds = None,
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`AveragePrecision` of one batch."""
    metric = AveragePrecision(
        task,
        num_classes,
        num_labels,
        average=average,
        exact=exact,
        bins=bins,
        ignore_index=ignore_index,
        scores=scores,
        thresholds=thresholds,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
