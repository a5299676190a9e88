"""The Triton back end, for a GPU. A program takes a tile of rows, and sweeps it over the classes.

Nothing here waits for the host: a label that is out of range is a device-side assertion.
"""

# Triton reads a parameter's annotation as part of the kernel's signature, and its own are untyped.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

import contextlib
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pentad.ipu_losses._kernels import interface
from pentad.ipu_losses._kernels.interface import Backward, RowTargets

LOSS, COUNT, SHARE, MASS, TOP, LOG_SUM = map(tl.constexpr, range(interface.STATISTICS))
STATISTICS = tl.constexpr(interface.STATISTICS)
TILE = 4096  # logits
# Assertions are compiled only with `debug`, which would also check each integer sum for overflow.
OPTIONS = {"num_warps": 8, "debug": True, "sanitize_overflow": False}


@triton.jit
def _logits(logits, logits_stride, padding, rows, columns, inside):
    x = tl.load(logits + rows * logits_stride + columns, inside, float("-inf")).to(tl.float32)
    if padding is not None:
        x = tl.where(tl.load(padding + columns + 0 * rows, inside, 0) != 0, float("-inf"), x)
    return x


@triton.jit
def _class_weights(dense, dense_stride, weight, class_spread, kept, even, rows, columns, inside):
    weights = tl.where(inside, even, 0.0)
    if class_spread is not None:
        weights *= tl.load(class_spread + columns + 0 * rows, inside, 0.0)
    if dense is not None:
        given = tl.load(dense + rows * dense_stride + columns, inside, 0.0).to(tl.float32)
        if weight is not None:
            given *= tl.load(weight + columns + 0 * rows, inside, 0.0)
        weights += kept * given
    return weights


@triton.jit
def _label_weight(shares, weight, kept, places, column, present):
    own = tl.where(present, kept, 0.0)
    if shares is not None:
        own *= tl.load(shares + places, present, 0.0)
    if weight is not None:
        own *= tl.load(weight + column, present, 0.0)
    return own


