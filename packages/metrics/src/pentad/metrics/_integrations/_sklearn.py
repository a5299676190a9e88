"""Any function of scikit-learn's form as a metric."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from pentad.metrics._core import _inputs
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
