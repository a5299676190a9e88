"""Sums over a large batch: in float64 one cache-sized block at a time, or within a bound."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.metrics._core import _pytree

_CPU_BLOCK, _ACCELERATOR_BLOCK = 1 << 17, 1 << 24
# Up to this size the calls cost more than the arithmetic, and NumPy's are cheaper than torch's.
_FEW = 8192
_ONES = np.ones(16, np.float32)
# Too few for NumPy's BLAS to start threads, which would compete with torch's.
_UNTHREADED = 1 << 18
#: Above this mean term, what underflow in float32 loses (2^-126 a term) is far below a rounding.
FLOAT32_FLOOR = 2.0**-90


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


def is_few(values: Tensor) -> bool:
    return values.is_cpu and values.numel() <= _FEW


def flat_difference(a: Tensor, b: Tensor) -> Any:
    """`a - b` as a flat float64 array."""
    return np.subtract(_pytree.to_array(a), _pytree.to_array(b), dtype=np.float64).ravel()


def fits_float32(*tensors: Tensor) -> bool:
    """Whether these are on the CPU, where float64 is slow, and float32 holds them exactly."""
    return all(x.is_cpu and x.is_floating_point() and x.element_size() <= 4 for x in tensors)


def sum_of_float32(terms: Any, group: int) -> Any:
    """The float64 sums along the last axis of a float32 array with no negative term.

    Only `group` terms at a time are added in float32. In any order that takes `group - 1`
    roundings of u = 2^-24 each, relative to the sum, unless it overflows to infinity.
    """
    whole = terms.shape[-1] // group * group
    groups = _ONES[:group] @ terms[..., :whole].reshape(*terms.shape[:-1], group, -1)
    sums = groups.sum(-1, np.float64)
    return sums if whole == terms.shape[-1] else sums + terms[..., whole:].sum(-1, np.float64)


def squared_distance(a: Tensor, b: Tensor, allows_float32: bool) -> Tensor | float:
    """The sum of `(a - b)^2`; with `allows_float32`, to within 14u, or 8.4e-7, of its size."""
    if is_few(a):
        with np.errstate(all="ignore"):
            gaps = flat_difference(a, b)
            return float(gaps.dot(gaps))
    a, b = a.reshape(-1), b.reshape(-1)
    if allows_float32 and fits_float32(a, b):
        # A rounded difference, squared and rounded, is within 3u. Nothing cancels after that.
        squares = F.mse_loss(a.float(), b.float(), reduction="none").numpy()
        with np.errstate(all="ignore"):
            starts = range(0, len(squares), _UNTHREADED)
            total = float(sum(sum_of_float32(squares[x : x + _UNTHREADED], 12) for x in starts))
        if len(a) * FLOAT32_FLOOR < total < math.inf:
            return total
    first, *others = (x.sub_(y).dot(x) for x, y in in_double(a, b))
    return sum(others, first)


def difference(preds: Tensor, target: Tensor) -> Tensor:
    """A float64 tensor that the caller may overwrite."""
    return preds.to(torch.float64, copy=True).sub_(target.double())
