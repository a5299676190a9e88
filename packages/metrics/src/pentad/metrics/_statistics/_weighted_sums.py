"""Weighted sums and bincounts without a device-to-host sync."""

from __future__ import annotations

import torch
from torch import Tensor


def bincount(index: Tensor, weight: Tensor | None, size: int) -> Tensor:
    """The weight that falls on each of `size` places."""
    index = index.reshape(-1) if index.dim() != 1 else index
    if weight is None and index.is_cpu:
        return torch.bincount(index, minlength=size)
    weight = torch.ones_like(index) if weight is None else weight.reshape(-1)
    return weight.new_zeros(size).scatter_add_(0, index, weight)


def bincount_by_group(cells: Tensor, weight: Tensor | None, size: int, groups: int) -> Tensor:
    """A bincount for each of so many equal runs of rows, one after another."""
    if groups > 1:
        starts = torch.arange(0, groups * size, size, device=cells.device)
        cells = cells.reshape(groups, -1) + starts[:, None]
    return bincount(cells, weight, groups * size)


def total(values: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor | int]:
    """The two sides of a weighted mean."""
    if weight is None:
        return values.sum(), values.numel()
    return (values * weight).masked_fill(weight == 0, 0).sum(), weight.sum()


def sample_weights(weight: Tensor, validate: bool) -> Tensor:
    """The one weight of each row, whose elements may also be masked."""
    most = weight.amax(1, keepdim=True)
    if validate and bool(torch.any((weight != 0) & (weight != most))):
        raise ValueError("weight differs within a sample, which counts as a whole")
    return most[:, 0]
