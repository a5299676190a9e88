"""Counter-based random numbers: each is a function of a key and a global position alone."""

import hashlib
import math
from collections.abc import Sequence

import torch

from .._sharding import DimSharding, Layout, MeshPosition, shape_of


def derive_key(*parts: object) -> int:
    """Hash a seed and labels into a key of 63 bits."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def global_indices(
    position: MeshPosition, layout: Layout, device: torch.device
) -> list[torch.Tensor]:
    """The global indices that a rank holds, along each dimension."""
    return [
        torch.cat([torch.arange(s.start, s.stop, device=device) for s in spans or [range(0)]])
        for spans in map(position.spans, layout)
    ]


def flat_positions(along: Sequence[torch.Tensor], shape: Sequence[int]) -> torch.Tensor:
    """The row-major positions, in a tensor of `shape`, of the box that `along` spans."""
    flat = along[0]
    for index, size in zip(along[1:], shape[1:], strict=True):
        flat = flat.unsqueeze(-1) * size + index
    return flat


def uniform_at(key: int, position: torch.Tensor) -> torch.Tensor:
    """One float64 in the open interval (0, 1) for each position."""
    return _shifted(_mix(key, position), 12).double().add_(0.5).mul_(2.0**-52)


def dropout_mask(
    key: int, position: MeshPosition, layout: Layout, p: float, device: torch.device
) -> torch.Tensor:
    """This rank's shard of a mask that is False with probability `p`."""
    # Rows and columns get strong 64-bit hashes. Each element then needs only a 32-bit mix of the
    # two, which vectorises and moves half the memory.
    padded = (DimSharding(1), DimSharding(1), *layout)
    *leading, last = global_indices(position, padded, device)
    rows = _mix(key, flat_positions(leading, shape_of(padded)[:-1])).unsqueeze(-1)
    bits = rows.int() ^ _mix(derive_key(key), last).int()
    bits *= 0x7FEB352D
    bits ^= _shifted(bits, 15)
    bits += (rows >> 32).int()
    bits *= 0x846CA68B - 2**32
    bits ^= _shifted(bits, 16)
    bits *= 0x7FEB352D
    threshold = math.floor(p * 2**32) - 2**31
    keep = bits >= threshold if p < 1 else torch.zeros_like(bits, dtype=torch.bool)
    return keep.view(position.local_shape(layout))


def _mix(key: int, position: torch.Tensor) -> torch.Tensor:
    """SplitMix64's output number `position`, in wrapping int64 arithmetic."""
    bits = position * (0x9E3779B97F4A7C15 - 2**64)
    bits += key
    bits ^= _shifted(bits, 30)
    bits *= 0xBF58476D1CE4E5B9 - 2**64
    bits ^= _shifted(bits, 27)
    bits *= 0x94D049BB133111EB - 2**64
    bits ^= _shifted(bits, 31)
    return bits


def _shifted(bits: torch.Tensor, by: int) -> torch.Tensor:
    """A logical right shift; torch's own copies the sign bit."""
    return (bits >> by).bitwise_and_((1 << (8 * bits.element_size() - by)) - 1)
