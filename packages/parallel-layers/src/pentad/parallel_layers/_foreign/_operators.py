"""Gives a model's own code plain tensors, wherever it reaches for a parameter that is a DTensor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from .._grid import Grid
from .._interception import is_metadata, name_of
from .._layout import whole
from .._lookup import lookup
from .._mappings import Block, sum_gradient
from .._parameters import assign, is_divided
from .._product import Factor, product
from ._region import Region


class Operators(TorchFunctionMode):
    """Active during one forward pass.

    A product or lookup with a divided weight runs divided. Any other use of a parameter gathers it.

    Attributes:
        regions: Those of the modules that are running, outermost first.
        whole_heads: The caller asked for attention weights, so attention is not divided.
    """

    def __init__(self, grid: Grid, whole_heads: bool) -> None:
        super().__init__()
        self.regions: list[Region] = []
        self.whole_heads = whole_heads
        self._grid = grid
        self._lent: dict[torch.Tensor, torch.Tensor] = {}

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
        self.settle()
        if not self.open_region():
            divided = self._divided(func, args, kwargs)
            if divided is not None:
                return self._grid._edges.whole(divided)
        return self._gathered(func, args, kwargs)

    def open_region(self) -> Region | None:
        """The region whose hidden features the model is working on."""
        return next((region for region in self.regions if region.hidden is not None), None)

    def plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """The whole of a parameter, differentiably."""
        region, grid = self.open_region(), self._grid
        return sum_gradient(
            grid._transport, grid._edges.plain(tensor), region.axes if region else ()
        )

    def settle(self) -> None:
        """Store what the model may have written through `weight.data`."""
        for parameter, value in self._lent.items():
            assign(parameter, value)

    def _divided(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Block | None:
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
    ) -> Block | None:
        if not is_divided(weight) or weight.ndim != 2 or input.layout != torch.strided:
            return None
        outputs, inputs = reversed(weight.shape) if transposed else weight.shape
        if input.shape[-1:] != (inputs,) or (bias is not None and bias.shape != (outputs,)):
            return None  # torch broadcasts the bias, or names the mismatch
        grid, unwrap = self._grid, self._grid._edges.unwrap
        matrix = unwrap(weight).transposed() if transposed else unwrap(weight)
        factor = Factor(matrix, None if bias is None else unwrap(bias))
        split = grid._mode.split_for(matrix.layout)
        return product(grid._mode, grid._transport, split, unwrap(input), [factor])[0]

    def _embedding(
        self,
        ids: torch.Tensor,
        weight: torch.Tensor,
        padding_idx: int | None = None,
        **options: Any,
    ) -> Block | None:
        special = options.get("max_norm") is not None or options.get("scale_grad_by_freq")
        if special or not is_divided(weight):
            return None
        edges, (rows, width) = self._grid._edges, weight.shape
        padding_idx = None if padding_idx is None else padding_idx % rows
        table, target = edges.unwrap(weight), whole((*ids.shape, width))
        return lookup(edges.transport, edges.plain(ids), table, padding_idx, target)

    def _gathered(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        name, first = name_of(func), args[0] if args else kwargs.get("tensor")
        if isinstance(first, DTensor) and name in ("data", "detach", "data="):
            if name == "data=":
                self._lent.pop(first, None)
                return assign(first, self._grid._edges.plain(args[1]))
            if first not in self._lent:
                self._lent[first] = self._grid._edges.plain(first.detach()).data
            return self._lent[first]
        if "sparse" in kwargs:  # a DTensor's gradient is dense
            kwargs = {**kwargs, "sparse": False}
        args, kwargs = tree_map_only(DTensor, self.plain, (args, kwargs))
        result = func(*args, **kwargs)
        in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if in_place and isinstance(first, DTensor) and first.is_leaf:
            self._lent.pop(first, None)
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
