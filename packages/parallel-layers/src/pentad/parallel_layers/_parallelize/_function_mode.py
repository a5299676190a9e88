"""Stands between a model's own code and its parameters, which are DTensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

from .._dtensor import assign, is_metadata, is_sharded, name_of
from .._functions import map_tensors, written_by
from .._ops import redistribute, sharded_embedding
from .._propagation import Scope, ShardedValue, run, whole, wrap
from .._sharding import DimSharding, replicated
from .._torch_compat import disable_torch_function, inlined

_DRAWS = F.dropout, F.scaled_dot_product_attention
_PRODUCTS = F.linear, torch.addmm, F.conv1d, F.conv2d, F.conv3d
_MULTI_HEAD_ATTENTION = inlined(F.multi_head_attention_forward)


class ShardedFunctionMode(TorchFunctionMode):
    """Active during one forward pass.

    In a layer of a pair, a sharded parameter becomes a `ShardedValue`. Elsewhere a matmul or lookup
    runs sharded and its result is all-gathered, and any other use of a parameter gathers that.

    Attributes:
        propagates: The innermost running module leaves its results sharded.
        sections: The sharding that its fused weight must be given, if it is stored in another.
        observed: Something would see the hidden features of the running pair, and needs them whole.
    """

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.propagates = self.observed = False
        self.sections: DimSharding | None = None
        self._scope, self._context = scope, scope.context
        self._data_copies: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        scope, kwargs = self._scope, kwargs or {}
        if func is F.multi_head_attention_forward and scope.in_pair:
            with self:
                return _MULTI_HEAD_ATTENTION(*args, **kwargs)
        if not (_has_parameter(args) or _has_parameter(kwargs.values())):
            if ShardedValue in types or (scope.in_pair and func in _DRAWS):
                return run(scope, func, args, kwargs)
            return func(*args, **kwargs)
        if is_metadata(func):
            return func(*args, **kwargs)
        self.write_back()
        if func is F.embedding and not self.propagates:
            if (rows := self._embedding(*args, **kwargs)) is not None:
                return rows
        elif func in _PRODUCTS or (self.propagates and _only_reads(func, args, kwargs)):
            result = run(scope, func, *map_tensors(self._value, (args, kwargs)))
            return result if self.propagates else map_tensors(self.plain, result)
        return self._run_gathered(func, args, kwargs)

    def plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """The whole of a parameter or a sharded value, differentiably."""
        if type(tensor) is ShardedValue:
            return whole(tensor)
        with disable_torch_function():
            return self._context.converter.full_tensor(tensor)

    def write_back(self) -> None:
        """Store what the model may have written through `weight.data`."""
        for parameter, value in self._data_copies.items():
            assign(parameter, value)

    def _value(self, tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, DTensor):
            return tensor
        with disable_torch_function():
            shard, sections = self._context.converter.to_local(tensor), self.sections
            if sections is not None:
                fused = DimSharding(sections.size, sections.axes)
                layout = tuple(sections if own == fused else own for own in shard.layout)
                shard = redistribute(self._context.transport, shard, layout)
            return wrap(self._scope, shard)

    def _embedding(
        self,
        ids: torch.Tensor,
        weight: torch.Tensor,
        padding_idx: int | None = None,
        **options: Any,
    ) -> torch.Tensor | None:
        special = options.get("max_norm") is not None or options.get("scale_grad_by_freq")
        if special or not is_sharded(weight):
            return None
        converter, (rows, width) = self._context.converter, weight.shape
        padding_idx = None if padding_idx is None else padding_idx % rows
        table, target = converter.to_local(weight), replicated((*ids.shape, width))
        found = sharded_embedding(converter.transport, self.plain(ids), table, padding_idx, target)
        return found.local

    def _run_gathered(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name, first = name_of(func), args[0] if args else kwargs.get("tensor")
        if isinstance(first, DTensor) and name in ("data", "detach", "data="):
            if name == "data=":
                self._data_copies.pop(first, None)
                return assign(first, self.plain(args[1]))
            if first not in self._data_copies:
                self._data_copies[first] = self._context.converter.full_tensor(first.detach()).data
            return self._data_copies[first]
        if "sparse" in kwargs:  # a DTensor's gradient is dense
            kwargs = {**kwargs, "sparse": False}
        args, kwargs = map_tensors(self._plain_parameter, (args, kwargs))
        result = func(*args, **kwargs)
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if in_place and isinstance(first, DTensor) and first.is_leaf:
            self._data_copies.pop(first, None)
            assign(first, args[0] if args else kwargs["tensor"])
        return result

    def _plain_parameter(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.plain(tensor) if isinstance(tensor, DTensor) else tensor


def _only_reads(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    aliases = name_of(func) in ("data", "detach", "data=")
    return not aliases and written_by(func, args, kwargs) is None


def _is_parameter(value: object) -> bool:
    """Other DTensors are not the model's: FSDP2's hooks make some during the forward pass."""
    return isinstance(value, DTensor) and isinstance(value, nn.Parameter)


def _has_parameter(values: Any) -> bool:
    for value in values:
        if _has_parameter(value) if isinstance(value, list | tuple) else _is_parameter(value):
            return True
    return False
