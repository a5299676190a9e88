"""The sums over pixels that the overlap losses are made of, and their gradient by hand."""

from __future__ import annotations

import math
from typing import Any, Iterator

import torch
from torch import Tensor

from pentad.ipu_losses._core import chunked
from pentad.ipu_losses._core.paths import compute_dtype, is_learned
from pentad.ipu_losses._kernels import backends
from pentad.ipu_losses._kernels.cpp import CppBackend, Pixels
from pentad.ipu_losses._overlap.masks import Masks, resolve
from pentad.ipu_losses._torch_compat import has_memory

# `scatter_add` sums one value after another, so in float32 it takes so many pixels at a time.
_RUN = 512
_BYTES = torch.uint8, torch.bool


def sums(
    logits: Tensor,
    masks: Masks,
    softmax: bool,
    padding: Tensor | None,
    ignore_index: int,
    fused: bool,
) -> Tensor:
    """`[N, 4, C]`: over the pixels, probability times target, probability, target, and 1."""
    by_hand, result = fused and not is_learned(masks), None
    backend = backends.choose(logits.device, logits.dtype) if by_hand and padding is None else None
    if isinstance(backend, CppBackend):
        pixels = _for_kernel(logits, masks, softmax, ignore_index)
        if pixels is not None:
            result = _Native.apply(backend, masks, *pixels)  # type: ignore[no-untyped-call]
    if isinstance(result, Tensor):
        return result
    masks = resolve(masks, logits, softmax, ignore_index, check=fused)
    if not by_hand:
        return _formula(logits, masks, softmax, padding)
    chunkwise: Tensor = _Fused.apply(logits, softmax, padding, *masks)  # type: ignore[no-untyped-call]
    return chunkwise


def _for_kernel(logits: Tensor, masks: Masks, softmax: bool, ignore_index: int) -> Pixels | None:
    """The arguments of the C++ kernels, if those take such a target and layout."""
    target = masks.labels if masks.dense is None else masks.dense
    if target is None or masks.shares is not None or masks.counts is not None:
        return None
    if not (logits.is_contiguous() and target.is_cpu and has_memory(logits) and has_memory(target)):
        return None
    # As in `elementwise`, a floating-point 0 or 1 is always a probability.
    value = math.nan if target.is_floating_point() and 0 <= ignore_index <= 1 else ignore_index
    if masks.dense is not None:
        target = target.view(torch.uint8) if target.dtype in _BYTES else target.float()
    return Pixels(logits, target.contiguous(), softmax, ignore_index, value)


class _Native(torch.autograd.Function):
    """Gives None for a target with a bad value, which `resolve` will name."""

    @staticmethod
    def forward(ctx: Any, backend: CppBackend, masks: Masks, *parts: Any) -> Tensor | None:
        ctx.save_for_backward(*parts[:2], masks.labels, masks.dense)
        ctx.backend, ctx.options = backend, parts[2:]
        return backend.pixel_sums(Pixels(*parts))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, target, labels, dense = ctx.saved_tensors
        pixels = Pixels(logits, target, *ctx.options)
        if chunked.needs_formula(upstream):
            given = Masks(labels, dense=dense)
            masks = resolve(given, logits, pixels.softmax, pixels.ignore_index, check=False)
            gradient = chunked.by_formula(
                lambda x: _formula(x, masks, pixels.softmax, None), logits, upstream
            )
        else:
            gradient = ctx.backend.pixel_gradient(pixels, upstream)
        return None, None, gradient, None, None, None, None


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
    counted = predicted.new_full((), p.shape[2]) if counts is None else counts.sum(2)
    counted = counted.expand(predicted.shape)
    if labels is None:
        target = _dense(masks, p.dtype)
        return torch.stack([(p * target).sum(2), predicted, target.sum(2), counted], 1)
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
    return torch.stack([both, predicted, target, counted], 1)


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
        totals = logits.new_zeros(logits.shape[0], 4, logits.shape[1], dtype=compute_dtype(logits))
        for index in _chunks(logits):
            masks = Masks(*parts).part(index)
            totals[index[0]] += _sums(_counted(logits[index], masks, softmax, padding), masks)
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
                slope = _slope(p, masks, *upstream[index[0], :2, :, None].unbind(1))
                total = slope.sum(1, keepdim=True) if ctx.softmax else slope
                gradient[index] = torch.addcmul(slope, p, total, value=-1)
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
