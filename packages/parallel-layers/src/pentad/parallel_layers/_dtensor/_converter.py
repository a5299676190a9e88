"""Turns DTensors into local shards on the way into a layer, and back on the way out."""

from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from .. import _checks
from .._ops import LocalShard, first_order, redistribute, same_gradient, start_redistribute
from .._sharding import Layout, axes_of, dtensor_compatible, replicated, shape_of
from .._torch_compat import (
    dtensor_from_spec,
    local_alias,
    local_tensor,
    never_trace,
    set_local_tensor,
    spec_of,
    without_subclass_functions,
)
from .._transport import Transport, connect
from ._input_check import InputCheck
from ._placements import layout_of, spec_for, with_layout
from ._tensor import GridTensor

ONE_RANKS_SHARD = (
    "a DTensor that was saved with torch.save holds one rank's shard, and was loaded on another "
    "rank or grid; save full_state_dict(model), which every rank calls, or use "
    "torch.distributed.checkpoint, which an optimizer's state needs"
)


class DTensorConverter:
    """Converts between a mesh's DTensors and local shards. Without a mesh, tensors stay plain."""

    inputs = InputCheck(enabled=False)

    def __init__(
        self, mesh: DeviceMesh | None, transport: Transport, check_inputs: bool = False
    ) -> None:
        self.mesh = mesh
        self.transport = transport
        if mesh is not None:
            never_trace(GridTensor)  # dynamo would take it for torch's DTensor
        if check_inputs and mesh is not None and mesh.size() > 1:
            self.inputs = InputCheck(enabled=True)

    def to_local(self, tensor: torch.Tensor, copy_gradient: bool = False) -> LocalShard:
        """Take a DTensor in any layout, or a plain tensor that is whole on every rank.

        With `copy_gradient`, a leaf's `.grad` cannot share the memory of another gradient.
        """
        if not isinstance(tensor, DTensor):
            if self.mesh is not None and tensor.device != self.transport.device:
                tensor = tensor.to(self.transport.device)
            return LocalShard(tensor, replicated(tensor.shape))
        mesh = tensor.device_mesh
        if mesh is not self.mesh and mesh != self.mesh:
            return self.to_local(gather(tensor))
        self.refresh(tensor)
        is_parameter = isinstance(tensor, nn.Parameter)
        tensor, layout = with_layout(tensor)
        # A mesh from a file still has the coordinate of the rank that saved it.
        coordinate = self.transport.position.coordinate
        if mesh is not self.mesh and axes_of(layout) and _coordinate(mesh) != coordinate:
            raise ValueError(ONE_RANKS_SHARD)
        with without_subclass_functions():
            if not (tensor.requires_grad and torch.is_grad_enabled()):
                return LocalShard(_alias(tensor), layout)
            local = _ToLocal.apply(tensor, layout, copy_gradient and tensor.is_leaf)
        if is_parameter and not axes_of(layout):
            local = same_gradient(self.transport, local)
        return LocalShard(local, layout)

    def from_local(self, shard: LocalShard, strides: tuple[int, ...] | None = None) -> torch.Tensor:
        """Make a DTensor of a local shard. It is contiguous unless the whole has `strides`."""
        if self.mesh is None:
            return shard.local
        local, layout = redistribute(self.transport, shard, dtensor_compatible(shard.layout))
        if not local.requires_grad:
            return self.as_dtensor(local, layout, strides)
        wrapped: torch.Tensor = _FromLocal.apply(local, self, layout, strides)
        return wrapped

    def in_blocks(self, tensor: torch.Tensor) -> Any:
        """The same values in torch's own placements, where each rank holds one block."""
        shard = self.to_local(tensor)
        layout = tuple(sharding._replace(runs=()) for sharding in shard.layout)
        return self.from_local(redistribute(self.transport, shard, layout))

    def all_gather(self, shard: LocalShard) -> torch.Tensor:
        """All-gather a local shard into a plain tensor."""
        return redistribute(self.transport, shard, replicated(shape_of(shard.layout))).local

    def full_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """All-gather a DTensor, and pass a plain tensor through."""
        return self.all_gather(self.to_local(tensor))

    def as_dtensor(
        self, local: torch.Tensor, layout: Layout, strides: tuple[int, ...] | None = None
    ) -> torch.Tensor:
        """`from_local`, outside autograd."""
        if self.mesh is None:
            return local
        local = local.detach() if strides is not None else local.detach().contiguous()
        return GridTensor.of(local, spec_for(self.mesh, layout, local.dtype, strides), self)

    def adopt(self, tensor: DTensor) -> GridTensor:
        """Make one of torch's DTensors ours, in place."""
        tensor.__class__ = GridTensor
        assert isinstance(tensor, GridTensor)
        tensor.converter = self
        return tensor

    def refresh(self, tensor: torch.Tensor) -> None:
        """Make a view again, if its base has been written to since."""
        if not isinstance(tensor, GridTensor) or (view := tensor.view_of) is None:
            return
        if view.seen != (count := tensor.writes.count):
            with torch.inference_mode(tensor.is_inference()):
                torch.set_grad_enabled(view.differentiable)  # until the block ends
                fresh = self.to_local(view.replay(view.base))
                local = redistribute(self.transport, fresh, with_layout(tensor)[1]).local
                set_local_tensor(tensor, local.detach(), spec_of(tensor))
                view.seen = count
                self.rebase(tensor, local)

    def rebase(self, tensor: torch.Tensor, local: torch.Tensor) -> None:
        """Tell autograd that `tensor` now has the values, and so the history, of `local`."""
        if local.requires_grad and torch.is_grad_enabled():
            _Rebase.apply(tensor, local, self)

    def _gradient_shard(self, grad: torch.Tensor, layout: Layout) -> torch.Tensor:
        local, source = self.to_local(grad)
        if isinstance(grad, GridTensor) and layout_of(grad) == source == layout:
            return local_tensor(grad)  # which has an owner, so that no leaf takes it as `.grad`
        return start_redistribute(self.transport, local, source, layout)()


