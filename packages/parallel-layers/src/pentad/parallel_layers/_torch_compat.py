"""Every private interface of torch that the package uses. Written for torch 2.11 to 2.16."""

import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from types import FunctionType
from typing import Any, ParamSpec, TypeVar, cast

import torch
import torch.distributed as dist
from torch import nn
from torch._C._distributed_c10d import FileStore as FileStore
from torch._C._distributed_c10d import HashStore as HashStore
from torch._C._distributed_c10d import Store
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
from torch.autograd import forward_ad
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec as DTensorSpec
from torch.distributed.tensor._dtensor_spec import TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard
from torch.optim.optimizer import _foreach_supported_types as _optimizer_foreach_types
from torch.utils import _foreach_utils, _python_dispatch, checkpoint
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_leaves as tree_leaves
from torch.utils._pytree import tree_map_only as tree_map_only

StridedShard = _StridedShard
disable_torch_function = torch._C.DisableTorchFunction
without_subclass_functions = torch._C.DisableTorchFunctionSubclass
hidden_from_dispatch_modes = torch._C._DisableTorchDispatch

BEFORE_2_13 = torch.__version__ < "2.13"

# torch 2.13 renamed these two.
all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)

_DTensor = TypeVar("_DTensor", bound=DTensor)
_P = ParamSpec("_P")
_T = TypeVar("_T")

# For `launch` to import once. torch's optimizers import dynamo, which takes seconds.
SLOW_IMPORTS = ["torch._dynamo", "torch.distributed.checkpoint"]


def in_backward() -> bool:
    """Whether autograd is running a backward pass on this thread."""
    return torch._C._current_graph_task_id() != -1


def in_function_transform() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def in_pipeline_shape_inference() -> bool:
    """Whether a `PipelineStage` is calling its module on uninitialized memory, to learn shapes."""
    return _called_from("torch.distributed.pipelining.stage", "_inference")


def in_state_dict_broadcast() -> bool:
    """Whether torch is copying the values of `broadcast_from_rank0` into `to_local()`.

    It copies the whole tensor there for any placement but its own shards.
    """
    return _called_from("torch.distributed._state_dict_utils", "_distribute_tensors")


def _called_from(module: str, function_suffix: str) -> bool:
    return module in sys.modules and any(
        frame.f_globals.get("__name__") == module and frame.f_code.co_name.endswith(function_suffix)
        for frame, _ in traceback.walk_stack(None)
    )


def next_node_number() -> int:
    """The sequence number that autograd will give its next node on this thread."""
    return torch._C._autograd._get_sequence_nr()


def running_node_number() -> int | None:
    """The sequence number of the node that backward is running, unless it only stores `.grad`."""
    node = torch._C._current_autograd_node()
    return None if node is None or hasattr(node, "variable") else int(node._sequence_nr())


def checkpoint_marker() -> object:
    """A value that changes on entering an activation checkpoint, reentrant or not."""
    return torch.is_grad_enabled(), torch._C._autograd._top_saved_tensors_default_hooks(False)


