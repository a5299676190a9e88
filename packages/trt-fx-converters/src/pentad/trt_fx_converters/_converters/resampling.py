"""Interpolation and grid sampling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import Refusal
from .._layers.arithmetic import matrix_product, maximum, minimum
from .._layers.movement import along, iota, take
from .._layers.value import Size, Value, fixed, static_sizes, vector
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import trt

_CUBIC = -0.75  # torch's coefficient


def _native(x: Value, sizes: Sequence[Size], mode: str, coordinates: str) -> Value:
    layer = x.network.trt.add_resize(x.trt)
    result = x.result(layer)
    shape = [*x.sizes()[:2], *sizes]
    if (static := static_sizes(shape)) is None:
        layer.set_input(1, vector(x.network, shape).trt)
    else:
        layer.shape = static
    layer.resize_mode = getattr(trt.InterpolationMode, mode)
    layer.coordinate_transformation = getattr(trt.ResizeCoordinateTransformation, coordinates)
    layer.selector_for_single_pixel = trt.ResizeSelector.FORMULA
    layer.nearest_rounding = trt.ResizeRoundMode.FLOOR
    layer.cubic_coeff = _CUBIC
    return result


def _targets(
    call: Call, sizes: Sequence[Size] | None, factors: Sequence[float] | None
) -> list[tuple[Size, float | None]]:
    """For each spatial axis, its new length and the factor that the user gave, if any."""
    if sizes is not None:
        return [(size, None) for size in sizes]
    assert factors is not None
    return [(call.size(size), f) for size, f in zip(call.result.shape[2:], factors, strict=True)]


def _step(length: Size, size: Size, factor: float | None, x: Value) -> Value:
    """The distance in the input between two outputs, rounded as torch rounds it."""
    if factor is not None:
        return x.scalar(1 / factor, torch.float32)
    return x.scalar(length, torch.float32) / x.scalar(size, torch.float32)


def _is_whole_multiple(length: Size, size: Size, factor: float | None) -> bool:
    if factor is not None:
        return float(factor).is_integer()
    return isinstance(length, int) and isinstance(size, int) and size % length == 0


def _nearest(exact: bool) -> Callable[..., Value]:
    def convert(call: Call, x: Value, sizes: Any, factors: Any) -> Value:
        targets = list(enumerate(_targets(call, sizes, factors), 2))
        if x.dtype.is_floating_point and all(_is_whole_multiple(x.size(a), *t) for a, t in targets):
            return _native(x, [size for _, (size, _) in targets], "NEAREST", "ASYMMETRIC")
        for axis, (size, factor) in targets:
            length = x.size(axis)
            if isinstance(length, int) and isinstance(size, int):
                index = call.constant(_torch_nearest(call, axis, length, size, factor))
            else:
                centres = iota(call.network, size).to(torch.float32) + 0.5 * exact
                source = (centres * _step(length, size, factor, x)).unary("FLOOR")
                index = minimum(source.to(torch.int64), length - 1)
            x = take(x, axis, index)
        return x

    return convert


def _torch_nearest(call: Call, axis: int, length: int, size: int, factor: float | None) -> Any:
    """Asks torch where each output comes from, since a tie is decided by its rounding."""
    rank = call.result.dim()
    shape = [length if each == axis else 1 for each in range(rank)]
    ramp = torch.arange(length, dtype=torch.float32, device="cpu").reshape(shape)
    wanted = [(factor or size) if each == axis else 1 for each in range(2, rank)]
    op: Any = call.node.target
    return op(ramp, *((None, wanted) if factor else (wanted, None))).flatten().long()


def _taps(fraction: Value, cubic: bool) -> dict[int, Value]:
    """The weight of each neighbour, by its offset."""
    if not cubic:
        return {0: 1 - fraction, 1: fraction}

    def near(t: Value) -> Value:
        return (t * (_CUBIC + 2) - (_CUBIC + 3)) * t * t + 1

    def far(t: Value) -> Value:
        return (((t - 5) * t + 8) * t - 4) * _CUBIC

    return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def _interpolation(cubic: bool) -> Callable[..., Value]:
    def convert(call: Call, x: Value, sizes: Any, align_corners: bool, factors: Any) -> Value:
        if not x.dtype.is_floating_point:
            raise Refusal("TensorRT interpolates only floating-point numbers")
        targets = list(enumerate(_targets(call, sizes, factors), 2))
        # TensorRT steps by the ratio of the lengths, and torch by the factor if it was given one.
        if align_corners or all(
            factor is None or float(factor).is_integer() or x.shape[axis] * factor == size
            for axis, (size, factor) in targets
        ):
            coordinates = "ALIGN_CORNERS" if align_corners else "HALF_PIXEL"
            lengths = [size for _, (size, _) in targets]
            return _native(x, lengths, "CUBIC" if cubic else "LINEAR", coordinates)
        for axis, (size, factor) in targets:
            length = x.size(axis)
            if not cubic and length == size:  # torch copies such an axis, whatever the factor
                continue
            centres = iota(call.network, size).to(torch.float32) + 0.5
            source = centres * _step(length, size, factor, x) - 0.5
            below = source.unary("FLOOR")
            terms = [
                take(x, axis, minimum(maximum(below.to(torch.int64) + offset, 0), length - 1))
                * along(weight, axis, x.rank)
                for offset, weight in _taps(source - below, cubic).items()
            ]
            x = sum(terms[1:], terms[0])
        return x

    return convert


converts(*(f"upsample_nearest{n}d.vec" for n in (1, 2, 3)), kind=Kind.MOVES)(_nearest(False))
converts(*(f"_upsample_nearest_exact{n}d.vec" for n in (1, 2, 3)), kind=Kind.MOVES)(_nearest(True))
converts("upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec")(
    _interpolation(cubic=False)
)
converts("upsample_bicubic2d.vec")(_interpolation(cubic=True))


@converts(
    "_upsample_bilinear2d_aa",
    "_upsample_bicubic2d_aa",
    limits="The height and width are static, and the image is finite.",
)
def antialiased(call: Call, x: Value, sizes: Sequence[Size], align: bool, *factors: Any) -> Value:
    """Each axis is a matrix product, whose matrix is what torch makes of the identity."""
    if not x.dtype.is_floating_point:
        raise Refusal("TensorRT interpolates only floating-point numbers")
    op: Any = call.node.target
    for size, factor in zip(reversed(sizes), reversed(factors), strict=True):
        length = fixed(x.size(3), "the size of an antialiased image")
        identity = torch.eye(length, device="cpu")[None, :, None]
        matrix = op(identity, [1, fixed(size, "the new size")], align, None, factor)[0, :, 0]
        x = matrix_product(x, call.constant(matrix)).move(3, 2)
    return x


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(call: Call, x: Value, grid: Value, mode: int, outside: int, align: bool) -> Value:
    layer = call.network.trt.add_grid_sample(x.trt, grid.trt)
    result = x.result(layer)
    layer.interpolation_mode = getattr(trt.InterpolationMode, ("LINEAR", "NEAREST", "CUBIC")[mode])
    layer.sample_mode = getattr(trt.SampleMode, ("FILL", "CLAMP", "REFLECT")[outside])
    layer.align_corners = align
    return result
