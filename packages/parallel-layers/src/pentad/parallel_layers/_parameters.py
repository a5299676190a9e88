"""Moves whole values into parameters that are DTensors."""

from collections.abc import Mapping, MutableMapping
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, distribute_tensor

from ._edges import gather, layout_of
from ._layout import Index, Layout, Place


def local_part(parameter: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a parameter, sharing its memory, outside autograd."""
    return (parameter._local_tensor if isinstance(parameter, DTensor) else parameter).detach()


def place_of(parameter: torch.Tensor) -> Place:
    """This rank's position in a parameter's mesh."""
    if not isinstance(parameter, DTensor):
        return Place((), ())
    mesh = parameter.device_mesh
    return Place(tuple(mesh.shape), tuple(mesh.get_coordinate() or ()))


def local_index(parameter: torch.Tensor) -> Index:
    """The index of this rank's shard in the whole parameter."""
    return place_of(parameter).index(stored_layout(parameter))


def stored_layout(parameter: torch.Tensor) -> Layout:
    """The layout of a parameter, which FSDP2 may have divided further."""
    layout = layout_of(parameter)
    if layout is None:
        raise ValueError(
            f"a parameter of shape {list(parameter.shape)} is divided unevenly by both FSDP2 and "
            "the grid; give it its values before calling fully_shard"
        )
    return layout


def accept_whole_tensors(
    module: nn.Module, state_dict: MutableMapping[str, Any], prefix: str, *_: object
) -> None:
    """A `load_state_dict` pre-hook that lays each value out like the parameter it is for."""
    parameters: Mapping[str, torch.Tensor | None] = module._parameters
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
