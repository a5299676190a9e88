"""Reads a segmentation's logits and target as `[N, C, S]`, over its `S` pixels."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses._core.axes import class_axis
from pentad.ipu_losses._core.paths import compute_dtype, is_on_host
from pentad.ipu_losses._core.targets import (
    Mixed,
    check_labels,
    labels_shape,
    read_target,
    skip_ignored,
    value_range,
)
from pentad.ipu_losses._sigmoid.targets import elementwise

MODES = ("binary", "multiclass", "multilabel")


class Masks(NamedTuple):
    """Either `labels`, `[N, K, S]`, with their `shares` unless all are 1; or `dense`, `[N, C, S]`.

    Once resolved, no value is `ignore_index`, and `counts` is `[N, 1, S]` or `[N, C, S]`: how much
    each logit counts, if not all do wholly. `dense` is relative to it.
    """

    labels: Tensor | None = None
    shares: Tensor | None = None
    dense: Tensor | None = None
    counts: Tensor | None = None

    def part(self, index: tuple[slice, ...]) -> Masks:
        return Masks(*(None if each is None else each[index] for each in self))


def check_mode(mode: str | None) -> None:
    if mode is not None and mode not in MODES:
        raise ValueError(f"mode={mode!r} is not 'binary', 'multiclass' or 'multilabel'")


def read(
    logits: Tensor,
    target: Tensor | Mixed,
    mode: str | None,
    dim: int | None,
    ignore_index: int,
    check: bool,
) -> tuple[Tensor, Masks, bool]:
    """The logits, the target, and whether the classes share a softmax.

    With `check`, a target on the host may be read, to refuse bad values.
    """
    check_mode(mode)
    dtype = compute_dtype(logits)
    given, shape = labels_shape("target", target), tuple(logits.shape)
    if len(shape) < 2:
        raise ValueError(f"logits has shape {shape}, but must have [N, C, ...]")
    if mode == "binary":
        return (*_binary(logits, target, ignore_index, dtype, check), False)
    axis = class_axis("logits", logits, dim)
    if axis == 0:
        raise ValueError(f"dim={dim} is the batch's axis, and cannot hold the classes")
    if shape[axis] == 1:
        if mode == "multiclass":
            raise ValueError("the softmax of one class is always 1: pass mode='binary'")
        return (*_binary(logits, target, ignore_index, dtype, check), False)
    if mode is None and given == shape:
        raise ValueError(
            f"target has the logits' shape, {shape}, which can mean three things. Pass "
            "mode='multiclass' for a softmax against one-hot masks, mode='multilabel' for a "
            "sigmoid a class, or mode='binary' if there is no axis of classes"
        )
    if given != shape:
        masks = _labels(target, shape, axis, dtype, check)
    else:
        parts = _dense(target, ignore_index, dtype, check)
        dense, counts = (None if p is None else _pixels(p.reshape(shape), axis) for p in parts)
        masks = Masks(dense=dense, counts=counts)
    return _pixels(logits, axis), masks, mode != "multilabel"


def resolve(masks: Masks, logits: Tensor, softmax: bool, ignore_index: int, check: bool) -> Masks:
    """Takes `ignore_index` out of the target. With `check`, it skips masks that are needless."""
    labels, shares, dense, counts = masks
    (size, classes, pixels), dtype = logits.shape, compute_dtype(logits)
    if dense is not None:
        if counts is None:
            parts = elementwise(dense, ignore_index, dtype, check, strict=True)
            dense, counts = (None if each is None else each.reshape(logits.shape) for each in parts)
        counts = counts.amin(1, keepdim=True) if counts is not None and softmax else counts
        return Masks(dense=dense, counts=counts)
    assert labels is not None
    seen = value_range(labels) if check else None
    if seen is not None and seen[0] >= 0 and seen[1] < classes and not 0 <= ignore_index < classes:
        return masks
    if seen is not None:
        check_labels("target", labels, classes, ignore_index)
    by_pixel: Any = [None if t is None else t.permute(0, 2, 1).flatten(0, 1) for t in masks[:2]]
    rows = skip_ignored(by_pixel[0], by_pixel[1], ignore_index, dtype)
    assert rows.share is not None
    share = rows.share.unsqueeze(1)
    found = rows.labels, share if shares is None else rows.shares, None, share
    return Masks(*(_by_image(each, size, pixels) for each in found))


def _by_image(rows: Tensor | None, size: int, pixels: int) -> Tensor | None:
    return None if rows is None else rows.reshape(size, pixels, rows.shape[1]).permute(0, 2, 1)


def _dense(
    target: Tensor | Mixed, ignore_index: int, dtype: torch.dtype, check: bool
) -> tuple[Tensor, Tensor | None]:
    if isinstance(target, Tensor):
        return target, None
    return elementwise(target, ignore_index, dtype, check, strict=True)


def _pixels(tensor: Tensor, axis: int) -> Tensor:
    others = [each for each in range(1, tensor.dim()) if each != axis]
    size = math.prod([tensor.shape[each] for each in others])
    return tensor.permute(0, axis, *others).reshape(tensor.shape[0], tensor.shape[axis], size)


def _binary(
    logits: Tensor, target: Tensor | Mixed, ignore_index: int, dtype: torch.dtype, check: bool
) -> tuple[Tensor, Masks]:
    given, shape = labels_shape("target", target), tuple(logits.shape)
    if given[:1] != shape[:1] or [n for n in given[1:] if n != 1] != [
        n for n in shape[1:] if n != 1
    ]:
        raise ValueError(
            f"target has shape {given} and logits {shape}, but a binary mask has one value for "
            "each logit. For a logit a class, pass mode='multiclass'"
        )
    flat = shape[0], 1, math.prod(list(shape[1:]))
    parts = _dense(target, ignore_index, dtype, check)
    dense, counts = (None if each is None else each.reshape(flat) for each in parts)
    return logits.reshape(flat), Masks(dense=dense, counts=counts)


def _labels(
    target: Tensor | Mixed, shape: tuple[int, ...], axis: int, dtype: torch.dtype, check: bool
) -> Masks:
    if isinstance(target, Tensor) and (target.is_floating_point() or target.dtype == torch.bool):
        target = _whole_numbers(target, check)  # as image pipelines load them
    pixels = (*shape[:axis], *shape[axis + 1 :])
    rows = read_target(target, pixels, shape[axis], axis, dtype)
    return Masks(*(_by_image(each, shape[0], math.prod(list(pixels[1:]))) for each in rows[:2]))


def _whole_numbers(target: Tensor, check: bool) -> Tensor:
    labels = target.long()
    if check and is_on_host(target) and not torch.equal(labels.to(target.dtype), target):
        raise ValueError(
            "target has one value a pixel, so it holds class indices, but some are not whole "
            "numbers. Resize masks with nearest-neighbour interpolation, and do not rescale them"
        )
    return labels