def eager(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """`torch.compiler.disable`, which imports dynamo only when the function is first called."""
    return _disable_dynamo(function)


def outside_selective_checkpointing(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Have selective activation checkpointing recompute all of `function`.

    It replays saved results operator by operator, in order. Collectives fill their buffers in
    place, and in the order in which messages arrive.
    """
    modes = checkpoint._CachingTorchDispatchMode, checkpoint._CachedTorchDispatchMode

    @wraps(function)
    def hidden(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if torch._C._len_torch_dispatch_stack() and any(
            isinstance(mode, modes) for mode in _python_dispatch._get_current_dispatch_mode_stack()
        ):
            with _python_dispatch._disable_current_modes():
                return function(*args, **kwargs)
        return function(*args, **kwargs)

    return hidden


def never_trace(kind: type[torch.Tensor]) -> None:
    """Have `torch.compile` leave every operation on a class of tensors to eager mode."""
    from torch._dynamo import config

    config.nontraceable_tensor_subclasses.add(kind)


def allow_foreach(kind: type[torch.Tensor]) -> None:
    """Let optimizers and clipping choose their foreach form for a class, as they do for DTensor."""
    for kinds in (_optimizer_foreach_types, _foreach_utils._foreach_supported_types):
        cast(list[type], kinds).append(kind)


def operator_name(func: object) -> str | None:
    """The name of a `torch.ops` operator, with its namespace in front unless that is ATen."""
    if isinstance(func, torch._ops.OpOverload):
        func = func.overloadpacket
    if not isinstance(func, torch._ops.OpOverloadPacket):
        return None
    return str(func._qualified_op_name).removeprefix("aten::").replace("::", ".")


def written_arguments(func: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that an operator's schema says it writes to."""
    if not isinstance(func, torch._ops.OpOverload):
        return []
    return [
        args[index] if index < len(args) else kwargs.get(argument.name)
        for index, argument in enumerate(func._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def is_seeded_operator(name: str) -> bool:
    """Whether the operator that `operator_name` calls `name` may draw random numbers."""
    namespace, _, name = name.rpartition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), name, None)
    return isinstance(packet, torch._ops.OpOverloadPacket) and any(
        torch.Tag.nondeterministic_seeded in getattr(packet, overload).tags
        for overload in packet.overloads()
    )


def version_of(tensor: torch.Tensor) -> int | None:
    """The number of writes in place that a tensor has seen, where torch counts them."""
    return None if tensor.is_inference() else tensor._version


def storage_id(tensor: torch.Tensor) -> int | None:
    """What a tensor has in common with its views; None if it is not an ordinary strided one."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return None
    return int(tensor.untyped_storage()._cdata)


def move_gradient_hooks(old: torch.Tensor, new: torch.Tensor) -> None:
    """Give `new` the hooks of `old`. Their handles can still remove them."""
    if old._backward_hooks is not None:
        new._backward_hooks = old._backward_hooks
    if old._post_accumulate_grad_hooks is not None:
        new._post_accumulate_grad_hooks = old._post_accumulate_grad_hooks


class CustomPlacement(Partial):
    """A placement with its own rule for `distribute_tensor`, which asks only a `Partial`."""

    def take_shard(self, whole: torch.Tensor, mesh: DeviceMesh, axis: int) -> torch.Tensor:
        """This rank's part. It is called for each mesh axis that has this placement, in order."""
        raise NotImplementedError

    def is_partial(self, reduce_op: str | None = None) -> bool:
        # An older torch skips a subclass's `__torch_dispatch__`, and so accumulates gradients by
        # its own rules. Those add shard to shard only for a partial sum.
        return (
            BEFORE_2_13
            and reduce_op == "sum"
            and _called_from("torch.distributed.tensor._ops._pointwise_ops", "pointwise_strategy")
        )

    def _partition_value(
        self, tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int
    ) -> torch.Tensor:
        return self.take_shard(tensor, mesh, mesh_dim)

    def _reduce_value(self, *_: Any, **__: Any) -> torch.Tensor:
        raise RuntimeError(f"torch cannot redistribute {self!r}; use pentad.parallel_layers.gather")

    _reduce_shard_value = _reduce_value


def safe_softmax(scores: torch.Tensor, dim: int) -> torch.Tensor:
    """`softmax`, with zeros in place of NaN where every score is minus infinity."""
    weights: torch.Tensor = torch.ops.aten._safe_softmax(scores, dim)
    return weights


def tensor_without_memory(kind: type[_T], shape: Sequence[int], like: torch.Tensor) -> _T:
    """An instance of a tensor subclass that has a shape, and the dtype and device of `like`."""
    make: Any = torch.Tensor._make_wrapper_subclass
    return cast(_T, make(kind, shape, dtype=like.dtype, device=like.device))


def inlined(function: Any) -> Callable[..., Any]:
    """A Python function of torch whose body runs, and dispatches its steps one by one."""
    names = function.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(function.__code__, names, function.__name__, function.__defaults__)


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


def dtensor_from_spec(local: torch.Tensor, spec: DTensorSpec, kind: type[_DTensor]) -> _DTensor:
    """`DTensor.from_local`, outside autograd and without its checks."""
    tensor: Any = kind.__new__(kind, local, spec, requires_grad=False)
    return cast(_DTensor, tensor)


def set_local_tensor(tensor: DTensor, local: torch.Tensor, spec: DTensorSpec) -> None:
    """Put another shard inside a DTensor."""
    tensor._local_tensor, tensor._spec = local, spec


def local_tensor(tensor: DTensor) -> torch.Tensor:
    """The shard inside a DTensor, outside autograd."""
    return tensor._local_tensor


def local_alias(tensor: DTensor, base: DTensor) -> torch.Tensor:
    """The shard inside a DTensor, once it has arrived, with the version counter of `base`."""
    local = tensor._local_tensor
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    if base.is_inference() or local.is_inference():
        return local.detach()
    # An in-place operator counts on the DTensor's version and not on its shard's. Sharing the
    # former lets autograd notice, as on one process, that a tensor it saved was overwritten.
    with torch._C._DisableTorchDispatch(), disable_torch_function():
        alias = base.detach()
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


def default_store() -> Store:
    """The key-value store of the default process group."""
    return dist.distributed_c10d._get_default_store()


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


def bare_copy(module: nn.Module) -> nn.Module:
    """A shallow copy with no hooks, children or `forward` of its own."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module) | vars(nn.Module()), training=False)
    vars(twin).pop("forward", None)
    twin._parameters.update(module._parameters)
    twin._buffers.update(module._buffers)
    return twin


def reset_method(module: nn.Module) -> Callable[[], None] | None:
    """A module's `reset_parameters`, which `nn.MultiheadAttention` and others keep private."""
    return getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
