"""TorchMetrics' wrappers. All but `BootStrapper` take a user's own metrics too."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics._wrappers import _history, _routing
from pentad.metrics._wrappers._routing import Call
from pentad.metrics.compat._core._metric import Metric
from pentad.metrics.compat._core._modules import absent, export
from pentad.metrics.compat._core._twin import Options, Row, Twin
from pentad.metrics.compat.collections import MetricCollection, taken_by


class WrapperMetric(Metric):
    """Its members keep the states, and read them over the ranks."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.compute_with_cache = False

    def _members(self) -> list[Any]:
        return list(self.children())

    def _calls(self, call: Call) -> Sequence[Call]:
        return [call]

    def _joined(self, values: list[Any]) -> Any:
        return values[0]

    def _each(self, args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[Any, Call]]:
        return zip(self._members(), self._calls(Call(args, kwargs)), strict=True)

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to the members."""
        for metric, call in self._each(args, kwargs):
            metric.update(*call.args, **call.kwargs)

    def _call(self, args: Any, kwargs: dict[str, Any]) -> Any:
        values = [metric(*call.args, **call.kwargs) for metric, call in self._each(args, kwargs)]
        self._note_update()
        return self._joined(values)

    def compute(self) -> Any:
        """The value, from those of the members."""
        return self._joined([metric.compute() for metric in self._members()])

    def reset(self) -> None:
        """Resets the members."""
        super().reset()
        for metric in self._members():
            metric.reset()

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        first = self._members()[0]
        return kwargs if isinstance(first, MetricCollection) else taken_by(first, kwargs)


class ClasswiseWrapper(WrapperMetric):
    """A metric's values by class, as a dict."""

    def __init__(
        self,
        metric: Metric,
        labels: list[str] | None = None,
        prefix: str | None = None,
        postfix: str | None = None,
    ) -> None:
        super().__init__()
        self.metric, self.labels, self.higher_is_better = metric, labels, metric.higher_is_better
        default = "" if postfix else f"{type(metric).__name__.lower()}_"
        self._affixes = prefix or default, postfix or ""

    def _joined(self, values: list[Any]) -> Any:
        return _routing.by_class(values[0], self.labels, *self._affixes)


class MultioutputWrapper(WrapperMetric):
    """A copy of a metric for each output, with their values stacked."""

    def __init__(
        self,
        base_metric: Metric,
        num_outputs: int,
        output_dim: int = -1,
        remove_nans: bool = True,
        squeeze_outputs: bool = True,
    ) -> None:
        super().__init__()
        self.metrics = nn.ModuleList(copy.deepcopy(base_metric) for _ in range(num_outputs))
        self.output_dim, self.remove_nans = output_dim, remove_nans
        self.squeeze_outputs = squeeze_outputs

    def _members(self) -> list[Any]:
        return list(self.metrics)

    def _calls(self, call: Call) -> Sequence[Call]:
        options = self.output_dim, self.remove_nans, self.squeeze_outputs
        return _routing.by_output(call, len(self.metrics), *options)

    def _joined(self, values: list[Any]) -> Any:
        return torch.stack(torch.broadcast_tensors(*values))


