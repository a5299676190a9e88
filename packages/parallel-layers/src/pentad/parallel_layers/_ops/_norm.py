"""Layer and RMS normalization over sharded features."""

import math
from typing import Any

import torch

from .._sharding import Axes
from .._transport import Transport
from ._collectives import all_reduce_copy, first_order


class ShardedNorm(torch.autograd.Function):
    """Works in at least float32, and saves only the input and two numbers for each token."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        transport: Transport,
        axes: Axes,
        shape: tuple[int, ...],
        eps: float,
        subtract_mean: bool,
    ) -> torch.Tensor:
        def means(*terms: torch.Tensor) -> tuple[torch.Tensor, ...]:
            dims = tuple(range(-len(shape), 0))
            sums = torch.stack([term.sum(dims, keepdim=True) for term in terms])
            return all_reduce_copy(transport, sums, axes).div_(math.prod(shape)).unbind()

        y, mean = x.to(torch.promote_types(x.dtype, torch.float32)), None
        if subtract_mean:  # in two rounds, since mean(x**2) - mean**2 cancels on offset inputs
            (mean,) = means(y)
            y = y - mean
        scale = means(y * y)[0].add(eps).rsqrt_()
        ctx.save_for_backward(x, weight, mean, scale)
        ctx.means = means
        y = y * scale
        if weight is not None:
            y *= weight
        if bias is not None:
            y += bias
        return y.to(x.dtype)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        need_x, need_weight, need_bias = ctx.needs_input_grad[:3]
        unit = (x if mean is None else x - mean) * scale
        grad, dx = grad.to(unit.dtype), None
        if need_x:
            scaled = grad if weight is None else grad * weight
            if mean is None:
                (along,) = ctx.means(scaled * unit)
            else:
                along, shift = ctx.means(scaled * unit, scaled)
                scaled = scaled - shift
            dx = torch.addcmul(scaled, unit, along, value=-1).mul_(scale)
        d_weight = (grad * unit).sum_to_size(weight.shape) if need_weight else None
        d_bias = grad.sum_to_size(weight.shape) if need_bias else None
        return dx, d_weight, d_bias, *(None,) * 5
