"""COCO's mean average precision (mAP) and recall (mAR), for boxes and masks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._detection import _curves, _instances, _matching, _overlap
from pentad.metrics._detection._curves import Curves, Matches
from pentad.metrics._detection._instances import (
    BOX_FORMATS,
    BoxFormat,
    ImageBatch,
    Images,
    image_batch,
)
from pentad.metrics._detection._matching import AREAS, Candidates
from pentad.metrics._detection._overlap import PackedMasks, share
from pentad.metrics._statistics import _samples, _sparse
from pentad.metrics._statistics._sorting import run_starts
from pentad.metrics._statistics._sparse import Table

IouType = Literal["bbox", "segm"]


def _levels(name: str, given: Sequence[float] | None, default: Any) -> Any:
    levels = default if given is None else _pytree.to_array(_inputs.tensor(name, given).double())
    if levels.ndim != 1 or not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"{name}={given} must list numbers from 0 to 1")
    return levels.copy()


def _mean(values: Any) -> float:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else -1.0


def _id(value: Any) -> int:
    return value if isinstance(value, int) else int(_inputs.identifiers("image_id", value))


class MeanAveragePrecision(CatalogueMetric):
    """COCO's summary, as pycocotools gives it, in a dict with TorchMetrics' keys.

    `preds` and `target` are lists with a dict for each image. Each holds `labels` `[n]`, and
    `boxes` `[n, 4]` or `masks` `[n, H, W]`. Predictions have `scores`. A target may have
    `iscrowd`, `area` and `image_id`. An update matches them, and keeps neither boxes nor masks.

    pycocotools orders equal scores of different images by `image_id`, and so does this. Images
    without one are ordered by a hash of their results, never by their arrival.

    The keys are `map`, `map_50`, `map_75`, `mar_<limit>`, both by size (`map_small`), both by
    class (`map_per_class`) and `classes`. As in COCO, a value without true objects is -1.

    Args:
        box_format: corners (`"xyxy"`), a corner and the size (`"xywh"`), or the centre and the
            size (`"cxcywh"`), in pixels.
        iou_type: `"bbox"`, `"segm"`, or both, which then stand before the keys.
        iou_thresholds: by default 0.5 to 0.95, in steps of 0.05.
        rec_thresholds: the recall levels at which precision is averaged; by default 101.
        max_detection_thresholds: limits on an image's detections of a class; by default 1, 10 and
            100. Precision is taken at the greatest.
        class_metrics: gives the values by class, in the order of `classes`.
        extended_summary: adds `precision` and `scores` `[IoU, recall, class, area, limit]`, and
            `recall` `[IoU, class, area, limit]`.
        average: `"micro"` treats all classes as one.

    Examples:
        >>> from pentad.metrics import MeanAveragePrecision
        >>> preds = [{"boxes": [[0, 0, 10, 8]], "scores": [0.9], "labels": [3]}]
        >>> found = MeanAveragePrecision()(preds, [{"boxes": [[0, 0, 10, 11]], "labels": [3]}])
        >>> found["map"], found["map_50"], found["map_large"]
        (tensor(0.5000), tensor(1.), tensor(-1.))
    """

    higher_is_better = True

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        iou_type: IouType | Sequence[IouType] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Literal["macro", "micro"] = "macro",
        **options: Unpack[Options],
    ) -> None:
        _inputs.one_of("box_format", box_format, *BOX_FORMATS)
        given: Any = [iou_type] if isinstance(iou_type, str) else iou_type or [""]
        kinds = tuple(dict.fromkeys(_inputs.one_of("iou_type", x, "bbox", "segm") for x in given))
        thresholds = _levels("iou_thresholds", iou_thresholds, np.linspace(0.5, 0.95, 10))
        limits = sorted(
            _inputs.integer("max_detection_thresholds", x, 1)
            for x in max_detection_thresholds or (1, 10, 100)
        )
        by_class: tuple[bool, ...] = (True,)
        if _inputs.one_of("average", average, "macro", "micro") == "micro":
            by_class = (False, True) if class_metrics else (False,)
        key = "coco", box_format, kinds, tuple(thresholds.tolist()), limits[-1], by_class
        super().__init__(key, **options)
        self._format, self._kinds, self._by_class = box_format, kinds, by_class
        self._thresholds, self._limits = thresholds, limits
        self._recalls = _levels("rec_thresholds", rec_thresholds, np.linspace(0, 1, 101))
        self._shows_classes, self._shows_curves = class_metrics, extended_summary

    # The statistics are whether the images had ids, a table of the objects to find by class and
    # area range, and the `Matches` of each IoU type, with and without regard to the classes.
    def forward(self, preds: Images, target: Images, weight: Data | None = None) -> Statistics:
        batch = image_batch(preds, target, weight, self.validate)
        if batch is None:
            return ()
        given, true = batch.preds, batch.target
        shapes: dict[str, Any] = {
            kind: [
                x.boxes(self._format) if kind == "bbox" else PackedMasks(x) for x in (given, true)
            ]
            for kind in self._kinds
        }
        areas = {
            kind: [x[2] * x[3] if kind == "bbox" else x.areas for x in sides]
            for kind, sides in shapes.items()
        }
        crowd, stated = (true.column(key, is_optional=True) for key in ("iscrowd", "area"))
        crowd = crowd != 0
        sizes = np.where(stated > 0, stated, areas["segm" if "segm" in areas else "bbox"][1])
        counted = _matching.in_ranges(sizes) & ~crowd[:, None]
        has_ids = {x is not None for x in batch.ids}
        self._check_ids(has_ids)
        scores, found = given.column("scores"), []
        for kind, by_class in itertools.product(self._kinds, self._by_class):
            own, others = _instances.groups(batch, by_class)
            kept, rank = self._best(own, scores)
            detection, truth = _instances.pairs(own[kept], others)
            first, (a, b), (a_areas, b_areas) = kept[detection], shapes[kind], areas[kind]
            if kind == "bbox":
                both = _overlap.box_intersection(a[:, first], b[:, truth])
            else:
                both = _overlap.mask_intersection(a, b, first, truth)
            union = np.where(crowd[truth], a_areas[first], a_areas[first] + b_areas[truth] - both)
            pairs = Candidates(detection, truth, share(both, union))
            bits = _matching.match(pairs, self._thresholds, a_areas[kept], counted, crowd)
            label = given.labels[kept] * by_class
            found.append(
                self._kept(
                    batch, Matches(label, scores[kept], given.image[kept], rank, *bits, None)
                )
            )
        return int(True in has_ids), _sparse.keep(_objects(batch, counted)), *found

    def _best(self, groups: Any, scores: Any) -> tuple[Any, Any]:
        """The detections within the limit, by group and falling score, and their ranks."""
        order = np.lexsort((-scores, groups))
        places = np.arange(len(order))
        rank = places - np.maximum.accumulate(places * run_starts(groups[order]))
        return order[rank < self._limits[-1]], rank[rank < self._limits[-1]]

    def _kept(self, batch: ImageBatch, matches: Matches) -> Statistics:
        if batch.ids[0] is not None:
            order = np.array([_id(each) for each in batch.ids], np.int64)
        else:
            order = _curves.fingerprints(matches, len(batch.ids))
        weight = None if batch.weight is None else batch.weight[matches.image]
        matches = matches._replace(image=order[matches.image], weight=weight)
        return (tuple(x if x is None else torch.from_numpy(x) for x in matches),)

    def _check_ids(self, has_ids: set[bool]) -> None:
        if len(has_ids) > 1:
            raise ValueError("some images have an image_id and others none: give it to all")

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        self._check_ids({bool(a[0]), bool(b[0])})
        return a[0], _sparse.merge(a[1], b[1]), *map(_samples.extend, a[2:], b[2:])

    def _check_layout(self, statistics: Statistics) -> None:
        if len(statistics) != 2 + len(self._kinds) * len(self._by_class):
            _layout.damaged("it lacks the matches of an IoU type")
        _layout.check(statistics[:1], _layout.Leaf(high=1))
        _sparse.check(statistics[1], 1, _layout.Leaf((len(AREAS),)))
        real, bits = _layout.real(), _layout.real((_matching.words(len(self._thresholds)),))
        for chunks in statistics[2:]:
            _layout.check_samples(chunks, real, real, real, _layout.Leaf(), bits, bits)

    def _value(self, *statistics: Any) -> Any:
        has_ids, objects, found = statistics[0], Table(*statistics[1]), iter(statistics[2:])
        pooled = Table(np.zeros((1, 1), np.int64), objects.sums.sum(0, keepdims=True))
        summary: dict[str, Any] = {}
        for kind in self._kinds:
            each = []
            for by_class in self._by_class:
                matches = Matches(*_samples.join(next(found), np))
                if self._like_torchmetrics and not has_ids:  # It numbers images as they arrive.
                    matches = matches._replace(image=np.arange(len(matches.image)))
                each.append(self._curves(_curves.ranked(matches), objects if by_class else pooled))
            prefix = f"{kind}_" * (len(self._kinds) > 1)
            summary |= {prefix + key: x for key, x in self._summary(each[0], each[-1][-1]).items()}
        return summary | {"classes": objects.keys[:, 0]}

    def _curves(self, matches: Matches, objects: Table) -> list[Curves]:
        return [
            _curves.curves(
                matches,
                objects,
                len(self._thresholds),
                self._recalls if self._shows_curves or limit == self._limits[-1] else (),
                limit,
            )
            for limit in self._limits
        ]

    def _summary(self, by_limit: list[Curves], by_class: Curves) -> dict[str, Any]:
        precision, recall, _ = by_limit[-1]
        sizes = list(enumerate(AREAS))[1:]
        found: dict[str, Any] = {"map": _mean(precision[..., 0])}
        for percent in (50, 75):
            found[f"map_{percent}"] = _mean(
                precision[np.isclose(self._thresholds, percent / 100), ..., 0]
            )
        found |= {f"map{name}": _mean(precision[..., area]) for area, name in sizes}
        for limit, each in zip(self._limits, by_limit, strict=True):
            found[f"mar_{limit}"] = _mean(each.recall[..., 0])
        found |= {f"mar{name}": _mean(recall[..., area]) for area, name in sizes}
        if self._shows_curves:
            stacked = (np.stack(tables, -1) for tables in zip(*by_limit, strict=True))
            found |= dict(zip(Curves._fields, stacked, strict=True))
        shown = self._shows_classes
        found["map_per_class"] = by_class.precision[..., 0].mean((0, 1)) if shown else -1.0
        found[f"mar_{self._limits[-1]}_per_class"] = (
            by_class.recall[..., 0].mean(0) if shown else -1.0
        )
        return found

    def _without_samples(self) -> Any:
        nothing = self.forward([{}], [{}])
        summary = self._evaluate(nothing)
        scale = 1 if self._like_torchmetrics else undefined(self.name)
        return {key: x if key == "classes" else x * scale for key, x in summary.items()}

    def _like_whole(self, draw: Any, whole: Any) -> Any:
        """A resample may lack a class or a size, whose -1 must not enter an interval."""
        places = torch.searchsorted(whole["classes"], draw["classes"])
        found = dict(whole)
        for key in whole.keys() - {"classes"}:
            value = draw[key]
            if value.shape != whole[key].shape:
                axis = 0 if value.dim() == 1 else -3
                value = torch.full_like(whole[key], -1).index_copy_(axis, places, value)
            found[key] = value.masked_fill((value == -1) & (whole[key] != -1), math.nan)
        return found


def _objects(batch: ImageBatch, counted: Any) -> Table:
    """A class that is only predicted has a row of zeros."""
    predicted = np.unique(batch.preds.labels)
    counts = counted * (1 if batch.weight is None else batch.weight[batch.target.image, None])
    return _sparse.tabulate(
        np.concatenate([batch.target.labels, predicted])[:, None],
        np.concatenate([counts, np.zeros((len(predicted), len(AREAS)), np.int64)]),
    )


def mean_average_precision(
    preds: Images,
    target: Images,
    box_format: BoxFormat = "xyxy",
    iou_type: IouType | Sequence[IouType] = "bbox",
    iou_thresholds: Sequence[float] | None = None,
    rec_thresholds: Sequence[float] | None = None,
    max_detection_thresholds: Sequence[int] | None = None,
    class_metrics: bool = False,
    extended_summary: bool = False,
    average: Literal["macro", "micro"] = "macro",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`MeanAveragePrecision` of one batch."""
    metric = MeanAveragePrecision(
        box_format,
        iou_type,
        iou_thresholds,
        rec_thresholds,
        max_detection_thresholds,
        class_metrics,
        extended_summary,
        average,
        validate=validate,
    )
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value
