"""The peak signal-to-noise ratio (PSNR)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, real_pair
from pentad.metrics._image._data_range import DataRange, clamped, parse_data_range
from pentad.metrics._statistics import _blockwise, _weighted_sums
from pentad.metrics._statistics._blockwise import difference
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction


class PeakSignalNoiseRatio(ReducedMetric):
    """`10 log(data_range^2 / MSE)`, for the mean squared error over all pixels of the data set.

    Args:
        data_range: the distance from the least possible value to the greatest, or those two
            values, to which inputs are then clamped. It is never guessed.
        base: that of the logarithm.
        dim: takes the error over these axes only, and the mean of the ratios over the others:
            `(1, 2, 3)` gives the mean PSNR of the images. It cannot include the batch's axis.
        reduction: with `dim`, the mean of those ratios, their `"sum"`, or each one (`"none"`).

    Examples:
        >>> from pentad.metrics import PeakSignalNoiseRatio
        >>> PeakSignalNoiseRatio(data_range=1.0)([0.1, 0.5], [0.0, 0.6])
        tensor(20.)
    """

    higher_is_better = True

    def __init__(
        self,
        data_range: DataRange,
        base: float = 10.0,
        *,
        dim: int | Sequence[int] | None = None,
        reduction: Reduction = "elementwise_mean",
        **options: Unpack[Options],
    ) -> None:
        width, ends = parse_data_range(data_range)
        axes = None if dim is None else tuple(dim) if isinstance(dim, Sequence) else (dim,)
        if _inputs.positive("base", base) == 1 or axes == ():
            raise ValueError(f"base={base} must not be 1, and dim={dim} must not be empty")
        if axes is None and reduction not in ("elementwise_mean", "mean"):
            raise ValueError(f"reduction={reduction!r} needs dim, such as (1, 2, 3) for each image")
        super().__init__(("psnr", ends, axes), reduction, **options)
        self._width, self._ends, self._axes, self._base = width, ends, axes, base

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if not target.numel():
            return ()
        pair = clamped(preds, self._ends), clamped(target, self._ends)
        if self._axes is None and weight is None:
            statistics: Statistics = (
                _blockwise.squared_distance(*pair, self._allows_float32()),
                target.numel(),
            )
        else:
            errors = difference(*pair).square_()
            statistics = _weighted_sums.total(errors, weight)
        if self.validate and not math.isfinite(statistics[0]):
            _inputs.check_finite(preds=preds, target=target)
        if self._axes is None:
            return statistics
        if not all(-errors.dim() < axis < errors.dim() and axis for axis in self._axes):
            raise ValueError(
                f"dim={self._axes} must name axes of shape {tuple(errors.shape)}, after the batch's"
            )
        if weight is None:
            return self._reduced(errors.mean(self._axes).log(), None)
        means = (errors * weight).sum(self._axes) / weight.sum(self._axes)
        return self._reduced(means.log(), weight.amax(self._axes))

    def _check_layout(self, statistics: Statistics) -> None:
        if self._axes is None:
            _layout.check(statistics, _layout.Leaf(high=math.inf), _layout.Leaf())
        else:
            super()._check_layout(statistics)

    def _value(self, *statistics: Any) -> Any:
        reduced = super()._value(*statistics)
        with np.errstate(divide="ignore"):
            log_error = np.log(reduced) if self._axes is None else reduced
        count = statistics[1] if self._reduction == "sum" else 1
        return 10 * (2 * math.log(self._width) * count - log_error) / math.log(self._base)


def peak_signal_noise_ratio(
    preds: Data,
    target: Data,
    data_range: DataRange,
    base: float = 10.0,
    *,
    dim: int | Sequence[int] | None = None,
    reduction: Reduction = "elementwise_mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`PeakSignalNoiseRatio` of one batch."""
    metric = PeakSignalNoiseRatio(data_range, base, dim=dim, reduction=reduction, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
