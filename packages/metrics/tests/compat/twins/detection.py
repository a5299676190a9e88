"""The twins of the detection metrics."""

import data
import numpy as np
import torch

from twins.case import FLAG, N, add


def panoptic():
    return tuple(map(torch.tensor, data.panoptic(np.random.default_rng(0), N).values()))


def boxes():
    drawn = data.detections(masks=True)(np.random.default_rng(0), N)
    # TorchMetrics cannot give values by class beside an image without objects.
    full = [row for row, image in enumerate(drawn["target"]) if len(image["labels"])]
    return tuple(
        [
            {key: torch.tensor(x * 1 if key == "iscrowd" else x) for key, x in image.items()}
            for image in side
        ]
        for side in data.take(drawn, full).values()
    )


categories = {"things": [{0, 5}], "stuffs": [{1}]}
add(
    "detection.PanopticQuality",
    [panoptic],
    **categories,
    return_sq_and_rq=FLAG,
    return_per_class=FLAG,
)
add("detection.ModifiedPanopticQuality", [panoptic], **categories)
for name in ("", "Modified"):
    path = f"detection.{name}PanopticQuality"
    add(path, [panoptic], things=[{5}], stuffs=[{1}], allow_unknown_preds_category=[True])
add("detection.MeanAveragePrecision", [boxes], class_metrics=FLAG, average=["macro", "micro"])
add(
    "detection.MeanAveragePrecision",
    [boxes],
    iou_thresholds=[[0.3, 0.5]],
    rec_thresholds=[[0, 0.4]],
)
add("detection.MeanAveragePrecision", [boxes], iou_type=[("bbox", "segm")])
for name in ("", "Generalized", "Distance", "Complete"):
    path = f"detection.{name}IntersectionOverUnion"
    add(path, [boxes], iou_threshold=[None, 0.47], class_metrics=[True], respect_labels=FLAG)
