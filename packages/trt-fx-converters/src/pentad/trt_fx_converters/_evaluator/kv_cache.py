"""The KV-cache update and rotary embedding layers."""

from __future__ import annotations

import torch
from torch import Tensor

from .._trt import ILayer
from .kernels import kernel


@kernel("KV_CACHE_UPDATE", "IKVCacheUpdateLayer")
def update_cache(
    layer: ILayer, cache: Tensor, update: Tensor, starts: Tensor, lengths: Tensor | None = None
) -> Tensor:
    if lengths is not None:
        raise ValueError("the evaluator cannot compute a packed update")
    if not layer.get_input(0).is_network_input:
        raise ValueError("the cache must be an input of the network")
    result, count = cache.clone(), update.shape[2]
    for row, start in zip(range(len(cache)), starts.tolist(), strict=True):
        if not 0 <= start <= cache.shape[2] - count:
            raise ValueError(f"{count} positions from {start} pass the cache's {cache.shape[2]}")
        result[row, :, start : start + count] = update[row]
    return result


@kernel("ROTARY_EMBEDDING", "IRotaryEmbeddingLayer")
def rotary_embedding(
    layer: ILayer, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None = None
) -> Tensor:
    if positions is not None:
        cos, sin = cos[positions], sin[positions]
    width = layer.rotary_embedding_dim or x.shape[3]
    if cos.shape != (x.shape[0], x.shape[2], width // 2) or sin.shape != cos.shape:
        raise ValueError(f"tables of {tuple(cos.shape)} do not fit an input of {tuple(x.shape)}")
    axis = -1 if layer.interleaved else -2
    pairs = x[..., :width].unflatten(-1, (-1, 2) if layer.interleaved else (2, -1))
    (first, second), cos, sin = pairs.unbind(axis), cos[:, None], sin[:, None]
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    return torch.cat([turned.flatten(-2), x[..., width:]], -1)
