"""The Hausdorff distance and the average surface distance."""

from __future__ import annotations

import abc
import math
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._segmentation import _distances
from pentad.metrics._segmentation._masks import MaskFormat, Masks, SegmentationMetric

DistanceMetric = Literal["euclidean", "chessboard", "taxicab"]


class _SurfaceMetric(SegmentationMetric):
    higher_is_better = False

    def _configure(
        self,
        key: tuple[Any, ...],
        distance_metric: DistanceMetric,
        spacing: Data | None,
        directed: bool,
        empty_distance: float,
    ) -> tuple[Any, ...]:
        self._metric = _inputs.one_of(
            "distance_metric", distance_metric, "euclidean", "chessboard", "taxicab"
        )
        given = _inputs.tensor("spacing", 1.0 if spacing is None else spacing).reshape(-1).tolist()
        self._spacing = tuple(_inputs.positive("spacing", each) for each in given)
        if empty_distance < 0:
            raise ValueError(f"empty_distance={empty_distance} must be at least 0, or NaN")
        self._directed, self._empty = directed, float(empty_distance)
        return *key, self._metric, self._spacing, directed, str(self._empty)

    @abc.abstractmethod
    def _summary(self, distances: list[Any]) -> Any:
        """From the predicted boundary's distances and, unless directed, the true one's."""

    def _fractions(self, masks: Masks) -> tuple[Tensor, Tensor]:
        preds, target = (_pytree.to_array(x[:, self._first :]) for x in masks.by_class())
        axes = target.ndim - 2
        if axes not in (2, 3) or len(self._spacing) not in (1, axes):
            raise ValueError(
                f"an image has shape {target.shape[2:]} and the spacing is {self._spacing}, but "
                "it needs two or three axes, and one spacing or one for each"
            )
        spacing = self._spacing * (axes // len(self._spacing))
        has_preds, has_target = (x.any(tuple(range(2, x.ndim))) for x in (preds, target))
        values = np.where(has_preds | has_target, self._empty, math.nan)
        for place in zip(*np.nonzero(has_preds & has_target), strict=True):
            a, b = _distances.boundaries(preds[place], target[place])
            sides = [(a, b)] if self._directed else [(a, b), (b, a)]
            values[place] = self._summary(
                [_distances.nearest(x, y, spacing, self._metric) for x, y in sides]
            )
        found = torch.from_numpy(values).to(masks.target.device)
        return found.nan_to_num(0, math.inf), (~found.isnan()).double()


class HausdorffDistance(_SurfaceMetric):
    """The greatest distance from a point of one boundary to the other; mean of images and classes.

    Images have two or three axes. A class that neither side has in an image is left out. See
    `MeanIoU` for the other arguments.

    Args:
        distance_metric: `"euclidean"`, `"chessboard"` or `"taxicab"`.
        spacing: the distance between neighbouring points, for all axes or along each.
        directed: measures only from the predicted boundary to the true one.
        percentile: takes this percentile of each direction's distances: 95 gives HD95.
        empty_distance: that of a class which only one side has in an image. NaN leaves it out.

    Examples:
        >>> from pentad.metrics import HausdorffDistance
        >>> metric = HausdorffDistance(2, spacing=[1.0, 0.5], input_format="index")
        >>> metric([[[1, 0, 0, 0]]], [[[0, 0, 1, 1]]])
        tensor(1.5000)
    """

    def __init__(
        self,
        num_classes: int | None = None,
        include_background: bool = False,
        distance_metric: DistanceMetric = "euclidean",
        spacing: Data | None = None,
        directed: bool = False,
        input_format: MaskFormat = "one-hot",
        *,
        percentile: float | None = None,
        empty_distance: float = math.inf,
        per_class: bool = False,
        per_image: bool = False,
        **options: Unpack[Options],
    ) -> None:
        self._percentile = 100.0 if percentile is None else float(percentile)
        if not 0 <= self._percentile <= 100:
            raise ValueError(f"percentile={percentile} must lie from 0 to 100")
        key = self._configure(
            ("hausdorff", self._percentile), distance_metric, spacing, directed, empty_distance
        )
        super().__init__(
            key, num_classes, include_background, per_class, input_format, per_image, **options
        )

    def _summary(self, distances: list[Any]) -> Any:
        if self._percentile == 100:
            return max(x.max() for x in distances)
        return max(np.percentile(x, self._percentile) for x in distances)


class AverageSurfaceDistance(_SurfaceMetric):
    """The mean distance from the points of both boundaries to the other boundary (ASSD).

    See `HausdorffDistance` for the arguments.

    Examples:
        >>> from pentad.metrics import AverageSurfaceDistance
        >>> AverageSurfaceDistance(2, input_format="index")([[[1, 0, 0, 0]]], [[[0, 0, 1, 1]]])
        tensor(2.3333)
    """

    def __init__(
        self,
        num_classes: int | None = None,
        include_background: bool = False,
        distance_metric: DistanceMetric = "euclidean",
        spacing: Data | None = None,
        directed: bool = False,
        input_format: MaskFormat = "one-hot",
        *,
        empty_distance: float = math.inf,
        per_class: bool = False,
        per_image: bool = False,
        **options: Unpack[Options],
    ) -> None:
        key = self._configure(
            ("surface distance",), distance_metric, spacing, directed, empty_distance
        )
        super().__init__(
            key, num_classes, include_background, per_class, input_format, per_image, **options
        )

    def _summary(self, distances: list[Any]) -> Any:
        return np.concatenate(distances).mean()


def hausdorff_distance(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    include_background: bool = False,
    distance_metric: DistanceMetric = "euclidean",
    spacing: Data | None = None,
    directed: bool = False,
    input_format: MaskFormat = "one-hot",
    *,
    percentile: float | None = None,
    empty_distance: float = math.inf,
    per_class: bool = False,
    per_image: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`HausdorffDistance` of one batch."""
    metric = HausdorffDistance(
        num_classes,
        include_background,
        distance_metric,
        spacing,
        directed,
        input_format,
        percentile=percentile,
        empty_distance=empty_distance,
        per_class=per_class,
        per_image=per_image,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def average_surface_distance(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    include_background: bool = False,
    distance_metric: DistanceMetric = "euclidean",
    spacing: Data | None = None,
    directed: bool = False,
    input_format: MaskFormat = "one-hot",
    *,
    empty_distance: float = math.inf,
    per_class: bool = False,
    per_image: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`AverageSurfaceDistance` of one batch."""
    metric = AverageSurfaceDistance(
        num_classes,
        include_background,
        distance_metric,
        spacing,
        directed,
        input_format,
        empty_distance=empty_distance,
        per_class=per_class,
        per_image=per_image,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
