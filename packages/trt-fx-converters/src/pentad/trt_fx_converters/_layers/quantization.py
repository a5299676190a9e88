"""Explicit quantize and dequantize (Q/DQ) layers, and weights that are stored quantized."""

from __future__ import annotations

from typing import NamedTuple

import torch

from .. import _trt
from .._network import Network
from .value import Value, result_of

STORAGE = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}
LARGEST = {torch.int8: 127.0, torch.float8_e4m3fn: 448.0}


class Axes(NamedTuple):
    """The axes of a product with a weight. A convolution has neither of the last two."""

    outputs: int | None  # of the weight; None if no axis is that of the output channels
    inner: int | None = None  # of the weight: the one that is summed over
    channels: int | None = None  # of the activation: likewise


class StoredWeight(NamedTuple):
    """`steps * scale`. The scale has the steps' rank, with one value along `axis`, or in groups.

    INT4 steps are held as int8.
    """

    steps: torch.Tensor
    scale: torch.Tensor
    axis: int | None
    is_int4: bool = False

    def dequantized(self) -> torch.Tensor:
        scale = self.scale
        for axis, size in enumerate(self.steps.shape):
            if 1 < scale.shape[axis] < size:
                scale = scale.repeat_interleave(size // scale.shape[axis], axis)
        return self.steps.to(torch.float32, copy=True).mul_(scale)


def scale_for(
    magnitude: torch.Tensor, storage: torch.dtype, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """`magnitude / 127` for INT8, kept positive and finite: TensorRT would accept 0 and NaN."""
    limits = torch.finfo(dtype)
    return (magnitude.double() / LARGEST[storage]).clamp(limits.tiny, limits.max).to(dtype)


def rounded(steps: torch.Tensor, storage: torch.dtype) -> torch.Tensor:
    """What a quantize layer stores for `x / scale`."""
    if storage == torch.int8:
        return steps.round().clamp_(-128, 127).to(storage)
    return steps.clamp(-LARGEST[storage], LARGEST[storage]).to(storage)


def quantize(x: Value, scale: Value, storage: torch.dtype, axis: int | None = None) -> Value:
    layer = x.network.trt.add_quantize(x.trt, scale.trt, _trt.TO_TRT[storage])
    if axis is not None:
        layer.axis = axis % x.rank
    return x.result(layer)


def dequantize(x: Value, scale: Value, axis: int | None = None) -> Value:
    layer = x.network.trt.add_dequantize(x.trt, scale.trt, _trt.TO_TRT[scale.dtype])
    if axis is not None:
        layer.axis = axis % x.rank
    return x.result(layer)


def round_trip(x: Value, magnitude: float, storage: torch.dtype) -> Value:
    """`x` quantized so that `magnitude` is the largest value kept, and dequantized again."""
    largest = torch.tensor(magnitude, dtype=torch.float64, device="cpu")
    scale = Value(x.network, scale_for(largest, storage, x.dtype))
    return dequantize(quantize(x, scale, storage), scale)


def stored_weight(network: Network, weight: StoredWeight, dtype: torch.dtype) -> Value:
    """The layers that give a stored weight in `dtype`."""
    scale = weight.scale.to(dtype).clamp(min=torch.finfo(dtype).tiny * torch.finfo(dtype).eps)
    if not weight.is_int4:
        flat = scale.reshape(()) if weight.axis is None else scale.flatten()
        return dequantize(Value(network, weight.steps), Value(network, flat), weight.axis)
    # TensorRT dequantizes in blocks only a matrix, and takes the summed axis as `axis`.
    assert weight.axis is not None
    steps, scale = (each.reshape(each.shape[-2:]) for each in (weight.steps, scale))
    layer = network.trt.add_dequantize(
        network._int4_constant(steps), Value(network, scale).trt, _trt.TO_TRT[dtype]
    )
    layer.axis = weight.steps.dim() - 1 - weight.axis % weight.steps.dim()
    return result_of(network, layer).with_rank(weight.steps.dim())


def as_stored(weight: torch.Tensor, source: torch.Tensor, axes: Axes) -> StoredWeight | None:
    """`weight` as the 8-bit `source` that it was computed from and a scale, if it is just that.

    This is how the weight-only models of torchao and others stay small, however they dequantize.
    """
    if source.numel() != weight.numel() or axes.outputs is None:
        return None
    rows = weight.float().movedim(axes.outputs, 0)
    matrix = rows.flatten(1)
    layouts = [source.flatten(1), source.flatten(0, -2).T] if source.dim() > 1 else []
    for steps in (each for each in layouts if each.shape == matrix.shape):
        values = steps.float()
        is_narrow = steps.dtype == torch.int8 and -8 <= values.min() <= values.max() <= 7
        is_int4 = bool(is_narrow and axes.inner is not None and rows.shape[1:-1].numel() == 1)
        width = matrix.shape[1]
        for group in (256, 128, 64, 32, 16) if is_int4 else (width,):
            if width % group:
                continue
            have, want = (each.unflatten(1, (-1, group)) for each in (values, matrix))
            sums = [(have * each).sum(2, dtype=torch.float64) for each in (want, have)]
            scale = (sums[0] / sums[1]).float().nan_to_num(1.0)
            error = (have * scale[..., None] - want).abs()
            if (scale > 0).all() and (
                error <= 4 * torch.finfo(weight.dtype).eps * want.abs()
            ).all():
                steps = steps.reshape(rows.shape).movedim(0, axes.outputs)
                scale = scale.reshape(len(rows), *[1] * (rows.dim() - 2), -1)
                return StoredWeight(steps, scale.movedim(0, axes.outputs), axes.outputs, is_int4)
    return None
