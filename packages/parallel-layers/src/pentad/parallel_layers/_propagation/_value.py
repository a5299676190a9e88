"""A tensor with the whole shape, around this rank's shard.

Unlike a DTensor it can follow heads and fused sections through any slice or reshape, and autograd
works on the shard itself, which keeps an operation cheap. The wrapper has a history too, which is
used only by what bypasses `__torch_function__`: custom autograd functions and TorchScript.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from .._dtensor import Writes
from .._ops import LocalShard, first_order, redistribute, start_redistribute
from .._sharding import DimSharding, Layout, axes_of, replicated, shape_of
from .._torch_compat import disable_torch_function, tensor_without_memory
from .._transport import Transport
from ._scope import Scope


class _Origin(NamedTuple):
    """A copy in another layout, that stands in for a view of `source`."""

    source: LocalShard
    memory: "Memory"
    copy: LocalShard


@dataclass(slots=True, eq=False)
class Memory:
    """What a value shares with its views.

    A view whose elements had to move between ranks is a copy. It keeps its origin, so that a
    write to either reaches the other, as it would on one process.
    """

    writes: Writes = field(default_factory=Writes)
    origin: _Origin | None = None
    seen: int = 0

    def refresh(self, transport: Transport) -> None:
        """Make the copy again, if anything has been written since."""
        if self.origin is not None and self.seen != self.writes.count:
            source, memory, copy = self.origin
            memory.refresh(transport)
            copy.local.copy_(redistribute(transport, source, copy.layout).local)
            self.seen = self.writes.count

    def written(self, transport: Transport) -> None:
        """Follow a write, and carry it to the origin."""
        self.writes.count += 1
        memory = self
        while memory.origin is not None:
            memory.seen = self.writes.count
            source, memory, copy = memory.origin
            source.local.copy_(redistribute(transport, copy, source.layout).local)


class ShardedValue(torch.Tensor):
    """An activation or weight inside a parallelized model's forward pass. Make one with `wrap`."""

    local: torch.Tensor
    sharding: Layout
    scope: Scope
    memory: Memory
    node: object = None  # its `grad_fn`, for as long as `local` has the same history


def wrap(scope: Scope, shard: LocalShard, memory: Memory | None = None) -> torch.Tensor:
    """The value of a shard. `memory` is that of what it is a view of."""
    if memory is None and not axes_of(shard.layout):
        return shard.local
    local, memory = shard.local, memory or Memory()
    if not local.requires_grad:
        return _new(scope, shard, memory)
    if not torch.is_grad_enabled():
        return _new(scope, LocalShard(local.detach(), shard.layout), memory)
    value: ShardedValue = _Wrap.apply(local, None, scope, shard.layout, memory)
    with disable_torch_function():
        value.node = value.grad_fn
    return value


def shard_of(tensor: torch.Tensor) -> LocalShard:
    """The shard of a value, or all of a plain tensor. `__torch_function__` must be off."""
    if type(tensor) is not ShardedValue:
        return LocalShard(tensor, replicated(tensor.shape))
    if tensor.memory.origin is not None:
        tensor.memory.refresh(tensor.scope.context.transport)
    if tensor.requires_grad and torch.is_grad_enabled():
        if tensor.grad_fn is None:  # a leaf, which would keep itself alive through `local`
            return LocalShard(_Unwrap.apply(tensor), tensor.sharding)
        if tensor.grad_fn is not tensor.node:
            route_through_wrapper(tensor)
    return LocalShard(tensor.local, tensor.sharding)


def route_through_wrapper(value: ShardedValue) -> None:
    """Have later gradients pass through the wrapper's own history."""
    value.local, value.node = _Unwrap.apply(value), value.grad_fn


def in_layout(value: ShardedValue, layout: Layout) -> tuple[LocalShard, Memory]:
    """A value's shard in another layout, and the memory for views of that."""
    source, memory = shard_of(value), value.memory
    if source.layout == layout:
        return source, memory
    copy = redistribute(value.scope.context.transport, source, layout)
    return copy, Memory(memory.writes, _Origin(source, memory, copy), memory.writes.count)


def whole(value: ShardedValue) -> torch.Tensor:
    """All-gather a value into a plain tensor."""
    with disable_torch_function():
        return value.scope.context.converter.all_gather(shard_of(value))


def written(value: ShardedValue, memory: Memory) -> None:
    """Follow a write to `memory`, which is that of `value` or of a copy of it."""
    memory.written(value.scope.context.transport)
    if value.local.requires_grad and torch.is_grad_enabled():
        _Wrap.apply(value.local, value, value.scope, value.sharding, value.memory)
        value.node = value.grad_fn


def aligned(scope: Scope, tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    """The part of an operand that broadcasts against this rank's shard of `layout`."""
    local, source = shard_of(tensor)
    if source == layout:
        return local
    transport, extra = scope.context.transport, len(layout) - len(source)
    repeated = [axis for sharding in layout[:extra] for axis in sharding.axes]
    target, expanded = [], []
    for dim, (own, wanted) in enumerate(zip(source, layout[extra:], strict=True)):
        if wanted.axes and local is tensor and own.size > 1 and _is_expanded(tensor, dim):
            expanded.append(dim)  # so that its gradient is summed before it is sent
        if own.size == wanted.size and dim not in expanded:
            target.append(wanted)
        else:
            target.append(DimSharding(1))
            repeated += wanted.axes
    for dim in expanded:
        local = local.narrow(dim, 0, 1)
    shard = LocalShard(local, replicated(local.shape) if expanded else source)
    local = redistribute(transport, shard, tuple(target), partial_gradient=tuple(repeated)).local
    if expanded:
        sizes = transport.position.local_shape(layout[extra:])
        local = local.expand([size if dim in expanded else -1 for dim, size in enumerate(sizes)])
    return local


def _is_expanded(tensor: torch.Tensor, dim: int) -> bool:
    return tensor.stride(dim) == 0 and not (tensor.is_leaf and tensor.requires_grad)


def _new(scope: Scope, shard: LocalShard, memory: Memory) -> ShardedValue:
    value = tensor_without_memory(ShardedValue, shape_of(shard.layout), shard.local)
    value.local, value.sharding, value.scope, value.memory = *shard, scope, memory
    return value


class _Wrap(torch.autograd.Function):
    """Makes a wrapper, or gives one that was written to the new history of its shard."""

    @staticmethod
    def forward(
        ctx: Any,
        local: torch.Tensor,
        value: ShardedValue | None,
        scope: Scope,
        layout: Layout,
        memory: Memory,
    ) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        ctx.made = scope, layout, memory.writes, memory.writes.count
        if value is None:
            return _new(scope, LocalShard(local, layout), memory)
        ctx.mark_dirty(value)
        return value

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if grad is None:  # from a later write, whose history is the shard's
            return (None,) * 5
        scope, layout, writes, count = ctx.made
        if writes.count != count:
            raise RuntimeError(
                "a sharded tensor went into a custom autograd function, and it or a view of it was "
                "written in place; clone() it first, or leave its layers out of tp_plan"
            )
        with disable_torch_function():
            local, source = shard_of(grad)
            local = start_redistribute(scope.context.transport, local, source, layout)()
        return local, *(None,) * 4


class _Unwrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: ShardedValue) -> torch.Tensor:
        ctx.made = value.scope, value.sharding
        return value.local.detach()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        scope, layout = ctx.made
        return _new(scope, LocalShard(grad, layout), Memory())