def converter_of(tensor: DTensor) -> DTensorConverter:
    """The converter of a DTensor's own grid or mesh, for when no grid is at hand."""
    if isinstance(tensor, GridTensor):
        return tensor.converter
    if not torch.distributed.is_initialized():
        raise ValueError(ONE_RANKS_SHARD)
    return DTensorConverter(tensor.device_mesh, connect(tensor.device_mesh, "torch"))


def gather(tensor: torch.Tensor) -> torch.Tensor:
    """All-gather a DTensor: return the whole as a plain tensor, on every rank.

    It is differentiable, and passes a plain tensor through. Every rank of the tensor's mesh must
    call it. torch's functions gather by themselves where they need to, so use this for a copy
    that one rank will work on alone, or for code that reads a tensor's memory.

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
    with converter.transport.uncounted():
        shard = converter.to_local(tensor, copy_gradient=True)
        result = converter.all_gather(shard)
    # Never an alias: what was gathered must not change with the next optimizer step.
    return result.clone() if result is shard.local else result


def _coordinate(mesh: DeviceMesh) -> tuple[int, ...]:
    return tuple(mesh.get_coordinate() or ())


def _alias(tensor: DTensor) -> torch.Tensor:
    return local_alias(tensor, tensor.root if isinstance(tensor, GridTensor) else tensor)


class _ToLocal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor, layout: Layout, copy: bool) -> torch.Tensor:
        ctx.spec, ctx.copy = spec_for(tensor.device_mesh, layout, tensor.dtype), copy
        ctx.converter = tensor.converter if isinstance(tensor, GridTensor) else None
        return _alias(tensor)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if isinstance(grad, DTensor):  # from a user's autograd function that mixed both kinds
            grad = gather(grad)
        grad = grad.clone(memory_format=torch.contiguous_format) if ctx.copy else grad.contiguous()
        grad = grad.resolve_conj().resolve_neg()
        if ctx.converter is None:
            return dtensor_from_spec(grad, ctx.spec, DTensor), None, None
        return GridTensor.of(grad, ctx.spec, ctx.converter), None, None


class _FromLocal(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        local: torch.Tensor,
        converter: DTensorConverter,
        layout: Layout,
        strides: tuple[int, ...] | None,
    ) -> torch.Tensor:
        ctx.converter, ctx.layout = converter, layout
        return converter.as_dtensor(local, layout, strides)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return ctx.converter._gradient_shard(grad, ctx.layout), None, None, None


class _Rebase(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tensor: DTensor, local: torch.Tensor, converter: DTensorConverter
    ) -> torch.Tensor:
        ctx.converter, ctx.layout = converter, with_layout(tensor)[1]
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, ctx.converter._gradient_shard(grad, ctx.layout), None
