"""The base of the segmentation metrics: checked masks, and a mean of scores by image and class."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics import _samples

MaskFormat = Literal["one-hot", "index", "mixed"]


class Masks(NamedTuple):
    """Each side is class numbers `[N, ...]`, or boolean masks `[N, C, ...]`."""

    preds: Tensor
    target: Tensor
    classes: int
    #: `[N, ...]`: the points that are not ignored, or None for all.
    counted: Tensor | None

    def by_class(self) -> Iterator[Tensor]:
        """Both sides as `[N, C, ...]`."""
        for side in (self.preds, self.target):
            if side.dtype != torch.bool:
                classes = torch.arange(self.classes, device=side.device)
                side = side[:, None] == classes.view(-1, *[1] * (side.dim() - 1))
            yield side if self.counted is None else side & self.counted[:, None]


class SegmentationMetric(CatalogueMetric):
    def __init__(
        self,
        key: tuple[Any, ...],
        num_classes: int | None,
        include_background: bool,
        per_class: bool,
        input_format: MaskFormat,
        per_image: bool,
        ignore_index: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        _inputs.one_of("input_format", input_format, "one-hot", "index", "mixed")
        if num_classes is not None or input_format == "index":
            num_classes = _inputs.integer("num_classes", num_classes, 1 + (not include_background))
        if ignore_index is not None:
            ignore_index = _inputs.integer("ignore_index", ignore_index)
        shared = num_classes, include_background, input_format, ignore_index, per_image
        super().__init__((*key, *shared), **options)
        self._classes, self._first, self._ignored = (
            num_classes,
            int(not include_background),
            ignore_index,
        )
        self._format, self._per_class, self._per_image = input_format, per_class, per_image

    @abc.abstractmethod
    def _fractions(self, masks: Masks) -> tuple[Tensor, Tensor]:
        """`[N, K]` each: a score, and 1 where it is defined, or the two sides of a pooled ratio."""

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds = _inputs.tensor("preds", preds, keeps_narrow=True)
        target = _inputs.tensor("target", target, preds, keeps_narrow=True)
        if not preds.numel() and not target.numel():
            return ()
        if self._format == "index":
            preds, target = _inputs.aligned(preds, target)
        elif self._format == "mixed" and target.shape[1:2] == (1,) and preds.dim() == target.dim():
            target = target[:, 0]
        self._check_shapes(preds, target)
        weight = _inputs.weights(weight, target.shape[:1], preds, self.validate)
        above, below = self._fractions(
            self._masks(*(_inputs.zero_masked(x, weight) for x in (preds, target)))
        )
        if self._per_image:
            return _samples.keep(above, below, weight)
        if weight is not None:
            above, below = (
                _inputs.zero_masked(x, weight) * weight[:, None] for x in (above, below)
            )
        return above.sum(0), below.sum(0)

    def _check_shapes(self, preds: Tensor, target: Tensor) -> None:
        narrow, wide = sorted((preds.shape, target.shape), key=len)
        fits = narrow == ((*wide[:1], *wide[2:]) if self._format == "mixed" else wide)
        if self._format != "index":
            fits = fits and len(wide) > 2 and wide[1] == (self._classes or wide[1]) > self._first
        if not fits or len(narrow) < 2:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)} and target {tuple(target.shape)}, with "
                f"input_format={self._format!r}. 'one-hot' takes (N, {self._classes or 'C'}, ...), "
                "'index' takes class numbers (N, ...), and 'mixed' one of each"
            )
        is_flat = self._format == "one-hot" and len(wide) == 3 and wide[1] > 1
        if is_flat and self._classes is None and not self._like_torchmetrics:
            raise ValueError(
                f"preds has shape {tuple(wide)}, which may be (N, H, W) or (N, C, L): add a class "
                f"axis to binary masks with mask[:, None], or pass num_classes={wide[1]}"
            )

    def _masks(self, preds: Tensor, target: Tensor) -> Masks:
        axes = -1 if self._format == "index" else max(preds.dim(), target.dim())
        classes = self._classes or max(preds.shape, target.shape, key=len)[1]
        counted = None
        if self._ignored is not None:
            if target.dim() == axes:
                raise ValueError("ignore_index needs class numbers as target")
            counted = target.long() != self._ignored
            target = target * counted
            preds = preds.masked_fill(~(counted[:, None] if preds.dim() == axes else counted), 0)
        sides = [
            self._channels(name, x) if x.dim() == axes else self._numbers(name, x, classes)
            for name, x in (("preds", preds), ("target", target))
        ]
        return Masks(sides[0], sides[1], classes, counted)

    def _numbers(self, name: str, values: Tensor, classes: int) -> Tensor:
        if self.validate:
            _inputs.check_labels(name, values, classes)
        return values.long()

    def _channels(self, name: str, values: Tensor) -> Tensor:
        """A point whose channels are all 0 or 1 is taken as it is; any other has its best class."""
        if not values.is_floating_point():
            if self.validate and values.dtype != torch.bool:
                low, high = _inputs.min_max(name, values)
                if low < 0 or high > 1:
                    raise ValueError(
                        f"{name} holds {low if low < 0 else high}, but masks hold 0 and 1: for "
                        "class numbers, pass input_format='index'"
                    )
            return values.bool()
        is_soft = ((values != 0) & (values != 1)).any(1, keepdim=True)
        if self.validate:
            _inputs.min_max(name, values)
            if values.shape[1] == 1 and bool(is_soft.any()):
                raise ValueError(f"{name} holds scores of one class: threshold them")
        best = torch.zeros_like(values, dtype=torch.bool).scatter_(
            1, values.max(1, True).indices, True
        )
        return torch.where(is_soft, best, values != 0)

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        if self._per_image:
            return _samples.extend(a, b)
        if a[0].shape != b[0].shape:
            raise ValueError("this batch has another number of classes than earlier ones")
        return super()._merge(a, b)

    def _width(self) -> int | None:
        return self._classes and self._classes - self._first

    def _check_layout(self, statistics: Statistics) -> None:
        check = _layout.check_samples if self._per_image else _layout.check
        check(
            statistics,
            _layout.Leaf((self._width(),), high=math.inf),
            _layout.Leaf((self._width(),)),
        )

    def _value(self, *statistics: Any) -> Any:
        above, below = _samples.columns(statistics)[:2] if self._per_image else statistics
        if not (self._per_image or below.any()):
            return self._without_samples()
        with np.errstate(invalid="ignore"):
            return above / below if self._per_class else self._over_classes(above, below)

    def _over_classes(self, above: Any, below: Any) -> Any:
        return above.sum(-1) / below.sum(-1)

    def _without_samples(self) -> Any:
        shape = [0] * self._per_image + [self._width() or 0] * self._per_class
        return np.full(shape, undefined(self.name, "there are no samples with any of the classes"))
