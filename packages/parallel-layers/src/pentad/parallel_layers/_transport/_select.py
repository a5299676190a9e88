"""Chooses the transport for a mesh."""

import math

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .._layout import Place
from ._base import Transport
from ._gloo import GlooTransport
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
    place = Place(tuple(mesh.shape), tuple(coordinate))
    device = torch.device(mesh.device_type)
    if device.type != "cpu":
        device = torch.device(device.type, torch.accelerator.current_device_index())
        if choice == "shm":
            raise ValueError(
                f"transport='shm' needs CPU ranks, but the mesh is on {device.type}; use 'auto'"
            )
        if "nccl" in dist.get_backend_config():
            return NcclTransport(place, device, mesh)
    gloo = GlooTransport(place, device, mesh.mesh.flatten().tolist())
    if choice == "torch" or device.type != "cpu":
        return gloo
    shared = SharedMemoryTransport.connect(gloo, _timeout())
    if shared is None and choice == "shm":
        raise ValueError(
            f"transport='shm' needs all {math.prod(place.shape)} ranks on one Linux host, under "
            "one user and in one process namespace; use 'auto' or 'torch'"
        )
    return shared or gloo


def _timeout() -> float:
    """The default process group's timeout, in seconds."""
    group = dist.distributed_c10d._get_default_group()
    try:
        timeout = group._get_backend(torch.device("cpu")).options._timeout
    except (RuntimeError, AttributeError):  # a backend that keeps no options
        timeout = dist.constants.default_pg_timeout
    return timeout.total_seconds()
