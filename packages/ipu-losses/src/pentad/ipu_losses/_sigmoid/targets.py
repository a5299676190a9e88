"""Reads the targets and weights of a loss that has one term for each logit."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.axes import class_axis, from_rows, to_rows
from pentad.ipu_losses._core.paths import is_on_host
from pentad.ipu_losses._core.targets import (
    Mixed,
    check_zero_or_one,
    labels_shape,
    read_target,
    resolve,
    skip_ignored,
    value_range,
)
from pentad.ipu_losses._torch_compat import warn


class Layout(NamedTuple):
    """How logits of `shape` become rows. `axis` is None where they are all of one class."""

    shape: tuple[int, ...]
    axis: int | None

    @classmethod
    def of(cls, logits: Tensor, dim: int | None) -> Layout:
        checks.floating("logits", logits)
        one_class = dim is None and (logits.dim() < 2 or logits.shape[1] == 0)
        return cls(tuple(logits.shape), None if one_class else class_axis("logits", logits, dim))

    @property
    def classes(self) -> int:
        return 1 if self.axis is None else self.shape[self.axis]

    @property
    def rows(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.shape) if axis != self.axis)

    def flat(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(-1, 1) if self.axis is None else to_rows(tensor, self.axis)[0]

    def restored(self, flat: Tensor) -> Tensor:
        if self.axis is None:
            return flat.reshape(self.shape)
        return from_rows(flat, self.rows, self.axis)

    def is_per_class(self, weight: Tensor | None) -> bool:
        return isinstance(weight, Tensor) and tuple(weight.shape) == (self.classes,)

    def weight(self, name: str, weight: Tensor | None, dtype: torch.dtype) -> Tensor | None:
        """`[C]` if it has one value a class or one in all; else broadcast, as `[rows, C]`."""
        if weight is None:
            return None
        if not isinstance(weight, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(weight).__name__}")
        if self.is_per_class(weight) or weight.numel() == 1:
            return weight.to(dtype).reshape(-1).expand(self.classes)
        sizes = zip(weight.shape[::-1], self.shape[::-1])
        if weight.dim() > len(self.shape) or any(own not in (1, full) for own, full in sizes):
            raise ValueError(
                f"{name} has shape {tuple(weight.shape)}: give one value for each of the "
                f"{self.classes} classes, or a shape that broadcasts to the logits' {self.shape}"
            )
        return self.flat(weight.to(dtype).expand(self.shape))


class BinaryTargets(NamedTuple):
    """Either `labels` and their `shares`, `[N, K]`, or `dense`, `[N, C]`.

    `counts` is `[N, 1]` or `[N, C]`: how much each logit counts, if not all do wholly. The targets
    are relative to it.
    """

    labels: Tensor | None = None
    shares: Tensor | None = None
    dense: Tensor | None = None
    counts: Tensor | None = None


def read(
    target: Tensor | Mixed,
    layout: Layout,
    ignore_index: int,
    dtype: torch.dtype,
    check: bool,
    strict: bool,
) -> BinaryTargets:
    given = labels_shape("target", target)
    # With one logit a sample, a label is that logit's target. It is no index of the only class.
    if given == layout.shape or (layout.classes == 1 and given in (layout.rows, (*layout.rows, 1))):
        parts = elementwise(target, ignore_index, dtype, check, strict)
        dense, counts = [None if p is None else layout.flat(p.reshape(layout.shape)) for p in parts]
        return BinaryTargets(dense=dense, counts=counts)
    if layout.axis is None:
        raise ValueError(f"target has shape {given}, but must have the logits', {layout.shape}")
    rows = read_target(target, layout.rows, layout.classes, layout.axis, dtype)
    rows = resolve(rows, layout.classes, ignore_index, dtype, check)
    assert rows.share is not None
    counts = rows.share.unsqueeze(1)
    shares = counts if rows.shares is None else rows.shares / counts.masked_fill(counts == 0, 1)
    return BinaryTargets(rows.labels, shares, counts=counts)


def elementwise(
    target: Tensor | Mixed, ignore_index: int, dtype: torch.dtype, check: bool, strict: bool
) -> tuple[Tensor, Tensor | None]:
    """A target with one entry per logit, in any dtype, and how much each entry counts.

    With `check`, values on the host are read. Probabilities outside [0, 1] then raise if `strict`,
    and else warn, since torch takes them.
    """
    seen = value_range(target) if check and isinstance(target, Tensor) else None
    clean = seen is not None and seen[0] >= 0 and seen[1] <= 1
    if isinstance(target, Tensor) and target.is_floating_point():
        counts = None
        # An `ignore_index` of 0 or 1 cannot be told from a probability.
        if not clean and not 0 <= ignore_index <= 1:
            skipped = target == ignore_index
            target, counts = target.masked_fill(skipped, 0), (~skipped).to(dtype)
        if check and not clean:
            _check_probabilities(target, ignore_index, strict)
        return target, counts
    if isinstance(target, Tensor):
        if clean and not 0 <= ignore_index <= 1:
            return target, None
        rows = skip_ignored(target.reshape(-1, 1).long(), None, ignore_index, dtype)
    else:
        labels, shares = (each.reshape(-1, each.shape[-1]) for each in target)
        rows = skip_ignored(labels.long(), shares.to(dtype), ignore_index, dtype)
    assert rows.labels is not None and rows.share is not None
    values = rows.labels.to(dtype)
    if check and is_on_host(rows.labels):
        check_zero_or_one("target", rows.labels, f", and ignore_index={ignore_index}")
    else:  # Nothing can be raised here, and a wrong number must not pass.
        values = values.masked_fill(values * (values - 1) != 0, math.nan)
    if rows.shares is None:
        return values, rows.share
    return (values * rows.shares).sum(1) / rows.share.masked_fill(rows.share == 0, 1), rows.share


def _check_probabilities(target: Tensor, ignore_index: int, strict: bool) -> None:
    low, high = value_range(target) or (0, 1)
    if low < -1e-2 or high > 1 + 1e-2:  # Interpolation and rounding overshoot a little.
        message = (
            f"target holds {low if low < -1e-2 else high:g}, which is neither a probability nor "
            f"ignore_index={ignore_index}. Scale a mask to [0, 1], and keep one that holds "
            "ignore_index as integers while it is mixed or resized"
        )
        if strict:
            raise ValueError(message)
        warn(message)
