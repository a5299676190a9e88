"""Several metrics as one."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import torch
from torch import nn

from pentad.metrics._core import _layout
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts, RunningTotal
from pentad.metrics._wrappers._wrapper import Parameters, Wrapper, parameters


class MemberTotals(RunningTotal):
    """A collection's running total: a view of those of its members, as one dict."""

    def __init__(self, members: dict[str, Metric]) -> None:
        self._members = members

    @property
    def parts(self) -> Parts:
        return [{name: metric._running_total.parts for name, metric in self._members.items()}]

    def replace(self, parts: Parts) -> None:
        for name, metric in self._members.items():
            metric._running_total.replace(parts[0][name] if parts else [])

    def move(self, device: torch.device) -> None:
        """The members are submodules, and move their own."""


class MetricCollection(Wrapper):
    """Metrics that take the same batches. It has a metric's methods, and gives dicts.

    Members with equal `statistics_key`s share one `forward` (a compute group), and a read
    all-gathers all members at once. Each keeps its own total, so `collection[name].value()` works
    too. A keyword argument goes to the members that take it, but all must take `weight`.

    Args:
        metrics: a dict, or a list whose metrics are known by their `name`.
        reduce_group: as in `Metric`; by default that of the members.
        sync_on_step: as in `Metric`; by default that of the members.
        sync_on_compute: as in `Metric`; by default that of the members.
        prefix: stands before each name in the results.
        postfix: stands after it.

    Examples:
        >>> from pentad.metrics import Accuracy, F1Score, MetricCollection
        >>> both = MetricCollection({"accuracy": Accuracy("binary"), "f1": F1Score("binary")})
        >>> both([1, 1, 0, 0], [1, 0, 0, 0])
        {'accuracy': tensor(0.7500), 'f1': tensor(0.6667)}
    """

    def __init__(
        self,
        metrics: Mapping[str, Metric] | Iterable[Metric],
        reduce_group: Any = None,
        *,
        sync_on_step: bool = False,
        sync_on_compute: bool = True,
        prefix: str | None = None,
        postfix: str | None = None,
    ) -> None:
        if isinstance(metrics, Mapping):
            named = list(metrics.items())
        else:
            named = [(getattr(metric, "name", repr(metric)), metric) for metric in metrics]
        members: dict[str, Metric] = dict(named)
        if not members:
            raise ValueError("metrics is empty: give at least one")
        if len({id(metric) for metric in members.values()}) < len(named):
            raise ValueError(
                f"the metrics {[name for name, _ in named]} repeat a name or an object: "
                "give a dict with a metric of its own for each name"
            )
        super().__init__(
            "MetricCollection", list(members.values()), reduce_group, sync_on_step, sync_on_compute
        )
        self.prefix, self.postfix = prefix, postfix
        self._members, self._running_total = members, MemberTotals(members)
        self._children = nn.ModuleList(members.values())
        self._taken = {name: parameters(metric) for name, metric in members.items()}

    def _shown(self, name: str) -> str:
        if not (self.prefix or self.postfix):
            return name
        return f"{self.prefix or ''}{name}{self.postfix or ''}"

    def __getitem__(self, name: str) -> Metric:
        return (self._members | dict(self.items()))[name]

    def __iter__(self) -> Iterator[str]:
        return map(self._shown, self._members)

    def __len__(self) -> int:
        return len(self._members)

    def keys(self) -> Iterable[str]:
        """The members' names, as in the results."""
        return dict(self.items()).keys()

    def values(self) -> Iterable[Metric]:
        """The members."""
        return self._members.values()

    def items(self) -> Iterable[tuple[str, Metric]]:
        """The names, each with its metric."""
        return dict(zip(self, self.values(), strict=True)).items()

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A deep copy, with its running totals, and with this `prefix` or `postfix` if given."""
        twin = copy.deepcopy(self)
        twin.prefix = self.prefix if prefix is None else prefix
        twin.postfix = self.postfix if postfix is None else postfix
        return twin

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if kwargs or len(args) > 2:
            self._check_arguments(len(args), kwargs)
        shared: dict[Any, Any] = {}
        statistics = {}
        for name, metric in self._members.items():
            key, taken = metric.statistics_key, self._taken[name]
            found = None if key is None else shared.get(key)
            if found is None:
                own = {k: v for k, v in kwargs.items() if taken.takes(k)}
                found = shared[key] = metric._parts_of_update(args, own)
            statistics[name] = found
        return statistics

    def _check_arguments(self, positional: int, kwargs: dict[str, Any]) -> None:
        for keyword in kwargs:
            refusing = [name for name, taken in self._taken.items() if not taken.takes(keyword)]
            if len(refusing) == len(self) or (refusing and keyword == "weight"):
                raise TypeError(f"the metrics {refusing} do not take {keyword}=")
        third = {name for taken in self._taken.values() for name in taken.positional[2:3]}
        if positional > 2 and {"weight", "indexes"} <= third:
            raise TypeError("a third argument could be weight or indexes: pass them by name")

    def _parameters_taken(self) -> Parameters:
        positional = [taken.positional for taken in self._taken.values()]
        common = [same[0] for same in zip(*positional, strict=False) if len(set(same)) == 1]
        agreed = common if all(names[: len(common)] == common for names in positional) else []
        keywords = [taken.keywords for taken in self._taken.values()]
        known = {name for names in keywords for name in names or ()}
        return Parameters(agreed, None if None in keywords else known)

    def merge(self, a: Any, b: Any) -> Any:
        # Members that have shared every batch hold the same objects, and go on sharing.
        done: dict[tuple[int, int], Any] = {}
        merged = {}
        for name, metric in self._members.items():
            old, new = a[name], b[name]
            pair = id(old), id(new)
            if pair not in done:
                done[pair] = metric._fold(old, new)
            merged[name] = done[pair]
        return merged

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        shared: dict[int, Any] = {}
        return {
            self._shown(name): metric._value_in_collection(output.get(name, []), shared)
            for name, metric in self._members.items()
        }

    def _note_read(self, value: Any) -> None:
        for name, metric in self.items():
            if isinstance(value, dict) and name in value:  # A subclass may give another form.
                metric._note_read(value[name])

    def _like_whole(self, draw: Any, whole: Any) -> Any:
        return {name: metric._like_whole(draw[name], whole[name]) for name, metric in self.items()}

    def reset(self) -> None:
        for metric in self._members.values():
            metric.reset()

    def _check_statistics(self, statistics: Any) -> None:
        if not isinstance(statistics, dict) or statistics.keys() != self._members.keys():
            _layout.damaged(f"its statistics are not a dict of {list(self._members)}")
        for name, metric in self._members.items():
            metric._check_parts(statistics[name])

    def _signature(self) -> str:
        return str(
            {name: self._members[name]._signature() for name in sorted(self._members, key=str)}
        )
