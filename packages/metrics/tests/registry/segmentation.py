"""The cases of the segmentation metrics."""

import math

import data
import numpy as np
from data import CLASSES
from oracles import segmentation

import pentad.metrics as pm
from registry.case import add


def segment(cls, oracle, layout, shape, traits="", **options):
    draw = data.masks(layout, *shape, ignore=options.get("ignore_index"))
    add(cls, draw, oracle, f"ranged {traits}", num_classes=CLASSES, input_format=layout, **options)


iou, dice = map(segmentation.overlap, ("compute_iou", "compute_dice"))
segment(pm.MeanIoU, iou, "index", (2, 3), ignore_index=255, per_class=True)
segment(pm.MeanIoU, segmentation.pooled_iou, "mixed", (2, 3), aggregation_level="global")
segment(pm.MeanDice, dice, "one-hot", (2, 3), include_background=False)
segment(pm.GeneralizedDiceScore, segmentation.generalized_dice, "index", (2, 3))
hausdorff = segmentation.surface(lambda sides, q: max(np.percentile(x, q) for x in sides))
segment(
    pm.HausdorffDistance,
    hausdorff,
    "one-hot",
    (3, 4, 5),
    "host",
    spacing=(2.5, 1, 0.7),
    percentile=80,
    empty_distance=9,
)
segment(
    pm.HausdorffDistance,
    hausdorff,
    "index",
    (4, 5),
    "host",
    distance_metric="taxicab",
    directed=True,
    empty_distance=math.nan,
)
assd = segmentation.surface(lambda sides, _: np.concatenate(sides).mean())
segment(
    pm.AverageSurfaceDistance,
    assd,
    "one-hot",
    (5, 6),
    "host",
    distance_metric="chessboard",
    empty_distance=math.nan,
)
