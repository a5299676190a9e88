"""Panoptic quality (PQ)."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._detection._overlap import share
from pentad.metrics._statistics import _sparse
from pentad.metrics._statistics._sparse import Table

_VOID = -1


class PanopticQuality(CatalogueMetric):
    """The mean over categories of the matched segments' summed IoU over `tp + fp / 2 + fn / 2`.

    Both inputs are `[N, ..., 2]`: each point's category and instance. Segments match above an IoU
    of 0.5. A target's unknown categories are void: they are left out of unions, and a segment that
    lies mostly on them is no false positive.

    Args:
        things: the categories that have instances.
        stuffs: those whose instance ids are ignored.
        allow_unknown_preds_category: unknown predicted categories are void too, and no error.
        return_sq_and_rq: adds a last axis with PQ and its factors, segmentation and recognition
            quality.
        return_per_class: gives a value for each category: the things, then the stuffs, each sorted.

    Examples:
        >>> from pentad.metrics import PanopticQuality
        >>> target = [[[1, 0], [1, 0], [1, 0], [1, 7]]]
        >>> PanopticQuality(things={1}, stuffs=set())([[[1, 4]] * 4], target)
        tensor(0.5000)
    """

    higher_is_better = True
    #: Stuff needs no match: its IoU counts wherever the target has it.
    _is_modified: ClassVar[bool] = False

    def __init__(
        self,
        things: Collection[int],
        stuffs: Collection[int],
        allow_unknown_preds_category: bool = False,
        return_sq_and_rq: bool = False,
        return_per_class: bool = False,
        **options: Unpack[Options],
    ) -> None:
        first, second = (
            tuple(sorted({_inputs.integer(name, x) for x in ids}))
            for name, ids in (("things", things), ("stuffs", stuffs))
        )
        if set(first) & set(second) or not first + second:
            raise ValueError(
                f"things={things} and stuffs={stuffs} must be distinct, and not both empty"
            )
        key = "panoptic", first, second, allow_unknown_preds_category, self._is_modified
        super().__init__(key, **options)
        self._categories, self._things = np.array(first + second), len(first)
        self._allows_unknown = allow_unknown_preds_category
        self._shows_factors, self._shows_classes = return_sq_and_rq, return_per_class

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if not target.numel():
            return ()
        if target.dim() < 3 or target.shape[-1] != 2:
            raise ValueError(f"preds has shape {tuple(preds.shape)}, but must have (N, ..., 2)")
        weight = _inputs.weights(weight, target.shape[:1], preds, self.validate)
        sides = [_inputs.zero_masked(x, weight).flatten(1, -2) for x in (preds, target)]
        shares = np.ones(len(target)) if weight is None else _pytree.to_array(weight)
        keys, pixels = _overlaps(*map(_inputs.whole, ("preds", "target"), sides))
        live = shares[keys[:, 0]] != 0
        keys, pixels = keys[live], pixels[live]
        for column, is_strict in ((1, not self._allows_unknown), (3, False)):
            keys[:, column], keys[:, column + 1] = self._segments(
                keys[:, column], keys[:, column + 1], is_strict
            )
        if not len(keys):
            return ()
        return (torch.from_numpy(self._counts(*_sparse.tabulate(keys, pixels), shares)),)

    def _segments(self, category: Any, instance: Any, is_strict: bool) -> tuple[Any, Any]:
        order = np.argsort(self._categories)
        places = order[np.searchsorted(self._categories[order], category) % len(order)]
        known = self._categories[places] == category
        if is_strict and not known.all():
            raise ValueError(
                f"preds holds the category {category[~known][0]}, which is in neither things nor "
                "stuffs: to take it as void, pass allow_unknown_preds_category=True"
            )
        return np.where(known, places, _VOID), instance * (known & (places < self._things))

    def _counts(self, keys: Any, pixels: Any, shares: Any) -> Any:
        """`[4, categories]`: summed IoU, true positives, false positives and false negatives."""
        given, true, weight = keys[:, 1], keys[:, 3], shares[keys[:, 0]]
        sides = []
        for columns, other in (([0, 1, 2], true), ([0, 3, 4], given)):
            _, first, segment = np.unique(_sparse.codes(keys[:, columns]), True, True)
            area, void = (np.bincount(segment, x) for x in (pixels, pixels * (other == _VOID)))
            sides.append((first, segment, area, void))
        union = sum((area - void)[segment] for _, segment, area, void in sides) - pixels
        iou = share(pixels * ((given == true) & (true != _VOID)), union)
        is_loose = [self._is_modified & (x >= self._things) for x in (given, true)]
        matched = (iou > 0.5) & ~is_loose[1]

        def total(category: Any, rows: Any, values: Any = weight) -> Any:
            rows = rows[category[rows] != _VOID]
            return np.bincount(category[rows], values[rows], len(self._categories))

        truths = sides[1][0]
        counts = [
            total(true, np.flatnonzero(matched | is_loose[1]), iou * weight),
            total(true, np.append(np.flatnonzero(matched), truths[is_loose[1][truths]])),
        ]
        for category, loose, (first, segment, area, void) in zip(
            (given, true), is_loose, sides, strict=True
        ):
            missed = (np.bincount(segment, matched) == 0) & (2 * void <= area) & ~loose[first]
            counts.append(total(category, first[missed]))
        return np.array(counts, np.float64)

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf((4, len(self._categories))))

    def _value(self, *statistics: Any) -> Any:
        iou, hits, false, missed = statistics[0]
        segments = hits + (false + missed) / 2
        table = np.stack([share(iou, segments), share(iou, hits), share(hits, segments)], 1)
        if not segments.any():
            table += undefined(self.name)
        if not self._shows_classes:
            table = table[segments > 0].mean(0) if segments.any() else table[0]
        return table if self._shows_factors else table[..., 0]

    def _without_samples(self) -> Any:
        return self._value(np.zeros((4, len(self._categories))))


class ModifiedPanopticQuality(PanopticQuality):
    """`PanopticQuality` in which stuff needs no match: it scores its mean IoU (Porzi et al.)."""

    _is_modified = True


def _overlaps(preds: Tensor, target: Tensor) -> Table:
    """The points of each image, predicted segment and true segment. Runs are counted as one."""
    size = preds.shape[1]
    a, b = (_pytree.to_array(x).reshape(-1, 2) for x in (preds, target))
    changes = (a[1:] != a[:-1]) | (b[1:] != b[:-1])
    first = np.append(True, changes[:, 0] | changes[:, 1])
    first[::size] = True
    starts = np.flatnonzero(first)
    keys = np.column_stack([starts // size, a[starts], b[starts]])
    return _sparse.tabulate(keys, np.diff(starts, append=len(a)))


def panoptic_quality(
    preds: Data,
    target: Data,
    things: Collection[int],
    stuffs: Collection[int],
    allow_unknown_preds_category: bool = False,
    return_sq_and_rq: bool = False,
    return_per_class: bool = False,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`PanopticQuality` of one batch."""
    metric = PanopticQuality(
        things,
        stuffs,
        allow_unknown_preds_category,
        return_sq_and_rq,
        return_per_class,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def modified_panoptic_quality(
    preds: Data,
    target: Data,
    things: Collection[int],
    stuffs: Collection[int],
    allow_unknown_preds_category: bool = False,
    return_sq_and_rq: bool = False,
    return_per_class: bool = False,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ModifiedPanopticQuality` of one batch."""
    metric = ModifiedPanopticQuality(
        things,
        stuffs,
        allow_unknown_preds_category,
        return_sq_and_rq,
        return_per_class,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
