"""TorchMetrics' `MetricCollection`."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

import torch
from torch import nn

from pentad import metrics as native
from pentad.metrics._torch_compat import eager
from pentad.metrics._wrappers._wrapper import parameters
from pentad.metrics.compat._core._twin import Twin

__all__ = ["MetricCollection"]


class MetricCollection(nn.ModuleDict):
    """Metrics that take the same batches: twins, metrics with `add_state`, or the catalogue's.

    Twins share their statistics where they can, and are read together in two collectives.

    Args:
        metrics: a metric, a collection, or a list or dict of those. In a list, a metric has its
            class's name.
        *additional_metrics: more entries of the list.
        prefix: stands before each name in the results.
        postfix: stands after it.
        compute_groups: with False, no statistics are shared. It never changes a value.

    Examples:
        >>> from pentad.metrics.compat import MaxMetric, MetricCollection, SumMetric
        >>> MetricCollection([SumMetric(), MaxMetric()], prefix="val_")([1.0, 2.0])
        {'val_SumMetric': tensor(3.), 'val_MaxMetric': tensor(2.)}
    """

    def __init__(
        self,
        metrics: Any,
        *additional_metrics: Any,
        prefix: str | None = None,
        postfix: str | None = None,
        compute_groups: bool | list[list[str]] = True,
    ) -> None:
        super().__init__()
        self.prefix, self.postfix, self._shares = prefix, postfix, bool(compute_groups)
        self.add_metrics(metrics, *additional_metrics)

    def add_metrics(self, metrics: Any, *additional_metrics: Any) -> None:
        """Adds members, in the forms that the constructor takes."""
        named: list[tuple[str | None, Any]]
        if isinstance(metrics, Mapping):
            named = [(name, metrics[name]) for name in sorted(metrics)]
        else:
            named = [
                (None, x) for x in (metrics if isinstance(metrics, (list, tuple)) else [metrics])
            ]
        for name, metric in named + [(None, each) for each in additional_metrics]:
            if isinstance(metric, MetricCollection):
                self.add_metrics({f"{name}_{k}" if name else k: x for k, x in metric.items()})
            elif not isinstance(metric, nn.Module) or not hasattr(metric, "compute"):
                raise ValueError(f"{metric!r} is not a metric")
            elif (name := name or type(metric).__name__) in self._modules:
                raise ValueError(f"two metrics have the name {name}: give a dict")
            else:
                self[name] = metric

    def _shown(self, name: str) -> str:
        return f"{self.prefix or ''}{name}{self.postfix or ''}"

    def items(self, keep_base: bool = False, copy_state: bool = True) -> Any:
        """The names, each with its metric; with `keep_base`, without prefix and postfix."""
        return {k if keep_base else self._shown(k): x for k, x in super().items()}.items()

    def keys(self, keep_base: bool = False) -> Any:
        """The names."""
        return dict(self.items(keep_base)).keys()

    def __iter__(self) -> Iterator[str]:
        return map(self._shown, super().keys())

    def __getitem__(self, key: str) -> Any:
        return (dict(self.items(True)) | dict(self.items()))[key]

    def __contains__(self, key: str) -> bool:
        return key in self.keys(True) or key in self.keys()

    def _twins(self) -> dict[str, Twin]:
        return {k: x for k, x in self.items(True) if isinstance(x, Twin) and x._is_stock}

    @property
    def compute_groups(self) -> dict[int, list[str]]:
        """The names of the members that share their statistics, by the number of their group."""
        twins, groups = self._twins(), defaultdict(list)
        for name in self.keys(True) if self._shares else ():
            groups[_group(name, twins[name]) if name in twins else name].append(name)
        return dict(enumerate(groups.values()))

    @eager
    def _step(self, activity: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        twins = {k: x for k, x in self._twins().items() if self._shares and x._original is None}
        shared: dict[Any, Any] = {}
        batches, values = {}, {}
        # Every twin checks the batch before any adds it.
        for name, twin in twins.items():
            key = _group(name, twin)
            if key not in shared:
                batch = twin._batch(args, twin._filter_kwargs(**kwargs))
                shared[key] = twin._native._parts_of_batch((), batch)
            batches[name] = shared[key]
        for name, metric in self.items(True):
            if name not in twins:
                run = metric if activity == "call" else metric.update
                values[name] = run(*args, **taken_by(metric, kwargs))
            elif activity == "call":
                value = metric._stepped(metric._reader()._add_parts(activity, batches[name]))
                values[name] = metric._guarded(value, (args, kwargs))
            else:
                metric._native._add_parts(activity, batches[name])
                metric._note_update()
        return values

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Adds a batch to each member, and returns that batch's own values."""
        return self._flat(self._step("call", args, kwargs))

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to each member. A keyword argument goes to those that take it."""
        if torch.compiler.is_compiling():
            for _, metric in self.items():
                metric.update(*args, **taken_by(metric, kwargs))
        else:
            self._step("update", args, kwargs)

    @eager
    def compute(self) -> dict[str, Any]:
        """Each member's value of all batches on all ranks."""
        twins = {
            name: twin
            for name, twin in self._twins().items()
            if twin.sync_on_compute and twin._computed is None and twin._cross_rank.is_distributed()
        }
        values = {}
        if len({(id(x.process_group), x.dist_sync_on_step) for x in twins.values()}) == 1:
            together = native.MetricCollection({name: x._reader() for name, x in twins.items()})
            for name, value in together.value().items():
                twin = twins[name]
                values[name] = twin._remember(twin._row.finished(twin._options, value))
        return self._flat(
            {k: values[k] if k in values else x.compute() for k, x in self.items(True)}
        )

    def _flat(self, values: dict[str, Any]) -> dict[str, Any]:
        """A member's dict is spread out, under the member's name if any name would repeat."""
        names = [k for name, x in values.items() for k in (x if isinstance(x, dict) else [name])]
        repeats = len(set(names)) < len(names)
        flat: dict[str, Any] = {}
        for name, value in values.items():
            if isinstance(value, dict):
                flat |= {f"{name}_{key}" if repeats else key: x for key, x in value.items()}
            else:
                flat[name] = value
        return {self._shown(name): value for name, value in flat.items()}

    def reset(self) -> None:
        """Resets each member."""
        for _, metric in self.items():
            metric.reset()

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A deep copy, with this `prefix` or `postfix` if given."""
        twin = copy.deepcopy(self)
        twin.prefix, twin.postfix = prefix or self.prefix, postfix or self.postfix
        return twin

    def persistent(self, mode: bool = True) -> None:
        """Whether the members' states are part of `state_dict`."""
        for _, metric in self.items():
            metric.persistent(mode)


def _group(name: str, twin: Twin) -> Hashable:
    key = twin._native.statistics_key
    return name if key is None else (key, twin._preparation())


def taken_by(metric: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    if isinstance(metric, native.Metric):
        return {name: x for name, x in kwargs.items() if parameters(metric).takes(name)}
    taken: dict[str, Any] = metric._filter_kwargs(**kwargs)
    return taken
