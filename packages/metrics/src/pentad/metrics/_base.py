"""The base class: the stages of a call, and the running total."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pentad.metrics import _saved, _stages, _tree
from pentad.metrics._distributed import Gathered, Group
from pentad.metrics._placement import Placed
from pentad.metrics._stages import Arguments, keep
from pentad.metrics._undefined import undefined


class Metric(Placed, abc.ABC):
    """A metric whose value does not depend on how the data is split into batches and ranks.

    A subclass writes `forward`, which returns a batch's mergeable statistics, and usually
    `compute`, which turns statistics into the value. A call runs `input_convert`, `forward`,
    `output_convert`, `ddp_reduce` (`ddp_sync`, then `aggregate`) and `compute`.

    Args:
        name: what warnings, plots and collections call it.
        reduce_group: the process group that a read covers; by default, all ranks.
        sync_on_step: a call returns the value of all ranks' batches. All must then call in step.

    Examples:
        >>> import torch
        >>> from pentad.metrics import Metric
        >>> class Bias(Metric):
        ...     def forward(self, preds, target):
        ...         return (preds - target).sum(), target.numel()
        ...     @staticmethod
        ...     def compute(self, data, output):
        ...         return output[0] / output[1]
        >>> bias = Bias("bias")
        >>> bias(torch.ones(3), torch.zeros(3)), bias(torch.zeros(1), torch.zeros(1)), bias.value()
        (tensor(1.), tensor(0.), tensor(0.7500))
    """

    _keeps_batches: ClassVar[bool] = False

    def __init__(self, name: str, reduce_group: Any = None, *, sync_on_step: bool = False) -> None:
        super().__init__()
        self.name, self.sync_on_step = name, sync_on_step
        self._group = Group(reduce_group)
        self._activity = "read"
        # Neither the list nor a tensor in it is ever written to. So a total can be shared, by
        # metrics or through shared memory by processes, and a failed call can be undone.
        self._parts: list[Any] = []

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _stages.prepare_subclass(cls)
        cls._keeps_batches = _stages.depth(cls, "aggregate") < _stages.depth(cls, "merge")

    @property
    def reduce_group(self) -> Any:
        """The process group that a read covers."""
        return self._group.handle

    @reduce_group.setter
    def reduce_group(self, group: Any) -> None:
        self._group = Group(group)

    @property
    def statistics_key(self) -> Hashable | None:
        """Metrics in a collection whose keys are equal, and not None, share one `forward`."""
        return None

    @staticmethod
    def input_convert(self: Any, data: Any) -> Any:
        """Converts the arguments: a tuple, with the keyword arguments in its `kwargs`."""
        if isinstance(data, Arguments):
            return Arguments(map(self._convert, data), self._convert(data.kwargs))
        return self._convert(data)

    @abc.abstractmethod
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """A batch's statistics: tensors, arrays and numbers, in any tuples and dicts."""

    @staticmethod
    def output_convert(self: Any, data: Any, output: Any) -> Any:
        """Makes tensors of numbers and arrays, all in float64 or int64."""
        tensors = _tree.map_leaves(lambda leaf: _tree.widen(_tree.to_tensor(leaf)), output)
        return _tree.move(tensors, self._home)

    @staticmethod
    def ddp_reduce(self: Any, data: Any, output: Any) -> Any:
        """Adds this rank's batch to the running total, and returns the step's statistics."""
        self._store(self._fold(self._load(), [_tree.snapshot(output)]))
        if self._activity == "update":
            return output
        synced = self.ddp_sync(output)
        return self.aggregate(*synced) if _is_per_rank(synced, output) else self.aggregate(synced)

    def ddp_sync(self, tensor: Any) -> Any:
        """A list of every rank's statistics. On a step without `sync_on_step`, the argument."""
        if (self._activity == "read" or self.sync_on_step) and self._group.is_distributed():
            return self._group.gather(self._signature(), tensor, self._home)
        return tensor

    def aggregate(self, *tensors: Any) -> Any:
        """Merges any number of statistics. Overridden without `merge`, it gets every batch."""
        return functools.reduce(self.merge, tensors)

    def merge(self, a: Any, b: Any) -> Any:
        """The statistics of two batches as one, by default their sum. It changes neither."""
        return _tree.add(a, b)

    @staticmethod
    @_stages.guard_compute
    def compute(self: Any, data: Any, output: Any) -> Any:
        """Turns statistics into the value. On a read, `data` is None."""
        return output

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Adds a batch to the running total, and returns that batch's own value."""
        return self._step("call", args, kwargs)

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to the running total. A batch that is refused leaves it as it was."""
        self._step("update", args, kwargs)

    def value(self) -> Any:
        """The value of all batches on all ranks. Every rank must call it; it changes nothing."""
        return self._finish(self._collect())

    @property
    def aggregated(self) -> Any:
        """`value()`, after which the metric starts afresh."""
        before = self._load()
        try:
            return self._finish(self._collect(), self.reset)
        except BaseException:
            self._store(before)
            raise

    def reset(self) -> None:
        """Forgets all batches."""
        self._store([])

    def running_total(self) -> dict[str, Any]:
        """This rank's statistics so far, for `torch.save`. They are no part of `state_dict`."""
        return _saved.pack(self._signature(), self._load())

    def load_running_total(self, *totals: dict[str, Any]) -> None:
        """Replaces this rank's statistics with the merge of these `running_total()` results."""
        parts = [_saved.unpack(total, self._signature(), self._home) for total in totals]
        self._store(functools.reduce(self._fold, parts, []))

    def _convert(self, value: Any) -> Any:
        return value

    def _load(self) -> list[Any]:
        return self._parts

    def _store(self, parts: list[Any]) -> None:
        self.__dict__["_parts"] = parts  # nn.Module's own __setattr__ costs as much as a sum.

    def _fold(self, parts: list[Any], more: list[Any]) -> list[Any]:
        if not parts or not more:
            return parts or more
        return parts + more if self._keeps_batches else [self.merge(parts[0], more[0])]

    def _signature(self) -> str:
        """Equal for metrics whose statistics can be merged."""
        return type(self).__name__

    def _run_forward(self, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        given = Arguments(args, kwargs)
        data = keep(given, self.input_convert(self, given))
        if not isinstance(data, Arguments):
            data = Arguments(data if isinstance(data, tuple) else [data], self._convert(kwargs))
        output = super().__call__(*data, **data.kwargs)
        return data, keep(output, self.output_convert(self, data, output))

    def _measure(self, args: Any, kwargs: dict[str, Any]) -> list[Any]:
        """A batch as a running total of its own."""
        return [_tree.snapshot(self._run_forward(args, kwargs)[1])]

    def _step(self, activity: str, args: Any, kwargs: dict[str, Any]) -> Any:
        before = self._load()
        try:
            self.__dict__["_activity"] = activity
            data, output = self._run_forward(args, kwargs)
            output = keep(output, self.ddp_reduce(self, data, output))
            if activity == "call":
                return self._cast(keep(output, self.compute(self, data, output)))
        except BaseException:
            self._store(before)
            raise
        finally:
            self.__dict__["_activity"] = "read"

    def _collect(self) -> list[Any]:
        """The parts of all ranks."""
        parts = self._load()
        if not self._group.is_distributed():
            return parts
        if type(self).ddp_sync is Metric.ddp_sync:
            return [part for rank in self.ddp_sync(parts) for part in rank]
        own = self.aggregate(*_tree.snapshot(parts)) if parts else None
        synced = self.ddp_sync(own)
        return [p for p in (synced if _is_per_rank(synced, own) else [synced]) if p is not None]

    def _finish(self, parts: list[Any], between: Callable[[], None] | None = None) -> Any:
        """The value of some parts. The stages get copies, which they may overwrite."""
        total = self.aggregate(*_tree.snapshot(parts)) if parts else None
        if between:
            between()
        if not parts:
            return self._cast(self._without_samples())
        return self._cast(keep(total, self.compute(self, None, total)))

    def _finish_among(self, parts: list[Any], shared: dict[int, Any]) -> Any:
        """`_finish` in a collection, whose members keep their common work in `shared`."""
        return self._finish(parts)

    def _without_samples(self) -> Any:
        return undefined(self.name)

    def _result_dtype(self) -> torch.dtype | None:
        return self.dtype if self.dtype.is_floating_point else None

    def _cast(self, value: Any) -> Any:
        dtype = self._result_dtype()

        def cast(leaf: Any) -> Any:
            leaf = _tree.to_tensor(leaf)
            if not isinstance(leaf, Tensor):
                return leaf
            return leaf.to(self._device, dtype if leaf.is_floating_point() else None, copy=True)

        return _tree.map_leaves(cast, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        home = self._home
        super()._apply(fn, recurse)
        if self._home != home:
            self._parts = _tree.move(self._parts, self._home)
        return self


def _is_per_rank(synced: Any, own: Any) -> bool:
    return isinstance(synced, Gathered) or (isinstance(synced, list) and not isinstance(own, list))
