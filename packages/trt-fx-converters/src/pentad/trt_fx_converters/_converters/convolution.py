"""Convolutions and their transposes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Refusal
from .._layers import movement
from .._layers.movement import along, flatten
from .._layers.quantization import Axes
from .._layers.value import Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import trt

_STATIC = "The channels and the kernel are static. Floating point only."


def _each(values: Sequence[int], count: int, lifted: int) -> list[int]:
    """One for each spatial axis. TensorRT has no 1D convolution, so that gets a second axis."""
    values = [fixed(each, "a convolution's setting") for each in values]
    spread = list(values) * count if len(values) == 1 else list(values)
    return spread if count > 1 else [*spread, lifted]


def _layer(call: Call, add: Any, x: Value, maps: int, weight: Value, bias: Value | None) -> Any:
    """Constants become the layer's own weights where TensorRT can give those back."""

    def own(parameter: Value | None) -> Any:
        if parameter is None or parameter.constant is None or parameter.dtype == torch.bfloat16:
            return None
        return call.network._as_weights(parameter.constant)

    kernel, offsets = own(weight), own(bias)
    size = weight.shape[2:]
    layer = add(x.trt, maps, size, *(trt.Weights() if w is None else w for w in (kernel, offsets)))
    x.result(layer)
    if kernel is None:
        layer.set_input(1, weight.trt)
    if bias is not None and offsets is None:
        layer.set_input(2, bias.trt)
    return layer


def _dilated(weight: Value, dilation: Sequence[int]) -> Value:
    """The kernel with zeros between its elements."""
    for axis, gap in enumerate(dilation, 2):
        if gap == 1:
            continue
        length = (weight.shape[axis] - 1) * gap + 1
        if weight.constant is not None:
            spread = weight.constant.new_zeros(
                *weight.shape[:axis], length, *weight.shape[axis + 1 :]
            )
            spread[(slice(None),) * axis + (slice(None, None, gap),)] = weight.constant
            weight = Value(weight.network, spread)
        else:
            padded = movement.pad(weight.unsqueeze(axis + 1), {axis + 1: (0, gap - 1)})
            weight = movement.narrow(flatten(padded, axis, axis + 1), axis, 0, length)
    return weight


@converts("convolution", "_convolution", kind=Kind.PRODUCT, limits=_STATIC)
def convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    if not call.dtype.is_floating_point:
        raise Refusal("TensorRT convolves only floating-point numbers")
    if transposed and call.dtype == torch.bfloat16:  # which TensorRT cannot build
        if weight.constant is None:
            raise Refusal("TensorRT cannot transpose a bfloat16 kernel that is not constant")
        call = dataclasses.replace(call, dtype=torch.float32)
    if not weight.is_static:
        raise Refusal("the shape of the kernel must not be dynamic")
    given = weight
    count, unbatched = weight.rank - 2, x.rank < weight.rank
    x = x.with_rank(weight.rank)
    if count == 1:
        x, weight = x.unsqueeze(-1), weight.unsqueeze(-1)
    stride, dilation = _each(stride, count, 1), _each(dilation, count, 1)
    bias = None if bias is None else call.value(bias)
    if isinstance(padding, str):
        spans = zip(weight.shape[2:], dilation, strict=True)
        totals = [(size - 1) * gap * (padding == "same") for size, gap in spans]
        before, after = [n // 2 for n in totals], [n - n // 2 for n in totals]
    else:
        before = after = _each(padding, count, 0)

    definition = call.network.trt
    grown = [0] * len(stride)
    if transposed:
        if max(stride) > 1 and max(dilation) > 1:  # TensorRT cannot build both at once
            weight, dilation = _dilated(weight, dilation), [1] * len(dilation)
        # Output padding takes back some of the cropping. What goes beyond it is only bias.
        extra = _each(output_padding, count, 0)
        grown = [max(more - crop, 0) for crop, more in zip(after, extra, strict=True)]
        after = [max(crop - more, 0) for crop, more in zip(after, extra, strict=True)]
        add, maps = definition.add_deconvolution_nd, weight.shape[1] * groups
    else:
        add, maps = definition.add_convolution_nd, weight.shape[0]
    # No axis of a grouped, transposed kernel is that of the output channels.
    axes = Axes(None if transposed and groups > 1 else int(transposed))
    operands = call.operands(x, weight, axes, given)
    own_bias = None if any(grown) else bias
    layer = _layer(call, add, operands[0], maps, operands[1], own_bias)
    layer.stride_nd, layer.dilation_nd, layer.num_groups = stride, dilation, groups
    layer.pre_padding, layer.post_padding = before, after
    result = x.result(layer)
    if any(grown):
        result = movement.pad(result, {axis: (0, more) for axis, more in enumerate(grown, 2)})
        result = result if bias is None else result + along(bias, 1, result.rank)
    return result.squeeze(*([0] if unbatched else []), *([-1] if count == 1 else []))


@converts(
    *(f"conv{rank}d{overload}" for rank in (1, 2, 3) for overload in ("", ".padding")),
    kind=Kind.PRODUCT,
    limits=_STATIC,
)
def plain(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Value:
    return convolution(call, x, weight, bias, stride, padding, dilation, False, [0], groups)


@converts(
    "conv_transpose1d",
    "conv_transpose2d.input",
    "conv_transpose3d.input",
    kind=Kind.PRODUCT,
    limits=_STATIC,
)
def transposed(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    extra: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Value:
    return convolution(call, x, weight, bias, stride, padding, dilation, True, extra, groups)
