"""Kernels of the layers that move, pick or describe elements."""

from __future__ import annotations

import torch
from torch import Tensor

from .._trt import ILayer
from .kernels import given, kernel, read


@kernel("CONSTANT", "IConstantLayer")
def constant(layer: ILayer) -> Tensor:
    values = read(layer.weights)
    return (torch.empty(0) if values is None else values).reshape(tuple(layer.shape))


@kernel("IDENTITY", "IIdentityLayer")
@kernel("CAST", "ICastLayer")
def identity(layer: ILayer, x: Tensor) -> Tensor:
    return x  # every result is cast to the dtype of its tensor


@kernel("SHAPE", "IShapeLayer")
def shape(layer: ILayer, x: Tensor) -> Tensor:
    return torch.tensor(x.shape, dtype=torch.int64)


@kernel("SHUFFLE", "IShuffleLayer")
def shuffle(layer: ILayer, x: Tensor, sizes: Tensor | None = None) -> Tensor:
    x = x.permute([layer.first_transpose[axis] for axis in range(x.dim())])
    dims = None if sizes is not None else layer.reshape_dims
    if sizes is not None or (dims is not None and dims.__len__() >= 0):
        wanted = given(sizes, layer, "reshape_dims")
        if layer.zero_is_placeholder:
            wanted = [size or x.shape[axis] for axis, size in enumerate(wanted)]
        x = x.reshape(wanted)
    return x.permute([layer.second_transpose[axis] for axis in range(x.dim())])


@kernel("SQUEEZE", "ISqueezeLayer")
def squeeze(layer: ILayer, x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    places = axes.flatten().tolist()
    if any(x.shape[axis] != 1 for axis in places):
        raise ValueError(f"axes {places} of shape {tuple(x.shape)} are not all of length 1")
    return x.squeeze(places)


@kernel("UNSQUEEZE", "IUnsqueezeLayer")
def unsqueeze(layer: ILayer, x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted((axes.flatten() % (x.dim() + axes.numel())).tolist()):
        x = x.unsqueeze(axis)
    return x


@kernel("CONCATENATION", "IConcatenationLayer")
def concatenation(layer: ILayer, *parts: Tensor) -> Tensor:
    return torch.cat(parts, layer.axis)


@kernel("SLICE", "ISliceLayer")
def slice_(layer: ILayer, x: Tensor, *optional: Tensor | None) -> Tensor:
    start, size, stride, fill, axes = (*optional, *[None] * 5)[:5]
    starts = given(start, layer, "start")
    if axes is None and (layer.axes is None or layer.axes.__len__() <= 0):
        places = list(range(len(starts)))
    else:
        places = given(axes, layer, "axes")
    columns = (places, starts, given(size, layer, "shape"), given(stride, layer, "stride"))
    for axis, first, count, step in zip(*columns, strict=True):
        x = _slice_axis(x, axis % x.dim(), first, count, step, layer.mode.name, fill)
    return x


def _slice_axis(
    x: Tensor, axis: int, first: int, count: int, step: int, mode: str, fill: Tensor | None
) -> Tensor:
    length = x.shape[axis]
    if count < 0:
        raise ValueError(f"axis {axis} is given the negative length {count}")
    if count == 0:
        return x.narrow(axis, 0, 0)
    if step == 1 and first >= 0 and first + count <= length:
        return x.narrow(axis, first, count)
    index = first + step * torch.arange(count)
    if mode == "FILL":
        edge = x.new_zeros(()) if fill is None else fill.reshape(()).to(x.dtype)
        x = torch.cat([x, edge.expand(*x.shape[:axis], 1, *x.shape[axis + 1 :])], axis)
        index = index.where((index >= 0) & (index < length), length)
    elif mode == "WRAP":
        index = index % length
    elif mode == "CLAMP":
        index = index.clamp(0, length - 1)
    elif mode == "REFLECT":
        period = max(2 * length - 2, 1)
        index = torch.minimum(index % period, period - index % period)
    return x.index_select(axis, _in_bounds(index, x.shape[axis]))


@kernel("PADDING", "IPaddingLayer")
def padding(layer: ILayer, x: Tensor) -> Tensor:
    (top, left), (bottom, right) = layer.pre_padding_nd, layer.post_padding_nd
    return torch.nn.functional.pad(x, (left, right, top, bottom))


def _in_bounds(index: Tensor, length: int) -> Tensor:
    outside = (index < 0) | (index >= length)
    if outside.any():
        raise IndexError(f"index {int(index[outside][0])} is outside an axis of length {length}")
    return index.long()


def _coordinates(x: Tensor, index: Tensor, skipped: int = 0) -> tuple[Tensor, ...]:
    """The last axis of `index` as one tensor for each axis of `x`, after any batch axes."""
    batch = [
        torch.arange(x.shape[axis]).reshape(-1, *[1] * (index.dim() - axis - 2))
        for axis in range(skipped)
    ]
    columns = enumerate(index.unbind(-1), skipped)
    return (*batch, *(_in_bounds(column, x.shape[axis]) for axis, column in columns))


@kernel("GATHER", "IGatherLayer")
def gather(layer: ILayer, x: Tensor, index: Tensor) -> Tensor:
    if layer.mode.name == "ND":
        return x[_coordinates(x, index, layer.num_elementwise_dims)]
    axis = layer.axis
    index = _in_bounds(index, x.shape[axis])
    if layer.mode.name == "ELEMENT":
        return x.gather(axis, index)
    if layer.num_elementwise_dims:
        raise ValueError("the evaluator has no default gather with elementwise axes")
    picked = x.index_select(axis, index.flatten())
    return picked.reshape((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


@kernel("SCATTER", "IScatterLayer")
def scatter(layer: ILayer, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    if layer.mode.name == "ND":
        return x.clone().index_put(_coordinates(x, index), updates)
    return x.scatter(layer.axis, _in_bounds(index, x.shape[layer.axis]), updates)


@kernel("ONE_HOT", "IOneHotLayer")
def one_hot(layer: ILayer, index: Tensor, values: Tensor, depth: Tensor) -> Tensor:
    classes = int(depth)
    hot = index.where(index >= 0, index + classes).unsqueeze(-1) == torch.arange(classes)
    return torch.where(hot, values[1], values[0]).movedim(-1, layer.axis)


@kernel("NON_ZERO", "INonZeroLayer")
def non_zero(layer: ILayer, x: Tensor) -> Tensor:
    return x.nonzero().T


@kernel("REVERSE_SEQUENCE", "IReverseSequenceLayer")
def reverse_sequence(layer: ILayer, x: Tensor, lengths: Tensor) -> Tensor:
    axes = (layer.batch_axis, layer.sequence_axis)
    rows = x.movedim(axes, (0, 1)).clone()
    for row, length in zip(rows, lengths.tolist(), strict=True):
        row[:length] = row[:length].flip(0)
    return rows.movedim((0, 1), axes)
