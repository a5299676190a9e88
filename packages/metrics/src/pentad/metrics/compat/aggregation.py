"""TorchMetrics' running means, sums and extremes."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._undefined import warn
from pentad.metrics.compat._core._metric import Metric
from pentad.metrics.compat._core._modules import absent, export, install
from pentad.metrics.compat._core._twin import Options, Row
from pentad.metrics.compat.utilities import dim_zero_cat
from pentad.metrics.compat.wrappers import Running


def _broadcast(options: Options, value: Any, weight: Any = None) -> Options:
    """There a weight lines up with the last axes, and in the catalogue with the first."""
    if isinstance(weight, Tensor) and isinstance(value, Tensor):
        weight = weight.broadcast_to(value.shape)
    return {"value": value, "weight": weight}


def _floating(options: Options, value: Tensor) -> Tensor:
    return value if value.is_floating_point() else value.to(torch.get_default_dtype())


_row = functools.partial(
    Row, module="", arguments="nan_strategy='warn'", function="", batch="value", has_gradient=True
)
install(
    __name__,
    [
        _row("MeanMetric", batch="value weight=None", prepare=_broadcast),
        _row("SumMetric", finish=_floating),
        _row("MinMetric"),
        _row("MaxMetric"),
    ],
)


class RunningMean(Running):
    """The mean of the last `window` batches."""

    def __init__(self, window: int = 5, nan_strategy: Any = "warn", **kwargs: Any) -> None:
        super().__init__(globals()["MeanMetric"](nan_strategy, **kwargs), window)


class RunningSum(Running):
    """The sum of the last `window` batches."""

    def __init__(self, window: int = 5, nan_strategy: Any = "warn", **kwargs: Any) -> None:
        super().__init__(globals()["SumMetric"](nan_strategy, **kwargs), window)


class CatMetric(Metric):
    """All values, joined along their first axis."""

    value: list[Tensor]

    def __init__(self, nan_strategy: Any = "warn", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not isinstance(nan_strategy, float):
            _inputs.one_of("nan_strategy", nan_strategy, "error", "warn", "ignore", "disable")
        self.nan_strategy = nan_strategy
        self.add_state("value", [], "cat")

    def update(self, value: Any) -> None:
        """Keeps a copy of a number or a tensor."""
        value = torch.as_tensor(value, device=self.device)
        value = value.to(_inputs.result_dtype(value), copy=True)
        if self.nan_strategy != "disable" and (missing := value.isnan()).any():
            if self.nan_strategy == "error":
                raise ValueError("value holds NaN, and nan_strategy='error'")
            if self.nan_strategy == "warn":
                warn("value holds NaN, which is left out", UserWarning)
            is_replaced = isinstance(self.nan_strategy, float)
            value = (
                value.masked_fill(missing, self.nan_strategy) if is_replaced else value[~missing]
            )
        self.value += [value] if value.numel() else []

    def compute(self) -> Any:
        """The values of all ranks, in their order."""
        return dim_zero_cat(self.value) if len(self.value) else self.value


for _class in (RunningMean, RunningSum, CatMetric):
    export("aggregation", "", _class.__name__, _class)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
