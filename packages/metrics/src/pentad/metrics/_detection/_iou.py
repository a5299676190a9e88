"""The mean overlap of predicted and true boxes: IoU, GIoU, DIoU and CIoU."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._detection import _instances, _overlap
from pentad.metrics._detection._instances import BOX_FORMATS, BoxFormat, Images, image_batch
from pentad.metrics._detection._overlap import share
from pentad.metrics._statistics import _sparse


class IntersectionOverUnion(CatalogueMetric):
    """The mean IoU over all pairs of a predicted and a true box in one image, as `{"iou": ...}`.

    The inputs are those of `MeanAveragePrecision`, without scores. In an image that has boxes on
    one side only, each counts as a pair with the value 0.

    Args:
        box_format: as in `MeanAveragePrecision`.
        iou_threshold: pairs below it are left out.
        class_metrics: adds `"iou/cl_<label>"` for each class, which is 0 if it has no pair.
        respect_labels: only boxes of one class are paired.

    Examples:
        >>> from pentad.metrics import IntersectionOverUnion
        >>> preds = [{"boxes": [[0, 0, 2, 2]], "labels": [1]}]
        >>> IntersectionOverUnion()(preds, [{"boxes": [[0, 0, 2, 4]], "labels": [1]}])
        {'iou': tensor(0.5000)}
    """

    higher_is_better = True
    _kind: ClassVar[str] = "iou"

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        iou_threshold: float | None = None,
        class_metrics: bool = False,
        respect_labels: bool = True,
        **options: Unpack[Options],
    ) -> None:
        _inputs.one_of("box_format", box_format, *BOX_FORMATS)
        super().__init__((self._kind, box_format, iou_threshold, respect_labels), **options)
        self._format, self._by_class, self._shows_classes = (
            box_format,
            respect_labels,
            class_metrics,
        )
        self._least = -math.inf if iou_threshold is None else float(iou_threshold)

    def forward(self, preds: Images, target: Images, weight: Data | None = None) -> Statistics:
        batch = image_batch(preds, target, weight, self.validate)
        if batch is None:
            return ()
        given, true = batch.preds, batch.target
        shares = np.ones(len(given.sizes)) if batch.weight is None else batch.weight
        first, second = _instances.pairs(*_instances.groups(batch, self._by_class))
        a, b = given.boxes(self._format), true.boxes(self._format)
        values = _overlap.box_iou(self._kind, a[:, first], b[:, second])
        counts = (values >= self._least) * shares[given.image[first]]
        lone = shares * (np.minimum(given.sizes, true.sizes) == 0)
        if self._like_torchmetrics and not self._by_class:  # It pairs those boxes with one another.
            lone = lone * np.maximum(given.sizes, true.sizes)
        rows = np.zeros((len(values) + len(given.image) + len(true.image), 2))
        rows[: len(values), 0] = values * counts
        rows[:, 1] = np.concatenate([counts, lone[given.image], lone[true.image]])
        labels = np.concatenate([true.labels[second], given.labels, true.labels])
        return _sparse.keep(_sparse.tabulate(labels[:, None], rows))

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return _sparse.merge(a, b)

    def _check_layout(self, statistics: Statistics) -> None:
        _sparse.check(statistics, 1, _layout.real((2,)))
        _layout.check([statistics[1][:, 1]], _layout.Leaf(None))

    def _value(self, *statistics: Any) -> Any:
        labels, sums = statistics
        found = {self._kind: share(*sums.sum(0))}
        if self._shows_classes:
            means = zip(labels[:, 0], share(*sums.T), strict=True)
            found |= {f"{self._kind}/cl_{label}": mean for label, mean in means}
        return found

    def _without_samples(self) -> Any:
        return {self._kind: undefined(self.name)}


class GeneralizedIntersectionOverUnion(IntersectionOverUnion):
    """`"giou"`: the IoU, less the share of the enclosing box that neither box covers."""

    _kind = "giou"


class DistanceIntersectionOverUnion(IntersectionOverUnion):
    """`"diou"`: the IoU, less the square of the centres' distance over the enclosing diagonal."""

    _kind = "diou"


class CompleteIntersectionOverUnion(IntersectionOverUnion):
    """`"ciou"`: `DistanceIntersectionOverUnion`, less a term for unequal aspect ratios."""

    _kind = "ciou"


def intersection_over_union(
    preds: Images,
    target: Images,
    box_format: BoxFormat = "xyxy",
    iou_threshold: float | None = None,
    class_metrics: bool = False,
    respect_labels: bool = True,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`IntersectionOverUnion` of one batch."""
    metric = IntersectionOverUnion(
        box_format, iou_threshold, class_metrics, respect_labels, validate=validate
    )
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value


def generalized_intersection_over_union(
    preds: Images,
    target: Images,
    box_format: BoxFormat = "xyxy",
    iou_threshold: float | None = None,
    class_metrics: bool = False,
    respect_labels: bool = True,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`GeneralizedIntersectionOverUnion` of one batch."""
    metric = GeneralizedIntersectionOverUnion(
        box_format, iou_threshold, class_metrics, respect_labels, validate=validate
    )
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value


def distance_intersection_over_union(
    preds: Images,
    target: Images,
    box_format: BoxFormat = "xyxy",
    iou_threshold: float | None = None,
    class_metrics: bool = False,
    respect_labels: bool = True,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`DistanceIntersectionOverUnion` of one batch."""
    metric = DistanceIntersectionOverUnion(
        box_format, iou_threshold, class_metrics, respect_labels, validate=validate
    )
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value


def complete_intersection_over_union(
    preds: Images,
    target: Images,
    box_format: BoxFormat = "xyxy",
    iou_threshold: float | None = None,
    class_metrics: bool = False,
    respect_labels: bool = True,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`CompleteIntersectionOverUnion` of one batch."""
    metric = CompleteIntersectionOverUnion(
        box_format, iou_threshold, class_metrics, respect_labels, validate=validate
    )
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value
