"""Float64 work on a large batch, one cache-sized block at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _pytree

_CPU_BLOCK, _ACCELERATOR_BLOCK = 1 << 17, 1 << 24
# Up to this size the calls cost more than the arithmetic, and NumPy's are cheaper than torch's.
_FEW = 8192


def in_double(*tensors: Tensor) -> Iterator[Sequence[Tensor]]:
    """Float64 copies of successive rows of equally shaped tensors, which the caller may overwrite.

    All blocks share one buffer, since mapping fresh memory costs more than the arithmetic does.
    """
    first = tensors[0]
    size = (_CPU_BLOCK if first.is_cpu else _ACCELERATOR_BLOCK) // len(tensors)
    if first.numel() <= size // 8:
        yield [each.to(torch.float64, copy=True) for each in tensors]
        return
    rows = min(len(first), max(1, size // math.prod(first.shape[1:])))
    buffers = first.new_empty((len(tensors), rows, *first.shape[1:]), dtype=torch.float64).unbind()
    for blocks in zip(*(each.split(rows) for each in tensors), strict=True):
        if len(blocks[0]) < rows:
            buffers = tuple(buffer[: len(blocks[0])] for buffer in buffers)
        yield [buffer.copy_(block) for buffer, block in zip(buffers, blocks, strict=True)]


def squared_distance(a: Tensor, b: Tensor) -> Tensor:
    """The sum of `(a - b)^2`."""
    flat = (a, b) if a.dim() == 1 else (a.reshape(-1), b.reshape(-1))
    if a.is_cpu and a.numel() <= _FEW:
        with np.errstate(all="ignore"):
            gaps = np.subtract(
                _pytree.to_array(flat[0]), _pytree.to_array(flat[1]), dtype=np.float64
            )
            return torch.from_numpy(np.array(gaps.dot(gaps)))
    first, *others = (x.sub_(y).dot(x) for x, y in in_double(*flat))
    return sum(others, first)


def difference(preds: Tensor, target: Tensor) -> Tensor:
    """A float64 tensor that the caller may overwrite."""
    return preds.to(torch.float64, copy=True).sub_(target.double())
