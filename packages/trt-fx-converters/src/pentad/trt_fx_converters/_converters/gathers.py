"""Operators that read where a tensor of indices says."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import torch

from .._errors import Refusal
from .._layers import movement
from .._layers.arithmetic import cumulative_sum, maximum, reduce, where
from .._layers.movement import flatten, from_start, iota, take
from .._layers.value import Size, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts


@converts("embedding", kind=Kind.MOVES)
def embedding(call: Call, table: Value, ids: Value) -> Value:
    return take(table.to(call.node.meta.get("stored_as", table.dtype)), 0, ids)


@converts("index_select", kind=Kind.MOVES)
def index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return take(x, dim, flatten(index)) if x.rank else x


@converts("take", kind=Kind.MOVES)
def take_flat(call: Call, x: Value, index: Value) -> Value:
    flat = flatten(x)
    return take(flat, 0, from_start(index, flat.size(0)))


def cropped(x: Value, like: Value, skip: int | None = None) -> Value:
    """The leading part of `x` that is as long as `like` on every axis but `skip`."""
    spans: dict[int, tuple[Size, Size, Size]] = {
        axis: (0, like.size(axis), 1)
        for axis in range(x.rank)
        if axis != skip and (x.shape[axis] != like.shape[axis] or x.shape[axis] < 0)
    }
    return movement.window(x, spans)


@converts("gather", kind=Kind.MOVES)
def gather(call: Call, x: Value, dim: int, index: Value) -> Value:
    if 0 in index.shape:
        return movement.full(call.network, index.sizes(), 0, x.dtype)
    x, wanted = x.with_rank(max(x.rank, 1)), index.with_rank(max(index.rank, 1))
    result = movement.take_along(cropped(x, wanted, dim % x.rank), dim, wanted)
    return result if index.rank else result.reshape([])


@dataclasses.dataclass
class Indexing:
    """Advanced indexing, as one index into the first axis of `rows`.

    Attributes:
        moved: the tensor with the indexed axes first, which is the permutation `order`.
        rows: `moved` with those axes merged.
        place: the axis of the result at which torch puts the axes of `index`.
    """

    moved: Value
    order: list[int]
    rows: Value
    index: Value
    place: int

    @classmethod
    def of(cls, x: Value, indices: Sequence[Value | None]) -> Indexing:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype == torch.bool for index in given.values()):
            raise Refusal("with a boolean index, shapes depend on the values of a tensor")
        axes = list(given)
        index = from_start(given[axes[0]], x.size(axes[0]))
        for axis in axes[1:]:
            index = index * x.size(axis) + from_start(given[axis], x.size(axis))
        order = [*axes, *(axis for axis in range(x.rank) if axis not in given)]
        moved = x.permute(order)
        adjacent = axes[-1] - axes[0] == len(axes) - 1
        return cls(
            moved, order, flatten(moved, 0, len(axes) - 1), index, axes[0] if adjacent else 0
        )

    def result_order(self) -> list[int]:
        """The permutation from `rows[index]` to torch's result."""
        rank, count = self.index.rank + self.rows.rank - 1, self.index.rank
        return [*range(count, count + self.place), *range(count), *range(count + self.place, rank)]


@converts("index.Tensor", "_unsafe_index.Tensor", kind=Kind.MOVES, limits="No boolean index.")
def index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and given[0][1].dtype != torch.bool:
        axis, only = given[0]
        return take(x, axis, from_start(only, x.size(axis)))
    indexing = Indexing.of(x, indices)
    return take(indexing.rows, 0, indexing.index).permute(indexing.result_order())


@converts("masked_scatter", kind=Kind.MOVES)
def masked_scatter(call: Call, x: Value, mask: Value, source: Value) -> Value:
    if 0 in source.shape:
        return where(mask, x, x)
    mask = mask & movement.full(call.network, x.sizes(), True, torch.bool)  # broadcasts both ways
    counted = cumulative_sum(flatten(mask).to(torch.int32), 0)
    picked = take(flatten(source), 0, maximum(counted - 1, 0))
    return where(mask, picked.reshape(mask.sizes()), x)


@converts(
    "_embedding_bag",
    "_embedding_bag_forward_only",
    limits="Only the first result. Takes bags * ids * width memory.",
)
def embedding_bag(
    call: Call,
    table: Value,
    ids: Value,
    offsets: Value,
    _scale_gradient: bool,
    mode: int,
    _sparse: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding_index: int,
) -> tuple[Value, None, None, None]:
    if any(map(call.uses, (1, 2, 3))):
        raise Refusal("it uses a result that is meant for the backward pass")
    offsets, places = offsets.to(torch.int64), iota(call.network, ids.size(0))
    if not include_last_offset:
        offsets = movement.concatenate(
            [offsets, call.value(ids.size(0), torch.int64).with_rank(1)], 0
        )
    bags = offsets.size(0) - 1
    starts, ends = (movement.narrow(offsets, 0, first, bags).unsqueeze(1) for first in (0, 1))
    member = ((places >= starts) & (places < ends) & ~ids.eq(padding_index)).unsqueeze(2)
    rows = take(table, 0, ids)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    count = reduce(member.to(rows.dtype), "SUM", [1])
    if mode == 2:
        result = where(count > 0, reduce(where(member, rows, -math.inf), "MAX", [1]), 0)
    else:
        result = reduce(where(member, rows, 0), "SUM", [1])
    return result / maximum(count, 1) if mode == 1 else result, None, None, None


@converts("one_hot", limits="The number of classes is given.")
def one_hot(call: Call, ids: Value, classes: Size) -> Value:
    return ids.unsqueeze(-1).eq(iota(call.network, classes))
