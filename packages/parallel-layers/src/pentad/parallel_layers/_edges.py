"""The edges of a layer, where DTensors become local blocks and back."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

from . import _checks
from ._layout import Cut, Layout, describable, shape_of, whole
from ._mappings import Block, first_order, move, relayout
from ._transport import Transport, connect


class Edges:
    """Converts between a mesh's DTensors and blocks. Without a mesh, tensors stay plain."""

    def __init__(self, mesh: DeviceMesh | None, transport: Transport) -> None:
        self.mesh = mesh
        self.transport = transport

    def unwrap(self, tensor: torch.Tensor) -> Block:
        """Take a DTensor in any layout, or a plain tensor that is whole on every rank."""
        if isinstance(tensor, DTensor):
            mesh = tensor.device_mesh
            if mesh is not self.mesh and mesh != self.mesh:
                return self.unwrap(gather(tensor))
            tensor, layout = _settled(tensor)
            if tensor.requires_grad and torch.is_grad_enabled():
                return Block(_Unwrap.apply(tensor), layout)
            return Block(_local(tensor), layout)
        if self.mesh is not None and tensor.device != self.transport.device:
            tensor = tensor.to(self.transport.device)
        return Block(tensor, whole(tensor.shape))

    def wrap(self, block: Block) -> torch.Tensor:
        """Describe a block as a DTensor."""
        if self.mesh is None:
            return block.local
        local, layout = relayout(self.transport, block, describable(block.layout))
        wrapped: torch.Tensor = _Wrap.apply(local, self, layout)
        return wrapped

    def whole(self, block: Block) -> torch.Tensor:
        """Gather a block into a plain tensor."""
        return relayout(self.transport, block, whole(shape_of(block.layout))).local

    def plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """Gather a DTensor, and pass a plain tensor through."""
        return self.whole(self.unwrap(tensor))

    def describe(self, local: torch.Tensor, layout: Layout) -> torch.Tensor:
        """`wrap`, outside autograd."""
        if self.mesh is None:
            return local
        spec = _spec(self.mesh, layout, local.dtype)
        return DTensor(local.detach().contiguous(), spec, requires_grad=False)


def edges_of(tensor: DTensor) -> Edges:
    """The edges of a DTensor's own mesh, for when no grid is at hand."""
    return Edges(tensor.device_mesh, connect(tensor.device_mesh, "torch"))


def gather(tensor: torch.Tensor) -> torch.Tensor:
    """Return the whole of a DTensor as a plain tensor, on every rank.

    It is differentiable, and passes a plain tensor through. Every rank of the tensor's mesh must
    call it. Gather before torch.nn's layers with parameters. Gather also before `nn.Dropout`,
    `.item()`, `cumsum` and torch's losses, which may be silently wrong on divided tensors.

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
    edges = edges_of(tensor)
    block = edges.unwrap(tensor)
    result = edges.whole(block)
    # Never an alias: what was gathered must not change with the next optimizer step.
    return result.clone() if result is block.local else result


class _Unwrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: DTensor) -> torch.Tensor:
        ctx.spec = _spec(tensor.device_mesh, _settled(tensor)[1], tensor.dtype)
        return _local(tensor)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> DTensor:
        return DTensor(grad.contiguous(), ctx.spec, requires_grad=False)


class _Wrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: torch.Tensor, edges: Edges, layout: Layout) -> torch.Tensor:
        ctx.edges, ctx.layout = edges, layout
        return edges.describe(local, layout)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        local, layout = ctx.edges.unwrap(grad)
        return move(ctx.edges.transport, local, layout, ctx.layout)(), None, None


def _local(tensor: DTensor) -> torch.Tensor:
    local = tensor._local_tensor
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    if tensor.is_inference():
        return local.detach()
    # An in-place operator counts on the DTensor's version and not on its shard's. Sharing the
    # former lets autograd notice, as on one process, that a tensor it saved was overwritten.
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        alias = tensor.detach()
        alias.data = local
    return alias


def layout_of(tensor: torch.Tensor) -> Layout | None:
    """The layout of a tensor, or None if it holds partial results or interleaved shards."""
    if not isinstance(tensor, DTensor):
        return whole(tensor.shape)
    return _read(tensor._spec)


def _settled(tensor: DTensor) -> tuple[DTensor, Layout]:
    """Have torch resolve the placements that no layout describes."""
    layout = _read(tensor._spec)
    if layout is None:
        interleaved = any(isinstance(placement, _StridedShard) for placement in tensor.placements)
        placements = [
            placement if isinstance(placement, Shard) and not interleaved else Replicate()
            for placement in tensor.placements
        ]
        return _settled(tensor.redistribute(placements=placements))
    return tensor, layout


@lru_cache(maxsize=4096)
def _read(spec: DTensorSpec) -> Layout | None:
    sizes, shape = spec.mesh.shape, spec.shape
    axes: list[list[int]] = [[] for _ in shape]
    for axis, placement in reversed(list(enumerate(spec.placements))):
        if isinstance(placement, _StridedShard):
            later = axes[placement.dim]
            count = math.prod(sizes[other] for other in later)
            if placement.split_factor != count or shape[placement.dim] % (count * sizes[axis]):
                return None
            later.append(axis)
        elif isinstance(placement, Shard):
            axes[placement.dim].insert(0, axis)
        elif not placement.is_replicate():
            return None
    return tuple(
        Cut(size, tuple(axis for axis in order if sizes[axis] > 1))
        for size, order in zip(shape, axes, strict=True)
    )


@lru_cache(maxsize=4096)
def _spec(mesh: DeviceMesh, layout: Layout, dtype: torch.dtype) -> DTensorSpec:
    placements: list[Placement] = [Replicate()] * mesh.ndim
    for dim, cut in enumerate(layout):
        for depth, axis in enumerate(cut.axes):
            outer = math.prod(mesh.shape[other] for other in cut.axes[:depth] if other > axis)
            placements[axis] = _StridedShard(dim, split_factor=outer) if outer > 1 else Shard(dim)
    shape = shape_of(layout)
    meta = TensorMeta(torch.Size(shape), _strides(shape), dtype)
    return DTensorSpec(mesh, tuple(placements), tensor_meta=meta)


def _strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))
