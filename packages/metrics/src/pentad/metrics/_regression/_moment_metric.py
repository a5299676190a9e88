"""The base of the metrics whose statistics are central moments."""

from __future__ import annotations

import abc
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Data, real_pair
from pentad.metrics._regression._outputs import check_columns, check_same_outputs
from pentad.metrics._statistics import _moments
from pentad.metrics._statistics._moments import Moments


class MomentMetric(CatalogueMetric):
    """Keeps, by column, the `Moments` of the target and of the predictions or their error."""

    def __init__(self, outputs: int | None, of_error: bool, **options: Unpack[Options]) -> None:
        other = "error" if of_error else "preds"
        super().__init__(("moments", other, outputs or "any"), **options)
        self._outputs, self._of_error = outputs, of_error

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if not preds.numel():
            return ()
        check_columns(target, self._outputs or 1)
        found = self._moments(preds, target, weight)
        if self.validate and not _moments.is_finite(found):
            _inputs.refuse_squares(preds=preds, target=target)
        return found

    def _moments(self, preds: Tensor, target: Tensor, weight: Tensor | None) -> Statistics:
        return _moments.of_batch(preds, target, weight, self._of_error)

    def _check_layout(self, statistics: Statistics) -> None:
        count, real = _layout.Leaf(None), _layout.real(None)
        # Rounding can leave a sum of squares just below zero.
        squares = _layout.Leaf(None, -1e-6)
        _layout.check(statistics, _layout.Leaf(), count, count, *[real] * 4, squares, squares, real)
        columns = int(statistics[0])
        shapes = {tuple(getattr(each, "shape", ())) for each in statistics[1:]}
        if columns != (self._outputs or columns) or not shapes <= {(), (columns,)}:
            _layout.damaged(f"its moments have the shapes {shapes} for {columns} outputs")

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        check_same_outputs(a[0], b[0])
        return _moments.merge(a, b)

    @abc.abstractmethod
    def _from_moments(self, moments: Moments) -> Any:
        """The value, from moments that are arrays by column."""

    def _value(self, columns: Any, *statistics: Any) -> Any:
        return self._from_moments(Moments(columns, *map(np.atleast_1d, statistics)))
