"""Keeps a Transformers KV cache in the layout of the attention that is about to use it.

Sharded attention caches only its rank's heads. A cache may arrive with all of them, as a static
one does, and a later step may need all of them, as one that returns attention weights does.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from .._grid import GridContext
from .._ops import LocalShard
from .._sharding import DimSharding, replicated


def align_cache(
    context: GridContext, attention: nn.Module, inputs: Iterable[Any], groups: int, sharded: bool
) -> None:
    """Shard or all-gather the cached keys and values, of `groups` heads, among `inputs`."""
    heads = DimSharding(groups, context.mode.axes("heads").features_out)
    layer = _cache_layer(attention, inputs) if heads.axes else None
    if layer is None:
        return
    own = context.transport.position.span(heads)
    for name in ("keys", "values"):
        cached = getattr(layer, name, None)
        if not isinstance(cached, torch.Tensor) or cached.ndim != 4:
            return
        # A rank without heads caches one of zeros, so with one head the shape does not tell.
        looks_whole = cached.shape[1] == groups
        if sharded and looks_whole and groups > 1:
            cached = cached[:, own.start : own.stop].clone() if own else cached[:, :1] * 0
        elif not sharded and (groups == 1 or not looks_whole):
            layout = (DimSharding(len(cached)), heads, *replicated(cached.shape[2:]))
            cached = context.converter.all_gather(LocalShard(cached[:, : len(own)], layout))
        else:
            return
        setattr(layer, name, cached)
        if hasattr(layer, "num_heads"):
            layer.num_heads = cached.shape[1]


def _cache_layer(attention: nn.Module, inputs: Iterable[Any]) -> Any:
    for value in inputs:
        cache = getattr(value, "self_attention_cache", value)
        if hasattr(cache, "get_seq_length") and hasattr(cache, "layers"):
            indices = (getattr(module, "layer_idx", None) for module in attention.modules())
            index = next((index for index in indices if index is not None), len(cache.layers))
            return cache.layers[index] if index < len(cache.layers) else None
    return None
