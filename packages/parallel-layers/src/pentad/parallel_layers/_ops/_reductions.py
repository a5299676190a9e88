"""Reductions across ranks that are no sums."""

import math
from typing import Any

import torch

from .._sharding import Axes, DimSharding, replicated
from .._transport import Transport
from ._collectives import LocalShard, all_reduce_copy, first_order, redistribute


def stack_ranks(transport: Transport, partial: torch.Tensor, axes: Axes) -> torch.Tensor:
    """All-gather the partial results of the ranks along `axes`, on a new first dimension."""
    count = math.prod(transport.position.shape[axis] for axis in axes)
    rest = replicated(partial.shape)
    shard = LocalShard(partial.unsqueeze(0), (DimSharding(count, axes), *rest))
    return redistribute(transport, shard, (DimSharding(count), *rest)).local


def extremum(
    transport: Transport, local: torch.Tensor, dims: tuple[int, ...], axes: Axes, largest: bool
) -> torch.Tensor:
    """`amax` or `amin` with `keepdim`. Ties share the gradient, whichever ranks hold them."""
    result: torch.Tensor = _Extremum.apply(local, transport, dims, axes, largest)
    return result


class _Extremum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        local: torch.Tensor,
        transport: Transport,
        dims: tuple[int, ...],
        axes: Axes,
        largest: bool,
    ) -> torch.Tensor:
        pick = torch.amax if largest else torch.amin
        if all(local.shape[dim] for dim in dims):
            partial = pick(local, dims, keepdim=True)
        else:
            shape = [1 if dim in dims else size for dim, size in enumerate(local.shape)]
            partial = local.new_full(shape, _limits(local.dtype)[not largest])
        # Gathered rather than all-reduced, since a backend's maximum need not keep NaN.
        result = pick(stack_ranks(transport, partial, axes), 0)
        ctx.save_for_backward(local, result)
        ctx.group = transport, dims, axes
        return result.clone()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (local, result), (transport, dims, axes) = ctx.saved_tensors, ctx.group
        chosen = (local == result) | local.isnan()
        ties = all_reduce_copy(transport, chosen.sum(dims, keepdim=True), axes)
        return grad / ties * chosen, *(None,) * 4


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
