"""The cases of the detection metrics."""

import data
from oracles import detection

import pentad.metrics as pm
from registry.case import add

MAP = pm.MeanAveragePrecision
add(MAP, data.detections(ids=True), detection.coco, "objects grows", class_metrics=True)
for_masks = {
    "iou_type": ("bbox", "segm"),
    "max_detection_thresholds": [1, 2, 100],
    "average": "micro",
}
add(MAP, data.detections(masks=True, ties=False), detection.coco, "objects grows", **for_masks)
for cls, kind in (
    (pm.IntersectionOverUnion, "iou"),
    (pm.GeneralizedIntersectionOverUnion, "giou"),
    (pm.DistanceIntersectionOverUnion, "diou"),
    (pm.CompleteIntersectionOverUnion, "ciou"),
):
    add(
        cls,
        data.detections(),
        detection.mean_overlap(kind),
        "objects",
        respect_labels=kind == "iou",
    )
for cls in (pm.PanopticQuality, pm.ModifiedPanopticQuality):
    oracle = detection.panoptic(cls is pm.ModifiedPanopticQuality)
    add(cls, data.panoptic, oracle, "host", things=[1, 5], stuffs=[0])
