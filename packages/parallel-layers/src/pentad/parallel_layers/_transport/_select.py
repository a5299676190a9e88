"""Chooses the transport for a mesh."""

import math

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .._sharding import MeshPosition
from .._torch_compat import default_timeout
from ._gloo import GlooTransport
from ._interface import Transport
from ._nccl import NcclTransport
from ._shm import SharedMemoryTransport


def connect(mesh: DeviceMesh, choice: str) -> Transport:
    """Connect the ranks of `mesh`. With `choice="torch"` this sends nothing."""
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        raise ValueError(
            f"rank {dist.get_rank()} is not in the mesh {mesh.mesh.tolist()}; pass each rank a "
            "mesh that holds it"
        )
    position = MeshPosition(tuple(mesh.shape), tuple(coordinate))
    device = torch.device(mesh.device_type)
    if device.type != "cpu":
        device = torch.device(device.type, torch.accelerator.current_device_index())
        if choice == "shm":
            raise ValueError(
                f"transport='shm' needs CPU ranks, but the mesh is on {device.type}; use 'auto'"
            )
        if "nccl" in dist.get_backend_config():
            return NcclTransport(position, device, mesh)
    gloo = GlooTransport(position, device, mesh.mesh.flatten().tolist())
    if choice == "torch" or device.type != "cpu":
        return gloo
    shared = SharedMemoryTransport.connect(gloo, default_timeout())
    if shared is None and choice == "shm":
        raise ValueError(
            f"transport='shm' needs all {math.prod(position.shape)} ranks on one Linux host, under "
            "one user and in one process namespace; use 'auto' or 'torch'"
        )
    return shared or gloo
