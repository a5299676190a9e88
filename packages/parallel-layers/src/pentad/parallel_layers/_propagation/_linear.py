"""Matmuls and convolutions with a weight, which are column- or row-parallel as its layout says."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from .._ops import (
    LocalShard,
    Projection,
    autocast_operand,
    first_order,
    redistribute,
    sharded_matmul,
    start_redistribute,
)
from .._sharding import Axes, DimSharding, Layout, axes_of, replicated, shape_of
from .._torch_compat import version_of
from .._transport import Transport
from ._call import Call, layout_of
from ._value import ShardedValue, shard_of, wrap


def linear(call: Call, x: torch.Tensor, weight: LocalShard, bias: torch.Tensor | None) -> Any:
    """`x @ weight.T + bias`."""
    outputs, inputs = weight.layout
    if x.shape[-1:] != (inputs.size,) or (bias is not None and bias.shape != (outputs.size,)):
        return NotImplemented  # torch broadcasts the bias, or names the mismatch
    if outputs.axes and inputs.axes:
        mode = call.scope.context.mode
        projection = Projection(weight, None if bias is None else shard_of(bias))
        split = mode.split_for(weight.layout)
        (y,) = sharded_matmul(mode, call.transport, split, shard_of(x), [projection])
        return wrap(call.scope, y)
    if outputs.axes or inputs.axes:
        return (_column if outputs.axes else _row)(call, x, weight, bias)
    if layout_of(x)[-1].axes or not axes_of(layout_of(x)):
        return NotImplemented
    local, layout = shard_of(x)
    matrix = redistribute(call.transport, weight, weight.layout, (), axes_of(layout)).local
    return call.result(F.linear(local, matrix, call.aligned(bias, (*layout[:-1], outputs))), layout)


def _column(call: Call, x: torch.Tensor, weight: LocalShard, bias: torch.Tensor | None) -> Any:
    outputs = weight.layout[0]
    shared, bias = _shared_input(call, x, outputs.axes), call.aligned(bias, (outputs,))
    if axes_of(shared.shard.layout) and weight.local.requires_grad and torch.is_grad_enabled():
        operands = (None if t is None else autocast_operand(t) for t in (weight.local, bias))
        y = _LinearOfShards.apply(shared.block, *operands, shared.shard.local, shared.regather)
    else:
        y = F.linear(shared.block, weight.local, bias)
    return wrap(call.scope, LocalShard(y, (*replicated(x.shape[:-1]), outputs)))


def _row(call: Call, x: torch.Tensor, weight: LocalShard, bias: torch.Tensor | None) -> Any:
    (outputs, inputs), mode = weight.layout, call.scope.context.mode
    everywhere = replicated(x.shape[:-1])
    tokens = everywhere
    if mode.sequence_parallel:
        tokens = call.scope.tokens
        if not axes_of(tokens) or shape_of(tokens) != x.shape[:-1]:
            tokens = mode.tokens(x.shape[:-1], inputs.axes)
    partial = F.linear(call.aligned(x, (*everywhere, inputs)), weight.local).contiguous()
    y, layout = redistribute(
        call.transport, LocalShard(partial, (*everywhere, outputs)), (*tokens, outputs), inputs.axes
    )
    if bias is not None:
        y = y + autocast_operand(call.aligned(bias, layout))
    return wrap(call.scope, LocalShard(y, layout))


@dataclass(eq=False)
class _Regather:
    """All-gathers an input again in backward, once for all the layers that took it."""

    transport: Transport
    layout: Layout
    users: int = 0
    served: int = 0
    block: torch.Tensor | None = None

    def __call__(self, local: torch.Tensor) -> torch.Tensor:
        block = self.block
        if block is None:
            target = replicated(shape_of(self.layout))
            block = start_redistribute(self.transport, local, self.layout, target)()
        self.served += 1
        self.block = block if self.served % self.users else None
        return block


@dataclass(eq=False)
class _SharedInput:
    """The whole input of column-parallel layers. Its gradient is reduced once for them all."""

    tensor: torch.Tensor
    state: tuple[object, ...]
    shard: LocalShard
    block: torch.Tensor
    regather: _Regather


def _shared_input(call: Call, x: torch.Tensor, axes: Axes) -> _SharedInput:
    version = x.memory.writes.count if type(x) is ShardedValue else version_of(x)
    state = axes, version, torch.is_grad_enabled(), torch.is_autocast_enabled(x.device.type)
    call.scope.tokens = layout_of(x)[:-1]
    earlier: Iterable[_SharedInput] = call.scope.inputs
    for shared in earlier:
        if shared.tensor is x and shared.state == state and version is not None:
            return shared
    local, layout = shard_of(x)
    shard = LocalShard(autocast_operand(local), layout)
    block = redistribute(call.transport, shard, replicated(x.shape), (), axes).local
    saved = LocalShard(shard.local.detach(), layout)
    shared = _SharedInput(x, state, saved, block, _Regather(call.transport, layout))
    call.scope.inputs.append(shared)
    return shared


class _LinearOfShards(torch.autograd.Function):
    """`F.linear` of an all-gathered input, which saves only this rank's shard of it."""

    @staticmethod
    def forward(
        ctx: Any,
        block: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        shard: torch.Tensor,
        regather: _Regather,
    ) -> torch.Tensor:
        ctx.save_for_backward(shard, weight)
        ctx.regather = regather
        regather.users += 1
        return F.linear(block, weight, bias).detach()  # no view, so that it may be written to

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (shard, weight), (need_x, _, need_bias) = ctx.saved_tensors, ctx.needs_input_grad[:3]
        rows, block = (t.unsqueeze(0).flatten(0, -2) for t in (grad, ctx.regather(shard)))
        d_bias = rows.sum(0) if need_bias else None
        return grad @ weight if need_x else None, rows.T @ block, d_bias, None, None


