"""A metric over time: a running window, its extremes so far, and its value in each epoch."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._options import FixedOptions
from pentad.metrics._core._running_total import Parts
from pentad.metrics._core._undefined import warn
from pentad.metrics._wrappers._routing import Router
from pentad.metrics._wrappers._wrapper import Parameters, Wrapper, parameters


def _rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


class Running(FixedOptions, Wrapper):
    """A metric of each rank's last `window` batches, taken together.

    Args:
        base_metric: any metric or collection. Its own running total is not used.
        window: how many batches count.

    Examples:
        >>> from pentad.metrics import Running, SumMetric
        >>> recent = Running(SumMetric(), window=2)
        >>> for value in (1.0, 2.0, 4.0):
        ...     recent.update(value)
        >>> recent.value()
        tensor(6.)
    """

    def __init__(self, base_metric: Metric, window: int = 5) -> None:
        name = f"running_{getattr(base_metric, 'name', '')}"
        super().__init__(name, [base_metric], None, False, True)
        self.metric, self._window = base_metric, _inputs.integer("window", window, 1)
        self.higher_is_better = base_metric.higher_is_better

    def _parameters_taken(self) -> Parameters:
        return parameters(self.metric)

    def forward(self, *args: Any, **kwargs: Any) -> dict[int, list[Parts]]:
        # By rank, so that the merge of the ranks at a read pushes no batch out.
        return {_rank(): [self.metric._parts_of_update(args, kwargs)]}

    def merge(self, a: Any, b: Any) -> Any:
        return a | {rank: (a.get(rank, []) + new)[-self._window :] for rank, new in b.items()}

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        batches = (batch for window in output.values() for batch in window)
        return self.metric._value_of_parts([part for batch in batches for part in batch])

    def _check_statistics(self, statistics: Any) -> None:
        if not isinstance(statistics, dict):
            _layout.damaged("its statistics are not a dict by rank")
        if list(statistics) != [_rank()]:
            raise ValueError(f"rank {_rank()} cannot take the window of rank {list(statistics)}")
        for batch in statistics[_rank()]:
            self.metric._check_parts(batch)

    def _signature(self) -> str:
        return f"running({self.metric._signature()}, {self._window})"


def with_extremes(value: Any, low: float, high: float) -> dict[str, Tensor]:
    """A value, and the extremes that include it unless it is NaN."""
    if not isinstance(value, (Tensor, int, float)) or torch.as_tensor(value).numel() != 1:
        raise ValueError("MinMaxMetric takes a metric whose value is one number")
    raw = torch.as_tensor(value)
    real = raw.detach().to(torch.promote_types(raw.dtype, torch.float32))
    most, least = real.fmax(real.new_tensor(high)), real.fmin(real.new_tensor(low))
    return {"raw": raw, "max": most, "min": least}


class MinMaxMetric(Router):
    """The best and the worst so far: `{"raw": ..., "max": ..., "min": ...}`.

    The extremes cover every value that has been read, and outlast `reset`. A call gives its
    batch's value as `"raw"`, which does not count towards them.

    Args:
        base_metric: one whose value is one number.

    Examples:
        >>> from pentad.metrics import MeanMetric, MinMaxMetric
        >>> loss = MinMaxMetric(MeanMetric())
        >>> for epoch in ([3.0], [1.0], [2.0]):
        ...     loss.update(epoch)
        ...     found = loss.aggregated
        >>> found
        {'raw': tensor(2.), 'max': tensor(3.), 'min': tensor(1.)}
    """

    def __init__(self, base_metric: Metric) -> None:
        super().__init__("min_max", {"": base_metric})
        self._extremes = math.inf, -math.inf

    def _joined(self, values: dict[Any, Any]) -> Any:
        return with_extremes(values[""], *self._extremes)

    def _note_read(self, value: Any) -> None:
        self._extremes = float(value["min"]), float(value["max"])


class MetricTracker(nn.Module):
    """A fresh copy of a metric for each epoch, with their values and the best of them.

    Call `increment` before each epoch. `compute_all` and `best_metric` are reads, which every rank
    must make.

    Args:
        metric: a metric or a collection, of this package or of `compat`.
        maximize: whether the greatest value is the best, or one flag for each member of a
            collection. By default, `higher_is_better`.

    Examples:
        >>> from pentad.metrics import MeanAbsoluteError, MetricTracker
        >>> tracker = MetricTracker(MeanAbsoluteError())
        >>> for guess in (3.0, 1.0, 2.0):
        ...     tracker.increment()
        ...     tracker.update([guess], [0.0])
        >>> tracker.best_metric(return_step=True)
        (1.0, 1)
    """

    def __init__(self, metric: Any, maximize: bool | Sequence[bool] | None = None) -> None:
        super().__init__()
        members = list(dict(metric.items()).values()) if hasattr(metric, "items") else [metric]
        if maximize is None:
            maximize = [getattr(member, "higher_is_better", None) for member in members]  # type: ignore[misc]
        flags = list(maximize) if isinstance(maximize, Sequence) else [maximize] * len(members)
        if len(flags) != len(members) or None in flags:
            raise ValueError(
                f"maximize is {flags}, but must be True or False for each of "
                f"{[type(member).__name__ for member in members]}"
            )
        self._base_metric, self._flags, self._steps = metric, flags, nn.ModuleList()

    @property
    def maximize(self) -> bool | list[bool]:
        """The direction of the metric, or of each member."""
        return list(self._flags) if hasattr(self._base_metric, "items") else self._flags[0]

    @property
    def n_steps(self) -> int:
        """How often `increment` has been called."""
        return len(self._steps)

    def __getitem__(self, step: int) -> Any:
        if not self._steps:
            raise ValueError("call increment() first, and before each further epoch")
        return self._steps[step]

    def increment(self) -> None:
        """Starts an epoch."""
        self._steps.append(copy.deepcopy(self._base_metric))
        self.reset()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Adds a batch to this epoch, and returns that batch's own value."""
        return self[-1](*args, **kwargs)

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to this epoch."""
        self[-1].update(*args, **kwargs)

    def compute(self) -> Any:
        """This epoch's value."""
        return self[-1].compute()

    value = compute

    def reset(self) -> None:
        """Forgets this epoch's batches."""
        self[-1].reset()

    def reset_all(self) -> None:
        """Forgets every epoch's batches."""
        for step in range(self.n_steps):
            self[step].reset()

    def compute_all(self) -> Any:
        """The values, stacked by epoch, in the form of one of them; a list if they differ in it."""
        return _stacked([self[step].compute() for step in range(self.n_steps or 1)])

    def best_metric(self, return_step: bool = False) -> Any:
        """The best value, or a dict of them, and with `return_step` its epoch, counted from 0."""
        values = self.compute_all()
        if len(set(self._flags)) == 1:
            best = _best(values, self._flags[0])
        else:
            flags = self._flags
            if len(values) != len(flags):  # A flat collection has spread out a member's dict.
                own = (member.compute() for _, member in self[-1].items())
                sizes = [len(x) if isinstance(x, dict) else 1 for x in own]
                flags = [flag for flag, n in zip(flags, sizes, strict=True) for _ in range(n)]
            best = _unzipped({k: _best(values[k], up) for k, up in zip(values, flags, strict=True)})
        return best if return_step else best[0]


def _stacked(values: list[Any]) -> Any:
    first = values[0]
    if all(isinstance(x, dict) and x.keys() == first.keys() for x in values):
        return {key: _stacked([x[key] for x in values]) for key in first}
    if all(isinstance(x, Tensor) and x.shape == first.shape for x in values):
        return torch.stack(values)
    return values


def _unzipped(pairs: dict[Any, Any]) -> tuple[Any, Any]:
    return {k: x[0] for k, x in pairs.items()}, {k: x[1] for k, x in pairs.items()}


def _best(values: Any, maximize: bool) -> tuple[Any, Any]:
    if isinstance(values, dict):
        return _unzipped({key: _best(x, maximize) for key, x in values.items()})
    is_numbers = isinstance(values, Tensor) and values.numel() == len(values)
    numbers = values.flatten().tolist() if is_numbers else []
    defined = {step: x for step, x in enumerate(numbers) if not math.isnan(x)}
    if not defined:
        warn("a value that is not one defined number has no best epoch, and gives None")
        return None, None
    step = (max if maximize else min)(defined, key=defined.__getitem__)
    return defined[step], step
