"""TorchMetrics' wrappers."""

from __future__ import annotations

from typing import Any

import torch

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat import _delegating
from pentad.metrics.compat._modules import absent, export
from pentad.metrics.compat._twin import Options, Row, Twin


class _Resamples(native.Bootstrap):
    def _interval(self, value: Any, draws: list[Any]) -> Any:
        return draws or [value]


def _bootstrap(base_metric: Any, num_bootstraps: int, sampling_strategy: str, **shown: Any) -> Any:
    _inputs.one_of("sampling_strategy", sampling_strategy, "poisson", "multinomial")
    if not (isinstance(base_metric, Twin) and base_metric._is_stock):
        raise TypeError(f"BootStrapper takes a built-in metric, not {type(base_metric).__name__}")
    return _Resamples(base_metric.clone()._native, num_bootstraps)


def _batch(options: Options, **batch: Any) -> Options:
    prepared: Options = options["base_metric"]._batch((), batch)
    return prepared


def _summary(options: Options, draws: list[Any]) -> Options:
    base = options["base_metric"]
    raw = torch.stack([base._row.finished(base._options, draw) for draw in draws])
    found = {"mean": raw.mean(0), "std": raw.std(0), "raw": raw}
    found = {name: value for name, value in found.items() if options[name]}
    if options["quantile"] is not None:
        found["quantile"] = raw.quantile(options["quantile"], 0)
    return found


class BootStrapper(Twin):
    """The mean, deviation and quantiles of a built-in metric over `Bootstrap`'s resamples."""

    _row = Row(
        "BootStrapper",
        "bootstrapping",
        "base_metric num_bootstraps=10 mean=True std=True quantile=None raw=False "
        "sampling_strategy='poisson'",
        _bootstrap,
        prepare=_batch,
        finish=_summary,
    )

    @property
    def _batch_names(self) -> list[str]:  # type: ignore[override]
        names: list[str] = self._options["base_metric"]._batch_names
        return names


class MetricTracker(native.MetricTracker):
    """A copy of a metric or a collection for each epoch."""


_MODULES: dict[str, list[type]] = {
    "bootstrapping": [BootStrapper],
    "tracker": [MetricTracker],
    "classwise": [_delegating.ClasswiseWrapper],
    "multioutput": [_delegating.MultioutputWrapper],
    "multitask": [_delegating.MultitaskWrapper],
    "minmax": [_delegating.MinMaxMetric],
    "running": [_delegating.Running],
    "transformations": [
        _delegating.MetricInputTransformer,
        _delegating.LambdaInputTransformer,
        _delegating.BinaryTargetTransformer,
    ],
}
for _leaf, _classes in _MODULES.items():
    for _class in _classes:
        export("wrappers", _leaf, _class.__name__, _class)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
