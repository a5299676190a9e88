"""Attention among the heads that one rank holds, on tensors `[..., heads, sequence, head_dim]`."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

from .._torch_compat import safe_softmax


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
    dropout: Callable[[torch.Tensor], torch.Tensor] | None,
    scale: float | None = None,
) -> torch.Tensor:
    """`scaled_dot_product_attention`, for shards that may be empty and a dropout of our own."""
    if mask is not None and mask.is_floating_point():
        mask = mask.to(query.dtype)
    fused = dropout is None and query.numel() > 0
    if causal and not (fused and mask is None):
        shape = query.shape[-2], key.shape[-2]
        past = torch.ones(shape, dtype=torch.bool, device=query.device).tril()
        mask, causal = past if mask is None else _hide(mask, ~past), False
    group = query.shape[-3] // max(key.shape[-3], 1)
    # On a GPU only FlashAttention takes grouped heads, and it takes no mask and no float32. With
    # `enable_gqa`, those cases would fall to the kernel that keeps all the scores.
    flash = mask is None and (not query.is_cuda or query.element_size() == 2)
    if group > 1 and not (fused and flash):
        key, value = key.repeat_interleave(group, -3), value.repeat_interleave(group, -3)
        group = 1
    if fused:
        return F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=group > 1
        )
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else _hide(scores, ~mask)
    # As in torch's kernels, a query that may see nothing gets zeros rather than NaN.
    weights = safe_softmax(scores, -1)
    return (dropout(weights) if dropout else weights) @ value


def _hide(mask: torch.Tensor, hidden: torch.Tensor) -> torch.Tensor:
    return torch.where(hidden, -math.inf if mask.is_floating_point() else False, mask)
