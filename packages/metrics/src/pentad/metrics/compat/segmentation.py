"""TorchMetrics' segmentation metrics."""

from __future__ import annotations

import math
from typing import Any

from torch import Tensor

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat._modules import absent, install
from pentad.metrics.compat._twin import Options, Row, over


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
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
