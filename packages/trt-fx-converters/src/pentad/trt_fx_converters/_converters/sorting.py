"""Operators that order elements, or find where the extremes are."""

from __future__ import annotations

import math

import torch

from .._layers.arithmetic import reduce, where
from .._layers.movement import check_top_k, flatten, narrow, take_along, top_k
from .._layers.value import Operand, Size, Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import MAX_TOP_K


def _ranked(x: Value, k: Size, dim: int, largest: bool, nan: float) -> tuple[Value, Value]:
    """The top `k`, with NaN beyond the infinity `nan`. TensorRT does not say where it puts one."""
    if not x.dtype.is_floating_point or x.rank == 0:
        return top_k(x, k, dim, largest)
    is_nan = x.unary("ISNAN")
    values, indices = top_k(where(is_nan, nan, x), k, dim, largest)
    # No float is left to stand for NaN, so a second ranking orders those that tie at that end.
    ends = where(is_nan, nan, where(x.eq(nan), math.copysign(1, nan), 0.0))
    indices = where(values.eq(nan), top_k(ends, k, dim, largest)[1], indices)
    return take_along(x, dim, indices), indices


def _extreme(x: Value, dim: int | None, keep: bool, largest: bool) -> tuple[Value, Value]:
    wins = math.inf if largest else -math.inf
    if dim is None:
        values, indices = _ranked(flatten(x), 1, 0, largest, wins)
        shape = [1] * x.rank if keep else []
        return values.reshape(shape), indices.reshape(shape)
    values, indices = _ranked(x, 1, dim, largest, wins)
    return (values, indices) if keep or x.rank == 0 else (values.squeeze(dim), indices.squeeze(dim))


@converts("max.dim", kind=Kind.MOVES)
def greatest(call: Call, x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return _extreme(x, dim, keep, largest=True)


@converts("min.dim", kind=Kind.MOVES)
def least(call: Call, x: Value, dim: int, keep: bool) -> tuple[Value, Value]:
    return _extreme(x, dim, keep, largest=False)


@converts("argmax", kind=Kind.DECLARED)
def argmax(call: Call, x: Value, dim: int | None, keep: bool) -> Value:
    return _extreme(x, dim, keep, largest=True)[1]


@converts("argmin", kind=Kind.DECLARED)
def argmin(call: Call, x: Value, dim: int | None, keep: bool) -> Value:
    return _extreme(x, dim, keep, largest=False)[1]


@converts("topk", kind=Kind.MOVES, limits=f"k is at most {MAX_TOP_K}. The result is always sorted.")
def topk(call: Call, x: Value, k: Size, dim: int, largest: bool) -> tuple[Value, Value]:
    if isinstance(k, Value):
        check_top_k(call.sizes.greatest(call.result[0].shape[dim]) or 0)
    return _ranked(x, k if x.rank else 1, dim, largest, math.inf)


@converts("sort", kind=Kind.MOVES, limits=f"The axis is at most {MAX_TOP_K} long.")
def sort(call: Call, x: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    return topk(call, x, x.size(dim) if x.rank else 1, dim, descending)


@converts("sort.stable", kind=Kind.MOVES, limits=f"The axis is at most {MAX_TOP_K} long.")
def stable_sort(call: Call, x: Value, *, dim: int, descending: bool) -> tuple[Value, Value]:
    return sort(call, x, dim, descending)


@converts("kthvalue", kind=Kind.MOVES, limits=f"k is static, and at most {MAX_TOP_K}.")
def kth_least(call: Call, x: Value, k: Size, dim: int, keep: bool) -> list[Value]:
    ordered = topk(call, x, fixed(k, "k"), dim, False)
    if x.rank == 0:
        return list(ordered)
    return [narrow(each, dim, k - 1, 1).squeeze(*([] if keep else [dim])) for each in ordered]


_EACH_PAIR = "Each value is compared with each boundary."


@converts("searchsorted.Tensor", "searchsorted.Scalar", kind=Kind.DECLARED, limits=_EACH_PAIR)
def search(call: Call, edges: Value, x: Operand, *, right: bool, side: str | None) -> Value:
    # A count does not depend on the order of the boundaries, so `sorter` changes nothing.
    return _count_before(*call.promoted(edges, x), right or side == "right")


def _count_before(edges: Value, x: Value, right: bool) -> Value:
    edges, x = edges.unsqueeze(-2) if edges.rank > 1 else edges, x.unsqueeze(-1)
    # Written as "not beyond", so that a NaN lands at the end as it does in torch.
    beyond = edges > x if right else edges >= x
    return reduce((~beyond).to(torch.int32), "SUM", [-1])


@converts("bucketize.Tensor", "bucketize.Scalar", kind=Kind.DECLARED, limits=_EACH_PAIR)
def bucketize(call: Call, x: Operand, edges: Value, *, right: bool) -> Value:
    x, edges = call.promoted(x, edges)
    return _count_before(edges, x, right)
