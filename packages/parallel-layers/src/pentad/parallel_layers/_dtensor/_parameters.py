"""Moves whole values into parameters that are DTensors."""

from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor

from .._sharding import Index, Layout, MeshPosition
from .._torch_compat import local_tensor, own_buffers, own_parameters
from ._converter import gather
from ._placements import layout_of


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


def stored_layout(parameter: torch.Tensor) -> Layout:
    """The layout of a parameter, which FSDP2 may have sharded further."""
    layout = layout_of(parameter)
    if layout is None:
        raise ValueError(
            f"a parameter of shape {list(parameter.shape)} is sharded unevenly by both FSDP2 and "
            "the grid; give it its values before calling fully_shard"
        )
    return layout


def is_sharded(tensor: torch.Tensor) -> bool:
    """Whether ranks hold different parts of a tensor."""
    return isinstance(tensor, DTensor) and not all(p.is_replicate() for p in tensor.placements)


def assign(parameter: torch.Tensor, value: torch.Tensor) -> None:
    """Store this rank's part of a whole value, unseen by autograd like a write through `.data`."""
    local_data(parameter).data.copy_(local_data(_like(parameter, value.detach())))


def replace_tensors(
    model: nn.Module, change: Callable[[torch.Tensor], torch.Tensor]
) -> dict[torch.Tensor, torch.Tensor]:
    """Put `change(tensor)` in the place of each parameter and buffer, keeping ties.

    Returns:
        For each new tensor, the one that it replaced if that held no memory; else itself.
    """
    places: dict[torch.Tensor, list[tuple[nn.Module, str]]] = {}
    for module in model.modules():
        for name, held in (*own_parameters(module).items(), *own_buffers(module).items()):
            if held is not None:
                places.setdefault(held, []).append((module, name))
    replaced = {}
    for owners in [places.pop(tensor) for tensor in list(places)]:  # frees one tensor at a time
        old = getattr(*owners[0])
        new = change(old)
        if new is old:
            continue
        if isinstance(old, nn.Parameter):
            new = nn.Parameter(new, old.requires_grad)
        for module, name in owners:
            setattr(module, name, new)
        replaced[new] = old if old.is_meta else new
    return replaced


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
            state_dict[prefix + name] = _like(parameter, value.detach())


def _like(parameter: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    if not isinstance(parameter, DTensor):
        return gather(value)
    mesh, placements = parameter.device_mesh, parameter.placements
    if isinstance(value, DTensor) and (value.device_mesh, value.placements) == (mesh, placements):
        return value
    value = gather(value)
    if layout_of(parameter) is None:
        return distribute_tensor(value, mesh, placements, src_data_rank=None)
    local = value[local_index(parameter)].clone(memory_format=torch.contiguous_format)
    return DTensor.from_local(local, mesh, placements, shape=value.shape, stride=parameter.stride())
