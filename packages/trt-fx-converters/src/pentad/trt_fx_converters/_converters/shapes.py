"""Operators that change a tensor's shape, or the order of its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._errors import TRAINING_MODE, Refusal
from .._layers import movement
from .._layers.value import Size, Value, fixed, product
from .._lowering.call import Call
from .._lowering.registry import Kind, converts


@converts(
    "alias",
    "alias_copy",
    "clone",
    "contiguous",
    "detach",
    "detach_copy",
    "lift_fresh",
    "lift_fresh_copy",
    "resolve_conj",
    "resolve_neg",
    "prims::view_of",
    "prims::clone",
    kind=Kind.MOVES,
    takes_complex=True,
)
def identity(call: Call, x: Value) -> Value:
    return x


@converts(
    "dropout",
    "native_dropout",
    "feature_dropout",
    "alpha_dropout",
    "feature_alpha_dropout",
    kind=Kind.MOVES,
    limits="Not in training mode.",
)
def dropout(call: Call, x: Value, probability: float, train: bool | None) -> Any:
    if probability != 0 and train is not False:
        raise Refusal(f"dropout is {TRAINING_MODE}")
    if isinstance(call.result, torch.Tensor):
        return x
    return x, movement.full(call.network, x.sizes(), True, torch.bool) if call.uses(1) else None


def _parts(call: Call) -> list[int]:
    """The last axis that a complex tensor has here, and its user does not see."""
    return [2] if call.example(0).is_complex() else []


@converts("view", "view_copy", "reshape", "_unsafe_view", kind=Kind.MOVES, takes_complex=True)
def reshape(call: Call, x: Value, sizes: Sequence[Size]) -> Value:
    known = [size if isinstance(size, int) else None for size in call.result.shape]
    wanted = [size if length is None else length for size, length in zip(sizes, known, strict=True)]
    return x.reshape([*wanted, *_parts(call)])


@converts("view_as", "reshape_as", kind=Kind.MOVES)
def reshape_as(call: Call, x: Value, other: Value) -> Value:
    return x.reshape(other.sizes())


@converts("flatten.using_ints", kind=Kind.MOVES)
def flatten(call: Call, x: Value, first: int, last: int) -> Value:
    return movement.flatten(x, first, last)


@converts("unflatten.int", kind=Kind.MOVES)
def unflatten(call: Call, x: Value, dim: int, parts: Sequence[Size]) -> Value:
    dim, sizes = dim % x.rank, x.sizes()
    return reshape(call, x, [*sizes[:dim], *parts, *sizes[dim + 1 :]])


@converts("resize", "resize_", kind=Kind.MOVES, limits="Cannot grow. Sizes are static.")
def resize(call: Call, x: Value, sizes: Sequence[Size], *, memory_format: Any) -> Value:
    have, want = (fixed(product(each), "the size") for each in (x.sizes(), sizes))
    if want > have:
        raise Refusal("it grows a tensor, which leaves the new elements undefined")
    if memory_format not in (None, torch.contiguous_format) or not call.example(0).is_contiguous():
        raise Refusal("its result depends on a layout in memory that is not contiguous")
    return movement.narrow(movement.flatten(x), 0, 0, want).reshape(sizes)


@converts("permute", "permute_copy", "prims::transpose", kind=Kind.MOVES, takes_complex=True)
def permute(call: Call, x: Value, order: Sequence[int]) -> Value:
    return x.permute([*(axis % len(order) for axis in order), *range(len(order), x.rank)])


@converts("transpose.int", kind=Kind.MOVES, takes_complex=True)
def transpose(call: Call, x: Value, first: int, second: int) -> Value:
    order = list(range(call.result.dim()))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(call, x, order)


@converts("t", "numpy_T", kind=Kind.MOVES)
def reverse_axes(call: Call, x: Value) -> Value:
    return x.permute(range(x.rank)[::-1])


@converts("unsqueeze", kind=Kind.MOVES, takes_complex=True)
def unsqueeze(call: Call, x: Value, dim: int) -> Value:
    return x.unsqueeze(dim % call.result.dim())


@converts(
    "squeeze",
    "squeeze.dim",
    "squeeze.dims",
    "prims::squeeze",
    kind=Kind.MOVES,
    limits="A dynamic axis is kept, as torch.export keeps it.",
    takes_complex=True,
)
def squeeze(call: Call, x: Value, dims: int | Sequence[int] | None = None) -> Value:
    rank = call.example(0).dim()
    axes = range(rank) if dims is None else [dims] if isinstance(dims, int) else dims
    return x.squeeze(*(axis % rank for axis in axes if rank and x.shape[axis % rank] == 1))


@converts("expand", "broadcast_to", kind=Kind.MOVES)
def expand(call: Call, x: Value, sizes: Sequence[Size]) -> Value:
    x = x.with_rank(len(sizes))
    before, after = call.example(0).shape, call.result.shape
    before = (1,) * (len(after) - len(before)) + tuple(before)
    # An axis with one symbol on both sides needs no layer.
    pairs = zip(sizes, before, after, strict=True)
    return movement.expand(x, [-1 if str(old) == str(new) else size for size, old, new in pairs])


@converts("expand_as", kind=Kind.MOVES)
def expand_as(call: Call, x: Value, other: Value) -> Value:
    return expand(call, x, other.sizes())


@converts("prims::broadcast_in_dim", kind=Kind.MOVES)
def broadcast_in_dim(call: Call, x: Value, sizes: Sequence[Size], kept: Sequence[int]) -> Value:
    return movement.expand(x.unsqueeze(*(a for a in range(len(sizes)) if a not in kept)), sizes)


@converts("repeat", kind=Kind.MOVES)
def repeat(call: Call, x: Value, counts: Sequence[Size]) -> Value:
    x = x.with_rank(len(counts))
    spans: dict[int, tuple[Size, Size, Size]] = {
        axis: (0, x.size(axis) * count, 1) for axis, count in enumerate(counts) if count != 1
    }
    return movement.window(x, spans, "WRAP")


@converts("repeat_interleave.self_int", kind=Kind.MOVES)
def repeat_interleave(call: Call, x: Value, count: Size, dim: int | None) -> Value:
    if dim is None or x.rank == 0:
        x, dim = movement.flatten(x), 0
    return movement.take(x, dim, movement.iota(call.network, x.size(dim) * count) // count)


@converts("cat", "concat", "concatenate", "prims::cat", kind=Kind.MOVES)
def cat(call: Call, parts: Sequence[Value], dim: int) -> Value:
    # torch lets an empty vector stand among tensors of any shape.
    kept = [part for part in parts if part.shape != (0,)] or parts[:1]
    return movement.concatenate([call.value(part) for part in kept], dim)


@converts("stack", kind=Kind.MOVES)
def stack(call: Call, parts: Sequence[Value], dim: int) -> Value:
    return movement.stack([call.value(part) for part in parts], dim)
