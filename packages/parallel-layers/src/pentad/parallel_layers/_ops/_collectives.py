"""Collectives on local shards, each as an autograd function beside its transpose.

All-gather, reduce-scatter and all-to-all are all cases of one redistribution between two layouts.
One convention holds throughout: a tensor that is replicated along a mesh axis has its whole
gradient on every copy. So the transpose of a redistribution is the one back, and never a sum.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch

from .._sharding import Axes, DimSharding, Layout, route, shape_of
from .._torch_compat import in_function_transform, outside_selective_checkpointing
from .._transport import Receive, Send, Transport

Pending = Callable[[], torch.Tensor]
_T = TypeVar("_T")


def first_order(backward: Callable[..., _T]) -> Callable[..., _T]:
    """Refuse `create_graph=True`. torch's `once_differentiable` may drop terms without an error."""

    @wraps(backward)
    def checked(*arguments: Any) -> _T:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "create_graph=True was given, but layers on a grid have first derivatives only; "
                "leave it out, or use mode None"
            )
        return backward(*arguments)

    return checked


def refuse_transforms(transport: Transport) -> None:
    """Refuse `torch.func` and forward-mode differentiation, which collectives do not follow."""
    if in_function_transform() and max(transport.position.shape, default=1) > 1:
        raise RuntimeError(
            "a model on a grid cannot run under torch.func's transforms or forward-mode "
            "differentiation; use backward() or torch.autograd.grad, or mode None"
        )


class LocalShard(NamedTuple):
    """This rank's shard of a tensor, and the layout of the whole."""

    local: torch.Tensor
    layout: Layout

    def transposed(self) -> "LocalShard":
        """Swap the two dimensions of a matrix."""
        return LocalShard(self.local.T, self.layout[::-1])

    def with_batch(self) -> "LocalShard":
        """Put a dimension of size one in front."""
        return LocalShard(self.local.unsqueeze(0), (DimSharding(1), *self.layout))

    def without_batch(self) -> "LocalShard":
        """Undo `with_batch`."""
        return LocalShard(self.local.squeeze(0), self.layout[1:])


def _label(layout: Layout, dtype: torch.dtype) -> str:
    """Name a tensor in words that do not depend on the rank."""
    return f"a {dtype} tensor of shape {list(shape_of(layout))}"


def start_redistribute(
    transport: Transport,
    local: torch.Tensor,
    source: Layout,
    target: Layout,
    summed: Axes = (),
    out: torch.Tensor | None = None,
) -> Pending:
    """Start changing the layout of `local`, outside autograd. The result may be `local` itself.

    Args:
        transport: Carries the pieces.
        local: The shard. If it holds partial sums, it must be contiguous and is overwritten.
        source: Its layout.
        target: The layout wanted.
        summed: Axes along which the ranks hold partial sums.
        out: Receives the result, where several calls fill one tensor.
    """
    unsummed: Axes = ()
    if source == target and out is None:
        if not summed:
            return lambda: local
        result = local
        wait = transport.all_reduce(local, summed, _label(source, local.dtype))
    else:
        way = route(transport.position, source, target, summed)
        unsummed = way.unsummed
        if out is None and (native := transport.start_collective(local, source, target, summed)):
            return lambda: start_redistribute(transport, native(), target, target, unsummed)()
        if way.unchanged and out is None:
            result = local
        else:
            result = local.new_empty(way.shape) if out is None else out
        wait = transport.exchange(
            [Send(peer, local[index]) for peer, index in way.sends],
            [Receive(peer, result[i], torch.add if add else None) for peer, i, add in way.receives],
            _label(source, local.dtype),
        )
        if result is not local:
            for old, new in way.kept:
                result[new].copy_(local[old])

    def finish() -> torch.Tensor:
        wait()
        if unsummed:
            transport.all_reduce(result, unsummed, _label(target, result.dtype))()
        return result

    return finish


