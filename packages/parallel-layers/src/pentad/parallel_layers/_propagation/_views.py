"""Reshapes, slices and concatenations, through which a sharding is followed index by index."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._functions import dimensions
from .._ops import LocalShard, redistribute
from .._sharding import (
    DimSharding,
    axes_of,
    from_owners,
    owners_of,
    replicated,
    reshaped,
    sectioned,
    sliced,
)
from ._call import Call, layout_of, resized
from ._pointwise import elementwise
from ._value import ShardedValue, in_layout, shard_of, wrap

_ALL = slice(None)


def _of_a_value(rule: Callable[[Call, ShardedValue], Any]) -> Callable[[Call], Any]:
    """Apply a rule only where the first argument is sharded."""

    def checked(call: Call) -> Any:
        value = call.args[0] if call.args else None
        if type(value) is not ShardedValue or not axes_of(value.sharding):
            return NotImplemented
        return rule(call, value)

    return checked


def _scalar_arguments(call: Call) -> bool:
    return len(call.tensors) == 1 or call.name.endswith("_as")


def _reshape(call: Call, value: ShardedValue) -> Any:
    if not value.numel() or not _scalar_arguments(call):
        return NotImplemented
    twin, layout, position = call.on_shapes(), value.sharding, call.transport.position
    shape, last = tuple(twin.shape), layout[-1]
    one_head = shape == (*value.shape[:-1], 1, last.size) and call.name != "unsqueeze"
    if one_head and last.axes:  # which one rank then takes, as it would one of several
        head = from_owners(position.shape, last.axes, owners_of(position.shape, last)[:1])
        owners = owners_of(position.shape, head).repeat(last.size)
        before = (*layout[:-1], from_owners(position.shape, last.axes, owners))
        after = (*layout[:-1], head, DimSharding(last.size))
    elif (layouts := reshaped(position.shape, layout, shape)) is None or twin.dtype != value.dtype:
        return NotImplemented
    else:
        before, after = layouts
    shard, memory = in_layout(value, before)
    local = shard.local.reshape(position.local_shape(after))
    return wrap(call.scope, LocalShard(local, after), memory)


def _permute(call: Call, value: ShardedValue) -> Any:
    sizes = call.run(lambda _: torch.empty(tuple(range(value.ndim)), device="meta")).shape
    local, layout = shard_of(value)
    shard = LocalShard(local.permute(sizes), tuple(layout[dim] for dim in sizes))
    return wrap(call.scope, shard, value.memory)


def _index(call: Call, value: ShardedValue, index: Any) -> Any:
    """Index with integers, slices, None and Ellipsis."""
    items = list(index) if type(index) is tuple else [index]
    items = [int(i) if _is_integer_scalar(i) else i for i in items]
    if not all(item is None or item is ... or type(item) in (int, slice) for item in items):
        return NotImplemented
    torch.empty(value.shape, device="meta")[tuple(items)]  # torch checks the bounds
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [_ALL] * (value.ndim - sum(i is not None and i is not ... for i in items))
    local, layout = shard_of(value)
    owns, inner, after, picked = iter(layout), [], [], []
    for item in items:
        own = DimSharding(1) if item is None else next(owns)
        if item is None or item == _ALL:
            after.append(own)
        elif own.axes:
            taken = range(own.size)[item]
            if isinstance(taken, int):
                taken = range(taken, taken + 1)
                picked.append(len(after))
            if (part := sliced(call.transport.position, own, taken)) is None:
                return NotImplemented
            item = part.local
            after.append(part.sharding)
        elif type(item) is slice:
            after.append(DimSharding(len(range(own.size)[item])))
        inner.append(item)
    result = wrap(call.scope, LocalShard(local[tuple(inner)], tuple(after)), value.memory)
    if not picked:
        return result
    # One rank holds what an integer picks from a sharded dimension, and sends it to the others.
    assert type(result) is ShardedValue
    spread = tuple(DimSharding(1) if dim in picked else own for dim, own in enumerate(after))
    shard, memory = in_layout(result, spread)
    rest = tuple(own for dim, own in enumerate(after) if dim not in picked)
    return wrap(call.scope, LocalShard(shard.local.squeeze(picked), rest), memory)


def _is_integer_scalar(item: object) -> bool:
    return type(item) is torch.Tensor and item.ndim == 0 and item.dtype == torch.int64


def _get_item(call: Call, value: ShardedValue) -> Any:
    index = call.args[1]
    first, *rest = index if type(index) is tuple and index else (index,)
    rows = type(first) is torch.Tensor and first.ndim == 1
    if rows and not value.sharding[0].axes and all(i is ... or i is _ALL for i in rest):
        local, layout = shard_of(value)
        return call.result(local[index], layout)
    return _index(call, value, index)


def _set_item(call: Call, value: ShardedValue) -> Any:
    _, index, source = call.args
    if (view := _index(call, value, index)) is NotImplemented:
        return NotImplemented
    write = torch.Tensor.copy_ if isinstance(source, torch.Tensor) else torch.Tensor.fill_
    done = elementwise(Call(call.scope, write, (view, source), {}))
    return done if done is NotImplemented else None


def _along(call: Call, value: ShardedValue, dim: int, item: int | slice) -> Any:
    return _index(call, value, (*[_ALL] * (dim % value.ndim), item))


def _select(call: Call, value: ShardedValue) -> Any:
    options = call.bind("input", "dim", "index" if call.name == "select" else "start", "length")
    if options is None or len(call.tensors) > 1:
        return NotImplemented
    call.on_shapes()
    if call.name == "select":
        return _along(call, value, options["dim"], options["index"])
    start = options["start"] + value.shape[options["dim"]] * (options["start"] < 0)
    return _along(call, value, options["dim"], slice(start, start + options["length"]))


def _split(call: Call, value: ShardedValue) -> Any:
    if len(call.tensors) > 1:
        return NotImplemented
    pieces, place = call.on_shapes(), 1 if call.name == "unbind" else 2
    dim = call.args[place] if len(call.args) > place else call.kwargs.get("dim", 0)
    if call.name == "unbind":
        return tuple(_along(call, value, dim, at) for at in range(len(pieces)))
    ends = itertools.accumulate((piece.shape[dim] for piece in pieces), initial=0)
    return tuple(_along(call, value, dim, slice(*pair)) for pair in itertools.pairwise(ends))


def _expand(call: Call, value: ShardedValue) -> Any:
    if not _scalar_arguments(call):
        return NotImplemented
    shape, (local, layout) = call.on_shapes().shape, shard_of(value)
    extra = len(shape) - value.ndim
    after = list(resized((*replicated(shape[:extra]), *layout), shape))
    grown = [dim for dim, own in enumerate(layout, extra) if own.size != shape[dim]]
    for dim, own in enumerate(layout, extra):
        if own.axes and own.size == 1 and (later := [at for at in grown if at >= dim]):
            # The one key-value head of multi-query attention: each rank repeats it for its share.
            if len(axes_of(layout)) > len(own.axes):
                return NotImplemented
            after[dim], after[later[0]] = DimSharding(1), DimSharding(shape[later[0]], own.axes)
            local = redistribute(
                call.transport, LocalShard(local, layout), replicated(value.shape), (), own.axes
            ).local
    local = local.expand(call.transport.position.local_shape(tuple(after)))
    return wrap(call.scope, LocalShard(local, tuple(after)), value.memory)


def _repeat_interleave(call: Call, value: ShardedValue) -> Any:
    options = call.bind("input", "repeats", "dim")
    dims = options and dimensions(options.get("dim"), value.ndim)
    if not options or not dims or type(repeats := options["repeats"]) is not int or repeats < 1:
        return NotImplemented
    (dim,), (local, layout), mesh = dims, shard_of(value), call.transport.position.shape
    if (own := layout[dim]).axes:
        own = from_owners(mesh, own.axes, owners_of(mesh, own).repeat(repeats))
    return call.result(local.repeat_interleave(repeats, dim), _with(layout, dim, own))


def _repeat(call: Call, value: ShardedValue) -> Any:
    shape, (local, layout) = call.on_shapes().shape, shard_of(value)
    layout = (*replicated(shape[: len(shape) - value.ndim]), *layout)
    if any(own.axes and own.size != size for own, size in zip(layout, shape, strict=True)):
        return NotImplemented
    return call.result(call.run(lambda _: local), layout)


def _as_complex(call: Call, value: ShardedValue) -> Any:
    local, layout = shard_of(value)
    if call.name == "view_as_real":
        return wrap(
            call.scope, LocalShard(call.func(local), (*layout, DimSharding(2))), value.memory
        )
    if layout[-1].axes:
        return NotImplemented
    return wrap(call.scope, LocalShard(call.func(local), layout[:-1]), value.memory)


def _join(call: Call) -> Any:
    options = call.bind("tensors", "dim")
    layout = next((each for each in map(layout_of, call.tensors) if axes_of(each)), None)
    stacks = call.name == "stack"
    dims = options and layout and dimensions(options.get("dim", 0), len(layout) + stacks)
    if not layout or not dims:
        return NotImplemented
    (dim,), mesh = dims, call.transport.position.shape
    # A KV cache starts as an empty vector, which `cat` skips.
    tensors = [t for t in call.tensors if stacks or t.shape != (0,) or len(layout) == 1]
    if any(tensor.ndim != len(layout) for tensor in tensors):
        return NotImplemented
    targets = [layout] * len(tensors)
    after = (*layout[:dim], DimSharding(len(tensors)), *layout[dim:])
    if not stacks:
        axes = layout[dim].axes
        sections = [layout_of(tensor)[dim] for tensor in tensors]
        sections = [own if own.axes == axes else DimSharding(own.size, axes) for own in sections]
        targets = [_with(layout, dim, section) for section in sections]
        after = _with(layout, dim, sectioned(mesh, tuple(sections))) if axes else layout
    pairs = list(zip(tensors, targets, strict=True))
    if any(tensor.shape != tuple(own.size for own in target) for tensor, target in pairs):
        return NotImplemented
    shards = {id(tensor): call.aligned(tensor, target) for tensor, target in pairs}
    return call.result(call.run(lambda t: shards.get(id(t), getattr(t, "local", t))), after)


def _with(layout: Sequence[DimSharding], dim: int, own: DimSharding) -> tuple[DimSharding, ...]:
    return (*layout[:dim], own, *layout[dim + 1 :])


_RESHAPES = "view reshape flatten unflatten squeeze unsqueeze view_as reshape_as"
_PERMUTATIONS = "T mT t transpose swapaxes swapdims permute movedim moveaxis"
RULES = {
    **{
        name: _of_a_value(rule)
        for names, rule in [
            (_RESHAPES, _reshape),
            (_PERMUTATIONS, _permute),
            ("__getitem__", _get_item),
            ("__setitem__", _set_item),
            ("select narrow", _select),
            ("split split_with_sizes chunk unbind", _split),
            ("expand expand_as broadcast_to", _expand),
            ("repeat_interleave", _repeat_interleave),
            ("repeat", _repeat),
            ("view_as_real view_as_complex", _as_complex),
        ]
        for name in names.split()
    },
    **dict.fromkeys(("cat", "concat", "concatenate", "stack"), _join),
}
