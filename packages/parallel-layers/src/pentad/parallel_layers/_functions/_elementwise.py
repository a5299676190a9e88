"""Functions that treat each element, or each matrix of a batch, on its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor

from .._dtensor import GridTensor, layout_of, local_data
from .._ops import LocalShard, broadcast_to, redistribute, share_generators
from .._sharding import DimSharding, Layout, axes_of, replicated, shape_of
from .._torch_compat import disable_torch_function, local_tensor, spec_of
from ._aliasing import store, written
from ._call import Call, broadcast_shape, map_tensors, torch_name, written_by

_OPERATORS = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
_FUNCTIONS = """
    abs absolute acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_not
    bitwise_or bitwise_xor ceil celu clamp clamp_max clamp_min clip copy copysign cos cosh div
    divide elu eq erf erfc erfinv exp exp2 expm1 fill floor floor_divide fmax fmin fmod frac ge gelu
    greater greater_equal gt hardshrink hardsigmoid hardswish hardtanh hypot isclose isfinite isinf
    isnan isneginf isposinf le leaky_relu lerp less less_equal lgamma log log10 log1p log2
    log_sigmoid logaddexp logical_and logical_not logical_or logical_xor logit lt masked_fill
    maximum minimum mish mul multiply nan_to_num ne neg negative not_equal pow reciprocal relu relu6
    remainder round rsqrt rsub selu sgn sigmoid sign signbit silu sin sinh softplus softshrink
    softsign sqrt square sub subtract tan tanh tanhshrink threshold _threshold true_divide trunc
    where xlogy zero
"""
ELEMENTWISE = {
    *(name + suffix for name in _FUNCTIONS.split() for suffix in ("", "_")),
    *(f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r", "i")),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert")),
    "constant_",
}
# These read the first argument's values, or only its shape, and take any other tensor as a type.
CONVERSIONS = {
    *("to", "_to_copy", "type", "type_as", "clone", "contiguous", "cpu", "cuda", "pin_memory"),
    *("float", "double", "half", "bfloat16", "int", "long", "bool"),
    *("zeros_like", "ones_like", "full_like", "empty_like"),
}
FACTORIES = {"new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided", "new_tensor"}
DRAWS = {"rand_like", "randn_like", "randint_like", "normal_", "uniform_", "kaiming_uniform_"}


def elementwise(call: Call) -> Any:
    """Broadcast the operands against the shards of the target, or of the most sharded one."""
    if len(call.targets) > 1 or (call.name == "where" and len(call.args) + len(call.kwargs) < 3):
        return NotImplemented
    target = call.targets[0] if call.targets else None
    layout = _common_layout(call, call.tensors if target is None else [target])
    if layout is None or (target is not None and target.shape != shape_of(layout)):
        return NotImplemented
    operands = {}
    for tensor in call.tensors:
        if isinstance(tensor, DTensor) or tensor.ndim or tensor.requires_grad:
            operands[id(tensor)] = broadcast_to(call.transport, call.shard(tensor), layout)
    if target is None:
        strides = _result_strides(call.tensors, shape_of(layout))
        return map_tensors(
            lambda local: call.converter.from_local(LocalShard(local, layout), strides),
            call.run(operands),
        )
    if call.tracked:
        operands[id(target)] = operands[id(target)].clone()
        result = call.run(operands)
        store(call, target, LocalShard(operands[id(target)], layout))
    else:
        result = call.run(operands)
        written(call, target)
    return map_tensors(lambda _: target, result)


def on_like_shards(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A short cut for what optimizers do: elementwise, outside autograd, on tensors of one spec."""
    first, name = args[0] if args else None, torch_name(func)
    if name not in ELEMENTWISE or name == "where" or type(first) is not GridTensor:
        return NotImplemented
    with disable_torch_function():
        spec, layout, shards = spec_of(first), layout_of(first), list(args)
        if (
            layout is None
            or not first.is_contiguous()
            or any(map(torch.is_tensor, kwargs.values()))
        ):
            return NotImplemented
        for index, arg in enumerate(args):
            if isinstance(arg, torch.Tensor):
                if type(arg) is not GridTensor or arg.view_of is not None or spec_of(arg) != spec:
                    return NotImplemented
                shards[index] = local_tensor(arg)
                if type(shards[index]) is not torch.Tensor:  # still on its way
                    return NotImplemented
        result = func(*shards, **kwargs)
        if written_by(func, args, kwargs) is None:
            return (
                result if result is NotImplemented else first.converter.as_dtensor(result, layout)
            )
        torch.autograd.graph.increment_version(first)
    first.writes.count += 1
    return first


def batched_matmul(call: Call) -> Any:
    """`a @ b`, where only dimensions in front of the matrices are sharded."""
    if len(call.args) != 2 or call.kwargs or min(t.ndim for t in call.tensors) < 3:
        return NotImplemented
    batch = _common_layout(call, call.tensors, trailing=2)
    if batch is None or (call.name == "bmm" and call.args[0].shape[0] != call.args[1].shape[0]):
        return NotImplemented
    local = call.func(
        *(
            broadcast_to(call.transport, call.shard(t), (*batch, *replicated(t.shape[-2:])))
            for t in call.args
        )
    )
    return call.converter.from_local(LocalShard(local, (*batch, *replicated(local.shape[-2:]))))


