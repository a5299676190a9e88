"""Operators that find where the extremes are."""

from __future__ import annotations

from .._layers.movement import flatten, top_k
from .._layers.value import Size, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import MAX_TOP_K


def _extreme(x: Value, dim: int | None, keep: bool, largest: bool) -> tuple[Value, Value]:
    if dim is None:
        values, indices = top_k(flatten(x), 1, 0, largest)
        shape = [1] * x.rank if keep else []
        return values.reshape(shape), indices.reshape(shape)
    values, indices = top_k(x, 1, dim, largest)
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
    return top_k(x, k if x.rank else 1, dim, largest)


@converts("sort", kind=Kind.MOVES, limits=f"The axis is at most {MAX_TOP_K} long.")
def sort(call: Call, x: Value, dim: int, descending: bool) -> tuple[Value, Value]:
    return top_k(x, x.size(dim) if x.rank else 1, dim, descending)


@converts("sort.stable", kind=Kind.MOVES, limits=f"The axis is at most {MAX_TOP_K} long.")
def stable_sort(call: Call, x: Value, *, dim: int, descending: bool) -> tuple[Value, Value]:
    return sort(call, x, dim, descending)
