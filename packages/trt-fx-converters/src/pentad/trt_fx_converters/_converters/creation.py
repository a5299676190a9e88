"""Operators that make a tensor from sizes and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._layers.arithmetic import maximum
from .._layers.movement import expand, full, iota, top_k
from .._layers.value import Operand, Size, Value, result_of, static_sizes, vector
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import MAX_TOP_K, trt

_ZEROS = "Filled with zeros."
_OWN_GENERATOR = "Drawn by TensorRT's generator, which torch's seed does not govern."


@converts("full", kind=Kind.DECLARED)
def filled(call: Call, sizes: Sequence[Size], fill: Operand) -> Value:
    return full(call.network, sizes, fill, call.dtype)


@converts("full_like", "fill.Scalar", "fill.Tensor", kind=Kind.DECLARED)
def filled_like(call: Call, x: Value, fill: Operand) -> Value:
    return filled(call, x.sizes(), fill)


@converts("new_full", kind=Kind.DECLARED)
def new_filled(call: Call, _like: Value, sizes: Sequence[Size], fill: Operand) -> Value:
    return filled(call, sizes, fill)


def _register_fill(name: str, fill: int, limits: str = "", *others: str) -> None:
    options: Any = {"kind": Kind.DECLARED, "limits": limits}
    converts(*(others or [name]), **options)(lambda call, sizes: filled(call, sizes, fill))
    converts(f"{name}_like", **options)(lambda call, x: filled(call, x.sizes(), fill))
    converts(f"new_{name}", **options)(lambda call, x, sizes: filled(call, sizes, fill))


_register_fill("zeros", 0)
_register_fill("ones", 1)
_register_fill("empty", 0, _ZEROS, "empty.memory_format", "empty_strided", "empty_permuted")


@converts("scalar_tensor", kind=Kind.DECLARED)
def scalar_tensor(call: Call, number: Operand) -> Value:
    return call.value(number)


@converts("copy", kind=Kind.DECLARED)
def copy(call: Call, destination: Value, source: Value) -> Value:
    source = source.squeeze(*range(source.rank - destination.rank))
    return expand(call.value(source), destination.sizes())


@converts(
    "arange.start_step",
    "arange.start",
    limits="Bounds that are dynamic must be integers.",
)
def arange(call: Call, start: Any, end: Any, step: Any = 1) -> Value:
    length = call.result.shape[0]
    if not isinstance(length, int):
        length = maximum(-((start - end) // step), 0)
    counted = iota(call.network, length)
    if any(isinstance(each, float) for each in (start, step)):
        counted = counted.to(torch.float32)
    result: Value = counted * step + start
    return result


@converts("arange")
def arange_from_zero(call: Call, end: Any) -> Value:
    return iota(call.network, end) if isinstance(end, Value) else arange(call, 0, end)


@converts("prims::iota")
def prims_iota(call: Call, length: Size, *, start: Size, step: Size) -> Value:
    return iota(call.network, length) * step + start


def _random(call: Call, sizes: Sequence[Size], distribution: Any) -> Value:
    layer = call.network.trt.add_fill(static_sizes(sizes) or (1,), distribution, trt.DataType.FLOAT)
    if static_sizes(sizes) is None:
        layer.set_input(0, vector(call.network, sizes).trt)
    layer.alpha, layer.beta = 0.0, 1.0
    drawn = result_of(call.network, layer)
    return drawn if sizes else drawn.reshape([])


@converts("rand", limits=_OWN_GENERATOR)
def rand(call: Call, sizes: Sequence[Size]) -> Value:
    return _random(call, sizes, trt.FillOperation.RANDOM_UNIFORM)


@converts("randn", limits=_OWN_GENERATOR)
def randn(call: Call, sizes: Sequence[Size]) -> Value:
    return _random(call, sizes, trt.FillOperation.RANDOM_NORMAL)


@converts("rand_like", limits=_OWN_GENERATOR)
def rand_like(call: Call, x: Value) -> Value:
    return rand(call, x.sizes())


@converts("randn_like", limits=_OWN_GENERATOR)
def randn_like(call: Call, x: Value) -> Value:
    return randn(call, x.sizes())


@converts("randperm", limits=f"At most {MAX_TOP_K} elements. {_OWN_GENERATOR}")
def randperm(call: Call, length: Size) -> Value:
    return top_k(rand(call, [length]), length, 0)[1]
