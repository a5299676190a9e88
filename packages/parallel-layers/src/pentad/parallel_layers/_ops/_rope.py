"""Rotary position embeddings (RoPE)."""

import torch


def apply_rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """Rotate each pair of features `(i, i + head_dim / 2)` by its angle."""
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rope_angles(
    positions: torch.Tensor, head_dim: int, base: float, dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    """The cosines and sines of RoPE, of shape `[*positions.shape, head_dim / 2]`."""
    precise = torch.promote_types(dtype, torch.float32)
    steps = torch.arange(0, head_dim, 2, dtype=precise, device=positions.device)
    turns = positions.unsqueeze(-1).to(precise) * base ** (-steps / head_dim)
    return turns.cos().to(dtype), turns.sin().to(dtype)
