"""Finds or starts the process group, and arranges its ranks as a mode's mesh."""

import atexit
import os
import threading
from collections.abc import Callable, Hashable

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from .._sharding import AXIS_NAMES, mesh_shape
from .._torch_compat import HashStore, default_group, root_mesh, unflatten_mesh

_made = threading.local()  # the meshes of the running process group


def mesh_for(mode: str, mesh: DeviceMesh | None, depth: int | None) -> DeviceMesh:
    """The mesh for `mode`, over the ranks of `mesh` or else the whole world."""
    names = AXIS_NAMES[mode]
    if mesh is None:
        return _world_mesh(mesh_shape(mode, dist.get_world_size(), depth), names)
    if mesh.ndim == len(names):
        if depth is not None and depth != mesh.shape[0]:
            raise ValueError(
                f"depth={depth}, but the mesh of shape {list(mesh.shape)} has {mesh.shape[0]} "
                "planes; leave depth out"
            )
        return mesh
    if mesh.ndim != 1:
        raise ValueError(
            f"mode={mode!r} cannot use a mesh of shape {list(mesh.shape)}; pass one with "
            f"{len(names)} axes, or a single axis for the grid to factor"
        )
    shape = mesh_shape(mode, mesh.size(), depth)
    if (outer := mesh.mesh_dim_names) is None:
        return _once((mesh, names, shape), lambda: _arranged(mesh, shape, names))
    # This keeps the parent mesh, which FSDP2 needs to find its own axis.
    names = tuple(f"{outer[0]}_{name}" for name in names)
    return _once((mesh, root_mesh(mesh), names, shape), lambda: unflatten_mesh(mesh, shape, names))


def _arranged(mesh: DeviceMesh, shape: tuple[int, ...], names: tuple[str, ...]) -> DeviceMesh:
    return DeviceMesh(mesh.device_type, mesh.mesh.view(shape), mesh_dim_names=names)


def _once(key: Hashable, make: Callable[[], DeviceMesh]) -> DeviceMesh:
    """Grids share their meshes, since torch keeps each new subgroup's sockets and threads."""
    if getattr(_made, "group", None) is not default_group():
        _made.group, _made.meshes = default_group(), {}
    meshes: dict[Hashable, DeviceMesh] = _made.meshes
    if key not in meshes:
        with torch.device("cpu"):
            meshes[key] = make()
    return meshes[key]


def ranks_of(mesh: DeviceMesh | None) -> DeviceMesh:
    """`mesh`, or else the whole world on one axis, which needs no new subgroup."""
    if mesh is None:
        return _world_mesh((dist.get_world_size(),), ("world",))
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"mesh is a {type(mesh).__name__}; pass a DeviceMesh, or leave it out")
    return mesh


def _world_mesh(shape: tuple[int, ...], names: tuple[str, ...]) -> DeviceMesh:
    on_gpu = "cpu:" not in dist.get_backend_config() or torch.get_default_device().type == "cuda"
    kind = "cuda" if on_gpu else "cpu"
    return _once((kind, shape, names), lambda: init_device_mesh(kind, shape, mesh_dim_names=names))


def start_process_group() -> None:
    """Start from torchrun's environment, on GPUs if each rank can have one, or else alone."""
    if dist.is_initialized():
        return
    if "RANK" not in os.environ:
        dist.init_process_group("gloo", store=HashStore(), rank=0, world_size=1)
    elif torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1")):
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        dist.init_process_group("gloo")
    atexit.register(_stop)


def _stop() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
