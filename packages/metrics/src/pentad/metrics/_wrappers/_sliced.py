"""One metric, by group."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._metric import Metric
from pentad.metrics._wrappers import _columns
from pentad.metrics._wrappers._wrapper import Parameters, Wrapper, parameters


class Sliced(Wrapper):
    """A value for each group of samples, as a dict in the order of the groups.

    Call it as its metric, with `groups=`: an integer or a string for each row. Groups need not be
    known in advance, and may differ between ranks.

    Args:
        metric: any metric or collection. Its own running total is not used.
        reduce_group: as in `Metric`; by default that of `metric`.
        sync_on_step: as in `Metric`; by default that of `metric`.
        sync_on_compute: as in `Metric`; by default that of `metric`.

    Examples:
        >>> from pentad.metrics import Accuracy, Sliced
        >>> Sliced(Accuracy("binary"))([1, 1, 0], [1, 0, 0], groups=["de", "fr", "fr"])
        {'de': tensor(1.), 'fr': tensor(0.5000)}
    """

    def __init__(
        self,
        metric: Metric,
        reduce_group: Any = None,
        *,
        sync_on_step: bool = False,
        sync_on_compute: bool = True,
    ) -> None:
        name = f"sliced_{getattr(metric, 'name', '')}"
        super().__init__(name, [metric], reduce_group, sync_on_step, sync_on_compute)
        _columns.check_takes_rows(metric)
        self.metric, self._taken = metric, parameters(metric)

    def _parameters_taken(self) -> Parameters:
        positional, taken = self._taken
        return Parameters(positional, None if taken is None else taken | {"groups"})

    def forward(self, *args: Any, groups: Any, **kwargs: Any) -> dict[Any, Any]:
        given, _ = _columns.from_arguments(
            self._taken.positional, args, {**kwargs, "the slices": groups}
        )
        groups = given.pop("the slices", [None])
        weight = given.get("weight")
        labels = (
            groups
            if isinstance(groups, list)
            else _inputs.squeezed(groups, groups.shape[:1]).tolist()
        )
        live = [True] * len(labels)
        if isinstance(weight, torch.Tensor) and labels:
            live = weight.reshape(len(labels), -1).ne(0).any(1).tolist()
        rows: dict[int | str, list[int]] = {}
        for row, group in itertools.compress(enumerate(labels), live):
            if not isinstance(group, (int, str)):
                raise ValueError(f"groups must hold an integer or a string a row, not {group!r}")
            rows.setdefault(group, []).append(row)
        return {
            group: _columns.parts_of(
                self.metric, {k: _columns.take(v, torch.tensor(own)) for k, v in given.items()}
            )
            for group, own in rows.items()
        }

    def merge(self, a: Any, b: Any) -> Any:
        return a | {group: self.metric._fold(a.get(group, []), new) for group, new in b.items()}

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        groups = sorted(output, key=lambda group: (isinstance(group, str), group))
        return {group: self.metric._value_of_parts(output[group]) for group in groups}

    def _like_whole(self, draw: Any, whole: Any) -> Any:
        return {group: self.metric._like_whole(x, whole[group]) for group, x in draw.items()}

    def _check_statistics(self, statistics: Any) -> None:
        if not isinstance(statistics, dict):
            _layout.damaged("its statistics are not a dict by group")
        for parts in statistics.values():
            self.metric._check_parts(parts)

    def _signature(self) -> str:
        return f"sliced({self.metric._signature()})"
