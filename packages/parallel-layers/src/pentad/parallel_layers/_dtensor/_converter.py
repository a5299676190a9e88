"""Turns DTensors into local shards on the way into a layer, and back on the way out."""

from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from .. import _checks
from .._ops import LocalShard, first_order, redistribute, start_redistribute
from .._sharding import Layout, dtensor_compatible, replicated, shape_of
from .._torch_compat import dtensor_from_spec, local_alias
from .._transport import Transport, connect
from ._placements import spec_for, with_layout


class DTensorConverter:
    """Converts between a mesh's DTensors and local shards. Without a mesh, tensors stay plain."""

    def __init__(self, mesh: DeviceMesh | None, transport: Transport) -> None:
        self.mesh = mesh
        self.transport = transport

    def to_local(self, tensor: torch.Tensor) -> LocalShard:
        """Take a DTensor in any layout, or a plain tensor that is whole on every rank."""
        if isinstance(tensor, DTensor):
            mesh = tensor.device_mesh
            if mesh is not self.mesh and mesh != self.mesh:
                return self.to_local(gather(tensor))
            tensor, layout = with_layout(tensor)
            if tensor.requires_grad and torch.is_grad_enabled():
                return LocalShard(_ToLocal.apply(tensor), layout)
            return LocalShard(local_alias(tensor), layout)
        if self.mesh is not None and tensor.device != self.transport.device:
            tensor = tensor.to(self.transport.device)
        return LocalShard(tensor, replicated(tensor.shape))

    def from_local(self, shard: LocalShard) -> torch.Tensor:
        """Make a DTensor of a local shard."""
        if self.mesh is None:
            return shard.local
        local, layout = redistribute(self.transport, shard, dtensor_compatible(shard.layout))
        wrapped: torch.Tensor = _FromLocal.apply(local, self, layout)
        return wrapped

    def all_gather(self, shard: LocalShard) -> torch.Tensor:
        """All-gather a local shard into a plain tensor."""
        return redistribute(self.transport, shard, replicated(shape_of(shard.layout))).local

    def full_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """All-gather a DTensor, and pass a plain tensor through."""
        return self.all_gather(self.to_local(tensor))

    def as_dtensor(self, local: torch.Tensor, layout: Layout) -> torch.Tensor:
        """`from_local`, outside autograd."""
        if self.mesh is None:
            return local
        spec = spec_for(self.mesh, layout, local.dtype)
        return dtensor_from_spec(local.detach().contiguous(), spec)


def converter_of(tensor: DTensor) -> DTensorConverter:
    """The converter of a DTensor's own mesh, for when no grid is at hand."""
    return DTensorConverter(tensor.device_mesh, connect(tensor.device_mesh, "torch"))


def gather(tensor: torch.Tensor) -> torch.Tensor:
    """All-gather a DTensor: return the whole as a plain tensor, on every rank.

    It is differentiable, and passes a plain tensor through. Every rank of the tensor's mesh must
    call it. Gather before torch.nn's layers with parameters. Gather also before `nn.Dropout`,
    `.item()`, `cumsum` and torch's losses, which may be silently wrong on sharded tensors.

    Args:
        tensor: An output, parameter or gradient, in any layout.

    Returns:
        A plain tensor of the same shape.

    Examples:
        >>> import pentad.parallel_layers as pl
        >>> pl.gather(pl.Linear(3, 2).weight).shape
        torch.Size([2, 3])
    """
    _checks.tensor("tensor", tensor)
    if not isinstance(tensor, DTensor):
        return tensor
    converter = converter_of(tensor)
    shard = converter.to_local(tensor)
    result = converter.all_gather(shard)
    # Never an alias: what was gathered must not change with the next optimizer step.
    return result.clone() if result is shard.local else result


class _ToLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor) -> torch.Tensor:
        ctx.spec = spec_for(tensor.device_mesh, with_layout(tensor)[1], tensor.dtype)
        return local_alias(tensor)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> DTensor:
        return dtensor_from_spec(grad.contiguous(), ctx.spec)


class _FromLocal(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, local: torch.Tensor, converter: DTensorConverter, layout: Layout
    ) -> torch.Tensor:
        ctx.converter, ctx.layout = converter, layout
        return converter.as_dtensor(local, layout)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        local, layout = ctx.converter.to_local(grad)
        return start_redistribute(ctx.converter.transport, local, layout, ctx.layout)(), None, None
