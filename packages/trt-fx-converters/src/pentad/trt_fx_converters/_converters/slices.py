"""Operators that read or replace a regular part of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Refusal
from .._layers import movement
from .._layers.arithmetic import maximum, minimum, where
from .._layers.movement import flatten, iota, narrow, positions, put, take
from .._layers.value import Size, Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_BEYOND_ANY_AXIS = 1 << 31


def _axis(call: Call, dim: int) -> int:
    """Counted from the front, since a complex tensor has one more axis here."""
    return dim % max(int(call.example(0).dim()), 1)


def _bound(index: Size, length: Size) -> Size:
    """Python's rule for an end of a slice."""
    if isinstance(index, Value):
        return minimum(maximum(where(index < 0, index + length, index), 0), length)
    if index == 0 or index >= _BEYOND_ANY_AXIS:
        return length if index else 0
    return (
        minimum(length, index) if index > 0 else maximum(length + max(index, -_BEYOND_ANY_AXIS), 0)
    )


def _span(length: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size]:
    first = 0 if start is None else _bound(start, length)
    last = length if end is None else _bound(end, length)
    count = last if isinstance(first, int) and first == 0 else maximum(last - first, 0)
    return first, count if step == 1 else (count + (step - 1)) // step


@converts("slice.Tensor", "slice_copy.Tensor", kind=Kind.MOVES, takes_complex=True)
def slice_(
    call: Call, x: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    dim = _axis(call, dim)
    length = x.size(dim)
    first, count = _span(length, start, end, step)
    if count is length or count == length:
        return x
    # With a static count, TensorRT knows the length too, as a convolution that follows needs.
    known = call.result.shape[dim]
    return narrow(x, dim, first, known if isinstance(known, int) else count, step)


def _position(x: Value, dim: int, index: Size) -> Size:
    if isinstance(index, Value):
        return movement.from_start(index, x.size(dim))
    return index if index >= 0 else x.size(dim) + index


@converts("narrow", kind=Kind.MOVES, takes_complex=True)
def narrow_(call: Call, x: Value, dim: int, start: Size, length: Size) -> Value:
    dim = _axis(call, dim)
    return narrow(x, dim, _position(x, dim, start), length)


@converts("select.int", "select_copy.int", kind=Kind.MOVES, takes_complex=True)
def select(call: Call, x: Value, dim: int, index: Size) -> Value:
    dim = _axis(call, dim)
    return take(x, dim, _position(x, dim, index))


@converts("split_with_sizes", "split_with_sizes_copy", kind=Kind.MOVES)
def split_with_sizes(call: Call, x: Value, lengths: Sequence[Size], dim: int) -> list[Value | None]:
    starts = itertools.accumulate(lengths, initial=0)
    return [
        narrow(x, dim, start, length) if call.uses(index) else None
        for index, (length, start) in enumerate(zip(lengths, starts, strict=False))
    ]


@converts("split.Tensor", "unsafe_split.Tensor", kind=Kind.MOVES)
def split(call: Call, x: Value, length: Size, dim: int) -> list[Value | None]:
    whole = len(call.result) - 1
    return split_with_sizes(call, x, [*[length] * whole, x.size(dim) - length * whole], dim)


@converts("chunk", kind=Kind.MOVES)
def chunk(call: Call, x: Value, count: int, dim: int) -> list[Value | None]:
    return split(call, x, (x.size(dim) + (count - 1)) // count, dim)


@converts("unbind.int", kind=Kind.MOVES)
def unbind(call: Call, x: Value, dim: int) -> list[Value | None]:
    return [take(x, dim, index) if call.uses(index) else None for index in range(len(call.result))]


@converts("flip", "prims::rev", kind=Kind.MOVES)
def flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    axes = [axis for axis in dims if x.rank and x.shape[axis] not in (0, 1)]
    return movement.window(x, {axis: (x.size(axis) - 1, x.size(axis), -1) for axis in axes})


@converts("roll", kind=Kind.MOVES)
def roll(call: Call, x: Value, shifts: Sequence[Size], dims: Sequence[int]) -> Value:
    if 0 in x.shape or x.rank == 0:
        return x
    if not dims:
        return roll(call, flatten(x), shifts, [0]).reshape(x.sizes())
    for shift, axis in zip(shifts, dims, strict=True):
        length = x.size(axis)
        x = take(x, axis, (iota(call.network, length) - shift) % length)
    return x


@converts("unfold", "unfold_copy", kind=Kind.MOVES)
def unfold(call: Call, x: Value, dim: int, size: int, step: int) -> Value:
    if x.rank == 0:
        return narrow(x.with_rank(1), 0, 0, size)
    dim %= x.rank
    return movement.sliding(x, dim, size, step).move(dim + 1, -1)


@converts("triu", kind=Kind.MOVES)
def upper_triangle(call: Call, x: Value, diagonal: Size) -> Value:
    return where(positions(x, -1) - positions(x, -2) < diagonal, x.scalar(0), x)


@converts("tril", kind=Kind.MOVES)
def lower_triangle(call: Call, x: Value, diagonal: Size) -> Value:
    return where(positions(x, -1) - positions(x, -2) > diagonal, x.scalar(0), x)


def _diagonal(x: Value, offset: int, first: int, second: int) -> tuple[Value, Value, list[int]]:
    """`x` with the two axes last, where the diagonal lies once they are merged, and their order."""
    pair = [first % x.rank, second % x.rank]
    order = [*(axis for axis in range(x.rank) if axis not in pair), *pair]
    rows, columns = x.size(first), x.size(second)
    down, across = max(-offset, 0), max(offset, 0)
    length = maximum(minimum(rows - down, columns - across), 0)
    index = iota(x.network, length) * (columns + 1) + (columns * down + across)
    return x.permute(order), index, order


@converts("diagonal", "diagonal_copy", kind=Kind.MOVES)
def diagonal(call: Call, x: Value, offset: int, first: int, second: int) -> Value:
    moved, index, _ = _diagonal(x, offset, first, second)
    return take(flatten(moved, -2), -1, index)


@converts("diagonal_scatter", kind=Kind.MOVES)
def diagonal_scatter(
    call: Call, x: Value, new: Value, offset: int, first: int, second: int
) -> Value:
    moved, index, order = _diagonal(x, offset, first, second)
    replaced = put(flatten(moved, -2), -1, index, call.value(new)).reshape(moved.sizes())
    return replaced.permute([order.index(axis) for axis in range(x.rank)])


@converts("slice_scatter", kind=Kind.MOVES)
def slice_scatter(
    call: Call, x: Value, new: Value, dim: int, start: Size | None, end: Size | None, step: Size
) -> Value:
    length, new = x.size(dim), call.value(new)
    first, count = _span(length, start, end, step)
    if count is length or count == length:
        return new
    return put(x, dim, iota(call.network, count) * step + first, new)


@converts("select_scatter", kind=Kind.MOVES)
def select_scatter(call: Call, x: Value, new: Value, dim: int, index: Size) -> Value:
    chosen = positions(x, dim).eq(_position(x, dim, index))
    return where(chosen, call.value(new).unsqueeze(dim), x)


def _strided_index(
    call: Call, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    """For each element of a strided view of the first argument, its index among that one's."""
    source = call.example(0)
    start = source.storage_offset() if offset is None else offset
    numbers = [*source.shape, *source.stride(), source.storage_offset(), *sizes, *strides, start]
    if not all(isinstance(each, int) for each in numbers):
        raise Refusal("its sizes and strides must not be dynamic")

    def addresses(shape: Sequence[Size], steps: Sequence[Any], first: Size) -> torch.Tensor:
        found = torch.tensor(first, device="cpu")
        for size, step in zip(shape, steps, strict=True):
            found = found[..., None] + torch.arange(fixed(size, "a size"), device="cpu") * step
        return found

    held = addresses(source.shape, source.stride(), source.storage_offset()).flatten()
    wanted = addresses(sizes, strides, start)
    if not torch.isin(wanted, held).all():
        raise Refusal("it reads memory outside the tensor that it is given")
    ordered, places = held.sort()
    return call.constant(places[torch.searchsorted(ordered, wanted)])


_STATIC_LAYOUT = "Sizes are static, inputs count as contiguous, and it stays inside its argument."


@converts("as_strided", "as_strided_copy", kind=Kind.MOVES, limits=_STATIC_LAYOUT)
def as_strided(
    call: Call, x: Value, sizes: Sequence[Size], strides: Sequence[Size], offset: Size | None
) -> Value:
    return take(flatten(x), 0, _strided_index(call, sizes, strides, offset))


@converts("as_strided_scatter", kind=Kind.MOVES, limits=_STATIC_LAYOUT)
def as_strided_scatter(
    call: Call,
    x: Value,
    new: Value,
    sizes: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None,
) -> Value:
    index = flatten(_strided_index(call, sizes, strides, offset))
    return put(flatten(x), 0, index, flatten(new)).reshape(x.sizes())
