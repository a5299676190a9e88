"""Kernels of the layers that read a neighbourhood: convolution, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from .._trt import ILayer
from .kernels import given, kernel, read


def _pad(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> Tensor:
    amounts = [n for pair in reversed(list(zip(before, after, strict=True))) for n in pair]
    return F.pad(x, amounts, value=value) if any(amounts) else x


def _split(layer: ILayer, totals: list[int]) -> tuple[list[int], list[int]]:
    """The padding before and after each axis; `totals` is what SAME padding would need."""
    mode = layer.padding_mode.name
    if mode.startswith("EXPLICIT"):
        return list(layer.pre_padding), list(layer.post_padding)
    small, large = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return (small, large) if mode == "SAME_UPPER" else (large, small)


def _padding(
    layer: ILayer, sizes: Sequence[int], spans: Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """The padding before and after, and what rounding up adds beyond it."""
    axes = list(zip(sizes, spans, layer.stride_nd, strict=True))
    before, after = _split(layer, [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in axes])
    beyond = [0] * len(axes)
    if layer.padding_mode.name == "EXPLICIT_ROUND_UP":
        beyond = [(k - n - b - a) % s for (n, k, s), b, a in zip(axes, before, after, strict=True)]
    return before, after, beyond


def _parameters(
    layer: ILayer, weight: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    weight = read(layer.kernel) if weight is None else weight
    bias = read(layer.bias) if bias is None else bias
    if weight is None:
        raise ValueError("it has no kernel")
    return weight.float(), None if bias is None else bias.float().flatten()


@kernel("CONVOLUTION", "IConvolutionLayer")
def convolution(
    layer: ILayer, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    size, dilation = list(layer.kernel_size_nd), list(layer.dilation_nd)
    weight, bias = _parameters(layer, weight, bias)
    spans = [d * (k - 1) + 1 for k, d in zip(size, dilation, strict=True)]
    before, after, beyond = _padding(layer, x.shape[-len(size) :], spans)
    x = _pad(x, before, [a + b for a, b in zip(after, beyond, strict=True)])
    weight = weight.reshape(layer.num_output_maps, -1, *size)
    convolve = F.conv2d if len(size) == 2 else F.conv3d
    return convolve(x, weight, bias, list(layer.stride_nd), 0, dilation, layer.num_groups)


@kernel("DECONVOLUTION", "IDeconvolutionLayer")
def deconvolution(
    layer: ILayer, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    size, stride, groups = list(layer.kernel_size_nd), list(layer.stride_nd), layer.num_groups
    weight, bias = _parameters(layer, weight, bias)
    weight = weight.reshape(-1, layer.num_output_maps // groups, *size)
    spread = F.conv_transpose2d if len(size) == 2 else F.conv_transpose3d
    whole = spread(x, weight, None, stride, 0, 0, groups, list(layer.dilation_nd))
    axes = range(-len(size), 0)
    before, after = _split(layer, [whole.shape[a] - x.shape[a] * stride[a] for a in axes])
    result = _pad(whole, [-n for n in before], [-n for n in after])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(size))


@kernel("POOLING", "IPoolingLayer")
def pooling(layer: ILayer, x: Tensor) -> Tensor:
    size, stride = list(layer.window_size_nd), list(layer.stride_nd)
    rank = len(size)
    before, after, beyond = _padding(layer, x.shape[-rank:], size)

    def windows(values: Tensor, padding: float, outside: float) -> Tensor:
        values = _pad(_pad(values, before, after, padding), [0] * rank, beyond, outside)
        for length, step in zip(size, stride, strict=True):
            values = values.unfold(-rank, length, step)
        return values

    inner = list(range(-rank, 0))
    if layer.type.name == "MAX":
        return windows(x.float(), -math.inf, -math.inf).amax(inner)
    counted = 0.0 if layer.average_count_excludes_padding else 1.0
    counts = windows(torch.ones(x.shape[-rank:]), counted, 0.0).sum(inner)
    mean = windows(x, 0.0, 0.0).sum(inner) / counts
    if layer.type.name == "AVERAGE":
        return mean
    return torch.lerp(windows(x, -math.inf, -math.inf).amax(inner), mean, layer.blend_factor)


@kernel("LRN", "ILRNLayer")
def local_response(layer: ILayer, x: Tensor) -> Tensor:
    size = layer.window_size
    squares = F.pad(x.square(), (0, 0, 0, 0, (size - 1) // 2, size // 2))
    result: Tensor = (
        x / (layer.k + layer.alpha * squares.unfold(-3, size, 1).mean(-1)) ** layer.beta
    )
    return result


@kernel("GRID_SAMPLE", "IGridSampleLayer")
def grid_sample(layer: ILayer, x: Tensor, grid: Tensor) -> Tensor:
    mode = {"NEAREST": "nearest", "LINEAR": "bilinear", "CUBIC": "bicubic"}
    outside = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}
    return F.grid_sample(
        x,
        grid,
        mode[layer.interpolation_mode.name],
        outside[layer.sample_mode.name],
        layer.align_corners,
    )


@kernel("RESIZE", "IResizeLayer")
def resize(layer: ILayer, x: Tensor, shape: Tensor | None = None) -> Tensor:
    scales = [] if shape is not None else list(layer.scales or [])
    if scales:
        sizes = [math.floor(n * scale) for n, scale in zip(x.shape, scales, strict=True)]
    else:
        sizes = given(shape, layer, "shape")
    for axis, size in enumerate(sizes):
        if size != x.shape[axis]:
            source = _source_coordinates(layer, x.shape[axis], size)
            x = _resample(layer, x.movedim(axis, -1), source).movedim(-1, axis)
    return x


def _source_coordinates(layer: ILayer, length: int, size: int) -> Tensor:
    target = torch.arange(size, dtype=torch.float64)
    kind = layer.coordinate_transformation.name
    if size == 1 and layer.selector_for_single_pixel.name == "UPPER":
        return target
    if kind == "ALIGN_CORNERS":
        return target * (length - 1) / max(size - 1, 1)
    if kind == "ASYMMETRIC":
        return target * length / size
    return (target + 0.5) * length / size - 0.5


def _resample(layer: ILayer, x: Tensor, source: Tensor) -> Tensor:
    last = x.shape[-1] - 1
    if layer.resize_mode.name == "NEAREST":
        nearest = {
            "FLOOR": source.floor(),
            "CEIL": source.ceil(),
            "HALF_UP": (source + 0.5).floor(),
            "HALF_DOWN": (source - 0.5).ceil(),
        }[layer.nearest_rounding.name]
        return x[..., nearest.clamp(0, last).long()]
    linear = layer.resize_mode.name == "LINEAR"
    taps = source.floor()[:, None] + (torch.arange(2) if linear else torch.arange(-1, 3))
    t = (taps - source[:, None]).abs()
    if linear:
        weights = 1 - t
    else:
        a = layer.cubic_coeff
        weights = torch.where(
            t <= 1, ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        )
    if layer.exclude_outside:
        weights = weights * ((taps >= 0) & (taps <= last))
        weights = weights / weights.sum(-1, keepdim=True)
    return (x[..., taps.clamp(0, last).long()] * weights.float()).sum(-1)
