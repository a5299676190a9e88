"""Sums, extremes and moments over axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from .._errors import Refusal
from .._layers.arithmetic import cumulative_sum, maximum, minimum, reduce, vector_norm, where
from .._layers.movement import flatten, iota, pad
from .._layers.value import Value, product
from .._lowering.call import Call
from .._lowering.registry import converts

Dims: TypeAlias = int | Sequence[int] | None


def axes_of(x: Value, dims: Dims) -> list[int]:
    """torch reads an empty list as every axis, and gives a scalar an axis 0."""
    if x.rank == 0:
        return []
    return [dims] if isinstance(dims, int) else list(dims or range(x.rank))


@converts("sum", "sum.dim_IntList", "prims::sum")
def total(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(
        call.value(x), "MAX" if call.dtype == torch.bool else "SUM", axes_of(x, dims), keep
    )


@converts("prod", "prod.dim_int", "prims::prod")
def prod(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(call.value(x), "PROD", axes_of(x, dims), keep)


@converts("mean", "mean.dim")
def mean(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(call.value(x), "AVG", axes_of(x, dims), keep)


@converts("amax", "max")
def amax(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(x, "MAX", axes_of(x, dims), keep)


@converts("amin", "min")
def amin(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(x, "MIN", axes_of(x, dims), keep)


@converts("any", "any.dim", "any.dims")
def any_(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    # Here an empty list means no axis.
    return reduce(x.to(torch.bool), "MAX", [] if dims == [] else axes_of(x, dims), keep)


@converts("all", "all.dim", "all.dims")
def all_(call: Call, x: Value, dims: Dims = None, keep: bool = False) -> Value:
    return reduce(x.to(torch.bool), "MIN", [] if dims == [] else axes_of(x, dims), keep)


@converts("var.correction", "prims::var")
def variance(
    call: Call, x: Value, dims: Dims, correction: float | None, keepdim: bool = False
) -> Value:
    axes = axes_of(x, dims)
    centred = x - reduce(x, "AVG", axes, keep=True)
    count = call.value(product([x.size(axis) for axis in axes]))
    freedom = maximum(count - float(1 if correction is None else correction), 0.0)
    return reduce(centred * centred, "SUM", axes, keepdim) / freedom


@converts("var.dim")
def variance_by_flag(call: Call, x: Value, dims: Dims, unbiased: bool, keep: bool) -> Value:
    return variance(call, x, dims, int(unbiased), keep)


@converts("std.correction")
def deviation(call: Call, x: Value, dims: Dims, correction: float | None, keepdim: bool) -> Value:
    return variance(call, x, dims, correction, keepdim).unary("SQRT")


@converts("linalg_vector_norm")
def norm(call: Call, x: Value, order: float, dims: Dims, keep: bool) -> Value:
    return vector_norm(call.value(x), order, axes_of(x, dims), keep)


@converts("logsumexp")
def logsumexp(call: Call, x: Value, dims: Dims, keep: bool) -> Value:
    x, axes = call.value(x), axes_of(x, dims)
    top = reduce(x, "MAX", axes, keep=True)
    top = where(abs(top).eq(math.inf), 0, top)
    result = reduce((x - top).unary("EXP"), "SUM", axes, keep=True).unary("LOG") + top
    return result if keep else result.squeeze(*axes)


@converts("cumsum")
def cumsum(call: Call, x: Value, dim: int) -> Any:
    x = call.value(x)
    if x.rank == 0:
        return x
    return cumulative_sum(x.to(torch.int32) if x.dtype == torch.bool else x, dim)


@converts("cumprod", limits="On a dynamic axis it takes memory for the square of its length.")
def cumprod(call: Call, x: Value, dim: int) -> Any:
    x = call.value(x)
    length = x.shape[dim] if x.rank else 1
    if length < 0:
        return NotImplemented
    for doubling in range(max(length - 1, 0).bit_length()):
        x = x * pad(x, {dim: (1 << doubling, -(1 << doubling))}, fill=1)
    return x


@converts("histc", limits="With given bounds. Takes elements*bins memory.")
def histogram(call: Call, x: Value, bins: int, low: float, high: float) -> Value:
    if low == high:
        raise Refusal("its bounds must be given")
    if call.example(0).dtype in (torch.float16, torch.bfloat16):
        raise Refusal("torch rounds the bins' edges in half precision: count float32 values")
    x = flatten(x.to(torch.float32)).unsqueeze(1)
    place = minimum(((x - float(low)) * float(bins) / float(high - low)).unary("FLOOR"), bins - 1.0)
    inside = place.eq(iota(call.network, bins).to(torch.float32)) & (x <= float(high))
    return reduce(inside.to(torch.float32), "SUM", [0])
