"""Mean errors: MSE, RMSE, RMSLE and MAE."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data, real_pair
from pentad.metrics._regression._outputs import check_outputs, check_same_outputs
from pentad.metrics._statistics import _blockwise, _weighted_sums
from pentad.metrics._statistics._blockwise import difference


class MeanError(CatalogueMetric):
    higher_is_better = False
    _statistics: ClassVar[str]
    #: The value is the mean over the columns of each column's root.
    _is_root: ClassVar[bool] = False

    def __init__(self, num_outputs: int = 1, **options: Unpack[Options]) -> None:
        outputs = _inputs.integer("num_outputs", num_outputs, 1)
        columns = "any" if self._is_root and outputs == 1 else outputs
        super().__init__((self._statistics, columns), **options)
        self._outputs = outputs

    @abc.abstractmethod
    def _errors(self, preds: Tensor, target: Tensor) -> Tensor: ...

    def _total(self, preds: Tensor, target: Tensor) -> Tensor | float:
        return self._errors(preds, target).sum()

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if not target.numel():
            return ()
        total: Any
        if self._outputs > 1 or (self._is_root and target.dim() == 2 and target.shape[1] > 1):
            check_outputs(target, self._outputs)
            errors = self._errors(preds, target)
            total = (errors if weight is None else errors * weight).sum(0)
            count = errors.shape[0] if weight is None else weight.sum(0)
        elif weight is None:
            total, count = self._total(preds, target), target.numel()
            total = float(total) if self.validate else total  # Numbers merge faster than tensors.
        else:
            total, count = _weighted_sums.total(self._errors(preds, target), weight)
        # Whatever is wrong with the inputs shows in the total, so they are read only then.
        if self.validate and not math.isfinite(total.sum() if isinstance(total, Tensor) else total):
            self._refuse(preds, target)
        return total, count

    def _refuse(self, preds: Tensor, target: Tensor) -> None:
        _inputs.check_finite(preds=preds, target=target)

    def _check_layout(self, statistics: Statistics) -> None:
        shape = (self._outputs,) if self._outputs > 1 else None if self._is_root else ()
        _layout.check(statistics, _layout.Leaf(shape, high=math.inf), _layout.Leaf(None))
        sums, weights = (np.shape(_pytree.to_array(each)) for each in statistics)
        if len(sums) > 1 or weights not in ((), sums):
            _layout.damaged(f"its sums have shape {sums}, and their weights {weights}")

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        if self._is_root:
            check_same_outputs(*(math.prod(getattr(x[0], "shape", ())) for x in (a, b)))
        return a[0] + b[0], a[1] + b[1]

    def _value(self, *statistics: Any) -> Any:
        mean = self._ratio(*statistics)
        if not self._is_root:
            return mean
        return np.sqrt(mean) if self._outputs > 1 else np.sqrt(mean).mean()

    def _without_samples(self) -> Any:
        return np.full(self._outputs if self._outputs > 1 else (), super()._without_samples())


class _SquaredError(MeanError):
    _statistics = "squared error"

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        errors = difference(preds, target)
        return errors.mul_(errors)

    def _total(self, preds: Tensor, target: Tensor) -> Tensor | float:
        return _blockwise.squared_distance(preds, target, self._allows_float32())


class MeanSquaredError(_SquaredError):
    """The mean of `(preds - target)^2` over all elements.

    Args:
        squared: with False, the root of that mean.
        num_outputs: above 1, inputs are `[N, num_outputs]` and each column has its own value.

    Examples:
        >>> import torch
        >>> from pentad.metrics import MeanSquaredError
        >>> MeanSquaredError()(torch.tensor([300.0]).half(), torch.zeros(1).half())
        tensor(90000.)
    """

    def __init__(
        self, squared: bool = True, num_outputs: int = 1, **options: Unpack[Options]
    ) -> None:
        super().__init__(num_outputs, **options)
        self._squared = _inputs.one_of("squared", squared, True, False)

    def _value(self, *statistics: Any) -> Any:
        mean = super()._value(*statistics)
        return mean if self._squared else np.sqrt(mean)


class RootMeanSquaredError(_SquaredError):
    """The root of `MeanSquaredError`. For `[N, K]` inputs, the mean of the K columns' roots.

    That is scikit-learn's value; `MeanSquaredError(squared=False)` takes one root of all.

    Examples:
        >>> from pentad.metrics import RootMeanSquaredError
        >>> RootMeanSquaredError()([1.0, 7.0], [0.0, 0.0])
        tensor(5.)
    """

    _is_root = True


class RootMeanSquaredLogError(MeanError):
    """`RootMeanSquaredError` of `ln(1 + x)`. Every value must be above -1.

    Examples:
        >>> from pentad.metrics import RootMeanSquaredLogError
        >>> RootMeanSquaredLogError()([1.0], [0.0])
        tensor(0.6931)
    """

    _statistics = "squared log error"
    _is_root = True

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        errors = preds.double().log1p().sub_(target.double().log1p())
        return errors.mul_(errors)

    def _refuse(self, preds: Tensor, target: Tensor) -> None:
        super()._refuse(preds, target)
        name, values = ("preds", preds) if preds.min() <= -1 else ("target", target)
        raise ValueError(f"{name} holds {values.min()}, but ln(1 + x) needs values above -1")


class MeanAbsoluteError(MeanError):
    """The mean of `|preds - target|`. See `MeanSquaredError` for `num_outputs`.

    Examples:
        >>> from pentad.metrics import MeanAbsoluteError
        >>> MeanAbsoluteError()([1.0, -3.0], [0.0, 0.0])
        tensor(2.)
    """

    _statistics = "absolute error"

    def _errors(self, preds: Tensor, target: Tensor) -> Tensor:
        return difference(preds, target).abs_()


def mean_squared_error(
    preds: Data,
    target: Data,
    squared: bool = True,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MeanSquaredError` of one batch."""
    metric = MeanSquaredError(squared, num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def root_mean_squared_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RootMeanSquaredError` of one batch."""
    metric = RootMeanSquaredError(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def root_mean_squared_log_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RootMeanSquaredLogError` of one batch."""
    metric = RootMeanSquaredLogError(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def mean_absolute_error(
    preds: Data,
    target: Data,
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MeanAbsoluteError` of one batch."""
    metric = MeanAbsoluteError(num_outputs, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
