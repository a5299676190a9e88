"""Moves whole values into parameters that are DTensors."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor

from .._sharding import Index, Layout, MeshPosition
from .._torch_compat import local_tensor, own_parameters
from ._converter import ONE_RANKS_SHARD, converter_of, gather
from ._placements import in_sections, layout_of
from ._tensor import GridTensor


def local_data(parameter: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a parameter, sharing its memory, outside autograd."""
    return (local_tensor(parameter) if isinstance(parameter, DTensor) else parameter).detach()


def position_of(parameter: torch.Tensor) -> MeshPosition:
    """This rank's position in a parameter's mesh."""
    if not isinstance(parameter, DTensor):
        return MeshPosition((), ())
    mesh = parameter.device_mesh
    return MeshPosition(tuple(mesh.shape), tuple(mesh.get_coordinate() or ()))


def local_index(parameter: torch.Tensor) -> Index:
    """The index of this rank's shard in the whole parameter."""
    return position_of(parameter).slices(stored_layout(parameter))


def cut_shard(whole: torch.Tensor, position: MeshPosition, layout: Layout) -> torch.Tensor:
    """A copy of the shard of a whole tensor that the rank at `position` holds."""
    local = whole.new_empty(position.local_shape(layout))
    for box in position.boxes(layout):
        local[box.local] = whole[box.whole]
    return local


def stored_layout(parameter: torch.Tensor) -> Layout:
    """The layout of a parameter, which FSDP2 may have sharded further."""
    layout = layout_of(parameter)
    if layout is None:
        raise ValueError(
            f"a parameter of shape {list(parameter.shape)} is sharded unevenly by both FSDP2 and "
            "the grid; give it its values before calling fully_shard"
        )
    return layout


def is_sharded(tensor: object) -> bool:
    """Whether ranks hold different parts of a tensor."""
    return isinstance(tensor, DTensor) and not all(p.is_replicate() for p in tensor.placements)


def assign(parameter: torch.Tensor, value: torch.Tensor) -> None:
    """Store this rank's part of a whole value, unseen by autograd like a write through `.data`."""
    local_data(parameter).data.copy_(local_data(laid_out_like(parameter, value.detach())))
    if isinstance(parameter, GridTensor):
        parameter.writes.count += 1


def accept_whole_tensors(
    module: nn.Module, state_dict: MutableMapping[str, Any], prefix: str, *_: object
) -> None:
    """A `load_state_dict` pre-hook that lays each value out like the parameter it is for."""
    parameters: Mapping[str, torch.Tensor | None] = own_parameters(module)
    for name, parameter in parameters.items():
        value = state_dict.get(prefix + name)
        if parameter is None or not isinstance(value, torch.Tensor):
            continue
        if value.shape == parameter.shape:  # otherwise torch reports the mismatch
            with torch.no_grad():
                state_dict[prefix + name] = laid_out_like(
                    parameter, checked_shard(parameter, value)
                )


def checked_shard(parameter: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Return `value`, or raise on every rank if any was given the shard that another rank saved."""
    if isinstance(value, GridTensor) or not isinstance(value, DTensor):
        return value
    if not is_sharded(value):
        return value.to_local() if layout_of(value) is not None else value
    if in_sections(value) and local_tensor(value).shape == value.shape:
        return local_tensor(value)  # torch's `full_state_dict` option found nothing to cut off
    mesh = value.device_mesh
    if isinstance(parameter, DTensor) and mesh is parameter.device_mesh:
        return value
    # A mesh from a file still has the coordinate of the rank that saved it.
    foreign = not dist.is_initialized() or mesh.size() > dist.get_world_size()
    foreign = foreign or int(mesh.mesh[tuple(mesh.get_coordinate() or ())]) != dist.get_rank()
    if isinstance(parameter, DTensor):
        transport = converter_of(parameter).transport
        foreign = bool(transport.all_reduce_max([foreign], "a check of a state dict")[0])
    if foreign:
        raise ValueError(ONE_RANKS_SHARD)
    return value


def laid_out_like(parameter: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """`value`, with the class, mesh and placements of `parameter`."""
    if not isinstance(parameter, DTensor):
        return gather(value).detach()
    mesh, placements = parameter.device_mesh, parameter.placements
    layout = layout_of(parameter)
    if isinstance(value, DTensor) and (value.device_mesh, value.placements) == (mesh, placements):
        local = value.to_local().detach()
    elif layout is None:
        return distribute_tensor(gather(value), mesh, placements, src_data_rank=None)
    else:
        local = cut_shard(gather(value).detach(), position_of(parameter), layout)
    if not local.is_meta:
        local = local.to(mesh.device_type)
    if isinstance(parameter, GridTensor) and layout is not None:
        return parameter.converter.as_dtensor(local, layout)
    return DTensor.from_local(local, mesh, placements, shape=value.shape, stride=parameter.stride())
