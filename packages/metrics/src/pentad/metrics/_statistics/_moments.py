"""The central moments of two variables, merged by Chan's parallel algorithm."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _pytree
from pentad.metrics._core._catalogue import Statistics

# Fits the fastest cache, and is too short for BLAS to start threads.
_BLOCK = 8192
_ROWS, _ROW = 32, 1024
_ONES = np.ones(_BLOCK)


class Moments(NamedTuple):
    """The order of the statistics. Each but the first is by column, or one number for all.

    `y` is the target. A mean is held as one of the samples and an offset from it. So a large mean
    costs no digits, and a constant has a variance of exactly zero.
    """

    columns: Any
    weight: Any
    rows: Any
    x_origin: Any
    x_offset: Any
    y_origin: Any
    y_offset: Any
    xx: Any
    yy: Any
    xy: Any


def of_batch(preds: Tensor, target: Tensor, weight: Tensor | None, of_error: bool) -> Statistics:
    """The moments of `[N]` or `[N, K]` inputs, where `x` is `preds` or `preds - target`."""
    columns = target.shape[1] if target.dim() == 2 else 1
    if weight is not None or columns > 1 or not target.is_cpu:
        values = torch.stack([preds.double(), target.double()]).view(2, -1, columns)
        if of_error:
            values[0] -= values[1]
        return _of_columns(values, None if weight is None else weight.reshape(-1, columns).double())
    x, y = _pytree.to_array(preds).ravel(), _pytree.to_array(target).ravel()
    with np.errstate(all="ignore"):
        if len(x) > _BLOCK and (found := _of_centred_data(x, y, of_error)):
            return found
        blocks = [
            _of_block(x[start : start + _BLOCK], y[start : start + _BLOCK], of_error)
            for start in range(0, len(x), _BLOCK)
        ]
    return functools.reduce(merge, blocks)


def _of_centred_data(x: Any, y: Any, of_error: bool) -> Statistics | None:
    """From sums about zero, which saves two passes. None if that would cost over 10 of 53 bits."""
    size, rows = len(x), min(_ROWS, -(-len(x) // _ROW))
    buffer = torch.empty(2, rows, _ROW, dtype=torch.float64, device="cpu").numpy()  # Aligned.
    first, second = buffer.reshape(2, -1)
    sums, squares, products = [], [], []
    for start in range(0, size, len(first)):
        length = min(len(first), size - start)
        first[:length], second[:length] = x[start : start + length], y[start : start + length]
        if length < len(first):
            first[length:] = second[length:] = 0
        if of_error:
            first -= second
        else:  # Nothing reads the product of the error and the target.
            products.append(np.vecdot(*buffer))
        sums.append(np.vecdot(buffer, _ONES[:_ROW]))
        squares.append(np.vecdot(buffer, buffer))
    means, raw = np.hstack(sums).sum(1) / size, np.hstack(squares).sum(1)
    central = raw - size * means**2
    if not (central * 1024 > raw).all():
        return None
    (x_mean, y_mean), (xx, yy) = means.tolist(), central.tolist()
    xy = 0.0 if of_error else float(np.sum(products)) - size * x_mean * y_mean
    return 1, float(size), size, x_mean, 0.0, y_mean, 0.0, xx, yy, xy


def _of_block(x: Any, y: Any, of_error: bool) -> Statistics:
    """In Python's floats, whose merge costs a twentieth of that of tensors."""
    x, y, size = x.astype(np.float64), y.astype(np.float64), len(x)
    if of_error:
        x -= y
    x_origin, y_origin, ones = x.item(0), y.item(0), _ONES[:size]
    x -= x_origin
    y -= y_origin
    x_offset, y_offset = float(x.dot(ones)) / size, float(y.dot(ones)) / size
    # Sums about a sample exceed those about the mean at most `size` times, so little cancels.
    xx = float(x.dot(x)) - size * x_offset * x_offset
    yy = float(y.dot(y)) - size * y_offset * y_offset
    xy = float(x.dot(y)) - size * x_offset * y_offset
    return 1, float(size), size, x_origin, x_offset, y_origin, y_offset, xx, yy, xy


def _of_columns(values: Tensor, weight: Tensor | None) -> Statistics:
    count: Tensor | float
    rows: Tensor | int
    if weight is None:
        origin, count, rows = values[:, :1].clone(), float(values.shape[1]), values.shape[1]
        offset = values.sub_(origin).mean(1, keepdim=True)
        scaled = values.sub_(offset)
    else:
        origin = values.gather(1, weight.argmax(0).expand(2, 1, -1))
        count, rows = weight.sum(0), weight.count_nonzero(0)
        offset = (values.sub_(origin) * weight).sum(1, keepdim=True) / (count + (count == 0))
        scaled = values.sub_(offset) * weight
    means = origin[0, 0], offset[0, 0], origin[1, 0], offset[1, 0]
    return (
        values.shape[2],
        count,
        rows,
        *means,
        *(scaled * values).sum(1),
        (scaled[0] * values[1]).sum(0),
    )


def is_finite(moments: Statistics) -> bool:
    """Whatever is wrong with an input shows in these sums."""
    squares = moments[-3] + moments[-2]
    return math.isfinite(squares.sum() if isinstance(squares, Tensor) else squares)


def merge(a: Statistics, b: Statistics) -> Statistics:
    """Chan's update, in arithmetic that numbers and tensors share."""
    columns, weight, rows, x_origin, x_offset, y_origin, y_offset, xx, yy, xy = a
    _, more, more_rows, u_origin, u_offset, v_origin, v_offset, uu, vv, uv = b
    total, empty = weight + more, weight == 0
    if isinstance(empty, Tensor):  # A weightless column holds zeros, and takes the other origin.
        adopted = empty.double()
        x_origin, y_origin = x_origin + adopted * u_origin, y_origin + adopted * v_origin
    share = more / (total + (total == 0))
    x_gap = (u_origin - x_origin) + (u_offset - x_offset)
    y_gap = (v_origin - y_origin) + (v_offset - y_offset)
    between = weight * share
    return (
        columns,
        total,
        rows + more_rows,
        x_origin,
        x_offset + x_gap * share,
        y_origin,
        y_offset + y_gap * share,
        xx + uu + between * x_gap * x_gap,
        yy + vv + between * y_gap * y_gap,
        xy + uv + between * x_gap * y_gap,
    )
