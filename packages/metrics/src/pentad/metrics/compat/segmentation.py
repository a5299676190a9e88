"""TorchMetrics' segmentation metrics."""

from __future__ import annotations

import functools
import math
from typing import Any

from torch import Tensor

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat._core._modules import absent, install
from pentad.metrics.compat._core._twin import Options, Row, over


@over(native.DiceScore)
def _dice(
    num_classes: int,
    include_background: bool,
    average: Any,
    aggregation_level: str,
    input_format: str,
) -> Any:
    _inputs.one_of("input_format", input_format, "one-hot", "index", "mixed")
    _inputs.one_of("aggregation_level", aggregation_level, "samplewise", "global")
    # Its one-hot masks may overlap, so each channel is a label.
    task: Options = {"task": "multilabel", "num_labels": num_classes}
    if input_format != "one-hot":
        layout = "index" if input_format == "index" else "one-hot"
        task = {"task": "multiclass", "num_classes": num_classes, "input_format": layout}
    return native.DiceScore(
        **task,
        average=average,
        zero_division=math.nan,
        multidim_average="samplewise" if aggregation_level == "samplewise" else "global",
        labels=range(not include_background, num_classes),
    )


def _hard_masks(options: Options, preds: Any, target: Any) -> Options:
    preds = _inputs.tensor("preds", preds)
    if preds.is_floating_point() and bool((preds != preds.round()).any()):
        raise ValueError("preds holds fractions, but DiceScore takes masks: threshold them")
    return {"preds": preds.long(), "target": target}


def _by_sample(options: Options, value: Tensor) -> Tensor:
    return value if options["aggregation_level"] == "samplewise" else value[None]


_DICE, _LEVEL = (
    "num_classes include_background=True average='macro'",
    "aggregation_level='samplewise'",
)


def _by_image(cls: Any, **fixed: Any) -> Options:
    """Its functions give a value for each image."""
    return {"build": functools.partial(cls, per_image=True, **fixed)}


def _absent_classes(options: Options, value: Tensor) -> Tensor:
    return value.nan_to_num(-1) if options["per_class"] else value


_CLASSES, _FORMAT = "include_background=True per_class=False", "input_format='one-hot'"
install(
    __name__,
    [
        Row(
            "DiceScore",
            "dice",
            f"{_DICE} {_LEVEL} input_format='one-hot'",
            _dice,
            function_arguments=f"{_DICE} input_format='one-hot' {_LEVEL}",
            prepare=_hard_masks,
            finish=lambda options, value: _by_sample(options, value).nanmean(0),
            for_function={"finish": _by_sample},
        ),
        Row(
            "MeanIoU",
            "mean_iou",
            f"num_classes=None {_CLASSES} {_FORMAT}",
            finish=_absent_classes,
            for_function=_by_image(native.MeanIoU),
        ),
        Row(
            "GeneralizedDiceScore",
            "generalized_dice",
            f"num_classes {_CLASSES} weight_type='square' {_FORMAT}",
            for_function=_by_image(native.GeneralizedDiceScore),
        ),
        Row(
            "HausdorffDistance",
            "hausdorff_distance",
            "num_classes include_background=False distance_metric='euclidean' spacing=None "
            f"directed=False {_FORMAT}",
            for_function=_by_image(native.HausdorffDistance, per_class=True),
        ),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
