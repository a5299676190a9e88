"""The base classes that convert their arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from pentad.metrics._core import _pytree
from pentad.metrics._core._metric import Metric


class TensorMetric(Metric):
    """A `Metric` whose `forward` gets tensors, on the metric's device and in their own dtype.

    Arrays, numbers and lists of numbers are converted, inside tuples, lists and dicts too.
    """

    def _convert(self, value: Any) -> Any:
        tensors = _pytree.map_leaves(lambda x: _pytree.to_tensor(_joined(x)), value, _is_numbers)
        return _pytree.move(tensors, self._statistics_device)


class NumpyMetric(Metric):
    """A `Metric` whose `forward` gets NumPy arrays. Its results are tensors all the same.

    Examples:
        >>> import numpy as np, torch
        >>> from pentad.metrics import NumpyMetric
        >>> class Positives(NumpyMetric):
        ...     def forward(self, values):
        ...         return np.count_nonzero(values > 0)
        >>> Positives("positives")(torch.tensor([-1.0, 2.0, 3.0]))
        tensor(2)
    """

    def _convert(self, value: Any) -> Any:
        return _pytree.map_leaves(lambda x: _pytree.to_array(_joined(x)), value, _is_numbers)


def _is_numbers(value: Any) -> bool:
    """Whether `value` is a list of plain numbers, or a rectangular nest of such lists."""
    if not isinstance(value, list) or not value:
        return False
    if all(isinstance(item, (int, float, np.number, np.bool_)) for item in value):
        return True
    return all(map(_is_numbers, value)) and len({np.shape(item) for item in value}) == 1


def _joined(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list) else value
