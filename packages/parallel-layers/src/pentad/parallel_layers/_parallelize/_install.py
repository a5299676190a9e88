"""Carries out a plan: shards the parameters, and stands in for each module's `forward`."""

from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .._dtensor import accept_whole_tensors, cut_shard, replace_tensors
from .._grid import GridContext, context_of
from .._modules import is_shared_activation
from .._saving import guard_save_pretrained
from .._sharding import Layout, dtensor_compatible, replicated
from ._forward import Forward, forward_of
from ._plan import Role, ShardingPlan
from ._runtime import Runtime


def install(runtime: Runtime, root: nn.Module, plan: ShardingPlan) -> None:
    """Make `root` part of the model of `runtime`. Its modules that already are keep their roles."""
    context = context_of(runtime.grid)
    if context.mesh is not None:
        replace_tensors(root, lambda tensor: _shard(context, tensor, plan.layouts.get(id(tensor))))
    for module in root.modules():
        if (forward := forward_of(module)) is not None:
            forward.runtime = runtime  # a copy of a module has one of its own
            continue
        if is_shared_activation(module):
            continue
        module.register_load_state_dict_pre_hook(accept_whole_tensors)
        role, pairs = plan.roles.get(module, Role()), plan.pairs.get(module, [])
        module.forward = Forward(runtime, module, pairs, role)
        if context.mesh is not None:
            guard_save_pretrained(module)


def _shard(context: GridContext, tensor: Any, layout: Layout | None) -> torch.Tensor:
    """This rank's part of rank 0's tensor."""
    if isinstance(tensor, DTensor):
        return tensor
    value: torch.Tensor = tensor.detach()
    if not value.is_meta:
        if value.numel() and not value.data_ptr():  # torch keeps only the DTensor's shape
            raise ValueError(
                "a plain parameter has lost its values, since its .data was set to a DTensor. "
                "PEFT does that for PiSSA and other adapters that start from the weights: add "
                "those before parallelize"
            )
        value = value.to(context.device, copy=True, memory_format=torch.contiguous_format)
        context.transport.broadcast(value.view(-1), "a model's values")
    if not isinstance(tensor, nn.Parameter):
        return value
    layout = dtensor_compatible(layout or replicated(value.shape))
    return context.converter.as_dtensor(
        cut_shard(value, context.transport.position, layout), layout
    )
