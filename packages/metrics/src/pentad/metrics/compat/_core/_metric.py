"""`Metric` in TorchMetrics' form: named states that `update` changes and `compute` reads."""

from __future__ import annotations

import abc
import contextlib
import copy
import functools
import importlib.util
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from pentad import metrics as native
from pentad.metrics._core import _pytree
from pentad.metrics._core._device_dtype import DeviceDtypeModule
from pentad.metrics._core._distributed import CrossRankReader
from pentad.metrics._torch_compat import REPLICAS_TURN, Conversion, ExtraStateModule, eager
from pentad.metrics._wrappers._wrapper import parameters_of
from pentad.metrics.compat import utilities
from pentad.metrics.compat._core._gradients import refusing_backward

_REDUCTIONS = {
    name: getattr(utilities, f"dim_zero_{name}") for name in ["sum", "mean", "max", "min", "cat"]
}


def _counted(update: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(update)
    def counted(self: Metric, *args: Any, **kwargs: Any) -> Any:
        if self._original is not None:
            return self._in_original(counted, args, kwargs)
        with torch.set_grad_enabled(self._keeps_graph and torch.is_grad_enabled()):
            result = update(self, *args, **kwargs)
        if type(self).update is counted:  # And not again for `super().update`.
            self._note_update()
        return result

    return counted


def _synced(compute: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(compute)
    @eager
    def synced(self: Metric) -> Any:
        if type(self).compute is not synced:
            return compute(self)
        value = self._computed
        if value is None:
            with self._all_ranks_states():
                value = self._remember(compute(self))
        return copied(value)

    return synced


def copied(value: Any) -> Any:
    return _pytree.map_leaves(lambda x: x.clone() if isinstance(x, Tensor) else x, value)


def _composing(function: Callable[..., Any], reflected: bool = False) -> Any:
    def compose(self: Metric, *other: Any) -> Metric:
        return CompositionalMetric(function, *((*other, self) if reflected else (self, *other)))

    return compose


class Metric(DeviceDtypeModule, ExtraStateModule):
    """A subclass declares states with `add_state`, and writes `update` and `compute`.

    Args:
        process_group: the ranks that `compute` covers; by default, all.
        dist_sync_on_step: a call returns the value of all ranks' batches.
        sync_on_compute: with False, `compute` covers this rank alone.
        compute_on_cpu: keeps the states that are lists on the CPU.
        compute_with_cache: `compute` repeats its value until the next batch, with no collective.

    Examples:
        >>> import torch
        >>> from pentad.metrics.compat import Metric
        >>> class Rows(Metric):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")
        ...     def update(self, batch):
        ...         self.rows += len(batch)
        ...     def compute(self):
        ...         return self.rows
        >>> rows = Rows()
        >>> rows([1, 2]), rows([3]), rows.compute()
        (tensor(2), tensor(1), tensor(3))
    """

    higher_is_better: bool | None = None
    is_differentiable: bool | None = False
    full_state_update: bool | None = None
    #: True while a call works out its batch's own value, which may be part of a loss.
    _keeps_graph = False
    #: TorchMetrics' result has a gradient, and ours has none.
    _lacks_gradient = False

    def __init__(
        self,
        *,
        process_group: Any = None,
        dist_sync_on_step: bool = False,
        sync_on_compute: bool = True,
        compute_on_cpu: bool = False,
        compute_with_cache: bool = True,
        dist_sync_fn: None = None,
        distributed_available_fn: None = None,
    ) -> None:
        super().__init__()
        if dist_sync_fn is not None or distributed_available_fn is not None:
            raise ValueError(
                "dist_sync_fn and distributed_available_fn are not supported: states are gathered "
                "by torch.distributed, over process_group"
            )
        self._cross_rank = CrossRankReader(process_group)
        self.dist_sync_on_step, self.sync_on_compute = dist_sync_on_step, sync_on_compute
        self.compute_on_cpu, self.compute_with_cache = compute_on_cpu, compute_with_cache
        self._defaults: dict[str, Any] = {}
        self._reductions: dict[str, Any] = {}
        self._persistent: dict[str, bool] = {}
        # A tensor, since `torch.compile` would specialize on each value of a number.
        with torch.inference_mode(False):
            self._updates = torch.zeros((), dtype=torch.int64, device="cpu")
        self._computed: Any = None
        #: Where Lightning looks for the value of a step.
        self._forward_cache: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, wrap in (("update", _counted), ("compute", _synced)):
            method = getattr(cls, name)
            if method.__code__ is not wrap(method).__code__:
                setattr(cls, name, wrap(method))

    @property
    def process_group(self) -> Any:
        """The ranks that `compute` covers."""
        return self._cross_rank.process_group

    @process_group.setter
    def process_group(self, group: Any) -> None:
        self._cross_rank = CrossRankReader(group)

    @property
    def update_count(self) -> int:
        """The number of batches since the last reset."""
        return int(self._updates)

    @property
    def update_called(self) -> bool:
        """Whether there has been a batch since the last reset."""
        return self.update_count > 0

    @property
    def metric_state(self) -> dict[str, Any]:
        """The states that `add_state` has declared."""
        return {name: getattr(self, name) for name in self._defaults}

    def add_state(
        self, name: str, default: Any, dist_reduce_fx: Any = None, persistent: bool = False
    ) -> None:
        """Declares a tensor or an empty list, and how the ranks' values of it combine."""
        if not isinstance(default, Tensor) and default != []:
            raise ValueError(f"the default of {name} must be a tensor or an empty list")
        reduction = _REDUCTIONS.get(dist_reduce_fx, dist_reduce_fx)
        if reduction is not None and not callable(reduction):
            raise ValueError(
                f"dist_reduce_fx={dist_reduce_fx!r} is not one of {list(_REDUCTIONS)}, "
                "None or a function"
            )
        self._defaults[name], self._reductions[name] = copied(default), reduction
        self._persistent[name] = persistent
        setattr(self, name, copied(default))

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> None:
        """Adds a batch to the states."""

    @abc.abstractmethod
    def compute(self) -> Any:
        """The value of all batches on all ranks."""

    @eager
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Adds a batch, and returns that batch's own value."""
        if self._original is not None:
            return self._in_original(Metric.forward, args, kwargs)
        value = self._call(args, kwargs)
        self._forward_cache = _pytree.map_leaves(_detached, value)
        return self._guarded(value, (args, kwargs))

    def _guarded(self, value: Any, batch: Any) -> Any:
        if any(getattr(module, "_lacks_gradient", False) for module in self.modules()):
            return refusing_backward(type(self).__name__, value, batch)
        return value

    def _call(self, args: Any, kwargs: dict[str, Any]) -> Any:
        # Updating twice is right whatever a state's reduction means.
        self.update(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            for module in self.modules():
                if isinstance(module, Metric):
                    fresh = module._fresh_states()
                    fresh.update(sync_on_compute=self.dist_sync_on_step, _keeps_graph=True)
                    stack.enter_context(module._replaced(fresh))
                elif isinstance(module, native.Metric):
                    stack.callback(module._running_total.replace, module._running_total.parts)
                    stack.callback(setattr, module, "sync_on_compute", module.sync_on_compute)
                    module._running_total.replace([])
                    module.sync_on_compute = self.dist_sync_on_step
            self.update(*args, **kwargs)
            return self.compute()

    @contextlib.contextmanager
    def _replaced(self, attributes: dict[str, Any]) -> Iterator[None]:
        before = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(before)

    def _fresh_states(self) -> dict[str, Any]:
        # Lightning resets within inference mode, and training then writes to these in place.
        with torch.inference_mode(False):
            states: dict[str, Any] = copied(self._defaults)
            return states | {"_updates": torch.zeros_like(self._updates), "_computed": None}

    def _note_update(self) -> None:
        self._updates, self._computed = self._updates + 1, None
        if self.compute_on_cpu:
            lists = {k: x for k, x in self.metric_state.items() if isinstance(x, list)}
            vars(self).update(_pytree.move(lists, "cpu"))

    def _remember(self, value: Any) -> Any:
        value = _pytree.map_leaves(_squeezed, value)
        self._computed = copied(value) if self.compute_with_cache else None
        return value

    def _in_original(self, method: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = _pytree.move((args, kwargs), self._original.device)
        with REPLICAS_TURN:
            return method(self._original, *args, **kwargs)

    def _all_ranks_states(self) -> contextlib.AbstractContextManager[None]:
        if not (self._defaults and self.sync_on_compute and self._cross_rank.is_distributed()):
            return contextlib.nullcontext()
        ranks = self._cross_rank.all_gather(type(self).__name__, self.metric_state, self.device)
        return self._replaced(self._reduced(ranks))

    def _reduced(self, several: Sequence[Any], keeps_lists: bool = False) -> dict[str, Any]:
        """The states of several ranks or batches, as one."""
        states = {}
        for name, reduction in self._reductions.items():
            each = [one[name] for one in several]
            if isinstance(self._defaults[name], list):
                joined: Any = [item for rank in each for item in rank]
                reduction = None if keeps_lists else reduction
            else:
                joined = each if reduction is utilities.dim_zero_cat else torch.stack(each)
            states[name] = reduction(joined) if reduction and len(joined) else joined
        return states

    @eager
    def reset(self) -> None:
        """Puts every state back to its default."""
        vars(self).update(self._fresh_states(), _forward_cache=None)

    def clone(self) -> Self:
        """A deep copy."""
        return copy.deepcopy(self)

    def persistent(self, mode: bool = False) -> None:
        """Whether the states are part of `state_dict`."""
        self._persistent = dict.fromkeys(self._persistent, mode)

    def set_dtype(self, dst_type: torch.dtype) -> Self:
        """Casts the floating states, which a cast of the model leaves alone."""
        self._convert_states(lambda x: x.to(dst_type) if x.is_floating_point() else x)
        return self.to(dst_type)

    def _on_conversion(self, conversion: Conversion) -> None:
        super()._on_conversion(conversion)
        wide = torch.float64 if self._dtype == torch.float64 else None
        device = self._statistics_device
        self._convert_states(lambda x: x.to(device, wide if x.is_floating_point() else None))

    def _convert_states(self, conversion: Conversion) -> None:
        states = self.metric_state | {"_defaults": self._defaults, "_computed": self._computed}
        with torch.inference_mode(False):
            states = _pytree.map_leaves(
                lambda x: conversion(x) if isinstance(x, Tensor) else x, states
            )
        vars(self).update(states)

    def _entries(self) -> dict[str, Any]:
        return {k: copied(x) for k, x in self.metric_state.items() if self._persistent[k]}

    def _load_entry(self, name: str, value: Any) -> bool:
        if name in self._defaults:
            vars(self).update({name: _pytree.move(copied(value), self.device), "_computed": None})
        return name in self._defaults

    def _filter_kwargs(self, **kwargs: Any) -> dict[str, Any]:
        """Those that `update` takes. TorchMetrics' own collection calls this too."""
        taken = parameters_of(self.update) if kwargs else None
        return {name: x for name, x in kwargs.items() if taken and taken.takes(name)}

    __add__, __radd__ = _composing(operator.add), _composing(operator.add, True)
    __sub__, __rsub__ = _composing(operator.sub), _composing(operator.sub, True)
    __mul__, __rmul__ = _composing(operator.mul), _composing(operator.mul, True)
    __truediv__, __rtruediv__ = _composing(operator.truediv), _composing(operator.truediv, True)
    __pow__, __rpow__ = _composing(operator.pow), _composing(operator.pow, True)
    __neg__, __abs__ = _composing(operator.neg), _composing(operator.abs)
    __getitem__, __iter__ = _composing(operator.getitem), None


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) and value.requires_grad else value


def _squeezed(value: Any) -> Any:
    return value.squeeze() if isinstance(value, Tensor) and value.numel() == 1 else value


class CompositionalMetric(Metric):
    """What arithmetic on metrics gives: `function` of the operands' values."""

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        super().__init__(compute_with_cache=False)
        self._function, self._operands = function, operands
        self._metrics = torch.nn.ModuleList({x: None for x in operands if isinstance(x, Metric)})

    def _members(self) -> list[Metric]:
        return [each for each in self._metrics if isinstance(each, Metric)]

    def update(self, *args: Any, **kwargs: Any) -> None:
        for metric in self._members():
            metric.update(*args, **metric._filter_kwargs(**kwargs))

    def compute(self) -> Any:
        return self._function(
            *(x.compute() if isinstance(x, Metric) else x for x in self._operands)
        )

    def reset(self) -> None:
        super().reset()
        for metric in self._members():
            metric.reset()


# Lightning's `self.log` takes instances of TorchMetrics' abstract base, which Lightning installs.
if any(map(importlib.util.find_spec, ("lightning", "pytorch_lightning"))):
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("torchmetrics").Metric.register(Metric)
