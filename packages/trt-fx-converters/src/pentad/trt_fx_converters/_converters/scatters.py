"""Operators that write where a tensor of indices says.

TensorRT's scatter cannot accumulate. So to accumulate, each update is compared with each place,
and those that match are reduced.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from .._errors import Refusal
from .._layers import movement
from .._layers.arithmetic import maximum, minimum, reduce, where
from .._layers.movement import along, expand, flatten, iota, put, put_along
from .._layers.value import Operand, Size, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .gathers import Indexing, cropped

_LARGEST_COMPARISON = 1 << 30
_BY_COMPARISON = "Accumulating takes memory for updates * axis length, up to 2**30 elements."
_REDUCTIONS = {"sum": "SUM", "mean": "SUM", "prod": "PROD", "amax": "MAX", "amin": "MIN"}


def _neutral(operation: str, dtype: torch.dtype) -> float:
    if operation in ("SUM", "PROD"):
        return int(operation == "PROD")
    if dtype.is_floating_point:
        return -math.inf if operation == "MAX" else math.inf
    return torch.iinfo(dtype).min if operation == "MAX" else torch.iinfo(dtype).max


def accumulate(
    x: Value, dim: int, index: Value, updates: Value, how: str = "sum", include_self: bool = True
) -> Value:
    """`index` broadcasts against `updates`, which is as long as `x` on every axis but `dim`."""
    if x.dtype == torch.bool:
        wide = accumulate(x.to(torch.int32), dim, index, updates.to(torch.int32), how, include_self)
        return wide.to(torch.bool)
    work = abs(math.prod(updates.shape) * x.shape[dim])
    if work > _LARGEST_COMPARISON:
        raise Refusal(f"accumulating would compare {work:,} pairs, above {_LARGEST_COMPARISON:,}")
    operation = _REDUCTIONS[how]
    places = along(iota(x.network, x.size(dim)), dim, x.rank + 1)
    hit = index.to(torch.int64).unsqueeze(dim).eq(places)
    neutral = _neutral(operation, x.dtype)
    result = reduce(where(hit, updates.unsqueeze(dim), neutral), operation, [dim + 1])
    if include_self:
        merge = {"SUM": Value.__add__, "PROD": Value.__mul__, "MAX": maximum, "MIN": minimum}
        result = merge[operation](result, x)
        if how != "mean":
            return result
    count = reduce(hit.to(x.dtype), "SUM", [dim + 1]) + int(include_self)
    if how == "mean":
        divisor = maximum(count, 1)
        result = result / divisor if x.dtype.is_floating_point else result // divisor
    return where(count > 0, result, x)


def _updates(call: Call, index: Value, source: Operand) -> Value:
    source = call.value(source)
    return cropped(source, index) if source.rank else expand(source, index.sizes())


@converts("scatter.src", "scatter.value", kind=Kind.SIMPLE)
def scatter(call: Call, x: Value, dim: int, index: Value, source: Operand) -> Value:
    if 0 in index.shape:
        return x
    target, index = (each.with_rank(max(each.rank, 1)) for each in (x, index))
    result = put_along(target, dim, index, _updates(call, index, source))
    return result if x.rank else result.reshape([])


@converts("scatter_add", "scatter_reduce.two", limits=_BY_COMPARISON)
def scatter_reduce(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    how: str = "sum",
    include_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return x
    target, index = (each.with_rank(max(each.rank, 1)) for each in (x, index))
    dim %= target.rank
    # The index may cover only the front of the other axes. Beyond it, -1 matches no place.
    short: dict[int, tuple[Size, Size]] = {
        axis: (0, target.size(axis) - index.size(axis))
        for axis in range(target.rank)
        if axis != dim
    }
    updates = movement.pad(_updates(call, index, source), short)
    result = accumulate(
        target, dim, movement.pad(index, short, fill=-1), updates, how, include_self
    )
    return result if x.rank else result.reshape([])


@converts("scatter.reduce", "scatter.value_reduce", limits=_BY_COMPARISON)
def scatter_with(
    call: Call, x: Value, dim: int, index: Value, source: Operand, *, reduce: str
) -> Value:
    return scatter_reduce(call, x, dim, index, source, "sum" if reduce == "add" else "prod")


@converts(
    "index_put",
    "_unsafe_index_put",
    kind=Kind.SIMPLE,
    limits=f"A boolean index stands alone, and takes one value for all places. {_BY_COMPARISON}",
)
def index_put(
    call: Call, x: Value, indices: Sequence[Value | None], values: Value, adds: bool
) -> Value:
    values = call.value(values)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and given[0][1].dtype == torch.bool:
        axis, mask = given[0]
        behind = x.rank - axis - mask.rank
        spare = max(values.rank - behind, 0)
        if all(size == 1 for size in values.shape[:spare]):
            values = values.squeeze(*range(spare))
            return where(mask.unsqueeze(*range(-behind, 0)), x + values if adds else values, x)

    indexing = Indexing.of(x, indices)
    rows, order = indexing.rows, indexing.result_order()
    values = values.squeeze(*range(values.rank - len(order))).with_rank(len(order))
    values = values.permute([order.index(axis) for axis in range(len(order))])
    values = expand(values, [*indexing.index.sizes(), *rows.sizes()[1:]])
    index = flatten(indexing.index)
    values = values.reshape([index.size(0), *rows.sizes()[1:]])
    if adds:
        wide = torch.float32 if rows.dtype.is_floating_point else rows.dtype
        rows = accumulate(rows.to(wide), 0, along(index, 0, rows.rank), values.to(wide))
    else:
        rows = put(rows, 0, index, values)
    result = rows.reshape(indexing.moved.sizes())
    return result.permute([indexing.order.index(axis) for axis in range(x.rank)])
