"""The base class: the stages of a call and of a read."""

from __future__ import annotations

import abc
import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pentad.metrics import _pickle_aliases
from pentad.metrics._core import _compiled, _layout, _pytree, _stages
from pentad.metrics._core._device_dtype import DeviceDtypeModule
from pentad.metrics._core._distributed import CrossRankReader, per_rank
from pentad.metrics._core._running_total import Parts, RunningTotal, saved_parts
from pentad.metrics._core._stages import Arguments, keep
from pentad.metrics._core._undefined import undefined
from pentad.metrics._torch_compat import REPLICAS_TURN, Conversion, eager


class Metric(DeviceDtypeModule, abc.ABC):
    """A metric whose value does not depend on how the data is split into batches and ranks.

    A subclass writes `forward`, which returns a batch's mergeable statistics, and usually
    `compute`, which turns statistics into the value. A call runs `input_convert`, `forward`,
    `output_convert`, `ddp_reduce` (`ddp_sync`, then `aggregate`) and `compute`.

    Args:
        name: what warnings, plots and collections call it.
        reduce_group: the process group that a read all-gathers over; by default, all ranks.
        sync_on_step: a call returns the value of all ranks' batches. All must then call in step.
        sync_on_compute: with False, a read covers this rank alone. That is for batches which hold
            all ranks' samples already, as after Accelerate's `gather_for_metrics`.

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

    #: Whether a greater value is a better one; None if neither is.
    higher_is_better: bool | None = None
    _keeps_batches: ClassVar[bool] = False
    _overrides_update: ClassVar[bool] = False

    def __init__(
        self,
        name: str,
        reduce_group: Any = None,
        *,
        sync_on_step: bool = False,
        sync_on_compute: bool = True,
    ) -> None:
        super().__init__()
        self.name, self.sync_on_step, self.sync_on_compute = name, sync_on_step, sync_on_compute
        self._handle, self._is_in_update = _compiled.new_handle(self), False
        self._cross_rank = CrossRankReader(reduce_group)
        self._activity = "read"
        self._running_total = RunningTotal()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _stages.prepare_compute(cls)
        cls._overrides_update = cls.update is not Metric.update
        if cls._overrides_update:
            cls.update = _stages.noting_entry(cls.update)  # type: ignore[method-assign]
        cls._keeps_batches = _stages.depth(cls, "aggregate") < _stages.depth(cls, "merge")

    @property
    def reduce_group(self) -> Any:
        """The process group that a read covers."""
        return self._cross_rank.process_group

    @reduce_group.setter
    def reduce_group(self, group: Any) -> None:
        self._cross_rank = CrossRankReader(group)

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
        tensors = _pytree.map_leaves(lambda leaf: _pytree.widen(_pytree.to_tensor(leaf)), output)
        return _pytree.move(tensors, self._statistics_device)

    @staticmethod
    def ddp_reduce(self: Any, data: Any, output: Any) -> Any:
        """Adds this rank's batch to the running total, and returns the step's statistics."""
        self._running_total.add([_pytree.snapshot(output)], self._fold)
        if self._activity == "update":
            return output
        return self.aggregate(*per_rank(self.ddp_sync(output), output))

    def ddp_sync(self, tensor: Any) -> Any:
        """All-gathers statistics into a list. On a step without `sync_on_step`, returns them."""
        if (self._activity == "read" or self.sync_on_step) and self._cross_rank.is_distributed():
            return self._cross_rank.all_gather(self._signature(), tensor, self._statistics_device)
        return tensor

    def aggregate(self, *tensors: Any) -> Any:
        """Merges any number of statistics. Overridden without `merge`, it gets every batch."""
        return functools.reduce(self.merge, tensors)

    def merge(self, a: Any, b: Any) -> Any:
        """The statistics of two batches as one, by default their sum. It changes neither."""
        return _pytree.add(a, b)

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        """Turns statistics into the value; on a read, `data` is None. `compute()` is `value()`."""
        return output

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Adds a batch to the running total, and returns that batch's own value."""
        return self._run("call", args, kwargs)

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to the running total. A batch that is refused leaves it as it was."""
        if not (
            torch.compiler.is_compiling() and _compiled.record_update(self._handle, args, kwargs)
        ):
            self._run("update", args, kwargs)

    @eager
    def value(self) -> Any:
        """The value of all batches on all ranks. Every rank must call it; it changes nothing."""
        return self._read()

    @property
    @eager
    def aggregated(self) -> Any:
        """`value()`, after which the metric starts afresh."""
        before = self._running_total.parts
        try:
            return self._read(self.reset)
        except BaseException:
            self._running_total.replace(before)
            raise

    @eager
    def reset(self) -> None:
        """Forgets all batches."""
        self._running_total.replace([])

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> Self:
        """A deep copy, with its running total, whose `name` stands between these two."""
        twin = copy.deepcopy(self)
        twin.name = f"{prefix or ''}{self.name}{postfix or ''}"
        return twin

    @eager
    def running_total(self) -> dict[str, Any]:
        """This rank's statistics so far, for `torch.save`. They are no part of `state_dict`."""
        return self._running_total.save(self._signature())

    def load_running_total(self, *totals: dict[str, Any]) -> None:
        """Replaces this rank's statistics with the merge of these `running_total()` results."""
        saved = [saved_parts(total, self._signature()) for total in totals]
        for parts in saved:
            self._check_parts(parts)
        self._running_total.load(saved, self._statistics_device, self._fold)

    def _check_parts(self, parts: Any) -> None:
        if not isinstance(parts, list) or (len(parts) > 1 and not self._keeps_batches):
            _layout.damaged("its statistics are not a list of one")
        for statistics in parts:
            self._check_statistics(statistics)

    def _check_statistics(self, statistics: Any) -> None:
        """Refuses saved statistics that no batches could have given, as far as that is known."""

    def _check_takes_rows(self) -> None:
        """Refuses to be sliced or resampled, if an argument has no row for each sample."""

    def _convert(self, value: Any) -> Any:
        return value

    def _fold(self, parts: Parts, more: Parts) -> Parts:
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

    def _parts_of_batch(self, args: Any, kwargs: dict[str, Any]) -> Parts:
        """A batch as a running total of its own."""
        return [_pytree.snapshot(self._run_forward(args, kwargs)[1])]

    def _parts_of_update(self, args: Any, kwargs: dict[str, Any]) -> Parts:
        """What `update` would add, a subclass's own too. The running total stays as it is."""
        if not self._overrides_update:
            return self._parts_of_batch(args, kwargs)
        before = self._running_total.parts
        self._running_total.replace([])
        try:
            self.update(*args, **kwargs)
            return self._running_total.parts
        finally:
            self._running_total.replace(before)

    @eager
    def _run(self, activity: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if self._original is not None:
            with REPLICAS_TURN:
                if self._is_in_update:  # The replica has run the subclass's `update` already.
                    return self._original._step(activity, args, kwargs)
                return self._original._run(activity, args, kwargs)
        if activity == "call" and self._overrides_update and not self._is_in_update:
            return self._add_parts(activity, self._parts_of_update(args, kwargs))
        return self._step(activity, args, kwargs)

    def _add_parts(self, activity: str, batch: Parts) -> Any:
        total, value = self._fold(self._running_total.parts, batch), None
        if activity == "call":
            if self.sync_on_step and self._cross_rank.is_distributed():
                ranks = self._cross_rank.all_gather(
                    self._signature(), batch, self._statistics_device
                )
                batch = [part for rank in ranks for part in rank]
            value = self._value_of_parts(batch)
        self._running_total.replace(total)
        return value

    def _step(self, activity: str, args: Any, kwargs: dict[str, Any]) -> Any:
        before = self._running_total.parts
        try:
            # Not through nn.Module's __setattr__, which costs as much as a sum.
            self.__dict__["_activity"] = activity
            data, output = self._run_forward(args, kwargs)
            output = keep(output, self.ddp_reduce(self, data, output))
            if activity == "call":
                return self._cast(keep(output, self.compute(self, data, output)))
        except BaseException:
            self._running_total.replace(before)
            raise
        finally:
            self.__dict__["_activity"] = "read"

    def _read(self, between: Callable[[], None] | None = None) -> Any:
        value = self._value_of_parts(self._all_ranks_parts(), between)
        self._note_read(value)
        return value

    def _note_read(self, value: Any) -> None:
        """Is told the value of each read, in a collection too, and never that of a call."""

    def _all_ranks_parts(self) -> Parts:
        if not self.sync_on_compute:
            return self._running_total.parts
        aggregate = None if type(self).ddp_sync is Metric.ddp_sync else self.aggregate
        return self._cross_rank.read(self._running_total.parts, self.ddp_sync, aggregate)

    def _value_of_parts(self, parts: Parts, between: Callable[[], None] | None = None) -> Any:
        """The value of some parts. The stages get copies, which they may overwrite."""
        total = self.aggregate(*_pytree.snapshot(parts)) if parts else None
        if between:
            between()
        if not parts:
            return self._cast(self._without_samples())
        return self._cast(keep(total, self.compute(self, None, total)))

    def _value_in_collection(self, parts: Parts, shared: dict[int, Any]) -> Any:
        """The value in a collection, whose members keep their common work in `shared`."""
        return self._value_of_parts(parts)

    def _like_whole(self, draw: Any, whole: Any) -> Any:
        """The value of a bootstrap's resample, in the form of the value of all samples."""
        return draw

    def _without_samples(self) -> Any:
        return undefined(self.name)

    def _result_dtype(self) -> torch.dtype | None:
        return self.dtype if self.dtype.is_floating_point else None

    def _cast(self, value: Any) -> Any:
        dtype = self._result_dtype()

        def cast(leaf: Any) -> Any:
            leaf = _pytree.to_tensor(leaf)
            if not isinstance(leaf, Tensor):
                return leaf
            return leaf.to(self._device, dtype if leaf.is_floating_point() else None, copy=True)

        return _pytree.map_leaves(cast, value)

    def _on_conversion(self, conversion: Conversion) -> None:
        before = self._statistics_device
        super()._on_conversion(conversion)
        if self._statistics_device != before:
            self._running_total.move(self._statistics_device)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in super().__getstate__().items() if name != "_handle"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _pickle_aliases.upgrade_attributes(self)
        self._handle = _compiled.new_handle(self)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        twin.__setstate__(self.__getstate__())
        twin._running_total = copy.copy(self._running_total)
        return twin


_stages.prepare_compute(Metric)