def convert(call: Call) -> Any:
    """Change the dtype, device or memory format of the shard, or make one like it."""
    tensor = call.args[0] if call.args else None
    if not isinstance(tensor, GridTensor) or call.targets or layout_of(tensor) is None:
        return NotImplemented
    default = torch.contiguous_format if call.name == "contiguous" else torch.preserve_format
    memory_format = call.kwargs.get("memory_format") or default
    if call.name == "contiguous" and tensor.is_contiguous(memory_format=memory_format):
        return tensor
    local, layout = call.shard(tensor)
    if call.name == "contiguous":
        result = local.clone(memory_format=memory_format)
    else:
        result = call.run({id(t): local_data(t) for t in call.tensors} | {id(tensor): local})
    if result is local or not isinstance(result, torch.Tensor):
        return tensor if result is local else result
    strides = _result_strides([tensor], tensor.shape, memory_format)
    return call.converter.from_local(LocalShard(result, layout), strides)


def new_tensor(call: Call) -> Any:
    """`x.new_zeros(size)` and its kin: sharded like `x` if they have its shape."""
    tensor, *rest = call.args
    if len(call.tensors) > 1 or call.kwargs.get("requires_grad"):
        return NotImplemented
    layout, size = layout_of(tensor), rest[0] if rest else None
    if layout and isinstance(size, list | tuple) and tuple(size) == tensor.shape:
        if call.name == "new_empty_strided" and tuple(rest[1]) == tensor.stride():
            local = local_data(tensor).new_empty(local_data(tensor).shape, **call.kwargs)
            return call.converter.as_dtensor(local, layout, tensor.stride())
        if call.name not in ("new_tensor", "new_empty_strided"):
            shape = call.transport.position.local_shape(layout)
            local = call.func(local_data(tensor), shape, *rest[1:], **call.kwargs)
            return call.converter.as_dtensor(local, layout)
    whole = call.run({id(tensor): local_data(tensor)})
    return call.converter.as_dtensor(whole, replicated(whole.shape), whole.stride())


def draw(call: Call) -> Any:
    """Draw the whole tensor from rank 0's generator on every rank, and keep the shard."""
    tensor = call.tensors[0]
    layout = call.layout(tensor)
    if layout is None or len(call.tensors) > 1 or call.kwargs.get("requires_grad"):
        return NotImplemented
    if call.tracked and call.targets:
        return NotImplemented
    share_generators(call.transport, call.kwargs.get("generator"))
    whole = call.run({id(tensor): _empty_whole(tensor)})
    shard = redistribute(call.transport, LocalShard(whole, replicated(whole.shape)), layout)
    if not call.targets:
        return call.converter.from_local(shard, whole.stride())
    store(call, tensor, shard)
    return tensor


def dropout(call: Call) -> Any:
    """Multiply by the shard of the mask that the whole tensor would get."""
    options = call.bind("input", "p", "training", "inplace")
    if call.func is not F.dropout or options is None or not 0 <= options["p"] <= 1:
        return NotImplemented
    x = options["input"]
    if not options["training"] or options["p"] == 0:
        return x
    if (layout := call.layout(x)) is None:
        return NotImplemented
    share_generators(call.transport)
    mask = F.dropout(_empty_whole(x).fill_(1), options["p"])
    shard = redistribute(call.transport, LocalShard(mask, replicated(mask.shape)), layout)
    return (x.mul_ if options["inplace"] else x.mul)(call.converter.from_local(shard))


def _empty_whole(tensor: torch.Tensor) -> torch.Tensor:
    strides = torch.empty_like(meta_like(tensor)).stride()
    return local_data(tensor).new_empty_strided(tensor.shape, strides)


def meta_like(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor without memory that has the whole shape and strides of `tensor`."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _common_layout(call: Call, leaders: Sequence[torch.Tensor], trailing: int = 0) -> Layout | None:
    """The layout of the broadcast shape, less `trailing` dimensions, that moves the least."""
    shapes = [tensor.shape[: tensor.ndim - trailing] for tensor in call.tensors]
    sizes = broadcast_shape(shapes)
    if sizes is None or any(tensor.layout != torch.strided for tensor in call.tensors):
        return None
    best, most = None, (0, 0)
    for tensor in leaders:
        if (layout := call.layout(tensor)) is not None:
            own = layout[: len(layout) - trailing]
            if axes_of(own) and (merit := (tensor.numel() + 1, len(axes_of(own)))) > most:
                best, most = own, merit
    if best is None:
        return None
    padded = (*replicated(sizes[: len(sizes) - len(best)]), *best)
    pairs = zip(padded, sizes, strict=True)
    return tuple(own if own.size == size else DimSharding(size) for own, size in pairs)


def _result_strides(
    operands: Sequence[torch.Tensor],
    shape: Sequence[int],
    memory_format: torch.memory_format = torch.preserve_format,
) -> tuple[int, ...] | None:
    """torch keeps the order in memory of the first operand, and `view` depends on that."""
    first = next((tensor for tensor in operands if tensor.shape == tuple(shape)), None)
    if first is None or (first.is_contiguous() and memory_format == torch.preserve_format):
        return None
    return torch.empty_like(meta_like(first), memory_format=memory_format).stride()
