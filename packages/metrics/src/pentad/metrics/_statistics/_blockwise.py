"""Sums over a large batch: in float64 one cache-sized block at a time, or within a bound."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CPU_BLOCK, _ACCELERATOR_BLOCK = 1 << 17, 1 << 24
# Up to this size the calls cost more than the arithmetic, so the fewest calls win. For a
# longer dot product NumPy starts threads, beside torch's.
_FEW = 8192
_GROUP, _NO_REDUCTION = 12, 0
_ONES = torch.ones(_GROUP, dtype=torch.float32, device="cpu")
# Above this mean term, what underflow in float32 loses (2^-126 a term) is far below a rounding.
_FLOAT32_FLOOR = 2.0**-90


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
    return values.numel() <= _FEW


def fits_float32(*tensors: Tensor) -> bool:
    """Whether these are on the CPU, where float64 is slow, and float32 holds them exactly."""
    return all(x.is_cpu and x.is_floating_point() and x.element_size() <= 4 for x in tensors)


def _float32_squared_distance(a: Tensor, b: Tensor) -> float:
    """A rounded difference, squared and rounded, is within 3u, for u = 2^-24.

    No term is negative, so adding 12 of them in any order costs 11u more. The rest is float64.
    """
    squares = torch.ops.aten.mse_loss.default(a.float(), b.float(), _NO_REDUCTION)
    groups, rest = divmod(squares.numel(), _GROUP)
    total: float = math.fsum(squares[:rest].tolist()) if rest else 0.0
    # Unlike `@`, this is not lowered under autocast. A matrix-vector product is never TF32.
    sums = torch.mv(squares.as_strided((groups, _GROUP), (1, groups), rest), _ONES)
    return total + sums.sum(dtype=torch.float64).item()


def squared_distance(a: Tensor, b: Tensor, allows_float32: bool) -> Tensor | float:
    """The sum of `(a - b)^2`; with `allows_float32`, to within 14u, or 8.4e-7, of its size."""
    if a.dim() != 1:
        a, b = a.reshape(-1), b.reshape(-1)
    size = a.numel()
    if size <= _FEW:
        gaps = a.double() - b.double()
        return gaps.dot(gaps)
    if allows_float32 and fits_float32(a, b):
        total = _float32_squared_distance(a, b)
        if size * _FLOAT32_FLOOR < total < math.inf:
            return total
    first, *others = (x.sub_(y).dot(x) for x, y in in_double(a, b))
    return sum(others, first)


def difference(preds: Tensor, target: Tensor) -> Tensor:
    """A float64 tensor that the caller may overwrite."""
    return preds.double() - target.double()


def row_products(a: Any, b: Any, with_sums: bool) -> Any:
    """For two `[n, T]` arrays, each row's `a.a`, `a.b` and `b.b`, and its two sums or else zeros.

    A block is converted to float64 once, and all are taken while it is in the cache.
    """
    width = min(a.shape[1], _FEW)
    rows, lefts = min(len(a), 4 * _FEW // width), range(0, a.shape[1], width)
    buffer, ones = np.empty((2, rows, width)), np.ones(width)
    found = np.zeros((len(lefts), 5, len(a)))
    for top, left in itertools.product(range(0, len(a), rows), lefts):
        block = np.s_[top : top + rows, left : left + width]
        height, length = a[block].shape
        both, out = buffer[:, :height, :length], found[left // width, :, block[0]]
        both[0], both[1] = a[block], b[block]
        np.vecdot(both, both, out=out[0:3:2])
        np.vecdot(both[0], both[1], out=out[1])
        if with_sums:
            np.vecdot(both, ones[:length], out=out[3:])
    return found.sum(0)


def pair_products(a: Tensor, b: Tensor) -> Any:
    """`row_products` of all pairs of rows of two `[n, S, T]` tensors, from one Gram matrix each.

    The result is `[5, n, S * S]`, by the row of `b` and then that of `a`.
    """
    _, size, length = a.shape
    buffer = a.new_empty((2 * size, length), dtype=torch.float64)
    rows, grams, totals = buffer.numpy(), [], []
    with np.errstate(all="ignore"):
        for first, second in zip(a, b, strict=True):
            buffer[:size], buffer[size:] = first, second
            blocks = np.array_split(rows, -(-length // _FEW), 1)
            grams.append(sum(np.vecdot(each[:, None], each) for each in blocks))
            totals.append(rows.sum(1))
    gram, total = np.stack(grams), np.stack(totals)
    y, x = np.indices((size, size)).reshape(2, -1) + np.array([[size], [0]])
    return np.stack([gram[:, x, x], gram[:, x, y], gram[:, y, y], total[:, x], total[:, y]])


def has_short_rows(values: Tensor) -> bool:
    """Whether NumPy's dot product takes each row without starting threads beside torch's."""
    return values.is_cpu and values.shape[-1] <= _FEW


def log_(values: Tensor) -> Tensor:
    """A float64 tensor's logarithm, in place. On a CPU, NumPy's takes a quarter of the time."""
    if not values.is_cpu:
        return values.log_()
    with np.errstate(all="ignore"):
        np.log(array := values.numpy(), out=array)
    return values
