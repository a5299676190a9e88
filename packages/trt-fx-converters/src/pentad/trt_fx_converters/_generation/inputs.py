"""From tokens and their mask to the inputs of a decoder's engine."""

from __future__ import annotations

import torch
from torch import Tensor

CACHE = "cache."  # starts the name of each of its tensors in the state


def for_step(
    tokens: Tensor, mask: Tensor, start: int, length: int, logits: int = 1
) -> list[Tensor]:
    """For the tokens from `start` on, in a cache of `length`, with so many last `logits`."""
    mask, count = mask.bool(), tokens.shape[1] - start
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    return [
        tokens[:, start:].long(),
        positions[:, start:],
        torch.nn.functional.pad(mask, (0, length - mask.shape[1])),
        tokens.new_full((1,), start, dtype=torch.long),
        torch.arange(count - logits, count, device=tokens.device),
    ]
