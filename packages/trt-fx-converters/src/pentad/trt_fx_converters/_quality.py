"""Measures of how much of a model's answer a network keeps, which a shared offset cannot flatter.

A language model's logits may all lie near -80. An error that ruins it is then small beside them.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

# A class that trails the best by less than this share of the row's spread is tied with it.
_TIE = 0.1


def centred(values: Tensor) -> Tensor:
    """Less the mean of each row; where a row is one number, less the mean of all."""
    if values.dim() and values.shape[-1] > 1:
        return values - values.mean(-1, keepdim=True)
    return values - values.mean() if values.numel() > 1 else values


def is_regular(values: Tensor) -> Tensor:
    """False for infinities, NaN, and the huge negative constants of masks."""
    return values.isfinite() & (values > -1e8)


def centred_squares(actual: Tensor, expected: Tensor) -> tuple[float, float]:
    """The summed squares of the centred difference, and of the centred `expected`."""
    if not expected.is_floating_point():
        return float((actual != expected).sum()), expected.numel()
    regular = is_regular(expected)
    actual, expected = actual.float(), expected.float()
    if not regular.all():
        filler = expected.where(regular, math.nan).nanmean(-1, keepdim=True).nan_to_num(0)
        actual, expected = actual.where(regular, filler), expected.where(regular, filler)
    error, signal = (
        float(torch.linalg.vector_norm(centred(x), dtype=torch.float64)) ** 2
        for x in (actual - expected, expected)
    )
    # An output that is the same everywhere has no spread to be judged by.
    return error, signal or float(expected.double().square().sum())


def ratio(error: float, signal: float) -> float:
    if not error:
        return 0.0
    return math.sqrt(error / signal) if signal and math.isfinite(error) else math.inf


def agreement(actual: Tensor, expected: Tensor) -> float | None:
    """The share of rows whose top class is PyTorch's, or tied with it; None without classes."""
    if not expected.is_floating_point() or not expected.dim() or expected.shape[-1] < 2:
        return None
    if not expected.numel():
        return None
    expected = expected.float()
    spread = expected.where(is_regular(expected), math.nan)
    spread = (spread - spread.nanmean(-1, keepdim=True)).square().nanmean(-1).sqrt().nan_to_num(0)
    chosen = expected.gather(-1, actual.argmax(-1, keepdim=True)).squeeze(-1)
    return 1 - float((expected.amax(-1) - chosen > _TIE * spread).float().mean())
