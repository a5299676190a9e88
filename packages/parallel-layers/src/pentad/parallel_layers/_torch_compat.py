"""Every private interface of torch that the package uses. Written for torch 2.11 to 2.13."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import FileStore as FileStore
from torch._C._distributed_c10d import HashStore as HashStore
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec as DTensorSpec
from torch.distributed.tensor._dtensor_spec import TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_map_only as tree_map_only

StridedShard = _StridedShard
disable_torch_function = torch._C.DisableTorchFunction

# For `launch` to import once. torch's optimizers import dynamo, which takes seconds.
SLOW_IMPORTS = ["torch._dynamo", "torch.distributed.checkpoint"]


def in_backward() -> bool:
    """Whether autograd is running a backward pass on this thread."""
    return torch._C._current_graph_task_id() != -1


def safe_softmax(scores: torch.Tensor, dim: int) -> torch.Tensor:
    """`softmax`, with zeros in place of NaN where every score is minus infinity."""
    weights: torch.Tensor = torch.ops.aten._safe_softmax(scores, dim)
    return weights


def spec_of(tensor: DTensor) -> DTensorSpec:
    """A DTensor's mesh, placements and shape, as one hashable object."""
    return tensor._spec


def make_spec(
    mesh: DeviceMesh,
    placements: Sequence[Placement],
    shape: Sequence[int],
    strides: tuple[int, ...],
    dtype: torch.dtype,
) -> DTensorSpec:
    """The spec of a DTensor with this global shape."""
    meta = TensorMeta(torch.Size(shape), strides, dtype)
    return DTensorSpec(mesh, tuple(placements), tensor_meta=meta)


def dtensor_from_spec(local: torch.Tensor, spec: DTensorSpec) -> DTensor:
    """`DTensor.from_local`, outside autograd and without its checks."""
    return DTensor(local, spec, requires_grad=False)


def local_tensor(tensor: DTensor) -> torch.Tensor:
    """The shard inside a DTensor, outside autograd."""
    return tensor._local_tensor


def local_alias(tensor: DTensor) -> torch.Tensor:
    """The shard inside a DTensor, once it has arrived, with the DTensor's version counter."""
    local = tensor._local_tensor
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    if tensor.is_inference():
        return local.detach()
    # An in-place operator counts on the DTensor's version and not on its shard's. Sharing the
    # former lets autograd notice, as on one process, that a tensor it saved was overwritten.
    with torch._C._DisableTorchDispatch(), disable_torch_function():
        alias = tensor.detach()
        alias.data = local
    return alias


def root_mesh(mesh: DeviceMesh) -> DeviceMesh:
    """The mesh that this one was sliced from, or itself."""
    return mesh._get_root_mesh()


def unflatten_mesh(mesh: DeviceMesh, shape: tuple[int, ...], names: tuple[str, ...]) -> DeviceMesh:
    """Factor a mesh of one axis, keeping its root mesh."""
    return mesh._unflatten(0, shape, names)


def default_group() -> dist.ProcessGroup:
    """The default process group."""
    return dist.distributed_c10d._get_default_group()


def default_timeout() -> float:
    """The default process group's timeout, in seconds."""
    group = default_group()
    try:
        timeout = group._get_backend(torch.device("cpu")).options._timeout
    except (RuntimeError, AttributeError):  # a backend that keeps no options
        timeout = dist.constants.default_pg_timeout
    return timeout.total_seconds()


def own_parameters(module: nn.Module) -> dict[str, nn.Parameter | None]:
    """The live table of a module's parameters, with those that are None."""
    return module._parameters


def own_buffers(module: nn.Module) -> dict[str, torch.Tensor | None]:
    """The live table of a module's buffers, with those that are None."""
    return module._buffers


def own_modules(module: nn.Module) -> dict[str, nn.Module | None]:
    """A module's children. Unlike `children()`, this repeats one that is used twice."""
    return module._modules


def hooks_of(module: nn.Module) -> Iterator[Callable[..., Any]]:
    """Yield a module's forward and backward hooks and pre-hooks."""
    yield from module._forward_hooks.values()
    yield from module._forward_pre_hooks.values()
    yield from module._backward_hooks.values()
    yield from module._backward_pre_hooks.values()


def reset_method(module: nn.Module) -> Callable[[], None] | None:
    """A module's `reset_parameters`, which `nn.MultiheadAttention` and others keep private."""
    return getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
