"""TorchMetrics' detection metrics."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import snake_case
from pentad.metrics._detection import _overlap
from pentad.metrics._detection._instances import Instances
from pentad.metrics.compat._core._gradients import refusing_backward
from pentad.metrics.compat._core._modules import absent, export_function, install
from pentad.metrics.compat._core._twin import Options, Row, over

_IOU = "box_format='xyxy' iou_threshold=None class_metrics=False respect_labels=True"
_OVERLAPS = {
    "iou": "IntersectionOverUnion",
    "giou": "GeneralizedIntersectionOverUnion",
    "diou": "DistanceIntersectionOverUnion",
    "ciou": "CompleteIntersectionOverUnion",
}
_PANOPTIC = "things stuffs allow_unknown_preds_category=False"


@over(native.MeanAveragePrecision)
def _mean_ap(backend: str, iou_thresholds: Any, rec_thresholds: Any, **options: Any) -> Any:
    _inputs.one_of("backend", backend, "pycocotools", "faster_coco_eval")
    # Its default thresholds are rounded to float32.
    spaced = functools.partial(torch.linspace, dtype=torch.float32, device="cpu")
    return native.MeanAveragePrecision(
        iou_thresholds=iou_thresholds or spaced(0.5, 0.95, 10).tolist(),
        rec_thresholds=rec_thresholds or spaced(0, 1, 101).tolist(),
        **options,
    )


def _as_row(options: Options, value: Tensor) -> Tensor:
    return value[None] if options["return_per_class"] and value.dim() == 1 else value


def _pairwise(kind: str) -> Any:
    def function(
        preds: Tensor,
        target: Tensor,
        iou_threshold: float | None = None,
        replacement_val: float = 0,
        aggregate: bool = True,
    ) -> Any:
        """The table of two sets of `xyxy` boxes, or with `aggregate` the mean of its diagonal."""
        a, b = (
            Instances(side, [{"boxes": x, "labels": [0] * len(x)}], True).boxes("xyxy")
            for side, x in (("preds", preds), ("target", target))
        )
        table = torch.from_numpy(_overlap.box_iou(kind, a[:, :, None], b[:, None]))
        if iou_threshold is not None:
            table[table < iou_threshold] = replacement_val
        if not table.numel():
            table = table.new_zeros([max(table.shape)] * 2)
        value = table.diagonal().mean().nan_to_num() if aggregate else table
        return refusing_backward(
            kind, value.to(preds.device, _inputs.result_dtype(preds)), (preds, target)
        )

    return function


install(
    __name__,
    [
        Row(
            "MeanAveragePrecision",
            "mean_ap",
            "box_format='xyxy' iou_type='bbox' iou_thresholds=None rec_thresholds=None "
            "max_detection_thresholds=None class_metrics=False extended_summary=False "
            "average='macro' backend='pycocotools'",
            _mean_ap,
            function="",
        ),
        *(Row(name, kind, _IOU, function="") for kind, name in _OVERLAPS.items()),
        Row(
            "PanopticQuality",
            "panoptic_qualities",
            f"{_PANOPTIC} return_sq_and_rq=False return_per_class=False",
            finish=_as_row,
        ),
        Row("ModifiedPanopticQuality", "panoptic_qualities", _PANOPTIC),
    ],
)
for _kind, _name in _OVERLAPS.items():
    export_function("detection", _kind, snake_case(_name), _pairwise(_kind))


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
