"""Layers that move elements without changing them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _trt
from .._errors import Refusal
from .._network import Network
from .._trt import trt
from .arithmetic import axes_mask, minimum, where
from .value import Operand, Size, Value, as_value, product, result_of, static_sizes, vector


def window(
    x: Value,
    spans: Mapping[int, tuple[Size, Size, Size]],
    mode: str = "STRICT_BOUNDS",
    fill: Operand = 0,
) -> Value:
    """Takes `(start, length, step)` on each axis named; `mode` says what lies beyond the ends."""
    if not spans:
        return x
    if mode == "FILL" and x.dtype == torch.bool:
        return window(x.to(torch.int32), spans, mode, x.scalar(fill)).to(torch.bool)
    named = {axis % x.rank: span for axis, span in spans.items()}
    rows = [named.get(axis) or (0, x.size(axis), 1) for axis in range(x.rank)]
    columns = [[row[index] for row in rows] for index in range(3)]
    static = [static_sizes(column) for column in columns]
    layer = x.network.trt.add_slice(x.trt, *(each or (1,) * x.rank for each in static))
    for index, column in enumerate(columns):
        if static[index] is None:
            layer.set_input(index + 1, vector(x.network, column).trt)
    layer.mode = getattr(trt.SampleMode, mode)
    if mode == "FILL":
        layer.set_input(4, x.scalar(fill).trt)
    return x.result(layer)


def narrow(x: Value, axis: int, start: Size, length: Size, step: Size = 1) -> Value:
    return window(x, {axis: (start, length, step)})


def pad(
    x: Value, amounts: Mapping[int, tuple[Size, Size]], mode: str = "FILL", fill: Operand = 0
) -> Value:
    """Adds `(before, after)` elements to each axis named; a negative amount crops."""
    spans = {
        axis: (-before, x.size(axis) + (before + after), 1)
        for axis, (before, after) in amounts.items()
        if static_sizes([before, after]) != (0, 0)
    }
    return window(x, spans, mode, fill)


def expand(x: Value, sizes: Sequence[Size]) -> Value:
    """Broadcasts to `sizes`, in which -1 keeps an axis."""
    x = x.with_rank(len(sizes))
    spans: dict[int, tuple[Size, Size, Size]] = {}
    for axis, (have, want) in enumerate(zip(x.shape, sizes, strict=True)):
        if have > 1 or have == 0 or (isinstance(want, int) and want in (-1, have)):
            continue
        length: Any = x.size(axis)
        step = 0 if have == 1 else minimum(abs(length - 1), 1)
        spans[axis] = (0, want, step)
    return window(x, spans)


def broadcast(values: Sequence[Value]) -> list[Value]:
    """Integer tensors, each with the shape of their sum."""
    zeros = values[0] * 0
    for value in values[1:]:
        zeros = zeros + value * 0
    return [value + zeros for value in values]


def full(network: Network, sizes: Sequence[Size], fill: Operand, dtype: torch.dtype) -> Value:
    return expand(as_value(network, fill, dtype), sizes)


def iota(network: Network, length: Size) -> Value:
    """0, 1, ... in int64."""
    if isinstance(length, int):
        return Value(network, torch.arange(length, device="cpu"))

    def count() -> Value:
        layer = network.trt.add_fill((1,), trt.FillOperation.LINSPACE, trt.DataType.INT64)
        layer.set_input(0, vector(network, [length]).trt)
        layer.set_input(1, as_value(network, 0, torch.int64).trt)
        layer.set_input(2, vector(network, [1]).trt)
        return result_of(network, layer)

    return length.shared("iota", count)


def along(line: Value, axis: int, rank: int) -> Value:
    """A vector laid on one axis of a tensor of this rank, to broadcast over the others."""
    return line.unsqueeze(*(other for other in range(rank) if other != axis % rank))


def positions(x: Value, axis: int) -> Value:
    """The index of each element of `x` on `axis`, ready to broadcast."""
    return along(iota(x.network, x.size(axis)), axis, x.rank)


def flatten(x: Value, first: int = 0, last: int = -1) -> Value:
    if x.rank == 0:
        return x.with_rank(1)
    first, last = first % x.rank, last % x.rank
    if first == last:
        return x
    sizes = x.sizes()
    return x.reshape([*sizes[:first], product(sizes[first : last + 1]), *sizes[last + 1 :]])


def concatenate(values: Sequence[Value], axis: int) -> Value:
    if len(values) == 1:
        return values[0]
    layer = values[0].network.trt.add_concatenation([value.trt for value in values])
    layer.axis = axis % values[0].rank
    return values[0].result(layer)


def stack(values: Sequence[Value], axis: int) -> Value:
    return concatenate([value.unsqueeze(axis) for value in values], axis)


def from_start(index: Value, length: Size) -> Value:
    """`index` in int64 with negative entries counted from the end, which TensorRT does not do."""
    index = index.to(torch.int64)
    if index.constant is not None:
        negative = index.constant < 0
        if not negative.any():
            return index
        if isinstance(length, int):
            return Value(index.network, index.constant + negative * length)
    return where(index < 0, index + length, index)


def take(x: Value, axis: int, index: Size) -> Value:
    """Replaces `axis` by the axes of `index`."""
    index = index if isinstance(index, Value) else x.scalar(index, torch.int64)
    return x.result(x.network.trt.add_gather(x.trt, index.trt, axis % x.rank))


def take_along(x: Value, axis: int, index: Value) -> Value:
    """`torch.gather`, for an index as long as `x` on every other axis."""
    layer = x.network.trt.add_gather_v2(x.trt, index.trt, trt.GatherMode.ELEMENT)
    layer.axis = axis % x.rank
    return x.result(layer)


def put_along(x: Value, axis: int, index: Value, updates: Value) -> Value:
    """`torch.scatter`, for an index of the shape of `updates`."""
    if x.dtype == torch.bool:
        wide = put_along(x.to(torch.int32), axis, index, updates.to(torch.int32))
        return wide.to(torch.bool)
    layer = x.network.trt.add_scatter(x.trt, index.trt, updates.trt, trt.ScatterMode.ELEMENT)
    layer.axis = axis % x.rank
    return x.result(layer)


def put(x: Value, axis: int, index: Value, updates: Value) -> Value:
    """`torch.index_copy`: the slices of `updates` go where the vector `index` says."""
    spread = expand(along(index, axis, x.rank), updates.sizes())
    return put_along(x, axis, spread, updates)


def check_top_k(k: int) -> None:
    if k > _trt.MAX_TOP_K:
        raise Refusal(f"it needs the top {k} elements, and TensorRT gives {_trt.MAX_TOP_K}")


def top_k(x: Value, k: Size, axis: int, largest: bool = True) -> tuple[Value, Value]:
    """Sorted values and their int64 indices. Of equal values the first comes first."""
    if isinstance(k, int):
        check_top_k(k)
    if x.rank < 2:
        extra = range(2 - x.rank)
        values, indices = top_k(x.with_rank(2), k, 1, largest)
        return values.squeeze(*extra), indices.squeeze(*extra)
    if isinstance(k, int) and k == 0:
        nothing = narrow(x, axis, 0, 0)
        return nothing, nothing.to(torch.int64)
    source = x.to(torch.int32) if x.dtype == torch.bool else x
    kind = trt.TopKOperation.MAX if largest else trt.TopKOperation.MIN
    count = k if isinstance(k, int) else 1
    layer = x.network.trt.add_topk(source.trt, kind, count, axes_mask([axis], x.rank))
    if isinstance(k, Value):
        layer.set_input(1, k.to(torch.int32).trt)
    return x.result(layer).to(x.dtype), x.result(layer, 1).to(torch.int64)


def sliding(x: Value, axis: int, size: int, stride: int, dilation: int = 1) -> Value:
    """Replaces `axis` by two: the windows that fit, and the elements of each."""
    count = (x.size(axis) - (dilation * (size - 1) + 1)) // stride + 1
    starts = iota(x.network, count).unsqueeze(1) * stride
    return take(x, axis, starts + iota(x.network, size) * dilation)
