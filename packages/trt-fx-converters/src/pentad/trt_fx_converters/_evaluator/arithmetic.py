"""Kernels of the layers that compute new values."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .. import _trt
from .._trt import ILayer
from .kernels import axes_of, given, kernel, read

_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "RELU": lambda x, a, b: x.clamp(min=0),
    "SIGMOID": lambda x, a, b: x.sigmoid(),
    "TANH": lambda x, a, b: x.tanh(),
    "LEAKY_RELU": lambda x, a, b: torch.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: torch.where(x >= 0, x, a * x.expm1()),
    "SELU": lambda x, a, b: b * torch.where(x > 0, x, a * x.expm1()),
    "SOFTSIGN": lambda x, a, b: x / (1 + x.abs()),
    "SOFTPLUS": lambda x, a, b: a * torch.logaddexp(b * x, torch.zeros_like(x)),
    "CLIP": lambda x, a, b: x.clamp(max=b).clamp(min=a),
    "HARD_SIGMOID": lambda x, a, b: (a * x + b).clamp(0, 1),
    "SCALED_TANH": lambda x, a, b: a * (b * x).tanh(),
    "THRESHOLDED_RELU": lambda x, a, b: torch.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: 0.5 * x * (1 + (x / math.sqrt(2)).erf()),
    "GELU_TANH": lambda x, a, b: (
        0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    ),
}
_UNARY_NAMES = {"RECIP": "reciprocal", "NOT": "logical_not"}
_ELEMENTWISE: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "SUB": torch.sub,
    "PROD": torch.mul,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "POW": torch.pow,
    "DIV": lambda a, b: a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc"),
    "FLOOR_DIV": lambda a, b: (a / b).floor() if a.is_floating_point() else a // b,
    "AND": torch.logical_and,
    "OR": torch.logical_or,
    "XOR": torch.logical_xor,
    "EQUAL": torch.eq,
    "GREATER": torch.gt,
    "LESS": torch.lt,
}


@kernel("ACTIVATION", "IActivationLayer")
def activation(layer: ILayer, x: Tensor) -> Tensor:
    return _ACTIVATIONS[layer.type.name](x, layer.alpha, layer.beta)


@kernel("PARAMETRIC_RELU", "IParametricReLULayer")
def parametric_relu(layer: ILayer, x: Tensor, slopes: Tensor) -> Tensor:
    return torch.where(x >= 0, x, x * slopes)


@kernel("UNARY", "IUnaryLayer")
def unary(layer: ILayer, x: Tensor) -> Tensor:
    name = layer.op.name
    result: Tensor = getattr(torch, _UNARY_NAMES.get(name, name.lower()))(x)
    return result


@kernel("ELEMENTWISE", "IElementWiseLayer")
def elementwise(layer: ILayer, a: Tensor, b: Tensor) -> Tensor:
    return _ELEMENTWISE[layer.op.name](a, b)


@kernel("SELECT", "ISelectLayer")
def select(layer: ILayer, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(condition, then, otherwise)


@kernel("ASSERTION", "IAssertionLayer")
def assertion(layer: ILayer, condition: Tensor) -> list[Tensor]:
    if not condition.all():
        raise ValueError(layer.message)
    return []


@kernel("SCALE", "IScaleLayer")
def scale(layer: ILayer, x: Tensor) -> Tensor:
    axis = layer.channel_axis
    shape = {
        "UNIFORM": (),
        "CHANNEL": (-1, *[1] * (x.dim() - axis - 1)),
        "ELEMENTWISE": tuple(x.shape[axis:]),
    }[layer.mode.name]
    steps = ((torch.mul, layer.scale), (torch.add, layer.shift), (torch.pow, layer.power))
    for operation, weights in steps:
        if (operand := read(weights)) is not None:
            x = operation(x, operand.reshape(shape))
    return x


@kernel("REDUCE", "IReduceLayer")
def reduce(layer: ILayer, x: Tensor) -> Tensor:
    axes, name = axes_of(layer.axes, x.dim()), layer.op.name
    if not axes:
        return x
    if name in ("SUM", "AVG"):
        result = x.sum(axes, keepdim=True)
        if name == "AVG":
            result = result / math.prod(x.shape[axis] for axis in axes)
    elif name == "PROD":
        result = x
        for axis in axes:
            result = result.prod(axis, keepdim=True)
    elif x.numel():
        result = x.amax(axes, keepdim=True) if name == "MAX" else x.amin(axes, keepdim=True)
    else:
        limits = None if x.is_floating_point() else torch.iinfo(x.dtype)
        low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
        shape = x.sum(axes, keepdim=True).shape
        result = x.new_full(shape, low if name == "MAX" else high)
    return result if layer.keep_dims else result.squeeze(axes)


@kernel("CUMULATIVE", "ICumulativeLayer")
def cumulative(layer: ILayer, x: Tensor, axis_tensor: Tensor) -> Tensor:
    axis = int(axis_tensor)
    sums = (x.flip(axis) if layer.reverse else x).cumsum(axis)
    if layer.exclusive and x.numel():
        sums = sums.roll(1, axis)
        sums.select(axis, 0).zero_()
    return sums.flip(axis) if layer.reverse else sums


@kernel("TOPK", "ITopKLayer")
def top_k(layer: ILayer, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    (axis,) = axes_of(layer.axes, x.dim())
    count = layer.k if k is None else int(k)
    if count > _trt.MAX_TOP_K:
        raise ValueError(f"k={count} is above TensorRT's {_trt.MAX_TOP_K}")
    ordered = x.sort(dim=axis, descending=layer.op.name == "MAX", stable=True)
    return [each.narrow(axis, 0, count) for each in ordered]


@kernel("SOFTMAX", "ISoftMaxLayer")
def softmax(layer: ILayer, x: Tensor) -> Tensor:
    (axis,) = axes_of(layer.axes, x.dim())
    return x.softmax(axis)


@kernel("MATRIX_MULTIPLY", "IMatrixMultiplyLayer")
def matrix_multiply(layer: ILayer, a: Tensor, b: Tensor) -> Tensor:
    first, second = layer.op0.name, layer.op1.name
    a = a.mT if first == "TRANSPOSE" else a.unsqueeze(-2) if first == "VECTOR" else a
    b = b.mT if second == "TRANSPOSE" else b.unsqueeze(-1) if second == "VECTOR" else b
    if b.shape[:-2].numel() == 1 and b.dim() <= a.dim():
        b = b.reshape(b.shape[-2:])  # one product, without a copy of the weight for each batch
    dropped = [axis for axis, kind in ((-2, first), (-1, second)) if kind == "VECTOR"]
    return (a @ b).squeeze(dropped)


@kernel("EINSUM", "IEinsumLayer")
def einsum(layer: ILayer, *operands: Tensor) -> Tensor:
    return torch.einsum(layer.equation, *operands)


@kernel("NORMALIZATION", "INormalizationLayer")
def normalization(layer: ILayer, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups, shape = layer.num_groups, x.shape
    axes = axes_of(layer.axes, x.dim())
    if groups != 1:
        x, axes = x.reshape(shape[0], groups, -1), [2]
        if scale.shape[1] == groups:
            scale, bias = (each.repeat_interleave(shape[1] // groups, 1) for each in (scale, bias))
    centred = x - x.mean(axes, keepdim=True)
    variance = centred.square().mean(axes, keepdim=True)
    result: Tensor = (centred / (variance + layer.epsilon).sqrt()).reshape(shape) * scale + bias
    return result


@kernel("ATTENTION_OUTPUT", "IAttentionOutputLayer")
def attention(
    layer: ILayer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *extras: Tensor | None,
) -> Tensor:
    if any(each is not None for each in extras):
        raise ValueError("the evaluator cannot compute attention with lengths or quantization")
    if not any(each.requires_grad for each in (query, key, value)):
        return _attend(layer, query, key, value, mask)
    # Ranking layers takes gradients, and would keep every layer's scores over a whole KV cache.
    result: Tensor = checkpoint(_attend, layer, query, key, value, mask, use_reentrant=False)
    return result


def _attend(
    layer: ILayer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> Tensor:
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scores = query @ key.mT
    rows, columns = scores.shape[-2:]
    causal = _trt.causal_kind(layer.attention)
    if causal != "NONE":
        diagonal = 0 if causal == "UPPER_LEFT" else columns - rows
        mask = scores.new_ones(rows, columns, dtype=torch.bool).tril(diagonal)
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return (scores.softmax(-1) if layer.attention.norm_op.name == "SOFTMAX" else scores) @ value


@kernel("FILL", "IFillLayer")
def fill(
    layer: ILayer,
    shape: Tensor | None = None,
    alpha: Tensor | None = None,
    beta: Tensor | None = None,
) -> Tensor:
    sizes = given(shape, layer, "shape")
    first = torch.tensor(layer.alpha) if alpha is None else alpha
    second = torch.tensor(layer.beta) if beta is None else beta
    if layer.operation.name == "RANDOM_UNIFORM":
        return first + (second - first) * torch.rand(sizes)
    if layer.operation.name == "RANDOM_NORMAL":
        return first + second * torch.randn(sizes)
    result = first.reshape(())
    for size, step in zip(sizes, second.flatten(), strict=True):
        result = result.unsqueeze(-1) + torch.arange(size) * step
    return result


def _per_channel(layer: ILayer, x: Tensor, parameter: Tensor) -> Tensor:
    """A scale or zero point, shaped to broadcast over `x`."""
    if parameter.numel() == 1:
        return parameter.reshape(())
    if parameter.dim() == 1:
        return parameter.reshape(-1, *[1] * (x.dim() - layer.axis % x.dim() - 1))
    for axis, size in enumerate(x.shape):  # in blocks
        parameter = parameter.repeat_interleave(size // parameter.shape[axis], axis)
    return parameter


@kernel("QUANTIZE", "IQuantizeLayer")
def quantize(layer: ILayer, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    if not ((scale > 0) & scale.isfinite()).all():
        raise ValueError("a quantization scale must be positive and finite")
    steps = x / _per_channel(layer, x, scale)
    offset = 0 if zero is None else _per_channel(layer, x, zero)
    kind = layer.get_output(0).dtype.name
    if kind == "FP8":
        return (steps + offset).clamp(-448, 448)
    return (steps.round() + offset).clamp(*((0, 255) if kind == "UINT8" else (-128, 127)))


@kernel("DEQUANTIZE", "IDequantizeLayer")
def dequantize(layer: ILayer, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    offset = 0 if zero is None else _per_channel(layer, x, zero)
    return (x.float() - offset) * _per_channel(layer, x, scale)
