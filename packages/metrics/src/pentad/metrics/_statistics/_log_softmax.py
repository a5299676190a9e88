"""The float64 log-softmax of logits at their targets."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._statistics import _blockwise

_LOG2_E, _ORDINARY, _FEW, _BLOCK = math.log2(math.e), 100, 1 << 14, 1 << 17


def _float32_partition(logits: Tensor) -> Tensor | None:
    """Each row's log of the sum of `exp`, within 15u = 9e-7; None on overflow or underflow.

    The logits reach `exp` unrounded. That is within 3 ulp, or 6u, and the sum adds 9u.
    """
    size = logits.shape[1]
    rows = max(1, _BLOCK // size)
    buffer, blocks = np.empty((rows, size), np.float32), []
    with np.errstate(all="ignore"):
        for block in logits.split(rows):
            terms = buffer[: len(block)]
            if torch.get_num_threads() > 2:  # NumPy's is quicker on a core, but uses only one.
                torch.exp(block.float(), out=torch.from_numpy(terms))
            else:
                np.exp(block.float().numpy(), out=terms)
            blocks.append(_blockwise.sum_of_float32(terms, 10))
    sums = np.concatenate(blocks)
    is_safe = size * _blockwise.FLOAT32_FLOOR < sums.min() and sums.max() < math.inf
    return torch.from_numpy(np.log(sums)) if is_safe else None


def _partition(logits: Tensor) -> Tensor | None:
    sums = [rows.mul_(_LOG2_E).exp2_().sum(1) for (rows,) in _blockwise.in_double(logits)]
    partition = torch.cat(sums).log_()
    return partition if partition.abs().max() < _ORDINARY else None


def log_probability(logits: Tensor, target: Tensor, allows_float32: bool = False) -> Tensor:
    """The float64 log-softmax of `[n, C]` logits at each row's target, a few rows at a time."""
    if logits.is_cpu and logits.numel() > _FEW:
        # Logits of an ordinary size need no shift by the row's maximum, which saves two passes.
        is_narrow = allows_float32 and _blockwise.fits_float32(logits)
        partition = _float32_partition(logits) if is_narrow else None
        partition = _partition(logits) if partition is None else partition
        if partition is not None:
            return logits.gather(1, target[:, None])[:, 0].double().sub_(partition).clamp_max_(0)
    logs, start = [], 0
    for (rows,) in _blockwise.in_double(logits):
        logs.append(rows.log_softmax(1).gather(1, target[start : start + len(rows), None]))
        start += len(rows)
    return torch.cat(logs)[:, 0]


def check_softmax(result: Tensor) -> None:
    if bool(result.isnan().any()):
        raise ValueError(
            "preds has a row with no softmax, since it holds NaN, +inf or only -inf: "
            "fix it, or give it a weight of 0"
        )
