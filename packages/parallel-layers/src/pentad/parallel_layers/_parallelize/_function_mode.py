"""Gives a model's own code plain tensors, wherever it reaches for a parameter that is a DTensor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

from .._dtensor import assign, is_metadata, is_sharded, name_of
from .._grid import GridContext
from .._ops import LocalShard, Projection, all_reduce_backward, sharded_embedding, sharded_matmul
from .._sharding import replicated
from .._torch_compat import tree_map_only
from ._region import Region


class ShardedFunctionMode(TorchFunctionMode):
    """Active during one forward pass.

    A matmul or lookup with a sharded weight runs sharded. Any other use of a parameter gathers it.

    Attributes:
        regions: Those of the modules that are running, outermost first.
        whole_heads: The caller asked for attention weights, so attention is not sharded.
    """

    def __init__(self, context: GridContext, whole_heads: bool) -> None:
        super().__init__()
        self.regions: list[Region] = []
        self.whole_heads = whole_heads
        self._context = context
        self._data_copies: dict[torch.Tensor, torch.Tensor] = {}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if region := self.regions and self.open_region():
            if func is F.dropout:
                return region.dropout(*args, **kwargs)
            if func is F.scaled_dot_product_attention:
                return region.attention(*args, **kwargs)
        if not (_has_parameter(args) or _has_parameter(kwargs.values())) or is_metadata(func):
            return func(*args, **kwargs)
        self.write_back()
        if not self.open_region():
            sharded = self._run_sharded(func, args, kwargs)
            if sharded is not None:
                return self._context.converter.all_gather(sharded)
        return self._run_gathered(func, args, kwargs)

    def open_region(self) -> Region | None:
        """The region whose hidden features the model is working on."""
        return next((region for region in self.regions if region.hidden is not None), None)

    def plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """The whole of a parameter, differentiably."""
        region, context = self.open_region(), self._context
        return all_reduce_backward(
            context.transport, context.converter.full_tensor(tensor), region.axes if region else ()
        )

    def write_back(self) -> None:
        """Store what the model may have written through `weight.data`."""
        for parameter, value in self._data_copies.items():
            assign(parameter, value)

    def _run_sharded(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> LocalShard | None:
        if func is F.linear:
            return self._linear(False, *args, **kwargs)
        if func is torch.addmm and len(args) == 3 and not kwargs:
            return self._linear(True, args[1], args[2], args[0])
        return self._embedding(*args, **kwargs) if func is F.embedding else None

    def _linear(
        self,
        transposed: bool,
        input: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None = None,
    ) -> LocalShard | None:
        if not is_sharded(weight) or weight.ndim != 2 or input.layout != torch.strided:
            return None
        outputs, inputs = reversed(weight.shape) if transposed else weight.shape
        if input.shape[-1:] != (inputs,) or (bias is not None and bias.shape != (outputs,)):
            return None  # torch broadcasts the bias, or names the mismatch
        context, to_local = self._context, self._context.converter.to_local
        matrix = to_local(weight).transposed() if transposed else to_local(weight)
        projection = Projection(matrix, None if bias is None else to_local(bias))
        split = context.mode.split_for(matrix.layout)
        return sharded_matmul(
            context.mode, context.transport, split, to_local(input), [projection]
        )[0]

    def _embedding(
        self,
        ids: torch.Tensor,
        weight: torch.Tensor,
        padding_idx: int | None = None,
        **options: Any,
    ) -> LocalShard | None:
        special = options.get("max_norm") is not None or options.get("scale_grad_by_freq")
        if special or not is_sharded(weight):
            return None
        converter, (rows, width) = self._context.converter, weight.shape
        padding_idx = None if padding_idx is None else padding_idx % rows
        table, target = converter.to_local(weight), replicated((*ids.shape, width))
        return sharded_embedding(
            converter.transport, converter.full_tensor(ids), table, padding_idx, target
        )

    def _run_gathered(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name, first = name_of(func), args[0] if args else kwargs.get("tensor")
        if isinstance(first, DTensor) and name in ("data", "detach", "data="):
            if name == "data=":
                self._data_copies.pop(first, None)
                return assign(first, self._context.converter.full_tensor(args[1]))
            if first not in self._data_copies:
                self._data_copies[first] = self._context.converter.full_tensor(first.detach()).data
            return self._data_copies[first]
        if "sparse" in kwargs:  # a DTensor's gradient is dense
            kwargs = {**kwargs, "sparse": False}
        args, kwargs = tree_map_only(DTensor, self.plain, (args, kwargs))
        result = func(*args, **kwargs)
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if in_place and isinstance(first, DTensor) and first.is_leaf:
            self._data_copies.pop(first, None)
            assign(first, args[0] if args else kwargs["tensor"])
        return result


def _is_parameter(value: object) -> bool:
    """Other DTensors are not the model's: FSDP2's hooks make some during the forward pass."""
    return isinstance(value, DTensor) and isinstance(value, nn.Parameter)


def _has_parameter(values: Any) -> bool:
    for value in values:
        if _has_parameter(value) if isinstance(value, list | tuple) else _is_parameter(value):
            return True
    return False