@triton.jit
def sums_kernel(
    logits, logits_stride, row_count, classes, labels, shares, labels_per_row, ignore_index,
    dense, dense_stride, weight, class_spread, padding, kept, spread, statistics,
    BY_CLASS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    exists = rows < row_count
    share = tl.where(exists, 1.0, 0.0)
    if labels is not None:
        real, skipped, skips = share * 0, share * 0, rows < 0
        for k in range(labels_per_row):
            label = tl.load(labels + rows * labels_per_row + k, exists, 0)
            skip = label == ignore_index
            tl.device_assert(skip | ((label >= 0) & (label < classes)), "a label is out of range")
            part = _label_weight(shares, None, 1.0, rows * labels_per_row + k, label, exists)
            real += tl.where(skip, 0.0, part)
            skipped += tl.where(skip, part, 0.0)
            skips |= skip
        share *= tl.where(skips, real / tl.where(real == 0, 1.0, real + skipped), 1.0)
    live, even = share != 0, spread * share

    # One pass: the sums are kept relative to the largest logit so far.
    top = tl.full((ROWS, 1), float("-inf"), tl.float32)
    base, total, dot, mass = share * 0, share * 0, share * 0, share * 0
    for start in range(0, classes, COLUMNS):
        columns = (start + tl.arange(0, COLUMNS).to(tl.int64))[None, :]
        inside = live & (columns < classes)
        x = _logits(logits, logits_stride, padding, rows, columns, inside)
        higher = tl.maximum(top, tl.max(x, 1, keep_dims=True))
        rebased = tl.where(higher == float("-inf"), 0.0, higher)
        total = total * tl.exp(top - rebased) + tl.sum(tl.exp(x - rebased), 1, keep_dims=True)
        if BY_CLASS:
            weights = _class_weights(
                dense, dense_stride, weight, class_spread, kept, even, rows, columns, inside
            )
            terms = weights * tl.where(weights == 0, 0.0, x - rebased)
            dot += mass * (base - rebased) + tl.sum(terms, 1, keep_dims=True)
            mass += tl.sum(weights, 1, keep_dims=True)
        top, base = higher, rebased

    count = share
    if labels is not None:
        for k in range(labels_per_row):
            label = tl.load(labels + rows * labels_per_row + k, live, 0)
            present = live & (label != ignore_index) & (label >= 0) & (label < classes)
            own = _label_weight(shares, weight, kept, rows * labels_per_row + k, label, present)
            picked = _logits(logits, logits_stride, padding, rows, label, present)
            dot += own * tl.where(own == 0, 0.0, picked - base)
            mass += own
            if shares is None:
                count = _label_weight(None, weight, 1.0, rows, label, present)
    log_sum = tl.where(live, tl.log(tl.where(total == 0, float("nan"), total)), 0.0)
    tl.store(statistics + rows * STATISTICS + LOSS, mass * log_sum - dot, exists)
    tl.store(statistics + rows * STATISTICS + COUNT, count, exists)
    tl.store(statistics + rows * STATISTICS + SHARE, share, exists)
    tl.store(statistics + rows * STATISTICS + MASS, mass, exists)
    tl.store(statistics + rows * STATISTICS + TOP, base, exists)
    tl.store(statistics + rows * STATISTICS + LOG_SUM, log_sum, exists)


@triton.jit
def gradient_kernel(
    logits, logits_stride, row_count, classes, labels, shares, labels_per_row, ignore_index,
    dense, dense_stride, weight, class_spread, padding, kept, spread, statistics,
    upstream, upstream_stride, factor, out, out_stride, first_class,
    BY_CLASS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    # Tiles are independent here, so each has a program.
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(classes, COLUMNS)
    rows = (tile // across * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tile % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    exists = rows < row_count
    share = tl.load(statistics + rows * STATISTICS + SHARE, exists, 0.0)
    live, even = share != 0, spread * share
    inside = live & (columns < classes)
    top = tl.load(statistics + rows * STATISTICS + TOP, live, 0.0)
    scale = tl.load(statistics + rows * STATISTICS + MASS, live, 0.0)
    scale *= tl.exp(-tl.load(statistics + rows * STATISTICS + LOG_SUM, live, 0.0))

    result = scale * tl.exp(_logits(logits, logits_stride, padding, rows, columns, inside) - top)
    if BY_CLASS:
        result -= _class_weights(
            dense, dense_stride, weight, class_spread, kept, even, rows, columns, inside
        )
    if labels is not None:
        for k in range(labels_per_row):
            label = tl.load(labels + rows * labels_per_row + k, live, 0)
            column = label - first_class
            present = live & (label != ignore_index) & (column >= 0) & (column < classes)
            own = _label_weight(shares, weight, kept, rows * labels_per_row + k, column, present)
            result -= tl.where(columns == column, own, 0.0)
    result *= factor * tl.load(upstream + rows * upstream_stride, live, 0.0)
    if padding is not None:
        result = tl.where(tl.load(padding + columns + 0 * rows, inside, 0) != 0, 0.0, result)
    tl.store(out + rows * out_stride + columns, result, exists & (columns < classes))


class TritonBackend:
    name = "triton"

    def sums(self, logits: Tensor, targets: RowTargets) -> Tensor:
        statistics = logits.new_empty(logits.shape[0], interface.STATISTICS, dtype=torch.float32)
        _launch(sums_kernel, logits, targets, statistics)
        return statistics

    def gradient(self, logits: Tensor, targets: RowTargets, given: Backward) -> None:
        out, statistics, upstream, factor, first_class = given
        rest = upstream, sum(upstream.stride()), float(factor), out, out.stride(0), first_class
        _launch(gradient_kernel, logits, targets, statistics, *rest)


def _launch(kernel: Any, logits: Tensor, targets: RowTargets, *rest: Any) -> None:
    labels, shares, dense, weight, class_spread, padding, kept, spread, ignore_index = targets
    rows, classes = logits.shape
    if not rows:
        return
    columns = min(max(triton.next_power_of_2(classes), 16), TILE)
    programs = triton.cdiv(rows, TILE // columns)
    if kernel is gradient_kernel:
        programs *= triton.cdiv(classes, columns)
    with torch.cuda.device(logits.device) if logits.is_cuda else contextlib.nullcontext():
        kernel[(programs,)](
            *(logits, logits.stride(0), rows, classes),
            *(labels, shares, 0 if labels is None else labels.shape[1], ignore_index),
            *(dense, 0 if dense is None else dense.stride(0), weight, class_spread),
            *(None if padding is None else padding.view(torch.uint8), float(kept), float(spread)),
            *rest,
            BY_CLASS=bool(spread) or dense is not None,
            ROWS=TILE // columns,
            COLUMNS=columns,
            **OPTIONS,
        )
