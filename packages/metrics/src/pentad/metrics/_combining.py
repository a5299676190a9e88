"""What the metrics that are made of other metrics share."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pentad.metrics import _tree
from pentad.metrics._base import Metric

#: A call's arguments, by name where the metric has one for them, and else by position.
Columns = dict[str | int, Any]
#: The names of a metric's positional arguments, and all names that it takes; None for any.
Parameters = tuple[list[str], set[str] | None]


class Combination(Metric):
    """It reads and records for its members, which keep their own stages for everything else."""

    def __init__(
        self, name: str, members: Sequence[Metric], reduce_group: Any, sync_on_step: bool
    ) -> None:
        for member in members:
            if not isinstance(member, Metric):
                raise TypeError(f"{name} takes metrics of this package, not {type(member)}")
        chosen = [reduce_group if m.reduce_group is None else m.reduce_group for m in members]
        groups = {id(group) for group in chosen + ([] if reduce_group is None else [reduce_group])}
        steps = {sync_on_step or member.sync_on_step for member in members}
        if len(groups) > 1 or len(steps) > 1:
            raise ValueError(
                f"the metrics of {name} differ in reduce_group or sync_on_step, but they are "
                "gathered together: give them the same"
            )
        super().__init__(name, chosen[0], sync_on_step=steps.pop())
        self._device = members[0].device

    @abc.abstractmethod
    def _parameters_taken(self) -> Parameters: ...

    def _measure(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        return [self.forward(*args, **kwargs)]

    def _step(self, activity: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if not type(self).__module__.startswith("pentad.metrics.") or self._forward_hooks:
            return super()._step(activity, args, kwargs)
        batch = self._measure(args, kwargs)
        total, value = self._fold(self._load(), batch), None
        if activity == "call":
            synced = self.sync_on_step and self._group.is_distributed()
            value = self._finish(self.ddp_sync(batch[0]) if synced else batch)
        self._store(total)
        return value

    def _finish(self, parts: list[Any], between: Any = None) -> Any:
        # The members copy what they need to, and cast their own results.
        total = self.aggregate(*parts) if parts else {}
        if between:
            between()
        return self.compute(self, None, total)

    def _cast(self, value: Any) -> Any:
        return value


def parameters(metric: Metric) -> Parameters:
    if isinstance(metric, Combination):
        return metric._parameters_taken()
    found = inspect.signature(metric.forward).parameters.values()
    kinds = {p.kind for p in found}
    by_name = not kinds & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.POSITIONAL_ONLY}
    positional = [p.name for p in found if by_name and p.kind == p.POSITIONAL_OR_KEYWORD]
    return positional, None if inspect.Parameter.VAR_KEYWORD in kinds else {p.name for p in found}


def columns(names: Sequence[str], args: Any, kwargs: dict[str, Any]) -> tuple[Columns, int]:
    """A call's arguments as tensors and lists with a row per sample, and the number of rows."""
    given: Columns = {names[i] if len(args) <= len(names) else i: x for i, x in enumerate(args)}
    if twice := given.keys() & kwargs.keys():
        raise TypeError(f"the argument {twice.pop()} is given twice")
    found = {key: _column(x) for key, x in (given | kwargs).items() if x is not None}
    sizes = {key: len(x) for key, x in found.items() if isinstance(x, list) or x.dim()}
    if len(set(sizes.values())) != 1:
        raise ValueError(f"every argument needs one row per sample, but their lengths are {sizes}")
    size = next(iter(sizes.values()))
    return {key: x if key in sizes else x.expand(size) for key, x in found.items()}, size


def _column(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, str):
        return [value]
    try:
        converted = _tree.to_tensor(np.asarray(value))
    except ValueError:  # Ragged, as lists of references are.
        converted = None
    return converted if isinstance(converted, Tensor) else [_plain(item) for item in value]


def _plain(item: Any) -> Any:
    return item.tolist() if isinstance(item, (np.ndarray, np.generic)) else item


def take(column: Any, rows: Tensor) -> Any:
    if isinstance(column, Tensor):
        return column[rows.to(column.device)]
    return [column[row] for row in rows.tolist()]


def measure(metric: Metric, given: Columns) -> list[Any]:
    args = [value for key, value in given.items() if isinstance(key, int)]
    return metric._measure(args, {k: v for k, v in given.items() if isinstance(k, str)})
