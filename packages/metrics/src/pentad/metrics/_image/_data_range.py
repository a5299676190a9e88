"""The `data_range` option of the image metrics."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from pentad.metrics._core import _inputs

DataRange = float | tuple[float, float]


def parse_data_range(data_range: DataRange) -> tuple[float, tuple[float, float] | None]:
    """The width of the range, and its ends if values are to be clamped to them."""
    if isinstance(data_range, Sequence) and len(data_range) == 2:
        low, high = map(float, data_range)
        return _inputs.positive("the width of data_range", high - low), (low, high)
    return _inputs.positive("data_range", data_range), None


def clamped(values: Tensor, ends: tuple[float, float] | None) -> Tensor:
    return values if ends is None else values.double().clamp(*ends)
