"""Any function of scikit-learn's form as a metric."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _samples
from pentad.metrics._statistics._samples import SampleMetric


class SklearnMetric(SampleMetric):
    """Keeps every sample, and gives `function(target, preds, sample_weight=weight, **kwargs)`.

    Args:
        name_or_function: a name in `sklearn.metrics`, or a function that takes the truth first.
        **kwargs: go to the function, but for those that every metric takes.

    Examples:
        >>> from pentad.metrics import SklearnMetric
        >>> SklearnMetric("mean_pinball_loss", alpha=0.75)([0.0, 0.0], [4.0, 0.0])
        tensor(1.5000)
    """

    def __init__(self, name_or_function: str | Callable[..., Any], **kwargs: Any) -> None:
        function = _find(name_or_function)
        options = {key: kwargs.pop(key) for key in Options.__annotations__ if key in kwargs}
        name = getattr(function, "__name__", "sklearn_metric")
        super().__init__(("samples",), **{"name": name, **options})
        self._function, self._kwargs = function, kwargs
        self._check_call()

    @property
    def statistics_key(self) -> None:
        return None  # Whether a weight is taken depends on the function.

    def _check_call(self, **more: Any) -> None:
        try:
            inspect.signature(self._function).bind(None, None, **self._kwargs, **more)
        except TypeError as error:
            raise TypeError(f"{self.name} cannot be called that way: {error}") from None

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        if _inputs.strings(preds) is not None or _inputs.strings(target) is not None:
            return self._with_strings(preds, target, weight)
        preds = _inputs.tensor("preds", preds)
        target = _inputs.tensor("target", target, preds)
        if not preds.dim() or preds.shape[:1] != target.shape[:1]:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)} and target {tuple(target.shape)}, "
                "but both need one row per sample"
            )
        if not target.numel():
            return ()
        weight = _inputs.weights(weight, target.shape[:1], preds, self.validate)
        if self.validate:
            if weight is not None and bool(((weight != 0) & (weight != 1)).any()):
                self._check_call(sample_weight=None)
            _inputs.min_max("preds", _inputs.zero_masked(preds, weight))
            _inputs.min_max("target", _inputs.zero_masked(target, weight))
        return _samples.keep(preds, target, weight)

    def _with_strings(self, preds: Any, target: Any, weight: Data | None) -> Statistics:
        """No tensor holds strings, so such a batch is kept as a list of rows."""
        columns = [x.tolist() if hasattr(x, "tolist") else list(x) for x in (preds, target)]
        if len(columns[0]) != len(columns[1]):
            raise ValueError(f"preds has {len(columns[0])} rows, but target has {len(columns[1])}")
        weights = _inputs.weights(weight, (len(columns[0]),), None, self.validate)
        shares = [1] * len(columns[0]) if weights is None else weights.tolist()
        rows = [row for row in zip(*columns, shares, strict=True) if row[2]]
        return (rows,) if rows else ()

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        if isinstance(a[0], list) != isinstance(b[0], list):
            raise ValueError("some batches hold strings, and others only numbers")
        return a + b if isinstance(a[0], list) else super()._merge(a, b)

    def _evaluate(self, statistics: Statistics) -> Any:
        if not (statistics and isinstance(statistics[0], list)):
            return super()._evaluate(statistics)
        rows = [row for batch in statistics for row in batch]
        return self._from_samples(*map(np.array, zip(*rows, strict=True)))

    def _check_layout(self, statistics: Statistics) -> None:
        if not isinstance(statistics[0], list):
            _layout.check_samples(statistics, _layout.real(None), _layout.real(None))
            return
        for rows in statistics:
            _layout.check([np.array([row[-1] for row in rows])], _layout.Leaf(None))

    def _from_samples(self, *arrays: Any) -> Any:
        preds, target, weight = arrays
        more = {} if weight is None or (weight == 1).all() else {"sample_weight": weight.copy()}
        return self._function(target.copy(), preds.copy(), **more, **self._kwargs)


def _find(name_or_function: str | Callable[..., Any]) -> Callable[..., Any]:
    if callable(name_or_function):
        return name_or_function
    try:
        import sklearn.metrics
    except ImportError as error:
        raise ImportError("this needs scikit-learn: install pentad-metrics[sklearn]") from error
    function: Callable[..., Any] | None = getattr(sklearn.metrics, name_or_function, None)
    if function is None or not callable(function):
        raise ValueError(f"{name_or_function!r} is not a function in sklearn.metrics")
    return function


def sklearn_metric(
    preds: Data,
    target: Data,
    name_or_function: str | Callable[..., Any],
    *,
    weight: Data | None = None,
    validate: bool = True,
    **kwargs: Any,
) -> Any:
    """`SklearnMetric` of one batch."""
    metric = SklearnMetric(name_or_function, validate=validate, **kwargs)
    return value_of(metric, preds=preds, target=target, weight=weight)