class MultitaskWrapper(WrapperMetric):
    """A metric or a collection for each task, called with dicts by task."""

    def __init__(
        self, task_metrics: dict[str, Any], prefix: str | None = None, postfix: str | None = None
    ) -> None:
        super().__init__()
        self.task_metrics = nn.ModuleDict(task_metrics)
        self._affixes = prefix or "", postfix or ""

    def _members(self) -> list[Any]:
        return list(self.task_metrics.values())

    def _calls(self, call: Call) -> Sequence[Call]:
        return _routing.by_task(call, list(self.task_metrics))

    def _joined(self, values: list[Any]) -> Any:
        return {k.join(self._affixes): x for k, x in zip(self.task_metrics, values, strict=True)}

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        return {name: x for name, x in kwargs.items() if name in ("task_preds", "task_targets")}

    def items(self, flatten: bool = True) -> Iterator[tuple[str, Any]]:
        """The tasks' names, each with its metric; with `flatten`, a collection's one by one."""
        for task, metric in self.task_metrics.items():
            if flatten and isinstance(metric, MetricCollection):
                yield from ((f"{task}_{k}".join(self._affixes), x) for k, x in metric.items())
            else:
                yield task.join(self._affixes), metric

    def keys(self, flatten: bool = True) -> Iterator[str]:
        """The names in `items`."""
        return (name for name, _ in self.items(flatten))

    def values(self, flatten: bool = True) -> Iterator[Any]:
        """The metrics in `items`."""
        return (metric for _, metric in self.items(flatten))

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A deep copy, with this `prefix` and `postfix`."""
        twin = super().clone()
        twin._affixes = prefix or "", postfix or ""
        return twin


class MinMaxMetric(WrapperMetric):
    """A metric's value, and the extremes of all that calls and reads have given."""

    def __init__(self, base_metric: Metric, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._base_metric = base_metric
        self.min_val, self.max_val = torch.tensor(math.inf), torch.tensor(-math.inf)

    def _joined(self, values: list[Any]) -> Any:
        found = _history.with_extremes(values[0], float(self.min_val), float(self.max_val))
        self.min_val, self.max_val = found["min"].clone(), found["max"].clone()
        return found


class Running(WrapperMetric):
    """A metric of the last `window` batches."""

    def __init__(self, base_metric: Metric, window: int = 5) -> None:
        super().__init__()
        if not isinstance(base_metric, Metric) or base_metric.full_state_update:
            raise ValueError("Running takes a compat.Metric whose batches' states can be reduced")
        self.base_metric, self.window = base_metric, _inputs.integer("window", window, 1)
        self._batches: list[list[Any]] = []

    def _holders(self) -> list[Any]:
        return [x for x in self.base_metric.modules() if isinstance(x, (Metric, native.Metric))]

    def _fresh_states(self) -> dict[str, Any]:
        return super()._fresh_states() | {"_batches": []}

    def _note_update(self) -> None:
        """Moves the batch's states out of the metric."""
        super()._note_update()
        states = [
            x.metric_state if isinstance(x, Metric) else x._running_total.parts
            for x in self._holders()
        ]
        self._batches = [*self._batches, states][-self.window :]
        self.base_metric.reset()

    def compute(self) -> Any:
        """The value of those batches on all ranks."""
        for holder, states in zip(self._holders(), zip(*self._batches, strict=True), strict=False):
            if isinstance(holder, Metric):
                vars(holder).update(holder._reduced(states, keeps_lists=True))
            else:
                for parts in states:
                    holder._running_total.add(parts, holder._fold)
        try:
            return self.base_metric.compute()
        finally:
            self.base_metric.reset()


class MetricInputTransformer(WrapperMetric):
    """A metric of transformed inputs. A subclass writes `transform_pred` or `transform_target`."""

    def __init__(self, wrapped_metric: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.wrapped_metric = wrapped_metric

    def _members(self) -> list[Any]:
        return [self.wrapped_metric]

    def transform_pred(self, pred: Tensor) -> Tensor:
        """What the metric gets for its first argument."""
        return pred

    def transform_target(self, target: Tensor) -> Tensor:
        """What the metric gets for its second argument."""
        return target

    def _calls(self, call: Call) -> Sequence[Call]:
        changes = {"preds": self.transform_pred, "target": self.transform_target}
        first = [change(x) for change, x in zip(changes.values(), call.args, strict=False)]
        named = {k: changes[k](x) if k in changes else x for k, x in call.kwargs.items()}
        return [Call([*first, *call.args[2:]], named)]


class LambdaInputTransformer(MetricInputTransformer):
    """The same, with the transforms as arguments."""

    def __init__(
        self,
        wrapped_metric: Any,
        transform_pred: Callable[[Tensor], Tensor] | None = None,
        transform_target: Callable[[Tensor], Tensor] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(wrapped_metric, **kwargs)
        given = {"transform_pred": transform_pred, "transform_target": transform_target}
        vars(self).update({name: x for name, x in given.items() if x is not None})


class BinaryTargetTransformer(MetricInputTransformer):
    """A metric whose targets are 1 above `threshold`, and else 0."""

    def __init__(self, wrapped_metric: Any, threshold: float = 0, **kwargs: Any) -> None:
        super().__init__(wrapped_metric, **kwargs)
        self.threshold = threshold

    def transform_target(self, target: Tensor) -> Tensor:
        """Whether each is above the threshold, in its own dtype."""
        return (target > self.threshold).to(target)


class _Resamples(native.Bootstrap):
    def _interval(self, value: Any, draws: list[Any]) -> Any:
        return draws or [value]


def _bootstrap(base_metric: Any, num_bootstraps: int, sampling_strategy: str, **shown: Any) -> Any:
    _inputs.one_of("sampling_strategy", sampling_strategy, "poisson", "multinomial")
    if not (isinstance(base_metric, Twin) and base_metric._is_stock):
        raise TypeError(
            f"BootStrapper takes a built-in metric, not {type(base_metric).__name__}: write yours "
            "as a pentad.metrics.TensorMetric, and wrap it in pentad.metrics.Bootstrap"
        )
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
    "classwise": [ClasswiseWrapper],
    "multioutput": [MultioutputWrapper],
    "multitask": [MultitaskWrapper],
    "minmax": [MinMaxMetric],
    "running": [Running],
    "transformations": [
        MetricInputTransformer,
        LambdaInputTransformer,
        BinaryTargetTransformer,
    ],
}
for _leaf, _classes in _MODULES.items():
    for _class in _classes:
        export("wrappers", _leaf, _class.__name__, _class)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
