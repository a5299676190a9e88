"""Squared errors on the scale of the target: RSE and NRMSE."""

from __future__ import annotations

import math
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, real_pair
from pentad.metrics._core._undefined import undefined
from pentad.metrics._regression._moment_metric import MomentMetric
from pentad.metrics._statistics._moments import Moments

Normalization = Literal["mean", "range", "std", "l2"]


def _squared_error(moments: Moments) -> Any:
    return moments.xx + moments.weight * (moments.x_origin + moments.x_offset) ** 2


class _RelativeError(MomentMetric):
    higher_is_better = False

    def _relative(self, errors: Any, scale: Any, name: str) -> Any:
        if not scale.all():
            scale = np.where(scale == 0, undefined(self.name, f"the target's {name} is 0"), scale)
        return errors / scale


class RelativeSquaredError(_RelativeError):
    """RSE, or `1 - R2`: the squared error over that of the target's mean; the mean of the columns.

    Args:
        num_outputs: above 1, the number of columns that every batch must have.
        squared: with False, each column's root.

    Examples:
        >>> from pentad.metrics import RelativeSquaredError
        >>> RelativeSquaredError()([1.0, 2.0, 4.0], [1.0, 2.0, 3.0])
        tensor(0.5000)
    """

    def __init__(
        self, num_outputs: int = 1, squared: bool = True, **options: Unpack[Options]
    ) -> None:
        outputs = _inputs.integer("num_outputs", num_outputs, 1)
        super().__init__(outputs if outputs > 1 else None, of_error=True, **options)
        self._power = 1 if squared else 0.5

    def _from_moments(self, moments: Moments) -> Any:
        if not moments.weight.all():
            return self._without_samples()
        return (
            self._relative(_squared_error(moments), moments.yy, "variance") ** self._power
        ).mean()


class NormalizedRootMeanSquaredError(_RelativeError):
    """NRMSE: the RMSE over the target's `"mean"`, `"range"`, `"std"` or `"l2"` norm.

    See `MeanSquaredError` for `num_outputs`.

    Examples:
        >>> from pentad.metrics import NormalizedRootMeanSquaredError
        >>> NormalizedRootMeanSquaredError("range")([2.0, 4.0], [1.0, 5.0])
        tensor(0.2500)
    """

    def __init__(
        self,
        normalization: Normalization = "mean",
        num_outputs: int = 1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(_inputs.integer("num_outputs", num_outputs, 1), of_error=True, **options)
        self._scale = _inputs.one_of("normalization", normalization, "mean", "range", "std", "l2")
        # The moments are then followed by the greatest of the target, and of its negative.
        self._key += ("range",) * (self._scale == "range")

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = real_pair(preds, target, weight, self.validate)
        if self._outputs == 1:
            batch = Batch(*(x if x is None else x.reshape(-1) for x in batch))  # type: ignore[arg-type]
        moments = super().forward(*batch)
        if self._scale != "range" or not moments:
            return moments
        ends = torch.stack([batch.target, -batch.target], 1).double()
        if batch.weight is not None:
            ends = ends.masked_fill(batch.weight[:, None] == 0, -math.inf)
        return *moments, ends.amax(0).reshape(2, -1)

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        if self._scale != "range":
            return super()._merge(a, b)
        return *super()._merge(a[:-1], b[:-1]), torch.maximum(a[-1], b[-1])

    def _check_layout(self, statistics: Statistics) -> None:
        if self._scale == "range":
            _layout.check(statistics[-1:], _layout.real((2, self._outputs)))
        super()._check_layout(statistics[:-1] if self._scale == "range" else statistics)

    def _value(self, *statistics: Any) -> Any:
        if self._scale != "range":
            return super()._value(*statistics)
        return self._over(Moments(*map(np.atleast_1d, statistics[:-1])), statistics[-1].sum(0))

    def _from_moments(self, moments: Moments) -> Any:
        mean = moments.y_origin + moments.y_offset
        if self._scale == "std":
            return self._over(
                moments, np.sqrt(moments.yy / (moments.weight + (moments.weight == 0)))
            )
        return self._over(
            moments,
            mean if self._scale == "mean" else np.sqrt(moments.yy + moments.weight * mean**2),
        )

    def _over(self, moments: Moments, scale: Any) -> Any:
        if not moments.weight.all():
            return self._without_samples()
        values = self._relative(
            np.sqrt(_squared_error(moments) / moments.weight), scale, self._scale
        )
        return values if len(values) > 1 else values[0]

    def _without_samples(self) -> Any:
        return np.full(self._outputs or (), undefined(self.name)).squeeze()


def relative_squared_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    squared: bool = True,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RelativeSquaredError` of one batch."""
    metric = RelativeSquaredError(num_outputs, squared, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def normalized_root_mean_squared_error(
    preds: Data,
    target: Data,
    normalization: Normalization = "mean",
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`NormalizedRootMeanSquaredError` of one batch."""
    metric = NormalizedRootMeanSquaredError(normalization, num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
