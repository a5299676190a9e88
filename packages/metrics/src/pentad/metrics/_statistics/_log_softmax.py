"""The float64 log-softmax of logits at their targets."""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

from pentad.metrics._statistics import _blockwise

_LOG2_E, _ORDINARY, _FEW, _BLOCK = math.log2(math.e), 100, 1 << 14, 1 << 18
_ROUNDED_LOG2_E = 1.4426950216293335  # The nearest float32, which is off by 0.22u.
_GROUP, _MOST_CLASSES, _GREATEST_LOGIT = 4, 300_000, 1e4


@functools.cache
def _add_is_fused() -> bool:
    """Whether `a + alpha * b` is rounded once, in the vector loop and in its tail."""
    b = torch.full((67,), 1 + 2.0**-12, dtype=torch.float32, device="cpu")
    return bool((torch.add(-b * b, b, alpha=1 + 2.0**-12) == 2.0**-24).all())


def _float32_partition(logits: Tensor) -> Tensor | None:
    """Each row's log of the sum of `exp`, within 15.5u = 9.3e-7; None where that may not hold.

    A logit `g` below its row's greatest reaches `exp2` off by 1.22u g, for u = 2^-24. Under the
    softmax of C classes the mean `g` is at most Lambert's W(C / e), or 9.4 for 300,000. `exp2`
    adds 2u, and adding four terms in pairs 2u. The greatest term is 1, so no sum underflows.
    """
    size = logits.shape[1]
    if size < 2 * _GROUP or size > _MOST_CLASSES or not _add_is_fused():
        return None
    rows = min(len(logits), max(1, _BLOCK // size))
    quarter = -(-size // _GROUP)
    buffer = logits.new_empty((rows, _GROUP * quarter), dtype=torch.float32)
    wide = logits.new_empty((rows, quarter), dtype=torch.float64)
    buffer[:, size:] = 0
    shifts, sums = [], []
    for block in logits.split(rows):
        block, terms = block.float(), buffer[: len(block)]
        shifts.append(block.amax(1, keepdim=True).mul_(-_ROUNDED_LOG2_E))
        torch.add(shifts[-1], block, alpha=_ROUNDED_LOG2_E, out=terms[:, :size]).exp2_()
        for width in (2 * quarter, quarter):
            terms = terms[:, :width].add_(terms[:, width:])
        sums.append(wide[: len(block)].copy_(terms).sum(1))
    greatest = torch.cat(shifts)[:, 0].double() / -_ROUNDED_LOG2_E
    if not greatest.abs().max() < _GREATEST_LOGIT:
        return None
    return torch.cat(sums).log_().add_(greatest)


def _partition(logits: Tensor) -> Tensor | None:
    """Logits of an ordinary size need no shift by the row's maximum, which saves two passes."""
    sums = [rows.mul_(_LOG2_E).exp2_().sum(1) for (rows,) in _blockwise.in_double(logits)]
    partition = torch.cat(sums).log_()
    return partition if partition.abs().max() < _ORDINARY else None


def log_probability(logits: Tensor, target: Tensor, allows_float32: bool = False) -> Tensor:
    """The float64 log-softmax of `[n, C]` logits at each row's target, a few rows at a time."""
    if logits.is_cpu and logits.numel() > _FEW:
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
