"""Dropout on a local shard."""

import torch

from .._rng import dropout_mask
from .._sharding import MeshPosition
from ._collectives import LocalShard


def apply_dropout(x: LocalShard, position: MeshPosition, key: int, p: float) -> torch.Tensor:
    """Apply this rank's shard of the mask that `key` stands for."""
    keep = dropout_mask(key, position, x.layout, p, x.local.device)
    return (x.local * keep).mul_(1 / (1 - p) if p < 1 else 0)
