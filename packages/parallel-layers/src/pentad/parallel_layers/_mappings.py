"""Changes of layout on local shards, each as an autograd function beside its transpose.

One convention holds throughout: a tensor that is repeated along a mesh axis has its whole gradient
on every copy. So the transpose of a change of layout is the change back, and never a sum.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import torch

from ._layout import Axes, Cut, Layout, route, shape_of
from ._transport import Receive, Send, Transport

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


class Block(NamedTuple):
    """This rank's shard of a tensor, and the layout of the whole."""

    local: torch.Tensor
    layout: Layout

    def transposed(self) -> "Block":
        """Swap the two dimensions of a matrix."""
        return Block(self.local.T, self.layout[::-1])

    def with_batch(self) -> "Block":
        """Put a dimension of size one in front."""
        return Block(self.local.unsqueeze(0), (Cut(1), *self.layout))

    def without_batch(self) -> "Block":
        """Undo `with_batch`."""
        return Block(self.local.squeeze(0), self.layout[1:])


def describe(layout: Layout, dtype: torch.dtype) -> str:
    """Name a tensor in words that do not depend on the rank."""
    return f"a {dtype} tensor of shape {list(shape_of(layout))}"


def move(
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
        out: Receives the result, where several moves fill one tensor.
    """
    unsummed: Axes = ()
    if source == target and out is None:
        if not summed:
            return lambda: local
        result = local
        wait = transport.all_reduce(local, summed, describe(source, local.dtype))
    else:
        way = route(transport.place, source, target, summed)
        unsummed = way.unsummed
        if way.unchanged and out is None:
            result = local
        else:
            result = local.new_empty(way.shape) if out is None else out
        wait = transport.exchange(
            [Send(peer, local[index]) for peer, index in way.sends],
            [Receive(peer, result[i], torch.add if add else None) for peer, i, add in way.receives],
            describe(source, local.dtype),
        )
        if result is not local:
            for old, new in way.kept:
                result[new].copy_(local[old])

    def finish() -> torch.Tensor:
        wait()
        if unsummed:
            transport.all_reduce(result, unsummed, describe(target, result.dtype))()
        return result

    return finish


def reduced(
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


class _Relayout(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, local: torch.Tensor, transport: Transport, source: Layout, target: Layout
    ) -> torch.Tensor:
        ctx.way_back = transport, target, source
        result = move(transport, local, source, target)()
        return result.clone() if result is local else result

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        transport, source, target = ctx.way_back
        return move(transport, grad, source, target)(), None, None, None


class _SumValue(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, transport: Transport, axes: Axes) -> torch.Tensor:
        return reduced(transport, local, axes)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return grad, None, None


class _SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, transport: Transport, axes: Axes) -> torch.Tensor:
        ctx.group = transport, axes
        return local.view_as(local)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        transport, axes = ctx.group
        return reduced(transport, grad, axes), None, None


def relayout(transport: Transport, block: Block, target: Layout) -> Block:
    """Bring `block` into the layout `target`."""
    if block.layout == target:
        return block
    return Block(_Relayout.apply(block.local, transport, block.layout, target), target)


def sum_value(transport: Transport, local: torch.Tensor, axes: Axes) -> torch.Tensor:
    """Add up partial sums along `axes`."""
    return _SumValue.apply(local, transport, axes) if axes else local


def sum_gradient(transport: Transport, local: torch.Tensor, axes: Axes) -> torch.Tensor:
    """Mark a tensor that is repeated along `axes`, where each rank uses it on different data."""
    return _SumGradient.apply(local, transport, axes) if axes and local.requires_grad else local


def broadcast_to(transport: Transport, block: Block, layout: Layout) -> torch.Tensor:
    """The part of `block` that broadcasts against this rank's shard of `layout`."""
    extra = len(layout) - len(block.layout)
    target, repeated = [], [axis for cut in layout[:extra] for axis in cut.axes]
    for own, cut in zip(block.layout, layout[extra:], strict=True):
        if own.size == cut.size:
            target.append(cut)
        else:
            target.append(Cut(own.size))
            repeated += cut.axes
    local = relayout(transport, block, tuple(target)).local
    return sum_gradient(transport, local, tuple(sorted(repeated)))
