"""What the functional form of every metric runs."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import CatalogueMetric
from pentad.metrics._torch_compat import eager


@eager
def value_of(metric: CatalogueMetric, **batch: Any) -> Any:
    """A new metric's value of one batch, on this rank alone and on the first argument's device."""
    first = next(iter(batch.values()))
    metric._dtype = _inputs.result_dtype(*batch.values())
    if isinstance(first, Tensor):
        metric._device = first.device
    return metric._value_of_parts(metric._parts_of_batch((), batch))


def tensor_of(metric: CatalogueMetric, **batch: Any) -> Tensor:
    """`value_of` for a metric whose value is one tensor."""
    value: Tensor = value_of(metric, **batch)
    return value
