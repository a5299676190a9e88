"""Explicit quantize and dequantize layers."""

from __future__ import annotations

import torch

from .. import _trt
from .value import Value

STORAGE = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}
LARGEST = {torch.int8: 127.0, torch.float8_e4m3fn: 448.0}


def scale_for(
    magnitude: torch.Tensor, storage: torch.dtype, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """`magnitude / 127` for INT8, kept positive and finite: TensorRT would accept 0 and NaN."""
    limits = torch.finfo(dtype)
    return (magnitude.double() / LARGEST[storage]).clamp(limits.tiny, limits.max).to(dtype)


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


def quantized_weight(weight: Value, axis: int, storage: torch.dtype) -> Value:
    """A constant stored quantized, with one scale for each channel on `axis`."""
    assert weight.constant is not None
    values = weight.constant.float()
    others = [other for other in range(weight.rank) if other != axis % weight.rank]
    scale = scale_for(values.abs().amax(others, keepdim=True), storage)
    steps = (values / scale).clamp(-LARGEST[storage], LARGEST[storage])
    stored = (steps.round() if storage == torch.int8 else steps).to(storage)
    network = weight.network
    return dequantize(Value(network, stored), Value(network, scale.flatten()), axis)
