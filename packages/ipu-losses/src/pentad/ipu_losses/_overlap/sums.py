"""The three sums over pixels that the overlap losses are made of, and their gradient by hand."""

from __future__ import annotations

from typing import Any, Iterator

import torch
from torch import Tensor

from pentad.ipu_losses._core import chunked
from pentad.ipu_losses._core.paths import compute_dtype, is_learned
from pentad.ipu_losses._overlap.masks import Masks

# `scatter_add` sums one value after another, so in float32 it takes so many pixels at a time.
_RUN = 512


def sums(
    logits: Tensor, masks: Masks, softmax: bool, padding: Tensor | None, fused: bool
) -> Tensor:
    """`[3, N, C]`: over the pixels, probability times target, probability, and target."""
    if fused and not is_learned(masks):
        result: Tensor = _Fused.apply(logits, softmax, padding, *masks)  # type: ignore[no-untyped-call]
        return result
    return _formula(logits, masks, softmax, padding)


def _formula(logits: Tensor, masks: Masks, softmax: bool, padding: Tensor | None) -> Tensor:
    if masks.counts is not None:
        logits = logits.masked_fill(masks.counts == 0, 0)
    return _sums(_probabilities(logits, softmax, padding), masks)


def _probabilities(logits: Tensor, softmax: bool, padding: Tensor | None) -> Tensor:
    logits = logits.to(compute_dtype(logits))
    if padding is not None:
        logits = logits.masked_fill(padding.unsqueeze(1), -torch.inf)
    return logits.softmax(1) if softmax else logits.sigmoid()


def _sums(p: Tensor, masks: Masks) -> Tensor:
    labels, shares, _, counts = masks
    predicted = (p if counts is None else p * counts).sum(2)
    if labels is None:
        target = _dense(masks, p.dtype)
        return torch.stack([(p * target).sum(2), predicted, target.sum(2)])
    picked = p.gather(1, labels)
    both = picked if shares is None else picked * shares
    target = picked.new_ones(()).expand(picked.shape) if shares is None else shares
    size, classes, pixels = p.shape
    runs = -(-pixels // _RUN)
    starts = torch.arange(pixels, device=p.device).div(_RUN, rounding_mode="trunc") * classes
    places, zeros = labels + starts, p.new_zeros(size, labels.shape[1], runs * classes)
    both, target = (
        zeros.scatter_add(2, places, each).reshape(size, labels.shape[1] * runs, classes).sum(1)
        for each in (both, target)
    )
    return torch.stack([both, predicted, target])


def _dense(masks: Masks, dtype: torch.dtype) -> Tensor:
    assert masks.dense is not None
    return masks.dense.to(dtype) if masks.counts is None else masks.dense.to(dtype) * masks.counts


def _chunks(logits: Tensor) -> Iterator[tuple[slice, slice, slice]]:
    size, classes, pixels = logits.shape
    most = max(1, (chunked.CPU_CHUNK if logits.is_cpu else chunked.ACCELERATOR_CHUNK) // classes)
    for images in chunked.slices(size, max(1, most // max(pixels, 1))):
        for some in chunked.slices(pixels, most):
            yield images, slice(None), some


def _counted(logits: Tensor, masks: Masks, softmax: bool, padding: Tensor | None) -> Tensor:
    """The probabilities, with 0 at an ignored pixel whatever its logits hold."""
    p = _probabilities(logits, softmax, padding)
    if masks.counts is None or (p.is_cpu and not p.sum().isnan()):
        return p  # `counts` will zero it, at less cost than a mask.
    return p.masked_fill_(masks.counts == 0, 0)


class _Fused(torch.autograd.Function):
    """Allocates nothing of the logits' size but the gradient."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, softmax: bool, padding: Tensor | None, *parts: Tensor | None
    ) -> Tensor:
        ctx.softmax = softmax
        ctx.save_for_backward(logits, padding, *parts)
        totals = logits.new_zeros(3, *logits.shape[:2], dtype=compute_dtype(logits))
        for index in _chunks(logits):
            masks = Masks(*parts).part(index)
            totals[:, index[0]] += _sums(_counted(logits[index], masks, softmax, padding), masks)
        return totals

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, padding, *parts = ctx.saved_tensors
        if chunked.needs_formula(upstream):
            gradient = chunked.by_formula(
                lambda x: _formula(x, Masks(*parts), ctx.softmax, padding), logits, upstream
            )
        else:
            gradient = torch.empty_like(logits)
            for index in _chunks(logits):
                masks = Masks(*parts).part(index)
                p = _counted(logits[index], masks, ctx.softmax, padding)
                slope = _slope(p, masks, *upstream[:2, index[0], :, None])
                total = slope.sum(1, keepdim=True) if ctx.softmax else slope
                torch.addcmul(slope, p, total, value=-1, out=gradient[index])
        return (gradient, *[None] * (2 + len(parts)))


def _slope(p: Tensor, masks: Masks, for_both: Tensor, for_predicted: Tensor) -> Tensor:
    """`p` times the gradient of `p`."""
    labels, shares, dense, counts = masks
    if dense is not None:
        slope = (dense.to(p.dtype) * for_both).add_(for_predicted).mul_(p)
        return slope if counts is None else slope.mul_(counts)
    assert labels is not None
    slope = p * for_predicted
    own = p.gather(1, labels).mul_(for_both.expand(p.shape).gather(1, labels))
    if counts is not None:
        slope.mul_(counts)
    return slope.scatter_add_(1, labels, own if shares is None else own.mul_(shares))
