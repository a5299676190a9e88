"""Mean IoU, mean Dice and the generalized Dice score."""

from __future__ import annotations

from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._segmentation._masks import MaskFormat, Masks, SegmentationMetric
from pentad.metrics._statistics._weighted_sums import bincount_by_group

AggregationLevel = Literal["samplewise", "global"]


def _areas(masks: Masks, first: int) -> tuple[Tensor, Tensor, Tensor]:
    """`[N, classes]` each: the points that both sides have, the predicted and the true ones."""
    preds, target, classes, counted = masks
    if torch.bool in (preds.dtype, target.dtype):
        a, b = (x[:, first:].flatten(2) for x in masks.by_class())
        both, given, true = map(_count, (a & b, a, b))
    else:
        weight, size = None if counted is None else counted.long(), len(target)
        cells = torch.add(target, preds == target, alpha=classes)
        missed, both = (
            bincount_by_group(cells, weight, 2 * classes, size)
            .view(size, 2, -1)[..., first:]
            .unbind(1)
        )
        given = bincount_by_group(preds, weight, classes, size).view(size, -1)[:, first:]
        true = missed + both
    return both.double(), given.double(), true.double()


def _count(flags: Tensor) -> Tensor:
    if not flags.is_cpu:
        return flags.sum(-1)
    # torch would first widen every flag to eight bytes.
    return torch.from_numpy(np.bitwise_count(np.packbits(flags.numpy(), -1)).sum(-1, np.int64))


class MeanIoU(SegmentationMetric):
    """The mean IoU (Jaccard index) over each image and each class that either side has in it.

    Args:
        num_classes: `C`; class numbers need it.
        include_background: with False, class 0 is left out.
        per_class: gives a value for each class, which is NaN for one that never occurs.
        input_format: `"one-hot"` takes masks `[N, C, ...]`, which may overlap, or scores, of which
            the best wins. `"index"` takes class numbers `[N, ...]`, and `"mixed"` one of each.
        aggregation_level: `"global"` pools each class's points over all images before it divides.
            That is the mIoU of Cityscapes, ADE20K and Pascal VOC.
        ignore_index: points whose target has this class number are left out.
        per_image: gives a value for each image, in the order of ranks and batches.

    Examples:
        >>> from pentad.metrics import MeanIoU
        >>> MeanIoU(3, input_format="index")([[0, 1, 1, 1]], [[0, 0, 1, 1]])
        tensor(0.5833)
    """

    higher_is_better = True
    _is_dice: ClassVar[bool] = False

    def __init__(
        self,
        num_classes: int | None = None,
        include_background: bool = True,
        per_class: bool = False,
        input_format: MaskFormat = "one-hot",
        *,
        aggregation_level: AggregationLevel = "samplewise",
        ignore_index: int | None = None,
        per_image: bool = False,
        **options: Unpack[Options],
    ) -> None:
        _inputs.one_of("aggregation_level", aggregation_level, "samplewise", "global")
        if per_image and aggregation_level == "global":
            raise ValueError("per_image=True needs aggregation_level='samplewise'")
        key = "dice" if self._is_dice else "iou", aggregation_level
        super().__init__(
            key,
            num_classes,
            include_background,
            per_class,
            input_format,
            per_image,
            ignore_index,
            **options,
        )
        self._pools = aggregation_level == "global"

    def _fractions(self, masks: Masks) -> tuple[Tensor, Tensor]:
        both, given, true = _areas(masks, self._first)
        above, below = (2 * both, given + true) if self._is_dice else (both, given + true - both)
        return (above, below) if self._pools else (above / below.clamp_min(1), below.sign())

    def _over_classes(self, above: Any, below: Any) -> Any:
        return np.nanmean(above / below) if self._pools else super()._over_classes(above, below)


class MeanDice(MeanIoU):
    """`MeanIoU` with the Dice score, twice the intersection over the sum of the two areas.

    Examples:
        >>> from pentad.metrics import MeanDice
        >>> MeanDice(2, False, input_format="index")([[0, 1, 1, 1]], [[0, 0, 1, 1]])
        tensor(0.8000)
    """

    _is_dice = True


class GeneralizedDiceScore(SegmentationMetric):
    """The mean over images of a Dice score whose classes are weighted by their true areas.

    As in MONAI, a class that an image lacks takes the greatest weight of the others, and an image
    in which nothing has a weight scores 1 if nothing is predicted. See `MeanIoU` for the rest.

    Args:
        weight_type: one over the area's `"square"`, over the area (`"simple"`), or 1 (`"linear"`).

    Examples:
        >>> from pentad.metrics import GeneralizedDiceScore
        >>> GeneralizedDiceScore(2, input_format="index")([[0, 1, 1, 1]], [[0, 0, 1, 1]])
        tensor(0.7500)
    """

    higher_is_better = True

    def __init__(
        self,
        num_classes: int | None = None,
        include_background: bool = True,
        per_class: bool = False,
        weight_type: Literal["square", "simple", "linear"] = "square",
        input_format: MaskFormat = "one-hot",
        *,
        ignore_index: int | None = None,
        per_image: bool = False,
        **options: Unpack[Options],
    ) -> None:
        powers = {"square": -2, "simple": -1, "linear": 0}
        key = "generalized dice", _inputs.one_of("weight_type", weight_type, *powers), per_class
        super().__init__(
            key,
            num_classes,
            include_background,
            per_class,
            input_format,
            per_image,
            ignore_index,
            **options,
        )
        self._power = powers[weight_type]

    def _fractions(self, masks: Masks) -> tuple[Tensor, Tensor]:
        both, given, true = _areas(masks, self._first)
        shares = true.pow(self._power).nan_to_num(posinf=0)
        shares = torch.where(shares > 0, shares, shares.amax(1, keepdim=True))
        above, below = 2 * both * shares, (given + true) * shares
        if not self._per_class:
            above, below, given = (x.sum(1, keepdim=True) for x in (above, below, given))
        empty = (given == 0) & (not self._like_torchmetrics)
        return torch.where(below > 0, above / below, empty), torch.ones_like(above)

    def _width(self) -> int | None:
        return super()._width() if self._per_class else 1


def mean_iou(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    include_background: bool = True,
    per_class: bool = False,
    input_format: MaskFormat = "one-hot",
    *,
    aggregation_level: AggregationLevel = "samplewise",
    ignore_index: int | None = None,
    per_image: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MeanIoU` of one batch."""
    metric = MeanIoU(
        num_classes,
        include_background,
        per_class,
        input_format,
        aggregation_level=aggregation_level,
        ignore_index=ignore_index,
        per_image=per_image,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def mean_dice(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    include_background: bool = True,
    per_class: bool = False,
    input_format: MaskFormat = "one-hot",
    *,
    aggregation_level: AggregationLevel = "samplewise",
    ignore_index: int | None = None,
    per_image: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MeanDice` of one batch."""
    metric = MeanDice(
        num_classes,
        include_background,
        per_class,
        input_format,
        aggregation_level=aggregation_level,
        ignore_index=ignore_index,
        per_image=per_image,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def generalized_dice_score(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    include_background: bool = True,
    per_class: bool = False,
    weight_type: Literal["square", "simple", "linear"] = "square",
    input_format: MaskFormat = "one-hot",
    *,
    ignore_index: int | None = None,
    per_image: bool = False,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`GeneralizedDiceScore` of one batch."""
    metric = GeneralizedDiceScore(
        num_classes,
        include_background,
        per_class,
        weight_type,
        input_format,
        ignore_index=ignore_index,
        per_image=per_image,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
