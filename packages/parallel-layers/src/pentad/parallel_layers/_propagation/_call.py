"""One call of a torch function on sharded values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from .._functions import broadcast_shape, map_tensors, tensors_in, torch_name
from .._ops import LocalShard
from .._sharding import DimSharding, Layout, axes_of, replicated, shape_of
from ._scope import Scope
from ._value import ShardedValue, aligned, wrap


class Call:
    """A function and its arguments. A rule takes one, and may return `NotImplemented`."""

    def __init__(
        self, scope: Scope, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.scope, self.func, self.args, self.kwargs = scope, func, args, kwargs
        self.name = torch_name(func)
        self.tensors = list(tensors_in((args, kwargs) if kwargs else args))
        self.transport = scope.context.transport

    def bind(self, *names: str) -> dict[str, Any] | None:
        """The arguments by name, or None if there is one that `names` lacks."""
        if len(self.args) > len(names) or not self.kwargs.keys() <= set(names):
            return None
        return dict(zip(names, self.args, strict=False), **self.kwargs)

    def run(self, change: Callable[[torch.Tensor], Any]) -> Any:
        """Call the function with `change(tensor)` in the place of each tensor."""
        kwargs = map_tensors(change, self.kwargs) if self.kwargs else {}
        return self.func(*map_tensors(change, self.args), **kwargs)

    def on_shapes(self) -> Any:
        """Call the function on tensors without memory, which has torch check the arguments."""
        return self.run(lambda t: torch.empty(t.shape, dtype=t.dtype, device="meta"))

    def aligned(self, tensor: Any, layout: Layout) -> Any:
        """The part of an operand, which may be None, that goes with a shard of `layout`."""
        return None if tensor is None else aligned(self.scope, tensor, layout)

    def result(self, local: torch.Tensor, layout: Layout) -> torch.Tensor:
        """A new value, sharded as `layout`, with the sizes of `local` where that is whole."""
        return wrap(self.scope, LocalShard(local, resized(layout, local.shape)))


def layout_of(tensor: torch.Tensor) -> Layout:
    """The layout of a value or a plain tensor."""
    return tensor.sharding if type(tensor) is ShardedValue else replicated(tensor.shape)


def resized(layout: Layout, shape: Sequence[int]) -> Layout:
    """`layout`, with other sizes in the dimensions that are whole."""
    return tuple(
        own if own.axes or own.size == size else DimSharding(size)
        for own, size in zip(layout, shape, strict=True)
    )


def broadcast_layout(layouts: Iterable[Layout]) -> Layout | None:
    """The layout of a broadcast, after the most sharded operand; None if that is not sharded."""
    layouts = list(layouts)
    if (sizes := broadcast_shape([shape_of(layout) for layout in layouts])) is None:
        return None
    options = []
    for layout in layouts:
        padded = zip((*replicated(sizes[: len(sizes) - len(layout)]), *layout), sizes, strict=True)
        options.append(tuple(own if own.size == n else DimSharding(n) for own, n in padded))
    best = max(options, key=lambda layout: len(axes_of(layout)))
    return best if axes_of(best) else None