def all_reduce_copy(
    transport: Transport,
    local: torch.Tensor,
    axes: Axes,
    combine: Callable[..., torch.Tensor] = torch.add,
) -> torch.Tensor:
    """All-reduce a copy of `local`, outside autograd."""
    result = local.detach().clone(memory_format=torch.contiguous_format)
    what = f"a {local.dtype} shard of shape {list(local.shape)}"
    transport.all_reduce(result, axes, what, combine)()
    return result


class _Redistribute(torch.autograd.Function):
    @staticmethod
    @outside_selective_checkpointing
    def forward(
        ctx: Any,
        local: torch.Tensor,
        transport: Transport,
        source: Layout,
        target: Layout,
        partial: Axes,
        partial_gradient: Axes,
    ) -> torch.Tensor:
        ctx.way_back = transport, target, source, partial_gradient
        result = start_redistribute(transport, local, source, target, partial)()
        if result is not local:
            return result
        return result.detach() if partial or partial_gradient else result.clone()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        transport, source, target, summed = ctx.way_back
        grad = grad.clone(memory_format=torch.contiguous_format) if summed else grad
        return start_redistribute(transport, grad, source, target, summed)(), *(None,) * 5


class _AllReduceForward(torch.autograd.Function):
    @staticmethod
    @outside_selective_checkpointing
    def forward(ctx: Any, local: torch.Tensor, transport: Transport, axes: Axes) -> torch.Tensor:
        return all_reduce_copy(transport, local, axes)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return grad, None, None


class _AllReduceBackward(torch.autograd.Function):
    @staticmethod
    @outside_selective_checkpointing
    def forward(ctx: Any, local: torch.Tensor, transport: Transport, axes: Axes) -> torch.Tensor:
        ctx.group = transport, axes
        return local.view_as(local)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        transport, axes = ctx.group
        return all_reduce_copy(transport, grad, axes), None, None


def redistribute(
    transport: Transport,
    shard: LocalShard,
    target: Layout,
    partial: Axes = (),
    partial_gradient: Axes = (),
) -> LocalShard:
    """Bring `shard` into the layout `target`.

    Args:
        transport: Carries the pieces.
        shard: What this rank has.
        target: The layout wanted.
        partial: Axes along which `shard` holds partial sums, which are added up. It must then be
            contiguous, and is overwritten.
        partial_gradient: Axes along which the ranks will use the result differently, so that its
            gradients are added up.
    """
    local, layout = shard
    if layout == target and not partial and not (partial_gradient and local.requires_grad):
        return shard
    sums = tuple(sorted(partial)), tuple(sorted(partial_gradient))
    return LocalShard(_Redistribute.apply(local, transport, layout, target, *sums), target)


def all_reduce_forward(transport: Transport, local: torch.Tensor, axes: Axes) -> torch.Tensor:
    """All-reduce partial sums along `axes`; the gradient passes unchanged."""
    return _AllReduceForward.apply(local, transport, axes) if axes else local


def all_reduce_backward(transport: Transport, local: torch.Tensor, axes: Axes) -> torch.Tensor:
    """All-reduce the gradient of a replicated tensor that ranks along `axes` use differently."""
    return (
        _AllReduceBackward.apply(local, transport, axes) if axes and local.requires_grad else local
    )


def broadcast_to(transport: Transport, shard: LocalShard, layout: Layout) -> torch.Tensor:
    """The part of `shard` that broadcasts against this rank's shard of `layout`."""
    extra = len(layout) - len(shard.layout)
    target, repeated = [], [axis for sharding in layout[:extra] for axis in sharding.axes]
    for own, sharding in zip(shard.layout, layout[extra:], strict=True):
        if own.size == sharding.size:
            target.append(sharding)
        else:
            target.append(DimSharding(own.size))
            repeated += sharding.axes
    local = redistribute(transport, shard, tuple(target)).local
    return all_reduce_backward(transport, local, tuple(sorted(repeated)))
