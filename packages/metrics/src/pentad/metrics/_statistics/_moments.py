"""The central moments of two variables, merged by Chan's parallel algorithm."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pentad.metrics._core._catalogue import Statistics
from pentad.metrics._statistics import _blockwise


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
    blocks = _blockwise.in_double(preds.reshape(-1), target.reshape(-1))
    each = (_of_block(x.sub_(y) if of_error else x, y, of_error) for x, y in blocks)
    return functools.reduce(merge, each)


def about_zero_error(preds: Tensor, target: Tensor) -> Statistics:
    """Moments of one column in which `xx` is the error's sum of squares about zero, within 1e-6.

    That is all R2 needs, and it spares the error's mean, which float32 cannot give within a bound.
    """
    squares = float(_blockwise.squared_distance(preds, target, True))
    size, values = target.numel(), target.reshape(-1).to(torch.float64, copy=True)
    origin, offset, central = _centred(values)
    return 1, float(size), size, 0.0, 0.0, origin, offset, squares, central, 0.0


def _centred(values: Tensor) -> tuple[float, float, float]:
    """An origin, the mean's offset from it, and the central sum of squares.

    The origin is zero, unless that would cost over 10 of 53 bits. Then it is the first sample,
    which is subtracted in place; sums about a sample exceed the central ones at most n times.
    """
    size, origin = values.numel(), 0.0
    for is_shifted in (False, True):
        offset, raw = values.sum().item() / size, values.dot(values).item()
        central = raw - size * offset * offset
        if is_shifted or central * 1024 > raw:
            break
        origin = values[0].item()
        values -= origin
    return origin, offset, central


def _of_block(x: Tensor, y: Tensor, of_error: bool) -> Statistics:
    """In Python's floats, whose merge costs a twentieth of that of tensors."""
    (x_origin, x_offset, xx), (y_origin, y_offset, yy), size = _centred(x), _centred(y), x.numel()
    # Nothing reads the product of the error and the target.
    xy = 0.0 if of_error else x.dot(y).item() - size * x_offset * y_offset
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
    squares = moments[7] + moments[8]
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
