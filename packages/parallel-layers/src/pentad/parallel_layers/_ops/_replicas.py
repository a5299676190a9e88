"""Keeps what every rank computes for itself the same on all of them."""

from typing import Any

import torch

from .._rng import default_generators
from .._torch_compat import hidden_from_dispatch_modes
from .._transport import Transport
from ._collectives import first_order


def share_generators(transport: Transport, generator: torch.Generator | None = None) -> None:
    """Give every rank the state that `generator`, or else torch's own, has on rank 0."""
    with hidden_from_dispatch_modes():
        for each in [generator] if generator else default_generators(transport.device):
            state = each.get_state().to(transport.device)
            transport.broadcast(state, "the state of a generator")
            each.set_state(state.cpu())


def same_gradient(transport: Transport, parameter: torch.Tensor) -> torch.Tensor:
    """Give all copies of a replicated parameter rank 0's gradient.

    Each rank computes that gradient for itself. Kernels that add in no fixed order would make the
    copies differ in their last bits, and training would drive them apart.
    """
    if not parameter.requires_grad or max(transport.position.shape, default=1) == 1:
        return parameter
    result: torch.Tensor = _SameGradient.apply(parameter, transport)
    return result


class _SameGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parameter: torch.Tensor, transport: Transport) -> torch.Tensor:
        ctx.transport = transport
        return parameter.detach()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        device = ctx.transport.device
        shared = grad.to_dense().to(device, copy=True, memory_format=torch.contiguous_format)
        ctx.transport.broadcast(shared.view(-1), f"a gradient of shape {list(grad.shape)}")
        return shared.to(grad.device), None
