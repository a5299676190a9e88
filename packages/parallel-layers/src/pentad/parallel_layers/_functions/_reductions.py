"""Reductions and softmax, which send a few numbers for each result and never the operand."""

import math
from typing import Any

import torch

from .._ops import (
    LocalShard,
    all_reduce_backward,
    all_reduce_forward,
    extremum,
    log_softmax,
    stack_ranks,
)
from .._sharding import Axes, DimSharding, Layout, axes_of
from .._transport import Transport
from ._call import Call, dimensions, map_tensors

_PLAIN = "input", "dim", "keepdim", "dtype"
_MOMENT = "input", "dim", "unbiased", "keepdim", "correction"
_ACROSS_RANKS = {
    **dict.fromkeys(("sum", "mean", "amax", "amin", "max", "min", "any", "all"), _PLAIN),
    "logsumexp": _PLAIN,
    "var": _MOMENT,
    "std": _MOMENT,
    "norm": ("input", "p", "dim", "keepdim", "dtype"),
    "linalg_vector_norm": ("input", "ord", "dim", "keepdim", "dtype"),
}
# The others run on the shards only along dimensions that are whole.
REDUCTIONS = _ACROSS_RANKS | dict.fromkeys(("argmax", "argmin", "prod", "nansum"), _PLAIN)
SOFTMAXES = {"softmax", "log_softmax"}
SCANS = {"cumsum", "cumprod", "logcumsumexp"}


def reduce(call: Call) -> Any:
    """Reduce the shards, then combine the ranks' results."""
    options = call.bind(*REDUCTIONS[call.name])
    if options is None or len(call.tensors) > 1 or call.targets:
        return NotImplemented
    x = call.tensors[0]
    layout, dims = call.layout(x), _dimensions(options.get("dim"), x.ndim)
    if layout is None or dims is None or not x.numel() or x.is_complex():
        return NotImplemented
    axes = axes_of(tuple(layout[dim] for dim in dims))
    kept = tuple(DimSharding(1) if dim in dims else own for dim, own in enumerate(layout))
    keepdim = options.get("keepdim", False)
    after = kept if keepdim else tuple(own for dim, own in enumerate(kept) if dim not in dims)
    count = math.prod(x.shape[dim] for dim in dims)
    name, order = call.name, options.get("ord", options.get("p", 2))
    if name in ("var", "std"):
        order = count - options.get("correction", options.get("unbiased", True))
    order = 2 if order in ("fro", None) else order
    if isinstance(order, str) or order <= 0:
        return NotImplemented
    with_indices = name in ("max", "min") and options.get("dim") is not None
    if axes and (with_indices or name not in _ACROSS_RANKS):
        return NotImplemented
    local = call.shard(x).local
    if not axes and name not in ("var", "std"):  # which warn of an empty shard
        return map_tensors(
            lambda part: call.converter.from_local(LocalShard(part, after)),
            call.run({id(x): local}),
        )
    dtype = _result_dtype(call, local)
    if options.get("dtype") is not None:
        local = local.to(dtype)
    if dtype.is_floating_point:
        local = local.to(torch.promote_types(dtype, torch.float32))
    result = _combine(name, call.transport, local, dims, axes, count, order).to(dtype)
    return call.converter.from_local(LocalShard(result if keepdim else result.squeeze(dims), after))


def _combine(
    name: str,
    transport: Transport,
    local: torch.Tensor,
    dims: tuple[int, ...],
    axes: Axes,
    count: int,
    order: float,
) -> torch.Tensor:
    """The reduction with `keepdim`. `order` is a norm's, or a variance's degrees of freedom."""

    def total(terms: torch.Tensor) -> torch.Tensor:
        return all_reduce_forward(transport, terms.sum(dims, keepdim=True), axes)

    def norm(terms: torch.Tensor, order: float) -> torch.Tensor:
        if order == math.inf:
            return extremum(transport, terms.abs(), dims, axes, largest=True)
        partial = torch.linalg.vector_norm(terms, order, dims, keepdim=True)
        norms = stack_ranks(transport, partial, axes)
        result: torch.Tensor = torch.linalg.vector_norm(norms, order, 0)
        return result

    if name in ("sum", "mean"):
        return total(local) if name == "sum" else total(local) / count
    if name in ("any", "all"):
        return total(local != 0) >= (1 if name == "any" else count)
    if name in ("amax", "max", "amin", "min"):
        return extremum(transport, local, dims, axes, largest=name.endswith("max"))
    if name == "logsumexp":
        shift = extremum(transport, local.detach(), dims, axes, largest=True).nan_to_num(0, 0, 0)
        return total((local - shift).exp()).log() + shift
    if name in ("var", "std"):
        deviation = local - all_reduce_backward(transport, total(local) / count, axes)
        if name == "var":
            return total(deviation.square()) / order
        return norm(deviation, 2) / math.sqrt(order)
    return norm(local, order)


def along_dimension(call: Call) -> Any:
    """Softmax along any dimension, and scans along one that is whole."""
    options = call.bind("input", "dim", "dtype", "_stacklevel")
    if options is None or call.targets or not isinstance(options.get("dim"), int):
        return NotImplemented
    x = call.tensors[0]
    layout, dims = call.layout(x), _dimensions(options["dim"], x.ndim)
    if layout is None or dims is None or not x.numel():
        return NotImplemented
    (dim,) = dims
    if layout[dim].axes and call.name in SCANS:
        return NotImplemented
    local = call.shard(x).local
    if not layout[dim].axes:
        return call.converter.from_local(LocalShard(call.run({id(x): local}), layout))
    dtype = _result_dtype(call, local)
    local = local.to(dtype).to(torch.promote_types(dtype, torch.float32)).movedim(dim, -1)
    moved: Layout = (*layout[:dim], *layout[dim + 1 :], layout[dim])
    result = log_softmax(call.transport, LocalShard(local, moved)).movedim(-1, dim)
    result = result.exp() if call.name == "softmax" else result
    return call.converter.from_local(LocalShard(result.to(dtype), layout))


def _result_dtype(call: Call, local: torch.Tensor) -> torch.dtype:
    """Ask torch on a small tensor, which also has it check the arguments."""
    shape = [min(size, 2) for size in call.tensors[0].shape]
    dtype: torch.dtype = call.run({id(call.tensors[0]): local.new_ones(shape)}).dtype
    return dtype


def _dimensions(dim: Any, ndim: int) -> tuple[int, ...] | None:
    return tuple(range(ndim)) if dim is None else dimensions(dim, ndim)