def _linear(call: Call) -> Any:
    options = call.bind("input", "weight", "bias")
    if options is None or options["weight"].ndim != 2:
        return NotImplemented
    return linear(call, options["input"], shard_of(options["weight"]), options.get("bias"))


def _addmm(call: Call) -> Any:
    if len(call.args) != 3 or call.kwargs or any(t.ndim != 2 for t in call.args[1:]):
        return NotImplemented
    bias, x, weight = call.args
    return linear(call, x, shard_of(weight).transposed(), bias)


def _convolution(call: Call) -> Any:
    """Column-parallel: each rank makes its own output channels."""
    if len(call.args) != 7 or call.args[-1] != 1:  # as `nn.Conv2d` calls it, with one group
        return NotImplemented
    x, weight, bias, *options = call.args
    channels, *rest = layout_of(weight)
    count = call.scope.context.mode.count(channels.axes)
    if not channels.axes or axes_of(tuple(rest)) or channels.runs or channels.size % count:
        return NotImplemented
    block = _shared_input(call, x, channels.axes).block
    y = call.func(block, shard_of(weight).local, call.aligned(bias, (channels,)), *options)
    return call.result(y, (*replicated(y.shape[: -len(rest)]), channels, *rest[1:]))


def _embedding(call: Call) -> Any:
    """A lookup in a table whose columns are sharded, as a relative bias's heads are."""
    (ids, table), options = call.args[:2], call.kwargs
    if call.func is not F.embedding or table.ndim != 2 or options["max_norm"] is not None:
        return NotImplemented
    rows, columns = layout_of(table)
    if rows.axes or not columns.axes or axes_of(layout_of(ids)):
        return NotImplemented
    ids, local = shard_of(ids).local, shard_of(table).local
    held = local.shape[1]  # the kernel takes no table without columns
    y = F.embedding(ids, F.pad(local, (0, not held)), **{**options, "sparse": False})[..., :held]
    return call.result(y, (*map(DimSharding, ids.shape), columns))


RULES = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d"), _convolution),
    "linear": _linear,
    "addmm": _addmm,
    "embedding": _embedding,
}
