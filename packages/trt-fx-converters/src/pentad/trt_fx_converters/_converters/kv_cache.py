"""The operators that a decoder's graph is rewritten to, each of which is one TensorRT layer."""

from __future__ import annotations

import torch

from .._layers import movement
from .._layers.value import Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import trt


@converts("pentad_trt::update_cache", kind=Kind.IN_PLACE, limits="The cache is state.")
def update_cache(call: Call, cache: Value, update: Value, start: Value) -> Value:
    starts = movement.expand(start.reshape([1]), [update.size(0)]).to(torch.int32)
    operands = cache.trt, update.to(cache.dtype).trt, starts.trt
    return cache.result(call.network.trt.add_kv_cache_update(*operands, trt.KVCacheMode.LINEAR))


@converts("pentad_trt::rotary_embedding")
def rotary_embedding(call: Call, x: Value, cos: Value, sin: Value) -> Value:
    half = fixed(x.size(3), "a head's width") // 2

    def table(whole: Value) -> Value:
        return movement.expand(movement.narrow(whole.squeeze(1), 2, 0, half), [x.size(0), -1, -1])

    tables = (each.shared("half", lambda each=each: table(each)).trt for each in (cos, sin))  # type: ignore[misc]
    return x.result(call.network.trt.add_rotary_embedding(x.trt, *tables, False, 0))
