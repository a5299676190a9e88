"""The float64 log-softmax of logits at their targets."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from pentad.metrics._statistics import _blockwise

if TYPE_CHECKING:
    pass

_LOG2_E, _ORDINARY, _FEW = math.log2(math.e), 100, 1 << 14


def log_probability(logits: Tensor, target: Tensor) -> Tensor:
    """The float64 log-softmax of `[n, C]` logits at each row's target, a few rows at a time."""
    if logits.is_cpu and logits.numel() > _FEW:
        # Logits of an ordinary size need no shift by the row's maximum, which saves two passes.
        sums = [rows.mul_(_LOG2_E).exp2_().sum(1) for (rows,) in _blockwise.in_double(logits)]
        partition = torch.cat(sums).log_()
        if partition.abs().max() < _ORDINARY:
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
