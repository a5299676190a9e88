"""Wrappers that hand each part of a batch to a member: by class, by output and by task."""

from __future__ import annotations

import abc
import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._options import FixedOptions
from pentad.metrics._wrappers._wrapper import Parameters, Wrapper, parameters


class Call(NamedTuple):
    args: Sequence[Any]
    kwargs: dict[str, Any]


class Router(Wrapper):
    """Its statistics are a dict with each member's. The members' own totals are not used."""

    def __init__(self, kind: str, members: Mapping[Any, Metric]) -> None:
        if not members:
            raise ValueError(f"{type(self).__name__} needs at least one metric")
        first = next(iter(members.values()))
        name = f"{kind}_{getattr(first, 'name', '')}"
        super().__init__(name, list(members.values()), None, False, True)
        self._kind, self._members = kind, dict(members)
        self._children = nn.ModuleList(dict.fromkeys(members.values()))
        directions = {member.higher_is_better for member in members.values()}
        self.higher_is_better = directions.pop() if len(directions) == 1 else None
        self._taken = parameters(first)

    def _calls(self, call: Call) -> Sequence[Call]:
        """Each member's arguments."""
        return [call]

    @abc.abstractmethod
    def _joined(self, values: dict[Any, Any]) -> Any:
        """The value, from those of the members."""

    def _parameters_taken(self) -> Parameters:
        return self._taken

    def forward(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        calls = zip(self._members.items(), self._calls(Call(args, kwargs)), strict=True)
        return {key: metric._parts_of_update(*call) for (key, metric), call in calls}

    def merge(self, a: Any, b: Any) -> Any:
        return {key: metric._fold(a[key], b[key]) for key, metric in self._members.items()}

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        members = self._members.items()
        return self._joined({k: metric._value_of_parts(output.get(k, [])) for k, metric in members})

    def _check_statistics(self, statistics: Any) -> None:
        if not isinstance(statistics, dict) or statistics.keys() != self._members.keys():
            _layout.damaged(f"its statistics are not a dict of {list(self._members)}")
        for key, metric in self._members.items():
            metric._check_parts(statistics[key])

    def _signature(self) -> str:
        keys = sorted(self._members, key=str)
        return f"{self._kind}({ {key: self._members[key]._signature() for key in keys} })"


def by_class(values: Any, labels: Sequence[Any] | None, prefix: str, postfix: str) -> Any:
    if not isinstance(values, Tensor):
        raise TypeError(f"the value is a {type(values).__name__}, and no tensor by class")
    if not values.dim():
        if not values.isnan() and len(labels or ()) != 1:
            raise ValueError("the value is one number, and none by class: pass average=None")
        values = values.expand(len(labels or "0"))
    if labels is not None and len(labels) != len(values):
        raise ValueError(f"labels has {len(labels)} names, but there are {len(values)} classes")
    names = range(len(values)) if labels is None else labels
    return {f"{prefix}{name}{postfix}": x for name, x in zip(names, values, strict=True)}


class ClasswiseWrapper(FixedOptions, Router):
    """A metric's values by class, as a dict for a logger.

    Args:
        metric: one that gives a value for each class, as with `average=None`.
        labels: the classes' names; by default, their numbers.
        prefix: stands before each. Without this or `postfix`, the metric's name does.
        postfix: stands after each.

    Examples:
        >>> from pentad.metrics import ClasswiseWrapper, Recall
        >>> recall = ClasswiseWrapper(Recall("multiclass", 2, average=None), ["cat", "dog"])
        >>> recall([0, 0, 1], [0, 1, 1])
        {'recall_cat': tensor(1.), 'recall_dog': tensor(0.5000)}
    """

    def __init__(
        self,
        metric: Metric,
        labels: Sequence[str] | None = None,
        prefix: str | None = None,
        postfix: str | None = None,
    ) -> None:
        super().__init__("classwise", {"": metric})
        before = prefix or ("" if postfix else f"{metric.name}_")
        self.metric = metric
        self._naming = None if labels is None else list(labels), before, postfix or ""

    def _joined(self, values: dict[Any, Any]) -> Any:
        return by_class(values[""], *self._naming)


def by_output(call: Call, count: int, dim: int, removes_nan: bool, squeezes: bool) -> list[Call]:
    """Each output's arguments. A weight or an index with one axis belongs to all outputs."""
    given = dict(enumerate(call.args)) | {k: x for k, x in call.kwargs.items() if x is not None}
    columns = {}
    for key, value in given.items():
        x = _inputs.identifiers(f"argument {key}", value) if key == "indexes" else value
        x = x if isinstance(x, Tensor) else _inputs.tensor(f"argument {key}", x)
        if x.dim() == 1 and (key not in (0, 1, "preds", "target") or count == 1):
            columns[key] = (x,) * count
        elif x.dim() < 2 or x.shape[dim] != count:
            raise ValueError(
                f"argument {key} has shape {tuple(x.shape)}, but num_outputs={count} must be the "
                f"length of its axis {dim}"
            )
        else:
            columns[key] = x.unbind(dim) if squeezes else x.split(1, dim)
    calls = []
    for own in zip(*columns.values(), strict=True):
        if removes_nan and len(own[0]):
            missing = torch.stack([x.isnan().reshape(len(x), -1).any(1) for x in own]).any(0)
            own = tuple(x[~missing] for x in own)
        named = {k: x for k, x in zip(columns, own, strict=True) if isinstance(k, str)}
        calls.append(Call(own[: len(call.args)], named))
    return calls


class MultioutputWrapper(FixedOptions, Router):
    """A metric of each output, stacked along a new first axis.

    Args:
        base_metric: one whose value is a tensor.
        num_outputs: the length of the inputs' axis `output_dim`. A `weight` may lack that axis.
        output_dim: the axis of the outputs.
        remove_nans: a row with NaN is left out of that output, and not refused.
        squeeze_outputs: the metric gets its inputs without that axis.

    Examples:
        >>> from pentad.metrics import MeanAbsoluteError, MultioutputWrapper
        >>> MultioutputWrapper(MeanAbsoluteError(), 2)([[1.0, 5.0]], [[0.0, 2.0]])
        tensor([1., 3.])
    """

    def __init__(
        self,
        base_metric: Metric,
        num_outputs: int,
        output_dim: int = -1,
        remove_nans: bool = False,
        squeeze_outputs: bool = True,
    ) -> None:
        count = _inputs.integer("num_outputs", num_outputs, 1)
        super().__init__("multioutput", dict.fromkeys(range(count), base_metric))
        self._split = count, output_dim, remove_nans, squeeze_outputs

    def _calls(self, call: Call) -> Sequence[Call]:
        return by_output(call, *self._split)

    def _joined(self, values: dict[Any, Any]) -> Any:
        return torch.stack(torch.broadcast_tensors(*values.values()))


def by_task(call: Call, tasks: Sequence[str]) -> list[Call]:
    """Each task's arguments. A keyword's dict may leave tasks out."""
    kwargs = dict(call.kwargs)
    args = [*call.args, *(kwargs.pop(k) for k in ("task_preds", "task_targets") if k in kwargs)]
    for given in args:
        if not isinstance(given, Mapping) or not given.keys() >= set(tasks):
            found = list(given) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            raise ValueError(f"each argument is a dict with the tasks {list(tasks)}, not {found}")
    named = {k: x if isinstance(x, Mapping) else dict.fromkeys(tasks, x) for k, x in kwargs.items()}
    if unknown := {task for x in named.values() for task in x} - set(tasks):
        raise ValueError(f"there is no task {unknown.pop()!r}; the tasks are {list(tasks)}")
    return [
        Call([x[task] for x in args], {k: x[task] for k, x in named.items() if task in x})
        for task in tasks
    ]


class MultitaskWrapper(Router):
    """A metric or a collection for each task. Call it with dicts by task; it gives one too.

    A keyword such as `weight` is a dict by task, or one value for all. A read of all tasks is two
    collectives.

    Args:
        task_metrics: each task's metric.
        prefix: stands before each task's name in the results.
        postfix: stands after it.

    Examples:
        >>> from pentad.metrics import Accuracy, MeanAbsoluteError, MultitaskWrapper
        >>> tasks = MultitaskWrapper({"click": Accuracy("binary"), "time": MeanAbsoluteError()})
        >>> tasks({"click": [1, 1], "time": [3.0]}, {"click": [1, 0], "time": [1.0]})
        {'click': tensor(0.5000), 'time': tensor(2.)}
    """

    def __init__(
        self,
        task_metrics: Mapping[str, Metric],
        prefix: str | None = None,
        postfix: str | None = None,
    ) -> None:
        super().__init__("multitask", task_metrics)
        self.prefix, self.postfix, self._taken = prefix, postfix, Parameters([], None)

    def items(self) -> Any:
        """The tasks' names, as in the results, each with its metric."""
        return self._joined(self._members).items()

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A deep copy, with its running total, and with this `prefix` or `postfix` if given."""
        twin = copy.deepcopy(self)
        twin.prefix, twin.postfix = prefix or self.prefix, postfix or self.postfix
        return twin

    def _note_read(self, value: Any) -> None:
        for name, metric in self.items():
            metric._note_read(value[name])

    def _calls(self, call: Call) -> Sequence[Call]:
        return by_task(call, list(self._members))

    def _joined(self, values: dict[Any, Any]) -> Any:
        return {f"{self.prefix or ''}{k}{self.postfix or ''}": x for k, x in values.items()}
