"""Functions that treat each element on its own."""

from typing import Any

import torch
import torch.nn.functional as F

from .._functions import written_by
from .._ops import LocalShard, apply_dropout
from .._rng import draw_seed
from .._sharding import axes_of, shape_of
from ._call import Call, broadcast_layout, layout_of, resized
from ._value import ShardedValue, shard_of, wrap, written


def elementwise(call: Call) -> Any:
    """Broadcast the operands against the shard of the target, or of the most sharded one."""
    if call.name == "where" and len(call.args) + len(call.kwargs) < 3:
        return NotImplemented
    layouts = [layout_of(tensor) for tensor in call.tensors]
    layout = layouts[0] if layouts.count(layouts[0]) == len(layouts) else broadcast_layout(layouts)
    if (target := written_by(call.func, call.args, call.kwargs)) is not None:
        if type(target) is not ShardedValue or layout is None or shape_of(layout) != target.shape:
            return NotImplemented
        layout = target.sharding
    if layout is None or not axes_of(layout):
        return NotImplemented
    local = call.run(lambda tensor: call.aligned(tensor, layout))
    if local is NotImplemented:
        return local
    if target is None:
        return wrap(call.scope, LocalShard(local, layout))
    written(target, target.memory)
    return target


def convert(call: Call) -> Any:
    """Change the dtype or memory format of the shard, or make one like it."""
    value = call.args[0] if call.args else None
    if type(value) is not ShardedValue:  # a value serves as the example of a type
        return call.run(lambda t: t.local if type(t) is ShardedValue else t)
    local, layout = shard_of(value)
    result = call.run(lambda t: local if t is value else getattr(t, "local", t))
    if result is local or not isinstance(result, torch.Tensor):
        return value if result is local else result
    if result.device != local.device:
        return NotImplemented
    return wrap(call.scope, LocalShard(result, layout))


def alias(call: Call) -> Any:
    """The same memory without the history."""
    (value,) = call.tensors
    assert type(value) is ShardedValue
    local, layout = shard_of(value)
    return wrap(call.scope, LocalShard(call.run(lambda _: local), layout), value.memory)


def _new_tensor(call: Call) -> Any:
    """`x.new_zeros(size)` and its kin: sharded like `x` where they have its sharded sizes."""
    value, *sizes = call.args
    if len(call.tensors) > 1 or not sizes:
        return NotImplemented
    shape, layout = sizes[0] if isinstance(sizes[0], list | tuple) else sizes, value.sharding
    if len(shape) != len(layout) or shape_of(layout := resized(layout, shape)) != tuple(shape):
        return call.run(lambda _: value.local)
    local = call.func(value.local, call.transport.position.local_shape(layout), **call.kwargs)
    return call.result(local, layout)


def _dropout(call: Call) -> Any:
    """Inside a pair, draw the shard's mask. Elsewhere draw all of it, as one process does."""
    options = call.bind("input", "p", "training", "inplace")
    if call.func is not F.dropout or options is None or not 0 <= options["p"] <= 1:
        return NotImplemented
    x, p = options["input"], options["p"]
    if not options["training"] or p == 0:
        return x
    shard = shard_of(x)
    if call.scope.draws_by_position():
        dropped = drop_by_position(call, shard, p)
    elif type(x) is not ShardedValue:
        return NotImplemented
    else:
        # torch draws in the order of memory, which a transposed input keeps.
        order = sorted(range(x.ndim), key=lambda dim: -shard.local.stride()[dim])
        ones = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).fill_(1)
        mask = F.dropout(ones, p)
        dropped = shard.local * call.aligned(mask, shard.layout)
    if not options["inplace"]:
        return call.result(dropped, shard.layout)
    shard.local.copy_(dropped)
    if type(x) is ShardedValue:
        written(x, x.memory)
    return x


def drop_by_position(call: Call, shard: LocalShard, p: float) -> torch.Tensor:
    """Dropout whose mask depends on torch's generator and each element's place in the whole."""
    return apply_dropout(shard, call.transport.position, draw_seed(), p)


RULES = {
    **dict.fromkeys(("new_zeros", "new_ones", "new_empty"), _new_tensor),
    "dropout": _dropout,
}
