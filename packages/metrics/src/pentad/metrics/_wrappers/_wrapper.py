"""The base of the metrics that wrap other metrics."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts
from pentad.metrics._torch_compat import has_forward_hooks


class Parameters(NamedTuple):
    """The names of the arguments that a metric's `forward` takes."""

    positional: list[str]
    #: None if it takes any keyword.
    keywords: set[str] | None

    def takes(self, keyword: str) -> bool:
        return self.keywords is None or keyword in self.keywords


class Wrapper(Metric):
    """It accumulates and all-gathers for its members, which keep their other stages."""

    def __init__(
        self,
        name: str,
        members: Sequence[Metric],
        reduce_group: Any,
        sync_on_step: bool,
        sync_on_compute: bool,
    ) -> None:
        for member in members:
            if not isinstance(member, Metric):
                raise TypeError(
                    f"{name} takes subclasses of pentad.metrics.Metric, not {type(member)}. "
                    "pentad.metrics.compat.MetricCollection takes TorchMetrics' form too"
                )
            if type(member).value is not Metric.value:
                raise TypeError(
                    f"{type(member).__name__} overrides value(), which {name} does not call: "
                    "override the stage compute(self, data, output) instead"
                )
            is_told = type(self)._note_read is not Metric._note_read
            if not is_told and any(hasattr(x, "_extremes") for x in member.modules()):
                raise TypeError(
                    f"{type(self).__name__} cannot hold a MinMaxMetric, whose extremes are those "
                    "of its own reads: use a MetricTracker around the whole"
                )
        chosen = [reduce_group if m.reduce_group is None else m.reduce_group for m in members]
        groups = {id(group) for group in chosen + ([] if reduce_group is None else [reduce_group])}
        syncs = {
            (sync_on_step or m.sync_on_step, sync_on_compute and m.sync_on_compute) for m in members
        }
        if len(groups) > 1 or len(syncs) > 1:
            raise ValueError(
                f"the metrics of {name} differ in reduce_group, sync_on_step or sync_on_compute, "
                "but they are gathered together: give them the same"
            )
        on_step, on_compute = syncs.pop()
        super().__init__(name, chosen[0], sync_on_step=on_step, sync_on_compute=on_compute)
        self._device = members[0].device

    @abc.abstractmethod
    def _parameters_taken(self) -> Parameters: ...

    def _parts_of_batch(self, args: Any, kwargs: dict[str, Any]) -> Parts:
        return [self.forward(*args, **kwargs)]

    def _step(self, activity: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if not type(self).__module__.startswith("pentad.metrics.") or has_forward_hooks(self):
            return super()._step(activity, args, kwargs)
        return self._add_parts(activity, self._parts_of_batch(args, kwargs))

    def _value_of_parts(self, parts: Parts, between: Any = None) -> Any:
        # The members copy what they need to, and cast their own results.
        total = self.aggregate(*parts) if parts else {}
        if between:
            between()
        return self.compute(self, None, total)

    def _cast(self, value: Any) -> Any:
        return value


def parameters(metric: Metric) -> Parameters:
    if isinstance(metric, Wrapper) and not metric._overrides_update:
        return metric._parameters_taken()
    return parameters_of(metric.update if metric._overrides_update else metric.forward)


def parameters_of(method: Callable[..., Any]) -> Parameters:
    found = inspect.signature(method).parameters.values()
    kinds = {p.kind for p in found}
    by_name = not kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY}
    positional = [p.name for p in found if by_name and p.kind == p.POSITIONAL_OR_KEYWORD]
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    return Parameters(positional, None if takes_any else {p.name for p in found})
