"""The base of the metrics that have a value for each sample."""

from __future__ import annotations

from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._statistics import _samples, _weighted_sums

Reduction = Literal["elementwise_mean", "mean", "sum", "none"] | None


class ReducedMetric(CatalogueMetric):
    """The mean of the samples' values, their sum, or each one."""

    def __init__(
        self, key: tuple[Any, ...], reduction: Reduction, **options: Unpack[Options]
    ) -> None:
        _inputs.one_of("reduction", reduction, "elementwise_mean", "mean", "sum", "none", None)
        self._reduction = reduction or "none"
        super().__init__((*key, "each") if self._reduction == "none" else key, **options)

    def _reduced(self, values: Tensor, weight: Tensor | None) -> Statistics:
        if self._reduction != "none":
            return _weighted_sums.total(values, weight)
        if weight is not None and self.validate and bool(((weight != 0) & (weight != 1)).any()):
            raise ValueError("with reduction='none', weight is a mask, and holds only 0 and 1")
        return _samples.keep(values, weight)

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return _samples.extend(a, b) if self._reduction == "none" else super()._merge(a, b)

    def _check_layout(self, statistics: Statistics) -> None:
        if self._reduction == "none":
            _layout.check_samples(statistics, _layout.real(None))
        else:
            super()._check_layout(statistics)

    def _value(self, *statistics: Any) -> Any:
        if self._reduction == "none":
            return _samples.columns(statistics)[0]
        return statistics[0] if self._reduction == "sum" else self._ratio(*statistics)

    def _without_samples(self) -> Any:
        if self._reduction not in ("sum", "none"):
            return super()._without_samples()
        return 0.0 if self._reduction == "sum" else np.empty(0)
