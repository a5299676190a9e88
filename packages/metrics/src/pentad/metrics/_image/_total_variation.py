"""Anisotropic total variation."""

from __future__ import annotations

import math
from typing import Unpack

import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _blockwise
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction

_GROUP = 8


def _variation(images: Tensor) -> Tensor:
    """Each image's, in float64. In float32 it is within 4u = 2.4e-7, for u = 2^-24.

    A difference is within u, and none is negative, so adding 8 of them in pairs costs 3u.
    """
    sums = images.new_zeros(len(images), dtype=torch.float64)
    for axis in (2, 3):
        gaps = images.diff(dim=axis).abs_().flatten(1)
        rest = gaps.shape[1] % _GROUP
        groups = gaps[:, rest:].unflatten(1, (_GROUP, gaps.shape[1] // _GROUP))
        for half in (4, 2, 1):
            groups = groups[:, :half].add_(groups[:, half:])
        sums += groups.sum((1, 2), dtype=torch.float64)
        if rest:
            sums += gaps[:, :rest].sum(1, dtype=torch.float64)
    return sums


class TotalVariation(ReducedMetric):
    """The sum of the absolute differences of neighbouring pixels in each image `[N, C, H, W]`.

    Args:
        reduction: the `"sum"` over the images, their `"mean"`, or each one's (`"none"`).

    Examples:
        >>> from pentad.metrics import TotalVariation
        >>> TotalVariation()([[[[0.0, 1.0], [3.0, 1.0]]]])
        tensor(6.)
    """

    higher_is_better = False

    def __init__(self, reduction: Reduction = "sum", **options: Unpack[Options]) -> None:
        super().__init__(("total variation",), reduction, **options)

    def forward(self, img: Data, weight: Data | None = None) -> Statistics:
        img = _inputs.tensor("img", img)
        if not img.numel():
            return ()
        if img.dim() != 4:
            raise ValueError(f"img has shape {tuple(img.shape)}, but must have (N, C, H, W)")
        weight = _inputs.weights(weight, img.shape[:1], img, self.validate)
        img = _inputs.zero_masked(img, weight)
        is_large = not _blockwise.is_few(img) and _blockwise.fits_float32(img)
        values = _variation(img.float()) if is_large and self._allows_float32() else None
        if values is None or not math.isfinite(values.sum()):
            values = torch.cat([_variation(x) for (x,) in _blockwise.in_double(img)])
        if self.validate and not math.isfinite(values.sum()):
            _inputs.check_finite(img=img)
        return self._reduced(values, weight)


def total_variation(
    img: Data, reduction: Reduction = "sum", *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`TotalVariation` of one batch."""
    metric = TotalVariation(reduction, validate=validate)
    return tensor_of(metric, img=img, weight=weight)
