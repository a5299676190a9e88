"""Scaled dot-product attention."""

from __future__ import annotations

import math

import torch

from .. import _trt
from .._errors import TRAINING_MODE, Refusal
from .._layers import movement
from .._layers.arithmetic import matrix_product, maximum, reduce, softmax, where
from .._layers.movement import positions
from .._layers.value import Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts


@converts(
    "scaled_dot_product_attention",
    kind=Kind.PRODUCT,
    limits="No dropout. In a quantized network it runs in float16, if its values fit.",
)
def attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    if dropout != 0:
        raise Refusal(f"attention has dropout, as {TRAINING_MODE}")
    query, key, value = (call.value(each) for each in (query, key, value))
    width = query.size(-1)
    if scale is not None:
        query = query if scale == 1 else query * scale
    elif isinstance(width, int):
        query = query * max(width, 1) ** -0.5
    else:
        query = query / call.value(width).unary("SQRT")
    bias = None if mask is None or mask.dtype == torch.bool else _as_bias(mask, call.dtype)
    mask = mask if bias is None else bias

    if _fits_layer(call, query, key, value, enable_gqa) and not (causal and mask is not None):
        result = _native(call, query, key, value, mask, causal)
    else:
        result = _from_products(query, key, value, mask, causal, enable_gqa)
    if mask is None:
        return result
    # Where a query may attend to nothing, torch gives zeros, and a softmax NaN.
    attends = mask.shared("attends", lambda: _attends(mask))
    return where(attends, result, 0)


def _attends(mask: Value) -> Value:
    best = reduce(mask, "MAX", [-1], keep=True)
    return best if mask.dtype == torch.bool else ~best.eq(-math.inf)


def _as_bias(mask: Value, dtype: torch.dtype) -> Value:
    """A finite mask stays finite in a narrower type, with room to add a score."""
    if torch.finfo(dtype).max >= torch.finfo(mask.dtype).max:
        return mask.to(dtype)
    floor = torch.finfo(dtype).min / 2
    return mask.shared(
        ("bias", dtype), lambda: where(mask.eq(-math.inf), mask, maximum(mask, floor)).to(dtype)
    )


def _fits_layer(call: Call, query: Value, key: Value, value: Value, grouped: bool) -> bool:
    if not _trt.HAS_ATTENTION or any(x.rank != 4 or 0 in x.shape for x in (query, key, value)):
        return False
    batches = {str(call.example(index).shape[0]) for index in range(3)}
    heads = query.shape[1] == key.shape[1] or grouped
    static = min(query.shape[1], key.shape[1], query.shape[3]) > 0
    return len(batches) == 1 and heads and static and key.shape[1::2] == value.shape[1::2]


def _native(
    call: Call, query: Value, key: Value, value: Value, mask: Value | None, causal: bool
) -> Value:
    layer = _trt.add_attention(call.network.trt, query.trt, key.trt, value.trt, causal)
    result = query.result(layer)
    layer.decomposable = True  # without which float32 and odd head sizes cannot be built
    if mask is not None:  # it broadcasts over batch and heads only
        rows, columns = (
            x.size(2) if mask.with_rank(4).shape[axis] == 1 else -1
            for axis, x in ((2, query), (3, key))
        )
        layer.mask = movement.expand(mask, [-1, -1, rows, columns]).trt
    return result


def _from_products(
    query: Value, key: Value, value: Value, mask: Value | None, causal: bool, grouped: bool
) -> Value:
    if grouped and query.rank > 2:
        heads = movement.iota(query.network, query.size(-3))
        key, value = (
            movement.take(x, -3, heads // (query.size(-3) // x.size(-3))) for x in (key, value)
        )
    scores = matrix_product(query, key, transpose_b=True).to(torch.float32)
    if causal:
        scores = where(positions(scores, -1) > positions(scores, -2), -math.inf, scores)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    return matrix_product(softmax(scores, -1).to(value.dtype), value)
