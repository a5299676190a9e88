"""TorchMetrics' running means, sums and extremes."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from pentad.metrics.compat._modules import absent, install
from pentad.metrics.compat._twin import Options, Row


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


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
